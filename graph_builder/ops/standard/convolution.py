"""Convolutions."""

import math
from collections.abc import Iterator

from graph_builder.dims import Size, at_least, differ, same
from graph_builder.errors import ShapeError
from graph_builder.ops.argument_rules import choices
from graph_builder.ops.axes import same_size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.filter_gradients import filter_gradient
from graph_builder.ops.interpolation import sampled
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import (
    BatchAxis,
    Results,
    Trait,
    batch_axes_of,
    costs,
    declare,
    decomposes,
    gradient_of,
    infers,
    weights_of,
)
from graph_builder.ops.size_arguments import check_per_channel, target_sizes
from graph_builder.ops.sliding_windows import (
    AUTO_PADS,
    Geometry,
    convolved,
    geometry_of,
    patches,
    positions,
    spread_windows,
    windows_of,
)
from graph_builder.ops.tensor_ops import along, framed, iota, move_axis, replaced, summed, typed
from graph_builder.ops.trait_rules import first_axis
from graph_builder.ops.transform_calls import Backward, Gradients

declare(Trait.IGNORES_SIGNED_ZERO, "Conv")
declare(Trait.SLIDING_WINDOW, "Conv", "ConvTranspose")
choices("auto_pad", AUTO_PADS, "Conv", "ConvInteger", "ConvTranspose", "QLinearConv")
choices("activation", "none silu swish", "CausalConvWithState")


@infers("Conv", "ConvInteger", "QLinearConv", "DeformConv")
def conv(call: Call) -> Fact:
    x = call.ranked(0, 3, math.inf)
    w = call.ranked("W" if "W" in call.schema.positions else "w", len(x))
    same_size([x[1], w[1] * call.attr("group")], "the channels of X and those that W expects")
    if call.attr("group") < 1 or differ(w[0] % call.attr("group"), 0):
        raise ShapeError(f"the {w[0]} filters of W do not divide into {call.attr('group')} groups.")
    check_per_channel(call, w[0], "B")
    kernel = call.attr("kernel_shape", w[2:])
    for pair in zip(kernel, w[2:], strict=False):
        same_size(pair, "kernel_shape and the sizes of W")
    return call.result([x[0], w[0], *(positions(call, window) for window in windows_of(call, x[2:], kernel))])


@costs("Conv", "ConvInteger", "QLinearConv")
def conv_cost(call: Call) -> Size:
    weights = call.shape("W" if "W" in call.schema.positions else "w")
    return math.prod(call.output_shape()) * (2 * math.prod(weights[1:]) + bool(call.operand("B")))


@costs("ConvTranspose")
def conv_transpose_cost(call: Call) -> Size:
    return 2 * math.prod(call.shape()) * math.prod(call.shape(1)[1:])


@infers("ConvTranspose")
def conv_transpose(call: Call) -> Fact:
    x = call.ranked(0, 3, math.inf)
    w = call.ranked(1, len(x))
    same_size([x[1], w[0]], "the channels of X and those that W expects")
    channels = w[1] * call.attr("group")
    check_per_channel(call, channels, "B")
    extra = call.attr("output_padding") or (0,) * len(x)
    sizes: list[Size | None] = []
    for (size, reach, stride, before, after), more in zip(windows_of(call, x[2:], w[2:]), extra, strict=False):
        if call.attr("auto_pad").startswith("SAME"):
            sizes.append(size * stride if at_least(reach, stride) and not more else None)
        else:
            sizes.append(stride * (size - 1) + more + reach - before - after)
    return call.result([x[0], channels, *call.attr("output_shape", sizes)[2 - len(x) :]])


@infers("CausalConvWithState")
def causal_conv(call: Call) -> list[Fact]:
    (batch, channels, length), (filters, _, kernel) = call.ranked(0, 3), call.ranked(1, 3)
    channels = same_size([channels, filters], "the channels of input and of weight")
    check_per_channel(call, channels, "bias")
    return call.results((batch, channels, length), (batch, channels, (kernel - 1) * call.attr("dilation", 1)))


@infers("Col2Im")
def columns_to_image(call: Call) -> Fact:
    batch, rows, _ = call.ranked(0, 3)
    image, block = target_sizes(call, "image_shape"), target_sizes(call, "block_shape", least=1)
    same_size([len(image), len(block)], "the lengths of image_shape and block_shape")
    if None not in block and differ(rows % math.prod(block), 0):
        raise ShapeError(f"the size {rows} does not divide into blocks of {list(block)}.")
    return call.result([batch, None if None in block else rows // math.prod(block), *image])


batch_axes_of("ConvInteger", "QLinearConv")(first_axis(0))
batch_axes_of("DeformConv")(first_axis("X", "offset", "mask"))
batch_axes_of("Col2Im")(first_axis(0))
batch_axes_of("CausalConvWithState")(first_axis("input", "past_state"))


@batch_axes_of("Conv", "ConvTranspose")
def images_and_filters(call: Call) -> Iterator[BatchAxis]:
    yield BatchAxis([0], [0])
    if call.attr("group") == 1:
        yield BatchAxis([None, int(call.schema.name == "ConvTranspose"), 0], [1])


def _turned(w: Operand, group: int) -> Operand:
    """The filters of the adjoint: mirrored, and from the output channels of each group to its input channels."""
    (outs, ins, *kernel), axes = w.shape, list(range(2, w.ndim))
    if any(not same(size, 1) for size in kernel):
        w = typed(w.op.Slice(w, [-1] * len(axes), [-(2**63) + 1] * len(axes), axes, [-1] * len(axes)), w.shape)
    if group == 1:
        return move_axis(w, 0, 1)
    return move_axis(w.reshape(group, outs // group, ins, *kernel), 1, 2).reshape(group * ins, outs // group, *kernel)


def _mirrored(geometry: Geometry) -> Geometry:
    befores = [reach - 1 - before for reach, before in zip(geometry.reaches, geometry.befores, strict=True)]
    return geometry._replace(strides=[1] * len(befores), befores=befores)


def _bias_gradient(call: Backward, dy: Operand) -> Operand | None:
    return summed(summed(dy, range(2, dy.ndim), keep=False), [0], keep=False) if call.wants("B") else None


@gradient_of("Conv")
def conv_gradient(call: Backward, dy: Operand) -> Gradients:
    x, w, group = call.input(), call.input(1), call.attr("group")
    geometry, dx = geometry_of(call, w.shape[2:], x.shape[2:], dy.shape[2:]), None
    # Runtimes take more care over Conv than over ConvTranspose. But turning large filters in each run is slow.
    is_worth_turning = w.value.tensor is not None or not at_least(math.prod(w.shape), math.prod(dy.shape))
    if call.wants(0) and set(geometry.strides) == {1} and is_worth_turning:
        dx = convolved(dy, _turned(w, group), _mirrored(geometry), x.shape[2:], group)
    elif call.wants(0):
        dx = spread_windows(dy, w, geometry, x.shape[2:], group)
    return [dx, filter_gradient(call, x, dy, geometry, group) if call.wants(1) else None, _bias_gradient(call, dy)]


@gradient_of("ConvTranspose")
def conv_transpose_gradient(call: Backward, dy: Operand) -> Gradients:
    x, w, group = call.input(), call.input(1), call.attr("group")
    geometry = geometry_of(call, w.shape[2:], dy.shape[2:], x.shape[2:])
    dx = convolved(dy, w, geometry, x.shape[2:], group) if call.wants(0) else None
    return [dx, filter_gradient(call, dy, x, geometry, group) if call.wants(1) else None, _bias_gradient(call, dy)]


def _with_bias(call: Call, y: Operand) -> Operand:
    return y + along(call.input("B"), 1, y.ndim) if call.operand("B") else y


def _filtered(call: Call, windows: Operand) -> Operand:
    """Multiplies what `patches` gives with the filters."""
    w, group, result = call.input(1), call.attr("group"), call.output_shape()
    inner = math.prod(w.shape[1:])
    y = w.reshape(group, w.shape[0] // group, inner) @ windows.reshape(result[0], group, inner, math.prod(result[2:]))
    return _with_bias(call, y.reshape(*result))


@decomposes("Conv")
def conv_as_matmul(call: Call) -> Results:
    counts = call.output_shape()[2:]
    return _filtered(
        call, patches(call.input(), geometry_of(call, call.shape(1)[2:], call.shape()[2:], counts), counts)
    )


@decomposes("ConvTranspose")
def conv_with_gaps(call: Call) -> Results:
    x, w, group, sizes = call.input(), call.input(1), call.attr("group"), call.output_shape()[2:]
    geometry = geometry_of(call, w.shape[2:], sizes, x.shape[2:])
    for axis, stride in enumerate(geometry.strides, 2):
        size, rest = x.shape[axis], x.shape[axis + 1 :]
        gapped = framed(x.reshape(*replaced(x.shape, axis, size, 1)), [0] * (1 + len(rest)), [stride, *rest])
        x = gapped.reshape(*replaced(x.shape, axis, size * stride))
    return _with_bias(call, convolved(x, _turned(w, group), _mirrored(geometry), sizes, group))


@decomposes("DeformConv")
def conv_of_samples(call: Call) -> Results:
    op, x, groups, counts = call.op, call.input(), call.attr("offset_group"), call.output_shape()[2:]
    (batch, channels, *sizes), rank = x.shape, len(counts)
    geometry = geometry_of(call, call.shape(1)[2:], sizes, counts)
    grid, points = (*geometry.kernel, *counts), math.prod(geometry.kernel) * math.prod(counts)
    offsets, places = call.input("offset").reshape(batch * groups, *geometry.kernel, rank, *counts), []
    for axis, (size, stride, dilation, before) in enumerate(zip(*geometry, strict=True)):
        regular = iota(op, size, axis, 2 * rank) * dilation + iota(op, counts[axis], rank + axis, 2 * rank) * stride
        place = (regular - before).cast(x.elem_type) + op.Gather(offsets, axis, axis=1 + rank)
        places.append(place.reshape(batch * groups, points))
    samples = sampled(x.reshape(batch * groups, channels // groups, *sizes), places, "linear", "zeros")
    samples = samples * call.input("mask").reshape(batch * groups, 1, points) if call.operand("mask") else samples
    return _filtered(call, samples.reshape(batch, channels, *grid))


@gradient_of("Col2Im")
def image_to_columns(call: Backward, dy: Operand) -> Gradients:
    sizes, rank = dy.shape[2:], dy.ndim - 2
    # An empty tensor of this shape has sizes for the kernel, be they known or not.
    kernel = call.op.ConstantOfShape(call.op.Concat([0], call.input("block_shape"), axis=0)).shape[1:]
    geometry, afters = geometry_of(call, kernel, sizes, ()), (call.attr("pads") or (0,) * rank)[-rank:]
    axes = zip(sizes, geometry.befores, afters, geometry.reaches, geometry.strides, strict=True)
    counts = [(size + before + after - reach) // stride + 1 for size, before, after, reach, stride in axes]
    return patches(dy, geometry, counts).reshape(*call.shape())


@weights_of("Conv", "ConvTranspose")
def kernel_weights(call: Call) -> dict[int, int]:
    return {1: 1 if call.schema.name == "ConvTranspose" else 0}
