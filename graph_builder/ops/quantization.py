"""Ops that map between floats and small integers."""

import numpy as np
from onnx import TensorProto

from graph_builder.errors import OpsetError
from graph_builder.ops.call import Call
from graph_builder.ops.changes import gone_at, new_at, put, size_along
from graph_builder.ops.registry import Results, Trait, declare
from graph_builder.ops.writing import Operand
from graph_builder.types import DTYPES

_BOTH = ("QuantizeLinear", "DequantizeLinear")
declare(Trait.STEP, "QuantizeLinear", "DynamicQuantizeLinear")


def _has_one_scale(call: Call) -> bool:
    return call.input(1).value.shape in ((), (1,))


@new_at(13, *_BOTH)
def one_scale(call: Call) -> None:
    if not _has_one_scale(call):
        raise OpsetError("a scale for each channel needs opset 13.")
    call.attrs.pop("axis", None)


@new_at(21, "DequantizeLinear")
def without_blocks(call: Call) -> Results:
    return _dequantized(call) if call.attr("block_size") else None


def _dequantized(call: Call) -> Operand:
    op, x, scale, zero, rank = call.op, call.input(), call.input(1), call.optional(2), len(call.shape())
    axis, block = call.axis(rank), call.attr("block_size")

    def spread(each: Operand) -> Operand:
        each = each.cast(TensorProto.FLOAT)
        if block:
            return op.Gather(each, op.Range(0, size_along(x, axis), 1) / block, axis=axis)
        return op.Reshape(each, [-1] + [1] * (rank - axis - 1))

    steps = x.cast(TensorProto.FLOAT)
    return ((steps if zero is None else steps - spread(zero)) * spread(scale)).cast(scale.elem_type)


@new_at(19, "QuantizeLinear")
def only_float8_saturates(call: Call) -> None:
    call.attrs.pop("saturate", None)  # older opsets have no float8, and are refused for that


@gone_at(19, "QuantizeLinear")
def data_of_the_type_of_the_scale(call: Call) -> None:
    if call.input_type(0) == TensorProto.INT32 and call.op.opset < 23:
        put(call, "x", call.input().cast(TensorProto.FLOAT))


@new_at(21, "QuantizeLinear")
def type_by_the_zero_point(call: Call) -> None:
    to = call.attrs.pop("output_dtype", 0)
    if to and not call.operand("y_zero_point"):
        zeros = call.op.literal(np.zeros((), DTYPES[to]))
        shape = call.op.Shape(call.input(1))
        put(call, "y_zero_point", zeros if call.input(1).value.shape == () else call.op.Expand(zeros, shape))


@new_at(23, "QuantizeLinear")
def dividing_in_the_type_of_the_data(call: Call) -> None:
    if precision := call.attrs.pop("precision", 0) or call.input_type(1):
        put(call, "x", call.input().cast(precision))
        put(call, "y_scale", call.input(1).cast(precision))


@new_at(23, "DequantizeLinear")
def type_by_the_scale(call: Call) -> None:
    if to := call.attrs.pop("output_dtype", 0):
        put(call, "x_scale", call.input(1).cast(to))
