"""The gamma function and its relatives, in float64. The incomplete ones are what SciPy's p-values come from."""

import math
from collections.abc import Callable

import numpy as np

from graph_builder.dsl.control import while_loop
from graph_builder.dsl.var import Var
from graph_builder.numpy.promotion import lift, select
from graph_builder.numpy.spelling import Number, xp
from graph_builder.ops.special_functions import horner

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_FAR = 10  # from here on, the asymptotic series are exact to rounding
_MOST_STEPS = 100_000  # the continued fractions take about the square root of their largest parameter
_TINY = 1e-300


def _shifted(x: Var) -> tuple[Var, Var, list[Var]]:
    """Moves a small x into the range of the series. Gives where it moved, the new x, and the numbers passed."""
    is_small = x < _FAR
    small = select(is_small, x, 1)
    return is_small, select(is_small, x + _FAR, x), [small + step for step in range(_FAR)]


def _is_pole(x: Var) -> Var:
    return (x <= 0) & (x == xp.floor(x))


def _angle(x: Var) -> Var:
    """πx for the reflection formulas, reduced before it is multiplied. For x >= 0 it is π/2, whose sine is not 0."""
    return math.pi * select(x < 0, x - xp.rint(x), 0.5)


def gammaln(x: Var) -> Var:
    is_small, far, passed = _shifted(select(x < 0, 1 - x, x))
    series = horner([number / (k * (k - 1)) for k, number in _BERNOULLI.items()], 1 / (far * far)) / far
    stirling = (far - 0.5) * xp.log(far) - far + math.log(2 * math.pi) / 2 + series
    positive = stirling - select(is_small, xp.log(math.prod(passed)), 0)
    result = select(x < 0, xp.log(math.pi / abs(xp.sin(_angle(x)))) - positive, positive)
    return select(xp.isinf(x), x, select((x == 1) | (x == 2), 0, result))


def gammasgn(x: Var) -> Var:
    sign = select(x > 0, 1.0, 1 - 2 * (xp.floor(x) % 2))
    return select(x == 0, xp.sign(1 / x), select(_is_pole(x), np.nan, sign))


def gamma(x: Var) -> Var:
    size = xp.exp(gammaln(x))
    return gammasgn(x) * select((x == xp.floor(x)) & (x < 17), xp.rint(size), size)  # small factorials are exact


def psi(x: Var) -> Var:
    is_small, far, passed = _shifted(select(x < 0, 1 - x, x))
    series = horner([0, *(number / k for k, number in _BERNOULLI.items())], 1 / (far * far))
    positive = xp.log(far) - 0.5 / far - series - select(is_small, sum(1 / each for each in passed), 0)
    reflected = positive - math.pi * xp.cos(_angle(x)) / xp.sin(_angle(x))
    return select(x < 0, select(_is_pole(x), np.nan, reflected), positive)


def betaln(a: Var, b: Var) -> Var:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def _continued_fraction(first: Var, terms: Callable[[Var], list[tuple[Var, Number]]]) -> Var:
    """`first + a/(b + a/(b + ...))` by Lentz's method. `terms(k)` gives the next pairs (a, b), for k = 1, 2, ..."""

    def nonzero(x: Var) -> Var:
        return select(x == 0, _TINY, x)

    def step(carry: tuple[Var, ...]) -> tuple[Var, ...]:
        k, value, c, d, is_moving = carry
        for a, b in terms(k):
            c, d = nonzero(b + a / c), 1 / nonzero(b + a * d)
            value = value * select(is_moving, c * d, 1)  # further steps would only add rounding
        return k + 1, value, c, d, is_moving & (abs(c * d - 1) > 1e-15)

    first = nonzero(first)
    start = lift(first, 1.0), first, first, xp.zeros_like(first), xp.ones_like(first, bool)
    value: Var = while_loop(lambda carry: carry[4].any() & (carry[0] < _MOST_STEPS), step, start)[1]
    return value


def incomplete_gamma(a: Var, x: Var) -> tuple[Var, Var]:
    """The regularized lower and upper functions. Whichever is the small one is computed, and keeps its digits."""
    # For a negative a there is no result, and the fraction would take all its steps. NaN ends it at once.
    a, x = xp.broadcast_arrays(select(a < 0, np.nan, a), x)
    is_low = x < a + 1

    def terms(k: Var) -> list[tuple[Var, Number]]:
        return [
            (select(is_low, -(a + k - 1) * x, k - a), select(is_low, a + 2 * k - 1, 1)),
            (select(is_low, k * x, k), select(is_low, a + 2 * k, x)),
        ]

    small = xp.exp(a * xp.log(x) - x - gammaln(a)) / _continued_fraction(select(is_low, a, x), terms)
    small = select((x == 0) | (a == 0) | xp.isinf(x) | xp.isinf(a), 0, small)
    is_valid = (a >= 0) & (x >= 0) & (a + x > 0) & ~(xp.isinf(a) & xp.isinf(x))
    small, is_low = select(is_valid, small, np.nan), is_low & (a > 0)
    return select(is_low, small, 1 - small), select(is_low, 1 - small, small)


def incomplete_beta(a: Var, b: Var, x: Var, rest: Var) -> tuple[Var, Var]:
    """The regularized function and its complement. `rest` is 1 - x, which a caller may know more exactly."""
    a, b, x, rest = xp.broadcast_arrays(a, b, x, rest)
    is_valid, is_low = (a >= 0) & (b >= 0) & (x >= 0) & (rest >= 0), x * (a + b + 2) < a + 1
    p, q, t = select(is_low, a, b), select(is_low, b, a), select(is_valid, select(is_low, x, rest), 0)

    def terms(k: Var) -> list[tuple[Var, Number]]:
        odd = -(p + k - 1) * (p + q + k - 1) * t / ((p + 2 * k - 2) * (p + 2 * k - 1))
        return [(odd, 1), (k * (q - k) * t / ((p + 2 * k - 1) * (p + 2 * k)), 1)]

    front = xp.exp(a * xp.log(x) + b * xp.log(rest) - betaln(a, b)) / p
    small = select(p == 0, 1, front / _continued_fraction(xp.ones_like(t), terms))
    small = select(is_valid & (a + b > 0), select(t == 0, 0, small), np.nan)
    return select(is_low, small, 1 - small), select(is_low, 1 - small, small)
