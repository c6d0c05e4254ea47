"""Joining and splitting tensors, and flipping, rolling and tiling them."""

from collections.abc import Sequence

from graph_builder.dims import Dim, Size, same
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.torch.aten.slicing import select
from graph_builder.frontends.torch.aten.views import unsqueeze
from graph_builder.frontends.torch.context import check, result_count
from graph_builder.frontends.torch.data_movement import moves, wrap_dim
from graph_builder.frontends.torch.registry import aten
from graph_builder.numpy.common.static_types import Counts
from graph_builder.numpy.manipulation.shapes import with_rank


@moves(aten.cat, aten.concat, aten.concatenate)
def cat(tensors: Sequence[Var], dim: int) -> Var:
    """torch skips an empty vector, whatever the shape of the others."""
    parts = [x for x in tensors if not same(x.shape, (0,)) and not same(x.shape[dim], 0)]
    if len(parts) < 2:
        return parts[0] if parts else max(tensors, key=lambda x: x.ndim)
    return op.Concat(*parts, axis=wrap_dim(parts[0], dim))


@moves(aten.stack)
def stack(tensors: Sequence[Var], dim: int) -> Var:
    return cat([unsqueeze(x, dim) for x in tensors], dim)


@moves(aten.split_with_sizes, aten.unsafe_split_with_sizes, aten.split.sizes, aten.split.default)
def split_with_sizes(x: Var, sizes: Sequence[Size], dim: int) -> list[Var]:
    if len(sizes) > 1:
        return list(op.Split(x, split=list(sizes), axis=wrap_dim(x, dim)))
    check(sum(sizes) == x.shape[dim], "the sizes of a split must add up to that of its axis")
    return [x] * len(sizes)


@moves(aten.split.Tensor, aten.unsafe_split)
def split(x: Var, size: Size, dim: int) -> list[Var]:
    count = result_count()
    last = x.shape[dim] - size * (count - 1)
    check((size == 0) | ((last <= size) & (last >= int(count > 1))), f"the split was captured for {count} parts")
    return split_with_sizes(x, [*[size] * (count - 1), last], dim)


@moves(aten.chunk, aten.unsafe_chunk)
def chunk(x: Var, chunks: int, dim: int) -> list[Var]:
    return split(x, (x.shape[dim] + chunks - 1) // chunks, dim)


@moves(aten.tensor_split)
def tensor_split(x: Var, cuts: Counts, dim: int) -> list[Var]:
    if isinstance(cuts, Dim) or (isinstance(cuts, Var) and cuts.ndim == 0):
        check(cuts == result_count(), f"the split was captured for {result_count()} parts")
        cuts = result_count()
    return list(xp.array_split(x, cuts, dim))


@moves(aten.unbind.int)
def unbind(x: Var, dim: int) -> list[Var]:
    if isinstance(x.shape[dim], Dim):
        raise UnsupportedError("the number of its results would depend on a free size.")
    return [select(x, dim, index) for index in range(x.shape[dim])]


@moves(aten.flip)
def flip(x: Var, dims: Sequence[int]) -> Var:
    return xp.flip(x, dims) if x.ndim else x


@moves(aten.roll)
def roll(x: Var, shifts: Sequence[Size], dims: Sequence[int]) -> Var:
    return xp.roll(x, shifts, dims or None) if x.ndim else x


@moves(aten.repeat, aten.tile)
def repeat(x: Var, repeats: Sequence[Size]) -> Var:
    return with_rank(x, len(repeats)) if all(same(count, 1) for count in repeats) else xp.tile(x, repeats)
