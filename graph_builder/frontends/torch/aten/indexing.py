"""Reading and writing the elements that tensors of indices or masks select."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

import numpy as np

from graph_builder.dims import Size, known_in, same
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aten.views import expand
from graph_builder.frontends.torch.data_movement import moves, wrap_dim
from graph_builder.frontends.torch.registry import aten
from graph_builder.numpy.common.lookup_tables import lookup
from graph_builder.numpy.common.producers import operands, producer
from graph_builder.numpy.manipulation.shapes import with_rank


def _key(indices: Sequence[Var | None]) -> tuple[Var | slice, ...]:
    """NumPy's index of the same meaning. To torch, a tensor of uint8 is a mask."""
    return tuple(slice(None) if at is None else at.astype(bool) if at.dtype == np.uint8 else at for at in indices)


@moves(aten.index.Tensor, aten.index.Tensor_hacked_twin, aten._unsafe_index)
def index(x: Var, indices: Sequence[Var | None]) -> Var:
    key = _key(indices)
    arrays = {axis: at for axis, at in enumerate(key) if isinstance(at, Var)}
    is_adjacent = max(arrays) - min(arrays) + 1 == len(arrays)
    factors = _outer_factors(list(arrays.values())) if is_adjacent and len(arrays) > 1 else None
    if factors is None:
        return x[key]
    axis = min(arrays)
    for at in factors:
        x, axis = op.Gather(x, at, axis=axis), axis + at.ndim
    return x


def _outer_factors(arrays: list[Var]) -> list[Var] | None:
    """Each index without the others' axes, if they vary along axes of their own and in order, as those of `np.ix_`.

    One Gather for each is then much faster than a GatherND of all their combinations.
    """
    if any(at.dtype.kind != "i" for at in arrays):
        return None
    rank = max(at.ndim for at in arrays)
    arrays, cuts = [with_rank(at, rank) for at in arrays], [0]
    for at in arrays:
        varying = [axis for axis, size in enumerate(at.shape) if not same(size, 1)]
        if varying and varying[0] < cuts[-1]:
            return None
        cuts.append(varying[-1] + 1 if varying else cuts[-1])
    spans = pairwise([*cuts[:-1], rank])
    return [
        xp.squeeze(at, (*range(start), *range(stop, rank))).astype(np.int64)
        for at, (start, stop) in zip(arrays, spans, strict=True)
    ]


@moves(aten.index_put, aten._unsafe_index_put, aten._index_put_impl, source=2)
def index_put(x: Var, indices: Sequence[Var | None], values: Var, accumulate: bool, _unsafe: bool = False) -> Var:
    places = x.at[_key(indices)]
    result: Var = places.add(values) if accumulate else places.set(values)
    return result


@moves(aten.index_select)
def index_select(x: Var, dim: int, index: Var) -> Var:
    return op.Gather(x, with_rank(index, 1), axis=wrap_dim(x, dim)) if x.ndim else lookup(x[None], index.reshape(()))


def put_slices(x: Var, dim: int, index: Var, source: Var, accumulate: bool = False) -> Var:
    """`index_put` along one axis, which a tensor without axes has too."""
    indices = [*[None] * wrap_dim(x, dim), with_rank(index, 1).astype(np.int64)]
    return index_put(with_rank(x, 1), indices, source, accumulate).reshape(x.shape)


moves(aten.index_copy, aten.index_fill, source=3)(lambda x, dim, index, source: put_slices(x, dim, index, source))


@moves(aten.take)
def take(x: Var, index: Var) -> Var:
    return lookup(x.ravel(), index)


@moves(aten.put, source=2)
def put(x: Var, index: Var, source: Var, accumulate: bool) -> Var:
    return put_slices(x.ravel(), 0, index.ravel(), source.ravel(), accumulate).reshape(x.shape)


@moves(aten.gather)
def gather(x: Var, dim: int, index: Var, *, sparse_grad: bool = False) -> Var:
    if known_in(0, index.shape):  # torch then asks nothing of its shape
        return xp.zeros_like(x, shape=index.shape)
    return op.GatherElements(with_rank(x, 1), with_rank(index, 1), axis=wrap_dim(x, dim)).reshape(index.shape)


@moves(aten.take_along_dim)
def take_along_dim(x: Var, index: Var, dim: int | None) -> Var:
    return take(x, index.ravel()) if dim is None or x.ndim == 0 else xp.take_along_axis(x, index, dim)


@moves(aten.masked_select)
def masked_select(x: Var, mask: Var) -> Var:
    x, mask = xp.broadcast_arrays(with_rank(x, 1), mask)
    return x[mask]


@moves(aten.masked_scatter, source=2)
def masked_scatter(x: Var, mask: Var, source: Var) -> Var:
    """Whole rows are copied where the mask is the same along them, as it is for an image's place among tokens."""
    shape: Sequence[Size] = np.broadcast_arrays(x, mask)[0].shape
    mask = with_rank(operands(mask, node)[0] if (node := producer(mask, "Expand")) else mask, len(shape))
    depth = max((axis + 1 for axis, size in enumerate(mask.shape) if not same(size, 1)), default=0)
    rows = xp.flatnonzero(expand(mask.reshape(mask.shape[:depth]), shape[:depth]))
    width = math.prod(shape[depth:])
    values = source.ravel()[: rows.size * width].reshape(rows.size, width)
    return put_slices(expand(x, shape).reshape(math.prod(shape[:depth]), width), 0, rows, values).reshape(shape)


@moves(aten.combinations)
def combinations(x: Var, length: int, with_replacement: bool) -> Var:
    if length == 0:
        return x[:0]
    grids = list(xp.meshgrid(*[xp.arange(x.size, like=x)] * length, sparse=True, indexing="ij"))
    ascends = (a <= b if with_replacement else a < b for a, b in pairwise(grids))
    count = math.prod(x.size + (i if with_replacement else -i) for i in range(length)) // math.factorial(length)
    return x[xp.argwhere(reduce(op.And, ascends, xp.ones_like(grids[0], bool))).with_shape((count, length))]
