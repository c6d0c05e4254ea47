"""Finding the weights of a model, and the layers that read each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from graph_builder import ops
from graph_builder.infer import Inference
from graph_builder.ir.constants import constant_of, constant_tensor
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator, all_graphs, reaches
from graph_builder.ir.value import Value
from graph_builder.quantization.storage import flat_pieces, slabs
from graph_builder.schemas import canonical_domain
from graph_builder.tensors import Tensor
from graph_builder.types import Array

FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)
INTEGERS = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT4, TensorProto.UINT4)
_FEWEST, _SHALLOWEST = 64, 4  # the fewest elements in a weight, and for each scale
_DEEPEST_MATMUL = 2**16  # a longer dot product of 8-bit values may overflow int32
_LARGEST = 1e20  # larger values are taken for masks
Perm = tuple[int, ...]


class Role(Enum):
    MATMUL = auto()  # x @ weight
    CONVOLUTION = auto()
    LOOKUP = auto()  # a Gather of rows
    OTHER = auto()  # onnxruntime has no integer kernel for it, so it reads the weight as floats


@dataclass(eq=False)
class Layer:
    """A node whose input `index` is a tensor, transposed by `perm`. `axis` is the tensor's axis of output channels."""

    node: Node
    index: int
    role: Role
    tensor: Tensor
    name: str  # the weight's name
    perm: Perm
    axis: int
    obstacle: str = ""  # why it is not quantized

    @property
    def source(self) -> Value:
        """The activations, or the indices of a lookup."""
        value = self.node.inputs[0 if self.index else 1]
        assert value is not None
        return value


@dataclass(eq=False)
class Weight:
    """A tensor, which is stored once however many layers read it.

    It is quantized as a matrix of `depth` rows, with one column for each of its `channels`.
    """

    tensor: Tensor
    name: str
    axis: int
    order: Perm  # the order of the tensor's axes in the matrix
    layout: Perm  # their order in the 8-bit form
    layers: list[Layer] = field(default_factory=list)

    @property
    def channels(self) -> int:
        return self.tensor.shape[self.axis]

    @property
    def depth(self) -> int:
        return self.tensor.size // self.channels

    def having(self, role: Role) -> list[Layer]:
        return [layer for layer in self.layers if layer.role is role]

    def pieces(self) -> Iterator[tuple[slice, Array]]:
        """The matrix in float32, some columns at a time."""
        for span, slab in slabs(self.tensor, self.axis):
            yield span, np.asarray(slab.transpose(self.order), np.float32).reshape(self.depth, -1)

    def laid_out(self, matrix: Array) -> Array:
        """Reshapes a matrix back to the tensor's axes, in the order of `layout`."""
        return matrix.reshape([self.tensor.shape[axis] for axis in self.order]).transpose(
            between(self.order, self.layout)
        )


def between(old: Perm, new: Perm) -> Perm:
    """The transposition from one order of axes to another."""
    return tuple(map(old.index, new))


def is_op(node: Node | None, *op_types: str) -> bool:
    return node is not None and node.op_type in op_types and not canonical_domain(node.domain)


def weight_inputs(model: Model, inference: Inference, node: Node) -> dict[int, int]:
    """The positions of the inputs that may be weights, each with its axis of output channels."""
    weights = ops.operator(node.domain, node.op_type).weights
    call = ops.Call.of(node, inference) if weights and not model.callee(node) else None
    return {at: axis for at, axis in weights(call).items() if at < len(node.inputs)} if weights and call else {}


def find_layers(model: Model, kept: Mapping[Node, str]) -> list[Layer]:
    """The layers of a typed model, also in subgraphs. `kept` has the nodes to leave alone, each with the reason."""
    inference, layers = Inference(model), []
    for node in RecursiveGraphIterator(model.graph):
        for index, axis in weight_inputs(model, inference, node).items():
            stored = stored_behind(node.inputs[index])
            if stored is None or not -len(stored.perm) <= axis < len(stored.perm):
                continue
            role = _role(node, index, stored.tensor, stored.perm[axis], axis)
            layer = Layer(node, index, role, stored.tensor, stored.value.name, stored.perm, stored.perm[axis])
            layer.obstacle = kept.get(node) or _obstacle(model, stored)
            layers.append(layer)
            if role is Role.MATMUL:  # its other input counts as activations, even if it is constant
                break
    return layers


def integer_weights(model: Model) -> Iterator[Tensor]:
    """The weights that are quantized already.

    Masks, which old exporters store in 8 bits and cast to bool, do not count.
    """

    def moves(node: Node, index: int) -> bool:
        return ops.has(node, ops.Trait.MOVES)

    def computes(node: Node, index: int) -> bool:
        is_mask = node.outputs[0].elem_type == TensorProto.BOOL or ops.has(node, ops.Trait.SHAPE_ONLY)
        return not is_mask and not moves(node, index)

    for value in (value for graph in all_graphs(model.graph) for value in graph.names.values()):
        tensor = constant_tensor(model, value) if value.elem_type in INTEGERS else None
        if tensor and len(tensor.shape) > 1 and reaches(value, computes, moves, too_far=True):
            yield tensor


class _Stored(NamedTuple):
    value: Value
    tensor: Tensor
    perm: Perm


def stored_behind(value: Value | None) -> _Stored | None:
    """The float constant behind a value, looking through transposes and casts."""
    if value is None or value.elem_type not in FLOATS:
        return None
    node = value.producer
    if node is not None and is_op(node, "Transpose", "Identity", "Cast"):
        found = stored_behind(node.inputs[0])
        if found and node.op_type == "Transpose":
            perm = node.attrs.get("perm") or range(len(found.perm))[::-1]
            return found._replace(perm=tuple(found.perm[axis] for axis in perm))
        return found
    tensor = constant_of(node) if node else value.tensor
    if tensor is None or len(tensor.shape) < 2 or not tensor.size:
        return None
    return _Stored(value, tensor, tuple(range(len(tensor.shape))))


def _role(node: Node, index: int, tensor: Tensor, channels: int, axis: int) -> Role:
    if is_op(node, "Conv"):
        return Role.CONVOLUTION
    if len(tensor.shape) != 2:
        return Role.OTHER
    if is_op(node, "MatMul", "Gemm") and index == 1 and tensor.shape[1 - channels] <= _DEEPEST_MATMUL:
        return Role.MATMUL
    is_ranked = all(value and value.shape is not None for value in node.inputs)
    return Role.LOOKUP if is_op(node, "Gather") and axis % 2 == 0 and is_ranked else Role.OTHER


def _obstacle(model: Model, stored: _Stored) -> str:
    if constant_tensor(model, stored.value):
        return ""
    if stored.value.is_graph_input():
        return "a feed may override its weight; g.freeze() makes that a constant"
    return "its weight is sparse, or an annotation refers to it"


def gather_weights(layers: list[Layer]) -> list[Weight]:
    """The weights of the layers that can be quantized. The other layers get their `obstacle` set."""
    free = [layer for layer in layers if not layer.obstacle]
    _tie_copies(free)
    by_tensor: dict[Tensor, list[Layer]] = defaultdict(list)
    for layer in free:
        by_tensor[layer.tensor].append(layer)
    weights = []
    for weight in map(_weight, by_tensor.values()):
        obstacle = _unfit(weight)
        for layer in weight.layers:
            layer.obstacle = obstacle
        weights += [] if obstacle else [weight]
    return weights


def _weight(layers: list[Layer]) -> Weight:
    first = min(layers, key=lambda layer: layer.role.value)
    for layer in layers:
        if layer.axis != first.axis:  # the scales would lie along its reduction axis
            layer.role = Role.OTHER
    others = tuple(axis for axis in first.perm if axis != first.axis)
    # An integer convolution sums over the channels first, and a lookup needs each row contiguous.
    order = (*others[1:], others[0], first.axis) if first.role is Role.CONVOLUTION else (*others, first.axis)
    lookups = [layer for layer in layers if layer.role is Role.LOOKUP]
    layout = lookups[0].perm if lookups else order if first.role is Role.MATMUL else first.perm
    return Weight(first.tensor, first.name, first.axis, order, layout, layers)


def _unfit(weight: Weight) -> str:
    if weight.tensor.size < _FEWEST or weight.depth < _SHALLOWEST:
        return "its weight is too small to gain anything"
    if not all(np.abs(piece).max().astype(np.float64) < _LARGEST for piece in flat_pieces(weight.tensor)):
        return "its weight holds a NaN, an infinity or a mask's large number"
    return ""


def _tie_copies(layers: list[Layer]) -> None:
    """Exporters often store a tied embedding twice, once transposed. This makes the MatMul share the lookup table."""
    tables = {_sizes(layer): layer for layer in layers if layer.role is Role.LOOKUP}
    for layer in layers:
        table = tables.get(_sizes(layer)) if layer.role is Role.MATMUL else None
        if table and table.tensor is not layer.tensor and _holds_the_same(table, layer):
            layer.perm = layer.perm if layer.axis == table.axis else layer.perm[::-1]
            layer.tensor, layer.name, layer.axis = table.tensor, table.name, table.axis


def _sizes(layer: Layer) -> tuple[int, int]:
    return layer.tensor.shape[layer.axis], layer.tensor.size


def _holds_the_same(a: Layer, b: Layer) -> bool:
    pairs = zip(slabs(a.tensor, a.axis), slabs(b.tensor, b.axis), strict=True)
    return all(np.array_equal(x, y if a.axis == b.axis else y.T) for (_, x), (_, y) in pairs)
