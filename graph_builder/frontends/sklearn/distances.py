"""Distances from rows to fitted points, in float64, and the search for the nearest."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.sklearn.operands import floats
from graph_builder.frontends.sklearn.scores import affine, toarray
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.ops.composite.sort import guarded_top_k
from graph_builder.types import Array

_WIDEST_AT_ONCE = 2**13  # with more intermediate values for each row, a loop takes the rows in chunks
_CHUNK_FACTOR = 16  # a chunk is this much larger than what fits the cache, so that it has rows for a matrix product
_EXPONENTS = {"euclidean": 2, "l2": 2, "manhattan": 1, "cityblock": 1, "l1": 1, "chebyshev": np.inf, "infinity": np.inf}


def in_chunks(function: Callable[[Var], Var], x: Var, width: int) -> Var:
    """`function(x)`, for one that needs `width` intermediate values for each row."""
    if width <= _WIDEST_AT_ONCE:
        return function(x)
    from graph_builder.scipy.chunks import map_chunks

    return map_chunks(function, x, elements_per_row=width // _CHUNK_FACTOR)


def traced_function(function: Callable[..., Any], x: Var, *constants: Any) -> Var:
    """Calls a kernel, or a function that gives weights. The tracer is slow to import, and most need none."""
    from graph_builder.tracing.entry import trace

    result: Var = trace(function)(x, *constants)
    return result


def squared_distances(x: Var | Sparse, points: Array) -> Var:
    """By a matrix product, which is fast, but loses the digits of a distance that is small beside the lengths."""
    x, points = x.astype(np.float64), points.astype(np.float64)
    lengths = op.ReduceSumSquare(x.stored() if isinstance(x, Sparse) else x, axes=[1])
    return op.Relu(op.Add(affine(x, -2 * points.T, (points * points).sum(1)), lengths))


def squared_differences(x: Var, points: Array) -> Var:
    """The same distances, summed feature by feature."""
    gaps = op.Sub(op.Unsqueeze(x.astype(np.float64), axes=[2]), points.T.astype(np.float64))
    return op.ReduceSumSquare(gaps, axes=[1], keepdims=0)


def nan_euclidean(x: Var, points: Array) -> Var:
    """Over the features that both have, and scaled up to all. It is NaN if there are none."""
    is_gap, has = op.IsNaN(x), 1.0 - np.isnan(points)
    u, v, present = op.Where(is_gap, 0.0, x), np.nan_to_num(points.astype(np.float64)), op.Not(is_gap).astype(x.dtype)
    squares = affine(op.Concat(op.Mul(u, u), u, present, axis=1), np.hstack([has, -2 * v, v * v]).T)
    return op.Sqrt(op.Div(op.Relu(squares), affine(present, has.T / has.shape[1])))


def _cosine(x: Var, points: Array) -> Var:
    """A row of zeros is at a right angle to all."""
    lengths, own = np.linalg.norm(points, axis=1), op.ReduceL2(x, axes=[1])
    directions = op.Div(x, op.Where(op.Equal(own, 0.0), 1.0, own))
    return op.Relu(affine(directions, points.T / -np.where(lengths == 0, 1, lengths), 1.0))


def _haversine(x: Var, points: Array) -> Var:
    latitude, longitude = x[:, :1], x[:, 1:]
    north, east = xp.sin((latitude - points[:, 0]) / 2), xp.sin((longitude - points[:, 1]) / 2)
    return 2 * xp.arcsin(xp.sqrt(north * north + xp.cos(latitude) * np.cos(points[:, 0]) * east * east))


_METRICS = {"cosine": _cosine, "haversine": _haversine, "nan_euclidean": nan_euclidean}


def _exponent(index: Any) -> float | None:
    """The p of a Minkowski distance."""
    metric = index.effective_metric_
    return float(index.effective_metric_params_.get("p", 2)) if metric in ("minkowski", "p") else _EXPONENTS.get(metric)


def _is_by_product(index: Any) -> bool:
    return index._fit_method == "brute" and index.effective_metric_ in ("euclidean", "l2")


def _minkowski(index: Any, x: Var, points: Array, p: float) -> Var:
    """The powers' sum, in the order of the features. Only a search without a tree works in float32."""
    dtype = np.result_type(floats(x).dtype, points) if index._fit_method == "brute" else np.float64
    gaps = op.Sub(op.Unsqueeze(x.astype(dtype), axes=[2]), points.T.astype(dtype)).astype(np.float64)
    weights = index.effective_metric_params_.get("w")
    if p == np.inf:
        gaps = gaps if weights is None else gaps * (np.asarray(weights)[:, None] > 0)
        return op.ReduceMax(op.Abs(gaps), axes=[1], keepdims=0)
    if p == 2 and weights is None:
        sums = op.ReduceSumSquare(gaps, axes=[1], keepdims=0)
    else:
        terms = gaps if p == 1 else op.Pow(op.Abs(gaps), p)
        sums = op.ReduceL1(terms if weights is None else terms * np.asarray(weights)[:, None], axes=[1], keepdims=0)
    return sums.astype(dtype).astype(np.float64)


def reduced_distances(index: Any, x: Var) -> Var:
    """To the points of a fitted neighbour search, before the root is taken. `reduction` is that root's degree."""
    metric, wide = index.effective_metric_, x.astype(np.float64)
    if metric == "precomputed":
        return wide
    points = toarray(index._fit_X)
    if _is_by_product(index):
        return squared_distances(wide, points)
    if p := _exponent(index):
        return _minkowski(index, x, points, p)
    if metric in _METRICS and not index.effective_metric_params_:
        return _METRICS[metric](wide, points.astype(np.float64))
    return _like_scipy(metric, wide, points.astype(np.float64), index.effective_metric_params_)


def _like_scipy(metric: Any, x: Var, points: Array, options: dict[str, Any]) -> Var:
    from graph_builder.numpy.common.promotion import as_var
    from graph_builder.scipy.spatial.metrics import METRICS

    # These two break the triangle inequality, so that a ball tree misses neighbours, and SciPy has other formulas.
    if metric not in METRICS.keys() - {"braycurtis", "dice"} or "w" in options:
        raise UnsupportedError(f"the metric {metric!r} is not supported{' with weights' * ('w' in options)}.")
    if metric == "mahalanobis" and "V" in options:
        options = {"VI": np.linalg.inv(options["V"])}
    return METRICS[metric](x, as_var(x, points), **options)


def reduction(index: Any) -> float:
    p = _exponent(index)
    return 1.0 if p is None or p == np.inf else p


def full_distances(index: Any, reduced: Var) -> Var:
    p = reduction(index)
    return reduced if p == 1 else op.Sqrt(reduced) if p == 2 else op.Pow(reduced, 1 / p)


def search_width(index: Any) -> int:
    """How many intermediate values `reduced_distances` needs for a row."""
    has_all_gaps = _exponent(index) and not _is_by_product(index)
    return int(index.n_samples_fit_ * (index.n_features_in_ if has_all_gaps else 1))


def k_nearest(index: Any, x: Var, count: int) -> tuple[Var, Var]:
    """`index.kneighbors(x, count)`. Of points at the same distance, the first that was fitted comes first."""

    def search(rows: Var) -> tuple[Var, Var]:
        distances = reduced_distances(index, rows)
        if index.effective_metric_ == "nan_euclidean":
            distances = op.Where(op.IsNaN(distances), np.inf, distances)
        return guarded_top_k(distances, count, 1, largest=False)

    def packed(rows: Var) -> Var:
        distances, places = search(rows)
        return op.Concat(distances, places.astype(np.float64), axis=1)

    if search_width(index) <= _WIDEST_AT_ONCE:
        distances, places = search(x)
    else:
        both = in_chunks(packed, x, search_width(index))
        distances, places = both[:, :count], both[:, count:].astype(np.int64)
    return full_distances(index, distances), places
