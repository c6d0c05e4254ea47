"""`Reusable`: the small constants and computed sizes that a graph has, so that none is written twice."""

from __future__ import annotations

from collections.abc import Hashable

from graph_builder.emit.cursor import Cursor
from graph_builder.ir.graph import Graph
from graph_builder.ir.value import Value
from graph_builder.ops.call import content_of
from graph_builder.tensors import Tensor
from graph_builder.types import Array, TensorType

_SHARED_SIZE = 8  # lists of axes and sizes are shared between calls; weights never are


class Reusable:
    __slots__ = ("_computed", "_constants", "_types")

    def __init__(self) -> None:
        self._constants: dict[Hashable, tuple[Value, Tensor]] = {}
        self._computed: dict[Hashable, Value] = {}
        self._types: dict[tuple[int, tuple[int, ...]], TensorType] = {}

    def constant(self, array: Array, root: Graph) -> Value:
        """A constant for an array: one that the graph has already, or a new one that is yet to be stored."""
        key = None
        if array.size == 1 or (array.size <= _SHARED_SIZE and array.dtype.kind == "i"):
            key = None if array.dtype.kind == "O" else (array.dtype, array.shape, array.tobytes())
            if known := self._constants.get(key):
                value, data = known
                # Equal literals share an initializer, unless the user has since replaced its data or made it public.
                if (
                    value._tensor is data
                    and value._owner is root
                    and not (value._output_count or value.is_graph_input())
                ):
                    return value
        tensor = Tensor(array)
        form = tensor.elem_type, tensor.shape
        value = Value("", self._types.get(form) or self._types.setdefault(form, tensor.type), tensor)
        if array.size == 1 or array.dtype.kind != "f":
            value.content = content_of(tensor)
        if key:
            self._constants[key] = value, tensor
        return value

    def computed(self, key: Hashable, cursor: Cursor) -> Value | None:
        """The value that was kept under a key, if a node at the cursor can read it."""
        value = self._computed.get(key)
        return value if value is not None and cursor.follows(value) else None

    def keep(self, key: Hashable, value: Value) -> Value:
        self._computed[key] = value
        return value

    def clear(self) -> None:
        self._constants.clear()
        self._computed.clear()
