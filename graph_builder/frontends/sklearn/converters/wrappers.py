"""Estimators that pass a call on to one other, and perhaps change its input or its result."""

from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import differ, same
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.dispatch import convert
from graph_builder.frontends.sklearn.frames import Frame
from graph_builder.frontends.sklearn.operands import Data, dense, hstack, labels, require_finite
from graph_builder.frontends.sklearn.registry import PREDICTIONS, converts
from graph_builder.frontends.sklearn.scores import most_likely, sigmoid, two_columns
from graph_builder.frontends.sklearn.sparse import Sparse

wrapper = partial(converts, takes=(Frame, Sparse), handles_nan=True)


@wrapper("BaseSearchCV", f"{PREDICTIONS} transform inverse_transform")
def search(estimator: Any, method: str, x: Data) -> Any:
    return convert(estimator.best_estimator_, method, x, "best_estimator")


@wrapper("FrozenEstimator", f"{PREDICTIONS} transform inverse_transform")
def frozen(estimator: Any, method: str, x: Data) -> Any:
    return convert(estimator.estimator, method, x, "estimator")


@wrapper("SelfTrainingClassifier RANSACRegressor", PREDICTIONS, takes=(Sparse,))
def on_matrix(estimator: Any, method: str, x: Data) -> Any:
    return convert(estimator.estimator_, method, x, "estimator")


@wrapper("RFE RFECV", PREDICTIONS)
def after_selection(estimator: Any, method: str, x: Data) -> Any:
    return convert(estimator.estimator_, method, convert(estimator, "transform", x), "estimator")


@wrapper("TransformedTargetRegressor", "predict")
def transformed_target(estimator: Any, method: str, x: Data) -> Var:
    predicted = hstack([convert(estimator.regressor_, method, x, "regressor")])
    y = dense(convert(estimator.transformer_, "inverse_transform", predicted, "transformer"))
    return y[:, 0] if estimator._training_dim == 1 and same(y.shape[1:], (1,)) else y


def response(estimator: Any, methods: str | list[str], x: Data, name: str, positive: Any = None) -> tuple[Var, str]:
    """The result of the first method that it has, and that method. Of two classes, only the positive one's score."""
    method = next(each for each in ([methods] if isinstance(methods, str) else methods) if hasattr(estimator, each))
    scores = convert(estimator, method, x, name)
    if method == "predict" or len(getattr(estimator, "classes_", ())) != 2:
        return scores, method
    column = 1 if positive is None else list(estimator.classes_).index(positive)
    return scores[:, column] if method != "decision_function" else scores if column else -scores, method


@wrapper("FixedThresholdClassifier TunedThresholdClassifierCV", PREDICTIONS)
def thresholded(estimator: Any, method: str, x: Data) -> Any:
    inner = getattr(estimator, "estimator_", estimator.estimator)
    if method != "predict":
        return convert(inner, method, x, "estimator")
    is_tuned = hasattr(estimator, "best_threshold_")
    positive = estimator._curve_scorer._get_pos_label() if is_tuned else estimator.pos_label
    scores, used = response(inner, estimator._get_response_method(), x, "estimator", positive)
    threshold = estimator.best_threshold_ if is_tuned else estimator.threshold
    threshold = threshold if threshold != "auto" else 0.5 if used == "predict_proba" else 0.0
    classes = inner.classes_[:: -1 if positive == inner.classes_[0] else 1]
    return labels(classes, require_finite(scores, scores >= threshold))


@wrapper("CalibratedClassifierCV", "predict predict_proba")
def calibrated(estimator: Any, method: str, x: Data) -> Var:
    if method == "predict":
        return most_likely(estimator.classes_, convert(estimator, "predict_proba", x))
    folds = [_calibrated_fold(each, x, f"fold_{i}") for i, each in enumerate(estimator.calibrated_classifiers_)]
    return sum(folds[1:], folds[0]) / len(folds)


def _calibrated_fold(fold: Any, x: Data, name: str) -> Var:
    scores, method = response(fold.estimator, ["decision_function", "predict_proba"], x, name)
    if fold.method == "temperature":
        if scores.ndim == 1:
            scores = xp.stack([1 - scores if method == "predict_proba" else -scores, scores], 1)
        logits = xp.log(scores + 1e-12) if method == "predict_proba" else scores
        return op.Softmax(logits * fold.calibrators[0].beta_).astype(np.float64)
    if fold.method == "sigmoid":
        slopes, offsets = np.array([(each.a_, each.b_) for each in fold.calibrators]).T
        shares = sigmoid(dense(hstack([scores])) * -slopes - offsets).astype(np.float64)
    else:
        columns = [scores] if scores.ndim == 1 else scores.T
        pairs = zip(fold.calibrators, columns, strict=True)
        shares = dense(hstack([convert(each, "predict", column, "calibrator") for each, column in pairs])).astype(
            np.float64
        )
    count = len(fold.classes)
    if count == 2:
        return two_columns(shares)
    if differ(shares.shape[1], count):  # this fold has not seen every class
        shares = shares @ np.eye(count)[np.searchsorted(fold.classes, fold.estimator.classes_)[: shares.shape[1]]]
    total = shares.sum(1, keepdims=True)
    return xp.where(total == 0, 1 / count, shares / total)
