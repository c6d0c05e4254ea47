"""LayerNormalization and RMSNormalization, which normalize the trailing axes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Size, differ, known_in, same
from graph_builder.ops.argument_rules import follows_the_data
from graph_builder.ops.axes import check_broadcasts_into
from graph_builder.ops.call import Call, Fact, UnknownError
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import put
from graph_builder.ops.registry import (
    BatchAxis,
    Results,
    Trait,
    batch_axes_of,
    batching_of,
    body_of,
    costs,
    declare,
    gradient_of,
    infers,
    legalizes,
)
from graph_builder.ops.standard.normalization import normalization_cost
from graph_builder.ops.tensor_ops import sum_to, wide
from graph_builder.ops.trait_rules import batch_axes_at, on_next_axis
from graph_builder.ops.transform_calls import Backward, Gradients

declare(Trait.IGNORES_SIGNED_ZERO | Trait.OPTIONAL_OUTPUTS, "LayerNormalization")
declare(Trait.BOUNDED, "LayerNormalization", "RMSNormalization")
follows_the_data("RMSNormalization", doubles=True)
costs("LayerNormalization")(normalization_cost)
batching_of("LayerNormalization", "RMSNormalization")(on_next_axis)


@infers("LayerNormalization", "RMSNormalization")
def layer_normalization(call: Call) -> list[Fact]:
    x = call.shape()
    axis = call.axis(len(x))
    for index in range(1, len(call.inputs)):
        if call.operand(index):
            check_broadcasts_into(call.shape(index), x, call.schema.input(index).name)
    statistics = call.result([*x[:axis], *[1] * (len(x) - axis)], elem_type=call.attr("stash_type"))
    return [call.result(x), statistics, statistics]


@legalizes("LayerNormalization", "RMSNormalization")
def one_weight_for_each_element(call: Call, has_kernel: bool) -> bool:
    """onnxruntime 1.23 broadcasts neither the scale nor the bias, and normalizes no fewer than two elements."""
    try:
        normalized = call.shape()[call.attr("axis") :]
        weights = {call.schema.input(at).name: call.shape(at) for at in (1, 2) if call.operand(at)}
    except UnknownError:
        return True
    rank = len(normalized)
    if known_in(math.prod(normalized), (0, 1)) or any(set(shape[:-rank]) - {1} for shape in weights.values()):
        return False
    for name, shape in weights.items():
        if any(
            not differ(own, 1) and not same(own, size)
            for own, size in zip((*[1] * rank, *shape)[-rank:], normalized, strict=True)
        ):
            put(call, name, call.op.Expand(call.input(name), list(normalized)))
    return True


def _trailing_axes(call: Call) -> list[int]:
    axis = call.attr("axis")
    return list(range(axis - len(call.shape()) if axis >= 0 else axis, 0))


@body_of("RMSNormalization")
def root_mean_square_in_double(call: Call) -> Results:
    """onnx's own body computes in the stash type, and onnxruntime's kernel keeps float64."""
    op, x, scale = call.op, call.input(), call.input(1)
    if x.elem_type != TensorProto.DOUBLE:
        return None
    root = op.Sqrt(op.ReduceMean(x * x, axes=_trailing_axes(call)) + _epsilon(call))
    return (x / root).cast(scale.elem_type) * scale


def _epsilon(call: Call) -> float:
    """As the attribute holds it."""
    return float(np.float32(call.attr("epsilon")))


@body_of("LayerNormalization")
def centered_first(call: Call) -> Results:
    """onnx's own body takes the variance as E[x²] - E[x]², which cancels catastrophically for a large mean."""
    op, x, bias, stash_type = call.op, call.input(), call.optional(2), call.attr("stash_type")
    if not x.elem_type:
        return None
    axes = _trailing_axes(call)
    stashed = x if x.elem_type == TensorProto.DOUBLE else x.cast(stash_type)
    mean = op.ReduceMean(stashed, axes=axes)
    centered = stashed - mean
    deviation = op.Sqrt(op.ReduceMean(centered * centered, axes=axes) + _epsilon(call))
    y = (centered / deviation).cast(x.elem_type) * call.input(1)
    statistics = [value.cast(stash_type) for value in (mean, op.Reciprocal(deviation))]
    return [y if bias is None else y + bias, *statistics]


@costs("RMSNormalization")
def rms_normalization_cost(call: Call) -> Size:
    return 4 * math.prod(call.shape())


@batch_axes_of("LayerNormalization", "RMSNormalization")
def axes_before_the_layer(call: Call) -> Iterator[BatchAxis]:
    rank = len(call.shape())
    weights = [call.shape(index) for index in range(1, len(call.inputs)) if call.operand(index)]
    free = (
        axis
        for axis in range(call.axis(rank))
        if all(same(w[axis - rank :][:1], (1,)) or len(w) < rank - axis for w in weights)
    )
    return batch_axes_at(call, free)


@gradient_of("LayerNormalization", "RMSNormalization")
def layer_normalization_gradient(call: Backward, dy: Operand | None, *statistics: Operand | None) -> Gradients:
    if dy is None or statistics:
        return None
    op, x, dy, centers = call.op, wide(call.input()), wide(dy), call.schema.name == "LayerNormalization"
    mean = partial(op.ReduceMean, axes=list(range(call.axis(x.ndim), x.ndim)))
    x, dy = x - mean(x) if centers else x, dy.cast(x.elem_type)
    factor = op.Reciprocal(op.Sqrt(mean(x * x) + call.attr("epsilon")))
    normal, scaled = x * factor, dy * call.input(1).cast(x.elem_type)
    rest = scaled - normal * mean(scaled * normal)
    return [
        (rest - mean(scaled) if centers else rest) * factor,
        sum_to(dy * normal, call.shape(1)) if call.wants(1) else None,
        sum_to(dy, call.shape(2)) if call.wants(2) else None,
    ]
