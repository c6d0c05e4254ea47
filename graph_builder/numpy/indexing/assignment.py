"""`x.at[index].set(v)` and its family: functional updates, which give a new Var, for any of NumPy's indices."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graph_builder.dims import at_least, maximum, same
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, apply, dtype_of, emitter_of, sizes
from graph_builder.numpy.common.arguments import shape_with, size_list
from graph_builder.numpy.common.assertions import require_broadcasts_to
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import op, xp
from graph_builder.numpy.indexing.getitem import Index, integer_arrays, is_mask, parse_index, take_basic
from graph_builder.numpy.indexing.masked_assignment import assigned_where
from graph_builder.numpy.indexing.scatter import (
    MOST_SPLICED,
    broadcast_to_target,
    combined,
    scattered,
    scattered_along,
    without_extra_axes,
)
from graph_builder.numpy.indexing.segments import shaped_as, span_of, spliced, take_from_segments
from graph_builder.numpy.manipulation.rearrange import flip


@dataclass(frozen=True, eq=False)
class IndexedUpdate:
    """What `x.at[index]` gives. Each method returns a new Var, of the shape and dtype of `x`.

    Where an index is repeated, `set` keeps the last value, and the other methods combine them all.

    >>> import graph_builder as gb
    >>> x = gb.GraphBuilder().input("x", np.float32, ("n", 4))
    >>> x.at[:, 0].set(1).at[x < 0].multiply(0.1).shape
    (n, 4)
    """

    array: Var
    index: Any = ...

    def __getitem__(self, index: Any) -> "IndexedUpdate":
        return IndexedUpdate(self.array, index)

    def get(self) -> Var:
        return self.array[self.index]

    def set(self, values: Any) -> Var:
        return self._updated(values, "")

    def add(self, values: Any) -> Var:
        return self._updated(values, "add")

    def subtract(self, values: Any) -> Var:
        return self._updated(values, "subtract")

    def multiply(self, values: Any) -> Var:
        return self._updated(values, "multiply")

    def min(self, values: Any) -> Var:
        return self._updated(values, "minimum")

    def max(self, values: Any) -> Var:
        return self._updated(values, "maximum")

    def _updated(self, values: Any, ufunc: str) -> Var:
        return apply(self.array, "at[...]", (self.array, self.index, values, ufunc))  # type: ignore[no-any-return]


@implements("at")
def at(like: Var, x: Var) -> IndexedUpdate:
    return IndexedUpdate(x)


@implements("at[...]")
def _update_as_jax(like: Var, x: Var, key: Any, values: Any, ufunc: str) -> Var:
    """As in JAX, the values take the array's dtype before they are combined with it."""
    return updated(x, key, as_var(x, values, dtype_of(x)), ufunc)


def updated(x: Var, key: Any, value: Var, ufunc: str = "") -> Var:
    """`x` after `x[key] = value`, or after `np.<ufunc>.at(x, key, value)`."""
    with emitter_of(x).model.assumptions.in_force():
        widened, index = parse_index(x, key)
        sizes(widened)
        value = value if ufunc else value.astype(dtype_of(x))
        part = take_from_segments(widened, index.basic)
        if index.arrays:
            new = _assign_advanced(part, index, value, ufunc)
        else:
            new = broadcast_to_target(combined(part, value, ufunc), part.shape)
        return _assign_basic(widened, index.basic, new).reshape(x.shape)


def _assign_advanced(x: Var, index: Index, value: Var, ufunc: str) -> Var:
    (axis, mask), *others = index.arrays.items()
    if others or not is_mask(mask):
        if ufunc == "subtract" and value.dtype == x.dtype:
            value, ufunc = -value, "add"
        return scattered(x, integer_arrays(x, index), index.adjacent, value, ufunc)
    if not index.adjacent:
        covered, front = range(axis, axis + mask.ndim), range(mask.ndim)
        moved = _assign_advanced(xp.moveaxis(x, covered, front), Index([], {0: mask}, True), value, ufunc)
        return xp.moveaxis(moved, front, covered)
    mask, covered = as_var(x, mask), x.shape[axis : axis + mask.ndim]
    if not same(mask.shape, covered):  # it has that shape when the model runs, unless it is empty
        missing = [(0, maximum(size - own, 0)) for own, size in zip(mask.shape, covered, strict=True)]
        mask = xp.pad(mask, missing).with_shape(covered)
    if ufunc:
        value = combined(x[(*[slice(None)] * axis, mask)], value, ufunc)
    count = value.shape[axis + mask.ndim - x.ndim - 1] if len(sizes(value)) > x.ndim - axis - mask.ndim else 1
    shape = (*x.shape[:axis], count, *x.shape[axis + mask.ndim :])
    value = require_broadcasts_to(without_extra_axes(value, shape), shape, "assignment needs values that fit")
    result = assigned_where(x, axis, mask, value)
    return scattered(x, integer_arrays(x, index), True, value, distinct=True) if result is None else result


def _assign_basic(x: Var, items: list[Any], part: Var) -> Var:
    """`x` after `x[items] = part`, for basic indexing."""
    added = [axis for axis, item in enumerate(i for i in items if i is None or isinstance(i, slice)) if item is None]
    items = [item for item in items if item is not None]
    dropped = [axis for axis, item in enumerate(items) if not isinstance(item, slice)]
    part = op.Squeeze(part, axes=added) if added else part
    part = op.Unsqueeze(part, axes=dropped) if dropped else part
    levels = []
    for axis, item in enumerate(items):
        if not same(span_of(item, x.shape[axis]), (0, x.shape[axis])):
            levels.append((x, axis, item))
            x = _narrowed(x, axis, item)
    for outer, axis, item in reversed(levels):
        shape = shape_with(outer, axis, part.shape[axis])
        part = _replaced(outer, axis, item, part if same(part.shape, shape) else part.with_shape(shape))
    return part


def _narrowed(x: Var, axis: int, item: Any) -> Any:
    """`x` indexed along one axis, without dropping that axis."""
    span = span_of(item, x.shape[axis])
    if span is None and not isinstance(item, slice):
        return op.Gather(x, as_var(x, item)[None], axis=axis)
    return take_from_segments(x, [*[slice(None)] * axis, item if span is None else slice(*span)])


def _replaced(x: Var, axis: int, item: Any, part: Var) -> Var:
    size, front = x.shape[axis], [slice(None)] * axis
    if span := span_of(item, size):
        return spliced(x, axis, span, part)
    if not isinstance(item, slice):
        return scattered_along(x, axis, as_var(x, item)[None], part)
    bounds = [None if each is None else size_list(x, [each])[0] for each in (item.start, item.stop, item.step)]
    if Var not in map(type, bounds) and same(bounds, [None, None, -1]):
        return flip(part, axis)
    if bounds[2] is None or (type(bounds[2]) is int and bounds[2] == 1):  # the slice may be cut short by the axis
        head = take_basic(x, [*front, slice(0 if bounds[0] is None else bounds[0])])
        tail = take_basic(x, [*front, slice(head.shape[axis] + part.shape[axis], None)])
        sides = [each for each in (head, part, tail) if each is part or not at_least(0, each.shape[axis])]
        return shaped_as(x, op.Concat(*sides, axis=axis))
    known = all(isinstance(each, int) for each in (size, *(each for each in bounds if each is not None)))
    start, step = 0 if bounds[0] is None else bounds[0], bounds[2]
    is_periodic = type(start) is int and type(step) is int and 0 <= start < step and bounds[1] is None
    if is_periodic and same(size % step, 0) and not at_least(MOST_SPLICED, size // step):
        return _interleaved(x, axis, start, step, part)
    indices: Any
    if known and at_least(2**16, size):
        indices = np.arange(size)[slice(*bounds)]
    elif Var not in map(type, (start, step)) and at_least(start, 0) and at_least(step, 1):
        indices = op.Range(as_var(x, start), start + step * part.shape[axis], step)
    else:
        indices = op.Range(as_var(x, 0), size, 1)[item]
    if isinstance(indices, Var) and not same(indices.shape, (part.shape[axis],)):
        indices = indices.with_shape([part.shape[axis]])
    return scattered_along(x, axis, indices, part, distinct=True)


def _interleaved(x: Var, axis: int, start: int, step: int, part: Var) -> Var:
    """`x[start::step] = part`, where the step divides the axis: it is one place in each group of `step`."""
    before, count, after = x.shape[:axis], x.shape[axis] // step, x.shape[axis + 1 :]
    groups, new = x.reshape(*before, count, step, *after), part.with_shape((*before, count, *after))
    return spliced(groups, axis + 1, (start, start + 1), op.Unsqueeze(new, axes=[axis + 1])).reshape(x.shape)
