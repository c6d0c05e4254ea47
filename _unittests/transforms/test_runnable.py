"""Gradients that need care to load and run: unknown ranks at old opsets, float64, and NaN."""

import numpy as np
import pytest
from oracle import assert_close, parse, run
from transform_oracle import assert_batches, assert_gradient, build, normal

import graph_builder as gb
from graph_builder import op


@pytest.mark.parametrize("opset", [9, 11, 13, 14])
@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    "nodes",
    ["y = Mul(s, k)", "y = Mul(s, v)", "t = Tanh(s) y = Div(t, s)", "y = Mul(s, x)", "y = Softplus(s)"],
)
def test_a_value_of_unknown_rank(opset, rows, nodes):
    signature = "(float[n, 1] x, float k, float[2, 1] v) => (float y)"
    model = parse(f"{signature} {{ s = Squeeze(x) {nodes} }}", opset, ir_version=7)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    feeds = {"x": normal(rows, 1, dtype=np.float32), "k": np.array(2, np.float32), "v": np.float32([[1], [3]])}
    for name in feeds:
        assert_gradient(model, feeds, name, tries=1)


@pytest.mark.parametrize("name", "Erf Gelu Sin Tanh Softplus Sigmoid Elu Mish Asinh Sinh Cosh Atan Det".split())
def test_a_float64_gradient_runs_in_float64_or_is_refused(name):
    feeds = {"x": normal(3, 3)}
    try:
        model = build(getattr(op, name), feeds, symbolic=False)
    except gb.UnsupportedError as error:
        assert "float64" in str(error)
    else:
        assert_gradient(model, feeds, "x", tries=1)


def test_a_gradient_without_a_kernel_is_legalized():
    g, x = gb.load(parse("(double[3] x) => (double[3] y) { y = Sinh(x) }")), normal(3)
    g.output(gb.grad(g.var("y").sum(), g.var("x")), "slope")
    assert_close(run(g.extract("x", "slope"), x=x), [np.cosh(x)], 1e-14, 0)


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("scale", [0.25, 2])
@pytest.mark.parametrize("symbolic", [False, True])
def test_a_nan_reaches_only_the_elements_that_a_resize_read(opset, mode, scale, symbolic):
    x = normal(1, 2, 12, 12, dtype=np.float32)
    seed = np.ones((1, 2, int(12 * scale), int(12 * scale)), np.float32)

    def resized(x):
        return op.Resize(x, np.float32([]), np.float32([1, 1, scale, scale]), mode=mode)

    model = build(lambda x, seed: gb.grad(resized(x), x, seed), {"x": x, "seed": seed}, opset, symbolic)
    (clean,) = run(model, x=x, seed=seed)
    seed[0, 0, 0, 0] = np.nan
    (gradient,) = run(model, x=x, seed=seed)
    assert np.isnan(gradient[0, 0, :4, :4]).any()
    gradient[0, 0, :4, :4] = clean[0, 0, :4, :4]
    np.testing.assert_array_equal(gradient, clean)
    assert_gradient(build(resized, {"x": x}, opset, symbolic), {"x": x}, "x", tries=1)


@pytest.mark.parametrize("name", ["MaxPool", "LpPool", "AveragePool"])
@pytest.mark.parametrize("images", [0, 1])
def test_a_pool_whose_size_onnx_infers_otherwise(name, images):
    def pooled(x):
        return getattr(op, name)(x, kernel_shape=[2], strides=[2], dilations=[2], auto_pad="SAME_UPPER")

    feeds = {"x": normal(images, 2, 4, dtype=np.float32)}
    model = build(pooled, feeds, symbolic=False)
    assert_batches(model, [feeds, feeds], ["x"])
    (jacobian,) = run(build(lambda x: gb.jacobian(pooled(x), x), feeds, symbolic=False), **feeds)
    assert jacobian.shape == run(model, **feeds)[0].shape + feeds["x"].shape


def test_a_reshape_to_both_0_and_minus_1_is_refused_under_allowzero():
    x = gb.GraphBuilder().input("x", np.float32, ("n", 4))
    with pytest.raises(gb.ShapeError, match="both 0 and -1"):
        op.Reshape(x, [0, -1], allowzero=1)
