"""Pad and CenterCropPad."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder.dims import at_least, same
from graph_builder.errors import OpsetError, ShapeError
from graph_builder.ops.argument_rules import choices, renamed
from graph_builder.ops.axes import same_size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import holds, known, new_at, put, size_along
from graph_builder.ops.registry import (
    BatchAxis,
    Layout,
    Results,
    Trait,
    batch_axes_of,
    batching_of,
    changed_at,
    computes,
    declare,
    decomposes,
    gradient_of,
    infers,
    layout_of,
)
from graph_builder.ops.size_arguments import target_sizes
from graph_builder.ops.tensor_ops import full, full_like
from graph_builder.ops.trait_rules import batch_axes_at, by_positions, per_axis_layout
from graph_builder.ops.transform_calls import Backward, Batch, Gradients, TransformCall
from graph_builder.types import Array

declare(Trait.KEEPS_ROUNDING | Trait.WIDENS | Trait.IGNORES_SIGNEDNESS, "Pad")
choices("mode", "constant reflect edge", "Pad")
choices("mode", "wrap", "Pad", since=19)
renamed("Pad", "value", "constant_value")


@infers("Pad", since=2)
def pad(call: Call) -> Fact:
    shape: list[Any] = list(call.shape())
    pads, given = call.sizes("pads") or (), call.sizes("axes")
    call.check_scalar("constant_value")
    if given and not all(isinstance(axis, int) for axis in given):
        return call.result([None] * len(shape))
    axes = range(len(shape)) if given is None else call.axes(len(shape), given)
    if len(pads) != 2 * len(axes):
        raise ShapeError(f"pads has {len(pads)} entries, and {len(axes)} axes need {2 * len(axes)}.")
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        shape[axis] = None if before is None or after is None else shape[axis] + before + after
        if shape[axis] is not None and at_least(-1, shape[axis]):
            raise ShapeError(f"the pads {list(pads)} remove more than axis {axis} has.")
    return call.result(shape)


@computes("Pad")
def pad_kernel(call: Call, x: Array, *rest: Array) -> Array | None:
    pads, widths = call.get("pads"), [(0, 0)] * x.ndim
    axes = call.get("axes", range(x.ndim))
    if call.attr("mode") != "constant" or min(pads) < 0:
        return None
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        widths[axis] = (before, after)
    return np.pad(x, widths, constant_values=np.ravel(call.get("constant_value", call.attr("value", 0)))[0])


@changed_at(19, "Pad")
def wrap_by_gathering(call: Call) -> Results:
    if call.attr("mode") != "wrap" or call.op.opset >= 19:
        return None
    op, x, pads = call.op, call.input(), call.get("pads")
    if min(pads) < 0:
        return None
    for axis, before, after in zip(call.get("axes", range(len(pads) // 2)), pads, pads[len(pads) // 2 :], strict=False):
        if before or after:
            size = size_along(x, axis)
            x = op.Gather(x, op.Mod(op.Range(-before, size + after, 1), size), axis=axis)
    return x


@new_at(18, "Pad")
def pad_all_axes(call: Call) -> None:
    if not call.operand("axes"):
        return
    rank, pads = len(call.shape()), call.content(1)
    listed = call.axes(rank, np.ravel(call.get("axes")).tolist())
    picks = [listed.index(axis) + side if axis in listed else -1 for side in (0, len(listed)) for axis in range(rank)]
    if pads is None or None in pads:
        put(call, "pads", call.op.Gather(call.op.Concat(call.input("pads"), [0], axis=0), picks))
    else:
        put(call, "pads", [[*pads, 0][pick] for pick in picks])
    put(call, "axes", None)


@new_at(11, "Pad")
def value_as_attribute(call: Call) -> None:
    fill = known(call, "constant_value")
    if call.attr("mode") != "constant":
        put(call, "constant_value", None)
    elif fill and not holds(TensorProto.FLOAT, fill):
        raise OpsetError(f"before opset 11 its value is a float32, which cannot hold {fill[0]}.")


@infers("CenterCropPad")
def center_crop_pad(call: Call) -> Fact:
    shape, sizes = list(call.shape()), target_sizes(call, "shape")
    axes = call.axes(len(shape), call.attr("axes") or range(len(shape)))
    same_size([len(axes), len(sizes)], "the number of axes and of sizes")
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = size
    return call.result(shape)


@gradient_of("Pad")
def pad_gradient(call: Backward, dy: Operand) -> Gradients:
    if call.attr("mode") != "constant":
        return by_positions(call, dy)
    op, axes, pads = call.op, call.optional("axes"), call.optional("pads") or call.op.literal(call.attr("pads"))
    amounts = pads.value.content
    dx = op.Pad(
        dy, [-each for each in amounts] if amounts and all(type(each) is int for each in amounts) else -pads, None, axes
    )
    if not call.wants("constant_value"):
        return dx
    border = op.Pad(full_like(call.input(), 0), pads, 1, axes)
    return [dx, None, op.ReduceSum(dy * border).reshape(*call.shape("constant_value"))]


@batching_of("Pad")
def batched_pad(call: Batch) -> Results:
    op, rank, amounts = call.op, len(call.shape()), call.sizes("pads") or ()
    if call.is_batched("constant_value"):
        return None
    if call.operand("axes"):
        return call.again(call.rows(), *call.others()[:2], call.moved("axes"))
    places = [-1, *range(rank), -1, *range(rank, 2 * rank)]
    if all(type(each) is int for each in amounts):
        pads: object = [[*amounts, 0][place] for place in places]
    else:
        pads = op.Gather(op.Concat(call.input("pads"), [0], axis=0), places)
    return call.again(call.rows(), pads=pads, constant_value=call.optional("constant_value"))


@decomposes("Pad", needs_transform=True)
def border_by_choosing(call: TransformCall) -> Results:
    fill, x = call.optional("constant_value"), call.input()
    if fill is None:
        return None
    pads, axes = call.input("pads"), call.optional("axes")
    inside = call.again(full(call.op, x.shape, 1, TensorProto.FLOAT), pads, None, axes)[0] > 0
    return call.op.Where(inside, call.again(x, pads, None, axes)[0], fill.reshape())


@batch_axes_of("Pad")
def unpadded_axes(call: Call) -> Iterator[BatchAxis]:
    rank, pads = len(call.shape()), call.sizes("pads") or ()
    axes = call.axes(rank, call.get("axes") or range(rank))
    padded = {axis for axis, amount in zip(axes * 2, pads, strict=True) if not same(amount, 0)}
    return batch_axes_at(call, (axis for axis in range(rank) if axis not in padded))


@layout_of("Pad")
def pad_layout(call: Call) -> Layout | None:
    return per_axis_layout(call, "pads")


gradient_of("CenterCropPad")(by_positions)


@batching_of("CenterCropPad")
def batched_center(call: Batch) -> Results:
    rank = len(call.shape())
    return call.again(call.rows(), call.input(1), axes=[axis % rank + 1 for axis in call.attr("axes") or range(rank)])
