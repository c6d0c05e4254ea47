"""Bessel's functions J, Y and K of the orders 0 and 1, and Airy's function, in float64.

Small arguments take a power series. For large ones each function is an exponential or a wave times Hankel's integral,
which is smooth enough for a polynomial.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from graph_builder.dsl.typed_namespaces import xp
from graph_builder.dsl.var import Var
from graph_builder.ops.special_functions import horner, smooth

_LARGE = 4.0
_TERMS = range(20)


@cache
def _integral(order: float, turn: complex, part: str) -> Callable[[float], float]:
    """The mean of `(1 + turn * u / 2x) ** (order - 1/2)` for a gamma-distributed u, by how far x is past `_LARGE`."""
    u = np.exp(np.arange(-80, 5, 0.1))  # on this scale, the trapezoidal rule is exact to rounding
    weights = np.exp(-u) * u ** (order + 0.5)

    def function(excess: float) -> float:
        mean = np.average((1 + turn * u / (2 * (_LARGE + excess))) ** (order - 0.5), weights=weights)
        return float(getattr(mean, part))

    return function


def _fitted(order: float, turn: complex, part: str, x: Var) -> Var:
    found: Var = smooth(_integral(order, turn, part), x.clip(_LARGE, 1e15) - _LARGE, 8.0, 1e15, 18)
    return found


def _wave(order: float, x: Var, shift: float) -> Var:
    """For a large x: J, or with a shift of -π/2, Y. The angle is never formed, since that would round it."""
    p, q = (_fitted(order, 1j, part, x) for part in ("real", "imag"))
    cos, sin = (function(shift - (order / 2 + 0.25) * math.pi) for function in (math.cos, math.sin))
    return ((p * cos - q * sin) * xp.cos(x) - (p * sin + q * cos) * xp.sin(x)) * xp.sqrt(2 / math.pi / x)


def _scaled_decay(order: float, x: Var) -> Var:
    """For a large x: K times `exp(x)`."""
    return _fitted(order, 1, "real", x) * xp.sqrt(math.pi / 2 / x)


def _series(order: int, x: Var, sign: int, weight: Callable[[int], float] = lambda k: 1) -> Var:
    """That of J for the sign -1, and of I for 1."""
    coefficients = [sign**k * weight(k) / (math.factorial(k) * math.factorial(k + order)) for k in _TERMS]
    total: Var = horner(coefficients, x * x / 4)
    return total * x / 2 if order else total


def _logarithmic_series(order: int, x: Var, sign: int) -> Var:
    """What Y and K have in common, for a small x."""

    def digammas(k: int) -> float:
        return sum(1 / i for last in (k, k + order) for i in range(1, last + 1)) / 2 - np.euler_gamma

    total = xp.log(x / 2) * _series(order, x, sign) - _series(order, x, sign, digammas)
    return xp.where(x == 0, sign * np.inf, total + sign / x) if order else total


def bessel_j(order: int, x: Var) -> Var:
    far = _wave(order, abs(x), 0)
    return xp.where(abs(x) < _LARGE, _series(order, x, -1), far * xp.sign(x) if order else far)


def bessel_y(order: int, x: Var) -> Var:
    return xp.where(x < _LARGE, _logarithmic_series(order, x, -1) * (2 / math.pi), _wave(order, x, -math.pi / 2))


def scaled_bessel_k(order: int, x: Var) -> Var:
    """K times `exp(x)`."""
    near = _logarithmic_series(order, x, 1) * xp.exp(x)
    return xp.where(x < _LARGE, near if order else -near, _scaled_decay(order, x))


def airy_ai(x: Var) -> Var:
    even, odd = [3 ** (-2 / 3) / math.gamma(2 / 3)], [-(3 ** (-1 / 3)) / math.gamma(1 / 3)]
    for k in _TERMS[1:]:
        even.append(even[-1] / (3 * k * (3 * k - 1)))
        odd.append(odd[-1] / (3 * k * (3 * k + 1)))
    root = xp.sqrt(abs(x))
    phase, cube = root * abs(x) * (2 / 3), x * x * x
    far = xp.where(x < 0, _wave(1 / 3, phase, math.pi / 6), _scaled_decay(1 / 3, phase) * xp.exp(-phase) / math.pi)
    return xp.where(phase < _LARGE, horner(even, cube) + x * horner(odd, cube), far * root / math.sqrt(3))
