import numpy as np
import onnx
from oracle import op_types
from rewriting import model_of, optimized

X = "float[N] x"


def test_equal_nodes_are_computed_once():
    body = "a = Add(x, two)  b = Add(two, x)  c = Elu(a)  d = Elu <alpha = 1.0> (b)  y = Sub(c, d)"
    assert op_types(optimized(model_of(X, body))[0]).count("Add") == 1


def test_operands_in_another_order_are_another_node():
    body = "a = Sub(x, two)  b = Sub(two, x)  y = Div(a, b)"
    assert op_types(optimized(model_of(X, body))[0]) == ["Sub", "Sub", "Div"]


def test_two_equal_outputs_keep_their_names():
    assert len(optimized(model_of(X, "y = Exp(x)  z = Exp(x)"))[0].graph.node) == 2


def test_a_branch_reads_what_was_computed_outside_but_not_what_its_sibling_did():
    branch = "b () => (float[N] r) { e = Exp(x)  s = Sin(x)  r = Add(e, s) }"
    body = f"z = Exp(x)  y = If(c) <then_branch = {branch}, else_branch = {branch}>"
    result, _ = optimized(model_of(X + ", bool c", body))
    assert [[node.op_type for node in each.g.node] for each in result.graph.node[1].attribute] == [["Sin", "Add"]] * 2


def test_large_weights_are_shared_only_if_all_their_numbers_are_equal():
    model = model_of("float[600] x", "a = Sub(x, w600_a)  b = Div(a, w600_b)  y = Sub(b, w600_c)")
    same, other = np.ones(600, np.float32), np.ones(600, np.float32)
    other[401] = 2
    for tensor, array in zip(model.graph.initializer, (same * 3, same * 3, other * 3), strict=True):
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    assert [tensor.name for tensor in optimized(model)[0].graph.initializer] == ["w600_a", "w600_c"]
