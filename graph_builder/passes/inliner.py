"""Inlines the local functions, unless that would add much to the file."""

from graph_builder.emit.inline import inline_calls
from graph_builder.ir.call_size import checked_inlined_size
from graph_builder.ir.model import Model
from graph_builder.serde.in_memory import weight_bytes

_NODE_BYTES = 50  # about what a node takes in a file
_FREE_GROWTH = 2**20


def inline_functions(model: Model) -> None:
    if not model.functions:
        return
    before, after = sum(1 for _ in model.nodes()), checked_inlined_size(model)
    if (after - before) * _NODE_BYTES <= _FREE_GROWTH + weight_bytes(model) / 20:
        inline_calls(model, model.functions_used_by(model.graph).values())
