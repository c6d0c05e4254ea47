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
from graph_builder.numpy.mathematics.elementary import with_kernel
from graph_builder.numpy.ufuncs.type_resolution import register_ufuncs
from graph_builder.ops.composite import gamma
from graph_builder.ops.composite.definition import constant
from graph_builder.ops.composite.elementary import Entropy, LogSigmoid, Override, Scaled
from graph_builder.ops.composite.error_functions import Erfc, ErfInv
from graph_builder.ops.composite.gamma import IncompleteBeta, IncompleteGamma, StudentT, shares
from graph_builder.ops.special_functions import erf, horner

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
    "fdtr": functools.partial(_fisher, upper=0),
    "fdtrc": functools.partial(_fisher, upper=1),
}
_IN_OWN_TYPE: dict[str, Callable[..., Var]] = {
    "erf": with_kernel("Erf", functools.partial(erf, op)),
    "erfc": Erfc,
    "ndtr": lambda x: Erfc(x * -math.sqrt(0.5)) / 2,
    "expit": with_kernel("Sigmoid"),
    "log_expit": LogSigmoid,
}
NAMES = (*_FUNCTIONS, *_IN_OWN_TYPE, "cbrt", "exp2", "i0", "sinc")


def _in_double(function: Callable[..., Var], like: Var, *operands: Operand) -> Var:
    dtype = common_dtype(operands)
    result = function(*(as_var(like, operand, np.float64) for operand in operands))
    return result.astype(np.float32 if dtype in (np.float16, np.float32) else np.float64)


for _name, _function in _FUNCTIONS.items():
    implements(_name)(functools.partial(_in_double, _function))
register_ufuncs(_IN_OWN_TYPE)
