"""Walking a graph with its subgraphs, and back from values to what they are computed from."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from typing import TYPE_CHECKING

from graph_builder.ir.node import Node, graphs_in
from graph_builder.ir.value import Value

if TYPE_CHECKING:
    from graph_builder.ir.graph import Graph


class RecursiveGraphIterator:
    """Yields each node of a graph or function, then the nodes of its subgraphs.

    The handlers are called with every graph, the root too. `recursive(node)` says whether to descend into a node.
    In reverse, nodes and lists of graphs go backwards, and a node still comes before its attributes, in their order.

    >>> from graph_builder.ir import Graph
    >>> branch = Graph(nodes=[Node("Exp", []), Node("Neg", [])])
    >>> graph = Graph(nodes=[Node("If", [], {"then_branch": branch}), Node("Abs", [])])
    >>> [node.op_type for node in RecursiveGraphIterator(graph)]
    ['If', 'Exp', 'Neg', 'Abs']
    """

    def __init__(
        self,
        graph: Graph,
        *,
        enter_graph_handler: Callable[[Graph], object] | None = None,
        exit_graph_handler: Callable[[Graph], object] | None = None,
        recursive: Callable[[Node], bool] | None = None,
        reverse: bool = False,
    ) -> None:
        self._graph, self._recursive, self._reverse = graph, recursive, reverse
        self._enter, self._exit = enter_graph_handler, exit_graph_handler
        self._nodes = self._walk(graph, reverse)

    def __iter__(self) -> Iterator[Node]:
        return self._walk(self._graph, self._reverse)

    def __next__(self) -> Node:
        return next(self._nodes)

    def __reversed__(self) -> Iterator[Node]:
        return self._walk(self._graph, not self._reverse)

    def _walk(self, graph: Graph, reverse: bool) -> Iterator[Node]:
        if self._enter:
            self._enter(graph)
        for node in reversed(graph) if reverse else graph:
            yield node
            if node.subgraphs and node.graph is not None and (self._recursive is None or self._recursive(node)):
                for graphs in map(graphs_in, node.attrs.values()):
                    for subgraph in reversed(graphs) if reverse else graphs:
                        yield from self._walk(subgraph, reverse)
        if self._exit:
            self._exit(graph)


def all_graphs(root: Graph) -> list[Graph]:
    """A graph and those nested in it, outer ones first."""
    graphs = [root]
    for graph in graphs:
        graphs += [subgraph for node in graph if node.subgraphs for subgraph in node.subgraphs]
    return graphs


def reads(node: Node) -> list[Value]:
    """What a node reads: its inputs, and the values that its subgraphs take from outside."""
    values = [value for value in node.inputs if value is not None]
    for subgraph in node.subgraphs:
        values += captures(subgraph)
    return values


def captures(graph: Graph) -> list[Value]:
    return list({value: None for node in graph for value in reads(node) if value.graph is not graph})


def ancestry(values: Iterable[Value], stop: Container[Value] = ()) -> tuple[dict[Node, None], dict[Value, None]]:
    """The nodes that compute the values, and the values where the walk back ends: in `stop`, or without a producer."""
    nodes: dict[Node, None] = {}
    sources: dict[Value, None] = {}
    pending = list(values)
    while pending:
        value = pending.pop()
        if value.producer is None or value in stop:
            sources[value] = None
        elif value.producer not in nodes:
            nodes[value.producer] = None
            pending += reads(value.producer)
    return nodes, sources


def reaches(
    value: Value, goal: Callable[[Node, int], bool], through: Callable[[Node, int], bool], too_far: bool
) -> bool:
    """Whether a value flows to a use that satisfies `goal`, passing only uses that satisfy `through`.

    The search is bounded, so that a pass may run it at every node. If it hits the bound, the result is `too_far`.
    """
    values, steps = [value], 0
    for each in values:
        for node, index in each.uses:
            steps += 1
            if goal(node, index) or steps > 64:
                return steps <= 64 or too_far
            if through(node, index):
                values += [output for output in node.outputs if output not in values]
    return False
