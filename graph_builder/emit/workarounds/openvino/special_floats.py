"""NaN, infinities and exact quotients, which OpenVINO's kernels lose.

The repairs cost a pass over the data and stop fusions. So they end at a model's first layer of weights: past that, a
NaN no longer marks one missing value.
"""

import math

from onnx import TensorProto

from graph_builder.emit.workarounds.dataflow import Dataflow, element_count
from graph_builder.emit.workarounds.detection import Stage, works_around
from graph_builder.emit.workarounds.edits import Edit, adaptation, replacement, same_call
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator, reads
from graph_builder.ir.value import Value
from graph_builder.ops import Call, Trait, has
from graph_builder.ops.operands import Operand
from graph_builder.types import is_float

_LAYERS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Gather", "LSTM", "GRU", "RNN", "MatMulNBits", "MatMulInteger")
_SMALLEST_LAYER = 1024  # weights


@works_around("Greater", "GreaterOrEqual", inputs=2, fault="NaN compares as greater")
def greater_than_nan(node: Node, flow: Dataflow, a: Value, b: Value) -> Edit | None:
    """The kernels are the negations of LessOrEqual and Less."""
    mirrored = node.op_type.replace("Greater", "Less")
    return replacement(lambda op, a, b: op.one(mirrored, b, a)) if is_float(a.elem_type) else None


class Exposure:
    """Which floats may be NaN or infinite, and have not passed through a layer."""

    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._finite: set[Value] = set()
        self.past_a_layer: set[Value] = set()
        for node in RecursiveGraphIterator(flow.model.graph):
            if self._is_layer(node) or not self.past_a_layer.isdisjoint(reads(node)):
                self.past_a_layer.update(value for value in node.outputs if value.elem_type != TensorProto.INT64)
            elif not (
                node.subgraphs
                or has(node, Trait.SINGULAR | Trait.DIVIDES)
                or node.op_type == "ConstantOfShape"
                or node.op_type == "Constant"
            ) and not any(map(self.__contains__, node.inputs)):
                self._finite.update(node.outputs)

    def _is_layer(self, node: Node) -> bool:
        weights = node.inputs[: 1 if node.op_type == "Gather" else 2] if node.op_type in _LAYERS else ()
        return node.op_type == "DequantizeLinear" or any(
            w
            and len(w.shape or ()) > 1
            and (element_count(w.type) or 0) >= _SMALLEST_LAYER
            and self._flow.is_constant(w)
            for w in weights
        )

    def __contains__(self, value: Value | None) -> bool:
        if value is None or not is_float(value.elem_type) or value in self._finite or value in self.past_a_layer:
            return False
        tensor = constant_tensor(self._flow.model, value)
        if tensor is None:
            return True
        return tensor.size < _SMALLEST_LAYER and not all(map(math.isfinite, tensor.numpy().ravel().tolist()))


@works_around("Max", "Min", "Relu", "Clip", "Exp", "HardSigmoid", fault="lost NaNs", stage=Stage.FLOATS)
def dropped_nan(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    exposure = flow.analysis(Exposure)
    exposed = [index for index, value in enumerate(node.inputs) if value in exposure]

    def write(call: Call) -> Operand:
        (result,) = same_call(call)
        for operand in map(call.input, exposed):
            result = call.op.Where(call.op.IsNaN(operand), operand, result)
        return result

    return adaptation(write) if exposed and node.outputs[0] not in exposure.past_a_layer else None


@works_around("Softmax", "LogSoftmax", fault="lost NaNs", stage=Stage.FLOATS)
def nan_in_one_place(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """A NaN must spread along the axis."""

    def write(call: Call) -> Operand:
        (result,) = same_call(call)
        total = call.op.ReduceSum(result, axes=[call.attr("axis")])
        return call.op.Where(call.op.IsNaN(total), total, result)

    return adaptation(write) if x in flow.analysis(Exposure) else None


@works_around("Cast", fault="lost NaNs", stage=Stage.FLOATS)
def nan_as_false(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """Nor does such a Cast compile after a node with several outputs."""
    is_one_of_several = x.elem_type != TensorProto.BOOL and x.producer is not None and len(x.producer.outputs) > 1
    is_affected = node.attrs.get("to") == TensorProto.BOOL and (is_float(x.elem_type) or is_one_of_several)
    return replacement(lambda op, x: ~op.Equal(x, 0)) if is_affected else None


@works_around("ReduceMax", "ReduceMin", fault="finite extremes", stage=Stage.FLOATS)
def extreme_of_infinities(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """The reduction starts from the last finite number, not from infinity."""

    def write(call: Call) -> Operand:
        op, start = call.op, -math.inf if node.op_type == "ReduceMax" else math.inf
        others = (~op.Equal(call.input(), start)).cast(TensorProto.FLOAT)
        count = (
            op.ReduceSum(others, call.optional("axes"), **call.attrs)
            if call.operand("axes")
            else op.ReduceSum(others, **call.attrs)
        )
        return op.Where(op.Equal(count, 0), start, same_call(call)[0])

    return adaptation(write) if x in flow.analysis(Exposure) else None


@works_around("Div", inputs=2, fault="division by a reciprocal", stage=Stage.FLOATS)
def inexact_quotient(node: Node, flow: Dataflow, a: Value, b: Value) -> Edit | None:
    """`287 * (1 / 41)` is less than 7, which Floor or a comparison would show. Halves matter to Round."""
    divisor, y = flow.number(b), node.outputs[0]
    if not is_float(a.elem_type) or (divisor and abs(math.frexp(divisor)[0]) == 0.5) or flow.is_constant(y):
        return None

    def write(call: Call) -> Operand:
        (quotient,) = same_call(call)
        nearest = call.op.Floor(quotient * 2 + 0.5) * 0.5
        is_exact = call.op.Equal(nearest * call.input(1), call.input(0)) & (call.op.Abs(nearest - quotient) < 0.25)
        return call.op.Where(is_exact & ~call.op.Equal(nearest, 0), nearest, quotient)

    return (
        adaptation(write) if flow.reaches_discontinuity(y) and y not in flow.analysis(Exposure).past_a_layer else None
    )
