"""Means and variances, and their forms that skip NaN."""

from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import at_least, differ
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, apply, dtype_of, sizes
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.numpy.common.arguments import axes_of, flag
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.promotion import as_var, inexact, select
from graph_builder.numpy.common.reductions import count_of, masked, reduce_axes, reduce_exactly, reduced_size
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import AnyDType, Axes, Number, Operand, xp
from graph_builder.ops.composite.elementary import Norm


@on_arrays("mean")
def mean(a: Var, axis: Axes = None, dtype: AnyDType = None, *, keepdims: bool = False, where: Operand = True) -> Var:
    x = inexact(a, dtype)
    if where is True and x.dtype.kind not in "biu" and (x.shape is None or at_least(reduced_size(x, axis), 1)):
        return reduce_axes("ReduceMean", x, axis, keepdims)
    wide = x.astype(np.float32) if x.dtype == np.float16 else x  # an empty mean is NaN, but ReduceMean gives 0
    count = as_var(x, count_of(x, axis, keepdims, where), wide.dtype if wide.dtype.kind == "f" else np.float64)
    return (reduce_exactly("ReduceSum", masked(wide, where, 0), axis, keepdims) / count).astype(x.dtype)


def _variance(
    is_std: bool,
    like: Var,
    a: Operand,
    axis: Axes = None,
    dtype: AnyDType = None,
    *,
    ddof: Number = 0,
    keepdims: bool = False,
    where: Operand = True,
    mean: Operand | None = None,
    correction: Number | None = None,
) -> Var:
    """`var` or `std`, computed in at least float32: float16 can hold neither a large count nor a sum of squares."""
    a, keepdims = as_var(like, a), bool(flag(keepdims))
    is_plain = isinstance(ddof, (int, float)) and ddof == 0
    if correction is not None and not is_plain:
        raise SignatureError("ddof and correction are the same thing. Give one of them.")
    dtype = np.dtype(dtype or inexact(a).dtype)
    x = a.astype(np.float32 if dtype == np.float16 else dtype)
    centered = x - (x.mean(axis, keepdims=True, where=where) if mean is None else as_var(x, mean).astype(x.dtype))
    squares = centered * centered
    if is_plain and correction is None:
        variance = squares.mean(axis, keepdims=keepdims, where=where)
    else:
        freedom = as_var(x, count_of(x, axis, keepdims, where)) - (ddof if correction is None else correction)
        variance = squares.sum(axis, keepdims=keepdims, where=where) / xp.maximum(freedom, 0).astype(x.dtype)
    return (Norm(variance) if is_std else variance).astype(dtype)


@on_arrays("average")
def average(
    a: Var, axis: Axes = None, weights: Var | None = None, returned: bool = False, *, keepdims: bool = False
) -> Var | tuple[Var, Var]:
    if weights is None:
        mean = a.mean(axis, keepdims=keepdims)
        total = as_var(a, count_of(a, axis), mean.dtype)
    else:
        dtype = np.result_type(inexact(a).dtype, dtype_of(weights))
        weights = aligned_weights(weights, a, axis).astype(dtype)
        total = weights.sum(axis, keepdims=keepdims)
        total = failing_unless((total != 0).all(), total, "average needs weights whose sum is not zero")
        mean = (a.astype(dtype) * weights).sum(axis, keepdims=keepdims) / total
    return (mean, xp.broadcast_to(total, mean.shape)) if returned else mean


def aligned_weights(weights: Var, a: Var, axis: Axes) -> Var:
    """Weights have the shape of `a`, or the sizes of the axes that are averaged."""
    axes = list(range(len(sizes(a)))) if len(sizes(weights)) == a.ndim else [] if axis is None else axes_of(a, axis)
    if len(axes) != weights.ndim or any(differ(a.shape[index], size) for index, size in zip(axes, weights.shape)):  # noqa: B905
        raise ShapeError(f"weights of shape {list(weights.shape)} do not fit {list(a.shape)} with axis={axis}.")
    weights = require_equal(weights, weights.shape, [a.shape[index] for index in axes], "the weights must fit")
    return xp.expand_dims(weights.transpose(np.argsort(axes)), [index for index in range(a.ndim) if index not in axes])


def _skipping_nan(name: str, like: Var, a: Operand, *args: object, where: Operand = True, **kwargs: object) -> Any:
    x = as_var(like, a)
    if dtype_of(x).kind == "f":
        where = x == x if where is True else (x == x) & where
    return apply(like, name, (x, *args), {**kwargs, "where": where})


def _nan_variance(name: str, like: Var, a: Operand, *args: object, **kwargs: Any) -> Var:
    """With no more values than `ddof`, `var` divides by 0, and `nanvar` gives NaN."""
    x, ddof = as_var(like, a), kwargs.get("correction", kwargs.get("ddof"))
    found: Var = _skipping_nan(name, like, x, *args, **kwargs)
    if ddof is None or x.dtype.kind != "f":
        return found
    along = {key: kwargs[key] for key in ("axis", "keepdims", "where") if key in kwargs}
    return select((x == x).sum(*args[:1], **along) > ddof, found, np.nan)


implements("var")(partial(_variance, False))
implements("std")(partial(_variance, True))
implements("nanmean")(partial(_skipping_nan, "mean"))
implements("nanvar")(partial(_nan_variance, "var"))
implements("nanstd")(partial(_nan_variance, "std"))
