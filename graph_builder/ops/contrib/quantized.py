"""Operators on quantized tensors."""

import math

from onnx import TensorProto

from graph_builder.dims import known_in, same
from graph_builder.errors import SignatureError
from graph_builder.ops.axes import broadcast_shapes, same_size
from graph_builder.ops.call import Call, Fact, UnknownError
from graph_builder.ops.contrib.delegation import check_shape, infer_as, shaped
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import Trait, batch_axes_of, body_of, costs, declare, infers
from graph_builder.ops.standard.matmul import matmul_cost
from graph_builder.ops.trait_rules import all_but_last_axis
from graph_builder.schemas import MICROSOFT
from graph_builder.types import TensorType

batch_axes_of("MatMulNBits", "MatMulBnb4", domain=MICROSOFT)(all_but_last_axis)
costs("MatMulNBits", "MatMulBnb4", "DynamicQuantizeMatMul", "MatMulIntegerToFloat", domain=MICROSOFT)(matmul_cost)
declare(Trait.DISCONTINUOUS | Trait.QUANTIZES, "QuantizeLinear", "QuantizeWithOrder", "QuantizeBFP", domain=MICROSOFT)
declare(Trait.DEQUANTIZES, "DequantizeLinear", domain=MICROSOFT)


def _retyped(facts: list[Fact], elem_type: int) -> Fact:
    type_ = facts[0].type
    return Fact(TensorType(elem_type, type_.shape if isinstance(type_, TensorType) else None))


@infers("QuantizeLinear", "DequantizeLinear", domain=MICROSOFT)
def quantize(call: Call) -> Fact:
    value = call.operand(0)
    if value and value.shape is not None and "axis" in call.attrs and not known_in(call.shape(1), ((), (1,))):
        check_shape(call, call.schema.input(1).name, call.shape()[call.axis(len(value.shape))])
    return call.result(
        value.shape if value else None, elem_type=call.elem_types[0] or call.input_type(2, TensorProto.UINT8)
    )


@body_of("QuantizeLinear", "DequantizeLinear", domain=MICROSOFT)
def quantize_body(call: Call) -> Operand:
    return call.op.one(call.schema.name, *call.inputs, axis=call.attr("axis"))


@infers("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", domain=MICROSOFT)
def unary(call: Call) -> Fact:
    for formal in call.schema.inputs[1:]:
        call.check_scalar(formal.name)
    if "axis" in call.schema.attributes:
        call.axis(len(call.shape()))
    return call.result(call.shape())


@infers("QLinearAdd", "QLinearMul", "QLinearWhere", domain=MICROSOFT)
def broadcasting(call: Call) -> Fact:
    names = [formal.name for formal in call.schema.inputs]
    data = [name for name in names if not name.endswith(("scale", "zero_point"))]
    for name in names:
        if name not in data:
            call.check_scalar(name)
    return call.result(broadcast_shapes(*map(call.shape, data)))


@infers("QLinearConcat", domain=MICROSOFT)
def concat(call: Call) -> list[Fact]:
    if len(call.inputs) % 3 != 2:
        raise SignatureError("after the result's scale and zero point, each tensor comes with its own.")
    return infer_as(call, "Concat", call.inputs[2::3])


@infers("QLinearConv", "QLinearAveragePool", "QLinearGlobalAveragePool", "NhwcMaxPool", domain=MICROSOFT)
def windowed(call: Call) -> list[Fact]:
    x, op_type = call.ranked(0, 3, math.inf), call.schema.name.removeprefix("QLinear").removeprefix("Nhwc")
    is_last = call.attr("channels_last", 1)
    inputs = [shaped((x[0], x[-1], *x[1:-1]) if is_last else x), call.operand("w"), call.operand("B")]
    facts = infer_as(call, op_type, inputs if op_type == "Conv" else inputs[:1])
    sizes = list(facts[0].type.sizes()) if facts[0].type else []
    return call.results([sizes[0], *sizes[2:], sizes[1]]) if is_last else facts


@infers("DynamicQuantizeMatMul", "MatMulIntegerToFloat", "MatMulInteger16", domain=MICROSOFT)
def matmul(call: Call) -> Fact:
    facts = infer_as(call, "MatMul", call.inputs[:2])
    check_shape(call, "bias", call.shape("B")[-1])
    is_unsigned = call.input_type("A") == call.input_type("B") == TensorProto.UINT16
    return _retyped(facts, call.elem_types[0] or (TensorProto.UINT32 if is_unsigned else TensorProto.INT32))


def _rescaled(call: Call, a: Operand, a_scale: Operand, a_zero_point: Operand | None) -> Operand:
    scale = call.input("b_scale")
    product = call.op.MatMulInteger(a, call.input("B"), a_zero_point, call.optional("b_zero_point"))
    y = product.cast(scale.elem_type) * (a_scale * scale)
    return y + call.input("bias") if call.operand("bias") else y


@body_of("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_matmul_body(call: Call) -> Operand:
    return _rescaled(call, *call.op.many("DynamicQuantizeLinear", 3, call.input()))


@body_of("MatMulIntegerToFloat", domain=MICROSOFT)
def integer_matmul_body(call: Call) -> Operand:
    return _rescaled(call, call.input(), call.input("a_scale"), call.optional("a_zero_point"))


@infers("QGemm", domain=MICROSOFT)
def gemm(call: Call) -> Fact:
    call.ranked("A", 2)
    facts = infer_as(call, "Gemm", [call.operand(name) for name in "ABC"])
    return _retyped(facts, call.input_type("y_zero_point", TensorProto.FLOAT))


@infers("MatMulNBits", "MatMulBnb4", domain=MICROSOFT)
def matmul_with_packed_weights(call: Call) -> Fact:
    a, (inner, columns) = call.ranked(0, 1, math.inf), (call.attr("K"), call.attr("N"))[:: call.attr("transB", 1) or -1]
    same_size([a[-1], inner], "the inner sizes")
    check_shape(call, "bias", columns)
    return call.result([*a[:-1], columns])


def unpacked(packed: Operand, bits: int) -> Operand:
    """The codes in some bytes, as float32. The last axis grows, and the lowest bits of a byte come first."""
    if bits == 8:
        return packed.cast(TensorProto.FLOAT)
    op, places = packed.op, [2**shift for shift in range(0, 8, bits)]
    codes = op.Mod(op.Unsqueeze(packed.cast(TensorProto.INT32), axes=[-1]) / places, 2**bits)
    return op.Reshape(codes, [0] * (packed.ndim - 1) + [packed.shape[-1] * len(places)]).cast(TensorProto.FLOAT)


@body_of("MatMulNBits", domain=MICROSOFT)
def matmul_with_blocks_body(call: Call) -> Operand | None:
    """It multiplies in floats, which every `accuracy_level` allows."""
    op, x, (depth, columns, bits, block) = call.op, call.input(), map(call.attr, ("K", "N", "bits", "block_size"))
    if bits not in (2, 4, 8) or call.attr("weight_prepacked", 0):
        return None
    count, zeros, groups = -(-depth // block), call.optional("zero_points"), call.optional("g_idx")

    def by_column(each: Operand, size: int) -> Operand:
        """Each input may be flat, and padded."""
        if each.elem_type == TensorProto.UINT8:
            each = unpacked(each.reshape(columns, math.prod(each.shape) // columns), bits)
            return each if same(each.shape[1], size) else op.Slice(each, [0], [size], [1])
        return each.reshape(columns, size).cast(TensorProto.FLOAT)

    def spread(each: Operand) -> Operand:
        blocks = op.Range(0, depth, 1) / block if groups is None else op.Slice(groups, [0], [depth], [0])
        return op.Gather(by_column(each, count), blocks, axis=1)

    if known_in(0, call.shape("B")):  # an omitted projection
        y = op.Expand(op.literal(0, x.elem_type), op.Concat(op.Shape(x, end=-1), [columns], axis=0))
    else:
        steps = by_column(call.input("B"), depth) - (2 ** (bits - 1) if zeros is None else spread(zeros))
        y = x @ (steps * spread(call.input("scales"))).transpose(1, 0).cast(x.elem_type)
    return y + call.input("bias") if call.operand("bias") else y


@infers("MatMulFpQ4", domain=MICROSOFT)
def matmul_with_stated_shape(call: Call) -> list[Fact]:
    shape = call.sizes("B_shape")
    if not shape or None in shape:
        raise UnknownError
    return infer_as(call, "MatMul", [call.operand("A"), shaped(shape)])


@infers("GatherBlockQuantized", domain=MICROSOFT)
def gather_blocks(call: Call) -> Fact:
    data = list(call.ranked(0, 1, math.inf))
    axis = call.axis(len(data), call.attr("gather_axis"))
    if call.input_type(0) == TensorProto.UINT8:  # several elements are packed into each byte
        data[-1] *= 8 // max(call.attr("bits"), 1)
    return call.result([*data[:axis], *call.shape("indices"), *data[axis + 1 :]])


@infers("GatherPacked", domain=MICROSOFT)
def gather_packed(call: Call) -> Fact:
    return call.result([*call.shape("indices"), call.attr("K")], elem_type=call.attr("output_dtype"))
