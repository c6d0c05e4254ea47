import itertools

import numpy as np
import pytest
from like_numpy import DTYPES, FLOATS, OPSETS, assert_expression, assert_like_numpy, sample
from oracle import op_types, run

import graph_builder as gb


@pytest.mark.parametrize(
    "source",
    [
        "x.sum(), x.sum(1), x.sum((0, 2), keepdims=True), x.sum(()), x.prod(-2), np.add.reduce(x)",
        "x.mean(1), x.mean(), x.mean(0, keepdims=True), x.var(1), x.std(-1, ddof=1)",
        "x.max(-1), x.min(-1, keepdims=True), x.argmax(-1), x.argmin(-1, keepdims=True)",
        "x.max(1), x.min(), x.argmax(), x.argmin(keepdims=True)",
        "x.max(1, initial=1, where=x > 0), x.min(0, initial=1), x.sum(1, initial=2), x.mean(-1, where=y > 0)",
        "x.any(1), x.all(1), x.any(), np.count_nonzero(x, axis=0), x.cumsum(1), x.cumsum(), np.diff(x, 2, 1)",
        "np.sort(x), np.argsort(x, stable=True), np.sort(x, 0), np.sort(x, None)",
        "np.linalg.norm(x), np.linalg.norm(x, axis=1), np.linalg.norm(x, 1, -1, True), np.linalg.norm(y, np.inf)",
    ],
)
def test_equals_numpy(source):
    assert_expression(source, DTYPES, OPSETS)


def test_the_upper_half_of_uint64_is_in_order():
    values = np.array([[2**63 + 1, 3, 2**64 - 1, 2**63 - 1]], np.uint64)
    assert_like_numpy(lambda x: (x.max(1), x.min(), x.argmax(1), np.sort(x)), values)


def test_an_axis_that_is_known_to_be_empty_can_be_sorted():
    assert_like_numpy(lambda x: (np.sort(x), np.argsort(x)), sample((2, 0)))


def test_a_mean_over_a_fixed_axis_is_one_node():
    assert op_types(assert_like_numpy(lambda x: x.mean(-1), sample((2, 3)), shapes=[("n", 3)])) == ["ReduceMean"]


def test_a_scalar_can_be_reduced():
    def function(x):
        return x.sum(), x.sum(0), x.max(-1), x.mean(), x.argmax(), x.cumsum(), x.any(), x.std(), np.linalg.norm(x)

    assert_like_numpy(function, sample(()))


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_is_the_extreme_and_sorts_last(dtype, opset):
    def function(x):
        extremes = x.max(), x.max(0), x.min(1, keepdims=True), x.max(1, initial=0, where=x != 1)
        places = x.argmax(1), x.argmin(0, keepdims=True), x.argmax(), np.argsort(x, stable=True)
        return *extremes, *places, np.sort(x), np.linalg.norm(x, np.inf, 1)

    values = np.array(list(itertools.product([np.nan, np.inf, -np.inf, 1], repeat=3)), dtype)[::-1].copy()
    assert_like_numpy(function, values, opset=opset, shapes=[("n", "m")])


@pytest.mark.parametrize("ufunc", [np.maximum, np.fmin, np.logaddexp, np.multiply])
@pytest.mark.parametrize("axis", [0, -2, 2])
def test_a_scan_in_blocks_is_right_at_every_remainder(ufunc, axis):
    g = gb.GraphBuilder(18)
    g.output(ufunc.accumulate(g.input("x", np.float64, ("a", "b", "c")), axis), "y")
    model, rng = g.to_onnx(), np.random.default_rng(0)
    for length, other in [*((length, 2) for length in (*range(10), 16, 71)), (9, 0)]:
        x = np.moveaxis(rng.normal(size=(length, other, 3)), 0, axis).copy()
        x[rng.random(x.shape) < 0.01] = np.nan
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(
                run(model, x=x)[0], ufunc.accumulate(x, axis), rtol=1e-9, atol=1e-12, strict=True
            )


@pytest.mark.parametrize("other", [0, 2**31, -(2**40)])
def test_a_running_extreme_of_positions_is_right_beside_large_numbers(other):
    def last_positive(x):
        return np.maximum.accumulate(np.where(x > 0, np.arange(x.size, like=x), other))

    g = gb.GraphBuilder(18)
    g.output(last_positive(g.input("x", np.float32, ("n",))), "y")
    model, x = g.to_onnx(), np.random.default_rng(0).normal(size=50).astype(np.float32)
    assert ("Max" in op_types(model)) == (other == 0)
    np.testing.assert_array_equal(run(model, x=x)[0], last_positive(x), strict=True)
