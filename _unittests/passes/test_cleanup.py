import numpy as np
import pytest
from oracle import assert_close, assert_consistent, assert_equivalent, op_types, parse, run

import graph_builder as gb


def cleaned(text, functions=""):
    model = parse(text, functions=functions)
    g = gb.GraphBuilder(model)
    g.optimize(check_order=True)
    assert_consistent(g.graph)
    assert_equivalent(model, result := g.to_onnx(optimize=False))
    return result


def branches(model):
    return [[node.op_type for node in attribute.g.node] for attribute in model.graph.node[-1].attribute]


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Identity(x)  b = Identity(a)  t = Abs(b)  y = Identity(t)  z = Neg(t)", ["Abs", "Neg"]),
        ("y = Identity(x)  z = Identity(x)", ["Identity", "Identity"]),
        ("y = Abs(x)  z = Identity(y)", ["Abs", "Identity"]),
        ("t = Abs(x)  z = Identity(t)  u = Identity(t)  y = Identity(u)", ["Abs", "Identity"]),
        ("y = Identity(w)  z = Add(x, w)", ["Add"]),
        ("y, spare = Dropout(x)  dead = Not(spare)  deader = Not(dead)  z = Neg(y)", ["Dropout", "Neg"]),
    ],
)
def test_only_the_identities_that_public_names_need_are_left(body, left):
    assert op_types(cleaned(f"(float[2] x) => (float[2] y, float[2] z) <float[2] w = {{1, 2}}> {{ {body} }}")) == left


def test_subgraphs_are_cleaned_and_keep_what_they_read():
    model = cleaned("""(float[2] x, bool c) => (float[2] y) <float[2] w = {1, 2}, float[2] k = {3, 4}> {
        a = Abs(x)  alias = Identity(a)  only_for_dead = Neg(k)
        y = If(c) <
            then_branch = t () => (float[2] u) <float[2] own = {5, 6}> {
                dead = Add(only_for_dead, own)  s = Add(alias, w)  u = Identity(s)
            },
            else_branch = e () => (float[2] v) { v = Identity(alias) }>
    }""")
    assert (op_types(model), branches(model)) == (["Abs", "If"], [["Add"], ["Identity"]])
    assert [weight.name for weight in model.graph.initializer] == ["w"]
    assert not model.graph.node[-1].attribute[0].g.initializer


def test_a_loop_goes_on_computing_its_outputs():
    model = cleaned("""(float[2] x) => (float[2] y, float[3, 2] all) <int64 n = {3}> {
        y, all = Loop(n, "", x) <body = b (int64 i, bool go, float[2] v) => (bool again, float[2] next, float[2] each) {
            again = Identity(go)  t = Add(v, x)  next = Identity(t)  each = Identity(t)
        }>
    }""")
    assert branches(model) == [["Identity", "Add", "Identity"]]


def test_a_name_that_is_handed_over_does_not_clash_with_one_in_a_branch():
    model = parse("""(float[2] x, bool c) => (float[2] y, float[2] z) {
        t = Abs(x)
        z = If(c) <then_branch = a () => (float[2] y) { y = Neg(t) }, else_branch = b () => (float[2] y) { y = Exp(t) }>
        y = Identity(t)
    }""")
    g = gb.GraphBuilder(model)
    assert op_types(g) == ["Abs", "If"]
    assert_close(run(g, x=np.float32([-1, 2]), c=np.array(True)), [np.float32([1, 2]), np.float32([-1, -2])])


def test_functions_are_cleaned():
    model = cleaned(
        "(float[2] x) => (float[2] y, float[2] z) { y, z = local.F(x) }",
        '<domain: "local", opset_import: ["": 18]>'
        "F (a) => (b, c) { b = Identity(a)  d = Exp(a)  t = Neg(a)  c = Identity(t) }",
    )
    assert [node.op_type for node in model.functions[0].node] == ["Identity", "Neg"]


def test_unused_inputs_and_their_defaults_stay():
    model = cleaned("(float[2] x, float[2] spare) => (float[2] y) <float[2] spare = {1, 2}> { y = Abs(x) }")
    assert [weight.name for weight in model.graph.initializer] == ["spare"]


def test_a_broken_model_can_be_mended_by_cleaning():
    g = gb.GraphBuilder(parse("(float[2] x) => (float[2] y) { dead = Neg(ghost)  y = Abs(x) }"))
    g.remove_unused()
    assert op_types(g) == ["Abs"]


def test_a_cycle_of_identities_is_left_for_the_check():
    g = gb.GraphBuilder(
        parse("(float[2] x) => (float[2] y) { a = Identity(c)  b = Identity(a)  c = Identity(b)  y = Abs(c) }")
    )
    g.remove_identity_nodes()
    with pytest.raises(gb.OrderError, match="cycle"):
        g.check_order()
