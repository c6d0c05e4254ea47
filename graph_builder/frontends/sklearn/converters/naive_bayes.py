"""Naive Bayes classifiers. Each kind has a function for its joint log-likelihoods."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graph_builder.dsl.assertions import assertion
from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.sklearn.converters.discretizers import binarized
from graph_builder.frontends.sklearn.dispatch import shared
from graph_builder.frontends.sklearn.operands import dense
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.scores import affine, from_log_likelihoods
from graph_builder.frontends.sklearn.sparse import Sparse

_Likelihoods = Callable[[Any, Var | Sparse], Var]
_SCORES = "predict_proba predict_log_proba predict_joint_log_proba"


def _may_give_nan(estimator: Any) -> bool:
    """Without smoothing, a variance may be 0, and a probability 0 or 1."""
    if hasattr(estimator, "var_"):
        return not estimator.var_.all()
    logarithms = np.hstack(estimator.feature_log_prob_)
    return not (np.isfinite(logarithms).all() and ((logarithms < 0).all() or not hasattr(estimator, "binarize")))


def _likelihoods_of(kind: str, keeps_nan: bool = True) -> Callable[[_Likelihoods], _Likelihoods]:
    def register(likelihoods: _Likelihoods) -> _Likelihoods:
        once = shared(likelihoods)

        @converts(kind, "predict", takes=(Sparse,))
        @converts(kind, _SCORES, takes=(Sparse,), handles_nan=keeps_nan)
        def classifier(estimator: Any, method: str, x: Var | Sparse) -> Var:
            if _may_give_nan(estimator):
                raise UnsupportedError("a fitted probability or variance is at its bound, so its scores may be NaN.")
            scores = once(estimator, x)
            return scores if "joint" in method else from_log_likelihoods(estimator.classes_, method, scores)

        return likelihoods

    return register


@_likelihoods_of("GaussianNB")
def gaussian(estimator: Any, x: Var | Sparse) -> Var:
    """The rows are the last axis, along which onnxruntime broadcasts fastest."""
    gaps = dense(x).T - estimator.theta_[:, :, None]
    spreads = op.ReduceSum(op.Mul(gaps, gaps) / (2 * estimator.var_[:, :, None]), axes=[1], keepdims=0)
    with np.errstate(divide="ignore"):
        peaks = np.log(estimator.class_prior_) - 0.5 * np.log(2 * np.pi * estimator.var_).sum(1)
    scores: Var = peaks[:, None] - spreads
    return scores.T


@_likelihoods_of("MultinomialNB")
def multinomial(estimator: Any, x: Var | Sparse) -> Var:
    return affine(x, estimator.feature_log_prob_.T, estimator.class_log_prior_)


@_likelihoods_of("ComplementNB")
def complement(estimator: Any, x: Var | Sparse) -> Var:
    return affine(x, estimator.feature_log_prob_.T)


@_likelihoods_of("BernoulliNB", keeps_nan=False)
def bernoulli(estimator: Any, x: Var | Sparse) -> Var:
    flags = x if estimator.binarize is None else binarized(x, estimator.binarize)
    absent = np.log(1 - np.exp(estimator.feature_log_prob_))
    return affine(flags, (estimator.feature_log_prob_ - absent).T, estimator.class_log_prior_ + absent.sum(1))


@_likelihoods_of("CategoricalNB", keeps_nan=False)
def categorical(estimator: Any, x: Var | Sparse) -> Var:
    counts = np.array([each.shape[1] for each in estimator.feature_log_prob_])[:, None]
    codes = dense(x).astype(np.int64).T
    is_unknown = op.Or(op.Less(codes, 0), op.GreaterOrEqual(codes, counts))
    codes = assertion(is_unknown.any(), codes, "a category is negative, or larger than those that were fitted")
    terms = op.Gather(np.hstack(estimator.feature_log_prob_).T, op.Add(codes, counts.cumsum(0) - counts))
    return op.Add(op.ReduceSum(terms, axes=[0], keepdims=0), estimator.class_log_prior_)
