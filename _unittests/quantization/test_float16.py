import warnings

import numpy as np
import onnx
import pytest
from oracle import EXPORT_NAMES, VALID, failures, op_types, read_case, read_export, sessions, trial_feeds
from quantized import error_of, model_with, normal, weight_types

import graph_builder as gb

X = "(float[N, 16] x) => (float[N, 16] y)"
FEED = {"x": normal(5, 16)}


def types_of(model, *names):
    g = gb.load(model)
    return [str(g.var(name).dtype) for name in names]


def test_casts_stand_only_at_the_ends():
    model = model_with(X + "{ a = MatMul(x, w16x16)  b = Add(a, v16)  c = Cast <to = 1> (b)  y = Tanh(c) }")
    halved = gb.quantize(model, "float16")
    assert op_types(halved) == ["Cast", "MatMul", "Add", "Tanh", "Cast"]
    assert weight_types(halved) == ["FLOAT16"]
    assert error_of(model, halved, FEED) < 2e-3


@pytest.mark.parametrize(
    ("constants", "body", "wide", "narrow"),
    [
        (
            "float big = {-3e38}, float z = {0}",
            "c = Less(x, z)  m = Where(c, big, z)  s = Add(h, m)  t = Softmax(s)",
            "m s t",
            "y0",
        ),
        (
            "float eps = {1e-12}, float two = {2}",
            "p = Pow(h, two)  m = ReduceMean(p)  e = Add(m, eps)  r = Sqrt(e)  i = Reciprocal(r)  t = Mul(h, i)",
            "p m e r i",
            "y0",
        ),
        (
            "float one = {1}, float far = {5000}, float end = {5016}",
            "r = Range(far, end, one)  s = Sin(r)  t = Mul(h, s)",
            "r",
            "t",
        ),
        ("int64 k = {1001}", "n = Size(x)  m = Mul(n, k)  f = Cast <to = 1> (m)  s = Cos(f)  t = Mul(h, s)", "f", "t"),
        ("float k = {100.3}", "m = Mul(x, k)  f = Floor(m)  t = Add(h, f)", "m f", "t"),
    ],
    ids=["mask", "normalization", "range", "size", "step"],
)
def test_what_needs_float32_keeps_it(constants, body, wide, narrow):
    model = model_with(f"{X} <{constants}> {{ h = MatMul(x, w16x16)  {body}  y0 = MatMul(t, w16x16)  y = Neg(y0) }}")
    halved = gb.quantize(model, "float16")
    assert set(types_of(halved, *wide.split())) == {"float32"}
    assert types_of(halved, narrow) == ["float16"]
    assert error_of(model, halved, FEED) < 5e-3


def test_the_scales_of_resize_stay():
    graph = """(float[1, 1, 3, 10] x) => (float[1, 1, H, W] y) <float[4] s = {1, 1, 1, 300.1}>
        { r = Relu(x)  y = Resize(r, "", s) }"""
    model = model_with(graph)
    assert error_of(model, gb.quantize(model, "float16"), {"x": normal(1, 1, 3, 10)}) < 1e-3


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize("scatter", ["ScatterND <{}> (h, rows, h)", "ScatterElements <{}> (h, places, h)"])
def test_a_node_whose_kernel_lacks_float16_for_its_attributes_stays(scatter, reduction):
    call, order = scatter.format(f'reduction = "{reduction}"'), np.int64([[3], [0], [4], [1], [2]])
    indices = {"rows": order} if "rows" in call else {"places": order.repeat(16, 1)}
    model = model_with(f"{X} {{ h = MatMul(x, w16x16)  s = {call}  y = MatMul(s, u16x16) }}", **indices)
    assert types_of(halved := gb.quantize(model, "float16"), "s") == ["float16" if reduction == "none" else "float32"]
    assert error_of(model, halved, FEED) < 3e-3


def test_a_transposed_batch_is_measured_and_loads():
    body = "{ t = Transpose <perm = [1, 0, 2]> (x)  m = MatMul(t, w16x8)  y = Add(v8, m) }"
    g = gb.load(model := model_with("(float[T, N, 16] x) => (float[N, T, 8] y)" + body))
    assert 0 < g.quantize("float16").errors["y"] < 2e-3
    assert error_of(model, g.to_onnx(), {"x": normal(3, 2, 16)}) < 2e-3


def test_running_statistics_stay_right():
    body = "{ h = MatMul(x, w16x16)  y, m, s = BatchNormalization <training_mode = 1> (h, v16, v16, a, b) }"
    model = model_with(
        "(float[N, 16] x, float[16] a, float[16] b) => (float[N, 16] y, float[16] m, float[16] s)" + body
    )
    feed = {**FEED, "a": normal(16), "b": np.exp(normal(16))}
    assert error_of(model, gb.quantize(model, "float16"), feed) < 3e-3


def test_feeds_show_what_overflows():
    model = model_with(X + "{ a = MatMul(x, w16x16)  b = LayerNormalization(a, v16)  y = MatMul(b, u16x16) }")
    feed = {"x": FEED["x"] * np.float32(1e6)}
    assert error_of(model, halved := gb.quantize(model, "float16", feeds=feed), feed) < 2e-3
    assert weight_types(halved) == ["FLOAT16", "FLOAT16"]


def test_it_reaches_into_loops_functions_and_sequences():
    function = '<domain: "local", opset_import: ["": 18]> F (a, w) => (b) { m = MatMul(a, w)  b = Tanh(m) }'
    body = """<int64 n = {3}> { h = Relu(x)  empty = SequenceEmpty()
        last, all = Loop(n, "", h, empty) < body = b (int64 i, bool c, float[N, 16] a, seq(float[N, 16]) s)
            => (bool d, float[N, 16] b, seq(float[N, 16]) t) {
            d = Identity(c)  f = local.F(a, w16x16)  b = Add(f, h)  t = SequenceInsert(s, b) } >
        j = ConcatFromSequence <axis = 0> (all)  y = MatMul(j, u16x16) }"""
    model = model_with("(float[N, 16] x) => (float[M, 16] y)" + body, functions=function)
    assert weight_types(halved := gb.quantize(model, "float16")) == ["FLOAT16", "FLOAT16"]
    assert error_of(model, halved, FEED) < 3e-3


def test_every_valid_case_stays_valid_and_runs():
    def check(path):
        model = read_case(path)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # some have no floats
            halved = gb.quantize(model, "float16")
        onnx.checker.check_model(halved, full_check=True)
        stored = [dict(np.load(file)) for file in path.parent.glob(f"{path.stem}.*.npz")]
        feed = (stored or trial_feeds(model)[1:])[0]
        for before, after in zip(sessions(model), sessions(halved), strict=True):
            for a, b in zip(before.run(None, feed), after.run(None, feed), strict=True):
                assert np.shape(a) == np.shape(b)

    assert not failures(VALID, check)


@pytest.mark.parametrize("name", EXPORT_NAMES)
def test_exports_stay_close(name):
    model, feeds = read_export(name)
    assert 0 < error_of(model, gb.quantize(model, "float16"), feeds[-1]) < 0.005


def test_a_model_without_standard_operators_gets_their_opset():
    model = model_with(X + "{ y = com.microsoft.FusedMatMul(x, w16x16) }")
    del model.opset_import[0]
    assert weight_types(halved := gb.quantize(model, "float16")) == ["FLOAT16"]
    assert error_of(model, halved, FEED) < 2e-3
