"""Least squares: `pinv`, `lstsq` and `polyfit`."""

from types import EllipsisType

import numpy as np

from graph_builder.dims import at_least, differ
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.numpy.common.arguments import integers
from graph_builder.numpy.common.assertions import require_at_least, require_equal
from graph_builder.numpy.common.promotion import lift, select
from graph_builder.numpy.common.static_types import Number, Operand, xp
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar
from graph_builder.numpy.linalg.matrices import (
    MatrixShapeError,
    from_real,
    matrices,
    mirrored,
    operand,
    real_dtype,
    result_dtype,
    rounding_error,
    to_real,
    values_from_real,
)
from graph_builder.numpy.linalg.solvers import inv
from graph_builder.ops.composite.spectral import Pinv


@implements("linalg.pinv")
def pinv(
    anchor: Var,
    a: AnyOperand,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    rtol: Operand | EllipsisType | None = ...,
) -> AnyVar:
    a = matrices(anchor, a, square=hermitian)
    dtype = result_dtype(a)
    if rcond is not None and rtol is not ...:
        raise SignatureError("numpy.linalg.pinv takes rcond or rtol, not both.")
    if rtol is None:
        rtol = rounding_error(anchor, dtype, *a.shape[-2:])
    cutoff = lift(anchor, rcond if rcond is not None else 1e-15 if rtol is ... else rtol, np.float64)
    inverse = Pinv(to_real(mirrored(a) if hermitian else a, dtype), cutoff[..., None, None])[0]
    return from_real(inverse, dtype)


@implements("linalg.lstsq")
def lstsq(anchor: Var, a: AnyOperand, b: AnyOperand, rcond: Number | None = None) -> tuple[AnyVar, Var, Var, Var]:
    a, b = operand(anchor, a), operand(anchor, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or differ(a.shape[0], b.shape[0]):
        raise MatrixShapeError(f"it takes a matrix, and as many right sides, not {list(a.shape)} and {list(b.shape)}.")
    (m, n), dtype = a.shape, result_dtype(a, b)
    cutoff = rounding_error(anchor, np.float64, m, n) if rcond is None else lift(anchor, rcond, np.float64)
    design, sides = to_real(a, dtype), to_real(b[:, None] if b.ndim == 1 else b, dtype)
    x, rank, values = Pinv(design, select(cutoff < 0, np.finfo(np.float64).eps / 2, cutoff).reshape(1, 1), sides)
    copies = 2 if dtype.kind == "c" else 1
    rank = rank // copies if copies > 1 else rank
    residuals = xp.square(sides - design @ x).sum(0)[::copies].astype(real_dtype(dtype))
    # NumPy gives them only for more equations than unknowns, and full rank.
    has_residuals = (rank == n) & (lift(anchor, m) > n)
    residuals = residuals[:0] if at_least(n, m) else residuals[xp.broadcast_to(has_residuals, residuals.shape)]
    solution = from_real(x, dtype)
    solution = solution[:, 0] if b.ndim == 1 else solution
    return solution, residuals, rank.astype(np.int32), values_from_real(values, dtype)


@implements("polyfit")
def polyfit(
    anchor: Var,
    x: Operand,
    y: Operand,
    deg: int,
    rcond: Number | None = None,
    full: bool = False,
    w: Operand | None = None,
    cov: bool | str = False,
) -> AnyVar | tuple[AnyVar, ...]:
    x, y, count = lift(anchor, x) + 0.0, lift(anchor, y) + 0.0, integers(deg)[0] + 1
    weights = None if w is None else lift(anchor, w) + 0.0
    if count < 1:
        raise ShapeError(f"the degree cannot be negative: {deg}.")
    if x.ndim != 1 or y.ndim not in (1, 2) or (weights is not None and weights.ndim != 1):
        raise ShapeError("x and w must be vectors, and y a vector or a matrix.")
    rcond = rounding_error(anchor, x.dtype, x.shape[0], 0).astype(x.dtype) if rcond is None else rcond
    x = require_at_least(x, x.size, 1, "polyfit needs points")
    for other in (y,) if weights is None else (y, weights):
        x = require_equal(x, x.shape, other.shape[:1], "polyfit needs operands of one length")
    powers = x.astype(np.float64)[:, None] ** np.arange(count)[::-1]
    for_sides = (..., *[None] * (y.ndim - 1))
    if weights is not None:
        powers, y = powers * weights[:, None], y * weights[for_sides]
    lengths = xp.sqrt((powers * powers).sum(0))  # columns of one length are much better conditioned
    powers = powers / lengths
    scaled, residuals, rank, values = lstsq(anchor, powers, y, rcond)
    coefficients = scaled / lengths[for_sides]
    if full:
        return coefficients, residuals, rank, values, lift(anchor, rcond)
    if not cov:
        return coefficients
    covariance = (inv(anchor, powers.T @ powers) / (lengths[:, None] * lengths))[for_sides]
    if cov == "unscaled":
        return coefficients, covariance
    if at_least(count, x.shape[0]):
        raise ShapeError("to scale the covariance, there must be more points than coefficients.")
    freedom = require_at_least(lift(x, x.shape[0] - count), x.shape[0], count + 1, "polyfit needs more points")
    return coefficients, covariance * xp.square(y - powers @ scaled).sum(0) / freedom
