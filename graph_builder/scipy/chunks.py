"""A loop over chunks of rows, for work whose intermediate values are many times as large as its result."""

from collections.abc import Callable

from graph_builder import dims
from graph_builder.dims import Size
from graph_builder.dsl.control import scan
from graph_builder.dsl.var import Var
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import op
from graph_builder.numpy.creation.ranges import arange

_CHUNK_ELEMENTS = 2**16  # a few values of this size stay in the cache


def ceil_divide(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def _steps(count: Size, elements_per_row: Size) -> Size:
    return dims.maximum(dims.minimum(ceil_divide(count * elements_per_row, _CHUNK_ELEMENTS), count), 1)


def map_chunks(function: Callable[..., Var], *arrays: Var, elements_per_row: Size) -> Var:
    """`function(*arrays)`, for a function that treats each row of its arguments on its own."""
    if dims.same(_steps(arrays[0].shape[0], elements_per_row), 1):
        return function(*arrays)
    return map_range(
        lambda rows: function(*(op.Gather(x, rows) for x in arrays)), arrays[0], arrays[0].shape[0], elements_per_row
    )


def map_range(function: Callable[[Var], Var], like: Var, count: Size, elements_per_row: Size) -> Var:
    """`function(np.arange(count))`, for a function that gives a row for each index."""
    steps = _steps(count, elements_per_row)
    if dims.same(steps, 1):
        return function(arange(like, count))
    length = ceil_divide(count, steps)

    def step(start: Var, _: None) -> tuple[Var, Var]:
        rows = op.Range(start, start + length, 1).with_shape((length,))
        return start + length, function(op.Min(rows, count - 1))  # the last row fills up the last chunk

    results: Var = scan(step, as_var(like, 0), length=steps)[1]
    rest = results.shape[2:]
    return results.reshape(steps * length, *rest)[:count].with_shape((count, *rest))
