"""B-splines: their weights between the samples, and the prefilter that makes a spline pass through the samples.

SciPy's prefilter is a recursion, forwards and backwards, for each pole. Its response to an impulse falls below
float64's precision within 45 samples, so here it is a correlation, which needs no loop.
"""

import math
from functools import cache

import numpy as np

from graph_builder import dims
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import Operand, op, xp
from graph_builder.numpy.creation.ranges import arange
from graph_builder.scipy.ndimage.banded import correlate_banded, multiply_along, surplus
from graph_builder.scipy.ndimage.operands import Output, fixed, image, truncated, unless_empty
from graph_builder.scipy.ndimage.windows import PAD_MODES, Mode, extended, on_axis, on_own_axis
from graph_builder.types import Array

_MOST_DENSE = 32  # a shorter axis is multiplied by one matrix, since its margins would be longer than itself
_EXTENSIONS = {Mode.NEAREST: Mode.REFLECT, Mode.REFLECT: Mode.REFLECT, Mode.GRID_WRAP: Mode.WRAP}  # else MIRROR


@cache
def _pieces(order: int) -> Array:
    """A row for each of the samples around a point: its weight, as a polynomial in the point's place between knots."""

    def coefficient(piece: int, power: int) -> float:
        """A B-spline is a sum of truncated powers, of which one more begins at each knot."""
        total = sum((-1) ** k * math.comb(order + 1, k) * (piece - k) ** (order - power) for k in range(piece + 1))
        return float(total * math.comb(order, power) / math.factorial(order))

    return np.array([[coefficient(order - row, power) for power in range(order + 1)] for row in range(order + 1)])


def spline_weights(fraction: Var, order: int) -> Var:
    """The weights of the `order + 1` samples around each of a vector of points, along a new first axis."""
    if order == 1:  # to the last bit as SciPy's, since it decides how an integer result is rounded
        return xp.stack([1 - fraction, 1 - (1 - fraction)])
    powers = [fraction]
    while len(powers) < order:
        powers.append(powers[-1] * fraction)
    return as_var(fraction, _pieces(order)[:, 1:]) @ xp.stack(powers) + _pieces(order)[:, :1]


def _poles(order: int) -> list[float]:
    at_samples = _pieces(order) @ (0.0 if order % 2 else 0.5) ** np.arange(order + 1)
    roots = np.roots(at_samples[: order // 2 * 2 + 1]).real
    return sorted(roots[abs(roots) < 1].tolist())


def _reach(pole: float) -> int:
    return math.ceil(math.log(2.0**-54) / math.log(-pole))


def _filter_by_pole(x: Var, pole: float, axis: int, mode: Mode) -> Var:
    size, reach = x.shape[axis], _reach(pole)
    response = (1 - pole) / (1 + pole) * pole ** abs(np.arange(-reach, reach + 1))
    if isinstance(size, int) and size <= _MOST_DENSE:
        sources = np.pad(np.eye(size), ((reach, reach), (0, 0)), PAD_MODES[mode])
        return multiply_along(np.stack([response @ sources[row:][: len(response)] for row in range(size)]), x, axis)
    padded = extended(x, on_axis(x.ndim, axis, (reach, reach + surplus(size, len(response))), (0, 0)), mode)
    return correlate_banded(padded, response, axis, size)


def _reflection_error(x: Var, pole: float, axis: int) -> Var:
    """What SciPy's result differs by from the exact one under `reflect`: up to 1% for 2 samples, and 1e-10 for 10.

    The sum that starts its forward recursion takes, for the last term, the sum so far in place of the first sample.
    """
    size = x.shape[axis]
    places = arange(x, size).astype(np.float64)
    z_n = op.Pow(as_var(x, pole), as_var(x, size, np.float64))
    powers = op.Pow(as_var(x, pole), places)
    mirrored = z_n * powers[::-1]
    terms = select(places > 0, mirrored, 0) + select((places > 0) & (places < size - 1), powers, 0)
    gain = (1 - pole) * (1 - 1 / pole) * -pole / (1 - pole**2) * z_n * z_n / (1 - z_n * z_n)
    response = (powers + mirrored) * gain * (as_var(x, size) > 1)
    return multiply_along(terms[None], x, axis) * on_own_axis(response, axis, x.ndim)


@replaces("scipy.ndimage._nd_image:spline_filter1d", writes="output")
def spline_filter1d(like: Var, input: Operand, order: int, axis: int, output: Output, mode: int) -> Var:
    x, extension = image(like, input), _EXTENSIONS.get(Mode(mode), Mode.MIRROR)

    def compute() -> Var:
        found = samples = x.astype(np.float64)
        for pole in _poles(int(fixed(order, "the order of the spline"))):
            is_exact = extension != Mode.REFLECT or dims.at_least(2 * x.shape[axis], _reach(pole))
            filtered = _filter_by_pole(found, pole, axis, extension)
            found = filtered if is_exact else filtered + _reflection_error(found, pole, axis)
        return truncated(found + samples.sum(axis, keepdims=True) * 0, output.dtype)  # a NaN fills its line

    return unless_empty(like, output, compute)
