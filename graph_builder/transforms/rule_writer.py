"""The `Writer` of the transforms. Its calls are legalized as calls by Var are, and also run on empty tensors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from graph_builder.dims import Size
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.opsets.op_writer import EmitterWriter
from graph_builder.errors import UnsupportedError
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.transforms.empty_tensors import PendingCall, Write, write_for_any_size


class RuleWriter(EmitterWriter):
    """A call that legalization refuses is written as its decomposition, if it has one."""

    def __init__(self, emitter: Emitter, decompose: Callable[[Node], Sequence[Value | None] | None]) -> None:
        super().__init__(emitter)
        self.positive: list[Size | None] = []  # the sizes that the branches around the cursor have found to be above 0
        self._emitter, self._decompose = emitter, decompose

    @contextmanager
    def legalizing(self, is_on: bool = True) -> Iterator[None]:
        was_on, self.emitter.legalizes = self.emitter.legalizes, is_on
        try:
            yield
        finally:
            self.emitter.legalizes = was_on

    def call(
        self, domain: str, op_type: str, operands: Sequence[Any], keywords: dict[str, Any], outputs: int | None = None
    ) -> Sequence[Value]:
        write = partial(super().call, domain, op_type, outputs=outputs)
        if domain or "body" in keywords:
            return write(operands, keywords)
        try:
            with self.emitter.atomic(), self.legalizing():
                return self.for_any_size(op_type, operands, keywords, write)
        except UnsupportedError:
            with self.legalizing(False):
                node = write(operands, keywords)[0].producer
            if node is None or node.op_type != op_type or not (results := self._decompose(node)):
                raise
            return list(filter(None, results))

    def for_any_size(
        self, op_type: str, operands: Sequence[Any], keywords: dict[str, Any], write: Write
    ) -> Sequence[Value]:
        """Writes a standard operator, in a form that also holds where a size is 0."""
        return write_for_any_size(op_type, PendingCall(self._emitter, operands, keywords, write, self.positive))
