"""Attribute values: int, float, str, `Tensor`, `Graph`, `TypeProto`, tuples of those, and references."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import AttributeProto, SparseTensorProto, TensorProto, TypeProto

from graph_builder.errors import SignatureError
from graph_builder.interop import native
from graph_builder.schemas import history
from graph_builder.tensors import SparseTensor, Tensor

if TYPE_CHECKING:
    from graph_builder.ir.node import Node

LIST_KINDS: dict[int, int] = {
    AttributeProto.INT: AttributeProto.INTS,
    AttributeProto.FLOAT: AttributeProto.FLOATS,
    AttributeProto.STRING: AttributeProto.STRINGS,
    AttributeProto.TENSOR: AttributeProto.TENSORS,
    AttributeProto.SPARSE_TENSOR: AttributeProto.SPARSE_TENSORS,
    AttributeProto.GRAPH: AttributeProto.GRAPHS,
    AttributeProto.TYPE_PROTO: AttributeProto.TYPE_PROTOS,
}
ITEM_KINDS = {plural: single for single, plural in LIST_KINDS.items()}
# The attribute type of each Python type. `Graph` registers itself, to avoid an import cycle.
KINDS: dict[type, int] = {
    int: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    str: AttributeProto.STRING,
    Tensor: AttributeProto.TENSOR,
    SparseTensor: AttributeProto.SPARSE_TENSOR,
    TypeProto: AttributeProto.TYPE_PROTO,
}


@dataclass(frozen=True)
class AttributeRef:
    """Stands, in a function's body, for the function's attribute `name`. `kind` is an `AttributeProto` type.

    >>> AttributeRef("slope", AttributeProto.FLOAT)
    AttributeRef(name='slope', kind=1)
    """

    name: str
    kind: int


class EmptyList(tuple[Any, ...]):
    """An empty list attribute, which still needs an attribute type."""

    kind: int

    def __new__(cls, kind: int) -> EmptyList:
        empty = super().__new__(cls)
        empty.kind = kind
        return empty

    def __getnewargs__(self) -> tuple[int]:
        return (self.kind,)


def kind_of(value: Any) -> int:
    """The `AttributeProto` type of an attribute's value."""
    if isinstance(value, (AttributeRef, EmptyList)):
        return value.kind
    return LIST_KINDS[KINDS[type(value[0])]] if isinstance(value, tuple) else KINDS[type(value)]


def is_plain_list(items: Sequence[Any], kind: int) -> bool:
    """Whether nodes hold these items as they are. It saves checking each of a tree ensemble's millions."""
    if {KINDS.get(each) for each in set(map(type, items))} != {kind}:
        return False
    return kind != AttributeProto.INT or (min(items) >= -(2**63) and max(items) < 2**63)


def as_attribute(name: str, value: Any) -> Any:
    """A user's value in the form that nodes hold."""
    value = native(value)
    if isinstance(value, (int, np.integer, np.bool_)):
        if not -(2**63) <= int(value) < 2**63:
            raise SignatureError(f"the attribute {name!r} cannot hold {value}, which does not fit 64 bits.")
        return int(value)
    if type(value) in KINDS or isinstance(value, (AttributeRef, EmptyList)):
        return value
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, (str, bytes)):
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
    if isinstance(value, (np.ndarray, TensorProto)):
        return Tensor(deepcopy(value) if isinstance(value, TensorProto) else value)
    if isinstance(value, SparseTensorProto):
        return SparseTensor.from_proto(deepcopy(value))
    if isinstance(value, Iterable) and not isinstance(value, dict) and not hasattr(value, "__array_function__"):
        items = tuple(as_attribute(name, item) for item in value)
        kinds = {KINDS.get(type(item)) for item in items}
        if kinds == {AttributeProto.INT, AttributeProto.FLOAT}:
            return tuple(map(float, items))
        if len(kinds) <= 1 and None not in kinds:
            return items or EmptyList(AttributeProto.INTS)
    raise SignatureError(f"the attribute {name!r} cannot hold {value!r:.80}.")


def as_attribute_of(op_type: str, domain: str, name: str, value: Any) -> Any:
    """`as_attribute`, with whole numbers as floats and an empty list of the right kind where the operator says so."""
    held = as_attribute(name, value)
    kind = next((each.attributes[name].kind for each in history(domain, op_type) if name in each.attributes), 0)
    if kind == AttributeProto.FLOAT and isinstance(held, int):
        return float(held)
    if kind in LIST_KINDS.values() and isinstance(held, EmptyList):
        return EmptyList(kind)
    if kind == AttributeProto.FLOATS and isinstance(held, tuple) and kind_of(held) == AttributeProto.INTS:
        return tuple(map(float, held))
    return held


class Attributes(MutableMapping[str, Any]):
    """A node's attributes by name. Nodes may share one dict, so a change gives the node a new one."""

    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        self._node = node

    def __getitem__(self, name: str) -> Any:
        return self._node.attrs[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._node.attributes = {**self._node.attrs, name: value}

    def __delitem__(self, name: str) -> None:
        attrs = dict(self._node.attrs)
        del attrs[name]
        self._node.attributes = attrs

    def __iter__(self) -> Iterator[str]:
        return iter(self._node.attrs)

    def __len__(self) -> int:
        return len(self._node.attrs)

    def __repr__(self) -> str:
        return repr(self._node.attrs)
