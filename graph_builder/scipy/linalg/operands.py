"""SciPy's rules for the operands of linear algebra, and the types of the results."""

import numpy as np

from graph_builder.dims import Size, differ
from graph_builder.dsl.var import Var
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar
from graph_builder.numpy.linalg.matrix_operands import linalg_dtype, matrices, operand, with_sizes
from graph_builder.scipy.operands import require, wide
from graph_builder.types import DType


def checked(like: Var, item: AnyOperand, check_finite: bool) -> AnyVar:
    x = operand(like, item)
    if not check_finite or x.dtype.kind not in "fc":
        return x
    return require(
        xp.isfinite(item if isinstance(item, np.ndarray) else x).all(), x, "array must not contain infs or NaNs"
    )


def lapack_dtype(*operands: AnyVar) -> DType:
    """The narrowest of LAPACK's four types that holds the operands."""
    return np.result_type(np.float32, *(each.dtype for each in operands))


def solution_dtype(*operands: AnyVar) -> DType:
    """As `lapack_dtype`, for the functions that take any integers as float64."""
    return np.result_type(np.float32, linalg_dtype(*operands))


def square(like: Var, item: AnyOperand, check_finite: bool) -> AnyVar:
    return matrices(like, xp.atleast_2d(checked(like, item, check_finite)), square=True)


def right_sides(b: AnyVar, rows: Size) -> AnyVar:
    """As matrices in double precision. A vector is one column."""
    sides = xp.atleast_1d(b)[:, None] if b.ndim < 2 else b
    if differ(sides.shape[-2], rows):
        raise ShapeError(f"the matrix has {rows} rows, and the right side has {sides.shape[-2]}.")
    sides = wide(sides)
    return with_sizes(sides, rows, sides.shape[-1], "a system needs as many right sides as rows")


def like_right_side(x: AnyVar, b: AnyVar, dtype: DType) -> AnyVar:
    return (x[..., 0] if b.ndim < 2 else x).astype(dtype)


def adjoint(a: AnyVar) -> AnyVar:
    return a.mT.conj() if a.dtype.kind == "c" else a.mT
