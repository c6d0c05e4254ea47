"""Loaded nodes with equal attributes share them, and nothing that users do may show it."""

import numpy as np
import onnx.parser
import pytest
from onnx import helper, numpy_helper
from oracle import run

import graph_builder as gb

HEADER = '<ir_version: 10, opset_import: ["": 18]> '


def twins(first, second):
    nodes = [
        helper.make_node("Constant", [], [name], **given) for name, given in zip("ab", (first, second), strict=True)
    ]
    outputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, []) for name in "ab"]
    graph = helper.make_graph(nodes, "g", [], outputs)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def tensor(number):
    return {"value": numpy_helper.from_array(np.float32(number))}


@pytest.mark.parametrize("spelled", [tensor, lambda number: {"value_float": number}])
@pytest.mark.parametrize("numbers", [(0.0, -0.0), (1.0, 1.0), (np.nan, np.nan)])
def test_constants_keep_their_bits_and_their_names(spelled, numbers):
    model = twins(*map(spelled, numbers))
    assert gb.load(model).to_onnx() == model
    result = gb.optimize(model)
    assert [each.name for each in result.graph.output] == ["a", "b"]
    assert np.array(run(result)).tobytes() == np.array(numbers, np.float32).tobytes()


def test_a_doc_string_stays_with_its_own_attribute():
    model = twins(tensor(1), tensor(1))
    model.graph.node[1].attribute[0].doc_string = "the second"
    assert gb.load(model).to_onnx() == model


def test_an_edit_of_one_node_leaves_its_twin_alone():
    text = "g (float[N] x) => (float[N] a, float[N] b) { a = Elu <alpha = 2.0> (x)  b = Elu <alpha = 2.0> (x) }"
    g = gb.load(onnx.parser.parse_model(HEADER + text))
    g.var("a").value.producer.attributes["alpha"] = 3.0
    assert [node.attribute[0].f for node in g.to_onnx().graph.node] == [3.0, 2.0]


def test_an_edit_of_the_proto_does_not_reach_a_twin():
    model = twins(tensor(1), tensor(1))
    g = gb.load(model)
    model.graph.node[0].attribute[0].t.raw_data = np.float32(5).tobytes()
    assert numpy_helper.to_array(g.to_onnx().graph.node[1].attribute[0].t) == 1
