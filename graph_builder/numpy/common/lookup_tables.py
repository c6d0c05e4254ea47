"""Gather, binary search and scatter-add on vectors: the primitives of searches, histograms and sets."""

import numpy as np

from graph_builder.dims import Size, at_least
from graph_builder.dsl.control import while_loop
from graph_builder.dsl.var import Var, emitter_of, sizes
from graph_builder.numpy.common.promotion import as_var, widened
from graph_builder.numpy.common.static_types import op, xp

_LONGEST_UNROLLED = 1024  # the search of a longer table is a loop


def lookup(table: Var, index: Var) -> Var:
    """`table[index]` for a vector. In onnxruntime, GatherElements is much faster than Gather for this."""
    return op.GatherElements(table, index.ravel()).reshape(sizes(index))


def count_below(table: Var, values: Var, or_equal: bool) -> Var:
    """For each value, how many entries of a sorted vector are smaller, found by bisection. NaN is the largest."""
    length: Size = table.shape[0]
    flat = values.ravel()
    # The extra entry gives the search of an empty table something to read.
    padded = table if at_least(length, 1) else op.Concat(table, np.zeros(1, table.dtype), axis=0)

    def is_below(index: Var) -> Var:
        entry = op.GatherElements(padded, index)
        return (entry <= flat if or_equal else entry < flat).astype(np.int64)

    def halve(start: Var, span: Var | int) -> tuple[Var, Var | int]:
        half = span // 2 if isinstance(span, int) else op.Div(span, 2)
        return start + is_below(start + (half - 1)) * half, span - half

    if isinstance(length, int) and length <= _LONGEST_UNROLLED:
        start, span = as_var(table, [0]), length
        while span > 1:
            start, span = halve(start, span)  # type: ignore[assignment]
    else:
        first = xp.zeros_like(flat, np.int64), as_var(table, length)
        start = while_loop(lambda state: state[1] > 1, lambda state: halve(*state), first)[0]
    count = start + is_below(start)
    count = count if padded is table else xp.minimum(count, length)
    if table.dtype.kind == "f":  # no comparison with NaN holds, so its count is 0 so far
        count = count + xp.isnan(flat).astype(np.int64) * (length if or_equal else (table == table).sum())
    return count.with_shape(flat.shape).reshape(sizes(values))


def totals_by_index(index: Var, length: Var | Size, weights: Var | None = None) -> Var:
    """How often each number below `length` is in the vector `index`, or the sum of the weights that it has."""
    if weights is None and emitter_of(index).opset < 16:  # ScatterElements cannot add yet
        ends = count_below(xp.sort(index), op.Range(as_var(index, 0), length + 1, 1), or_equal=False)
        return ends[1:] - ends[:-1]
    terms = xp.ones_like(index) if weights is None else weights
    terms = terms.astype(np.float32) if terms.dtype == np.float16 else widened("Add", terms)
    totals = op.ScatterElements(xp.zeros_like(terms, shape=[length]), index, terms, reduction="add")
    return totals if weights is None else totals.astype(weights.dtype)
