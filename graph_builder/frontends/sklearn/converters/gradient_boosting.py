"""Gradient boosting, with exact splits and with histograms."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.converters.trees import leaf_numbers, read
from graph_builder.frontends.sklearn.dispatch import convert, shared
from graph_builder.frontends.sklearn.frames import Frame
from graph_builder.frontends.sklearn.operands import Data, hstack, labels, require_finite, take_columns
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.scores import best_class, sigmoid, two_columns
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.frontends.sklearn.tree_operands import accuracy_for, matrix, precision_of, squeezed, with_features
from graph_builder.frontends.trees.tables import Trees, set_bits, tree_of_each_node, with_category_splits
from graph_builder.frontends.trees.writer import total
from graph_builder.types import Array

_METHODS = "predict predict_proba predict_log_proba decision_function"
_HISTOGRAM_FIELDS = (
    "left right feature_idx num_threshold missing_go_to_left count value is_leaf is_categorical bitset_idx"
)
# From predictions to scores, and back.
_LINKS: dict[str, tuple[Callable[[Var], Var], Callable[[Var], Var]]] = {
    "IdentityLink": (lambda y: y, lambda raw: raw),
    "LogLink": (op.Log, op.Exp),
    "LogitLink": (lambda p: op.Log(p / (1 - p)), sigmoid),
    "HalfLogitLink": (lambda p: op.Log(p / (1 - p)) / 2, lambda raw: sigmoid(raw * 2)),
    "MultinomialLogit": (lambda p: op.Log(p) - op.Log(p).mean(axis=1, keepdims=True), op.Softmax),
}


@converts("GradientBoostingClassifier GradientBoostingRegressor", _METHODS, takes=(Frame, Sparse), handles_nan=True)
def gradient_boosting(estimator: Any, method: str, x: Data) -> Var:
    return _result(estimator, method, _scores(estimator, x), op.GreaterOrEqual)


@converts("HistGradientBoostingClassifier HistGradientBoostingRegressor", _METHODS, takes=(Frame,))
def hist_gradient_boosting(estimator: Any, method: str, x: Var | Frame) -> Var:
    return _result(estimator, method, _histogram_scores(estimator, x), op.Greater)


@converts("GradientBoostingClassifier GradientBoostingRegressor", "apply", takes=(Frame, Sparse))
def apply(estimator: Any, method: str, x: Data) -> Var:
    leaves = leaf_numbers(read(estimator.estimators_.ravel()), x).astype(np.float64)
    return leaves.reshape(-1, *estimator.estimators_.shape) if hasattr(estimator, "classes_") else leaves


def _result(estimator: Any, method: str, raw: Var, is_positive: Callable[..., Var]) -> Var:
    inverse, is_binary = _LINKS[type(estimator._loss.link).__name__][1], raw.shape[1] == 1
    if not hasattr(estimator, "classes_"):
        return squeezed(inverse(raw))
    if method == "decision_function":
        return squeezed(raw)
    if method == "predict":
        classes = estimator.classes_
        return labels(classes, is_positive(squeezed(raw), 0)) if is_binary else best_class(classes, raw)
    probabilities = two_columns(inverse(raw)) if is_binary else inverse(raw)
    return probabilities if method == "predict_proba" else op.Log(probabilities)


def _boosted(estimator: Any, trees: Trees, x: Var, start: Array | None) -> Var:
    groups = np.arange(trees.count) % estimator.n_trees_per_iteration_
    return total(trees, x, accuracy_for(estimator, hasattr(estimator, "classes_")), start, groups)


@shared
def _scores(estimator: Any, x: Data) -> Var:
    trees = read(estimator.estimators_.ravel())
    trees, features = with_features(trees.with_values(trees.values * estimator.learning_rate), x, np.float32)
    if estimator.init is None or estimator.init == "zero":
        start = estimator._raw_predict_init(np.zeros((1, estimator.n_features_in_), np.float32))
        scores = _boosted(estimator, trees, features, start)
    else:
        x = x.astype(np.float32) if isinstance(x, Sparse) else features
        scores = _initial_scores(estimator, x) + _boosted(estimator, trees, features, None)
    return require_finite(features, scores)


def _initial_scores(estimator: Any, x: Data) -> Var:
    link = _LINKS[type(estimator._loss.link).__name__][0]
    if not hasattr(estimator, "classes_"):
        return link(convert(estimator.init_, "predict", x, "init").astype(np.float64).reshape(-1, 1))
    probabilities = convert(estimator.init_, "predict_proba", x, "init").astype(np.float64)
    probabilities = probabilities if estimator._loss.is_multiclass else probabilities[:, 1:]
    least = _least_probability()
    return link(xp.clip(probabilities, least, 1 - least))


def _least_probability() -> float:
    """What scikit-learn makes of an initial probability of 0, which depends on its release."""
    from sklearn.ensemble._gb import _init_raw_predictions

    certain = SimpleNamespace(predict_proba=lambda x: np.zeros((1, 1)))
    loss = SimpleNamespace(is_multiclass=True, link=SimpleNamespace(link=lambda p: p))
    return float(_init_raw_predictions(None, certain, loss, True).item())


@shared
def _histogram_scores(estimator: Any, x: Data) -> Var:
    if estimator._preprocessor is not None:  # the trees number the columns with the categories first
        encoder, is_categorical = estimator._preprocessor.named_transformers_["encoder"], estimator.is_categorical_
        codes = convert(encoder, "transform", take_columns(x, np.flatnonzero(is_categorical)), "encoder")
        x = codes if is_categorical.all() else hstack([codes, take_columns(x, np.flatnonzero(~is_categorical))])
    trees = _histogram_trees([predictor for stage in estimator._predictors for predictor in stage])
    return _boosted(estimator, trees, matrix(x, precision_of(x)), estimator._baseline_prediction)


def _histogram_trees(predictors: list[Any]) -> Trees:
    columns = (np.concatenate([each.nodes[name] for each in predictors]) for name in _HISTOGRAM_FIELDS.split())
    left, right, feature, threshold, nan_goes_left, cover, values, is_leaf, is_categorical, bitset = columns
    tree = tree_of_each_node([len(each.nodes) for each in predictors])
    left = np.where(is_leaf, -1, left.astype(np.int64))
    trees = Trees(tree, left, right, feature, threshold, nan_goes_left != 0, cover, values[:, None]).linked()
    splits = np.flatnonzero((is_categorical != 0) & ~trees.is_leaf)
    bitsets = [each.raw_left_cat_bitsets for each in predictors]
    firsts = np.cumsum([0, *map(len, bitsets)])
    sets = np.concatenate(bitsets)[firsts[tree[splits]] + bitset[splits]]
    words, bits = set_bits(sets.ravel())
    owners, words = np.divmod(words, sets.shape[1])
    return with_category_splits(trees, splits, owners, words * 32 + bits)
