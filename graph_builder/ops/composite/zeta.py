"""Hurwitz's zeta function in float64."""

import math

import numpy as np

from graph_builder.dsl.typed_namespaces import xp
from graph_builder.dsl.var import Var
from graph_builder.ops.composite.definition import constant
from graph_builder.ops.composite.gamma import BERNOULLI, at_pole

_TERMS = 12  # that are added up, before the Euler–Maclaurin formula gives the rest


def _from_positive(x: Var, q: Var) -> Var:
    first, far = ((q[..., None] + np.arange(_TERMS)) ** -x[..., None]).sum(-1), q + _TERMS
    rest, factor = constant(x, 0.5), x / far
    for k, number in BERNOULLI.items():
        rest = rest + factor * (number / math.factorial(k))
        factor = factor * (x + (k - 1)) * (x + k) / (far * far)
    power = far**-x
    return first + far ** (1 - x) / (x - 1) + xp.where(power == 0, 0, power * rest)


def hurwitz_zeta(x: Var, q: Var) -> Var:
    """The sum of `(q + k) ** -x` for k from 0 on. Its negative terms are the difference of two such sums."""
    x, q = xp.broadcast_arrays(x, q)
    part = q - xp.floor(q)
    starts = xp.stack([xp.where(q < 0, part, q), 1 - part, 1 - xp.minimum(q, 0)])
    positive, near, far = _from_positive(x, starts)
    total = xp.where(q < 0, positive + (-1.0) ** x * (near - far), positive)
    return xp.where(x < 1, np.nan, xp.where((x == 1) | at_pole(q), np.inf, total))
