"""Sorting and order statistics. NaN is larger than any number, and equal elements keep their order."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from graph_builder.dims import Size, at_least, maximum
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aten.arithmetic import lerp
from graph_builder.frontends.torch.aten.reductions import along_axis
from graph_builder.frontends.torch.context import check
from graph_builder.frontends.torch.promotion import cast, widened
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.common.arguments import along
from graph_builder.numpy.mathematics.sums import prefix_scan
from graph_builder.numpy.sorting.sort import top_indices, top_k
from graph_builder.ops.composite.matrices import for_batch, indices


def _top(x: Var, axis: int, count: Size | None = None, largest: bool = False) -> tuple[Var, Var]:
    count = x.shape[axis] if count is None else count
    if x.dtype.kind in "biu":
        return top_k(x, count, axis, largest)
    index = top_indices(widened(x), count, axis, largest)
    return op.GatherElements(x, index, axis=axis), index


@converts(aten.topk)
def topk(x: Var, k: Size, dim: int, largest: bool, _sorted: bool) -> Any:
    return along_axis(partial(_top, count=k, largest=largest), x, dim)


@converts(aten.sort)
def sort(x: Var, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Any:
    return along_axis(partial(_top, largest=descending), x, dim)


@converts(aten.argsort)
def argsort(x: Var, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Any:
    return sort(x, dim, descending)[1]


@converts(aten.kthvalue)
def kthvalue(x: Var, k: Size, dim: int, keepdim: bool) -> Any:
    def select(x: Var, axis: int) -> tuple[Var, ...]:
        return tuple(each[along(axis, slice(-1, None))] for each in _top(x, axis, k))

    return along_axis(select, x, dim, keepdim)


def _order_statistic(place: Callable[[Var, int], Var], x: Var, dim: int, keepdim: bool) -> Any:
    """The element and its index, at the place that a function finds among the sorted ones."""

    def select(x: Var, axis: int) -> tuple[Var, ...]:
        values, index = _top(x, axis)
        at = place(widened(values), axis)
        return tuple(op.GatherElements(each, at, axis=axis) for each in (values, index))

    return along_axis(select, x, dim, keepdim)


def _lower_middle(skips_nan: bool, ordered: Var, axis: int) -> Var:
    """Unless it is skipped, the first NaN is the median."""
    length, numbers = ordered.shape[axis], (ordered == ordered).sum(axis, keepdims=True)
    if skips_nan:
        return xp.maximum(numbers - 1, 0) // 2
    return xp.where(numbers < length, numbers, (length - 1) // 2)


def _median_of_all(skips_nan: bool, x: Var) -> Any:
    flat = widened(x).ravel()
    if not at_least(flat.size, 1):  # the median of nothing is NaN
        flat = xp.pad(flat, (0, maximum(1 - flat.size, 0)), constant_values=cast(np.nan, flat.dtype))
    return _order_statistic(partial(_lower_middle, skips_nan), flat, 0, keepdim=False)[0]


for _packet, _skips_nan in ((aten.median, False), (aten.nanmedian, True)):
    converts(_packet.default)(partial(_median_of_all, _skips_nan))
    converts(_packet.dim)(partial(_order_statistic, partial(_lower_middle, _skips_nan)))


def _end_of_longest_run(ordered: Var, axis: int) -> Var:
    places = for_batch(indices(ordered, ordered.shape[axis]), ordered.ndim - axis - 1)
    starts = prefix_scan(xp.maximum, xp.where(ordered != xp.roll(ordered, 1, axis), places, 0), axis)
    return (places - starts).argmax(axis, keepdims=True)


converts(aten.mode)(partial(_order_statistic, _end_of_longest_run))

_ROUNDINGS = {"lower": xp.floor, "higher": xp.ceil, "nearest": xp.rint}


def _quantile(skips_nan: bool, x: Var, q: Var | float, dim: int | None, keepdim: bool, *, interpolation: str) -> Var:
    # Where a rank is nearly whole, its precision decides which element is taken.
    shares = cast(q, x.dtype).astype(np.float64 if torch.__version__ >= "2.14" else x.dtype)
    if isinstance(q, Var):
        check(((q >= 0) & (q <= 1)).all(), "quantile needs a q between 0 and 1")
    ordered = xp.sort(x.ravel() if dim is None or not x.ndim else xp.moveaxis(x, dim, -1))
    length, numbers = ordered.shape[-1], (ordered == ordered).sum(-1, keepdims=True)
    ranks = shares.ravel() * xp.maximum(numbers - 1, 0).astype(shares.dtype)
    ranks = ranks if skips_nan else xp.where(numbers < length, length - 1, ranks)

    def ranked(rounding: Callable[[Var], Var]) -> Var:
        return op.GatherElements(ordered, rounding(ranks).astype(np.int64), axis=-1)

    if interpolation in _ROUNDINGS:
        found = ranked(_ROUNDINGS[interpolation])
    else:
        weight = 0.5 if interpolation == "midpoint" else ranks - xp.floor(ranks)
        found = lerp(ranked(xp.floor), ranked(xp.ceil), weight)
    kept = [1 if dim is None or axis == dim % x.ndim else size for axis, size in enumerate(x.shape)]
    return xp.moveaxis(found, -1, 0).reshape([*shares.shape, *(kept if keepdim else ordered.shape[:-1])])


converts(aten.quantile)(partial(_quantile, False))
converts(aten.nanquantile)(partial(_quantile, True))
