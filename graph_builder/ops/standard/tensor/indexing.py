"""Ops that pick or place elements by index."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Size, at_least, same
from graph_builder.errors import OutOfRangeError
from graph_builder.ops.argument_rules import choices
from graph_builder.ops.axes import Sizes, same_size
from graph_builder.ops.call import Call, Content, Fact, UnknownError
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import (
    axis_from_the_front,
    from_the_front,
    known,
    new_at,
    put,
    size_along,
)
from graph_builder.ops.registry import (
    Lane,
    Results,
    Trait,
    batching_of,
    body_of,
    computes,
    declare,
    gradient_of,
    infers,
    lanes_of,
    legalizes,
    weights_of,
)
from graph_builder.ops.scatter_add import add_along, add_at, add_flat, from_zero, offsets_along
from graph_builder.ops.standard.tensor.slices import FAR as FAR
from graph_builder.ops.tensor_ops import (
    flat,
    framed,
    full,
    full_like,
    iota,
    move_axis,
    only_where,
    product_of_others,
    replaced,
    spread,
    typed,
)
from graph_builder.ops.trait_rules import by_positions, first_axis, lanes_at, leading_axes, on_first_input, on_next_axis
from graph_builder.ops.transform_calls import Backward, Batch, Gradients
from graph_builder.targets import has_kernel_for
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


@legalizes("NonZero")
def of_booleans(call: Call) -> bool:
    if not has_kernel_for(call.schema, [call.input_type(0)]):
        put(call, "X", call.input().cast(TensorProto.BOOL))
    return True


@new_at(11, "OneHot")
def new_axis_from_the_front(call: Call) -> None:
    if call.attr("axis") < -1:
        call.attrs["axis"] = from_the_front(call, call.attr("axis"), added=1)


@gradient_of("Gather")
def gather_gradient(call: Backward, dy: Operand) -> Gradients:
    op, shape, indices = call.op, call.shape(), call.input(1)
    axis, (index, *_) = call.axis(len(shape)), call.content(1) or (None,)
    if same(math.prod(indices.shape), 1):
        slab = dy.reshape(*replaced(shape, axis, 1))
        if isinstance(index, int):
            return framed(slab, [index + shape[axis] * (index < 0), *[0] * (len(shape) - axis - 1)], shape[axis:])
        return only_where(
            op.Equal(iota(op, shape[axis], axis, len(shape)), from_zero(indices.reshape(), shape[axis])), slab
        )
    updates = dy.reshape(math.prod(shape[:axis]), math.prod(indices.shape), math.prod(shape[axis + 1 :]))
    return add_at(call, shape[axis], flat(indices), updates).reshape(*shape)


@batching_of("Gather")
def gather_of_rows(call: Batch) -> Results:
    op, shape = call.op, call.shape()
    axis = call.axis(len(shape))
    if not call.is_batched(1):
        return op.Gather(call.rows(), call.input(1), axis=axis + 1)
    if not call.is_batched(0):
        return move_axis(op.Gather(call.input(), call.rows(1), axis=axis), axis, 0)
    table = move_axis(call.rows(), 0, axis).reshape(*replaced(shape, axis, call.size * shape[axis]))
    offsets = iota(op, call.size, 0, len(call.shape(1)) + 1) * shape[axis]
    return move_axis(op.Gather(table, from_zero(call.rows(1), shape[axis]) + offsets, axis=axis), axis, 0)


@lanes_of("Gather")
def gathered_axes(call: Call) -> Iterator[Lane]:
    rank, count = len(call.shape()), len(call.shape(1))
    axis = call.axis(rank)
    yield from (Lane([each], [each + (count - 1) * (each > axis)]) for each in range(rank) if each != axis)
    yield from (Lane([None, each], [axis + each]) for each in range(count))


@gradient_of("GatherElements")
def gather_elements_gradient(call: Backward, dy: Operand) -> Gradients:
    return add_along(call, call.shape(), call.input(1), dy, call.axis(dy.ndim))


@batching_of("GatherElements", "ScatterElements", "Scatter")
def elements_of_rows(call: Batch) -> Results:
    return call.again(*map(call.rows, range(len(call.inputs))), axis=call.moved())


@lanes_of("GatherElements", "ScatterElements", "Scatter")
def whole_axes(call: Call) -> Iterator[Lane]:
    shape, indices = call.shape(), call.shape(1)
    axes = (axis for axis in range(len(shape)) if axis != call.axis(len(shape)) and same(shape[axis], indices[axis]))
    return lanes_at(call, axes, len(call.inputs))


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
    return add_at(call, math.prod(shape[:end]), flat(spread(rows, indices.shape[:-1])), updates).reshape(*shape)


@batching_of("GatherND")
def gather_nd_of_rows(call: Batch) -> Results:
    batch = call.attr("batch_dims", 0)
    if not batch and not call.is_batched(0):
        return call.again(call.input(), call.rows(1))
    if call.op.opset < 12:
        return call.again(call.rows(), _with_row_numbers(call))
    return call.again(call.rows(), call.rows(1), batch_dims=batch + 1)


def _with_row_numbers(call: Batch) -> Operand:
    indices = call.rows(1)
    numbers = spread(iota(call.op, call.size, 0, indices.ndim), (*indices.shape[:-1], 1))
    return call.op.Concat(numbers, indices, axis=indices.ndim - 1)


@batching_of("ScatterND")
def scatter_nd_of_rows(call: Batch) -> Results:
    return call.again(call.rows(), _with_row_numbers(call), call.rows(2))


@gradient_of("ScatterElements", "ScatterND", "Scatter")
def scatter_gradient(call: Backward, dy: Operand) -> Gradients:
    op, x, indices, updates, how = call.op, call.input(), call.input(1), call.input(2), call.attr("reduction", "none")

    def scatter(target: Operand, items: Operand, reduction: str | None = None) -> Operand:
        return call.again(target, indices, items, reduction=reduction)[0]

    def gather(source: Operand) -> Operand:
        if call.schema.name == "ScatterND":
            return typed(op.GatherND(source, indices), updates.shape)
        if op.opset < 11:
            return op.Gather(flat(source), offsets_along(x.shape, indices, call.axis(x.ndim)))
        return op.GatherElements(source, indices, axis=call.attr("axis"))

    if how == "none":
        # Of the updates to one place, only the one that stays has a gradient.
        numbers = iota(op, math.prod(updates.shape)).reshape(*updates.shape)
        stays = op.Equal(gather(scatter(full(op, x.shape, 0, TensorProto.INT64), numbers)), numbers)
        return [scatter(dy, full_like(updates, 0)), None, only_where(stays, gather(dy))]
    if how == "add":
        return [dy, None, gather(dy)]
    if how == "mul":
        product, total = (
            partial(scatter, full_like(x, 1), reduction="mul"),
            partial(scatter, full_like(x, 0), reduction="add"),
        )
        others = product_of_others(updates, lambda each: gather(product(each)), lambda each: gather(total(each)))
        return [dy * product(updates), None, gather(dy * x) * others]
    if how not in ("max", "min"):
        return None
    kept, won = (op.Equal(*pair).cast(x.elem_type) for pair in ((x, call.output()), (updates, gather(call.output()))))
    share = dy / scatter(kept, won, "add")
    return [share * kept, None, gather(share) * won]


batching_of("Trilu")(on_first_input)
lanes_of("Trilu")(leading_axes)
gradient_of("Compress", "TensorScatter")(by_positions)
lanes_of("TensorScatter")(first_axis(0, 1, 2))


@gradient_of("Trilu", "ReverseSequence")
def the_same_moves(call: Backward, dy: Operand) -> Gradients:
    return call.again(dy, *call.others())


@lanes_of("ReverseSequence")
def sequences(call: Call) -> Iterator[Lane]:
    yield from lanes_at(call, range(2, len(call.shape())))
    yield Lane([call.attr("batch_axis"), 0], [call.attr("batch_axis")])


@batching_of("Compress")
def compress_of_rows(call: Batch) -> Results:
    if "axis" in call.attrs:
        return on_next_axis(call)
    return call.again(call.rows().reshape(call.size, math.prod(call.shape())), call.input(1), axis=1)


@batching_of("OneHot")
def one_hot_of_rows(call: Batch) -> Results:
    return on_next_axis(call)


@lanes_of("OneHot")
def axes_of_the_indices(call: Call) -> Iterator[Lane]:
    rank = len(call.shape())
    return (Lane([axis], [axis + (axis >= call.axis(rank + 1))]) for axis in range(rank))


@gradient_of("OneHot")
def one_hot_gradient(call: Backward, dy: Operand) -> Gradients:
    op = call.op
    is_on = (
        call.again(call.input().cast(TensorProto.INT64), call.input(1).cast(TensorProto.INT64), np.array([0, 1]))[0] > 0
    )
    off, on = (op.ReduceSum(only_where(each, dy)).reshape(1) for each in (~is_on, is_on))
    return [None, None, op.Concat(off, on, axis=0)]


@gradient_of("Unique")
def unique_gradient(call: Backward, dy: Operand) -> Gradients:
    """Each value counts as its first occurrence."""
    shape, firsts = call.shape(), call.ask_for(1)
    if "axis" not in call.attrs:
        return add_flat(call, shape, typed(firsts, dy.shape), dy)
    axis = call.axis(len(shape))
    updates = dy.reshape(math.prod(shape[:axis]), dy.shape[axis], math.prod(shape[axis + 1 :]))
    return add_at(call, shape[axis], typed(firsts, [dy.shape[axis]]), updates).reshape(*shape)


@weights_of("Gather")
def table_weights(call: Call) -> dict[int, int]:
    return {0: call.attr("axis")}
