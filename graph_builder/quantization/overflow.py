"""The nodes that stay in float32, since float16 would overflow there or lose what their numbers mean."""

from collections.abc import Iterable
from enum import IntEnum

import numpy as np
from onnx import TensorProto

from graph_builder.ir.constants import constant_of
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.quantization.layers import is_op
from graph_builder.quantization.storage import flat_pieces
from graph_builder.tensors import Tensor
from graph_builder.types import Array, is_float

_LARGEST = 2.0**15  # half of what float16 holds
_SMALLEST = 2.0**-14  # below that it loses digits
_SMALL_INTEGERS = (TensorProto.BOOL, TensorProto.INT8, TensorProto.UINT8)


class Reach(IntEnum):
    """What a value may hold."""

    NARROW = 0  # it fits float16
    INVERSE = 1  # one over a sum, which scales the terms of that sum back
    SUM = 2  # a sum, a power or an epsilon, until something is divided by it
    WIDE = 3  # a mask's large number or a count, until something bounds it


def reach_of(pieces: Iterable[Array]) -> Reach:
    peak = max((float(np.abs(piece).max(initial=0, where=np.isfinite(piece))) for piece in pieces), default=0)
    return Reach.WIDE if peak > _LARGEST else Reach.SUM if 0 < peak < _SMALLEST else Reach.NARROW


def _reach_of_constant(tensor: Tensor) -> Reach:
    if tensor.elem_type != TensorProto.FLOAT:
        return Reach.NARROW
    if tensor.size == 1 and 0 < abs(abs(tensor.numpy().item()) - 1) < 2**-10:  # 1 - epsilon
        return Reach.SUM
    return reach_of(flat_pieces(tensor))


class Overflow:
    """`kept` has the nodes of a typed model that need float32."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._reaches: dict[Value, Reach] = {}
        self.kept: set[Node] = set()
        self._follow(model.graph)

    def reach(self, value: Value | None) -> Reach:
        if value is None:
            return Reach.NARROW
        if value not in self._reaches:
            self._reaches[value] = _reach_of_constant(value.tensor) if value.tensor else Reach.NARROW
        return self._reaches[value]

    def _follow(self, graph: Graph) -> None:
        for node in graph:
            read = max(map(self.reach, node.inputs), default=Reach.NARROW)
            result = self._follow_subgraphs(node, read) if node.subgraphs else self._result(node, read)
            if read or result or has(node, Trait.GROWS | Trait.REDUCES):
                self.kept.add(node)
            for value in node.outputs:
                self._reaches[value] = result if not value.elem_type or is_float(value.elem_type) else Reach.NARROW

    def _follow_subgraphs(self, node: Node, read: Reach) -> Reach:
        """What a body gives may come back to it as any of its inputs."""
        while True:
            for graph in node.subgraphs:
                self._reaches.update(
                    (value, read) for value in graph.inputs if not value.elem_type or is_float(value.elem_type)
                )
                self._follow(graph)
            result = max([read, *(self.reach(value) for graph in node.subgraphs for value in graph.outputs)])
            if result == read or not any(graph.inputs for graph in node.subgraphs):
                return result
            read = result

    def _result(self, node: Node, read: Reach) -> Reach:
        first, second = (*node.inputs, None, None)[:2]
        held = constant_of(node) or node.attrs.get("value")
        if isinstance(held, Tensor):
            return _reach_of_constant(held)
        if has(node, Trait.BOUNDED | Trait.SHAPE_ONLY):
            return Reach.NARROW
        if has(node, Trait.CASTS) and first:
            is_count = not is_float(first.elem_type) and first.elem_type not in _SMALL_INTEGERS
            return Reach.WIDE if is_count else self.reach(first)
        if is_op(node, "Clip"):  # whose bounds are often the greatest floats
            return max(self.reach(first), Reach.SUM if self.reach(second) is Reach.SUM else Reach.NARROW)
        is_root = is_op(node, "Pow") and second and second.content and second.content[0] < 0
        if read >= Reach.SUM and (is_root or is_op(node, "Reciprocal")):
            return Reach.INVERSE
        if is_op(node, "Div") and self.reach(first) < Reach.WIDE and self.reach(second) and not _is_constant(second):
            return Reach.INVERSE if _is_constant(first) else Reach.NARROW
        if is_op(node, "Mul") and read is Reach.INVERSE and not any(map(_is_constant, node.inputs)):
            return Reach.NARROW
        if is_op(node, "Range") or self._model.callee(node):
            return Reach.WIDE
        return max(read, Reach.SUM) if has(node, Trait.GROWS) or (is_op(node, "Mul") and first is second) else read


def _is_constant(value: Value | None) -> bool:
    return value is not None and bool(value.tensor or (value.producer and constant_of(value.producer)))
