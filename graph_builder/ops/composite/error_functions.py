"""The complementary error function, and the inverse of both. `ops/special_functions.py` has the method."""

import math

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.ops.composite.definition import elementwise
from graph_builder.ops.composite.matrices import sign_of
from graph_builder.ops.special_functions import erf, erfc_of_magnitude, horner

_ROOT_PI = math.sqrt(math.pi)


@elementwise(differentiable_body=True)
def Erfc(x: Var) -> Var:
    sign = sign_of(wide := x.astype(np.float64))
    result: Var = 1 - sign + sign * erfc_of_magnitude(op, wide * sign)
    return result.astype(x.dtype)


@Erfc.gradient
def _erfc_gradient(dy: Var, y: Var, x: Var) -> Var:
    return dy * xp.exp(-(x * x)) * (-2 / _ROOT_PI)


@elementwise()
def ErfInv(y: Var, tail: Var) -> Var:
    """The x whose erf is y, in float64. `tail` is 1 - |y|, from which large results get their digits."""
    size = abs(y)
    is_central = size < 0.5
    t = xp.sqrt(-2 * xp.log(tail / 2))
    outer = (t - (2.30753 + 0.27061 * t) / horner([1, 0.99229, 0.04481], t)) / math.sqrt(2)  # Hastings's estimate
    x = xp.where(is_central, size * _ROOT_PI / 2 * (1 + math.pi / 12 * size * size), outer)
    for _ in range(3):  # Halley's method, which triples the digits
        error = xp.where(is_central, erf(op, x) - size, tail - Erfc(x))
        half = xp.exp(x * x / 2)
        step = error * half * half * (_ROOT_PI / 2)
        x = x - step / (1 + x * step)
    return xp.sign(y) * xp.where(tail == 0, np.inf, xp.where(tail < 0, np.nan, x))


@ErfInv.gradient
def _erf_inverse_gradient(dy: Var, x: Var, y: Var, tail: Var) -> tuple[Var, None]:
    return dy * xp.exp(x * x) * (_ROOT_PI / 2), None
