"""`scipy.special`'s elementwise functions. SciPy looks for them in `xp.special`, and its ufuncs come to a Var by name.

Most are computed in float64.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var
from graph_builder.numpy.common.promotion import as_var, common_dtype, select
from graph_builder.numpy.common.static_types import Operand, op, xp
from graph_builder.numpy.ufuncs.type_resolution import register_ufuncs
from graph_builder.ops.composite import gamma
from graph_builder.ops.composite.definition import constant
from graph_builder.ops.composite.elementary import Entropy, LogSigmoid, Override, Scaled
from graph_builder.ops.composite.error_functions import Erfc, ErfInv
from graph_builder.ops.composite.gamma import IncompleteBeta, IncompleteGamma, StudentT, shares
from graph_builder.ops.composite.matrices import sign_of
from graph_builder.ops.special_functions import horner, smooth

_ROOT_2, _ROOT_PI = math.sqrt(2), math.sqrt(math.pi)


def _erfcx(x: Var) -> Var:
    is_far = x > 12
    near, far = select(is_far, 0, x), select(is_far, x, 12)
    series = horner([math.prod(range(1, 2 * n, 2)) for n in range(12)], -0.5 / (far * far))
    return select(is_far, series / (far * _ROOT_PI), Erfc(near) * xp.exp(near * near))


def _log_ndtr(x: Var) -> Var:
    is_negative = x < 0
    t = select(is_negative, -x, x) / _ROOT_2
    return select(is_negative, xp.log(_erfcx(t) / 2) - t * t, xp.log1p(-Erfc(t) / 2))


def _erfcinv(y: Var) -> Var:
    return ErfInv(1 - y, xp.minimum(y, 2 - y))


def _logit(p: Var) -> Var:
    return select(abs(p - 0.5) < 0.2, xp.log1p(2 * p - 1) - xp.log1p(1 - 2 * p), xp.log(p / (1 - p)))


def _times(x: Var, logarithm: Var, y: Var) -> Var:
    """0 times any logarithm of a number is 0."""
    return x * select((x == 0) & ~(xp.isnan(y) | (abs(logarithm) < np.inf)), 0, logarithm)


def _rel_entr(x: Var, y: Var) -> Var:
    ratio = x / y
    logarithm = select((ratio > 1e-300) & (ratio < 1e300), xp.log(ratio), xp.log(x) - xp.log(y))
    logarithm = select(abs(ratio - 1) < 0.5, xp.log1p((x - y) / y), logarithm)
    return select(~xp.isnan(x) & ~xp.isnan(y) & ((x < 0) | (y < 0)), np.inf, _times(x, logarithm, y))


def _kl_div(x: Var, y: Var) -> Var:
    return select((x < 0) | (y < 0), _rel_entr(x, y), _rel_entr(x, y) - x + y)


def _boxcox(logarithm: Var, power: Var) -> Var:
    return Scaled(logarithm, power, logarithm=0)


def _huber(delta: Var, r: Var) -> Var:
    return select(delta < 0, np.inf, select(abs(r) <= delta, r * r / 2, delta * (abs(r) - delta / 2)))


def _pseudo_huber(delta: Var, r: Var) -> Var:
    loss = delta * delta * xp.expm1(xp.log1p(xp.square(r / delta)) / 2)
    return select(delta < 0, np.inf, select(delta == 0, 0, Override(r == 0, constant(r, 0.0), loss)))


def _fisher(dfn: Var, dfd: Var, x: Var, upper: int) -> Var:
    halves = (select(df > 0, df, np.nan) / 2 for df in (dfn, dfd))
    above, below = (select(x == 0, 1, df) for df in (dfn, dfd))  # there the density, which may be infinite, is kept out
    return IncompleteBeta(*halves, *shares(above * x, below), upper=upper)


def _is_whole(x: Var) -> Var:
    return x == xp.floor(x)


def _log_rising(z: Var, m: Var) -> Var:
    """`gammaln(z + m) - gammaln(z)`. For large arguments, their Stirling series are subtracted term by term."""
    is_far = (z > 1e4) & (z + m > 1e4)
    far, step = select(is_far, z, 1), select(is_far, m, 0)
    series = (far - 0.5) * xp.log1p(step / far) + step * (xp.log(far + step) - 1) - step / (12 * far * (far + step))
    return select(is_far, series, gamma.gammaln(z + m) - gamma.gammaln(z))


def _zero_at_poles(is_zero: Var, elsewhere: Var, above: Var, *below: Var) -> Var:
    """A quotient of gamma functions is 0 at a pole of its divisor, where `rgamma` has the slope."""
    factors = (gamma.rgamma(select(is_zero, x, 1)) for x in below)
    sloped = math.prod(factors, start=gamma.gamma(select(is_zero, above, 1)))
    return Override(is_zero, constant(above, 0.0), select(is_zero, sloped, elsewhere))


def _binom(n: Var, k: Var) -> Var:
    is_zero = gamma.at_pole(k + 1) | gamma.at_pole(n - k + 1)
    whole, part = select(is_zero, 0, n), select(is_zero, 0, select(k < n - k, k, n - k))
    size = xp.exp(_log_rising(whole - part + 1, part) - gamma.gammaln(part + 1))
    size = Override(_is_whole(n) & _is_whole(k) & (size < 1e12), xp.rint(size), size)
    signed = math.prod((gamma.gammasgn(x + 1) for x in (whole, part, whole - part)), start=size)
    return select(xp.isnan(n) | gamma.at_pole(n + 1), np.nan, _zero_at_poles(is_zero, signed, n + 1, k + 1, n - k + 1))


def _poch(z: Var, m: Var) -> Var:
    """From one pole of the gamma function to another, the reflection formula gives the finite ratio."""
    is_both, is_zero = gamma.at_pole(z) & gamma.at_pole(z + m), gamma.at_pole(z) & ~gamma.at_pole(z + m)
    start, step = select(is_both, 1 - z - m, select(is_zero, 1, z)), select(is_zero, 0, m)
    ratio = xp.exp(_log_rising(start, step)) * gamma.gammasgn(start) * gamma.gammasgn(start + step)
    ratio = select(is_both, ratio * (1 - 2 * (xp.rint(m) % 2)), select(gamma.at_pole(z + m), np.inf, ratio))
    return select(xp.isnan(z) & (m == 0), 1.0, _zero_at_poles(is_zero, ratio, z + m, z))


def _beta_kernel(x: Var, a: Var, b: Var) -> Var:
    """The logarithm of `x**a * (1 - x)**b`."""
    return _times(a, xp.log(x), x) + _times(b, xp.log1p(-x), x)


def _binomial_tail(k: Var, n: Var, p: Var, upper: int) -> Var:
    tail = IncompleteBeta(k + 1, select(k < n, n - k, 1), p, 1 - p, upper=1 - upper)
    return select(k < n, tail, select(k == n, 1.0 - upper, np.nan))


def _poisson_tail(k: Var, mean: Var, upper: int) -> Var:
    return IncompleteGamma(select(k < 0, np.nan, select(mean == 0, 1, xp.floor(k) + 1)), mean, upper=1 - upper)


def _sindg(x: Var, quarters: int = 0) -> Var:
    """It is exact at the multiples of 90 degrees."""
    turns = xp.rint(x / 90)
    angle, turns = xp.deg2rad(x - 90 * turns), (turns + quarters) % 4
    return select(turns % 2 == 0, xp.sin(angle), xp.cos(angle)) * select(turns < 2, 1.0, -1.0)


def _scaled_bessel(order: int, x: float) -> float:
    """`exp(-x) * I(x) / x**order`, by its power series or its asymptotic one."""
    if x < 30:
        terms = ((x / 2) ** (2 * k) / (math.factorial(k) * math.factorial(k + order)) for k in range(80))
        return math.fsum(terms) * math.exp(-x) / 2.0**order
    factors = [((2 * k - 1) ** 2 - 4 * order) / (8 * k * x) for k in range(1, 25)]
    return (1 + math.fsum(np.cumprod(factors))) / math.sqrt(2 * math.pi * x) / x**order


def _i0e_factor(x: float) -> float:
    return _scaled_bessel(0, x) * math.sqrt(1 + x)


def _i1e_factor(x: float) -> float:
    return _scaled_bessel(1, x) * math.sqrt(1 + x) ** 3


def _i0e(x: Var) -> Var:
    size = x * sign_of(x)
    return select(xp.isinf(x), 0, smooth(_i0e_factor, size, 6.0, 1e15, 36) / xp.sqrt(1 + size))


def _i1e(x: Var) -> Var:
    size = x * sign_of(x)
    return select(xp.isinf(x), 0, smooth(_i1e_factor, size, 6.0, 1e15, 36) * (x / (1 + size)) / xp.sqrt(1 + size))


def _wright_omega(x: Var) -> Var:
    """The w for which `w + log(w) = x`, by Newton's method on its logarithm."""
    finite = select(xp.isinf(x), 0, x)
    u = select(finite > 1, xp.log(xp.maximum(finite, 1)), finite - 0.5)
    for _ in range(7):
        u = u - (xp.exp(u) + u - finite) / (xp.exp(u) + 1)
    return select(xp.isinf(x), xp.exp(x), xp.exp(u))


_FUNCTIONS: dict[str, Callable[..., Var]] = {
    "erfcx": _erfcx,
    "log_ndtr": _log_ndtr,
    "erfinv": lambda y: ErfInv(y, 1 - abs(y)),
    "erfcinv": _erfcinv,
    "ndtri": lambda p: _erfcinv(2 * p) * -_ROOT_2,
    "logit": _logit,
    "xlogy": lambda x, y: _times(x, xp.log(y), y),
    "xlog1py": lambda x, y: _times(x, xp.log1p(y), y),
    "entr": Entropy,
    "rel_entr": _rel_entr,
    "kl_div": _kl_div,
    "huber": _huber,
    "pseudo_huber": _pseudo_huber,
    "boxcox": lambda x, power: _boxcox(xp.log(x), power),
    "boxcox1p": lambda x, power: _boxcox(xp.log1p(x), power),
    "inv_boxcox": lambda y, power: xp.exp(Scaled(y, power, logarithm=1)),
    "inv_boxcox1p": lambda y, power: xp.expm1(Scaled(y, power, logarithm=1)),
    "exprel": lambda x: select(x == np.inf, x, _boxcox(constant(x, 1.0), x)),
    "exp10": lambda x: 10.0**x,
    "cosm1": lambda x: -2 * xp.square(xp.sin(x / 2)),
    "gammaln": gamma.gammaln,
    "loggamma": lambda x: select(x < 0, np.nan, gamma.gammaln(x)),
    "gammasgn": gamma.gammasgn,
    "gamma": gamma.gamma,
    "rgamma": gamma.rgamma,
    "psi": gamma.psi,
    "betaln": gamma.betaln,
    "beta": lambda a, b: xp.exp(gamma.betaln(a, b)) * gamma.gammasgn(a) * gamma.gammasgn(b) * gamma.gammasgn(a + b),
    "gammainc": lambda a, x: IncompleteGamma(a, x, upper=0),
    "gammaincc": lambda a, x: IncompleteGamma(a, x, upper=1),
    "chdtr": lambda df, x: IncompleteGamma(df / 2, x / 2, upper=0),
    "chdtrc": lambda df, x: IncompleteGamma(df / 2, x / 2, upper=1),
    "betainc": lambda a, b, x: IncompleteBeta(a, b, x, 1 - x, upper=0),
    "betaincc": lambda a, b, x: IncompleteBeta(a, b, x, 1 - x, upper=1),
    "stdtr": StudentT,
    "binom": _binom,
    "poch": _poch,
    "pdtr": functools.partial(_poisson_tail, upper=0),
    "pdtrc": functools.partial(_poisson_tail, upper=1),
    "sindg": _sindg,
    "cosdg": functools.partial(_sindg, quarters=1),
    "i0e": _i0e,
    "i1e": _i1e,
    "i1": lambda x: _i1e(x) * xp.exp(x * sign_of(x)),
    "wrightomega": _wright_omega,
    "fdtr": functools.partial(_fisher, upper=0),
    "fdtrc": functools.partial(_fisher, upper=1),
}
# What the distributions of `scipy.stats` call, once they have checked the arguments.
_OF_DISTRIBUTIONS: dict[str, Callable[..., Var]] = {
    "_beta_pdf": lambda x, a, b: xp.exp(_beta_kernel(x, a - 1, b - 1) - gamma.betaln(a, b)),
    "_binom_pmf": lambda k, n, p: xp.exp(_beta_kernel(p, k, n - k) - gamma.betaln(k + 1, n - k + 1)) / (n + 1),
    "_binom_cdf": functools.partial(_binomial_tail, upper=0),
    "_binom_sf": functools.partial(_binomial_tail, upper=1),
    "_nbinom_pmf": lambda k, n, p: xp.exp(_beta_kernel(p, n, k) - gamma.betaln(k + 1, n)) / (n + k),
    "_nbinom_cdf": lambda k, n, p: IncompleteBeta(n, k + 1, p, 1 - p, upper=0),
    "_nbinom_sf": lambda k, n, p: IncompleteBeta(n, k + 1, p, 1 - p, upper=1),
}
_IN_OWN_TYPE: dict[str, Callable[..., Var]] = {
    "erf": op.Erf,
    "erfc": Erfc,
    "ndtr": lambda x: Erfc(x * -math.sqrt(0.5)) / 2,
    "expit": op.Sigmoid,
    "log_expit": LogSigmoid,
}
NAMES = (*_FUNCTIONS, *_IN_OWN_TYPE, "cbrt", "exp2", "i0", "sinc")


def _in_double(function: Callable[..., Var], like: Var, *operands: Operand) -> Var:
    dtype = common_dtype(operands)
    result = function(*(as_var(like, operand, np.float64) for operand in operands))
    return result.astype(np.float32 if dtype in (np.float16, np.float32) else np.float64)


for _name, _function in (_FUNCTIONS | _OF_DISTRIBUTIONS).items():
    implements(_name)(functools.partial(_in_double, _function))
register_ufuncs(_IN_OWN_TYPE)
