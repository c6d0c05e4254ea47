"""What the converters of trees and boosters share: the matrix that they read, and the form of their results."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder.dims import same
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.dispatch import CONVERSION, threshold_follows
from graph_builder.frontends.sklearn.frames import Frame
from graph_builder.frontends.sklearn.operands import Data, dense
from graph_builder.frontends.sklearn.scores import flat
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.frontends.trees.tables import Trees
from graph_builder.frontends.trees.writer import Accuracy


def matrix(x: Data, dtype: Any) -> Var:
    return x.toarray(dtype) if isinstance(x, Frame) else dense(x).astype(dtype)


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


def accuracy_for(estimator: Any, has_labels: bool) -> Accuracy:
    """A result that is not compared with anything needs only the precision of the model's inputs."""
    if threshold_follows(estimator, has_labels):
        return Accuracy.BITWISE
    is_narrow = all(value.elem_type == TensorProto.FLOAT for value in CONVERSION.get().builder.graph.inputs)
    return Accuracy.FLOAT32 if is_narrow else Accuracy.FLOAT64


def squeezed(scores: Var) -> Var:
    """A matrix of one column as a vector."""
    return flat(scores) if same(scores.shape[1], 1) else scores
