"""The gamma function and its relatives, in float64. The incomplete ones are what SciPy's p-values come from."""

import math
from collections.abc import Callable

import numpy as np

from graph_builder.dsl.control import while_loop
from graph_builder.dsl.typed_namespaces import xp
from graph_builder.dsl.var import Var, sizes
from graph_builder.ops.composite.definition import constant, elementwise
from graph_builder.ops.composite.elementary import Override
from graph_builder.ops.composite.error_functions import Erfc
from graph_builder.ops.special_functions import horner
from graph_builder.ops.tolerances import CONVERGED

BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_FAR = 10  # from here on, the asymptotic series are exact to rounding
_MOST_STEPS = 100_000  # the continued fractions take about the square root of their largest parameter
_TINY = 1e-300


def _shifted(x: Var) -> tuple[Var, Var, list[Var]]:
    """Moves a small x into the range of the series. Gives where it moved, the new x, and the numbers passed."""
    is_small = x < _FAR
    small = xp.where(is_small, x, 1)
    return is_small, xp.where(is_small, x + _FAR, x), [small + step for step in range(_FAR)]


def at_pole(x: Var) -> Var:
    return (x <= 0) & (x == xp.floor(x))


def _angle(x: Var) -> Var:
    """πx for the reflection formulas, reduced before it is multiplied. For x >= 0 it is π/2, whose sine is not 0."""
    return math.pi * xp.where(x < 0, x - xp.rint(x), 0.5)


def gammaln(x: Var) -> Var:
    is_small, far, passed = _shifted(xp.where(x < 0, 1 - x, x))
    series = horner([number / (k * (k - 1)) for k, number in BERNOULLI.items()], 1 / (far * far)) / far
    stirling = (far - 0.5) * xp.log(far) - far + math.log(2 * math.pi) / 2 + series
    positive = stirling - xp.where(is_small, xp.log(math.prod(passed)), 0)
    result = xp.where(x < 0, xp.log(math.pi / abs(xp.sin(_angle(x)))) - positive, positive)
    return xp.where(xp.isinf(x), x, Override((x == 1) | (x == 2), constant(x, 0.0), result))


def gammasgn(x: Var) -> Var:
    sign = xp.where(x > 0, 1.0, 1 - 2 * (xp.floor(x) % 2))
    return xp.where(x == 0, xp.sign(1 / x), xp.where(at_pole(x), np.nan, sign))


def gamma(x: Var) -> Var:
    size = xp.exp(gammaln(x))
    return gammasgn(x) * Override((x == xp.floor(x)) & (x < 17), xp.rint(size), size)  # small factorials are exact


def rgamma(x: Var) -> Var:
    """At a pole it is 0, with the slope that the reflection formula gives."""
    is_pole = at_pole(x)
    size = gamma(xp.where(is_pole, 1 - x, x))
    return Override(is_pole, constant(x, 0.0), xp.where(is_pole, size * xp.sin(math.pi * x) / math.pi, 1 / size))


def psi(x: Var) -> Var:
    is_small, far, passed = _shifted(xp.where(x < 0, 1 - x, x))
    series = horner([0, *(number / k for k, number in BERNOULLI.items())], 1 / (far * far))
    positive = xp.log(far) - 0.5 / far - series - xp.where(is_small, sum(1 / each for each in passed), 0)
    reflected = positive - math.pi * xp.cos(_angle(x)) / xp.sin(_angle(x))
    return xp.where(x < 0, xp.where(at_pole(x), np.nan, reflected), positive)


def betaln(a: Var, b: Var) -> Var:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def _continued_fraction(first: Var, terms: Callable[[Var], list[tuple[Var, Var | int]]]) -> Var:
    """`first + a/(b + a/(b + ...))` by Lentz's method. `terms(k)` gives the next pairs (a, b), for k = 1, 2, ..."""

    def nonzero(x: Var) -> Var:
        return xp.where(x == 0, _TINY, x)

    def step(carry: tuple[Var, ...]) -> tuple[Var, ...]:
        k, value, c, d, is_moving = carry
        for a, b in terms(k):
            c, d = nonzero(b + a / c), 1 / nonzero(b + a * d)
            value = value * xp.where(is_moving, c * d, 1)  # further steps would only add rounding
        return k + 1, value, c, d, is_moving & (abs(c * d - 1) > CONVERGED)

    first = nonzero(first)
    start = constant(first, 1.0), first, first, xp.zeros_like(first), xp.ones_like(first, bool)
    value: Var = while_loop(lambda carry: carry[4].any() & (carry[0] < _MOST_STEPS), step, start)[1]
    return value


def _either_tail(is_low: Var, small: Var, upper: int) -> Var:
    return xp.where(is_low, 1 - small, small) if upper else xp.where(is_low, small, 1 - small)


def _slope_in_parameter(function: Callable[[Var], Var], a: Var, y: Var) -> Var:
    """It has no closed form, and a fraction that ends early has another slope than its limit. So it is a difference.

    That is of the fourth order, with a step that follows the function's width, and has about ten digits.
    """
    step = 2.0 ** (xp.floor(xp.log2(xp.minimum(a, xp.sqrt(a)))) - 10)
    around = function(a + step * np.reshape([1.0, -1, 2, -2], (4, *[1] * len(sizes(y)))))
    return (8 * (around[0] - around[1]) - (around[2] - around[3])) / (12 * step)


def _power(x: Var, logarithm: Var) -> Var:
    """The logarithm of a power with the exponent x, where 0 to the 0 is 1."""
    return x * xp.where((x == 0) & xp.isinf(logarithm), 0, logarithm)


@elementwise()
def IncompleteGamma(a: Var, x: Var, *, upper: int) -> Var:
    """The regularized function. Whichever tail is the small one is computed, and keeps its digits."""
    # For a negative a there is no result, and the fraction would take all its steps. NaN ends it at once.
    a, x = xp.broadcast_arrays(xp.where(a < 0, np.nan, a), x)
    is_low = x < a + 1

    def terms(k: Var) -> list[tuple[Var, Var | int]]:
        return [
            (xp.where(is_low, -(a + (k - 1)) * x, k - a), xp.where(is_low, a + 2 * k - 1, 1)),
            (xp.where(is_low, k * x, k), xp.where(is_low, a + 2 * k, x)),
        ]

    small = xp.exp(a * xp.log(x) - x - gammaln(a)) / _continued_fraction(xp.where(is_low, a, x), terms)
    small = xp.where((x == 0) | (a == 0) | xp.isinf(x) | xp.isinf(a), 0, small)
    is_valid = (a >= 0) & (x >= 0) & (a + x > 0) & ~(xp.isinf(a) & xp.isinf(x))
    return _either_tail(is_low & (a > 0), xp.where(is_valid, small, np.nan), upper)


@IncompleteGamma.gradient
def _incomplete_gamma_gradient(dy: Var, y: Var, a: Var, x: Var, *, upper: int) -> tuple[Var, Var]:
    density = xp.where(x == np.inf, 0, xp.exp(_power(a - 1, xp.log(x)) - x - gammaln(a)))
    return dy * _slope_in_parameter(lambda a: IncompleteGamma(a, x, upper=upper), a, y), (
        -dy if upper else dy
    ) * density


@elementwise()
def IncompleteBeta(a: Var, b: Var, x: Var, rest: Var, *, upper: int) -> Var:
    """The regularized function. `rest` is 1 - x, which a caller may know more exactly."""
    a, b, x, rest = xp.broadcast_arrays(a, b, x, rest)
    is_valid, is_low = (a >= 0) & (b >= 0) & (x >= 0) & (rest >= 0), x * (a + b + 2) < a + 1
    p, q, t = xp.where(is_low, a, b), xp.where(is_low, b, a), xp.where(is_valid, xp.where(is_low, x, rest), 0)

    def terms(k: Var) -> list[tuple[Var, Var | int]]:
        odd = -(p + k - 1) * (p + q + k - 1) * t / ((p + 2 * k - 2) * (p + 2 * k - 1))
        return [(odd, 1), (k * (q - k) * t / ((p + 2 * k - 1) * (p + 2 * k)), 1)]

    front = xp.exp(a * xp.log(x) + b * xp.log(rest) - betaln(a, b)) / p
    small = xp.where(p == 0, 1, front / _continued_fraction(xp.ones_like(t), terms))
    small = xp.where(is_valid & (a + b > 0), xp.where(t == 0, 0, small), np.nan)
    return _either_tail(is_low, small, upper)


@IncompleteBeta.gradient
def _incomplete_beta_gradient(dy: Var, y: Var, a: Var, b: Var, x: Var, rest: Var, *, upper: int) -> list[Var | None]:
    density = xp.exp(_power(a - 1, xp.log(x)) + _power(b - 1, xp.log(rest)) - betaln(a, b))
    return [
        dy * _slope_in_parameter(lambda a: IncompleteBeta(a, b, x, rest, upper=upper), a, y),
        dy * _slope_in_parameter(lambda b: IncompleteBeta(a, b, x, rest, upper=upper), b, y),
        (-dy if upper else dy) * density,
        None,
    ]


def shares(a: Var, b: Var) -> tuple[Var, Var]:
    """Each one's part of their sum, also where one is infinite."""
    return 1 / (1 + b / a), 1 / (1 + a / b)


@elementwise()
def StudentT(df: Var, t: Var) -> Var:
    """The distribution function."""
    tail = IncompleteBeta(df / 2, constant(df, 0.5), *shares(df, t * t), upper=0) / 2
    tail = xp.where(df == np.inf, Erfc(abs(t) / math.sqrt(2)) / 2, xp.where(df > 0, tail, np.nan))
    return xp.where(t < 0, tail, 1 - tail)


@StudentT.gradient
def _student_gradient(dy: Var, y: Var, df: Var, t: Var) -> tuple[Var, Var]:
    logarithm = -(df + 1) / 2 * xp.log1p(t * t / df) - xp.log(df) / 2 - betaln(df / 2, constant(df, 0.5))
    density = xp.exp(xp.where(df == np.inf, -(t * t + math.log(2 * math.pi)) / 2, logarithm))
    return dy * _slope_in_parameter(lambda df: StudentT(df, t), df, y), dy * density
