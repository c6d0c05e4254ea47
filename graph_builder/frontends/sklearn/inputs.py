"""The model's inputs for some rows, and the feeds that stand for those rows."""

from collections import Counter
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from graph_builder.builder.facade import GraphBuilder
from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.errors import DTypeError, SignatureError, VerificationError, some_of
from graph_builder.frontends.sklearn.frames import Column, Frame
from graph_builder.frontends.sklearn.operands import Data, is_fed_as_text, is_gap, lookup
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.types import Array


def is_pandas(rows: object, kind: str = "DataFrame") -> bool:
    return any(base.__name__ == kind and base.__module__.startswith("pandas") for base in type(rows).__mro__)


def declare(g: GraphBuilder, rows: Any) -> tuple[Data, dict[str, Array]]:
    """What the estimator is given, and the feeds. A frame has an input for each column, read or not."""
    feeds: dict[str, Array] = {}

    def declared(name: str, feed: Array) -> Var:
        feeds[name] = feed
        return g.input(name, feed.dtype, ("batch", *feed.shape[1:]))

    def column(label: Any, series: Any) -> Column:
        if (found := _series_feed(series)) is None:
            return Column(label, None, None, series.dtype)
        feed, parses = found
        x = declared(str(label), feed)
        return Column(label, _parsed(x) if parses else x, None, series.dtype)

    if is_pandas(rows):
        if repeated := [name for name, count in Counter(map(str, rows.columns)).items() if count > 1 or not name]:
            raise SignatureError(f"each column needs a name of its own, which {some_of(repeated)} is not.")
        columns = tuple(column(label, series) for label, series in rows.items())
        if not feeds:
            raise DTypeError("X has no column of numbers or strings.")
        return Frame(columns, g.var(next(iter(feeds)))), feeds
    if is_pandas(rows, "Series"):
        only = column("X", rows)
        return Frame((replace(only, name=rows.name),), only.tensor, is_series=True), feeds
    if hasattr(rows, "toarray"):
        return Sparse.of(declared("X", rows.toarray())), feeds
    array = np.asarray(rows, object if isinstance(rows[0], str) else None)
    if array.dtype.kind in "biuf":
        return declared("X", array), feeds
    array = np.asarray(rows, object)
    if not (kinds := _kinds(array)) <= {"number", "string"}:
        raise DTypeError(f"X must hold numbers or strings, not {min(kinds - {'number', 'string'})}.")
    if kinds == {"number"}:
        return declared("X", _numbers(array)), feeds
    x = declared("X", _strings(array))
    if "number" not in kinds or array.ndim != 2:
        return x, feeds
    pairs = zip(Frame.of(x).columns, array.T, strict=True)
    columns = tuple(c if _kinds(own) != {"number"} else Column(c.name, _parsed(c.values)) for c, own in pairs)
    return Frame(columns, x, is_array=True), feeds


def hint(rows: Any, error: Exception) -> str:
    """What in a frame may have led to an error, for a line after its message."""
    if not is_pandas(rows):
        return ""
    unknown = [str(name) for name, series in rows.items() if series.isna().all()]
    if unknown:
        return f"\nX has only gaps in {some_of(unknown)}, which hides the dtype. Add a row with a value there."
    empty = [str(name) for name, series in rows.items() if series.dtype.kind == "O" and series.isin([""]).any()]
    if empty and isinstance(error, VerificationError):
        return f"\nX has empty strings in {some_of(empty)}, which a model takes for gaps."
    return ""


def _series_feed(series: Any) -> tuple[Array, bool] | None:
    """The feed, and whether it holds numbers as strings. None if ONNX has no such dtype."""
    dtype = series.dtype
    if dtype.kind in "biuf":
        if isinstance(dtype, np.dtype):
            return series.to_numpy(), False
        return series.to_numpy(np.float32 if dtype.name == "Float32" else np.float64, na_value=np.nan), False
    is_category = dtype.name == "category"
    values = series.astype(object).to_numpy()
    kinds = _kinds(np.asarray(dtype.categories, object) if is_category else values)
    if is_category and all(map(is_fed_as_text, dtype.categories)):
        return _strings(values), False
    if dtype.kind != "O" or not (kinds <= {"string"} or kinds == {"number"}):
        return None
    if kinds == {"number"} and not is_category:
        return _numbers(values), False
    return _strings(values), kinds == {"number"}


def _kinds(array: Array) -> set[str]:
    return {
        "string" if isinstance(each, str) else "number" if isinstance(each, (Real, np.bool_)) else type(each).__name__
        for each in array.flat
        if isinstance(each, (list, np.ndarray)) or not is_gap(each)
    }


def _numbers(array: Array) -> Array:
    return np.array([np.nan if is_gap(each) else each for each in array.flat], np.float64).reshape(array.shape)


def _strings(array: Array) -> Array:
    return np.array(["" if is_gap(each) else str(each) for each in array.flat], object).reshape(array.shape)


def _parsed(x: Var) -> Var:
    places = lookup(x, ["", "True", "False"])
    x = op.Where(places < 0, x, op.Gather(np.array(["NaN", "1", "0"], object), places))
    return op.Cast(x, to=np.float64)
