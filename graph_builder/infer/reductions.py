"""Ops that work along axes."""

import math
from collections.abc import Callable
from typing import Any

from graph_builder import dims
from graph_builder.errors import OutOfRangeError
from graph_builder.infer.call import Call, Fact, infers

_KINDS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
REDUCTIONS = tuple(f"Reduce{kind}" for kind in _KINDS)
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


@infers("ArgMax", "ArgMin")
def arg_extreme(call: Call) -> Fact:
    shape = call.shape()
    axis = call.axis(len(shape))
    return call.result((*shape[:axis], *[1] * bool(call.attr("keepdims")), *shape[axis + 1 :]))


@infers("TopK")
def top_k(call: Call) -> list[Fact]:
    shape = call.shape()
    axis, k = call.axis(len(shape)), (call.sizes("k") or call.sizes("K") or (None,))[0]
    if k is not None and (dims.at_least(k - 1, shape[axis]) or dims.at_least(-1, k)):
        raise OutOfRangeError(f"k is {k}, and axis {axis} has the size {shape[axis]}.")
    return call.results((*shape[:axis], k, *shape[axis + 1 :]))


@infers("CumSum", "CumProd")
def cumulative(call: Call) -> Fact:
    for axis in call.content(1) or ():
        if isinstance(axis, int):
            call.axis(len(call.shape()), axis)
    return call.result(call.shape())


@infers("Softmax", "LogSoftmax", "Hardmax", "LpNormalization")
def along_an_axis(call: Call) -> Fact:
    if call.schema.since >= 11 or call.schema.name == "LpNormalization":
        call.axis(len(call.shape()))
    return call.result(call.shape())
