"""Convolutions."""

import math

from graph_builder.dims import Size, at_least, differ
from graph_builder.errors import ShapeError
from graph_builder.ops.axes import same_size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.registry import Trait, costs, declare, infers
from graph_builder.ops.sizing import check_per_channel, target_sizes
from graph_builder.ops.spelling import choices
from graph_builder.ops.windows import AUTO_PADS, positions, windows_of

declare(Trait.BLIND_TO_SIGN, "Conv")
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
