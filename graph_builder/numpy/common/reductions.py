"""NumPy's functions that reduce along axes: sums, means, extremes and their places."""

import math
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import Dim, Size, at_least, same
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.numpy_dispatch import FUNCTIONS
from graph_builder.dsl.var import Var, dtype_of, emitter_of, sizes
from graph_builder.emit.opsets.versions import FIRST_LOWERED
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.numpy.common.arguments import axes_of, axis_of
from graph_builder.numpy.common.assertions import require_broadcasts_to
from graph_builder.numpy.common.integer_reductions import exact_max, exact_min, exact_product, exact_sum
from graph_builder.numpy.common.promotion import (
    accumulator,
    compute,
    fits_int32,
    inexact,
    lift,
    orderable,
    restored,
    select,
)
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import AnyDType, Axes, Operand, op, xp
from graph_builder.ops.axes import check_broadcasts_into

_EXACT = {"ReduceSum": exact_sum, "ReduceProd": exact_product, "ReduceMax": exact_max, "ReduceMin": exact_min}


def _axes(x: Var, axis: Axes) -> list[int]:
    """NumPy lets a scalar be reduced along the axis 0 or -1."""
    return [] if x.shape == () and isinstance(axis, int) and axis in (0, -1) else axes_of(x, axis)


def _reduce(op_type: str, x: Var, axis: Axes, keepdims: bool) -> Var:
    axes = None if axis is None and x.shape is None else _axes(x, axis)
    return x if axes == [] else compute(op_type, x, axes=axes, keepdims=int(keepdims))


def _reduce_exactly(op_type: str, x: Var, axis: Axes, keepdims: bool) -> Var:
    """For integers of any magnitude. Sizes keep the plain operator, through which inference follows them."""
    if dtype_of(x).kind not in "biu" or any(isinstance(each, Dim) for each in x.value.content or ()):
        return _reduce(op_type, x, axis, keepdims)
    wide = x if x.dtype == np.int32 else x.astype(np.int64)
    if axis is None and not keepdims:
        return _EXACT[op_type](wide.ravel(), 0).reshape(()).astype(x.dtype)
    axes = sorted(_axes(x, axis), reverse=True)
    for index in axes:
        wide = _EXACT[op_type](wide, index)
    return (wide if keepdims else wide.squeeze(axes)).astype(x.dtype)


def _count(x: Var, axis: Axes) -> Size:
    return math.prod(sizes(x)[index] for index in _axes(x, axis))


def _total(
    op_type: str,
    first: Var,
    a: Operand,
    axis: Axes = None,
    dtype: AnyDType = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Var:
    given = lift(first, a)
    x, is_sum = accumulator(given, dtype), op_type == "ReduceSum"
    terms = _masked(x, where, 0 if is_sum else 1)
    # float64 holds the sum of 2³⁷ integers of 16 bits.
    is_small = is_sum and given.dtype.kind in "biu" and given.dtype.itemsize <= 2 and x.dtype.itemsize == 8
    total = (_reduce if is_small else _reduce_exactly)(op_type, terms, axis, keepdims)
    if initial is None:
        return total
    return total + lift(x, initial, x.dtype) if is_sum else total * lift(x, initial, x.dtype)


def mask_for(x: Var, where: Operand) -> Var:
    mask = lift(x, where, bool)
    if x.shape is None or mask.shape is None:
        return mask
    check_broadcasts_into(mask.shape, x.shape, "where=")
    return require_broadcasts_to(mask, x.shape, "where needs a mask that fits")


def _masked(x: Var, where: Operand, neutral: Any) -> Var:
    return x if where is True else select(mask_for(x, where), x, lift(x, neutral, x.dtype))


def _check_not_empty(x: Var, axis: Axes) -> None:
    if x.shape is not None and same(_count(x, axis), 0):
        raise ShapeError("there are no elements along that axis, so there is no largest or smallest one.")


def _require_elements(result: Var, x: Var, axis: Axes) -> Var:
    """The sizes are read from `x` itself, and not from wherever they are at hand, so that patterns can match."""
    if x.shape is not None and at_least(_count(x, axis), 1):
        return result
    count = op.Size(x) if axis is None else op.Shape(x)[axes_of(x, axis)]
    return failing_unless((count > 0).all(), result, "an extreme needs elements")


def _nan_flags(x: Var) -> Var | None:
    """1 for each NaN, which runtimes pass over when they look for an extreme. None if `x` can hold none."""
    return op.IsNaN(x).astype(np.uint8) if dtype_of(x).kind == "f" and emitter_of(x).opset >= FIRST_LOWERED else None


def _any_flag(flags: Var, axis: Axes, keepdims: bool) -> Var:
    axes = None if axis is None and flags.shape is None else _axes(flags, axis)
    return op.ReduceMax(flags, axes=axes, keepdims=int(keepdims)).astype(bool)


def _extreme(
    op_type: str,
    first: Var,
    a: Operand,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Var:
    x = lift(first, a)
    if initial is None and where is not True:
        raise SignatureError("with where=, the largest or smallest element needs initial= too.")
    if initial is None:
        _check_not_empty(x, axis)
    x = _masked(x, where, initial)
    keys = orderable(op_type, x.astype(np.uint8) if x.dtype == bool else x)  # onnxruntime fails on zero booleans
    # In onnxruntime 1.23, the extreme of no integers is 0.
    may_be_empty = initial is not None and not (x.shape is not None and at_least(_count(x, axis), 1))
    if keys.dtype.kind in "iu" and (may_be_empty or (keys.dtype == np.int64 and not fits_int32(keys))):
        found = _reduce_exactly(op_type, keys.astype(np.int64), axis, keepdims)
    else:
        found = _reduce(op_type, keys, axis, keepdims)
    if found is not x and (flags := _nan_flags(x)) is not None:
        nan = lift(x, np.nan, x.dtype)  # as the cheapest value to pass through the assertion
        nan = _require_elements(nan, x, axis) if initial is None else nan
        found = op.Where(_any_flag(flags, axis, keepdims), nan, found)
    elif initial is None:
        found = _require_elements(found, x, axis)
    if initial is not None:  # in the wider type, whose own limit is what an empty axis gives
        extreme = xp.maximum if op_type == "ReduceMax" else xp.minimum
        found = extreme(found, orderable(op_type, lift(x, initial, x.dtype)).astype(found.dtype))
    return restored(found, x.dtype)


def count_of(x: Var, axis: Axes, keepdims: bool = False, where: Operand = True) -> Size | Var:
    """How many elements go into each result."""
    if where is True:
        return _count(x, axis)
    return _reduce("ReduceSum", xp.broadcast_to(lift(x, where, bool), sizes(x)).astype(np.int64), axis, keepdims)


@on_arrays("mean")
def mean(a: Var, axis: Axes = None, dtype: AnyDType = None, *, keepdims: bool = False, where: Operand = True) -> Var:
    x = inexact(a, dtype)
    if where is True and x.dtype.kind not in "biu" and (x.shape is None or at_least(_count(x, axis), 1)):
        return _reduce("ReduceMean", x, axis, keepdims)
    wide = x.astype(np.float32) if x.dtype == np.float16 else x  # the mean of nothing is NaN, and ReduceMean gives 0
    count = lift(x, count_of(x, axis, keepdims, where), wide.dtype if wide.dtype.kind == "f" else np.float64)
    return (_reduce_exactly("ReduceSum", _masked(wide, where, 0), axis, keepdims) / count).astype(x.dtype)


@on_arrays("count_nonzero")
def count_nonzero(a: Var, axis: Axes = None, *, keepdims: bool = False) -> Var:
    return (a != "" if dtype_of(a).kind == "O" else a.astype(bool)).sum(axis, keepdims=keepdims)


@on_arrays("any")
def any_(a: Var, axis: Axes = None, *, keepdims: bool = False, where: Operand = True) -> Var:
    flags = a.astype(bool) if where is True else a.astype(bool) & mask_for(a, where)
    # Since opset 18 the standard says that the largest of no bytes is 0, and bytes are ten times as fast as sums.
    if emitter_of(a).opset >= 18:
        return _reduce("ReduceMax", flags.astype(np.uint8), axis, keepdims).astype(bool)
    return flags.sum(axis, keepdims=keepdims) > 0


@on_arrays("all")
def all_(a: Var, axis: Axes = None, *, keepdims: bool = False, where: Operand = True) -> Var:
    return ~any_(~a.astype(bool), axis, keepdims=keepdims, where=where)


def _arg_extreme(op_type: str, first: Var, a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Var:
    a = lift(first, a)
    x, along = (a.ravel(), 0) if axis is None or a.ndim == 0 else (a, axis_of(a, axis))
    _check_not_empty(x, along)
    index: Var = getattr(op, op_type)(orderable(op_type, x), axis=along, keepdims=int(keepdims))
    if x.ndim != 1:  # the operator fails on an empty axis only if the result has elements
        index = _require_elements(index, x, along)
    if (flags := _nan_flags(x)) is not None:
        first_nan = op.ArgMax(flags, axis=along, keepdims=int(keepdims))
        index = op.Where(_any_flag(flags, along, keepdims), first_nan, index)
    return index.reshape([1] * len(sizes(a))) if keepdims and x is not a else index


FUNCTIONS.update(
    {
        "sum": partial(_total, "ReduceSum"),
        "prod": partial(_total, "ReduceProd"),
        **dict.fromkeys(("max", "amax"), partial(_extreme, "ReduceMax")),
        **dict.fromkeys(("min", "amin"), partial(_extreme, "ReduceMin")),
        "argmax": partial(_arg_extreme, "ArgMax"),
        "argmin": partial(_arg_extreme, "ArgMin"),
    }
)
