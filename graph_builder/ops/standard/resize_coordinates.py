"""Where Resize samples its input, and with which weights. Its gradient and its decomposition are built on this."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from onnx import TensorProto

from graph_builder import dims
from graph_builder.dims import Size
from graph_builder.ops.call import Call
from graph_builder.ops.interpolation import tap_weights, taps_around
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import known
from graph_builder.ops.tensor_ops import along, flat, iota, only_where, summed

COORDINATES = "coordinate_transformation_mode"


def resized_axes(call: Call) -> list[int]:
    rank = len(call.shape())
    return call.axes(rank, call.attr("axes") or range(rank))


def crops(call: Call) -> bool:
    return bool(call.attr(COORDINATES) == "tf_crop_and_resize")


def is_unchanged(call: Call, axis: int) -> bool:
    """Whether an axis is known to be left as it is."""
    axes, sizes = resized_axes(call), call.sizes("sizes")
    if axis not in axes:
        return True
    entry, region = axes.index(axis), known(call, "roi") if crops(call) else [0.0] * len(axes) + [1.0] * len(axes)
    if region is None or region[entry :: len(axes)] != [0, 1]:
        return False
    if sizes:
        return dims.same(
            (sizes[entry], call.attr("keep_aspect_ratio_policy", "stretch")), (call.shape()[axis], "stretch")
        )
    return (known(call, "scales") or [0] * len(axes))[entry] == 1


def _factors(call: Call) -> list[Operand]:
    """For each of the resized axes."""
    op, axes = call.op, resized_axes(call)
    if not call.sizes("sizes"):
        scales = call.optional("scales") or op.literal(call.attr("scales"))
        return [op.Gather(scales, entry) for entry in range(len(axes))]
    sizes, policy = call.input("sizes").cast(TensorProto.FLOAT), call.attr("keep_aspect_ratio_policy", "stretch")
    ratios = [op.Gather(sizes, entry) / call.shape()[axis] for entry, axis in enumerate(axes)]
    return ratios if policy == "stretch" else [op.one("Min" if policy == "not_larger" else "Max", *ratios)] * len(axes)


def _computed_size(call: Call, axis: int, scale: Operand) -> Operand:
    """The result's size along an axis, from the inputs alone."""
    op, is_by_sizes = call.op, bool(call.sizes("sizes"))
    if is_by_sizes and call.attr("keep_aspect_ratio_policy", "stretch") == "stretch":
        return op.Gather(call.input("sizes"), resized_axes(call).index(axis))
    size = op.literal(call.shape()[axis], TensorProto.FLOAT) * scale
    return (size + 0.5 if is_by_sizes else size).cast(TensorProto.INT64)


def _coordinates(call: Call, axis: int, scale: Operand, has_result: bool) -> Operand:
    """Where each element of the result lies in the input."""
    op, mode, axes = call.op, call.attr(COORDINATES, "asymmetric"), resized_axes(call)
    old, size = op.literal(call.shape()[axis], TensorProto.FLOAT), call.output_shape()[axis]
    if has_result or isinstance(size, int):
        new, steps = op.literal(size, TensorProto.FLOAT), iota(op, size).cast(TensorProto.FLOAT)
    else:
        count = _computed_size(call, axis, scale)
        new, steps = count.cast(TensorProto.FLOAT), op.Range(0, count, 1).cast(TensorProto.FLOAT)
    shares, centered = steps / op.Max(new - 1, 1), (steps + 0.5) / scale - 0.5
    if crops(call):
        start, end = (
            op.Gather(call.input("roi"), axes.index(axis) + side).cast(old.elem_type) for side in (0, len(axes))
        )
        return start * (old - 1) + op.Where(
            new > 1, steps * (end - start) * (old - 1) / (new - 1), (end - start) * (old - 1) / 2
        )
    return {
        "asymmetric": steps / scale,
        "align_corners": shares * (old - 1),
        "half_pixel": centered,
        "pytorch_half_pixel": only_where(new > 1, centered),
        "half_pixel_symmetric": centered + (old - new / scale) / 2,
        "tf_half_pixel_for_nn": centered + 0.5,
    }[mode]


class Taps(NamedTuple):
    """How one axis is interpolated."""

    axis: int
    indices: Operand  # [the new size, taps]
    weights: Operand
    outside: Operand | None  # the results that are extrapolated


def axis_taps(call: Call, has_result: bool = True) -> Iterator[Taps]:
    """What replaces the node has no result to read a size from."""
    op, x, mode = call.op, call.input(), call.attr("mode").removeprefix("bi")
    for axis, scale in zip(resized_axes(call), _factors(call), strict=True):
        if is_unchanged(call, axis):
            continue
        places = _coordinates(call, axis, scale, has_result)
        size, reach = x.shape[axis], 1 if mode == "linear" else 2
        if call.attr("antialias"):  # shrinking widens the filter
            narrowing = op.Min(scale, 1)
            indices, distances = taps_around(places, op.Ceil(reach / narrowing).cast(TensorProto.INT64))
            distances = distances * narrowing
        else:
            indices, distances = taps_around(places, reach)
        weights = tap_weights(distances, mode, call.attr("cubic_coeff_a"))
        weights = only_where((indices > -1) & (indices < size), weights) if call.attr("exclude_outside") else weights
        weights = (weights / summed(weights, [1])).cast(x.elem_type)
        outside = along((places < 0) | (places > size - 1), axis, x.ndim) if crops(call) else None
        yield Taps(axis, op.Min(op.Max(indices, 0), size - 1), weights, outside)


def weighted_sum(x: Operand, axis: int, indices: Operand, weights: Operand) -> Operand:
    """A multiplication by a matrix of the weights would spread one NaN over the whole axis."""
    rest = [1] * (x.ndim - axis - 1)
    return summed(x.op.Gather(x, indices, axis=axis) * weights.reshape(*weights.shape, *rest), [axis + 1], keep=False)


def transposed_taps(taps: Taps, old: Size, new: Size) -> tuple[Operand, Operand]:
    """For each element of the input, the run of results that read it, and their weights. `new` is the index of none."""
    op = taps.indices.op
    matrix = summed(only_where(op.Equal(iota(op, old, 0, 3), taps.indices), taps.weights), [2], keep=False)
    is_read = (op.Abs(matrix) > 0).cast(TensorProto.FLOAT)
    first, last = (op.ArgMax(x, axis=1) for x in (is_read, is_read * (iota(op, new) + 1).cast(TensorProto.FLOAT)))
    picks = first + op.Range(0, op.ReduceMax(last - first, keepdims=0) + 1, 1)
    weights = only_where(picks < new, op.Gather(flat(matrix), op.Min(picks, new - 1) + iota(op, old, 0, 2) * new))
    return op.Where(op.Abs(weights) > 0, picks, new), weights
