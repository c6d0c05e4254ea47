"""Systems whose matrix is given by its diagonals: banded and Toeplitz ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_builder.dims import differ
from graph_builder.dsl.control import scan
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var
from graph_builder.errors import ShapeError, UnsupportedError
from graph_builder.numpy.common.promotion import select
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar
from graph_builder.numpy.linalg import solvers
from graph_builder.numpy.linalg.matrix_operands import operand
from graph_builder.ops.composite.matrices import indices
from graph_builder.scipy.linalg.operands import (
    checked,
    like_right_side,
    right_sides,
    solution_dtype,
)
from graph_builder.scipy.operands import require, wide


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
    return like_right_side(x.with_shape(sides.shape), b, solution_dtype(bands, b))


@replaces("scipy.linalg._flapack:dgbsv", "scipy.linalg._flapack:zgbsv")
def _gbsv(
    like: Var, kl: int, ku: int, ab: AnyOperand, b: AnyOperand, overwrite_ab: bool = False, overwrite_b: bool = False
) -> tuple[None, None, AnyVar, int]:
    """What `make_interp_spline` solves its system with. It gives no factors."""
    return (
        None,
        None,
        solve_banded(like, (kl, ku), operand(like, ab)[kl:], wide(operand(like, b)), check_finite=False),
        0,
    )
