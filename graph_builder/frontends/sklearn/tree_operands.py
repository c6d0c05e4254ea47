"""What the converters of trees and boosters share: their matrix of features, and the links from scores to results."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.errors import DTypeError
from graph_builder.frontends.sklearn.frames import Column, Frame, is_text
from graph_builder.frontends.sklearn.operands import Data, is_gap, lookup
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.frontends.trees.tables import Trees


def matrix(x: Data, dtype: Any) -> Var:
    if isinstance(x, Frame):
        return x.toarray(dtype)
    if is_text(x):
        raise DTypeError("numbers are needed, and it is given strings. Encode them first.")
    return (x.toarray() if isinstance(x, Sparse) else x).astype(dtype)


def with_features(trees: Trees, x: Data, dtype: Any, absent: float = 0) -> tuple[Trees, Var]:
    """The trees and the matrix that they read. Of a sparse one it has just the columns that they split on."""
    if not isinstance(x, Sparse):
        return trees, matrix(x, dtype)
    is_used = np.bincount(trees.feature) > 0
    renumbered = replace(trees, feature=(np.cumsum(is_used) - 1)[trees.feature])
    return renumbered, x.astype(dtype).take(np.flatnonzero(is_used), absent)


def precision_of(x: Data) -> Any:
    """For trees that compare in float64: float32 if that holds every value, which gives the same sooner."""
    dtypes = {column.dtype for column in x.columns} if isinstance(x, Frame) else {x.dtype}
    return np.float32 if all(np.can_cast(dtype, np.float32) for dtype in dtypes) else np.float64


def squeezed(scores: Var) -> Var:
    """A matrix of one column as a vector."""
    return op.Squeeze(scores, axes=[1]) if scores.shape[1] == 1 else scores


def logistic(scores: Var) -> Var:
    """onnxruntime's Sigmoid loses the digits of a small probability."""
    return op.Reciprocal(op.Add(op.Exp(op.Neg(scores)), 1))


def both_classes(positive: Var) -> Var:
    return op.Concat(op.Sub(1, positive), positive, axis=1)


def first_largest(scores: Var) -> Var:
    return op.ArgMax(scores, axis=1, keepdims=0)


def category_codes(column: Column, categories: Iterable[Any]) -> Column:
    """Each value's position among the categories. NaN for a gap, and for a value that is none of them."""
    known = [each for each in categories if not is_gap(each)]
    positions = lookup(column.values, [*known, None], [*range(len(known)), -1])
    return Column(column.name, op.Gather(np.array([*range(len(known)), np.nan], np.float32), positions))
