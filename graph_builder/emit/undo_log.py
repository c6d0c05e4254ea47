"""`UndoLog`: a record of what was inserted, in order, so that a failed call can be rolled back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from graph_builder.infer.symbols import Symbols
from graph_builder.ir import name_resolution
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value

Entry: TypeAlias = Node | Value | Callable[[], object]  # a node, an initializer, or an undo callback


class UndoLog(list[Entry]):
    def undo_from(self, start: int, symbols: Symbols) -> None:
        while len(self) > start:
            _undo(self.pop(), symbols)

    def prune_from(self, start: int, keep: Sequence[Value], symbols: Symbols) -> None:
        """Removes the nodes and initializers that are not needed for `keep`."""
        kept = set(keep)
        for entry in reversed(self[start:]):
            values = entry.outputs if isinstance(entry, Node) else (entry,) if isinstance(entry, Value) else ()
            if values and not values[0]._uses and not any(value.is_needed() or value in kept for value in values):
                _undo(entry, symbols)

    def nodes_from(self, start: int) -> list[Node]:
        return [entry for entry in self[start:] if isinstance(entry, Node) and entry.graph is not None]


def _undo(entry: Entry, symbols: Symbols) -> None:
    if isinstance(entry, Node):
        graph = entry.graph
        entry.discard()
        for value in entry.outputs:
            symbols.forget(value)
            if graph is not None and value.is_needed():
                name_resolution.release(graph, value)
    elif not isinstance(entry, Value):
        entry()
    elif entry.graph is not None and entry.is_initializer():
        entry.graph.initializers.remove(entry)
