"""ArgMax, ArgMin and TopK, which find the largest or smallest elements along an axis."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from graph_builder import dims
from graph_builder.errors import OutOfRangeError
from graph_builder.ops.argument_rules import renamed
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import again, axis_from_the_front, new_at, size_along
from graph_builder.ops.registry import Results, Trait, body_of, costs, declare, gradient_of, infers
from graph_builder.ops.standard.reductions import one_for_each_input_element
from graph_builder.ops.tensor_ops import full_like, signed_in_order
from graph_builder.ops.transform_calls import Backward, Gradients
from graph_builder.types import is_float

declare(Trait.SELECTS_BY_ORDER | Trait.ALONG_AXIS | Trait.WIDENS, "ArgMax", "ArgMin", "TopK")
declare(Trait.IGNORES_SIGNED_ZERO, "ArgMax", "ArgMin")
renamed("TopK", "k", "K")
new_at(11, "ArgMax", "ArgMin")(axis_from_the_front)
costs("ArgMax", "ArgMin", "TopK")(one_for_each_input_element)


@infers("ArgMax", "ArgMin")
def arg_extreme(call: Call) -> Fact:
    shape = call.shape()
    axis = call.axis(len(shape))
    return call.result((*shape[:axis], *[1] * bool(call.attr("keepdims")), *shape[axis + 1 :]))


@new_at(12, "ArgMax", "ArgMin")
def first_from_the_end(call: Call) -> Results:
    if not call.attr("select_last_index"):
        return None
    x, axis = call.input(), call.attr("axis")
    reverse = call.op.Slice(x, [-1], [np.iinfo(np.int64).min], [axis], [-1])
    return size_along(x, axis) - 1 - again(call, reverse, select_last_index=None)


@body_of("ArgMax", "ArgMin")
def by_top_k(call: Call) -> Results:
    """For integers, which have no NaN. Of equal elements, TopK takes the first."""
    if is_float(call.input_type(0)):
        return None
    if call.input_type(0) == TensorProto.UINT64:
        return again(call, signed_in_order(call.input()))
    if call.attr("select_last_index"):
        return first_from_the_end(call)
    axis, largest = call.attr("axis"), int(call.schema.name == "ArgMax")
    op, x = call.op, call.input()
    if all(size is not None and dims.at_least(size, 1) for size in x.value.shape or [None]):
        _, index = op.many("TopK", 2, x, [1], axis=axis, largest=largest)
    else:  # older runtimes divide by the number of rows, unless k is 0
        _, index = op.many("TopK", 2, x, [op.Min(op.Size(x), 1)], axis=axis, largest=largest)
        index = op.Reshape(index, op.ScatterElements(op.Shape(x), [axis], [1]), allowzero=1)
    return index if call.attr("keepdims") else op.Squeeze(index, [axis])


@body_of("TopK")
def top_unsigned(call: Call) -> Results:
    if call.input_type(0) != TensorProto.UINT64:
        return None
    values, indices = call.op.many("TopK", 2, signed_in_order(call.input()), call.input(1), **call.attrs)
    return [(values + -(2**63)).cast(TensorProto.UINT64), indices]


@infers("TopK")
def top_k(call: Call) -> list[Fact]:
    shape = call.shape()
    axis, k = call.axis(len(shape)), (call.sizes("k") or call.sizes("K") or (None,))[0]
    if k is not None and (dims.at_least(k - 1, shape[axis]) or dims.at_least(-1, k)):
        raise OutOfRangeError(f"k is {k}, and axis {axis} has the size {shape[axis]}.")
    return call.results((*shape[:axis], k, *shape[axis + 1 :]))


@new_at(11, "TopK")
def only_the_largest(call: Call) -> Results:
    call.attrs.pop("sorted", None)  # any order will do where none is asked for
    if call.attr("axis") != -1:
        axis_from_the_front(call)
    if call.attr("largest"):
        return None
    x = call.input()
    if not is_float(x.elem_type):
        return None
    values, indices = call.op.many("TopK", 2, -x, call.input(1), axis=call.attr("axis"))
    return [-values, indices]


@gradient_of("TopK")
def top_k_gradient(call: Backward, dy: Operand) -> Gradients:
    return call.op.ScatterElements(full_like(call.input(), 0), call.output(1), dy, axis=call.attr("axis"))
