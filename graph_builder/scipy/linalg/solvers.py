"""Linear systems and inverses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_builder.dims import Size, broadcast
from graph_builder.dsl.control import scan
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.numpy.common.arguments import one_of
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar, ComplexVar, by_parts, real_part
from graph_builder.numpy.linalg import solvers
from graph_builder.numpy.linalg.decompositions import cholesky
from graph_builder.numpy.linalg.matrix_operands import from_real, matrices, mirrored, to_real
from graph_builder.ops.composite.matrices import batch_first, batch_last, identity, indices
from graph_builder.ops.composite.solve import substituted
from graph_builder.scipy.linalg.operands import (
    adjoint,
    checked,
    lapack_dtype,
    like_right_side,
    right_sides,
    solution_dtype,
    square,
)
from graph_builder.scipy.operands import require, wide

_BANDS = {"diagonal": (0, 0), "tridiagonal": (1, 1)}
_GENERAL = (None, "gen", "general", "banded")
_SYMMETRIC, _HERMITIAN, _POSITIVE = ("sym", "symmetric"), ("her", "hermitian"), ("pos", "positive definite")
_TRIANGLES = ("lower triangular", "upper triangular")


def triangular_solution(a: AnyVar, b: AnyVar, lower: bool, unit_diagonal: bool = False) -> AnyVar:
    """Of stacks of matrices in double precision. It reads one triangle of `a`."""
    like, n, rank = real_part(a), a.shape[-1], max(a.ndim, b.ndim)
    a, b = (x[(None,) * (rank - x.ndim)] for x in (a, b))
    b = xp.broadcast_to(b, (*map(broadcast, a.shape[:-2], b.shape[:-2]), n, b.shape[-1]))
    dtype = np.result_type(a.dtype, b.dtype)
    if unit_diagonal or isinstance(a, ComplexVar):  # whose real form is a triangle only if the diagonal is real
        diagonal = 1 if unit_diagonal else a.diagonal(0, -2, -1)[..., None]
        a, b = (xp.tril(a, -1) if lower else xp.triu(a, 1)) / diagonal + identity(like, n), b / diagonal
    triangle = to_real(xp.tril(a) if lower else xp.triu(a), dtype)
    steps = indices(like, triangle.shape[-1])
    x = substituted(batch_last(triangle), batch_last(to_real(b, dtype)), steps, is_upper=not lower)
    return from_real(batch_first(x), dtype)


def _regular(triangle: AnyVar, b: AnyVar) -> AnyVar:
    return require((triangle.diagonal(0, -2, -1) != 0).all(), b, "LinAlgError singular matrix")


def by_cholesky(factor: AnyVar, b: AnyVar, lower: bool) -> AnyVar:
    left = factor if lower else adjoint(factor)
    return triangular_solution(adjoint(left), triangular_solution(left, b, lower=True), lower=False)


def _structured_solution(a: AnyVar, b: AnyVar, structure: str | None, lower: bool, transposed: bool) -> AnyVar:
    """It reads only the entries that the structure has."""
    one_of("assume_a", structure, *_GENERAL, *_BANDS, *_TRIANGLES, *_SYMMETRIC, *_HERMITIAN, *_POSITIVE)
    like = real_part(a)
    if structure in _POSITIVE:
        return by_cholesky(cholesky(like, a, upper=not lower), b, lower)
    if structure in _TRIANGLES:
        is_lower = (structure == "lower triangular") != transposed
        return triangular_solution(a.mT if transposed else a, _regular(a, b), is_lower)
    if structure in _BANDS:
        a = xp.triu(xp.tril(a, _BANDS[structure][1]), -_BANDS[structure][0])
    elif structure in _SYMMETRIC:
        a = by_parts(lambda part: real_part(mirrored(part, lower)), a)
    elif structure in _HERMITIAN:
        a = mirrored(a, lower)
    return solvers.solve(like, a.mT if transposed else a, b)


@replaces("scipy.linalg:solve")
def solve(
    like: Var,
    a: AnyOperand,
    b: AnyOperand,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> AnyVar:
    a, b = square(like, a, check_finite), checked(like, b, check_finite)
    dtype = solution_dtype(a, b)
    if transposed and dtype.kind == "c":
        raise UnsupportedError("scipy.linalg.solve does not transpose a complex system.")
    x = _structured_solution(wide(a), right_sides(b, a.shape[-1]), assume_a, lower, bool(transposed))
    return like_right_side(x, b, dtype)


@replaces("scipy.linalg:inv")
def inv(
    like: Var,
    a: AnyOperand,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> AnyVar:
    a = matrices(like, checked(like, a, check_finite), square=True)
    return _structured_solution(wide(a), identity(like, a.shape[-1]), assume_a, lower, False).astype(lapack_dtype(a))


def _transposed(a: AnyVar, trans: int | str) -> tuple[AnyVar, bool]:
    one_of("trans", trans, 0, 1, 2, "N", "T", "C")
    return (a, False) if trans in (0, "N") else (a.mT if trans in (1, "T") else adjoint(a), True)


@replaces("scipy.linalg:solve_triangular")
def solve_triangular(
    like: Var,
    a: AnyOperand,
    b: AnyOperand,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> AnyVar:
    a, b = square(like, a, check_finite), checked(like, b, check_finite)
    triangle, is_flipped = _transposed(wide(a), trans)
    sides = right_sides(b, a.shape[-1])
    x = triangular_solution(
        triangle, sides if unit_diagonal else _regular(a, sides), bool(lower) != is_flipped, unit_diagonal
    )
    return like_right_side(x, b, lapack_dtype(a, b))


@replaces("scipy.linalg:cho_solve")
def cho_solve(
    like: Var, c_and_lower: Sequence[Any], b: AnyOperand, overwrite_b: bool = False, check_finite: bool = True
) -> AnyVar:
    factor, b = square(like, c_and_lower[0], check_finite), checked(like, b, check_finite)
    flags = np.unique(c_and_lower[1])  # for a stack, SciPy has one for each matrix
    if len(flags) != 1:
        raise UnsupportedError("the factors of scipy.linalg.cho_solve must be all lower or all upper triangles.")
    x = by_cholesky(wide(factor), right_sides(b, factor.shape[-1]), bool(flags[0]))
    return like_right_side(x, b, lapack_dtype(factor, b))


def swapped(rows: Var, first: Var, second: Var) -> Var:
    """The indices of the rows, with two of them exchanged."""
    return select(rows == first, second, select(rows == second, first, rows))


def row_order(pivots: Var, rows: Size) -> Var:
    """The permutation that LAPACK's exchanges of rows add up to."""
    at = indices(pivots, rows)

    def exchange(order: Var, step: tuple[Var, Var]) -> tuple[Var, None]:
        return xp.take_along_axis(order, swapped(at, step[0], step[1][..., None]), -1), None

    steps = indices(pivots, pivots.shape[-1]), xp.moveaxis(pivots.astype(np.int64), -1, 0)
    order: Var = scan(exchange, xp.broadcast_to(at, (*pivots.shape[:-1], rows)), steps)[0]
    return order


@replaces("scipy.linalg:lu_solve")
def lu_solve(
    like: Var,
    lu_and_piv: Sequence[Any],
    b: AnyOperand,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> AnyVar:
    packed, b = square(like, lu_and_piv[0], False), checked(like, b, check_finite)
    n = packed.shape[-1]
    factors, is_flipped = _transposed(wide(packed), trans)
    order, x = row_order(as_var(like, lu_and_piv[1]), n), right_sides(b, n)

    def in_order(x: AnyVar, order: Var) -> AnyVar:
        rank = max(x.ndim, order.ndim + 1)
        return xp.take_along_axis(x[(None,) * (rank - x.ndim)], order[(None,) * (rank - 1 - order.ndim)][..., None], -2)

    x = triangular_solution(factors, x if is_flipped else in_order(x, order), True, unit_diagonal=not is_flipped)
    x = triangular_solution(factors, x, False, unit_diagonal=is_flipped)
    return like_right_side(in_order(x, xp.argsort(order)) if is_flipped else x, b, lapack_dtype(packed, b))
