"""Reductions: sums, means, variances, extrema and norms."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from graph_builder.dsl.typed_namespaces import xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.context import like, result_dtype
from graph_builder.frontends.torch.promotion import BFLOAT16, cast, in_float32, op_math, promoted, widened
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.common.reductions import reduce_axes, replace_nan
from graph_builder.numpy.complex.complex_var import AnyVar, ComplexVar
from graph_builder.numpy.linalg import norms

Dims: TypeAlias = int | Sequence[int] | None


def reduced_axes(x: AnyVar, dim: Dims) -> tuple[int, ...]:
    """None and the empty list both mean all axes."""
    axes = [dim] if isinstance(dim, int) else dim
    return tuple(axis % x.ndim for axis in axes) if axes and x.ndim else tuple(range(x.ndim))


def along_axis(converter: Callable[..., Any], x: AnyVar, dim: int, keepdim: bool = True) -> Any:
    """Calls `converter(x, axis)`, whose results keep that axis. A tensor without axes counts as a vector."""
    axis = dim % max(x.ndim, 1)
    found = converter(x if x.ndim else x[None], axis)

    def shaped(result: AnyVar | None) -> AnyVar | None:
        return result if result is None or (keepdim and x.ndim) else result.squeeze(axis)

    return tuple(map(shaped, found)) if isinstance(found, tuple) else shaped(found)


def terms(x: AnyVar) -> Any:
    """`dtype=` casts the terms, before they are added up."""
    x = cast(x, result_dtype())
    return widened(x) if x.dtype == BFLOAT16 else x


@converts(aten.sum)
def sum_(x: AnyVar, dim: Dims = None, keepdim: bool = False) -> AnyVar:
    is_count = x.dtype == bool and result_dtype() == np.int64  # it has a faster form than a sum of any integers
    return (x if is_count else terms(x)).sum(reduced_axes(x, dim), keepdims=keepdim)


@converts(aten.nansum)
def nansum(x: AnyVar, dim: Dims, keepdim: bool) -> AnyVar:
    x = widened(x)
    return sum_(xp.where(xp.isnan(x), 0, x) if isinstance(x, ComplexVar) else replace_nan(x, 0), dim, keepdim)


@converts(aten.prod)
def prod(x: AnyVar, dim: Dims = None, keepdim: bool = False) -> AnyVar:
    return xp.prod(widened(terms(x)), reduced_axes(x, dim), keepdims=keepdim)


@converts(aten.mean)
def mean(x: AnyVar, dim: Dims = None, keepdim: bool = False) -> AnyVar:
    return xp.mean(terms(x), reduced_axes(x, dim), keepdims=keepdim)


@converts(aten.nanmean)
def nanmean(x: AnyVar, dim: Dims, keepdim: bool) -> AnyVar:
    x = widened(x)
    count = (~xp.isnan(x)).sum(reduced_axes(x, dim), keepdims=keepdim)
    return xp.divide(*promoted(nansum(x, dim, keepdim), count, dtype=op_math(result_dtype())))


@converts(aten.count_nonzero)
def count_nonzero(x: AnyVar, dim: Dims) -> Var:
    return xp.sum(cast(x, bool), reduced_axes(x, dim))


def _truth(test: Callable[..., Var], x: AnyVar, dim: Dims = None, keepdim: bool = False) -> Var:
    """Here an empty list means no axes."""
    axes = () if isinstance(dim, Sequence) and not dim else reduced_axes(x, dim)
    return test(cast(x, bool), axes, keepdims=keepdim)


converts(aten.any)(partial(_truth, xp.any))
converts(aten.all)(partial(_truth, xp.all))


def _spread(name: str, x: AnyVar, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False) -> Any:
    x, axes = widened(x), reduced_axes(x, dim)
    spread = getattr(x, name[:3])(axes, ddof=1 if correction is None else correction, keepdims=keepdim)
    if isinstance(correction, (int, float)) and correction < 0:  # of no elements it is NaN, as their mean is
        spread = spread + 0 * x.mean(axes, keepdims=keepdim).real
    return (spread, x.mean(axes, keepdims=keepdim)) if name.endswith("mean") else spread


def _spread_of_all(name: str, x: AnyVar, unbiased: bool) -> Any:
    return _spread(name, x, correction=int(unbiased))


def _spread_along(name: str, x: AnyVar, dim: Dims, unbiased: bool, keepdim: bool) -> Any:
    return _spread(name, x, dim, correction=int(unbiased), keepdim=keepdim)


for _name in ("var", "std", "var_mean", "std_mean"):
    _packet = getattr(aten, _name)
    converts(_packet.correction)(partial(_spread, _name))
    converts(_packet.default)(partial(_spread_of_all, _name))
    converts(_packet.dim)(partial(_spread_along, _name))


def _extreme(name: str, x: Var, dim: Dims = None, keepdim: bool = False) -> Var:
    found: Var = getattr(widened(x), name)(reduced_axes(x, dim), keepdims=keepdim)
    return found


def _arg_extreme(name: str, x: Var, dim: int | None, keepdim: bool) -> Var:
    found: Var = getattr(widened(x), f"arg{name}")(dim, keepdims=keepdim)
    return found


def _extreme_and_index(name: str, x: Var, dim: int, keepdim: bool) -> tuple[Var, Var]:
    return _extreme(name, x, dim, keepdim), _arg_extreme(name, x, dim, keepdim)


for _name in ("max", "min"):
    converts(getattr(aten, _name).default, getattr(aten, f"a{_name}"))(partial(_extreme, _name))
    converts(getattr(aten, _name).dim)(partial(_extreme_and_index, _name))
    converts(getattr(aten, f"arg{_name}"))(partial(_arg_extreme, _name))


@converts(aten.aminmax)
def aminmax(x: Var, *, dim: int | None, keepdim: bool) -> tuple[Var, Var]:
    return _extreme("min", x, dim, keepdim), _extreme("max", x, dim, keepdim)


@converts(aten.logsumexp, aten.special_logsumexp)
def logsumexp(x: AnyVar, dim: Dims, keepdim: bool) -> AnyVar:
    """Written out, since onnxruntime's ReduceLogSumExp gives NaN for infinities up to version 1.26."""
    x, axes = cast(x, op_math(result_dtype())), reduced_axes(x, dim)
    largest = reduce_axes("ReduceMax", x.real, axes, keepdims=True)
    shift = xp.where(xp.isinf(largest), 0, largest)
    found = xp.log(xp.exp(x - shift).sum(axes, keepdims=True)) + shift
    return found if keepdim else found.squeeze(axes)


@converts(aten.linalg_vector_norm, aten.norm)
def vector_norm(x: AnyVar, order: float | None, dim: Dims = None, keepdim: bool = False) -> Var:
    x = cast(x, op_math(result_dtype()))
    return norms.vector_norm(like(), x, axis=reduced_axes(x, dim), keepdims=keepdim, ord=order)


@converts(aten.linalg_norm, aten.linalg_matrix_norm)
def norm(x: AnyVar, order: float | str | None, dim: Sequence[int] | None, keepdim: bool) -> Var:
    if order is None or not x.ndim:
        return vector_norm(x, 2 if isinstance(order, str) else order, dim, keepdim)
    return norms.norm(like(), cast(x, op_math(result_dtype())), order, reduced_axes(x, dim), keepdim)


@converts(aten.dist)
def dist(a: AnyVar, b: AnyVar, order: float) -> Var:
    return vector_norm(widened(a) - widened(b), order)


@converts(aten.renorm)
@in_float32
def renorm(x: AnyVar, order: float, dim: int, limit: float) -> AnyVar:
    others = [axis for axis in range(x.ndim) if axis != dim % x.ndim]
    lengths = vector_norm(x, order, others, keepdim=True)
    return x * xp.where(lengths > limit, limit / (lengths + 1e-7), 1)


@converts(aten.cov)
def cov(x: Var, *, correction: int, fweights: Var | None, aweights: Var | None) -> Var:
    frequencies, importances = (None if each is None else widened(each).ravel() for each in (fweights, aweights))
    return xp.cov(widened(x), ddof=correction, fweights=frequencies, aweights=importances)


converts(aten.corrcoef)(in_float32(lambda x: xp.corrcoef(x)))
