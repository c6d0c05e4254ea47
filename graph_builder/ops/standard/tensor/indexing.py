"""Operators that select or place elements by a mask, a position or a value, other than gathers and scatters."""

import math
from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from graph_builder.ops.argument_rules import choices
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import axis_from_the_front, from_the_front, new_at, size_along
from graph_builder.ops.registry import (
    BatchAxis,
    Results,
    Trait,
    batch_axes_of,
    batching_of,
    body_of,
    computes,
    declare,
    gradient_of,
    infers,
)
from graph_builder.ops.scatter_add import add_at, add_flat
from graph_builder.ops.tensor_ops import along, iota, only_where, typed
from graph_builder.ops.trait_rules import (
    batch_axes_at,
    by_positions,
    first_axis,
    leading_axes,
    on_first_input,
    on_next_axis,
)
from graph_builder.ops.transform_calls import Backward, Batch, Gradients
from graph_builder.types import Array

declare(Trait.KEEPS_ROUNDING, "Trilu", "Compress")
declare(Trait.DISCONTINUOUS, "NonZero", "Unique")
declare(Trait.OPTIONAL_OUTPUTS, "Unique")
declare(Trait.WIDENS | Trait.IGNORES_SIGNEDNESS, "Trilu", "Compress")
declare(Trait.SELECTS_BY_VALUE, "NonZero", "Compress", "Unique")
declare(Trait.INSERTS_AXES, "OneHot")
choices("mode", "linear circular", "TensorScatter")
new_at(11, "Compress")(axis_from_the_front)


@computes("NonZero")
def nonzero_kernel(call: Call, x: Array) -> Array | None:
    return np.array(np.nonzero(x)) if x.ndim else None


@body_of("TensorScatter")
def scattered_by_elements(call: Call) -> Results:
    op, cache, update, starts = call.op, call.input(0), call.input(1), call.optional(2)
    axis = call.axis(cache.ndim)
    places = iota(op, update.shape[axis], axis, cache.ndim)
    places = places if starts is None else places + along(starts, 0, cache.ndim)
    places = op.Mod(places, cache.shape[axis]) if call.attr("mode") == "circular" else places
    return op.ScatterElements(cache, op.Expand(places, op.Shape(update)), update, axis=axis)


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


@body_of("NonZero")
def of_booleans(call: Call) -> Results:
    return None if call.input_type(0) == TensorProto.BOOL else call.op.NonZero(call.input().cast(TensorProto.BOOL))


@new_at(11, "OneHot")
def new_axis_from_the_front(call: Call) -> None:
    if call.attr("axis") < -1:
        call.attrs["axis"] = from_the_front(call, call.attr("axis"), added=1)


batching_of("Trilu")(on_first_input)
batch_axes_of("Trilu")(leading_axes)
gradient_of("Compress", "TensorScatter")(by_positions)
batch_axes_of("TensorScatter")(first_axis(0, 1, 2))


@gradient_of("Trilu", "ReverseSequence")
def self_adjoint_gradient(call: Backward, dy: Operand) -> Gradients:
    return call.again(dy, *call.others())


@batch_axes_of("ReverseSequence")
def sequences(call: Call) -> Iterator[BatchAxis]:
    yield from batch_axes_at(call, range(2, len(call.shape())))
    yield BatchAxis([call.attr("batch_axis"), 0], [call.attr("batch_axis")])


@batching_of("Compress")
def batched_compress(call: Batch) -> Results:
    if "axis" in call.attrs:
        return on_next_axis(call)
    return call.again(call.rows().reshape(call.size, math.prod(call.shape())), call.input(1), axis=1)


@batching_of("OneHot")
def batched_one_hot(call: Batch) -> Results:
    return on_next_axis(call)


@batch_axes_of("OneHot")
def axes_of_the_indices(call: Call) -> Iterator[BatchAxis]:
    rank = len(call.shape())
    return (BatchAxis([axis], [axis + (axis >= call.axis(rank + 1))]) for axis in range(rank))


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
