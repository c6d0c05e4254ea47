"""What rules ask about the Vars that they matched."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_builder.dims import Size
from graph_builder.dsl.var import Var
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.node import Node
from graph_builder.types import Array

_LARGEST_SCAN = 2**16


def made_by(var: Var | None, *op_types: str) -> Node | None:
    """The node that computes a Var, if it is one of these standard ops and is in the graph that is being rewritten."""
    node = var._value.producer if var is not None else None
    return (
        node
        if node
        and var is not None
        and node.op_type in op_types
        and not node.domain
        and node.graph is var._emitter.graph
        else None
    )


def inputs_of(like: Var, node: Node) -> list[Any]:
    return [None if value is None else Var(like._emitter, value) for value in node.inputs]


def ints_of(like: Var, node: Node, name: str) -> tuple[Any, ...] | None:
    """The list that a node has as an attribute or an input of this name. Unknown entries are None."""
    schema = like._emitter.inference.schema(node.domain, node.op_type)
    position = schema.positions.get(name, len(node.inputs)) if schema else len(node.inputs)
    value = node.inputs[position] if position < len(node.inputs) else None
    return node.attrs.get(name) if value is None else (None,) if value.content is None else value.content


def small_constant(var: Var | None) -> Array | None:
    tensor = constant_tensor(var._emitter.model, var._value) if var is not None else None
    return tensor.numpy() if tensor and tensor.size <= _LARGEST_SCAN else None


def number(var: Var, rank: int | None = None) -> Any:
    """The number that a constant of one element holds, if it has no more than `rank` axes."""
    shape = var._value.shape
    array = small_constant(var) if shape is not None and set(shape) <= {1} and len(shape) <= (rank or 0) else None
    return None if array is None else array.item()


def fill_of(var: Var) -> Any:
    """The one number that a tensor is filled with, as a NumPy scalar, or None."""
    value, node = var._value, var._value.producer
    if node is not None and not node.domain:
        if node.op_type == "ConstantOfShape":
            fill = node.attrs.get("value", np.zeros(1, np.float32))
            return np.ravel(fill)[0] if hasattr(fill, "shape") else None
        if node.op_type == "Expand" and node.inputs[0] and node.inputs[0].producer is None:
            value = node.inputs[0]
    tensor = constant_tensor(var._emitter.model, value)
    if tensor is None or not 0 < tensor.size <= _LARGEST_SCAN:
        return None
    array = tensor.numpy()
    first = array.flat[0]
    if array.size > 1 and (
        first != array.flat[-1] or array.tobytes() != np.full(array.shape, first, array.dtype).tobytes()
    ):
        return None
    return first if array.dtype.kind in "biuf" else None


def fits_into(shape: Sequence[Size] | None, target: Sequence[Size] | None) -> bool:
    """Whether broadcasting with `shape` provably leaves `target` as it is."""
    if shape is None or target is None:
        return shape == ()
    return len(shape) <= len(target) and all(
        a in (1, b) for a, b in zip(reversed(shape), reversed(target), strict=False)
    )


def is_exclusive(var: Var) -> bool:
    return len(var._value.uses) == 1 and not var._value.is_public()
