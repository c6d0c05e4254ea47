"""`lstsq`, `pinv` and `pinvh`."""

from typing import Any

import numpy as np

from graph_builder.dims import at_least
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var
from graph_builder.numpy.common.arguments import one_of
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import Number, Operand
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar, real_part
from graph_builder.numpy.linalg import least_squares
from graph_builder.numpy.linalg.decompositions import svdvals
from graph_builder.numpy.linalg.matrix_operands import matrices, mirrored, rounding_error
from graph_builder.scipy.linalg.operands import checked, lapack_dtype, square
from graph_builder.scipy.operands import require, wide

_NO_RESIDUAL = "lstsq has a residual only for full rank and more rows than columns"


@replaces("scipy.linalg:lstsq")
def lstsq(
    like: Var,
    a: AnyOperand,
    b: AnyOperand,
    cond: Number | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> tuple[AnyVar, Var, Var, Var | None]:
    one_of("the driver", lapack_driver, None, "gelsd", "gelss", "gelsy")
    a, b = checked(like, a, check_finite), checked(like, b, check_finite)
    dtype = lapack_dtype(a, b)
    real = np.finfo(dtype)
    x, residuals, rank, values = least_squares.lstsq(like, wide(a), wide(b), real.eps if cond is None else cond)
    if lapack_driver == "gelsy":
        return x.astype(dtype), residuals[:0].astype(dtype), rank.astype(np.int64), None
    if b.ndim == 1 and not at_least(a.shape[1], a.shape[0]):
        # SciPy gives a scalar if there is a residual, and else an empty array, which has another rank.
        residuals = require(as_var(like, residuals.size) == 1, residuals, _NO_RESIDUAL).sum()
    is_empty = at_least(0, residuals.size)
    return (
        x.astype(dtype),
        residuals.astype(dtype if is_empty else real.dtype),
        rank.astype(np.int64),
        values.astype(real.dtype),
    )


def _pseudoinverse(
    a: AnyVar, dtype: np.dtype[Any], atol: Operand | None, rtol: Operand | None, return_rank: bool
) -> Any:
    like = real_part(a)
    cutoff = rounding_error(like, dtype, *a.shape[-2:]) if rtol is None else as_var(like, rtol, np.float64)
    if atol is not None or return_rank:
        values = svdvals(like, a)
        largest = values.max(-1, initial=0)
        cutoff = cutoff + (0 if atol is None else atol) / select(largest > 0, largest, 1)
    inverse = least_squares.pinv(like, a, cutoff).astype(dtype)
    return (inverse, (values > (largest * cutoff)[..., None]).sum(-1)) if return_rank else inverse


@replaces("scipy.linalg:pinv")
def pinv(
    like: Var,
    a: AnyOperand,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    a = matrices(like, checked(like, a, check_finite))
    return _pseudoinverse(wide(a), lapack_dtype(a), atol, rtol, return_rank)


@replaces("scipy.linalg:pinvh")
def pinvh(
    like: Var,
    a: AnyOperand,
    atol: Operand | None = None,
    rtol: Operand | None = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    a = square(like, a, check_finite)
    return _pseudoinverse(mirrored(wide(a), lower), lapack_dtype(a), atol, rtol, return_rank)
