"""NumPy's functions that reduce along axes: sums, means, extremes and their places."""

import math
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import Size, at_least
from graph_builder.dsl.registry import FUNCTIONS
from graph_builder.dsl.var import Var, dtype_of, emitter_of, sizes
from graph_builder.emit.opsets.versions import FIRST_LOWERED
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.numpy.arguments import axes_of, axis_of
from graph_builder.numpy.promotion import accumulator, compute, inexact, lift, orderable, restored, select
from graph_builder.numpy.registering import on_arrays
from graph_builder.numpy.spelling import AnyDType, Axes, Operand, op, xp


def _axes(x: Var, axis: Axes) -> list[int]:
    """NumPy lets a scalar be reduced along the axis 0 or -1."""
    return [] if x.shape == () and isinstance(axis, int) and axis in (0, -1) else axes_of(x, axis)


def _reduce(op_type: str, x: Var, axis: Axes, keepdims: bool) -> Var:
    axes = None if axis is None and x.shape is None else _axes(x, axis)
    return x if axes == [] else compute(op_type, x, axes=axes, keepdims=int(keepdims))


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
    is_bit_pattern = is_sum and given.dtype == x.dtype == np.uint64 and x.shape
    total = _exact_sum(terms, axis, keepdims) if is_bit_pattern else _reduce(op_type, terms, axis, keepdims)
    if initial is None:
        return total
    return total + lift(x, initial, x.dtype) if is_sum else total * lift(x, initial, x.dtype)


def _exact_sum(x: Var, axis: Axes, keepdims: bool) -> Var:
    """For hashes and the like: onnxruntime's ReduceSum rounds integers to 53 bits, and its MatMul does not."""
    axes = _axes(x, axis)
    kept = [size for index, size in enumerate(x.shape) if index not in axes]
    rows = xp.moveaxis(x, axes, range(len(kept), x.ndim)).reshape(math.prod(kept), count := _count(x, axis))
    total = (rows @ xp.ones_like(x, shape=(count, 1))).reshape(kept)
    return xp.expand_dims(total, axes) if keepdims else total


def _masked(x: Var, where: Operand, neutral: Any) -> Var:
    return x if where is True else select(lift(x, where, bool), x, lift(x, neutral, x.dtype))


def _check_not_empty(x: Var, axis: Axes) -> None:
    if x.shape is not None and _count(x, axis) == 0:
        raise ShapeError("there are no elements along that axis, so there is no largest or smallest one.")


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
    found = _reduce(op_type, keys, axis, keepdims)
    if found is not x and (flags := _nan_flags(x)) is not None:
        found = op.Where(_any_flag(flags, axis, keepdims), np.nan, found)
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
    return (_reduce("ReduceSum", _masked(wide, where, 0), axis, keepdims) / count).astype(x.dtype)


@on_arrays("count_nonzero")
def count_nonzero(a: Var, axis: Axes = None, *, keepdims: bool = False) -> Var:
    return (a != "" if dtype_of(a).kind == "O" else a.astype(bool)).sum(axis, keepdims=keepdims)


@on_arrays("any")
def any_(a: Var, axis: Axes = None, *, keepdims: bool = False, where: Operand = True) -> Var:
    flags = a.astype(bool) if where is True else a.astype(bool) & lift(a, where, bool)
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
