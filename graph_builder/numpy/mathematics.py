"""The ufuncs of real analysis, for operands that have one float type.

Where onnxruntime has a function in single precision only, it is written in double precision with those that it has.
"""

import math
from collections.abc import Callable

import numpy as np

from graph_builder.dsl.var import Var
from graph_builder.numpy.promotion import compute, runs_on, select
from graph_builder.numpy.special import erf_in_double, erfc
from graph_builder.numpy.spelling import op


def _call(op_type: str, in_double: Callable[[Var], Var] | None = None) -> Callable[[Var], Var]:
    def kernel(x: Var) -> Var:
        return in_double(x) if in_double and x.dtype == np.float64 and not runs_on(op_type, x) else compute(op_type, x)

    return kernel


def _log1p(x: Var) -> Var:
    """Near 0, dividing by what was really added to 1 makes up for the rounding of the sum."""
    u = x + 1
    log = op.Log(u)
    return select(u == 1, x, select(abs(x) < 0.5, log * x / (u - 1), log))


def _expm1(x: Var) -> Var:
    u = op.Exp(x)
    return select(u == 1, x, select(abs(x) < 0.5, (u - 1) * x / op.Log(u), u - 1))


def _arctan_in_double(x: Var) -> Var:
    """The single-precision result, corrected by the tangent of what it is off by."""
    x = op.Min(op.Max(x, -1e30), 1e30)
    guess = op.Atan(x.astype(np.float32)).astype(np.float64)
    cos, sin = op.Cos(guess), op.Sin(guess)
    return guess + (x * cos - sin) / (cos + x * sin)


_arctan = _call("Atan", _arctan_in_double)


def _arcsinh_in_double(x: Var) -> Var:
    size = abs(x)
    return op.Sign(x) * select(
        size > 1e150, op.Log(size) + math.log(2), _log1p(size + x * x / (1 + op.Sqrt(1 + x * x)))
    )


def _signbit(x: Var) -> Var:
    return (x < 0) | (1 / x < 0)


def _copysign(a: Var, b: Var) -> Var:
    return abs(a) * (1 - 2 * _signbit(b).astype(a.dtype))


def _arctan2(y: Var, x: Var) -> Var:
    slope = select(y == 0, abs(y), select(abs(y) == abs(x), 1, abs(y / x)))
    angle = select(x != x, x, _arctan(slope))
    return _copysign(select(_signbit(x), math.pi - angle, angle), y)


def _hypot(a: Var, b: Var) -> Var:
    large, small = op.Max(abs(a), abs(b)), op.Min(abs(a), abs(b))
    length = select(large == 0, large, large * op.Sqrt(1 + (small / large) ** 2))
    return select((abs(a) == np.inf) | (abs(b) == np.inf), np.inf, length)


def _logaddexp(a: Var, b: Var, unit: float = 1.0) -> Var:
    # At a tie, Max gives each side half of the gradient.
    return select(a == b, op.Max(a, b) + math.log(2) / unit, op.Max(a, b) + _log1p(op.Exp(-abs(a - b) * unit)) / unit)


KERNELS: dict[str, Callable[..., Var]] = {
    **{name: _call(name.title()) for name in ("sqrt", "exp", "log", "sin", "cos", "tanh")},
    "erf": _call("Erf", erf_in_double),
    "erfc": erfc,
    "ndtr": lambda x: erfc(x * -math.sqrt(0.5)) / 2,
    "logit": lambda x: op.Log(x) - _log1p(-x),
    "log_expit": lambda x: op.Min(x, 0.0) - _log1p(op.Exp(-abs(x))),
    "xlogy": lambda x, y: select((x == 0) & (y == y), 0, x * op.Log(y)),
    "expit": _call("Sigmoid"),
    "tan": _call("Tan", lambda x: op.Sin(x) / op.Cos(x)),
    "arctan": _arctan,
    "arcsin": _call("Asin", lambda x: _arctan(x / op.Sqrt((1 - x) * (1 + x)))),
    "arccos": _call("Acos", lambda x: 2 * _arctan(op.Sqrt((1 - x) / (1 + x)))),
    "sinh": _call("Sinh", lambda x: (_expm1(x) - _expm1(-x)) / 2),
    "cosh": _call("Cosh", lambda x: (op.Exp(x) + op.Exp(-x)) / 2),
    "arcsinh": _call("Asinh", _arcsinh_in_double),
    "arccosh": _call("Acosh", lambda x: op.Log(x + op.Sqrt(x - 1) * op.Sqrt(x + 1))),
    "arctanh": _call("Atanh", lambda x: (_log1p(x) - _log1p(-x)) / 2),
    "log1p": _log1p,
    "expm1": _expm1,
    "exp2": lambda x: 2.0**x,
    "log2": lambda x: op.Log(x) / math.log(2),
    "log10": lambda x: op.Log(x) / math.log(10),
    "cbrt": lambda x: op.Sign(x) * abs(x) ** (1 / 3),
    "arctan2": _arctan2,
    "hypot": _hypot,
    "logaddexp": _logaddexp,
    "logaddexp2": lambda a, b: _logaddexp(a, b, math.log(2)),
    "signbit": _signbit,
    "copysign": _copysign,
    "heaviside": lambda x, at_zero: select(x == 0, at_zero, select(x != x, x, (x > 0).astype(x.dtype))),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
}
