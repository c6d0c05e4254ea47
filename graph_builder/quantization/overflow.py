"""Range analysis for float16: finds the nodes that must stay in float32 because they could overflow or underflow."""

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

_LARGEST = 2.0**15  # half of float16's maximum
_SMALLEST = 2.0**-14  # float16's smallest normal number
_SMALL_INTEGERS = (TensorProto.BOOL, TensorProto.INT8, TensorProto.UINT8)


class Magnitude(IntEnum):
    """The lattice of the range analysis: how large a value may be."""

    NARROW = 0  # it fits float16
    INVERSE = 1  # the reciprocal of a sum, which scales that sum's terms back
    SUM = 2  # a sum, a power or an epsilon, until something is divided by it
    WIDE = 3  # a mask's large constant or a count, until something bounds it


def magnitude_of(pieces: Iterable[Array]) -> Magnitude:
    peak = max((float(np.abs(piece).max(initial=0, where=np.isfinite(piece))) for piece in pieces), default=0)
    return Magnitude.WIDE if peak > _LARGEST else Magnitude.SUM if 0 < peak < _SMALLEST else Magnitude.NARROW


def _magnitude_of_constant(tensor: Tensor) -> Magnitude:
    if tensor.elem_type != TensorProto.FLOAT:
        return Magnitude.NARROW
    if tensor.size == 1 and 0 < abs(abs(tensor.numpy().item()) - 1) < 2**-10:  # 1 - epsilon
        return Magnitude.SUM
    return magnitude_of(flat_pieces(tensor))


class Overflow:
    """Runs the range analysis on a typed model. `kept` has the nodes that need float32."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._magnitudes: dict[Value, Magnitude] = {}
        self.kept: set[Node] = set()
        self._follow(model.graph)

    def magnitude(self, value: Value | None) -> Magnitude:
        if value is None:
            return Magnitude.NARROW
        if value not in self._magnitudes:
            self._magnitudes[value] = _magnitude_of_constant(value.tensor) if value.tensor else Magnitude.NARROW
        return self._magnitudes[value]

    def _follow(self, graph: Graph) -> None:
        for node in graph:
            read = max(map(self.magnitude, node.inputs), default=Magnitude.NARROW)
            result = self._follow_subgraphs(node, read) if node.subgraphs else self._result(node, read)
            if read or result or has(node, Trait.GROWS | Trait.REDUCES):
                self.kept.add(node)
            for value in node.outputs:
                self._magnitudes[value] = (
                    result if not value.elem_type or is_float(value.elem_type) else Magnitude.NARROW
                )

    def _follow_subgraphs(self, node: Node, read: Magnitude) -> Magnitude:
        """Iterates to a fixed point, since a body's outputs may come back as any of its inputs."""
        while True:
            for graph in node.subgraphs:
                self._magnitudes.update(
                    (value, read) for value in graph.inputs if not value.elem_type or is_float(value.elem_type)
                )
                self._follow(graph)
            result = max([read, *(self.magnitude(value) for graph in node.subgraphs for value in graph.outputs)])
            if result == read or not any(graph.inputs for graph in node.subgraphs):
                return result
            read = result

    def _result(self, node: Node, read: Magnitude) -> Magnitude:
        first, second = (*node.inputs, None, None)[:2]
        held = constant_of(node) or node.attrs.get("value")
        if isinstance(held, Tensor):
            return _magnitude_of_constant(held)
        if has(node, Trait.BOUNDED | Trait.SHAPE_ONLY):
            return Magnitude.NARROW
        if has(node, Trait.CASTS) and first:
            is_count = not is_float(first.elem_type) and first.elem_type not in _SMALL_INTEGERS
            return Magnitude.WIDE if is_count else self.magnitude(first)
        if is_op(node, "Clip"):  # its bounds are often the largest floats
            return max(
                self.magnitude(first), Magnitude.SUM if self.magnitude(second) is Magnitude.SUM else Magnitude.NARROW
            )
        is_root = is_op(node, "Pow") and second and second.content and second.content[0] < 0
        if read >= Magnitude.SUM and (is_root or is_op(node, "Reciprocal")):
            return Magnitude.INVERSE
        if (
            is_op(node, "Div")
            and self.magnitude(first) < Magnitude.WIDE
            and self.magnitude(second)
            and not _is_constant(second)
        ):
            return Magnitude.INVERSE if _is_constant(first) else Magnitude.NARROW
        if is_op(node, "Mul") and read is Magnitude.INVERSE and not any(map(_is_constant, node.inputs)):
            return Magnitude.NARROW
        if is_op(node, "Range") or self._model.callee(node):
            return Magnitude.WIDE
        return max(read, Magnitude.SUM) if has(node, Trait.GROWS) or (is_op(node, "Mul") and first is second) else read


def _is_constant(value: Value | None) -> bool:
    return value is not None and bool(value.tensor or (value.producer and constant_of(value.producer)))
