"""Estimators that combine any others: votes, stacks, reductions to two classes, and one estimator for each target."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.converters.wrappers import response, wrapper
from graph_builder.frontends.sklearn.dispatch import convert, shared
from graph_builder.frontends.sklearn.frames import Frame
from graph_builder.frontends.sklearn.operands import Data, dense, hstack, labels, require_finite, take_columns
from graph_builder.frontends.sklearn.registry import PREDICTIONS
from graph_builder.frontends.sklearn.scores import affine, most_likely, one_vs_rest, two_columns
from graph_builder.frontends.sklearn.sparse import Sparse


def _side_by_side(parts: Iterable[Var]) -> Var:
    return dense(hstack(list(parts)))


def _members(estimator: Any) -> list[tuple[str, Any]]:
    """The fitted estimators, by their names or else their positions."""
    named = [name for name, each in getattr(estimator, "estimators", ()) if each != "drop"]
    names = named or [f"estimator_{position}" for position in range(len(estimator.estimators_))]
    return list(zip(names, estimator.estimators_, strict=True))


def _each(estimator: Any, method: str, x: Data) -> list[Any]:
    return [convert(member, method, x, name) for name, member in _members(estimator)]


def _average(parts: list[Var], weights: list[float] | None) -> Var:
    dtype = np.result_type(*(part.dtype for part in parts), *([] if weights is None else [np.asarray(weights)]))
    terms = [part.astype(dtype) for part in parts]
    terms = terms if weights is None else [term * float(weight) for term, weight in zip(terms, weights, strict=True)]
    return sum(terms[1:], terms[0]) / float(len(parts) if weights is None else np.sum(weights))


@wrapper("VotingRegressor", "predict transform")
def voting_regressor(estimator: Any, method: str, x: Data) -> Var:
    predictions = _each(estimator, "predict", x)
    return _side_by_side(predictions) if method == "transform" else _average(predictions, estimator._weights_not_none)


@wrapper("VotingClassifier", "predict predict_proba transform")
def voting_classifier(estimator: Any, method: str, x: Data) -> Var:
    is_soft, weights = estimator.voting == "soft", estimator._weights_not_none
    if is_soft and method == "predict":
        return most_likely(estimator.classes_, convert(estimator, "predict_proba", x))
    results = _each(estimator, "predict_proba" if is_soft else "predict", x)
    if method == "transform":
        return xp.stack(results) if is_soft and not estimator.flatten_transform else _side_by_side(results)
    if is_soft:
        return _average(results, weights)
    ballots = np.eye(len(estimator.classes_))
    votes = [
        op.Gather(ballots * weight, each) for each, weight in zip(results, weights or [1] * len(results), strict=True)
    ]
    return labels(estimator.classes_, op.ArgMax(sum(votes[1:], votes[0]), axis=1, keepdims=0))


@wrapper("StackingClassifier StackingRegressor", "transform")
def stacked_features(estimator: Any, method: str, x: Data) -> Data:
    parts = []
    for (name, member), used in zip(_members(estimator), estimator.stack_method_, strict=True):
        result = convert(member, used, x, name)
        if isinstance(result, list):
            parts += [each[:, 1:] for each in result]
        else:
            parts.append(result[:, 1:] if used == "predict_proba" and len(estimator.classes_) == 2 else result)
    return hstack([*parts, x] if estimator.passthrough else parts)


@wrapper("StackingClassifier StackingRegressor", PREDICTIONS)
def stacking(estimator: Any, method: str, x: Data) -> Any:
    result = convert(estimator.final_estimator_, method, convert(estimator, "transform", x), "final_estimator")
    encoder = getattr(estimator, "_label_encoder", None)
    if method == "predict" and isinstance(encoder, list):
        return _side_by_side(labels(each.classes_, result[:, target]) for target, each in enumerate(encoder))
    if method == "predict_proba" and isinstance(encoder, list):
        return _side_by_side(each[:, 0] for each in result)
    return labels(encoder.classes_, result) if method == "predict" and encoder is not None else result


def _binary_score(member: Any, x: Data, name: str) -> Var:
    from sklearn.base import is_regressor

    method = "decision_function" if hasattr(member, "decision_function") else "predict_proba"
    scores: Var = convert(member, "predict" if is_regressor(member) else method, x, name)
    return scores[:, -1] if scores.ndim == 2 else scores


def _binary_scores(estimator: Any, x: Data) -> Var:
    return _side_by_side(_binary_score(member, x, name) for name, member in _members(estimator))


def _threshold(member: Any) -> float:
    from sklearn.base import is_classifier

    return 0.0 if hasattr(member, "decision_function") and is_classifier(member) else 0.5


@wrapper("_ConstantPredictor", "predict predict_proba decision_function")
def constant(estimator: Any, method: str, x: Data) -> Var:
    value = np.hstack([1.0 - estimator.y_, estimator.y_]) if method == "predict_proba" else estimator.y_[0]
    like = x.rows if isinstance(x, Frame) else x.stored() if isinstance(x, Sparse) else x
    return xp.zeros_like(like, value.dtype, shape=(x.shape[0], *value.shape)) + value


@wrapper("OneVsRestClassifier", "predict predict_proba decision_function")
def one_vs_rest_classifier(estimator: Any, method: str, x: Data) -> Any:
    from sklearn.multiclass import OneVsRestClassifier

    if method == "decision_function":
        results = _each(estimator, method, x)
        return _side_by_side(results) if results[1:] else results[0]
    if method == "predict_proba":
        shares = _side_by_side(each[:, 1] for each in _each(estimator, method, x))
        shares = shares if estimator.estimators_[1:] else two_columns(shares)
        total = shares.sum(1, keepdims=True)
        return shares if estimator.multilabel_ else shares / xp.where(total == 0, 1, total)
    scores, kind = _binary_scores(estimator, x), estimator.label_binarizer_.y_type_
    if kind == "multiclass":  # of equal scores, older releases take the last
        takes_first = "reversed" in OneVsRestClassifier.predict.__code__.co_names
        return most_likely(estimator.classes_, scores, last=not takes_first)
    chosen = require_finite(scores, scores > _threshold(estimator.estimators_[0]))
    if kind == "binary":
        return labels(estimator.classes_[[0, -1]], chosen[:, 0])
    return chosen.astype(np.int64)


@wrapper("OneVsOneClassifier", "predict decision_function", takes=(Sparse,))
def one_vs_one(estimator: Any, method: str, x: Data) -> Var:
    count = len(estimator.classes_)
    if method == "predict":
        scores = convert(estimator, "decision_function", x)
        if count > 2:
            return most_likely(estimator.classes_, scores)
        return labels(estimator.classes_, require_finite(scores, scores > _threshold(estimator.estimators_[0])))
    wins, confidences = [], []
    for position, (name, member) in enumerate(_members(estimator)):
        own = x if estimator.pairwise_indices_ is None else take_columns(x, estimator.pairwise_indices_[position])
        wins.append(convert(member, "predict", own, name))
        confidences.append(_binary_score(member, own, name))
    scores = one_vs_rest(_side_by_side(wins) == 0, -_side_by_side(confidences), count)
    return scores[:, 1] if count == 2 else scores


@wrapper("OutputCodeClassifier", "predict")
def output_code(estimator: Any, method: str, x: Data) -> Var:
    codes = estimator.code_book_.astype(np.float64)
    return most_likely(estimator.classes_, affine(_binary_scores(estimator, x), 2 * codes.T, -(codes * codes).sum(1)))


@wrapper("MultiOutputClassifier MultiOutputRegressor", "predict predict_proba")
def multi_output(estimator: Any, method: str, x: Data) -> Any:
    results = _each(estimator, method, x)
    return _side_by_side(results) if method == "predict" else results


@shared
def _chain_inputs(estimator: Any, x: Data) -> list[Data]:
    inputs = [x.astype(np.result_type(x.dtype, np.float64))]  # type: ignore[union-attr]
    for name, member in _members(estimator)[:-1]:
        link, _ = response(member, getattr(estimator, "chain_method_", "predict"), inputs[-1], name)
        inputs.append(hstack([inputs[-1], link]))
    return inputs


@wrapper(
    "ClassifierChain RegressorChain", "predict predict_proba decision_function", takes=(Sparse,), handles_nan=False
)
def chain(estimator: Any, method: str, x: Data) -> Var:
    pairs = zip(_members(estimator), _chain_inputs(estimator, x), strict=True)
    results = [response(member, method, own, name)[0].astype(np.float64) for (name, member), own in pairs]
    return _side_by_side(results[position] for position in np.argsort(estimator.order_))
