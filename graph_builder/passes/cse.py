"""Common subexpression elimination, and deduplication of initializers."""

import hashlib
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import Any

from graph_builder.infer import Inference
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.value import GENERATED, Value
from graph_builder.ops import Trait, operator_of
from graph_builder.passes.tied_weights import preference
from graph_builder.tensors import SparseTensor, Tensor, TensorView
from graph_builder.types import is_float

_RANDOM, _COMMUTATIVE = Trait.RANDOM.value, Trait.COMMUTATIVE.value  # plain ints are much faster
_SAMPLE = 256  # elements; a larger tensor is read in full only if its samples equal another's


def _fingerprint(tensor: Tensor) -> tuple[Any, ...]:
    if tensor.size <= _SAMPLE:
        sample = b"".join(tensor.chunks())
    elif tensor.is_plain:
        sample = tensor.sample().tobytes()
    else:
        sample = tensor.read(tensor.nbytes // 2, _SAMPLE) if tensor.file else b""
    return tensor.elem_type, tensor.shape, sample


def _digest(tensor: Tensor) -> bytes:
    digest = hashlib.sha256()
    for chunk in tensor.chunks():
        digest.update(chunk)
    return digest.digest()


class Duplicates:
    """Remembers what it has read, since the pipeline asks again after each round."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._fingerprints: dict[Tensor, tuple[Any, ...]] = {}
        self._digests: dict[Tensor, bytes] = {}

    def merge(self, graph: Graph, outer: ChainMap[Any, Value] | None = None) -> None:
        seen: ChainMap[Any, Value] = ChainMap() if outer is None else outer.new_child()
        own = seen.maps[0] if outer is None else seen
        for value in sorted(graph.initializers.by_name.values(), key=lambda value: value.flags & GENERATED):
            tensor = self._model.constant(value)
            if tensor is None or value.is_graph_input():
                continue
            key = self._fingerprint(tensor)
            first = own.setdefault(key, value)
            if first is not value and tensor.size > _SAMPLE and first.tensor:
                own.setdefault((key, self._digest(first.tensor)), first)
                first = own.setdefault((key, self._digest(tensor)), value)
            if first is not value and not value.is_public():
                value.replace_all_uses_with(first)
                del graph.initializers[value.name]
        for node in graph:
            for subgraph in node.subgraphs:
                self.merge(subgraph, seen)

    def transposes(self, graph: Graph, smallest: int) -> Iterator[tuple[Value, Value]]:
        """Each float matrix of over `smallest` bytes that is the transpose of another, with that one."""
        matrices = {
            value: tensor
            for value in graph.initializers.by_name.values()
            if (tensor := self._model.constant(value)) and len(tensor.shape) == 2 and tensor.nbytes > smallest
            if tensor.is_plain and is_float(tensor.elem_type) and value.uses and not value.is_graph_input()
        }
        seen: dict[tuple[Any, ...], tuple[Value, Tensor]] = {}
        for value in sorted(matrices, key=preference):
            elem_type, shape, sample = self._fingerprint(tensor := matrices[value])
            first, transposed = seen.get((elem_type, shape[::-1], sample), (None, tensor))
            if first and not value.is_public() and self._digest(transposed) == self._digest(tensor):
                yield value, first
            else:
                seen.setdefault((elem_type, shape, sample), (value, TensorView.of(tensor).transpose(None)))

    def _fingerprint(self, tensor: Tensor) -> tuple[Any, ...]:
        return self._fingerprints.get(tensor) or self._fingerprints.setdefault(tensor, _fingerprint(tensor))

    def _digest(self, tensor: Tensor) -> bytes:
        return self._digests.get(tensor) or self._digests.setdefault(tensor, _digest(tensor))


def _attribute_key(value: Any) -> Any:
    """Tells 0.0 from -0.0, and lets NaN equal itself. A large tensor is compared once it is an initializer."""
    if isinstance(value, tuple):
        return value if not value or type(value[0]) is int else tuple(map(_attribute_key, value))
    if (
        isinstance(value, Tensor)
        and value.is_readable
        and value.size <= _SAMPLE
        and not isinstance(value, SparseTensor)
    ):
        return _fingerprint(value)
    return value.hex() if isinstance(value, float) else value if value.__hash__ else id(value)


def _operation(inference: Inference, node: Node) -> tuple[object, bool]:
    """A key for a node's operator and attributes, and whether it commutes. No key if it may be random or is custom."""
    schema = inference.schema(node.domain, node.op_type)
    if schema is None or (traits := operator_of(schema).traits) & _RANDOM:
        return None, False
    attrs = frozenset(
        (name, _attribute_key(value))
        for name, value in node.attrs.items()
        if isinstance(value, float) or value != schema.default(name)
    )
    return (schema, attrs), bool(traits & _COMMUTATIVE)


class CommonNodes:
    """Merges the nodes that apply one operation to the same values. It needs no types, so it may precede inference."""

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        # Nodes with equal attributes mostly share one dict of them. Each entry keeps its dict alive, and so its id.
        self._operations: dict[tuple[str, str, int], tuple[object, bool, dict[str, Any]]] = {}

    def merge(self, graph: Graph, outer: Sequence[dict[Any, Node]] = ()) -> None:
        seen: dict[Any, Node] = {}
        for node in graph:
            if node.subgraphs:
                for subgraph in node.subgraphs:
                    self.merge(subgraph, [*outer, seen])
                continue
            form, inputs = (node._op_type, node._domain, id(node.attrs)), node.inputs
            if form not in self._operations:
                self._operations[form] = *_operation(self._inference, node), node.attrs
            operation, commutes, _ = self._operations[form]
            if operation is None:
                continue
            asked = len(node.outputs) == 1 or tuple(bool(value.name) for value in node.outputs)
            key = operation, frozenset(inputs) if commutes and len(inputs) == 2 else inputs, asked
            first = next((table[key] for table in outer if key in table), None) if outer else None
            first = first or seen.setdefault(key, node)
            if first is not node:
                _merge(node, first)


def _merge(node: Node, first: Node) -> None:
    """An output of the graph keeps a node of its own, unless the first node's result can take its name."""
    pairs = list(zip(node.outputs, first.outputs, strict=True))
    for old, new in pairs:
        if old.is_public() and not new.can_take_name_in(node.graph):
            return
    for old, new in pairs:
        old.replace_all_uses_with(new)
    if pairs:
        node.destroy()
