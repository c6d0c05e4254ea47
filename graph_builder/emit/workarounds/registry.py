"""The workarounds, by the operator that their pattern ends in."""

from collections.abc import Callable
from typing import TypeAlias

from graph_builder.emit.workarounds.edits import Edit

Workaround: TypeAlias = Callable[..., Edit | None]
WORKAROUNDS: dict[str, list[tuple[int, Workaround]]] = {}


def works_around(*op_types: str, inputs: int = 1) -> Callable[[Workaround], Workaround]:
    """`find(node, flow, *inputs)` gives an edit, or None. It must not find its pattern again after that edit."""

    def register(find: Workaround) -> Workaround:
        for op_type in op_types:
            WORKAROUNDS.setdefault(op_type, []).append((inputs, find))
        return find

    return register
