"""Run-time checks: what torch asserts, and what a capture assumed about sizes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from graph_builder.builder.facade import GraphBuilder
from graph_builder.dims import Condition, Truth, substitute
from graph_builder.dsl.assertions import assertion
from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.errors import ShapeError

_LONG = 1024  # stands for a symbolic size, where the sizes of tensors are compared


class Checks:
    """The checks of one graph. They are written last, and a result waits for them, so no optimizer drops them."""

    def __init__(self, g: GraphBuilder) -> None:
        self._g = g
        self.pending: dict[object, tuple[Condition | Var, str]] = {}

    def add(self, holds: Truth | Var, message: str) -> None:
        if isinstance(holds, Var):
            self.pending.setdefault(holds.value, (holds, message))
        elif isinstance(holds, Condition):
            self.pending.setdefault(holds.key(), (holds, message))
        elif not holds:
            raise ShapeError(message)

    def failing_at(self, sizes: Mapping[str, int]) -> list[str]:
        """The messages of the checks that inputs of these sizes are sure to fail."""
        return [
            message
            for holds, message in self.pending.values()
            if isinstance(holds, Condition) and holds.map_sizes(lambda size: substitute(size, sizes)) is False
        ]

    def guarded(self, results: Sequence[Var]) -> list[Var]:
        """The results, of which the smallest is a copy that exists only if all the checks pass."""
        guarded = list(results)
        if self.pending:
            smallest = min(range(len(results)), key=lambda index: _cost_of_a_copy(results[index]))
            # onnxruntime starts with the later of a node's inputs, so a run fails with the check's message.
            waiting, token = op.Unsqueeze(results[smallest], axes=[0]), self._g.constant(np.zeros((), np.int64))
            for holds, message in self.pending.values():
                token = assertion(self._g.constant(~holds).reshape(()), token, message)
            guarded[smallest] = op.Gather(waiting, token)
        return guarded

    @contextmanager
    def of_subgraph(self) -> Iterator[None]:
        outer, self.pending = self.pending, {}
        try:
            yield
        finally:
            self.pending = outer


def _cost_of_a_copy(result: Var) -> tuple[bool, int]:
    """An input that has grown, as a decoder's cache does, could no longer be updated in place."""
    node = result.value.producer
    has_grown = bool(node and node.op_type == "Concat" and node.inputs[0] and node.inputs[0].is_graph_input())
    return has_grown, math.prod(size if type(size) is int else _LONG for size in result.shape)
