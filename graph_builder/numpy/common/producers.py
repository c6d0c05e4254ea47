"""Matching the node that computes a Var."""

from graph_builder.dsl.var import Var, emitter_of, readable
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value


def producer_of(value: Value | None, op_type: str) -> Node | None:
    """The node that computes a value, if it is of this standard operator."""
    node = value and value.producer
    return node if node and (node.domain, node.op_type) == ("", op_type) else None


def producer(x: Var, op_type: str) -> Node | None:
    return producer_of(readable(emitter_of(x), x), op_type)


def operands(x: Var, node: Node) -> list[Var]:
    return [Var(emitter_of(x), value) for value in node.inputs if value is not None]
