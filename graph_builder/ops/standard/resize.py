"""Resize, and its predecessor Upsample."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder import dims
from graph_builder.dims import Size, at_least
from graph_builder.errors import OpsetError, ShapeError, SignatureError
from graph_builder.ops.argument_rules import choices, implied_before
from graph_builder.ops.axes import same_size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import again, gone_at, known, new_at, put
from graph_builder.ops.registry import (
    BatchAxis,
    Layout,
    Results,
    Trait,
    batch_axes_of,
    batching_of,
    body_of,
    changed_at,
    declare,
    decomposes,
    gradient_of,
    infers,
    layout_of,
    legalizes,
)
from graph_builder.ops.standard.resize_coordinates import (
    COORDINATES,
    axis_taps,
    crops,
    is_unchanged,
    resized_axes,
    transposed_taps,
    weighted_sum,
)
from graph_builder.ops.tensor_ops import framed, move_axis, only_where, summed
from graph_builder.ops.trait_rules import by_positions, per_axis_layout
from graph_builder.ops.transform_calls import Backward, Batch, Gradients
from graph_builder.schemas import history
from graph_builder.types import is_float

_REPEATING = (("asymmetric", "floor"), ("half_pixel", "round"), ("pytorch_half_pixel", "round"))
_SHORT = 256

declare(Trait.KEEPS_ROUNDING, "Resize")
choices("mode", "nearest linear", "Resize", "Upsample")
choices("mode", "bilinear", "Upsample")
choices("mode", "cubic", "Resize", since=11)
choices("nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil", "Resize")
choices("keep_aspect_ratio_policy", "stretch not_larger not_smaller", "Resize")
choices(COORDINATES, "half_pixel pytorch_half_pixel align_corners asymmetric tf_crop_and_resize", "Resize")
choices(COORDINATES, "tf_half_pixel_for_nn", "Resize", until=13)
choices(COORDINATES, "half_pixel_symmetric", "Resize", since=19)
implied_before("Resize", coordinate_transformation_mode="asymmetric")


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


@body_of("Upsample")
@gone_at(7, "Upsample")
def upsample_as_resize(call: Call) -> Results:
    if call.op.opset == 10 and call.schema.since == 9:
        return None
    scales = call.optional("scales") or call.attr("scales")
    if scales is None:  # the first version took only images
        scales = [1.0, 1.0, call.attr("height_scale"), call.attr("width_scale")]
    modes = {"mode": call.attr("mode").removeprefix("bi"), COORDINATES: "asymmetric", "nearest_mode": "floor"}
    return call.op.Resize(call.input(), None, scales, **modes)


@gone_at(10, "Upsample")
def only_another_name(call: Call) -> None:
    """The first Resize rounds as Upsample does wherever that runs, so the scales need not be known."""
    call.schema = history("", "Resize")[0]
    call.attrs["mode"] = call.attr("mode").removeprefix("bi")


@gone_at(11, "Resize")
def rounding_by_direction(call: Call) -> Results:
    """Version 10 rounds down along the axes that grow, and up along those that shrink."""
    op, x, scales, numbers = call.op, call.input(), call.input("scales"), known(call, "scales")
    if call.attr("mode") != "nearest" or (numbers and min(numbers) >= 1):
        return again(call, x, None, scales, nearest_mode="floor")
    if numbers and max(numbers) <= 1:
        return again(call, x, None, scales, nearest_mode="ceil")
    down = [min(number, 1.0) for number in numbers] if numbers else op.Min(scales, 1)
    up = [max(number, 1.0) for number in numbers] if numbers else op.Max(scales, 1)
    return again(call, again(call, x, None, down, nearest_mode="ceil"), None, up, nearest_mode="floor")


def _scales(call: Call) -> list[float] | None:
    """The factors, if they are known. Sizes give them only where they are whole, and so leave nothing to round."""
    sizes = call.sizes("sizes")
    if not sizes:
        return known(call, "scales")
    shape = call.shape()
    olds = [shape[axis] for axis in call.attr("axes", range(len(shape)))]
    if None in sizes or call.attr("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    factors = [
        1 if dims.same(new, old) else dims.divide_exactly(new, old) for new, old in zip(sizes, olds, strict=True)
    ]
    whole = [float(factor) for factor in factors if isinstance(factor, int)]
    return whole if len(whole) == len(factors) else None


def _are_whole(scales: list[float] | None) -> bool:
    return scales is not None and all(scale % 1 == 0 for scale in scales)


@new_at(19, "Resize")
def symmetric_where_nothing_is_cut_off(call: Call) -> None:
    if call.attr(COORDINATES) == "half_pixel_symmetric" and _are_whole(_scales(call)):
        call.attrs[COORDINATES] = "half_pixel"


@legalizes("Resize")
def without_idle_attributes(call: Call, has_kernel: bool) -> bool:
    if not call.operand("sizes"):
        call.attrs.pop("keep_aspect_ratio_policy", None)
    if call.attr("antialias") and call.attr("mode") == "nearest":
        del call.attrs["antialias"]
    return True


@new_at(18, "Resize")
def resize_all_axes(call: Call) -> None:
    by_sizes = bool(call.operand("sizes"))
    without_idle_attributes(call, True)
    if "axes" not in call.attrs or call.attr("keep_aspect_ratio_policy") != "stretch":
        return
    rank = len(call.shape())
    axes = call.axes(rank, call.attrs.pop("axes"))

    def spread(name: str, others: Sequence[Any]) -> None:
        """Gives each axis an entry, in each of the input's parts. `others` has those of the axes that stay."""
        given, parts = call.sizes(name) if by_sizes and name == "sizes" else known(call, name), len(others) // rank
        places = [axis + part * rank for part in range(parts) for axis in axes]
        picks = [places.index(place) + len(others) if place in places else place for place in range(len(others))]
        if given and None not in given:
            put(call, name, call.op.literal([[*others, *given][pick] for pick in picks], call.input_type(name)))
        else:
            put(call, name, call.op.Gather(call.op.Concat(list(others), call.input(name), axis=0), picks))

    spread(*(("sizes", call.shape()) if by_sizes else ("scales", [1.0] * rank)))
    if call.attr(COORDINATES) == "tf_crop_and_resize":
        spread("roi", [0.0] * rank + [1.0] * rank)
    else:
        put(call, "roi", None)


@changed_at(13, "Resize")
def optional_inputs(call: Call) -> None:
    """Before opset 13 an empty tensor stands for an input that is left out, and there is one more mode."""
    for name in ("roi", "scales"):
        value = call.operand(name)
        if value is None or dims.same(value.shape, (0,)) or (name == "scales" and call.operand("sizes")):
            put(call, name, np.zeros(0, np.float32) if call.op.opset < 13 else None)
    if call.attr(COORDINATES) == "tf_half_pixel_for_nn" and call.op.opset >= 13:
        if (call.attr("mode"), call.attr("nearest_mode")) != ("nearest", "floor"):
            raise OpsetError("the mode 'tf_half_pixel_for_nn' was dropped in opset 13.")
        call.attrs |= {COORDINATES: "half_pixel", "nearest_mode": "round_prefer_ceil"}


@new_at(11, "Resize")
def only_asymmetric(call: Call) -> Results:
    """Before opset 11 there is one way to sample. Before 10 the operator is Upsample, and cannot shrink."""
    scales, mode, (coordinates, rounding) = (
        _scales(call),
        call.attr("mode"),
        map(call.attr, (COORDINATES, "nearest_mode")),
    )
    grows, shrinks = (not scales or max(scales) > 1), (not scales or min(scales) < 1)
    if mode == "linear":
        is_same = coordinates == "asymmetric"
    elif coordinates == "asymmetric":
        is_same = not (grows and rounding != "floor") and not (shrinks and rounding != "ceil")
    else:
        # With whole factors, these repeat each element too.
        rounds = coordinates in ("half_pixel", "pytorch_half_pixel") and rounding.startswith("round")
        is_same = _are_whole(scales) and (rounds or (coordinates, rounding) == ("tf_half_pixel_for_nn", "floor"))
    if mode == "cubic" or not is_same or (call.operand("sizes") and not scales):
        raise OpsetError("Resize samples at other coordinates before opset 11.")
    factors = call.op.literal(scales) if scales else call.input("scales")
    if call.op.opset < 10:
        if shrinks:
            raise OpsetError("before opset 10 there is only Upsample, whose scales must be known to be at least 1.")
        return call.op.Upsample(call.input(), factors, mode=mode)
    call.inputs, call.attrs = [call.inputs[0], factors.value], {"mode": mode}
    return None


@body_of("Resize")
def resize_as_upsample(call: Call) -> Results:
    scales = known(call, "scales")
    if call.schema.since > 10 or not scales or min(scales) < 1:
        return None
    return call.op.Upsample(call.input(), scales, mode=call.attr("mode"))


@batch_axes_of("Resize", "Upsample")
def unresized_axes(call: Call) -> Iterator[BatchAxis]:
    axes = resized_axes(call)
    for axis in filter(partial(is_unchanged, call), range(len(call.shape()))):
        is_listed = call.sizes("sizes") and axis in axes
        yield BatchAxis(
            [axis], [axis], sized_by=(call.schema.positions["sizes"], axes.index(axis)) if is_listed else None
        )


@layout_of("Resize")
def resize_layout(call: Call) -> Layout | None:
    """Not every mode of a runtime can resize the batch and the channels."""
    layout = None if crops(call) else per_axis_layout(call, "scales", "sizes")
    return layout and layout._replace(accumulates=True, fixed_leading_axes=2)


@batching_of("Resize", "Upsample")
def batched_nearest(call: Batch) -> Results:
    """Runtimes interpolate only along a few axes, but find the nearest element along any."""
    op, axes = call.op, resized_axes(call)
    if call.attr("mode") != "nearest":
        return None
    if call.schema.since >= 18:
        return call.again(call.rows(), *call.others(), axes=[axis + 1 for axis in axes])
    inputs, by_sizes = call.others(), bool(call.sizes("sizes"))
    if crops(call) or not inputs:
        return None
    place = call.schema.positions["sizes" if by_sizes else "scales"]
    inputs[place - 1] = op.Concat([call.size if by_sizes else 1], call.input(place), axis=0)
    return call.again(call.rows(), *inputs)


@gradient_of("Resize", "Upsample")
def resize_gradient(call: Backward, dy: Operand) -> Gradients:
    if call.attr("mode") != "nearest":
        return _interpolation_gradient(call, dy)
    how = call.attr(COORDINATES, "asymmetric"), call.attr("nearest_mode", "floor")[:5]
    scales = _scales(call)
    if scales and _are_whole(scales) and how in _REPEATING:
        view = [size for own, whole in zip(call.shape(), dy.shape, strict=True) for size in (own, whole // own)]
        return [summed(dy.reshape(*view), range(1, len(view), 2), keep=False), None, None]
    return by_positions(call, dy, numbered_in=TensorProto.INT32, extrapolation_value=None)  # no runtime resizes int64


@decomposes("Resize", "Upsample")
def one_axis_after_the_other(call: Call) -> Results:
    x = call.input()
    if call.attr("mode") == "nearest" or not is_float(x.elem_type):
        return None
    axes = list(axis_taps(call, has_result=False))
    for axis, indices, weights, _ in axes:
        x = weighted_sum(x, axis, indices, weights)
    for outside in filter(None, (taps.outside for taps in axes)):
        x = call.op.Where(outside, call.attr("extrapolation_value"), x)
    return x


def _interpolation_gradient(call: Backward, dy: Operand) -> Gradients:
    """Along short axes it gathers with the transposed weights, which is faster than the decomposition's scatter."""
    axes, shape = list(axis_taps(call)), call.shape()
    if not all(at_least(_SHORT, shape[taps.axis]) and at_least(dy.shape[taps.axis], 1) for taps in axes):
        return None
    for outside in filter(None, (taps.outside for taps in axes)):
        dy = only_where(~outside, dy)
    for taps in axes:
        rows = move_axis(dy, taps.axis, 0)  # so that Gather copies long runs
        with_zeros = framed(rows, [0] * rows.ndim, (rows.shape[0] + 1, *rows.shape[1:]))
        dy = move_axis(
            weighted_sum(with_zeros, 0, *transposed_taps(taps, shape[taps.axis], rows.shape[0])), 0, taps.axis
        )
    return dy
