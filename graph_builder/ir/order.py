"""Checking that each value is defined once and before its uses, and sorting nodes so that it is."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from typing import TYPE_CHECKING

from graph_builder.errors import OrderError, some_of
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import all_graphs, ancestry, captures, reads
from graph_builder.ir.value import Value

if TYPE_CHECKING:
    from graph_builder.ir.graph import Graph


def check_order(graph: Graph) -> None:
    for problem in order_problems(graph):
        raise OrderError(problem)


def order_problems(root: Graph) -> Iterator[str]:
    """Yields a message for each use or definition that is out of order."""
    outside = [value for value in captures(root) if root.is_within(value.graph)] if root.outer else []
    return _problems(root, root, set(outside))


def _problems(root: Graph, graph: Graph, defined: set[Value | None]) -> Iterator[str]:
    for name, redefinitions in graph.redefinitions.items():
        first, second = _definition(graph.names[name]), _definition(redefinitions[0])
        yield f"{name!r} is defined twice{place(graph)}: by {first} and by {second}."
    if len(set(graph.inputs)) < len(graph.inputs):
        twice = next(value for value in graph.inputs if graph.inputs.count(value) > 1)
        yield f"{twice.name!r} is defined twice{place(graph)}: it is listed twice among the inputs."
    defined.add(None)
    defined.update(graph.inputs, graph.initializers.by_name.values())
    for node in graph:
        if not defined.issuperset(node.inputs):
            for value in dict.fromkeys(node.inputs):
                if value is not None and value not in defined:
                    yield f"{node.label}{place(graph)} reads {value.name!r}{_cause(root, node, value)}"
        for subgraph in node.subgraphs:
            yield from _problems(root, subgraph, defined)
            defined.difference_update(subgraph.names.values())
        defined.update(node.outputs)
    for value in graph.outputs:
        if value not in defined:
            yield f"the outputs{place(graph)} include {value.name!r}{_undefined(root, value)}"


def _definition(value: Value) -> str:
    return value.producer.label if value.producer else "an input" if value.is_graph_input() else "an initializer"


def place(graph: Graph) -> str:
    """Where a graph is, for a message: " in 'loop_1/body'", or nothing for the main graph."""
    path = []
    while graph.parent is not None and graph.parent.graph is not None:
        node = graph.parent
        attribute = next(
            name for name, value in node.attrs.items() if value is graph or (type(value) is tuple and graph in value)
        )
        named = f" ({graph.name})" if graph.name not in ("", attribute) else ""
        path.append(f"{node.name or (node.outputs[0].name if node.outputs else node.op_type)}/{attribute}{named}")
        graph = graph.parent.graph
    inside = f" in {'/'.join(reversed(path))!r}" if path else ""
    return inside + graph.place


def _cause(root: Graph, reader: Node, value: Value) -> str:
    producer = value.producer
    if producer is None or producer.graph is None or reader.graph is None or not reader.graph.is_within(value.graph):
        return _undefined(root, value)
    holder = next(node for node in reader.enclosing() if node.graph is producer.graph)
    if holder in ancestry([value])[0]:
        return f", which {producer.label} computes from its result: they form a cycle."
    return f" before {producer.label} defines it: it is defined later. g.sort() mends this."


def _undefined(root: Graph, value: Value) -> str:
    if value.is_defined() and value.graph is not None and not value.graph.is_within(root):
        return ", which is never defined here: it belongs to another graph."
    if value.name in root.names and root.names[value.name] is not value:
        return ", which is never defined: another value has its name. replace_all_uses_with makes readers take that."
    for graph in all_graphs(root)[1:]:
        if value.name in graph.names:
            return f", which is never defined in its scope: it is local to the subgraph{place(graph)}."
    return ", which is never defined."


def sort(root: Graph) -> None:
    orders = [(graph, _sorted(graph)) for graph in all_graphs(root)]  # a cycle is found before anything moves
    for graph, nodes in orders:
        if nodes != list(graph):
            for node in nodes:
                assert node._link is not None
                graph.links.remove(node._link)
                node._link = graph.links.insert(node, graph.links.end.previous)
            graph.touch()


def _sorted(graph: Graph) -> list[Node]:
    """Kahn's algorithm, always taking the ready node that came first."""
    nodes = list(graph)
    position: dict[Node | None, int] = {node: index for index, node in enumerate(nodes)}
    sources = [{position[value.producer] for value in reads(node) if value.producer in position} for node in nodes]
    readers: list[list[int]] = [[] for _ in nodes]
    for index, needed in enumerate(sources):
        for source in needed:
            readers[source].append(index)
    ready = [index for index, needed in enumerate(sources) if not needed]
    ordered = []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for reader in readers[index]:
            sources[reader].discard(index)
            if not sources[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(nodes):
        steps: dict[int, int] = {}
        index = next(index for index, needed in enumerate(sources) if needed)
        while index not in steps:
            steps[index] = len(steps)
            index = min(sources[index])
        names = [nodes[step].outputs[0].name for step in list(steps)[steps[index] :]]
        raise OrderError(f"no order can mend the cycle{place(graph)} through {some_of(names)}.")
    return ordered
