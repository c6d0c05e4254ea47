"""NumPy's functions that treat a tensor as a set. The sizes of their results depend on the data."""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from graph_builder.dims import at_least
from graph_builder.dsl.control import cond
from graph_builder.dsl.var import Var, dtype_of, emitter_of, sizes
from graph_builder.numpy.common.arguments import axis_of, one_of
from graph_builder.numpy.common.lookup_tables import count_below, lookup, totals_by_index
from graph_builder.numpy.common.promotion import as_var, promoted
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import op, xp
from graph_builder.numpy.sorting.sort import argsort, ranks, sort
from graph_builder.ops.scatter_add import SCATTERS_EXTREMA

_MOST_COMPARED = 12  # with more candidates than these, a search is faster than comparing with each
_WIDEST_TABLE = 2**16
_FEWEST_COUNTED = 256


class UniqueAllResult(NamedTuple):
    values: Var
    indices: Var
    inverse_indices: Var
    counts: Var


class UniqueCountsResult(NamedTuple):
    values: Var
    counts: Var


class UniqueInverseResult(NamedTuple):
    values: Var
    inverse_indices: Var


def _by_operator(x: Var, keys: Var) -> UniqueAllResult:
    """The distinct rows of `x`, by the operator Unique on the corresponding rows of `keys`."""
    if keys.ndim == 1 or at_least(keys.size, 1):
        _, first, inverse, counts = op.Unique(keys, axis=0 if keys.ndim > 1 else None, outputs=4)
    else:  # onnxruntime aborts on an empty matrix, so this one gets a first column, and a row that sorts last
        padded = xp.pad(xp.pad(keys, ((0, 0), (1, 0))), ((0, 1), (0, 0)), constant_values=1)
        first, inverse, counts = (part[:-1] for part in list(op.Unique(padded, axis=0, outputs=4))[1:])
    return UniqueAllResult(x[first], first, inverse.with_shape(x.shape[:1]), counts.with_shape(first.shape))


def _by_sorting(x: Var, equal_nan: bool) -> UniqueAllResult:
    """For a vector. The operator Unique does not say what becomes of NaN, and lacks most dtypes in onnxruntime."""
    order = argsort(x)
    ordered = lookup(x, order)
    differs = ordered[1:] != ordered[:-1]
    if equal_nan and x.dtype.kind == "f":
        differs = differs & ~xp.isnan(ordered[:-1])
    is_first = op.Concat(xp.ones_like(x[:1], bool), differs, axis=0).with_shape(x.shape)
    starts = is_first.nonzero()[0]
    counts = op.Concat(starts, [x.size], axis=0)[1:].with_shape(starts.shape) - starts
    inverse = op.ScatterElements(order, order, is_first.cumsum() - 1)
    return UniqueAllResult(lookup(ordered, starts), lookup(order, starts), inverse, counts)


def _by_counting(x: Var, low: Var, span: Var) -> UniqueAllResult:
    """For a vector of int64, with a table of all the numbers in its range."""
    offsets = x - low
    totals = totals_by_index(offsets, span + 1)
    is_present = totals > 0
    present = xp.flatnonzero(is_present)
    places = op.Range(as_var(x, 0), x.size, 1)
    first = op.ScatterElements(xp.full_like(totals, x.size), offsets, places, reduction="min")
    inverse = lookup(is_present.cumsum() - 1, offsets)
    return UniqueAllResult(present + low, lookup(first, present), inverse, lookup(totals, present))


def _of_integers(x: Var) -> UniqueAllResult:
    """Counting is ten to a hundred times as fast as the operator, where the range is narrow enough for it."""
    keys = x.astype(np.int64)
    if emitter_of(x).opset < SCATTERS_EXTREMA or at_least(_FEWEST_COUNTED, x.size):
        return _by_operator(x, keys)
    wide = keys.astype(np.float64)  # whose reductions are right in every runtime, and whose span cannot overflow
    low, high = op.ReduceMin(wide, keepdims=0), op.ReduceMax(wide, keepdims=0)
    size = as_var(x, x.size)
    is_narrow = (size > _FEWEST_COUNTED) & (high - low < 8 * size) & (abs(low) < 2.0**52)
    values, first, inverse, counts = cond(
        is_narrow,
        lambda: _by_counting(keys, low.astype(np.int64), (high - low).astype(np.int64)),
        lambda: _by_operator(keys, keys),
    )
    return UniqueAllResult(
        values.astype(x.dtype),
        first.with_shape(values.shape),
        inverse.with_shape(x.shape),
        counts.with_shape(values.shape),
    )


def _distinct(x: Var, equal_nan: bool) -> UniqueAllResult:
    flat, dtype = x.ravel(), dtype_of(x)
    if dtype.kind == "f" or dtype == np.uint64:
        found = _by_sorting(flat, equal_nan)
    else:
        found = _by_operator(flat, flat) if dtype.kind == "O" else _of_integers(flat)
    return found._replace(inverse_indices=found.inverse_indices.reshape(sizes(x)))


@on_arrays("unique")
def unique(
    ar: Var,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,  # NumPy promises no order without it, so sorted results are right either way
) -> Var | tuple[Var, ...]:
    if axis is None or (ar.ndim == 1 and axis_of(ar, axis) == 0):
        found = _distinct(ar, equal_nan)
    else:
        x = xp.moveaxis(ar, axis, 0)
        keys = x.astype(np.int64) if x.dtype.kind in "bi" else _distinct(x, equal_nan=False).inverse_indices
        found = _by_operator(x, keys.reshape(x.shape[0], math.prod(x.shape[1:])))
        found = found._replace(values=xp.moveaxis(found.values, 0, axis))
    asked = (True, return_index, return_inverse, return_counts)
    results = tuple(part for part, is_asked in zip(found, asked, strict=True) if is_asked)
    return results if len(results) > 1 else results[0]


@on_arrays("unique_all")
def unique_all(x: Var) -> UniqueAllResult:
    return _distinct(x, equal_nan=False)


@on_arrays("unique_counts")
def unique_counts(x: Var) -> UniqueCountsResult:
    found = unique_all(x)
    return UniqueCountsResult(found.values, found.counts)


@on_arrays("unique_inverse")
def unique_inverse(x: Var) -> UniqueInverseResult:
    found = unique_all(x)
    return UniqueInverseResult(found.values, found.inverse_indices)


@on_arrays("unique_values")
def unique_values(x: Var) -> Var:
    return unique_all(x).values


def _is_among(x: Var, candidates: Var) -> Var:
    known, count = candidates.constant, candidates.size
    if dtype_of(x).kind == "O":
        codes, wanted = ranks(x, candidates.ravel())
        return lookup(totals_by_index(wanted, x.size + count) > 0, codes)
    if isinstance(count, int) and count <= _MOST_COMPARED:
        matches = [x == item for item in (candidates.ravel() if known is None else known.ravel())]
        return reduce(xp.logical_or, matches) if matches else xp.zeros_like(x, bool)
    x, table = promoted(x, [x, candidates.ravel()])
    if known is not None and x.dtype.kind in "iu" and x.dtype != np.uint64:
        low, high = int(known.min()) - 1, int(known.max()) + 1
        if high - low < _WIDEST_TABLE and max(-low, high) < 2**62:
            flags = np.isin(np.arange(low, high + 1), known)
            return lookup(as_var(x, flags), x.astype(np.int64).clip(low, high) - low)
    table = sort(table) if known is None else as_var(x, np.sort(known, axis=None), x.dtype)
    position = count_below(table, x, or_equal=False)
    last = table[-1:] if at_least(count, 1) else np.zeros(1, x.dtype)
    return (lookup(op.Concat(table, last, axis=0), position) == x) & (position < count)


@on_arrays("isin")
def isin(
    element: Var, test_elements: Var, assume_unique: bool = False, invert: bool = False, *, kind: str | None = None
) -> Var:
    one_of("the kind of numpy.isin", kind, None, "sort", "table")  # it and assume_unique only choose NumPy's method
    found = _is_among(element, test_elements)
    return ~found if invert else found


@on_arrays("in1d")
def in1d(ar1: Var, ar2: Var, assume_unique: bool = False, invert: bool = False, *, kind: str | None = None) -> Var:
    return isin(ar1.ravel(), ar2, assume_unique, invert, kind=kind)


@on_arrays("union1d")
def union1d(ar1: Var, ar2: Var) -> Var:
    return _distinct(xp.concatenate([ar1, ar2], axis=None), equal_nan=True).values


@on_arrays("setdiff1d")
def setdiff1d(ar1: Var, ar2: Var, assume_unique: bool = False) -> Var:
    values = ar1.ravel() if assume_unique else _distinct(ar1, equal_nan=True).values
    return op.Compress(values, ~_is_among(values, ar2))


@on_arrays("setxor1d")
def setxor1d(ar1: Var, ar2: Var, assume_unique: bool = False) -> Var:
    both = [x.ravel() if assume_unique else _distinct(x, equal_nan=True).values for x in (ar1, ar2)]
    found = unique_all(xp.concatenate(both))
    return op.Compress(found.values, found.counts == 1)


@on_arrays("intersect1d")
def intersect1d(ar1: Var, ar2: Var, assume_unique: bool = False, return_indices: bool = False) -> Var | tuple[Var, ...]:
    left, right = unique_all(ar1), unique_all(ar2)
    shared = _is_among(left.values, right.values).nonzero()[0]
    values = promoted(ar1, [lookup(left.values, shared), ar2])[0]
    if not return_indices:
        return values
    return values, lookup(left.indices, shared), lookup(right.indices, xp.searchsorted(right.values, values))
