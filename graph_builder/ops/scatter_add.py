"""Scatter-add at positions that may repeat, at any opset. It is the gradient of every gather.

A scatter without a reduction never gets one position twice, which the specification forbids. ScatterND is not used,
since onnxruntime's threads may lose one of two additions to the same place.
"""

import math
from collections.abc import Sequence

from onnx import TensorProto

from graph_builder.dims import Size, at_least, same, substitute, symbols_of
from graph_builder.ops.operands import Operand
from graph_builder.ops.tensor_ops import along, flat, framed, full, iota, sliced, spread, typed, wide
from graph_builder.ops.transform_calls import Backward, Gradients, IndexedSlices, TransformCall

SORTS, _SCATTERS_ADD, SCATTERS_EXTREMA = 11, 16, 18  # the opsets from which they do
_SHORT = 1024


def from_zero(indices: Operand, size: Size) -> Operand:
    """Indices as int64, with the negative ones counted from the front.

    One that is out of range fails the run. With an offset added to it, it would name an element of another row.
    """
    op = indices.op
    if op.opset < 11 or indices.value.shape is None:
        return op.Gather(iota(op, size), indices)
    if at_least(_SHORT, math.prod(indices.shape)) and not at_least(_SHORT, size):
        # Few indices do not pay for a table of that size. One of two entries refuses those that are out of range.
        indices = indices.cast(TensorProto.INT64)
        is_outside = ((indices < -size) | (indices > size - 1)).cast(TensorProto.INT64)
        return indices + op.GatherElements(
            [0, size], flat((indices < 0).cast(TensorProto.INT64) + is_outside * 2)
        ).reshape(*indices.shape)
    return op.GatherElements(iota(op, size), flat(indices)).reshape(*indices.shape)  # which is faster


def add_at(call: TransformCall, count: Size, positions: Operand, updates: Operand) -> Operand:
    """Zeros of the shape [a, count, b], to which updates[:, i] is added at positions[i]."""
    op, (before, length, after) = call.op, updates.shape
    if op.opset >= _SCATTERS_ADD:
        return add_along(call, (before, count, after), spread(along(positions, 1, 3), updates.shape), updates, 1)
    previous, last = _linked_lists(count, positions)

    def goes_on(links: Operand) -> Operand:
        return op.ReduceMax(links.cast(TensorProto.FLOAT), keepdims=0) > 0

    def jump(trip: Operand, going: Operand, totals: Operand, links: Operand) -> list[Operand]:
        """Pointer jumping: each step doubles how much of its list an update has taken in. No two lists meet."""
        further = op.Gather(links, links)
        return [goes_on(further), totals + op.Gather(totals, links, axis=1), further]

    led = framed(wide(updates), [1, 0], [length + 1, after])
    totals, _ = call.transform.loop(None, goes_on(previous), [led, previous], jump)
    return op.Gather(totals, last, axis=1).cast(updates.elem_type)


def is_few(count: Size, whole: Size) -> bool:
    """Whether a number of elements is under half of the whole, or does not grow with it."""
    large = symbols_of([whole])
    sizes = {name: 2**40 if name in large else 1 for name in symbols_of([count, whole])}
    return at_least(substitute(whole, sizes), substitute(count, sizes) * (2**20 if large else 2) + 1)


def is_sparse(call: Backward, count: Size, length: Size) -> bool:
    """Whether the gradient for so many slices of the first input is given as `IndexedSlices`."""
    return call.takes_slices and is_few(count, length)


def added_slices(call: Backward, length: Size, positions: Operand, updates: Operand) -> Gradients:
    """The gradient of the first input, if slices of it were read. The arguments are those of `add_at`."""
    if is_sparse(call, positions.shape[0], length):
        return [IndexedSlices(length, positions.cast(TensorProto.INT64), updates)]
    return add_at(call, length, positions, updates).reshape(*call.shape())


def add_flat(call: TransformCall, shape: Sequence[Size], offsets: Operand, updates: Operand) -> Operand:
    """Zeros of this shape, to which each update is added at an offset from the first element."""
    total, offsets, updates = math.prod(shape), flat(offsets), flat(updates)
    if call.op.opset >= _SCATTERS_ADD:
        return add_along(call, [total], offsets, updates, 0).reshape(*shape)
    return add_at(call, total, offsets, along(updates, 1, 3)).reshape(*shape)


def add_along(call: TransformCall, shape: Sequence[Size], indices: Operand, updates: Operand, axis: int) -> Operand:
    """What ScatterElements gives when it adds to zeros."""
    op = call.op
    if op.opset >= _SCATTERS_ADD or same(indices.shape[axis], 1):
        summands, how = wide(updates), None if same(indices.shape[axis], 1) else "add"
        zeros = full(op, shape, 0, summands.elem_type)
        return op.ScatterElements(zeros, indices, summands, axis=axis, reduction=how).cast(updates.elem_type)
    return add_flat(call, shape, offsets_along(shape, indices, axis), updates)


def offsets_along(shape: Sequence[Size], indices: Operand, axis: int) -> Operand:
    """How far from the first element those are that GatherElements picks."""
    offsets = from_zero(indices, shape[axis]) * math.prod(shape[axis + 1 :])
    for other, size in enumerate(indices.shape):
        if other != axis:
            offsets = offsets + iota(indices.op, size, other, len(shape)) * math.prod(shape[other + 1 :])
    return offsets


def last_updates(count: Size, positions: Operand) -> Operand:
    """For each of so many places, the last update that goes there. Updates count from 1, and 0 stands for none."""
    op = positions.op
    if op.opset < SCATTERS_EXTREMA:
        return _linked_lists(count, positions)[1]
    numbers = iota(op, positions.shape[0]) + 1
    return op.ScatterElements(full(op, [count], 0, TensorProto.INT64), positions, numbers, reduction="max")


def _linked_lists(count: Size, positions: Operand) -> tuple[Operand, Operand]:
    """For each update, and for the 0 before them, the previous one at the same position. Then `last_updates`."""
    op, (length,) = positions.op, positions.shape
    keys, numbers = op.Concat([-1], from_zero(positions, count), axis=0), iota(op, length + 1)
    if op.opset < SORTS:
        floats = numbers.cast(TensorProto.FLOAT)
        earlier = op.Equal(along(keys, 0, 2), keys) & (floats < along(floats, 0, 2))
        previous, last = (
            op.ArgMax(mask.cast(TensorProto.FLOAT) * floats, axis=1, keepdims=0)
            for mask in (earlier, op.Equal(iota(op, count, 0, 2), keys))
        )
        return previous, last
    # Sorted, equal positions are neighbours, and keep their order.
    ordered, order = (typed(each, [length + 1]) for each in op.many("TopK", 2, keys, [length + 1], largest=0))
    fenced = op.Concat([-2], ordered, [-2], axis=0)
    has_previous, has_next = (op.Equal(ordered, sliced(fenced, 0, start, length + 1)) for start in (0, 2))
    before = sliced(op.Concat([0], order, axis=0), 0, 0, length + 1)
    # An update that is not the last at its position goes to a spare place of its own, and so does the 0.
    targets = op.Where(has_next | (ordered < 0), numbers + count, ordered)
    last = op.ScatterElements(full(op, [count + length + 1], 0, TensorProto.INT64), targets, order)
    return op.ScatterElements(numbers, order, op.Where(has_previous, before, 0)), sliced(last, 0, 0, count)
