"""`numpy.linalg`'s measures of a vector or a matrix: norms, the condition number and the rank."""

import math
from typing import TypeAlias

import numpy as np

from graph_builder.dims import at_least
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, dtype_of
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.numpy.common.arguments import axes_of
from graph_builder.numpy.common.assertions import require_at_least
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import Axes, Operand, xp
from graph_builder.numpy.complex.complex_var import AnyOperand, as_complex, as_operand, is_complex, numpy_for, real_part
from graph_builder.numpy.linalg.decompositions import singular_values, svdvals
from graph_builder.numpy.linalg.matrix_operands import matrices, operand, rounding_error
from graph_builder.numpy.linalg.solvers import inverse
from graph_builder.ops.composite.elementary import Norm
from graph_builder.ops.composite.spectral import above_cutoff

_Order: TypeAlias = float | str | None


def _real_entries(like: Var, x: AnyOperand) -> Var:
    """Floats whose absolute values are those of `x`."""
    real = abs(as_complex(like, x)) if is_complex(x) else as_var(like, x)
    return real.astype(np.float64) if dtype_of(real).kind in "biu" else real


def _extreme(x: Var, axis: Axes, keepdims: bool, largest: bool) -> Var:
    """The maximum or minimum of non-negative values. The maximum of an empty axis is 0."""
    if not largest:
        return x.min(axis, keepdims=keepdims)
    has_entries = x.shape is not None and all(at_least(x.shape[each], 1) for each in axes_of(x, axis))
    return x.max(axis, keepdims=keepdims, initial=None if has_entries else 0)


@implements("linalg.vector_norm")
def vector_norm(like: Var, x: AnyOperand, *, axis: Axes = None, keepdims: bool = False, ord: _Order = 2) -> Var:
    x = _real_entries(like, x)
    if isinstance(ord, str):
        raise SignatureError(f"the order of a vector's norm is a number, not {ord!r}.")
    if ord is None or ord == 2:
        return Norm((x * x).sum(axis, keepdims=keepdims))
    if math.isinf(ord):
        return _extreme(abs(x), axis, keepdims, largest=ord > 0)
    terms = (x != 0).astype(x.dtype) if ord == 0 else abs(x) if ord == 1 else abs(x) ** float(ord)
    terms = select(x == 0, 0, terms) if 0 < ord < 1 else terms  # which keeps out the infinite slope there
    total = terms.sum(axis, keepdims=keepdims)
    return total if ord in (0, 1) else Norm(total, as_var(x, 1 / float(ord), total.dtype))


@implements("linalg.norm")
def norm(like: Var, x: AnyOperand, ord: _Order = None, axis: Axes = None, keepdims: bool = False) -> Var:
    x = as_operand(like, x)
    if ord is None and axis is None:
        return vector_norm(like, x, keepdims=keepdims)
    axes = axes_of(real_part(x), axis)
    if len(axes) == 1 and not isinstance(ord, str):
        return vector_norm(like, x, axis=axis, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ShapeError(f"the norm {ord!r} is not defined over {len(axes)} axes.")
    if ord is None or ord in ("fro", "f"):
        return vector_norm(like, x, axis=axes, keepdims=keepdims)
    if not isinstance(ord, str) and ord in (1, -1, math.inf, -math.inf):
        sums = abs(_real_entries(like, x)).sum(axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
        return _extreme(sums, axes, keepdims, largest=ord > 0)
    if ord not in (2, -2, "nuc"):
        raise SignatureError(f"the order of a matrix's norm is 'fro', 'nuc', ±1, ±2 or ±inf, not {ord!r}.")
    values = svdvals(like, numpy_for(x).moveaxis(x, axes, (-2, -1)))
    result = values.sum(-1) if ord == "nuc" else _extreme(values, -1, False, largest=ord == 2)
    return xp.expand_dims(result, axes) if keepdims else result


@implements("linalg.matrix_norm")
def matrix_norm(like: Var, x: AnyOperand, *, keepdims: bool = False, ord: _Order = "fro") -> Var:
    return norm(like, x, ord, (-2, -1), keepdims)


@implements("linalg.cond")
def cond(like: Var, x: AnyOperand, p: _Order = None) -> Var:
    x = matrices(like, x)
    if p in (None, 2, -2):
        values = svdvals(like, x)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        ratio = matrix_norm(like, x, ord=p) * matrix_norm(like, inverse(like, x, allow_singular=True), ord=p)
    ratio = require_at_least(ratio, x.shape[-2] * x.shape[-1], 1, "LinAlgError cond is not defined on empty arrays")
    return select(xp.isnan(ratio) & ~xp.isnan(x).any((-2, -1)), np.inf, ratio)  # of a singular matrix


@implements("linalg.matrix_rank")
def matrix_rank(
    like: Var,
    A: AnyOperand,  # noqa: N803
    tol: Operand | None = None,
    hermitian: bool = False,
    *,
    rtol: Operand | None = None,
) -> Var:
    if tol is not None and rtol is not None:
        raise SignatureError("numpy.linalg.matrix_rank takes tol or rtol, not both.")
    a = operand(like, A)
    if a.ndim < 2:
        return (a != 0).any().astype(np.int64)
    values = singular_values(like, a, hermitian)
    if tol is not None:
        return (values > as_var(like, tol)[..., None]).sum(-1)
    relative = rounding_error(like, values.dtype, *a.shape[-2:]) if rtol is None else as_var(like, rtol)[..., None]
    return above_cutoff(values, relative).sum(-1)
