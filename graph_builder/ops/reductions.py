"""Ops that work along axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dims import Size
from graph_builder.errors import OutOfRangeError
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.changes import (
    again,
    axes_from_the_front,
    axis_from_the_front,
    new_at,
    put,
    size_along,
)
from graph_builder.ops.elementwise import unless_unordered
from graph_builder.ops.registry import Compute, Results, Trait, computes, costs, declare, infers
from graph_builder.ops.spelling import renamed, respells
from graph_builder.types import Array, is_float

_KINDS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
REDUCTIONS = tuple(f"Reduce{kind}" for kind in _KINDS)
declare(Trait.REDUCES, *REDUCTIONS)
declare(Trait.RANKS, "ArgMax", "ArgMin", "TopK")
declare(Trait.ALONG_AXIS, "ArgMax", "ArgMin", "TopK")
declare(Trait.KEEPS_DIGITS, "CumSum")
declare(Trait.BLIND_TO_SIGN, "ArgMax", "ArgMin")
declare(Trait.BLIND_TO_SIGN, "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceSum", "ReduceMean")
declare(Trait.WIDENS, "ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "TopK")
renamed("TopK", "k", "K")
new_at(11, *REDUCTIONS)(axes_from_the_front)
new_at(11, "ArgMax", "ArgMin")(axis_from_the_front)
_ON_SIZES: dict[str, Callable[[Any], Any]] = {
    "ReduceProd": math.prod,
    "ReduceSum": sum,
    "ReduceMax": lambda items: dims.maximum(*items),
    "ReduceMin": lambda items: dims.minimum(*items),
}


@infers(*REDUCTIONS)
def reduce(call: Call) -> Fact:
    source, given, keep = call.operand(0), call.sizes("axes"), call.attr("keepdims")
    if not given and call.attr("noop_with_empty_axes"):
        return call.result(call.shape())
    if not given and not keep and source and source.shape is None:
        return call.result([])
    shape = call.shape()
    if given and not all(isinstance(axis, int) for axis in given):
        return call.result([None] * (len(shape) - (0 if keep else len(given))))
    axes = {call.axis(len(shape), axis) for axis in given or range(len(shape))}
    sizes = [1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes]
    items, combine = call.content(), _ON_SIZES.get(call.schema.name)
    small = items and all(isinstance(item, dims.Dim) or (type(item) is int and abs(item) < 2**15) for item in items)
    total = combine(items) if combine and small and len(axes) == len(shape) else None
    return call.result(sizes, None if total is None or (isinstance(total, int) and abs(total) >= 2**31) else (total,))


@respells(*REDUCTIONS)
def no_empty_attribute(call: Call) -> None:
    if call.attrs.get("axes") == ():
        del call.attrs["axes"]


@new_at(13, "ReduceSum")
@new_at(18, *(name for name in REDUCTIONS if name != "ReduceSum"))
def reduce_nothing(call: Call) -> Results:
    """Even along no axis, some reductions square their input or take its logarithm."""
    if (axes := call.operand("axes")) and axes.shape == (0,):
        put(call, "axes", None)
    if not call.attrs.pop("noop_with_empty_axes", 0) or call.operand("axes"):
        return None
    return call.op.one(call.schema.name, call.op.Unsqueeze(call.input(), [0]), axes=[0], keepdims=0)


def _reducing(function: Callable[..., Any], floats_only: bool = False) -> Compute:
    def kernel(call: Call, x: Array, *rest: Array) -> Array | None:
        axes = tuple(call.get("axes", ()))
        if (not axes and call.attr("noop_with_empty_axes")) or not x.size or (floats_only and call.dtype.kind != "f"):
            return None
        result: Array = function(x.astype(np.float64), axis=axes or None, keepdims=bool(call.attr("keepdims")))
        if call.dtype.kind in "fb":
            return result
        largest = max(np.abs(x, dtype=np.float64).sum(), np.max(abs(result)))
        return result if largest < min(2**53, np.iinfo(call.dtype).max) else None

    return kernel


computes("ReduceMax")(unless_unordered(_reducing(np.max)))
computes("ReduceMin")(unless_unordered(_reducing(np.min)))
computes("ReduceSum", rounds=True)(_reducing(np.sum))
computes("ReduceProd", rounds=True)(_reducing(np.prod))
computes("ReduceMean", rounds=True)(_reducing(np.mean, floats_only=True))
computes("ReduceL2", rounds=True)(_reducing(lambda x, **where: np.sqrt(np.sum(x * x, **where)), floats_only=True))


@costs(*REDUCTIONS, "ArgMax", "ArgMin", "TopK", "GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool")
def one_for_each_input_element(call: Call) -> Size:
    return math.prod(call.shape())


@infers("ArgMax", "ArgMin")
def arg_extreme(call: Call) -> Fact:
    shape = call.shape()
    axis = call.axis(len(shape))
    return call.result((*shape[:axis], *[1] * bool(call.attr("keepdims")), *shape[axis + 1 :]))


@new_at(12, "ArgMax", "ArgMin")
def first_from_the_end(call: Call) -> Results:
    if not call.attr("select_last_index"):
        return None
    x, axis = call.input(), call.attr("axis")
    reverse = call.op.Slice(x, [-1], [np.iinfo(np.int64).min], [axis], [-1])
    return size_along(x, axis) - 1 - again(call, reverse, select_last_index=None)


@infers("TopK")
def top_k(call: Call) -> list[Fact]:
    shape = call.shape()
    axis, k = call.axis(len(shape)), (call.sizes("k") or call.sizes("K") or (None,))[0]
    if k is not None and (dims.at_least(k - 1, shape[axis]) or dims.at_least(-1, k)):
        raise OutOfRangeError(f"k is {k}, and axis {axis} has the size {shape[axis]}.")
    return call.results((*shape[:axis], k, *shape[axis + 1 :]))


@new_at(11, "TopK")
def only_the_largest(call: Call) -> Results:
    call.attrs.pop("sorted", None)  # any order will do where none is asked for
    if call.attr("axis") != -1:
        axis_from_the_front(call)
    if call.attr("largest"):
        return None
    x = call.input()
    if not is_float(x.elem_type):
        return None
    values, indices = call.op.many("TopK", 2, -x, call.input(1), axis=call.attr("axis"))
    return [-values, indices]


@infers("CumSum", "CumProd")
def cumulative(call: Call) -> Fact:
    for axis in call.content(1) or ():
        if isinstance(axis, int):
            call.axis(len(call.shape()), axis)
    return call.result(call.shape())


@computes("CumSum")
def cumsum_kernel(call: Call, x: Array, axis: Array) -> Array | None:
    return None if call.attr("exclusive") or call.attr("reverse") else np.cumsum(x, axis.item(), call.dtype)
