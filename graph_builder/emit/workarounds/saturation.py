"""Constants and inputs that OpenVINO saturates when it converts float64 to float32 and uint32 to int32."""

import numpy as np
from onnx import TensorProto

from graph_builder.emit.workarounds.dataflow import Dataflow
from graph_builder.emit.workarounds.detection import EVERY_OPERATOR, Stage, works_around
from graph_builder.emit.workarounds.edits import Edit, opaque_zero, refusal, replacement
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.node import Node
from graph_builder.ir.splice import remove_if_unused
from graph_builder.ops import Trait, has
from graph_builder.ops.operands import Operand, Operators
from graph_builder.ops.tolerances import IN_FLOAT32
from graph_builder.tensors import Tensor
from graph_builder.types import Array

_DOUBLE, _FLOAT = TensorProto.DOUBLE, TensorProto.FLOAT
_SMALLEST, _LARGEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


@works_around(EVERY_OPERATOR, fault="saturating conversions", stage=Stage.CONSTANTS)
def saturated_constant(node: Node, flow: Dataflow) -> Edit | None:
    if node.op_type == "ConstantOfShape" and (fill := _affected(node.attrs.get("value"), False)) is not None:
        return replacement(lambda op, shape: op.Expand(_preserved(op, fill.reshape(())), shape))
    widens = has(node, Trait.CASTS) and node.outputs[0].elem_type == _DOUBLE
    tensors = {
        index: constant_tensor(flow.model, value)
        for index, value in enumerate(node.inputs)
        if value and (widens or value.elem_type in (_DOUBLE, TensorProto.UINT32))
    }
    arrays = {index: array for index, tensor in tensors.items() if (array := _affected(tensor, widens)) is not None}
    if any(x.size == 1 and _scales_beyond_float32(node, index, abs(x.item())) for index, x in arrays.items()):
        return refusal("its constant is beyond the range of float32, in which OpenVINO computes float64.")

    def edit(op: Operators, node: Node) -> None:
        given = [value for value in node.inputs if value]
        for index, array in arrays.items():
            node.replace_input(index, _preserved(op, array).value)
        remove_if_unused(given)

    return edit if arrays else None


@works_around(EVERY_OPERATOR, fault="saturating conversions", stage=Stage.CONSTANTS)
def saturated_input(node: Node, flow: Dataflow) -> Edit | None:
    """An infinity that is fed as float64 arrives as the largest float32. Divided by 0, that is infinite again."""
    graph = flow.model.graph
    if node is not next(iter(graph)):
        return None
    inputs = [x for x in graph.inputs if x.elem_type == _DOUBLE and x.tensor is None and x.uses]

    def edit(op: Operators, node: Node) -> None:
        for x in map(op.wrap, inputs):
            readers = [(reader, index) for reader, index in x.value.uses if not has(reader, Trait.SHAPE_ONLY)]
            restored = x / (op.Abs(x) < _LARGEST).cast(_DOUBLE)
            for reader, index in readers:
                reader.replace_input(index, restored.value)

    return edit if inputs else None


def _scales_beyond_float32(node: Node, index: int, size: float) -> bool:
    is_divisor = node.op_type == "Div" and index == 1
    return (node.op_type in ("Mul", "Div") and _LARGEST < size < np.inf) or (is_divisor and 0 < size < _SMALLEST)


def _is_out_of_range(x: Array) -> Array:
    size = np.abs(x)
    found: Array = np.isfinite(size) & (size != 0) & ((size < _SMALLEST) | (size > _LARGEST))
    return found


def _affected(tensor: Tensor | None, is_widened: bool) -> Array | None:
    """A constant's values, if the conversion would spoil them."""
    if tensor is None or not tensor.is_readable:
        return None
    if tensor.elem_type == TensorProto.UINT32:
        return tensor.numpy() if (tensor.numpy() >= 2**31).any() else None
    if tensor.elem_type != _DOUBLE and not (is_widened and tensor.elem_type == _FLOAT):
        return None
    x = tensor.numpy()
    if x.size == 1 and x.item() in IN_FLOAT32:
        return np.full_like(x, IN_FLOAT32[x.item()])
    return x if np.isinf(x).any() or _is_out_of_range(x).any() else None


def _preserved(op: Operators, x: Array) -> Operand:
    """A tiny number stays above 0 and a huge one below infinity, since such constants guard against those two.

    Infinities and large uint32s are computed after the conversion.
    """
    if x.dtype.kind == "u":
        zero = opaque_zero(op).cast(TensorProto.INT32)
        return (op.literal(x.astype(np.int32)) + zero).cast(TensorProto.UINT32)
    narrow = np.where(_is_out_of_range(x), np.sign(x) * np.clip(np.abs(x), _SMALLEST, _LARGEST), x)
    if not np.isinf(x).any():
        return op.literal(narrow)
    opaque = op.literal(narrow.astype(np.float32)) + opaque_zero(op)
    return opaque.cast(_DOUBLE if x.dtype == np.float64 else _FLOAT)
