"""How much one run of the optimizer may add to the file, and may read from external weights into memory."""

from __future__ import annotations

from collections.abc import Iterable

from graph_builder.ir.node import Node
from graph_builder.ir.value import Value

EXTERNAL_BYTES = 2**26
_FREE_GROWTH = 2**19
_NODE_BYTES = 40  # saved by removing the node


class Budget:
    def __init__(self, weight_bytes: int, step_bytes: int) -> None:
        self._growth = _FREE_GROWTH + weight_bytes // 20
        self.step = step_bytes
        self._external = EXTERNAL_BYTES
        self.spent_in_vain: set[Node] = set()  # their results could not be used, so no later round computes them again

    def grant(
        self, sources: Iterable[Value], new_bytes: int, readers: Iterable[Node | None], is_lazy: bool = False
    ) -> bool:
        """Whether constants of `new_bytes` may be computed from `sources`, in place of the nodes `readers`.

        Lazy ones read nothing yet.
        """
        leaving, read, freed, external = set(readers), 0, 0, 0
        for value in dict.fromkeys(sources):
            size = value.tensor.nbytes if value.tensor else 0
            read += size
            external += size if value.tensor and value.tensor.stored_in else 0
            if len(value.uses) <= 4 and not value.is_public():
                freed += size if all(node in leaving for node, _ in value.uses) else 0
        growth, external = new_bytes - freed - _NODE_BYTES, 0 if is_lazy else external
        if external > self._external or (growth > 0 and (growth > self._growth or new_bytes > read + self.step)):
            return False
        self._growth -= max(growth, 0)
        self._external -= external
        return True
