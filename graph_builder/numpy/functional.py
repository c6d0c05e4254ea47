"""Functional programming: NumPy's functions that call a function of the user's."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from graph_builder.dsl.control import scan
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.arguments import axes_of, axis_of
from graph_builder.numpy.common.assertions import require_at_least
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Axes, op, xp


@on_arrays("apply_along_axis")
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Var, *args: object, **kwargs: object) -> Var:
    """`func1d` is called once, to build the body of a loop over the rows."""
    x = xp.moveaxis(arr, axis := axis_of(arr, axis), -1)
    *others, length = x.shape
    rows = require_at_least(x.reshape(math.prod(others), length), math.prod(others), 1, "apply_along_axis needs a row")
    results: Var = scan(lambda _, row: (None, as_var(row, func1d(row, *args, **kwargs))), None, rows)[1]
    own = sizes(results)[1:]
    return xp.moveaxis(results.reshape((*others, *own)), range(-len(own), 0), range(axis, axis + len(own)))


@on_arrays("apply_over_axes")
def apply_over_axes(func: Callable[..., Any], a: Var, axes: Axes) -> Var:
    for axis in axes_of(a, axes):
        result = as_var(a, func(a, axis))
        if result.ndim not in (a.ndim, a.ndim - 1):
            raise ShapeError(f"the function must give {a.ndim} or {a.ndim - 1} axes, not {result.ndim}.")
        a = result if result.ndim == a.ndim else xp.expand_dims(result, axis)
    return a


@on_arrays("piecewise")
def piecewise(x: Var, condlist: Any, funclist: Sequence[Any], *args: object, **kw: object) -> Var:
    is_one = not isinstance(condlist, (list, tuple)) and as_var(x, condlist).ndim == x.ndim
    conditions = [as_var(x, condition, bool) for condition in ([condlist] if is_one else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~reduce(xp.logical_or, conditions))
    if len(funclist) != len(conditions):
        raise ShapeError(f"{len(conditions)} conditions need as many functions, or one more, not {len(funclist)}.")
    flat = x.ravel()
    found = xp.zeros_like(flat)
    for condition, piece in zip(conditions, funclist, strict=True):
        if callable(piece):  # it sees only its own elements, as in NumPy
            positions = xp.flatnonzero(condition)
            values = as_var(x, piece(flat[positions], *args, **kw), x.dtype)
            found = op.ScatterElements(found, positions, xp.broadcast_to(values, positions.shape))
        else:
            found = select(condition.ravel(), as_var(x, piece, x.dtype), found)
    return found.reshape(x.shape)
