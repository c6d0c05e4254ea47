"""Calls whose results have a size that the data decides."""

from collections.abc import Sequence

import numpy as np

from graph_builder.dims import Size
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.context import check, result_count
from graph_builder.frontends.torch.data_movement import moves
from graph_builder.frontends.torch.promotion import cast, in_float32
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.common.arguments import shape_with
from graph_builder.numpy.complex.complex_var import AnyVar
from graph_builder.numpy.manipulation.shapes import with_rank
from graph_builder.types import Array

_OMITTED = np.zeros(0, np.int64)  # what torch gives for a result that was not asked for


@converts(aten.nonzero, aten.argwhere)
def nonzero(x: AnyVar) -> Var:
    return xp.argwhere(cast(x, bool))


@converts(aten.nonzero_numpy, aten.where.default)
def nonzero_by_axis(x: AnyVar) -> list[Var]:
    return list(with_rank(cast(x, bool), 1).nonzero())


@converts(aten.nonzero_static)
def nonzero_static(x: AnyVar, *, size: Size, fill_value: int) -> Var:
    filler = xp.full((size, x.ndim), fill_value, np.int64, like=(found := nonzero(x)))
    return op.Concat(found, filler, axis=0)[:size].with_shape((size, x.ndim))


@converts(aten._unique, aten._unique2)
@in_float32
def unique(x: Var, _sorted: bool, has_inverse: bool, has_counts: bool = False) -> Sequence[Var | Array]:
    values, _, inverse, counts = xp.unique_all(x)
    return [values, inverse if has_inverse else _OMITTED, counts if has_counts else _OMITTED][: result_count()]


@converts(aten.unique_dim)
@in_float32
def unique_dim(x: Var, dim: int, _sorted: bool, _inverse: bool, _counts: bool) -> list[Var]:
    return list(xp.unique(x, return_inverse=True, return_counts=True, axis=dim, equal_nan=False))


@converts(aten.unique_dim_consecutive)
@in_float32
def unique_dim_consecutive(x: Var, dim: int, _inverse: bool = True, _counts: bool = True) -> list[Var]:
    slices, length = xp.moveaxis(x, dim, 0), x.shape[dim]
    differs = (slices[1:] != slices[:-1]).any(tuple(range(1, x.ndim)))
    is_first = op.Concat(np.ones(1, bool), differs, axis=0)[:length].with_shape([length])
    starts = xp.flatnonzero(is_first)
    counts = op.Concat(starts, [length], axis=0)[1:].with_shape(starts.shape) - starts
    return [x.take(starts, dim), is_first.cumsum() - 1, counts]


@converts(aten.unique_consecutive)
def unique_consecutive(x: Var, has_inverse: bool, has_counts: bool, dim: int | None) -> Sequence[Var | Array]:
    if dim is not None and x.ndim:
        return unique_dim_consecutive(x, dim)
    values, inverse, counts = unique_dim_consecutive(x.ravel(), 0)
    return [values, inverse.reshape(x.shape) if has_inverse else _OMITTED, counts if has_counts else _OMITTED]


@moves(aten.repeat_interleave.self_int, aten.repeat_interleave.self_Tensor)
def repeat_interleave(x: Var, repeats: Size | Var, dim: int | None, *, output_size: Size | None) -> Var:
    axis = None if x.ndim == 0 else dim
    result = xp.repeat(x, repeats, axis)
    if output_size is None:
        return result
    check(result.shape[axis or 0] == output_size, "the repeats of repeat_interleave must add up to output_size")
    return result.with_shape(shape_with(result, (axis or 0) % result.ndim, output_size))


@converts(aten.repeat_interleave.Tensor)
def repeated_indices(repeats: Var, *, output_size: Size | None) -> Var:
    return repeat_interleave(xp.arange(repeats.size, like=repeats), repeats, 0, output_size=output_size)
