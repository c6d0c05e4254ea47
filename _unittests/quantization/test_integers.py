import numpy as np
import onnx
import pytest
from oracle import sessions
from quantized import error_of, kernels, model_with, normal, weight_types

import graph_builder as gb
from graph_builder.quantization import quantizers, storage

X = "(float[N, 64] x) => (float[N, 64] y)"
MLP = X + "{ a = MatMul(x, w64x96)  b = Add(a, v96)  c = Relu(b)  y = MatMul(c, w96x64) }"
FIT, TEST = {"x": normal(200, 64)}, {"x": normal(50, 64, seed=1)}
LIMITS = {"int8": 0.03, "int4": 0.16}
LAYERS = {
    "gemm": X + "{ y = Gemm <alpha = 0.5, beta = 2.0, transB = 1> (x, w64x64, v64) }",
    "transposed activations": X + "{ t = Transpose(x)  y = Gemm <transA = 1> (t, w64x64) }",
    "transposed weight": X + "{ t = Transpose(w64x64)  y = MatMul(x, t) }",
    "weight on the left": X + "{ t = Transpose(x)  m = MatMul(w64x64, t)  y = Transpose(m) }",
    "odd sizes": X + "{ a = MatMul(x, w64x37)  b = MatMul(a, w37x70)  y = MatMul(b, w70x64) }",
    "used twice": X + "{ a = MatMul(x, w64x64)  y = MatMul(a, w64x64) }",
    "used both ways": X + "{ a = MatMul(x, w64x32)  y = Gemm <transB = 1> (a, w64x32) }",
    "siblings": X + "{ a = MatMul(x, w64x64)  b = MatMul(x, u64x64)  y = Add(a, b) }",
    "a vector": "(float[N, 64] x) => (float[64] y) <int64 i = {0}> { r = Gather(x, i)  y = MatMul(r, w64x64) }",
    "a stack": "(float[N, 64] x) => (float[2, N, 16] y) { y = MatMul(x, w2x64x16) }",
    "float16": X + "{ h = Cast <to = 10> (x)  w = Cast <to = 10> (w64x64)  m = MatMul(h, w)  y = Cast <to = 1> (m) }",
    "normalized": X + "{ n = LayerNormalization(x, v64, u64)  a = MatMul(n, w64x64)  y = Add(a, x) }",
    "normalized output": "(float[N, 64] x) => (float[N, 64] y, float[N, 64] n)"
    "{ n = LayerNormalization(x, v64, u64)  y = MatMul(n, w64x64) }",
    "branches": X
    + """<bool c = {1}> { y = If(c) <
        then_branch = a () => (float[N, 64] p) { p = MatMul(x, w64x64) },
        else_branch = b () => (float[N, 64] q) { m = MatMul(x, w64x64)  q = Neg(m) } > }""",
    "loop": X
    + """<int64 n = {2}> { y = Loop(n, "", x) < body = b (int64 i, bool c, float[N, 64] h)
        => (bool d, float[N, 64] k) { d = Identity(c)  k = MatMul(h, w64x64) } > }""",
    "recurrent": "(float[N, 64] x) => (float[N, 1, 1, 16] y) <int64[1] a = {1}>"
    "{ s = Unsqueeze(x, a)  y = GRU <hidden_size = 16> (s, w1x48x64, w1x48x16) }",
}


@pytest.mark.parametrize("feeds", [None, FIT], ids=["blind", "guided"])
@pytest.mark.parametrize("to", LIMITS)
@pytest.mark.parametrize("name", LAYERS)
def test_each_kind_of_layer_is_quantized(name, to, feeds):
    model = model_with(LAYERS[name])
    quantized = gb.quantize(model, to, feeds=feeds)
    assert 0 < error_of(model, quantized, TEST) < LIMITS[to]
    assert not {tensor.name for tensor in quantized.graph.initializer} & {"w64x64", "w64x32", "w64x37", "w1x48x64"}


@pytest.mark.parametrize("feeds", [None, FIT], ids=["blind", "guided"])
@pytest.mark.parametrize(("to", "kernel"), [("int8", "MatMulIntegerToFloat"), ("int4", "MatMulNBits")])
def test_standard_operators_become_integer_kernels(to, kernel, feeds):
    quantized = gb.quantize(model_with(MLP), to, feeds=feeds)
    # onnxruntime would fuse the standard form of the first product with its Relu, and leave it in floats.
    assert [node.op_type for node in quantized.graph.node if node.domain] == ["MatMulNBits"] * (to == "int4")
    assert kernel in (found := kernels(quantized, TEST))
    assert not found & {"MatMul", "Gemm", "FusedGemm", "MatMulInteger"}


@pytest.mark.parametrize(("to", "old", "new"), [("int8", 9, 11), ("int8", 12, 12), ("int4", 13, 21), ("float16", 9, 9)])
def test_the_opset_is_raised_only_as_far_as_needed(to, old, new):
    model = model_with(MLP, old)
    quantized = gb.quantize(model, to)
    assert quantized.opset_import[0].version == new
    assert error_of(model, quantized, TEST) < 0.16


@pytest.mark.parametrize("to", LIMITS)
def test_no_rows_and_rows_of_zeros_are_fine(to):
    model = model_with(MLP)
    quantized = gb.quantize(model, to)
    assert error_of(model, quantized, {"x": np.zeros((0, 64), np.float32)}) == 0
    assert error_of(model, quantized, {"x": np.zeros((2, 64), np.float32)}) < LIMITS[to]


def test_functions_are_quantized_at_their_calls():
    function = '<domain: "local", opset_import: ["": 18]> F (a, w) => (b) { m = MatMul(a, w)  b = Tanh(m) }'
    model = model_with(X + "{ h = local.F(x, w64x64)  y = local.F(h, u64x64) }", functions=function)
    assert weight_types(quantized := gb.quantize(model, "int8")) == ["INT8", "INT8"]
    assert error_of(model, quantized, TEST) < 0.03


@pytest.mark.parametrize("head", ["t = Transpose(w300x48)  y = MatMul(e, t)", "y = MatMul(e, copy)"])
@pytest.mark.parametrize("to", LIMITS)
@pytest.mark.parametrize("is_guided", [False, True])
def test_a_tied_embedding_is_stored_once(head, to, is_guided):
    table = normal(300, 48) * np.exp(normal(48) / 2)
    graph = f"(int64[B, S] ids) => (float[B, S, 300] y, float[B, S, 48] e) {{ e = Gather(w300x48, ids)  {head} }}"
    model = model_with(graph, w300x48=table, **{"copy": table.T.copy()} if "copy" in head else {})
    feed = {"ids": np.arange(-150, 150).reshape(2, -1)}
    quantized = gb.quantize(model, to, feeds=feed if is_guided else None)
    assert quantized.ByteSize() < table.nbytes * (0.33 if to == "int8" else 0.28)
    assert error_of(model, quantized, feed) < LIMITS[to]


def test_outlying_channels_move_into_the_weights():
    sizes = np.where(np.arange(64) % 16, 1, 100).astype(np.float32)
    model = model_with(LAYERS["normalized"], v64=sizes, w64x64=normal(64, 64) / sizes[:, None])
    guided = gb.quantize(model, "int8", feeds=FIT)
    assert error_of(model, guided, TEST) < 0.015
    assert "MatMulIntegerToFloat" in kernels(guided, TEST)
    (normalized,) = (node.output[0] for node in guided.graph.node if node.op_type == "LayerNormalization")
    assert "Mul" not in {node.op_type for node in guided.graph.node if normalized in node.input}


def test_feeds_guide_the_rounding_to_four_bits():
    model, mixing = model_with(MLP), normal(8, 64)
    fit, test = ({"x": normal(300, 8, seed=seed) @ mixing} for seed in (1, 2))
    blind, guided = gb.quantize(model, "int4"), gb.quantize(model, "int4", feeds=fit)
    assert error_of(model, guided, test) < 0.6 * error_of(model, blind, test)


@pytest.mark.parametrize("feeds", [None, FIT], ids=["blind", "guided"])
def test_products_of_neighbouring_bytes_fit_16_bits(feeds):
    model = model_with(
        X + "{ y = MatMul(x, w64x64) }", w64x64=np.sign(normal(64, 64)) * (1 + normal(64, 64, seed=2) / 20)
    )
    quantized = gb.quantize(model, "int8", feeds=feeds)
    (codes,) = (onnx.numpy_helper.to_array(each) for each in quantized.graph.initializer if len(each.dims) == 2)
    pairs = codes.astype(int).reshape(32, 2, 64)
    assert 255 * max(np.maximum(pairs, 0).sum(1).max(), -np.minimum(pairs, 0).sum(1).min()) < 2**15
    assert error_of(model, quantized, {"x": np.sign(TEST["x"])}) < 0.02


def test_packing_is_onnx_s():
    codes = np.random.default_rng(0).integers(0, 16, (3, 4), np.uint8)
    proto = onnx.TensorProto(data_type=onnx.TensorProto.UINT4, dims=(3, 4), raw_data=quantizers.packed(codes).tobytes())
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(proto).astype(np.uint8), codes)


@pytest.mark.parametrize("to", ["int8", "int4", "float16"])
def test_weights_that_stream_through_files_come_out_the_same(to, tmp_path, monkeypatch):
    model = model_with(X + "{ a = MatMul(x, w64x200)  b = Gemm <transB = 1> (a, w150x200)  y = MatMul(b, w150x64) }")
    expected = gb.quantize(model, to)
    gb.load(model).save(tmp_path / "m.onnx", external_data=True)
    for name in ("PIECE", "_READ_WHOLE", "_HELD_IN_MEMORY", "_SMALLEST_IN_FILE"):
        monkeypatch.setattr(storage, name, 1000)
    g = gb.load(tmp_path / "m.onnx")
    g.quantize(to)
    g.save(tmp_path / "q.onnx", external_data=True)
    for ours, theirs in zip(sessions(tmp_path / "q.onnx"), sessions(expected), strict=True):
        np.testing.assert_array_equal(ours.run(None, TEST), theirs.run(None, TEST))
