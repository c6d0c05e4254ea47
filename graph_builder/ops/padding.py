"""Ops that add or remove a border."""

from typing import Any

import numpy as np

from graph_builder.dims import at_least
from graph_builder.errors import OpsetError, ShapeError
from graph_builder.ops.axes import same_size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.changes import known, new_at, put, size_along
from graph_builder.ops.registry import Results, Trait, changed_at, computes, declare, infers
from graph_builder.ops.sizing import target_sizes
from graph_builder.ops.spelling import choices, renamed
from graph_builder.types import Array, is_integer

declare(Trait.KEEPS_DIGITS | Trait.WIDENS, "Pad")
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
    elif fill and is_integer(call.input_type(0)) and float(np.float32(fill[0])) != fill[0]:
        raise OpsetError(f"before opset 11 its value is a float32, which cannot hold {fill[0]}.")


@infers("CenterCropPad")
def center_crop_pad(call: Call) -> Fact:
    shape, sizes = list(call.shape()), target_sizes(call, "shape")
    axes = call.axes(len(shape), call.attr("axes") or range(len(shape)))
    same_size([len(axes), len(sizes)], "the number of axes and of sizes")
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = size
    return call.result(shape)
