"""GridSample, AffineGrid, RoiAlign and the other operators on image coordinates and regions."""

import math
from collections.abc import Iterator

import numpy as np

from graph_builder.dims import Size
from graph_builder.errors import OpsetError, ShapeError
from graph_builder.ops.argument_rules import canonicalizes, choices, implied_before
from graph_builder.ops.axes import same_size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.interpolation import sampled
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import (
    BatchAxis,
    Results,
    Trait,
    batch_axes_of,
    body_of,
    changed_at,
    declare,
    decomposes,
    infers,
)
from graph_builder.ops.size_arguments import target_sizes
from graph_builder.ops.tensor_ops import along, flat, iota, spread, summed

_COORDINATES = "coordinate_transformation_mode"
declare(Trait.SELECTS_BY_ORDER | Trait.SELECTS_BY_VALUE, "NonMaxSuppression")
choices("mode", "nearest linear cubic bilinear bicubic", "GridSample")
choices("padding_mode", "zeros border reflection", "GridSample")
choices("mode", "avg max", "RoiAlign")
choices(_COORDINATES, "half_pixel output_half_pixel", "RoiAlign")
choices("pixel_format", "RGB BGR Grayscale", "ImageDecoder")
implied_before("RoiAlign", coordinate_transformation_mode="output_half_pixel")


@infers("GridSample")
def grid_sample(call: Call) -> Fact:
    x = call.ranked(0, 3, math.inf)
    if len(x) != 4 and call.schema.since < 20:
        raise OpsetError(f"X has rank {len(x)}, and any rank but 4 needs opset 20.")
    grid = call.ranked(1, len(x))
    same_size([len(x) - 2, grid[-1]], "the number of spatial axes and the last size of grid")
    return call.result([same_size([x[0], grid[0]], "the batch sizes"), x[1], *grid[1:-1]])


@canonicalizes("GridSample")
def mode_of_this_version(call: Call) -> None:
    mode = call.attrs.get("mode")
    if mode in ("linear", "cubic", "bilinear", "bicubic"):
        call.attrs["mode"] = "bi" * (call.schema.since < 20) + mode.removeprefix("bi")


@changed_at(20, "GridSample")
def renamed_modes(call: Call) -> None:
    call.attr("mode")  # this raises for a mode that a function's caller gives, which cannot be renamed
    if call.op.opset < 20 and len(call.shape()) != 4:
        raise OpsetError("only images can be sampled before opset 20.")


@infers("AffineGrid")
def affine_grid(call: Call) -> Fact:
    theta, size = call.ranked(0, 3), target_sizes(call, "size")
    if len(size) not in (4, 5):
        raise ShapeError(f"size must have 4 or 5 entries, not {len(size)}.")
    same_size([len(size) - 2, theta[1]], "the number of spatial axes and the rows of theta")
    return call.result([theta[0], *size[2:], len(size) - 2])


@body_of("AffineGrid")
def affine_grid_by_columns(call: Call) -> Results:
    """The last column of theta, plus each other one times the coordinate that it belongs to."""
    op, theta, count = call.op, call.input(), len(target_sizes(call, "size")) - 2
    spatial = list(range(1, count + 1))
    grid = op.Unsqueeze(op.Gather(theta, count, axis=2), spatial)
    for axis in range(count):
        size = op.Gather(call.input("size"), axis + 2)
        steps, length = op.Range(0, size, 1).cast(theta.elem_type), size.cast(theta.elem_type)
        places = steps * 2 / op.Max(length - 1, 1) if call.attr("align_corners") else (steps * 2 + 1) / length
        column = op.Unsqueeze(op.Gather(theta, count - 1 - axis, axis=2), spatial)
        grid = grid + column * op.Unsqueeze(places - 1, list(range(1, count - axis + 1)))
    return grid


@infers("RoiAlign")
def roi_align(call: Call) -> Fact:
    x, (regions, corners) = call.ranked(0, 4), call.ranked("rois", 2)
    same_size([4, corners], "the 4 coordinates of a region and the last size of rois")
    regions = same_size([regions, *call.ranked("batch_indices", 1)], "the numbers of rois and of batch_indices")
    return call.result([regions, x[1], call.attr("output_height"), call.attr("output_width")])


@batch_axes_of("GridSample")
def images_channels_and_points(call: Call) -> Iterator[BatchAxis]:
    yield from (BatchAxis([0, 0], [0]), BatchAxis([1], [1]), BatchAxis([None, 1], [2]))


@decomposes("GridSample")
def grid_sample_by_gathering(call: Call) -> Results:
    op, x, grid, aligned = call.op, call.input(), call.input(1), bool(call.attr("align_corners"))
    grid = grid.reshape(x.shape[0], math.prod(grid.shape[1:-1]), x.ndim - 2).cast(x.elem_type)
    places = []
    for axis, size in enumerate(x.shape[2:]):
        share = (op.Gather(grid, x.ndim - 3 - axis, axis=2) + 1) / 2
        places.append(share * (size - 1) if aligned else share * size - 0.5)
    mode = call.attr("mode").removeprefix("bi")
    return sampled(x, places, mode, call.attr("padding_mode"), aligned).reshape(*call.output_shape())


@batch_axes_of("AffineGrid")
def transformations(call: Call) -> Iterator[BatchAxis]:
    yield BatchAxis([0], [0], sized_by=(1, 0))


@batch_axes_of("RoiAlign")
def channels_and_regions(call: Call) -> Iterator[BatchAxis]:
    yield from (BatchAxis([1], [1]), BatchAxis([None, 0, 0], [0]))


def _region_samples(call: Call, axis: int, bins: Size) -> tuple[Operand, Operand]:
    """Where the bins are sampled along an axis of the image, and the weights. Both are [regions, bins, samples].

    Without a `sampling_ratio`, each region gets as many samples as the largest needs, and the spare ones weigh 0.
    """
    op, size, is_aligned = call.op, call.shape()[axis], call.attr(_COORDINATES, "output_half_pixel") == "half_pixel"
    corners = call.input("rois") * call.attr("spatial_scale") - 0.5 * is_aligned
    start, end = (op.Gather(corners, np.array([[side - axis]]), axis=1) for side in (3, 5))
    step = (end - start if is_aligned else op.Max(end - start, 1)) / bins
    if ratio := call.attr("sampling_ratio"):
        count, samples = op.literal(ratio, step.elem_type), iota(op, ratio).cast(step.elem_type)
    else:
        count = op.Ceil(step)
        samples = op.Range(0, op.ReduceMax(op.Pad(flat(count), [0, 1], 1), keepdims=0), 1)
    places = start + iota(op, bins, 1, 3).cast(step.elem_type) * step + (samples + 0.5) * step / op.Max(count, 1)
    counts = (samples < count) & (places >= -1) & (places <= size)
    return op.Min(op.Max(places, 0), size - 1), counts.cast(step.elem_type) / op.Max(count, 1)


@decomposes("RoiAlign")
def regions_by_grid_sample(call: Call) -> Results:
    """The images are stacked into one, so that none is copied for each of its regions."""
    if call.attr("mode") != "avg":
        return None
    op, x, (batch, channels, height, width) = call.op, call.input(), call.shape()
    regions, _, rows, columns = call.output_shape()
    (ys, by_row), (xs, by_column) = _region_samples(call, 2, rows), _region_samples(call, 3, columns)
    ys = ys + along(call.input("batch_indices").cast(ys.elem_type), 0, 3) * height
    ys, xs = op.Unsqueeze((2 * ys + 1) / (batch * height) - 1, [3, 4]), op.Unsqueeze((2 * xs + 1) / width - 1, [1, 2])
    weights = op.Unsqueeze(by_row, [3, 4]) * op.Unsqueeze(by_column, [1, 2])
    points = op.Concat(*(op.Unsqueeze(spread(each, weights.shape), [5]) for each in (xs, ys)), axis=5)
    image = x.transpose(1, 0, 2, 3).reshape(1, channels, batch * height, width)
    values = op.GridSample(image, points.reshape(1, regions, math.prod(weights.shape[1:]), 2), padding_mode="border")
    return summed(values.reshape(channels, *weights.shape) * weights, [3, 5], keep=False).transpose(1, 0, 2, 3)
