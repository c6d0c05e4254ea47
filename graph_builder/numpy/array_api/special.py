"""`scipy.special`'s elementwise functions. SciPy looks for them in `xp.special`, and its ufuncs come to a Var by name.

They are computed in float64. `erf`, `erfc`, `ndtr`, `expit` and a few others stand with NumPy's ufuncs.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from graph_builder.dsl.registry import implements
from graph_builder.dsl.var import Var
from graph_builder.numpy.array_api import gamma
from graph_builder.numpy.array_api.gamma import incomplete_beta, incomplete_gamma
from graph_builder.numpy.promotion import common_dtype, lift, select
from graph_builder.numpy.special import erf_in_double, erfc
from graph_builder.numpy.spelling import Number, Operand, xp
from graph_builder.ops.special_functions import horner

_ROOT_2, _ROOT_PI = math.sqrt(2), math.sqrt(math.pi)


def _erfcx(x: Var) -> Var:
    is_far = x > 12
    near, far = select(is_far, 0, x), select(is_far, x, 12)
    series = horner([math.prod(range(1, 2 * n, 2)) for n in range(12)], -0.5 / (far * far))
    return select(is_far, series / (far * _ROOT_PI), erfc(near) * xp.exp(near * near))


def _log_ndtr(x: Var) -> Var:
    t = abs(x) / _ROOT_2
    return select(x < 0, xp.log(_erfcx(t) / 2) - t * t, xp.log1p(-erfc(t) / 2))


def _inverse_error(y: Var, tail: Var) -> Var:
    """The x whose erf is y. `tail` is 1 - |y|, from which large results get their digits."""
    size = abs(y)
    is_central = size < 0.5
    t = xp.sqrt(-2 * xp.log(tail / 2))
    outer = (t - (2.30753 + 0.27061 * t) / horner([1, 0.99229, 0.04481], t)) / _ROOT_2  # Hastings's estimate
    x = select(is_central, size * _ROOT_PI / 2 * (1 + math.pi / 12 * size * size), outer)
    for _ in range(3):  # Halley's method, which triples the digits
        error = select(is_central, erf_in_double(x) - size, tail - erfc(x))
        step = error * xp.exp(x * x / 2) * xp.exp(x * x / 2) * (_ROOT_PI / 2)
        x = x - step / (1 + x * step)
    return xp.sign(y) * select(tail == 0, np.inf, select(tail < 0, np.nan, x))


def _erfcinv(y: Var) -> Var:
    return _inverse_error(1 - y, xp.minimum(y, 2 - y))


def _logit(p: Var) -> Var:
    return select(abs(p - 0.5) < 0.2, xp.log1p(2 * p - 1) - xp.log1p(1 - 2 * p), xp.log(p / (1 - p)))


def _times(x: Var, logarithm: Var, y: Var) -> Var:
    """0 times any logarithm of a number is 0."""
    return x * select((x == 0) & ~xp.isnan(y), 0, logarithm)


def _rel_entr(x: Var, y: Var) -> Var:
    ratio = x / y
    logarithm = select((ratio > 1e-300) & (ratio < 1e300), xp.log(ratio), xp.log(x) - xp.log(y))
    logarithm = select(abs(ratio - 1) < 0.5, xp.log1p((x - y) / y), logarithm)
    return select(~xp.isnan(x) & ~xp.isnan(y) & ((x < 0) | (y < 0)), np.inf, _times(x, logarithm, y))


def _kl_div(x: Var, y: Var) -> Var:
    return select((x < 0) | (y < 0), _rel_entr(x, y), _rel_entr(x, y) - x + y)


def _over(function: Callable[[Var], Var], x: Number, scale: Var) -> Var:
    """`function(scale * x) / scale`, and its limit x where the scale is 0."""
    return select(scale == 0, x, function(scale * x) / select(scale == 0, 1, scale))


def _huber(delta: Var, r: Var) -> Var:
    return select(delta < 0, np.inf, select(abs(r) <= delta, r * r / 2, delta * (abs(r) - delta / 2)))


def _pseudo_huber(delta: Var, r: Var) -> Var:
    loss = delta * delta * xp.expm1(xp.log1p(xp.square(r / delta)) / 2)
    return select(delta < 0, np.inf, select((delta == 0) | (r == 0), 0, loss))


def _shares(a: Var, b: Var) -> tuple[Var, Var]:
    """Each one's part of their sum, also where one is infinite."""
    return 1 / (1 + b / a), 1 / (1 + a / b)


def _stdtr(df: Var, t: Var) -> Var:
    tail = incomplete_beta(df / 2, lift(df, 0.5), *_shares(df, t * t))[0] / 2
    tail = select(df == np.inf, erfc(abs(t) / _ROOT_2) / 2, select(df > 0, tail, np.nan))
    return select(t < 0, tail, 1 - tail)


def _fisher(dfn: Var, dfd: Var, x: Var) -> tuple[Var, Var]:
    return incomplete_beta(select(dfn > 0, dfn, np.nan) / 2, select(dfd > 0, dfd, np.nan) / 2, *_shares(dfn * x, dfd))


_FUNCTIONS: dict[str, Callable[..., Var]] = {
    "erfcx": _erfcx,
    "log_ndtr": _log_ndtr,
    "erfinv": lambda y: _inverse_error(y, 1 - abs(y)),
    "erfcinv": _erfcinv,
    "ndtri": lambda p: _erfcinv(2 * p) * -_ROOT_2,
    "logit": _logit,
    "xlogy": lambda x, y: _times(x, xp.log(y), y),
    "xlog1py": lambda x, y: _times(x, xp.log1p(y), y),
    "entr": lambda x: select(x < 0, -np.inf, -_times(x, xp.log(x), x)),
    "rel_entr": _rel_entr,
    "kl_div": _kl_div,
    "huber": _huber,
    "pseudo_huber": _pseudo_huber,
    "boxcox": lambda x, power: _over(xp.expm1, xp.log(x), power),
    "boxcox1p": lambda x, power: _over(xp.expm1, xp.log1p(x), power),
    "inv_boxcox": lambda y, power: xp.exp(_over(xp.log1p, y, power)),
    "inv_boxcox1p": lambda y, power: xp.expm1(_over(xp.log1p, y, power)),
    "exprel": lambda x: select(x == np.inf, x, _over(xp.expm1, 1, x)),
    "exp10": lambda x: 10.0**x,
    "cosm1": lambda x: -2 * xp.square(xp.sin(x / 2)),
    "gammaln": gamma.gammaln,
    "loggamma": lambda x: select(x < 0, np.nan, gamma.gammaln(x)),
    "gammasgn": gamma.gammasgn,
    "gamma": gamma.gamma,
    "rgamma": lambda x: select((x <= 0) & (x == xp.floor(x)), 0, 1 / gamma.gamma(x)),
    "psi": gamma.psi,
    "betaln": gamma.betaln,
    "beta": lambda a, b: xp.exp(gamma.betaln(a, b)) * gamma.gammasgn(a) * gamma.gammasgn(b) * gamma.gammasgn(a + b),
    "gammainc": lambda a, x: incomplete_gamma(a, x)[0],
    "gammaincc": lambda a, x: incomplete_gamma(a, x)[1],
    "chdtr": lambda df, x: incomplete_gamma(df / 2, x / 2)[0],
    "chdtrc": lambda df, x: incomplete_gamma(df / 2, x / 2)[1],
    "betainc": lambda a, b, x: incomplete_beta(a, b, x, 1 - x)[0],
    "betaincc": lambda a, b, x: incomplete_beta(a, b, x, 1 - x)[1],
    "stdtr": _stdtr,
    "fdtr": lambda *operands: _fisher(*operands)[0],
    "fdtrc": lambda *operands: _fisher(*operands)[1],
}
NAMES = (*_FUNCTIONS, *"erf erfc ndtr expit log_expit cbrt exp2 i0 sinc".split())


def _in_double(function: Callable[..., Var], anchor: Var, *operands: Operand) -> Var:
    dtype = common_dtype(operands)
    result = function(*(lift(anchor, operand, np.float64) for operand in operands))
    return result.astype(np.float32 if dtype in (np.float16, np.float32) else np.float64)


for _name, _function in _FUNCTIONS.items():
    implements(_name)(functools.partial(_in_double, _function))
