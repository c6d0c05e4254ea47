"""What differs between two paths in more than its value gives NumPy's result, or an error on the user's line."""

import collections
import functools
import hashlib
import queue
import types

import numpy as np
import pytest
from oracle import run
from traced_like_numpy import compiled

import graph_builder as gb

FEEDS = [np.array(each, float) for each in ([], [1], [-1], [2, 3, 2], [-2, 1, -3], [3, -1, 3, 0.5])]


class Plain:
    a = 0


class Lazy:
    k = 1

    @functools.cached_property
    def double(self):
        return self.k * 2

    @functools.cached_property
    def triple(self):
        return self.k * 3


class Settings(dict):
    level = 0


def function_of(body):
    function = compiled(body.replace("COND", "x.sum() > 0"))
    function.__globals__.update(collections=collections, hashlib=hashlib, queue=queue, types=types)
    function.__globals__.update(Plain=Plain, Lazy=Lazy, Settings=Settings)
    return lambda x: function(x, None)


def model_of(function, checks=True):
    g = gb.GraphBuilder(21)
    g.output(gb.trace(function, checks=checks)(g.input("x", np.float64, ("n",))), "y")
    return g.to_onnx()


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize(
    "body",
    [
        "s = types.SimpleNamespace(a=0)\nif COND: s.a = 1; vars(s).update(b=2)\nreturn s.a + getattr(s, 'b', 5)",
        "s = Plain(); s.a = 0\nif COND: s.__dict__['b'] = 2; s.a = 1\nreturn s.a + 2 * hasattr(s, 'b')",
        "s = Plain(); d = vars(s)\nif COND: d['b'] = 2\nreturn hasattr(s, 'b')",
        "s = Plain(); s.a = 0\nfor v in x: s.a += 1; vars(s)['a'] *= 2\nreturn s.a",
        "s = Lazy()\nif COND: s.double\ns.k = 5\nreturn s.triple + s.double + s.double",
        "s = Lazy()\nfor v in x: s.k += s.double\nreturn s.k + s.double",
        "a = np.zeros(3)\nif COND:\n    for e in np.nditer(a, op_flags=['readwrite']): e[...] = 1\nreturn a",
        "s = 0.1 if COND else np.float32(0.5); return x * s",
        "s = Plain()\nif COND: s.a = 3\nreturn s.a",
        "s = Settings(); s.level = 1\nif COND: s.level = 2\nreturn s.level",
        "d = {'a': 1, 'b': 2} if COND else {'b': 3, 'a': 4}; return d['a'] + d.get('b') * len(d)",
        "a = np.ma.array([1.0, 2.0], mask=[0, 1])\nreturn a.sum() if COND else a.count() * 5.0",
        "t = 0\nif COND: t = 1.5\nreturn isinstance(t, int) + 2 * (type(t) is float)",
        "t = len(x) if COND else 1.5; return isinstance(-t + 1, int)",
        "t = 0\nfor v in x: t += v\nreturn isinstance(t, int)",
        "t = 0\nfor v in x:\n    if v > 0: t += v\nreturn t * isinstance(t, (int, float))",
        "f = False\nfor v in x: f = v > 0\nreturn int(f + f) + 4 * (f is False)",
        "return np.arange(4)[True if COND else 2].sum()",
        "a = np.zeros((2, 3)); a[1, True if COND else 2] = 1; return a",
        "s = 200 if COND else (x < 9).sum().astype(np.uint8); return int(s + 255)",
        "s = 300 if COND else (x < 9).sum().astype(np.uint8); return int(s + np.uint16(1)) + int(s * 100)",
        "s = 2**53 + 1 if COND else 0.5; return s % 2",
        "s = 0 if COND else 1.5\nreturn np.arange(3, dtype=np.uint8) * s",
        "a = np.full(2, 0 if COND else 1.5, float); a[0] = 0.5; return a",
        "s = 0 if COND else 1.5\nreturn np.full(2, s)",
        "o = []\nfor v in x:\n    if v not in o: o.append(v)\nreturn np.array(o)",
        "o = [(0, 1)]\nfor v in x:\n    if (v > 0, 1) not in o: o.append((int(v > 0), 1))\nreturn len(o)",
        "o = [0]\nfor v in x: o.insert(0, (x > v).argmax())\nreturn np.array(o)",
        "if len(x) == 0: return []\nreturn np.argsort(x, kind='stable')",
        "if COND: return x[x > 1]\nreturn []",
    ],
)
def test_the_result_is_numpys(body):
    model = model_of(function := function_of(body))
    for x in FEEDS:
        (found,), wanted = run(model, x=x), np.asarray(function(x.copy()))
        assert found.shape == wanted.shape
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("q = queue.Queue()\nif COND: q.put(1)\nreturn q.qsize()", "deque"),
        ("q = queue.SimpleQueue()\nif COND: q.put(1)\nreturn q.qsize()", "SimpleQueue"),
        ("h = hashlib.sha256()\nif COND: h.update(b'a')\nreturn h.digest()[0]", "one path"),
        ("o = collections.UserList()\nif COND: o.append(1)\nreturn len(o)", "UserList"),
        ("d = collections.UserDict()\nif COND: d['a'] = 1\nreturn len(d)", "same keys"),
        ("s = Plain()\nif COND: s.b = 1\nreturn 'b' in vars(s)", "hasattr"),
        ("d = collections.OrderedDict(a=1, b=2)\nif COND: d.move_to_end('a')\nreturn d.popitem()[1]", "order"),
        ("d = {'a': 1, 'b': 2}\nfor v in x: d['a'] = d.pop('a')\nreturn [d[k] for k in d][0]", "order"),
        ("d = {'a': 1, 'b': 2} if COND else {'b': 3, 'a': 4}; return next(iter(d.values()))", "order"),
        ("d = {'a': 1, 'b': 2} if COND else {'b': 3, 'a': 4}; return next(iter({**d}.values()))", "order"),
        ("d = {'a': 1, 'b': 2} if COND else {'b': 3, 'a': 4}; return next(iter((d | {}).values()))", "order"),
        ("a = np.ma.array([1.0, 2.0])\nif COND: a[0] = np.ma.masked\nreturn a.sum()", "MaskedArray"),
        ("a = np.ma.array([1.0, 2.0], mask=[0, 1])\nif COND: a.mask[0] = True\nreturn a.sum()", "MaskedArray"),
        ("t = 0\nfor v in x:\n    if v > 0: t += v\nreturn isinstance(t, int)", "one type on all paths"),
        ("t = 0\nfor v in x: t += v\na = np.full(2, t); a[0] = 0.5; return a", "Give it a dtype"),
        ("a = np.array([0 if COND else 1.5, 2]); a[0] = 0.5; return a", "Give it a dtype"),
        ("return int(x[0]) & 2**64 - 1", "64 bits"),
        ("o = [[v, v] for v in x]; return [1, 1] in o", "cannot search"),
    ],
)
def test_it_is_refused(body, message):
    with pytest.raises(gb.UnsupportedError, match=message):
        model_of(function_of(body))


@pytest.mark.parametrize(
    "body", ["return x[:, None].squeeze().ndim", "if len(x) > 1: y = 2\ntry: return y\nexcept NameError: return 0"]
)
def test_the_guards_of_the_trace_stay_without_checks(body):
    model = model_of(function := function_of(body), checks=False)
    assert run(model, x=np.ones(2))[0] == function(np.ones(2))
    with pytest.raises(Exception, match=r"squeeze|'y'"):
        run(model, x=np.ones(1))


@pytest.mark.parametrize("name", ["cholesky", "inv"])
def test_a_failed_factorization_leaves_the_gradient_of_its_handler(name):
    function = function_of(
        f"try: return np.linalg.{name}(np.diag(x)).sum()\nexcept np.linalg.LinAlgError: return 3 * x.sum()"
    )
    g = gb.GraphBuilder(21)
    x = g.input("x", np.float64, (2,))
    g.output(gb.grad(gb.trace(function)(x), x), "slope")
    model = g.to_onnx()
    np.testing.assert_allclose(run(model, x=np.array([0.0, 4]))[0], [3, 3])
    np.testing.assert_allclose(
        run(model, x=np.array([1.0, 4]))[0], [0.5, 0.25] if name == "cholesky" else [-1, -1 / 16]
    )


@pytest.mark.parametrize(
    ("body", "fine", "beyond"),
    [
        ("p = 1\nfor i in range(len(x)): p *= i + 1\nreturn p", [0] * 20, [0] * 21),
        ("a = b = 1\nfor _ in x: a, b = b, a + b\nreturn a", [0] * 90, [0] * 93),
        ("return int(x[0]) - int(x[1])", [-(2**62), 2**62], [2**62, -(2**62)]),
        ("return (int(x[0]) * 6364136223846793005 + 1) % 1000", [1], [2]),
        ("return len(x) * 6364136223846793005 % 1000", [0], [0, 0]),
        ("return len(x) ** 20 // 3", [0] * 8, [0] * 9),
        ("return 3 ** int(x[0])", [39], [40]),
        ("return int(x[1]) << int(x[0])", [2000, 0], [63, 1]),
        ("return (int(x[0]) * int(x[0]) ^ 5) >> 3", [2**31], [2**32]),
        ("return (1 << int(x[0]) * int(x[0])) & 255", [2], [2**32]),
        ("return int(x[0])", [-(2**62)], [2**63]),
        ("return round(x[0])", [2.5], [np.nan]),
        ("return int(x.astype(np.uint64)[0])", [2**62], [2**63]),
        ("return float(x[0]) ** 0.5", [4], [-4]),
        ("return float(x[0]) ** float(x[1])", [-2, 3], [-2, 0.5]),
        ("return (len(x) - 2) ** 0.5", [0] * 6, [0]),
    ],
)
def test_a_python_number_that_the_model_cannot_hold_fails_the_run(body, fine, beyond):
    model = model_of(function := function_of(body))
    for each in (model, gb.optimize(model)):
        assert run(each, x=np.array(fine, float))[0] == function(np.array(fine, float))
        with pytest.raises(Exception, match=r"64 bits|is complex"):
            run(each, x=np.array(beyond, float))
    run(model_of(function, checks=False), x=np.array(beyond, float))


@pytest.mark.parametrize(
    "step",
    [
        "(h * 6364136223846793005 + int(v)) & 0xFFFFFFFFFFFF",
        "((h ^ int(v)) * 1099511628211) % 2**62",
        "0xFFFFFFFFFFFFFFF & ~((h << 40) - h * h + len(x) * 2**62)",
    ],
)
def test_a_hash_may_overflow_in_the_bits_that_it_drops(step):
    model = model_of(function := function_of(f"h = 12345678 + len(x)\nfor v in x: h = {step}\nreturn h"))
    for x in FEEDS:
        assert run(model, x=x)[0] == function(x)
