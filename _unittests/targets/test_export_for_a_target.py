"""`target=` and `--target`, through each call that takes them."""

import numpy as np
import onnx
import pytest
import real_runtimes
from like_numpy import sample
from oracle import assert_close, op_types, parse, run

import graph_builder as gb
from graph_builder import op
from graph_builder.cli.main import main
from graph_builder.targets import target_names

OLD, X = "onnxruntime-1.18", sample((3, 8))
NORMALIZED = X / np.sqrt((X * X).mean(-1, keepdims=True) + 1e-5)


def normalizer():
    g = gb.GraphBuilder(23)
    g.output(op.RMSNormalization(g.input("x", np.float32, ("n", 8)), np.ones(8, np.float32)), "y")
    return g


def saved(g, path):
    g.save(path, target=OLD)
    return onnx.load(path)


def optimized_in_place(g, path):
    g.optimize(target=OLD)
    return g.to_onnx()


def by_command(g, path):
    g.save(path)
    assert main(["optimize", str(path), "-o", str(path), "--target", OLD]) == 0
    return onnx.load(path)


@pytest.mark.parametrize(
    "export",
    [
        lambda g, path: g.to_onnx(target=OLD),
        lambda g, path: g.to_onnx(optimize=False, target=OLD),
        lambda g, path: gb.load(g.to_onnx()).to_onnx(target=OLD),
        lambda g, path: gb.optimize(g.to_onnx(), target=OLD),
        lambda g, path: gb.optimize(g, opset=23, target=OLD),
        saved,
        optimized_in_place,
        by_command,
    ],
)
def test_each_way_out_lowers_the_opset_and_the_ir_version(export, tmp_path):
    model = export(normalizer(), tmp_path / "model.onnx")
    assert (model.opset_import[0].version, model.ir_version) == (21, 10)
    assert_close(real_runtimes.run(OLD, model, {"x": X}), [NORMALIZED])


@pytest.mark.parametrize("target", target_names())
def test_export_leaves_the_builder_as_it_is(target):
    g = normalizer()
    before = g.to_onnx()
    onnx.checker.check_model(g.to_onnx(target=target), full_check=True)
    assert g.to_onnx() == before


@pytest.mark.parametrize("call", ["to_onnx", "run", "optimize"])
def test_an_unknown_target_gets_a_suggestion(call):
    with pytest.raises(gb.SignatureError, match="Did you mean 'openvino'"):
        getattr(normalizer(), call)(target="OpenVino2")


@pytest.mark.parametrize("name", ["web", "onnxruntime-1.17", "onnxruntime-1.40", 3])
def test_the_error_for_an_unknown_target_lists_them_all(name):
    with pytest.raises(gb.SignatureError, match=r"(\d'?|web')\. There are .*'openvino', and 'onnxruntime-1.18' to"):
        normalizer().to_onnx(target=name)


def test_openvino_warns_of_float64_unless_the_models_data_is_float32():
    def exported(given, returned):
        g = gb.GraphBuilder()
        g.output((g.input("x", given, ("n",)).astype(np.float64) * 0.1).astype(returned), "y")
        return g.to_onnx(target="openvino")

    exported(np.float32, np.float32)
    for dtypes in ((np.float64, np.float32), (np.float32, np.float64), (np.int32, np.int32)):
        with pytest.warns(UserWarning, match="computes float64 in float32"):
            exported(*dtypes)


def test_the_opset_goes_down_to_where_there_is_a_kernel():
    g = gb.GraphBuilder(23)
    g.output(op.RandomNormalLike(g.input("x", np.float32, ("n", 8))), "y")
    model = g.to_onnx(target="onnxruntime")
    assert model.opset_import[0].version == 21
    assert gb.load(model).run({"x": X})["y"].shape == X.shape


def test_optimize_picks_the_opset_with_the_fused_operator():
    text = """(float[n, 8] x) => (float[n, 8] y) <float[8] w = {1, 2, 3, 4, 5, 6, 7, 8}, float e = {1e-5}> {
        s = Mul(x, x)  m = ReduceMean <axes = [-1]> (s)  v = Add(m, e)  r = Sqrt(v)  q = Div(x, r)  y = Mul(q, w) }"""
    assert op_types(gb.optimize(parse(text, 14), target="onnxruntime")) == ["RMSNormalization"]
    assert gb.optimize(parse(text, 14), target=OLD).opset_import[0].version == 21
    assert gb.optimize(parse(text, 14)).opset_import[0].version == 14


@pytest.mark.parametrize("by_name", [False, True])
def test_a_refusal_names_the_node_and_the_line(by_name, tmp_path):
    g = gb.GraphBuilder()
    x = g.input("x", np.float64, (1, 1, 4, 4))
    pooled = g.var(g.op.LpPool("x", kernel_shape=[2, 2])) if by_name else op.LpPool(x, kernel_shape=[2, 2])
    g.output(pooled + 1, "y")
    g.optimize()
    with pytest.raises(gb.UnsupportedError, match=r"(?s)\(LpPool\).*1\.18.*a_target.py:\d+.*pooled = "):
        g.save(tmp_path / "model.onnx", target=OLD)
    assert list(tmp_path.iterdir()) == []


def test_a_node_that_nothing_reads_is_not_refused():
    g = gb.GraphBuilder()
    x = g.input("x", np.float64, (1, 1, 4, 4))
    op.LpPool(x, kernel_shape=[2, 2])
    g.output(-x, "y")
    assert op_types(g.to_onnx(target=OLD)) == op_types(g) == ["Neg"]


@pytest.mark.parametrize("wrap", [gb.function, lambda f: lambda x: gb.cond(x[0, 0] < 9, lambda: f(x), lambda: x)])
@pytest.mark.parametrize("target", [None, OLD])
def test_functions_and_branches_are_legalized(wrap, target):
    def cosine(x):
        return np.cos(x)

    g, x = gb.GraphBuilder(), X.astype(np.float64)
    g.output(wrap(cosine)(g.input("x", np.float64, ("n", 8))), "y")
    found = real_runtimes.run(target or "onnxruntime-1.23", g.to_onnx(target=target), {"x": x})
    assert_close(found, [np.cos(x)], 1e-14, 1e-15)


def test_the_current_release_keeps_the_kernels_that_it_has():
    g = gb.GraphBuilder()
    g.output(np.cos(g.input("x", np.float64, ("n",))), "y")
    assert op_types(g.to_onnx(target="onnxruntime")) == ["Cos"]


def test_a_users_operator_is_written_out_and_an_unknown_one_is_refused():
    @gb.operator("test.targets")
    def Twice(x):  # noqa: N802
        return np.hypot(x, 0) * 2

    g = gb.GraphBuilder()
    g.output(Twice(g.input("x", np.float32, ("n", 8))), "y")
    assert_close(real_runtimes.run(OLD, g.to_onnx(target=OLD), {"x": X}), [abs(X) * 2])
    model = parse("(float[n] x) => (float[n] y) { y = elsewhere.Unknown(x) }")
    model.opset_import.add(domain="elsewhere", version=1)
    with pytest.raises(gb.UnsupportedError, match="no operator 'Unknown' of the domain 'elsewhere'"):
        gb.optimize(model, target=OLD)


def test_a_composite_is_recognized_after_its_nodes_were_legalized():
    g = gb.GraphBuilder()
    x = g.input("x", np.float64, ("n",))
    g.output(np.arctan2(np.cos(x), np.sin(x)).sum(), "y")
    loaded, at = gb.load(g.to_onnx(target=OLD)), np.array([0, 1, np.pi / 2])
    loaded.output(gb.grad(loaded.var("y"), loaded.var("x")), "slope")
    assert_close(run(loaded, x=at)[1:], [-np.ones(3)], 1e-12, 1e-12)


def test_run_and_verify_take_a_target():
    g = normalizer()
    assert_close([g.run({"x": X}, target=OLD)["y"]], [NORMALIZED])
    assert gb.verify(g, g, target=OLD)["y"] < 1e-5
    with pytest.raises(gb.VerificationError, match="has opset 23"):
        gb.verify(g, g.to_onnx(), target=OLD)


def test_check_lists_each_node_that_will_not_run(tmp_path, capsys):
    path, fixed = str(tmp_path / "model.onnx"), str(tmp_path / "fixed.onnx")
    text = "(double[n] x, int8[n] i) => (double[n] y, int8[n] j) { c = Cos(x)  y = Neg(c)  j = Add(i, i) }"
    onnx.save(parse(text, 21), path)
    assert main(["check", path, "--target", "onnxruntime"]) == 0
    assert main(["check", path, "--target", OLD]) == 1
    *_, cosine, total, verdict = capsys.readouterr().out.splitlines()
    assert "Cos of float64" in cosine and "Add of int8" in total and verdict.endswith("2 problems")
    assert main(["optimize", path, "-o", fixed, "--target", OLD]) == main(["check", fixed, "--target", OLD]) == 0


def test_check_says_when_the_opset_is_too_new(tmp_path, capsys):
    normalizer().save(path := tmp_path / "model.onnx")
    assert main(["check", str(path), "--target", OLD]) == 1
    assert "has opset 23, and onnxruntime-1.18 loads them up to 21" in capsys.readouterr().out
