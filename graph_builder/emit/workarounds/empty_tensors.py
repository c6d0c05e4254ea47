"""Kernels of older onnxruntime releases that fail, or give other results, where a size is 0."""

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Size, at_least
from graph_builder.emit.workarounds.dataflow import Dataflow, is_read_only_by, may_be_zero, rank
from graph_builder.emit.workarounds.detection import works_around
from graph_builder.emit.workarounds.edits import Edit, adaptation, replacement
from graph_builder.ir.node import Node
from graph_builder.ir.splice import remove_if_unused
from graph_builder.ir.value import Value
from graph_builder.ops.call import Call, UnknownError
from graph_builder.ops.operands import Operators
from graph_builder.ops.opset_changes import put, size_along
from graph_builder.ops.registry import Trait, having
from graph_builder.ops.standard.matmul import gemm_as_matmul
from graph_builder.ops.trait_rules import reduced_axes
from graph_builder.types import DTYPES, is_float

_ANY_TYPE_SINCE = 13  # the opset from which Pad and Where take every type


@works_around(*having(Trait.REDUCES), "ArgMax", "ArgMin", fault="negative axes of empty tensors")
def negative_axis(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """An empty tensor is not reduced along an axis that counts from the end."""
    axes = node.inputs[1].content if len(node.inputs) > 1 and node.inputs[1] else node.attrs.get("axes")
    axes = axes or [node.attrs.get("axis", 0)]
    if not all(type(axis) is int for axis in axes) or min(axes) >= 0 or not any(map(may_be_zero, x.shape or ())):
        return None
    positive = [axis % len(x.shape or ()) for axis in axes]

    def edit(op: Operators, node: Node) -> None:
        """In place, since a model may have thousands of these."""
        if len(node.inputs) > 1 and (given := node.inputs[1]):
            node.replace_input(1, op.literal(positive, TensorProto.INT64).value)
            remove_if_unused([given])
        else:
            node.attributes.update({"axis": positive[0]} if "axis" in node.attrs else {"axes": positive})

    return edit


@works_around("ReduceMax", "ReduceMin", fault="extremes of no elements")
def extreme_of_nothing(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """ReduceMax fails, and ReduceMin of integers gives 0. An axis that may be empty gets the neutral element."""
    if (node.op_type == "ReduceMin" and is_float(x.elem_type)) or flow.opset < _ANY_TYPE_SINCE:
        return None
    try:
        axes = reduced_axes(flow.call(node))
    except UnknownError:
        return None
    shape = x.shape or ()
    ends = [int(axis in axes and may_be_zero(size)) for axis, size in enumerate(shape)]
    if not any(ends) or not x.elem_type or flow.producer(x, "Pad"):
        return None
    dtype = DTYPES[x.elem_type]
    limits = (False, True) if dtype.kind == "b" else (-np.inf, np.inf) if is_float(x.elem_type) else _range_of(dtype)

    def pad(call: Call) -> None:
        neutral = np.array(limits[node.op_type == "ReduceMin"], dtype)
        put(call, "data", call.op.Pad(call.input(), [0] * len(shape) + ends, neutral))

    return adaptation(pad)


def _range_of(dtype: np.dtype[np.integer]) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


@works_around("MatMul", "Gemm", inputs=2, fault="empty inner axes")
def empty_inner_axis(node: Node, flow: Dataflow, a: Value, b: Value) -> Edit | None:
    """Gemm refuses an inner size of 0, and MatMul multiplies what was in its result's memory by 0."""
    y, inner = node.outputs[0], _inner_size(node, a, b)
    if (
        not may_be_zero(inner)
        or not is_float(a.elem_type)
        or flow.opset < _ANY_TYPE_SINCE
        or None in (a.shape, b.shape)
    ):
        return None
    if node.op_type == "Gemm":
        return adaptation(gemm_as_matmul)
    is_empty_too = inner is not None and any(size is not None and at_least(inner, size) for size in y.shape or ())
    is_fused = rank(a) == rank(b) == 2 and any(reader.op_type == "Add" for reader, _ in y.uses)  # into a Gemm
    if (is_empty_too and not is_fused) or is_read_only_by(y, "Where", 1):
        return None
    return replacement(lambda op, a, b: op.Where(size_along(a, -1) > 0, a @ b, 0))


@works_around("Gemm", inputs=2, fault="beta beside an empty inner axis")
def ignored_beta(node: Node, flow: Dataflow, a: Value, b: Value) -> Edit | None:
    """With an inner size of 0, the result is the bias as it is."""
    is_affected = node.attrs.get("beta", 1) != 1 and len(node.inputs) > 2 and may_be_zero(_inner_size(node, a, b))
    return adaptation(gemm_as_matmul) if is_affected and a.shape and b.shape else None


def _inner_size(node: Node, a: Value, b: Value) -> Size | None:
    """As the operand that says more has it."""
    left = a.shape[0 if node.attrs.get("transA") else -1] if a.shape else None
    right = b.shape[-1 if node.attrs.get("transB") else -2 :][0] if b.shape else None
    return right if left is None or not may_be_zero(right) else left
