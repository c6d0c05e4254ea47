"""Scatters: assigning through index arrays, with NumPy's treatment of an index that is repeated."""

import math
from typing import Any

import numpy as np

from graph_builder.dims import Dim, Size, at_least, differ, same
from graph_builder.dsl.control import fori_loop
from graph_builder.dsl.var import Var, apply, emitter_of, sizes
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.arguments import along
from graph_builder.numpy.common.lookup_tables import lookup
from graph_builder.numpy.common.producers import operands, producer
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import op, xp
from graph_builder.numpy.indexing.getitem import Indices, common_shape
from graph_builder.numpy.indexing.segments import shaped_as, span_of, spliced
from graph_builder.numpy.manipulation.shapes import broadcast_to, moveaxis

# By ufunc, the reduction of ScatterElements and the opset that brought it.
_REDUCTIONS = {"add": ("add", 16), "multiply": ("mul", 16), "maximum": ("max", 18), "minimum": ("min", 18)}
MOST_SPLICED = 4  # up to so many constant indices are written as slices
_LONGEST_REORDERED = 4096  # up to this axis size, a scatter at constant indices is a Concat and a Gather


def broadcast_to_target(value: Var, shape: Any) -> Var:
    """A value broadcast to the shape of the target that it is assigned to. Extra leading axes of size 1 are dropped."""
    return broadcast_to(value, without_extra_axes(value, shape), shape)


def without_extra_axes(value: Var, shape: Any) -> Var:
    surplus = range(len(sizes(value)) - len(shape))
    targets = [*[1] * len(surplus), *shape][::-1]
    if any(differ(size, 1) and differ(size, target) for size, target in zip(value.shape[::-1], targets, strict=False)):
        raise ShapeError(f"a value of shape {list(value.shape)} cannot be assigned to places of shape {list(shape)}.")
    return op.Squeeze(value, axes=list(surplus)) if surplus else value


def combined(old: Var, value: Var, ufunc: str) -> Var:
    """The updated elements: `value`, or with a ufunc, `ufunc(old, value)`. A unary ufunc ignores `value`."""
    if not ufunc:
        return value
    result: Var = apply(old, ufunc, (old, value)[: getattr(np, ufunc).nin])
    return result.astype(old.dtype)


def scattered(
    x: Var, arrays: dict[int, Any], adjacent: bool, value: Var, ufunc: str = "", distinct: bool = False
) -> Var:
    """`x` with `value` at the indexed positions, or combined with them by a ufunc. `distinct` promises no repeats."""
    axes, picked = list(arrays), common_shape(arrays)
    first = axes[0] if adjacent else 0
    together = list(range(first, first + len(axes)))
    moved = moveaxis(x, x, axes, together)
    before, indexed, after = moved.shape[:first], moved.shape[first : together[-1] + 1], moved.shape[together[-1] + 1 :]
    count = math.prod(picked)
    distinct = distinct or any(same(each.size, count) and _are_distinct(each) for each in arrays.values())
    indices = _linearized(x, list(arrays.values()), indexed)
    values = broadcast_to_target(value, (*before, *picked, *after)).reshape(*before, count, *after)
    flat = moved.reshape(*before, math.prod(indexed), *after)
    flat = scattered_along(flat, first, indices.reshape(-1), values, ufunc, distinct)
    return shaped_as(x, moveaxis(x, flat.reshape(moved.shape), together, axes))


def _are_distinct(indices: Indices) -> bool:
    """Whether no two indices can alias, as proved by their values or by their producer."""
    if at_least(1, indices.size):
        return True
    known = indices.constant if isinstance(indices, Var) else indices
    if known is not None:
        return bool((known.min() >= 0 or known.max() < 0) and len(np.unique(known)) == known.size)
    assert isinstance(indices, Var)
    if node := producer(indices, "Range"):
        start, _, step = (each.value.content for each in operands(indices, node))
        return all(each and isinstance(each[0], (int, Dim)) and at_least(each[0], 0) for each in (start, step))
    if node := producer(indices, "Gather"):  # the one row of what NonZero finds in a vector
        found, row = operands(indices, node)
        return bool(
            producer(found, "NonZero") and same(found.shape[0], 1) and row.shape == () and not node.attrs.get("axis")
        )
    if node := producer(indices, "Slice") or producer(indices, "Unsqueeze") or producer(indices, "Reshape"):
        source = operands(indices, node)[0]
        return source.shape is not None and _are_distinct(source)
    return indices.ndim == 1 and (node := producer(indices, "TopK")) is not None and indices.value is node.outputs[1]


def _linearized(x: Var, arrays: list[Any], lengths: Any) -> Any:
    """The indices into several axes, as one index into those axes merged."""
    if len(arrays) == 1:
        return arrays[0]
    if all(isinstance(each, np.ndarray) for each in arrays) and all(isinstance(length, int) for length in lengths):
        return np.ravel_multi_index(arrays, lengths, mode="wrap") if all(lengths) else sum(arrays)
    # Looking an offset up counts a negative index from the end, and fails for one that is out of range.
    offsets = [
        op.Range(as_var(x, 0), length, 1) * math.prod(lengths[axis + 1 :]) for axis, length in enumerate(lengths)
    ]
    first, *others = (op.Gather(table, each) for table, each in zip(offsets, arrays, strict=True))
    return sum(others, first)


def scattered_along(x: Var, axis: int, indices: Any, values: Var, ufunc: str = "", distinct: bool = False) -> Var:
    """`scattered` for one vector of indices. `values` has the shape of `x`, except for the vector's size at `axis`."""
    size, front = x.shape[axis], [slice(None)] * axis
    if isinstance(indices, np.ndarray) and not ufunc:
        spans = [span_of(index, size) for index in indices[: MOST_SPLICED + 1]]
        if len(spans) <= MOST_SPLICED and None not in spans:
            for at, span in enumerate(filter(None, spans)):
                x = spliced(x, axis, span, values[(*front, slice(at, at + 1))] if len(spans) > 1 else values)
            return x
        if isinstance(size, int) and size <= _LONGEST_REORDERED:
            order = np.arange(size)
            order[indices] = size + np.arange(len(indices))
            return op.Gather(op.Concat(x, values, axis=axis), order, axis=axis)
    indices = as_var(x, indices)
    if not ufunc and not distinct and not at_least(1, indices.shape[0]):
        joined, sources = op.Concat(x, values, axis=axis), _last_writes(indices, 0, size)
        return lookup(joined, sources) if x.ndim == 1 else op.Gather(joined, sources, axis=axis)
    if not ufunc and axis == 0:  # it copies whole rows
        return op.ScatterND(x, indices[:, None], values)
    if ufunc and not _can_reduce(x, values, ufunc):
        return _scatter_loop(x, axis, indices, values, ufunc)
    positions = indices[(slice(None), *[None] * (x.ndim - axis - 1))]
    return scattered_elements(x, axis, broadcast_to(x, positions, values.shape), values, ufunc)


def assigned_along(x: Var, axis: int, positions: Var, values: Var) -> Var:
    """`np.put_along_axis`, for positions and values that have the shape of `x` but for one axis."""
    if at_least(1, positions.shape[axis]):
        return scattered_elements(x, axis, positions, values)
    return op.GatherElements(op.Concat(x, values, axis=axis), _last_writes(positions, axis, x.shape[axis]), axis=axis)


def _last_writes(positions: Var, axis: int, size: Size) -> Var:
    """For each of `size` elements, its own index, or `size` plus the index of the last write to it.

    Without a reduction, ONNX forbids a scatter to write one element twice.
    """
    before, count, after = positions.shape[:axis], positions.shape[axis], positions.shape[axis + 1 :]

    def iota(start: Size, length: Size) -> Var:
        line = op.Range(as_var(positions, start), start + length, 1).with_shape([length])
        return broadcast_to(positions, line[(..., *[None] * len(after))], (*before, length, *after))

    if emitter_of(positions).opset >= _REDUCTIONS["maximum"][1]:
        return op.ScatterElements(iota(0, size), positions, iota(size, count), axis=axis, reduction="max")
    # A stable sort puts the last write to an element last. Each earlier one is redirected to its own scratch element.
    positions = op.GatherElements(iota(0, size), positions, axis=axis)  # wraps negative indices, and checks bounds
    order = positions.argsort(axis)
    ordered = op.GatherElements(positions, order, axis=axis)
    following = op.Concat(ordered, iota(size, 1), axis=axis)[along(axis, slice(1, None))].with_shape(positions.shape)
    targets = op.Where(ordered == following, iota(size, count), ordered)
    table = op.ScatterElements(iota(0, size + count), targets, order + size, axis=axis)
    return table[along(axis, slice(size))].with_shape((*before, size, *after))


def _can_reduce(x: Var, values: Var, ufunc: str) -> bool:
    return ufunc in _REDUCTIONS and emitter_of(x).opset >= _REDUCTIONS[ufunc][1] and values.dtype == x.dtype


def scattered_elements(x: Var, axis: int, positions: Var, values: Var, ufunc: str = "") -> Var:
    """Without a ufunc, the positions must be distinct."""
    if not ufunc:
        return op.ScatterElements(x, positions, values, axis=axis)
    if x.dtype.name in ("bool", "float16", "bfloat16"):  # onnxruntime lacks reductions of these
        wide = np.int32 if x.dtype == bool else np.float32
        return scattered_elements(x.astype(wide), axis, positions, values.astype(wide), ufunc).astype(x.dtype)
    result = op.ScatterElements(x, positions, values, axis=axis, reduction=_REDUCTIONS[ufunc][0])
    if ufunc in ("maximum", "minimum") and x.dtype.kind == "f":  # the runtime skips a NaN, and NumPy keeps it
        result = select(xp.isnan(x), x, result)
        return scattered_elements(result, axis, positions, select(xp.isnan(values), values, 0), "add")
    return result


def _scatter_loop(x: Var, axis: int, indices: Var, values: Var, ufunc: str) -> Var:
    """The fallback where ScatterElements has no such reduction: a loop over the indices."""

    def step(at: Var, current: Var) -> Any:
        index = indices[at[None]]
        new = combined(current.take(index, axis), values.take(at[None], axis), ufunc)
        return shaped_as(x, scattered_along(current, axis, index, new))

    return shaped_as(x, fori_loop(0, indices.shape[0], step, x))
