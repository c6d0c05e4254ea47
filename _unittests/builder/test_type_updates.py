import numpy as np
import pytest
from oracle import assert_close, parse, run

import graph_builder as gb
from graph_builder.ir import Node, TensorType

X = np.linspace(-2, 2, 6, dtype=np.float32).reshape(3, 2)
DECLARED = """(float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, 0, 0, 1}, float[N, 2] a, float[N, 2] b> {
    a = MatMul(x, w)  b = Relu(a)  y = Neg(b)
}"""


def built():
    g = gb.GraphBuilder(18)
    a = gb.op.MatMul(g.input("x", np.float32, ("N", 2)), g.constant(np.eye(2, dtype=np.float32), "w"), outputs="a")
    g.output(-gb.op.Relu(a, outputs="b"), "y")
    return g


@pytest.fixture(params=[built, lambda: gb.load(parse(DECLARED))], ids=["built", "loaded"])
def g(request):
    return request.param()


def exported_shape(g, name):
    graph = g.to_onnx().graph
    (info,) = (info for info in (*graph.input, *graph.value_info, *graph.output) if info.name == name)
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


@pytest.mark.parametrize("name", "ay")
def test_declarations_follow_a_node_that_is_inserted(g, name):
    value = g.graph.value(name)
    (twice := Node("Concat", [value, value], {"axis": 0})).insert_after(value.producer)
    value.replace_all_uses_with(twice.outputs[0])
    assert exported_shape(g, "y") == ["2*N", 2]
    assert_close(run(g, x=X), [-np.maximum(np.vstack([X, X]), 0)])


def test_types_follow_a_change_of_op_type(g):
    g.graph.value("b").producer.op_type = "Transpose"
    assert exported_shape(g, "b") == [2, "N"]
    assert_close(run(g, x=X), [-X.T])


def test_examples_follow_a_change_of_op_type():
    g = gb.GraphBuilder(18)
    y = -g.input("x", np.float32, ("N", 2), example=X)
    assert_close(y.example, -X)
    g.graph.value(y.name).producer.op_type = "Abs"
    assert_close(y.example, np.abs(X))


def test_types_follow_a_new_tensor(g):
    g.graph.value("w").tensor = w = np.ones((2, 5), np.float32)
    assert g.get_shape("y") == ("N", 5)
    assert_close(run(g, x=X), [-np.maximum(X @ w, 0)])


def test_setting_the_type_of_an_input_declares_it(g):
    g.graph.inputs[0].type = TensorType("float32", ("batch", 2))
    assert [exported_shape(g, name) for name in "xby"] == [["batch", 2]] * 3


def test_the_type_that_is_set_on_a_custom_op_lasts(g):
    node = Node("Gelu", [g.graph.value("y")], domain="com.microsoft", outputs=["c"])
    node.outputs[0].type = TensorType("float32", ("N", 2))
    g.graph.append(node)
    g.output(g.var("c").T, "z")
    assert exported_shape(g, "z") == [2, "N"]


def test_a_type_that_inference_disproves_is_not_exported(g):
    g.graph.value("b").type = TensorType("float32", ("N", 7))
    assert exported_shape(g, "b") == ["N", 2]


def test_only_a_type_can_be_set_as_one(g):
    with pytest.raises(gb.DTypeError, match="TensorType"):
        g.graph.value("b").type = np.float32


@pytest.mark.parametrize("step", ["optimize", "constant_folding"])
def test_declarations_follow_an_edit_that_passes_come_after(g, step):
    g.optimization_options = gb.OptimizationOptions.full()
    g.graph.value("b").producer.op_type = "Transpose"
    getattr(g, step)()
    assert exported_shape(g, "y") == [2, "N"]


def test_an_output_without_a_type_names_the_node_that_an_edit_broke():
    g = built()
    g.graph.value("w").tensor = np.ones((3, 3), np.float32)
    with pytest.raises(gb.ShapeError, match=r"'y' has no type, because node 'a' \(MatMul\)"):
        g.to_onnx()
