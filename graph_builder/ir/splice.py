"""Copying a body's nodes into another graph, and taking out what is no longer needed."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from graph_builder.ir.clone import Copier
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import reads
from graph_builder.ir.value import INITIALIZER, INPUT, LOADED, Value


class Spliced(NamedTuple):
    nodes: list[Node]
    initializers: list[Value]
    outputs: list[Value]


def copy_body(
    body: Graph, actuals: Mapping[Value, Value | None], arguments: Mapping[str, Any] | None = None
) -> Spliced:
    """Copies of a body's nodes and initializers, in no graph yet, that read `actuals` in place of its inputs."""
    copier = Copier(arguments)
    copier.values.update(actuals)
    initializers = [copier.define(value) for value in body.initializers.values() if value not in actuals]
    nodes = [copier.node(node) for node in body]
    return Spliced(nodes, initializers, [copier.defined(value) for value in body.outputs])


def inline(node: Node, spliced: Spliced) -> None:
    """Puts the copies in the place of a node."""
    graph = node.graph
    assert graph is not None
    for value in spliced.initializers:
        _make_room(graph, value)
        graph.initializers.add(value)
    for each in spliced.nodes:
        each.annotate_like(node)
        for value in each.outputs:
            _make_room(graph, value)
        graph.attach(each, node)
    substitute(node.outputs, spliced.outputs, set(spliced.nodes))
    node.destroy()


def _make_room(graph: Graph, value: Value) -> None:
    value.flags |= LOADED
    if value.name in graph.names:
        value._name = graph.fresh_name(value.name)


def substitute(olds: Sequence[Value], news: Sequence[Value], made: set[Node]) -> None:
    """Replaces values. One that a node in `made` computes takes over the name and the declaration of the old one."""
    heirs: set[Value] = set()
    for old, new in zip(olds, news, strict=False):
        name, graph, was_public = old.name, old.graph, old.is_public()
        old.move_uses(new, made)
        if graph is None or not name or new is old:
            continue
        if was_public:
            graph.transfer_name(old, new)
        elif new.producer in made and not new.is_public() and new not in heirs:
            old.name, new.name = graph.fresh_name(name), name
            new.declared, new.stated = old.declared, old.stated or new.stated
            new.flags = new.flags & ~LOADED | old.flags & LOADED
        heirs.add(new)


def remove_if_unused(values: Iterable[Value]) -> list[Node]:
    """Removes each of the values that nothing needs, and then whatever was needed only for those."""
    removed, pending = [], list(values)
    while pending:
        value = pending.pop()
        if value._uses or value.is_public():
            continue
        node = value.producer
        if node is None:
            if value.owner and value.flags & (INITIALIZER | INPUT) == INITIALIZER:
                value.owner.initializers.remove(value)
        elif node.graph is not None and (len(node.outputs) == 1 or not any(map(Value.is_needed, node.outputs))):
            pending += reads(node)
            node.graph.touch()
            node.discard()
            removed.append(node)
    return removed
