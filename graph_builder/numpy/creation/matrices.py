"""Diagonal, triangular and Vandermonde matrices."""

import numpy as np

from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, emitter_of, sizes
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.promotion import select, widened
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import AnyDType, Count, op, xp
from graph_builder.numpy.creation.from_shape import columns_and_rows
from graph_builder.numpy.creation.ranges import arange

_MOST_UNROLLED_COLUMNS = 64


@on_arrays("diagflat")
def diagflat(v: Var, k: int = 0) -> Var:
    line = xp.pad(v.ravel(), (max(k, 0), max(-k, 0)))
    at = arange(v, line.size)
    return select(at - k == at[:, None], line, np.zeros((), v.dtype))


@on_arrays("diag")
def diag(v: Var, k: int = 0) -> Var:
    if len(sizes(v)) not in (1, 2):
        raise ShapeError(f"it takes a vector or a matrix, not a tensor of {v.ndim} axes.")
    return diagflat(v, k) if v.ndim == 1 else v.diagonal(k)


@implements("tri")
def tri(like: Var, N: Count, M: Count | None = None, k: Count = 0, dtype: AnyDType = float) -> Var:  # noqa: N803
    return xp.less_equal(*columns_and_rows(like, N, M, k)).astype(dtype)


def _triangle(m: Var, k: Count, upper: bool) -> Var:
    x = op.Expand(m, [m.shape[0]] * 2) if m.ndim == 1 else m
    if emitter_of(x).opset >= 14:
        return op.Trilu(widened("Trilu", x), k, upper=int(upper)).astype(x.dtype)
    if len(sizes(x)) < 2:
        raise ShapeError("a scalar has no diagonal.")
    rows, columns = (arange(x, size) for size in sizes(x)[-2:])
    offset = columns - rows[:, None]
    return select(offset >= k if upper else offset <= k, x, np.zeros((), x.dtype))


@on_arrays("tril")
def tril(m: Var, k: Count = 0) -> Var:
    return _triangle(m, k, upper=False)


@on_arrays("triu")
def triu(m: Var, k: Count = 0) -> Var:
    return _triangle(m, k, upper=True)


@on_arrays("vander")
def vander(x: Var, N: Count | None = None, increasing: bool = False) -> Var:  # noqa: N803
    if len(sizes(x)) != 1:
        raise ShapeError(f"it takes values along one axis, not {x.ndim}.")
    x, count = x.astype(np.promote_types(x.dtype, int)), x.size if N is None else N
    if isinstance(count, int) and 0 < count <= _MOST_UNROLLED_COLUMNS:
        columns = [xp.ones_like(x)]
        for _ in range(count - 1):
            columns.append(columns[-1] * x)
        return xp.stack(columns if increasing else columns[::-1], 1)
    powers = xp.where(arange(x, count) == 0, 1, x[:, None]).cumprod(1)
    return powers if increasing else powers[:, ::-1]
