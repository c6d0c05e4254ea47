"""Special functions in double precision. `ops/special_functions.py` has the method."""

import math

import numpy as np

from graph_builder.dsl.var import Var
from graph_builder.numpy.promotion import select
from graph_builder.numpy.spelling import op
from graph_builder.ops.special_functions import erf, erfc_of_magnitude, smooth


def erfc(x: Var) -> Var:
    tail = erfc_of_magnitude(op, x.astype(np.float64))
    return select(x < 0, 2 - tail, tail).astype(x.dtype)


def erf_in_double(x: Var) -> Var:
    result: Var = erf(op, x)
    return result


def _i0_factor(x: float) -> float:
    return float(np.i0(x)) * math.exp(-x) * math.sqrt(1 + x)


def bessel_i0(x: Var) -> Var:
    size = abs(x.astype(np.float64))
    factor: Var = smooth(_i0_factor, size, 6.0, 700.0, 36)
    return (factor * op.Exp(size) / op.Sqrt(1 + size)).astype(x.dtype)
