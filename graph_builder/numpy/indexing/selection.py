"""NumPy's functions that pick elements by a condition."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, dtype_of, sizes
from graph_builder.errors import DTypeError, ShapeError
from graph_builder.numpy.common.arguments import along, axes_of, flat_or_along
from graph_builder.numpy.common.promotion import lift, promoted, select
from graph_builder.numpy.common.registration import on_arrays, one_of
from graph_builder.numpy.common.static_types import Axes, Operand, op, xp


@on_arrays("argwhere")
def argwhere(a: Var) -> Var:
    return op.NonZero(a.astype(bool)).T if sizes(a) else argwhere(a[None])[:, :0]


@on_arrays("flatnonzero")
def flatnonzero(a: Var) -> Var:
    return a.ravel().nonzero()[0]


@on_arrays("compress")
def compress(condition: Var, a: Var, axis: int | None = None) -> Var:
    if len(sizes(condition)) != 1:
        raise ShapeError(f"the condition must lie along one axis, not {condition.ndim}.")
    x, axis = flat_or_along(a, axis)
    known = condition.constant
    return x.take(flatnonzero(condition) if known is None else np.flatnonzero(known), axis)


@on_arrays("extract")
def extract(condition: Var, arr: Var) -> Var:
    return compress(condition.ravel(), arr)


@implements("select")
def select_first(first: Var, condlist: Any, choicelist: Any, default: Operand = 0) -> Var:
    conditions = [lift(first, condition) for condition in condlist]
    if not conditions or len(conditions) != len(choicelist):
        raise ShapeError("there must be as many choices as conditions, and at least one.")
    if any(dtype_of(condition).kind != "b" for condition in conditions):
        raise DTypeError("the conditions must be booleans.")
    *choices, found = promoted(first, [*choicelist, default])
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        found = select(condition, choice, found)
    return found


@on_arrays("choose")
def choose(a: Var, choices: Any, *, mode: str = "raise") -> Var:
    one_of("the mode of numpy.choose", mode, "raise", "wrap", "clip")
    if dtype_of(a).kind not in "biu":
        raise DTypeError(f"the choices are picked by integers, not {a.dtype}.")
    is_list = isinstance(choices, (list, tuple))
    table = xp.stack(xp.broadcast_arrays(*promoted(a, choices))) if is_list else lift(a, choices)
    index, count = a.astype(np.int64), sizes(table)[0]
    if mode == "raise":
        index = failing_unless((index >= 0).all(), index, "choose needs indices that are not negative")
    else:
        index = index % count if mode == "wrap" else index.clip(0, count - 1)
    rank = max(len(sizes(index)), table.ndim - 1)
    table = xp.expand_dims(table, range(1, rank + 2 - table.ndim))
    return xp.take_along_axis(table, index[(None,) * (rank + 1 - index.ndim)], 0)[0]


@on_arrays("piecewise")
def piecewise(x: Var, condlist: Any, funclist: Sequence[Any], *args: object, **kw: object) -> Var:
    is_one = not isinstance(condlist, (list, tuple)) and lift(x, condlist).ndim == x.ndim
    conditions = [lift(x, condition, bool) for condition in ([condlist] if is_one else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~reduce(xp.logical_or, conditions))
    if len(funclist) != len(conditions):
        raise ShapeError(f"{len(conditions)} conditions need as many functions, or one more, not {len(funclist)}.")
    flat = x.ravel()
    found = xp.zeros_like(flat)
    for condition, piece in zip(conditions, funclist, strict=True):
        if callable(piece):  # it sees only its own elements, as in NumPy
            places = flatnonzero(condition)
            values = lift(x, piece(flat[places], *args, **kw), x.dtype)
            found = op.ScatterElements(found, places, xp.broadcast_to(values, places.shape))
        else:
            found = select(condition.ravel(), lift(x, piece, x.dtype), found)
    return found.reshape(x.shape)


@on_arrays("trim_zeros")
def trim_zeros(filt: Var, trim: str = "fb", axis: Axes = None) -> Var:
    one_of("the trim of numpy.trim_zeros", trim := trim.lower(), "fb", "bf", "f", "b")
    found = filt
    for index in axes_of(filt, axis):
        is_used = filt.any(tuple(other for other in range(filt.ndim) if other != index))
        start = (is_used.cumsum() == 0).sum() if "f" in trim else None
        stop = (is_used[::-1].cumsum() > 0).sum() if "b" in trim else None
        found = found[along(index, slice(start, stop))]
    return found
