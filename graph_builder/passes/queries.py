"""Queries on a value and its producer, which passes and rules share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import Size, known_in
from graph_builder.dsl.namespaces import op
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.node import Node
from graph_builder.passes.reviewed_versions import is_reviewed
from graph_builder.rewrite.patterns import traced
from graph_builder.tensors import Tensor
from graph_builder.types import Array

Axes = tuple[int, ...] | None  # an attribute that a call may leave out
CONSTANT = ("Constant",)
FILLED = ("Constant", "ConstantOfShape", "Expand")  # what `fill_of` can see through
_LARGEST_SCAN = 2**16
_LARGEST_READ = 2**22


def made_by(var: Var | None, *op_types: str) -> Node | None:
    """The node that computes a Var, if it is one of these standard ops and is in the graph that is being rewritten."""
    if var is None or (node := var.value.producer) is None:
        return None
    return node if node._op_type in op_types and is_materializable(var, node) else None


def is_materializable(like: Var, node: Node) -> bool:
    """Whether a rule may match a node: a standard op that can run, of a reviewed version, in the same graph."""
    emitter = emitter_of(like)
    in_reach = not node.domain and node.graph is emitter.graph and node not in emitter.inference.problems
    return in_reach and is_reviewed(node.op_type, emitter.opset)


def inputs_of(like: Var, node: Node) -> list[Any]:
    return [None if value is None else Var(emitter_of(like), value) for value in node.inputs]


def ints_of(like: Var, node: Node, name: str) -> tuple[Any, ...] | None:
    """The list that a node has as an attribute or an input of this name. Unknown entries are None."""
    schema = emitter_of(like).inference.schema(node.domain, node.op_type)
    position = schema.positions.get(name, len(node.inputs)) if schema else len(node.inputs)
    value = node.inputs[position] if position < len(node.inputs) else None
    return node.attrs.get(name) if value is None else (None,) if value.content is None else value.content


def is_constant(var: Var) -> bool:
    return constant_tensor(emitter_of(var).model, var.value) is not None


def small_constant(var: Var | None) -> Array | None:
    tensor = constant_tensor(emitter_of(var).model, var.value) if var is not None else None
    return tensor.numpy() if tensor and tensor.size <= _LARGEST_SCAN else None


def constant_in_memory(var: Var) -> Array | None:
    """A constant of any size, unless it is a large one that would have to be read from a file."""
    tensor = constant_tensor(emitter_of(var).model, var.value)
    return tensor.numpy() if tensor and (not tensor.stored_in or tensor.size <= _LARGEST_READ) else None


def sizes_of(var: Var) -> tuple[Size, ...]:
    """The shape, or no sizes if the rank is not known."""
    return var.shape or ()


def number(var: Var, rank: int | None = None) -> Any:
    """The number that a constant of one element holds, if it has no more than `rank` axes."""
    shape = var.value.shape
    array = small_constant(var) if shape is not None and set(shape) <= {1} and len(shape) <= (rank or 0) else None
    return None if array is None else array.item()


def fill_of(var: Var) -> Any:
    """The one number that a tensor is filled with, as a NumPy scalar, or None."""
    value, node = var.value, var.value.producer
    if node is not None and not node.domain:
        if node.op_type == "ConstantOfShape":
            fill = node.attrs.get("value")
            return np.float32(0) if fill is None else _only_number(fill) if isinstance(fill, Tensor) else None
        if node.op_type == "Expand" and node.inputs[0] and node.inputs[0].producer is None:
            value = node.inputs[0]
    return _only_number(constant_tensor(emitter_of(var).model, value))


def _only_number(tensor: Tensor | None) -> Any:
    if (
        tensor is None
        or not tensor.is_readable
        or not 0 < tensor.size <= (_LARGEST_SCAN if tensor.stored_in else _LARGEST_READ)
    ):
        return None
    if tensor.size > _LARGEST_SCAN and (sample := tensor.sample()).tobytes() != sample[::-1].tobytes():
        return None
    array = tensor.numpy().ravel()
    first = array[0]
    if array.size > 1 and (first != array[-1] or array.tobytes() != np.full_like(array, first).tobytes()):
        return None
    return first if array.dtype.kind in "biuf" else None


def fits_into(shape: Sequence[Size] | None, target: Sequence[Size] | None) -> bool:
    """Whether broadcasting with `shape` provably leaves `target` as it is."""
    if shape is None or target is None:
        return shape == ()
    return len(shape) <= len(target) and all(
        known_in(a, (1, b)) for a, b in zip(reversed(shape), reversed(target), strict=False)
    )


def is_exclusive(var: Var) -> bool:
    return len(var.value.uses) == 1 and not var.value.is_public()


def any_call(op_type: str) -> Callable[..., object]:
    """A pattern for an op with whatever inputs and attributes."""
    return lambda *operands, **attributes: traced(op_type, *operands, **attributes)


def like_node(like: Var, node: Node, operands: Sequence[Var | Array], attrs: dict[str, Any]) -> Var:
    """A node's operator on other operands. Unlike `same_op`, it needs attributes and dtypes that are valid as given."""
    emitter = emitter_of(like)
    inputs = tuple(each.value if isinstance(each, Var) else emitter.constant(Tensor(each)) for each in operands)
    facts = emitter.inference.facts(node.domain, node.op_type, inputs, attrs, 1)
    return Var(emitter, emitter.add_node(node.domain, node.op_type, inputs, attrs, facts, None).outputs[0])


def same_op(matched: Var) -> Callable[..., Var]:
    """The operator that computes a matched Var, to be called with other operands."""
    node = matched.value.producer
    assert node is not None
    return partial(op(matched).make_node, node.op_type)
