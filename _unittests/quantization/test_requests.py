import io
import sys

import numpy as np
import onnx
import pytest
from oracle import parse, run
from quantized import error_of, model_with, normal, weight_types

import graph_builder as gb
from graph_builder.cli.main import main

X = "(float[N, 32] x) => (float[N, 32] y)"
CHAIN = X + '{ ["/a/first"] a = MatMul(x, w32x32)  ["/b/second"] b = Gemm(a, u32x32)  y = MatMul(b, v32x32) }'
FIT, TEST = [{"x": normal(64, 32, seed=seed)} for seed in range(6)], {"x": normal(64, 32, seed=9)}


@pytest.mark.parametrize(("to", "tolerance"), [("int8", 0.012), ("int4", 0.1), ("int4", 0.03), ("float16", 3.5e-4)])
def test_a_tolerance_holds_on_unseen_inputs_with_a_mix(to, tolerance):
    g = gb.load(model := model_with(CHAIN))
    report = g.quantize(to, feeds=FIT, tolerance=tolerance)
    assert 0 < error_of(model, g.to_onnx(), TEST) <= tolerance
    assert any("tolerance" in row.reason for row in report)
    assert all(gb.compare(model, g, feed).outputs["y"].relative <= tolerance for feed in FIT)


def test_the_layer_that_hurts_keeps_its_precision():
    body = "<float k = {0.01}> { a = MatMul(x, w32x32)  b = MatMul(a, u32x32)  s = Mul(b, k)  y = Add(a, s) }"
    report = gb.load(model_with(X + body)).quantize("int8", feeds=FIT, tolerance=0.002)
    assert [row.format for row in report] == ["float32", "int8"]


def test_a_tolerance_holds_for_every_output():
    body = "<float k = {0.001}> { y = MatMul(x, w32x32)  n = Neg(x)  b = MatMul(n, u32x32)  z = Mul(b, k) }"
    model = model_with("(float[N, 32] x) => (float[N, 32] y, float[N, 32] z)" + body)
    assert error_of(model, gb.quantize(model, "int4", feeds=FIT[0], tolerance=0.03), TEST) < 0.03


@pytest.mark.parametrize("is_in_branch", [False, True])
def test_a_decoder_gets_finer_blocks_before_floats(is_in_branch):
    branch = "b () => (float[1, 1, T, 32] p) { p = Concat <axis = 2> (past, k) }"
    cache = f"If(c) <then_branch = {branch}, else_branch = {branch}>" if is_in_branch else "Concat <axis = 2> (past, k)"
    body = f"<bool c = {{1}}> {{ k = MatMul(x, w32x32)  present = {cache} }}"
    model = model_with("(float[1, 1, S, 32] x, float[1, 1, P, 32] past) => (float[1, 1, T, 32] present)" + body)
    feeds = [{"x": normal(1, 1, 64, 32, seed=seed), "past": normal(1, 1, 1, 32)} for seed in range(3)]
    g = gb.load(model)
    assert "blocks" in g.quantize("int8", feeds=feeds[:2], tolerance=0.0088)[0].reason
    assert error_of(model, g.to_onnx(), feeds[2]) < 0.0088


@pytest.mark.parametrize("to", ["int8", "int4", "float16"])
@pytest.mark.parametrize("skip", ["Gemm", "/b/second", "/b", "u32x32", ["Gemm", "Conv"]])
def test_skip_takes_nodes_scopes_and_op_types(to, skip):
    g = gb.load(model_with(CHAIN))
    assert [row.format for row in g.quantize(to, skip=skip)] == [to, "float32", to]
    assert weight_types(g.to_onnx()).count("FLOAT") == 1
    assert b"skip" not in g.to_onnx().SerializeToString()


@pytest.mark.parametrize(
    ("to", "arguments", "message"),
    [
        ("int7", {}, "no format 'int7'"),
        ("fp16", {}, "Did you mean 'float16'"),
        (8, {}, "no format 8"),
        ("int8", {"tolerance": 0.1}, "needs feeds="),
        ("int8", {"tolerance": -1, "feeds": FIT}, "tolerance="),
        ("int8", {"feeds": []}, "empty"),
        ("int8", {"feeds": {}}, "no feed for the input 'x'"),
        ("float16", {"feeds": [*FIT, {"x": normal(2, 5)}]}, "'x'"),
        ("int8", {"feeds": {"z": normal(2, 32)}}, "'z'"),
        ("int8", {"skip": ["Gemmm"]}, "Did you mean 'Gemm'"),
        ("int8", {"skip": [3]}, "skip="),
    ],
)
def test_bad_input_is_named_and_changes_nothing(to, arguments, message):
    g = gb.load(model_with(CHAIN))
    before = g.to_onnx().SerializeToString()
    with pytest.raises(gb.GraphBuilderError, match=message):
        g.quantize(to, **arguments)
    assert g.to_onnx().SerializeToString() == before


@pytest.mark.parametrize(
    ("first", "second"), [("int8", "int8"), ("int4", "int8"), ("int8", "float16"), ("float16", "float16")]
)
def test_a_quantized_model_is_told_so(first, second):
    quantized = gb.quantize(model_with(CHAIN), first)
    with pytest.warns(UserWarning, match="quantized already"):
        assert gb.quantize(quantized, second) == quantized


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (parse(X + "{ y = Relu(x) }"), {}, "nothing to quantize"),
        (
            model_with("(float[N, 32] x, float[32, 32] w32x32) => (float[N, 32] y) { y = MatMul(x, w32x32) }"),
            {},
            "freeze",
        ),
        (model_with(X + "{ y = MatMul(x, w) }", w=np.full((32, 32), np.nan, np.float32)), {}, "NaN"),
        (model_with(CHAIN), {"feeds": FIT, "tolerance": 0}, "within the tolerance"),
    ],
)
def test_a_model_with_nothing_to_quantize_is_told_why(model, arguments, message):
    with pytest.warns(UserWarning, match=message):
        assert gb.quantize(model, "int8", **arguments) == model


@pytest.mark.parametrize("to", ["int8", "float16"])
def test_weights_listed_as_inputs_by_an_old_ir_version_are_constants(to):
    model = model_with(
        "(float[N, 32] x, float[32, 32] w32x32) => (float[N, 32] y) { y = MatMul(x, w32x32) }", 8, ir_version=3
    )
    assert weight_types(quantized := gb.quantize(model, to)) == [to.upper()]
    assert error_of(model, quantized, TEST) < 0.02


def test_the_report_has_each_layer():
    g = gb.load(model := model_with(CHAIN))
    report = g.quantize("int8", feeds=FIT[:2])
    assert [(row.name, row.bytes_before, row.bytes) for row in report][1] == ("/b/second", 4096, 1024 + 128)
    assert report.errors["y"] == pytest.approx(gb.compare(model, g, FIT[:2]).outputs["y"].relative, rel=0.05)
    assert report["/a/first"].error == pytest.approx(gb.compare(model, g, FIT[:2]).values["a"].relative, rel=0.3)
    assert "3 layers: 3 in int8" in str(report)
    assert "<td" in report._repr_html_()


def test_building_goes_on_after_quantizing():
    g, w = gb.GraphBuilder(), normal(32, 32)
    h = g.input("x", np.float32, ("N", 32)) @ w
    g.output(h, "y")
    g.quantize("int8")
    g.output(-h, "z")
    y, z = run(g.to_onnx(), **TEST)
    np.testing.assert_array_equal(z, -y)
    assert 0 < np.linalg.norm(y - TEST["x"] @ w) < 0.02 * np.linalg.norm(y)


def test_optimizing_afterwards_keeps_the_weights_small():
    model = model_with("(float[N, 32] x) => (float[32, N] y) { t = Transpose(x)  y = MatMul(w32x32, t) }")
    assert weight_types(gb.optimize(gb.quantize(model, "int8"))) == ["INT8"]


def test_the_command_shows_a_bar_and_the_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(model := model_with(CHAIN), "m.onnx")
    np.savez("f.npz", **FIT[0])
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    assert main("quantize m.onnx -o q.onnx --to int8 --feeds f.npz --tolerance 0.1 --skip Gemm".split()) == 0
    assert "2 in int8, 1 in float32" in capsys.readouterr().out
    assert "% rounding" in terminal.getvalue()
    assert error_of(model, onnx.load("q.onnx"), TEST) < 0.03
    assert main("quantize m.onnx -o bad.onnx --to int8 --tolerance 0.1".split()) == 1
    assert "needs --feeds" in terminal.getvalue()
    assert not (tmp_path / "bad.onnx").exists()


def test_a_mask_in_bytes_is_no_quantized_weight():
    body = "{ a = MatMul(x, w32x32)  c = Cast <to = 9> (mask)  y = Where(c, a, x) }"
    model = model_with("(float[32, 32] x) => (float[32, 32] y)" + body, mask=np.tri(32, dtype=np.uint8))
    assert weight_types(gb.quantize(model, "int8")) == ["INT8", "UINT8"]


def test_a_product_of_two_constants_is_one_layer():
    model = model_with(X + "{ w = MatMul(w32x32, u32x32)  y = MatMul(x, w) }")
    assert 0 < error_of(model, gb.quantize(model, "int8", feeds=FIT), TEST) < 0.03


def test_an_operator_of_one_s_own_runs_by_its_body():
    @gb.operator("quantizing.test")
    def Squash(x):  # noqa: N802
        return np.tanh(x)

    g = gb.GraphBuilder()
    g.output(Squash(g.input("x", np.float32, ("N", 32)) @ normal(32, 32)), "y")
    assert 0 < g.quantize("int8", feeds=FIT, tolerance=0.1).errors["y"] < 0.1


@pytest.mark.parametrize("to", ["int8", "int4", "float16"])
@pytest.mark.parametrize(
    "bias",
    [
        "s = Shape <end = 1> (w32x32)  b = Expand(one, s)",
        "t = Transpose(w32x32)  s = Shape <start = 1> (t)  b = Expand(one, s)",
        "s = Size(w32x32)  c = Cast <to = 1> (s)  b = Reciprocal(c)",
        "s = ReduceMean(x)  b = CastLike(s, w32x32)",
    ],
)
def test_a_weight_whose_shape_or_type_is_read_is_not_stored_in_floats_too(bias, to):
    model = model_with(f"{X} <float one = {{1}}> {{ a = MatMul(x, w32x32)  {bias}  y = Add(a, b) }}")
    quantized = gb.quantize(model, to)
    assert "FLOAT" not in weight_types(quantized)
    assert error_of(model, quantized, TEST) < 0.1


def test_a_weights_shape_may_be_the_result_of_a_model_and_of_a_branch():
    branch = "() => (int64[2] r) { r = Shape(w32x32) }"
    model = model_with(f"""(float[N, 32] x, bool c) => (float[N, 32] y, int64[2] s, int64[2] t) {{
        y = MatMul(x, w32x32)  s = Shape(w32x32)  t = If(c) <then_branch = a {branch}, else_branch = b {branch}> }}""")
    assert error_of(model, gb.quantize(model, "int8"), TEST | {"c": np.array(True)}) < 0.1
