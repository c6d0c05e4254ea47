"""The imputers that fill a gap from the row's other values."""

from typing import Any

import numpy as np

from graph_builder.dsl.control import cond
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.sklearn.converters.neighbors import weights_for
from graph_builder.frontends.sklearn.dispatch import convert
from graph_builder.frontends.sklearn.distances import in_chunks, nan_euclidean
from graph_builder.frontends.sklearn.operands import dense, floats, is_gap, take_columns
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.types import Array


def _gaps(estimator: Any, x: Var) -> Var:
    return op.IsNaN(x) if is_gap(estimator.missing_values) else x == estimator.missing_values


def _columns(x: Var, is_kept: Array) -> Var:
    return dense(take_columns(x, np.flatnonzero(is_kept)))


def _with_indicator(estimator: Any, filled: Var, gaps: Var) -> Var:
    if not estimator.add_indicator:
        return filled
    return op.Concat(filled, op.Gather(gaps, estimator.indicator_.features_, axis=1).astype(filled.dtype), axis=1)


@converts("KNNImputer", "transform")
def knn_imputer(estimator: Any, method: str, x: Var) -> Var:
    """Each gap has a search of its own, among the points that have its column."""
    if estimator.metric != "nan_euclidean":
        raise UnsupportedError(f"the metric {estimator.metric!r} is not supported.")
    x, is_absent = floats(x), estimator._mask_fit_X
    points, gaps = np.where(is_absent, np.nan, estimator._fit_X.astype(np.float64)), _gaps(estimator, x)
    donors = np.nan_to_num(points).T
    means = donors.sum(1) / np.maximum((~is_absent).sum(0), 1)

    def imputed(cells: Var) -> Var:
        rows = op.Gather(x if is_gap(estimator.missing_values) else op.Where(gaps, np.nan, x), cells[:, 0])
        columns, distances = cells[:, 1], nan_euclidean(rows.astype(np.float64), points)
        is_unusable = op.Or(op.IsNaN(distances), op.Gather(is_absent.T, columns))
        count = min(estimator.n_neighbors, len(points))
        nearest, places = op.TopK(op.Where(is_unusable, np.inf, distances), [count], largest=0)
        weights = (nearest < np.inf).astype(np.float64)
        if estimator.weights not in (None, "uniform"):
            weights = op.Where(nearest < np.inf, weights_for(nearest, estimator.weights), 0.0)
        values = op.GatherElements(op.Gather(donors, columns), places, axis=1)
        total, weighted = (op.ReduceSum(each, axes=[1], keepdims=0) for each in (weights, weights * values))
        return op.Where(total == 0, op.Gather(means, columns), weighted / total).astype(x.dtype)

    cells = op.NonZero(gaps).T
    filled = cond(cells.shape[0] > 0, lambda: op.ScatterND(x, cells, in_chunks(imputed, cells, len(points))), lambda: x)
    if estimator.keep_empty_features and not estimator._valid_mask.all():
        filled = op.Where(estimator._valid_mask, filled, 0.0)
    return _with_indicator(estimator, _columns(filled, estimator._valid_mask | estimator.keep_empty_features), gaps)


@converts("IterativeImputer", "transform")
def iterative_imputer(estimator: Any, method: str, x: Var) -> Var:
    if estimator.sample_posterior:
        raise UnsupportedError("with sample_posterior=True, the results are random.")
    x, is_fitted = floats(x), ~estimator._is_empty_feature
    gaps, filled = _gaps(estimator, x), dense(convert(estimator.initial_imputer_, "transform", x, "initial_imputer"))
    to_fill = gaps & is_fitted if estimator.keep_empty_features else _columns(gaps, is_fitted)
    to_fill = to_fill & ~to_fill.all()  # a batch of nothing but gaps keeps the initial values
    for position, (column, others, regressor) in enumerate(estimator.imputation_sequence_):
        predicted = convert(regressor, "predict", op.Gather(filled, others, axis=1), f"imputation_{position}")
        bounded = xp.clip(predicted.reshape(-1, 1), estimator._min_value[column], estimator._max_value[column])
        filled = op.Where(to_fill & (np.arange(filled.shape[1]) == column), bounded.astype(filled.dtype), filled)
    return _with_indicator(estimator, filled, gaps)
