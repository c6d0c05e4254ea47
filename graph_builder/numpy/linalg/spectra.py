"""Eigenvalues, singular values and the pseudoinverse: scaled, iterated, sorted, and given their derivatives."""

import numpy as np

from graph_builder.dims import Size, at_least, maximum, same
from graph_builder.dsl.var import Var, sizes
from graph_builder.numpy.assertions import failing_unless
from graph_builder.numpy.linalg import perturbation
from graph_builder.numpy.linalg.householder import QR
from graph_builder.numpy.linalg.jacobi import diagonalize, orthogonalize
from graph_builder.numpy.linalg.matrices import as_float, frozen, sign_of, unit_of
from graph_builder.numpy.promotion import lift, select
from graph_builder.numpy.sorting import top_k
from graph_builder.numpy.spelling import op, xp
from graph_builder.types import DType


def _scaled(a: Var) -> tuple[Var, Var, Var]:
    """The unit, the frozen matrix in that unit, and the change that `perturbation` corrects for."""
    unit = unit_of(a, [a.ndim - 2, a.ndim - 1])
    still = frozen(scaled := a / unit)
    return unit, still, scaled - still


def _without_nan(a: Var) -> Var:
    return failing_unless(~xp.isnan(a).any(), a, "LinAlgError SVD did not converge")


def _sorted(values: Var, descending: bool) -> tuple[Var, Var]:
    """Where one is NaN, the decomposition has failed, and any order will do."""
    order = top_k(select(xp.isnan(values), 0, values), values.shape[-1], values.ndim - 1, descending)[1]
    return op.GatherElements(values, order, axis=values.ndim - 1), order


def _rows_in_order(rows: Var, order: Var) -> Var:
    return xp.take_along_axis(rows, order[..., None], -2)


def _usual_signs(columns: Var) -> Var:
    """A vector's sign is arbitrary. This choice makes its largest entry positive."""
    axis = columns.ndim - 2
    if same(columns.size, 0):
        return lift(columns, 1.0)
    return sign_of(op.GatherElements(columns, op.ArgMax(abs(columns), axis=axis), axis=axis))


def eigh(a: Var) -> tuple[Var, Var]:
    """Of a symmetric matrix: the values in ascending order, and the vectors as columns."""
    unit, still, change = _scaled(a)
    values, rows = diagonalize(still)
    values, order = _sorted(values, descending=False)
    vectors = _rows_in_order(rows, order).mT
    values, vectors = perturbation.eigen(values, vectors * _usual_signs(vectors), change)
    return values * unit[..., 0], vectors


def _is_wide(a: Var) -> bool:
    """Whether to work on the transpose. Either way is right, and the tall one is faster."""
    m, n = sizes(a)[-2:]
    return not same(m, n) and (at_least(n, m) or (isinstance(m, int) and not isinstance(n, int)))


class _Singular:
    """`a = u s vᵀ`, for a frozen matrix. QR first makes a tall one square, which is cheaper to iterate on."""

    def __init__(self, a: Var) -> None:
        self.left = None if same(a.shape[-2], a.shape[-1]) else QR(a)
        rows, turns = orthogonalize(self.left.r if self.left else a)
        k = rows.shape[-2]
        self.s, order = _sorted(op.Sqrt((rows * rows).sum(-1)), descending=True)
        # Dividing the rows by their lengths would give v, except for the values that are zero. QR fills those in.
        self.right = QR(_rows_in_order(rows, order).mT)
        v, u = self.right.q(0, k), _rows_in_order(turns, order).mT
        signs = _usual_signs(v)
        u = u * (sign_of(self.right.r.diagonal(0, -2, -1))[..., None, :] * signs)
        self.u, self.v = self.left.q(0, k) @ u if self.left else u, v * signs


def _completed(columns: Var, qr: QR | None) -> Var:
    *batch, size, count = columns.shape
    if qr is None or same(size, count):
        return columns
    whole = xp.concatenate([columns, perturbation.complement(qr.q(count, size), columns)], -1)
    return whole.with_shape([*batch, size, size])


def svd(a: Var, full: bool = False) -> tuple[Var, Var, Var]:
    """u, s and v, where `a = u s vᵀ` and the values descend."""
    if _is_wide(a):
        return svd(a.mT, full)[::-1]
    unit, still, change = _scaled(_without_nan(a))
    parts = _Singular(still)
    u, s, v = perturbation.singular(parts.u, parts.s, parts.v, change)
    if full:
        u, v = _completed(u, parts.left), _completed(v, parts.right)
    return u, s * unit[..., 0], v


class Pseudoinverse:
    """It is `left @ right`. Singular values up to `cutoff` times the largest count as zero."""

    def __init__(self, a: Var, cutoff: Var) -> None:
        is_wide = _is_wide(a)
        unit, still, change = _scaled(_without_nan(a.mT if is_wide else a))
        parts = _Singular(still)
        is_kept = parts.s > parts.s[..., :1] * cutoff
        kept = as_float(is_kept)
        inverses = kept / (parts.s * kept + (1 - kept))
        kept = kept[..., None, :]
        left, right = perturbation.pseudoinverse(parts.u * kept, inverses, parts.v * kept, change)
        self.left, self.right = (right.mT, left.mT / unit) if is_wide else (left / unit, right)
        self.rank = is_kept.sum(-1)
        self.values = perturbation.singular(parts.u, parts.s, parts.v, change)[1] * unit[..., 0]


def rounding_error(like: Var, dtype: DType | type[np.float64], m: Size, n: Size) -> Var:
    """How far below the largest a singular value can be told from zero: NumPy's default cutoff."""
    return lift(like, maximum(m, n), np.float64) * float(np.finfo(dtype).eps)
