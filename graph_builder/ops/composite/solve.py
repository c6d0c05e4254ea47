"""Linear systems in float64, by Gaussian elimination with partial pivoting. Each step of the loop does one column."""

from graph_builder.dims import broadcast
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var, apply
from graph_builder.ops.axes import broadcast_shapes
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.composite.definition import composite
from graph_builder.ops.composite.matrices import as_float, batch_first, batch_last, for_batch, indices, on_stacks
from graph_builder.ops.composite.rank_one_updates import Matrix, Update, scan_updates

SINGULAR = "LinAlgError singular matrix"


def pivot_row(column: Var, free: Var, rows: Var) -> tuple[Var, Var]:
    """The free row that is largest in a column, as an index and as a mask. Rows are never moved."""
    # The column is 0 in a row that was a pivot, so taking 1 from it puts it behind every free row.
    chosen = op.ArgMax(abs(column) + (free - 1), axis=0, keepdims=0)
    return chosen, as_float(rows == chosen)


def row_at(a: Matrix, index: Var, mask: Var) -> Var:
    return a.row(index) if index.ndim == 0 else (a.stored * mask[:, None]).sum(0)


def first_state(a: Var) -> tuple[Var, Var, Var]:
    """The steps, the rows' indices, and the mask of the rows that are free."""
    n, _, *batch = a.shape
    steps = indices(a, n)
    return steps, for_batch(steps, len(batch)), apply(a, "ones", ((n, *batch),))


def _solution(call: Call) -> Fact:
    a, b = call.shapes()
    return call.result([*broadcast_shapes(a[:-2], b[:-2]), a[-1], b[-1]], elem_type=call.input_type(0))


@composite(_solution, batching=on_stacks, differentiable_body=True)
def Solve(a: Var, b: Var, *, allow_singular: int) -> Var:
    """For a singular matrix the run fails, or, where that is allowed, the result holds infinities or NaN."""
    rank = max(a.ndim, b.ndim)
    a, b = (x[(None,) * (rank - x.ndim)] for x in (a, b))
    # One matrix is factored once, however many right sides the batch has for it.
    b = xp.broadcast_to(b, (*map(broadcast, a.shape[:-2], b.shape[:-2]), a.shape[-1], b.shape[-1]))
    a, b = batch_last(a), batch_last(b)
    steps, rows, all_free = first_state(a)

    def eliminate(a: Matrix, b: Matrix, k: Var, free: Var) -> Update:
        column = a.column(k) * free
        index, mask = pivot_row(column, free, rows)
        row_a, row_b = row_at(a, index, mask), row_at(b, index, mask)
        return Update(column / row_a[k], (row_a, row_b), [row_a, row_b, row_a[k]], free - mask)

    upper, y, pivots = scan_updates(eliminate, (a, b), [steps], all_free)
    if not allow_singular:
        is_singular = (pivots == 0).any(0) & ~xp.isnan(a).any((0, 1))
        y = failing_unless(~is_singular.any(), y, SINGULAR)
    return batch_first(substituted(upper, y, steps, is_upper=True))


def substituted(triangle: Var, y: Var, steps: Var, is_upper: bool) -> Var:
    """The solution of a triangular system, with the batch last. The other triangle has no part in it."""

    def substitute(y: Matrix, k: Var, column: Var, _: None) -> Update:
        x = y.row(k) / column[k]
        return Update(column, [x], [x])

    return scan_updates(substitute, [y], (steps, triangle.swapaxes(0, 1)), reverse=is_upper)[0]


@Solve.gradient
def _solve_gradient(dx: Var, x: Var, a: Var, b: Var, *, allow_singular: int) -> tuple[Var, Var]:
    db = Solve(a.mT, dx, allow_singular=allow_singular)
    return -db @ x.mT, db
