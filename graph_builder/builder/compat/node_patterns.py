"""Finding nodes by index, op or name, and changing their attributes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

from onnx import AttributeProto, GraphProto, NodeProto, helper

from graph_builder.emit.signature import attribute_value
from graph_builder.errors import GraphBuilderError, SignatureError
from graph_builder.ir.attributes import as_attribute
from graph_builder.schemas import history
from graph_builder.serde.writer import Writer

DELETE: Any = object()


class HasNodes(Protocol):
    @property
    def nodes(self) -> Sequence[NodeProto]: ...


class NodePattern:
    """Matches the nodes that have each of the properties that are given.

    >>> NodePattern(op_type="Relu").match(3, NodeProto(op_type="Relu"))
    True
    """

    def __init__(self, index: int | None = None, op_type: str | None = None, name: str | None = None) -> None:
        self.index, self.op_type, self.name = index, op_type, name

    def __repr__(self) -> str:
        return f"{type(self).__name__}(index={self.index!r}, op_type={self.op_type!r}, name={self.name!r})"

    def find(self, graph: HasNodes) -> Iterator[NodeProto]:
        """The nodes of the main graph that match."""
        return (node for index, node in enumerate(graph.nodes) if self.match(index, node))

    def match(self, index: int, node: NodeProto) -> bool:
        return self.index in (None, index) and self.op_type in (None, node.op_type) and self.name in (None, node.name)


def _find_nested(pattern: NodePattern, node: NodeProto) -> Iterator[NodeProto]:
    """The nodes that match in a node's subgraphs, at any depth. An index counts within each graph."""
    for attribute in node.attribute:
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            for index, inner in enumerate(graph.node):
                if pattern.match(index, inner):
                    yield inner
                yield from _find_nested(pattern, inner)


def update_matches(builder: HasNodes, pattern: NodePattern, recursive: bool, changes: Mapping[str, Any]) -> int:
    if not hasattr(pattern, "match"):
        raise SignatureError(f"nodes are chosen by a pattern, such as g.np(op_type='Relu'), not by {pattern!r:.60}.")
    nodes = list(pattern.find(builder))
    if recursive:
        nodes += [inner for node in builder.nodes for inner in _find_nested(pattern, node)]
    update(nodes, changes)
    return len(nodes)


def update(nodes: list[NodeProto], changes: Mapping[str, Any]) -> None:
    """Sets attributes on all of the nodes or, if one refuses a value, on none."""
    if not all(isinstance(node, NodeProto) for node in nodes):
        raise SignatureError(f"a node to update is a NodeProto, such as one of g.nodes, not {nodes[0]!r:.60}.")
    made = [
        {name: _attribute(node, name, value) for name, value in changes.items() if value is not DELETE}
        for node in nodes
    ]
    for node, new in zip(nodes, made, strict=True):
        for index, old in reversed(list(enumerate(node.attribute))):
            if old.name in new:
                old.CopyFrom(new.pop(old.name))
            elif old.name in changes:
                del node.attribute[index]
        node.attribute.extend(new.values())


def _attribute(node: NodeProto, name: str, value: Any) -> AttributeProto:
    if any(isinstance(item, GraphProto) for item in (value if isinstance(value, (list, tuple)) else [value])):
        return helper.make_attribute(name, value)
    Writer().attribute(proto := AttributeProto(), name, _fitted(node, name, value))
    return proto


def _fitted(node: NodeProto, name: str, value: Any) -> object:
    """Converts a value to the attribute type in the operator's schema if possible, else to the node's current one."""
    for schema in history(node.domain, node.op_type):
        if name in schema.attributes:
            with suppress(GraphBuilderError):
                return attribute_value(name, schema.attributes[name].kind, value)
    kind = next((old.type for old in node.attribute if old.name == name), None)
    return attribute_value(name, kind, value) if kind else as_attribute(name, value)
