"""Matching the node that computes a Var."""

from graph_builder.dsl.var import Var, emitter_of, readable
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value


def producer_of(value: Value | None, op_type: str) -> Node | None:
    """The node that computes a value, if it is of this standard operator."""
    node = value and value.producer
    return node if node and (node.domain, node.op_type) == ("", op_type) else None


def producer(x: Var, op_type: str) -> Node | None:
    emitter = emitter_of(x)
    value = readable(emitter, x)
    return None if value in emitter.opaque else producer_of(value, op_type)


def bypass(x: Var) -> None:
    """Notes that a reader of `x` reads its producer's operands instead. A gradient for `x` would miss that path."""
    emitter_of(x).bypassed.add(x.value)


def operands(x: Var, node: Node) -> list[Var]:
    return [Var(emitter_of(x), value) for value in node.inputs if value is not None]
