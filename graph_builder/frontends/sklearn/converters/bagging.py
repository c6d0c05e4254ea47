"""Bagging and AdaBoost, of any estimator. Trees become one ensemble."""

from functools import reduce
from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.converters.trees import is_plain_tree, read
from graph_builder.frontends.sklearn.dispatch import convert, shared
from graph_builder.frontends.sklearn.operands import lookup
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.scores import best_class
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.frontends.sklearn.tree_operands import accuracy_for, squeezed, with_features
from graph_builder.frontends.trees.writer import Accuracy, leaf_values, total
from graph_builder.ops.composite.sort import guarded_top_k
from graph_builder.types import Array

_METHODS = "predict predict_proba predict_log_proba decision_function"


@converts("BaggingRegressor", "predict", takes=(Sparse,), handles_nan=True)
def bagging_regressor(estimator: Any, method: str, x: Var | Sparse) -> Var:
    return _mean(estimator, method, x)


@converts("BaggingClassifier", _METHODS, takes=(Sparse,), handles_nan=True)
def bagging_classifier(estimator: Any, method: str, x: Var | Sparse) -> Var:
    if method == "decision_function":
        return _mean(estimator, method, x)
    probabilities = _mean(estimator, "predict_proba", x)
    if method == "predict":
        return best_class(estimator.classes_, probabilities)
    return probabilities if method == "predict_proba" else op.Log(probabilities)


@shared
def _mean(bag: Any, method: str, x: Var | Sparse) -> Var:
    """Each of the estimator's jobs adds its own members, and the order decides ties."""
    from joblib import effective_n_jobs

    count, has_labels = len(bag.estimators_), method == "predict_proba"
    accuracy = accuracy_for(bag, has_labels)
    jobs = np.array_split(
        np.arange(count), min(effective_n_jobs(bag.n_jobs), count) if accuracy is Accuracy.BITWISE else 1
    )
    are_trees = is_plain_tree(bag.estimators_[0], method)
    if are_trees and has_labels:  # a member that was fitted without sample weights may have seen fewer classes
        are_trees = all(len(each.classes_) == bag.n_classes_ for each in bag.estimators_)

    def add(members: Array) -> Var:
        if not are_trees:
            return reduce(op.Add, (_member(bag, index, method, x) for index in members))
        trees = read([bag.estimators_[each] for each in members], [bag.estimators_features_[each] for each in members])
        sums = total(*with_features(trees, x, np.float32), accuracy)
        return sums if has_labels else squeezed(sums)

    return op.Div(reduce(op.Add, map(add, jobs)), count)


def _member(bag: Any, index: int, method: str, x: Var | Sparse) -> Var:
    member, name, x = bag.estimators_[index], f"estimator{index}", _columns(x, bag.estimators_features_[index])
    if method != "predict_proba":
        result: Var = convert(member, method, x, name)
        return result if result.dtype.kind == "f" else result.astype(np.float64)
    classes = np.eye(bag.n_classes_)
    if not hasattr(member, method):
        return op.Gather(classes, convert(member, "predict", x, name))
    result = convert(member, method, x, name).astype(np.float64)
    return result if len(member.classes_) == bag.n_classes_ else op.MatMul(result, classes[member.classes_])


def _columns(x: Var | Sparse, columns: Array) -> Var | Sparse:
    if np.array_equal(columns, np.arange(x.shape[1])):
        return x
    return Sparse.of(x.take(columns)) if isinstance(x, Sparse) else op.Gather(x, columns, axis=1)


@converts("AdaBoostClassifier", _METHODS, takes=(Sparse,))
def ada_boost_classifier(estimator: Any, method: str, x: Var | Sparse) -> Var:
    votes, count = _votes(estimator, x), estimator.n_classes_
    if method == "predict":
        return best_class(estimator.classes_, votes)
    if method == "decision_function":
        return votes[:, 1] * 2 if count == 2 else votes
    probabilities = op.Softmax(op.Div(votes, count - 1) if count > 2 else votes)
    return probabilities if method == "predict_proba" else op.Log(probabilities)


@shared
def _votes(boost: Any, x: Var | Sparse) -> Var:
    count, weights = boost.n_classes_, boost.estimator_weights_
    ballots = np.where(np.eye(count), 1, -1 / (count - 1)) if count > 1 else np.zeros((1, 1))
    if is_plain_tree(boost.estimators_[0], "predict"):
        trees = read(boost.estimators_)
        trees = trees.with_values(ballots[trees.values.argmax(axis=1)] * weights[trees.tree, None])
        sums = total(*with_features(trees, x, np.float32), accuracy_for(boost, True))
    else:
        choices = (lookup(each, boost.classes_) for each in _predictions(boost, x))
        sums = reduce(op.Add, (op.Gather(ballots * w, choice) for choice, w in zip(choices, weights, strict=False)))
    return op.Div(sums, weights.sum())


def _predictions(boost: Any, x: Var | Sparse) -> list[Var]:
    return [convert(member, "predict", x, f"estimator{index}") for index, member in enumerate(boost.estimators_)]


@converts("AdaBoostRegressor", "predict", takes=(Sparse,))
def ada_boost_regressor(estimator: Any, method: str, x: Var | Sparse) -> Var:
    """The weighted median."""
    if is_plain_tree(estimator.estimators_[0], method):
        predictions = leaf_values(*with_features(read(estimator.estimators_), x, np.float32))
    else:
        predictions = xp.stack(_predictions(estimator, x), axis=1)
    ascending, order = guarded_top_k(predictions, len(estimator.estimators_), 1, largest=False)
    cumulative = op.CumSum(op.Gather(estimator.estimator_weights_, order), 1)
    median = op.ArgMax((cumulative >= cumulative[:, -1:] * 0.5).astype(np.uint8), axis=1)
    return squeezed(op.GatherElements(ascending, median, axis=1))
