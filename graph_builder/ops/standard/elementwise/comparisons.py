"""Comparisons, logical operators and Where."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder import dims
from graph_builder.dims import at_least
from graph_builder.ops.call import Call
from graph_builder.ops.elementwise import (
    OnSizes,
    are_equal,
    broadcast_from_an_axis,
    declare_broadcasting,
    declare_unary,
    numpy_kernels,
    operands_of,
)
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import gone_at, new_at
from graph_builder.ops.registry import Results, Trait, body_of, declare, gradient_of
from graph_builder.ops.tensor_ops import signed_in_order
from graph_builder.ops.transform_calls import Backward, Gradients, Selected
from graph_builder.types import DTYPES, is_float


def _compare(a: Any, b: Any) -> bool | None:
    return True if at_least(a, b) else False if at_least(b - 1, a) else None


_ON_SIZES: OnSizes = {
    "Equal": are_equal,
    "GreaterOrEqual": _compare,
    "LessOrEqual": lambda a, b: _compare(b, a),
    "Greater": lambda a, b: _compare(a, b + 1),
    "Less": lambda a, b: _compare(b, a + 1),
    "Not": operator.not_,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "Where": lambda test, a, b: a if dims.same(a, b) else None if test is None else a if test else b,
}
_COMPARISONS = ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")

declare_unary("IsInf IsNaN Not", _ON_SIZES)
declare_broadcasting("Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor Where", _ON_SIZES)
declare(Trait.COMMUTATIVE, "Equal", "And", "Or", "Xor")
declare(Trait.DISCONTINUOUS, *_COMPARISONS)
declare(Trait.IGNORES_SIGNED_ZERO, *_COMPARISONS, "IsNaN", "IsInf")
declare(Trait.WIDENS, *_COMPARISONS, "IsInf", "IsNaN")
declare(Trait.IGNORES_SIGNEDNESS, "Equal")
declare(Trait.MOVES, "Where")
gone_at(7, "And", "Or", "Xor", "Equal", "Less", "Greater")(broadcast_from_an_axis)

numpy_kernels(Equal=np.equal, Less=np.less, Greater=np.greater, IsNaN=np.isnan)
numpy_kernels(LessOrEqual=np.less_equal, GreaterOrEqual=np.greater_equal)
numpy_kernels(And=np.logical_and, Or=np.logical_or, Xor=np.logical_xor, Not=np.logical_not, Where=np.where)


@new_at(11, "Equal")
def equal_by_ordering(call: Call) -> Results:
    op, (a, b) = call.op, operands_of(call)
    if not is_float(a.elem_type):
        return None
    return ~((a < b) | (a > b) | op.IsNaN(a) | op.IsNaN(b))


@body_of("Less", "Greater")
def unsigned_by_shifting(call: Call) -> Results:
    if call.input_type(0) != TensorProto.UINT64:
        return None
    return call.op.one(call.schema.name, *map(signed_in_order, operands_of(call)))


@body_of("IsInf")
def is_infinite(call: Call) -> Results:
    x = call.input() if call.input_type(0) == TensorProto.DOUBLE else call.input().cast(TensorProto.FLOAT)
    largest = np.finfo(DTYPES[x.elem_type]).max
    above, below = (largest if call.attr(name) else np.inf for name in ("detect_positive", "detect_negative"))
    return (x > above) | (x < -below)


@gradient_of("Where")
def where_gradient(call: Backward, dy: Operand) -> Gradients:
    return [None, Selected(dy, call.input(0), taken=True), Selected(dy, call.input(0), taken=False)]
