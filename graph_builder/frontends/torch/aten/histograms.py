"""Searching sorted sequences, and counting values into bins."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, cast

import numpy as np

from graph_builder.dims import Size
from graph_builder.dsl.control import while_loop
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.context import check
from graph_builder.frontends.torch.promotion import Operand, common_dtype, in_float32, op_math, promoted
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.common.lookup_tables import totals_by_index
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.statistics import histograms


def _bisect(table: Var, values: Var, right: bool) -> Var:
    """Along the last axis. It probes the entries that torch does, so it agrees on NaN and on unsorted tables too."""
    length = table.shape[-1]
    padded = xp.pad(table, [*[(0, 0)] * (table.ndim - 1), (0, 1)])  # a finished search may read past the end

    def halve(bounds: tuple[Var, Var]) -> tuple[Var, Var]:
        start, end = bounds
        middle = op.Div(start + end, 2)
        entry = op.GatherElements(padded, middle, axis=-1)
        is_before = (entry > values if right else entry >= values) | (start == end)
        return op.Where(is_before, start, middle + 1), op.Where(is_before, middle, end)

    bounds = xp.zeros_like(values, np.int64), xp.full_like(values, length, np.int64)
    if not isinstance(length, int):
        return cast(Var, while_loop(lambda bounds: (bounds[0] < bounds[1]).any(), halve, bounds)[0])
    for _ in range(length.bit_length()):
        bounds = halve(bounds)
    return bounds[0]


@converts(aten.searchsorted)
def searchsorted(
    table: Var, x: Operand, *, out_int32: bool, right: bool, side: str | None = None, sorter: Var | None = None
) -> Var:
    table = table if sorter is None else op.GatherElements(table, sorter, axis=-1)
    dtype = common_dtype(table, x)
    table, values = promoted(*promoted(table, x, dtype=dtype), dtype=op_math(dtype))
    return _bisect(table, values if table.ndim > 1 else values.ravel(), right or side == "right").reshape(values.shape)


@converts(aten.bucketize)
def bucketize(x: Operand, boundaries: Var, *, out_int32: bool, right: bool) -> Var:
    return searchsorted(boundaries, x, out_int32=out_int32, right=right)


@converts(aten.bincount)
@in_float32
def bincount(x: Var, weights: Var | None, minlength: Size) -> Var:
    return histograms.bincount(x, weights, minlength)


def _totals(index: Var, is_inside: Var, count: Size, weight: Var | None = None) -> Var:
    weights = None if weight is None else weight.ravel()
    return totals_by_index(xp.where(is_inside, index, count), count + 1, weights)[:-1]


@converts(aten.histc)
@in_float32
def histc(x: Var, bins: int, start: float, end: float) -> Var:
    """The bin comes from a division, and so may differ from `histogram`'s for a value on an edge."""
    x = x.ravel()
    low, high = promoted(start, end, dtype=x.dtype)
    if start == end:
        low, high = x.min(initial=np.inf), x.max(initial=-np.inf)
        check((xp.isfinite(low) & xp.isfinite(high)) | (low > high), "histc needs a finite range")
        low, high = low - (low == high), high + (low == high)
    places = xp.minimum((x - low) * bins / (high - low), bins - 1)
    return _totals(places.astype(np.int64), (x >= low) & (x <= high), bins)


@converts(aten.histogramdd)
def histogramdd(x: Var, bins: Any, ends: Sequence[float] | None, weight: Var | None, density: bool) -> list[Var]:
    """`bins` has a count or the edges for each coordinate, or is one count for all."""
    index, is_inside, all_edges = as_var(x, 0), as_var(x, True), []
    for axis, given in enumerate([bins] * x.shape[-1] if isinstance(bins, int) else bins):
        column, span = x[..., axis].ravel(), ends and ends[2 * axis : 2 * axis + 2]
        edges = given if isinstance(given, Var) else histograms.histogram_bin_edges(column, given, span)
        count = edges.shape[0] - 1
        index = index * count + xp.minimum(_bisect(edges, column, right=True), count) - 1
        is_inside = is_inside & (column >= edges[0]) & (column <= edges[-1])
        all_edges.append(edges)
    widths = reduce(lambda a, b: a[..., None] * b, map(xp.diff, all_edges))
    totals = _totals(index, is_inside, widths.size, weight).reshape(widths.shape).astype(x.dtype)
    return [totals / totals.sum() / widths if density else totals, *all_edges]


@converts(aten.histogram)
def histogram(
    x: Var, bins: Var | int, *, range: Sequence[float] | None = None, weight: Var | None, density: bool
) -> list[Var]:
    return histogramdd(x[..., None], [bins], range, weight, density)
