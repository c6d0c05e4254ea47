import numpy as np
import pytest
from oracle import assert_close, parse, run

import graph_builder as gb


def shape_of(text, name="y", opset=18, functions=""):
    return gb.GraphBuilder(parse(text, opset, functions)).var(name).shape


@pytest.mark.parametrize(
    ("inputs", "body", "shape"),
    [
        ("float[a, 4] x, float[b, 4] z", "y = Concat<axis = 0>(x, z)", ("a + b", 4)),
        ("float[n, 3, h, w] x", "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)", ("n", 3, "h//2", "w//2")),
        ("float[a, b, 6] x", "y = Flatten<axis = 2>(x)", ("a*b", 6)),
        ("float[3, 1, 6] x, int64[1] axes", "y = Squeeze(x, axes)", (3, 6)),
        ("float[n] x", "size = Size(x) y = HannWindow(size)", ("n",)),
        ("float[2, 9] x, float[n] z", "s = Shape(z) y = CenterCropPad<axes = [1]>(x, s)", (2, "n")),
        ("float[1, 1, n] x, int64[1, 1, n] i", "y = MaxUnpool<kernel_shape = [2], strides = [2]>(x, i)", (1, 1, "2*n")),
        ("float[n, 4, 4] x", "y = Det(x)", ("n",)),
        (
            "float[a, b, 6] x",
            """s = Shape(x) at = Constant<value_ints = [0, 1]>() front = Gather(s, at)
            heads = Constant<value_ints = [2, -1]>() target = Concat<axis = 0>(front, heads) y = Reshape(x, target)""",
            ("a", "b", 2, 3),
        ),
    ],
)
def test_the_shape_of_a_loaded_value(inputs, body, shape):
    assert shape_of(f"({inputs}) => (y) {{ {body} }}") == shape


def test_broadcasting_two_symbols_proves_nothing_about_them():
    (size,) = shape_of("(float[n] x, float[m] z) => (y) { y = Add(x, z) }")
    assert [eval(str(size), {"n": n, "m": m}) for n, m in [(1, 5), (5, 1), (0, 1), (3, 3)]] == [5, 5, 0, 3]


def test_anonymous_sizes_are_not_equal():
    assert len(set(shape_of("(float[?, ?] x) => (y) { y = Neg(x) }"))) == 2


def test_stale_value_info_is_not_believed():
    assert shape_of("(float[n] x) => (y) <float[7] t> { t = Neg(x) y = Neg(t) }") == ("n",)


def test_the_default_of_an_input_is_no_constant():
    (size,) = shape_of("(float[2, 3] x, int64[1] s) => (y) <int64[1] s = {6}> { y = ConstantOfShape(s) }")
    assert not isinstance(size, int)


def test_the_optimizer_does_not_take_a_default_to_fit_the_other_inputs():
    model = parse("(float[N] x, float[N] w) => (float[?] y) <float[1] w = {1}> { s = Shape(x)  y = Expand(w, s) }")
    optimized, x = gb.optimize(model), np.zeros(3, np.float32)
    assert optimized.graph.input == model.graph.input
    assert_close(run(optimized, x=x), run(model, x=x))


def test_each_call_of_a_function_has_its_own_shape():
    twice = '<domain: "local", opset_import: ["": 18]> twice (v) => (w) { w = Concat<axis = 0>(v, v) }'
    text = "(float[n] x) => (y) { t = local.twice(x) y = local.twice(t) }"
    assert [shape_of(text, name, functions=twice) for name in "ty"] == [("2*n",), ("4*n",)]


def test_a_declared_size_may_be_an_expression_over_other_inputs():
    g = gb.GraphBuilder()
    past, x = g.input("past", np.float32, ("past",)), g.input("x", np.float32, ("seq",))
    mask = g.input("mask", np.float32, ("seq + past",))
    assert (np.concatenate([past, x]) + mask).shape == ("past + seq",)


def test_built_values_are_exported_with_their_shapes():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("batch size", "n"))
    g.output(-np.concatenate([x, x], 1))
    (info,) = g.to_onnx().graph.value_info
    assert [dim.dim_param for dim in info.type.tensor_type.shape.dim] == ["batch size", "2*n"]


def test_sizes_that_could_be_negative_are_followed():
    x = gb.GraphBuilder().input("x", np.float32, ("b", 2, "h", "w"))
    y = gb.op.Conv(x, np.ones((4, 2, 3, 3), np.float32))
    batch, _, height, width = y.shape
    assert y.reshape(4 * batch, height, width).shape == (4 * batch, height, width)
    assert (y + np.arange(width, like=x)).shape == y.shape
