"""Floating point routines: a float's sign, mantissa and exponent. The last two are computed in float64."""

import numpy as np

from graph_builder.dsl.var import Var
from graph_builder.numpy.common.promotion import select
from graph_builder.numpy.common.static_types import op, xp
from graph_builder.numpy.ufuncs.type_resolution import register_ufuncs


def _signbit(x: Var) -> Var:
    return (x < 0) | (1 / x < 0)


def _copysign(a: Var, b: Var) -> Var:
    return abs(a) * (1 - 2 * _signbit(b).astype(a.dtype))


def _times_power_of_two(x: Var, exponent: Var) -> Var:
    """In three steps, since the power alone may overflow where the product does not."""
    third = op.Round(exponent / 3)
    factor = 2.0**third
    return x * factor * factor * 2.0 ** (exponent - 2 * third)


def _mantissa_and_exponent(x: Var) -> tuple[Var, Var]:
    """A mantissa in [0.5, 1) and an exponent. The exponent from log2 may be off by 1, which the mantissa reveals."""
    x = x.astype(np.float64)
    is_regular = xp.isfinite(x) & (x != 0)
    exponent = select(is_regular, op.Floor(xp.log2(abs(x))) + 1, 0)
    size = abs(_times_power_of_two(x, -exponent))
    exponent = exponent + (is_regular & (size >= 1)) - (is_regular & (size < 0.5))
    return _times_power_of_two(x, -exponent), exponent


def _frexp(x: Var) -> tuple[Var, Var]:
    mantissa, exponent = _mantissa_and_exponent(x)
    return mantissa.astype(x.dtype), exponent.astype(np.int32)


def _ldexp(x: Var, exponent: Var) -> Var:
    return _times_power_of_two(x.astype(np.float64), exponent.astype(np.float64).clip(-2200, 2200)).astype(x.dtype)


def _nextafter(x: Var, target: Var) -> Var:
    info, wide = np.finfo(x.dtype), x.astype(np.float64)
    mantissa, exponent = _mantissa_and_exponent(x)
    direction = select(target > x, 1.0, -1.0)
    exponent = exponent - (mantissa * direction == -0.5)  # below a power of two, the steps are half as long
    step = 2.0 ** xp.maximum(select(x == 0, info.minexp, exponent - 1), info.minexp) * float(info.eps)
    moved = select(xp.isinf(x), xp.sign(wide) * float(info.max), wide + direction * step).astype(x.dtype)
    return select((x == target) | (target != target), target, moved)


def _spacing(x: Var) -> Var:
    away = select(x < 0, -np.inf, np.inf) if x.dtype != np.float16 else x * 0 + np.inf  # as in NumPy
    return _nextafter(x, away.astype(x.dtype)) - x


register_ufuncs(
    {
        "signbit": _signbit,
        "copysign": _copysign,
        "frexp": _frexp,
        "ldexp": _ldexp,
        "nextafter": _nextafter,
        "spacing": _spacing,
    }
)
