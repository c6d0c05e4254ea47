"""Special functions in double precision, for which onnxruntime has no kernel.

Each is a smooth factor times an exponential. The factor is a polynomial that is fitted, when it is first needed, to the
function as Python or NumPy computes it.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from graph_builder.dsl.var import Var
from graph_builder.numpy.promotion import select
from graph_builder.numpy.spelling import op


def horner(coefficients: Sequence[float], x: Var) -> Var:
    """The polynomial with these coefficients, the constant one first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


@cache
def _fitted(function: Callable[[float], float], scale: float, highest: float, degree: int) -> list[float]:
    """Coefficients in `(x - scale) / (x + scale)`, which squeezes all x from 0 up into a short interval."""
    ends = [-1, (highest - scale) / (highest + scale)]
    series = np.polynomial.Chebyshev.interpolate(
        np.vectorize(lambda t: function(scale * (1 + t) / (1 - t))), degree, ends
    )
    return [float(each) for each in series.convert(kind=np.polynomial.Polynomial).coef]


def _smooth(function: Callable[[float], float], x: Var, scale: float, highest: float, degree: int) -> Var:
    return horner(_fitted(function, scale, highest, degree), (x - scale) / (x + scale))


def _erfc_factor(x: float) -> float:
    return math.erfc(x) * math.exp(x * x) * (1 + 2 * x)


def _tail(x: Var) -> Var:
    """erfc of `abs(x)`."""
    size = op.Min(abs(x), 28.0)
    return _smooth(_erfc_factor, size, 3.5, 26.0, 22) * op.Exp(-size * size) / (1 + 2 * size)


def erfc(x: Var) -> Var:
    tail = _tail(x.astype(np.float64))
    return select(x < 0, 2 - tail, tail).astype(x.dtype)


def erf_in_double(x: Var) -> Var:
    """Near 0, 1 - erfc would lose digits, so the Taylor series takes over."""
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(13)]
    return select(abs(x) < 0.5, x * horner(series, x * x), op.Sign(x) * (1 - _tail(x)))


def _i0_factor(x: float) -> float:
    return float(np.i0(x)) * math.exp(-x) * math.sqrt(1 + x)


def bessel_i0(x: Var) -> Var:
    size = abs(x.astype(np.float64))
    return (_smooth(_i0_factor, size, 6.0, 700.0, 36) * op.Exp(size) / op.Sqrt(1 + size)).astype(x.dtype)
