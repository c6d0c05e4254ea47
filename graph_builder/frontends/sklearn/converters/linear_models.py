"""Linear and generalized linear models."""

from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.dispatch import convert, shared
from graph_builder.frontends.sklearn.operands import floats, labels, require_finite
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.scores import (
    affine,
    best_class,
    by_sign,
    flat,
    shares,
    sigmoid,
    toarray,
    two_columns,
)
from graph_builder.frontends.sklearn.sparse import Sparse

_REGRESSORS = "LinearModel MultiOutputLinearModel ElasticNet Ridge RidgeCV BayesianRidge ARDRegression"


@converts(_REGRESSORS, "predict", takes=(Sparse,), handles_nan=True)
def regressor(estimator: Any, method: str, x: Var | Sparse) -> Var:
    return affine(x, toarray(estimator.coef_).T, estimator.intercept_)


@converts("BaseSGDRegressor", "predict", takes=(Sparse,), handles_nan=True)
def sgd_regressor(estimator: Any, method: str, x: Var | Sparse) -> Var:
    return affine(x, toarray(estimator.coef_).ravel(), estimator.intercept_)


@converts("PoissonRegressor GammaRegressor TweedieRegressor", "predict", takes=(Sparse,), handles_nan=True)
def generalized_regressor(estimator: Any, method: str, x: Var | Sparse) -> Var:
    scores = affine(floats(x), estimator.coef_, estimator.intercept_)
    return scores if type(estimator._base_loss.link).__name__ == "IdentityLink" else op.Exp(scores)


@shared
def _scores(estimator: Any, x: Var | Sparse) -> Var:
    """A column for each class, or one for two classes."""
    return affine(x, np.atleast_2d(toarray(estimator.coef_)).T, estimator.intercept_)


@converts("LinearClassifierMixin LinearDiscriminantAnalysis", "decision_function", takes=(Sparse,), handles_nan=True)
def decision_function(estimator: Any, method: str, x: Var | Sparse) -> Var:
    scores = _scores(estimator, x)
    return flat(scores) if _is_binary(estimator) else scores


def _is_binary(estimator: Any) -> bool:
    return bool(estimator.coef_.ndim == 1 or estimator.coef_.shape[0] == 1)


@converts("LinearClassifierMixin LinearDiscriminantAnalysis", "predict", takes=(Sparse,), handles_nan=True)
def classifier(estimator: Any, method: str, x: Var | Sparse) -> Var:
    scores = _scores(estimator, x)
    if _is_binary(estimator):
        return by_sign(estimator.classes_, flat(scores))
    return require_finite(x, best_class(estimator.classes_, scores))


@converts("_RidgeClassifierMixin", "predict", takes=(Sparse,), handles_nan=True)
def ridge_classifier(estimator: Any, method: str, x: Var | Sparse) -> Var:
    if estimator._label_binarizer.y_type_.startswith("multilabel"):
        return by_sign([0, 1], _scores(estimator, x))
    return classifier(estimator, method, x)


@converts("LogisticRegression LinearDiscriminantAnalysis", "predict_proba", takes=(Sparse,), handles_nan=True)
def logistic(estimator: Any, method: str, x: Var | Sparse) -> Any:
    if getattr(estimator, "multi_class", "auto") not in ("auto", "deprecated"):  # a setting up to scikit-learn 1.7
        return NotImplemented
    scores = _scores(estimator, x)
    if _is_binary(estimator):
        return two_columns(sigmoid(scores))
    return _one_vs_rest(sigmoid(scores)) if estimator.solver == "liblinear" else op.Softmax(scores, axis=1)


def _one_vs_rest(probabilities: Var) -> Var:
    """Where all are 0, the classes are equally likely."""
    are_zero = op.Equal(op.ReduceSum(probabilities, axes=[1]), 0.0)
    return shares(op.Add(probabilities, are_zero.astype(probabilities.dtype)))


@converts("SGDClassifier", "predict_proba", takes=(Sparse,), handles_nan=True)
def sgd_probabilities(estimator: Any, method: str, x: Var | Sparse) -> Var:
    scores = _scores(estimator, x)
    if estimator.loss == "log_loss":
        each = sigmoid(scores)
    else:
        each = ((scores.astype(np.float64) if _is_binary(estimator) else scores).clip(-1, 1) + 1) / 2
    return two_columns(each) if _is_binary(estimator) else _one_vs_rest(each)


@converts(
    "LogisticRegression SGDClassifier MLPClassifier BaseSVC", "predict_log_proba", takes=(Sparse,), handles_nan=True
)
def log_probabilities(estimator: Any, method: str, x: Var | Sparse) -> Var:
    return op.Log(convert(estimator, "predict_proba", x))


@converts("SGDOneClassSVM", "predict decision_function score_samples", takes=(Sparse,))
def sgd_one_class(estimator: Any, method: str, x: Var | Sparse) -> Var:
    margins = affine(x, toarray(estimator.coef_).ravel(), -estimator.offset_)
    if method == "predict":
        return labels(np.array([-1, 1], np.int32), op.GreaterOrEqual(margins, 0.0))
    return margins if method == "decision_function" else margins + estimator.offset_
