"""`torch.linalg`: determinants, linear systems, ranks and functions of a matrix. The work is done in float64."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aten.factorizations import NOTHING, lu_factor_ex
from graph_builder.frontends.torch.context import check, example_arguments, is_read, like
from graph_builder.frontends.torch.promotion import cast, in_float32
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.complex.complex_var import AnyVar, ComplexVar
from graph_builder.numpy.linalg import least_squares, norms, solvers
from graph_builder.numpy.linalg.decompositions import singular_values
from graph_builder.numpy.linalg.matrix_operands import from_real, rounding_error, to_real
from graph_builder.ops.composite.matrices import identity
from graph_builder.ops.composite.solve import Solve
from graph_builder.scipy.linalg import decompositions
from graph_builder.scipy.linalg import solvers as scipy_solvers
from graph_builder.scipy.linalg.solvers import by_cholesky, triangular_solution
from graph_builder.scipy.operands import wide

Tolerance = Var | float | None


@converts(aten.linalg_det, aten.det)
def det(a: AnyVar) -> AnyVar:
    return decompositions.det(like(), a, check_finite=False)


@converts(aten.linalg_slogdet, aten.slogdet)
def slogdet(a: AnyVar) -> tuple[AnyVar, Var]:
    if isinstance(a, ComplexVar):
        found = det(a)
        return xp.sign(found), xp.log(abs(found))
    return solvers.slogdet(like(), a)


@converts(aten.logdet)
def logdet(a: AnyVar) -> AnyVar:
    sign, logarithm = slogdet(a)
    return xp.log(sign) + logarithm


converts(aten._linalg_det)(lambda a: (det(a), None, None))
converts(aten._linalg_slogdet)(lambda a: (*slogdet(a), None, None))


@converts(aten._linalg_check_errors)
def check_info(info: Var, name: str, *, is_matrix: bool = True) -> None:
    check((info == 0).all(), f"{name} needs a matrix that it can factor")


def _solution(a: AnyVar, b: AnyVar, left: bool, check_errors: bool) -> AnyVar:
    a, b = (a, b) if left else (a.mT, b.mT)
    x = from_real(Solve(to_real(a, a.dtype), to_real(b, a.dtype), allow_singular=int(not check_errors)), a.dtype)
    return x if left else x.mT


def _info(a: AnyVar, index: int) -> Var | None:
    return lu_factor_ex(a)[2] if is_read(index) else None


def _has_vectors() -> bool:
    """Whether the right side is a vector, or a stack of them. That decides the result's rank, so the example does."""
    a, b = example_arguments()[:2]
    return bool(b.ndim == 1 or b.shape == a.shape[:-1])


@converts(aten.linalg_solve)
def solve(a: AnyVar, b: AnyVar, *, left: bool, check_errors: bool = True) -> AnyVar:
    if _has_vectors():
        return _solution(a, b[..., None], left, check_errors).squeeze(-1)
    return _solution(a, b, left, check_errors)


@converts(aten.linalg_solve_ex)
def solve_ex(a: AnyVar, b: AnyVar, *, left: bool, check_errors: bool) -> tuple[Any, ...]:
    return solve(a, b, left=left, check_errors=check_errors), _info(a, 1)


@converts(aten._linalg_solve_ex)
def solve_with_factors(a: AnyVar, b: AnyVar, *, left: bool, check_errors: bool) -> tuple[Any, ...]:
    return solve(a, b, left=left, check_errors=check_errors), None, None, _info(a, 3)


@converts(aten.linalg_inv_ex)
def inv_ex(a: AnyVar, *, check_errors: bool) -> tuple[Any, ...]:
    return solvers.inverse(like(), a, allow_singular=not check_errors), _info(a, 1)


@converts(aten.linalg_solve_triangular)
def solve_triangular(a: AnyVar, b: AnyVar, *, upper: bool, left: bool, unitriangular: bool) -> AnyVar:
    if left:
        return triangular_solution(wide(a), wide(b), not upper, unitriangular)
    return triangular_solution(wide(a).mT, wide(b).mT, upper, unitriangular).mT


@converts(aten.triangular_solve)
def triangular_solve(b: AnyVar, a: AnyVar, upper: bool, transpose: bool, unitriangular: bool) -> tuple[AnyVar, AnyVar]:
    x = triangular_solution(wide(a.mT if transpose else a), wide(b), upper == transpose, unitriangular)
    return x, xp.broadcast_to(a, (*x.shape[:-2], *a.shape[-2:]))


@converts(aten.cholesky_solve)
def cholesky_solve(b: AnyVar, factor: AnyVar, upper: bool) -> AnyVar:
    return by_cholesky(wide(factor), wide(b), lower=not upper)


@converts(aten.cholesky_inverse)
def cholesky_inverse(factor: AnyVar, upper: bool) -> AnyVar:
    return cholesky_solve(identity(like(), factor.shape[-1]), factor, upper)


@converts(aten.linalg_lu_solve)
def lu_solve(packed: AnyVar, pivots: Var, b: AnyVar, *, left: bool = True, adjoint: bool = False) -> AnyVar:
    trans = 2 if adjoint == left else 0  # LAPACK's code for the adjoint, and for the matrix itself
    x = scipy_solvers.lu_solve(like(), (packed, pivots - 1), b if left else b.mT.conj(), trans, check_finite=False)
    return x if left else x.mT.conj()


converts(aten.lu_solve)(lambda b, packed, pivots: lu_solve(packed, pivots, b))


def _tolerances(a: AnyVar, atol: Tolerance, rtol: Tolerance) -> tuple[Var, Var]:
    """An absolute tolerance turns the default relative one off."""
    absolute = cast(0.0 if atol is None else atol, np.float64)
    default = xp.where(absolute > 0, 0, rounding_error(like(), a.dtype, *a.shape[-2:]))
    return absolute, default if rtol is None else cast(rtol, np.float64)


def _largest(values: Var) -> Var:
    return values.max(-1, initial=0)


@converts(aten.linalg_matrix_rank.atol_rtol_float, aten.linalg_matrix_rank.atol_rtol_tensor)
def matrix_rank(a: AnyVar, *, atol: Tolerance, rtol: Tolerance, hermitian: bool) -> Var:
    values, (absolute, relative) = singular_values(like(), a, hermitian), _tolerances(a, atol, rtol)
    return (values > xp.maximum(absolute, relative * _largest(values))[..., None]).sum(-1)


@converts(aten.linalg_matrix_rank.default, aten.linalg_matrix_rank.tol_tensor)
def matrix_rank_by_tolerance(a: AnyVar, tol: Tolerance, hermitian: bool) -> Var:
    return matrix_rank(a, atol=tol, rtol=0.0, hermitian=hermitian)


@converts(aten.linalg_pinv.atol_rtol_float, aten.linalg_pinv.atol_rtol_tensor)
def pinv(a: AnyVar, *, atol: Tolerance, rtol: Tolerance, hermitian: bool) -> AnyVar:
    absolute, relative = _tolerances(a, atol, rtol)
    if atol is not None:
        relative = xp.fmax(relative, absolute / _largest(singular_values(like(), a, hermitian)))
    return least_squares.pinv(like(), a, relative, hermitian)


@converts(aten.linalg_pinv.default, aten.linalg_pinv.rcond_tensor, aten.pinverse)
def pinv_by_condition(a: AnyVar, rcond: Tolerance, hermitian: bool = False) -> AnyVar:
    return pinv(a, atol=None, rtol=rcond, hermitian=hermitian)


@converts(aten.linalg_lstsq)
def lstsq(a: AnyVar, b: AnyVar, rcond: float | None, *, driver: str | None) -> tuple[Any, ...]:
    """The driver decides which results are given. Whether those by SVD give residuals depends on the data."""
    driver, has_vectors = (driver or "gelsy").lower(), _has_vectors()
    sides = wide(b[..., None] if has_vectors else b)
    cutoff = 0.0 if driver == "gels" else _tolerances(a, None, rcond)[1]
    x = least_squares.pinv(like(), wide(a), cutoff) @ sides
    residuals: Any = NOTHING
    if driver != "gelsy":
        (m, n), (rows, columns) = a.shape[-2:], example_arguments()[0].shape[-2:]
        check(m > n if rows > columns else m <= n, "lstsq needs a matrix that is tall if the example's is")
        if rows > columns:
            residuals = xp.square(abs(a @ x - sides)).sum(-2) if driver == "gels" else None
    rank = NOTHING if driver == "gels" else matrix_rank(a, atol=None, rtol=rcond, hermitian=False)
    values = singular_values(like(), a, hermitian=False) if driver in ("gelsd", "gelss") else NOTHING
    return x.squeeze(-1) if has_vectors else x, residuals, rank, values


@converts(aten.linalg_tensorsolve)
def tensorsolve(a: AnyVar, b: AnyVar, dims: Sequence[int] | None) -> AnyVar:
    return solvers.tensorsolve(like(), a, b, dims)


@converts(aten.linalg_matrix_exp, aten.matrix_exp)
@in_float32
def matrix_exp(a: AnyVar) -> AnyVar:
    return decompositions.expm(like(), a)


converts(aten.linalg_inv, aten.inverse)(lambda a: solvers.inv(like(), a))
converts(aten.linalg_tensorinv)(lambda a, ind: solvers.tensorinv(like(), a, ind))
converts(aten.linalg_matrix_power, aten.matrix_power)(in_float32(lambda a, n: solvers.matrix_power(like(), a, n)))
converts(aten.linalg_cond)(lambda a, order: norms.cond(like(), a, order))
