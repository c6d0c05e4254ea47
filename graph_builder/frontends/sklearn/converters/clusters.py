"""The k-means family. The other clusterers that can predict are traced."""

from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.distances import squared_distances
from graph_builder.frontends.sklearn.operands import floats
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.scores import affine
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.types import Array


def _nearest(x: Var | Sparse, centers: Array) -> Var:
    """By scikit-learn's formula, which leaves out the length of the row."""
    return op.ArgMin(affine(floats(x), -2 * centers.T, np.einsum("ij,ij->i", centers, centers)), axis=1, keepdims=0)


@converts("_BaseKMeans", "predict", takes=(Sparse,))
def k_means(estimator: Any, method: str, x: Var | Sparse) -> Var:
    return _nearest(x, estimator.cluster_centers_).astype(np.int32)


@converts("_BaseKMeans", "transform", takes=(Sparse,))
def distances_to_centers(estimator: Any, method: str, x: Var | Sparse) -> Var:
    centers = estimator.cluster_centers_
    return op.Sqrt(squared_distances(x, centers).astype(np.result_type(floats(x).dtype, centers)))


@converts("BisectingKMeans", "predict", takes=(Sparse,))
def bisecting_k_means(estimator: Any, method: str, x: Var | Sparse) -> Any:
    def descend(node: Any) -> Any:
        if node.left is None:
            return np.int32(node.label)
        centers = np.vstack([node.left.center, node.right.center]) + getattr(estimator, "_X_mean", 0)
        return op.Where(_nearest(x, centers).astype(bool), descend(node.right), descend(node.left))

    return k_means(estimator, method, x) if estimator.n_clusters == 1 else descend(estimator._bisecting_tree)
