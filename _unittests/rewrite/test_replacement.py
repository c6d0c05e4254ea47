import numpy as np
import pytest
from oracle import assert_consistent, assert_equivalent, op_types, parse, snapshot
from rewriting import model_of

import graph_builder as gb
from graph_builder import op

X = "float[N, 4] x"
SWISH = gb.Rule(lambda x: x * op.Sigmoid(x), lambda x: op.Swish(x), name="swish")
SOFTPLUS = gb.Rule(lambda x: np.log(np.exp(x) + 1), lambda x: op.Softplus(x))
HALVES = gb.Rule(
    lambda x: (op.Slice(x, [0], [2], [1]), op.Slice(x, [2], [4], [1])), lambda x: op.Split(x, [2, 2], axis=1)
)


def rewritten(model, *rules):
    """The model after these rules, and none of ours."""
    g = gb.GraphBuilder(model)
    g.optimize(check_order=True, rules=rules)
    assert_consistent(g.graph)
    result = g.to_onnx()
    assert_equivalent(model, result)
    return result


def test_a_match_is_replaced():
    assert op_types(rewritten(model_of(X, "s = Sigmoid(x)  y = Mul(s, x)", opset=24), SWISH)) == ["Swish"]


def test_a_replacement_that_the_opset_expands_to_its_pattern_ends():
    model = model_of(X, "s = Sigmoid(x)  y = Mul(s, x)")
    assert op_types(gb.optimize(model, rules=[SWISH], verify=True)) == ["Sigmoid", "Mul"]


@pytest.mark.parametrize(("name", "leaving"), [("x", ["Abs"]), ("other", ["Mul", "Sqrt"])])
def test_when_decides(name, leaving):
    rule = gb.Rule(lambda x: np.sqrt(x * x), lambda x: abs(x), when=lambda x: x.name == name and x.shape == ("N", 4))
    assert op_types(rewritten(model_of(X, "s = Mul(x, x)  y = Sqrt(s)"), rule)) == leaving


def test_a_replacement_that_declines_leaves_nothing_behind():
    def undecided(x):
        np.exp(x) + np.ones(4, np.float32)

    g = gb.GraphBuilder(model_of(X, "y = Neg(x)"))
    before = snapshot(g)
    report = g.optimize(rules=[gb.Rule(lambda x: -x, undecided)])
    assert snapshot(g) == before
    assert sum(entry.removed for entry in report) == 0


def test_an_attribute_reaches_the_replacement():
    rule = gb.Rule(lambda x, axis: np.log(op.Softmax(x, axis=axis)), lambda x, axis: op.LogSoftmax(x, axis=axis))
    assert op_types(rewritten(model_of(X, "s = Softmax <axis = 0> (x)  y = Log(s)"), rule)) == ["LogSoftmax"]


@pytest.mark.parametrize("other", ["z = Identity(e)", "z = Neg(e)"])
def test_a_value_that_something_else_uses_stays(other):
    model = model_of(X, f"e = Exp(x)  a = Add(e, one)  y = Log(a)  {other}")
    assert op_types(rewritten(model, SOFTPLUS))[:2] == ["Exp", "Softplus"]


def test_a_rule_that_would_save_nothing_applies_only_if_it_is_shared():
    model = model_of(X, "z = Sigmoid(x)  y = Mul(z, x)", opset=24)
    eager = gb.Rule(lambda x: x * op.Sigmoid(x), lambda x: op.Swish(x), shared=True)
    assert op_types(rewritten(model, SWISH)) == ["Sigmoid", "Mul"]
    assert op_types(rewritten(model, eager)) == ["Sigmoid", "Swish"]


def test_an_output_that_becomes_an_input_keeps_its_name():
    rule = gb.Rule(lambda x: op.Neg(-x), lambda x: x)
    assert op_types(rewritten(model_of(X, "n = Neg(x)  y = Neg(n)"), rule)) == ["Identity"]


def test_a_replacement_may_be_a_literal():
    rule = gb.Rule(lambda x: op.Size(x), lambda x: x.size)
    assert op_types(rewritten(model_of("float[2, 4] x", "y = Size(x)"), rule)) == []


@pytest.mark.parametrize("order", [1, -1])
def test_two_nodes_are_replaced_at_once(order):
    steps = ["a = Slice(x, at_0, at_2, at_1)  y = Exp(a)", "b = Slice(x, at_2, at_4, at_1)  z = Neg(b)"][::order]
    assert op_types(rewritten(model_of(X, " ".join(steps)), HALVES))[0] == "Split"


def test_two_results_stay_if_one_is_needed_for_the_other():
    rule = gb.Rule(lambda x, y: (-x, x + y), lambda x, y: (x * -1, y - x * -1))
    assert op_types(rewritten(model_of(X, "n = Neg(x)  e = Exp(n)  y = Add(x, e)"), rule)) == ["Neg", "Exp", "Add"]


def test_both_outputs_of_a_node_are_replaced():
    rule = gb.Rule(
        lambda x: op.TopK(x, [1]), lambda x: (x.max(axis=-1, keepdims=True), x.argmax(axis=-1, keepdims=True))
    )
    assert "TopK" not in op_types(rewritten(model_of(X, "y, z = TopK(x, at_1)"), rule))


def test_a_pattern_may_return_a_value_inside_it():
    def pattern(x):
        square = x * x
        return square, np.sqrt(square)

    rule = gb.Rule(pattern, lambda x: (op.Pow(x, 2.0), abs(x)))
    assert op_types(rewritten(model_of(X, "y = Mul(x, x)  z = Sqrt(y)"), rule)) == ["Pow", "Abs"]


def test_a_node_whose_other_output_is_read_stays():
    rule = gb.Rule(lambda x: op.TopK(x, [1])[0], lambda x: x.max(axis=-1, keepdims=True), shared=True)
    assert "TopK" in op_types(rewritten(model_of(X, "y, z = TopK(x, at_1)"), rule))


def test_rules_apply_in_subgraphs():
    branch = "b () => (float[N, 4] r) { e = Exp(x)  a = Add(e, one)  r = Log(a) }"
    result = rewritten(
        model_of(X + ", bool c", f"y = If(c) <then_branch = {branch}, else_branch = {branch}>"), SOFTPLUS
    )
    assert [[node.op_type for node in each.g.node] for each in result.graph.node[0].attribute] == [["Softplus"]] * 2


def test_rules_apply_in_functions_where_no_type_is_known():
    function = '<domain: "local", opset_import: ["": 18]> f (a) => (b) { n = Neg(a)  b = Sub(a, n) }'
    model = parse("(float[N] x) => (float[N] y) { y = local.f(x) }", functions=function)
    result = rewritten(model, gb.Rule(lambda x: x - -x, lambda x: x + x))
    assert [node.op_type for node in result.functions[0].node] == ["Add"]


def test_an_attribute_of_the_caller_matches_nothing():
    function = '<domain: "local", opset_import: ["": 18]> f <k> (a) => (b) { b = LeakyRelu <alpha: float = @k> (a) }'
    model = parse("(float[N] x) => (float[N] y) { y = local.f <k = 0.5> (x) }", functions=function)
    rule = gb.Rule(lambda x, alpha: op.LeakyRelu(x, alpha=alpha), lambda x, alpha: op.Relu(x))
    assert rewritten(model, rule).functions[0].node[0].op_type == "LeakyRelu"


def test_names_and_metadata_are_kept():
    model = model_of(X, "[gate] s = Sigmoid(x)  [product] m = Mul(s, x)  y = Exp(m)", opset=24)
    gate, product, _ = model.graph.node
    gate.metadata_props.add(key="layer", value="0")
    gate.metadata_props.add(key="line", value="1")
    product.metadata_props.add(key="line", value="2")
    product.doc_string = "why"
    fused = rewritten(model, SWISH).graph.node[0]
    assert (fused.name, fused.output, fused.doc_string) == ("product", ["m"], "why")
    assert {entry.key: entry.value for entry in fused.metadata_props} == {"layer": "0", "line": "2"}


@pytest.mark.parametrize(
    "replacement",
    [
        lambda x: x.astype(np.int64),
        lambda x: x[:, :2],
        lambda x: x @ x[0, :3],
        lambda x: (x, x),
        lambda x, *, matched: abs(matched),
    ],
)
def test_an_invalid_replacement_names_its_rule_and_changes_nothing(replacement):
    g = gb.GraphBuilder(model_of(X, "y = Neg(x)"))
    before = snapshot(g)
    with pytest.raises(gb.RewriteError, match="'faulty'"):
        g.optimize(rules=[gb.Rule(lambda x: -x, replacement, name="faulty")])
    assert snapshot(g) == before
