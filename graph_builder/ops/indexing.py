"""Ops that pick or place elements by index."""

import math
from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dims import Size, at_least, maximum, minimum
from graph_builder.errors import OutOfRangeError, ShapeError
from graph_builder.ops.axes import Sizes, same_size
from graph_builder.ops.call import Call, Content, Fact
from graph_builder.ops.registry import Trait, computes, declare, infers
from graph_builder.types import Array

FAR = 2**31 - 1  # a bound from here on means "to the end", since no symbolic axis is taken to be longer
declare(Trait.MOVES, "Gather", "GatherElements", "GatherND", "ScatterND", "Slice")
declare(Trait.KEEPS_DIGITS, "Trilu", "ScatterElements", "Compress")
declare(Trait.STEP, "NonZero", "Unique")
declare(Trait.OPTIONAL_OUTPUTS, "Unique")


def _check_indices(indices: Content | None, size: Size, axis: int) -> None:
    for index in indices or ():
        if index is not None and (at_least(index, size) or at_least(-size - 1, index)):
            raise OutOfRangeError(f"the index {index} is out of range for axis {axis}, whose size is {size}.")


def _check_coordinates(call: Call, sizes: Sizes, first_axis: int) -> None:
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
    return np.take(x, indices, call.attr("axis"))


@infers("GatherElements", "ScatterElements")
def by_elements(call: Call) -> Fact:
    shape, indices = call.shape(), call.shape(1)
    same_size([len(shape), len(indices)], "the ranks of data and indices")
    axis = call.axis(len(shape))
    _check_indices(call.content(1), shape[axis], axis)
    if call.schema.name == "GatherElements":
        return call.result(indices)
    for pair in zip(indices, call.ranked(2, len(indices)), strict=True):
        same_size(pair, "the sizes of indices and updates")
    return call.result(shape)


@computes("GatherElements")
def gather_elements_kernel(call: Call, x: Array, indices: Array) -> Array:
    key: list[Array] = list(np.indices(indices.shape, sparse=True))
    key[call.attr("axis")] = indices
    return x[tuple(key)]


@infers("GatherND")
def gather_nd(call: Call) -> Fact:
    shape, indices, batch = call.ranked(0, 1, math.inf), call.ranked(1, 1, math.inf), call.attr("batch_dims", 0)
    depth = indices[-1]
    if not isinstance(depth, int):
        return call.result(None)
    if depth + batch > len(shape):
        raise OutOfRangeError(f"indices address {depth + batch} axes, and data has {len(shape)}.")
    _check_coordinates(call, shape[batch : batch + depth], batch)
    return call.result((*indices[:-1], *shape[batch + depth :]))


@computes("GatherND")
def gather_nd_kernel(call: Call, x: Array, indices: Array) -> Array | None:
    return None if call.attr("batch_dims") else x[tuple(np.moveaxis(indices, -1, 0))]


@infers("ScatterND")
def scatter_nd(call: Call) -> Fact:
    shape, indices = call.shape(), call.ranked(1, 1, math.inf)
    if isinstance(indices[-1], int):
        if indices[-1] > len(shape):
            raise OutOfRangeError(f"indices address {indices[-1]} axes, and data has {len(shape)}.")
        _check_coordinates(call, shape[: indices[-1]], 0)
        expected = (*indices[:-1], *shape[indices[-1] :])
        for pair in zip(expected, call.ranked(2, len(expected)) if expected else (), strict=True):
            same_size(pair, "the sizes that indices address and that updates has")
    return call.result(shape)


@computes("ScatterND")
def scatter_nd_kernel(call: Call, data: Array, indices: Array, updates: Array) -> Array | None:
    rows = indices.reshape(-1, indices.shape[-1]) % data.shape[: indices.shape[-1]]
    if call.attr("reduction", "none") != "none" or len(np.unique(rows, axis=0)) < len(rows):
        return None
    result = data.copy()
    result[tuple(np.moveaxis(indices, -1, 0))] = updates
    return result


@computes("NonZero")
def nonzero_kernel(call: Call, x: Array) -> Array | None:
    return np.array(np.nonzero(x)) if x.ndim else None


@infers("Trilu")
def trilu(call: Call) -> Fact:
    call.check_scalar("k")
    return call.result(call.ranked(0, 2, math.inf))


@computes("Trilu")
def trilu_kernel(call: Call, x: Array, k: Array | None = None) -> Array:
    return (np.triu if call.attr("upper") else np.tril)(x, 0 if k is None else k.item())


@infers("Slice")
def slice_of(call: Call) -> Fact:
    shape: list[Any] = list(call.shape())
    starts, ends, given = call.sizes("starts") or (), call.sizes("ends") or (), call.sizes("axes")
    axes, steps = range(len(starts)) if given is None else given, call.sizes("steps") or (1,) * len(starts)
    same_size(map(len, (starts, ends, axes, steps)), "the lengths of starts, ends, axes and steps")
    if not all(isinstance(axis, int) for axis in axes):
        return call.result([None] * len(shape))
    if 0 in steps:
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
    exact = _length(size, _from_front(start, size, start), _from_front(end, size, end), step)
    # A bound such as `seq - 1` is negative only for empty tensors, where its sign often makes no difference.
    guesses = [_from_front(bound, size, dims.when_nonempty(bound)) for bound in (start, end)]
    guess = _length(size, guesses[0], guesses[1], step)
    cases = [{name: 0} for name in dims.symbols_of([start, end])]
    return guess if all(dims.substitute(guess, case) == dims.substitute(exact, case) for case in cases) else exact


def _from_front(bound: Size, size: Size, sign: Size) -> Size:
    if isinstance(bound, int) and abs(bound) >= FAR:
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
