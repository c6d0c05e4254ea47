"""The estimators that look for the nearest center: the k-means family, and NearestCentroid."""

from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.distances import squared_distances
from graph_builder.frontends.sklearn.operands import floats
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.scores import affine, best_class, from_log_likelihoods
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


def _centroid_distances(estimator: Any, x: Var, centroids: Array) -> Var:
    """Their squares."""
    if estimator.metric == "euclidean":
        return squared_distances(x, centroids)
    distances = op.ReduceSum(abs(x.astype(np.float64)[:, :, None] - centroids.T), axes=[1], keepdims=0)
    return op.Mul(distances, distances)


@converts("NearestCentroid", "predict predict_proba predict_log_proba decision_function")
def nearest_centroid(estimator: Any, method: str, x: Var) -> Var:
    priors, classes = estimator.class_prior_, estimator.classes_
    if method == "predict" and np.allclose(priors, 1 / len(classes)):
        return best_class(classes, op.Neg(_centroid_distances(estimator, x, estimator.centroids_)))
    spread = np.where(estimator.within_class_std_dev_ == 0, 1, estimator.within_class_std_dev_)
    squares = _centroid_distances(estimator, x.astype(np.float64) / spread, estimator.centroids_ / spread)
    return from_log_likelihoods(classes, method, op.Sub(2 * np.log(priors), squares))
