"""Finding nodes by index, op or name, and changing their attributes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from onnx import AttributeProto, NodeProto

from graph_builder.emit.signature import attribute_value
from graph_builder.ir.attributes import as_attribute
from graph_builder.serde.writer import Writer

if TYPE_CHECKING:
    from graph_builder.builder.facade import GraphBuilder

DELETE: Any = object()


class NodePattern:
    """Matches the nodes that have each of the properties that are given."""

    def __init__(self, index: int | None = None, op_type: str | None = None, name: str | None = None) -> None:
        self.index, self.op_type, self.name = index, op_type, name

    def __repr__(self) -> str:
        return f"{type(self).__name__}(index={self.index!r}, op_type={self.op_type!r}, name={self.name!r})"

    def find(self, graph: GraphBuilder) -> Iterator[NodeProto]:
        """The nodes of the main graph that match."""
        return (node for index, node in enumerate(graph.nodes) if self.match(index, node))

    def match(self, index: int, node: NodeProto) -> bool:
        return self.index in (None, index) and self.op_type in (None, node.op_type) and self.name in (None, node.name)


def find_nested(pattern: NodePattern, node: NodeProto) -> Iterator[NodeProto]:
    """The nodes that match in a node's subgraphs, at any depth. An index counts within each graph."""
    for attribute in node.attribute:
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            for index, inner in enumerate(graph.node):
                if pattern.match(index, inner):
                    yield inner
                yield from find_nested(pattern, inner)


def new_attributes(node: NodeProto, changes: Mapping[str, Any]) -> list[AttributeProto]:
    """The attributes that a node would have after the changes. One that it has already keeps its kind."""
    attributes = {attribute.name: attribute for attribute in node.attribute}
    for name, value in changes.items():
        old = attributes.get(name)
        if value is DELETE:
            attributes.pop(name, None)
            continue
        attributes[name] = new = AttributeProto(name=name)
        if hasattr(value, "node"):
            new.type = AttributeProto.GRAPH
            new.g.CopyFrom(value)
        else:
            Writer().attribute(new, name, attribute_value(name, old.type, value) if old else as_attribute(name, value))
    return list(attributes.values())


def set_attributes(node: NodeProto, attributes: list[AttributeProto]) -> None:
    """Changes only the attributes that differ, so that protos inside the others stay part of the node."""
    wanted = {attribute.name: attribute for attribute in attributes}
    for index in reversed(range(len(node.attribute))):
        new = wanted.pop(node.attribute[index].name, None)
        if new is None:
            del node.attribute[index]
        elif new is not node.attribute[index] and new != node.attribute[index]:
            node.attribute[index].CopyFrom(new)
    node.attribute.extend(wanted.values())
