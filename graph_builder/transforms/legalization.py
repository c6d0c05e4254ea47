"""Writes the transforms' calls in forms that onnxruntime runs: in types with a kernel, and for empty tensors too."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from onnx import TensorProto

from graph_builder import targets
from graph_builder.dims import Size
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.opsets.writer import DraftWriter
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.transforms.empty_tensors import PendingCall, Write, write_for_any_size
from graph_builder.types import DTYPES, is_float

_EXACT_STAND_INS = (TensorProto.INT32, TensorProto.INT64, TensorProto.DOUBLE)


class LegalizingWriter(DraftWriter):
    """Where an operator has no kernel for a type, it computes in a type that holds the same values.

    No type holds those of float64, so such a call is decomposed, or else stays as it is.
    """

    def __init__(self, emitter: Emitter, decompose: Callable[[Node], Sequence[Value | None] | None]) -> None:
        super().__init__(emitter)
        self.positive: list[Size | None] = []  # the sizes that the branches around the cursor have found to be above 0
        self._emitter, self._decompose = emitter, decompose

    def call(
        self, domain: str, op_type: str, operands: Sequence[Any], keywords: dict[str, Any], outputs: int | None = None
    ) -> Sequence[Value]:
        write = partial(super().call, domain, op_type, outputs=outputs)
        if domain or "body" in keywords:
            return write(operands, keywords)
        data = operands[op_type == "Where" :]
        own = next((each.elem_type for each in data if isinstance(each, Value)), 0)
        if other := self._stand_in(op_type, own):
            converted = [*operands[: len(operands) - len(data)], *(self._cast(each, own, other) for each in data)]
            return [self._cast(each, other, own) for each in self.for_any_size(op_type, converted, keywords, write)]
        results = self.for_any_size(op_type, operands, keywords, write)
        node = results[0].producer
        if own == TensorProto.DOUBLE and node and node.op_type == op_type and self._lacks_kernel(op_type, own):
            return list(filter(None, self._decompose(node) or results))
        return results

    def _lacks_kernel(self, op_type: str, elem_type: int) -> bool:
        return op_type != "Cast" and not targets.has_kernel(op_type, self.opset, elem_type)

    def _stand_in(self, op_type: str, elem_type: int) -> int:
        if elem_type in (0, TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64, TensorProto.STRING):
            return 0
        if not self._lacks_kernel(op_type, elem_type):
            return 0
        # Of the integers, only what Where chooses between is known to be data, and not an index or a count.
        others: Sequence[int] = [TensorProto.FLOAT] if is_float(elem_type) else []
        if op_type == "Where" and not others:
            others = _EXACT_STAND_INS[DTYPES[elem_type].itemsize >= 4 :]
        return next((other for other in others if targets.has_kernel(op_type, self.opset, other)), 0)

    def _cast(self, item: Any, source: int, target: int) -> Any:
        return self.draft.cast(item, target) if isinstance(item, Value) and item.elem_type == source else item

    def for_any_size(
        self, op_type: str, operands: Sequence[Any], keywords: dict[str, Any], write: Write
    ) -> Sequence[Value]:
        """Writes a standard operator, in a form that also holds where a size is 0."""
        return write_for_any_size(op_type, PendingCall(self._emitter, operands, keywords, write, self.positive))
