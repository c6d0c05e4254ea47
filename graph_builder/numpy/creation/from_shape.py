"""NumPy's functions that make arrays. They reach a builder through `like=`, or through the Var that they imitate."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import Dim
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, dtype_of, sizes
from graph_builder.errors import ShapeError, warn
from graph_builder.numpy.common.arguments import size_list
from graph_builder.numpy.common.promotion import common_dtype, holds_unknowns, lift, promoted, select
from graph_builder.numpy.common.registration import flag
from graph_builder.numpy.common.static_types import AnyDType, Count, Counts, Operand, op, xp
from graph_builder.numpy.manipulation.shapes import broadcast_to, with_rank

# A model has no memory layout, so `order` changes nothing here. The one way to see it, ravel(order="K"), is refused.


def _check_device(device: str | None) -> None:
    if device not in (None, "cpu"):
        warn(f"device={device!r} is ignored: the runtime decides where a model runs.")


@implements("array")
def array(
    like: Var,
    object: Operand,
    dtype: AnyDType = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Var:
    x = lift(like, object, dtype)
    return with_rank(x, ndmin) if ndmin else x


@implements("asarray", "asanyarray")
def asarray(
    like: Var,
    a: Operand,
    dtype: AnyDType = None,
    order: str | None = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
) -> Var:
    _check_device(device)
    return lift(like, a, dtype)


@implements("ascontiguousarray", "asfortranarray")
def ascontiguousarray(like: Var, a: Operand, dtype: AnyDType = None) -> Var:
    x = lift(like, a, dtype)
    return x[None] if x.shape == () else x


@implements("asarray_chkfinite")
def asarray_chkfinite(like: Var, a: Operand, dtype: AnyDType = None, order: str | None = None) -> Var:
    x = lift(like, a, dtype)
    return failing_unless(xp.isfinite(x).all(), x, "asarray_chkfinite needs finite values")


@implements("require")
def require(like: Var, a: Operand, dtype: AnyDType = None, requirements: Any = None) -> Var:
    return lift(like, a, dtype)


@implements("astype")
def astype(like: Var, x: Operand, dtype: AnyDType, *, copy: bool = True, device: str | None = None) -> Var:
    return asarray(like, x, dtype, device=device)


@implements("copy")
def copy(like: Var, a: Operand, order: str | None = "K", subok: bool = False) -> Var:
    return lift(like, a)


@implements("fromiter")
def fromiter(like: Var, iter: Iterable[Any], dtype: AnyDType, count: int = -1) -> Var:
    items = list(iter) if count < 0 else [item for _, item in zip(range(count), iter, strict=False)]
    if len(items) < count:
        raise ShapeError(f"there are {len(items)} items, not {count}.")
    return lift(like, items, dtype)


@implements("arange")
def arange(
    like: Var, start: Any = 0, stop: Any = None, step: Any = 1, dtype: AnyDType = None, *, device: str | None = None
) -> Var:
    _check_device(device)
    bounds = [*((0, start) if stop is None else (start, stop)), 1 if step is None else step]
    if all(isinstance(bound, (int, float, np.number)) for bound in bounds):
        return lift(like, np.arange(*bounds, dtype=dtype))
    if common_dtype(bounds).kind != "f":
        return op.Range(*(lift(like, bound, np.int64) for bound in bounds)).astype(dtype or np.int64)
    if all(isinstance(bound, (int, Dim)) or (isinstance(bound, float) and bound.is_integer()) for bound in bounds):
        whole = [lift(like, bound, np.int64) for bound in bounds]
        return op.Range(*whole).astype(dtype or np.float64)  # whose size is known
    first, last, stride = (lift(like, bound, np.float64) for bound in bounds)
    # A runtime's Range adds the step again and again, and so drifts.
    counted = op.Range(lift(like, 0), op.Ceil((last - first) / stride).astype(np.int64), 1)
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
    _check_device(device)
    (num,) = size_list(like, [num])
    if isinstance(num, int) and num < 0:
        raise ShapeError(f"the number of samples cannot be negative: {num}.")
    if not flag(retstep) and not holds_unknowns([start, stop, num]):
        return lift(like, np.linspace(start, stop, num, bool(flag(endpoint)), dtype=dtype, axis=axis))
    first, last, _ = promoted(like, [start, stop, 1.0])
    gaps = lift(like, num - bool(flag(endpoint)), np.int64)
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
        start, stop, base = xp.broadcast_arrays(*(lift(like, each) for each in (start, stop, base)))
        base = xp.expand_dims(base, axis)
    return lift(like, base ** lift(like, linspace(like, start, stop, num, endpoint, axis=axis)), dtype)


@implements("geomspace")
def geomspace(
    like: Var, start: Any, stop: Any, num: Count = 50, endpoint: bool = True, dtype: AnyDType = None, axis: int = 0
) -> Var:
    first, last = lift(like, start, np.float64), lift(like, stop, np.float64)
    sign = xp.sign(first)
    samples = sign * logspace(like, xp.log10(first * sign), xp.log10(last * sign), num, endpoint)
    at = arange(like, num)[(..., *[None] * (samples.ndim - 1))]
    samples = select(at == 0, first, select(at == num - 1, last, samples) if endpoint else samples)  # exact at the ends
    return lift(like, xp.moveaxis(samples, 0, axis), dtype)


@implements("full")
def full(
    like: Var,
    shape: Counts,
    fill_value: Operand,
    dtype: AnyDType = None,
    order: str = "C",
    *,
    device: str | None = None,
) -> Var:
    _check_device(device)
    return broadcast_to(like, lift(like, fill_value, dtype), shape)


@implements("full_like")
def full_like(
    like: Var,
    a: Operand,
    fill_value: Operand,
    dtype: AnyDType = None,
    order: str = "K",
    subok: bool = True,
    shape: Counts | None = None,
    *,
    device: str | None = None,
) -> Var:
    _check_device(device)
    x = lift(like, a)
    fill = lift(like, fill_value, dtype or dtype_of(x))
    if shape is not None or (x.shape is not None and (fill.ndim or all(isinstance(size, int) for size in x.shape))):
        return broadcast_to(like, fill, x.shape if shape is None else shape)
    return op.Expand(fill, op.Shape(x))


def _filled(
    fill: int, like: Var, shape: Counts, dtype: AnyDType = None, order: str = "C", *, device: str | None = None
) -> Var:
    return full(like, shape, fill, dtype or np.float64, device=device)


def _filled_like(
    fill: int,
    like: Var,
    a: Operand,
    dtype: AnyDType = None,
    order: str = "K",
    subok: bool = True,
    shape: Counts | None = None,
    *,
    device: str | None = None,
) -> Var:
    is_text = np.dtype(dtype or dtype_of(lift(like, a))).kind in "OU"
    return full_like(like, a, "1" * fill if is_text else fill, dtype, shape=shape, device=device)


for _name, _fill in (("zeros", 0), ("ones", 1), ("empty", 0)):
    implements(_name)(partial(_filled, _fill))
    implements(f"{_name}_like")(partial(_filled_like, _fill))


def _columns_and_rows(like: Var, rows: Any, columns: Any, k: Count) -> tuple[Var, Var]:
    """Two lines that are equal on the diagonal `k`. Comparing them needs no matrix of integers."""
    row = arange(like, rows)[:, None]
    return arange(like, rows if columns is None else columns), row if isinstance(k, int) and k == 0 else row + k


@implements("eye")
def eye(
    like: Var,
    N: Count,  # noqa: N803
    M: Count | None = None,  # noqa: N803
    k: Count = 0,
    dtype: AnyDType = float,
    order: str = "C",
    *,
    device: str | None = None,
) -> Var:
    _check_device(device)
    return xp.equal(*_columns_and_rows(like, N, M, k)).astype(dtype or float)


@implements("identity")
def identity(like: Var, n: Count, dtype: AnyDType = None) -> Var:
    return eye(like, n, dtype=dtype)


@implements("tri")
def tri(like: Var, N: Count, M: Count | None = None, k: Count = 0, dtype: AnyDType = float) -> Var:  # noqa: N803
    return xp.less_equal(*_columns_and_rows(like, N, M, k)).astype(dtype)
