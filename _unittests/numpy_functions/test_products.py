import numpy as np
import pytest
from like_numpy import OPSETS, assert_expression
from oracle import op_types, run

import graph_builder as gb


@pytest.mark.parametrize(
    "source",
    [
        "x @ y.T, y.T @ x, x.swapaxes(1, 2) @ x, np.vecdot(x, y)",
        "x @ y[0], y[0] @ y.T",
        "np.einsum('abk,ck->abc', x, y), np.einsum('...k->...', x), np.einsum('ji', y), np.einsum('ii', y @ y.T)",
        "np.dot(x, y.T), np.dot(y, 2), np.outer(y, y), np.tensordot(x, y), np.inner(x, y)",
    ],
)
def test_equals_numpy(source):
    assert_expression(source, ("bool", "int8", "int64", "float16", "float64"), OPSETS)


def test_a_stack_of_products_with_an_empty_inner_axis_keeps_its_shape_when_optimized():
    g = gb.GraphBuilder()
    g.output(g.input("x", np.float32, (2, "k")) @ g.input("y", np.float32, ("batch", "k", 3)))
    (product,) = run(gb.optimize(g.to_onnx()), x=np.ones((2, 0), np.float32), y=np.ones((4, 0, 3), np.float32))
    np.testing.assert_array_equal(product, np.zeros((4, 2, 3), np.float32), strict=True)


def test_einsum_takes_the_smallest_product_first():
    g = gb.GraphBuilder()
    x, metric = g.input("x", np.float32, ("n", 4)), g.input("metric", np.float32, (4, 4))
    g.output(np.einsum("ni,mj,ij->nm", x, x, metric))
    assert op_types(g.to_onnx()).count("MatMul") == 2 and "Mul" not in op_types(g.to_onnx())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_long_kernels(mode, dtype):
    g = gb.GraphBuilder()
    a, v = g.input("a", dtype, ("n",)), g.input("v", dtype, (40,))
    g.output(np.convolve(a, v, mode))
    g.output(np.correlate(a, v, mode))
    rng = np.random.default_rng(0)
    for n, special in [(300, 1), (7, 1), (90, np.nan), (90, np.inf)]:
        x, taps = rng.normal(size=n).astype(dtype), rng.normal(size=40).astype(dtype)
        x[3] = special
        for found, function in zip(run(g, a=x, v=taps), (np.convolve, np.correlate), strict=True):
            np.testing.assert_allclose(found, function(x, taps, mode), atol=100 * np.finfo(dtype).eps, strict=True)
