"""Distances from rows to fitted points, in float64, and the search for the nearest."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.sklearn.scores import affine, toarray
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.types import Array

_WIDEST_AT_ONCE = 2**13  # with more intermediate values for each row, a loop takes the rows in chunks
_CHUNK_FACTOR = 16  # a chunk is this much larger than what fits the cache, so that it has rows for a matrix product
_SCIPY_NAMES = {"manhattan": "cityblock", "l1": "cityblock", "infinity": "chebyshev", "p": "minkowski"}


def in_chunks(function: Callable[[Var], Var], x: Var, width: int) -> Var:
    """`function(x)`, for one that needs `width` intermediate values for each row."""
    if width <= _WIDEST_AT_ONCE:
        return function(x)
    from graph_builder.scipy.chunks import map_chunks

    return map_chunks(function, x, elements_per_row=width // _CHUNK_FACTOR)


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


def _is_euclidean(index: Any) -> bool:
    return index.effective_metric_ in ("euclidean", "l2")


def reduced_distances(index: Any, x: Var) -> Var:
    """To the points of a fitted neighbour search, and squared if they are Euclidean. `full` takes the root."""
    metric, x = index.effective_metric_, x.astype(np.float64)
    if metric == "precomputed":
        return x
    points = toarray(index._fit_X).astype(np.float64)
    if _is_euclidean(index):
        return (squared_distances if index._fit_method == "brute" else squared_differences)(x, points)
    options = {name: value for name, value in index.effective_metric_params_.items() if value is not None}
    if metric in _METRICS and not options:
        return _METRICS[metric](x, points)
    from graph_builder.numpy.common.promotion import as_var
    from graph_builder.scipy.spatial.metrics import METRICS

    function = METRICS.get(_SCIPY_NAMES.get(metric, metric))
    if function is None:
        raise UnsupportedError(f"the metric {metric!r} is not supported.")
    if metric == "dice":  # SciPy's does not take the values for flags
        x, points = (x != 0).astype(np.float64), (points != 0).astype(np.float64)
    if "V" in options and metric == "mahalanobis":
        options = {"VI": np.linalg.inv(options["V"])}
    options |= {"w": as_var(x, options["w"], np.float64)} if "w" in options else {}
    return function(x, as_var(x, points), **options)


def full(index: Any, reduced: Var) -> Var:
    return op.Sqrt(reduced) if _is_euclidean(index) else reduced


def search_width(index: Any) -> int:
    """How many intermediate values `reduced_distances` needs for a row."""
    return int(index.n_samples_fit_ * (1 if index._fit_method == "brute" else index.n_features_in_))


def k_nearest(index: Any, x: Var, count: int) -> tuple[Var, Var]:
    """`index.kneighbors(x, count)`. Of points at the same distance, the first that was fitted comes first."""

    def search(rows: Var) -> Any:
        distances = reduced_distances(index, rows)
        if index.effective_metric_ == "nan_euclidean":
            distances = op.Where(op.IsNaN(distances), np.inf, distances)
        return op.TopK(distances, [count], largest=0)

    def packed(rows: Var) -> Var:
        distances, places = search(rows)
        return op.Concat(distances, places.astype(np.float64), axis=1)

    if search_width(index) <= _WIDEST_AT_ONCE:
        distances, places = search(x)
    else:
        both = in_chunks(packed, x, search_width(index))
        distances, places = both[:, :count], both[:, count:].astype(np.int64)
    return full(index, distances), places
