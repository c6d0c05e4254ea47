"""Factorizations, eigenvalues and singular values, and the norm and the exponential of a matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_builder.dims import minimum, same
from graph_builder.dsl.control import fori_loop, scan
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var
from graph_builder.errors import ShapeError, SignatureError, UnsupportedError
from graph_builder.numpy.common.arguments import one_of
from graph_builder.numpy.common.assertions import require_at_least
from graph_builder.numpy.common.promotion import select
from graph_builder.numpy.common.static_types import Axes, xp
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar, ComplexVar
from graph_builder.numpy.linalg import decompositions, norms, solvers
from graph_builder.numpy.linalg.matrix_operands import from_real, matrices, mirrored, real_dtype, to_real
from graph_builder.ops.composite.matrices import identity, indices
from graph_builder.scipy.linalg.operands import adjoint, checked, lapack_dtype, square
from graph_builder.scipy.linalg.solvers import row_order, swapped, triangular_solution
from graph_builder.scipy.operands import cast, wide

_TAYLOR_DEGREE = 19  # for a matrix of norm 1, the rest is below the rounding
_SUBSET = "subset_by_index must be within the matrix"


@replaces("scipy.linalg:cholesky")
def cholesky(
    like: Var, a: AnyOperand, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> AnyVar:
    a = square(like, a, check_finite)
    return decompositions.cholesky(like, cast(a, lapack_dtype(a)), upper=not lower)


@replaces("scipy.linalg:cho_factor")
def cho_factor(
    like: Var, a: AnyOperand, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[AnyVar, bool]:
    a = square(like, a, check_finite)
    factor = cholesky(like, a, lower, check_finite=False)
    return factor + (xp.triu(a, 1) if lower else xp.tril(a, -1)), lower


@replaces("scipy.linalg:lu_factor")
def lu_factor(like: Var, a: AnyOperand, overwrite_a: bool = False, check_finite: bool = True) -> tuple[AnyVar, Var]:
    a = matrices(like, checked(like, a, check_finite))
    m, n = a.shape[-2:]
    if same(minimum(m, n), 0):
        return a.astype(lapack_dtype(a)), xp.zeros_like(like, np.int32, shape=(*a.shape[:-2], 0))
    rows, columns = indices(like, m), indices(like, n)

    def eliminate(a: AnyVar, k: Var) -> tuple[AnyVar, Var]:
        column = a.take(k, -1)
        size = abs(column.real) + abs(column.imag) if isinstance(column, ComplexVar) else abs(column)
        chosen = select(rows >= k, size, -1).argmax(-1)
        a = xp.take_along_axis(a, swapped(rows, k, chosen[..., None])[..., None], -2)
        row = a.take(k[None], -2)
        pivot = row.take(k[None], -1)
        factors = a.take(k[None], -1) / xp.where(pivot == 0, 1, pivot)
        below = xp.where(columns == k, factors, xp.where(columns > k, a - factors * row, a))
        return xp.where(rows[:, None] > k, below, a), chosen

    packed, pivots = scan(eliminate, wide(a), indices(like, minimum(m, n)))
    return packed.astype(lapack_dtype(a)), xp.moveaxis(pivots, 0, -1).astype(np.int32)


@replaces("scipy.linalg:lu")
def lu(
    like: Var,
    a: AnyOperand,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> tuple[AnyVar, ...]:
    order, lower, upper = lu_parts(*lu_factor(like, a, check_finite=check_finite))
    if permute_l:
        return xp.take_along_axis(lower, order[..., None], -2), upper
    permutation = (order[..., None] == indices(like, lower.shape[-2])).astype(real_dtype(lower.dtype))
    return order.astype(np.int32) if p_indices else permutation, lower, upper


def lu_parts(packed: AnyVar, pivots: Var) -> tuple[Var, AnyVar, AnyVar]:
    """For each row of the matrix its place in the product of the two triangles, and those."""
    m, k = packed.shape[-2], pivots.shape[-1]
    ones = (indices(pivots, m)[:, None] == indices(pivots, k)).astype(real_dtype(packed.dtype))
    return xp.argsort(row_order(pivots, m)), xp.tril(packed[..., :k], -1) + ones, xp.triu(packed[..., :k, :])


@replaces("scipy.linalg:det")
def det(like: Var, a: AnyOperand, overwrite_a: bool = False, check_finite: bool = True) -> AnyVar:
    a = matrices(like, wide(checked(like, a, check_finite)), square=True)
    if isinstance(a, Var):
        return solvers.det(like, a)
    packed, pivots = lu_factor(like, a, check_finite=False)
    diagonal = packed.diagonal(0, -2, -1)
    return xp.where(pivots == indices(like, a.shape[-1]), diagonal, -diagonal).prod(-1)


@replaces("scipy.linalg:qr")
def qr(
    like: Var,
    a: AnyOperand,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Var, ...]:
    if pivoting or mode == "raw":
        raise UnsupportedError("scipy.linalg.qr is not supported on traced arrays with pivoting, or in the mode 'raw'.")
    one_of("the mode", mode, "full", "qr", "r", "economic")
    a = checked(like, a, check_finite)
    q, r = decompositions.qr(like, cast(a, lapack_dtype(a)), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@replaces("scipy.linalg:svd")
def svd(
    like: Var,
    a: AnyOperand,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> tuple[Var, ...] | Var:
    one_of("the driver", lapack_driver, "gesdd", "gesvd")
    a = checked(like, a, check_finite)
    found = decompositions.svd(like, cast(a, lapack_dtype(a)), full_matrices, compute_uv)
    return found if isinstance(found, Var) else tuple(found)


@replaces("scipy.linalg:eigh")
def eigh(
    like: Var,
    a: AnyOperand,
    b: AnyOperand | None = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Sequence[Any] | None = None,
    subset_by_value: Sequence[Any] | None = None,
    driver: str | None = None,
) -> tuple[Var, AnyVar] | Var:
    one_of("the type", type, 1, 2, 3)
    if subset_by_index is not None and subset_by_value is not None:
        raise SignatureError("scipy.linalg.eigh takes subset_by_index or subset_by_value, not both.")
    operands = [square(like, each, check_finite) for each in (a, b) if each is not None]
    dtype, matrix = lapack_dtype(*operands), mirrored(wide(operands[0]), lower)
    if b is not None:  # by the factor of `b`, the problem becomes an ordinary one
        factor = decompositions.cholesky(like, mirrored(wide(operands[1]), lower))
        if type == 1:
            matrix = triangular_solution(factor, adjoint(triangular_solution(factor, matrix, lower=True)), lower=True)
        else:
            matrix = adjoint(factor) @ matrix @ factor
    values, vectors = (
        (decompositions.eigvalsh(like, matrix), None) if eigvals_only else decompositions.eigh(like, matrix)
    )
    chosen: Any = slice(None)
    if subset_by_index is not None:
        first, last = subset_by_index
        values = require_at_least(require_at_least(values, first, 0, _SUBSET), last, first, _SUBSET)
        values, chosen = require_at_least(values, values.shape[-1], last + 1, _SUBSET), slice(first, last + 1)
    elif subset_by_value is not None:
        if values.ndim > 1:
            raise ShapeError("subset_by_value takes one matrix.")
        chosen = (values > subset_by_value[0]) & (values <= subset_by_value[1])
    values = values[..., chosen].astype(real_dtype(dtype))
    if vectors is None:
        return values
    found: AnyVar = vectors[..., chosen]
    if b is not None:
        found = factor @ found if type == 3 else triangular_solution(adjoint(factor), found, lower=False)
    return values, found.astype(dtype)


@replaces("scipy.linalg:norm")
def norm(
    like: Var, a: AnyOperand, ord: Any = None, axis: Axes = None, keepdims: bool = False, check_finite: bool = True
) -> Var:
    x = checked(like, a, check_finite)
    if x.ndim != 1 or x.dtype.char not in "fdFD" or ord not in (None, 2) or axis is not None or keepdims:
        return norms.norm(like, x, ord, axis, keepdims)
    # Unlike NumPy's, this one has no squares that overflow. A power of two scales exactly, and has no gradient.
    largest = abs(wide(x)).max(initial=0)
    unit = select(largest > 1e100, 2.0**600, select(largest < 1e-100, 2.0**-600, 1.0))
    return (norms.norm(like, wide(x) / unit) * unit).astype(real_dtype(x.dtype))


@replaces("scipy.linalg:expm")
def expm(like: Var, A: AnyOperand) -> AnyVar:  # noqa: N803
    """Scaling and squaring, with a Taylor series."""
    given = square(like, A, False)
    is_inexact = given.dtype.kind in "fc"
    dtype = lapack_dtype(given) if is_inexact else np.dtype(np.float64)
    a = to_real(given, dtype)
    # The roots of the norms of powers bound the series too, and are far smaller than the norm if `a` is not normal.
    fourth = xp.linalg.matrix_power(a, 4)  # type: ignore[attr-defined]
    sizes = [abs(power).sum((-2, -1), keepdims=True) for power in (fourth, fourth @ a)]
    bits = xp.maximum(xp.log2(sizes[0] + 1) / 4, xp.log2(sizes[1] + 1) / 5)
    squarings = select(bits < 1024, xp.ceil(bits), 0).astype(np.int64)
    scaled, eye = a * 0.5 ** squarings.astype(np.float64), identity(like, a.shape[-1])

    def term(i: Var, total: Var) -> Var:
        return scaled @ (total + eye) / (_TAYLOR_DEGREE - i).astype(np.float64)

    series = fori_loop(0, _TAYLOR_DEGREE, term, xp.zeros_like(a)) + eye
    power = fori_loop(0, squarings.max(initial=0), lambda i, e: select(i < squarings, e @ e, e), series)
    return from_real(power, dtype)
