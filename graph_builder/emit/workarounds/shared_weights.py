"""A weight that two products read in different layouts.

OpenVINO repacks each weight, and caches the result by the data's address and by the shape that the kernel sees. So a
square matrix that is read both plain and transposed is packed once, and one of its readers gets the wrong layout.
Equal constants at two addresses are safe. A large one need not be in the file twice: runtimes fold `Max(w, w)` into a
copy when they load the model.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from onnx import TensorProto

from graph_builder.emit.workarounds.dataflow import Dataflow, element_count
from graph_builder.emit.workarounds.detection import works_around
from graph_builder.emit.workarounds.edits import Edit
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.splice import remove_if_unused
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.ops.operands import Operators
from graph_builder.schemas import MICROSOFT

FAULT = "weights cached by address"
_LARGEST_STORED_TWICE = 1024  # bytes
_FLOATS = (TensorProto.BFLOAT16, TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
_PRODUCTS = ("MatMul", "Gemm", "FusedMatMul", "Einsum", "Conv", "ConvTranspose")
# Besides reshapes, what is fused into a product, which then reads the stored data.
_FUSED = frozenset(["Identity", "Transpose", "Cast", "DequantizeLinear", "Mul", "Sub", "Add", "Div"])


class _Reading(NamedTuple):
    shape: Hashable  # as the kernel sees it, or None if OpenVINO chooses
    layout: Hashable

    def may_collide(self, other: "_Reading") -> bool:
        return self.shape is None or other.shape is None or self.shape == other.shape


@works_around("FusedMatMul", inputs=2, domain=MICROSOFT, fault=FAULT, is_certain=True)
@works_around(*_PRODUCTS, inputs=2, fault=FAULT, is_certain=True)
def weight_in_two_layouts(node: Node, flow: Dataflow, x: Value, w: Value) -> Edit | None:
    """The readers in the layout that comes first keep the weight. Those in each other layout share a copy."""
    if (w.producer is None and len(w.uses) == 1) or element_count(w.type) is None:
        return None
    stored = _stored(w, flow)
    conflicts = flow.analysis(_Conflicts).of(stored) if stored else {}
    if stored is None or not (alike := conflicts.get(node)):
        return None

    def edit(op: Operators, node: Node) -> None:
        copies: dict[Value, Value] = {}
        is_large = stored.tensor and stored.tensor.nbytes > _LARGEST_STORED_TWICE
        if is_large and stored.elem_type in _FLOATS and len(conflicts) == 1:  # two such nodes would be merged
            copies[stored] = op.Max(stored, stored).value
        for reader in alike:
            weight = reader.inputs[1]
            assert weight is not None
            reader.replace_input(1, _copy(weight, node, flow, copies))
            remove_if_unused([weight])

    return edit


class _Conflicts:
    """For each weight, the groups of readers that need a copy of their own, each under its first reader."""

    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._found: dict[Value, dict[Node, list[Node]]] = {}

    def of(self, stored: Value) -> dict[Node, list[Node]]:
        if stored not in self._found:
            groups: dict[tuple[_Reading, Graph | None], list[Node]] = {}
            is_plain = all(node.op_type == "MatMul" for node, _ in stored.uses)  # the usual case, with one layout
            for node in () if is_plain else _readers(stored, self._flow):
                if reading := _reading(node, stored, self._flow):
                    groups.setdefault((reading, node.graph), []).append(node)
            self._found[stored] = {}
            for (own, graph), nodes in groups.items():
                keeper = next(its for its, _ in groups if its.may_collide(own))
                if graph is not None and own.layout != keeper.layout:
                    self._found[stored][graph.in_order(nodes)[0]] = nodes
        return self._found[stored]


def _source(node: Node | None, flow: Dataflow) -> Value | None:
    """The input whose memory a product may read in place of this node's result."""
    if node is None or not (node.op_type in _FUSED or has(node, Trait.RESHAPES)):
        return None
    first, *others = node.inputs
    return first if first and all(each is None or flow.is_constant(each) for each in others) else None


def _stored(w: Value, flow: Dataflow) -> Value | None:
    """The constant behind a weight."""
    if w.producer is not None and not flow.is_constant(w):
        return None
    while source := _source(w.producer, flow):
        w = source
    return w if flow.is_constant(w) else None


def _readers(value: Value, flow: Dataflow) -> Iterator[Node]:
    for node, index in value.uses:
        if index == 1 and node.op_type in _PRODUCTS:
            yield node
        elif index == 0 and _source(node, flow):
            yield from _readers(node.outputs[0], flow)


def _reading(node: Node, stored: Value, flow: Dataflow) -> _Reading | None:
    """None if the weight has one layout only."""
    w = node.inputs[1]
    shape = [size for size in (w and w.shape) or () if isinstance(size, int)]
    if w is None or sum(size > 1 for size in shape) < 2:
        return None
    is_swapped, perms = bool(node.attrs.get("transB")), []
    if node.op_type == "Einsum":
        return _Reading(None, node.attrs["equation"]) if len(set(shape)) < len(shape) else None
    if is_swapped:
        shape[-2:] = shape[-1], shape[-2]
    if node.op_type.startswith("Conv"):
        shape[:2] = sorted([shape[0] // node.attrs.get("group", 1), shape[1]])
    while w is not stored and w.producer and (source := _source(w.producer, flow)):
        if w.producer.op_type == "Transpose":
            axes = tuple(range(len(w.shape or ())))
            perm = tuple(w.producer.attrs.get("perm", axes[::-1]))
            is_swapped ^= perm == (*axes[:-2], *axes[:-3:-1])
            perms += [] if perm in (axes, (*axes[:-2], *axes[:-3:-1])) else [perm]
        w = source
    return _Reading(tuple(size for size in shape if size != 1), (node.op_type == "ConvTranspose", is_swapped, *perms))


def _copy(value: Value, before: Node, flow: Dataflow, copies: dict[Value, Value]) -> Value:
    """A copy of a constant and of all that it is computed from, since OpenVINO merges nodes with the same inputs."""
    graph, node = before.graph, value.producer
    assert graph is not None
    if value in copies or not flow.is_constant(value):
        return copies.get(value, value)
    if node is None:
        copies[value] = Value(graph.fresh_name(value.name), tensor=value.tensor)
        graph.initializers.add(copies[value])
        return copies[value]
    inputs = [each and _copy(each, before, flow, copies) for each in node.inputs]
    copy = Node(node.op_type, inputs, node.attrs, outputs=len(node.outputs), domain=node.domain)
    copy.insert_before(before)
    for old, new in zip(node.outputs, copy.outputs, strict=True):
        new.type, copies[old] = old.type, new
    return copies[value]
