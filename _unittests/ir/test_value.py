import numpy as np
import pytest
from oracle import assert_consistent, op_types, parse, run

import graph_builder as gb
from graph_builder.ir import Node

X = np.array([-1, 2], np.float32)


def load(text):
    g = gb.GraphBuilder(parse(text))
    return g, g.graph.value


def output_names(g):
    return [output.name for output in g.to_onnx().graph.output]


def test_a_loaded_value_knows_its_role_and_type():
    g, value = load("(float[N] x, float[1] w) => (float[N] y) <float[1] w = {1}> { t = Add(x, w)  y = Neg(t) }")
    roles = {v.name: (v.is_graph_input(), v.is_initializer(), v.is_graph_output()) for v in map(value, "xwty")}
    assert roles == {"x": (1, 0, 0), "w": (1, 1, 0), "t": (0, 0, 0), "y": (0, 0, 1)}
    assert value("t").type is gb.ir.TensorType(np.float32, ["N"])
    assert value("t").graph is value("x").graph is g.graph


def test_replacing_reaches_uses_inside_subgraphs():
    g, value = load("""(float[2] x, bool c) => (float[2] y) {
        a = Abs(x)
        y = If(c) <then_branch = t () => (float[2] u) { u = Neg(a) }, else_branch = e () => (float[2] v) { v = Exp(a) }>
    }""")
    value("a").replace_all_uses_with(value("x"))
    assert not value("a").uses
    assert_consistent(g.graph)
    np.testing.assert_array_equal(run(g, x=X, c=np.array(True))[0], -X)


@pytest.mark.parametrize(("other", "expected"), [("x", X), ("a", abs(X)), ("z", -X), ("w", [3, 4])])
def test_a_replaced_output_keeps_its_name(other, expected):
    g, value = load("""(float[2] x) => (float[2] y, float[2] z) <float[2] w = {3, 4}> {
        a = Abs(x)  y = Exp(a)  z = Neg(x)
    }""")
    old = value("y")
    old.replace_all_uses_with(value(other))
    old.producer.destroy()
    assert_consistent(g.graph)
    assert output_names(g) == ["y", "z"]
    np.testing.assert_array_equal(run(g, x=X), [expected, -X])


def test_a_value_that_is_computed_from_the_old_one_goes_on_reading_it():
    g, value = load("(float[2] x) => (float[2] y) { y = Neg(x) }")
    g.graph.append(relu := Node("Relu", [value("y")]))
    value("y").replace_all_uses_with(relu.outputs[0])
    assert (op_types(g), output_names(g)) == (["Neg", "Relu"], ["y"])
    np.testing.assert_array_equal(run(g, x=X)[0], [1, 0])


def test_a_branch_whose_output_is_replaced_by_an_outer_value_stays_valid():
    g, value = load("""(float[2] x, bool c) => (float[2] y) {
        y = If(c) <then_branch = t () => (float[2] u) { u = Neg(x) }, else_branch = e () => (float[2] v) { v = Exp(x) }>
    }""")
    value("y").producer.attributes["then_branch"].outputs[0].replace_all_uses_with(value("x"))
    np.testing.assert_array_equal(run(g, x=X, c=np.array(True))[0], X)


def test_renaming_follows_through_to_every_reader():
    g, value = load("(float[2] x) => (float[2] y) <float[2] w = {3, 4}> { t = Add(x, w)  y = Neg(t) }")
    for name in "xwty":
        value(name).name = name.upper()
    assert_consistent(g.graph)
    assert (list(g.graph.initializers), output_names(g)) == (["W"], ["Y"])
    np.testing.assert_array_equal(run(g, X=X)[0], [-2, -6])
    with pytest.raises(ValueError, match="string"):
        value("T").name = None
