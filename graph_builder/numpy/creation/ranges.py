"""Numerical ranges, and grids of them."""

from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import Dim
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.arguments import check_device, flag, one_of, size_list
from graph_builder.numpy.common.promotion import as_var, common_dtype, contains_symbolic, promoted, select
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import AnyDType, Count, op, xp


@implements("arange")
def arange(
    like: Var, start: Any = 0, stop: Any = None, step: Any = 1, dtype: AnyDType = None, *, device: str | None = None
) -> Var:
    check_device(device)
    bounds = [*((0, start) if stop is None else (start, stop)), 1 if step is None else step]
    if all(isinstance(bound, (int, float, np.number)) for bound in bounds):
        return as_var(like, np.arange(*bounds, dtype=dtype))
    if common_dtype(bounds).kind != "f":
        return op.Range(*(as_var(like, bound, np.int64) for bound in bounds)).astype(dtype or np.int64)
    if all(isinstance(bound, (int, Dim)) or (isinstance(bound, float) and bound.is_integer()) for bound in bounds):
        whole = [as_var(like, bound, np.int64) for bound in bounds]
        return op.Range(*whole).astype(dtype or np.float64)  # an integer Range has an inferred size
    first, last, stride = (as_var(like, bound, np.float64) for bound in bounds)
    # A runtime's float Range adds the step repeatedly, and so accumulates rounding errors.
    counted = op.Range(as_var(like, 0), op.Ceil((last - first) / stride).astype(np.int64), 1)
    return (counted * stride + first).astype(dtype or np.float64)


@implements("linspace")
def linspace(
    like: Var,
    start: Any,
    stop: Any,
    num: Count = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: AnyDType = None,
    axis: int = 0,
    *,
    device: str | None = None,
) -> Var | tuple[Var, Var]:
    check_device(device)
    (num,) = size_list(like, [num])
    if isinstance(num, int) and num < 0:
        raise ShapeError(f"the number of samples cannot be negative: {num}.")
    if not flag(retstep) and not contains_symbolic([start, stop, num]):
        return as_var(like, np.linspace(start, stop, num, bool(flag(endpoint)), dtype=dtype, axis=axis))
    first, last, _ = promoted(like, [start, stop, 1.0])
    gaps = as_var(like, num - bool(flag(endpoint)), np.int64)
    step = (last - first) / xp.maximum(gaps, 1).astype(first.dtype)
    at = arange(like, num)[(..., *[None] * len(sizes(step)))]
    samples = at.astype(step.dtype) * step + first
    samples = xp.moveaxis(select(at == xp.maximum(gaps, 1), last, samples) if endpoint else samples, 0, axis)
    if dtype is not None:
        samples = (xp.floor(samples) if np.dtype(dtype).kind in "iu" else samples).astype(dtype)
    return (samples, select(gaps > 0, step, np.nan)) if retstep else samples


@implements("logspace")
def logspace(
    like: Var,
    start: Any,
    stop: Any,
    num: Count = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: AnyDType = None,
    axis: int = 0,
) -> Var:
    if isinstance(base, (list, tuple)) or getattr(base, "ndim", None):
        start, stop, base = xp.broadcast_arrays(*(as_var(like, each) for each in (start, stop, base)))
        base = xp.expand_dims(base, axis)
    return as_var(like, base ** as_var(like, linspace(like, start, stop, num, endpoint, axis=axis)), dtype)


@implements("geomspace")
def geomspace(
    like: Var, start: Any, stop: Any, num: Count = 50, endpoint: bool = True, dtype: AnyDType = None, axis: int = 0
) -> Var:
    first, last = as_var(like, start, np.float64), as_var(like, stop, np.float64)
    sign = xp.sign(first)
    samples = sign * logspace(like, xp.log10(first * sign), xp.log10(last * sign), num, endpoint)
    at = arange(like, num)[(..., *[None] * (samples.ndim - 1))]
    samples = select(at == 0, first, select(at == num - 1, last, samples) if endpoint else samples)  # exact at the ends
    return as_var(like, xp.moveaxis(samples, 0, axis), dtype)


@on_arrays("meshgrid")
def meshgrid(*xi: Var, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Var, ...]:
    one_of("the indexing of numpy.meshgrid", indexing, "xy", "ij")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    vectors = [
        xp.expand_dims(x.ravel(), [each for each in axes if each != axis]) for x, axis in zip(xi, axes, strict=True)
    ]
    return tuple(vectors if sparse else xp.broadcast_arrays(*vectors))


def slice_to_range(like: Var, span: slice) -> Var:
    """The numbers `start:stop:step`, as in `np.mgrid`: an imaginary step is a number of points."""
    start = 0 if span.start is None else span.start
    if isinstance(span.step, complex):
        return as_var(like, linspace(like, start, span.stop, int(abs(span.step))))
    return arange(like, start, span.stop, span.step)


def _grid(sparse: bool, like: Var, key: Any) -> Var | tuple[Var, ...]:
    if isinstance(key, slice):
        return slice_to_range(like, key)
    vectors = [slice_to_range(like, span) for span in key]
    grids = meshgrid(*(line.astype(common_dtype(vectors)) for line in vectors), sparse=sparse, indexing="ij")
    return grids if sparse else xp.stack(grids)


implements("mgrid")(partial(_grid, False))
implements("ogrid")(partial(_grid, True))
