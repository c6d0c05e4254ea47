import pytest

from graph_builder.ir import Graph, Node, Value


def graph_of(op_types):
    return Graph(nodes=[Node(op_type, []) for op_type in op_types])


def spelled(nodes):
    return "".join(node.op_type for node in nodes)


def test_a_graph_is_a_sequence_of_nodes():
    graph = graph_of("ABC")
    assert (spelled(graph), spelled(reversed(graph)), len(graph)) == ("ABC", "CBA", 3)
    assert next(iter(graph)) in graph and Node("A", []) not in graph


@pytest.mark.parametrize(("order", "expected"), [(iter, "ADE"), (reversed, "EDA")])
def test_destroying_the_current_node_and_the_next_does_not_derail_iteration(order, expected):
    graph, seen = graph_of("ABCDE"), []
    for node in order(graph):
        seen.append(node)
        for each in [each for each in graph if each is node or each.op_type in "BC"]:
            each.destroy()
    assert (spelled(seen), len(graph)) == (expected, 0)


def test_iteration_visits_what_is_inserted_ahead_and_not_what_is_inserted_behind():
    graph, seen = graph_of("AB"), []
    for node in graph:
        seen.append(node)
        if node.op_type == "A":
            Node("x", []).insert_before(node)
            Node("y", []).insert_after(node)
            node.destroy()
    assert (spelled(seen), spelled(graph)) == ("AyB", "xyB")


def test_iteration_goes_on_from_where_a_moved_node_was():
    graph, seen = graph_of("ABC"), []
    for node in graph:
        seen.append(node)
        node.move_before(next(iter(graph)))
    assert (spelled(seen), spelled(graph)) == ("ABC", "CBA")


def test_unnamed_values_get_names_of_their_own():
    graph = Graph([Value("abs_1")], nodes=[Node("Abs", [], outputs=2), Node("Abs", [])])
    assert len(graph.names) == 4
    graph.check_order()


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(ValueError, match=r"'weigth'.*'weight'"):
        Graph([Value("weight")]).value("weigth")


def test_the_classes_have_slots_and_compare_by_identity():
    for make in (Graph, Value, lambda: Node("Abs", [])):
        assert not hasattr(make(), "__dict__")
        assert len({make(), make()}) == 2
