"""Multilayer perceptrons."""

from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.dispatch import shared
from graph_builder.frontends.sklearn.operands import labels
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.scores import affine, best_class, flat, sigmoid, two_columns
from graph_builder.frontends.sklearn.sparse import Sparse

_ACTIVATIONS = {"relu": op.Relu, "tanh": op.Tanh, "logistic": sigmoid, "softmax": op.Softmax, "exp": op.Exp}


@shared
def _forward(estimator: Any, x: Var | Sparse) -> Var:
    activations = [estimator.activation] * (len(estimator.coefs_) - 1) + [estimator.out_activation_]
    layer: Any = x
    for weights, bias, activation in zip(estimator.coefs_, estimator.intercepts_, activations, strict=True):
        layer = affine(layer, weights, bias)
        layer = layer if activation == "identity" else _ACTIVATIONS[activation](layer)
    result: Var = layer
    return result


@converts("MLPRegressor", "predict", takes=(Sparse,))
def regressor(estimator: Any, method: str, x: Var | Sparse) -> Var:
    return flat(_forward(estimator, x)) if estimator.n_outputs_ == 1 else _forward(estimator, x)


@converts("MLPClassifier", "predict predict_proba", takes=(Sparse,))
def classifier(estimator: Any, method: str, x: Var | Sparse) -> Var:
    probabilities, kind = _forward(estimator, x), estimator._label_binarizer.y_type_
    if method == "predict_proba":
        return two_columns(probabilities) if estimator.n_outputs_ == 1 else probabilities
    if kind == "multiclass":
        return best_class(estimator.classes_, probabilities)
    is_set = op.Greater(probabilities, 0.5)
    return labels(estimator.classes_[[0, -1]], flat(is_set)) if kind == "binary" else is_set.astype(np.int64)
