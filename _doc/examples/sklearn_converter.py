"""A converter for scikit-learn pipelines, written by name: one function for each kind of step."""

from functools import singledispatch
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from graph_builder import GraphBuilder


def to_builder(pipeline: Pipeline) -> GraphBuilder:
    """A model that computes `pipeline.predict_proba`. It works in float64, as scikit-learn does."""
    g = GraphBuilder(18)
    x = g.make_tensor_input("X", np.float64, ("batch", pipeline.n_features_in_))
    for name, step in pipeline.steps:
        with g.scope(name):
            x = convert(step, g, x)
    g.output(x, "probabilities")
    return g


@singledispatch
def convert(step: Any, g: GraphBuilder, x: str) -> str:
    """Adds the nodes of one step, and returns the name of its result."""
    raise NotImplementedError(f"there is no converter for {type(step).__name__}.")


@convert.register(StandardScaler)
def convert_scaler(step: Any, g: GraphBuilder, x: str) -> str:
    centred = g.op.Sub(x, step.mean_) if step.with_mean else x
    return g.op.Div(centred, step.scale_) if step.with_std else centred


@convert.register(PCA)
def convert_pca(step: Any, g: GraphBuilder, x: str) -> str:
    projected = g.op.MatMul(g.op.Sub(x, step.mean_), step.components_.T)
    return g.op.Div(projected, np.sqrt(step.explained_variance_)) if step.whiten else projected


@convert.register(MLPClassifier)
def convert_mlp(step: Any, g: GraphBuilder, x: str) -> str:
    activation = {"identity": "Identity", "logistic": "Sigmoid", "relu": "Relu", "tanh": "Tanh"}[step.activation]
    for layer, (matrix, bias) in enumerate(zip(step.coefs_, step.intercepts_, strict=True)):
        x = g.op.Gemm(g.make_node(activation, [x]) if layer else x, matrix, bias)
    if step.out_activation_ == "softmax":
        return g.op.Softmax(x)
    x = g.op.Sigmoid(x)
    return g.op.Concat(g.op.Sub(1, x), x, axis=1) if g.get_shape(x)[1] == 1 else x


@convert.register(RandomForestClassifier)
def convert_forest(step: Any, g: GraphBuilder, x: str) -> str:
    trees = [estimator.tree_ for estimator in step.estimators_]

    def joined(field: str) -> Any:
        return np.concatenate([getattr(tree, field) for tree in trees])

    tree_ids = np.repeat(np.arange(len(trees)), [tree.node_count for tree in trees])
    node_ids = np.concatenate([np.arange(tree.node_count) for tree in trees])
    is_leaf, shares = joined("children_left") < 0, joined("value")[:, 0]
    leaves, classes = np.nonzero(shares * is_leaf[:, None])
    # scikit-learn compares float32 features with float64 thresholds. Rounding these down keeps every decision.
    exact = joined("threshold")
    nearest = exact.astype(np.float32)
    thresholds = np.where(nearest > exact, np.nextafter(nearest, np.float32(-np.inf)), nearest)
    return g.ml.TreeEnsembleRegressor(
        g.op.Cast(x, to=np.float32),
        n_targets=step.n_classes_,
        aggregate_function="AVERAGE",
        nodes_treeids=tree_ids,
        nodes_nodeids=node_ids,
        nodes_modes=["LEAF" if leaf else "BRANCH_LEQ" for leaf in is_leaf],
        nodes_featureids=np.maximum(joined("feature"), 0),
        nodes_values=thresholds,
        nodes_truenodeids=np.maximum(joined("children_left"), 0),
        nodes_falsenodeids=np.maximum(joined("children_right"), 0),
        target_treeids=tree_ids[leaves],
        target_nodeids=node_ids[leaves],
        target_ids=classes,
        target_weights=shares[leaves, classes],
    )


def main() -> None:
    images, digits = load_digits(return_X_y=True)
    for classifier in MLPClassifier((32,), max_iter=1000, random_state=0), RandomForestClassifier(20, random_state=0):
        pipeline = make_pipeline(StandardScaler(), PCA(16), classifier).fit(images[:1000], digits[:1000])
        found = to_builder(pipeline).run({"X": images[1000:]})["probabilities"]
        difference = np.abs(found - pipeline.predict_proba(images[1000:])).max()
        print(f"{type(classifier).__name__}: within {difference:.0e} of predict_proba on {len(found)} new images")


if __name__ == "__main__":
    main()
