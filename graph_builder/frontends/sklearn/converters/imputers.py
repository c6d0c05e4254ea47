"""`SimpleImputer` and `MissingIndicator`, for numbers and for strings."""

from typing import Any

import numpy as np

from graph_builder.dsl.assertions import assertion
from graph_builder.dsl.typed_namespaces import xp
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.sklearn.frames import Column, Frame, is_text
from graph_builder.frontends.sklearn.operands import Data, dense, floats, gaps_in, hstack, is_gap, lookup, take_columns
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.sparse import Sparse


def _has_text(x: Data) -> bool:
    return any(map(is_text, x.columns)) if isinstance(x, Frame) else is_text(x)


def _is_missing(x: Var, marker: Any) -> Var:
    if is_gap(marker):
        return gaps_in(x)
    return lookup(x, [marker]) == 0 if is_text(x) or isinstance(marker, str) else x == marker


def _mask(x: Data, marker: Any) -> Var | Sparse:
    if isinstance(x, Sparse):
        return Sparse.of(_is_missing(x.toarray(), marker))
    if isinstance(x, Frame) and x.is_mixed:
        return dense(hstack([_is_missing(column.values, marker) for column in x.columns]))
    return _is_missing(dense(x), marker)


def _indicators(indicator: Any, x: Data) -> Data:
    mask = _mask(take_columns(x, indicator.features_), indicator.missing_values)
    others = np.setdiff1d(np.arange(x.shape[1]), indicator.features_)
    if indicator.error_on_new and len(others):
        is_new = dense(_mask(take_columns(x, others), indicator.missing_values)).any()
        checked = assertion(is_new, dense(mask), "a column has missing values, and had none when it was fitted")
        return Sparse.of(checked) if isinstance(mask, Sparse) else checked
    return mask


@converts("MissingIndicator", "transform", takes=(Frame, Sparse), handles_nan=True)
def missing_indicator(estimator: Any, method: str, x: Data) -> Data:
    mask = _indicators(estimator, x)
    return mask if estimator.sparse == "auto" else Sparse.of(dense(mask)) if estimator.sparse else dense(mask)


@converts("SimpleImputer", "transform", takes=(Frame, Sparse), handles_nan=True)
def simple_imputer(estimator: Any, method: str, x: Data) -> Data:
    marker = estimator.missing_values
    kept = [i for i, each in enumerate(estimator.statistics_) if estimator.keep_empty_features or each == each]
    fills = estimator.statistics_[kept].astype(getattr(estimator, "_fill_dtype", estimator.statistics_.dtype))
    filled: Data
    if _has_text(x):
        frame = Frame.of(x).take(kept)  # type: ignore[arg-type]
        columns = (_filled(column, marker, fill) for column, fill in zip(frame.columns, fills, strict=True))
        filled = Frame(tuple(columns), frame.rows, is_array=True)
    else:
        x = x.toarray() if isinstance(x, Frame) else x
        if estimator._fit_dtype.kind == "O" or estimator.strategy not in ("most_frequent", "constant"):
            x = x.astype(np.float64) if estimator._fit_dtype.kind == "O" else floats(x)

        def fill(values: Var, fills: Any) -> Var:
            return xp.where(_is_missing(values, marker), fills, values)

        chosen, fills = take_columns(x, kept), fills.astype(x.dtype)
        filled = chosen.map(fill, fills) if isinstance(chosen, Sparse) else fill(dense(chosen), fills)
    return hstack([filled, _indicators(estimator.indicator_, x)]) if estimator.add_indicator else filled


def _filled(column: Column, marker: Any, fill: Any) -> Column:
    if column.is_filled and is_text(column) and is_gap(marker):
        return column
    x = column.values if is_text(column) else column.values.astype(np.float64)
    if is_text(x) != isinstance(fill, str):
        if column.dtype.kind in "biu" and is_gap(marker):
            return column
        raise UnsupportedError(f"the column {column.name!r} would hold both strings and numbers, such as {fill!r}.")
    return Column(
        column.name,
        xp.where(_is_missing(x, marker), str(fill) if is_text(x) else float(fill), x),
        is_filled=is_gap(marker),
        hides_empty=is_gap(marker) and fill != "",
    )
