import builtins
import contextlib
import copy
import dataclasses
import functools
import math
import operator
import re
import threading
import traceback
from collections import namedtuple
from math import sqrt
from pathlib import Path

import numpy as np
import pytest
from numpy import asarray as as_array
from numpy import zeros
from oracle import op_types, run
from traced_like_numpy import assert_traces, build, compiled

import graph_builder as gb

NUMBERS = """
n = len(x); return x / n, x * n**-0.5, x + n / 3, n, n / 2, -n // 3, n > 6, 2**n, 0.5**n, n % 2 == 1
n = len(x); return int(n * 0.7), round(n / 2), math.ceil(n / 3), math.floor(-n / 3), float(n), divmod(n, 3)[1]
n = len(x); return math.log(n, 2), math.hypot(n, 1), math.isqrt(n), math.gcd(n, 6), math.prod(x.shape), n.bit_length()
n = len(x); return min(n, 6), max(n, 6, x.shape[1]), min(n / 2, 3.0), np.sqrt(n), np.prod(x.shape), np.float32(n)
s = x[0, 0]; return float(s), int(s), bool(s), abs(s), round(s), round(s, 1), s.item(), math.atan2(s, 2), math.isnan(s)
s = float(x[0, 0]); return x * s, i * s, np.where(x > 0, s, x), np.clip(x, -abs(s), abs(s)), x.clip(max=s)
k = int(i[0]); return i.astype(np.int8) + k, i.astype(np.uint8) > k, i.astype(np.uint8) / (k * 100 + 1), x[k], x[:k]
return min(x[:, 0]), max(x[0]), sum(x), sum(i > 0), any(i > 0), all(v > 0 for v in x[0]), math.fsum(x[:, 0])
return max(x[0], key=abs), min(range(4), key=lambda k: x[0, k]), sorted(x[0])[1], sorted(x[:, 0])[-2], x[0].tolist()[1]
y = np.log(x[:, 0]); return max(y), min(y[::-1]), max(y[0], y[1]), max(y[1], y[0])
return isinstance(x, np.ndarray), isinstance(len(x), int), isinstance(x[0, 0], np.floating), type(x) is np.ndarray
return np.isscalar(x[0, 0]), np.isscalar(x), np.ndim(x), np.size(x), np.iscomplexobj(x), np.result_type(x, 1.0) == "f4"
n = len(x); return np.eye(n), np.arange(n), np.linspace(0, 1, n), np.full(n, x[0, 0]), np.ones(x.shape), np.hanning(n)
n = len(x); y = x.copy(); y[range(n), i % 4] -= 1; return y, x[range(n - 1, 0, -2)], x[range(i[0] % 2, n), 1:]
r = range(1, len(x) + 1); return np.array(r), x[:, 0] * r, r - i, np.sum(r), np.interp(i, r, x[:, 0]), np.c_[r, i]
return np.array([x[0, 0], 1, len(x)]), np.array([x, x]), np.array(x.shape), np.fromiter((v for v in x[0]), float)
return np.vectorize(lambda a, b: math.sin(a) + b)(x, i[:, None]), np.fromfunction(lambda a, b: a + b, x.shape)
return np.polynomial.polynomial.polyval(x, [1, 2]), np.poly1d([1, 2])(x), np.polynomial.Polynomial([1, 2])(x)
return np.piecewise(x, [x < 0], [lambda v: np.asarray(v) * 2, 1]), np.apply_along_axis(lambda r: r / len(r), 0, x)
return np.percentile(x, 100 / len(x)), np.poly1d(x[0]).deriv()(x), np.poly1d(np.polyfit(i * 1.0, i + 1, 1))(2.0)
return x.sum(where=x > 0), x.sum(keepdims=True), x.mean(dtype=float), x.compress([True, False], 1), x.conj(), x.nbytes
z = complex(1, len(x)) * x[0]; w = -2j * np.pi / len(x); return z.real, np.angle(z), np.exp(w * x).imag, abs(w), w.imag
"""


@pytest.mark.parametrize("body", NUMBERS.strip().splitlines())
def test_sizes_and_scalars_are_pythons_numbers(body):
    assert_traces(compiled(body))


def grown(x):
    out = zeros((len(x), 5))
    out[:, 1:] = as_array(x) / sqrt(len(x))
    return out


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@functools.lru_cache
def ramp(n):
    return np.arange(n)


@functools.singledispatch
def dispatched(x):
    raise NotImplementedError


dispatched.register(np.ndarray, grown)


class Base:
    def __init__(self, x):
        self.data = np.zeros(4)
        self.data += x[0]
        self.x = np.asarray(x)

    def method(self):
        return grown(self.x)


class Holder(Base):
    def __init__(self, x):
        super().__init__(x)

    def method(self):
        return super().method() + 1

    @property
    def ones(self):
        return np.ones(len(self.x))

    @ones.setter
    def ones(self, x):
        self.x = np.asarray(x)

    @functools.cached_property
    def cached(self):
        return np.ones(len(self.x))

    @staticmethod
    def static(x):
        return grown(x)

    @classmethod
    def of(cls, x):
        return cls(np.array(x))

    def __len__(self):
        return len(self.x)

    def __call__(self, by=1):
        return self.data * by

    def __getitem__(self, key):
        return self.data[key]

    def __rmul__(self, by):
        return self.data * by

    def __neg__(self):
        return -self.data

    def __enter__(self):
        return self.data * 2

    def __exit__(self, *error):
        self.data += np.ones(len(self.x)).sum()


def generated(x):
    yield grown(x)
    yield from (grown(x * k) for k in (2, 3))


@contextlib.contextmanager
def doubled(x):
    x *= np.full(x.shape, 2)
    yield x


def in_with(x):
    with doubled(x) as y, np.errstate(all="ignore"), (holder := Holder(x)) as data:
        y += 1
    return x, data, holder.data


def in_try(x):
    try:
        return {}["missing"]
    except KeyError:
        return grown(x)
    finally:
        x += 1


def in_match(x):
    match x.shape:
        case (n, 4):
            return np.ones(n)


def with_definitions(x):
    @logged
    @functools.lru_cache
    def local(k):
        return np.ones(len(x)) * k

    @logged
    @dataclasses.dataclass
    class Local:
        k: int

    holder = Holder(x)
    holder.ones = x[1:]
    return local(Local(2).k), local.__wrapped__.cache_info().misses, holder.ones


def stale_in_a_list(x):
    arrays = [np.zeros(4), np.ones(4)]
    arrays[0][:] = x[0]
    return functools.reduce(operator.add, arrays), copy.deepcopy(arrays)[0], next(map(np.sum, arrays))


ROUTES = {
    "helper": grown,
    "decorated": lambda x: logged(grown)(x=x),
    "cached": lambda x: (ramp(len(x)), ramp(3)),
    "dispatched": lambda x: dispatched(x),
    "partial": lambda x: functools.partial(grown, x)(),
    "map": lambda x: [*map(grown, [x, x]), *map(len, [x])],
    "comprehension": lambda x: [np.ones(len(row)) for row in {k: x[k:] for k in (0, 1)}.values()],
    "starred": lambda x: np.zeros(*[x.shape], **{"dtype": int}),  # noqa: PIE804
    "generator": lambda x: list(generated(x)),
    "methods": lambda x: (Holder(x).method(), Holder.static(x), Holder.of(x).ones, Holder(x).cached),
    "special methods": lambda x: (len(h := Holder(x)), h(by=2), h[1:], 2 * h, -h),
    "with": in_with,
    "definitions": with_definitions,
    "try": in_try,
    "match": in_match,
    "containers": stale_in_a_list,
    "nested": lambda x: (gb.trace(lambda y: y.fill(1))(x[0]), gb.trace(grown)(x), x)[1:],
}


@pytest.mark.parametrize("route", ROUTES)
def test_the_code_is_followed_however_it_is_reached(route):
    assert_traces(lambda x, i: ROUTES[route](x))


def test_results_keep_their_structure():
    Pair = namedtuple("Pair", "a b")

    @dataclasses.dataclass(frozen=True)
    class Box:
        content: object

    x = gb.GraphBuilder().input("x", np.float32, ("n",))
    result = gb.trace(lambda box, name: {"z": Pair(box.content + 1, [np.ones(2), len(x)]), name: Box(x), "a": None})(
        Box(x), name="box"
    )
    assert list(result) == ["z", "box", "a"]
    leaves = [result["z"].a, *result["z"].b, result["box"].content]
    assert [type(each) for each in leaves] == [gb.Var] * 4
    assert result["a"] is None


def test_a_traced_function_still_takes_plain_arrays():
    np.testing.assert_array_equal(gb.trace(grown)(np.ones((2, 4))), grown(np.ones((2, 4))))


def test_operators_and_control_flow_work_inside():
    def function(x, i):
        def step(k, total):
            total[k % 4] += x[k, 0]
            return total

        def body(carry, row):
            out = np.zeros(2, np.float32)
            out[0] = carry
            return carry + row.sum(), out

        y = gb.op.Mul(gb.op.Relu(x), 1 / len(x))
        y[0] = 0
        padded = gb.cond(len(x) > 6, lambda: np.ones(len(x)), lambda: np.zeros(len(x)))
        halved = gb.while_loop(lambda v: v > 1, lambda v: v / 2, abs(x).max())
        return y, padded, gb.fori_loop(0, len(x), step, np.zeros(4)), gb.scan(body, np.float32(0), x)[1], halved <= 1

    def reference(x, i):
        y, n = np.maximum(x, 0) / len(x), len(x)
        y[0] = 0
        before = np.column_stack([np.cumsum(x.sum(1)) - x.sum(1), np.zeros(n, np.float32)])
        return y, np.full(n, float(n > 6)), np.bincount(np.arange(n) % 4, x[:, 0]), before, True

    assert_traces(function, reference=reference)


def test_a_trace_works_in_a_loop_body_and_in_a_function():
    def bumped(a):
        out = np.zeros(4, np.float32)
        out[1:] = a[:-1]
        return out

    g = gb.GraphBuilder()
    x = g.input("x", np.float32, (4,))
    g.output(gb.fori_loop(0, 2, lambda k, a: gb.trace(bumped)(a), x), "looped")
    g.output(gb.function(gb.trace(bumped))(x), "called")
    g.output(gb.trace(lambda a: gb.function(gb.trace(bumped))(a))(x), "within")
    found = run(g, x=np.arange(1, 5, dtype=np.float32))
    assert [each.tolist() for each in found] == [[0, 0, 1, 2], [0, 1, 2, 3], [0, 1, 2, 3]]


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("return range(len(x)) == range(3)", "np.arange"),
        ("return range(len(x))[-1]", "np.arange"),
        ("return np.ma.masked_invalid(x)", "no masked arrays"),
        ("[x, x + 1][i[0]]", "make the list an array"),
        ("([0] * len(x)).append(1)", "np.full"),
        ("x.tobytes()", "tobytes"),
        ("np.linalg.eig(x)", "eig"),
        ("np.ma.masked_less(x, 0)", "not supported"),
        ("x + np.ma.masked_less(np.ones(4), 0)", "MaskedArray"),
        ("x.flat[::2] = x[0]", "overlap"),
        ("gb.vmap(lambda row: (x.fill(0), row)[1])(x)", "made outside"),
        ("a = np.zeros(4); gb.vmap(lambda row: (a.fill(1), row)[1])(x)", "made outside"),
        ("try: x.tobytes()\nexcept Exception: pass", "tobytes"),
    ],
)
def test_what_a_model_cannot_do_raises_on_its_line(body, advice):
    g = gb.GraphBuilder()
    x, i = g.input("x", np.float32, ("n", 4)), g.input("i", np.int64, ("n",))
    with pytest.raises(gb.GraphBuilderError, match=advice) as caught:
        gb.trace(compiled("x += 1\n" + body))(x, i)
    last = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert (last.filename, last.lineno) == ("<string>", 3)
    assert "<string>:3" in str(caught.value)
    g.output(-x, "y")
    assert op_types(g.to_onnx()) == ["Neg"]


def test_an_error_quotes_the_line_of_the_helper():
    def helper(a):
        return a @ np.ones((3, 2))

    with pytest.raises(gb.ShapeError, match=r"in helper: return a @ np.ones\(\(3, 2\)\)"):
        build(lambda x, i: helper(x))


def test_a_promise_decides_a_condition():
    function = compiled("if len(x) == 0 or not len(x) or len(x) < 2 or x.size == 0: return x[0]\nreturn -x")
    assert op_types(build(function, least=2))[-1] == "Neg"
    assert_traces(function, least=2)


def test_the_guide_runs_as_it_is_written():
    guide, names = (Path(__file__).parents[2] / "_doc" / "tracing.md").read_text(encoding="utf-8"), {}
    for code in re.findall(r"```python\n(.*?)```", guide, re.DOTALL):
        exec(code, names)
    boxes = np.arange(12, dtype=np.float32).reshape(3, 4)
    corners, kept, smoothed, _ = run(names["g"], boxes=boxes, scores=np.float32([1, 3, 2]))
    assert kept.tolist() == [1, 2, 0]
    np.testing.assert_allclose(corners, names["prepare"](boxes), rtol=1e-6)
    np.testing.assert_allclose(smoothed[1], 0.9 * boxes[0] + 0.1 * boxes[1], rtol=1e-6)


def test_another_thread_sees_no_change():
    def observe():
        array = np.zeros((2, 3))
        array[0] = np.asarray([len(array), max(1, 2), math.sqrt(4)])
        return type(array), array.tolist(), [dict(vars(module)) for module in (np, math, builtins)]

    def function(x, i):
        out = np.zeros((len(x), 3))
        for target in (observe, lambda: observe()):  # the second is part of the traced code
            thread = threading.Thread(target=lambda target=target: seen.append(target()))
            thread.start()
            thread.join()
        return out

    build(compiled("np.zeros((len(x), 3))"))
    seen, code = [], function.__code__
    build(function)
    assert seen == [observe()] * 2
    assert function.__code__ is code


def test_two_threads_trace_at_once():
    barrier, shared, models = threading.Barrier(2, timeout=30), np.zeros(4, np.float32), {}

    def function(x, i, k):
        shared[k] = x[0, 0]
        barrier.wait()
        return shared

    def work(k):
        models[k] = build(functools.partial(function, k=k))

    threads = [threading.Thread(target=work, args=(k,)) for k in range(2)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    feeds = {"x": np.ones((1, 4), np.float32), "i": np.zeros(1, np.int64)}
    assert [run(models[k], **feeds)[0].tolist() for k in range(2)] == [[1, 0, 0, 0], [0, 1, 0, 0]]
