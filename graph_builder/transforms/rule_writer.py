"""The `Writer` of the transforms. Its calls also run on empty tensors."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from graph_builder.dims import Size
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.opsets.op_writer import EmitterWriter
from graph_builder.ir.value import Value
from graph_builder.transforms.empty_tensors import PendingCall, Write, write_for_any_size


class RuleWriter(EmitterWriter):
    def __init__(self, emitter: Emitter) -> None:
        super().__init__(emitter)
        self.positive: list[Size | None] = []  # the sizes that the branches around the cursor have found to be above 0
        self._emitter = emitter

    def call(
        self, domain: str, op_type: str, operands: Sequence[Any], keywords: dict[str, Any], outputs: int | None = None
    ) -> Sequence[Value]:
        write = partial(super().call, domain, op_type, outputs=outputs)
        if domain or "body" in keywords:
            return write(operands, keywords)
        with self.emitter.atomic():
            return self.for_any_size(op_type, operands, keywords, write)

    def for_any_size(
        self, op_type: str, operands: Sequence[Any], keywords: dict[str, Any], write: Write
    ) -> Sequence[Value]:
        """Writes a standard operator, in a form that also holds where a size is 0."""
        return write_for_any_size(op_type, PendingCall(self._emitter, operands, keywords, write, self.positive))
