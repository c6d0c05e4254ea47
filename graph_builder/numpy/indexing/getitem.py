"""`x[key]`. Slices become one Slice, new axes one Unsqueeze, and indices a Gather or a GatherND."""

from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias, TypeGuard, cast

import numpy as np
from numpy.typing import NDArray

from graph_builder.dims import Dim, Size, at_least, differ, known_in, minimum, same
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, dtype_of, emitter_of, readable, sizes
from graph_builder.emit.literals import as_array
from graph_builder.errors import DTypeError, OutOfRangeError, ShapeError, UnsupportedError
from graph_builder.numpy.common.arguments import size_list
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.promotion import as_var, contains_symbolic
from graph_builder.numpy.common.static_types import Count, op
from graph_builder.numpy.indexing.stride_tricks import sliced_windows
from graph_builder.numpy.manipulation.shapes import END, broadcast_arrays, moveaxis
from graph_builder.ops.axes import broadcast_shapes
from graph_builder.ops.standard.tensor.slices import FAR

Indices: TypeAlias = Var | NDArray[Any]  # integers or a mask
Item: TypeAlias = int | Dim | slice | EllipsisType | Indices | None  # one part of a key


class _IndexTypeError(DTypeError, IndexError):
    """NumPy raises IndexError for an index of the wrong type."""


class Index(NamedTuple):
    """A parsed key: basic indexing is applied first, and then advanced indexing to its result."""

    basic: list[Item]  # a slice or a single index for each of the first axes, and None for each new axis
    arrays: dict[int, Indices]  # integer arrays and masks, by the first axis that each covers
    adjacent: bool  # whether the advanced indices are adjacent; if not, their axes go to the front of the result


@implements("getitem")
def getitem(like: Var, x: Var, key: object) -> Var:
    items = _items(x, key)
    dots = [position for position, item in enumerate(items) if item is ...]
    if x.shape is None and dots and not any(map(_is_array, items)):
        front, back = items[: dots[0]], items[dots[0] + 1 :]
        return take_basic(take_basic(x, front), back, from_end=True)
    x, index = _parsed(x, items)
    return take_arrays(take_basic(x, index.basic), index)


def parse_index(x: Var, key: object) -> tuple[Var, Index]:
    """`x`, with a new axis for each single boolean in the key, and the index into that."""
    return _parsed(x, _items(x, key))


def _items(x: Var, key: object) -> list[Item]:
    items = [as_index(x, item) for item in (key if isinstance(key, tuple) else (key,))]
    if sum(item is ... for item in items) > 1:
        raise OutOfRangeError("an index can have only one ellipsis.")
    return items


def _parsed(x: Var, items: list[Item]) -> tuple[Var, Index]:
    advanced = [position for position, item in enumerate(items) if _is_scalar_or_array(item)]
    used = sum(_axes_covered(item) for item in items)
    if x.shape is not None and used > x.ndim:
        raise OutOfRangeError(f"too many indices: there are {x.ndim} axes, and {used} are indexed.")
    rest = len(sizes(x)) - used if any(item is ... for item in items) else 0
    index = Index([], {}, not advanced or advanced[-1] - advanced[0] + 1 == len(advanced))
    for item in items:
        axis = sum(each is not None for each in index.basic)
        if is_mask(item) and item.ndim == 0:
            x, item = op.Unsqueeze(x, axes=[axis]), item[None]
        if is_mask(item):
            x = _masked_by(x, item, axis)
        if _is_array(item):
            index.arrays[sum(not _is_scalar_or_array(each) for each in index.basic)] = item
            index.basic.extend([slice(None)] * (item.ndim if is_mask(item) else 1))
        else:
            index.basic.extend([slice(None)] * rest if item is ... else [item])
    return x, index


def _axes_covered(item: Item) -> int:
    if is_mask(item):
        return len(sizes(item)) if isinstance(item, Var) else item.ndim
    return int(item is not None and item is not ...)


def take_basic(x: Var, items: list[Item], from_end: bool = False) -> Var:
    """Basic indexing (slices, new axes and scalar indices) of the first axes, or with `from_end` of the last."""

    def numbered(items: list[Item]) -> list[tuple[int, Item]]:
        return list(enumerate(items, -len(items) if from_end else 0))

    if not from_end and picks_a_row(items):
        return take_basic(op.Gather(x, items[0], axis=0), items[1:])
    present = numbered([item for item in items if item is not None])
    x = _slice(x, {axis: item for axis, item in present if isinstance(item, slice)})
    for axis, item in present if from_end else reversed(present):
        x = op.Gather(x, item, axis=axis) if _is_scalar_or_array(item) else x
    new_axes = [
        axis for axis, item in numbered([item for item in items if not _is_scalar_or_array(item)]) if item is None
    ]
    return op.Unsqueeze(x, axes=new_axes) if new_axes else x


def picks_a_row(items: list[Item]) -> bool:
    """Whether to index the first axis first. A computed index is often a loop's, whose step must not read all rows."""
    return len(items) > 1 and _is_scalar_or_array(items[0]) and any(isinstance(item, (Var, Dim)) for item in items)


def take_arrays(x: Var, index: Index) -> Var:
    if not index.arrays:
        return x
    if list(index.arrays) == [0] and is_mask(mask := index.arrays[0]) and mask.ndim > 1:
        return op.GatherND(x, true_indices(as_var(x, mask)).T)
    arrays = integer_arrays(x, index)
    axes = list(arrays)
    if len(axes) == 1 and index.adjacent:
        return op.Gather(x, arrays[axes[0]], axis=axes[0])
    picked = range(len(common_shape(arrays)))
    known = not any(isinstance(each, Var) for each in arrays.values())
    indices = np.broadcast_arrays(*arrays.values()) if known else broadcast_arrays(x, *arrays.values())
    x = op.GatherND(moveaxis(x, x, axes, range(len(axes))), np.stack(indices, -1))
    return moveaxis(x, x, picked, [axes[0] + axis for axis in picked]) if index.adjacent else x


def integer_arrays(x: Var, index: Index) -> dict[int, Indices]:
    """One array of integers for each axis with an advanced index. A mask gives the indices of what it selects."""
    arrays: dict[int, Indices] = {}
    for axis, item in index.arrays.items():
        arrays.update(enumerate(item.nonzero() if is_mask(item) else [item], axis))
    for axis, item in arrays.items():
        check_range(x, item, axis)
    return arrays


def common_shape(arrays: dict[int, Any]) -> list[Size]:
    try:
        return cast(list[Size], broadcast_shapes(*map(sizes, arrays.values())))  # no size given is unknown
    except ShapeError as error:
        raise OutOfRangeError(f"the index arrays do not fit together: {error}") from None


def true_indices(mask: Var) -> Var:
    """The mask's NonZero. An existing node is reused, so that `x[mask]` and `y[mask]` share one symbolic size."""
    emitter = emitter_of(mask)
    for node, _ in readable(emitter, mask).uses:
        if (node.domain, node.op_type) == ("", "NonZero") and emitter.cursor.follows(node.outputs[0]):
            return Var(emitter, node.outputs[0])
    return op.NonZero(mask)


def _is_array(item: object) -> TypeGuard[Indices]:
    return isinstance(item, (Var, np.ndarray)) and item.ndim != 0


def _is_scalar_or_array(item: object) -> bool:
    return item is not None and item is not ... and not isinstance(item, slice)


def as_index(x: Var, item: object) -> Item:
    if item is None or isinstance(item, (EllipsisType, slice, Dim)) or type(item) is int:
        return item
    if contains_symbolic(item):
        item = as_var(x, item)
    index: Indices = as_var(x, item) if isinstance(item, Var) else as_array(item)
    if isinstance(item, (list, tuple)) and same(index.size, 0):
        return index.astype(np.int64)
    kind = (dtype_of(index) if isinstance(index, Var) else index.dtype).kind
    if kind not in "biu":
        raise _IndexTypeError(
            f"an index is an integer, a slice, None, ..., or an array of integers or booleans, not {item!r:.60}."
        )
    return index if kind == "b" else index.astype(np.int64)


def is_mask(item: object) -> TypeGuard[Indices]:
    return isinstance(item, (Var, np.ndarray)) and item.dtype == bool


def _masked_by(x: Var, mask: Indices, axis: int) -> Var:
    """`x`, guarded by a check of the mask's shape. Guarding the mask would keep its uses from sharing a NonZero."""
    covered = mask.shape if x.shape is None else x.shape[axis : axis + mask.ndim]
    # As in NumPy, an axis of the mask that is empty fits any.
    wanted = [
        size if same(own, size) else size * minimum(own, 1) for own, size in zip(mask.shape, covered, strict=False)
    ]
    if len(covered) < mask.ndim or any(map(differ, mask.shape, wanted)):
        raise OutOfRangeError(f"a mask of shape {list(mask.shape)} does not fit from axis {axis} on.")
    return require_equal(x, mask.shape, wanted, "indexing needs a mask of the same length")


def _slice(x: Var, slices: dict[int, slice]) -> Var:
    rows = []
    x, slices = sliced_windows(x, slices) if x.shape is not None and slices else (x, slices)
    for axis, item in slices.items():
        start, stop, step = (None if b is None else size_list(x, [b])[0] for b in (item.start, item.stop, item.step))
        step = 1 if step is None else step
        if isinstance(step, Var) or not (at_least(step, 0) or at_least(0, step)):
            if start is None or stop is None:
                raise UnsupportedError("a slice whose step has an unknown sign needs both its start and its stop.")
            rows.append((start, stop, axis, step))
        elif at_least(step, 0):
            if stop is not None or not same(step, 1) or isinstance(start, Var) or not known_in(start, (None, 0)):
                rows.append((_bound(start, 0), _bound(stop, END), axis, _bound(step)))
        elif start is None or (not isinstance(start, Var) and at_least(start, -1)):
            rows.append((_bound(start, -1), _bound(stop, -END, FAR - 1), axis, _bound(step)))
        else:  # reverse first: ONNX clamps a start before the first element to it, where NumPy gives an empty slice
            x = op.Slice(x, [-1], [-END], [axis], [-1])
            rows.append((_bound(-1 - start), END if stop is None else _bound(-1 - stop), axis, _bound(-step)))
    if not rows:
        return x
    starts, stops, axes, steps = map(list, zip(*rows, strict=True))
    return op.Slice(x, starts, stops, axes, None if all(type(step) is int and step == 1 for step in steps) else steps)


def _bound(given: Count | None, default: int = 0, highest: int = END) -> Count:
    return max(-END, min(given, highest)) if isinstance(given, int) else default if given is None else given


def check_range(x: Var, index: object, axis: int) -> None:
    size = None if x.shape is None else x.shape[axis]
    if (
        isinstance(index, np.ndarray)
        and index.size
        and isinstance(size, int)
        and not -size <= index.min() <= index.max() < size
    ):
        worst = index.max() if index.max() >= size else index.min()
        raise OutOfRangeError(f"the index {worst} is out of range for axis {axis}, whose size is {size}.")
