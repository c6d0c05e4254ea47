"""Mathematical functions of one input. Where one is not differentiable, its gradient is PyTorch's."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from graph_builder.ops.call import Call
from graph_builder.ops.elementwise import OnSizes, declare_unary, numpy_kernels, unary_gradients
from graph_builder.ops.operands import Operand, Operators
from graph_builder.ops.registry import Results, Trait, body_of, declare
from graph_builder.ops.special_functions import erf
from graph_builder.types import is_float

_ON_SIZES: OnSizes = {
    "Neg": operator.neg,
    "Abs": abs,
}

declare_unary("Abs Neg Sign Ceil Floor Round Reciprocal Sqrt Exp Expm1 Log Log1p Erf", _ON_SIZES)
declare_unary("Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh", {})
declare(Trait.DISCONTINUOUS | Trait.ZERO_GRADIENT, "Floor", "Ceil", "Round", "Sign")
declare(Trait.KEEPS_ROUNDING, "Neg", "Abs")
declare(Trait.IGNORES_SIGNED_ZERO, "Exp", "Cos", "Cosh", "Abs", "Log")
declare(Trait.WIDENS, "Round", "Neg")
declare(Trait.WRAPS, "Neg")
declare(Trait.BOUNDED, "Tanh", "Erf", "Sign", "Sin", "Cos", "Atan", "Asinh", "Log")
declare(Trait.GROWS, "Exp", "Sinh", "Cosh")
declare(Trait.SINGULAR, "Log", "Sqrt", "Reciprocal", "Tan", "Asin", "Acos", "Acosh", "Atanh")
declare(Trait.IDEMPOTENT, "Abs", "Floor", "Ceil", "Round", "Sign")
declare(Trait.EXPONENTIAL, "Exp", "Cosh")
declare(Trait.LOGARITHMIC, "Log")
declare(Trait.COMPRESSES, "Sqrt", "Asinh", "Acosh")
declare(Trait.PROPAGATES_NAN, "Tanh", "Erf")
declare(Trait.DIVIDES, "Reciprocal")

numpy_kernels(Neg=np.negative, Abs=np.abs, Sqrt=np.sqrt, Reciprocal=np.reciprocal)
numpy_kernels(Floor=np.floor, Ceil=np.ceil, Round=np.rint)
numpy_kernels(Sign=np.sign, ordered=True)
numpy_kernels(Exp=np.exp, Log=np.log, Sin=np.sin, Cos=np.cos, Tanh=np.tanh, rounds=True)
numpy_kernels(Erf=np.vectorize(math.erf, otypes=[float]), rounds=True)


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


def _exp_minus_one(op: Operators, x: Operand) -> Operand:
    """Near 0, `Exp(x) - 1` loses precision by cancellation, and the form with Tanh does not."""
    half = op.Tanh(x * 0.5)
    return op.Where(op.Abs(x) < 0.5, 2 * half / (1 - half), op.Exp(x) - 1)


def _log_of_one_plus(op: Operators, x: Operand) -> Operand:
    """Near 0, `1 + x` is rounded. The factor makes up for that."""
    rounded = x + 1
    logarithm, kept = op.Log(rounded), rounded - 1
    return op.Where(op.Abs(x) < 0.5, op.Where(op.Abs(kept) > 0, logarithm * (x / kept), x), logarithm)


body_of("Expm1")(lambda call: _exp_minus_one(call.op, call.input()))
body_of("Log1p")(lambda call: _log_of_one_plus(call.op, call.input()))


def _cosine(op: Operators, x: Operand) -> Operand:
    """Adding a quarter turn would round the angle, and halving it does not."""
    half = op.Sin(x * 0.5)
    return 1 - half * half * 2


def _arctangent(op: Operators, x: Operand) -> Operand:
    """The float32 result, refined by adding the tangent of its error."""
    x = op.Min(op.Max(x, -1e30), 1e30)
    guess = op.Atan(x.cast(TensorProto.FLOAT)).cast(TensorProto.DOUBLE)
    cos, sin = op.Sin(guess + math.pi / 2), op.Sin(guess)
    return guess + (x * cos - sin) / (cos + x * sin)


def _area_sine(op: Operators, x: Operand) -> Operand:
    sign = 1 - 2 * (x < 0).cast(x.elem_type)  # with Abs and Sign, the gradient at 0 would be 0
    size = x * sign
    near = _log_of_one_plus(op, size + x * x / (1 + op.Sqrt(1 + x * x)))
    return sign * op.Where(size > 1e150, op.Log(size) + math.log(2), near)


# Runtimes have few of these in float64. Each is written in functions that more of them have.
_IN_DOUBLE: dict[str, Callable[[Operators, Operand], Operand]] = {
    "Erf": erf,
    "Cos": _cosine,
    "Tan": lambda op, x: op.Sin(x) / op.Cos(x),
    "Atan": _arctangent,
    "Asin": lambda op, x: op.Atan(x / op.Sqrt((1 - x) * (1 + x))),
    "Acos": lambda op, x: 2 * op.Atan(op.Sqrt((1 - x) / (1 + x))),
    "Sinh": lambda op, x: (_exp_minus_one(op, x) - _exp_minus_one(op, -x)) / 2,
    "Cosh": lambda op, x: (op.Exp(x) + op.Exp(-x)) / 2,
    "Asinh": _area_sine,
    "Acosh": lambda op, x: op.Log(x + op.Sqrt(x - 1) * op.Sqrt(x + 1)),
    "Atanh": lambda op, x: (_log_of_one_plus(op, x) - _log_of_one_plus(op, -x)) / 2,
}


@body_of(*_IN_DOUBLE)
def in_double(call: Call) -> Results:
    return _IN_DOUBLE[call.schema.name](call.op, call.input()) if call.input_type(0) == TensorProto.DOUBLE else None


unary_gradients(
    Neg=lambda op, dy, x, y: -dy,
    Abs=lambda op, dy, x, y: dy * op.Sign(x),
    Reciprocal=lambda op, dy, x, y: -(dy * y) * y,
    Sqrt=lambda op, dy, x, y: dy / (y * 2),
    Exp=lambda op, dy, x, y: dy * y,
    Expm1=lambda op, dy, x, y: dy * op.Exp(x),
    Log=lambda op, dy, x, y: dy / x,
    Log1p=lambda op, dy, x, y: dy / (x + 1),
    Sin=lambda op, dy, x, y: dy * op.Cos(x),
    Cos=lambda op, dy, x, y: -dy * op.Sin(x),
    Tan=lambda op, dy, x, y: dy * (y * y + 1),
    Asin=lambda op, dy, x, y: dy / op.Sqrt((1 - x) * (1 + x)),
    Acos=lambda op, dy, x, y: -dy / op.Sqrt((1 - x) * (1 + x)),
    Atan=lambda op, dy, x, y: dy / (x * x + 1),
    Sinh=lambda op, dy, x, y: dy * op.Cosh(x),
    Cosh=lambda op, dy, x, y: dy * op.Sinh(x),
    Tanh=lambda op, dy, x, y: dy * (1 - y * y),
    Asinh=lambda op, dy, x, y: dy / op.Cosh(y),
    Acosh=lambda op, dy, x, y: dy / (op.Sqrt(x - 1) * op.Sqrt(x + 1)),
    Atanh=lambda op, dy, x, y: dy / ((1 - x) * (1 + x)),
    Erf=lambda op, dy, x, y: dy * op.Exp(-(x * x)) * (2 / math.sqrt(math.pi)),
)
