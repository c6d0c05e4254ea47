"""Determinants in float64 by Gaussian elimination, and their derivatives, which a singular matrix has too."""

import numpy as np

from graph_builder.dsl.control import cond
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.composite.definition import composite, like_first_input
from graph_builder.ops.composite.matrices import as_float, batch_last, identity, on_stacks
from graph_builder.ops.composite.rank_one_updates import Matrix, Update, scan_updates
from graph_builder.ops.composite.solve import Solve, first_state, pivot_row, row_at
from graph_builder.ops.composite.spectral import Svd

_SMALLEST = 1e-290  # a determinant below this may have lost digits to underflow
_WORST_CONDITION = 1e5  # a second derivative by the inverse loses as many digits as the condition number has


def signed_pivots(a: Var) -> tuple[Var, Var]:
    """The factors of the determinant along the first axis, with the signs that the order of the rows gives them.

    The second result is true for a singular matrix, where 1 stands for each zero pivot.
    """
    a = batch_last(a)
    steps, rows, all_free = first_state(a)

    def eliminate(a: Matrix, k: Var, free: Var) -> Update:
        column = a.column(k) * free
        index, mask = pivot_row(column, free, rows)
        row = row_at(a, index, mask)
        is_zero = as_float(row[k] == 0)
        pivot = row[k] + is_zero
        factors = (column + mask * is_zero) / pivot
        passed = (free * as_float(rows < index)).sum(0)
        return Update(factors, [row], [pivot * (1 - 2 * op.Mod(passed, 2.0, fmod=1)), is_zero], free - mask)

    pivots, zeros = scan_updates(eliminate, [a], [steps], all_free)
    return pivots, zeros.sum(0) > 0


def _one_for_each_matrix(call: Call) -> Fact:
    return call.result(call.shape()[:-2], elem_type=call.input_type(0))


@composite(_one_for_each_matrix, batching=on_stacks)
def Determinant(a: Var) -> Var:
    pivots, is_singular = signed_pivots(a)
    return xp.where(is_singular, 0, pivots.prod(0))


@Determinant.gradient
def _determinant_gradient(dy: Var, y: Var, a: Var) -> Var:
    return dy[..., None, None] * Cofactors(a, y[..., None, None])


def _rotations(a: Var) -> tuple[Var, Var, Var, Var]:
    """u, s and v, and the sign that the determinant has over the product of s."""
    u, s, v = Svd(a, full=0, paired=0)
    return u, s, v, op.Sign(Determinant(u @ v.mT))[..., None, None]


@composite(like_first_input, batching=on_stacks)
def Cofactors(a: Var, determinant: Var) -> Var:
    """From the inverse if there is one, and else from the singular values. `determinant` is that of `a`, as 1 × 1."""
    eye = identity(a, a.shape[-1])
    by_inverse = determinant * Solve(a, eye, allow_singular=1).mT
    is_usable = (abs(determinant) > _SMALLEST) & xp.isfinite(by_inverse).all((-2, -1), keepdims=True)
    is_settled = is_usable | ~xp.isfinite(a).all((-2, -1), keepdims=True)

    def by_values() -> Var:
        u, s, v, sign = _rotations(xp.where(is_settled, 0, a))
        others = xp.where(eye == 1, 1, s[..., None, :]).prod(-1)
        return xp.where(is_settled, by_inverse, sign * (u * others[..., None, :]) @ v.mT).with_shape(a.shape)

    result: Var = cond(is_settled.all(), lambda: by_inverse, by_values)
    return result


@Cofactors.gradient
def _cofactors_gradient(dy: Var, y: Var, a: Var, determinant: Var) -> tuple[Var, None]:
    def largest(x: Var) -> Var:
        return abs(x).max((-2, -1), keepdims=True, initial=0)

    def by_inverse() -> Var:
        inverse = Solve(a, identity(a, a.shape[-1]), allow_singular=1).mT
        return (dy * y).sum((-2, -1), keepdims=True) * inverse - y @ dy.mT @ inverse

    is_regular = (abs(determinant) > _SMALLEST) & (largest(a) * largest(y) < _WORST_CONDITION * abs(determinant))
    return cond(is_regular.all(), by_inverse, lambda: _second_derivative_by_values(dy, a)), None


def _second_derivative_by_values(dy: Var, a: Var) -> Var:
    """Between u and v the matrix is diagonal, and a second derivative is the product of all its values but two."""
    is_finite = xp.isfinite(a).all((-2, -1), keepdims=True)
    u, s, v, sign = _rotations(xp.where(is_finite, a, 0))
    eye = identity(a, a.shape[-1])
    is_left_out = (eye[:, None] + eye).astype(np.bool_)
    others = xp.where(is_left_out, 1, s[..., None, None, :]).prod(-1) * (1 - eye)
    inside = u.mT @ dy @ v
    on_diagonal = others @ (inside * eye).sum(-1, keepdims=True)
    return xp.where(is_finite, sign, np.nan) * (u @ (eye * on_diagonal - others * inside.mT) @ v.mT)
