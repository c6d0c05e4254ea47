"""Kernels of older onnxruntime releases that lose a NaN, an infinity or a subnormal number."""

import math
from functools import reduce

import numpy as np
from onnx import TensorProto

from graph_builder.emit.workarounds.dataflow import Dataflow, is_read_only_by
from graph_builder.emit.workarounds.detection import works_around
from graph_builder.emit.workarounds.edits import Edit, replacement
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import reaches
from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operand, Operators
from graph_builder.types import DTYPES, is_float

_IN_SINGLE_PRECISION = (TensorProto.FLOAT, TensorProto.FLOAT16)
_WHERE_SINCE = 9
_LIFT = 2.0**64  # makes any subnormal number a normal one


@works_around("Sqrt", fault="approximate square roots")
def approximate_root(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """In float32 the root of infinity is NaN, that of a subnormal number is 0, and that of 49 is above 7."""
    if x.elem_type not in _IN_SINGLE_PRECISION or _is_fused_into_a_normalization(node, flow):
        return None
    return replacement(lambda op, x: op.Sqrt(x.cast(TensorProto.DOUBLE)).cast(x.elem_type))


def _is_fused_into_a_normalization(root: Node, flow: Dataflow) -> bool:
    node: Node | None = root
    for op_type in ("Add", "ReduceMean", "Pow"):
        node = node and flow.producer(node.inputs[0], op_type)
    return node is not None and is_read_only_by(root.outputs[0], "Div", 1)


@works_around("Log", fault="logarithms of subnormal numbers")
def clamped_logarithm(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """The kernel takes a subnormal number for the smallest normal one."""
    lifted = flow.producer(x, "Mul")
    factor = lifted and flow.producer(lifted.inputs[1], "Where")
    if x.elem_type not in (TensorProto.FLOAT, TensorProto.DOUBLE) or flow.opset < _WHERE_SINCE:
        return None
    if factor and flow.number(factor.inputs[1]) == _LIFT:
        return None

    def write(op: Operators, x: Operand) -> Operand:
        is_tiny = x < float(np.finfo(DTYPES[x.elem_type]).smallest_normal)
        factor, excess = (op.literal(number, x.elem_type) for number in (_LIFT, math.log(_LIFT)))
        return op.Log(x * op.Where(is_tiny, factor, 1)) - op.Where(is_tiny, excess, 0)

    return replacement(write)


@works_around("Max", "Min", inputs=2, fault="extremes that drop NaN")
def extreme_of_nan(node: Node, flow: Dataflow, a: Value, b: Value) -> Edit | None:
    """The kernel keeps the NaN of one operand only. Which one depends on how they broadcast."""
    if not is_float(a.elem_type) or flow.opset < _WHERE_SINCE:
        return None

    def is_number(x: Operand) -> bool:
        number = flow.number(x.value)
        return number is not None and not math.isnan(number)

    def of_two(a: Operand, b: Operand) -> Operand:
        a, b = (b, a) if is_number(b) else (a, b)
        wins = a > b if node.op_type == "Max" else a < b
        return a.op.Where(wins if is_number(a) else wins | a.op.IsNaN(a), a, b)

    return replacement(lambda op, *operands: reduce(of_two, operands))


@works_around("Erf", fault="Erf that drops NaN")
def erf_of_nan(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """It is 1 for NaN. Gelu multiplies it by the NaN again, and must stay as it is to be fused."""
    y = node.outputs[0]
    if x.elem_type not in _IN_SINGLE_PRECISION or flow.opset < _WHERE_SINCE or is_read_only_by(y, "Where", 2):
        return None
    source = _unscaled(x, flow)

    def restores_nan(reader: Node, index: int) -> bool:
        return reader.op_type == "Mul" and _unscaled(reader.inputs[1 - index], flow) is source

    if not y.is_public() and reaches(y, restores_nan, lambda reader, _: reader.op_type in ("Add", "Mul"), False):
        return None
    return replacement(lambda op, x: op.Where(op.IsNaN(x), x, op.Erf(x)))


def _unscaled(x: Value | None, flow: Dataflow) -> Value | None:
    scaling = flow.producer(x, "Mul", "Div")
    variables = [each for each in scaling.inputs if each and not flow.is_constant(each)] if scaling else []
    return _unscaled(variables[0], flow) if len(variables) == 1 else x
