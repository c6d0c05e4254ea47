import copy

import pytest
from oracle import VALID, assert_consistent, parse, read_case

import graph_builder as gb
from graph_builder.ir import RecursiveGraphIterator, Value, extract
from graph_builder.serde.writer import Writer

MODEL = """(float[2] x, float[2] z, bool c) => (float[2] y) <float[2] w = {1, 2}, float[2] k = {3, 4}> {
    a = Add(x, k)
    b = Neg(z)
    m = Mul(a, b)
    y = If(c) <then_branch = t () => (float[2] u) { u = Add(m, w) }, else_branch = e () => (float[2] v) { v = Exp(a) }>
}"""


def graph_of(text=MODEL):
    return gb.GraphBuilder(parse(text)).graph


def objects(graph):
    nodes = list(RecursiveGraphIterator(graph))
    values = {value for node in nodes for value in (*node.inputs, *node.outputs) if value}
    return {*nodes, *values, *graph.inputs, *graph.outputs, *graph.initializers.values()}


def names(values):
    return [value.name for value in values]


@pytest.mark.parametrize("path", VALID, ids=lambda path: path.stem)
def test_a_clone_is_equal_and_shares_no_node_or_value(path):
    proto = read_case(path)
    graph = gb.GraphBuilder(proto).graph
    clone = graph.clone()
    assert Writer().graph(type(proto.graph)(), clone) == proto.graph
    assert objects(clone).isdisjoint(objects(graph))
    assert_consistent(clone)
    assert_consistent(graph)


def test_a_clone_shares_weights_and_not_annotations():
    graph = graph_of()
    next(iter(graph)).metadata["key"] = "old"
    clone = copy.deepcopy(graph)
    next(iter(clone)).metadata["key"] = "new"
    assert next(iter(graph)).metadata == {"key": "old"}
    assert clone.initializers["w"].tensor is graph.initializers["w"].tensor


def test_a_graph_that_is_out_of_order_can_be_cloned_and_then_sorted():
    graph = graph_of("(float[2] x) => (float[2] y) { y = Neg(t)  t = Abs(x) }")
    clone = graph.clone()
    clone.sort()
    assert [[node.op_type for node in each] for each in (graph, clone)] == [["Neg", "Abs"], ["Abs", "Neg"]]


def test_a_cut_takes_the_nodes_in_order_and_the_weights_that_subgraphs_read():
    graph = graph_of()
    cut = extract(graph, ["c", graph.value("a"), "z"], ["y", "b"])
    assert [node.op_type for node in cut] == ["Neg", "Mul", "If"]
    assert (names(cut.inputs), names(cut.outputs), list(cut.initializers)) == (["c", "a", "z"], ["y", "b"], ["w"])
    assert cut.value("a").type is graph.value("a").type and cut.value("a").producer is None
    assert objects(cut).isdisjoint(objects(graph))
    cut.check_order()
    assert_consistent(cut)
    assert_consistent(graph)


def test_a_cut_may_feed_a_weight_or_pass_a_value_through():
    cut = extract(graph_of(), ["x", "k", "b"], ["a", "b"])
    assert (names(cut.inputs), list(cut.initializers), len(cut)) == (["x", "k", "b"], [], 1)
    cut.check_order()


def test_a_cut_may_feed_one_output_of_a_node_that_it_needs():
    graph = graph_of("(float[4] x) => (float[2] y) { a, b = Split<num_outputs = 2>(x)  y = Add(a, b) }")
    cut = extract(graph, ["x", "a"], ["y"])
    assert [value.is_graph_input() for value in cut.value("y").producer.inputs] == [True, False]
    cut.check_order()
    assert_consistent(cut)


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        (["x"], ["nowhere"], "'nowhere'"),
        (["u"], ["y"], "'u'"),
        ([Value("stranger")], ["a"], "'stranger'"),
        (["m"], ["y"], "'c'"),
        (["m", "c"], ["y"], "unbounded.*'x'"),
        (["x"], [], "at least one output"),
    ],
)
def test_a_bad_cut_names_the_cause(inputs, outputs, message):
    with pytest.raises(ValueError, match=message):
        extract(graph_of(), inputs, outputs)


def test_a_cut_of_a_subgraph_is_unbounded_by_what_it_captures():
    branch = graph_of().value("y").producer.attributes["then_branch"]
    with pytest.raises(ValueError, match=r"unbounded.*'m'"):
        extract(branch, [], ["u"])
