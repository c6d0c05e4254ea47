"""Adding and removing elements."""

import math
from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dims import Size
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import DTypeError, OutOfRangeError, ShapeError
from graph_builder.numpy.common.arguments import along, axes_of, flat_or_along, one_of, shape_with, size_list
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Axes, Counts, Operand, op, xp
from graph_builder.numpy.creation.ranges import arange
from graph_builder.numpy.manipulation.shapes import with_rank


def _wrap_negative(index: Var, length: Size) -> Var:
    """The indices, with `length` added to the negative ones."""
    return select(index < 0, index + length, index)


@on_arrays("append")
def append(arr: Var, values: Var, axis: int | None = None) -> Var:
    return xp.concatenate([arr, values], axis)


def _positions(x: Var, obj: Any, length: dims.Size, is_deleted: bool = False) -> Var:
    """The indices that a slice, a mask or some integers stand for."""
    if isinstance(obj, slice):
        is_static = isinstance(length, int) and _is_static(obj)
        return as_var(x, np.arange(int(length))[obj]) if is_static else arange(x, length)[obj]
    index = as_var(x, obj)
    if index.dtype.kind not in "biu" and not dims.same(index.size, 0):
        raise DTypeError(f"the places are integers, a slice or a mask, not {index.dtype}.")
    if index.dtype == bool and is_deleted:
        if index.ndim != 1 or dims.differ(index.size, length):
            raise ShapeError(f"the mask must have the shape [{length}], not {list(index.shape)}.")
        index = require_equal(index, [index.size], [length], "delete needs a mask of the same length")
    if index.constant is not None:
        return as_var(x, np.flatnonzero(index.constant) if index.dtype == bool else index.constant, np.int64)
    return xp.flatnonzero(index) if index.dtype == bool else index.astype(np.int64)


def _is_static(span: slice) -> bool:
    return all(isinstance(each, (int, type(None))) for each in (span.start, span.stop, span.step))


def _bounds_checked(x: Var, positions: Var, length: dims.Size, highest: dims.Size) -> Var:
    """`x`, guarded by a bounds check of the positions. A Slice would silently clamp them."""
    known = positions.constant
    ends = () if known is None or not known.size else (int(known.min()), int(known.max()))
    for position in ends:
        if dims.at_least(position - 1, highest) or dims.at_least(-position - 1, length):
            raise OutOfRangeError(f"the index {position} is out of range for an axis of size {length}.")
    if known is not None and all(dims.at_least(highest, end) and dims.at_least(length, -end) for end in ends):
        return x
    return failing_unless(((positions >= -length) & (positions <= highest)).all(), x, "the places must be in range")


@on_arrays("insert")
def insert(arr: Var, obj: Any, values: Operand, axis: int | None = None) -> Var:
    x, axis = flat_or_along(arr, axis)
    length = sizes(x)[axis]
    positions, new = _positions(x, obj, length), with_rank(as_var(x, values, x.dtype), x.ndim)
    x = _bounds_checked(x, positions, length, length)
    if positions.ndim > 1:
        raise ShapeError("the places must lie along one axis.")
    if dims.same(positions.size, 1):
        new = xp.moveaxis(new, 0, axis) if positions.ndim == 0 else new
        new, (position,) = xp.broadcast_to(new, shape_with(x, axis, new.shape[axis])), size_list(x, positions)
        joined = op.Concat(x[along(axis, slice(position))], new, x[along(axis, slice(position, None))], axis=axis)
        return joined.with_shape(shape_with(x, axis, length + new.shape[axis]))
    if isinstance(positions.size, dims.Dim):  # it may be one position, for all the values
        positions = xp.broadcast_to(positions, [dims.broadcast(positions.size, new.shape[axis])])
    # In a stable sort of their positions, the new elements come before the old ones that they push aside.
    order = op.Concat(_wrap_negative(positions, length), arange(x, length), axis=0).argsort()
    return op.Concat(xp.broadcast_to(new, shape_with(x, axis, positions.size)), x, axis=axis).take(order, axis)


@on_arrays("delete")
def delete(arr: Var, obj: Any, axis: int | None = None) -> Var:
    x, axis = flat_or_along(arr, axis)
    length = sizes(x)[axis]
    positions = _positions(x, obj, length, is_deleted=True)
    x = _bounds_checked(x, positions, length, length - 1)
    if isinstance(length, int) and positions.constant is not None:
        return x.take(np.delete(np.arange(length), positions.constant), axis)
    if dims.same(positions.size, 1) and positions.constant is not None:
        position = int(positions.constant.item())
        parts = [slice(position)] + [slice(position + 1, None)] * (position != -1)
        kept = op.Concat(*(x[along(axis, part)] for part in parts), axis=axis)
    else:
        stays = op.Expand(as_var(x, True), [length]).at[positions.ravel()].set(False)
        kept = op.Compress(x, stays, axis=axis)
    return kept.with_shape(shape_with(x, axis, length - 1)) if dims.same(positions.size, 1) else kept


@on_arrays("resize")
def resize(a: Var, new_shape: Counts) -> Var:
    shape = size_list(a, new_shape)
    flat = a.ravel() if dims.at_least(a.size, 1) else xp.pad(a.ravel(), (0, dims.maximum(1 - a.size, 0)))
    return flat[arange(a, math.prod(shape)) % flat.size].reshape(shape)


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
