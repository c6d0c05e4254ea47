import onnx
from oracle import parse

import graph_builder as gb
from graph_builder.ir import Graph, Node, RecursiveGraphIterator


def nested():
    def graph(name, *nodes):
        return Graph(nodes=[Node(node, []) if isinstance(node, str) else node for node in nodes], name=name)

    choice = Node("I", [], {"then": graph("then", "c", "d"), "else": graph("else", "e")})
    switch = Node("S", [], {"cases": [graph("first", choice), graph("empty"), graph("last", "f")], "alpha": 1})
    return graph("root", "a", switch, "b")


def spelled(nodes):
    return "".join(node.op_type for node in nodes)


def test_each_node_comes_before_the_nodes_of_its_subgraphs():
    walk = RecursiveGraphIterator(nested())
    assert spelled(walk) == spelled(walk) == "aSIcdefb"
    assert spelled([next(walk), next(walk)]) == "aS"


def test_in_reverse_nodes_and_lists_of_graphs_go_backwards():
    backwards = RecursiveGraphIterator(nested(), reverse=True)
    assert spelled(backwards) == spelled(reversed(RecursiveGraphIterator(nested()))) == "bSfIdcea"
    assert spelled(reversed(backwards)) == "aSIcdefb"


def test_the_handlers_see_each_graph_once_around_its_nodes():
    events = []
    for node in RecursiveGraphIterator(
        nested(),
        enter_graph_handler=lambda graph: events.append(f"<{graph.name}"),
        exit_graph_handler=lambda graph: events.append(f"{graph.name}>"),
        recursive=lambda node: node.op_type != "I",
    ):
        events.append(node.op_type)
    assert " ".join(events) == "<root a S <first I first> <empty empty> <last f last> b root>"


def test_the_subgraphs_of_a_node_destroyed_on_the_way_are_skipped():
    seen = []
    for node in RecursiveGraphIterator(nested()):
        seen.append(node)
        if node.op_type == "I":
            node.destroy()
    assert spelled(seen) == "aSIfb"


def test_it_walks_a_function():
    function = onnx.parser.parse_function("""<domain: "local", opset_import: ["": 18]> F (x, c) => (y) {
        y = If(c) <then_branch = t () => (u) { u = Neg(x) }, else_branch = e () => (v) { v = Exp(x) }>
    }""")
    model = parse("(float x, bool c) => (float y) { y = local.F(x, c) }")
    model.functions.append(function)
    for builder in (gb.GraphBuilder(function), gb.GraphBuilder(model).functions_["local", "F"]):
        assert spelled(RecursiveGraphIterator(builder.graph)) == "IfNegExp"
