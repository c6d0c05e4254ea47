"""How the operators of `elementwise` changed between opsets, and the late ones in terms of the early ones."""

import operator
from functools import reduce

import numpy as np
from onnx import TensorProto

from graph_builder.errors import OpsetError
from graph_builder.ops.call import Call
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import gone_at, holds, known, new_at, put
from graph_builder.ops.registry import Results, body_of
from graph_builder.types import DTYPES, is_float, is_integer


def _operands(call: Call) -> list[Operand]:
    return [call.input(index) for index in range(len(call.inputs))]


@gone_at(7, "Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater", "Gemm", "PRelu")
def broadcast_from_an_axis(call: Call) -> None:
    call.attrs.pop("broadcast", None)
    axis = call.attrs.pop("axis", 1 if call.schema.name == "PRelu" else None)
    if axis is not None:
        rank, own = len(call.shape()), len(call.shape(1))
        if (spare := rank - axis % rank - own) > 0:
            put(call, call.schema.input(1).name, call.op.Unsqueeze(call.input(1), list(range(own, own + spare))))


@new_at(8, "Max", "Min", "Mean", "Sum")
def without_broadcasting(call: Call) -> Results:
    """Max and Min stand in for Clip, so their inputs are broadcast for them, by Mul."""
    op, terms, shapes = call.op, _operands(call), {value and value.shape for value in call.inputs}
    if len(terms) == 1 or (len(shapes) == 1 and None not in shapes):
        return None
    if call.schema.name in ("Sum", "Mean"):
        raise OpsetError("broadcasting needs opset 8.")
    ones = reduce(operator.and_, (~op.Less(term, term) for term in terms)).cast(terms[0].elem_type)
    call.inputs = [(term * ones).value for term in terms]
    return None


@new_at(12, "Max", "Min")
def integers_by_comparing(call: Call) -> Results:
    """No float holds every int64, and runtimes have few kernels for float64."""
    op, (x, *others) = call.op, _operands(call)
    if x.elem_type not in (TensorProto.INT32, TensorProto.INT64):
        return None
    for other in others:
        x = op.Where(other > x if call.schema.name == "Max" else other < x, other, x)
    return x


@new_at(11, "Equal")
def equal_by_ordering(call: Call) -> Results:
    op, (a, b) = call.op, _operands(call)
    if not is_float(a.elem_type):
        return None
    return ~((a < b) | (a > b) | op.IsNaN(a) | op.IsNaN(b))


@new_at(12, "Pow")
def exponent_of_the_same_type(call: Call) -> Results:
    x, y = _operands(call)
    exponents = known(call, "Y")
    is_narrowed = x.elem_type and y.elem_type and not np.can_cast(DTYPES[y.elem_type], DTYPES[x.elem_type])
    if is_integer(x.elem_type) or (is_narrowed and (exponents is None or not holds(x.elem_type, exponents))):
        # onnxruntime computes these in float64 too.
        return call.op.Pow(x.cast(TensorProto.DOUBLE), y.cast(TensorProto.DOUBLE)).cast(x.elem_type)
    if x.elem_type and y.elem_type:
        put(call, "Y", y.cast(x.elem_type))
    return None


@new_at(28, "Mod")
def floored_remainder_of_floats(call: Call) -> Results:
    op, (a, b) = call.op, _operands(call)
    if call.attr("fmod") or not is_float(a.elem_type):
        return None
    rest = op.Mod(a, b, fmod=1)
    return op.Where(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest)


@new_at(28, "BitShift")
def shift_within_the_width(call: Call) -> Results:
    """Only from opset 28 on is a shift by the type's width, or more, sure to give 0."""
    x, by = _operands(call)
    if not x.elem_type or DTYPES[x.elem_type].kind != "u":
        return None
    bits, shifts = 8 * DTYPES[x.elem_type].itemsize, known(call, "Y")
    if shifts is not None and all(shift < bits for shift in shifts):
        return None
    put(call, "X", x * (by.cast(TensorProto.FLOAT) < bits).cast(x.elem_type))
    return None


@body_of("Sign")
def sign(call: Call) -> Results:
    x = call.input()
    real = x if is_float(x.elem_type) else x.cast(TensorProto.FLOAT)
    signs = (real > 0).cast(x.elem_type) - (real < 0).cast(x.elem_type)
    keeps_nan = x.elem_type in (TensorProto.FLOAT, TensorProto.DOUBLE)  # as onnxruntime's kernel does
    return signs + call.op.Tanh(x) * 0 if keeps_nan else signs


@body_of("Round")
def round_half_to_even(call: Call) -> Results:
    op, x = call.op, call.input()
    below = op.Floor(x)
    rest, is_odd = x - below, op.Floor(below * 0.5) * 2 < below
    return below + ((rest > 0.5) | (~(rest < 0.5) & is_odd)).cast(x.elem_type)


@body_of("IsInf")
def is_infinite(call: Call) -> Results:
    x = call.input() if call.input_type(0) == TensorProto.DOUBLE else call.input().cast(TensorProto.FLOAT)
    largest = np.finfo(DTYPES[x.elem_type]).max
    above, below = (largest if call.attr(name) else np.inf for name in ("detect_positive", "detect_negative"))
    return (x > above) | (x < -below)


@body_of("Expm1")
def exp_minus_one(call: Call) -> Results:
    """Near 0, `Exp(x) - 1` loses its digits, and Tanh keeps them."""
    op, x = call.op, call.input()
    half = op.Tanh(x * 0.5)
    return op.Where(op.Abs(x) < 0.5, 2 * half / (1 - half), op.Exp(x) - 1)


@body_of("Log1p")
def log_of_one_plus(call: Call) -> Results:
    """Near 0, `1 + x` is rounded. The factor makes up for that."""
    op, x = call.op, call.input()
    rounded = x + 1
    logarithm, kept = op.Log(rounded), rounded - 1
    return op.Where(op.Abs(x) < 0.5, op.Where(op.Abs(kept) > 0, logarithm * (x / kept), x), logarithm)
