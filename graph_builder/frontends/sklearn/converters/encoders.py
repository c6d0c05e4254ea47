"""Encoders of categories. Each column is a lookup of its category, and then of that one's entry in a table."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.frames import Column, Frame
from graph_builder.frontends.sklearn.operands import Data, dense, encode, hstack, labels
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.sparse import Block, Sparse
from graph_builder.types import Array

_MOST_DENSE = 16  # categories of a column, up to which looking up its whole row of flags is faster


def _features(estimator: Any, x: Var | Frame) -> Iterator[tuple[int, Column, Array]]:
    pairs = zip(Frame.of(x, getattr(estimator, "feature_names_in_", None)).columns, estimator.categories_, strict=True)
    return ((position, *pair) for position, pair in enumerate(pairs))


def _infrequent_mapping(estimator: Any, position: int) -> Array | None:
    """Each category's code, where the infrequent ones share the last."""
    return estimator._default_to_infrequent_mappings[position] if estimator._infrequent_enabled else None


@converts("OneHotEncoder", "transform", takes=(Frame,), handles_nan=True)
def one_hot(estimator: Any, method: str, x: Var | Frame) -> Data:
    starts = np.cumsum([0, *estimator._n_features_outs])
    width, dropped, parts = int(starts[-1]), estimator._drop_idx_after_grouping, []
    is_infrequent = np.zeros((1, x.shape[1]), bool)  # for an unknown category, on which releases differ
    estimator._map_infrequent_categories(np.zeros(is_infrequent.shape, int), is_infrequent, None)
    is_narrow = min(estimator._n_features_outs) > 0 and max(map(len, estimator.categories_)) <= _MOST_DENSE
    for position, column, categories in _features(estimator, x):
        mapping = _infrequent_mapping(estimator, position)
        codes = np.arange(len(categories)) if mapping is None else mapping
        drop = len(categories) if dropped is None or dropped[position] is None else dropped[position]
        table = np.where(codes == drop, width, starts[position] + codes - (codes > drop))
        if estimator.handle_unknown == "error":
            unknown = None
        else:
            unknown = table[mapping.argmax()] if mapping is not None and is_infrequent[0, position] else width
        if is_narrow:
            own = np.arange(starts[position], starts[position + 1])
            flags = None if unknown is None else own == unknown
            parts.append(encode(column, categories, (table[:, None] == own).astype(estimator.dtype), flags))
        else:
            parts.append(encode(column, categories, table[:, None], unknown))
    joined = dense(hstack(parts))
    result = (
        Sparse.of(joined) if is_narrow else Sparse((Block((joined < width).astype(estimator.dtype), joined, width),))
    )
    return result if estimator.sparse_output else result.toarray()


@converts("OrdinalEncoder", "transform", takes=(Frame,), handles_nan=True)
def ordinal(estimator: Any, method: str, x: Var | Frame) -> Data:
    unknown = estimator.unknown_value if estimator.handle_unknown == "use_encoded_value" else None
    parts = []
    for position, column, categories in _features(estimator, x):
        table = np.arange(len(categories)).astype(estimator.dtype)
        if (mapping := _infrequent_mapping(estimator, position)) is not None:
            table[: len(mapping)] = mapping
        if position in estimator._missing_indices:
            table[estimator._missing_indices[position]] = estimator.encoded_missing_value
        parts.append(encode(column, categories, table[:, None], unknown))
    return hstack(parts)


@converts("TargetEncoder", "transform", takes=(Frame,), handles_nan=True)
def target(estimator: Any, method: str, x: Var | Frame) -> Data:
    count, parts = len(estimator.encodings_) // len(estimator.categories_), []
    for position, column, categories in _features(estimator, x):
        table = np.column_stack(estimator.encodings_[position * count : (position + 1) * count])
        parts.append(encode(column, categories, table.astype(np.float64), estimator.target_mean_))
    return hstack(parts)


@converts("LabelEncoder", "transform inverse_transform", handles_nan=True)
def label_encoder(estimator: Any, method: str, x: Var) -> Var:
    y, classes = op.Reshape(x, [-1]), estimator.classes_
    return encode(Column("y", y), classes, np.arange(len(classes))) if method == "transform" else labels(classes, y)


@converts("LabelBinarizer", "transform", handles_nan=True)
def label_binarizer(estimator: Any, method: str, x: Var) -> Any:
    if estimator.y_type_.startswith("multilabel"):
        return NotImplemented
    count = len(estimator.classes_)
    is_positive = np.eye(count, dtype=bool) if count > 2 else np.arange(count)[:, None] == 1
    table = np.where(is_positive, estimator.pos_label, estimator.neg_label)
    result = encode(Column("y", op.Reshape(x, [-1])), estimator.classes_, table, estimator.neg_label)
    return Sparse.of(result) if estimator.sparse_output else result
