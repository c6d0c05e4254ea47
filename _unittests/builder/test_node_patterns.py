import numpy as np
import onnx
import pytest
from oracle import assert_close, parse, run, snapshot

import graph_builder as gb

X = np.array([-1, 2], np.float32)
NESTED = """(float[2] x, bool c) => (float[2] y) {
    t = LeakyRelu<alpha = 0.5>(x)
    y = If(c) <then_branch = a () => (float[2] u) { u = LeakyRelu(t) },
               else_branch = b () => (float[2] v) { v = Neg(t) }>
}"""


@pytest.mark.parametrize(("recursive", "count", "low"), [(False, 1, -0.03), (True, 2, -9)])
def test_recursive_reaches_subgraphs_and_an_int_becomes_the_float_that_is_needed(recursive, count, low):
    g = gb.GraphBuilder(parse(NESTED))
    assert g.update_attribute(g.np(op_type="LeakyRelu"), recursive=recursive, alpha=3) == count
    assert_close(run(g, x=X, c=np.array(True)), [np.float32([low, 2])])


def test_a_branch_can_be_swapped_for_a_proto():
    g = gb.GraphBuilder(parse(NESTED))
    g.update_node(g.nodes[1], then_branch=onnx.parser.parse_graph("a () => (float[2] u) { u = Abs(x) }"))
    assert_close(run(g, x=X, c=np.array(True)), [abs(X)])


def test_a_value_of_the_wrong_kind_changes_no_node():
    g = gb.GraphBuilder(parse(NESTED))
    before = snapshot(g)
    with pytest.raises(TypeError, match="'alpha' must be a float"):
        g.update_attribute(g.np(), recursive=True, alpha="steep")
    assert snapshot(g) == before


def test_an_attribute_of_the_wrong_kind_can_be_mended():
    g = gb.GraphBuilder(parse("(float[2] x) => (float[2] y) { y = LeakyRelu<alpha = 1>(x) }"))
    g.update_node(g.nodes[0], alpha=0.5)
    assert_close(run(g, x=X), [np.float32([-0.5, 2])])


def test_building_goes_on_with_the_type_that_an_update_gives():
    g = gb.GraphBuilder(18)
    cast = g.op.Cast(g.make_tensor_input("x", np.float32, (2,)), to=np.float64)
    g.update_node(g.nodes[-1], to=onnx.TensorProto.INT64)
    g.make_tensor_output(g.op.Mod(cast, 2))
    assert_close(run(g, x=X), [np.array([1, 0])])


def test_an_update_is_not_validated():
    g = gb.GraphBuilder(18)
    g.make_tensor_output(g.op.Transpose(g.make_tensor_input("x", np.float32, (2, 3))), np.float32)
    g.update_attribute(g.np(0), perm=[0, 0, 0], unheard_of=[b"a"])
    assert [each.name for each in g.to_onnx().graph.node[0].attribute] == ["perm", "unheard_of"]
