"""Quadratic discriminant analysis and Gaussian mixtures, which both choose among normal distributions."""

from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.dispatch import shared
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.scores import affine, from_log_likelihoods
from graph_builder.types import Array


def _log_densities(x: Var, means: Array, whiteners: Array, peaks: Array) -> Var:
    """`peaks[k] - |(x - means[k]) @ whiteners[k]|² / 2`. In float64, the mean may be subtracted after the product."""
    scaled = whiteners.astype(np.float64) * np.sqrt(0.5)
    whitened = affine(x, np.hstack([*scaled]), -np.einsum("ki,kij->kj", means, scaled).ravel())
    squares = op.ReduceSumSquare(op.Reshape(whitened, [-1, len(means), scaled.shape[2]]), axes=[2], keepdims=0)
    return op.Sub(peaks.astype(np.float64), squares)


@shared
def _class_scores(estimator: Any, x: Var) -> Var:
    whiteners = np.zeros((len(estimator.means_), x.shape[1], x.shape[1]))
    for whitener, rotation, scaling in zip(whiteners, estimator.rotations_, estimator.scalings_, strict=True):
        whitener[:, : len(scaling)] = rotation * scaling**-0.5
    peaks = np.log(estimator.priors_) - 0.5 * np.array([np.log(each).sum() for each in estimator.scalings_])
    return _log_densities(x, estimator.means_, whiteners, peaks).astype(np.result_type(x.dtype, peaks))


@converts("QuadraticDiscriminantAnalysis", "predict")
@converts("QuadraticDiscriminantAnalysis", "predict_proba predict_log_proba decision_function", handles_nan=True)
def quadratic_discriminant(estimator: Any, method: str, x: Var) -> Var:
    return from_log_likelihoods(estimator.classes_, method, _class_scores(estimator, x))


@shared
def _component_scores(estimator: Any, x: Var) -> Var:
    means, factors = estimator.means_, estimator.precisions_cholesky_
    peaks = estimator._estimate_weighted_log_prob(means.astype(np.float64)).diagonal()
    if estimator.covariance_type in ("full", "tied"):
        return _log_densities(x, means, np.broadcast_to(factors, (*means.shape, means.shape[1])), peaks)
    precisions = np.broadcast_to(factors.reshape(len(means), -1).astype(np.float64) ** 2, means.shape)
    x, weights = x.astype(np.float64), np.vstack([(means * precisions).T, precisions.T / -2])
    return affine(op.Concat(x, op.Mul(x, x), axis=1), weights, peaks - (means * precisions * means).sum(1) / 2)


@converts("GaussianMixture BayesianGaussianMixture", "predict")
@converts("GaussianMixture BayesianGaussianMixture", "predict_proba score_samples", handles_nan=True)
def mixture(estimator: Any, method: str, x: Var) -> Any:
    if x.dtype.kind != "f":  # scikit-learn then truncates the distances
        return NotImplemented
    scores = _component_scores(estimator, x)
    if method == "predict":
        return op.ArgMax(scores, axis=1, keepdims=0)
    dtype = estimator._estimate_weighted_log_prob(estimator.means_[:1].astype(x.dtype)).dtype
    found = op.Softmax(scores) if method == "predict_proba" else op.ReduceLogSumExp(scores, axes=[1], keepdims=0)
    return found.astype(dtype)
