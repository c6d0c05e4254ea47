"""Views that change a tensor's shape, the order of its axes or their number."""

import math
from collections.abc import Sequence

from graph_builder.dims import Size, same
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.context import check
from graph_builder.frontends.torch.data_movement import moves, wrap_dim
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.complex.complex_var import AnyVar, ComplexVar
from graph_builder.numpy.manipulation.shapes import expanded, with_rank


@moves(aten.view.default, aten.reshape, aten._unsafe_view, aten._reshape_alias)
def reshape(x: Var, shape: Sequence[Size], _strides: object = None) -> Var:
    return x.reshape(tuple(shape))


@moves(aten.view_as, aten.reshape_as)
def reshape_as(x: Var, other: AnyVar) -> Var:
    return reshape(x, other.shape)


@moves(aten.flatten.using_ints, aten.ravel)
def flatten(x: Var, start: int = 0, end: int = -1) -> Var:
    start, stop = wrap_dim(x, start), wrap_dim(x, end) + 1
    return reshape(x, (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


@moves(aten.unflatten.int)
def unflatten(x: Var, dim: int, sizes: Sequence[Size]) -> Var:
    axis = wrap_dim(x, dim)
    sizes = [x.shape[axis] // -math.prod(sizes) if same(size, -1) else size for size in sizes]
    return reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


@moves(aten.unsqueeze)
def unsqueeze(x: Var, dim: int) -> Var:
    return op.Unsqueeze(x, axes=[dim % (x.ndim + 1)])


@moves(aten.squeeze)
def squeeze(x: Var, dims: int | Sequence[int] | None = None) -> Var:
    """An axis of a free size stays. Where that size is 1, torch would give another rank, and the run fails."""
    named = range(x.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    sizes = {wrap_dim(x, dim): x.shape[dim] for dim in named if x.ndim}
    axes = [axis for axis, size in sizes.items() if same(size, 1)]
    for axis in sizes.keys() - axes:
        check(sizes[axis] != 1, f"squeeze was captured to keep axis {axis}, so its size must not be 1")
    return op.Squeeze(x, axes=axes) if axes else x


@moves(aten.permute)
def permute(x: Var, dims: Sequence[int]) -> Var:
    return x.transpose(tuple(dim % x.ndim for dim in dims))


@moves(aten.transpose.int, aten.swapaxes, aten.swapdims)
def transpose(x: Var, first: int, second: int) -> Var:
    if x.ndim < 2:
        return x
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return x.transpose(tuple(order))


@moves(aten.t, aten.numpy_T)
def reverse_axes(x: Var) -> Var:
    return x.T


@moves(aten.mT)
def transpose_matrices(x: Var) -> Var:
    return transpose(x, -2, -1)


@converts(aten.mH, aten.matrix_H, aten.adjoint)
def adjoint(x: AnyVar) -> AnyVar:
    return x.map(transpose_matrices).conj() if isinstance(x, ComplexVar) else transpose_matrices(x)


@moves(aten.movedim, aten.moveaxis)
def movedim(x: Var, source: int | Sequence[int], destination: int | Sequence[int]) -> Var:
    return xp.moveaxis(x, source, destination) if x.ndim else x


@moves(aten.expand, aten.broadcast_to)
def expand(x: Var, shape: Sequence[Size], *, implicit: bool = False) -> Var:
    """Expand is given a 1 for each size that stays, so that its operand is a constant more often."""
    old = (*[1] * (len(shape) - x.ndim), *x.shape)
    shape = [own if same(size, -1) else size for own, size in zip(old, shape, strict=True)]
    if same(old, shape):
        return with_rank(x, len(shape))
    for own, size in zip(old, shape, strict=True):
        check((own == size) | (own == 1), "expand can only grow an axis of size 1")
    result = expanded(x, [1 if same(own, size) else size for own, size in zip(old, shape, strict=True)])
    return result if same(result.shape, shape) else result.with_shape(shape)


@moves(aten.expand_as)
def expand_as(x: Var, other: AnyVar) -> Var:
    return expand(x, other.shape)


@converts(aten.broadcast_tensors)
def broadcast_tensors(tensors: Sequence[AnyVar]) -> list[AnyVar]:
    return list(xp.broadcast_arrays(*tensors))


@moves(aten.meshgrid)
def meshgrid(tensors: Sequence[Var], *, indexing: str = "ij") -> list[Var]:
    return list(xp.meshgrid(*tensors, indexing=indexing))
