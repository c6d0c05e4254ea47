"""Scatters along one axis, and those that combine the values that meet in one place."""

from typing import Any

import numpy as np

from graph_builder.dims import known_in, same
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.torch.aten.indexing import put_slices
from graph_builder.frontends.torch.aten.views import expand
from graph_builder.frontends.torch.data_movement import moves, wrap_dim
from graph_builder.frontends.torch.promotion import Scalar, cast, in_float32
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.common.arguments import along, shape_with
from graph_builder.numpy.complex.complex_var import AnyVar, ComplexVar, by_parts
from graph_builder.numpy.indexing.scatter import scattered_elements
from graph_builder.numpy.manipulation.shapes import with_rank

_UFUNCS = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}
_ALIASES = {"add": "sum", "multiply": "prod", "max": "amax", "min": "amin"}


def _scattered(x: Var, dim: int, index: Var, source: Var, ufunc: str = "") -> Var:
    """torch reads as much of `source` as the index covers, and asks nothing of the shape of an empty index."""
    if known_in(0, index.shape):
        return x
    index = with_rank(index, 1)
    if source.ndim == 0:
        source = expand(source, index.shape)
    elif not same(source.shape, index.shape):
        source = source[tuple(map(slice, index.shape))].with_shape(index.shape)
    return scattered_elements(with_rank(x, 1), wrap_dim(x, dim), index, source, ufunc).reshape(x.shape)


@moves(aten.scatter.src, aten.scatter.value, source=3)
def scatter(x: Var, dim: int, index: Var, source: Var) -> Var:
    return _scattered(x, dim, index, source)


def _neutral(ufunc: str, x: Var) -> Var:
    if ufunc in ("add", "multiply"):
        value: Any = ufunc == "multiply"
    elif x.dtype.kind in "iu":
        value = np.iinfo(x.dtype).max if ufunc == "minimum" else np.iinfo(x.dtype).min
    else:
        value = ufunc == "minimum" if x.dtype == bool else np.inf if ufunc == "minimum" else -np.inf
    result: Var = cast(value, x.dtype)
    return result


@converts(aten.scatter_reduce, aten.scatter.reduce, aten.scatter.value_reduce, aten.scatter_add)
@in_float32
def scatter_reduce(
    x: AnyVar, dim: int, index: Var, source: Any, reduce: str = "sum", *, include_self: bool = True
) -> AnyVar:
    reduce = _ALIASES.get(reduce, reduce)
    ufunc = _UFUNCS[reduce]
    if isinstance(x, ComplexVar) and ufunc != "add":
        raise UnsupportedError("a scatter can only add complex numbers.")

    def reduced(x: Var, source: Var) -> Var:
        start = x if include_self else _scattered(x, dim, index, _neutral(ufunc, x))
        result = _scattered(start, dim, index, source, ufunc)
        if reduce != "mean":
            return result
        counts = _scattered(xp.full_like(x, include_self, np.int64), dim, index, cast(1, np.int64), "add")
        counts = op.Max(counts, 1).astype(x.dtype)
        return result / counts if x.dtype.kind == "f" else result // counts

    return by_parts(reduced, x, cast(source, x.dtype))


@converts(aten.index_add)
@in_float32
def index_add(x: AnyVar, dim: int, index: Var, source: AnyVar, *, alpha: Scalar) -> AnyVar:
    terms = source if isinstance(alpha, int) and alpha == 1 else source * cast(alpha, x.dtype)
    return by_parts(lambda part, new: put_slices(part, dim, index, new, accumulate=True), x, terms)


@converts(aten.index_reduce)
def index_reduce(x: AnyVar, dim: int, index: Var, source: AnyVar, reduce: str, *, include_self: bool) -> AnyVar:
    column = index.reshape(index.size, *[1] * (source.ndim - wrap_dim(x, dim) - 1))
    return scatter_reduce(x, dim, expand(column, source.shape or (1,)), source, reduce, include_self=include_self)


@converts(aten.segment_reduce)
@in_float32
def segment_reduce(
    x: Var, reduce: str, *, lengths: Var | None, offsets: Var | None, axis: int, unsafe: bool, initial: Scalar | None
) -> Var:
    """Each element is scattered to its segment. Two more take what lies before the first and after the last."""
    axis, ufunc = wrap_dim(x, axis), _UFUNCS[_ALIASES.get(reduce, reduce)]
    if offsets is None:
        offsets = xp.cumulative_sum(lengths, axis=-1, include_initial=True)
    offsets, trailing = offsets.astype(np.int64), (..., *[None] * (x.ndim - axis - 1))
    marks = xp.zeros_like(offsets, shape=(*x.shape[:axis], x.shape[axis] + 1))
    segments = _scattered(marks, axis, offsets, cast(1, np.int64), "add").cumsum(-1)[..., :-1]
    start = _neutral(ufunc, x) if initial is None else cast(initial, x.dtype)
    totals = expand(start, shape_with(x, axis, offsets.shape[-1] + 1))
    totals = _scattered(totals, axis, expand(segments[trailing], x.shape), x, ufunc)[along(axis, slice(1, -1))]
    if reduce != "mean":
        return totals
    counts = xp.diff(offsets)[trailing]
    return totals / (counts if initial is None else op.Max(counts, 1)).astype(x.dtype)
