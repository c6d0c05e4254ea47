"""Linear scores, and the ways from scores to probabilities and labels."""

import math
from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.errors import LimitError
from graph_builder.frontends.sklearn.operands import NOT_FINITE, as_tensor, labels, require_finite
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.types import Array

_MOST_ELEMENTS = 2**28


def toarray(matrix: Any) -> Array:
    """A fitted attribute, which may be one of SciPy's sparse matrices."""
    if not hasattr(matrix, "toarray"):
        return np.asarray(matrix)
    if math.prod(matrix.shape) > _MOST_ELEMENTS:
        raise LimitError(f"its sparse matrix of shape {matrix.shape} would take more than 2 GB as a dense one.")
    return np.asarray(matrix.toarray())


def affine(x: Var | Sparse, weights: Array, bias: Any = 0.0) -> Var:
    """`x @ weights + bias`, in NumPy's dtype for that."""
    dtype = np.result_type(x.dtype, weights, bias)
    matrix, offsets = weights.reshape(len(weights), -1).astype(dtype, copy=False), np.asarray(bias, dtype)
    if isinstance(x, Sparse):
        product = x @ matrix + offsets if offsets.any() else x @ matrix
    else:  # onnxruntime's MatMul with a vector takes 20 times as long as that with a column
        product = op.Gemm(x.astype(dtype), matrix, offsets) if offsets.any() else op.MatMul(x.astype(dtype), matrix)
    return product if weights.ndim == 2 else flat(product)


def flat(column: Var) -> Var:
    return op.Squeeze(column, axes=[1])


def sigmoid(x: Var) -> Var:
    """onnxruntime's Sigmoid of float32 has no correct digit below 1e-7."""
    return op.Reciprocal(op.Add(op.Exp(op.Neg(x)), 1.0))


def two_columns(positive: Var) -> Var:
    """The probabilities of both classes, from a column with that of the second."""
    return op.Concat(op.Sub(1.0, positive), positive, axis=1)


def shares(x: Var) -> Var:
    """Each row over its sum."""
    return op.Div(x, op.ReduceSum(x, axes=[1]))


def best_class(classes: Any, scores: Var) -> Var:
    """The first with the highest score."""
    return labels(classes, op.ArgMax(scores, axis=1, keepdims=0))


def most_likely(classes: Any, scores: Var, last: bool = False) -> Var:
    """For scores that may be NaN, which fails the run. Of equal ones it takes the first, or the `last`."""
    return labels(classes, require_finite(scores, op.ArgMax(scores, axis=1, keepdims=0, select_last_index=int(last))))


def by_sign(classes: Any, margins: Var) -> Var:
    """The second of two classes where a margin is positive. One that is not finite fails the run."""
    places = op.Where(op.IsNaN(op.Sub(margins, margins)), 2, op.Greater(margins, 0.0).astype(np.int64))
    return op.Gather(as_tensor(classes), places, name=NOT_FINITE)


def from_log_likelihoods(classes: Any, method: str, scores: Var) -> Var:
    if method == "predict":
        return best_class(classes, scores)
    if method == "decision_function":
        return scores[:, 1] - scores[:, 0] if len(classes) == 2 else scores
    return op.Softmax(scores, axis=1) if method == "predict_proba" else op.LogSoftmax(scores, axis=1)


def pair_signs(count: int) -> Array:
    """A row for each pair of classes, with 1 at its first and -1 at its second."""
    first, second = np.triu_indices(count, 1)
    classes = np.eye(count)
    signs: Array = classes[first] - classes[second]
    return signs


def votes(first_wins: Var, count: int) -> Var:
    """For each class, how many of its pairs it wins."""
    return affine(first_wins, pair_signs(count), np.arange(count, dtype=np.float64))


def one_vs_rest(first_wins: Var, margins: Var, count: int) -> Var:
    """The votes, and less than a third of one for the margins. A positive margin is for the first of its pair."""
    totals = affine(margins, pair_signs(count))
    return op.Add(votes(first_wins, count), op.Div(totals, op.Mul(op.Add(op.Abs(totals), 1.0), 3.0)))
