"""Slice, whose lengths are worked out for symbolic sizes and bounds too."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder import dims
from graph_builder.dims import Size, at_least, maximum, minimum
from graph_builder.errors import OpsetError, ShapeError
from graph_builder.ops.affine_indices import differences
from graph_builder.ops.axes import same_size
from graph_builder.ops.call import Call, Fact, UnknownError
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import axes_from_the_front, new_at, put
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
)
from graph_builder.ops.scatter_add import added_slices, is_sparse
from graph_builder.ops.tensor_ops import along, flat, framed, full, iota, move_axis, typed
from graph_builder.ops.trait_rules import batch_axes_at
from graph_builder.ops.transform_calls import Backward, Batch, Gradients
from graph_builder.types import Array

FAR = 2**31 - 1  # as an end, onnxruntime reads it as "to the end", however long the axis is
_LONGEST = 2**48  # no memory holds an axis of this size
declare(Trait.MOVES | Trait.VIEWS, "Slice")


@infers("Slice")
def slice_of(call: Call) -> Fact:
    shape: list[Any] = list(call.shape())
    starts, ends, given = call.sizes("starts") or (), call.sizes("ends") or (), call.sizes("axes")
    axes, steps = range(len(starts)) if given is None else given, call.sizes("steps") or (1,) * len(starts)
    same_size(map(len, (starts, ends, axes, steps)), "the lengths of starts, ends, axes and steps")
    if not all(isinstance(axis, int) for axis in axes):
        return call.result([None] * len(shape))
    if dims.known_in(0, steps):
        raise ShapeError("a step cannot be 0.")
    array = call.array(0)
    for axis, start, end, step in zip(call.axes(len(shape), axes), starts, ends, steps, strict=True):
        size = shape[axis]
        shape[axis] = None if None in (start, end, step) else slice_length(size, start, end, step)
        if array is not None and all(isinstance(item, int) for item in (start, end, step, shape[axis])):
            array = array[(slice(None),) * axis + (python_slice(size, start, end, step),)]
        else:
            array = None
    return call.result(shape, array)


@computes("Slice")
def slice_kernel(call: Call, x: Array, *rest: Array) -> Array:
    key, starts = [slice(None)] * x.ndim, call.get("starts")
    axes, steps = call.get("axes", range(len(starts))), call.get("steps") or [1] * len(starts)
    for axis, *bounds in zip(axes, starts, call.get("ends"), steps, strict=True):
        key[axis] = python_slice(x.shape[axis], *bounds)
    return x[tuple(key)]


def python_slice(size: int, start: int, end: int, step: int) -> slice:
    """Going backward from before the first element, ONNX starts at that element, and Python finds nothing."""
    return slice(max(start, -size), end, step)


def slice_length(size: Size, start: Size, end: Size, step: Size) -> Size | None:
    if not at_least(step, 0) and (not at_least(-1, step) or at_least(end, FAR)):
        return None  # onnxruntime and the specification disagree on going backward to the end
    if all(isinstance(item, int) for item in (size, start, end, step)):
        return len(range(size)[python_slice(size, start, end, step)])  # type: ignore[arg-type]
    end = _LONGEST if dims.same(end, FAR) else end
    exact = _length(size, _from_front(start, size, start), _from_front(end, size, end), step)
    # A bound such as `seq - 1` is negative only for empty tensors, where its sign often makes no difference.
    guesses = [_from_front(bound, size, dims.when_nonempty(bound)) for bound in (start, end)]
    guess = _length(size, guesses[0], guesses[1], step)
    cases = [{name: 0} for name in dims.symbols_of([start, end])]
    return (
        guess if all(dims.same(dims.substitute(guess, case), dims.substitute(exact, case)) for case in cases) else exact
    )


def _from_front(bound: Size, size: Size, sign: Size) -> Size:
    if isinstance(bound, int) and abs(bound) >= _LONGEST:
        return size if bound > 0 else -1
    if at_least(sign, 0) or at_least(-1, sign):
        return bound if at_least(sign, 0) else bound + size
    return bound + size * minimum(maximum(-bound, 0), 1)


def _length(size: Size, start: Size, end: Size, step: Size) -> Size:
    if at_least(step, 0):
        span = minimum(end - start, size - start, end, size)
    else:
        step, first = -step, minimum(maximum(start, 0), size - 1)
        span = minimum(first - end, first + 1)
    return (maximum(span, 0) + step - 1) // step


new_at(11, "Slice")(axes_from_the_front)


@new_at(10, "Slice")
def steps_by_gathering(call: Call) -> Results:
    steps = call.get("steps", [1])
    if set(steps) == {1}:
        put(call, "steps", None)
        return None
    x, axes = call.input(), call.get("axes", range(len(steps)))
    for axis, start, end, step in zip(axes, call.get("starts"), call.get("ends"), steps, strict=True):
        size = call.shape()[axis]
        if dims.same(step, 1):
            x = call.op.Slice(x, [start], [end], [axis])
        elif isinstance(size, int) and slice_length(size, start, end, step) is not None:
            x = call.op.Gather(x, np.arange(size)[python_slice(size, start, end, step)], axis=axis)
        else:
            raise OpsetError("steps along an axis of unknown size need opset 10.")
    return x


def _sliced_axes(call: Call) -> list[int]:
    return call.axes(len(call.shape()), call.get("axes") or range(len(call.sizes("starts") or ())))


def largest_shape(call: Call) -> list[Size]:
    """A shape that holds the result wherever the slice starts. It needs constant steps that go forward."""
    shape, axes, result = list(call.shape()), _sliced_axes(call), call.output_shape()
    steps, starts, ends = call.get("steps") or [1] * len(axes), call.operand("starts"), call.operand("ends")
    if min(steps, default=0) < 1 or starts is None or ends is None:
        raise UnknownError
    bounds = zip(call.sizes("starts") or (), call.sizes("ends") or (), strict=True)
    for axis, step, pair, span in zip(axes, steps, bounds, differences(ends, starts), strict=False):
        if None not in pair:
            shape[axis] = result[axis]
        elif span is not None and at_least(span, 0):
            shape[axis] = minimum((span + step - 1) // step, shape[axis])
    return shape


def _first(start: Operand, size: Size) -> Operand:
    """The index at which a slice that goes forward starts."""
    return start.op.Max(start.op.Where(start < 0, start + size, start), 0)


def _window_gradient(call: Backward, dy: Operand) -> Gradients:
    """The gradient as slices, of which there are as many wherever the window stands. Those past its end are zeros."""
    try:
        op, shape, axes, window = call.op, call.shape(), _sliced_axes(call), largest_shape(call)
    except UnknownError:
        return None
    low, high = min(axes), max(axes) + 1
    count, length = math.prod(window[low:high]), math.prod(shape[low:high])
    if not is_sparse(call, count, length):
        return None
    starts, steps = call.input("starts").cast(TensorProto.INT64), call.get("steps") or [1] * len(axes)

    def places(axis: int) -> Operand:
        own, size = iota(op, window[axis]), shape[axis]
        if axis not in axes:
            return own
        entry = axes.index(axis)
        first = op.Min(_first(op.Gather(starts, entry), size), size)  # so that no sum overflows
        return op.Min(first + (own if steps[entry] == 1 else own * min(steps[entry], FAR)), size - 1)

    positions = along(places(low), 0, high - low)
    for axis in range(low + 1, high):
        positions = positions * shape[axis] + along(places(axis), axis - low, high - low)
    updates = framed(dy, [0] * len(window), window).reshape(math.prod(shape[:low]), count, math.prod(shape[high:]))
    return added_slices(call, length, flat(positions), updates)


@gradient_of("Slice")
def slice_gradient(call: Backward, dy: Operand) -> Gradients:
    if call.takes_slices and (slices := _window_gradient(call, dy)):
        return slices
    op, shape, axes = call.op, call.shape(), _sliced_axes(call)
    firsts, steps = call.sizes("starts") or (), call.sizes("steps") or (1,) * len(axes)
    starts: list[Size] = [0] * len(shape)
    for entry, (axis, first, step) in enumerate(zip(axes, firsts, steps, strict=True)):
        size, length = shape[axis], dy.shape[axis]
        if dims.same(step, 1) and first is not None and (at_least(first, 0) or at_least(-1, first)):
            starts[axis] = minimum(first, size) if at_least(first, 0) else maximum(first + size, 0)
            continue
        # Each element takes its gradient from the place that it went to, or from a 0 in front.
        start, end, stride = (_entry(call, name, entry) for name in ("starts", "ends", "steps"))
        taken = typed(op.Slice(iota(op, size), start, end, [0], stride), [length])
        places = op.ScatterElements(full(op, [size], 0, TensorProto.INT64), taken, iota(op, length) + 1)
        led = framed(dy, [1, *[0] * (len(shape) - axis - 1)], [length + 1, *dy.shape[axis + 1 :]])
        dy = op.Gather(led, places, axis=axis)
    return framed(dy, starts, shape)


def _entry(call: Call, name: str, index: int) -> Operand | list[int] | None:
    if name in call.attrs:
        return [call.attrs[name][index]]
    return call.op.Gather(call.input(name), [index]) if call.operand(name) else None


@batching_of("Slice")
def batched_slice(call: Batch) -> Results:
    if call.is_batched("starts") or call.is_batched("ends"):
        return _moving_window(call)
    axes = call.moved("axes") if call.sizes("axes") else [axis + 1 for axis in _sliced_axes(call)]
    return call.again(call.rows(), *call.others()[:2], axes=axes, steps=call.optional("steps"))


def _moving_window(call: Batch) -> Operand:
    """Each row cuts a slice of the same length at a place of its own, which is a Gather."""
    op, shape, axes, result = call.op, call.shape(), _sliced_axes(call), call.outputs[0].shape
    steps = call.get("steps") or [1] * len(axes)
    if result is None or not call.transform.can_compute(result) or min(steps) < 1:
        raise UnknownError
    starts, x = call.rows("starts").cast(TensorProto.INT64), None
    for entry, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        first = _first(op.Slice(starts, [entry], [entry + 1], [1]), shape[axis])
        places = first + iota(op, op.wrap(call.outputs[0]).shape[axis]) * step
        if x is None and not call.is_batched(0):
            x = move_axis(op.Gather(call.input(), places, axis=axis), axis, 0)
        else:
            rows = move_axis(call.rows() if x is None else x, axis + 1, 1)
            x = move_axis(op.GatherND(rows, op.Unsqueeze(places, [2]), batch_dims=1), 1, axis + 1)
    assert x is not None
    return x


@batch_axes_of("Slice")
def unsliced_axes(call: Call) -> Iterator[BatchAxis]:
    return batch_axes_at(call, (axis for axis in range(len(call.shape())) if axis not in _sliced_axes(call)))


@layout_of("Slice")
def slice_layout(call: Call) -> Layout:
    return Layout(axis_arguments={"axes": call.get("axes") or list(range(len(call.get("starts"))))})
