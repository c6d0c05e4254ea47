"""NumPy's two special functions, `sinc` and `i0`."""

import math

import numpy as np

from graph_builder.dsl.var import Var
from graph_builder.numpy.common.promotion import inexact
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import op
from graph_builder.ops.composite.elementary import Sinc
from graph_builder.ops.composite.matrices import sign_of
from graph_builder.ops.special_functions import smooth


@on_arrays("sinc")
def sinc(x: Var) -> Var:
    return Sinc(inexact(x) * math.pi)


def _i0_factor(x: float) -> float:
    return float(np.i0(x)) * math.exp(-x) * math.sqrt(1 + x)


def bessel_i0(x: Var) -> Var:
    size = (wide := x.astype(np.float64)) * sign_of(wide)  # Abs would lose the second derivative at 0
    factor: Var = smooth(_i0_factor, size, 6.0, 700.0, 36)
    return (factor * op.Exp(size) / op.Sqrt(1 + size)).astype(x.dtype)


@on_arrays("i0")
def i0(x: Var) -> Var:
    return bessel_i0(inexact(x))
