"""Logarithms of determinants by Gaussian elimination, and Cholesky's method. Each step of the loop does one column."""

import numpy as np

from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.var import Var
from graph_builder.numpy.common.promotion import select
from graph_builder.numpy.common.static_types import op
from graph_builder.ops.composite.determinant import signed_pivots
from graph_builder.ops.composite.matrices import as_float, batch_first, batch_last, for_batch, indices
from graph_builder.ops.composite.rank_one_updates import Matrix, Update, scan_updates


def sign_and_log_determinant(a: Var) -> tuple[Var, Var]:
    pivots, is_singular = signed_pivots(a)
    sign = op.Sign(pivots).prod(0)
    return select(is_singular, 0, sign), select(is_singular, -np.inf, op.Log(abs(pivots)).sum(0))


def cholesky(a: Var) -> Var:
    """The lower factor of a symmetric matrix. If that is not positive definite, the run fails."""
    lower, pivots = cholesky_and_pivots(a)
    return failing_unless(~(pivots <= 0).any(), lower, "LinAlgError matrix is not positive definite")


def cholesky_and_pivots(a: Var) -> tuple[Var, Var]:
    """The pivots lie along the first axis. All are positive if the matrix is positive definite."""
    steps = indices(a, a.shape[-1])
    rows = for_batch(steps, a.ndim - 2)

    def eliminate(a: Matrix, k: Var, _: None) -> Update:
        column = a.row(k) * as_float(rows >= k)
        pivot = column[k]
        column = column / op.Sqrt(pivot)
        return Update(column, [column], [column, pivot])

    columns, pivots = scan_updates(eliminate, [batch_last(a)], [steps])
    return batch_first(columns.swapaxes(0, 1)), pivots
