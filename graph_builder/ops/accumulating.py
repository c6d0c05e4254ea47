"""Adding values up at given positions, which may repeat. It is the gradient of every way of gathering.

ScatterND is not used, since onnxruntime's threads may lose one of two additions to the same place.
"""

import math
from collections.abc import Sequence

from onnx import TensorProto

from graph_builder.dims import Size
from graph_builder.ops.composing import along, flat, framed, full, iota, replaced, sliced, spread, typed, wide
from graph_builder.ops.writing import Operand

_SCATTERS_ADD, _SORTS = 16, 11  # the opsets from which they do


def from_zero(indices: Operand, size: Size) -> Operand:
    """Indices as int64, with the negative ones counted from the front."""
    indices = indices.cast(TensorProto.INT64)
    return indices + (indices < 0).cast(TensorProto.INT64) * size


def add_at(count: Size, positions: Operand, updates: Operand) -> Operand:
    """Zeros of the shape [a, count, b], to which updates[:, i] is added at positions[i]."""
    op, (before, _, after) = updates.op, updates.shape
    if op.opset >= _SCATTERS_ADD:
        return add_along((before, count, after), spread(along(positions, 1, 3), updates.shape), updates, 1)
    positions = from_zero(positions, count)
    if op.opset >= _SORTS:
        return typed(_by_sorting(count, positions, updates), (before, count, after))
    return op.Equal(iota(op, count, 0, 2), positions).cast(updates.elem_type) @ updates


def add_flat(shape: Sequence[Size], offsets: Operand, updates: Operand) -> Operand:
    """Zeros of this shape, to which each update is added at an offset from the first element."""
    op, total, offsets, updates = updates.op, math.prod(shape), flat(offsets), flat(updates)
    if op.opset >= _SCATTERS_ADD:
        return add_along([total], offsets, updates, 0).reshape(*shape)
    return add_at(total, offsets, along(updates, 1, 3)).reshape(*shape)


def add_along(shape: Sequence[Size], indices: Operand, updates: Operand, axis: int) -> Operand:
    """What ScatterElements gives when it adds to zeros."""
    op = updates.op
    if op.opset >= _SCATTERS_ADD or indices.shape[axis] == 1:
        summands, how = wide(updates), None if indices.shape[axis] == 1 else "add"
        zeros = full(op, shape, 0, summands.elem_type)
        return op.ScatterElements(zeros, indices, summands, axis=axis, reduction=how).cast(updates.elem_type)
    return add_flat(shape, offsets_along(shape, indices, axis), updates)


def offsets_along(shape: Sequence[Size], indices: Operand, axis: int) -> Operand:
    """How far from the first element those are that GatherElements picks."""
    offsets = from_zero(indices, shape[axis]) * math.prod(shape[axis + 1 :])
    for other, size in enumerate(indices.shape):
        if other != axis:
            offsets = offsets + iota(indices.op, size, other, len(shape)) * math.prod(shape[other + 1 :])
    return offsets


def _by_sorting(count: Size, positions: Operand, updates: Operand) -> Operand:
    """Sorted, equal positions form a run, whose sum is the difference of two running totals in float64."""
    op, length = updates.op, updates.shape[1]
    ordered, order = (typed(each, [length]) for each in op.many("TopK", 2, positions, [length], largest=0))
    fenced = op.Concat([-1], ordered, [-1], axis=0)

    def place_in_run(neighbour: Operand, places: Operand) -> Operand:
        """For each position, the place of the one update that lacks an equal neighbour. The others go to a spare."""
        targets = op.Where(op.Equal(ordered, neighbour), count, ordered)
        return sliced(op.ScatterElements(full(op, [count + 1], 0, TensorProto.INT64), targets, places), 0, 0, count)

    starts = place_in_run(sliced(fenced, 0, 0, length), iota(op, length))
    ends = place_in_run(sliced(fenced, 0, 2, length), iota(op, length) + 1)

    def after_a_zero(x: Operand) -> Operand:
        return framed(typed(x, updates.shape), [1, 0], replaced(updates.shape, 1, length + 1)[1:])

    totals = op.CumSum(after_a_zero(op.Gather(updates, order, axis=1)).cast(TensorProto.DOUBLE), 1)
    high, low = (op.Gather(totals, op.Gather(places, ordered), axis=1) for places in (ends, starts))
    return op.Gather(after_a_zero((high - low).cast(updates.elem_type)), ends, axis=1)
