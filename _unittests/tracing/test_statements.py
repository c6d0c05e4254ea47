"""Python's statements keep their meaning under a traced condition. Each function runs on inputs that take each path."""

import contextlib
import logging
import random
import threading
import traceback
import warnings

import numpy as np
import pytest
from like_numpy import assert_same, listed
from oracle import runtime
from random_statements import random_function
from traced_like_numpy import compiled

import graph_builder as gb


def inputs(sizes):
    rng = np.random.default_rng(0)
    for n in sizes:
        for _ in range(6):
            yield rng.integers(-4, 5, (n, 4)).astype(np.float32), rng.integers(-4, 4, n)


def model_of(function, size="n", **options):
    g = gb.GraphBuilder(21)
    x, i = g.input("x", np.float32, (size, 4)), g.input("i", np.int64, (size,))
    for index, result in enumerate(listed(gb.trace(function, **options)(x, i))):
        g.output(result, f"y{index}")
    return g.to_onnx()


def assert_behaves_alike(function, size="n", sizes=(1, 2, 5)):
    """The model gives the function's results, and fails where that raises."""
    session = runtime(model_of(function, size))
    for x, i in inputs(sizes if size == "n" else [size] * 3):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                expected = listed(function(x.copy(), i.copy()))
        except Exception:
            with pytest.raises(Exception, match="ONNXRuntimeError"):
                session.run(None, {"x": x, "i": i})
        else:
            for found, wanted in zip(session.run(None, {"x": x, "i": i}), expected, strict=True):
                assert_same(found, np.asarray(wanted))


def cases(text, **names):
    """Bodies of functions, with a blank line between them."""
    functions = {body: compiled(body) for body in text.strip().split("\n\n")}
    for function in functions.values():
        function.__globals__.update(names, contextlib=contextlib)
    return [pytest.param(function, id=" ".join(body.split())[:70]) for body, function in functions.items()]


def count_nodes(graph):
    return sum(1 + sum(count_nodes(each.g) for each in node.attribute) for node in graph.node)


BRANCHES = """
if x[0, 0] > 0: x = x * 2
elif len(x) > 1: x = x + 1
else: return -x

return np.add(x if i[0] > 0 else -x, 1 if len(x) > 1 else 2), np.array([v if v > 0 else -v for v in x[0]])

a, b = x[0, 0], x[0, 1]
return a and b, a or b, not a, a > 0 and b > 0 or a < -2, -2 < a < b <= 3, not (a > 0 or len(x) > 2)

if x[0, 0] > 0 and (x[0, 1] > 0 or not i[0]): x[0] = 7

if x.shape == (2, 4) or [len(x), 1] != [5, 1] and x.shape[::-1] in [(4, 1)]: return x + 1

if len(x) in (1, 3) or i[0] not in range(-1, 2) or 3 in x: return -x

return bool(x[0, 0] > 0) is True, bool(i[0]) is not False, (x[0, 0] > 0) is True, (len(x) > 1) is False

if i[0] > 0: y = x + 1
if i[0] > 0: return y

if i[0] > 0: y = x + 1
return y

if i[0] > 0: unread = "text"
else: unread = x

best = None
if i[0] > 0: best = x[0]
if best is not None: x[0] += best
if best is None: best = x[-1]
return x, best

total = x[0, 0]
def add(v):
    nonlocal total
    if v > 0: total = total + v
for v in x[0]: add(v)
return total

global shared
shared = x[0]
if i[0] > 0: shared = shared * 2
return shared

match int(i[0]):
    case 0 | 1: return x + 1
    case k if k < -2: return x * k

match x, x[0, 0], len(x), bool(i[0]):
    case np.ndarray(ndim=1), *_: return x[:0]
    case [_, *_], *_: return x[:1]
    case np.ndarray(shape=(n, 4)), np.floating(), int(m), True: return x * n * m

match x.shape:
    case (2, _): return -x

a, b = x
return a + b

class Positive:
    def __bool__(self): return bool(x[0, 0] > 0)
if Positive(): return -x

return sum(v for v in x[0] if v > 0) + np.float32(0), sum(1 for v in x[0] if v)

y = x if i[0] > 0 else x.copy()
z = y if i[0] > 1 else x[:]
return y is x, z is x, z is not y, x[:] is x

return x.shape < (2, 5), [x[0, 0], 1] >= [x[0, 1], 2], [1, 2, 3].index(int(abs(i[0])) % 3 + 1), (0, 1).count(i[0])

import operator
return operator.not_(i[0]), operator.is_(bool(i[0]), True), operator.contains([1, 2], i[0])

for k in range(40):
    if x[0, 0] * 9 + x[0, 1] == k - 20: return x * k
"""

CHECKS = """
assert x[0, 0] > -2, "too low"

if len(x) < 2 or i[0] == 0: raise ValueError

if i[0] > -2: return x * 2
raise ValueError("negative")

return 10 // int(i[0]), 1 / float(x[0, 0])

return math.log(x[0, 0]), math.sqrt(x[0, 1] + 2), math.acos(x[0, 2] / 3)

def fail(): raise KeyError("no")
if i[0] > -2: x += 1
else: fail()

if i[0] > 0:
    if x[0, 0] > 0: raise ValueError("both")
    x = -x

for row in x:
    if row[0] == 4: raise ValueError("four")
"""

LOOPS = """
total = 0
for row in x: total = total + row
return total

for k in range(len(x) - 1, 0, -2): x[k] += x[k - 1]

for k, (row, j) in enumerate(zip(x, reversed(i)), 1): row *= k + j

for k in reversed(range(len(x))):
    if i[k] < 0: continue
    if i[k] == 3: break
    x[k] = k
else: x += 100

for k in range(len(x)):
    for j in range(k):
        if x[j, 0] == x[k, 0]: return j, k
return -1, -1

for row in x: last = row * 2
return last

best = None
for v in x[:, 0]:
    if best is None or v > best: best = v
return best

def step(state, row): return row if state is None else state * 0.5 + row
state = None
for row in x: state = step(state, row)
return state

v, steps = abs(x).max(), 0
while v > 1: v, steps = v / 2, steps + 1
return v, steps

k = 0
while k < len(x):
    k += 1
    if i[k - 1] < 0: continue
    if i[k - 1] == 2: break
    x[k - 1] = 0
else: k = -1
return x, k

v = abs(x[0, 0]) + 1
while True:
    v = v * 2
    if v > 20: break
    v = v + 1
return v

k = 0
while k < len(x):
    k += 1
    for j in (1, 2):
        if x[k - 1, j] > 2: return x * j
return -x

names, k = [1.0, 2.0, 3.0], 0
while k < 3:
    if x[0, k] > 1: return x * names[k]
    k += 1

for scale in (2, 3, 4):
    if x[0, scale - 1] > 1: break
    if x[0, 0] > 1: continue
    x = x * scale
else: x = -x

import itertools
for k in itertools.count(1):
    if k * k > abs(x).sum(): return k

for k in range(200):
    x = x * 0.5
    if abs(x).max() < 0.3: break
return x, k

return np.array([row.max() for row in x]), np.stack([x[k] * k for k in range(len(x))])

return sum(row[0] * j for row, j in zip(x, i)), max(v * v for v in x[:, 0]), any(v > 3 for v in i)

import itertools
for a, b in itertools.product(range(len(x)), range(1, 4)): x[a, b] += x[a, b - 1]
for index, v in np.ndenumerate(x): x[index] = v * index[0]

return np.array(list(map(abs, x))), sum(filter(None, i.tolist())), len(range(1, len(x), 2)), sum(range(len(x)))

class Tally:
    def __init__(self): self.total, self.count = np.float32(0), 0
    def add(self, v):
        if v < 0: return False
        self.total += v; self.count += 1
        return True
tally = Tally()
for v in x[:, 0]:
    if not tally.add(v): break
return tally.total, tally.count

for total in (row.sum() for row in x): x[-1] += total
for k, total in enumerate(map(np.sum, x)): x[-1] += k * total

calls = np.zeros(())
def is_large(v):
    calls[...] += 1
    return v > 1
return any(is_large(v) for v in x[:, 0] if v), all(is_large(v) for v in x[0]), calls

def totals():
    total = np.zeros(4, np.float32)
    for row in x:
        total += row
        yield total
return sum(totals())

return next((k for k, v in enumerate(x[:, 0]) if v > 1), -1)

import functools
shared = functools.cache(lambda: np.zeros(2))
if i[0] > 0: shared()[0] = 1
return shared().copy()

return any(x[k, 0] > -2 for k in range(3)), all(x[k + 1, 0] < -2 for k in range(-1, len(x)))

def windows(a):
    for k in range(len(a)): yield a[k] * k
return np.stack(list(windows(x)))
"""


@contextlib.contextmanager
def counted(counts):
    counts[0] += 1
    try:
        yield
    finally:
        counts[1] += 1


def positive(v):
    if v < 0:
        raise ValueError("negative")
    return v * 2


HANDLERS = """
with np.errstate(all="ignore"), lock:
    if i[0] > 0: return x / 2
    if i[0] < -2: raise ValueError("low")
    x = x + 1

counts = np.zeros(2)
for k in range(len(x)):
    with counted(counts):
        if i[k] > 1: break
        if i[k] < -1: continue
        x[k] = 0
return x, counts

k = 0
while True:
    with lock:
        k += 1
        if k >= len(x): break
        x[k] = k

try:
    if i[0] > 0: return x
    x = x * 2
finally: x += 1

try:
    if i[0] > 0: raise KeyError
    if i[0] < -2: raise ValueError
    y = x
except KeyError: y = -x
else: y = y + 1
return y

try: y = positive(x[0, 0]) + positive(x[0, 1])
except TypeError: y = x[0, 2]
except ValueError: y = x[0, 3]
return y

for k in range(len(x)):
    try: x[k] = (lambda v: positive(v) + 1)(x[k, 0])
    except ValueError: continue
    x[k] += 1

import functools
class Checked:
    def __init__(self, v):
        self.v = v
        self.v = functools.partial(positive, v)()
try: return Checked(x[0, 0]).v
except ValueError: return x[0, 1]

try: return [1.0, 2.0][i[0]] + int(x[0, 0] / x[0, 1])
except (IndexError, ValueError, OverflowError): return 0.0

try:
    for k in range(3):
        if x[0, k] > 1:
            error = KeyError()
            error.place = k
            raise error
except KeyError as found: return found.place
return -1

try:
    try: assert i[0] > 0
    except AssertionError as error:
        if len(x) > 1: raise TypeError from error
        raise
except TypeError: return -x

import warnings
with warnings.catch_warnings():
    warnings.simplefilter("error")
    try:
        if i[0] > 0: warnings.warn("large")
    except UserWarning: x = -x

k, total = 0, np.float32(0)
while True:
    try: total += x[k, 0]
    except IndexError: return total
    k += 2

with contextlib.suppress(ValueError):
    x[0] = positive(x[0, 0])

a = np.array([[x[0, 0], 2], [x[0, 1] * 0, x[0, 2]]], np.float64)
try: return np.linalg.inv(a)
except np.linalg.LinAlgError: return a * 0

try: return np.linalg.cholesky(np.diag(x[0] + 3.5).astype(np.float64))
except np.linalg.LinAlgError: return np.eye(4)

try: return 1 / float(x[0, 0]) + 7 // int(i[0])
except ZeroDivisionError: return 0.0

try: return math.sqrt(x[0, 0]) + math.log(x[0, 1])
except ValueError: return -1.0

try: return math.exp(x[0, 0] * 300)
except OverflowError: return 0.0

try: return x[i[0]], x[0, i + 1].sum()
except IndexError: return x[0] * 0, np.float32(0)

try: return x[x > 3].max()
except ValueError: return np.float32(0)
"""


@pytest.mark.parametrize(
    "function",
    cases(
        "\n".join([BRANCHES, CHECKS, LOOPS, HANDLERS]).replace("\n\n\n", "\n\n"),
        counted=counted,
        positive=positive,
        lock=threading.Lock(),
    ),
)
def test_a_statement_keeps_its_meaning(function):
    assert_behaves_alike(function)


@pytest.mark.parametrize("seed", range(24))
def test_random_jumps_keep_their_meaning(seed):
    assert_behaves_alike(compiled(random_function(random.Random(seed))), sizes=(1, 3))


@pytest.mark.parametrize(
    "statement",
    [
        "if x[0, {k} % 4] > {k} - 5: x = x * 2 - 1",
        "if x[0, 0] > {k} - 5:\n    if x[0, 1] > 2: return x\n    x = x + 1",
        "if x[0, 0] > {k} or x[0, 1] > 1 and i[0]: x = x - 1",
        "try: x = x + (1 / int(i[0] + {k}))\nexcept ZeroDivisionError: x = -x",
    ],
)
def test_branches_in_a_row_cost_the_same_each(statement):
    short, long = (compiled("\n".join(statement.format(k=k) for k in range(count))) for count in (6, 12))
    assert count_nodes(model_of(long).graph) < 2.5 * count_nodes(model_of(short).graph)
    assert_behaves_alike(long, sizes=(2,))


def test_a_check_has_the_users_message_and_can_be_left_out():
    function = compiled('if (x < 0).any(): raise ValueError("no negative values, please")')
    feeds = {"x": -np.ones((1, 4), np.float32), "i": np.zeros(1, np.int64)}
    with pytest.raises(Exception, match="no negative values, please"):
        runtime(model_of(function)).run(None, feeds)
    assert runtime(model_of(function, checks=False)).run(None, feeds)[0].sum() == -4


def test_each_raise_in_a_side_keeps_its_message():
    session = runtime(
        model_of(compiled("if i[0]:\n    if i[0] > 0: raise ValueError('high')\n    raise ValueError('low')"))
    )
    for value, word in ((1, "high"), (-1, "low")):
        with pytest.raises(Exception, match=word):
            session.run(None, {"x": np.ones((1, 4), np.float32), "i": np.array([value])})


def test_a_side_that_only_warns_or_logs_leaves_nothing(caplog):
    def function(x, i):
        if (x > 1).any():
            warnings.warn("loud", stacklevel=2)
            logging.getLogger(__name__).warning("loud")
        return -x

    assert [node.op_type for node in model_of(function).graph.node] == ["Neg"]
    assert not caplog.records


@pytest.mark.parametrize(("first", "second"), [("x", "x[0]"), ("x", "i[:, None]"), ("x", "None"), ("'a'", "'b'")])
def test_values_that_cannot_be_merged_quote_both_lines(first, second):
    with pytest.raises(gb.GraphBuilderError, match="'y'") as caught:
        model_of(compiled(f"if i[0] > 0:\n    y = {first}\nelse:\n    y = {second}\nreturn y"))
    assert all(f"<string>:{line}" in str(caught.value) for line in (3, 5))


@pytest.mark.parametrize(
    ("body", "line", "message"),
    [
        ("def some():\n    if i[0] > 0:\n        yield 1\nfor v in some(): x += v", 4, "generator"),
        ("def down(v):\n    return down(v - 1) if v > 0 else v\nreturn down(i[0])", 3, "recursion"),
        ("it = iter([1, 2, 3])\nfor v in it:\n    if v > i[0]: break\nreturn next(it, 0)", 5, "iterator"),
        ("it = iter([1, 2, 3])\nif i[0] > 0:\n    x += next(it)", 4, "iterator"),
        ("todo = [x[0, 0]]\nfor v in todo:\n    if v > 0: todo.append(v - 9)", 3, "list"),
        (
            "class Rows:\n    k = 0\n    def __iter__(self): return self\n    def __next__(self):\n"
            "        if self.k >= len(x): raise StopIteration\n        self.k += 1\nfor _ in Rows(): x += 1",
            6,
            "iterator ends",
        ),
        ("z = zip(x, i)\nfor a, b in z: a += b\nfor a, b in z: a += b", 4, "only one"),
        ("try:\n    with np.errstate(all='raise'): x = 1 / x\nexcept FloatingPointError: pass", 3, "isfinite"),
    ],
)
def test_what_has_no_graph_is_refused_on_its_line(body, line, message):
    with pytest.raises(gb.GraphBuilderError, match=message) as caught:
        model_of(compiled(body))
    assert traceback.extract_tb(caught.value.__traceback__)[-1].lineno == line


def test_a_mistake_in_one_side_is_raised_and_managers_are_left():
    lock = threading.Lock()

    def function(x, i):
        with lock:
            if i[0] > 0:
                return x.no_such_attribute
        return x

    with pytest.raises(AttributeError, match="no_such_attribute") as caught:
        model_of(function)
    assert not lock.locked()
    assert [each.line for each in traceback.extract_tb(caught.value.__traceback__) if each.name == "function"] == [
        "return x.no_such_attribute"
    ]
