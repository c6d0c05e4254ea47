"""Operators on the bits of integers."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from graph_builder.ops.argument_rules import choices
from graph_builder.ops.call import Call
from graph_builder.ops.elementwise import declare_broadcasting, declare_unary, numpy_kernels, operands_of
from graph_builder.ops.opset_changes import known, new_at, put
from graph_builder.ops.registry import Results, Trait, declare
from graph_builder.types import DTYPES

declare_unary("BitwiseNot", {})
declare_broadcasting("BitwiseAnd BitwiseOr BitwiseXor BitShift", {})
declare(Trait.WIDENS | Trait.WRAPS, "BitShift")
declare(Trait.COMMUTATIVE, "BitwiseAnd", "BitwiseOr", "BitwiseXor")
choices("direction", "LEFT RIGHT", "BitShift")

numpy_kernels(BitwiseAnd=np.bitwise_and, BitwiseOr=np.bitwise_or, BitwiseXor=np.bitwise_xor, BitwiseNot=np.invert)


@new_at(28, "BitShift")
def shift_within_the_width(call: Call) -> Results:
    """Only from opset 28 on is a shift by the type's width, or more, sure to give 0."""
    x, by = operands_of(call)
    if not x.elem_type or DTYPES[x.elem_type].kind != "u":
        return None
    bits, shifts = 8 * DTYPES[x.elem_type].itemsize, known(call, "Y")
    if shifts is not None and all(shift < bits for shift in shifts):
        return None
    put(call, "X", x * (by.cast(TensorProto.FLOAT) < bits).cast(x.elem_type))
    return None
