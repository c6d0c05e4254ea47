"""Determinants by Gaussian elimination, and Cholesky's method. Each step of the loop does one column."""

import numpy as np

from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.control import scan
from graph_builder.dsl.var import Var
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import op
from graph_builder.ops.composite.elementary import Override
from graph_builder.ops.composite.matrices import as_float, batch_first, batch_last, for_batch, indices
from graph_builder.ops.composite.solve import first_state, pivot_row, row_at

_TINY_PIVOT = 2.0**-300  # as a pivot: then the elimination goes on, and a determinant keeps its derivative


def _pivots(a: Var) -> tuple[Var, Var]:
    """The factors of the determinant along the first axis, with the signs that the order of the rows gives them.

    The second result is true for a singular matrix, where a zero pivot was replaced.
    """
    a = batch_last(a)
    steps, rows, all_free = first_state(a)

    def eliminate(carry: tuple[Var, ...], k: Var) -> tuple[tuple[Var, ...], tuple[Var, ...]]:
        a, free = carry
        index, mask = pivot_row(a, free, k, rows)
        row = row_at(a, index, mask)
        is_zero = as_float(row[k] == 0)
        pivot = row[k] + is_zero * _TINY_PIVOT
        factors = (a[:, k] + mask * (is_zero * _TINY_PIVOT)) / pivot
        passed = (free * as_float(rows < index)).sum(0)
        return (a - factors[:, None] * row, free - mask), (pivot * (1 - 2 * op.Mod(passed, 2.0, fmod=1)), is_zero)

    _, (pivots, zeros) = scan(eliminate, (a, all_free), steps)
    return pivots, zeros.sum(0) > 0


def determinant(a: Var) -> Var:
    pivots, is_singular = _pivots(a)
    return Override(is_singular, as_var(a, 0.0), pivots.prod(0))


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
