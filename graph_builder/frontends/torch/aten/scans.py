"""Cumulative sums, products and extrema, and differences."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import at_least
from graph_builder.dsl.typed_namespaces import xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aten.reductions import Dims, along_axis, terms
from graph_builder.frontends.torch.context import result_dtype
from graph_builder.frontends.torch.promotion import cast, in_float32, op_math, widened
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.complex.complex_var import AnyVar
from graph_builder.numpy.mathematics.sums import prefix_scan
from graph_builder.ops.composite.matrices import for_batch, indices

_LONGEST_IN_FLOAT32 = 1024


@converts(aten.cumsum)
def cumsum(x: AnyVar, dim: int) -> Any:
    """torch keeps the running total in float64. A long one would drift away from it in float32."""
    drifts = x.dtype.kind in "fc" and x.ndim and not at_least(_LONGEST_IN_FLOAT32, x.shape[dim])
    return along_axis(xp.cumsum, cast(terms(x), np.float64) if drifts else terms(x), dim)


@converts(aten.cumprod)
def cumprod(x: AnyVar, dim: int) -> Any:
    return along_axis(xp.cumprod, terms(x), dim)


@converts(aten.logcumsumexp, aten._logcumsumexp)
def logcumsumexp(x: Var, dim: int) -> Any:
    return along_axis(partial(prefix_scan, xp.logaddexp), widened(x), dim)


def _running_extreme(extreme: Callable[[Var, Var], Var], x: Var, dim: int) -> Any:
    """The index is that of the latest element that equals the extreme, or is NaN."""

    def scan(x: Var, axis: int) -> tuple[Var, Var]:
        values = prefix_scan(extreme, x, axis)
        places = for_batch(indices(x, x.shape[axis]), x.ndim - axis - 1)
        return values, prefix_scan(xp.maximum, xp.where((x == values) | (x != x), places, 0), axis)

    return along_axis(scan, widened(x), dim)


converts(aten.cummax)(partial(_running_extreme, xp.maximum))
converts(aten.cummin)(partial(_running_extreme, xp.minimum))


@converts(aten.diff)
@in_float32
def diff(x: AnyVar, n: int, dim: int, prepend: AnyVar | None, append: AnyVar | None) -> AnyVar:
    parts = [part for part in (prepend, x, append) if part is not None]
    return xp.diff(xp.concatenate(parts, dim), n, dim) if n else x


@converts(aten.gradient)
def gradient(x: AnyVar, *, spacing: Any = None, dim: Dims, edge_order: int) -> Any:
    steps = [] if spacing is None else spacing if isinstance(spacing, list) else [spacing]
    return xp.gradient(cast(x, op_math(result_dtype())), *widened(steps), axis=dim, edge_order=edge_order)
