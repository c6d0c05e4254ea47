"""Linear projections, and the decompositions that solve for each row's code."""

from typing import Any

import numpy as np

from graph_builder.dsl.assertions import assertion
from graph_builder.dsl.control import while_loop
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.sklearn.operands import floats
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.scores import affine, shares, toarray
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.types import Array


@converts("PCA IncrementalPCA", "transform", takes=(Sparse,), handles_nan=True)
def pca(estimator: Any, method: str, x: Var | Sparse) -> Var:
    weights, dtype = estimator.components_.T, np.result_type(floats(x).dtype, estimator.components_)
    projected = affine(x, weights.astype(dtype), -(estimator.mean_ @ weights).astype(dtype))
    if not estimator.whiten:
        return projected
    scale = np.sqrt(estimator.explained_variance_)
    return op.Div(projected, np.maximum(scale, np.finfo(scale.dtype).eps).astype(dtype))


@converts("TruncatedSVD NeighborhoodComponentsAnalysis", "transform", takes=(Sparse,), handles_nan=True)
@converts("GaussianRandomProjection", "transform", takes=(Sparse,), handles_nan=True)
def projection(estimator: Any, method: str, x: Var | Sparse) -> Var:
    return affine(x, toarray(estimator.components_).T)


@converts("SparseRandomProjection", "transform", takes=(Sparse,), handles_nan=True)
def sparse_projection(estimator: Any, method: str, x: Var | Sparse) -> Var | Sparse:
    found = projection(estimator, method, floats(x))
    return Sparse.of(found) if isinstance(x, Sparse) and not estimator.dense_output else found


@converts("_PLS", "predict", handles_nan=True)
def partial_least_squares(estimator: Any, method: str, x: Var) -> Var:
    centered = (floats(x) - estimator._x_mean).astype(floats(x).dtype)
    return affine(centered, estimator.coef_[0] if estimator._predict_1d else estimator.coef_.T, estimator.intercept_)


def _as_matrix(estimator: Any, method: str, rows: Any) -> Any:
    """For a single row, scikit-learn gives a vector."""
    return np.atleast_2d(estimator.transform(rows))


@converts("_BaseSparsePCA", "transform", handles_nan=True, reference=_as_matrix)
def sparse_pca(estimator: Any, method: str, x: Var) -> Var:
    """A ridge regression on the components, which is linear in the row."""
    components, centered = estimator.components_.astype(np.float64), x - estimator.mean_
    inverse = np.linalg.pinv(
        components @ components.T + estimator.ridge_alpha * np.eye(len(components)), hermitian=True
    )
    return affine(centered, components.T @ inverse).astype(estimator.components_.dtype)


def _digamma(x: Var) -> Var:
    """Of a positive matrix, as roughly as in scikit-learn: it steps up to 6, and takes five terms of the series."""
    steps = x + np.arange(6.0)[:, None, None]
    is_taken = (steps < 6).astype(np.float64)
    x = x + is_taken.sum(0)
    r = 1 / (x * x)
    return op.Log(x) - 0.5 / x - r * (1 / 12 - r * (1 / 120 - r / 252)) - (is_taken / steps).sum(0)


@converts("LatentDirichletAllocation", "transform")
def topics(estimator: Any, method: str, x: Var) -> Var:
    """Variational inference, in which each row stops once its topics change little."""
    if x.dtype == np.float32:
        raise UnsupportedError("in float32, rounding errors decide when a row stops. Give it float64 or integers.")
    x, words = floats(x), estimator.exp_dirichlet_component_.astype(np.float64)
    counts = assertion((x < 0).any(), x, "the counts must not be negative")

    def update(state: tuple[Var, Var, Var]) -> tuple[Var, Var, Var]:
        steps, old, goes_on = state
        logarithms = _digamma(op.Concat(old, old.sum(1, keepdims=True), axis=1))
        expected = op.Exp(logarithms[:, :-1] - logarithms[:, -1:])
        ratios = counts / affine(expected, words, float(np.finfo(x.dtype).eps))
        new = expected * affine(ratios, words.T) + estimator.doc_topic_prior_
        change = abs(new - old).mean(1, keepdims=True)
        return steps + 1, op.Where(goes_on, new, old), goes_on & (change >= estimator.mean_change_tol)

    start = np.int64(0), xp.ones_like(counts, shape=(x.shape[0], len(words))), xp.ones_like(x[:, :1], bool)
    found = while_loop(lambda state: (state[0] < estimator.max_doc_update_iter) & state[2].any(), update, start)[1]
    return shares(found)


def _matching_pursuit(products: Var, gram: Array, steps: int, tiny: float) -> Var:
    """Orthogonal matching pursuit. Each step moves the code along a direction that is conjugate to those before."""
    code, goes_on, directions = xp.zeros_like(products), xp.ones_like(products[:, :1], bool), list[Var]()
    for _ in range(steps):
        residual = products - affine(code, gram)
        atom = op.ArgMax(abs(residual), axis=1, keepdims=0)
        overlaps, direction = op.Gather(gram, atom), op.Gather(np.eye(len(gram)), atom)
        if directions:
            earlier = xp.stack(directions, 1)
            direction = direction - (earlier * (earlier @ overlaps[:, :, None])).sum(1)
        gain, length = op.GatherElements(residual, atom[:, None], axis=1), (direction * overlaps).sum(1, keepdims=True)
        goes_on = goes_on & (gain * gain >= tiny) & (length > tiny)
        scale = op.Where(goes_on, 1 / op.Sqrt(length), 0.0)
        directions.append(direction * scale)
        code = code + directions[-1] * (gain * scale)
    return code


@converts("DictionaryLearning MiniBatchDictionaryLearning SparseCoder", "transform")
def sparse_code(estimator: Any, method: str, x: Var) -> Any:
    if estimator.transform_algorithm == "threshold":
        return NotImplemented
    if estimator.transform_algorithm != "omp":
        raise UnsupportedError('the transform_algorithm must be "omp" or "threshold".')
    atoms = estimator.components_ if hasattr(estimator, "components_") else np.asarray(estimator.dictionary)
    dtype, atoms = np.result_type(x.dtype, atoms), atoms.astype(np.float64)
    steps = estimator.transform_n_nonzero_coefs or min(max(atoms.shape[1] // 10, 1), len(atoms))
    code = _matching_pursuit(affine(x, atoms.T), atoms @ atoms.T, steps, float(np.finfo(floats(x).dtype).eps))
    return op.Relu(op.Concat(code, -code, axis=1)) if estimator.split_sign else code.astype(dtype)
