"""The gradient of a convolution for its filters, by matrix multiplication, which is several times as fast as a Conv."""

import math
from collections.abc import Sequence

from graph_builder.dims import Size, at_least, same
from graph_builder.ops.operands import Operand, Operators
from graph_builder.ops.sliding_windows import Geometry
from graph_builder.ops.tensor_ops import along, framed, full, iota, move_axis, summed, swap_last, wide
from graph_builder.ops.transform_calls import Backward

_SCANS = 9  # the opset from which Scan has no batch axis
_SMALL_IMAGE = 200  # in windows. Up to this size, one product for the batch beats one for each image
_FEW_CHANNELS = 4
_TILE = 32


def filter_gradient(call: Backward, x: Operand, dy: Operand, geometry: Geometry, group: int) -> Operand:
    """`x` is what the windows slide over, and `dy` has a number for each window and filter."""
    (batch, channels, *_), (_, filters, *counts) = x.shape, dy.shape
    if group > 1 and same(channels, group):
        return _depthwise(x, dy, geometry)
    if group == 1 and len(counts) > 1 and at_least(_FEW_CHANNELS, channels):
        multiply, order = _by_rows, (geometry.kernel[-1], channels, *geometry.kernel[:-1])
    else:
        multiply, order = _by_im2col, (*geometry.kernel, channels // group)

    def add_image(total: Operand, *images: Operand) -> list[Operand]:
        image, slopes = (each.reshape(1, *each.shape) for each in images)
        return [total + wide(multiply(image, slopes, geometry, group))]

    if at_least(_SMALL_IMAGE, math.prod(counts)) or at_least(1, batch) or call.op.opset < _SCANS:
        product = multiply(x, dy, geometry, group)
    else:  # the windows of one image stay in the cache, and those of a batch would not
        shape = _grouped(group, filters // group, math.prod(geometry.kernel) * (channels // group))
        product = call.scan(add_image, [wide(full(call.op, shape, 0, x.elem_type))], [x, dy])[0].cast(x.elem_type)
    return move_axis(product.reshape(filters, *order), *((1, -1) if multiply is _by_rows else (-1, 1)))


def _grouped(group: int, *sizes: Size) -> Sequence[Size]:
    """The shape of a matrix for each group. A single one has no axis for that, so that runtimes can use Gemm."""
    return sizes if group == 1 else (group, *sizes)


def _channels_first(x: Operand) -> Operand:
    return x.reshape(x.shape[1], 1, *x.shape[2:]) if same(x.shape[0], 1) else move_axis(x, 1, 0)


def _window_places(op: Operators, geometry: Geometry, counts: Sequence[Size]) -> Operand:
    """Where each element of each window is in a padded, flat image, with the shape [*counts, *kernel]."""
    places, rank = op.literal(0), len(counts)
    for axis, (size, stride, dilation, span) in enumerate(zip(*geometry[:3], geometry.spans(counts), strict=True)):
        own = iota(op, counts[axis], axis, 2 * rank) * stride + iota(op, size, rank + axis, 2 * rank) * dilation
        places = places * span + own
    return places


def _by_im2col(x: Operand, dy: Operand, geometry: Geometry, group: int) -> Operand:
    """For each group, a row for each filter, with the channels last. In that layout, Gather copies runs."""
    (batch, channels, *_), (_, filters, *counts) = x.shape, dy.shape
    spans, points, own = geometry.spans(counts), batch * math.prod(counts), channels // group
    padded, area = framed(x, geometry.befores, spans), math.prod(spans)
    if same(batch, 1):
        pixels = swap_last(padded.reshape(*_grouped(group, own, area)))
    elif group == 1:
        pixels = swap_last(padded.reshape(batch, own, area))
    else:  # onnxruntime's Transpose is quick only where one axis moves
        pixels = swap_last(_channels_first(padded).reshape(group, own, batch * area)).reshape(group, batch, area, own)
    if any(not same(each, 1) for each in (*geometry.kernel, *geometry.strides)):
        pixels = x.op.Gather(pixels, _window_places(x.op, geometry, counts), axis=pixels.ndim - 2)
    windows = pixels.reshape(*_grouped(group, points, math.prod(geometry.kernel) * own))
    return _channels_first(dy).reshape(*_grouped(group, filters // group, points)) @ windows


def _row_places(op: Operators, geometry: Geometry, counts: Sequence[Size], batch: Size) -> Operand:
    """The rows of a padded batch that the windows cover, for all axes but the last: [kernel, batch, counts]."""
    kernel, strides, dilations, befores = geometry
    leading = Geometry(kernel[:-1], strides[:-1], dilations[:-1], befores[:-1])
    taps, count = math.prod(leading.kernel), math.prod(counts)
    places = swap_last(_window_places(op, leading, counts).reshape(count, taps)).reshape(taps, 1, count)
    return places + along(iota(op, batch) * math.prod(leading.spans(counts)), 1, 3)


def _by_rows(x: Operand, dy: Operand, geometry: Geometry, group: int) -> Operand:
    """With few channels, the runs that are worth copying are rows. The last axis of the kernel comes first."""
    op, (batch, channels, *_), (_, filters, *counts, width) = x.op, x.shape, dy.shape
    *spans, length = geometry.spans([*counts, width])
    height, points, size = batch * math.prod(spans), batch * math.prod(counts) * width, geometry.kernel[-1]
    lines = _channels_first(framed(x, geometry.befores, [*spans, length])).reshape(channels * height, length)
    columns = iota(op, size, 0, 2) * geometry.dilations[-1] + iota(op, width) * geometry.strides[-1]
    lines = swap_last(op.Gather(swap_last(lines), columns)).reshape(size * channels, height, width)
    windows = op.Gather(lines, _row_places(op, geometry, counts, batch), axis=1)
    windows = windows.reshape(math.prod(geometry.kernel) * channels, points)
    return _channels_first(dy).reshape(filters, points) @ swap_last(windows)


def _depthwise(x: Operand, dy: Operand, geometry: Geometry) -> Operand:
    """With one channel to a group, im2col would copy single numbers, and multiply by a vector.

    So along the last axis, each place in a tile of dy is multiplied with each in a tile of x. The gradient is the sums
    of a few diagonals of that product.
    """
    op, (batch, channels, *_), (_, filters, *counts, width) = x.op, x.shape, dy.shape
    tile, tiles = (width, 1) if at_least(2 * _TILE, width) else (_TILE, (width + _TILE - 1) // _TILE)
    *spans, length = geometry.spans([*counts, tiles * tile])
    (*kernel, size), stride, reach = geometry.kernel, geometry.strides[-1], geometry.spans([*counts, tile])[-1]
    height, rows, taps = math.prod(spans), batch * math.prod(counts) * tiles, math.prod(kernel)
    lines = _channels_first(framed(x, geometry.befores, [*spans, length])).reshape(channels, batch * height, length)
    if not same(tiles, 1):
        lines = op.Gather(lines, iota(op, tiles, 0, 2) * (tile * stride) + iota(op, reach), axis=2)
    if counts:
        lines = op.Gather(lines, _row_places(op, geometry, counts, batch), axis=1)
    slopes = _channels_first(framed(dy, [0], [tiles * tile])).reshape(channels, filters // channels, 1, rows, tile)
    product = swap_last(slopes) @ lines.reshape(channels, 1, taps, rows, reach)
    diagonals = iota(op, size, 0, 2) * geometry.dilations[-1] + iota(op, tile) * (reach + stride)
    terms = op.Gather(product.reshape(filters, taps, tile * reach), diagonals, axis=2)
    return summed(terms, [3], keep=False).reshape(filters, 1, *kernel, size)
