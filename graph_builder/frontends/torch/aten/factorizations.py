"""`torch.linalg`: factorizations, in the packed forms of LAPACK too, with eigenvalues and singular values."""

from typing import Any

import numpy as np

from graph_builder.dims import minimum
from graph_builder.dsl.control import scan
from graph_builder.dsl.typed_namespaces import xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.context import check, like
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.complex.complex_var import AnyVar
from graph_builder.numpy.linalg import decompositions, elimination
from graph_builder.numpy.linalg.matrix_operands import from_real, mirrored, to_real
from graph_builder.ops.composite.matrices import identity, indices, sign_of
from graph_builder.scipy.linalg.decompositions import lu_factor, lu_parts
from graph_builder.scipy.linalg.operands import adjoint
from graph_builder.scipy.operands import wide

NOTHING = np.zeros(0)  # what torch gives for a result that was not asked for


def _first_failure(fails: Var, check_errors: bool, message: str) -> Var:
    """LAPACK's `info`: the first step along the last axis that fails, counted from 1, or else 0."""
    if check_errors:
        check(~fails.any(), message)
    return xp.where(fails.any(-1), (fails.cumsum(-1) == 0).sum(-1) + 1, 0)


@converts(aten.linalg_cholesky, aten.cholesky)
def cholesky(a: AnyVar, upper: bool) -> AnyVar:
    return decompositions.cholesky(like(), a, upper=upper)


@converts(aten.linalg_cholesky_ex)
def cholesky_ex(a: AnyVar, *, upper: bool, check_errors: bool) -> tuple[AnyVar, Var]:
    lower, pivots = elimination.cholesky_and_pivots(to_real(mirrored(a, lower=not upper), a.dtype))
    fails = ~(xp.moveaxis(pivots, 0, -1)[..., :: 2 if a.dtype.kind == "c" else 1] > 0)
    info = _first_failure(fails, check_errors, "cholesky needs a positive definite matrix")
    return from_real(lower.mT if upper else lower, a.dtype), info


@converts(aten.linalg_lu_factor_ex)
def lu_factor_ex(a: AnyVar, *, check_errors: bool = False) -> tuple[AnyVar, Var, Var]:
    packed, pivots = lu_factor(like(), a, check_finite=False)
    info = _first_failure(packed.diagonal(0, -2, -1) == 0, check_errors, "lu_factor needs a matrix of full rank")
    return packed, pivots + 1, info


converts(aten.linalg_lu_factor)(lambda a: lu_factor_ex(a, check_errors=True)[:2])


@converts(aten._lu_with_info)
def lu_with_info(a: AnyVar, _pivot: bool, _check_errors: bool) -> tuple[AnyVar, Var, Var]:
    return lu_factor_ex(a)


@converts(aten.lu_unpack)
def lu_unpack(packed: AnyVar, pivots: Var, unpack_data: bool = True, unpack_pivots: bool = True) -> list[Any]:
    order, *triangles = lu_parts(packed, pivots - 1)
    permutation = order[..., None] == indices(order, packed.shape[-2])
    return [permutation if unpack_pivots else NOTHING, *(triangles if unpack_data else [NOTHING] * 2)]


converts(aten.linalg_lu)(lambda a: lu_unpack(*lu_factor_ex(a)[:2]))


@converts(aten.linalg_qr)
def qr(a: AnyVar, mode: str) -> Any:
    found = decompositions.qr(like(), a, mode)
    return (NOTHING, found) if mode == "r" else tuple(found)


@converts(aten.geqrf)
def geqrf(a: AnyVar) -> tuple[AnyVar, AnyVar]:
    """R, with the normals of Householder's reflections below its diagonal, and the factors of those."""
    m, n = a.shape[-2:]
    rows, columns = indices(like(), m)[:, None], indices(like(), n)

    def reflect(a: AnyVar, k: Var) -> tuple[AnyVar, AnyVar]:
        column = a.take(k[None], -1)
        head, tail = column.take(k[None], -2), xp.where(rows > k, column, 0)
        rest = xp.square(abs(tail)).sum(-2, keepdims=True)
        is_done = (rest == 0) & (head.imag == 0)
        diagonal = -sign_of(head.real) * xp.sqrt(xp.square(abs(head)) + rest)
        tau = xp.where(is_done, 0, 1 - head / diagonal)
        normal = tail / xp.where(is_done, 1, head - diagonal) + (rows == k)
        reflected = xp.where(columns < k, a, a - tau.conj() * normal * (adjoint(normal) @ a))
        return xp.where((columns == k) & (rows > k), normal, reflected), tau[..., 0, 0]

    packed, taus = scan(reflect, wide(a), indices(like(), minimum(m, n)))
    return packed, xp.moveaxis(taus, 0, -1)


def _reflected(packed: AnyVar, taus: AnyVar, x: AnyVar, transpose: bool = False) -> AnyVar:
    """Q times `x`, or its adjoint times `x`, for the reflections that `geqrf` gives."""
    rows, packed, taus = indices(like(), packed.shape[-2])[:, None], wide(packed), wide(taus)

    def reflect(x: AnyVar, k: Var) -> tuple[AnyVar, None]:
        normal, tau = xp.where(rows > k, packed.take(k[None], -1), rows == k), taus.take(k, -1)[..., None, None]
        return x - (tau.conj() if transpose else tau) * normal * (adjoint(normal) @ x), None

    product: AnyVar = scan(reflect, wide(x), indices(like(), taus.shape[-1]), reverse=not transpose)[0]
    return product


@converts(aten.linalg_householder_product, aten.orgqr)
def householder_product(packed: AnyVar, taus: AnyVar) -> AnyVar:
    columns = identity(like(), packed.shape[-2])[:, : packed.shape[-1]].with_shape(packed.shape[-2:])
    return _reflected(packed, taus, xp.broadcast_to(columns, packed.shape))


@converts(aten.ormqr)
def ormqr(packed: AnyVar, taus: AnyVar, x: AnyVar, left: bool, transpose: bool) -> AnyVar:
    if left:
        return _reflected(packed, taus, x, transpose)
    return adjoint(_reflected(packed, taus, adjoint(x), not transpose))


@converts(aten.linalg_svd, aten._linalg_svd)
def svd(a: AnyVar, full_matrices: bool, compute_uv: bool = True) -> tuple[Any, ...]:
    found = decompositions.svd(like(), a, full_matrices, compute_uv)
    return tuple(found) if compute_uv else (NOTHING, found, NOTHING)


@converts(aten.linalg_eigh, aten._linalg_eigh)
def eigh(a: AnyVar, triangle: str, compute_vectors: bool = True) -> tuple[Any, ...]:
    if compute_vectors:
        return tuple(decompositions.eigh(like(), a, triangle))
    return decompositions.eigvalsh(like(), a, triangle), NOTHING


converts(aten.linalg_svdvals)(lambda a: decompositions.svdvals(like(), a))
converts(aten.linalg_eigvalsh)(lambda a, triangle: decompositions.eigvalsh(like(), a, triangle))
