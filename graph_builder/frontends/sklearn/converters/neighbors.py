"""The estimators that look at the nearest neighbours, or at those within a radius."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graph_builder.dsl.assertions import assertion
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.registry import Converter
from graph_builder.frontends.sklearn.dispatch import convert, shared
from graph_builder.frontends.sklearn.distances import (
    full_distances,
    in_chunks,
    k_nearest,
    reduced_distances,
    reduction,
    search_width,
    traced_function,
)
from graph_builder.frontends.sklearn.operands import dense, floats, labels
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.scores import affine, best_class, flat, shares, toarray
from graph_builder.frontends.sklearn.sparse import Block, Sparse
from graph_builder.types import Array

_k_nearest = shared(k_nearest)


@shared
def _queries(estimator: Any, x: Var | Sparse) -> Var:
    """In a sparse matrix of distances, such as a transformer's graph, what is not stored is far away."""
    is_graph = isinstance(x, Sparse) and estimator.metric == "precomputed"
    return floats(Sparse.of(x)).take(range(x.shape[1]), absent=np.inf) if is_graph else dense(x)


def _searches(classes: str, methods: str) -> Callable[[Converter], Converter]:
    """`converts`, for an estimator that has a metric."""
    return lambda function: converts(classes, methods, takes=(Sparse,))(
        lambda estimator, method, x: function(estimator, method, _queries(estimator, x))
    )


def weights_for(distances: Var, kind: str | Callable[..., Any]) -> Var:
    """Of neighbours that are not weighted uniformly. If some are at a distance of 0, those alone count."""
    if callable(kind):
        return traced_function(kind, distances).astype(np.float64)
    hits = op.Equal(distances, 0.0).astype(np.float64)
    return op.Where(op.ReduceSum(hits, axes=[1]).astype(bool), hits, op.Reciprocal(distances))


@shared
def _weights(estimator: Any, x: Var) -> Var:
    return weights_for(_k_nearest(estimator, x, estimator.n_neighbors)[0], estimator.weights)


def _is_uniform(estimator: Any) -> bool:
    return estimator.weights in (None, "uniform")


def _targets(estimator: Any) -> list[tuple[Array, Array]]:
    """For each output of a classifier, its classes and the fitted points' indices into them."""
    if estimator.outputs_2d_:
        return list(zip(estimator.classes_, estimator._y.T, strict=True))
    return [(estimator.classes_, estimator._y)]


def _per_output(estimator: Any, method: str, results: list[Var]) -> Var | list[Var]:
    if not estimator.outputs_2d_:
        return results[0]
    return xp.stack(results, 1) if method == "predict" else results


@shared
def _votes(estimator: Any, x: Var) -> list[Var]:
    places = _k_nearest(estimator, x, estimator.n_neighbors)[1]
    votes = []
    for classes, codes in _targets(estimator):
        ballots = op.Equal(op.Gather(codes[:, None], places), np.arange(len(classes))).astype(np.float64)
        ballots = ballots if _is_uniform(estimator) else op.Mul(ballots, _weights(estimator, x)[:, :, None])
        votes.append(op.ReduceSum(ballots, axes=[1], keepdims=0))
    return votes


@_searches("KNeighborsClassifier", "predict predict_proba")
def k_classifier(estimator: Any, method: str, x: Var) -> Var | list[Var]:
    pairs = zip(_targets(estimator), _votes(estimator, x), strict=True)
    results = [best_class(classes, votes) if method == "predict" else shares(votes) for (classes, _), votes in pairs]
    return _per_output(estimator, method, results)


@_searches("KNeighborsRegressor", "predict")
def k_regressor(estimator: Any, method: str, x: Var) -> Var:
    y = np.asarray(estimator._y)
    amounts = op.Gather(y.astype(np.float64), _k_nearest(estimator, x, estimator.n_neighbors)[1])
    if _is_uniform(estimator):
        return op.ReduceMean(amounts, axes=[1], keepdims=0).astype(np.float32 if y.dtype == np.float32 else np.float64)
    weights = shares(_weights(estimator, x))
    return op.ReduceSum(op.Mul(amounts, weights if y.ndim == 1 else weights[:, :, None]), axes=[1], keepdims=0)


@_searches("KNeighborsMixin", "kneighbors")
def k_neighbors(estimator: Any, method: str, x: Var) -> list[Var]:
    return list(_k_nearest(estimator, x, estimator.n_neighbors))


@_searches("KNeighborsTransformer", "transform")
def k_graph(estimator: Any, method: str, x: Var) -> Sparse:
    has_distances = estimator.mode == "distance"
    distances, places = k_nearest(estimator, x, estimator.n_neighbors + has_distances)
    return Sparse((Block(distances if has_distances else xp.ones_like(distances), places, estimator.n_samples_fit_),))


def _within_radius(index: Any, x: Var) -> tuple[Var, Var]:
    """The distances to all points, and which of them are neighbours."""
    reduced = reduced_distances(index, x)
    return full_distances(index, reduced), reduced <= index.radius ** reduction(index)


def _radius_totals(estimator: Any, x: Var, values: Array) -> Var:
    """The weighted sum of the neighbours' rows in `values`."""
    if callable(estimator.weights):
        raise UnsupportedError("a function cannot weight the neighbours within a radius, whose number varies.")

    def totals(rows: Var) -> Var:
        distances, is_near = _within_radius(estimator, rows)
        weights = is_near if _is_uniform(estimator) else weights_for(op.Where(is_near, distances, np.inf), "distance")
        return affine(weights, values)

    return in_chunks(totals, x, search_width(estimator))


@_searches("RadiusNeighborsRegressor", "predict")
def radius_regressor(estimator: Any, method: str, x: Var) -> Var:
    y = np.asarray(estimator._y)
    totals = _radius_totals(estimator, x, np.column_stack([y, np.ones(len(y))]))
    means = totals[:, :-1] / totals[:, -1:]
    if y.dtype.kind != "f":
        means = assertion(xp.isnan(means).any(), means, "a row has no neighbours, and integer targets have no NaN")
    return flat(means) if y.ndim == 1 else means


@shared
def _radius_votes(estimator: Any, x: Var) -> list[Var]:
    ballots = [codes[:, None] == np.arange(len(classes)) for classes, codes in _targets(estimator)]
    return [_radius_totals(estimator, x, each.astype(np.float64)) for each in ballots]


@_searches("RadiusNeighborsClassifier", "predict predict_proba")
def radius_classifier(estimator: Any, method: str, x: Var) -> Var | list[Var]:
    results = []
    for output, ((classes, _), votes) in enumerate(zip(_targets(estimator), _radius_votes(estimator, x), strict=True)):
        is_alone = op.Equal(op.ReduceSum(votes, axes=[1]), 0.0)
        if estimator.outlier_label_ is None:
            votes = assertion(is_alone.any(), votes, "a row has no neighbours within the radius")
        outlier = classes[0] if estimator.outlier_label_ is None else estimator.outlier_label_[output]
        if method == "predict":
            choices = np.append(classes, np.array(outlier, classes.dtype))  # which cuts a long string, as there
            results.append(best_class(choices, op.Concat(votes, is_alone.astype(np.float64), axis=1)))
        else:
            results.append(op.Where(is_alone, (classes == outlier).astype(np.float64), shares(votes)))
    return _per_output(estimator, method, results)


@_searches("RadiusNeighborsTransformer", "transform")
def radius_graph(estimator: Any, method: str, x: Var) -> Sparse:
    def graph(rows: Var) -> Var:
        distances, is_near = _within_radius(estimator, rows)
        return op.Where(is_near, distances if estimator.mode == "distance" else np.float64(1), np.inf)

    values, count = in_chunks(graph, x, search_width(estimator)), estimator.n_samples_fit_
    is_stored = values < np.inf  # also a distance of 0
    return Sparse((Block(op.Where(is_stored, values, 0.0), op.Where(is_stored, np.arange(count), count), count),))


@_searches("LocalOutlierFactor", "predict decision_function score_samples")
def local_outlier_factor(estimator: Any, method: str, x: Var) -> Var:
    distances, places = _k_nearest(estimator, x, estimator.n_neighbors_)
    own_reach = op.Gather(estimator._distances_fit_X_[:, estimator.n_neighbors_ - 1], places)
    density = 1 / (xp.maximum(distances.astype(floats(x).dtype), own_reach).mean(1, keepdims=True) + 1e-10)
    scores = -(op.Gather(estimator._lrd, places) / density).mean(1)
    if method == "score_samples":
        return scores
    return labels([1, -1], scores < estimator.offset_) if method == "predict" else scores - estimator.offset_


@converts("LabelPropagation LabelSpreading", "predict predict_proba")
def label_propagation(estimator: Any, method: str, x: Var) -> Any:
    if estimator.kernel != "knn":
        return NotImplemented
    places = _k_nearest(estimator.nn_fit, x, estimator.nn_fit.n_neighbors)[1]
    probabilities = shares(op.Gather(estimator.label_distributions_, places).sum(1))
    return labels(estimator.classes_, probabilities.argmax(1)) if method == "predict" else probabilities


@_searches("Isomap", "transform")
def isomap(estimator: Any, method: str, x: Var) -> Var:
    """The shortest path to a fitted point leads through one of the neighbours."""
    index, paths, count = estimator.nbrs_, estimator.dist_matrix_.astype(np.float64), estimator.n_neighbors

    def shortest(rows: Var) -> Var:
        if count is None:
            distances, is_near = _within_radius(index, rows)
            lengths = op.Where(is_near, distances, np.inf)[:, :, None] + paths
        else:
            distances, places = k_nearest(index, rows, count)
            lengths = distances[:, :, None] + op.Gather(paths, places)
        return op.ReduceMin(lengths, axes=[1], keepdims=0)

    found = in_chunks(shortest, x, len(paths) * (count or len(paths))).astype(floats(x).dtype)
    return dense(convert(estimator.kernel_pca_, "transform", found * found * -0.5))


@converts("LocallyLinearEmbedding", "transform")
def locally_linear_embedding(estimator: Any, method: str, x: Var) -> Var:
    """The weights that best rebuild a row from its neighbours are applied to their embeddings."""
    count = estimator.n_neighbors
    places = k_nearest(estimator.nbrs_, x, count)[1]
    gaps = op.Gather(toarray(estimator.nbrs_._fit_X).astype(np.float64), places) - x[:, None]
    trace = op.ReduceSumSquare(gaps, axes=[1, 2])
    gram = gaps @ gaps.transpose(0, 2, 1) + op.Where(trace > 0, trace, 1.0) * (estimator.reg * np.eye(count))
    weights: Any = np.linalg.solve(gram, np.ones((count, 1)))
    embedded: Var = (op.Gather(estimator.embedding_, places) * weights).sum(1) / weights.sum(1)
    return embedded
