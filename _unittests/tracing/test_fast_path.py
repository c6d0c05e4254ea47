"""The fast path for ufuncs gives the model, the kind of array and the error that the general one gives."""

import copy
import random

import numpy as np
import onnx
import pytest
from oracle import run

import graph_builder as gb
from graph_builder.tracing import call_hooks, fast_path
from graph_builder.tracing.interpreter import calls

WEIGHTS = np.arange(64, dtype=np.float32).reshape(8, 8)
ARRAYS = [
    lambda x: x,
    lambda x: x.astype(np.int8),
    lambda x: x > 0,
    lambda x: x[0],
    lambda x: x[0, 0],
    lambda x: x[0, 0, ...],
    lambda x: x[:, :1],
    lambda x: x[:, ::-1],
    lambda x: x.T,
    lambda x: x * 1j,
]
OTHERS = [2, -1, 2**40, 0.5, True, np.float64(3), np.int64(3), WEIGHTS, WEIGHTS.T, WEIGHTS[0], np.array(2.0), [1] * 8]
BINARY = "+ - * / // % ** @ & | ^ << >>".split()
STATEMENTS = [
    *(f"a = a {symbol} b" for symbol in (*BINARY, "==", "!=", "<", "<=", ">", ">=")),
    *(f"a {symbol}= b" for symbol in BINARY),
    *(f"a = {symbol}a" for symbol in "+-~"),
]
CALLS = sorted(f"a = np.{ufunc.__name__}({', '.join('ab'[: ufunc.nin])})" for ufunc in fast_path.UFUNCS)


def outcome(function, operands):
    seen = []

    def program(x):
        result = function(*(each(x) if callable(each) else copy.deepcopy(each) for each in operands))
        seen.append(type(result))
        if isinstance(result, np.ndarray):
            seen.extend([result.dtype, result.strides, result.base is None])
        return result, x

    g = gb.GraphBuilder(21)
    try:
        results = gb.trace(program)(g.input("x", np.float32, (8, 8)))
        for part in gb.tree.leaves(results):
            g.output(part.real)
    except (gb.GraphBuilderError, TypeError, ValueError, OverflowError) as error:
        return type(error), str(error)
    return seen, onnx.printer.to_text(g.to_onnx())


@pytest.mark.parametrize("statement", STATEMENTS + CALLS)
def test_it_agrees_with_the_general_path(statement, monkeypatch):
    rng, scope = random.Random(statement), {"np": np}
    exec(f"def function(a, b):\n    {statement}\n    return a", scope)
    function, cases = scope["function"], [[ARRAYS[0], 2]]
    for _ in range(14 if statement in STATEMENTS else 3):
        pair = [rng.choice(ARRAYS), rng.choice(ARRAYS + OTHERS)]
        cases.append(rng.sample(pair, 2) if statement.endswith(("b", "b)")) else pair)
    fast = [outcome(function, operands) for operands in cases]
    for module in (fast_path, calls):
        monkeypatch.setattr(module, "call_directly", lambda *_: None)
    assert fast == [outcome(function, operands) for operands in cases]


@pytest.mark.parametrize("symbol", [symbol for symbol in BINARY if symbol != "@"])
@pytest.mark.parametrize("left", ["plain", "plain.T", "plain[0, 1]"])
def test_a_plain_left_operand_gives_numpys_result_and_stays_as_it_is(left, symbol):
    function = eval(f"lambda plain, x: ({left} {symbol} x, plain + 0 * x)")
    plain, x = np.array([[3, 5], [6, 7]]), np.array([[1, 3], [2, 5]])
    g = gb.GraphBuilder(21)
    for result in gb.trace(function)(plain, g.input("x", x.dtype, x.shape)):
        g.output(result)
    np.testing.assert_allclose(run(g, x=x), function(plain, x))


def _changing_weight(x):
    weight = WEIGHTS.copy()
    for _ in range(3):
        x = x @ weight[:] + x @ weight
        weight[3, 3] += 1
    return x


def _temporary_weights(x):
    for _ in range(9):
        x = x @ (WEIGHTS / 256)
    return x


def _nearly_uniform_weights(x):
    weight = np.zeros((8, 8), np.float32)
    x = x + weight
    weight[4, 4] = 1
    return x @ weight


@pytest.mark.parametrize("program", [_changing_weight, _temporary_weights, _nearly_uniform_weights])
def test_weights_are_stored_as_on_the_general_path(program, monkeypatch):
    def build():
        g = gb.GraphBuilder(21)
        g.output(gb.trace(program)(g.input("x", np.float32, (8, 8))))
        return g.to_onnx(optimize=False)

    fast, x = build(), np.eye(8, dtype=np.float32)
    np.testing.assert_allclose(run(fast, x=x)[0], program(x), rtol=1e-5)
    for module in (fast_path, calls):
        monkeypatch.setattr(module, "call_directly", lambda *_: None)
    assert fast == build()


def _in_place(x):
    x += 1
    return x


def _under_errstate(x):
    with np.errstate(invalid="raise"):
        return np.sqrt(x)


@pytest.mark.parametrize(
    ("program", "is_fast"),
    [
        (lambda x: np.tanh(x @ WEIGHTS + 1), True),
        (lambda x: np.sin(x) > 0, True),
        (lambda x: x[::-1, 2:] * x[:, :1], True),
        (lambda x: x.T + 1, False),
        (lambda x: x / len(x), False),
        (lambda x: np.add(x, 1, dtype=np.float64), False),
        (_in_place, True),
        (_under_errstate, False),
    ],
)
def test_where_it_fires(program, is_fast, monkeypatch):
    general, compute = [], call_hooks.compute
    monkeypatch.setattr(call_hooks, "compute", lambda *args: general.append(args[0]) or compute(*args))
    gb.trace(program)(gb.GraphBuilder(21).input("x", np.float32, ("n", 8)))
    assert is_fast == (not general)
    assert program is not _under_errstate or np.sqrt in general


@pytest.mark.parametrize("seed", range(60))
def test_a_result_has_numpys_layout(seed):
    rng = random.Random(seed)

    def recipe():
        axes = rng.choice([(0, 1, 2), rng.sample(range(3), 3)])
        keys = [slice(0, 2), slice(None, None, 2), slice(None, None, -2), slice(1, 2)]
        key, is_broadcast = tuple(rng.choice(keys) for _ in axes), rng.random() < 0.3
        return lambda x: np.broadcast_to(x.transpose(axes)[key], (2, 2, 2)) if is_broadcast else x.transpose(axes)[key]

    left, right, seen = recipe(), recipe(), []

    def program(x):
        for result in (left(x) + right(x), np.exp(left(x))):
            seen.append([stride for size, stride in zip(result.shape, result.strides, strict=True) if size > 1])
        return x

    program(np.zeros((4, 4, 4), np.float32))
    gb.trace(program)(gb.GraphBuilder(21).input("x", np.float32, (4, 4, 4)))
    assert seen[:2] == seen[2:]
