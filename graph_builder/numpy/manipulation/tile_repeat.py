"""Tiling an array, and repeating its elements."""

import numpy as np

from graph_builder import dims
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.arguments import flat_or_along, size_list
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.lookup_tables import totals_by_index
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import Counts, Operand, op, xp
from graph_builder.numpy.manipulation.shapes import expand_dims, with_rank

_MOST_CONCATENATED = 8


@implements("tile")
def tile(like: Var, A: Operand, reps: Counts) -> Var:  # noqa: N803
    times = size_list(like, reps)
    x = with_rank(as_var(like, A), len(times))
    wide = x.astype(np.float32) if x.dtype == np.float16 else x
    return op.Tile(wide, [1] * (x.ndim - len(times)) + times).astype(x.dtype) if times else x


def _repeated_indices(counts: Var) -> Var:
    """Run-length decoding: index `i`, `counts[i]` times. The index at a position is the number of runs ended by it."""
    ends = counts.cumsum()
    return totals_by_index(ends, counts.sum() + 1).cumsum()[:-1]


@implements("repeat")
def repeat(like: Var, a: Operand, repeats: Counts, axis: int | None = None) -> Var:
    x, axis = flat_or_along(as_var(like, a), axis)
    before, size, after = sizes(x)[:axis], x.shape[axis], x.shape[axis + 1 :]
    if isinstance(repeats, Var) and not dims.known_in(repeats.shape, ((), (1,))):
        each = xp.broadcast_to(repeats.astype(np.int64), [size])
        each = failing_unless((each >= 0).all(), each, "repeat needs counts that are not negative")
        return x.take(_repeated_indices(each), axis)
    counts = size_list(like, repeats)
    if any(isinstance(count, int) and count < 0 for count in counts):
        raise ShapeError("repeats cannot be negative.")
    if len(counts) != 1:
        if dims.differ(size, len(counts)):
            raise ShapeError(f"repeats has {len(counts)} entries for an axis of size {size}.")
        x = require_equal(x, [size], [len(counts)], "repeat needs a count for each element")
        return x.take(np.repeat(np.arange(len(counts)), counts), axis)
    column = expand_dims(like, x, axis + 1)
    if (
        isinstance(counts[0], int) and 1 < counts[0] <= _MOST_CONCATENATED
    ):  # onnxruntime's Expand is slow for short runs
        spread = op.Concat(*[column] * counts[0], axis=axis + 1)
    elif isinstance(counts[0], int) and counts[0] == 0:
        return x.take(np.zeros(0, np.int64), axis)
    else:
        spread = op.Expand(column, [counts[0], *[1] * len(after)])
    return spread.reshape(*before, size * spread.shape[axis + 1], *after)
