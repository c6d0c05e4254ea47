"""What a trace runs in place of scikit-learn's compiled loops, and of those over chunks of rows."""

from typing import Any

import numpy as np

from graph_builder.dsl.numpy_dispatch import replaces


def _dense(matrix: Any) -> Any:
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


@replaces("sklearn.metrics.pairwise:_euclidean_distances_upcast", traced=True)
def squared_distances(X: Any, XX: Any = None, Y: Any = None, YY: Any = None, batch_size: object = None) -> Any:  # noqa: N803
    """Of float32 rows, computed in float64. `XX` and `YY` are their squared norms, as a column and as a row."""
    x, y = _dense(X).astype(np.float64), _dense(Y).astype(np.float64)
    column = (x * x).sum(1)[:, None] if XX is None else XX
    row = (y * y).sum(1) if YY is None else YY
    return (-2 * (x @ y.T) + column + row).astype(np.float32)


@replaces("sklearn.utils.extmath:safe_sparse_dot", traced=True)
def dense_product(a: Any, b: Any, *, dense_output: bool = False) -> Any:
    """An estimator that was fitted on a sparse matrix multiplies by one, in compiled code."""
    return _dense(a) @ _dense(b) if hasattr(a, "toarray") or hasattr(b, "toarray") else NotImplemented


@replaces("sklearn.metrics.pairwise:pairwise_distances_argmin", traced=True)
def nearest(X: Any, Y: Any, *, axis: int = 1, metric: Any = "euclidean", metric_kwargs: Any = None) -> Any:  # noqa: N803
    """Like the compiled search, it computes in float64, and takes the first of equally near rows."""
    from sklearn.metrics import pairwise_distances

    options = {
        name: np.asarray(value, np.float64) if name.endswith("_norm_squared") else value
        for name, value in (metric_kwargs or {}).items()
    }
    x, y = np.asarray(_dense(X), np.float64), np.asarray(_dense(Y), np.float64)
    return pairwise_distances(x, y, metric, **options).argmin(axis)


@replaces("sklearn.metrics._pairwise_fast:_chi2_kernel_fast", traced=True)
def additive_chi2(X: Any, Y: Any, result: Any) -> None:  # noqa: N803
    gaps, sums = X[:, None] - Y, X[:, None] + Y
    result[...] = -(gaps * gaps / np.where(sums == 0, 1, sums)).sum(2)


@replaces("sklearn.decomposition._cdnmf_fast:_update_cdnmf_fast", traced=True)
def coordinate_descent(W: Any, HHt: Any, XHt: Any, permutation: Any) -> Any:  # noqa: N803
    """One sweep of NMF's solver over the columns of `W`. Returns the sum of the projected gradients' sizes."""
    violation = 0.0
    for t in permutation:
        gradient = W @ HHt[t] - XHt[:, t]
        violation += abs(np.where(W[:, t] == 0, np.minimum(gradient, 0), gradient)).sum()
        if HHt[t, t] != 0:
            W[:, t] = np.maximum(W[:, t] - gradient / HHt[t, t], 0)
    return violation
