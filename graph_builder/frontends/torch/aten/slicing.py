"""Slices, windows and diagonals, and the tensors that result from writing into them."""

from functools import reduce

from graph_builder.dims import Size, at_least, same
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.context import check
from graph_builder.frontends.torch.data_movement import moves, wrap_dim
from graph_builder.frontends.torch.promotion import cast
from graph_builder.frontends.torch.registry import aten
from graph_builder.numpy.common.arguments import along
from graph_builder.numpy.common.static_types import Count
from graph_builder.numpy.indexing.segments import take_from_segments
from graph_builder.numpy.indexing.stride_tricks import sliding_window_view
from graph_builder.numpy.manipulation.shapes import END


def _span(size: Size, start: Count | None, end: Count | None, step: Count) -> slice:
    """torch writes an open end as the largest int64."""
    is_open = end is None or same(end, END) or (not isinstance(end, Var) and at_least(end, size))
    return slice(start, None if is_open else end, step)


@moves(aten.slice.Tensor)
def slice_along(x: Var, dim: int, start: Count | None, end: Count | None, step: Count = 1) -> Var:
    return x[along(wrap_dim(x, dim), _span(x.shape[dim], start, end, step))]


@moves(aten.slice_scatter, source=1)
def slice_scatter(x: Var, source: Var, dim: int, start: Count | None, end: Count | None, step: Count) -> Var:
    result: Var = x.at[along(wrap_dim(x, dim), _span(x.shape[dim], start, end, step))].set(source)
    return result


@moves(aten.narrow.default)
def narrow(x: Var, dim: int, start: Size, length: Size) -> Var:
    start = start + x.shape[dim] * (start < 0)
    check((start >= 0) & (length >= 0) & (start + length <= x.shape[dim]), "narrow must stay within its axis")
    return slice_along(x, dim, start, start + length)


@moves(aten.select.int)
def select(x: Var, dim: int, index: Count) -> Var:
    result: Var = take_from_segments(x, along(wrap_dim(x, dim), index))
    return result


@moves(aten.select_scatter, source=1)
def select_scatter(x: Var, source: Var, dim: int, index: Count) -> Var:
    result: Var = x.at[along(wrap_dim(x, dim), index)].set(source)
    return result


@moves(aten.unfold)
def unfold(x: Var, dim: int, size: int, step: int) -> Var:
    if x.ndim == 0:
        return x[None][:size]
    return sliding_window_view(x, size, dim)[along(wrap_dim(x, dim), slice(None, None, step))]


@moves(aten.diagonal.default)
def diagonal(x: Var, offset: int, first: int, second: int) -> Var:
    return xp.diagonal(x, offset, first, second)


@moves(aten.diagonal_scatter, source=1)
def diagonal_scatter(x: Var, source: Var, offset: int, first: int, second: int) -> Var:
    matrices, steps = xp.moveaxis(x, (first, second), (-2, -1)), xp.arange(source.shape[-1], like=x)
    written = matrices.at[..., steps + max(-offset, 0), steps + max(offset, 0)].set(source)
    return xp.moveaxis(written, (-2, -1), (first, second))


@moves(aten.fill_diagonal_, source=1)
def fill_diagonal(x: Var, value: Var, wrap: bool) -> Var:
    """With `wrap`, the diagonal of a tall matrix starts again after each row that it skips."""
    first, *others = xp.meshgrid(*(xp.arange(size, like=x) for size in x.shape), sparse=True, indexing="ij")
    first = first % (x.shape[1] + 1) if wrap else first
    return op.Where(reduce(op.And, (first == each for each in others)), value, x)


@moves(aten.diag_embed)
def diag_embed(x: Var, offset: int, first: int = -2, second: int = -1) -> Var:
    if offset:
        x = xp.pad(x, [*[(0, 0)] * (x.ndim - 1), (max(offset, 0), max(-offset, 0))])
    matrices = op.Where(xp.eye(x.shape[-1], k=offset, dtype=bool, like=x), x[..., None, :], cast(0, x.dtype))
    return xp.moveaxis(matrices, (-2, -1), (first, second))


@moves(aten.diagflat)
def diagflat(x: Var, offset: int) -> Var:
    return diag_embed(x.ravel(), offset)


@moves(aten.diag)
def diag(x: Var, offset: int) -> Var:
    return diag_embed(x, offset) if x.ndim == 1 else diagonal(x, offset, 0, 1)


moves(aten.tril)(lambda x, diagonal: xp.tril(x, diagonal))
moves(aten.triu)(lambda x, diagonal: xp.triu(x, diagonal))
