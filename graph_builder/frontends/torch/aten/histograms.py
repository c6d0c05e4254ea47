"""Searching sorted sequences, and counting values into bins."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_builder.dims import Size
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.context import check, like
from graph_builder.frontends.torch.promotion import Operand, common_dtype, in_float32, op_math, promoted
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.common.lookup_tables import count_below, totals_by_index
from graph_builder.numpy.statistics import histograms


@converts(aten.searchsorted)
def searchsorted(
    table: Var, x: Operand, *, out_int32: bool, right: bool, side: str | None = None, sorter: Var | None = None
) -> Var:
    table = table if sorter is None else op.GatherElements(table, sorter, axis=-1)
    dtype = common_dtype(table, x)
    table, values = promoted(*promoted(table, x, dtype=dtype), dtype=op_math(dtype))
    return count_below(table, values, or_equal=right or side == "right")


@converts(aten.bucketize)
def bucketize(x: Operand, boundaries: Var, *, out_int32: bool, right: bool) -> Var:
    return searchsorted(boundaries, x, out_int32=out_int32, right=right)


@converts(aten.bincount)
@in_float32
def bincount(x: Var, weights: Var | None, minlength: Size) -> Var:
    return histograms.bincount(x, weights, minlength)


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
    return totals_by_index(xp.where((x >= low) & (x <= high), places, bins).astype(np.int64), bins + 1)[:-1]


@converts(aten.histogram)
def histogram(
    x: Var, bins: Var | int, *, range: Sequence[float] | None = None, weight: Var | None, density: bool
) -> tuple[Var, Var]:
    return histograms.histogram(x, bins, range, density, weight)


@converts(aten.histogramdd)
def histogramdd(x: Var, bins: Any, ends: Sequence[float] | None, weight: Var | None, density: bool) -> list[Var]:
    spans = None if ends is None else list(zip(ends[::2], ends[1::2], strict=True))
    weights = None if weight is None else weight.ravel()
    counts, edges = histograms.histogramdd(like(), x.reshape(-1, x.shape[-1]), bins, spans, density, weights)
    return [counts, *edges]
