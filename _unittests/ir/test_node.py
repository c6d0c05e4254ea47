import copy
import random
from itertools import pairwise

import numpy as np
import onnx
import pytest
from oracle import assert_consistent, op_types, parse, run

import graph_builder as gb
from graph_builder.ir import AttributeRef, Graph, Node, Value
from graph_builder.serde.writer import Writer

CHAIN = "(float[2] x) => (float[2] y) { a = Abs(x)  b = Neg(a)  y = Exp(b) }"
BRANCHES = """(float[2] x, bool c) => (float[2] y) {
    a = Abs(x)
    b = Neg(x)
    y = If(c) <then_branch = t () => (float[2] u) { u = Relu(a) }, else_branch = e () => (float[2] v) { v = Exp(b) }>
}"""
X = np.array([-1, 2], np.float32)


def load(text):
    g = gb.GraphBuilder(parse(text))
    return g, g.graph, *g.graph


def test_a_new_node_reads_its_inputs_and_is_in_no_graph():
    x = Value("x")
    node = Node("Clip", [x, None, x], outputs=2, domain="my", name="clip")
    assert (node.op_type, node.domain, node.name, node.graph) == ("Clip", "my", "clip", None)
    assert list(x.uses) == [(node, 0), (node, 2)]
    assert [(value.producer, value.graph) for value in node.outputs] == [(node, None)] * 2


@pytest.mark.parametrize(
    "make",
    [
        lambda x: Node("Abs", [x, "name"]),
        lambda x: Node("Abs", x),
        lambda x: Node(None, [x]),
        lambda x: Node("Abs", [x], outputs=-1),
        lambda x: Node("Abs", [x], outputs=[1]),
        lambda x: Node("Abs", [x], ["alpha"]),
        lambda x: Node("Abs", [x], {"alpha": 2**63}),
        lambda x: Node("Abs", [x], {"alpha": object()}),
        lambda x: Node("Abs", [x], {"alpha": [1, "a"]}),
    ],
)
def test_a_refused_node_leaves_no_use(make):
    x = Value("x")
    with pytest.raises(gb.GraphBuilderError):
        make(x)
    assert not x.uses


def test_inserting_and_moving_place_the_node_that_is_asked():
    _, graph, a, b, y = load(CHAIN)
    first, second = Node("Sin", a.inputs), Node("Cos", a.inputs)
    first.insert_before(a)
    second.insert_after(b)
    assert list(graph) == [first, a, b, second, y]
    first.move_after(y)
    second.move_before(a)
    b.move_after(b)
    assert list(graph) == [second, a, b, y, first]
    assert_consistent(graph)


def test_a_node_is_inserted_once_and_only_beside_a_placed_node():
    _, graph, a, b, y = load(CHAIN)
    with pytest.raises(ValueError, match="move_before"):
        a.insert_after(b)
    with pytest.raises(ValueError, match="in no graph"):
        a.move_after(Node("Abs", []))
    assert list(graph) == [a, b, y]


def test_a_node_moves_into_a_branch_with_its_outputs():
    g, graph, a, _, choice = load(BRANCHES)
    branch = choice.attributes["then_branch"]
    a.move_before(next(iter(branch)))
    assert a.graph is a.outputs[0].graph is branch
    assert_consistent(graph)
    np.testing.assert_array_equal(run(g, x=X, c=np.array(True))[0], np.abs(X))


def test_a_made_up_name_gives_way_when_its_node_moves():
    here, there = (Graph(nodes=[Node("RandomNormal", [])]) for _ in range(2))
    next(iter(there)).move_after(next(iter(here)))
    here.check_order()
    assert (len(here), len(there)) == (2, 0)


def test_a_node_cannot_enter_its_own_subgraph():
    _, _, a, _, choice = load(BRANCHES)
    inner = Node("Abs", [])
    a.attributes["body"] = Graph(nodes=[inner])
    with pytest.raises(ValueError, match="own subgraph"):
        a.move_before(inner)
    with pytest.raises(ValueError, match="inside of"):
        choice.attributes["then_branch"] = choice.graph


@pytest.mark.parametrize("crowded", [False, True])
def test_is_before_follows_any_moves(crowded):
    rng, nodes = random.Random(0), [Node("Abs", []) for _ in range(40)]
    graph = Graph(nodes=nodes)
    for _ in range(2000):
        node, anchor = rng.choice(nodes), nodes[7] if crowded else rng.choice(nodes)
        rng.choice([node.move_before, node.move_after])(anchor)
        order = list(graph)
        assert all(a.is_before(b) and not b.is_before(a) for a, b in pairwise(order))


@pytest.mark.parametrize("asks_for_a_list", [False, True])
def test_the_first_question_about_order_may_follow_any_moves(asks_for_a_list):
    rng, nodes = random.Random(0), [Node("Abs", []) for _ in range(40)]
    graph = Graph(nodes=nodes)
    for _ in range(2):
        for _ in range(100):
            rng.choice(nodes).move_before(rng.choice(nodes))
        graph.append(Node("Abs", []))
        order = list(graph)
        if asks_for_a_list:
            assert graph.in_order(rng.sample(order, len(order))) == order
        assert all(a.is_before(b) and not b.is_before(a) for a, b in pairwise(order))


def test_a_node_in_a_subgraph_stands_where_its_holder_does():
    _, _, a, _, choice = load(BRANCHES)
    (inner,) = choice.attributes["else_branch"]
    assert a.is_before(inner) and not inner.is_before(a) and not a.is_before(a)
    with pytest.raises(ValueError, match="not in the same graph"):
        a.is_before(Node("Abs", []))


def test_changing_inputs_renumbers_the_uses():
    x, y, z = map(Value, "xyz")
    node = Node("Sum", [x, y, x])
    node.add_input(z)
    node.remove_input(0)
    assert (list(x.uses), list(y.uses), list(z.uses)) == ([(node, 1)], [(node, 0)], [(node, 2)])
    node.replace_input(-1, x)
    node.replace_input_with(x, y)
    node.replace_input(0, None)
    assert node.inputs == (None, y, y)
    assert not x.uses and not z.uses and set(y.uses) == {(node, 1), (node, 2)}
    with pytest.raises(IndexError, match="no input 3"):
        node.remove_input(3)


def test_outputs_come_and_go():
    _, graph, a, _, _ = load(CHAIN)
    extra = a.add_output()
    assert extra.producer is a and graph.value(extra.name) is extra
    a.erase_output(1)
    assert (extra.producer, extra.graph, len(a.outputs)) == (None, None, 1)
    assert_consistent(graph)


@pytest.mark.parametrize("index", range(3))
def test_what_is_used_cannot_be_erased_or_destroyed(index):
    _, graph, *nodes = load(BRANCHES)
    for remove in (nodes[index].destroy, lambda: nodes[index].erase_output(0)):
        with pytest.raises(ValueError, match="still has uses"):
            remove()
    assert list(graph) == nodes
    assert_consistent(graph)


def test_destroying_a_node_ends_the_reads_of_its_subgraphs():
    _, graph, a, b, choice = load(BRANCHES)
    graph.outputs[:] = a.outputs
    choice.destroy()
    b.destroy()
    assert (choice.graph, choice.outputs[0].graph) == (None, None)
    assert not a.outputs[0].uses
    assert_consistent(graph)


def test_a_subgraph_reads_outer_values_only_while_it_is_held():
    g, graph, a, _, choice = load(BRANCHES)
    then = choice.attributes["then_branch"]
    choice.attributes["then_branch"] = choice.attributes["else_branch"]
    assert not a.outputs[0].uses
    choice.attributes["else_branch"] = then
    assert_consistent(graph)
    np.testing.assert_array_equal(run(g, x=X, c=np.array(False))[0], np.abs(X))


def test_a_node_made_from_anothers_attributes_outlives_it():
    g, graph, _, _, old = load(BRANCHES)
    new = Node("If", old.inputs, old.attributes)
    new.insert_before(old)
    old.outputs[0].replace_all_uses_with(new.outputs[0])
    old.destroy()
    assert_consistent(graph)
    np.testing.assert_array_equal(run(g, x=X, c=np.array(True))[0], np.abs(X))


def test_nodes_that_were_written_alike_change_apart():
    g = gb.GraphBuilder(18)
    x = g.input("x", np.float32, (2,))
    for _ in range(3):
        gb.op.Elu(x, alpha=0.5)
    first, second, third = g.graph
    second.attributes["alpha"] = 2.0
    del third.attributes["alpha"]
    assert [dict(node.attributes) for node in (first, second, third)] == [{"alpha": 0.5}, {"alpha": 2.0}, {}]


def test_every_kind_of_attribute_is_exported_and_its_domain_imported():
    g, graph, a, _, _ = load(CHAIN)
    tensor, type_ = np.arange(2), onnx.helper.make_tensor_type_proto(1, [2])
    parts = [onnx.numpy_helper.from_array(each) for each in (X, tensor)]
    sparse = onnx.helper.make_sparse_tensor(*parts, [4])
    single = {"INT": 1, "FLOAT": 0.5, "STRING": "é", "TENSOR": tensor, "SPARSE_TENSOR": sparse, "TYPE_PROTO": type_}
    attributes = single | {f"{kind}S": [value] for kind, value in single.items()}
    attributes |= {"GRAPH": Graph(), "GRAPHS": [Graph(), Graph()]}
    graph.append(Node("Custom", a.outputs, attributes, domain="my"))
    model = g.to_onnx(optimize=False)
    kinds = {each.name: each.AttributeType.Name(each.type) for each in model.graph.node[-1].attribute}
    assert kinds == {kind: kind for kind in attributes}
    onnx.checker.check_model(model)


def test_an_empty_list_and_a_reference_survive_copying():
    node = Node("Op", [], {"axes": [], "alpha": AttributeRef("slope", onnx.AttributeProto.FLOAT)})
    copied = copy.deepcopy(dict(node.attributes))
    assert copied == dict(node.attributes) and copied["axes"].kind == onnx.AttributeProto.INTS


def test_an_inserted_node_is_typed_and_exported_with_its_annotations():
    g, _, a, b, _ = load(CHAIN)
    node = Node("Sqrt", a.outputs, name="root")
    node.doc_string, node.metadata["why"] = "doc", "test"
    node.insert_after(a)
    b.replace_input(0, node.outputs[0])
    assert g.get_shape(node.outputs[0].name) == (2,)
    assert op_types(g) == ["Abs", "Sqrt", "Neg", "Exp"]
    proto = g.to_onnx().graph.node[1]
    assert (proto.name, proto.doc_string, proto.metadata_props[0].value) == ("root", "doc", "test")


def test_numbers_take_the_kind_that_the_operator_asks_for():
    node = Node("RNN", [], {"clip": 1, "activation_alpha": [1], "activations": [], "hidden_size": np.int32(2)})
    kinds = [attribute.type for attribute in Writer().node(onnx.NodeProto(), node).attribute]
    assert list(map(onnx.AttributeProto.AttributeType.Name, kinds)) == ["FLOAT", "FLOATS", "STRINGS", "INT"]


@pytest.mark.parametrize("count", range(1, 9))
def test_uses_keep_their_order_however_many_there_are(count):
    x = Value("x")
    nodes = [Node("Abs", [x]) for _ in range(count)]
    nodes.pop(count // 2).destroy()
    nodes.append(Node("Neg", [x]))
    assert list(x.uses) == [(node, 0) for node in nodes]
