"""Ops that pick or place elements by index."""

import math

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Size, at_least
from graph_builder.errors import OutOfRangeError
from graph_builder.ops.axes import Sizes, same_size
from graph_builder.ops.call import Call, Content, Fact
from graph_builder.ops.changes import (
    axis_from_the_front,
    from_the_front,
    known,
    new_at,
    put,
    size_along,
)
from graph_builder.ops.registry import Results, Trait, body_of, computes, declare, infers
from graph_builder.ops.slicing import FAR as FAR
from graph_builder.ops.spelling import choices
from graph_builder.types import Array

declare(Trait.MOVES, "Gather", "GatherElements", "GatherND", "ScatterND")
declare(Trait.KEEPS_DIGITS, "Trilu", "ScatterElements", "Compress")
declare(Trait.STEP, "NonZero", "Unique")
declare(Trait.OPTIONAL_OUTPUTS, "Unique")
declare(Trait.WIDENS, "Trilu", "Compress")
choices("reduction", "none add mul", "ScatterElements", "ScatterND")
choices("reduction", "max min", "ScatterElements", "ScatterND", since=18)
choices("reduction", "mean", "ScatterElements", "ScatterND", since=29)
choices("mode", "linear circular", "TensorScatter")
new_at(11, "Compress", "Gather")(axis_from_the_front)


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


@new_at(11, "Gather")
def indices_from_the_front(call: Call) -> None:
    """Computed indices stay as they are. Runtimes take negative ones at any opset, and most are never negative."""
    if min(known(call, "indices") or [0]) < 0:
        indices, size = np.array(call.get("indices")), size_along(call.input(), call.attr("axis"))
        if isinstance(number := (size.value.content or (None,))[0], int):
            put(call, "indices", indices % number)
        else:
            put(call, "indices", size * (indices < 0).astype(np.int64) + indices)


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


@body_of("Scatter")
def scatter_under_its_new_name(call: Call) -> Results:
    if call.op.opset < 11:
        return None
    return call.op.ScatterElements(*map(call.input, range(3)), axis=call.attr("axis"))


@body_of("ScatterElements")
def scatter_under_its_old_name(call: Call) -> Results:
    if call.op.opset not in (9, 10) or call.attr("reduction", "none") != "none":
        return None
    return call.op.Scatter(*map(call.input, range(3)), axis=from_the_front(call, call.attr("axis")))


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


@body_of("Trilu")
def trilu_by_mask(call: Call) -> Results:
    op, x, k = call.op, call.input(), call.optional("k")
    rows, columns = (op.Range(0, size_along(x, axis), 1) for axis in (-2, -1))
    diagonal = op.Unsqueeze(rows if k is None else rows + op.Reshape(k, np.zeros(0, np.int64)), [1])
    dropped = columns < diagonal if call.attr("upper") else columns > diagonal
    return x & ~dropped if x.elem_type == TensorProto.BOOL else op.Where(dropped, 0, x)


@new_at(11, "OneHot")
def new_axis_from_the_front(call: Call) -> None:
    if call.attr("axis") < -1:
        call.attrs["axis"] = from_the_front(call, call.attr("axis"), added=1)
