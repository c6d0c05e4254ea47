"""`torch.special`: error functions, gamma functions, Bessel functions and their relatives."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var, apply
from graph_builder.frontends.torch.context import like, result_dtype
from graph_builder.frontends.torch.promotion import Operand, cast, elementwise, in_result_dtype, op_math, promoted
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.complex.complex_var import AnyVar
from graph_builder.ops.composite import bessel, gamma
from graph_builder.ops.composite.zeta import hurwitz_zeta


def in_float64(formula: Callable[..., Var]) -> Callable[..., Var]:
    """For a formula whose arguments are all operands. They are rounded to the result's dtype first, as in torch."""
    return lambda *operands: formula(*(x.astype(np.float64) for x in promoted(*operands)))


def _of_scipy(name: str, *operands: Var) -> Var:
    result: Var = apply(like(), name, operands)
    return result


for _name, _operators in {
    "erfc": (aten.erfc, aten.special_erfc),
    "erfcx": (aten.special_erfcx,),
    "erfinv": (aten.erfinv, aten.special_erfinv),
    "ndtr": (aten.special_ndtr,),
    "ndtri": (aten.special_ndtri,),
    "log_ndtr": (aten.special_log_ndtr,),
    "entr": (aten.special_entr,),
    "gammainc": (aten.igamma, aten.special_gammainc),
    "gammaincc": (aten.igammac, aten.special_gammaincc),
    "i0": (aten.i0, aten.special_i0, aten.special_modified_bessel_i0),
    "i1": (aten.special_i1, aten.special_modified_bessel_i1),
    "i0e": (aten.special_i0e,),
    "i1e": (aten.special_i1e,),
}.items():
    converts(*_operators)(elementwise(partial(_of_scipy, _name)))

converts(aten.erf, aten.special_erf)(in_result_dtype(op.Erf))
converts(aten.special_zeta)(in_float64(hurwitz_zeta))


@converts(aten.sinc, aten.special_sinc)
@elementwise
def sinc(x: AnyVar) -> AnyVar:
    return xp.where(x == 0, 1, xp.sin(x * math.pi) / (x * math.pi))


def _times_logarithm(logarithm: Callable[[Var], Var], x: Var, y: Var) -> Var:
    return xp.where((x == 0) & ~xp.isnan(y), 0, x * logarithm(y))


converts(aten.xlogy, aten.special_xlogy)(elementwise(partial(_times_logarithm, xp.log)))
converts(aten.special_xlog1py)(elementwise(partial(_times_logarithm, xp.log1p)))


@converts(aten.logit, aten.special_logit)
def logit(x: Var, eps: float | None) -> Var:
    x = cast(x, op_math(result_dtype()))
    if eps is not None and eps >= 0:
        low = x.dtype.type(eps)
        x = xp.where(x < low, low, xp.where(x > 1 - low, 1 - low, x))
    return op.Log(x / (1 - x))


@converts(aten.lgamma, aten.special_gammaln)
@in_float64
def lgamma(x: Var) -> Var:
    return gamma.gammaln(xp.where(xp.isinf(x), np.inf, x))


@converts(aten.digamma, aten.special_digamma, aten.special_psi)
@in_float64
def digamma(x: Var) -> Var:
    return xp.where(x == 0, -1 / x, gamma.psi(x))


@converts(aten.polygamma, aten.special_polygamma)
def polygamma(n: int, x: Operand) -> Var:
    if n == 0:
        return digamma(x)
    return hurwitz_zeta(*promoted(n + 1, x, dtype=np.float64)) * -((-1.0) ** n * math.factorial(n))


converts(aten.polygamma_)(lambda x, n: polygamma(n, x))


@converts(aten.mvlgamma, aten.special_multigammaln)
def mvlgamma(x: Var, p: int) -> Var:
    shifted = cast(x, result_dtype())[..., None] - np.arange(p) / 2
    return lgamma(shifted).sum(-1) + p * (p - 1) / 4 * math.log(math.pi)


for _order in (0, 1):
    for _name, _function in {
        "bessel_j": bessel.bessel_j,
        "bessel_y": bessel.bessel_y,
        "scaled_modified_bessel_k": bessel.scaled_bessel_k,
        "modified_bessel_k": lambda order, x: bessel.scaled_bessel_k(order, x) * xp.exp(-x),
    }.items():
        converts(getattr(aten, f"special_{_name}{_order}"))(in_float64(partial(_function, _order)))
converts(aten.special_airy_ai)(in_float64(bessel.airy_ai))


@converts(aten.special_spherical_bessel_j0)
@elementwise
def spherical_bessel_j0(x: Var) -> Var:
    return xp.where(x == 0, 1, xp.where(xp.isinf(x), 0, xp.sin(x) / x))
