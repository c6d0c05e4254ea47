"""Linear systems, inverses, determinants and least squares."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_builder.dims import Size, at_least, broadcast, differ
from graph_builder.dsl.control import scan
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var
from graph_builder.errors import ShapeError, UnsupportedError
from graph_builder.numpy.common.arguments import one_of
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import Number, Operand, xp
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar, ComplexVar, real_part
from graph_builder.numpy.linalg import least_squares, solvers
from graph_builder.numpy.linalg.decompositions import cholesky, svdvals
from graph_builder.numpy.linalg.matrix_operands import from_real, matrices, mirrored, operand, rounding_error, to_real
from graph_builder.ops.composite.matrices import batch_first, batch_last, identity, indices
from graph_builder.ops.composite.solve import substituted
from graph_builder.scipy.linalg.operands import adjoint, checked, lapack_dtype, like_right_side, right_sides, square
from graph_builder.scipy.operands import each_part, require, wide

_BANDS = {"diagonal": (0, 0), "tridiagonal": (1, 1)}
_GENERAL = (None, "gen", "general", "banded")
_SYMMETRIC, _HERMITIAN, _POSITIVE = ("sym", "symmetric"), ("her", "hermitian"), ("pos", "positive definite")
_TRIANGLES = ("lower triangular", "upper triangular")
_NO_RESIDUAL = "lstsq has a residual only for full rank and more rows than columns"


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


def _by_cholesky(factor: AnyVar, b: AnyVar, lower: bool) -> AnyVar:
    left = factor if lower else adjoint(factor)
    return triangular_solution(adjoint(left), triangular_solution(left, b, lower=True), lower=False)


def _structured_solution(a: AnyVar, b: AnyVar, structure: str | None, lower: bool, transposed: bool) -> AnyVar:
    """It reads only the entries that the structure has."""
    one_of("assume_a", structure, *_GENERAL, *_BANDS, *_TRIANGLES, *_SYMMETRIC, *_HERMITIAN, *_POSITIVE)
    like = real_part(a)
    if structure in _POSITIVE:
        return _by_cholesky(cholesky(like, a, upper=not lower), b, lower)
    if structure in _TRIANGLES:
        is_lower = (structure == "lower triangular") != transposed
        return triangular_solution(a.mT if transposed else a, _regular(a, b), is_lower)
    if structure in _BANDS:
        a = xp.triu(xp.tril(a, _BANDS[structure][1]), -_BANDS[structure][0])
    elif structure in _SYMMETRIC:
        a = each_part(lambda part: real_part(mirrored(part, lower)), a)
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
    dtype = np.result_type(lapack_dtype(a, b), *(np.float64 for each in (a, b) if each.dtype.kind not in "fc"))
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
    x = _by_cholesky(wide(factor), right_sides(b, factor.shape[-1]), bool(flags[0]))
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


@replaces("scipy.linalg:solve_toeplitz")
def solve_toeplitz(like: Var, c_or_cr: Any, b: AnyOperand, check_finite: bool = True) -> AnyVar:
    column, row = (checked(like, each, check_finite) for each in (c_or_cr if type(c_or_cr) is tuple else [c_or_cr] * 2))
    row = row.conj() if type(c_or_cr) is not tuple and row.dtype.kind == "c" else row
    if column.ndim != 1 or row.ndim != 1:
        raise UnsupportedError("scipy.linalg.solve_toeplitz takes one matrix. For a stack of them, use gb.vmap.")
    b, n = checked(like, b, check_finite), column.size
    at = indices(like, n)
    entries = xp.concatenate([right_sides(row, n)[:0:-1, 0], wide(column)])
    x = solvers.solve(like, entries.take(at[:, None] - at + (n - 1)), right_sides(b, n))
    return like_right_side(x, b, x.dtype)


@replaces("scipy.linalg:solve_banded")
def solve_banded(
    like: Var,
    l_and_u: Sequence[int],
    ab: AnyOperand,
    b: AnyOperand,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> AnyVar:
    """Gaussian elimination with partial pivoting. A step sees only the rows that reach its column."""
    (below, above), bands, b = l_and_u, checked(like, ab, check_finite), checked(like, b, check_finite)
    if bands.ndim > 2 or b.ndim > 2:
        raise UnsupportedError("scipy.linalg.solve_banded takes one system. For a stack of them, use gb.vmap.")
    if bands.ndim != 2 or differ(bands.shape[0], below + above + 1):
        raise ShapeError(
            f"ab needs {below + above + 1} rows, one for each diagonal, not the shape {list(bands.shape)}."
        )
    n, pending = bands.shape[1], max(below, 1)
    width, sides = pending + above + 1, right_sides(b, n)
    # Each row from the first column that a step sees it in, and then its right sides.
    rows = indices(like, n + pending)[:, None]
    columns = xp.maximum(rows - pending, 0) + np.arange(width)
    band = above + rows - columns
    is_entry = (band >= 0) & (band <= below + above) & (rows < n) & (columns < n)
    entries = xp.pad(wide(bands).ravel(), (1, 0)).take(select(is_entry, band * n + columns + 1, 0))
    system = xp.concatenate([entries, xp.pad(sides, [(0, pending), (0, 0)])], 1)

    def eliminate(others: AnyVar, row: AnyVar) -> tuple[AnyVar, AnyVar]:
        seen = xp.concatenate([others, row[None]])
        chosen = abs(seen[:, 0]).argmax()
        pivot, others = seen[chosen], seen[np.arange(pending) + (chosen <= np.arange(pending))]
        others = others - others[:, :1] / pivot[0] * pivot
        return xp.concatenate([xp.pad(others[:, 1:width], [(0, 0), (0, 1)]), others[:, width:]], 1), pivot

    def substitute(later: AnyVar, row: AnyVar) -> tuple[AnyVar, AnyVar]:
        x = (row[width:] - (row[1:width, None] * later).sum(0)) / row[0]
        return xp.concatenate([x[None], later[:-1]]), x

    upper = scan(eliminate, system[:pending], system[pending:])[1]
    upper = require((upper[:, 0] != 0).all(), upper, "LinAlgError singular matrix")
    x = scan(substitute, xp.zeros_like(system, shape=(width - 1, sides.shape[1])), upper, reverse=True)[1]
    dtype = np.result_type(lapack_dtype(bands, b), *(np.float64 for each in (bands, b) if each.dtype.kind not in "fc"))
    return like_right_side(x.with_shape(sides.shape), b, dtype)


@replaces("scipy.linalg._flapack:dgbsv", "scipy.linalg._flapack:zgbsv")
def _gbsv(
    like: Var, kl: int, ku: int, ab: AnyOperand, b: AnyOperand, overwrite_ab: bool = False, overwrite_b: bool = False
) -> tuple[None, None, AnyVar, int]:
    """What `make_interp_spline` solves its system with. It gives no factors."""
    return None, None, solve_banded(like, (kl, ku), operand(like, ab)[kl:], wide(operand(like, b)), check_finite=False), 0


@replaces("scipy.linalg:det")
def det(like: Var, a: AnyOperand, overwrite_a: bool = False, check_finite: bool = True) -> Var:
    return solvers.det(like, wide(checked(like, a, check_finite)))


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
