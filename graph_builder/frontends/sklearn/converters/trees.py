"""Decision trees, and the forests that average them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.dispatch import shared
from graph_builder.frontends.sklearn.frames import Frame
from graph_builder.frontends.sklearn.operands import Data
from graph_builder.frontends.sklearn.registry import candidates, converts
from graph_builder.frontends.sklearn.scores import best_class
from graph_builder.frontends.sklearn.sparse import Block, Sparse
from graph_builder.frontends.sklearn.tree_operands import accuracy_for, squeezed, with_features
from graph_builder.frontends.trees.tables import Trees, tree_of_each_node
from graph_builder.frontends.trees.writer import leaf_values, total
from graph_builder.types import Array

_TREES_AND_FORESTS = """DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor
    RandomForestClassifier RandomForestRegressor ExtraTreesClassifier ExtraTreesRegressor"""
_COLUMNS = "children_left children_right feature threshold missing_go_to_left n_node_samples value"


def read(estimators: Sequence[Any], features: Sequence[Array] | None = None) -> Trees:
    """The table of fitted trees. If they are given, tree t was fitted on the columns `features[t]`."""
    cores = [each.tree_ for each in estimators]
    columns = (np.concatenate([getattr(core, name) for core in cores]) for name in _COLUMNS.split())
    left, right, feature, threshold, nan_goes_left, cover, values = columns
    tree = tree_of_each_node([core.node_count for core in cores])
    values = values.reshape(len(tree), -1)
    trees = Trees(tree, left, right, feature, threshold, nan_goes_left != 0, cover, values).linked()
    return trees if features is None else replace(trees, feature=np.stack(features)[tree, trees.feature])


def is_plain_tree(estimator: Any, method: str) -> bool:
    """Whether the method is that of scikit-learn's trees: no subclass has changed it, and no user converts it."""
    best = next(candidates(estimator, method), None)
    return best is not None and best.function is tree_or_forest and hasattr(estimator, "tree_")


def leaf_numbers(trees: Trees, x: Data) -> Var:
    return leaf_values(*with_features(trees.with_values(trees.positions), x, np.float32))


def _members(estimator: Any) -> Sequence[Any]:
    return [estimator] if hasattr(estimator, "tree_") else estimator.estimators_


@shared
def _mean(estimator: Any, x: Data) -> Var:
    trees, features = with_features(read(_members(estimator)), x, np.float32)
    sums = total(trees, features, accuracy_for(estimator, hasattr(estimator, "classes_")))
    return sums if trees.count == 1 else op.Div(sums, trees.count)


@converts(_TREES_AND_FORESTS, "predict predict_proba predict_log_proba", takes=(Frame, Sparse))
def tree_or_forest(estimator: Any, method: str, x: Data) -> Var | list[Var]:
    mean = _mean(estimator, x)
    if not hasattr(estimator, "classes_"):
        return squeezed(mean)
    mean = op.Log(mean) if method == "predict_log_proba" else mean
    if estimator.n_outputs_ == 1:
        return best_class(estimator.classes_, mean) if method == "predict" else mean
    stride = max(estimator.n_classes_)
    outputs = [mean[:, k * stride : k * stride + count] for k, count in enumerate(estimator.n_classes_)]
    if method != "predict":
        return outputs
    return xp.stack(list(map(best_class, estimator.classes_, outputs)), axis=1)


@converts(f"{_TREES_AND_FORESTS} RandomTreesEmbedding", "apply", takes=(Frame, Sparse))
def apply(estimator: Any, method: str, x: Data) -> Var:
    leaves = leaf_numbers(read(_members(estimator)), x)
    return squeezed(leaves) if hasattr(estimator, "tree_") else leaves


@converts("RandomTreesEmbedding", "transform", takes=(Frame, Sparse))
def random_trees_embedding(estimator: Any, method: str, x: Data) -> Var | Sparse:
    """A column for each leaf, since the training data reached them all."""
    trees = read(estimator.estimators_)
    ranks = np.cumsum(trees.is_leaf) - 1
    columns = leaf_values(*with_features(trees.with_values(ranks), x, np.float32))
    result = Sparse((Block(xp.ones_like(columns, np.float64), columns, int(ranks[-1]) + 1),))
    return result if estimator.sparse_output else result.toarray()


@converts("IsolationForest", "predict decision_function score_samples", takes=(Frame, Sparse))
def isolation_forest(estimator: Any, method: str, x: Data) -> Var:
    from sklearn.ensemble._iforest import _average_path_length

    depths = _total_depths(estimator, x)
    usual = len(estimator.estimators_) * _average_path_length([estimator._max_samples]).item()
    if not usual:  # each tree saw one row
        depths, usual = xp.ones_like(depths), 1
    if method == "predict":
        return xp.where(depths < _least_usual_depth(estimator.offset_, usual), -1, 1)
    scores = op.Neg(op.Exp(depths * (-np.log(2) / usual)))
    return scores if method == "score_samples" else scores - estimator.offset_


@shared
def _total_depths(estimator: Any, x: Data) -> Var:
    has_subsets = estimator._max_features != estimator.n_features_in_
    trees = read(estimator.estimators_, estimator.estimators_features_ if has_subsets else None)
    depths = np.concatenate(estimator._decision_path_lengths) + np.concatenate(estimator._average_path_length_per_tree)
    if isinstance(x, Sparse):  # scikit-learn's walk over sparse rows knows nothing of missing values
        trees = replace(trees, nan_goes_left=np.zeros_like(trees.nan_goes_left))
    trees, features = with_features(trees.with_values(depths - 1), x, np.float32)
    return squeezed(total(trees, features, accuracy_for(estimator, True)))


def _least_usual_depth(offset: float, usual: float) -> float:
    """The depth from which a score reaches the offset. That is often a row's own score, so NumPy's rounding decides."""
    estimate = -np.log2(-offset) * usual
    depths = estimate + np.arange(-1000, 1000) * np.spacing(estimate)
    return float(depths[np.argmax(-(2 ** -(depths / usual)) >= offset)])
