"""Patterns that quantized models have, and that a runtime gets wrong unless export works around them."""

import numpy as np
import pytest
from oracle import reference
from quantized import model_with, normal
from real_runtimes import RealRuntimeError, run

import graph_builder as gb

BRANCH = """i = If(c) <then_branch = t () => (float[N, 8] p) { p = Sin(x) },
    else_branch = e () => (float[N, 8] q) { q = Cos(x) }>"""
GROWING = "a = MatMul(i, w8x64)  b = MatMul(a, w64x512)  d = MatMul(b, w512x2048)  f = MatMul(d, w2048x64)"
HALVES = "(float[N, 16, 8, 8] x) => (float[N, 8, H, W] y) { a, b = Split <axis = 1, num_outputs = 2> (x)"
RECURRENT = """(float[N, 1, 16] x) => (float[N, 1, 1, 16] y) <float s = {{0.01}}, uint8 z = {{128}}> {{ {}
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = GRU <hidden_size = 16> (d, w, w1x48x16) }}"""
BLOCKS = """(float[N, {0}] x) => (float[N, {0}] y)
    {{ w = DequantizeLinear <axis = {1}, block_size = 16> (codes, scales)  y = MatMul(x, w) }}"""
QUANTIZED = """(float[N, 8, 4, 4] x) => (float[N, 8, 4, 4] y, float[N] t) <float s = {{0.04}}, uint8 z = {{120}}>
    {{ {}  q = QuantizeLinear(m, s, z)  y = DequantizeLinear(q, s, z)  n = Shape <end = 1> ({})  t = Expand(s, n) }}"""


def codes(*shape):
    return (normal(*shape) * 30).astype(np.int8)


# The target, the graph, and its given weights.
PATTERNS = {
    "larger values after a branch": (
        "openvino",
        f"(float[N, 8] x, bool c) => (float[N, 8] y) {{ {BRANCH}  {GROWING}  y = MatMul(f, w64x8) }}",
        {},
    ),
    "strides after a split": (
        "openvino",
        HALVES + "s = Sigmoid(b)  m = Mul(a, s)  y = Conv <strides = [2, 2]> (m, w8x8x1x1) }",
        {},
    ),
    "strides through a convolution": (
        "openvino",
        HALVES + "r = Relu(b)  m = Conv(r, u8x8x1x1)  y = Conv <strides = [2, 3]> (m, w8x8x1x1, v8) }",
        {},
    ),
    "strides with padding": (
        "openvino",
        HALVES + "m = Add(a, b)  y = Conv <strides = [2, 2], pads = [1, 0, 2, 1]> (m, w8x8x1x1, v8) }",
        {},
    ),
    "cast recurrent weights": (
        "openvino",
        RECURRENT.format("f = Cast <to = 1> (codes)  w = Mul(f, s)"),
        {"codes": codes(1, 48, 16)},
    ),
    "dequantized recurrent weights": (
        "openvino",
        RECURRENT.format("w = DequantizeLinear(codes, s)"),
        {"codes": codes(1, 48, 16)},
    ),
    "ragged blocks": ("openvino", BLOCKS.format(40, 0), {"codes": codes(40, 40), "scales": normal(3, 40)}),
    "blocks of columns": ("openvino", BLOCKS.format(32, 1), {"codes": codes(32, 32), "scales": normal(32, 2)}),
    "a scale for each row": (
        "openvino",
        """(float[N, 8] x, float[N] r) => (float[N, 8] y) <uint8 middle = {128}> { s = Exp(r)  n = Shape(s)
        z = Expand(middle, n)  q = QuantizeLinear <axis = 0> (x, s, z)  y = DequantizeLinear <axis = 0> (q, s, z) }""",
        {},
    ),
    "a bias beside the batch size": ("openvino", QUANTIZED.format("m = Conv(x, w8x8x1x1, v8)", "x"), {}),
    "a bias after a shared result": (
        "openvino",
        QUANTIZED.format("a = Conv(x, w8x8x1x1)  m = Add(a, bias)", "a"),
        {"bias": normal(8, 1, 1)},
    ),
    "normalization without a bias": (
        "onnxruntime-1.18",
        "(float[N, 3, 8] x) => (float[N, 3, 8] y) { n = LayerNormalization(x, v8)  s = Sin(n)  y = Mul(n, s) }",
        {},
    ),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_is_right_only_with_its_workaround(name):
    target, graph, weights = PATTERNS[name]
    model, feeds = model_with(graph, 21, **weights), {}
    for value in model.graph.input:
        shape = [dim.dim_value or 5 for dim in value.type.tensor_type.shape.dim]
        feeds[value.name] = normal(*shape) if shape else np.array(True)
    expected = reference(model).run(None, feeds)[0]
    exported = gb.load(model).to_onnx(optimize=False, target=target)
    np.testing.assert_allclose(run(target, exported, feeds)[0], expected, 1e-3, 1e-3)
    with pytest.raises((RealRuntimeError, AssertionError)):
        np.testing.assert_allclose(run(target, model, feeds)[0], expected, 1e-3, 1e-3)


def test_attention_on_values_of_float16_loads_in_the_web():
    model = model_with(
        """(float[N, S, 8] x, int64[2] more) => (float[M, T, 8] y) <float16[M, T, 8] p, int64[4] none = {0, 0, 0, 0}>
        { h = Cast <to = 10> (x)  pads = Concat <axis = 0> (more, none)  p = Pad(h, pads)  v = Cast <to = 1> (p)
          y = Attention <q_num_heads = 2, kv_num_heads = 2> (v, v, v) }""",
        23,
        ir_version=11,
    )
    feeds = {"x": normal(2, 3, 8), "more": np.int64([0, 1])}
    exported = gb.load(model).to_onnx(optimize=False, target="onnxruntime-web")
    np.testing.assert_allclose(run("onnxruntime-web", exported, feeds), reference(model).run(None, feeds), atol=5e-3)
    with pytest.raises(RealRuntimeError, match="merge shape info"):
        run("onnxruntime-web", model, feeds)


def test_a_branch_is_searched_for_other_patterns():
    inner = "n = LayerNormalization(x, v8)  s = Sin(n)  p = Mul(n, s)"
    model = model_with(f"(float[N, 8] x, bool c) => (float[N, 8] i) {{ {BRANCH.replace('p = Sin(x)', inner)} }}")
    exported = gb.load(model).to_onnx(optimize=False, target="onnxruntime-1.18")
    nodes = [node for attribute in exported.graph.node[-1].attribute for node in attribute.g.node]
    assert [len(node.input) for node in nodes if node.op_type == "LayerNormalization"] == [3]
