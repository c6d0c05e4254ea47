"""Least squares: `pinv` and `lstsq`."""

from types import EllipsisType

import numpy as np

from graph_builder.dims import at_least, differ
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var
from graph_builder.errors import SignatureError
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import Number, Operand, xp
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar
from graph_builder.numpy.linalg.matrix_operands import (
    MatrixShapeError,
    from_real,
    linalg_dtype,
    matrices,
    mirrored,
    operand,
    real_dtype,
    rounding_error,
    to_real,
    values_from_real,
)
from graph_builder.ops.composite.spectral import Pinv


@implements("linalg.pinv")
def pinv(
    like: Var,
    a: AnyOperand,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    rtol: Operand | EllipsisType | None = ...,
) -> AnyVar:
    a = matrices(like, a, square=hermitian)
    dtype = linalg_dtype(a)
    if rcond is not None and rtol is not ...:
        raise SignatureError("numpy.linalg.pinv takes rcond or rtol, not both.")
    if rtol is None:
        rtol = rounding_error(like, dtype, *a.shape[-2:])
    cutoff = as_var(like, rcond if rcond is not None else 1e-15 if rtol is ... else rtol, np.float64)
    inverse = Pinv(
        to_real(mirrored(a) if hermitian else a, dtype), cutoff[..., None, None], paired=int(dtype.kind == "c")
    )[0]
    return from_real(inverse, dtype)


@implements("linalg.lstsq")
def lstsq(like: Var, a: AnyOperand, b: AnyOperand, rcond: Number | None = None) -> tuple[AnyVar, Var, Var, Var]:
    a, b = operand(like, a), operand(like, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or differ(a.shape[0], b.shape[0]):
        raise MatrixShapeError(f"it takes a matrix, and as many right sides, not {list(a.shape)} and {list(b.shape)}.")
    (m, n), dtype = a.shape, linalg_dtype(a, b)
    cutoff = rounding_error(like, np.float64, m, n) if rcond is None else as_var(like, rcond, np.float64)
    design, sides = to_real(a, dtype), to_real(b[:, None] if b.ndim == 1 else b, dtype)
    cutoff = select(cutoff < 0, np.finfo(np.float64).eps / 2, cutoff).reshape(1, 1)
    copies = 2 if dtype.kind == "c" else 1
    x, rank, values = Pinv(design, cutoff, sides, paired=copies - 1)
    rank = rank // copies if copies > 1 else rank
    residuals = xp.square(sides - design @ x).sum(0)[::copies].astype(real_dtype(dtype))
    # NumPy gives them only for more equations than unknowns, and full rank.
    has_residuals = (rank == n) & (as_var(like, m) > n)
    residuals = residuals[:0] if at_least(n, m) else residuals[xp.broadcast_to(has_residuals, residuals.shape)]
    solution = from_real(x, dtype)
    solution = solution[:, 0] if b.ndim == 1 else solution
    return solution, residuals, rank.astype(np.int32), values_from_real(values, dtype)
