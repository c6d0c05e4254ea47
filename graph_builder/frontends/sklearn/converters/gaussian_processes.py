"""Gaussian processes. Their weights may be huge, so kernels are computed from differences, which lose no digits."""

from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.converters.kernel_methods import SAMPLE, require_stable
from graph_builder.frontends.sklearn.dispatch import convert, shared
from graph_builder.frontends.sklearn.distances import in_chunks, squared_differences, traced_function
from graph_builder.frontends.sklearn.operands import labels
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.scores import affine, flat, two_columns
from graph_builder.types import Array


@shared
def _covariances(kernel: Any, x: Var, points: Array) -> Any:
    """`kernel(x, points)`, or a number if all are the same. Any but the usual kernels is traced."""
    from sklearn.gaussian_process import kernels

    kind = type(kernel)
    if kind in (kernels.Sum, kernels.Product):
        first, second = _covariances(kernel.k1, x, points), _covariances(kernel.k2, x, points)
        return first + second if kind is kernels.Sum else first * second
    if kind in (kernels.ConstantKernel, kernels.WhiteKernel):
        return float(getattr(kernel, "constant_value", 0))
    if kind is kernels.RBF:
        scale = np.squeeze(kernel.length_scale).astype(np.float64)
        return op.Exp(in_chunks(lambda rows: squared_differences(rows, points / scale), x / scale, points.size) * -0.5)
    return traced_function(kernel, x, points)


@converts("GaussianProcessRegressor", "predict", handles_nan=True)
def regressor(estimator: Any, method: str, x: Var) -> Any:
    if not hasattr(estimator, "X_train_"):
        return NotImplemented
    points = estimator.X_train_
    require_stable(estimator.kernel_(points[:SAMPLE], points), estimator.alpha_, "Raise alpha")
    covariances = _covariances(estimator.kernel_, x, points)
    if not isinstance(covariances, Var):
        return NotImplemented
    means = affine(covariances, estimator.alpha_ * estimator._y_train_std, estimator._y_train_mean)
    return flat(means) if estimator.alpha_.shape[1:] == (1,) else means


@converts("GaussianProcessClassifier", "predict predict_proba", handles_nan=True)
def classifier(estimator: Any, method: str, x: Var) -> Any:
    return convert(estimator.base_estimator_, method, x, "base_estimator")


@converts("_BinaryGaussianProcessClassifierLaplace", "predict predict_proba")
def binary_classifier(estimator: Any, method: str, x: Var) -> Any:
    """The sigmoid is approximated by a sum of error functions, whose means over a normal distribution are known."""
    from sklearn.gaussian_process._gpc import COEFS, LAMBDAS

    covariances = _covariances(estimator.kernel_, x, estimator.X_train_)
    if not isinstance(covariances, Var):
        return NotImplemented
    mean = affine(covariances, (estimator.y_train_ - estimator.pi_)[:, None])
    if method == "predict":
        return labels(estimator.classes_, op.Greater(flat(mean), 0.0))
    explained = op.ReduceSumSquare(affine(covariances, np.linalg.inv(estimator.L_).T * estimator.W_sr_[:, None]), [1])
    variance = traced_function(estimator.kernel_.diag, x)[:, None] - explained
    terms = op.Erf(mean * LAMBDAS.T / op.Sqrt(1 + variance * (2 * LAMBDAS.T**2)))
    return two_columns(affine(terms, COEFS / 2, COEFS.sum() / 2))
