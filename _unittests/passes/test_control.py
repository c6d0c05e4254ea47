"""What a user can ask of the optimizer, and what its report says."""

import numpy as np
import onnx
import pytest
from oracle import assert_equivalent, op_types, parse, snapshot
from rewriting import model_of, optimized

import graph_builder as gb
from graph_builder.passes.rules import no_ops

TWICE = model_of("float[N] x", "a = Neg(x)  b = Neg(a)  c = Add(one, two)  y = Mul(b, c)")
DEFAULTS = "(float[2] x, float[2] w, float[2] u) => (float[2] y) <float[2] w = {1, 2}, float[2] u = {3, 4}>"
DEFAULTS += "{ s = Add(w, u)  y = Mul(x, s) }"


def report_on(model, **options):
    return gb.GraphBuilder(model, optimization_options=gb.OptimizationOptions.full()).optimize(**options)


def test_the_report_opens_with_nodes_and_bytes():
    assert str(report_on(TWICE)).splitlines()[0] == "4 nodes became 1, and 8 bytes of weights became 4"


@pytest.mark.parametrize(("name", "leaving"), [("drop_no_op", "Neg Neg Mul"), ("constant_folding", "Add Mul")])
def test_a_rule_or_pass_is_skipped_by_its_name_in_the_report(name, leaving):
    assert op_types(optimized(TWICE, skip=[name])[0]) == leaving.split()


def test_every_name_in_the_report_can_be_skipped():
    assert gb.optimize(TWICE, skip=[entry.name for entry in report_on(TWICE)]).graph.node == TWICE.graph.node


def test_an_unknown_name_to_skip_gets_a_suggestion():
    with pytest.raises(gb.GraphBuilderError, match="Did you mean 'constant_folding'"):
        gb.optimize(TWICE, skip=["constant_foldng"])


def test_the_report_names_the_opset_that_would_allow_a_fusion():
    model = model_of("float[N] x", "s = Softplus(x)  t = Tanh(s)  y = Mul(x, t)", opset=17)
    (sentence,) = report_on(model).not_done
    assert sentence.startswith("1 activation was not fused, since opset 17") and "`opset=18`" in sentence
    assert report_on(model, opset=18).not_done == []


def test_the_report_counts_a_block_once():
    g = gb.GraphBuilder(14)
    g.output(gb.op.LayerNormalization(g.input("x", np.float32, ("N", 4)), np.arange(4, dtype=np.float32)), "y")
    (sentence,) = report_on(g.to_onnx()).not_done
    assert "`opset=17`" in sentence


def test_the_report_says_that_weights_are_inputs():
    (sentence,) = report_on(parse(DEFAULTS)).not_done
    assert sentence.startswith("2 weights were not treated as constant") and "freeze" in sentence


@pytest.mark.parametrize(("names", "inputs", "leaving"), [((), "x", "Mul"), (("w",), "x u", "Add Mul")])
def test_frozen_weights_are_constants(names, inputs, leaving):
    g = gb.load(parse(DEFAULTS))
    g.freeze(*names)
    result = gb.optimize(g)
    assert [value.name for value in result.graph.input] == inputs.split() and op_types(result) == leaving.split()
    assert gb.load(result).run({"x": np.ones(2, np.float32)})["y"].tolist() == [4, 6]


def test_an_input_without_a_default_cannot_be_frozen():
    g = gb.load(parse(DEFAULTS))
    before = snapshot(g)
    with pytest.raises(gb.GraphError, match="'x' has no default"):
        g.freeze("w", "x")
    assert snapshot(g) == before


def test_at_ir_version_3_dead_weights_leave_the_file():
    result = gb.optimize(parse(DEFAULTS, opset=8, ir_version=3))
    onnx.checker.check_model(result)
    assert not {"w", "u"} & {each.name for each in (*result.graph.initializer, *result.graph.input)}
    assert gb.load(result).run({"x": np.ones(2, np.float32)})["y"].tolist() == [4, 6]


def test_stripping_keeps_only_what_cannot_be_inferred():
    model = parse("(float[N] x) => (float[N] y) <float[N] a, float[N] b> { a = Neg(x)  b = own.F(a)  y = Abs(b) }")
    model.opset_import.add(domain="own", version=1)
    model.doc_string = model.graph.doc_string = model.graph.node[0].doc_string = "words"
    model.graph.node[0].metadata_props.add(key="stack", value="words")
    g = gb.load(model)
    g.strip()
    assert b"words" not in snapshot(g)
    assert [value.name for value in g.to_onnx().graph.value_info] == ["b"]


def test_output_sizes_that_became_known_are_written():
    g = gb.load(parse("(float[N, 5] x) => (float[N, k] y) <int64[1] two = {2}> { y, i = TopK(x, two) }"))
    g.specialize(N=3)
    assert [size.dim_value for size in gb.optimize(g).graph.output[0].type.tensor_type.shape.dim] == [3, 2]


def test_no_rule_fires_at_a_version_newer_than_it_was_written_for():
    body = "(float[2, 2, 2] x) => (float[2, 2, 2] y) <float[2, 2] w = {1, 2, 3, 4}, float[2, 1] s = {2, 3}>"
    model = parse(body + "{ p = Gemm(x, w)  n = Mul(p, s)  m = Neg(n)  y = Neg(m) }", opset=29)
    assert op_types(gb.optimize(model))[:2] == ["Gemm", "Mul"]


@pytest.mark.parametrize("step", ["y = Floor(q)", "y = Cast <to = 7> (q)", "y = GreaterOrEqual(q, one)"])
def test_no_last_digit_moves_in_front_of_a_step(step):
    model = model_of("float[N, 1] x", f"p = MatMul(x, w)  q = Div(p, d)  {step}", "float[1, 1] w = {1}, float d = {41}")
    assert_equivalent(model, gb.optimize(model), [{"x": np.float32([[41], [82]])}])
    assert "whole step" in report_on(model).not_done[0]


def test_a_scale_is_not_folded_into_weights_where_terms_would_overflow():
    model = model_of("float[N, 2] x", "p = MatMul(x, w)  y = Mul(p, s)", "float[2, 1] w = {1, -1}, float s = {1e30}")
    assert_equivalent(model, gb.optimize(model), [{"x": np.float32([[1e10, 1e10]])}])


def test_a_built_in_rule_that_raises_warns_which_fails_any_test(monkeypatch):
    monkeypatch.setattr(no_ops, "fill_of", lambda var: gb.op.MatMul(var, var))
    with pytest.warns(UserWarning, match="'drop_times_one' was left out here, because of a bug"):
        assert op_types(gb.optimize(model_of("float[N] x", "y = Mul(x, one)"))) == ["Mul"]
