"""A model's size after inlining its functions. Through nested calls, a small file can stand for billions of nodes."""

from graph_builder.errors import LimitError
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import RecursiveGraphIterator

MAX_INLINED_NODES = 1_000_000


def checked_inlined_size(model: Model) -> int:
    """The number of nodes after inlining. Raises `LimitError` if calls multiply them past the limit."""
    sizes: dict[Function | None, int] = {None: 1}

    def size_of(root: Graph) -> int:
        return sum(sizes[model.callee(node)] for node in RecursiveGraphIterator(root))

    for function in model.functions_callees_first():
        sizes[function] = max(size_of(function), 1)
    size = size_of(model.graph)
    if size > MAX_INLINED_NODES and size > sum(1 for _ in model.nodes()):
        raise LimitError(
            f"inlining the local functions would give {size:,} nodes, past the limit of {MAX_INLINED_NODES:,}."
        )
    return size
