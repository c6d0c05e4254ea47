"""Indexing-like operations: selecting elements by index or by condition."""

from typing import Any

import numpy as np

from graph_builder.dims import minimum, same
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, dtype_of, sizes
from graph_builder.errors import DTypeError, ShapeError
from graph_builder.numpy.common.arguments import apply_index_mode, flat_or_along, shape_with
from graph_builder.numpy.common.promotion import as_var, promoted, select
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Operand, op, xp
from graph_builder.numpy.indexing.getitem import as_index, check_range, is_mask
from graph_builder.numpy.manipulation.shapes import expanded, moveaxis
from graph_builder.ops.axes import broadcast_shapes


@implements("take")
def take(like: Var, a: Operand, indices: Operand, axis: int | None = None, *, mode: str = "raise") -> Var:
    x, axis = flat_or_along(as_var(like, a), axis)
    index = as_index(x, indices.astype(np.int64) if is_mask(indices) else indices)
    if mode != "raise":
        index = apply_index_mode(as_var(x, index), sizes(x)[axis], mode)
    check_range(x, index, axis)
    return op.Gather(x, index, axis=axis)


@implements("take_along_axis")
def take_along_axis(like: Var, arr: Operand, indices: Operand, axis: int | None = -1) -> Var:
    x, axis = flat_or_along(as_var(like, arr), axis)
    check_range(x, indices, axis)
    index = as_var(like, as_index(x, indices))
    if len(sizes(index)) != len(sizes(x)):
        raise ShapeError(f"the indices must have {x.ndim} axes, as the array has, not {index.ndim}.")
    others = broadcast_shapes(shape_with(x, axis, 1), shape_with(index, axis, 1))
    x, index = (
        each
        if all(i == axis or same(a, b) for i, (a, b) in enumerate(zip(each.shape, others, strict=True)))
        else expanded(each, others)
        for each in (x, index)
    )
    return op.GatherElements(x, index, axis=axis)


@implements("diagonal")
def diagonal(like: Var, a: Var, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Var:
    x = moveaxis(a, a, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    at = op.Range(as_var(x, 0), minimum(*x.shape[-2:]), 1)
    return x[..., at, at]


@on_arrays("compress")
def compress(condition: Var, a: Var, axis: int | None = None) -> Var:
    if len(sizes(condition)) != 1:
        raise ShapeError(f"the condition must lie along one axis, not {condition.ndim}.")
    x, axis = flat_or_along(a, axis)
    known = condition.constant
    return x.take(xp.flatnonzero(condition) if known is None else np.flatnonzero(known), axis)


@implements("select")
def select_first(like: Var, condlist: Any, choicelist: Any, default: Operand = 0) -> Var:
    conditions = [as_var(like, condition) for condition in condlist]
    if not conditions or len(conditions) != len(choicelist):
        raise ShapeError("there must be as many choices as conditions, and at least one.")
    if any(dtype_of(condition).kind != "b" for condition in conditions):
        raise DTypeError("the conditions must be booleans.")
    *choices, found = promoted(like, [*choicelist, default])
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        found = select(condition, choice, found)
    return found


@on_arrays("choose")
def choose(a: Var, choices: Any, *, mode: str = "raise") -> Var:
    if dtype_of(a).kind not in "biu":
        raise DTypeError(f"the choices are picked by integers, not {a.dtype}.")
    is_list = isinstance(choices, (list, tuple))
    table = xp.stack(xp.broadcast_arrays(*promoted(a, choices))) if is_list else as_var(a, choices)
    index = apply_index_mode(a.astype(np.int64), sizes(table)[0], mode)
    if mode == "raise":
        index = failing_unless((index >= 0).all(), index, "choose needs indices that are not negative")
    rank = max(len(sizes(index)), table.ndim - 1)
    table = xp.expand_dims(table, range(1, rank + 2 - table.ndim))
    return xp.take_along_axis(table, index[(None,) * (rank + 1 - index.ndim)], 0)[0]
