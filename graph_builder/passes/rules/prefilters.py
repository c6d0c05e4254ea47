"""Cheap predicates on a pattern's root node, which skip the matching where a rule cannot apply."""

from collections.abc import Callable

from graph_builder.dims import same
from graph_builder.ir.node import Node
from graph_builder.passes.queries import FILLED


def keeps_shape(node: Node) -> bool:
    x = node.inputs[0] if node.inputs else None
    return x is not None and x.shape is not None and same(x.shape, node.outputs[0].shape)


def gives_a_matrix(node: Node) -> bool:
    return len(node.outputs[0].shape or (0, 0)) == 2


def reads_a_matrix(node: Node) -> bool:
    x = node.inputs[0] if node.inputs else None
    return x is not None and len(x.shape or (0, 0)) == 2


def reads_a_constant(node: Node) -> bool:
    return any(
        value and (value.tensor or (value.producer and value.producer.op_type == "Constant")) for value in node.inputs
    )


def may_read(number: int) -> Callable[[Node], bool]:
    """For an input that may be filled with this number."""

    def screen(node: Node) -> bool:
        for value in node.inputs:
            is_made = value and (value.producer.op_type in FILLED if value.producer else value.tensor)
            if value and is_made and (not value.content or same(value.content[0], number)):
                return True
        return False

    return screen
