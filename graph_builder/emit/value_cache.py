"""`ValueCache`: deduplicates a graph's constants and computed sizes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypeAlias
from weakref import ref

import numpy as np

from graph_builder.emit.cursor import Cursor
from graph_builder.interop import memory_owner
from graph_builder.ir.graph import Graph
from graph_builder.ir.value import INPUT, Value
from graph_builder.ops.call import content_of, has_content
from graph_builder.tensors import Tensor
from graph_builder.types import Array, TensorType

_SHARED_SIZE = 8  # equal lists of axes and sizes up to this length are shared; weights only if they are the same array
_SMALL_BYTES, _MOST_SMALL = 1024, 512  # caching every small array would cost more than storing some twice


# First comes the owner of the array's memory, whose id may be reused once it is freed.
_Weight: TypeAlias = "tuple[ref[object], Value, Tensor]"


class ValueCache:
    __slots__ = ("_computed", "_constants", "_small_weights", "_types", "_weights")

    def __init__(self) -> None:
        self._constants: dict[Hashable, tuple[Value, Tensor]] = {}
        self._weights: dict[Hashable, _Weight] = {}  # keyed by the address of the user's array
        self._small_weights: dict[Hashable, _Weight] = {}
        self._computed: dict[Hashable, Value] = {}
        self._types: dict[tuple[int, tuple[int, ...]], tuple[TensorType, bool]] = {}

    def constant(self, array: Array, root: Graph, source: Array | None = None) -> Value:
        """A constant for an array: one that the graph has already, or a new one that is yet to be stored.

        `source` is the user's own array, if `array` was converted from it.
        """
        if array.dtype.kind == "O" or (array.size != 1 and (array.size > _SHARED_SIZE or array.dtype.kind != "i")):
            return self._weight(array, root, array if source is None else source)
        key = array.dtype, array.shape, array.tobytes()
        if (known := self._constants.get(key)) and _is_as_stored(known[0], known[1], root):
            return known[0]
        value = self.value_of(tensor := Tensor(array))
        self._constants[key] = value, tensor
        return value

    def _weight(self, array: Array, root: Graph, source: Array) -> Value:
        owner = source if source.base is None else memory_owner(source)
        key: Hashable = id(owner)
        if owner is not source or array is not source:
            key = key, source.__array_interface__["data"], source.shape, source.strides, source.dtype, array.dtype
        weights = self._weights if array.nbytes > _SMALL_BYTES else self._small_weights
        if known := weights.get(key):
            known_owner, value, tensor = known
            if known_owner() is owner and _is_as_stored(value, tensor, root) and _holds(tensor, array):
                return value
        value = self.value_of(tensor := Tensor(array))
        if len(self._small_weights) == _MOST_SMALL:
            self._small_weights.clear()
        weights[key] = ref(owner), value, tensor
        return value

    def value_of(self, tensor: Tensor, name: str = "") -> Value:
        """A new constant, which is yet to be stored."""
        form = tensor.elem_type, tensor.shape
        known = self._types.get(form)
        if known is None:
            known = self._types[form] = tensor.type, has_content(tensor)
        value = Value(name, known[0], tensor)
        if known[1]:
            value.content = content_of(tensor)
        return value

    def computed(self, key: Hashable, cursor: Cursor) -> Value | None:
        """The value cached under a key, if it dominates the insertion point."""
        value = self._computed.get(key)
        return value if value is not None and cursor.follows(value) else None

    def keep(self, key: Hashable, value: Value) -> Value:
        self._computed[key] = value
        return value

    def clear(self) -> None:
        self._constants.clear()
        self._weights.clear()
        self._small_weights.clear()
        self._computed.clear()


def _is_as_stored(value: Value, tensor: Tensor, root: Graph) -> bool:
    """Literals share an initializer, unless the user has since replaced its data or made it public."""
    return value._tensor is tensor and value.owner is root and not (value.output_count or value.flags & INPUT)


def _holds(tensor: Tensor, array: Array) -> bool:
    """Whether a tensor has the values that the array has at present."""
    stored = tensor.array
    if stored is None or stored.shape != array.shape or stored.dtype != array.dtype or not tensor.is_intact:
        return False
    if stored.dtype.kind == "O":
        return bool(stored.tolist() == array.tolist())
    is_same_memory = stored.strides == array.strides and np.may_share_memory(stored, array)
    return is_same_memory or stored.tobytes() == array.tobytes()
