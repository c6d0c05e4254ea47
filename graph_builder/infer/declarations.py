"""Finding what a model declares and inference disproves."""

from collections.abc import Iterator

from graph_builder.infer.engine import Inference
from graph_builder.ir.traversal import all_graphs
from graph_builder.ir.value import Value
from graph_builder.types import Type, contradicts


def contradicted(inference: Inference) -> Iterator[tuple[Value, Type | None]]:
    """Each value whose declared type is provably wrong, with that type."""
    read: dict[bytes, Type | None] = {}  # a cache: few distinct types are declared
    for graph in all_graphs(inference.root):
        for value in graph.names.values():
            if value.declared is not None and not (graph is inference.root and value.is_graph_input()):
                key = value.declared.type.SerializeToString()
                declared = read.get(key) or read.setdefault(key, inference.read_type(value.declared.type))
                if contradicts(declared, value.type):
                    yield value, declared
