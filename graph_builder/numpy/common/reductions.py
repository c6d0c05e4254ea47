"""What reductions share: their axes, `where=`, empty axes and NaN."""

import math
from typing import Any

import numpy as np

from graph_builder.dims import Dim, Size, at_least, same
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.var import Var, dtype_of, emitter_of, sizes
from graph_builder.emit.opsets.versions import FIRST_LOWERED
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.arguments import axes_of
from graph_builder.numpy.common.assertions import require_broadcasts_to
from graph_builder.numpy.common.integer_reductions import exact_max, exact_min, exact_product, exact_sum
from graph_builder.numpy.common.promotion import as_var, compute, select
from graph_builder.numpy.common.static_types import Axes, Operand, op, xp
from graph_builder.ops.axes import check_broadcasts_into

_EXACT = {"ReduceSum": exact_sum, "ReduceProd": exact_product, "ReduceMax": exact_max, "ReduceMin": exact_min}


def reduced_axes(x: Var, axis: Axes) -> list[int]:
    """NumPy lets a scalar be reduced along the axis 0 or -1."""
    return [] if x.shape == () and isinstance(axis, int) and axis in (0, -1) else axes_of(x, axis)


def reduce_axes(op_type: str, x: Var, axis: Axes, keepdims: bool) -> Var:
    axes = None if axis is None and x.shape is None else reduced_axes(x, axis)
    if axes == []:
        return x
    is_unsigned_total = x.dtype.kind == "u" and op_type in ("ReduceSum", "ReduceProd")  # which wraps as int64 does
    wide = x.astype(np.int64) if is_unsigned_total else x
    return compute(op_type, wide, axes=axes, keepdims=int(keepdims)).astype(x.dtype)


def reduce_exactly(op_type: str, x: Var, axis: Axes, keepdims: bool) -> Var:
    """For integers of any magnitude. Symbolic sizes keep the plain operator, which inference can evaluate."""
    if dtype_of(x).kind not in "biu" or any(isinstance(each, Dim) for each in x.value.content or ()):
        return reduce_axes(op_type, x, axis, keepdims)
    is_by_order = x.dtype == np.uint64 and op_type in ("ReduceMax", "ReduceMin")
    wide = x if x.dtype == np.int32 or is_by_order else x.astype(np.int64)
    if axis is None and not keepdims:
        return _EXACT[op_type](wide.ravel(), 0).reshape(()).astype(x.dtype)
    axes = sorted(reduced_axes(x, axis), reverse=True)
    for index in axes:
        wide = _EXACT[op_type](wide, index)
    return (wide if keepdims else wide.squeeze(axes)).astype(x.dtype)


def reduced_size(x: Var, axis: Axes) -> Size:
    return math.prod(sizes(x)[index] for index in reduced_axes(x, axis))


def mask_for(x: Var, where: Operand) -> Var:
    mask = as_var(x, where, bool)
    if x.shape is None or mask.shape is None:
        return mask
    check_broadcasts_into(mask.shape, x.shape, "where=")
    return require_broadcasts_to(mask, x.shape, "where needs a mask that fits")


def masked(x: Var, where: Operand, neutral: Any) -> Var:
    return x if where is True else select(mask_for(x, where), x, as_var(x, neutral, x.dtype))


def check_not_empty(x: Var, axis: Axes) -> None:
    if x.shape is not None and same(reduced_size(x, axis), 0):
        raise ShapeError("there are no elements along that axis, so there is no largest or smallest one.")


def require_elements(result: Var, x: Var, axis: Axes) -> Var:
    """Guards `result` against an empty axis. The sizes come from `x` itself, so that rewrite patterns can match."""
    if x.shape is not None and at_least(reduced_size(x, axis), 1):
        return result
    count = op.Size(x) if axis is None else op.Shape(x)[axes_of(x, axis)]
    return failing_unless((count > 0).all(), result, "an extreme needs elements")


def nan_flags(x: Var) -> Var | None:
    """1 for each NaN, which runtimes ignore in a maximum or a minimum. None if `x` can hold no NaN."""
    return op.IsNaN(x).astype(np.uint8) if dtype_of(x).kind == "f" and emitter_of(x).opset >= FIRST_LOWERED else None


def any_flag(flags: Var, axis: Axes, keepdims: bool) -> Var:
    axes = None if axis is None and flags.shape is None else reduced_axes(flags, axis)
    return op.ReduceMax(flags, axes=axes, keepdims=int(keepdims)).astype(bool)


def count_of(x: Var, axis: Axes, keepdims: bool = False, where: Operand = True) -> Size | Var:
    """How many elements go into each result."""
    if where is True:
        return reduced_size(x, axis)
    return reduce_axes("ReduceSum", xp.broadcast_to(as_var(x, where, bool), sizes(x)).astype(np.int64), axis, keepdims)


def replace_nan(x: Var, fill: float) -> Var:
    return select(xp.isnan(x), fill, x) if dtype_of(x).kind == "f" else x
