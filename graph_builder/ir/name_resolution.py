"""Resolves names to values, for graphs that are read from protos or built by name.

A name may be read before it is defined. Such a forward reference gets a placeholder value, which the definition later
adopts.
"""

from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.value import OMITTED, Value


def find(graph: Graph | None, name: str) -> Value | None:
    """The value that a name means so far, in a graph or in those around it."""
    while graph is not None:
        value = graph.names.get(name)
        if value is not None:
            return value
        graph = graph.outer
    return None


def refer(graph: Graph, name: str) -> Value:
    """The value that a use of a name refers to, which may be a new forward reference."""
    return find(graph, name) or graph.forward_refs.setdefault(name, Value(name))


def define(graph: Graph, name: str) -> Value:
    """The value for a definition of a name, adopting any forward reference. The empty name is an omitted output."""
    value = graph.forward_refs.pop(name, None) or Value(name)
    if not name:
        value.flags = OMITTED
    return value


def close(subgraph: Graph, outer: Graph) -> None:
    """Moves a finished subgraph's unresolved forward references to the enclosing graph."""
    for name, value in subgraph.forward_refs.items():
        forward_refs = outer.forward_refs.setdefault(name, value)
        if forward_refs is not value:
            redirect(value, forward_refs)
    subgraph.forward_refs.clear()


def release(graph: Graph, value: Value) -> None:
    """Rebinds the uses of a value that lost its definition: to another of its name, or to a forward reference."""
    value.producer = value.tensor = value.content = None
    value.set_inferred(None)
    if not value.name:
        return
    heir = graph.names.get(value.name) or graph.forward_refs.setdefault(value.name, value)
    if heir is not value:
        redirect(value, heir)


def remove_node(graph: Graph, node: Node) -> None:
    """Removes a node as if it were a line of text: whatever read its outputs goes on reading those names."""
    node.discard()
    for value in node.outputs:
        release(graph, value)
    graph.touch()


def redirect(old: Value, new: Value) -> None:
    """Makes `new` take the place of `old`, which has the same name."""
    for node, index in list(old.uses):
        node.replace_input(index, new)
    graph = old.graph
    if graph is not None and old.is_graph_output():
        new.declared = old.declared
        graph.outputs.replace(old, new)
