"""Gaussian elimination with partial pivoting, and Cholesky's method. Each step of the loop does one column."""

import numpy as np

from graph_builder.dims import broadcast
from graph_builder.dsl.control import scan
from graph_builder.dsl.var import Var, apply
from graph_builder.numpy.assertions import failing_unless
from graph_builder.numpy.linalg.matrices import as_float, batch_first, batch_last, for_batch, frozen, indices
from graph_builder.numpy.promotion import select
from graph_builder.numpy.spelling import op, xp

_INSTEAD_OF_ZERO = 2.0**-300  # as a pivot: then the elimination goes on, and a determinant keeps its derivative


def _pivot_row(a: Var, free: Var, k: Var, rows: Var) -> tuple[Var, Var]:
    """The free row that is largest in column k, as an index and as a mask. Rows are never moved."""
    # A row that was a pivot is all zeros by now, so taking 1 from it puts it behind every free row.
    chosen = op.ArgMax(abs(a[:, k]) + (free - 1), axis=0, keepdims=0)
    return chosen, as_float(rows == chosen)


def _row(a: Var, index: Var, mask: Var) -> Var:
    return a[index] if index.ndim == 0 else (a * mask[:, None]).sum(0)


def _start(a: Var) -> tuple[Var, Var, Var]:
    """The steps, the rows' indices, and the mask of the rows that are free."""
    n, _, *batch = a.shape
    steps = indices(a, n)
    return steps, for_batch(steps, len(batch)), apply(a, "ones", ((n, *batch),))


def solve(a: Var, b: Var, allow_singular: bool = False) -> Var:
    """For a singular matrix the run fails, or, where that is allowed, the result holds infinities or NaN."""
    rank = max(a.ndim, b.ndim)
    a, b = (x[(None,) * (rank - x.ndim)] for x in (a, b))
    # One matrix is factored once, however many right sides the batch has for it.
    b = xp.broadcast_to(b, (*map(broadcast, a.shape[:-2], b.shape[:-2]), a.shape[-1], b.shape[-1]))
    a, b = batch_last(a), batch_last(b)
    steps, rows, all_free = _start(a)

    def eliminate(carry: tuple[Var, ...], k: Var) -> tuple[tuple[Var, ...], tuple[Var, ...]]:
        a, b, free = carry
        index, mask = _pivot_row(a, free, k, rows)
        row_a, row_b = _row(a, index, mask), _row(b, index, mask)
        factors = (a[:, k] / row_a[k])[:, None]
        return (a - factors * row_a, b - factors * row_b, free - mask), (row_a, row_b, row_a[k])

    def substitute(y: Var, step: tuple[Var, Var]) -> tuple[Var, Var]:
        k, column = step
        x = y[k] / column[k]
        return y - column[:, None] * x, x

    _, (upper, y, pivots) = scan(eliminate, (a, b, all_free), steps)
    if not allow_singular:
        is_singular = (pivots == 0).any(0) & ~xp.isnan(a).any((0, 1))
        y = failing_unless(~is_singular.any(), y, "LinAlgError singular matrix")
    return batch_first(scan(substitute, y, (steps, upper.swapaxes(0, 1)), reverse=True)[1])


def _pivots(a: Var) -> tuple[Var, Var]:
    """The factors of the determinant along the first axis, with the signs that the order of the rows gives them.

    The second result says where one of them stands in for a zero.
    """
    a = batch_last(a)
    steps, rows, all_free = _start(a)

    def eliminate(carry: tuple[Var, ...], k: Var) -> tuple[tuple[Var, ...], tuple[Var, ...]]:
        a, free = carry
        index, mask = _pivot_row(a, free, k, rows)
        row = _row(a, index, mask)
        is_zero = as_float(row[k] == 0)
        pivot = row[k] + is_zero * _INSTEAD_OF_ZERO
        factors = (a[:, k] + mask * (is_zero * _INSTEAD_OF_ZERO)) / pivot
        passed = (free * as_float(rows < index)).sum(0)
        return (a - factors[:, None] * row, free - mask), (pivot * (1 - 2 * op.Mod(passed, 2.0, fmod=1)), is_zero)

    _, (pivots, zeros) = scan(eliminate, (a, all_free), steps)
    return pivots, zeros.sum(0) > 0


def determinant(a: Var) -> Var:
    pivots, is_singular = _pivots(a)
    product = pivots.prod(0)
    boost = 2.0**226  # into the range in which `frozen` is exact
    return product - frozen(select(is_singular, product, 0) * boost) / boost


def sign_and_log_determinant(a: Var) -> tuple[Var, Var]:
    pivots, is_singular = _pivots(a)
    sign = op.Sign(pivots).prod(0)
    return select(is_singular, 0, sign), select(is_singular, -np.inf, op.Log(abs(pivots)).sum(0))


def cholesky(a: Var) -> Var:
    """The lower factor of a symmetric matrix. If that is not positive definite, the run fails."""
    steps = indices(a, a.shape[-1])
    rows = for_batch(steps, a.ndim - 2)

    def eliminate(a: Var, k: Var) -> tuple[Var, tuple[Var, Var]]:
        column = a[k] * as_float(rows >= k)
        pivot = column[k]
        column = column / op.Sqrt(pivot)
        return a - column[:, None] * column, (column, pivot)

    _, (columns, pivots) = scan(eliminate, batch_last(a), steps)
    columns = failing_unless(~(pivots <= 0).any(), columns, "LinAlgError matrix is not positive definite")
    return batch_first(columns.swapaxes(0, 1))
