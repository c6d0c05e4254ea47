"""The layers of neural networks: convolution, pooling, resizing, normalization and attention."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graph_builder.dims import Size, at_least, differ, minimum
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.ops.axes import Sizes, check_broadcasts_into, same_size
from graph_builder.ops.call import Call, Fact, UnknownError
from graph_builder.ops.registry import Trait, costs, declare, infers

declare(Trait.KEEPS_DIGITS, "MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "Resize")
declare(Trait.BLIND_TO_SIGN, "Conv", "LayerNormalization")
declare(Trait.OPTIONAL_OUTPUTS, "MaxPool", "LayerNormalization")
declare(Trait.RANKS, "NonMaxSuppression")


class _Window(NamedTuple):
    """One spatial axis of a convolution or a pool. `reach` is the kernel's size with its dilation."""

    size: Size
    reach: Size
    stride: int
    before: int
    after: int


def _windows(call: Call, sizes: Sizes, kernel: Sequence[Size]) -> Iterator[_Window]:
    rank = len(sizes)
    strides, dilations = call.attr("strides") or (1,) * rank, call.attr("dilations") or (1,) * rank
    pads = (call.attr("auto_pad") != "VALID" and call.attr("pads")) or (0,) * 2 * rank
    if not len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == rank:
        raise ShapeError(
            f"for {rank} spatial axes, the kernel, strides and dilations need {rank} entries, and pads {2 * rank}."
        )
    if any(at_least(0, size) for size in (*kernel, *strides, *dilations)):
        raise ShapeError("the kernel's sizes, strides and dilations must be positive.")
    for axis, size in enumerate(sizes):
        yield _Window(size, (kernel[axis] - 1) * dilations[axis] + 1, strides[axis], pads[axis], pads[axis + rank])


def _positions(call: Call, window: _Window) -> Size | None:
    size, reach, stride, before, after = window
    is_pool = call.schema.name.endswith("Pool")
    if call.attr("auto_pad", "").startswith("SAME"):
        # onnxruntime's pools leave the dilation out when they work out the padding.
        return None if is_pool and set(call.attr("dilations", ())) - {1} else (size + stride - 1) // stride
    room = size + before + after - reach
    if at_least(-1, room):
        if not is_pool:
            raise ShapeError(f"the kernel spans {reach}, and the padded input only {size + before + after}.")
        return None
    if not call.attr("ceil_mode"):
        return room // stride + 1
    plain = (room + stride - 1) // stride + 1
    inside = minimum(plain, (size + before - 1) // stride + 1)  # a window cannot start past the input
    # Before opset 22 onnx's inference counts such a window, so that its checker would refuse the true size.
    return None if call.schema.since < 22 and isinstance(inside, int) and inside != plain else inside


def _check_per_channel(call: Call, channels: Size, *names: str) -> None:
    for name in names:
        if (value := call.operand(name)) and value.shape is not None:
            same_size([channels, *call.ranked(name, 1)], f"the number of channels and the size of {name}")


@infers("Conv", "ConvInteger", "QLinearConv")
def conv(call: Call) -> Fact:
    x = call.ranked(0, 3, math.inf)
    w = call.ranked("W" if call.schema.name == "Conv" else "w", len(x))
    same_size([x[1], w[1] * call.attr("group")], "the channels of X and those that W expects")
    if call.attr("group") < 1 or differ(w[0] % call.attr("group"), 0):
        raise ShapeError(f"the {w[0]} filters of W do not divide into {call.attr('group')} groups.")
    _check_per_channel(call, w[0], "B")
    kernel = call.attr("kernel_shape", w[2:])
    for pair in zip(kernel, w[2:], strict=False):
        same_size(pair, "kernel_shape and the sizes of W")
    return call.result([x[0], w[0], *(_positions(call, window) for window in _windows(call, x[2:], kernel))])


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
    _check_per_channel(call, channels, "B")
    extra = call.attr("output_padding") or (0,) * len(x)
    sizes: list[Size | None] = []
    for (size, reach, stride, before, after), more in zip(_windows(call, x[2:], w[2:]), extra, strict=False):
        if call.attr("auto_pad").startswith("SAME"):
            sizes.append(size * stride if at_least(reach, stride) and not more else None)
        else:
            sizes.append(stride * (size - 1) + more + reach - before - after)
    return call.result([x[0], channels, *call.attr("output_shape", sizes)[2 - len(x) :]])


@infers("MaxPool", "AveragePool", "LpPool")
def pool(call: Call) -> list[Fact]:
    x = call.ranked(0, 3, math.inf)
    windows = _windows(call, x[2:], call.attr("kernel_shape", ()))
    return call.results([*x[:2], *(_positions(call, window) for window in windows)])


@costs("MaxPool", "AveragePool", "LpPool")
def pool_cost(call: Call) -> Size:
    window: int = math.prod(call.attr("kernel_shape", ()))
    return math.prod(call.output_shape()) * window


@infers("MaxUnpool")
def unpool(call: Call) -> Fact:
    x, given = call.ranked(0, 3, math.inf), call.sizes("output_shape")
    windows = _windows(call, x[2:], call.attr("kernel_shape", ()))
    return call.result(given or [*x[:2], *((w.size - 1) * w.stride + w.reach - w.before - w.after for w in windows)])


@infers("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool")
def global_pool(call: Call) -> Fact:
    x = call.ranked(0, 2, math.inf)
    return call.result([*x[:2], *[1] * (len(x) - 2)])


@infers("Resize", "Upsample", since=9)
def resize(call: Call) -> Fact:
    shape: list[Any] = list(call.shape())
    axes = call.axes(len(shape), call.attr("axes") or range(len(shape)))
    sizes, scales = call.sizes("sizes", len(axes)), call.constant("scales")
    if not sizes and not call.operand("scales"):
        raise SignatureError("it needs scales or sizes.")
    if sizes:
        new = list(sizes) if call.attr("keep_aspect_ratio_policy", "stretch") == "stretch" else [None] * len(sizes)
    elif scales is None or call.attr("coordinate_transformation_mode") == "tf_crop_and_resize":
        new = [None] * len(axes)
    else:
        same_size([len(axes), scales.size], "the number of axes and of scales")
        new = [_scaled(shape[axis], scale) for axis, scale in zip(axes, scales.ravel().tolist(), strict=True)]
    same_size([len(axes), len(new)], "the number of axes and of sizes")
    for axis, size in zip(axes, new, strict=True):
        shape[axis] = size
    return call.result(shape)


def _scaled(size: Size, scale: float) -> Size | None:
    if not 0 < scale < math.inf:
        raise ShapeError(f"a scale must be positive, not {scale}.")
    numerator, denominator = scale.as_integer_ratio()
    if denominator <= 64:
        return size * numerator // denominator
    # Runtimes multiply in single or in double precision.
    return int(size * scale) if isinstance(size, int) and int(size * scale) == int(np.float32(size * scale)) else None


@infers("BatchNormalization", "InstanceNormalization", since=6)
def channel_normalization(call: Call) -> list[Fact]:
    x = call.ranked(0, 1, math.inf)
    if not call.attr("spatial", 1):
        raise UnknownError
    channels = x[1] if len(x) > 1 else 1
    _check_per_channel(call, channels, *(formal.name for formal in call.schema.inputs[1:]))
    return call.results(x, [channels])


@infers("GroupNormalization", since=21)
def group_normalization(call: Call) -> Fact:
    x, groups = call.ranked(0, 2, math.inf), call.attr("num_groups")
    if groups < 1 or differ(x[1] % groups, 0):
        raise ShapeError(f"{x[1]} channels do not divide into {groups} groups.")
    _check_per_channel(call, x[1], "scale", "bias")
    return call.result(x)


@infers("LRN", "MeanVarianceNormalization")
def plain_normalization(call: Call) -> Fact:
    return call.result(call.shape())


@infers("LayerNormalization", "RMSNormalization")
def layer_normalization(call: Call) -> list[Fact]:
    x = call.shape()
    axis = call.axis(len(x))
    for index in range(1, len(call.inputs)):
        if call.operand(index):
            check_broadcasts_into(call.shape(index), x, call.schema.input(index).name)
    statistics = call.result([*x[:axis], *[1] * (len(x) - axis)], elem_type=call.attr("stash_type"))
    return [call.result(x), statistics, statistics]


@costs("LayerNormalization", "GroupNormalization", "InstanceNormalization")
def normalization_cost(call: Call) -> Size:
    return 7 * math.prod(call.shape())  # the mean, a difference, its square and their mean, two factors and the bias


@costs("RMSNormalization")
def rms_normalization_cost(call: Call) -> Size:
    return 4 * math.prod(call.shape())


@costs("BatchNormalization")
def batch_normalization_cost(call: Call) -> Size:
    return 2 * math.prod(call.shape())


def _heads(call: Call, index: int, attribute: str) -> Sizes:
    """An input's batch, heads, sequence and head size, whether it has three axes or four."""
    shape, heads = call.ranked(index, 3, 4), call.attr(attribute)
    if len(shape) == 4:
        return shape
    if not heads:
        raise SignatureError(f"inputs of rank 3 need the attribute {attribute!r}.")
    if differ(shape[2] % heads, 0):
        raise ShapeError(f"the size {shape[2]} does not divide into {heads} heads.")
    return shape[0], heads, shape[1], shape[2] // heads


@infers("RotaryEmbedding")
def rotary_embedding(call: Call) -> Fact:
    rotated = call.attr("rotary_embedding_dim") or _heads(call, 0, "num_heads")[3]
    for name in ("cos_cache", "sin_cache"):
        cache = call.ranked(name, 2 if call.operand("position_ids") else 3)
        same_size([rotated // 2, cache[-1]], f"half of the rotated size and the last size of {name}")
    return call.result(call.shape())


@infers("Attention")
def attention(call: Call) -> list[Fact]:
    if any(value and value.shape is None for value in map(call.operand, ("Q", "K", "V", "past_key"))):
        return call.results(None)  # onnx's own inference gives wrong ranks then
    q, k, v = _heads(call, 0, "q_num_heads"), _heads(call, 1, "kv_num_heads"), _heads(call, 2, "kv_num_heads")
    batch = same_size([q[0], k[0], v[0]], "the batch sizes")
    same_size([q[3], k[3]], "the head sizes of Q and K")
    heads = same_size([k[1], v[1]], "the numbers of heads of K and V")
    if heads != 0 and differ(q[1] % heads, 0):
        raise ShapeError(f"the {q[1]} heads of Q are no multiple of the {heads} of K.")
    total = same_size([k[2], v[2]], "the lengths of K and V") + (
        call.ranked("past_key", 4)[2] if call.operand("past_key") else 0
    )
    if (mask := call.operand("attn_mask")) and mask.shape:
        # From opset 24 on, a mask that is too short is padded.
        check_broadcasts_into(call.shape("attn_mask")[:-1], (batch, q[1], q[2]), "attn_mask, but for its last axis,")
    y = (batch, q[1], q[2], v[3]) if len(call.shape()) == 4 else (batch, q[2], q[1] * v[3])
    return call.results(y, (batch, heads, total, k[3]), (batch, heads, total, v[3]), (batch, q[1], q[2], total))


@costs("Attention")
def attention_cost(call: Call) -> Size:
    """Two products and a softmax, over all of the scores: a causal mask saves nothing here."""
    q, v = _heads(call, 0, "q_num_heads"), _heads(call, 2, "kv_num_heads")
    total = v[2] + (call.shape("past_key")[2] if call.operand("past_key") else 0)
    return math.prod(q[:3]) * total * (2 * q[3] + 2 * v[3] + 5)
