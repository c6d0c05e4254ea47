"""Normalization by batch, instance, group or neighbouring channels."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from onnx import TensorProto

from graph_builder.dims import Size, differ
from graph_builder.errors import OpsetError, ShapeError
from graph_builder.ops.argument_rules import canonicalizes, counts_outputs, follows_the_data
from graph_builder.ops.call import Call, Fact, UnknownError
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import again, gone_at, is_needed, new_at, size_along
from graph_builder.ops.registry import (
    BatchAxis,
    Results,
    Trait,
    batch_axes_of,
    body_of,
    changed_at,
    costs,
    declare,
    decomposes,
    infers,
    legalizes,
)
from graph_builder.ops.size_arguments import check_per_channel
from graph_builder.ops.tensor_ops import along, framed, sliced, wide
from graph_builder.ops.trait_rules import batch_axes_at, first_axis

declare(Trait.BOUNDED, "BatchNormalization", "GroupNormalization")
declare(Trait.BOUNDED | Trait.GROWS, "InstanceNormalization", "MeanVarianceNormalization")
follows_the_data("BatchNormalization", doubles=True)


@infers("BatchNormalization", "InstanceNormalization", since=6)
def channel_normalization(call: Call) -> list[Fact]:
    x = call.ranked(0, 1, math.inf)
    if not call.attr("spatial", 1):
        raise UnknownError
    channels = x[1] if len(x) > 1 else 1
    check_per_channel(call, channels, *(formal.name for formal in call.schema.inputs[1:]))
    return call.results(x, [channels])


@counts_outputs("BatchNormalization")
def statistics_in_training(arguments: Mapping[str, Any]) -> int:
    return 3 if arguments.get("training_mode") else 1


@gone_at(9, "BatchNormalization")
def statistics_for_each_position(call: Call) -> Results:
    if call.attrs.pop("spatial", 1):
        return None
    if call.count > 1:
        raise OpsetError("training with spatial=0 has no counterpart.")
    x, scale, bias, mean, variance = map(call.input, range(5))
    return (x - mean) / call.op.Sqrt(variance + call.attr("epsilon")) * scale + bias


@gone_at(14, "BatchNormalization")
def training_by_attribute(call: Call) -> None:
    """Before opset 14, more than one output means training, and the batch's own statistics can be outputs too."""
    if is_needed(call, 3) or is_needed(call, 4):
        raise OpsetError("its outputs saved_mean and saved_var were dropped in opset 14.")
    if call.count > 1:
        call.attrs["training_mode"], call.count = 1, 3


@new_at(14, "BatchNormalization")
def training_written_out(call: Call) -> Results:
    if not call.attr("training_mode"):
        return None
    op, (x, scale, bias, *running) = call.op, map(call.input, range(5))
    axes, momentum = [0, *range(2, len(call.shape()))], call.attr("momentum")
    mean = op.ReduceMean(x, axes=axes)
    centered = x - mean
    variance = op.ReduceMean(centered * centered, axes=axes)
    y = centered / op.Sqrt(variance + call.attr("epsilon")) * op.Unsqueeze(scale, axes) + op.Unsqueeze(bias, axes)
    pairs = zip(running, (mean, variance), strict=True)
    return [y, *(old * momentum + op.Squeeze(new, axes) * (1 - momentum) for old, new in pairs)]


@new_at(15, "BatchNormalization")
def statistics_of_the_same_type(call: Call) -> Results:
    types = {call.input_type(index) for index in range(5)} - {0}
    if len(types) < 2 or call.count > 1:
        return None
    widest = TensorProto.DOUBLE if TensorProto.DOUBLE in types else TensorProto.FLOAT
    return again(call, *(call.input(index).cast(widest) for index in range(5))).cast(call.input_type(0))


@infers("GroupNormalization", since=21)
def group_normalization(call: Call) -> Fact:
    x, groups = call.ranked(0, 2, math.inf), call.attr("num_groups")
    if groups < 1 or differ(x[1] % groups, 0):
        raise ShapeError(f"{x[1]} channels do not divide into {groups} groups.")
    check_per_channel(call, x[1], "scale", "bias")
    return call.result(x)


@changed_at(18, "GroupNormalization")
@changed_at(21, "GroupNormalization")
def scale_for_each_channel(call: Call) -> Results:
    """Version 18 has a scale and a bias for each group. It is deprecated, and so is never written."""
    if call.schema.since >= 21:
        return None
    op, x, groups = call.op, call.input(), call.attr("num_groups")
    spread = [groups, size_along(x, 1) / groups]
    return again(call, x, *(op.Reshape(op.Expand(op.Unsqueeze(call.input(i), [1]), spread), [-1]) for i in (1, 2)))


@infers("LRN", "MeanVarianceNormalization")
def plain_normalization(call: Call) -> Fact:
    return call.result(call.shape())


@gone_at(13, "MeanVarianceNormalization")
@canonicalizes("MeanVarianceNormalization")
def default_axes(call: Call) -> None:
    """onnx's checker refuses the op unless its axes are explicit."""
    call.attrs.setdefault("axes", call.schema.default("axes"))


@legalizes("MeanVarianceNormalization")
def is_in_single_precision(call: Call, has_kernel: bool) -> bool:
    """For other types onnxruntime takes onnx's body, which adds an epsilon of the wrong type."""
    return call.input_type(0) in (0, TensorProto.FLOAT)


@body_of("MeanVarianceNormalization")
def mean_variance_normalization(call: Call) -> Results:
    op, x, axes = call.op, call.input(), call.attr("axes") or None
    wide = x.cast(TensorProto.FLOAT) if x.elem_type in (TensorProto.FLOAT16, TensorProto.BFLOAT16) else x
    centered = wide - op.ReduceMean(wide, axes=axes)
    deviation = op.Sqrt(op.ReduceMean(centered * centered, axes=axes))
    # In single precision it means what onnxruntime's kernel computes, which adds no epsilon.
    if x.elem_type not in (TensorProto.FLOAT, TensorProto.FLOAT16) or "epsilon" in call.schema.attributes:
        deviation = deviation + float(call.attr("epsilon", 1e-9))
    return (centered / deviation).cast(x.elem_type)


@new_at(29, "MeanVarianceNormalization")
def with_an_epsilon(call: Call) -> Results:
    return mean_variance_normalization(call)


@gone_at(9, "MeanVarianceNormalization")
def axes_by_a_flag(call: Call) -> Results:
    """As onnxruntime runs it at the opsets from before it was standard."""
    x, axes = call.input(), [0, 1, 2, 3] if call.attr("across_channels") else [0, 2, 3]
    if call.attr("normalize_variance"):
        return call.op.MeanVarianceNormalization(x, axes=axes)
    return x - call.op.ReduceMean(x, axes=axes)


@costs("GroupNormalization", "InstanceNormalization")
def normalization_cost(call: Call) -> Size:
    return 7 * math.prod(call.shape())  # the mean, a difference, its square and their mean, two factors and the bias


@costs("BatchNormalization")
def batch_normalization_cost(call: Call) -> Size:
    return 2 * math.prod(call.shape())


batch_axes_of("GroupNormalization", "LRN")(first_axis(0))


def _trains(call: Call) -> bool:
    return bool(call.attr("training_mode")) or call.count > 1


@batch_axes_of("BatchNormalization", "InstanceNormalization")
def images_and_channels(call: Call) -> Iterator[BatchAxis]:
    if not _trains(call):
        yield BatchAxis([0], [0])
    if len(call.shape()) > 1 and call.attr("spatial", 1):
        yield BatchAxis([1, *[0] * (len(call.inputs) - 1)], [1, *[0] * (call.count - 1)])


def _standardized(x: Operand, axes: list[int], epsilon: float) -> Operand:
    centered = wide(x) - x.op.ReduceMean(wide(x), axes=axes)
    return (centered / x.op.Sqrt(x.op.ReduceMean(centered * centered, axes=axes) + epsilon)).cast(x.elem_type)


def _for_channels(call: Call, index: int) -> Operand:
    rank = len(call.shape())
    return along(call.input(index), 1, rank).cast(call.input_type(0)) if rank > 1 else call.input(index)


@decomposes("BatchNormalization")
def batch_normalization_by_arithmetic(call: Call) -> Results:
    if _trains(call) or not call.attr("spatial", 1):
        return training_written_out(call)
    scale, bias, mean, variance = (_for_channels(call, index) for index in range(1, 5))
    return (call.input() - mean) * (scale / call.op.Sqrt(variance + call.attr("epsilon"))) + bias


@decomposes("InstanceNormalization", "GroupNormalization")
def groups_standardized(call: Call) -> Results:
    if call.schema.name == "GroupNormalization" and call.schema.since < 21:
        return None
    shape = call.shape()
    groups = call.attr("num_groups", shape[1])
    grouped = call.input().reshape(shape[0], groups, math.prod(shape[1:]) // groups)
    return _standardized(grouped, [2], call.attr("epsilon")).reshape(*shape) * _for_channels(call, 1) + _for_channels(
        call, 2
    )


@decomposes("LRN")
def by_neighbouring_channels(call: Call) -> Results:
    x, size = call.input(), call.attr("size")
    squares = framed(x * x, [(size - 1) // 2, *[0] * (x.ndim - 2)], [x.shape[1] + size - 1, *x.shape[2:]])
    total = call.op.Sum(*(sliced(squares, 1, start, x.shape[1]) for start in range(size)))
    return x * call.op.Pow(total * (call.attr("alpha") / size) + call.attr("bias"), -call.attr("beta"))


@batch_axes_of("MeanVarianceNormalization")
def beside_the_statistics(call: Call) -> Iterator[BatchAxis]:
    rank = len(call.shape())
    return batch_axes_at(
        call, (axis for axis in range(rank) if axis not in call.axes(rank, call.attr("axes") or range(rank)))
    )
