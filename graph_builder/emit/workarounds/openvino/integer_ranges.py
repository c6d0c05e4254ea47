"""Interval analysis of a model's integers, for runtimes that compute them in fewer bits than their type has."""

from collections.abc import Sequence
from enum import IntFlag
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from graph_builder.dims import same
from graph_builder.emit.workarounds.dataflow import Dataflow
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.tensors import Tensor
from graph_builder.types import DTYPES, is_integer

LONGEST = 2**20  # what a free size is taken to stay below
_ORDINARY = 100  # the magnitude of everyday data, and of everyday sizes
_POSITIONS = ("ArgMax", "ArgMin", "NonZero", "Shape", "Size", "TopK", "Unique", "MaxPool", "NonMaxSuppression")
_SELECTIONS = ("Where", "Max", "Min", "Clip", "ReduceMax", "ReduceMin", "TopK", "Unique", "OneHot", "Range")


class Source(IntFlag):
    """What integers are computed from, besides constants and sizes."""

    NONE = 0
    INPUTS = 1
    FLOATS = 2


class Range(NamedTuple):
    low: int
    high: int
    typical: int  # their magnitude on everyday data
    source: Source = Source.NONE

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)


def limits_of(elem_type: int) -> tuple[int, int]:
    if elem_type == TensorProto.BOOL:
        return 0, 1
    dtype = DTYPES[elem_type] if is_integer(elem_type) else np.dtype(np.int64)
    limits = np.iinfo(dtype if dtype.kind in "iu" else np.int8)
    return int(limits.min), int(limits.max)


def joined(ranges: Sequence[Range]) -> Range:
    low, high, typical, sources = zip(*ranges, strict=True)
    return Range(min(low), max(high), max(typical), Source(int(np.bitwise_or.reduce(sources))))


class IntegerRanges:
    """Each integer value's range. `unwrapped` has it as it would be in a type without limits."""

    def __init__(self, flow: Dataflow) -> None:
        self._model = flow.model
        self.unwrapped: dict[Value, Range] = {}
        self._visit(flow.model.graph)

    def __getitem__(self, value: Value) -> Range:
        if value not in self.unwrapped:
            self.unwrapped[value] = self._of_leaf(value)
        found, (low, high) = self.unwrapped[value], limits_of(value.elem_type)
        if low <= found.low and found.high <= high:
            return found
        return Range(low, high, min(found.typical, high), found.source)

    def looks_up_a_power_of_two(self, node: Node) -> bool:
        table = constant_tensor(self._model, node.inputs[0]) if node.op_type == "Gather" else None
        return (
            table is not None
            and 32 < table.size <= 65
            and all(n.bit_count() < 2 for n in table.numpy().ravel().tolist())
        )

    def _of_leaf(self, value: Value) -> Range:
        if value.elem_type == TensorProto.BOOL:
            return Range(0, 1, 1)
        if not is_integer(value.elem_type):
            return Range(-(2**31), 2**31, _ORDINARY, Source.FLOATS)
        if tensor := constant_tensor(self._model, value):
            return _of_tensor(tensor)
        return Range(*limits_of(value.elem_type), _ORDINARY, Source.INPUTS)

    def _visit(self, graph: Graph) -> None:
        for node in graph:
            if node.op_type in ("If", "Loop", "Scan") and node.subgraphs:
                self._visit_control_flow(node)
                continue
            for body in node.subgraphs:
                self._visit(body)
            for index, value in enumerate(node.outputs):
                if is_integer(value.elem_type) and node.op_type != "Constant":
                    self.unwrapped[value] = self._of_result(node, index, value)

    def _visit_control_flow(self, node: Node) -> None:
        bodies, skipped = node.subgraphs, int(node.op_type == "Loop")
        if node.op_type != "If":
            self._visit_loop(node, bodies[0], skipped)
        else:
            for body in bodies:
                self._visit(body)
        carried = 0 if node.op_type == "If" else len(node.inputs) - 2 * skipped - node.attrs.get("num_scan_inputs", 0)
        for index, value in enumerate(node.outputs):
            results = [body.outputs[index + skipped] for body in bodies]
            results += [bodies[0].inputs[index + 2 * skipped]] if index < carried else []
            self.unwrapped[value] = joined([self[each] for each in results])

    def _visit_loop(self, node: Node, body: Graph, skipped: int) -> None:
        """A carried value that grows is taken for a counter if one step adds little to it, and else for any number."""
        pairs = list(zip(body.inputs, node.inputs, strict=False))
        self.unwrapped |= {formal: self[actual] for formal, actual in pairs if actual}
        if skipped:
            self.unwrapped[body.inputs[0]] = Range(0, LONGEST, _ORDINARY)
        self._visit(body)
        carried = list(body.inputs)[2 * skipped : len(body.inputs) - node.attrs.get("num_scan_inputs", 0)]
        grown = {}
        for formal, result in zip(carried, list(body.outputs)[skipped:], strict=False):
            before, after = self[formal], joined([self[formal], self[result]])
            if not is_integer(formal.elem_type) or before == after:
                continue
            if _is_counter(formal, result) and max(before.low - after.low, after.high - before.high) <= _ORDINARY:
                grown[formal] = after._replace(
                    low=after.low - LONGEST * (after.low < before.low), high=after.high + LONGEST
                )
            else:
                grown[formal] = Range(*limits_of(formal.elem_type), after.typical, after.source)
        if grown:
            self.unwrapped |= grown
            self._visit(body)

    def _of_result(self, node: Node, index: int, value: Value) -> Range:
        op_type, content = node.op_type, value.content
        if any(same(size, 0) for size in value.shape or ()):
            return Range(0, 0, 0)
        if content and all(type(item) is int for item in content):
            return Range(min(content), max(content), max(map(abs, content)))
        if content and None not in content:  # sizes
            return Range(-LONGEST, LONGEST, max([_ORDINARY, *(abs(item) for item in content if type(item) is int)]))
        if op_type in _POSITIONS and (index or op_type not in _SELECTIONS):
            return Range(0, LONGEST, _ORDINARY)
        if op_type == "ConstantOfShape":
            return _of_tensor(node.attrs["value"])
        inputs = [each for each in node.inputs if each]
        if has(node, Trait.CASTS):
            return self[inputs[0]]
        if self.looks_up_a_power_of_two(node):  # as a shift by a computed count does
            return self[inputs[0]]._replace(typical=_ORDINARY)
        operands = [self[each] for each in data_inputs(node, value.elem_type)]
        if not operands:
            return Range(*limits_of(value.elem_type), _ORDINARY, Source.FLOATS)
        whole = joined(operands)
        low, high, typical = _interval(node, operands, whole) or (*limits_of(value.elem_type), whole.typical)
        return Range(low, high, typical, whole.source)


def data_inputs(node: Node, elem_type: int) -> list[Value]:
    """The inputs whose values the result is computed from, as opposed to its indices, axes and sizes."""
    inputs = list(node.inputs)
    if node.op_type in ("Pad", "ScatterND", "ScatterElements"):
        inputs = inputs[:3:2]
    elif node.op_type == "OneHot":
        inputs = inputs[2:]
    elif node.op_type not in ("Concat", "Where") and (
        has(node, Trait.MOVES | Trait.REDUCES | Trait.ALONG_AXIS) or node.op_type in ("TopK", "CumSum", "Trilu")
    ):
        inputs = inputs[:1]
    return [each for each in inputs if each and (each.elem_type == elem_type or node.op_type == "Pow")]


def _is_counter(formal: Value, result: Value) -> bool:
    while (node := result.producer) and node.op_type == "Identity" and node.inputs[0]:
        result = node.inputs[0]
    return node is not None and node.op_type in ("Add", "Sub") and list(node.inputs).count(formal) == 1


def _of_tensor(tensor: Tensor) -> Range:
    low, high = limits_of(tensor.elem_type)
    if tensor.is_readable and (high >= 2**16 or tensor.size <= 2**12) and DTYPES[tensor.elem_type].kind in "iu":
        low, high = (int(extreme(tensor.numpy())) if tensor.size else 0 for extreme in (np.min, np.max))
    return Range(low, high, max(-low, high))


def _count(node: Node) -> int:
    """How many terms a sum may have."""
    shape = node.inputs[0].shape if node.inputs[0] else None
    sizes = [size for size in shape or () if isinstance(size, int)]
    return max(1, int(np.prod(sizes, dtype=float))) if shape is not None and len(sizes) == len(shape) else LONGEST


def _interval(node: Node, operands: list[Range], whole: Range) -> tuple[int, int, int] | None:
    """The lowest and the highest result and the typical magnitude, or None if there is no rule for them."""
    op_type, a, b = node.op_type, operands[0], operands[-1]
    reduction = node.attrs.get("reduction", "none")
    if op_type == "GatherElements" and (at := node.inputs[1]) and at.producer and at.producer.op_type.startswith("Arg"):
        op_type = "ReduceMax"
    if op_type in ("Min", "Max", "ReduceMax", "ReduceMin", "Clip") or reduction in ("min", "max"):
        # A huge operand of these is a sentinel that loses.
        typical = max((each.typical for each in operands if each.typical < 2**31 - 1), default=_ORDINARY)
        if op_type == "Clip":
            bounds = [each is not None for each in (*node.inputs, None, None)[1:3]]
            return operands[1].low if bounds[0] else whole.low, b.high if bounds[1] else whole.high, typical
        low = max(each.low for each in operands) if op_type == "Max" else whole.low
        return low, min(each.high for each in operands) if op_type == "Min" else whole.high, typical
    if op_type in ("ReduceSum", "CumSum") or reduction == "add":
        count = LONGEST if reduction == "add" else _count(node)
        return min(0, count * whole.low), max(0, count * whole.high), whole.typical
    if op_type in ("Mul", "MatMul"):
        corners = [x * y * (_count(node) if op_type == "MatMul" else 1) for x in a[:2] for y in b[:2]]
        typical = a.typical * b.typical if max(a.typical, b.typical) > _ORDINARY else max(a.typical, b.typical)
        return min(0, *corners), max(0, *corners), typical
    if op_type == "Add":
        return a.low + b.low, a.high + b.high, whole.typical
    if op_type == "Sub":
        return a.low - b.high, a.high - b.low, whole.typical
    if op_type in ("Neg", "BitwiseNot"):
        return -a.high - (op_type != "Neg"), -a.low, a.typical
    if op_type in ("Abs", "Sign"):
        return (0, a.magnitude, a.typical) if op_type == "Abs" else (-1, 1, 1)
    if op_type == "Mod":  # a large modulus is there because numbers reach it
        low = 0 if b.low >= 0 and (a.low >= 0 or not node.attrs.get("fmod")) else -b.magnitude
        return low, b.magnitude - 1 if b.low > 0 else b.magnitude, b.typical
    if op_type == "Div":
        divisor = max(1, b.low)
        bound = a.magnitude // divisor
        return 0 if whole.low >= 0 else -bound - 1, bound, max(1, a.typical // divisor)
    if op_type == "Pow":
        bound = a.magnitude ** min(max(b.high, 0), 64)
        return 0 if a.low >= 0 else -bound, bound, a.typical
    if op_type == "BitwiseAnd" and (masks := [each for each in operands if each.low >= 0]):
        return 0, min(each.high for each in masks), min(each.typical for each in masks)
    if op_type.startswith("Bitwise"):
        bound = 2 ** whole.magnitude.bit_length()
        return 0 if whole.low >= 0 else -bound, bound - 1, whole.typical
    if reduction == "none" and (
        has(node, Trait.MOVES) or op_type in (*_SELECTIONS, "Pad", "Trilu", "ScatterND", "ScatterElements")
    ):
        return min(whole.low, 0 if op_type in ("Pad", "Trilu") else whole.low), max(whole.high, 0), whole.typical
    return None
