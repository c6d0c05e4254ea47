"""Operators that rearrange or sample tensors. Several have since entered the standard."""

import math

from onnx import TensorProto

from graph_builder.dims import at_least
from graph_builder.errors import ShapeError
from graph_builder.ir.value import Value
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.contrib.delegation import infer_as
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import body_of, infers
from graph_builder.schemas import MICROSOFT
from graph_builder.types import TensorType


@infers("GatherND", "Trilu", "Pad", domain=MICROSOFT)
def as_in_the_standard(call: Call) -> list[Fact]:
    return infer_as(call, call.schema.name, call.inputs)


@body_of("Trilu", "GridSample", domain=MICROSOFT)
def standard_body(call: Call) -> Operand:
    return call.op.one(call.schema.name, *call.inputs, **call.attrs)


@infers("GridSample", domain=MICROSOFT)
def grid_sample(call: Call) -> Fact:
    x = call.ranked(0, 4)
    return call.result([*x[:2], *call.ranked(1, 4)[1:3]], elem_type=call.input_type(0))


@infers("Range", domain=MICROSOFT)
def range_of(call: Call) -> list[Fact]:
    one = Value("", TensorType(call.elem_types[0], ()))
    one.content = (1,) if call.elem_types[0] in (TensorProto.INT32, TensorProto.INT64) else None
    return infer_as(call, "Range", [*call.inputs[:2], call.operand("delta") or one])


@infers("ExpandDims", domain=MICROSOFT)
def expand_dims(call: Call) -> list[Fact]:
    return infer_as(call, "Unsqueeze", call.inputs)


@infers("UnfoldTensor", domain=MICROSOFT)
def unfold(call: Call) -> Fact:
    shape, size, step = list(call.ranked(0, 1, math.inf)), call.attr("size"), call.attr("step")
    axis = call.axis(len(shape), call.attr("dim"))
    if step < 1 or at_least(size - 1, shape[axis]):
        raise ShapeError(f"windows of {size}, {step} apart, do not fit the size {shape[axis]}.")
    shape[axis] = (shape[axis] - size) // step + 1
    return call.result([*shape, size])


@infers("MaxpoolWithMask", domain=MICROSOFT)
def pool_with_mask(call: Call) -> list[Fact]:
    return infer_as(call, "MaxPool", call.inputs[:1])


@infers("CropAndResize", domain=MICROSOFT)
def crop_and_resize(call: Call) -> Fact:
    return call.result([call.ranked("rois", 2)[0], call.ranked(0, 4)[1], *(call.sizes("crop_size", 2) or ())])


@infers("Unique", domain=MICROSOFT)
def unique(call: Call) -> list[Fact]:
    return call.results([None], call.ranked(0, 1), [None])


@infers("MurmurHash3", domain=MICROSOFT)
def hashed(call: Call) -> Fact:
    return call.result(call.shape(), elem_type=TensorProto.UINT32 if call.attr("positive") else TensorProto.INT32)


@infers("DynamicTimeWarping", domain=MICROSOFT)
def time_warping(call: Call) -> Fact:
    call.ranked(0, 2, 3)
    return call.result([2, None])
