import pytest
from oracle import snapshot
from rewriting import model_of

import graph_builder as gb
from graph_builder import op
from graph_builder.rewrite.patterns import traced

X = "float[N] x, float[N] u"
RULE = gb.Rule(
    lambda x: x * op.HardSigmoid(x, beta=0.5),
    lambda x: op.Relu(x) if x.name != "u" else None,
    when=lambda x: x.name != "e",
    name="mine",
)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("h = HardSigmoid(x)  y = Mul(h, x)", "'mine' applies at node 'y' (Mul)."),
        ("y = Add(x, x)", "is not a Mul"),
        ("h = Sigmoid(x)  y = Mul(h, x)", "is not the result of a HardSigmoid"),
        ("h = HardSigmoid(u)  y = Mul(x, h)", "'x' would be both 'x' and 'u'"),
        ("h = HardSigmoid <beta = 2.0> (x)  y = Mul(h, x)", "has 2.0 where the pattern has 0.5"),
        ("h = HardSigmoid <alpha = 2.0> (x)  y = Mul(h, x)", "alpha=2.0, which the pattern does not mention"),
        ("e = Exp(x)  h = HardSigmoid(e)  y = Mul(h, e)", "when= is false"),
        ("h = HardSigmoid(u)  y = Mul(h, u)", "returned None"),
        ("z = HardSigmoid(x)  y = Mul(z, x)", "'z' is used elsewhere"),
    ],
)
def test_explain_gives_the_reason(body, reason):
    assert reason in RULE.explain(model_of(X, body), "y")


def test_explain_takes_a_node_in_any_form_and_changes_nothing():
    model = model_of(X, "h = HardSigmoid(x)  [product] y = Mul(h, x)")
    g = gb.GraphBuilder(model)
    before = snapshot(g)
    forms = ["y", "product", g.var("y"), g.graph.value("y").producer, model.graph.node[1]]
    assert {RULE.explain(g, form) for form in forms} == {"'mine' applies at node 'product' (Mul)."}
    assert snapshot(g) == before


def test_explain_refuses_an_unknown_node():
    with pytest.raises(gb.GraphError, match="'nowhere'"):
        RULE.explain(model_of(X, "y = Neg(x)"), "nowhere")


def test_explain_names_the_opset_that_a_rule_needs():
    assert "opset 23" in gb.Rule(lambda x: -x, lambda x: x, since=23).explain(model_of(X, "y = Neg(x)"), "y")


def test_a_rule_is_named_after_its_replacement_or_its_op():
    def negate(x):
        return x * -1

    assert [gb.Rule(lambda x: -x, each).name for each in (negate, lambda x: x)] == ["negate", "rule for Neg"]


def test_a_pattern_for_an_op_that_onnx_lacks_matches_nothing():
    rule = gb.Rule(lambda x: traced("FromTheFuture", x), lambda x: x)
    assert "is not a FromTheFuture" in rule.explain(model_of("float[N] x", "y = Relu(x)"), "y")
