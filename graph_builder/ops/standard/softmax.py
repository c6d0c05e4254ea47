"""Softmax, LogSoftmax, Hardmax and LpNormalization, which normalize along an axis."""

import math
from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Size, same
from graph_builder.ir.value import Value
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import again, axis_from_the_front, new_at, reshape_exactly
from graph_builder.ops.registry import (
    BatchAxis,
    Layout,
    Results,
    Trait,
    batch_axes_of,
    changed_at,
    computes,
    costs,
    declare,
    decomposes,
    gradient_of,
    has,
    infers,
    layout_of,
)
from graph_builder.ops.tensor_ops import only_where, summed
from graph_builder.ops.trait_rules import axis_layout, batch_axes_at
from graph_builder.ops.transform_calls import Backward, Gradients
from graph_builder.types import DTYPES, Array

_KINDS = ("Softmax", "LogSoftmax", "Hardmax")
declare(Trait.ALONG_AXIS, *_KINDS, "LpNormalization")
declare(Trait.SELECTS_BY_ORDER | Trait.WIDENS, "Hardmax")
declare(Trait.IGNORES_SIGNED_ZERO, "Softmax", "LogSoftmax")
declare(Trait.EXPONENTIAL, "Softmax")
declare(Trait.ZERO_GRADIENT, "Hardmax")
declare(Trait.BOUNDED, "Softmax", "Hardmax")
declare(Trait.BOUNDED | Trait.GROWS, "LpNormalization")
new_at(11, *_KINDS)(axis_from_the_front)


@infers("Softmax", "LogSoftmax", "Hardmax", "LpNormalization")
def along_an_axis(call: Call) -> Fact:
    if call.schema.since >= 11 or call.schema.name == "LpNormalization":
        call.axis(len(call.shape()))
    return call.result(call.shape())


@computes("Softmax", rounds=True)
def softmax_kernel(call: Call, x: Array) -> Array | None:
    x, axis = x.astype(np.float64), call.axis(x.ndim)
    axes = axis if call.schema.since >= 13 else tuple(range(axis, x.ndim))  # older versions flatten there
    if not x.size or not np.isfinite(x).all():
        return None
    powers: Array = np.exp(x - x.max(axes, keepdims=True))
    powers /= powers.sum(axes, keepdims=True)
    return powers


@costs("Softmax", "LogSoftmax")
def softmax_cost(call: Call) -> Size:
    return 5 * math.prod(call.shape())  # the maximum, a difference, a power, the sum and a quotient


@changed_at(13, *_KINDS)
def one_axis_or_all_from_it(call: Call) -> Results:
    """Before opset 13 they work on all axes from `axis` on, and its default is 1."""
    op, x, axis = call.op, call.input(), call.attr("axis")
    call.attrs["axis"] = axis
    if axis == -1 or (x.value.shape and all(same(size, 1) for size in x.value.shape[axis:][1:])):
        return None
    if call.schema.since < 13:
        return reshape_exactly(again(call, op.Flatten(x, axis=axis), axis=-1), op.Shape(x))
    perm = list(range(len(call.shape())))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    return again(call, x.transpose(*perm), axis=len(perm) - 1).transpose(*perm)


def _normalized_axes(call: Call) -> list[int]:
    """Before opset 13 they are all from `axis` on."""
    axis = call.attr("axis")
    return (
        [axis]
        if call.schema.since >= 13 or axis == -1
        else list(range(call.axis(len(call.shape())), len(call.shape())))
    )


@batch_axes_of(*_KINDS)
def beside_the_normalized_axes(call: Call) -> Iterator[BatchAxis]:
    rank = len(call.shape())
    return batch_axes_at(call, (axis for axis in range(rank) if axis not in call.axes(rank, _normalized_axes(call))))


@layout_of(*_KINDS)
def softmax_layout(call: Call) -> Layout:
    return axis_layout(call)._replace(prefers_last_axis=True)


@gradient_of("Softmax")
def softmax_gradient(call: Backward, dy: Operand) -> Gradients:
    op, y, axes = call.op, call.output(), _normalized_axes(call)
    # Attention lets a row that is masked with -inf become NaN, and then puts zeros in its place.
    y = op.Where(op.IsNaN(y), 0, y) if call.is_selected else y
    if limit := _absorbing_mask(call.input().value):
        # A row that is masked with a huge number has lost its scores to rounding, and so does not depend on them.
        y = y * (op.ReduceMax(call.input(), axes=axes) > limit).cast(y.elem_type)
    return y * (dy - summed(dy * y, axes))


def _absorbing_mask(scores: Value | None, depth: int = 6) -> float | None:
    """If a mask may have been added to the scores: the sum below which neighbouring floats are 16 or more apart."""
    node = scores.producer if scores else None
    if scores is None or node is None or not depth:
        return None
    if node.op_type in ("Add", "Sub", "Sum") and scores.elem_type in (TensorProto.FLOAT, TensorProto.DOUBLE):
        limit = -32 / float(np.finfo(DTYPES[scores.elem_type]).eps)
        constants = (value.tensor.numpy() for value in node.inputs if value and value.tensor)
        if not any(np.abs(each).max(initial=0) < -limit for each in constants):
            return limit
    if not has(node, Trait.RESHAPES) and node.op_type not in ("Add", "Cast", "Clip", "Identity", "Max", "Where"):
        return None
    return next(filter(None, (_absorbing_mask(value, depth - 1) for value in node.inputs)), None)


@gradient_of("LogSoftmax")
def log_softmax_gradient(call: Backward, dy: Operand) -> Gradients:
    return dy - call.op.Exp(call.output()) * summed(dy, _normalized_axes(call))


@decomposes("LpNormalization")
def divided_by_the_norm(call: Call) -> Results:
    op, x = call.op, call.input()
    norm = op.one(f"ReduceL{call.attr('p')}", x, axes=[call.attr("axis")])
    return only_where(norm > 0, x / norm)
