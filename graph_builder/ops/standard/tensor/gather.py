"""Gather, GatherElements and GatherND."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from graph_builder.dims import Size, at_least, same
from graph_builder.errors import OutOfRangeError
from graph_builder.ops.axes import Sizes, same_size
from graph_builder.ops.call import Call, Content, Fact, UnknownError
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import axis_from_the_front, known, new_at, put, size_along
from graph_builder.ops.registry import (
    BatchAxis,
    Layout,
    Results,
    Trait,
    batch_axes_of,
    batching_of,
    computes,
    declare,
    gradient_of,
    infers,
    layout_of,
    weights_of,
)
from graph_builder.ops.scatter_add import add_along, added_slices, from_zero, is_sparse, offsets_along
from graph_builder.ops.tensor_ops import flat, framed, iota, move_axis, only_where, replaced, spread
from graph_builder.ops.trait_rules import batch_axes_at
from graph_builder.ops.transform_calls import Backward, Batch, Gradients
from graph_builder.types import Array

declare(Trait.MOVES, "Gather", "GatherElements", "GatherND")
declare(Trait.VIEWS, "Gather")
new_at(11, "Gather")(axis_from_the_front)


def _check_indices(indices: Content | None, size: Size, axis: int) -> None:
    for index in indices or ():
        if index is not None and (at_least(index, size) or at_least(-size - 1, index)):
            raise OutOfRangeError(f"the index {index} is out of range for axis {axis}, whose size is {size}.")


def check_coordinates(call: Call, sizes: Sizes, first_axis: int) -> None:
    for offset, size in enumerate(sizes):
        _check_indices((call.content(1) or ())[offset :: len(sizes)], size, first_axis + offset)


@infers("Gather")
def gather(call: Call) -> Fact:
    shape = call.ranked(0, 1, math.inf)
    axis, data, indices = call.axis(len(shape)), call.array(0), call.array(1)
    _check_indices(call.content(1), shape[axis], axis)
    picked = None
    if data is not None and indices is not None and all(isinstance(index, int) for index in indices.flat):
        picked = np.take(data, indices.astype(np.int64).ravel(), axis)
    return call.result((*shape[:axis], *call.shape(1), *shape[axis + 1 :]), picked)


@computes("Gather")
def gather_kernel(call: Call, x: Array, indices: Array) -> Array:
    return x.take(indices, call.attr("axis"))


@new_at(11, "Gather")
def indices_from_the_front(call: Call) -> None:
    """Computed indices stay as they are. Runtimes take negative ones at any opset, and most are never negative."""
    if min(known(call, "indices") or [0]) < 0:
        indices, size = np.array(call.get("indices")), size_along(call.input(), call.attr("axis"))
        if isinstance(number := (size.value.content or (None,))[0], int):
            put(call, "indices", indices % number)
        else:
            put(call, "indices", size * (indices < 0).astype(np.int64) + indices)


@gradient_of("Gather")
def gather_gradient(call: Backward, dy: Operand) -> Gradients:
    op, shape, indices = call.op, call.shape(), call.input(1)
    axis, (index, *_) = call.axis(len(shape)), call.content(1) or (None,)
    if same(math.prod(indices.shape), 1) and not is_sparse(call, 1, shape[axis]):
        slab = dy.reshape(*replaced(shape, axis, 1))
        if isinstance(index, int):
            return framed(slab, [index + shape[axis] * (index < 0), *[0] * (len(shape) - axis - 1)], shape[axis:])
        return only_where(
            op.Equal(iota(op, shape[axis], axis, len(shape)), from_zero(indices.reshape(), shape[axis])), slab
        )
    updates = dy.reshape(math.prod(shape[:axis]), math.prod(indices.shape), math.prod(shape[axis + 1 :]))
    return added_slices(call, shape[axis], flat(indices), updates)


@batching_of("Gather")
def batched_gather(call: Batch) -> Results:
    op, shape = call.op, call.shape()
    axis = call.axis(len(shape))
    if not call.is_batched(1):
        return op.Gather(call.rows(), call.input(1), axis=axis + 1)
    if not call.is_batched(0):
        return move_axis(op.Gather(call.input(), call.rows(1), axis=axis), axis, 0)
    table = move_axis(call.rows(), 0, axis).reshape(*replaced(shape, axis, call.size * shape[axis]))
    offsets = iota(op, call.size, 0, len(call.shape(1)) + 1) * shape[axis]
    return move_axis(op.Gather(table, from_zero(call.rows(1), shape[axis]) + offsets, axis=axis), axis, 0)


@batch_axes_of("Gather")
def gathered_axes(call: Call) -> Iterator[BatchAxis]:
    rank, count = len(call.shape()), len(call.shape(1))
    axis = call.axis(rank)
    yield from (BatchAxis([each], [each + (count - 1) * (each > axis)]) for each in range(rank) if each != axis)
    yield from (BatchAxis([None, each], [axis + each]) for each in range(count))


@layout_of("Gather")
def gather_layout(call: Call) -> Layout | None:
    axis, rank = call.axis(len(call.shape())), len(call.shape(1))
    return Layout(axis_arguments={"axis": axis}, dropped=frozenset(() if rank else [axis])) if rank <= 1 else None


@weights_of("Gather")
def table_weights(call: Call) -> dict[int, int]:
    return {0: call.attr("axis")}


@infers("GatherElements")
def gather_elements(call: Call) -> Fact:
    shape, indices = call.shape(), call.shape(1)
    same_size([len(shape), len(indices)], "the ranks of data and indices")
    axis = call.axis(len(shape))
    _check_indices(call.content(1), shape[axis], axis)
    return call.result(indices)


@computes("GatherElements")
def gather_elements_kernel(call: Call, x: Array, indices: Array) -> Array:
    key: list[Array] = list(np.indices(indices.shape, sparse=True))
    key[call.attr("axis")] = indices
    return x[tuple(key)]


@gradient_of("GatherElements")
def gather_elements_gradient(call: Backward, dy: Operand) -> Gradients:
    shape, axis, count = call.shape(), call.axis(dy.ndim), math.prod(dy.shape)
    if is_sparse(call, count, math.prod(shape)):
        offsets = flat(offsets_along(shape, call.input(1), axis))
        return added_slices(call, math.prod(shape), offsets, dy.reshape(1, count, 1))
    return add_along(call, shape, call.input(1), dy, axis)


def batched_elements(call: Batch) -> Results:
    return call.again(*map(call.rows, range(len(call.inputs))), axis=call.moved())


@batching_of("GatherElements")
def batched_gather_elements(call: Batch) -> Results:
    if call.is_batched(0):
        return batched_elements(call)
    return gather_stacked(call.input(), call.rows(1), call.axis(len(call.shape(1))))


def gather_stacked(x: Operand, indices: Operand, axis: int) -> Operand:
    """GatherElements for each entry along the first axis of the indices, without a copy of x for each."""
    count, *shape = indices.shape
    merged = move_axis(indices, 0, axis).reshape(*replaced(shape, axis, count * shape[axis]))
    picked = x.op.GatherElements(x, merged, axis=axis)
    return move_axis(picked.reshape(*replaced(shape, axis, count, shape[axis])), axis, 0)


def whole_axes(call: Call) -> Iterator[BatchAxis]:
    shape, indices = call.shape(), call.shape(1)
    axes = (axis for axis in range(len(shape)) if axis != call.axis(len(shape)) and same(shape[axis], indices[axis]))
    return batch_axes_at(call, axes, len(call.inputs))


@batch_axes_of("GatherElements")
def gathered_element_axes(call: Call) -> Iterator[BatchAxis]:
    axis = call.axis(len(call.shape()))
    yield from (*whole_axes(call), BatchAxis([None, axis], [axis]))


@infers("GatherND")
def gather_nd(call: Call) -> Fact:
    shape, indices, batch = call.ranked(0, 1, math.inf), call.ranked(1, 1, math.inf), call.attr("batch_dims", 0)
    depth = indices[-1]
    if not isinstance(depth, int):
        return call.result(None)
    if depth + batch > len(shape):
        raise OutOfRangeError(f"indices address {depth + batch} axes, and data has {len(shape)}.")
    check_coordinates(call, shape[batch : batch + depth], batch)
    return call.result((*indices[:-1], *shape[batch + depth :]))


@computes("GatherND")
def gather_nd_kernel(call: Call, x: Array, indices: Array) -> Array | None:
    return None if call.attr("batch_dims") else x[tuple(np.moveaxis(indices, -1, 0))]


def _depth(call: Call) -> int:
    """The number of axes that one index addresses."""
    depth = call.shape(1)[-1]
    if not isinstance(depth, int):
        raise UnknownError
    return depth


@gradient_of("GatherND")
def gather_nd_gradient(call: Backward, dy: Operand) -> Gradients:
    op, shape, indices, batch = call.op, call.shape(), call.input(1), call.attr("batch_dims", 0)
    end = batch + _depth(call)
    rows = iota(op, math.prod(shape[:batch])).reshape(*shape[:batch], *[1] * (indices.ndim - 1 - batch))
    for axis in range(batch, end):
        rows = rows * shape[axis] + from_zero(op.Gather(indices, axis - batch, axis=-1), shape[axis])
    updates = dy.reshape(1, math.prod(indices.shape[:-1]), math.prod(shape[end:]))
    return added_slices(call, math.prod(shape[:end]), flat(spread(rows, indices.shape[:-1])), updates)


@batching_of("GatherND")
def batched_gather_nd(call: Batch) -> Results:
    batch = call.attr("batch_dims", 0)
    if not call.is_batched(0):
        return move_axis(call.again(call.input(), move_axis(call.rows(1), 0, batch))[0], batch, 0)
    if call.op.opset < 12:
        return call.again(call.rows(), with_row_numbers(call))
    return call.again(call.rows(), call.rows(1), batch_dims=batch + 1)


def with_row_numbers(call: Batch) -> Operand:
    indices = call.rows(1)
    numbers = spread(iota(call.op, call.size, 0, indices.ndim), (*indices.shape[:-1], 1))
    return call.op.Concat(numbers, indices, axis=indices.ndim - 1)
