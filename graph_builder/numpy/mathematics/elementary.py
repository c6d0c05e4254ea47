"""Trigonometric and hyperbolic functions, exponentials, logarithms and roots. Kernels get operands of one float type.

Where onnxruntime has only a float32 kernel, the float64 function is built from those that it does have in float64.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from graph_builder.dsl.var import Var
from graph_builder.numpy.common.arguments import along, axis_of
from graph_builder.numpy.common.promotion import compute, runs_on, select
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Number, op, xp
from graph_builder.numpy.ufuncs.type_resolution import register_ufuncs
from graph_builder.ops.composite.elementary import Arcsine, Atan2, Cbrt, Hypot, LogAddExp
from graph_builder.ops.composite.matrices import sign_of


def with_kernel(op_type: str, in_double: Callable[[Var], Var] | None = None) -> Callable[[Var], Var]:
    def kernel(x: Var) -> Var:
        return in_double(x) if in_double and x.dtype == np.float64 and not runs_on(op_type, x) else compute(op_type, x)

    return kernel


def _log1p(x: Var) -> Var:
    """Near 0, a term corrects the rounding of `x + 1`. In exact arithmetic it is 0, as are its derivatives."""
    u = x + 1
    return op.Log(u) + select(abs(x) < 0.5, (x - (u - 1)) / u, 0)


def _expm1(x: Var) -> Var:
    u = op.Exp(x)
    return u - 1 + select(abs(x) < 0.5, u * (x - op.Log(u)), 0)


def _arctan_in_double(x: Var) -> Var:
    """The float32 result, refined by adding the tangent of its error."""
    x = op.Min(op.Max(x, -1e30), 1e30)
    guess = op.Atan(x.astype(np.float32)).astype(np.float64)
    cos, sin = op.Sin(guess + math.pi / 2), op.Sin(guess)  # onnxruntime 1.23 has no Cos of float64
    return guess + (x * cos - sin) / (cos + x * sin)


def _arcsinh_in_double(x: Var) -> Var:
    sign = sign_of(x)  # with Abs and Sign, the gradient at 0 would be 0
    size = x * sign
    return sign * select(size > 1e150, op.Log(size) + math.log(2), _log1p(size + x * x / (1 + op.Sqrt(1 + x * x))))


_KERNELS: dict[str, Callable[..., Var]] = {
    **{name: with_kernel(name.title()) for name in ("sqrt", "exp", "log", "sin", "cos", "tanh")},
    "tan": with_kernel("Tan", lambda x: op.Sin(x) / op.Cos(x)),
    "arctan": with_kernel("Atan", _arctan_in_double),
    "arcsin": with_kernel("Asin", partial(Arcsine, complement=0)),
    "arccos": with_kernel("Acos", partial(Arcsine, complement=1)),
    "sinh": with_kernel("Sinh", lambda x: (_expm1(x) - _expm1(-x)) / 2),
    "cosh": with_kernel("Cosh", lambda x: (op.Exp(x) + op.Exp(-x)) / 2),
    "arcsinh": with_kernel("Asinh", _arcsinh_in_double),
    "arccosh": with_kernel("Acosh", lambda x: op.Log(x + op.Sqrt(x - 1) * op.Sqrt(x + 1))),
    "arctanh": with_kernel("Atanh", lambda x: (_log1p(x) - _log1p(-x)) / 2),
    "log1p": _log1p,
    "expm1": _expm1,
    "exp2": lambda x: 2.0**x,
    "log2": lambda x: op.Log(x) / math.log(2),
    "log10": lambda x: op.Log(x) / math.log(10),
    "cbrt": Cbrt,
    "arctan2": Atan2,
    "hypot": Hypot,
    "logaddexp": partial(LogAddExp, base_two=0),
    "logaddexp2": partial(LogAddExp, base_two=1),
    "heaviside": lambda x, at_zero: select(x == 0, at_zero, select(x != x, x, (x > 0).astype(x.dtype))),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
}

register_ufuncs(_KERNELS)


@on_arrays("unwrap")
def unwrap(p: Var, discont: Number | None = None, axis: int = -1, *, period: float = 2 * math.pi) -> Var:
    steps, axis = xp.diff(p, axis=axis), axis_of(p, axis)
    dtype = np.result_type(steps.dtype, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    wrapped = (steps + half) % period - half
    if dtype.kind == "f" or period % 2 == 0:  # a step of just half a period keeps its sign
        wrapped = select((wrapped == -half) & (steps > 0), half, wrapped)
    fixes = select(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps).cumsum(axis)
    parts = p[along(axis, slice(1))], p[along(axis, slice(1, None))] + fixes
    return op.Concat(*(part.astype(dtype) for part in parts), axis=axis).with_shape(p.shape)
