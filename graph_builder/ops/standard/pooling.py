"""Pooling operators."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Size, at_least, same
from graph_builder.errors import OpsetError
from graph_builder.ops.argument_rules import choices
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import is_needed, new_at, put
from graph_builder.ops.registry import (
    BatchAxis,
    Results,
    Trait,
    batch_axes_of,
    batching_of,
    costs,
    declare,
    decomposes,
    gradient_of,
    infers,
)
from graph_builder.ops.scatter_add import add_flat, last_updates
from graph_builder.ops.sliding_windows import (
    AUTO_PADS,
    Geometry,
    Window,
    geometry_of,
    positions,
    spread_windows,
    windows_of,
)
from graph_builder.ops.standard.reductions import one_for_each_input_element
from graph_builder.ops.tensor_ops import along, flat, framed, full, iota, only_where, summed, typed, wide
from graph_builder.ops.trait_rules import batch_axes_at
from graph_builder.ops.transform_calls import Backward, Batch, Gradients

_POOLS = ("MaxPool", "AveragePool", "LpPool")
_GLOBAL_POOLS = ("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool")

declare(Trait.KEEPS_ROUNDING, "MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
declare(Trait.OPTIONAL_OUTPUTS | Trait.WIDENS, "MaxPool")
declare(Trait.KEEPS_SCALE, "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
declare(Trait.SLIDING_WINDOW, "MaxPool", "AveragePool")
declare(Trait.KEEPS_SINGLE_ELEMENT, "GlobalAveragePool")
choices("auto_pad", AUTO_PADS, *_POOLS)
costs(*_GLOBAL_POOLS)(one_for_each_input_element)


@infers("MaxPool", "AveragePool", "LpPool")
def pool(call: Call) -> list[Fact]:
    x = call.ranked(0, 3, math.inf)
    windows = windows_of(call, x[2:], call.attr("kernel_shape", ()))
    return call.results([*x[:2], *(positions(call, window) for window in windows)])


@costs("MaxPool", "AveragePool", "LpPool")
def pool_cost(call: Call) -> Size:
    window: int = math.prod(call.attr("kernel_shape", ()))
    return math.prod(call.output_shape()) * window


@new_at(8, "MaxPool")
def without_indices(call: Call) -> None:
    if is_needed(call, 1):
        raise OpsetError("its indices need opset 8.")
    call.count = 1
    call.attrs.pop("storage_order", None)


@new_at(10, "MaxPool")
@new_at(18, "LpPool")
@new_at(19, "AveragePool")
def without_dilations(call: Call) -> None:
    pairs = zip(call.attr("dilations", ()), call.attr("kernel_shape"), strict=False)
    if all(dilation == 1 or size == 1 for dilation, size in pairs):
        call.attrs.pop("dilations", None)


def _spatial_windows(call: Call) -> list[Window]:
    """For what does not depend on the input's sizes, which need not be known."""
    kernel = call.attr("kernel_shape")
    return list(windows_of(call, (1,) * len(kernel), kernel))


def _refuse_negative_padding(call: Call) -> None:
    """With a stride above the kernel, SAME can ask for less than no padding. Few of onnxruntime's kernels take that."""
    if not call.attr("auto_pad").startswith("SAME"):
        return
    shape = call.input().value.shape or ()
    for axis, window in enumerate(_spatial_windows(call)):
        size = shape[axis + 2] if shape else None
        last_stretch = (size - 1) % window.stride + 1 if isinstance(size, int) else window.stride
        if last_stretch > int(window.reach):
            raise OpsetError("its stride is above its kernel, so auto_pad can give negative padding. Give it pads.")


def _counts_padding_and_rounds_up(call: Call) -> bool:
    """Such an AveragePool runs with negative padding from opset 10 on. Any other does from 19 on."""
    return bool(call.attr("ceil_mode") and call.attr("count_include_pad", 0))


@new_at(19, "AveragePool")
def no_negative_padding(call: Call) -> None:
    if not _counts_padding_and_rounds_up(call):
        _refuse_negative_padding(call)


@new_at(22, *_POOLS)
def no_window_in_the_padding(call: Call) -> None:
    """Before opset 22, onnx counts a last window that starts in the padding, and onnxruntime does not."""
    pairs = zip(_spatial_windows(call), call.attr("kernel_shape"), strict=True)
    # Runtimes take less padding than the kernel's size, whatever its dilation. Export then slices the result.
    if may_start_in_the_padding(call) and all(min(each.after + each.stride, int(each.reach)) <= k for each, k in pairs):
        rounding_down(call)


def may_start_in_the_padding(call: Call) -> bool:
    if not call.attr("ceil_mode") or call.attr("auto_pad").startswith("SAME"):
        return False
    shape = (x.shape if (x := call.operand(0)) else None) or ()
    for axis, (_, reach, stride, before, after) in enumerate(_spatial_windows(call)):
        size = shape[axis + 2] if shape else None
        if isinstance(size, int):
            may_overshoot = at_least(-((reach - size - before - after) // stride) * stride, size + before)
        else:
            may_overshoot = not at_least(reach, after + stride)
        if may_overshoot:
            return True
    return False


@new_at(10, "MaxPool", "AveragePool")
@new_at(18, "LpPool")
def rounding_down(call: Call) -> None:
    """Rounding up is rounding down with more padding at the end, though less than a whole window."""
    if _counts_padding_and_rounds_up(call):
        _refuse_negative_padding(call)
    if not call.attrs.pop("ceil_mode", 0) or call.attr("auto_pad").startswith("SAME"):
        return
    windows = _spatial_windows(call)
    befores, afters = [window.before for window in windows], [window.after for window in windows]
    wanted = [min(window.after + window.stride, int(window.reach)) - 1 for window in windows]
    if call.attrs.pop("count_include_pad", 0) and any(befores + afters):
        # The padding that was asked for counts in the average, and what is added here must not.
        put(call, "X", call.op.Pad(call.input(), [0, 0, *befores, 0, 0, *map(min, afters, wanted)]))
        befores, wanted = [0] * len(windows), [max(all_ - own, 0) for all_, own in zip(wanted, afters, strict=True)]
    call.attrs |= {"auto_pad": "NOTSET", "pads": (*befores, *wanted)}


@infers("MaxUnpool")
def unpool(call: Call) -> Fact:
    x, given = call.ranked(0, 3, math.inf), call.sizes("output_shape")
    windows = windows_of(call, x[2:], call.attr("kernel_shape", ()))
    return call.result(given or [*x[:2], *((w.size - 1) * w.stride + w.reach - w.before - w.after for w in windows)])


@infers(*_GLOBAL_POOLS)
def global_pool(call: Call) -> Fact:
    x = call.ranked(0, 2, math.inf)
    return call.result([*x[:2], *[1] * (len(x) - 2)])


@batch_axes_of(*_POOLS, *_GLOBAL_POOLS)
def images_and_channels(call: Call) -> Iterator[BatchAxis]:
    """MaxPool's indices count through the whole batch."""
    return batch_axes_at(call, [] if is_needed(call, 1) else [0, 1])


@batching_of("MaxPool")
def indices_within_each_row(call: Batch) -> Results:
    if not is_needed(call, 1):
        return None
    shape, result = call.shape(), (call.size, *call.output_shape())
    y, indices = (x.reshape(*result) for x in call.again(call.rows().reshape(call.size * shape[0], *shape[1:])))
    return [y, indices - iota(call.op, call.size, 0, len(result)) * math.prod(shape)]


@gradient_of("MaxPool")
def max_pool_gradient(call: Backward, dy: Operand) -> Gradients:
    """Of equal elements in a window, the first gets the gradient."""
    geometry = _geometry(call)
    is_tiled = (
        same(list(geometry.kernel), list(geometry.strides))
        and same(list(geometry.strides), geometry.reaches)
        and dy.ndim == 4
    )
    is_tiled &= dy.elem_type != TensorProto.DOUBLE  # which Resize has no kernel for
    if is_tiled and same(geometry.spans(dy.shape[2:]), list(call.shape()[2:])) and not any(call.attr("pads", ())):
        return _to_the_first_largest(call, wide(dy), geometry.strides)
    attrs = {name: value for name, value in call.attrs.items() if name != "storage_order"}
    op, (batch, channels, *sizes), x = call.op, call.shape(), call.input()
    largest, indices = (typed(each, dy.shape) for each in op.many("MaxPool", 2, x, **attrs))
    # For a window of nothing but -inf or NaN, onnxruntime 1.23 gives an index outside the channel.
    _, firsts = op.many("MaxPool", 2, full(op, (1, 1, *sizes), 0, TensorProto.FLOAT), **attrs)
    starts = (iota(op, batch * channels) * math.prod(sizes)).reshape(batch, channels, *[1] * len(sizes))
    lowest = float(np.finfo(np.float64 if x.elem_type == TensorProto.DOUBLE else np.float32).min)
    indices = op.Where(wide(largest) <= lowest, starts + typed(firsts, (1, 1, *dy.shape[2:])), indices)
    return add_flat(call, call.shape(), indices, dy)


def _to_the_first_largest(call: Call, dy: Operand, window: Sequence[int]) -> Operand:
    """For windows that tile an image. onnxruntime's MaxPool is many times slower when it is asked for indices."""
    op, x = call.op, call.input()
    (height, width), (rows, columns) = window, dy.shape[2:]

    def enlarged(y: Operand) -> Operand:
        how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return typed(op.Resize(y, None, [1.0, 1.0, float(height), float(width)], **how), x.shape)

    ranks = op.Tile(np.arange(height * width, 0, -1, dtype=np.float32).reshape(window), [rows, columns])
    scores = op.Equal(x, enlarged(call.output())).cast(TensorProto.FLOAT) * ranks
    best = op.MaxPool(scores, kernel_shape=window, strides=window)
    return enlarged(dy) * op.Equal(enlarged(best), ranks).cast(dy.elem_type)


def _geometry(call: Call) -> Geometry:
    return geometry_of(call, call.attr("kernel_shape"), call.shape()[2:], call.output_shape()[2:])


def _to_each_element(call: Call, y: Operand) -> Operand:
    """For each element, the sum over the windows that it is in."""
    (batch, channels, *sizes), geometry = call.shape(), _geometry(call)
    ones = full(call.op, (1, 1, *geometry.kernel), 1, y.elem_type)
    return spread_windows(y.reshape(batch * channels, 1, *y.shape[2:]), ones, geometry, sizes).reshape(*call.shape())


@gradient_of("AveragePool")
def average_pool_gradient(call: Backward, dy: Operand) -> Gradients:
    op, shape, geometry = call.op, call.shape(), _geometry(call)
    pads, counts = call.attr("pads") if call.attr("auto_pad") == "NOTSET" else None, op.literal(1.0, dy.elem_type)
    for axis, (size, stride, dilation, before) in enumerate(zip(*geometry, strict=True), 2):
        places = iota(op, dy.shape[axis], 0, 2) * stride + iota(op, size) * dilation - before
        if not call.attr("count_include_pad"):
            inside = (places > -1) & (places < shape[axis])
        elif call.attr("auto_pad").startswith("SAME"):
            inside = places < (shape[axis] - 1) // stride * stride + size - before
        else:
            inside = places < shape[axis] + (pads[axis - len(shape)] if pads else 0)
        counts = counts * along(summed(inside.cast(dy.elem_type), [1], keep=False), axis, len(shape))
    return _to_each_element(call, dy / op.Max(counts, 1))


@gradient_of("LpPool", "GlobalLpPool")
def lp_pool_gradient(call: Backward, dy: Operand) -> Gradients:
    op, x, y, power = call.op, call.input(), call.output(), float(call.attr("p") - 1)
    shares = only_where(y > 0, dy / op.Pow(y, power))
    shares = _to_each_element(call, shares) if call.schema.name == "LpPool" else shares
    return shares * (x if power == 1 else op.Sign(x) * op.Pow(op.Abs(x), power))


@decomposes("GlobalAveragePool")
def mean_of_each_channel(call: Call) -> Results:
    return call.op.ReduceMean(call.input(), axes=list(range(2, len(call.shape()))))


@gradient_of("GlobalMaxPool")
def global_max_pool_gradient(call: Backward, dy: Operand) -> Gradients:
    op, (batch, channels, *sizes) = call.op, call.shape()
    first = op.ArgMax(call.input().reshape(batch, channels, math.prod(sizes)), axis=2)
    return only_where(op.Equal(iota(op, math.prod(sizes)), first), dy.reshape(batch, channels, 1)).reshape(
        *call.shape()
    )


@decomposes("MaxUnpool")
def unpool_by_gathering(call: Call) -> Results:
    """Windows that overlap can name one place twice, which a scatter must not get."""
    x, shape = flat(call.input()), call.output_shape()
    sources = last_updates(math.prod(shape), flat(call.input(1)))
    return call.op.Gather(framed(x, [1], [x.shape[0] + 1]), sources).reshape(*shape)
