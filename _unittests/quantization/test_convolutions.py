import numpy as np
import pytest
from quantized import error_of, kernels, model_with, normal, weight_types

import graph_builder as gb

X = "(float[N, 8, 12, 12] x) => (float[N, C, H, W] y) <float zero = {0}, float six = {6}, float low = {0.5}>"
SAME = "<pads = [1, 1, 1, 1]>"
FIT, TEST = [{"x": normal(4, 8, 12, 12, seed=seed)} for seed in range(2)], {"x": normal(2, 8, 12, 12, seed=9)}
NETWORKS = {
    "alone": "y = Conv(x, w16x8x3x3, v16)",
    "residual": f"""a = Conv {SAME} (x, w16x8x3x3, v16)  b = Relu(a)  p = MaxPool <kernel_shape = [2, 2]> (b)
        c = Conv {SAME} (p, w16x16x3x3)  s = Add(c, p)  r = Relu(s)  y = Conv(r, w8x16x3x3, v8)""",
    "depthwise": """a = Conv(x, w16x8x1x1, v16)  b = Clip(a, zero, six)  c = Conv <group = 16> (b, w16x1x3x3)
        d = Clip(c, zero, low)  y = Conv <group = 2> (d, w8x8x1x1)""",
    "shared": f"a = Conv {SAME} (x, w8x8x3x3, v8)  b = Relu(a)  y = Conv {SAME} (b, w8x8x3x3, u8)",
    "gated": "a = Conv(x, w16x8x3x3)  s = Sigmoid(a)  m = Mul(a, s)  y = Conv <dilations = [2, 2]> (m, w8x16x3x3)",
    "joined": """a = Conv(x, w8x8x1x1)  r = Relu(a)  j = Concat <axis = 1> (r, x)
        y = Conv <strides = [2, 2]> (j, w8x16x3x3)""",
    "read twice": "a = Conv(x, w8x8x1x1)  r = Relu(a)  b = Conv(r, u8x8x1x1)  y = Mul(b, a)",
}


@pytest.mark.parametrize("name", NETWORKS)
def test_calibrated_convolutions_run_in_integers(name):
    model = model_with(f"{X} {{ {NETWORKS[name]} }}")
    quantized = gb.quantize(model, "int8", feeds=FIT)
    assert error_of(model, quantized, TEST) < 0.06
    assert "QLinearConv" in (found := kernels(quantized, TEST))
    assert not found & {"Conv", "FusedConv"}


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(("to", "limit"), [("int8", 0.02), ("int4", 0.2)])
def test_without_feeds_only_the_weights_shrink(name, to, limit):
    model = model_with(f"{X} {{ {NETWORKS[name]} }}")
    assert 0 < error_of(model, quantized := gb.quantize(model, to), TEST) < limit
    assert "DequantizeLinear" not in kernels(quantized, TEST)


@pytest.mark.parametrize("skip", [(), ["a"], ["y"], ["Relu"]])
def test_uneven_channels_are_evened_out_wherever_the_region_ends(skip):
    sizes = np.geomspace(1, 30, 16, dtype=np.float32)
    weights = {
        "w16x8x3x3": normal(16, 8, 3, 3) * sizes[:, None, None, None],
        "w8x16x3x3": normal(8, 16, 3, 3) / sizes[:, None, None],
    }
    model = model_with(X + "{ a = Conv(x, w16x8x3x3, v16)  r = Relu(a)  y = Conv(r, w8x16x3x3) }", **weights)
    assert error_of(model, gb.quantize(model, "int8", feeds=FIT, skip=skip), TEST) < 0.09


def test_a_large_bias_beside_small_weights_fits():
    model = model_with(X + "{ y = Conv(x, w16x8x3x3, v16) }", w16x8x3x3=normal(16, 8, 3, 3) * np.float32(1e-12))
    assert error_of(model, gb.quantize(model, "int8", feeds=FIT), TEST) < 0.02


def test_a_transposed_convolution_is_stored_in_bytes():
    model = model_with(X + "{ y = ConvTranspose(x, w8x4x3x3) }")
    assert weight_types(quantized := gb.quantize(model, "int8", feeds=FIT)) == ["INT8"]
    assert error_of(model, quantized, TEST) < 0.02
