"""Integers in OpenVINO, which holds every integer as an int32, and computes many operators on them in float32.

Exact there are Add, Sub, Mul, Max, Min, the bitwise operators, CumSum, TopK and whatever only moves elements. The
others are written in these, wherever their operands may be too large for float32.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from onnx import TensorProto

from graph_builder.dims import at_least, same
from graph_builder.emit.workarounds.dataflow import Dataflow
from graph_builder.emit.workarounds.detection import EVERY_OPERATOR, Stage, works_around
from graph_builder.emit.workarounds.edits import Edit, adaptation, opaque_zero, refusal, replacement, same_call
from graph_builder.emit.workarounds.openvino.index_checks import checked
from graph_builder.emit.workarounds.openvino.integer_ranges import IntegerRanges, Source, data_inputs, limits_of
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.node import Node
from graph_builder.ir.splice import remove_if_unused
from graph_builder.ir.value import Value
from graph_builder.ops import Call, Trait, has
from graph_builder.ops.operands import Operand, Operators
from graph_builder.ops.trait_rules import reduced_axes
from graph_builder.types import DTYPES, is_integer

_INT32, _UINT32, _FLOAT = TensorProto.INT32, TensorProto.UINT32, TensorProto.FLOAT
_IN_FLOAT32, _IN_INT32 = 2**24, 2**31  # the integers below these are exact
_LONG = (TensorProto.INT64, TensorProto.UINT64)
_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_BY_ORDER = ("Max", "Min", "Clip", "ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "TopK", "Unique")
_GROWING = ("Add", "Sub", "Mul", "MatMul", "Einsum", "Pow", "ReduceSum", "CumSum", "ReduceProd")
_ARITHMETIC = (*_GROWING, "Div", "Mod", "Neg", "Abs", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "Range")
_OVERFLOW = "an integer needs more than 32 bits"

Write = Callable[[Call], Operand | list[Operand]]


@works_around("BitShift", inputs=2, fault="32-bit integers", stage=Stage.FORMS)
def shift_in_floats(node: Node, flow: Dataflow, x: Value, count: Value) -> Edit | None:
    """The kernel multiplies or divides by a power of two in float32. The next stages make the same exact."""
    low, high = limits_of(x.elem_type)
    if low < 0:
        return refusal("OpenVINO has no exact shift of signed integers.")
    bits, number, is_left = high.bit_length(), flow.number(count), node.attrs["direction"] == "LEFT"

    def write(op: Operators, x: Operand, count: Operand) -> Operand:
        if number is not None and number < bits:
            power = op.literal(np.full(count.shape, 2**number, DTYPES[x.elem_type]))
            return x * power if is_left else x / power
        table = op.literal(np.array([2**each for each in range(bits)], DTYPES[x.elem_type]))
        power = op.Gather(table, op.Min(count, bits - 1).cast(TensorProto.INT64))
        return (x * power if is_left else x / power) * (count < bits).cast(x.elem_type)

    return replacement(write)


@works_around("Div", inputs=2, fault="floored constant quotients", is_certain=True, stage=Stage.FORMS)
def folded_quotient(node: Node, flow: Dataflow, a: Value, b: Value) -> Edit | None:
    """Constant folding floors a quotient, where the kernel truncates it. They agree if it is whole."""
    if not is_integer(a.elem_type) or _is_a_multiple(a, b, flow):
        return None
    is_affected = any(type(item) is int and item < 0 for x in (a, b) for item in x.content or ())
    if flow.is_constant(a) and flow.is_constant(b):
        is_affected = any(flow.analysis(IntegerRanges)[x].low < 0 for x in (a, b))
    elif a.content is None or b.content is None:  # it folds the fixed entries of a shape too
        return None
    return replacement(lambda op, a, b: (a - op.Mod(a, b, fmod=1)) / b) if is_affected else None


def _is_a_multiple(a: Value, b: Value, flow: Dataflow) -> bool:
    """Whether `a` is `x - x % b`."""
    difference = flow.producer(a, "Sub")
    remainder = difference and flow.producer(difference.inputs[1], "Mod")
    return bool(difference and remainder and remainder.inputs == (difference.inputs[0], b))


@works_around(EVERY_OPERATOR, fault="32-bit integers", stage=Stage.INTEGERS)
def inexact_integers(node: Node, flow: Dataflow) -> Edit | None:
    first, y = next(filter(None, node.inputs), None), node.outputs[0]
    if first is None or node.subgraphs or not (is_integer(first.elem_type) or is_integer(y.elem_type)):
        return None
    ranges = flow.analysis(IntegerRanges)
    if _needs_64_bits(node, first, ranges):
        return refusal("its integers need more than 32 bits, and OpenVINO computes int64 in 32. Use int32 or floats.")
    if flow.is_constant(y) and not has(node, Trait.CASTS):
        return None
    if has(node, Trait.CASTS):
        write = _cast(first, y, ranges)
    elif first.elem_type == _UINT32 and any(ranges[x].high >= _IN_INT32 for x in data_inputs(node, _UINT32)):
        write = _unsigned(node, ranges) or _exact(node, first, ranges)
    elif y.elem_type in _LONG and ranges.looks_up_a_power_of_two(node):
        write = _checked_for_saturation
    elif y.content is not None and None not in y.content and ranges[y].typical < _IN_FLOAT32:
        return None  # sizes
    else:
        write = _exact(node, first, ranges)
        if node.op_type in _GROWING and y.elem_type in _LONG and write is not _checked_in_float32:
            found = ranges.unwrapped[y]
            # A float that no lane of the result depends on may be NaN, and its integer is then any number.
            if found.magnitude >= _IN_INT32 and not found.source & Source.FLOATS and _may_grow(node, ranges):
                write = partial(_checked_for_overflow, write or same_call)
    return write and adaptation(write)


@works_around(EVERY_OPERATOR, fault="32-bit integers", stage=Stage.FLOATS)
def saturated_constant(node: Node, flow: Dataflow) -> Edit | None:
    """A uint32 constant is clipped to int32's range. So it is cast from its bits, after constant folding."""
    tensors = {at: constant_tensor(flow.model, x) for at, x in enumerate(node.inputs) if x and x.elem_type == _UINT32}
    large = {at: tensor.numpy() for at, tensor in tensors.items() if tensor and (tensor.numpy() >= _IN_INT32).any()}

    def edit(op: Operators, node: Node) -> None:
        given = [value for value in node.inputs if value]
        for at, array in large.items():
            bits = op.literal(array.astype(np.int32)) + opaque_zero(op).cast(_INT32)
            node.replace_input(at, bits.cast(_UINT32).value)
        remove_if_unused(given)

    return edit if large else None


def _needs_64_bits(node: Node, first: Value, ranges: IntegerRanges) -> bool:
    """On everyday data. A huge constant is fine as a sentinel or as a slice's end: OpenVINO saturates it."""
    y = node.outputs[0]
    if node.op_type in _COMPARISONS and first.elem_type in _LONG:  # two sentinels saturate to the same number
        smaller, larger = sorted(ranges[x].typical for x in node.inputs if x)
        return smaller > _IN_INT32 and larger - smaller > 1
    is_converted = has(node, Trait.CASTS) and y.elem_type not in (*_LONG, TensorProto.BOOL)
    is_computed = node.op_type in _ARITHMETIC
    values = data_inputs(node, first.elem_type) if is_computed or is_converted else []
    values += [y] if is_computed or y.is_graph_output() else []
    found = [ranges[value] for value in values if value.elem_type in _LONG]
    return any(each.typical > _IN_INT32 for each in found)


def _may_grow(node: Node, ranges: IntegerRanges) -> bool:
    """Whether operands that fit in 32 bits may give a result that does not. Adding a small number hardly does."""
    magnitudes = [ranges[x].magnitude for x in data_inputs(node, node.outputs[0].elem_type)]
    if node.op_type in ("Add", "Sub", "Mul"):
        return min(magnitudes) > (1 if node.op_type == "Mul" else _IN_FLOAT32)
    return True


def _exact(node: Node, first: Value, ranges: IntegerRanges) -> Write | None:
    op_type, y = node.op_type, node.outputs[0]
    operands = data_inputs(node, first.elem_type if op_type in _COMPARISONS else y.elem_type)
    if not operands or not is_integer(operands[0].elem_type):
        return None
    are_wide = [ranges[x].magnitude > _IN_FLOAT32 for x in operands]
    if op_type in _COMPARISONS:  # rounding keeps the order of a large number and a small one
        return _comparison if all(are_wide) else None
    if limits_of(y.elem_type)[1] < 2**16 and op_type in (
        "Div",
        "BitShift",
        "Pow",
    ):  # they round, or keep the bits that must drop out
        return _in_32_bits
    if op_type in ("Where", "Clip", "Div", "Mod", "ReduceMax", "ReduceMin"):
        return (
            {"Where": _where, "Clip": _clip, "Div": _division, "Mod": _division}.get(op_type, _reduction)
            if any(are_wide)
            else None
        )
    if op_type == "Min" and len(operands) == 2 and any(are_wide) and _is_next_to_a_max(node):
        return lambda call: _extreme("Min", *_operands(call))
    if ranges.unwrapped[y].magnitude <= _IN_FLOAT32:
        return None
    if op_type == "ReduceSum":
        return _reduction
    if op_type == "MatMul" and _has_a_vector(*operands):
        return _product_with_a_vector
    if (
        op_type == "Pow"
        and (exponent := ranges[operands[-1]]).low == exponent.high
        and 1 <= exponent.low <= 8
        and not operands[-1].shape
    ):
        return partial(_power, exponent.low)
    is_rounded = op_type in ("MatMul", "Einsum", "Gemm", "Pow") or (
        has(node, Trait.REDUCES) and op_type not in _BY_ORDER
    )
    return _checked_in_float32 if is_rounded else None


def _is_next_to_a_max(node: Node) -> bool:
    neighbours = [*(x.producer for x in node.inputs if x), *(reader for reader, _ in node.outputs[0].uses)]
    return any(each and each.op_type == "Max" for each in neighbours)


def _operands(call: Call) -> list[Operand]:
    return [call.op.wrap(value) for value in call.inputs if value]


def _comparison(call: Call) -> Operand:
    """In int32, where a difference wraps around. OpenVINO would negate an int64 constant before it saturates it."""
    a, b = (_saturated(x) if x.elem_type in _LONG else x for x in _operands(call))
    return _compared(call.schema.name, a, b)


def _saturated(x: Operand) -> Operand:
    """As OpenVINO holds it. The zero keeps constant folding from the Cast, which would drop the high bits."""
    return (x + opaque_zero(x.op).cast(x.elem_type)).cast(_INT32)


def _compared(op_type: str, a: Operand, b: Operand) -> Operand:
    """A difference may wrap around, but is 0 only for equal numbers."""
    op = a.op
    if op_type == "Equal":
        return op.Equal(a - b, 0)
    a, b = (b, a) if op_type.startswith("Greater") else (a, b)
    return op.Equal(op.Max(a, b) - b, 0) if op_type.endswith("OrEqual") else ~op.Equal(op.Max(a, b) - a, 0)


def _where(call: Call) -> Operand:
    condition, a, b = _operands(call)
    return condition.cast(a.elem_type) * a + (~condition).cast(a.elem_type) * b


def _clip(call: Call, convert: Callable[[Operand], Operand] = lambda x: x) -> Operand:
    x = convert(call.input())
    for op_type, bound in (("Max", call.optional("min")), ("Min", call.optional("max"))):
        x = _extreme(op_type, x, convert(bound)) if bound else x
    return x


def _extreme(op_type: str, a: Operand, b: Operand) -> Operand:
    """Min is written with Max, since the two together would be fused into a Clip."""
    return a.op.Max(a, b) if op_type == "Max" else a + b - a.op.Max(a, b)


def _divided(a: Operand, b: Operand) -> Operand:
    """The quotient of int32s that are not negative: float32's, corrected twice by the exact remainder."""
    quotient = a / b
    quotient += (a - quotient * b) / b
    remainder = a - quotient * b
    return quotient - (remainder < 0).cast(_INT32) + ((remainder >= 0) & (remainder - b >= 0)).cast(_INT32)


def _division(call: Call) -> Operand:
    op, elem_type = call.op, call.input_type(0)
    carrier = TensorProto.INT64 if elem_type in _LONG else _INT32
    a, b = (x.cast(carrier) for x in _operands(call))
    quotient = _divided(op.Abs(a).cast(_INT32), op.Abs(b).cast(_INT32)).cast(carrier) * op.Sign(a) * op.Sign(b)
    if call.schema.name == "Div":
        return quotient.cast(elem_type)
    remainder = a - quotient * b
    if not call.attr("fmod"):
        remainder += b * (op.Sign(remainder) * op.Sign(b) < 0).cast(carrier)
    return remainder.cast(elem_type)


def _reduced(op_type: str, x: Operand, axis: int) -> Operand:
    """Along one axis, which is kept."""
    op = x.op
    if not at_least(x.shape[axis], 1):
        low, high = limits_of(x.elem_type)
        identity = {"ReduceSum": 0, "ReduceMax": max(low, -_IN_INT32), "ReduceMin": min(high, _IN_INT32 - 1)}[op_type]
        sizes = [1 if each == axis else size for each, size in enumerate(x.shape)]
        x = op.Concat(op.Expand(op.literal(identity, x.elem_type), sizes), x, axis=axis)
    if op_type == "ReduceSum":
        return op.Slice(op.CumSum(x, axis), [-1], [_IN_INT32 - 1], [axis])
    return op.many("TopK", 2, x, [1], axis=axis, largest=int(op_type == "ReduceMax"))[0]


def _reduction(call: Call, x: Operand | None = None) -> Operand:
    x, axes = x or call.input(), reduced_axes(call)
    for axis in axes:
        x = _reduced(call.schema.name, x, axis)
    return call.op.Squeeze(x, axes) if axes and not call.attr("keepdims") else x


def _has_a_vector(a: Value, b: Value) -> bool:
    if a.shape is None or b.shape is None:
        return False
    return min(len(a.shape), len(b.shape)) == 1 or same(a.shape[-2], 1) or same(b.shape[-1], 1)


def _product_with_a_vector(call: Call) -> Operand:
    op, (a, b) = call.op, _operands(call)
    rows, columns = (op.Unsqueeze(a, [0]) if a.ndim == 1 else a), (op.Unsqueeze(b, [1]) if b.ndim == 1 else b)
    terms = op.Unsqueeze(rows, [rows.ndim]) * op.Unsqueeze(columns, [columns.ndim - 2])
    rank = terms.ndim
    return op.Squeeze(
        _reduced("ReduceSum", terms, rank - 2), [rank - 3] * (a.ndim == 1) + [rank - 2] + [rank - 1] * (b.ndim == 1)
    )


def _power(exponent: int, call: Call) -> Operand:
    result = call.input()
    for _ in range(exponent - 1):
        result *= call.input()
    return result


def _estimate(call: Call) -> Operand:
    """The result's magnitude, in float32."""
    op, has_axes = call.op, call.schema.name == "CumSum" or call.schema.name.startswith("Reduce")
    floats = [x.cast(_FLOAT) for x in _operands(call)[: 1 if has_axes else None]]
    return op.Abs(same_call(call, *floats)[0])


def _checked_for_overflow(write: Write, call: Call) -> Operand:
    result = write(call)
    too_large = _estimate(call) > float(_IN_INT32)
    return checked(result[0] if isinstance(result, list) else result, too_large, _OVERFLOW)


def _checked_for_saturation(call: Call) -> Operand:
    (result,) = same_call(call)
    return checked(result, call.op.Abs(result.cast(_FLOAT)) >= float(_IN_INT32), _OVERFLOW)


def _checked_in_float32(call: Call) -> Operand:
    return checked(same_call(call)[0], _estimate(call) > float(_IN_FLOAT32), "an integer needs more than 24 bits")


def _wrapped(x: Operand, elem_type: int) -> Operand:
    """A cast that drops the high bits. OpenVINO's saturates at 8 bits, and does nothing at 16."""
    low, high = limits_of(elem_type)
    x = x.cast(_INT32)
    if x.op.opset >= 18:
        return (x.op.BitwiseAnd(x - low, high - low) + low).cast(elem_type)
    # The first subtraction leaves a number that float32 holds.
    x -= x / (high - low + 1) * (high - low + 1)
    return (x.op.Mod(x - low, high - low + 1) + low).cast(elem_type)


def _in_32_bits(call: Call) -> Operand:
    operands = [x.cast(_INT32) if is_integer(x.elem_type) else x for x in _operands(call)]
    return _wrapped(same_call(call, *operands)[0], call.input_type(0))


def _terms(x: Value) -> list[Value]:
    """The operands of arithmetic on sizes."""
    node = x.producer
    is_arithmetic = node is not None and node.op_type in ("Add", "Sub", "Mul") and x.content is not None
    return [each for each in node.inputs if each] if node and is_arithmetic else []


def _degree(x: Value) -> int:
    """Of a polynomial in sizes."""
    if x.producer is None or not (terms := _terms(x)):
        return int(not (x.content and all(type(item) is int for item in x.content)))
    return sum(map(_degree, terms)) if x.producer.op_type == "Mul" else max(map(_degree, terms))


def _in_floats(x: Operand, elem_type: int) -> Operand:
    terms = [_in_floats(x.op.wrap(each), elem_type) for each in _terms(x.value)]
    return x.op.one(x.value.producer.op_type, *terms) if terms and x.value.producer else x.cast(elem_type)


def _cast(x: Value, y: Value, ranges: IntegerRanges) -> Write | None:
    found, (low, high) = ranges[x], limits_of(y.elem_type)
    if (
        y.elem_type in (_FLOAT, TensorProto.DOUBLE) and _degree(x) > 1
    ):  # as n * (n * n - 1), which passes 32 bits at n = 1,291
        return lambda call: _in_floats(call.input(), y.elem_type)
    if not is_integer(x.elem_type) or y.elem_type == TensorProto.BOOL:
        return None
    if is_integer(y.elem_type) and high < 2**16 and not (low <= found.low and found.high <= high):
        return lambda call: _wrapped(call.input(), y.elem_type)
    if x.elem_type != _UINT32 or found.high < _IN_INT32 or y.elem_type in (_INT32, _UINT32):
        return None

    def write(call: Call) -> Operand:
        signed = call.input().cast(_INT32)
        if y.elem_type in _LONG:
            return checked(same_call(call)[0], signed < 0, _OVERFLOW)
        return (signed.cast(_FLOAT) + (signed < 0).cast(_FLOAT) * 2.0**32).cast(y.elem_type)

    return write


def _unsigned(node: Node, ranges: IntegerRanges) -> Write | None:
    """For uint32s that may have their top bit set, which OpenVINO takes for a sign."""
    if node.op_type in _COMPARISONS:
        return lambda call: _compared(node.op_type, *map(_biased, _operands(call)))
    if node.op_type in _BY_ORDER:
        return _by_signed_order
    if node.op_type in ("Div", "Mod"):
        return _unsigned_division
    return None


def _biased(x: Operand) -> Operand:
    """The int32s that are in the same order as these uint32s."""
    return x.cast(_INT32) + -_IN_INT32


def _by_signed_order(call: Call) -> list[Operand]:
    name, x = call.schema.name, _biased(call.input())
    if name == "Clip":
        results = [_clip(call, _biased)]
    elif name.startswith("Reduce"):
        results = [_reduction(call, x)]
    else:
        results = same_call(call, *map(_biased, _operands(call))) if name in ("Max", "Min") else same_call(call, x)
    return results if name.startswith("Arg") else [(results[0] + -_IN_INT32).cast(_UINT32), *results[1:]]


def _halved(x: Operand) -> Operand:
    """Of uint32s, as int32s."""
    signed = x.cast(_INT32)
    is_high = (signed < 0).cast(_INT32)
    return _divided(signed + is_high * -_IN_INT32, x.op.literal(2, _INT32)) + is_high * 2**30


def _unsigned_division(call: Call) -> Operand:
    """Twice the quotient of half the dividend is at most 1 short. A divisor with its top bit set fits once at most."""
    a, b = _operands(call)
    is_small = (b.cast(_INT32) > 0).cast(_INT32)
    quotient = (_divided(_halved(a), call.op.Max(b.cast(_INT32), 1)) * is_small * 2).cast(_UINT32)
    quotient += _compared("GreaterOrEqual", _biased(a - quotient * b), _biased(b)).cast(_UINT32)
    return quotient if call.schema.name == "Div" else a - quotient * b
