"""The part of a graph between some values, as a graph of its own."""

from collections.abc import Iterable

from graph_builder.errors import GraphError, some_of
from graph_builder.ir.clone import Copier
from graph_builder.ir.graph import Graph
from graph_builder.ir.traversal import ancestry, captures
from graph_builder.ir.value import Value


def extract(graph: Graph, inputs: Iterable[Value | str], outputs: Iterable[Value | str]) -> Graph:
    """An independent graph that computes `outputs` from `inputs`, with the nodes and initializers that this takes.

    >>> from graph_builder.ir import Node
    >>> x = Value("x")
    >>> first = Node("Exp", [x], outputs=["e"])
    >>> second = Node("Neg", first.outputs, outputs=["y"])
    >>> [node.op_type for node in extract(Graph([x], second.outputs, [first, second]), ["e"], ["y"])]
    ['Neg']
    """
    starts = dict.fromkeys(_own(graph, inputs))
    ends = _own(graph, outputs)
    if not ends:
        raise GraphError("a cut needs at least one output.")
    nodes, sources = ancestry(ends, {*starts, *captures(graph)} if graph.outer else starts)
    unbounded = [value.name for value in sources if value not in starts and not value.is_initializer()]
    if unbounded:
        raise GraphError(f"the cut is unbounded: its outputs also depend on {some_of(unbounded)}, beyond its inputs.")
    weights = [
        value
        for value in graph.initializers.values()
        if (value.is_graph_input() if value in starts else value in sources)  # an input keeps its default
    ]
    weights += [value for value in sources if value.graph is not graph]
    copier, cut = Copier(), Graph.empty_copy(graph)  # a part of a function is a plain graph
    # A node may be needed for one output while another of its outputs is fed from outside.
    overridden = [value for value in starts if value.producer in nodes]
    fed = {value: Copier().define(value) for value in overridden}
    for value in overridden:
        copier.define(value).name = graph.fresh_name(value.name)
    copier.fill(cut, [v for v in starts if v not in fed], weights, graph.in_order(nodes), [])
    for value, stand_in in fed.items():
        copier.defined(value).replace_all_uses_with(stand_in)
        copier.values[value] = stand_in
    cut.inputs, cut.outputs = map(copier.defined, starts), map(copier.defined, ends)
    for value in cut.inputs:
        if not value.is_initializer():
            value.tensor = value.content = None
    return cut


def _own(graph: Graph, values: Iterable[Value | str]) -> list[Value]:
    listed = [values] if isinstance(values, (str, Value)) else values
    found = [value if isinstance(value, Value) else graph.value(value) for value in listed]
    for value in found:
        if value.graph is not graph:
            raise GraphError(f"{value.name!r} does not belong to this graph.")
    return found
