"""What the graph shows to be fragile is protected, and the report tells the rest."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from oracle import op_types, reference, run, sessions
from quantized import error_of, model_with, normal, weight_types

import graph_builder as gb
from graph_builder.cli.main import main
from graph_builder.quantization import samples

FORMATS = ["int8", "int4", "float16"]
LIMITS = {"int8": 0.05, "int4": 0.25, "float16": 0.003}
X = "(float[N, 32] x) => (float[N, 32] y)"
MLP = X + "{ a = MatMul(x, w32x32)  b = Add(a, v32)  c = Tanh(b)  y = MatMul(c, u32x32) }"
FEED = {"x": normal(64, 32)}


def in_branch(nodes, result="y", type_="float[N, 32]"):
    return f"""{result} = If(yes) < then_branch = a () => ({type_} p) {{ {nodes} }},
        else_branch = b () => ({type_} q) {{ q = Neg(x) }} >"""


# The graph, the shapes of x and of w, and the axes of their features.
SCALED = {
    "matmul": (X + "{ y = MatMul(x, w) }", (64, 32), 1, (32, 32), 0),
    "gemm": (X + "{ y = Gemm <transB = 1> (x, w) }", (64, 32), 1, (32, 32), 1),
    "siblings": (X + "{ a = MatMul(x, w)  n = Neg(w)  b = MatMul(x, n)  y = Sub(a, b) }", (64, 32), 1, (32, 32), 0),
    "left": ("(float[32, N] x) => (float[16, N] y) { y = MatMul(w, x) }", (32, 64), 0, (16, 32), 1),
    "branch": (f"{X} <bool yes = {{1}}> {{ {in_branch('p = MatMul(x, w)')} }}", (64, 32), 1, (32, 32), 0),
    "conv": ("(float[N, 32, 9] x) => (float[N, 16, 7] y) { y = Conv(x, w) }", (16, 32, 9), 1, (16, 32, 3), 1),
    "recurrent": (
        "(float[T, N, 32] x) => (float[T, 1, N, 16] y) { y = RNN <hidden_size = 16> (x, w, w1x16x16) }",
        *((3, 20, 32), 2, (1, 16, 32), 2),
    ),
}
UNITS = {
    "spread": np.random.default_rng(0).permutation(np.geomspace(1e-2, 1e3, 32)),
    "one large": np.where(np.arange(32) == 7, 1e3, 1),
    "one small": np.where(np.arange(32) == 7, 1e-3, 1),
}


@pytest.mark.parametrize("is_guided", [False, True])
@pytest.mark.parametrize("to", ["int8", "int4"])
@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize("name", SCALED)
def test_a_weight_with_the_units_of_its_features_folded_in_keeps_its_small_rows(name, units, to, is_guided):
    graph, x_shape, x_axis, w_shape, w_axis = SCALED[name]

    def along(shape, axis):
        return UNITS[units].astype(np.float32).reshape(-1, *[1] * (len(shape) - axis - 1))

    model = model_with(graph, w=normal(*w_shape) / 8 / along(w_shape, w_axis))
    fit, test = ({"x": normal(*x_shape, seed=seed) * along(x_shape, x_axis)} for seed in (1, 2))
    quantized = gb.quantize(model, to, feeds=fit if is_guided else None)
    assert "FLOAT" not in weight_types(quantized)
    assert error_of(model, quantized, test) < LIMITS[to]


@pytest.mark.parametrize("to", ["int8", "int4"])
def test_a_table_keeps_its_small_columns(to):
    units = UNITS["spread"].astype(np.float32)
    graph = "(int64[N] i) => (float[N, 32] y) { e = Gather(w, i)  y = Div(e, units) }"
    model = model_with(graph, w=normal(50, 32) * units, units=units)
    assert error_of(model, gb.quantize(model, to), {"i": np.arange(50)}) < LIMITS[to]


def test_a_narrow_weight_with_uneven_rows_is_left_alone():
    graph = "(float[N, 32] x) => (float[N, 2] y) { y = MatMul(x, w) }"
    with pytest.warns(UserWarning, match="differ much in scale"):
        gb.quantize(model_with(graph, w=normal(32, 2) / UNITS["spread"][:, None].astype(np.float32)), "int8")


FRAGILE = {
    "Log": "p = Abs(h)  t = Log(p)",
    "filter bank": "p = Mul(h, h)  e = MatMul(p, bank)  c = Max(e, tiny)  t = Log(c)",
    "Floor": "m = Mul(h, ten)  t = Floor(m)",
    "Round": "t = Round(h)",
    "Sign": "t = Sign(h)",
    "comparison": "c = Greater(h, tiny)  t = Cast <to = 1> (c)",
    "choice": "c = Less(h, tiny)  t = Where(c, ten, tiny)",
    "threshold": "c = Greater(h, tiny)  t = Where(c, h, ten)",
    "integers": "m = Mul(h, ten)  i = Cast <to = 6> (m)  t = Cast <to = 1> (i)",
    "into a branch": in_branch("p = Floor(h)", "t"),
    "out of a branch": in_branch("p = Abs(h)", "r") + "  t = Log(r)",
    "into a loop": """t = Loop(one, "", h) < body = b (int64 i, bool c, float[N, 32] k)
        => (bool d, float[N, 32] f) { d = Identity(c)  f = Ceil(k) } >""",
    "normalized filter bank": "p = Mul(h, h)  e = MatMul(p, bank)  n = LpNormalization <p = 1> (e)  t = Log(n)",
    "compressed magnitude": "p = Abs(h)  r = Sqrt(p)  t = Pow(r, third)",
    "after a softmax": "s = Softmax(h)  m = Mul(s, ten)  i = Cast <to = 7> (m)  t = Cast <to = 1> (i)",
    "after a log softmax": "s = LogSoftmax(h)  t = Round(s)",
    "after a layer norm": "n = LayerNormalization(h, u32)  t = Floor(n)",
    "after a batch norm": "a = Abs(u32)  n = BatchNormalization(h, u32, u32, u32, a)  t = Floor(n)",
    "after an einsum": 'n = Einsum <equation = "ij,ij->ij"> (h, x)  t = Floor(n)',
    "through a sequence": "s = SequenceConstruct(x, h)  e = SequenceAt(s, one)  t = Floor(e)",
}
ROBUST = {
    "log of a softmax": "s = Softmax(h)  t = Log(s)",
    "softplus": "e = Exp(h)  s = Add(e, ten)  t = Log(s)",
    "clipped": "c = Greater(h, ten)  t = Where(c, ten, h)",
    "layer norm": "s = Mul(h, h)  m = ReduceMean(s)  r = Sqrt(m)  t = Div(h, r)",
    "inverse root": "s = Mul(h, h)  m = ReduceMean(s)  n = Neg(third)  r = Pow(m, n)  t = Mul(h, r)",
    "magnitude": "s = Mul(h, h)  t = Sqrt(s)",
    "leaky": "c = Greater(h, tiny)  s = Div(h, ten)  t = Where(c, h, s)",
}


def ending_in(nodes, layer="h = MatMul(x, w32x32)"):
    constants = "<float tiny = {1e-10}, float third = {0.3}, float ten = {10}, bool yes = {1}, int64 one = {1}>"
    header = "(float[N, 32] x) => (float[N, 32] t, float[N, 32] y)"
    bank = {"bank": np.abs(normal(32, 32)) * np.eye(32, dtype=np.float32)} if "bank" in nodes else {}
    return model_with(f"{header} {constants} {{ {layer}  {nodes}  y = MatMul(x, u32x32) }}", **bank)


@pytest.mark.parametrize("feeds", [None, FEED], ids=["blind", "guided"])
@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("name", FRAGILE)
def test_what_leads_to_a_log_or_a_step_is_exact(name, to, feeds):
    layers = ["h = MatMul(x, w32x32)", "r0 = Transpose(w32x32)  h = Gemm(x, r0, v32)"]
    g = gb.load(model := ending_in(FRAGILE[name], layers[FORMATS.index(to) % 2]))
    *fragile, other = g.quantize(to, feeds=feeds)
    assert all("it leads to" in row.reason and row.format == "float32" for row in fragile)
    assert other.format == to
    for session in sessions(g.to_onnx()):
        np.testing.assert_allclose(session.run(None, FEED)[0], reference(model).run(None, FEED)[0], atol=1e-3)


@pytest.mark.parametrize("name", ROBUST)
def test_what_only_looks_like_that_is_quantized(name):
    g = gb.load(model := ending_in(ROBUST[name]))
    assert [row.format for row in g.quantize("int8")] == ["int8", "int8"]
    assert error_of(model, g.to_onnx(), FEED) < 0.03


COMPRESSORS = {
    "power": "t = Pow(e, third)",
    "computed power": "k = Neg(third)  t = Pow(e, k)",
    "root": "r = Sqrt(e)  t = Sqrt(r)",
    "asinh": "m = Mul(e, ten)  t = Asinh(m)",
    "reciprocal": "t = Reciprocal(e)",
    "saturation": "m = Mul(e, ten)  t = Tanh(m)",
    "ceiling": "t = Min(third, e)",
    "gain control": "s = Add(e, third)  t = Div(e, s)",
    "in a branch": in_branch("p = Sqrt(e)", "t"),
    "after a branch": in_branch("p = Abs(e)", "r") + "  t = Sqrt(r)",
}


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("name", COMPRESSORS)
def test_a_compressed_filter_bank_is_exact(name, to):
    bank = "b = CastLike(bank, x)  e = MatMul(s2, b)" if to == "int4" else "e = MatMul(s2, bank)"
    g = gb.load(model := ending_in(f"s2 = Mul(h, h)  {bank}  {COMPRESSORS[name]}"))
    assert [row.format for row in g.quantize(to)] == ["float32", "float32", to]
    feed = {"x": FEED["x"] * np.geomspace(1, 1e-3, 32, dtype=np.float32)}
    for session in sessions(g.to_onnx()):
        np.testing.assert_allclose(session.run(None, feed)[0], reference(model).run(None, feed)[0], rtol=1e-3)


@pytest.mark.parametrize("nodes", ["t = Pow(e, ten)", "t = Div(e, ten)", "t = Relu(e)"])
def test_a_filter_bank_that_is_not_compressed_is_quantized(nodes):
    assert {row.format for row in gb.load(ending_in(f"e = MatMul(h, bank)  {nodes}")).quantize("int8")} == {"int8"}


def test_a_dense_positive_weight_before_an_activation_is_quantized():
    model = model_with(X + "{ a = MatMul(x, w)  y = Tanh(a) }", w=np.abs(normal(32, 32)) / 6)
    assert [row.format for row in gb.load(model).quantize("int8")] == ["int8"]


def test_the_thresholds_of_classical_models_are_steps():
    g = gb.GraphBuilder(21)
    x = g.input("x", np.float32, ("n", 32))
    g.output(gb.ml.Binarizer(gb.ml.Normalizer(x @ normal(32, 32), norm="L2"), threshold=0.1), "t")
    g.output(x @ normal(32, 32, seed=1), "y")
    assert [row.format for row in g.quantize("int8")] == ["float32", "int8"]


CENTRED = {
    "add": "a = MatMul(x, w)  t = Add(b, a)",
    "sub": "a = MatMul(x, w)  t = Sub(a, mean)",
    "gemm": "t = Gemm(x, w, b)",
    "batch norm": "a = MatMul(x, w)  t = BatchNormalization(a, ones, v32, mean, ones)",
}


def centred(nodes, w, mean):
    given = {"w": w, "mean": (product := np.full(32, mean, np.float32) @ w), "b": -product, "ones": np.ones(32, "f")}
    header = "(float[N, 32] x) => (float[N, 32] t, float[N, 32] y)"
    return gb.load(model_with(f"{header} {{ {nodes}  y = MatMul(x, u32x32) }}", **given))


@pytest.mark.parametrize("is_guided", [False, True])
@pytest.mark.parametrize(("to", "spread", "gain"), [("int8", 1, 1), ("int4", 1e-3, 1e3), ("float16", 50, 0.02)])
@pytest.mark.parametrize("name", CENTRED)
def test_a_layer_with_the_mean_of_its_features_folded_in_is_exact(name, to, spread, gain, is_guided):
    g, feed = centred(CENTRED[name], normal(32, 32) / 6 * gain, 300 * spread), {"x": (FEED["x"] + 300) * spread}
    model = g.to_onnx()
    first, other = g.quantize(to, feeds=feed if is_guided else None)
    assert (first.format, other.format) == ("float32", to) and "cancel" in first.reason
    for session in sessions(g.to_onnx()):
        np.testing.assert_allclose(session.run(None, feed)[0], reference(model).run(None, feed)[0], atol=2e-3)


def test_a_small_bias_that_is_large_for_its_weight_counts_too():
    assert next(iter(centred(CENTRED["gemm"], normal(32, 32) / 6000, 300).quantize("int8"))).format == "float32"


@pytest.mark.parametrize("name", CENTRED)
def test_feeds_show_that_a_large_bias_cancels_nothing(name):
    assert {row.format for row in centred(CENTRED[name], normal(32, 32) / 6, 300).quantize("int8", feeds=FEED)} == {
        "int8"
    }


@pytest.mark.parametrize("to", FORMATS)
def test_a_table_of_integers_is_exact_while_its_other_reader_shrinks(to):
    table = np.arange(3200, dtype=np.float32).reshape(100, 32)
    body = "{ e = Gather(w, i)  y = Cast <to = 7> (e)  z = Gather(w100x32, i) }"
    quantized = gb.quantize(model_with("(int64[N] i) => (int64[N, 32] y, float[N, 32] z)" + body, w=table), to)
    np.testing.assert_array_equal(run(quantized, i=np.arange(100))[0], table)
    assert weight_types(quantized).count("FLOAT") == 1


@pytest.mark.parametrize("to", FORMATS)
def test_without_feeds_the_outputs_are_measured_on_made_up_inputs(to):
    g = gb.load(model := model_with(MLP))
    report = g.quantize(to)
    assert report.errors["y"] / 3 < error_of(model, g.to_onnx(), FEED) < 3 * report.errors["y"]
    assert report.inputs_are_made_up and "On made-up inputs" in str(report)
    assert ("overflows" in str(report)) == (to == "float16")
    guided = gb.load(model).quantize(to, feeds=FEED)
    assert not guided.inputs_are_made_up and "made" not in str(guided)


def test_a_large_error_that_no_layer_shows_is_reported_and_warned_of():
    w = normal(32, 32)
    model = model_with(
        X + "{ a = MatMul(x, w)  b = MatMul(x, u)  y = Sub(a, b) }", w=w, u=w + normal(32, 32, seed=1) / 300
    )
    g = gb.load(model)
    with pytest.warns(UserWarning, match="relative error of .* made up"):
        report = g.quantize("int8")
    assert max(row.error for row in report) < 0.02
    assert report.errors["y"] == pytest.approx(error_of(model, g.to_onnx(), FEED), rel=0.3)


def test_made_up_inputs_show_an_overflow_of_float16():
    large = normal(32, 32) * 300
    g = gb.load(model_with(X + "{ a = MatMul(x, w)  b = MatMul(a, w)  y = Softsign(b) }", w=large))
    g.quantize("float16")
    assert np.isfinite(ReferenceEvaluator(g.to_onnx()).run(None, FEED)[0]).all()  # which does compute in float16


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("r = RandomNormalLike(a)  y = Add(a, r)", "no repeatable result"),
        (
            """y = Loop("", yes, a) < body = b (int64 i, bool c, float[N, 32] k)
                => (bool d, float[N, 32] f) { d = Identity(c)  f = Neg(k) } >""",
            "might not end",
        ),
        ("y = Neg(a)", "is not run"),
    ],
)
def test_the_report_says_why_nothing_was_measured(nodes, reason, monkeypatch):
    if reason == "is not run":
        monkeypatch.setattr(samples, "_LARGEST_MEASURED", 1000)
    report = gb.load(model_with(f"{X} <bool yes = {{1}}> {{ a = MatMul(x, w32x32)  {nodes} }}")).quantize("int8")
    assert not report.errors and not report.inputs_are_made_up
    assert reason in str(report)


BLANKS = {"empty": FEED["x"][:0], "zeros": FEED["x"] * 0, "NaN": FEED["x"] * np.nan}


@pytest.mark.parametrize("tolerance", [None, 0.05])
@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("blank", BLANKS)
def test_feeds_that_say_nothing_are_refused(blank, to, tolerance):
    header = "(float[N, 32] x, float[1] mask) => (float[N, 32] y)"
    g = gb.load(model_with(header + "{ a = Gemm(x, w32x32, v32)  m = Mul(a, mask)  y = MatMul(m, u32x32) }"))
    before = g.to_onnx()
    with pytest.raises(gb.GraphBuilderError, match="'x' are empty, or all zero"):
        g.quantize(to, feeds=[{"x": BLANKS[blank], "mask": np.ones(1, np.float32)}] * 2, tolerance=tolerance)
    assert g.to_onnx() == before


@pytest.mark.parametrize("blank", BLANKS)
def test_such_feeds_among_others_are_passed_over(blank):
    model, nothing = model_with(MLP), [{"x": BLANKS[blank]}] * 4
    expected = gb.quantize(model, "int8", feeds=FEED, tolerance=0.05)
    assert gb.quantize(model, "int8", feeds=[*nothing, FEED, *nothing], tolerance=0.05) == expected


def test_outputs_of_zeros_pass_no_tolerance():
    model = model_with("(float[N, 32] x, float[1] k) => (float[N, 32] y) { a = MatMul(x, w32x32)  y = Mul(a, k) }")
    with pytest.raises(gb.GraphBuilderError, match="outputs are empty, or all zero"):
        gb.quantize(model, "int8", feeds={**FEED, "k": np.zeros(1, np.float32)}, tolerance=0.05)


def test_a_tolerance_spares_a_layer_that_only_met_zeros():
    body = "{ a = MatMul(x, w32x32)  b = MatMul(state, u32x32)  y = Add(a, b) }"
    g = gb.load(model_with("(float[N, 32] x, float[N, 32] state) => (float[N, 32] y)" + body))
    first, second = g.quantize("int4", feeds={**FEED, "state": BLANKS["zeros"]}, tolerance=0.2)
    assert (first.format, second.format) == ("int4", "float32")
    assert "only zeros" in second.reason


def test_a_tolerance_spares_a_branch_that_the_feeds_do_not_take():
    branches = in_branch("p = MatMul(x, w32x32)").replace("Neg(x)", "MatMul(x, u32x32)")
    g = gb.load(model_with(f"(float[N, 32] x, bool yes) => (float[N, 32] y) {{ {branches} }}"))
    report = g.quantize("int4", feeds={**FEED, "yes": np.array(True)}, tolerance=0.2)
    assert {row.name: row.format for row in report} == {"p": "int4", "q": "float32"}


def test_the_report_says_how_many_labels_changed():
    model = model_with("(float[N, 32] x) => (int64[N, 1] y) { a = MatMul(x, w32x32)  y = ArgMax <axis = 1> (a) }")
    g = gb.load(model)
    report = g.quantize("int4", feeds=FEED)
    share = np.mean(sessions(g.to_onnx())[0].run(None, FEED)[0] != run(model, **FEED)[0])
    assert share and f"Of the elements of 'y', {share:.1%} changed." in report.notes


def test_the_command_measures_and_refuses_alike(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_with(MLP), "m.onnx")
    np.savez("zeros.npz", x=BLANKS["zeros"])
    assert main("quantize m.onnx -o q.onnx --to int8".split()) == 0
    assert "On made-up inputs" in capsys.readouterr().out
    assert main("quantize m.onnx -o bad.onnx --to int8 --feeds zeros.npz".split()) == 1
    assert "all zero" in capsys.readouterr().err
    assert not (tmp_path / "bad.onnx").exists()


COMPUTED = {
    "reordered": "a, b = Split <num_outputs = 2> (w32x32)  w = Concat <axis = 0> (b, a)",
    "reshaped": "s = Constant <value_ints = [32, 32]> ()  w = Reshape(v1024, s)",
    "sliced": "s = Constant <value_ints = [32]> ()  e = Constant <value_ints = [64]> ()  w = Slice(w64x32, s, e)",
    "normalized": "n = ReduceL2(w32x32)  d = Div(w32x32, n)  w = Mul(d, v32)",
    "adapted": "d = MatMul(w32x4, w4x32)  w = Add(w32x32, d)",
    "cast like the input": "w = CastLike(w32x32, x)",
    "with such a factor": "k = CastLike(v32, x)  w = Mul(w32x32, k)",
    "from a sequence": "s = SequenceConstruct(w16x32, u16x32)  w = ConcatFromSequence <axis = 0> (s)",
    "split into a sequence": """s = SplitToSequence <keepdims = 0> (w2x32x32)  i = Constant <value_int = 1> ()
        a = SequenceAt(s, i)  t = SequenceInsert(s, a)  w = SequenceAt(t, i)""",
    "by its shape": "s = Shape(w32x32)  c = ConstantOfShape <value = float[1] {2}> (s)  w = Mul(w32x32, c)",
}


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize(
    "reader", ["y = MatMul(x, w)", in_branch("p = Gemm <transB = 1> (x, w)")], ids=["main", "inner"]
)
@pytest.mark.parametrize("name", COMPUTED)
def test_weights_behind_constant_nodes_are_quantized(name, reader, to):
    g = gb.load(model := model_with(f"{X} <bool yes = {{1}}> {{ {COMPUTED[name]}  {reader} }}"))
    assert [row.format for row in g.quantize(to)] == [to]
    assert "FLOAT" not in weight_types(g.to_onnx())
    assert 0 < error_of(model, g.to_onnx(), FEED) < LIMITS[to]


@pytest.mark.parametrize("nodes", [COMPUTED["reordered"], "w = Transpose(w32x32)", "w = CastLike(w32x32, x)"])
def test_such_a_weight_is_skipped_by_the_name_that_it_is_stored_under(nodes):
    g = gb.load(model_with(f"{X} {{ {nodes}  h = MatMul(x, w)  y = MatMul(h, u32x32) }}"))
    g.quantize("int8", skip="w32x32")
    assert weight_types(g.to_onnx()) == ["FLOAT", "INT8"]


def test_a_weight_that_folding_would_enlarge_stays_in_its_parts():
    graph = "(float[N, 128] x) => (float[N, 128] y) { w = MatMul(w128x4, w4x128)  y = MatMul(x, w) }"
    assert gb.quantize(model := model_with(graph), "int8").ByteSize() < 1.5 * model.ByteSize()


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("dtype", [1, 10])
@pytest.mark.parametrize("depth", [32, 37])
def test_int4_is_written_out_in_standard_operators(depth, dtype, opset):
    body = f"""{{ h = Cast <to = {dtype}> (x)  w = Cast <to = {dtype}> (w{depth}x{depth})
        a = MatMul(h, w)  t = Tanh(a)  b = MatMul(t, w)  y = Cast <to = 1> (b) }}"""
    g = gb.load(model_with(f"(float[N, {depth}] x) => (float[N, {depth}] y)" + body, opset))
    g.quantize("int4")
    packed = g.to_onnx()
    g.expand()
    assert "MatMulNBits" in op_types(packed)
    assert [each.domain for each in g.to_onnx().opset_import] == [""]
    assert error_of(packed, g.to_onnx(), {"x": normal(9, depth)}) < 0.02
