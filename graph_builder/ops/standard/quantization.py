"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

import math
from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from graph_builder.dims import known_in, same
from graph_builder.errors import OpsetError
from graph_builder.ops.call import Call
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import gone_at, new_at, put, size_along
from graph_builder.ops.registry import (
    BatchAxis,
    Layout,
    Results,
    Trait,
    batch_axes_of,
    batching_of,
    body_of,
    declare,
    decomposes,
    layout_of,
)
from graph_builder.ops.tensor_ops import along
from graph_builder.ops.trait_rules import batch_axes_at, on_first_input, on_next_axis
from graph_builder.ops.transform_calls import Batch
from graph_builder.types import DTYPES

_BOTH = ("QuantizeLinear", "DequantizeLinear")
_BYTES: dict[int, type] = {TensorProto.INT4: np.int8, TensorProto.UINT4: np.uint8}
declare(Trait.DISCONTINUOUS | Trait.QUANTIZES, "QuantizeLinear", "DynamicQuantizeLinear")
declare(Trait.DEQUANTIZES, "DequantizeLinear")


def _has_one_scale(call: Call) -> bool:
    return known_in(call.input(1).value.shape, ((), (1,)))


@new_at(13, *_BOTH)
def one_scale(call: Call) -> None:
    if not _has_one_scale(call):
        raise OpsetError("a scale for each channel needs opset 13.")
    call.attrs.pop("axis", None)


@new_at(21, "DequantizeLinear")
def without_blocks(call: Call) -> Results:
    return _dequantized(call) if call.attr("block_size") else None


@body_of("DequantizeLinear")
def plainly_dequantized(call: Call) -> Results:
    """Without blocks, and with 4-bit constants in bytes."""
    if call.attr("block_size"):
        return _dequantized(call)
    x, zero = _in_bytes(call.input()), call.optional(2)
    if x.elem_type == call.input_type(0):
        return None
    return call.op.DequantizeLinear(x, call.input(1), None if zero is None else _in_bytes(zero), **call.attrs)


def _in_bytes(codes: Operand) -> Operand:
    """A constant of 4 bits in 8. onnxruntime 1.18 has no such types, and OpenVINO crashes on folding them."""
    tensor, dtype = codes.value.tensor, _BYTES.get(codes.elem_type)
    if tensor is None or dtype is None or codes.value.is_graph_input():
        return codes
    return codes.op.literal(tensor.numpy().astype(dtype))


def _dequantized(call: Call) -> Operand:
    steps, scale, zero = _in_bytes(call.input()).cast(TensorProto.FLOAT), call.input(1), call.optional(2)
    return ((steps if zero is None else steps - _spread(call, zero)) * _spread(call, scale)).cast(scale.elem_type)


def _spread(call: Call, parameter: Operand) -> Operand:
    """Scales or zero points, in float32, that broadcast against the data."""
    op, parameter, rank = call.op, _in_bytes(parameter).cast(TensorProto.FLOAT), len(call.shape())
    if not call.attr("block_size") and parameter.value.shape is not None and same(math.prod(parameter.shape), 1):
        return parameter.reshape()
    axis = call.axis(rank)
    if block := call.attr("block_size"):
        return op.Gather(parameter, op.Range(0, size_along(call.input(), axis), 1) / block, axis=axis)
    return op.Reshape(parameter, [-1] + [1] * (rank - axis - 1))


@body_of("QuantizeLinear")
def rounded_and_clipped(call: Call) -> Results:
    op, zero = call.op, call.optional(2)
    to = zero.elem_type if zero is not None else call.attr("output_dtype", 0) or TensorProto.UINT8
    if DTYPES[to].kind not in "iu" or "axis" not in call.schema.attributes:
        return None
    steps = op.Round(call.input().cast(TensorProto.FLOAT) / _spread(call, call.input(1)))
    limits = np.iinfo(DTYPES[to])
    return op.Clip(steps if zero is None else steps + _spread(call, zero), limits.min, limits.max).cast(to)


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


@batch_axes_of(*_BOTH)
def beside_the_scales(call: Call) -> Iterator[BatchAxis]:
    rank, scales = len(call.shape()), call.shape(1)
    if not call.attr("block_size") and (same(math.prod(scales), 1) or call.schema.since >= 13):
        yield from batch_axes_at(
            call, (axis for axis in range(rank) if same(math.prod(scales), 1) or axis != call.axis(rank))
        )


@batching_of(*_BOTH)
def with_the_same_scales(call: Batch) -> Results:
    if same(math.prod(call.shape(1)), 1) and not call.attr("block_size"):
        return on_first_input(call)
    return None if call.attr("block_size") or call.schema.since < 13 else on_next_axis(call)


@decomposes(*_BOTH)
def quantizing_by_arithmetic(call: Call) -> Results:
    op, x, scale, zero = call.op, call.input(), call.input(1), call.optional(2)
    quantizes = call.schema.name == "QuantizeLinear"
    if call.attr("block_size") or (quantizes and call.dtype.kind not in "iu"):
        return None if quantizes else _dequantized(call)

    def aligned(each: Operand) -> Operand:
        each = each.reshape() if same(math.prod(each.shape), 1) else along(each, call.attr("axis", 1) % x.ndim, x.ndim)
        return each.cast(scale.elem_type)

    x, shift = x.cast(scale.elem_type), 0 if zero is None else aligned(zero)
    if not quantizes:
        return ((x - shift) * aligned(scale)).cast(call.elem_types[0])
    # A QuantizeLinear saturates, and reads the quotient past the Round, so that a gradient still finds it in its way.
    steps = x / aligned(scale)
    codes = op.Where(op.IsNaN(steps), steps, op.Round(steps) + shift).cast(TensorProto.FLOAT)
    return op.QuantizeLinear(codes, np.float32(1), np.zeros((), call.dtype))


@layout_of(*_BOTH)
def per_tensor_layout(call: Call) -> Layout | None:
    return Layout() if known_in(call.shape(1), ((), (1,))) else None
