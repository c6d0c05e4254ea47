"""Special functions in double precision, for which onnxruntime has no kernel.

Each is a smooth factor times an exponential. The factor is a polynomial that is fitted, when it is first needed, to the
function as Python or NumPy computes it. `x` is an `Operand` or a `Var`, and `op` has the operators for it.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np


def horner(coefficients: Sequence[float], x: Any) -> Any:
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


def smooth(function: Callable[[float], float], x: Any, scale: float, highest: float, degree: int) -> Any:
    return horner(_fitted(function, scale, highest, degree), (x - scale) / (x + scale))


def _erfc_factor(x: float) -> float:
    return math.erfc(x) * math.exp(x * x) * (1 + 2 * x)


def erfc_of_magnitude(op: Any, size: Any) -> Any:
    size = op.Min(size, 28.0)
    return smooth(_erfc_factor, size, 3.5, 26.0, 22) * op.Exp(-size * size) / (1 + 2 * size)


def erf(op: Any, x: Any) -> Any:
    """Near 0, 1 - erfc would lose precision, so the Taylor series takes over."""
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(13)]
    size = op.Abs(x)
    return op.Where(size < 0.5, x * horner(series, x * x), op.Sign(x) * (1 - erfc_of_magnitude(op, size)))
