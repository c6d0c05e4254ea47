"""Quantized models in the real runtimes of their targets."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest
from installed_runtimes import environment
from oracle import EXPORT_NAMES, op_types, read_export, reference
from quantized import kernels, model_with, normal, relative
from random_networks import random_network
from real_runtimes import REAL_RUNTIMES, run, run_each

import graph_builder as gb
from graph_builder.targets import find_target

IS_OLD = onnxruntime.__version__.startswith("1.23.")  # which has no QuantizeLinear at opset 23
LIMITS = {"int8": 0.12, "int4": 0.5, "float16": 0.01}
# A target, and a runtime that it stands for.
PAIRS = [*((each, each) for each in REAL_RUNTIMES), (None, "onnxruntime-1.23"), (None, "onnxruntime-web")]
FORMATS = [("int8", False), ("int8", True), ("int4", False), ("int4", True), ("float16", False)]
MLP = """(float[N, 3, 64] x) => (float[N, 3, 64] y)
    { n = LayerNormalization(x, v64)  a = MatMul(n, w64x96)  b = Add(a, v96)  c = Tanh(b)  y = MatMul(c, w96x64) }"""
FIT, TEST = {"x": normal(40, 3, 64)}, {"x": normal(8, 3, 64, seed=1)}


def assert_right(model, quantized, runtime, feed, to):
    """The runtime adds little to the error that the quantized model has by the operators' definitions."""
    onnx.checker.check_model(quantized, full_check=True)
    runnable = gb.load(quantized).to_onnx(optimize=False, target="onnxruntime-1.23") if IS_OLD else quantized
    exact, defined = (reference(each).run(None, feed) for each in (model, runnable))
    for found, expected, own in zip(run(runtime, quantized, feed), exact, defined, strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert relative(found, expected) < min(LIMITS[to], 1.5 * relative(own, expected) + LIMITS[to] / 10)


def check_network(seed, target, runtime, formats):
    """A third are optimized first, and a fifth are quantized with no target, and only then exported for one."""
    model, feeds, feed = random_network(seed)
    source = model if seed % 3 else gb.optimize(model, target=target)
    for to, is_guided in formats:
        g = gb.load(source)
        g.quantize(to, feeds=feeds if is_guided else None, target=target if seed % 5 else None)
        assert_right(model, g.to_onnx(target=target), runtime, feed, to)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("target", "runtime"), PAIRS)
def test_a_sample_of_networks_is_right(target, runtime, seed):
    turn = PAIRS.index((target, runtime))
    check_network(10 * turn + seed, target, runtime, [FORMATS[(seed // 2 + turn) % len(FORMATS)]])


@pytest.mark.large
@pytest.mark.parametrize("seed", range(200))
@pytest.mark.parametrize(("target", "runtime"), PAIRS)
def test_networks_are_right(target, runtime, seed):
    check_network(seed, target, runtime, FORMATS)


@pytest.mark.large
@pytest.mark.parametrize("is_optimized", [False, True], ids=["exported", "optimized"])
@pytest.mark.parametrize("name", EXPORT_NAMES)
@pytest.mark.parametrize(("target", "runtime"), PAIRS)
def test_exports_are_right(target, runtime, name, is_optimized):
    model, feeds = read_export(name)
    source = gb.optimize(model, target=target) if is_optimized else model
    for to, is_guided in FORMATS:
        quantized = gb.quantize(source, to, feeds=feeds if is_guided else None, target=target)
        assert_right(model, quantized, runtime, feeds[0], to)


@pytest.fixture
def precisions(monkeypatch):
    """Gives the types that OpenVINO computes a model's layers of one kind in."""
    monkeypatch.syspath_prepend(environment("openvino")["PYTHONPATH"].split(os.pathsep)[0])

    def of(model, kind):
        compiled = find_target("openvino").open(model.SerializeToString())._compiled
        facts = (node.get_rt_info() for node in compiled.get_runtime_model().get_ordered_ops())
        return [each["runtimePrecision"].astype(str) for each in facts if each["layerType"].astype(str) == kind]

    return of


@pytest.mark.parametrize("feeds", [None, FIT], ids=["blind", "guided"])
def test_openvino_multiplies_bytes(feeds, precisions):
    quantized = gb.quantize(model_with(MLP), "int8", feeds=feeds, target="openvino")
    assert "MatMulInteger" not in op_types(quantized)
    assert precisions(quantized, "FullyConnected") == ["u8", "u8"]


def test_openvino_convolves_bytes(precisions):
    body = "{ a = Conv(x, w16x8x3x3, v16)  r = Relu(a)  y = Conv(r, w8x16x3x3) }"
    model = model_with("(float[N, 8, 12, 12] x) => (float[N, 8, 8, 8] y)" + body)
    quantized = gb.quantize(model, "int8", feeds={"x": normal(8, 8, 12, 12)}, target="openvino")
    assert precisions(quantized, "Convolution") == ["u8", "u8"]


ROWS = {
    "normalized": MLP,
    "dense": "(float[N, 3, 64] x) => (float[N, 3, 64] y) { a = MatMul(x, w64x96)  y = MatMul(a, w96x64) }",
    "convolution": "(float[N, 3, 64] x) => (float[N, 8, 60] y) { a = Conv(x, w16x3x3)  y = Conv(a, w8x16x3) }",
}


@pytest.mark.parametrize("to", ["int8", "int4"])
@pytest.mark.parametrize("name", ROWS)
@pytest.mark.parametrize(("target", "runtime"), [PAIRS[0], *PAIRS[-3:]])
def test_rows_stay_apart(target, runtime, name, to):
    model = model_with(ROWS[name], 23, ir_version=11)
    odd = TEST["x"] * np.float32([1, 1000, 1e-3, 0, 1, 1, 1, 1])[:, None, None]
    odd[0, 1, 5] = np.nan
    (expected,) = reference(model).run(None, {"x": odd})
    (clean,), (found,) = run_each(runtime, gb.quantize(model, to, feeds=FIT, target=target), [TEST, {"x": odd}])
    np.testing.assert_array_equal(found[4:], clean[4:])
    assert np.isnan(found[np.isnan(expected)]).all()
    for a, b in zip(found[1:], expected[1:], strict=True):
        assert np.linalg.norm(a - b) <= LIMITS[to] / 2 * np.linalg.norm(b)


def test_a_tolerance_holds_in_openvino():
    model = model_with(MLP)
    g, feeds = gb.load(model), [{"x": normal(40, 3, 64, seed=seed)} for seed in range(2, 6)]
    whole = gb.load(model).quantize("int8", feeds=feeds, target="openvino").errors["y"]
    report = g.quantize("int8", feeds=feeds, tolerance=0.9 * whole, target="openvino")
    assert sorted(row.format for row in report) == ["float32", "int8"]
    assert relative(run("openvino", g.to_onnx(), TEST)[0], reference(model).run(None, TEST)[0]) < 0.9 * whole


def test_skipped_layers_stay_in_floats_in_openvino(precisions):
    quantized = gb.quantize(model_with(MLP), "int8", skip=["w64x96"], target="openvino")
    assert precisions(quantized, "FullyConnected") == ["f32", "u8"]


@pytest.mark.parametrize(("to", "old", "new"), [("int8", 11, 13), ("int8", 17, 17), ("int4", 17, 17)])
def test_the_opset_for_openvino(to, old, new):
    model = model_with(ROWS["dense"], old)
    quantized = gb.quantize(model, to, target="openvino")
    assert quantized.opset_import[0].version == new
    assert_right(model, quantized, "openvino", TEST, to)


@pytest.mark.parametrize("target", [None, "onnxruntime-1.23"])
@pytest.mark.parametrize(
    ("name", "opset", "kernel"), [("dense", 23, "MatMulIntegerToFloat"), ("convolution", 22, "QLinearConv")]
)
def test_integer_kernels_run_where_opset_23_has_no_quantize_linear(name, opset, kernel, target):
    quantized = gb.quantize(model := model_with(ROWS[name], 23, ir_version=11), "int8", feeds=FIT, target=target)
    assert [(each.domain, each.version) for each in quantized.opset_import] == [("", opset)]
    assert kernel in kernels(quantized, TEST) and "Round" not in op_types(quantized)
    assert_right(model, quantized, "onnxruntime-1.23", TEST, "int8")


def test_four_bits_are_packed_into_bytes_where_there_is_no_such_type():
    quantized = gb.quantize(model := model_with(MLP), "int4", target="onnxruntime-1.18")
    assert (op_types(quantized).count("MatMulNBits"), quantized.opset_import[0].version) == (2, 18)
    assert quantized.ByteSize() < model.ByteSize() / 4


@pytest.mark.parametrize(
    ("target", "has_blocks"), [("onnxruntime-1.20", False), ("onnxruntime-1.23", True), ("openvino", True)]
)
def test_a_decoder_gets_blocks_of_eight_bits_only_where_they_run(target, has_blocks):
    header = "(float[1, 1, T, 70] x, float[1, 1, P, 64] past) => (float[1, 1, S, 64] y)"
    body = "{ k = MatMul(x, w70x97)  m = MatMul(k, w97x64)  y = Concat <axis = 2> (past, m) }"
    model = model_with(header + body)
    feeds = [{"x": normal(1, 1, 200, 70, seed=seed), "past": normal(1, 1, 2, 64)} for seed in range(4)]
    whole = gb.load(model).quantize("int8", feeds=feeds, target=target).errors["y"]
    g = gb.load(model)
    g.quantize("int8", feeds=feeds, tolerance=0.95 * whole, target=target)
    assert ("MatMulNBits" in op_types(g)) == has_blocks
    assert_right(model, g.to_onnx(), target, feeds[0], "int8")
