"""Histograms: counting values into bins."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graph_builder.dims import Dim, at_least, differ, same
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, dtype_of, sizes
from graph_builder.errors import DTypeError, ShapeError, SignatureError, UnsupportedError, some_of
from graph_builder.numpy.common.assertions import require_at_least, require_equal
from graph_builder.numpy.common.lookup_tables import count_below, lookup, totals_by_index
from graph_builder.numpy.common.promotion import as_var, common_dtype, inexact, promoted, select
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Count, Operand, op, xp
from graph_builder.numpy.creation.ranges import linspace
from graph_builder.numpy.sorting.search import searchsorted


def _weighted_by(x: Var, weights: Var | None) -> Var:
    """`x`, guarded by a check that the weights have its shape."""
    if weights is None:
        return x
    if len(sizes(weights)) != len(sizes(x)) or any(map(differ, weights.shape, x.shape)):
        raise ShapeError(f"the weights must have the shape {list(x.shape)}, not {list(weights.shape)}.")
    return require_equal(x, x.shape, weights.shape, "the weights must fit")


@on_arrays("bincount")
def bincount(x: Var, weights: Var | None = None, minlength: Count = 0) -> Var:
    if dtype_of(x).kind not in "biu":
        raise DTypeError(f"it counts integers, not {x.dtype}. For other values, use np.histogram.")
    if len(sizes(x)) != 1 or (isinstance(minlength, int) and minlength < 0):
        raise ShapeError("it takes values along one axis, and a minlength that is not negative.")
    index = _weighted_by(x, weights).astype(np.int64)
    length = xp.maximum(op.ReduceMax(index + 1, keepdims=0), minlength)
    if x.dtype.kind == "i":
        length = failing_unless((x >= 0).all(), length, "bincount needs values that are not negative")
    return totals_by_index(index, length, None if weights is None else weights.astype(np.float64))


def _is_count(bins: Any) -> bool:
    return isinstance(bins, (int, np.integer, Dim, str)) or getattr(bins, "ndim", None) == 0


def _ends(x: Var, span: Sequence[Any] | None) -> tuple[Any, Any]:
    """The outer edges. Where they would be equal, each moves out by a half."""
    if span is not None and not any(isinstance(end, (Var, Dim)) for end in span):
        low, high = span
        if not -math.inf < low <= high < math.inf:
            raise SignatureError(f"the range of a histogram must be finite, and must not fall: {span}.")
        return (low - 0.5, high + 0.5) if low == high else (low, high)
    values = inexact(x)
    ends = (values.min(initial=np.inf), values.max(initial=-np.inf)) if span is None else span
    low, high = promoted(x, [*ends, 0.5])[:2]
    if span is None and not at_least(x.size, 1):
        is_empty = as_var(x, x.size) == 0
        low, high = select(is_empty, 0, low), select(is_empty, 1, high)
    low = failing_unless(xp.isfinite(low) & xp.isfinite(high) & (low <= high), low, "histogram needs a finite range")
    margin = (low == high).astype(low.dtype) / 2
    return low - margin, high + margin


def _doane(x: Var, n: Var, spread: Var) -> Var:
    skew = (((x - x.mean()) / x.std()) ** 3).mean()
    return spread / (1 + xp.log2(n) + xp.log2(1 + abs(skew) / xp.sqrt(6 * (n - 2) / ((n + 1) * (n + 3)))))


# The width of a bin, from the values, their number and the distance between their extremes.
_WIDTHS: dict[str, Callable[[Var, Var, Var], Var]] = {
    "sqrt": lambda x, n, spread: spread / xp.sqrt(n),
    "sturges": lambda x, n, spread: spread / (xp.log2(n) + 1),
    "rice": lambda x, n, spread: spread / (2 * n ** (1 / 3)),
    "scott": lambda x, n, spread: (24 * math.sqrt(math.pi) / n) ** (1 / 3) * x.std(),
    "doane": _doane,
    "fd": lambda x, n, spread: 2 * xp.subtract(*xp.nanpercentile(x, [75, 25])) * n ** (-1 / 3),
    "auto": lambda *of: xp.minimum(xp.maximum(_WIDTHS["fd"](*of), _WIDTHS["sqrt"](*of) / 2), _WIDTHS["sturges"](*of)),
}


def _estimated_count(x: Var, rule: str, length: Var | float) -> Var:
    if rule not in _WIDTHS:
        raise UnsupportedError(f"bins={rule!r} is not supported on a Var. It has {some_of(_WIDTHS, 7)}.")
    values, n = inexact(x), as_var(x, x.size)
    width = _WIDTHS[rule](values, n.astype(np.float64), values.max(initial=-np.inf) - values.min(initial=np.inf))
    return select(width > 0, xp.ceil(length / (width if x.dtype.kind == "f" else xp.maximum(width, 1))), 1).astype(int)


def _edges(x: Var, bins: Any, span: Sequence[Any] | None, in_type_of_data: bool = True) -> Var:
    if not _is_count(bins):
        edges = as_var(x, bins)
        known = edges.constant
        if edges.ndim != 1 or (known is not None and (known[:-1] > known[1:]).any()):
            raise ShapeError("the edges of the bins must lie along one axis, and must not fall.")
        if known is not None:
            return edges
        return failing_unless(~(edges[:-1] > edges[1:]).any(), edges, "histogram needs edges that do not fall")
    if isinstance(bins, (int, np.integer)) and bins < 1:
        raise ShapeError(f"the number of bins must be positive, not {bins}.")
    low, high = _ends(x, span)
    if isinstance(bins, str):
        bins = _estimated_count(x.ravel() if span is None else x[(x >= low) & (x <= high)], bins, high - low)
    dtype = common_dtype([low, high, 0.5, x]) if in_type_of_data else None
    edges = as_var(x, linspace(x, low, high, bins + 1, dtype=dtype))
    return require_at_least(edges, edges.shape[0], 2, "histogram needs a positive number of bins")


def _bin_of(x: Var, edges: Var, are_even: bool) -> Var:
    """The bin of each value, counted from 1. What lies outside is in the bin 0, or in the one after the last."""
    edges, x = promoted(x, [edges, x])
    count = edges.shape[0] - 1
    if not are_even or x.dtype == np.float16 or not at_least(100_000, count):
        return count_below(edges, x, or_equal=True) - (x == edges[-1])
    # Division finds the bin up to rounding. Comparing with that bin's two edges corrects it.
    guess = (x - edges[0]) * (count / (edges[-1] - edges[0]))
    guess = select(guess == guess, guess, 0).clip(0, count - 1).astype(np.int64)  # NaN has no cast to an integer
    found: Var = guess + (x >= lookup(edges, guess)) + (x >= lookup(edges[1:], guess)) - (x == edges[-1])
    return found * (x == x)


@on_arrays("histogram_bin_edges")
def histogram_bin_edges(a: Var, bins: Any = 10, range: Any = None, weights: Var | None = None) -> Var:
    a = _weighted_by(a, weights)
    if isinstance(bins, str) and weights is not None:
        raise SignatureError("as in NumPy, the number of bins cannot be estimated for weighted values.")
    return _edges(a.astype(np.uint8) if a.dtype == bool else a, bins, range)


@on_arrays("histogram")
def histogram(
    a: Var, bins: Any = 10, range: Any = None, density: bool = False, weights: Var | None = None
) -> tuple[Var, Var]:
    edges = histogram_bin_edges(a, bins, range, weights)
    terms = None if weights is None else weights.ravel().astype(np.float64 if weights.dtype.kind == "f" else np.int64)
    index = _bin_of(_weighted_by(a, weights).ravel(), edges, _is_count(bins))
    counts = totals_by_index(index, edges.shape[0] + 1, terms)[1:-1]
    counts = counts if weights is None else counts.astype(weights.dtype)
    return (counts / xp.diff(edges).astype(np.float64) / counts.sum() if density else counts), edges


@implements("histogramdd")
def histogramdd(
    like: Var,
    sample: Operand,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: Operand | None = None,
) -> tuple[Var, list[Var]]:
    columns = list(xp.atleast_2d(as_var(like, sample) if isinstance(sample, (list, tuple)) else as_var(like, sample).T))
    bins, spans = [bins] * len(columns) if _is_count(bins) else bins, [None] * len(columns) if range is None else range
    if len(bins) != len(columns) or len(spans) != len(columns):
        raise ShapeError(f"bins and range must have an entry for each of the {len(columns)} coordinates.")
    edges = [_edges(*each, in_type_of_data=False) for each in zip(columns, bins, spans, strict=True)]
    shape, index = [each.shape[0] + 1 for each in edges], as_var(like, 0)
    for column, each, size in zip(columns, edges, shape, strict=True):
        index = index * size + _bin_of(column, each, are_even=False)
    terms = None if weights is None else as_var(like, weights, np.float64)
    index = _weighted_by(index, terms)
    counts = totals_by_index(index, math.prod(shape), terms).reshape(shape)[(slice(1, -1),) * len(shape)]
    counts = counts.astype(np.float64)
    if density:
        counts = counts / counts.sum()
        for axis, each in enumerate(edges):
            counts = counts / xp.diff(each)[(..., *[None] * (len(edges) - 1 - axis))]
    return counts, edges


@on_arrays("histogram2d")
def histogram2d(
    x: Var, y: Var, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Operand | None = None
) -> tuple[Var, ...]:
    is_pair = not _is_count(bins) and same(bins.shape[0] if isinstance(bins, Var) else len(bins), 2)
    if isinstance(bins, Var) and bins.ndim == 1 and not is_pair and not differ(bins.shape[0], 2):
        bins = failing_unless(as_var(x, bins.shape[0]) != 2, bins, "a pair of counts of bins needs a fixed length")
    counts, edges = histogramdd(x, [x, y], bins if is_pair else [bins, bins], range, density, weights)
    return counts, *edges


@on_arrays("digitize")
def digitize(x: Var, bins: Var, right: bool = False) -> Var:
    side, edges = "left" if right else "right", bins.constant
    if len(sizes(bins)) != 1:
        raise ShapeError(f"the bins must have one axis, not {bins.ndim}.")
    if edges is None:
        is_falling = (bins[:1] > bins[-1:]).any()
        goes_back = select(is_falling, bins[1:] > bins[:-1], bins[1:] < bins[:-1]).any()
        is_falling = failing_unless(~goes_back, is_falling, "digitize needs bins that rise or fall")
        found = searchsorted(select(is_falling, bins[::-1], bins), x, side)
        return found * select(is_falling, -1, 1) + is_falling * as_var(x, bins.shape[0])
    if not (edges[1:] < edges[:-1]).any():
        return searchsorted(bins, x, side)
    if (edges[1:] > edges[:-1]).any():
        raise ShapeError("the bins must rise or fall, and not do both.")
    return len(edges) - searchsorted(as_var(x, edges[::-1]), x, side)
