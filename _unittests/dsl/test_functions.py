import numpy as np
import pytest
from like_numpy import OPSETS, assert_like_numpy, sample
from oracle import assert_close, run

import graph_builder as gb


@gb.function
def scaled(x, *, by):
    return x * by


@gb.function(domain="layers")
def dense(x, w, b=None):
    return np.tanh(x @ w if b is None else scaled(x @ w, by=2) + b)


@gb.function
def several(x, pair):
    return x, pair[0] + pair[1], x


@gb.function
def by_length(x, y):
    return x.sum(0) * x.shape[0] + y.shape[0], x.reshape(2, 2, x.shape[0]), y


@gb.function
def passes_on(x, y):
    return by_length(x, np.concatenate([y, y[1:]]))


@gb.function
def with_a_loop(x, n):
    return gb.fori_loop(0, n, lambda i, c: gb.cond(i > 0, lambda: scaled(c, by=3) + 1, lambda: c), x)


def eagerly(function, monkeypatch):
    def reference(*arrays):
        with monkeypatch.context() as patch:
            for each in (scaled, dense, several, by_length, passes_on):
                patch.setitem(globals(), each.__name__, each.__wrapped__)
            return function(*arrays)

    return reference


@pytest.mark.parametrize("opset", OPSETS)
@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: dense(dense(x, sample((4, 4))), w=sample((4, 2)), b=0.5),
        lambda x, y: several(x, (y, y)),
        lambda x, y: scaled(x, by=x.shape[0]),
        lambda x, y: by_length(np.concatenate([x, y]), y[1:]),
        lambda x, y: passes_on(np.concatenate([x, y]), y),
    ],
)
def test_equals_the_python_function(function, opset, monkeypatch):
    arrays, shapes = (sample((2, 4)), sample((3, 4), seed=1)), [("a", 4), ("b", 4)]
    g = assert_like_numpy(function, *arrays, opset=opset, shapes=shapes, reference=eagerly(function, monkeypatch))
    assert g.to_onnx().functions
    assert gb.dims.symbols_of(size for value in g.graph.outputs for size in value.shape) <= {"a", "b"}


def test_control_flow_and_functions_nest_in_each_other():
    g = gb.GraphBuilder()
    x, p = g.input("x", np.float32, ("n",)), g.input("p", bool, ())
    g.output(gb.cond(p, lambda: with_a_loop(x, x.shape[0]), lambda: x))
    assert_close(run(g, x=np.ones(3, np.float32), p=np.array(True)), [np.full(3, 13, np.float32)])


def test_equal_bodies_are_stored_once_whatever_their_shapes_and_scopes():
    g = gb.GraphBuilder()
    x, y = g.input("x", np.float32, ("a", 4)), g.input("y", np.float32, (7,))
    for index, (var, by) in enumerate([(x, 2), (y, 2), (x, 3), (x.astype(float), 2), (y, 3)]):
        with g.scope(f"layer{index}"):
            assert g.output(scaled(var, by=by)).shape == var.shape
    assert [function.name for function in g.to_onnx().functions] == ["scaled", "scaled_2", "scaled_3"]


def test_what_is_stated_inside_holds_for_each_call():
    g = gb.GraphBuilder()

    @gb.function
    def custom(x):
        return g.domain("com.microsoft", 1).Gelu(x, output_types=x)

    x, y = g.input("x", np.float32, ("a", 4)), g.input("y", np.float32, (7,))
    assert [g.output(custom(var)).shape for var in (x, y)] == [("a", 4), (7,)]
    assert [result.shape for result in run(g, x=sample((2, 4)), y=sample(7))] == [(2, 4), (7,)]


def test_a_function_may_use_an_outer_constant():
    g = gb.GraphBuilder()
    w = g.constant(np.float32([1, 2]))
    g.output(gb.function(lambda x: x + w, name="shifted")(g.input("x", np.float32, (2,))))
    assert_close(run(g, x=np.float32([1, 1])), [np.float32([2, 3])])


@pytest.mark.parametrize("opset", OPSETS)
def test_a_scan_in_a_function_runs_for_each_shape(opset):
    @gb.function
    def running(x):
        return gb.scan(lambda total, row: (total + row, total + row), x[0] * 0, x)[1]

    assert_like_numpy(
        lambda x, y: (running(x), running(x.T), running(y)),
        *(sample((2, 3)), sample((4,))),
        opset=opset,
        shapes=[("n", 3), ("m",)],
        reference=lambda x, y: (x.cumsum(0), x.T.cumsum(0), y.cumsum()),
    )
