"""libsvm's support vector machines, which compute in float64."""

from typing import Any

import numpy as np

from graph_builder.dsl.control import fori_loop, while_loop
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.dispatch import shared
from graph_builder.frontends.sklearn.distances import in_chunks, squared_differences, traced_function
from graph_builder.frontends.sklearn.operands import dense, labels
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.scores import affine, best_class, flat, one_vs_rest, sigmoid, toarray, votes
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.types import Array

_LARGEST_EXPANDED = 1e6  # up to this size, the terms of an expanded square leave its exponential ten digits
_FEW_CLASSES = 6
_LEAST_PROBABILITY = 1e-7


def gaussian_kernel(x: Var, points: Array, gamma: float) -> Var:
    """`exp(-gamma * |x - point|²)`, in float64."""
    center = points.mean(0, dtype=np.float64)
    moved = points - center
    lengths = (moved * moved).sum(1)
    if gamma * lengths.max() > _LARGEST_EXPANDED:
        return op.Exp(in_chunks(lambda rows: squared_differences(rows, points), x, points.size) * -gamma)
    rows = op.Sub(x.astype(np.float64), center)
    weights = gamma * np.vstack([2 * moved.T, -np.ones(len(points))])
    return op.Exp(affine(op.Concat(rows, op.ReduceSumSquare(rows, axes=[1]), axis=1), weights, -gamma * lengths))


def _kernel(estimator: Any, x: Var) -> Var:
    if callable(estimator.kernel):
        x = traced_function(estimator.kernel, x, estimator._BaseLibSVM__Xfit)
    if callable(estimator.kernel) or estimator.kernel == "precomputed":
        return op.Gather(x, estimator.support_, axis=1).astype(np.float64)
    vectors, gamma = toarray(estimator.support_vectors_), float(estimator._gamma)
    if estimator.kernel == "rbf":
        return gaussian_kernel(x, vectors, gamma)
    products = affine(x, gamma * vectors.T, estimator.coef0)
    return op.Tanh(products) if estimator.kernel == "sigmoid" else op.Pow(products, float(estimator.degree))


def _by_pair(estimator: Any, columns: Any) -> Any:
    """`columns @ coefficients`, with a result for each pair of classes.

    A support vector has a coefficient against each other class. So each pair adds one sum from each of its classes.
    """
    duals, ends = toarray(estimator._dual_coef_), np.cumsum(estimator._n_support)
    count, first, second = len(ends), *np.triu_indices(len(ends), 1)
    spans = [slice(end - size, end) for end, size in zip(ends.tolist(), estimator._n_support.tolist(), strict=True)]
    sums = np.concatenate([columns[:, span] @ duals[:, span].T for span in spans], 1)
    return sums[:, first * (count - 1) + second - 1] + sums[:, second * (count - 1) + first]


@shared
def _margins(estimator: Any, x: Var | Sparse) -> Var:
    """libsvm's decision values: a column for each pair of classes, which is positive for the first of them."""
    duals, intercepts = toarray(estimator._dual_coef_), estimator._intercept_
    if estimator.kernel == "linear" or not duals.size:
        vectors = toarray(estimator.support_vectors_).T if duals.size else np.zeros((x.shape[1], 0))
        return affine(x, vectors @ duals.T if len(duals) == 1 else _by_pair(estimator, vectors), intercepts)

    def margins(rows: Var) -> Var:
        kernel = _kernel(estimator, rows)
        if len(duals) >= _FEW_CLASSES:
            return op.Add(_by_pair(estimator, kernel), intercepts)
        return affine(kernel, duals.T if len(duals) == 1 else _pair_coefficients(estimator), intercepts)

    return in_chunks(margins, dense(x), duals.shape[1])


def _pair_coefficients(estimator: Any) -> Array:
    """The matrix that `_by_pair` multiplies by. Most of it is zeros if there are many classes."""
    duals, count = toarray(estimator._dual_coef_), len(estimator._n_support)
    own, (first, second) = np.repeat(np.arange(count), estimator._n_support)[:, None], np.triu_indices(count, 1)
    coefficients: Array = (own == first) * duals[second - 1].T + (own == second) * duals[first].T
    return coefficients


@converts("SVR NuSVR", "predict", takes=(Sparse,), handles_nan=True)
def regressor(estimator: Any, method: str, x: Var | Sparse) -> Var:
    return flat(_margins(estimator, x))


@converts("OneClassSVM", "predict decision_function score_samples", takes=(Sparse,))
def one_class(estimator: Any, method: str, x: Var | Sparse) -> Var:
    margins = flat(_margins(estimator, x))
    if method == "predict":
        return labels([-1, 1], op.Greater(margins, 0.0))
    return margins if method == "decision_function" else margins + estimator.offset_


@converts("BaseSVC", "decision_function", takes=(Sparse,))
def decision_function(estimator: Any, method: str, x: Var | Sparse) -> Var:
    margins, count = _margins(estimator, x), len(estimator.classes_)
    if count == 2:
        return op.Neg(flat(margins))
    is_pairwise = estimator.decision_function_shape == "ovo"
    return margins if is_pairwise else one_vs_rest(op.GreaterOrEqual(margins, 0.0), margins, count)


@converts("BaseSVC", "predict", takes=(Sparse,))
def classifier(estimator: Any, method: str, x: Var | Sparse) -> Var:
    classes = estimator.classes_
    if estimator.break_ties and len(classes) > 2:
        return best_class(classes, decision_function(estimator, method, x))
    first_wins = op.Greater(_margins(estimator, x), 0.0)
    if len(classes) == 2:
        return labels(classes[::-1], flat(first_wins))
    return best_class(classes, votes(first_wins, len(classes)))


@converts("BaseSVC", "predict_proba", takes=(Sparse,))
def probabilities(estimator: Any, method: str, x: Var | Sparse) -> Var:
    """Platt's scaling gives the probability that each class beats each other."""
    count = len(estimator.classes_)
    scaled = _margins(estimator, x).T * -estimator._probA[:, None] - estimator._probB[:, None]
    wins = sigmoid(scaled).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    pairs, (first, second) = np.zeros((count, count), np.int64), np.triu_indices(count, 1)
    pairs[first, second], pairs[second, first] = 1 + np.arange(2 * len(first)).reshape(2, -1)
    return _coupled(op.Gather(xp.pad(op.Concat(wins, 1 - wins, axis=0), [(1, 0), (0, 0)]), pairs), count).T


def _coupled(beats: Var, count: int) -> Var:
    """Wu, Lin and Weng's second method: coordinate descent on `p @ q @ p`, where p sums to 1. Rows come last.

    libsvm stops long before the minimum, so each row stops where it does there.
    """
    unit = np.eye(count)[:, :, None]
    diagonal = op.ReduceSumSquare(beats, axes=[0], keepdims=0)
    q = unit * diagonal - beats * beats.transpose(1, 0, 2)

    def with_gradient(p: Var) -> tuple[Var, Var, Var]:
        gradient = (q * p).sum(1)
        return p, gradient, op.ReduceMax(abs(gradient - (p * gradient).sum(0)), axes=[0]) >= 0.005 / count

    def descend(t: Var, state: tuple[Var, Var]) -> tuple[Var, Var]:
        p, gradient = state
        step = ((p * gradient).sum(0) - op.Gather(gradient, t)) / op.Gather(diagonal, t)
        return (p + step * op.Gather(unit, t)) / (1 + step), (gradient + step * op.Gather(q, t)) / (1 + step)

    def sweep(state: tuple[Var, Var, Var, Var]) -> tuple[Var, Var, Var, Var]:
        sweeps, p, gradient, goes_on = state
        return sweeps + 1, *with_gradient(op.Where(goes_on, fori_loop(0, count, descend, (p, gradient))[0], p))

    start = np.int64(0), *with_gradient(xp.full_like(diagonal, 1 / count))
    found: Var = while_loop(lambda state: (state[0] < max(100, count)) & state[3].any(), sweep, start)[1]
    return found
