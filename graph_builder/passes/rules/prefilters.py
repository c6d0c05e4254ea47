"""Cheap predicates on a pattern's root node, which skip the matching where a rule cannot apply."""

from collections.abc import Callable

from graph_builder.dims import same
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.passes.queries import FILLED

_LARGEST_PEEK = 4096  # elements of a constant that is decoded to see the first


def keeps_shape(node: Node) -> bool:
    x = node.inputs[0] if node.inputs else None
    return x is not None and x.shape is not None and same(x.shape, node.outputs[0].shape)


def keeps_elem_type(cast: Node) -> bool:
    return any(value and value.elem_type == cast.attrs.get("to") for value in cast.inputs)


def gives_a_matrix(node: Node) -> bool:
    return len(node.outputs[0].shape or (0, 0)) == 2


def reads_a_matrix(node: Node) -> bool:
    x = node.inputs[0] if node.inputs else None
    return x is not None and len(x.shape or (0, 0)) == 2


def reads_a_constant(node: Node) -> bool:
    return any(
        value and (value.tensor or (value.producer and value.producer.op_type == "Constant")) for value in node.inputs
    )


def may_be_filled(value: Value | None, number: int) -> bool:
    if value is None or not (value.producer._op_type in FILLED if value.producer else value._tensor):
        return False
    if value.content:
        return same(value.content[0], number)
    tensor = value._tensor
    if tensor is None or not tensor.is_readable or tensor.stored_in or not 0 < tensor.size <= _LARGEST_PEEK:
        return True
    return bool(tensor.numpy().item(0) == number)


def may_read(number: int) -> Callable[[Node], bool]:
    """For an input that may be filled with this number."""
    return lambda node: any(may_be_filled(value, number) for value in node.inputs)
