"""NumPy's indexing. Slices become one Slice, new axes one Unsqueeze, and indices a Gather or a GatherND."""

import operator
from typing import Any

import numpy as np

from graph_builder.dims import Dim, at_least, differ
from graph_builder.dsl.arranging import moveaxis, size_list
from graph_builder.dsl.namespaces import op
from graph_builder.dsl.promotion import lift
from graph_builder.dsl.var import Var, dtype_of, implements, sizes
from graph_builder.errors import DTypeError, OutOfRangeError, ShapeError, UnsupportedError
from graph_builder.infer.call import broadcast_shapes, normalize_axis
from graph_builder.infer.indexing import FAR

_END = np.iinfo(np.int64).max


@implements("getitem")
def getitem(x: Var, key: Any) -> Any:
    items = [_as_index(x, item) for item in (key if isinstance(key, tuple) else (key,))]
    picking = [position for position, item in enumerate(items) if _picks(item)]
    adjacent = not picking or picking[-1] - picking[0] + 1 == len(picking)
    items = _one_per_axis(x, items)
    x = _slice(
        x, {axis: item for axis, item in enumerate(i for i in items if i is not None) if isinstance(item, slice)}
    )
    if new_axes := [axis for axis, item in enumerate(items) if item is None]:
        x = op.Unsqueeze(x, axes=new_axes)
    picks = {axis: item for axis, item in enumerate(items) if _picks(item)}
    arrays = {axis: item for axis, item in picks.items() if getattr(item, "ndim", 0) != 0}
    for axis in sorted(picks.keys() - arrays.keys(), reverse=True):
        x = _gather(x, picks[axis], axis)
    if not arrays:
        return x
    axes = [axis - sum(other < axis for other in picks.keys() - arrays.keys()) for axis in arrays]
    rest = len(sizes(x)) - len(axes)
    if len(axes) == 1:
        x, place = _gather(x, *arrays.values(), axes[0]), axes[0]
    else:
        x, place = _gather_many(x, axes, list(arrays.values())), 0
    # The picked axes stay where they were if the indices stand together, and else go to the front.
    picked, target = range(len(sizes(x)) - rest), axes[0] if adjacent else 0
    return moveaxis(x, x, [place + axis for axis in picked], [target + axis for axis in picked])


def _picks(item: Any) -> bool:
    return item is not None and item is not ... and not isinstance(item, slice)


def _as_index(x: Var, item: Any) -> Any:
    if not _picks(item) or isinstance(item, Dim) or type(item) is int:
        return item
    if isinstance(item, (list, tuple)) and not {Var, Dim}.isdisjoint(map(type, item)):
        item = lift(x, item)
    index = (
        item
        if isinstance(item, Var)
        else np.asarray(item, None if np.size(item) or hasattr(item, "dtype") else np.int64)
    )
    kind = (dtype_of(index) if isinstance(index, Var) else index.dtype).kind
    if kind not in "biu":
        raise DTypeError(
            f"an index is an integer, a slice, None, ..., or an array of integers or booleans, not {item!r:.60}."
        )
    if kind == "b" and index.ndim == 0:
        raise UnsupportedError("a single boolean as an index is not supported on a Var. Use gb.cond.")
    return index if kind == "b" else index.astype(np.int64)


def _is_mask(item: Any) -> bool:
    return isinstance(item, (Var, np.ndarray)) and item.dtype == bool


def _one_per_axis(x: Var, items: list[Any]) -> list[Any]:
    """The items with the ellipsis spelled out, and each mask turned into the indices of what it selects."""
    dots = sum(item is ... for item in items)
    used = sum(len(sizes(item)) if _is_mask(item) else item is not None for item in items) - dots
    if dots > 1:
        raise OutOfRangeError("an index can have only one ellipsis.")
    if x.shape is not None and used > x.ndim:
        raise OutOfRangeError(f"{x._label()} has {x.ndim} axes, and {used} are indexed.")
    spelled: list[Any] = []
    for item in items:
        if item is ...:
            spelled += [slice(None)] * (len(sizes(x)) - used)
        elif _is_mask(item):
            axis = sum(each is not None for each in spelled)
            if any(differ(a, b) for a, b in zip(item.shape, sizes(x)[axis:], strict=False)):
                raise OutOfRangeError(f"a mask of shape {list(item.shape)} does not fit {x._label()} at axis {axis}.")
            spelled += item.nonzero()
        else:
            spelled.append(item)
    return spelled


def _slice(x: Var, slices: dict[int, slice]) -> Any:
    rows = []
    for axis, item in slices.items():
        start, stop, step = (
            None if bound is None else size_list([bound])[0] for bound in (item.start, item.stop, item.step)
        )
        step = 1 if step is None else step
        if isinstance(step, Var) or not (at_least(step, 0) or at_least(0, step)):
            if start is None or stop is None:
                raise UnsupportedError("a slice whose step has an unknown sign needs both its start and its stop.")
            rows.append((start, stop, axis, step))
        elif at_least(step, 0):
            if (stop is None and not isinstance(start, Var) and start in (None, 0)) and step == 1:
                continue
            rows.append((0 if start is None else _clamped(start), _END if stop is None else _clamped(stop), axis, step))
        elif start is None or (not isinstance(start, Var) and at_least(start, -1)):
            rows.append(
                (
                    -1 if start is None else _clamped(start),
                    -_END if stop is None else _clamped(stop, FAR - 1),
                    axis,
                    step,
                )
            )
        else:  # from before the first element, ONNX would go back from that element, and NumPy finds nothing
            x = op.Slice(x, [-1], [-_END], [axis], [-1])
            rows.append((_clamped(-1 - start), _END if stop is None else _clamped(-1 - stop), axis, -step))
    if not rows:
        return x
    starts, stops, axes, steps = (
        [item.astype(np.int64) if isinstance(item, Var) else item for item in column]
        for column in zip(*rows, strict=True)
    )
    return op.Slice(x, starts, stops, axes, None if all(type(step) is int and step == 1 for step in steps) else steps)


def _clamped(bound: Any, highest: int = _END) -> Any:
    return max(-_END, min(bound, highest)) if isinstance(bound, int) else bound


def _check_range(x: Var, index: Any, axis: int) -> None:
    size = None if x.shape is None else x.shape[axis]
    if (
        isinstance(index, np.ndarray)
        and index.size
        and isinstance(size, int)
        and not -size <= index.min() <= index.max() < size
    ):
        worst = index.max() if index.max() >= size else index.min()
        raise OutOfRangeError(f"the index {worst} is out of range for axis {axis} of {x._label()}.")


def _gather(x: Var, index: Any, axis: int) -> Any:
    _check_range(x, index, axis)
    return op.Gather(x, index, axis=axis)


def _gather_many(x: Var, axes: list[int], indices: list[Any]) -> Any:
    """Picks along several axes at once, as one Gather on the flattened axes. The picked axes come first."""
    try:
        broadcast_shapes(*(sizes(index) for index in indices))
    except ShapeError as error:
        raise OutOfRangeError(f"the index arrays do not fit together: {error}") from None
    flat: Any = None
    for axis, index in zip(axes, indices, strict=True):
        _check_range(x, index, axis)
        size = x.shape[axis]
        if isinstance(index, Var) or (index < 0).any():
            index = lift(x, index)
            index = index + (index < 0).astype(np.int64) * size
        flat = lift(x, index) if flat is None else flat * size + index
    front = moveaxis(x, x, axes, list(range(len(axes))))
    return op.Gather(
        front.reshape(np.prod(front.shape[: len(axes)], dtype=object), *front.shape[len(axes) :]), flat, axis=0
    )


@implements("nonzero")
def nonzero(first: Var, a: Var) -> tuple[Var, ...]:
    found = op.NonZero(a.astype(bool))
    return tuple(found[axis] for axis in range(len(sizes(a))))


@implements("take")
def take(first: Var, a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    x = lift(first, a) if axis is not None else lift(first, a).ravel()
    axis = normalize_axis(operator.index(axis or 0), len(sizes(x)))
    index = _as_index(x, indices.astype(np.int64) if _is_mask(indices) else indices)
    if mode != "raise":
        index = lift(x, index) % x.shape[axis] if mode == "wrap" else lift(x, index).clip(0, x.shape[axis] - 1)
    return _gather(x, index, axis)


@implements("take_along_axis")
def take_along_axis(first: Var, arr: Any, indices: Any, axis: int | None = -1) -> Any:
    x = lift(first, arr) if axis is not None else lift(first, arr).ravel()
    axis = normalize_axis(axis or 0, len(sizes(x)))
    _check_range(x, indices, axis)
    index = lift(first, _as_index(x, indices))
    if len(sizes(index)) != x.ndim:
        raise ShapeError(f"the indices must have {x.ndim} axes, as {x._label()} has, not {index.ndim}.")
    others = broadcast_shapes(*([1 if i == axis else size for i, size in enumerate(each.shape)] for each in (x, index)))
    x, index = (
        each
        if all(i == axis or a == b for i, (a, b) in enumerate(zip(each.shape, others, strict=True)))
        else op.Expand(each, others)
        for each in (x, index)
    )
    return op.GatherElements(x, index, axis=axis)
