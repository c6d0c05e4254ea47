"""Converts a model to float16. Inputs, outputs, sequences and control-flow values stay float32, behind casts."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
from onnx import TensorProto

from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.model import Model
from graph_builder.ir.node import SCOPE_KEY, Node
from graph_builder.ir.splice import remove_if_unused
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.ir.value import LOADED, Value
from graph_builder.ops import Trait, has
from graph_builder.quantization.layers import is_op
from graph_builder.quantization.storage import TensorStore, flat_pieces
from graph_builder.schemas import ML_DOMAIN, canonical_domain, find_schema
from graph_builder.targets.target import Target
from graph_builder.tensors import Tensor
from graph_builder.types import Array, TensorType

_FLOAT, _HALF = TensorProto.FLOAT, TensorProto.FLOAT16


def half_inputs(model: Model, node: Node, target: Target) -> list[int]:
    """The positions of the inputs that become float16 with a node's results. Empty if the node cannot be converted."""
    domain, results = canonical_domain(node.domain), [value for value in node.outputs if value.name]
    schema = find_schema(domain, node.op_type, model.opsets.get(node.domain) or model.opsets.get(domain, 1))
    if schema is None or node.subgraphs or model.callee(node) or has(node, Trait.RANDOM) or is_op(node, "Cast"):
        return []
    if domain == ML_DOMAIN:  # its thresholds and coefficients are attributes
        return []
    if _needs_float32(node):
        return []
    if not all(value.elem_type for value in (*node.inputs, *results) if value):
        return []
    formals = {at: schema.input(at) for at, value in enumerate(node.inputs) if value and value.elem_type == _FLOAT}
    free = {formal.variable for formal in formals.values() if formal.variable and _HALF in formal.elem_types}
    given = {
        schema.output(at).variable for at, value in enumerate(node.outputs) if value.name and value.elem_type == _FLOAT
    }
    if not given or not given <= free or (domain and not target.has_kernel(schema, dict.fromkeys(free, _HALF))):
        return []
    # If an input must be float32, such as the scales of Resize, only inputs that share the results' type are converted.
    converted = free if all(formal.variable in free for formal in formals.values()) else given
    return [at for at, formal in formals.items() if formal.variable in converted]


def _needs_float32(node: Node) -> bool:
    """Whether a node is of those that float16 kernels refuse or get wrong."""
    if is_op(node, "ScatterND", "ScatterElements"):
        return bool(node.attrs.get("reduction", "none") != "none")
    if is_op(node, "Attention"):
        return bool(node.attrs.get("softcap")) or len(node.outputs) > 3
    return is_op(node, "BatchNormalization") and len(node.outputs) > 1  # for its running statistics


class Float16Weights:
    """The float16 copy of each tensor, cached for all candidate models."""

    def __init__(self, model: Model) -> None:
        self._store = TensorStore(model)
        self._made: dict[Tensor, Tensor] = {}
        self.errors: dict[Tensor, float] = {}

    def of(self, tensor: Tensor) -> Tensor:
        if tensor not in self._made:
            self._made[tensor] = self._store.of_pieces(_HALF, tensor.shape, self._pieces(tensor))
        return self._made[tensor]

    def _pieces(self, tensor: Tensor) -> Iterator[Array]:
        noise = signal = 0.0
        for piece in flat_pieces(tensor):
            yield (half := piece.astype(np.float16))
            with np.errstate(invalid="ignore"):  # subtracting infinities warns
                gaps = half - piece
                noise, signal = noise + float(gaps @ gaps), signal + float(piece @ piece)
        self.errors[tensor] = (noise / signal) ** 0.5 if 0 < signal < np.inf else 0.0


def to_float16(
    original: Model, nodes: Mapping[Node, list[int]], stored: Collection[tuple[Node, int]], half_weights: Float16Weights
) -> Model:
    """A copy in which `nodes` compute in float16. The weights at `stored` are float16 too, behind a cast."""
    model = original.clone()
    converter = _Float16Converter(model, half_weights)
    for node, clone in list(
        zip(RecursiveGraphIterator(original.graph), RecursiveGraphIterator(model.graph), strict=True)
    ):
        if node in nodes:
            converter.convert(clone, nodes[node])
        elif is_op(node, "Cast") or has(node, Trait.SHAPE_ONLY):
            converter.read_directly(clone)
        for index in range(len(node.inputs)):
            if (node, index) in stored:
                converter.store(clone, index)
    converter.finish()
    return model


class _Float16Converter:
    """Casts each float16 result back to float32. Consumers in float16 bypass that cast, which may leave it dead."""

    def __init__(self, model: Model, half_weights: Float16Weights) -> None:
        self._model, self._half_weights = model, half_weights
        self._narrow: dict[Value, Value] = {}
        self._widened: set[Value] = set()
        self._restored: dict[Value, Value] = {}

    def convert(self, node: Node, positions: list[int]) -> None:
        for index in positions:
            node.replace_input(index, self._narrowed(node.inputs[index]))
        for value in [value for value in node.outputs if value.name and value.elem_type == _FLOAT]:
            wide = _cast(value, _FLOAT, "float32")
            value.replace_all_uses_with(wide)
            _retype(value, _HALF)
            self._narrow[wide] = value
            self._widened.add(wide)

    def read_directly(self, node: Node) -> None:
        """Lets a cast or a shape query, which take any type, read the float16 value. A no-op cast is removed."""
        value, result = node.inputs[0], node.outputs[0]
        if value and is_op(node, "Cast") and value.elem_type == node.attrs["to"] and not result.is_public():
            result.replace_all_uses_with(value)
            node.destroy()
        elif value and value in self._widened:
            node.replace_input(0, self._narrow[value])

    def store(self, node: Node, index: int) -> None:
        value = node.inputs[index]
        if value and constant_tensor(self._model, value):
            if value not in self._restored:
                self._restored[value] = _cast(self._narrowed(value), _FLOAT, "float32")
            node.replace_input(index, self._restored[value])

    def _narrowed(self, value: Value | None) -> Value:
        assert value is not None and value.graph is not None
        if value not in self._narrow:
            source = value.producer.inputs[0] if value.producer and is_op(value.producer, "Cast") else None
            if tensor := constant_tensor(self._model, value):
                self._narrow[value] = Value(
                    value.graph.fresh_name(f"{value.name}_float16"), tensor=self._half_weights.of(tensor)
                )
                value.graph.initializers.add(self._narrow[value])
            elif source and source.elem_type == _HALF:
                self._narrow[value] = source
            elif source and source.elem_type == _FLOAT:
                self._narrow[value] = self._narrowed(source)
            else:
                self._narrow[value] = _cast(source if source and source.elem_type else value, _HALF, "float16")
        return self._narrow[value]

    def finish(self) -> None:
        constants = {
            wide: wide.name for wide, half in self._narrow.items() if half.tensor and constant_tensor(self._model, wide)
        }
        remove_if_unused(self._narrow)
        for wide, name in constants.items():
            half = self._narrow[wide]
            if half.graph is not None and name not in half.graph.names:
                half.name = name


def _cast(value: Value, elem_type: int, suffix: str) -> Value:
    """Inserts a cast right after the value's definition, where it dominates all the value's uses."""
    graph, producer = value.graph, value.producer
    assert graph is not None
    node = Node("Cast", [value], {"to": elem_type}, outputs=[graph.fresh_name(f"{value.name}_{suffix}")])
    if producer is None:
        node.insert_before(next(iter(graph)))
    else:
        node.insert_after(producer)
        if SCOPE_KEY in producer.metadata:
            node.metadata[SCOPE_KEY] = producer.metadata[SCOPE_KEY]
    node.outputs[0].type, node.outputs[0].stated = TensorType(elem_type, value.shape), None
    node.outputs[0].flags |= value.flags & LOADED
    return node.outputs[0]


def _retype(value: Value, elem_type: int) -> None:
    declared, stated = value.declared_type, value.stated
    value.type = TensorType(elem_type, value.shape)
    value.stated = TensorType(elem_type, stated.shape) if isinstance(stated, TensorType) else None
    if isinstance(declared, TensorType):
        value.declare(TensorType(elem_type, declared.shape))
