"""Exact reductions of integers, which wrap around as NumPy's do.

onnxruntime's ReduceSum and ReduceProd compute in float64 and saturate. In version 1.23, ReduceMax and ReduceMin
misorder int64 values that differ in bit 31. Each function here reduces one axis, and keeps it with the size 1.
"""

from typing import Any

import numpy as np

from graph_builder.dims import at_least
from graph_builder.dsl.control import while_loop
from graph_builder.dsl.var import Var
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import op
from graph_builder.numpy.manipulation.shapes import END


def _with_identity(x: Var, axis: int, identity: int) -> Var:
    """`x` with the reduction's identity prepended, unless the axis is proved non-empty."""
    if x.shape is not None and at_least(x.shape[axis], 1):
        return x
    empty = op.Gather(x, np.zeros(0, np.int64), axis=axis)
    zeros = op.ReduceSum(empty.astype(np.int64), axes=[axis], keepdims=1).astype(x.dtype)
    # Not a sum: a runtime with 32-bit integers can take a huge constant only as a bound.
    filled = (op.Max if identity > 0 else op.Min)(zeros, identity) if identity else zeros
    return op.Concat(filled, x, axis=axis)


def _last(x: Var, axis: int, identity: int) -> Var:
    return op.Gather(_with_identity(op.Slice(x, [-1], [END], [axis]), axis, identity), [-1], axis=axis)


def exact_sum(x: Var, axis: int) -> Var:
    if x.shape is not None and axis == x.ndim - 1:  # for short rows, several times as fast as CumSum
        return op.MatMul(x, op.Expand(as_var(x, 1, x.dtype), [x.shape[axis], 1]))
    return _last(op.CumSum(x, axis), axis, 0)


def exact_product(x: Var, axis: int) -> Var:
    """A tree reduction: multiplies one half by the other until one element is left."""

    def halve(x: Var, length: Any) -> tuple[Var, Any]:
        half = length // 2
        left, right, odd = (op.Slice(x, [a], [b], [axis]) for a, b in ((0, half), (half, 2 * half), (2 * half, END)))
        is_even = isinstance(length, int) and length % 2 == 0
        return left * right if is_even else op.Concat(left * right, odd, axis=axis), length - half

    length = op.Shape(x)[axis] if x.shape is None else x.shape[axis]
    if not isinstance(length, int):
        rest, _ = while_loop(lambda state: state[1] > 1, lambda state: halve(*state), (x, as_var(x, length)))
        return _last(rest, axis, 1)
    while length > 1:
        x, length = halve(x, length)
    return _with_identity(x, axis, 1)


def _extreme(search: str, identity: int, x: Var, axis: int) -> Var:
    x = _with_identity(x, axis, identity)
    return op.GatherElements(x, getattr(op, search)(x, axis=axis), axis=axis)


def exact_max(x: Var, axis: int) -> Var:
    return _extreme("ArgMax", int(np.iinfo(x.dtype).min), x, axis)


def exact_min(x: Var, axis: int) -> Var:
    return _extreme("ArgMin", int(np.iinfo(x.dtype).max), x, axis)
