"""Pipelines, the transformers that join the results of others, and those that select columns or call a function."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import xp
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.sklearn.dispatch import CONVERSION, convert, traced, wants_frame
from graph_builder.frontends.sklearn.frames import Column, Frame
from graph_builder.frontends.sklearn.operands import Data, dense, hstack, require_finite, take_columns
from graph_builder.frontends.sklearn.registry import PREDICTIONS, converts
from graph_builder.frontends.sklearn.sparse import Sparse

ANY = Frame, Sparse


@converts("Pipeline", f"{PREDICTIONS} transform inverse_transform", takes=ANY, handles_nan=True)
def pipeline(estimator: Any, method: str, x: Data) -> Any:
    is_inverse = method == "inverse_transform"
    for position, (name, step) in enumerate(estimator.steps[:: -1 if is_inverse else 1], 1):
        if step is not None and not isinstance(step, str):
            x = convert(step, method if is_inverse or position == len(estimator.steps) else "transform", x, name)
    return x


@converts("ColumnTransformer", "transform", takes=ANY, handles_nan=True)
def column_transformer(estimator: Any, method: str, x: Data) -> Data:
    by_name = hasattr(estimator, "feature_names_in_") and isinstance(x, Frame) and not x.is_array
    places = {name: position for position, name in enumerate(x.names)} if by_name else {}  # type: ignore[union-attr]
    steps = []
    for name, transformer, columns in estimator.transformers_:
        positions = estimator._transformer_to_input_indices[name]
        if transformer != "drop" and positions:
            chosen = take_columns(
                x, [places[estimator.feature_names_in_[i]] for i in positions] if by_name else positions
            )
            steps.append((name, transformer, _as_vector(chosen) if np.isscalar(columns) else chosen))
    parts = _transformed(estimator, steps)
    if estimator.sparse_output_:
        return Sparse.of(hstack(parts))  # type: ignore[arg-type]
    return _joined(estimator, x, [part.toarray() if isinstance(part, Sparse) else part for part in parts])


def _as_vector(x: Data) -> Data:
    return x.series(0) if isinstance(x, Frame) else x[:, 0] if isinstance(x, Var) else x


@converts("FeatureUnion", "transform", takes=ANY, handles_nan=True)
def feature_union(estimator: Any, method: str, x: Data) -> Data:
    steps = [(name, transformer, x) for name, transformer in estimator.transformer_list if transformer != "drop"]
    overwritten = CONVERSION.get().overwritten
    count = len(overwritten)
    parts = _transformed(estimator, steps)
    if steps[1:] and any(each is x for each in overwritten[count:]):
        raise UnsupportedError("one of its steps writes to the input that they share. Let that step work on X.copy().")
    return _joined(estimator, x, parts)


def _transformed(estimator: Any, steps: Iterable[tuple[str, Any, Data]]) -> list[Data]:
    parts = []
    for name, transformer, x in steps:
        part = x if transformer == "passthrough" else convert(transformer, "transform", x, name)
        weight = (estimator.transformer_weights or {}).get(name)
        parts.append(part if weight is None else _scaled(part, weight))
    return parts


def _scaled(x: Data, weight: float) -> Data:
    if isinstance(x, Frame):
        return replace(x, columns=tuple(Column(column.name, column.values * weight) for column in x.columns))
    return x.map(lambda values: values * weight) if isinstance(x, Sparse) else x * weight


def _joined(estimator: Any, x: Data, parts: list[Data]) -> Data:
    if not parts:
        return xp.zeros_like(x.rows if isinstance(x, Frame) else dense(x), np.float64, shape=(x.shape[0], 0))
    if wants_frame(estimator):  # each column keeps its dtype
        frames = [Frame.of(part) for part in parts]  # type: ignore[arg-type]
        return Frame(tuple(column for frame in frames for column in frame.columns), frames[0].rows)
    return hstack(parts)


@converts("FunctionTransformer", "transform inverse_transform", takes=ANY, handles_nan=True)
def function_transformer(estimator: Any, method: str, x: Data) -> Any:
    is_inverse = method == "inverse_transform"
    function = estimator.inverse_func if is_inverse else estimator.func
    if estimator.validate and not isinstance(x, Sparse):
        x = require_finite(matrix := dense(x), matrix)
    if function is not None:
        x = traced(function, x, **(estimator.inv_kw_args if is_inverse else estimator.kw_args) or {})
    is_named = isinstance(x, Frame) and not (x.is_array or x.is_series or is_inverse) and estimator.feature_names_out
    return Frame.of(x, estimator.get_feature_names_out()) if is_named else x  # type: ignore[arg-type]


@converts(
    """GenericUnivariateSelect RFE RFECV SelectFdr SelectFpr SelectFromModel SelectFwe SelectKBest SelectPercentile
    SequentialFeatureSelector VarianceThreshold""",
    "transform",
    takes=ANY,
    handles_nan=True,
)
def selector(estimator: Any, method: str, x: Data) -> Data:
    is_framed = isinstance(x, Frame) and wants_frame(estimator)
    return take_columns(x if is_framed else hstack([x]), np.flatnonzero(estimator.get_support()))
