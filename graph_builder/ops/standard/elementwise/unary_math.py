"""Mathematical functions of one input. Where one is not differentiable, its gradient is PyTorch's."""

from __future__ import annotations

import math
import operator

import numpy as np
from onnx import TensorProto

from graph_builder.ops.call import Call
from graph_builder.ops.elementwise import OnSizes, declare_unary, numpy_kernels, unary_gradients
from graph_builder.ops.operands import Operand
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
declare(Trait.WIDENS, "Round")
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


@body_of("Expm1")
def exp_minus_one(call: Call) -> Results:
    """Near 0, `Exp(x) - 1` loses precision by cancellation, and the form with Tanh does not."""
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


@body_of("Erf")
def erf_in_double(call: Call) -> Results:
    return erf(call.op, call.input()) if call.input_type(0) == TensorProto.DOUBLE else None


def _cosine(x: Operand) -> Operand:
    """In float64, onnxruntime 1.23 has Sin and no Cos."""
    if x.elem_type != TensorProto.DOUBLE:
        return x.op.Cos(x)
    half = x.op.Sin(x * 0.5)
    return 1 - half * half * 2


unary_gradients(
    Neg=lambda op, dy, x, y: -dy,
    Abs=lambda op, dy, x, y: dy * op.Sign(x),
    Reciprocal=lambda op, dy, x, y: -(dy * y) * y,
    Sqrt=lambda op, dy, x, y: dy / (y * 2),
    Exp=lambda op, dy, x, y: dy * y,
    Expm1=lambda op, dy, x, y: dy * op.Exp(x),
    Log=lambda op, dy, x, y: dy / x,
    Log1p=lambda op, dy, x, y: dy / (x + 1),
    Sin=lambda op, dy, x, y: dy * _cosine(x),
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
