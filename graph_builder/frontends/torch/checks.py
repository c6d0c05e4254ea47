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
            sizes = [math.prod(size if type(size) is int else _LONG for size in each.shape) for each in results]
            smallest = sizes.index(min(sizes))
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
