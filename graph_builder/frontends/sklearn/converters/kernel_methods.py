"""Estimators that multiply a kernel by fitted weights. They are traced, unless that magnifies rounding errors."""

from typing import Any

import numpy as np

from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.sklearn.operands import floats
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.types import Array

SAMPLE = 16  # this many of the fitted rows stand for new ones
_MOST_NOISE = 5e-5  # of the largest result


def require_stable(kernel: Array, weights: Array, advice: str, results: Array | None = None) -> None:
    """Raises if the last bit of each of the kernel's values shows in `kernel @ weights`.

    The estimator's own results then change with the batch, and no model can give them.
    """
    squares = np.square(kernel, dtype=np.float64) @ np.square(weights, dtype=np.float64)
    noise = np.finfo(kernel.dtype).eps * np.sqrt(squares.max(initial=0))
    if noise > _MOST_NOISE * abs(kernel @ weights if results is None else results).max(initial=0):
        precision = ", or use float64" * (kernel.dtype == np.float32)
        raise UnsupportedError(f"its results are in part rounding errors. {advice}{precision}.")


@converts("KernelRidge", "predict")
def kernel_ridge(estimator: Any, method: str, x: Var) -> Any:
    rows = estimator.X_fit_[:SAMPLE].astype(floats(x).dtype)
    require_stable(estimator._get_kernel(rows, estimator.X_fit_), estimator.dual_coef_, "Raise alpha")
    return NotImplemented


@converts("KernelPCA", "transform")
def kernel_pca(estimator: Any, method: str, x: Var) -> Any:
    rows, is_kept = estimator.X_fit_[:SAMPLE].astype(floats(x).dtype), estimator.eigenvalues_ > 0
    vectors, roots = estimator.eigenvectors_[:, is_kept], np.sqrt(estimator.eigenvalues_[is_kept])
    kernel, weights = estimator._get_kernel(rows, estimator.X_fit_), vectors / roots
    # Each row's mean is subtracted from all its values, and so is that mean's rounding error.
    kernel, weights = np.column_stack([kernel, kernel.mean(1)]), np.vstack([weights, weights.sum(0)])
    require_stable(kernel, weights, "Lower n_components", results=vectors * roots)
    return NotImplemented


@converts("Nystroem", "transform")
def nystroem(estimator: Any, method: str, x: Var) -> Any:
    from sklearn.metrics import pairwise_kernels

    points, settings = estimator.components_, estimator._get_kernel_params()
    rows = points[:SAMPLE].astype(floats(x).dtype)
    kernel = pairwise_kernels(rows, points, estimator.kernel, filter_params=True, **settings)
    require_stable(kernel, estimator.normalization_.T, "Lower n_components")
    return NotImplemented
