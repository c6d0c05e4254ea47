"""Sorting and selection: by TopK, and along a short axis by a network of Min and Max."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dsl.control import cond
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.composite.definition import composite, constant, like_first_input
from graph_builder.ops.registry import Trait

LARGEST_NETWORK = 27  # elements, and 270 nodes for one rank. It is ten times as fast as TopK
_LARGEST_SORTING_NETWORK = 16  # for all ranks, in 126 nodes
_FEWEST_ROWS = 256  # TopK sorts fewer in less time than it takes to start a network's nodes


def guarded_top_k(x: Var, count: dims.Size | Var, axis: int, largest: bool, ordered: bool = True) -> tuple[Var, Var]:
    """The operator TopK, for keys that hold no NaN and may be empty."""
    k: Any = count
    if x.shape is not None:
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        if dims.same(x.size, 0):  # onnx's checker wants k to be positive
            return x.reshape(shape), xp.zeros_like(x, np.int64).reshape(shape)
        # onnxruntime 1.23 divides by the number of rows, unless k is 0.
        if not dims.at_least(math.prod(x.shape[:axis] + x.shape[axis + 1 :]), 1):
            k = op.Min(op.Size(x), count)
    values, places = op.TopK(x, [k], axis=axis, largest=int(largest), sorted=None if ordered else 0)
    if k is not count:
        target = op.Shape(x) if not isinstance(count, Var) and dims.same(count, x.shape[axis]) else shape
        values, places = (op.Reshape(each, target, allowzero=1) for each in (values, places))
    return values, places


def may_hold_nan(x: Var) -> Var:
    """The fastest test. Infinities of both signs pass it too."""
    return xp.isnan(op.ReduceSum(x, keepdims=0))


def nan_as_infinity(x: Var) -> Var:
    return op.Where(xp.isnan(x), np.inf, x)


def _merge_exchanges(count: int) -> Iterator[tuple[int, int]]:
    """The pairs that Batcher's sorting network compares."""
    strides = [1 << bit for bit in reversed(range((count - 1).bit_length()))]
    for stride in strides:
        for distance, bit in [(stride, 0), *((larger - stride, stride) for larger in strides if larger > stride)]:
            yield from ((low, low + distance) for low in range(count - distance) if low & stride == bit)


def sorting_network(element: Callable[[int], Var], count: int) -> Callable[[int], Var]:
    """From the arrays to compare, by their index, to the array of each rank. A NaN reaches every rank."""
    pairs = list(_merge_exchanges(count))

    @cache
    def wire(index: int, steps: int) -> Var:
        """What a place holds after some of the comparisons. Those that no rank depends on are not written."""
        last = next((step for step in reversed(range(steps)) if index in pairs[step]), None)
        if last is None:
            return element(index)
        low, high = (wire(each, last) for each in pairs[last])
        # Of 0.0 and -0.0 both kernels give the same operand, so the opposite orders keep one of each.
        return xp.minimum(high, low) if index == pairs[last][0] else xp.maximum(low, high)

    return lambda rank: wire(rank, len(pairs))


def suits_network(x: Var, axis: int, longest: int = LARGEST_NETWORK) -> bool:
    length = x.shape[axis]
    if not isinstance(length, int) or not 1 < length <= longest or dims.at_least(_FEWEST_ROWS * length, x.size):
        return False
    return bool(x.dtype.kind == "f" or x.dtype.itemsize <= 4)  # Min of int64 needs a workaround of five nodes


def _ranks_along(x: Var, axis: int) -> Callable[[int], Var]:
    planes = xp.moveaxis(x, axis, 0)
    return sorting_network(lambda index: planes[index], x.shape[axis])


@composite(like_first_input, Trait.ALONG_AXIS, differentiable_body=True)
def Sort(x: Var, *, axis: int) -> Var:
    """Of floats, in ascending order, with NaN last."""

    def by_top_k() -> Var:
        values = guarded_top_k(nan_as_infinity(x), x.shape[axis], axis, largest=False)[0]
        places = op.Range(constant(x, 0), x.shape[axis], 1)[(..., *[None] * (x.ndim - axis - 1))]
        return op.Where(places >= (x == x).sum(axis, keepdims=True), np.nan, values)

    def by_network() -> Var:
        return xp.moveaxis(xp.stack([*map(_ranks_along(x, axis), range(x.shape[axis]))]), 0, axis)

    if not suits_network(x, axis, _LARGEST_SORTING_NETWORK):
        return by_top_k()
    result: Var = cond(may_hold_nan(x), by_top_k, by_network)
    return result


@Sort.gradient
def _sort_gradient(dy: Var, y: Var, x: Var, *, axis: int) -> Var:
    dx = op.ScatterElements(xp.zeros_like(x), xp.argsort(x, axis), dy, axis=axis)
    return xp.where(xp.isnan(x), 0, dx)


def _one_along_axis(call: Call) -> Fact:
    shape, axis = call.shape(), call.attr("axis")
    return call.result((*shape[:axis], 1, *shape[axis + 1 :]), elem_type=call.input_type(0))


@composite(_one_along_axis, Trait.ALONG_AXIS, differentiable_body=True)
def OrderStatistic(x: Var, *, axis: int, rank: int) -> Var:
    """The element of this rank along a short axis of fixed size, or NaN if any is NaN. The axis stays."""
    return xp.expand_dims(_ranks_along(x, axis)(rank), axis)


@OrderStatistic.gradient
def _order_statistic_gradient(dy: Var, y: Var, x: Var, *, axis: int, rank: int) -> Var:
    place = xp.take(xp.argsort(x, axis), [rank], axis)
    return op.ScatterElements(xp.zeros_like(x), place, xp.where(xp.isnan(y), 0, dy), axis=axis)
