"""What branches and loops do to arrays and objects, and the nodes that they become. NumPy is the oracle."""

import collections
import dataclasses
import heapq
import types
import warnings

import numpy as np
import onnx
import pytest
from like_numpy import assert_same, listed
from oracle import runtime
from traced_like_numpy import compiled

import graph_builder as gb


@dataclasses.dataclass
class State:
    total: object
    steps: int = 0


class Slotted:
    __slots__ = ("value",)


NAMES = {"State": State, "Slotted": Slotted, "Box": types.SimpleNamespace, "collections": collections, "heapq": heapq}


def function_of(body):
    function = compiled(body)
    function.__globals__.update(NAMES)
    return function


def cases(text):
    """Bodies of functions of the floats `x[n, 4]` and the indices `i[n]`, with a blank line between them."""
    return [pytest.param(body, id=" ".join(body.split())[:80]) for body in text.strip().split("\n\n")]


def builder(function, size="n", **options):
    g = gb.GraphBuilder(21)
    x, i = g.input("x", np.float32, (size, 4)), g.input("i", np.int64, (size,))
    for index, result in enumerate(listed(gb.trace(function, **options)(x, i))):
        g.output(result, f"y{index}")
    return g


def inputs(sizes, draws=4):
    rng = np.random.default_rng(0)
    for n in sizes:
        for _ in range(draws):
            yield {"x": rng.integers(-4, 5, (n, 4)).astype(np.float32), "i": rng.integers(-4, 4, n)}


def assert_like_numpy(body, size="n", sizes=(1, 2, 3, 7), reference=None):
    """As it is built and optimized, the model gives NumPy's results, and fails where NumPy raises."""
    function = function_of(body)
    g = builder(function, size)
    models = g.to_onnx(), g.to_onnx(optimize=True)
    onnx.checker.check_model(models[0], full_check=True)
    sessions = list(map(runtime, models))
    for feeds in inputs(sizes if size == "n" else [size]):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                expected = listed(function_of(reference or body)(feeds["x"].copy(), feeds["i"].copy()))
        except (ValueError, IndexError, AssertionError):
            expected = None
        for session in sessions:
            if expected is None:
                with pytest.raises(Exception, match="ONNXRuntimeError"):
                    session.run(None, feeds)
                continue
            for found, wanted in zip(session.run(None, feeds), expected, strict=True):
                assert_same(found, np.asarray(wanted))
    return collections.Counter(op_types(models[0].graph))


def op_types(graph):
    return [name for node in graph.node for name in (node.op_type, *(x for a in node.attribute for x in op_types(a.g)))]


WRITES = """
if i[0] > 0: x[:, 1] = 7

v = x[::-1, 1:].T
if i[0] > 0: v[0] *= 2
else: v[1:] = 0
return x, v

def clear(a): a[...] = 0
box = Box(rows=[x[:1]])
if i[0] > 0: clear(box.rows[0])

a = np.arange(4.0)
if i[0] > 0: a[1] = 9
else: a += x[0]
return a

a = np.arange(6.0); v = a[::2]
if i[0] > 0: v *= 2
return a, v + x[0, 0]

a = np.zeros(3)
if i[0] > 0: a[0] = 1
else: x[0, :3] = a
return x, a

a = np.zeros((2, 3), order="F")
if i[0] > 0:
    if i[-1] > 0: a[0] = x[0, :3]
    else: a.T[1] = 5
return a

z = x[:, :2] + 1j * x[:, 2:]
if i[0] > 0: z.real = 1
else: z *= 1j
return z.real, z.imag

if i[0] > 0:
    t = np.zeros(4); t[0] = 1; t[1:] = x[0, 1:]
else:
    t = np.ones(4)
t[2] = 5
return t

a = np.zeros(2); raw = memoryview(a)
if i[0] > 0: raw[0] = 1.0
return a

if len(x) > 2: x[2] = x[1]
elif len(x) == 2: x[1] = -1
"""

ALIASES = """
y = x if i[0] > 0 else x.copy(); y[0] = 1; return x, y

y = x if i[0] > 0 else x.copy(); x[0] = 1; return x, y

y = x[0] if i[0] > 0 else x[-1]; y[:] = 9; x[0, 0] = 3; return x, y

y = x[:2] if len(x) > 2 else x * 2; y += 1; return x, y

a = x.copy(); b = x + 1
if i[0] > 0: a, b = b, a
a[0] = 0; return a, b

y = x
if i[0] > 0:
    y = y * 2 if i[-1] > 0 else y[::-1]
y[0, 0] = 50; return x, y

p = np.arange(4, dtype=np.float32); y = p if i[0] > 0 else x[0]; y[1] = 8; p[2] = 7; return p, x, y

if i[0] > 0: a = b = x * 2
else: a = b = x * 3
a[0] = 0; return b

a, b = x.copy(), x * 0
for k in range(len(x)):
    b[...] = a + k
    a, b = b, a
return a, b

v = x[0]
for row in x:
    v[0] += 1
    v = v * 2
return x, v

y = x[x[:, 0].argmax()] if i[0] > 0 else x[0] * 2; y[1:] = 9; x[:, 0] = 3; return x, y

if i[0] > 0: a = x * 2; b = a[0]
else: a = x * 3; b = a[-1]
a[0] = 0; b[1] = 7; return a, b

a = x if i[0] > 0 else x * 2
b = a if i[-1] > 0 else x
b[0] = 9; return a, b, x

rest = x
while len(rest) > 1:
    rest = rest[1:, ::-1]
    rest[0] += x[0]
return x, rest

out = np.zeros_like(x); prev = out[0]
for k in range(len(x)):
    out[k] = x[k] + prev; out[k] += prev
    prev = out[k]
return out

y = x
for k in range(len(x) - 1): y = y + 1
y[0] = 0; return x, y
"""

OBJECTS = """
d = {"a": 1, "b": x[0]}
if i[0] > 0: d["a"] = 2.5
else: d["b"] = x[-1] * d["a"]
return d["a"] * 1.0, d["b"]

s = State(x[0] * 0)
for row in x:
    if row[0] > 0: s.total = s.total + row; s.steps += 1
return s.total, s.steps

s = State(x[0] * 0)
for row in x: s = State(s.total + row, s.steps + 2)
return s.total, s.steps

s = Slotted(); s.value = 1
if i[0] > 0: s.value = 3
return x * s.value

count = 0
def bump():
    nonlocal count
    count += 1
for row in x:
    if row.sum() > 0: bump()
return count

global SCALE
SCALE = 1
if i[0] > 0: SCALE = 4
else: x += SCALE
return x * SCALE

items = [1]
if i[0] > 0: items.append(2)
else: x += len(items)
return x, len(items), sum(items)

seen = {1}
if i[0] > 0: seen.add(2)
else: x += len(seen)

mode = "a" if i[0] > 0 else "b"
box = Box(last=None)
if i[0] > 0: box.last = x

pair = (x[0], {"k": 1}) if i[0] > 0 else (x[-1], {"k": 2})
return pair[0] * pair[1]["k"]

q = collections.deque([x[0], x[-1]], maxlen=2)
for row in x: q.append(row + q[0])
return q[0], q[1]

history = [0.0, 0.0]
for row in x: history = history[1:] + [float(row[0]) + history[0]]
return history[0], history[1]

box = Box()
if i[0] > 0: box.k = x[0]
if i[0] > 0: x += box.k
for row in x: box.last = y = row * 2
return box.last, np.array([y * k for k in (1, 2)])

box = Box()
if i[0] > 0: box.k = 5
return x * getattr(box, "k", 2), hasattr(box, "k")

part = slice(0, 2) if i[0] > 0 else slice(1, 4)
return x[:, part]
"""

VALUES = """
return np.float32(-1) if len(x) == 0 else x.mean()

if len(x) == 0: return np.zeros(4, np.float32)
return x[0] + x.max(0)

k = 2 if len(x) > 2 else 3; return x[:, :k], np.zeros(k), k

k = 10 // len(x) if len(x) else 0; return k

m = len(x) if len(x) < 3 else 3; return x[:m] + np.arange(m, dtype=np.float32)[:, None]

if len(x) < 4: x = np.pad(x, ((0, 4 - len(x)), (0, 0)))
return x[:4].reshape(16)

y = x[x[:, 0] > 0] if i.sum() > 0 else x[:1]; return y, len(y)

s = 0.5 if i.sum() > 0 else 2; return x * s

s = x.sum(); s = s if s > 0 else 0; return x * s

z = 1j if i.sum() > 0 else 2.0; return (x * z).imag

return len(x) > 1 and x[1, 0] > 0 and i[0] > 0 or False

if len(x) == 0 or x[0, 0] > 0: return np.float32(0)
return x[-1].max()

k = int(i.sum())
return 12 // k if k != 0 else 0

j = i.sum()
return x[j, 0] if 0 <= j < len(x) else np.float32(0)
"""

LOOPS = """
out = np.empty((len(x), 2), np.float32)
for k in range(len(x)): out[k, 0] = x[k].sum(); out[k, 1] = k
return out

flat = x.ravel(); out = np.empty((len(flat) // 3, 3), np.float32)
for k in range(len(out)): out[k] = flat[3 * k : 3 * k + 3] ** 2
return out

for row in x: row *= row.max()

for k in range(1, len(x)): x[k] += 0.5 * x[k - 1]

for k in range(len(x) - 3, -1, -1): x[k] = x[k + 1] - x[k + 2]

for k in range(len(x) - 1): x[k] = x[k + 1]

for k in range(len(x)): x[k - 1] += x[k]

for k in range(0, len(x), 2): x[k, 1:] = i[k]

for k in range(len(x)):
    if i[k] > 0: x[k] = 0
    elif k > 0: x[k, 0] = x[k - 1, 0]

for k in range(len(x)):
    if i[k] > 2: break
    x[k] = k

stops = not i.sum() > 0
for k in range(len(x)):
    x[k] += 1
    if stops: break

for k in range(len(x) + 2):
    if k < len(x): x[k] = k

out = np.zeros(2 * len(x), np.float32)
for k in range(len(x)): out[2 * k : 2 * k + 2] = x[k, :2]
return out

out = np.zeros(len(x) + 3, np.float32)
for k, row in enumerate(x): out[k : k + 4] += row
return out

out = np.zeros((4, len(x)), np.float32)
for k in range(len(x)): out[..., k] = x[k] + out[0, 0]
return out

out = np.zeros((len(x), len(x)), np.float32)
for a in range(len(x)):
    for b in range(len(x)): out[a, b] = ((x[a] - x[b]) ** 2).sum()
return out

out = np.zeros((len(x) + 1, len(x) + 1))
for a in range(1, len(x) + 1):
    for b in range(1, len(x) + 1):
        out[a, b] = abs(i[a - 1] - x[b - 1, 0]) + min(out[a - 1, b], out[a, b - 1], out[a - 1, b - 1])
return out

out = np.zeros((len(x), len(x)))
for a in range(len(x)):
    for b in range(a): out[a, b] = out[b, a] = x[a] @ x[b]
return out

counts = np.zeros(4, np.int64)
for label in i: counts[label] += 1
return counts

out = np.zeros(5)
for k in range(len(x)): out[k] = x[k, 0]
return out

out = np.zeros(len(x), np.float32)
for k in range(len(x)): out[k] = x[: k + 1].sum()
return out

start = 0; out = np.zeros((len(x), 2), np.float32); flat = x.ravel()
for k in range(len(x)): out[k] = flat[start : start + 2]; start += 4
return out, start

kept = np.zeros_like(x); count = 0
for row in x:
    if row[0] > 0: kept[count] = row; count += 1
return kept[:count]

total = 0
for row in x: total += row[0]
return x * total

total = 0
for row in x: total += row
return x + total

total = np.zeros(4, np.float32)
for k in range(len(x)): total = total + x[k] * np.float64(2)
return total.astype(np.float64)

acc = np.zeros((0, 4), np.float32)
for row in x: acc = np.vstack([acc, row * 2])
return acc

scratch = np.zeros(6); out = np.zeros(len(x))
for k in range(len(x)): scratch[:4] = x[k]; scratch[:4] *= 2; out[k] = scratch.cumsum()[-1]
return out, scratch

order = np.argsort(x[:, 0], kind="stable"); keep = []
while order.size > 0:
    best = order[0]; keep.append(best)
    order = order[1:][abs(x[order[1:], 1] - x[best, 1]) > 1]
return np.array(keep, np.int64)

v = np.float32(abs(x).sum()); steps = 0
while v > 1: v = v / 2; steps += 1
return v, steps

z = np.zeros((len(x), 3), np.complex64)
for k in range(len(x)): z[k] = np.fft.rfft(x[k])
return z.real, z.imag

for k in range(int(abs(i).sum() % 3)): x[k] = 1
"""

LISTS = """
rows = []
for row in x: rows.append(row * 2)
return np.stack(rows), np.stack(rows, 1), np.concatenate(rows), np.vstack(rows), np.hstack(rows), np.array(rows)

rows = [x[0, :2]]
for row in x: rows += [row[:2], row[2:]]
return np.column_stack(rows), np.dstack(rows), len(rows), sum(rows), rows[-1], rows[1]

return np.array([row.sum() for row in x if row[0] > 0], np.float32)

picked = [k for k in range(len(x)) if i[k] > 0]; return len(picked), x[picked], sum(picked)

parts = [row[row > 0] for row in x]; return np.concatenate(parts), len(parts), parts[0], parts[-1]

parts = [x[: k + 1].T for k in range(len(x))]; return np.concatenate(parts, axis=1), np.hstack(parts)

return np.stack([row[row > -4] for row in x])

out = [x[0]]
for row in x: out.append(out[-1] + row)
return np.array(out), np.array(out[1:])

out = [0.5]
for k in range(1, len(x)): out.append(out[-1] / 2 + k); out.append(out[-1] * 3)
return np.array(out), out[-1]

out, k = [x[0] > 0, x[0] > 1], 0
while k < len(x) and out[-1].any(): out.append(out[-1] ^ (x[k] > 0)); k += 1
return np.array(out)

out = [i[0]]
for k in i:
    if k > 0: out.append(out[-1] + k)
return np.array(out)

out = [i[0], i[0]]
for k in i: out.append(out[-1] - out[-2] + len(out))
return np.array(out)

out = []
for row in x[1:]: out.append(out[-1] + row if out else row)
return len(out), sum(out, x[0])

path, before = x[:1], x[0]
for row in x: before = path[-1]; path = np.vstack([path, before + row, before - row])
return path, before

out = []
for row in x: out.append([row[0], row[1] + 1])
return np.asarray(out).reshape(-1, 2).astype(np.float32)

return np.array([[a @ b for b in x] for a in x])

out = []
for k in range(4):
    if x[0, k] > 0: out.append(x[:, k])
total = np.zeros(len(x), np.float32)
for column in out: total += column
return total, bool(out)

out = []
for row in x: out = out + [float(row[0])]
return max(out), min(out), np.mean(out), np.array([0.5] + out)

state = x[0] * 0; out = []
for row in x: state += row; out.append(state.copy())
return np.stack(out)

found = [(k, row[:2], {"score": row.sum(), "name": "a"}) for k, row in enumerate(x) if row[0] > 0]
return sum(k * len(d["name"]) for k, _, d in found), x[0, :2] + sum(box * d["score"] for _, box, d in found)

out = [row for row in x]
return np.array(out[::-1]), np.array([x[0], *out]), np.array(sorted([row[0] for row in out]))

stack = []
for v in x[:, 0]:
    while stack and stack[-1] < v: stack.pop()
    stack.append(v)
return np.array(stack)

out = [x[0]]
for row in x: out.insert(0, row * 2)
out[1] = x[0] + 1; out.insert(1, x[-1]); del out[int(i[0]) % 2]; out.reverse(); more = []; more.extend(out)
return np.array(more)

box = Box(log={"rows": []})
for row in x: box.log["rows"].append(row[:2])
return np.concatenate(box.log["rows"])
"""


@pytest.mark.parametrize("body", cases(WRITES + ALIASES + OBJECTS))
def test_a_change_holds_on_its_own_path_alone(body):
    assert_like_numpy(body)


@pytest.mark.parametrize("body", cases(VALUES + LOOPS))
def test_values_are_merged_and_carried_also_without_rows(body):
    assert_like_numpy(body, sizes=(0, 1, 2, 3, 7))


@pytest.mark.parametrize("body", cases(LISTS))
def test_a_list_grows_by_what_the_run_decides(body):
    assert_like_numpy(body)


# Checks


def checked(x, i):
    if len(x) < 2:
        raise ValueError("too short: it needs 2 rows")
    assert i[1] >= 0, "a negative index"
    for row in x:
        if row.min() < -3:
            raise ValueError("out of 'range', é")
    if i[0] > 0:
        if x.sum() == 0:
            raise ZeroDivisionError("no weight")
        x = x / x.sum()
    return x[1] + x[-2, i[1]]


FAILURES = [
    ("too short: it needs 2 rows", np.ones((0, 4)), []),
    ("too short: it needs 2 rows", np.ones((1, 4)), [-9]),
    ("a negative index", np.ones((2, 4)) * -9, [0, -9]),
    ("out of 'range', é", np.ones((2, 4)) * -9, [0, 9]),
    ("ZeroDivisionError: no weight", np.zeros((2, 4)), [1, 9]),
]


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("transform", ["none", "grad", "vmap"])
def test_the_first_check_that_fails_gives_its_message(transform, optimize):
    g, batch = gb.GraphBuilder(21), ("b",) * (transform == "vmap")
    x, i = g.input("x", np.float32, (*batch, "n", 4)), g.input("i", np.int64, (*batch, "n"))
    traced = gb.trace(checked)
    if transform == "grad":
        g.output(gb.grad(traced(x, i).sum(), x), "y")
    else:
        g.output((gb.vmap(traced) if batch else traced)(x, i), "y")
    session = runtime(g.to_onnx(optimize=optimize))

    def run(x, i):
        x, i = np.float32(x), np.array(i, np.int64)
        if batch:
            x, i = np.stack([np.ones_like(x), x]), np.stack([np.zeros_like(i), i])
        return session.run(None, {"x": x, "i": i})[0]

    good = np.arange(8.0).reshape(2, 4)
    wanted = [[0, 0, 4, 0], [1, 1, 1, 1]] if transform == "grad" else checked(good, [0, 2])
    np.testing.assert_allclose(run(good, [0, 2])[-1 if batch else ...], wanted)
    for message, *feeds in FAILURES[: 2 if transform == "grad" else None]:
        with pytest.raises(Exception, match=message):
            run(*feeds)
    for _, *feeds in FAILURES:
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            run(*feeds)


@pytest.mark.parametrize(
    "result", ["x", "len(x)", "np.zeros_like(x)", "np.ones(3)", "x[:0]", "i > 0", "np.array(['a', 'b'])[i[:1] % 2]"]
)
def test_a_check_holds_whatever_the_result_needs(result):
    g = builder(function_of(f"assert x.sum() > 0, 'no mass'\nreturn {result}"))
    for optimize in (False, True):
        session = runtime(g.to_onnx(optimize=optimize))
        session.run(None, {"x": np.ones((1, 4), np.float32), "i": np.zeros(1, np.int64)})
        with pytest.raises(Exception, match="no mass"):
            session.run(None, {"x": np.zeros((1, 4), np.float32), "i": np.zeros(1, np.int64)})


def test_checks_can_be_left_out():
    function = function_of("assert x.sum() > 0\nif len(x) < 3: raise ValueError\nreturn x[: len(x) - 2] * 2")
    g = builder(function, checks=False)
    assert not {"Gather", "If", "ReduceSum"} & set(op_types(g.to_onnx().graph))
    assert runtime(g.to_onnx()).run(None, {"x": -np.ones((3, 4), np.float32), "i": np.ones(3, int)})[0].shape == (1, 4)


def test_a_condition_on_sizes_is_known_on_its_path_alone():
    def function(x):
        if len(x) == 0:
            return x
        assert len(x) % 2 == 0
        return x[: len(x) if len(x) > 1 else "no index"]

    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("n",))
    assert gb.trace(function)(x).shape == ("n",)
    assert not gb.known(x.shape[0] > 0)


def test_a_promise_within_a_trace_outlasts_its_checks():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("n",))

    def function(x):
        assert len(x) > 1
        g.assume(len(x) < 9)
        return x

    gb.trace(function)(x)
    assert gb.known(x.shape[0] < 9) and not gb.known(x.shape[0] > 1)


# Values that cannot be merged


@pytest.mark.parametrize(
    ("first", "second"), [("x", "i"), ("x", "x[0]"), ("'a'", "'b'"), ("(x, x)", "(x,)"), ("x", "1"), ("{}", "{1: x}")]
)
def test_a_conflict_quotes_both_lines_when_it_is_read(first, second, tmp_path):
    source = f"def f(x, i):\n  if i[0] > 0:\n    y = {first}  # one\n  else:\n    y = {second}  # other\n  return x, y"
    (path := tmp_path / "code.py").write_text(source)
    exec(compile(source, str(path), "exec"), names := {})
    with pytest.raises(gb.GraphBuilderError, match=r"(?s)# one.*# other"):
        builder(names["f"])


REFUSED = """
seen = set()
if i[0] > 0: seen.add(1)
return len(seen)

d = {}
if i[0] > 0: d["k"] = 1
return x, "k" in d

out = [{"a": row[0]} for row in x]
for item in out: item["a"] = 0
return sum(item["a"] for item in out)

d = {"a": x[0, 0]}; out = []
for row in x: d["a"] = row[0]; out.append(d)
return sum(item["a"] for item in out)

a, b = [1], [2]
c = a if i[0] > 0 else b
c.append(3); return len(a)

state = x[0] * 0; out = []
for row in x: state += row; out.append(state)
return np.stack(out)

if i[0] > 0: t = x * 2; a, b = t[:, 0], t[0]
else: t = x * 3; a, b = t[:, 1], t[-1]
a[0] = 0; return b

items = iter([1, 2])
if i[0] > 0: next(items)
return next(items)

if i[0] > 0: x.shape = (-1, 2)

heap = [1.0]
for k in range(len(x)): heapq.heappop(heap); heapq.heappush(heap, "a")
return len(heap[0])
"""


@pytest.mark.parametrize("body", cases(REFUSED))
def test_what_cannot_be_merged_is_refused(body):
    with pytest.raises((gb.GraphBuilderError, TypeError)):
        builder(function_of(body))


def test_a_trace_leaves_the_users_objects_without_its_conflicts():
    box, table = types.SimpleNamespace(cache=None), np.zeros(2)

    def function(x, i):
        if i[0] > 0:
            box.cache, box.other, table[0] = "made", 1, 5
        return table

    builder(function)
    assert vars(box) == {"cache": None} and not table.any()


# The nodes


def test_a_cheap_and_safe_choice_needs_no_if():
    assert not assert_like_numpy("s = x.sum()\nif s > 0: s = s * 2 + 1\nreturn s")["If"]
    assert assert_like_numpy("s = x.sum()\nif s > 0: s = np.sqrt(s)\nreturn s")["If"] == 1
    assert assert_like_numpy("if i[0] > 0: x = x + 1")["If"] == 1


def test_many_branches_in_a_row_stay_small():
    counts = assert_like_numpy(
        "k = 1\n" + "if x.sum() % 3 > 0: x += 1\nif len(x) % 3: k = k * 2 + len(x)\n" * 10 + "return x, k"
    )
    assert counts.total() < 300


def test_an_array_that_many_branches_rebind_and_write_to_still_aliases_the_first():
    assert_like_numpy("y = x[0]\n" + "if y.sum() > 60: y = y * 0.5\ny[0] += 1\n" * 40 + "return x, y", sizes=(2,))


def test_what_nothing_reads_is_no_result():
    model = builder(function_of("y = x.copy()\nfor row in x:\n  y += row\n  i += 1\nreturn i")).to_onnx()
    assert [len(node.output) for node in model.graph.node if node.op_type == "Loop"] == [1]


INDEPENDENT = """
for k in range(len(x)): x[k] = np.sort(x[k]) * k

return np.array([row[row.argmax()] for row in x])

for row in x:
    if row.sum() > 0: row /= row.sum()
    else: row[0] = 1

out = np.zeros((len(x), 3)); scratch = np.zeros(5); flat = x.ravel(); start = 0
for k in range(len(x)):
    scratch[:4] = flat[start : start + 4]; scratch[:4] *= np.arange(4); start += 4
    out[k] = abs(np.fft.rfft(scratch))
return out

flat = x.ravel()
return np.stack([flat[start : start + 3] for start in range(0, len(flat) - 2, 2)])
"""


@pytest.mark.parametrize("size", ["n", 300])
@pytest.mark.parametrize("body", cases(INDEPENDENT))
def test_independent_steps_run_at_once(body, size):
    counts = assert_like_numpy(body, size)
    assert not counts["Loop"] and counts.total() < 150


def test_a_recurrence_is_rolled_and_copies_no_whole_array():
    body = "for k in range(2, len(x)): x[k] += 0.5 * x[k - 1] - 0.25 * x[k - 2]"
    assert assert_like_numpy(body, 300)["Loop"] == 1
    (loop,) = (node for node in builder(function_of(body), 300).to_onnx().graph.node if node.op_type == "Loop")
    assert not {"Concat", "ScatterND", "ScatterElements"} & set(op_types(loop.attribute[0].g))


@pytest.mark.parametrize("read", ["x[k, 0]", "x[k, 1:].sum()", "x.T[0, k]", "x[:, 2][k]", "x.max(1)[k] + x[0, 0]"])
def test_a_step_computes_nothing_of_the_size_of_all_rows(read):
    body = f"total = np.float32(0)\nfor k in range(len(x)): total = total / 2 + {read}\nreturn total"
    assert_like_numpy(body, sizes=(0, 1, 5))
    model = onnx.shape_inference.infer_shapes(builder(function_of(body), 1000).to_onnx(), data_prop=True)
    (loop,) = (node for node in model.graph.node if node.op_type == "Loop")
    sizes = [size.dim_value for value in loop.attribute[0].g.value_info for size in value.type.tensor_type.shape.dim]
    assert loop.attribute[0].g.value_info and 1000 not in sizes


def test_steps_that_would_need_too_much_memory_at_once_stay_a_loop():
    assert assert_like_numpy("return np.array([abs(x - row).sum() for row in x])")["Loop"] == 1


NEEDS_PLAIN_VALUES = """
names = [str(k) for k in range(40)]
for k in range(40): x[k] += len(names[k])

at = 0
for k in range(40): x[k] += 1; at = (at * 3 + 1) % 4
return x * [1, 2, 3, 4][at]

table = np.zeros(40); lengths = []
for k in range(40): x[k] += k; table[k] = k % 3; lengths.append(k % 2)
return x * len(set(table.tolist())) * len("a" * lengths[-1])

d = {}
for k in range(40): d[k] = x[k] * 2
return d[7] + d[39]

for k in range(40): x[k] = x[k] * 2 + ((200 if k < 30 else i[k].astype(np.uint8)) + 100)

rows = [x[k] * 2 + k * k for k in range(40)]
return np.block([rows]), np.block(rows)

rng = np.random.default_rng(0)
for k in range(40): x[k] += np.float32(rng.normal())

out = []
for k in range(40): out.append(x[k] * 2 + 1)
out.reverse(); out.pop(); out[0][0] = 5; first, *rest = out
return np.stack(rest[::2]), first

out = []
for k in range(40): out.append((k, x[k] * 2 + 1))
return sum(a * b for a, b in out)

for k in range(40): x[k] = x[k] * 0 + (2 ** (3 * k) % 7) + (1 << 2 * k) % 5

for k in range(40): x[k] = x[k] * 0 + k * k * k * 10**15 % 7
"""


@pytest.mark.parametrize("body", cases(NEEDS_PLAIN_VALUES))
def test_a_long_loop_is_right_where_it_needs_plain_values(body):
    assert_like_numpy(body, 40)


COMBINATORS = {
    "a = np.zeros(4); gb.cond(i[0] > 0, lambda: x.fill(1), lambda: a.fill(2)); return x, a": (
        "a = np.zeros(4); x.fill(1) if i[0] > 0 else a.fill(2); return x, a"
    ),
    "out = []; gb.fori_loop(0, len(x), lambda k, c: out.append(x[k] * 2) or x[k].fill(k), None)\n"
    "return x, np.stack(out)": ("out = x * 2; x[:] = np.arange(len(x))[:, None]; return x, out"),
    "a = np.zeros(4)\ndef f(c, row):\n  a[:] += row; row[:] = 0\n  return c + 1, {'a': a}\n"
    "c, ys = gb.scan(f, 0, x, reverse=True); return x, a, c, ys['a']": (
        "return x, x.sum(0, np.float64), len(x), x[::-1].cumsum(0, np.float64)[::-1]"
    ),
    "v = gb.while_loop(lambda v: v < len(x), lambda v: x[v].fill(v) or v + 2, 0); return x, v": (
        "v = 0\nwhile v < len(x): x[v] = v; v += 2\nreturn x, v"
    ),
}


@pytest.mark.parametrize("body", COMBINATORS)
def test_the_bodies_of_our_own_control_flow_may_have_effects(body):
    assert_like_numpy(body, reference=COMBINATORS[body])


# Transforms

SMOOTH = """
s = x[0, 0]
if s > 0: s = np.sqrt(s) * x[0, 1]
else: x[-1] *= x[0]
return s + (x * x).sum()

for k in range(1, len(x)): x[k] = np.tanh(x[k] + x[k - 1])
return (x * x).sum()

out = []
for row in x:
    if row[0] > 0: out.append(np.log(row[0]) * row)
return sum(out, x[0] * 0).sum()

flat = x.ravel(); out = np.zeros(len(x))
for k in range(len(x)): out[k] = np.sin(flat[4 * k : 4 * k + 3]).prod()
return (out * out).sum()

v = x
while abs(v).max() > 1: v = v / 2
return (v * x).sum()

total = 0
for k, row in enumerate(x):
    if row[1] > 1: break
    assert row[1] < 50
    total += (row * x[: k + 1]).sum()
return total + x[0, 0]
"""


@pytest.mark.parametrize("body", cases(SMOOTH))
def test_grad_and_vmap_work_on_what_comes_out(body):
    function, g = function_of(body), gb.GraphBuilder(21)
    x, batch = g.input("x", np.float64, ("n", 4)), g.input("batch", np.float64, ("b", "n", 4))
    g.output(gb.grad(gb.trace(function)(x, None), x), "gradient")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        g.output(gb.vmap(lambda row: gb.trace(function)(row, None))(batch), "values")
    session, rows = runtime(g.to_onnx()), np.random.default_rng(0).normal(size=(4, 3, 4))
    for point in rows:
        gradient, values = session.run(None, {"x": point, "batch": rows})
        steps = np.eye(12).reshape(12, 3, 4) * 1e-6
        slopes = [(function(point + step, None) - function(point - step, None)) / 2e-6 for step in steps]
        np.testing.assert_allclose(gradient.ravel(), slopes, atol=1e-5)
        np.testing.assert_allclose(values, [function(row.copy(), None) for row in rows])


def test_a_list_whose_last_item_is_read_is_not_copied_in_each_step():
    function = function_of("out = [x[0]]\nfor row in x: out.append(np.sin(out[-1] + row))\nreturn np.array(out)")
    (loop,) = (node for node in builder(function).graph if node.op_type == "Loop")
    assert all(value.shape in ((), (4,)) for value in loop.attrs["body"].inputs)
