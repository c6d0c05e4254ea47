import copy
import operator
import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from oracle import assert_close, assert_consistent, op_types, parse, run, snapshot

import graph_builder as gb

F = TensorProto.FLOAT
X = np.array([-1, 2], np.float32)
CHAIN = "(float[2] x) => (float[2] y) { a = Abs(x)  b = Identity(a)  y = Neg(b) }"
CHANGES = [
    lambda nodes, new, i, j: nodes.append(new),
    lambda nodes, new, i, j: nodes.insert(i, new),
    lambda nodes, new, i, j: nodes.insert(i, nodes.pop(j)),
    lambda nodes, new, i, j: nodes.remove(nodes[i]),
    lambda nodes, new, i, j: nodes.index(copy.deepcopy(nodes[i])),
    lambda nodes, new, i, j: (nodes[i:j], nodes[j::-7], new in nodes, nodes[i] in nodes),
    lambda nodes, new, i, j: operator.setitem(nodes, i, new),
    lambda nodes, new, i, j: operator.setitem(nodes, slice(i, i + 2), nodes[i : i + 2][::-1]),
    lambda nodes, new, i, j: operator.delitem(nodes, slice(i, None, 90)),
    lambda nodes, new, i, j: setattr(nodes[i], "doc_string", str(j)),
    lambda nodes, new, i, j: operator.setitem(nodes[i].input, 0, nodes[j].output[0]),
    lambda nodes, new, i, j: nodes.extend(helper.make_node("Abs", ["x"], [f"{new.output[0]}_{k}"]) for k in range(3)),
]


def outcome(change, *args):
    try:
        return change(*args)
    except IndexError:
        return IndexError


def load(text=CHAIN):
    return gb.GraphBuilder(parse(text))


def test_any_changes_to_the_nodes_come_out_as_on_a_list():
    rng, g, plain = random.Random(0), gb.GraphBuilder(18), []
    name = g.make_tensor_input("x", F, (2,))
    for i in range(200):
        plain.append(helper.make_node("Neg", [name], [f"v{i}"]))
        name = g.make_node("Neg", [name], [f"v{i}"])
    for step in range(400):
        change, i, j = rng.choice(CHANGES), rng.randrange(-210, 210), rng.randrange(-210, 210)
        new = helper.make_node("Exp", [f"v{rng.randrange(200)}"], [f"new{step}"])
        assert outcome(change, g.nodes, copy.deepcopy(new), i, j) == outcome(change, plain, new, i, j)
        if step % 40 == 39:
            g.to_text()
            assert g.nodes == plain
            assert [(n.inputs[0].name, n.outputs[0].name, n.doc_string) for n in g.graph] == [
                (n.input[0], n.output[0], n.doc_string) for n in plain
            ]
            assert_consistent(g.graph)


def test_a_proto_is_lent_once_and_follows_the_graph():
    g = load()
    last = g.nodes[-1]
    assert isinstance(last, onnx.NodeProto) and g.nodes[2] is last
    g.optimize()
    assert list(last.input) == ["a"] and g.nodes[1] is last
    last.op_type = "Exp"
    assert op_types(g) == ["Abs", "Exp"]


def test_a_proto_and_its_node_may_both_change():
    g = gb.GraphBuilder(18)
    y = gb.op.Neg(g.input("x", F, (2,)))
    proto = g.nodes[-1]
    g.output(y, "y")
    proto.op_type = "Abs"
    assert_close(run(g, x=X), [abs(X)])
    assert list(proto.output) == ["y"]


def test_reading_changes_nothing_and_editing_spares_the_loaded_model():
    model = parse(CHAIN)
    before, g = model.SerializeToString(), gb.GraphBuilder(model)
    assert (g.nodes, g.inputs, g.outputs) == tuple(map(list, (model.graph.node, model.graph.input, model.graph.output)))
    assert snapshot(g) == before
    g.nodes[0].op_type, g.inputs[0].doc_string, g.outputs[0].doc_string = "Exp", "in", "out"
    graph = g.to_onnx().graph
    assert (graph.node[0].op_type, graph.input[0].doc_string, graph.output[0].doc_string) == ("Exp", "in", "out")
    assert not graph.value_info
    assert model.SerializeToString() == before


def test_protos_from_another_model_are_live_and_never_written_to():
    model, g = parse(CHAIN), gb.GraphBuilder(18)
    g.outputs += model.graph.output
    g.nodes += model.graph.node
    g.inputs += model.graph.input
    model.graph.node[0].op_type = "Exp"
    before = model.SerializeToString()
    g.optimize()
    assert list(g.nodes[-1].input) == ["a"] and model.SerializeToString() == before
    assert_close(run(g, x=X), [-np.exp(X)])


def test_an_appended_proto_is_typed_at_once_and_its_domain_imported():
    g = load()
    g.nodes.append(helper.make_node("Concat", ["x", "y"], ["both"], axis=0))
    g.nodes.append(helper.make_node("Binarizer", ["both"], ["z"], domain="ai.onnx.ml"))
    assert g.get_shape("both") == (4,)
    g.outputs[0] = helper.make_tensor_value_info("z", F, None)
    assert_close(run(g, x=X), [np.float32([0, 1, 0, 0])])


def test_vars_outlive_a_swap_an_edit_and_an_assignment():
    g = gb.GraphBuilder(18)
    x = g.input("x", F, (2,))
    a, b = gb.op.Abs(x), gb.op.Neg(x)
    g.nodes[0], g.nodes[1] = g.nodes[1], g.nodes[0]
    g.nodes[0].op_type = "Exp"
    g.nodes = copy.deepcopy(g.nodes)
    g.output(a + b, "y")
    assert op_types(g) == ["Exp", "Abs", "Add"]
    assert_close(run(g, x=X), [np.exp(X) + abs(X)])


def test_editing_the_node_of_an_output_keeps_its_inferred_shape():
    g = gb.GraphBuilder(18)
    g.make_tensor_output(g.op.Abs(g.make_tensor_input("x", F, (2,))), F, None)
    g.nodes[0].op_type = "Neg"
    assert_close(run(g, x=X), [-X])


def test_an_edit_inside_a_lent_subgraph_is_read_back():
    g = load("""(float[2] x, bool c) => (float[2] y) {
        y = If(c) <then_branch = t () => (float[2] u) { u = Neg(x) }, else_branch = e () => (float[2] v) { v = Exp(x) }>
    }""")
    inner = g.nodes[0].attribute[0].g.node[0]
    for op_type, expected in [("Abs", abs(X)), ("Relu", X.clip(0))]:
        inner.op_type = op_type
        assert_close(run(g, x=X, c=np.array(True)), [expected])
    g.rename("x", "z")
    assert g.nodes[0].attribute[0].g.node[0].input == ["z"]


def test_value_info_follows_an_edit():
    g = load("(float[N, M] x) => (float[A, B] y) <float[M, N] t> { t = Transpose<perm = [1, 0]>(x)  y = Neg(t) }")
    g.update_node(g.nodes[0], perm=[0, 1])
    (info,) = g.to_onnx().graph.value_info
    assert [dim.dim_param for dim in info.type.tensor_type.shape.dim] == ["N", "M"]


def test_removing_a_node_leaves_its_readers_waiting():
    g = load()
    del g.nodes[0]
    with pytest.raises(gb.OrderError, match="'a'"):
        g.check_order()
    g.inputs.insert(0, helper.make_tensor_value_info("a", F, [2]))
    g.inputs.pop()
    assert g.input_names == ["a"]
    assert_close(run(g, a=X), [-X])


def test_an_input_is_renamed_and_retyped_in_place():
    g = load()
    g.inputs[0].name = g.nodes[0].input[0] = "z"
    g.inputs[0].type.tensor_type.elem_type = TensorProto.DOUBLE
    assert_close(run(g, z=X.astype(float)), [-abs(X).astype(float)])


def test_inputs_and_outputs_can_be_reordered():
    g = load("(float[2] a, float[2] b) => (float[2] y, float[2] z) <float[2] b = {1, 1}> { y = Sub(a, b)  z = Abs(a) }")
    g.inputs.reverse()
    g.outputs.sort(key=lambda info: info.name, reverse=True)
    assert g.input_names == ["b", "a"]
    assert_close(run(g, a=X), [abs(X), X - 1])


def test_the_lists_make_a_graph_with_onnxs_helper():
    g = load()
    assert helper.make_graph(g.nodes, "g", g.inputs, g.outputs) == parse(CHAIN).graph


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda g: g.nodes.extend([helper.make_node("Abs", ["x"], ["t"]), "Neg"]), ValueError),
        (lambda g: g.outputs.append("a"), ValueError),
        (lambda g: operator.setitem(g.inputs, 0, g.nodes[0]), ValueError),
        (lambda g: g.nodes.remove(onnx.NodeProto()), ValueError),
        (lambda g: g.nodes.pop(3), IndexError),
    ],
)
def test_a_refused_change_leaves_the_builder_as_it_was(change, error):
    g = load()
    before = snapshot(g)
    with pytest.raises(error):
        change(g)
    assert snapshot(g) == before


def test_a_list_that_was_assigned_over_keeps_its_items():
    g = load()
    outputs, g.outputs = g.outputs, [helper.make_tensor_value_info("a", F, None)]
    assert op_types(g) == ["Abs"]
    g.outputs = outputs
    outputs.clear()
    assert op_types(g) == ["Abs", "Neg"]
