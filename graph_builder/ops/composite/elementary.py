"""Elementary functions whose bodies have special cases at round points, where the functions are smooth."""

import math

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var, apply
from graph_builder.ops.composite.definition import elementwise
from graph_builder.ops.special_functions import horner

_SERIES_UP_TO = 0.1  # below this, a quotient's derivatives lose their digits, and these many terms give all of them
_TERMS = 20


@elementwise()
def Override(condition: Var, special: Var, formula: Var) -> Var:
    """A formula, with an exact value where it would give rounding errors or NaN. The derivative is the formula's."""
    return op.Where(condition, special, formula)


@Override.gradient
def _to_the_formula(dy: Var, y: Var, condition: Var, special: Var, formula: Var) -> tuple[None, None, Var]:
    return None, None, dy


def _nonzero(x: Var) -> Var:
    return xp.where(x == 0, 1, x)


@elementwise()
def Atan2(y: Var, x: Var) -> Var:
    rise = abs(y)
    slope = xp.where(rise == abs(x), (rise > 0).astype(y.dtype), abs(y / x))  # for two zeros, and two infinities
    return xp.copysign(xp.signbit(x).astype(y.dtype) * math.pi - xp.arctan(slope), y)


@Atan2.gradient
def _atan2_gradient(dy: Var, angle: Var, y: Var, x: Var) -> tuple[Var, Var]:
    length = _nonzero(Hypot(y, x))
    return dy * (x / length / length), -dy * (y / length / length)


@elementwise()
def Cbrt(x: Var) -> Var:
    return op.Sign(x) * abs(x) ** (1 / 3)


@Cbrt.gradient
def _cube_root_gradient(dy: Var, y: Var, x: Var) -> Var:
    return dy / (3 * y * y)


@elementwise()
def Entropy(x: Var) -> Var:
    return xp.where(x < 0, -np.inf, -x * xp.where(x == 0, 0, xp.log(x)))


@Entropy.gradient
def _entropy_gradient(dy: Var, y: Var, x: Var) -> Var:
    return -dy * (1 + xp.log(x))


@elementwise()
def Hypot(a: Var, b: Var) -> Var:
    first, second = abs(a), abs(b)
    large, small = op.Max(first, second), op.Min(first, second)
    length = large * op.Sqrt(1 + xp.square(small / (large + (large == 0))))
    return xp.where((first == np.inf) | (second == np.inf), np.inf, length)


@Hypot.gradient
def _hypot_gradient(dy: Var, y: Var, a: Var, b: Var) -> tuple[Var, Var]:
    length = _nonzero(y)
    return dy * (a / length), dy * (b / length)


@elementwise()
def Norm(total: Var, exponent: Var | None = None) -> Var:
    """The root that makes a norm of a sum of powers, by default the square root. Its gradient at 0 is 0."""
    return xp.sqrt(total) if exponent is None else total**exponent


@Norm.gradient
def _norm_gradient(dy: Var, y: Var, total: Var, exponent: Var | None = None) -> tuple[Var, None]:
    slope = 0.5 / _nonzero(y) if exponent is None else exponent * y / _nonzero(total)
    return xp.where(total == 0, 0, dy * slope), None


def _sigmoid(x: Var) -> Var:
    result: Var = apply(x, "expit", (x,))
    return result


def _in_nats(x: Var, base_two: int) -> Var:
    return x * math.log(2) if base_two else x


@elementwise()
def LogAddExp(a: Var, b: Var, *, base_two: int) -> Var:
    # Equal infinities have no difference.
    excess = xp.where(a == b, math.log(2), xp.log1p(op.Exp(-_in_nats(abs(a - b), base_two))))
    return op.Max(a, b) + (excess / math.log(2) if base_two else excess)


@LogAddExp.gradient
def _log_add_exp_gradient(dy: Var, y: Var, a: Var, b: Var, *, base_two: int) -> tuple[Var, Var]:
    lead = _in_nats(xp.where((a == b) & xp.isinf(a), 0, a - b), base_two)
    return dy * _sigmoid(lead), dy * _sigmoid(-lead)


@elementwise()
def LogSigmoid(x: Var) -> Var:
    return op.Min(x, 0.0) - xp.log1p(op.Exp(-abs(x)))


@LogSigmoid.gradient
def _log_sigmoid_gradient(dy: Var, y: Var, x: Var) -> Var:
    return dy * _sigmoid(-x)


@elementwise()
def Sinc(angle: Var) -> Var:
    is_zero = angle == 0
    safe = xp.where(is_zero, 1, angle)
    return xp.where(is_zero, 1, xp.sin(safe) / safe)


@Sinc.differentiated_as
def _sinc_with_series(angle: Var) -> Var:
    is_small = abs(angle) < 1
    small, large = xp.where(is_small, angle, 0), xp.where(is_small, 1, angle)
    series = horner([(-1) ** n / math.factorial(2 * n + 1) for n in range(_TERMS // 2)], small * small)
    return xp.where(is_small, series, xp.sin(large) / large)


@elementwise()
def Scaled(x: Var, scale: Var, *, logarithm: int) -> Var:
    """`expm1(scale * x) / scale` or the same of `log1p`, and its limit x where the scale is 0."""
    is_zero = scale == 0
    return xp.where(is_zero, x, (xp.log1p if logarithm else xp.expm1)(scale * x) / xp.where(is_zero, 1, scale))


@Scaled.differentiated_as
def _scaled_with_series(x: Var, scale: Var, *, logarithm: int) -> Var:
    x = x.clip(-1e300, 1e300)  # the logarithm of 0
    product = scale * x
    is_small = abs(product) < _SERIES_UP_TO
    terms = [(-1) ** n / (n + 1) if logarithm else 1 / math.factorial(n + 1) for n in range(_TERMS)]
    quotient = (xp.log1p if logarithm else xp.expm1)(product) / xp.where(is_small, 1, scale)
    return xp.where(is_small, x * horner(terms, xp.where(is_small, product, 0)), quotient)
