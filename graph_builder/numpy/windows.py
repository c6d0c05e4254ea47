"""Window functions."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import Count, Operand, xp
from graph_builder.numpy.creation.ranges import arange
from graph_builder.numpy.mathematics.special import bessel_i0


def _window(shape: Callable[[Var], Var], like: Var, M: Count) -> Var:  # noqa: N803
    """`shape` gives the window from -1 to 1. A window of one sample is its middle."""
    last = as_var(like, M - 1, np.float64)
    return shape((2 * arange(like, M) - last) / xp.maximum(last, 1))


@implements("kaiser")
def kaiser(like: Var, M: Count, beta: Operand) -> Var:  # noqa: N803
    beta = as_var(like, beta, np.float64)
    return _window(lambda t: bessel_i0(beta * xp.sqrt(1 - t * t)) / bessel_i0(beta), like, M)


_WINDOWS: dict[str, Callable[[Var], Var]] = {
    "hanning": lambda t: 0.5 + 0.5 * xp.cos(math.pi * t),
    "hamming": lambda t: 0.54 + 0.46 * xp.cos(math.pi * t),
    "blackman": lambda t: 0.42 + 0.5 * xp.cos(math.pi * t) + 0.08 * xp.cos(2 * math.pi * t),
    "bartlett": lambda t: 1 - abs(t),
}
for _name, _shape in _WINDOWS.items():
    implements(_name)(partial(_window, _shape))
