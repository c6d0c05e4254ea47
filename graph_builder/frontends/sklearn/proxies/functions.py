"""The functions of pandas, NumPy and SciPy, where traced code gives them a proxy or builds a frame of traced arrays."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graph_builder.frontends.sklearn.frames import Frame, is_text
from graph_builder.frontends.sklearn.operands import gaps_in
from graph_builder.frontends.sklearn.proxies.base import DataProxy
from graph_builder.frontends.sklearn.proxies.columns import binned
from graph_builder.frontends.sklearn.proxies.pandas import INDEX, FrameProxy, PandasProxy, SeriesProxy, proxy_for
from graph_builder.tracing.call_hooks import target_for
from graph_builder.tracing.proxies import as_array, is_traced, unwrapped, wrapped
from graph_builder.tracing.skip_list import package_of
from graph_builder.tracing.unsupported import refuse
from graph_builder.tree import leaves, map_leaves

_Function = Callable[..., Any]
_BOUNDS = {"a_min": "lower", "a_max": "upper", "min": "lower", "max": "upper"}
_REDUCTIONS = np.sum, np.prod, np.mean, np.min, np.max, np.std, np.var


def intercept(function: Any) -> _Function | None:
    if function is len:
        return lambda x: x.shape[0] if isinstance(x, DataProxy) else target_for(len)(x)
    if package_of(function) == "pandas":
        return partial(_call_pandas, function)
    is_numeric = isinstance(function, np.ufunc) or package_of(function) in ("numpy", "scipy")
    return partial(_call_numpy, function) if is_numeric and function.__class__ is not type else None


def _call_numpy(function: _Function, /, *args: Any, **kwargs: Any) -> Any:
    if not (proxies := [each for each in leaves((args, kwargs)) if isinstance(each, PandasProxy)]):
        return target_for(function)(*args, **kwargs)
    if isinstance(function, np.ufunc) and function.signature is None and not kwargs:
        return proxies[0].elementwise(function, *args)
    if function in (np.clip, np.round, np.around) and args and args[0] is proxies[0]:  # these call its method
        bounds = {_BOUNDS.get(key, key): value for key, value in kwargs.items()}
        return (args[0].clip if function is np.clip else args[0].round)(*args[1:], **bounds)
    if function in _REDUCTIONS and args and args[0] is proxies[0]:  # so do these, and pandas skips gaps
        if args[0].ndim == 2 and function not in (np.std, np.var) and 1 in (*args[1:2], kwargs.get("axis")):
            return getattr(args[0], function.__name__)(*args[1:], **kwargs)
        function = getattr(np, f"nan{function.__name__}")
    args, kwargs = map_leaves(lambda x: x.to_numpy() if isinstance(x, PandasProxy) else x, (args, kwargs))
    if function in (np.array, np.asarray) and isinstance(args[0], DataProxy):  # an array of objects
        dtype = kwargs.get("dtype", args[1] if args[1:] else None)
        return args[0] if dtype in (None, object) else args[0].astype(dtype)
    return target_for(function)(*args, **kwargs)


def _call_pandas(function: _Function, /, *args: Any, **kwargs: Any) -> Any:
    if not is_traced(leaves((args, kwargs))):
        return function(*args, **kwargs)
    name = getattr(function, "__qualname__", type(function).__name__)
    if name.startswith("is_") and name.endswith("_dtype") and len(args) == 1:
        if name in ("is_string_dtype", "is_bool_dtype") and args[0].dtype == object:
            refuse(f"pandas.{name} of a column of objects depends on its rows. Ask it of the column's dtype.")
        return function(args[0].dtype)
    if name not in _FUNCTIONS:
        refuse(f"pandas.{name} cannot be converted. Write the step with arithmetic on columns or with NumPy.")
    return _FUNCTIONS[name](*args, **kwargs)


def _frame(data: Any, index: Any = None, columns: Any = None, dtype: Any = None, copy: object = None) -> Any:
    if index is not None and index is not INDEX:
        refuse("a DataFrame of traced values cannot have an index of its own.")
    if isinstance(data, Mapping):
        first = next(each for each in data.values() if is_traced(each))
        data = _frame(first).assigned(data)
    if isinstance(data, PandasProxy):
        result = data.to_frame() if isinstance(data, SeriesProxy) else data.copy()
        result = result if columns is None else result.reindex(columns=columns)
    else:
        x = data.data if isinstance(data, DataProxy) else unwrapped(as_array(data))
        result = proxy_for(replace(Frame.of(x, columns), is_array=False))
    return result if dtype is None else result.astype(dtype)


def _series(data: Any, index: Any = None, dtype: Any = None, name: Any = None) -> Any:
    name = data.name if name is None and isinstance(data, SeriesProxy) else name
    return _frame(data, index, dtype=dtype).iloc[:, 0].rename(name)


def _concat(objs: Any, *, axis: Any = 0, sort: bool = False) -> Any:
    are_frames = isinstance(objs, (list, tuple)) and all(isinstance(each, PandasProxy) for each in objs)
    if axis not in (1, "columns") or not are_frames:
        refuse("pandas.concat can be converted for a list of frames with the same rows, along axis=1.")
    return FrameProxy(Frame(tuple(column for each in objs for column in each.data.columns), objs[0].data.rows))


def _isna(obj: Any) -> Any:
    return obj.isna() if isinstance(obj, PandasProxy) else wrapped(gaps_in(unwrapped(as_array(obj))))


def _cut(x: Any, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(x, SeriesProxy) or is_traced(leaves((args, kwargs))):
        refuse("pandas.cut can be converted for a Series, with fixed edges.")
    return SeriesProxy(replace(x.data, columns=(binned(x.column, *args, **kwargs),)))


def _to_numeric(arg: Any, errors: str = "raise") -> Any:
    if not isinstance(arg, SeriesProxy) or is_text(arg.column):
        refuse("pandas.to_numeric can be converted for a Series of numbers. astype(float) reads strings.")
    return arg.copy() if arg.dtype.kind != "O" else arg.astype(np.float64)


_FUNCTIONS: dict[str, _Function] = {
    "DataFrame": _frame,
    "Series": _series,
    "concat": _concat,
    "cut": _cut,
    "to_numeric": _to_numeric,
    "isna": _isna,
    "notna": lambda obj: ~_isna(obj),
}
