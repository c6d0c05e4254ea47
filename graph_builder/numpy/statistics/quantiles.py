"""Order statistics: ranges, medians, quantiles and percentiles, and their forms that skip NaN."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import Dim, at_least, maximum
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, dtype_of, sizes
from graph_builder.errors import SignatureError
from graph_builder.numpy.common.arguments import axes_of, flag, size_list
from graph_builder.numpy.common.promotion import as_var, contains_symbolic, inexact, kind_of, select
from graph_builder.numpy.common.registration import dtype_from_numpy, on_arrays
from graph_builder.numpy.common.static_types import Axes, Operand, xp
from graph_builder.numpy.sorting.sort import top_k
from graph_builder.numpy.statistics.averages import aligned_weights
from graph_builder.ops.composite.sort import OrderStatistic, suits_network
from graph_builder.types import Array

_MOST_SELECTED = 4  # for more quantiles than these, one sort is faster than a selection for each
_LONGEST_SORTED = 32


def _plotting_position(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


# Where the quantile `q` lies among `n` sorted values. A fraction lies between two of them.
_POSITIONS: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q)) / 2,
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}
_DISCRETE_METHODS = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")


def _as_rows(x: Var, axis: Axes) -> tuple[Var, list[Any]]:
    """`x` with the given axes merged into its last one, and the shape that `keepdims` asks for."""
    axes = axes_of(x, axis)
    kept = [size for index, size in enumerate(sizes(x)) if index not in axes]
    rows = xp.moveaxis(x, axes, range(len(kept), x.ndim)).reshape(*kept, math.prod(x.shape[index] for index in axes))
    return rows, [1 if index in axes else size for index, size in enumerate(x.shape)]


def _selected(rows: Var, low: Any, high: Any, from_top: Iterable[bool]) -> tuple[Var, Var]:
    """The order statistics `low` and `high`, by selection from the nearer end: an unsorted TopK takes linear time."""
    pairs = []
    for at, largest in enumerate(from_top):
        count, gap = size_list(rows, [rows.shape[-1] - low[at] if largest else high[at] + 1, (high - low)[at]])
        end = top_k(rows, count, rows.ndim - 1, largest, ordered=False)[0]
        pair = top_k(end, gap + 1, rows.ndim - 1, not largest)[0]
        pairs.append(pair[..., ::-1] if largest else pair)
    below, above = (xp.stack([pair[..., end] for pair in pairs], -1) for end in (-1, 0))
    return below, above


def _neighbours(rows: Var, q: Var | Array, method: str, skip_nan: bool) -> tuple[Var, Var, Any]:
    """The values on both sides of each quantile, along the last axis, and how far it lies from the lower one."""
    length, has_nan = rows.shape[-1], dtype_of(rows).kind == "f"
    count: Any = length if isinstance(length, int) else as_var(rows, length, np.float64)
    if skip_nan and has_nan:
        count = (rows == rows).sum(-1, keepdims=True).astype(np.float64)
    position = np.maximum(np.minimum(_POSITIONS[method](count, q), count - 1), 0)
    low = np.floor(position).astype(np.int64)
    high = low if method in _DISCRETE_METHODS else np.minimum(low + 1, np.maximum(count - 1, 0)).astype(np.int64)
    if skip_nan and has_nan:
        ordered = xp.sort(rows)
        below, above = (xp.take_along_axis(ordered, index, -1) for index in (low, high))
        return below, above, position - low
    if isinstance(low, np.ndarray) and 0 < low.size <= _MOST_SELECTED and suits_network(rows, -1):
        found = {rank: OrderStatistic(rows, axis=rows.ndim - 1, rank=rank) for rank in map(int, np.union1d(low, high))}
        below, above = (xp.concatenate([found[rank] for rank in ranks], -1) for ranks in (low, high))
        return below, above, position - low
    keys = select(xp.isnan(rows), 0, rows) if has_nan else rows  # TopK cannot order NaN; such rows are set below
    if isinstance(q.size, int) and 0 < q.size <= _MOST_SELECTED and not at_least(_LONGEST_SORTED, length):
        below, above = _selected(keys, low, high, [False] * q.size if isinstance(q, Var) else q > 0.5)
    else:
        ordered = top_k(keys, length, rows.ndim - 1, largest=False)[0]
        below, above = ordered[..., low], ordered[..., high]
    if has_nan:
        is_nan_row = xp.isnan(rows).any(-1, keepdims=True)
        below, above = select(is_nan_row, np.nan, below), select(is_nan_row, np.nan, above)
    return below, above, position - low


def _never_empty(rows: Var) -> Var:
    """Pads empty rows with one NaN, so that their result is NaN."""
    length = rows.shape[-1]
    if at_least(length, 1):
        return rows
    return xp.pad(inexact(rows), [(0, 0)] * (rows.ndim - 1) + [(0, maximum(1 - length, 0))], constant_values=np.nan)


def _weighted(rows: Var, weights: Var, q: Var, skip_nan: bool) -> Var:
    """In each row, the smallest value up to which the weights make up the share `q`."""
    order = rows.argsort()
    ordered, weights = xp.take_along_axis(rows, order, -1), xp.take_along_axis(weights, order, -1)
    totals = (select(ordered == ordered, weights, 0) if skip_nan else weights).cumsum(-1)
    whole = totals[..., -1:]
    is_usable = (whole > 0) & (whole < np.inf)
    is_usable = is_usable | (ordered[..., :1] != ordered[..., :1]) if skip_nan else is_usable
    whole = failing_unless((weights >= 0).all() & is_usable.all(), whole, "quantile needs positive and finite weights")
    shares = (totals / whole)[..., None, :]
    positions = ((shares < q[:, None]) | (shares == 0)).sum(-1)
    found = xp.take_along_axis(ordered, xp.minimum(positions, rows.shape[-1] - 1), -1)
    return found if skip_nan or rows.dtype.kind != "f" else select(xp.isnan(ordered[..., -1:]), np.nan, found)


def _quantile(
    name: str,
    like: Var,
    a: Operand,
    q: Operand,
    axis: Axes = None,
    *,
    overwrite_input: bool = False,  # it only permits NumPy to overwrite the input
    method: str = "linear",
    keepdims: bool = False,
    weights: Operand | None = None,
) -> Var:
    if weights is not None and method != "inverted_cdf":
        raise SignatureError("as in NumPy, weights need method='inverted_cdf'.")
    x = as_var(like, a)
    q = as_var(like, q) if isinstance(q, (Var, Dim)) or contains_symbolic(q) else q
    dtype = dtype_from_numpy(getattr(np, name), x, q, method=method)
    fractions = (q if isinstance(q, Var) else np.asarray(q)).astype(np.float64) / (100 if "percent" in name else 1)
    rows, kept = _as_rows(x, axis)
    skips_nan = name.startswith("nan")
    if isinstance(fractions, Var):
        fractions = failing_unless(((fractions >= 0) & (fractions <= 1)).all(), fractions, f"{name} needs q in range")
    if weights is not None:
        shares = _as_rows(xp.broadcast_to(aligned_weights(as_var(x, weights, np.float64), x, axis), x.shape), axis)[0]
        found = _weighted(rows, shares, as_var(x, fractions.ravel()), skips_nan)
    else:
        rows = _never_empty(rows) if skips_nan and dtype.kind == "f" else rows
        below, above, part = _neighbours(rows, fractions.ravel(), method, skips_nan)
        found = below.astype(dtype)
        is_end = method == "linear" and "quantile" in name and np.dtype(kind_of(q)).kind != "f"
        if method not in _DISCRETE_METHODS and not is_end:  # from the nearer value, so that both ends are exact
            part, gap = as_var(x, part, dtype), above.astype(dtype) - found
            found = select(part < 0.5, found + gap * part, above.astype(dtype) - gap * (1 - part))
    return xp.moveaxis(found, -1, 0).reshape((*fractions.shape, *(kept if flag(keepdims) else rows.shape[:-1])))


def _median(
    skip_nan: bool, like: Var, a: Operand, axis: Axes = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Var:
    rows, kept = _as_rows(as_var(like, a), axis)
    below, above, part = _neighbours(_never_empty(rows), np.array([0.5]), "linear", skip_nan)
    dtype = rows.dtype if rows.dtype.kind == "f" else np.float64
    below, above = (end.astype(np.promote_types(dtype, np.float32)) for end in (below, above))
    if isinstance(part, Var):
        middle = select(part == 0, below, (below + above) / 2)
    else:
        middle = (below + above) / 2 if part.any() else below
    return middle.astype(dtype).reshape(kept if flag(keepdims) else rows.shape[:-1])


for _name in ("quantile", "percentile", "nanquantile", "nanpercentile"):
    implements(_name)(partial(_quantile, _name))
implements("median")(partial(_median, False))
implements("nanmedian")(partial(_median, True))


@on_arrays("ptp")
def peak_to_peak(a: Var, axis: Axes = None, *, keepdims: bool = False) -> Var:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)
