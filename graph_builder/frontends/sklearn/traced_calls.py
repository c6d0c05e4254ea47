"""Traces a method that has no converter. Where it calls an estimator that has one, that converter takes over."""

import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from graph_builder.dsl.var import Var
from graph_builder.errors import GraphBuilderError
from graph_builder.frontends.sklearn.dispatch import CONVERSION, in_container, step, with_converter
from graph_builder.frontends.sklearn.frames import Frame, is_text
from graph_builder.frontends.sklearn.operands import Data, dense, has_nan
from graph_builder.frontends.sklearn.proxies import base, functions, pandas
from graph_builder.frontends.sklearn.proxies.base import DataProxy
from graph_builder.frontends.sklearn.proxies.pandas import FrameProxy, data_of, proxy_for
from graph_builder.frontends.sklearn.registry import candidates, is_method
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.tracing.call_hooks import target_for
from graph_builder.tracing.control_flow import check
from graph_builder.tracing.entry import trace
from graph_builder.tracing.handlers import perform
from graph_builder.tracing.proxies import is_traced, wrapped
from graph_builder.tracing.state import active
from graph_builder.tracing.stubs import followed
from graph_builder.tracing.unsupported import record, refuse

_Function = Callable[..., Any]


def traced(function: _Function, x: Data, **kwargs: Any) -> Any:
    results: list[Any] = []

    def keep(result: object) -> list[Any]:
        if results:
            refuse("the kind of its result depends on a condition.")
        results.append(data_of(result))
        return _tensors(results[0])

    def note_writes(before: dict[object, object], given: object) -> None:
        if not before.items() <= _contents(given).items():
            CONVERSION.get().overwritten.append(x)

    def call(first: Any, *_: Any) -> list[Any]:
        given = first if isinstance(x, Var) else proxy_for(x)
        before = _contents(given)
        result = function(given, **kwargs)
        note_writes(before, given)
        return keep(result)

    # A frame's columns are read before the trace, which removes what it has made and does not use.
    outputs = trace(followed(call))(*_tensors(x))
    return _with_tensors(results[0], iter(outputs))


def _contents(proxy: Any) -> dict[object, object]:
    """The value of an array, or of each column of a frame. A write gives it another."""
    data = data_of(proxy)
    if isinstance(data, Frame):
        return {column.name: column.values.value for column in data.columns if column.source is not None}
    return {None: data.value} if isinstance(data, Var) else {}


def _tensors(x: Any) -> list[Any]:
    if isinstance(x, (list, tuple)):
        return [tensor for each in x for tensor in _tensors(each)]
    if isinstance(x, Frame):
        return [x.rows, *(each for c in x.columns if c.source is not None for each in (c.values, c.joined))]
    if isinstance(x, Sparse):
        return [each for block in x.blocks for each in (block.values, block.indices)]
    return [x]


def _with_tensors(x: Any, new: Iterator[Any]) -> Any:
    if isinstance(x, (list, tuple)):
        return [_with_tensors(each, new) for each in x]
    if isinstance(x, Frame):
        rows = next(new)
        columns = [
            c if c.source is None else replace(c, source=next(new), position=None, joined=next(new)) for c in x.columns
        ]
        return replace(x, columns=tuple(columns), rows=rows)
    if isinstance(x, Sparse):
        return Sparse(tuple(replace(block, values=next(new), indices=next(new)) for block in x.blocks))
    return next(new)


def intercept(function: Any) -> _Function | None:
    if getattr(function, "__module__", None) in (__name__, base.__name__, pandas.__name__):  # they take traced arrays
        return function  # type: ignore[no-any-return]
    if isinstance(function, FunctionType):
        if str(function.__module__).startswith("sklearn.") and function.__name__ in _REPLACEMENTS:
            return partial(_REPLACEMENTS[function.__name__], function)
        if is_method(function.__name__):
            return partial(_call_method, function)
    return functions.intercept(function) if "pandas" in sys.modules else None


def _call_method(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    name = function.__name__
    if args and any(candidates(args[0], name, function)):
        call = inspect.signature(function).bind(*args, **kwargs)
        estimator, *given = (x for key, x in call.arguments.items() if x is not call.signature.parameters[key].default)
        if len(given) == 1 and (is_traced(given) or isinstance(given[0], Frame)):
            result = _converted(estimator, name, data_of(given[0]), function)
            if result is not NotImplemented:
                return [*map(proxy_for, result)] if isinstance(result, (list, tuple)) else proxy_for(result)
    return target_for(function)(*args, **kwargs)


def _converted(estimator: Any, method: str, x: Data, function: FunctionType) -> Any:
    outer = CONVERSION.get()
    # Nothing is shared with what is outside, since the trace may be in a branch, and removes unused nodes.
    token = CONVERSION.set(replace(outer, calls=[], results={}))
    try:
        with step(estimator, "" if estimator is outer.current else type(estimator).__name__):
            return with_converter(estimator, method, x, function)
    except GraphBuilderError as error:
        raise record(error) from error.__cause__
    finally:
        CONVERSION.reset(token)


def _check_array(
    function: _Function,
    array: Any,
    accept_sparse: object = False,
    *,
    dtype: Any = "numeric",
    copy: bool = False,
    ensure_all_finite: object = True,
    ensure_non_negative: bool = False,
    **options: Any,
) -> Any:
    """The checks of shapes are left out, since the estimator has passed them on the given rows."""
    if not is_traced(array):
        options |= {"ensure_all_finite": ensure_all_finite, "ensure_non_negative": ensure_non_negative}
        return function(array, accept_sparse, dtype=dtype, copy=copy, **options)
    x: Any = wrapped(dense(data_of(array))) if isinstance(array, DataProxy) else perform(np.asarray, (array,))
    if isinstance(dtype, (list, tuple)):
        dtype = None if x.dtype in dtype else dtype[0]
    elif isinstance(dtype, str) and dtype == "numeric":
        dtype = np.float64 if is_text(x) else None
    x = perform(np.array, (x, dtype), {"copy": copy or None})
    if ensure_all_finite is True and x.dtype.kind == "f":
        check(wrapped(~has_nan(x.read())), ValueError("Input contains NaN or infinity."), active().checks)
    if ensure_non_negative:
        check(~(x < 0).any(), ValueError("Negative values in data."), active().checks)
    return x


def _validate_data(function: _Function, estimator: Any, /, X: Any = None, *args: Any, **options: Any) -> Any:  # noqa: N803
    if args or "y" in options or not is_traced(X):
        return target_for(function)(estimator, X, *args, **options)
    return X if options.get("skip_check_array") else _check_array(function, X, **options)


def _in_container(function: _Function, method: str, result: Any, original: Any, estimator: Any) -> Any:
    if not is_traced(result):
        return function(method, result, original, estimator)
    data = data_of(result)
    return result if (contained := in_container(estimator, data)) is data else proxy_for(contained)


def _safe_indexing(function: _Function, x: Any, indices: Any, *, axis: int = 0) -> Any:
    if axis != 1 or not isinstance(x, FrameProxy):
        return target_for(function)(x, indices, axis=axis)
    return x.rearranged(lambda frame: function(frame, indices, axis=1))


def _untraced(function: _Function, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


# What runs in place of scikit-learn's helpers, which know nothing of proxies and are slow to trace.
_REPLACEMENTS: dict[str, _Function] = {
    "check_array": _check_array,
    "validate_data": _validate_data,
    "_wrap_data_with_container": _in_container,
    "_safe_indexing": _safe_indexing,
    "_num_samples": lambda function, x: x.shape[0] if hasattr(x, "shape") else target_for(function)(x),
    **dict.fromkeys(["_check_feature_names", "_check_n_features"], lambda *args, **kwargs: None),
    **dict.fromkeys(["check_is_fitted", "get_tags", "get_config", "is_classifier", "is_regressor"], _untraced),
}
