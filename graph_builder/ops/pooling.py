"""Pools."""

import math

from graph_builder.dims import Size
from graph_builder.errors import OpsetError
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.changes import (
    is_needed,
    new_at,
    put,
)
from graph_builder.ops.registry import Trait, costs, declare, infers
from graph_builder.ops.spelling import choices
from graph_builder.ops.windows import AUTO_PADS, Window, positions, windows_of

_POOLS = ("MaxPool", "AveragePool", "LpPool")
declare(Trait.KEEPS_DIGITS, "MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
declare(Trait.OPTIONAL_OUTPUTS | Trait.WIDENS, "MaxPool")
choices("auto_pad", AUTO_PADS, *_POOLS)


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


@new_at(22, *_POOLS)
def no_window_in_the_padding(call: Call) -> None:
    """Before opset 22, onnx counts a last window that starts in the padding, and onnxruntime does not."""
    if not call.attr("ceil_mode") or call.attr("auto_pad").startswith("SAME"):
        return
    shape = call.input().value.shape or ()
    for axis, (_, reach, stride, before, after) in enumerate(_spatial_windows(call)):
        size = shape[axis + 2] if shape else None
        if isinstance(size, int):
            may_overshoot = -((reach - size - before - after) // stride) * stride >= size + before
        else:
            may_overshoot = after + stride > reach
        if may_overshoot:
            rounding_down(call)
            return


@new_at(10, "MaxPool", "AveragePool")
@new_at(18, "LpPool")
def rounding_down(call: Call) -> None:
    """Rounding up is rounding down with more padding at the end, though less than a whole window."""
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


@infers("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool")
def global_pool(call: Call) -> Fact:
    x = call.ranked(0, 2, math.inf)
    return call.result([*x[:2], *[1] * (len(x) - 2)])
