"""NumPy's functions that make arrays. They reach a builder through `like=`, or through the Var that they imitate."""

from functools import partial
from typing import Any

import numpy as np

from graph_builder.dsl.namespaces import op
from graph_builder.dsl.registry import FUNCTIONS, implements
from graph_builder.dsl.var import Var, dtype_of
from graph_builder.numpy.arranging import broadcast_to
from graph_builder.numpy.promotion import common_dtype, lift


@implements("arange")
def arange(like: Var, start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    bounds = (0, start, step) if stop is None else (start, stop, 1 if step is None else step)
    if all(isinstance(bound, (int, float, np.number)) for bound in bounds):
        return lift(like, np.arange(*bounds, dtype=dtype))
    wide = np.float64 if common_dtype(bounds).kind == "f" else np.int64
    return op.Range(*(lift(like, bound, wide) for bound in bounds)).astype(dtype or wide)


@implements("full")
def full(like: Var, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", device: None = None) -> Any:
    return broadcast_to(like, lift(like, fill_value, dtype), shape)


@implements("full_like")
def full_like(like: Var, a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    x = lift(like, a)
    if shape is not None:
        return full(like, shape, fill_value, dtype or dtype_of(x))
    fill = lift(like, fill_value, dtype or dtype_of(x))
    return op.Expand(
        fill, x.shape if x.shape is not None and all(isinstance(size, int) for size in x.shape) else op.Shape(x)
    )


def _filled(fill: int, like: Var, shape: Any, dtype: Any = None, order: str = "C", device: None = None) -> Any:
    return full(like, shape, fill, dtype or np.float64)


def _filled_like(fill: int, like: Var, a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return full_like(like, a, fill, dtype, shape=shape)


for _name, _fill in (("zeros", 0), ("ones", 1), ("empty", 0)):
    FUNCTIONS[_name], FUNCTIONS[f"{_name}_like"] = partial(_filled, _fill), partial(_filled_like, _fill)


def _diagonal_offsets(like: Var, rows: Any, columns: Any) -> Any:
    return arange(like, rows if columns is None else columns) - arange(like, rows)[:, None]


@implements("eye")
def eye(like: Var, N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C", device: None = None) -> Any:  # noqa: N803
    return (_diagonal_offsets(like, N, M) == k).astype(dtype)


@implements("tri")
def tri(like: Var, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:  # noqa: N803
    return (_diagonal_offsets(like, N, M) <= k).astype(dtype)
