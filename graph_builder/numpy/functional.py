"""NumPy's functions that call the user's function along axes."""

import math
from collections.abc import Callable
from typing import Any

from graph_builder.dsl.control import scan
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.arguments import axes_of, axis_of
from graph_builder.numpy.common.assertions import require_at_least
from graph_builder.numpy.common.promotion import lift
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Axes, xp


@on_arrays("apply_along_axis")
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Var, *args: object, **kwargs: object) -> Var:
    """The function is built once, as the body of a loop over the rows."""
    x = xp.moveaxis(arr, axis := axis_of(arr, axis), -1)
    *others, length = x.shape
    rows = require_at_least(x.reshape(math.prod(others), length), math.prod(others), 1, "apply_along_axis needs a row")
    results: Var = scan(lambda _, row: (None, lift(row, func1d(row, *args, **kwargs))), None, rows)[1]
    own = sizes(results)[1:]
    return xp.moveaxis(results.reshape((*others, *own)), range(-len(own), 0), range(axis, axis + len(own)))


@on_arrays("apply_over_axes")
def apply_over_axes(func: Callable[..., Any], a: Var, axes: Axes) -> Var:
    for axis in axes_of(a, axes):
        result = lift(a, func(a, axis))
        if result.ndim not in (a.ndim, a.ndim - 1):
            raise ShapeError(f"the function must give {a.ndim} or {a.ndim - 1} axes, not {result.ndim}.")
        a = result if result.ndim == a.ndim else xp.expand_dims(result, axis)
    return a
