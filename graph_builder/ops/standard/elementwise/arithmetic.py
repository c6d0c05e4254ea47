"""Arithmetic on two or more inputs, with broadcasting."""

import operator
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder import dims
from graph_builder.dims import at_least
from graph_builder.errors import DTypeError, OpsetError
from graph_builder.ops.argument_rules import follows_the_data
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.elementwise import (
    OnSizes,
    broadcast_from_an_axis,
    declare_broadcasting,
    infer_broadcast,
    numpy_kernels,
    operands_of,
)
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import gone_at, holds, known, new_at, put
from graph_builder.ops.registry import Results, Trait, body_of, computes, declare, gradient_of, infers
from graph_builder.ops.transform_calls import Backward, Gradients, Selected
from graph_builder.types import DTYPES, Array, elem_name, is_float, is_integer


def _divide(a: Any, b: Any) -> Any:
    """Integer Div truncates, which is Python's // only for numbers of one sign."""
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else None
    if dims.same(b, 0):
        return None
    return a // b if at_least(a, 0) and at_least(b, 0) else dims.divide_exactly(a, b)


_ON_SIZES: OnSizes = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Mod": lambda a, b: None if dims.same(b, 0) else a % b,
    "Min": dims.minimum,
    "Max": dims.maximum,
    "Sum": lambda *items: reduce(operator.add, items),
}

declare_broadcasting("Add Sub Mul Div Pow Max Min Sum Mean", _ON_SIZES)
declare(Trait.BROADCASTS | Trait.DISCONTINUOUS, "Mod")
declare(Trait.COMMUTATIVE, "Add", "Mul", "Max", "Min", "Sum", "Mean")
declare(Trait.KEEPS_ROUNDING, "Add", "Sub", "Mul", "Div", "Max", "Min")
declare(Trait.WIDENS, "Add", "Sub", "Mul", "Div", "Mod", "Max", "Min")
declare(Trait.WRAPS, "Add", "Sub", "Mul", "Div", "Mod")
declare(Trait.IGNORES_SIGNEDNESS, "Add", "Sub", "Mul")
declare(Trait.GROWS, "Pow")
declare(Trait.SINGULAR, "Div", "Mod", "Pow")
declare(Trait.PROPAGATES_NAN, "Add", "Mul")
declare(Trait.DIVIDES, "Div")
declare(Trait.KEEPS_SCALE, "Add")
follows_the_data("Pow")
gone_at(7, "Add", "Sub", "Mul", "Div", "Pow")(broadcast_from_an_axis)


@infers("Mod", since=7)
def remainder(call: Call) -> Fact:
    if call.schema.since < 28 and not call.attr("fmod") and "float" in elem_name(call.elem_types[0]):
        raise DTypeError("floats need fmod=1 before opset 28.")
    return infer_broadcast(call, _ON_SIZES)


numpy_kernels(Add=np.add, Sub=np.subtract, Mul=np.multiply, Sum=lambda *arrays: reduce(np.add, arrays))
numpy_kernels(Max=lambda *xs: reduce(np.maximum, xs), Min=lambda *xs: reduce(np.minimum, xs), ordered=True)


@computes("Div")
def div_kernel(call: Call, a: Array, b: Array) -> Array | None:
    if a.dtype.kind == "f":
        return a / b
    return (a - np.fmod(a, b)) // b if b.all() else None  # Div truncates


@computes("Mod")
def mod_kernel(call: Call, a: Array, b: Array) -> Array | None:
    fmod = call.attr("fmod")
    if not b.all() or (a.dtype.kind == "f" and not fmod) or (fmod and np.any(abs(a.astype(float)) > 2**53)):
        return None
    result: Array = np.fmod(a, b) if fmod else np.mod(a, b)
    return result


@computes("Pow", rounds=True)
def pow_kernel(call: Call, x: Array, y: Array) -> Array | None:
    result: Array = np.power(x.astype(np.float64), y.astype(np.float64))
    exact = call.dtype.kind == "f" or ((result % 1 == 0) & (abs(result) < 2**31)).all()
    return result if exact else None


@new_at(8, "Max", "Min", "Mean", "Sum")
def without_broadcasting(call: Call) -> Results:
    """Max and Min stand in for Clip, so their inputs are broadcast for them, by Mul."""
    op, terms, shapes = call.op, operands_of(call), {value and value.shape for value in call.inputs}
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
    op, (x, *others) = call.op, operands_of(call)
    if x.elem_type not in (TensorProto.INT32, TensorProto.INT64):
        return None
    for other in others:
        x = op.Where(other > x if call.schema.name == "Max" else other < x, other, x)
    return x


@new_at(12, "Pow")
def exponent_of_the_same_type(call: Call) -> Results:
    x, y = operands_of(call)
    exponents = known(call, "Y")
    if x.elem_type == TensorProto.INT64:  # onnxruntime squares and cubes by multiplying, which no float64 matches
        if exponents is None:
            raise OpsetError("a power of int64 with a computed exponent needs opset 12.")
        if exponents in ([2], [3]):
            square = x * x.op.Expand(x, x.op.Shape(y))
            return square if exponents == [2] else square * x
    is_narrowed = x.elem_type and y.elem_type and not np.can_cast(DTYPES[y.elem_type], DTYPES[x.elem_type])
    if is_integer(x.elem_type) or (is_narrowed and (exponents is None or not holds(x.elem_type, exponents))):
        # onnxruntime computes these in float64 too.
        return call.op.Pow(x.cast(TensorProto.DOUBLE), y.cast(TensorProto.DOUBLE)).cast(x.elem_type)
    if x.elem_type and y.elem_type:
        put(call, "Y", y.cast(x.elem_type))
    return None


@new_at(28, "Mod")
def floored_remainder_of_floats(call: Call) -> Results:
    op, (a, b) = call.op, operands_of(call)
    if call.attr("fmod") or not is_float(a.elem_type):
        return None
    rest = op.Mod(a, b, fmod=1)
    return op.Where(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest)


@gradient_of("Add", "Sum")
def sum_gradient(call: Backward, dy: Operand) -> Gradients:
    return [dy] * len(call.inputs)


@gradient_of("Mean")
def mean_gradient(call: Backward, dy: Operand) -> Gradients:
    return [dy / len(call.inputs)] * len(call.inputs)


@gradient_of("Sub")
def sub_gradient(call: Backward, dy: Operand) -> Gradients:
    return [dy, -dy if call.wants(1) else None]


@body_of("Div")
def unsigned_by_halving(call: Call) -> Results:
    """Half of a uint64 fits an int64. Twice the quotient of that half is right, or too small by 1."""
    if call.input_type(0) != TensorProto.UINT64:
        return None
    op, (a, b) = call.op, operands_of(call)
    half, divisor = op.BitShift(a, 1, direction="RIGHT").cast(TensorProto.INT64), b.cast(TensorProto.INT64)
    guess = op.Where(divisor < 0, 0, half / divisor * 2)
    rest = (a.cast(TensorProto.INT64) - guess * divisor).cast(TensorProto.UINT64)
    return (guess + (~(rest < b)).cast(TensorProto.INT64)).cast(TensorProto.UINT64)


@gradient_of("Mul")
def mul_gradient(call: Backward, dy: Operand) -> Gradients:
    a, b = call.input(0), call.input(1)
    if a.value is b.value:
        return [dy * 2 * a, None]
    return [dy * b if call.wants(0) else None, dy * a if call.wants(1) else None]


@gradient_of("Div")
def div_gradient(call: Backward, dy: Operand) -> Gradients:
    share = dy / call.input(1)
    return [share, -(share * call.output()) if call.wants(1) else None]


@gradient_of("Mod")
def remainder_gradient(call: Backward, dy: Operand) -> Gradients:
    return [dy, dy * call.op.Round((call.output() - call.input(0)) / call.input(1)) if call.wants(1) else None]


@gradient_of("Pow")
def power_gradient(call: Backward, dy: Operand) -> Gradients:
    op, x = call.op, call.input(0)
    power, (fixed, *others) = call.input(1).cast(x.elem_type), call.content(1) or (None,)
    if isinstance(fixed, (int, float)) and not others and not call.wants(1):
        lowered = x if fixed == 2 else x * x if fixed == 3 else op.Pow(x, float(fixed - 1))
        return [None if fixed == 0 else dy if fixed == 1 else dy * fixed * lowered, None]
    base = op.Where(op.Equal(x, 0) & ~(power < 0), 1, x)
    # The slope of x ** 0 is 0, also where x has no reciprocal.
    invertible = op.Where(op.Equal(power, 0) & op.IsNaN(op.Reciprocal(x) * 0), 1, x)
    return [
        dy * (power * op.Pow(invertible, power - 1)) if call.wants(0) else None,
        dy * call.output() * op.Log(base) if call.wants(1) else None,
    ]


@gradient_of("Max", "Min")
def extreme_gradient(call: Backward, dy: Operand) -> Gradients:
    """Inputs that tie share the gradient."""
    ties = [call.op.Equal(call.input(index), call.output()) for index in range(len(call.inputs))]
    share = dy / call.op.Max(reduce(operator.add, (tie.cast(dy.elem_type) for tie in ties)), 1)
    return [Selected(share, tie, taken=True) for tie in ties]
