"""Keeping what a model declares in line with what inference finds, after the model was changed."""

from collections.abc import Iterator

from onnx import ValueInfoProto

from graph_builder.infer.engine import Inference
from graph_builder.ir.traversal import all_graphs
from graph_builder.ir.value import Value
from graph_builder.types import Type, contradicts


def contradicted(inference: Inference) -> Iterator[tuple[Value, Type | None]]:
    """Each value whose declared type is provably wrong, with that type."""
    for graph in all_graphs(inference.root):
        for value in graph.names.values():
            if value.declared is not None and not (graph is inference.root and value.is_graph_input()):
                declared = inference.read_type(value.declared.type)
                if contradicts(declared, value.type):
                    yield value, declared


def redeclare(value: Value, type_: Type | None) -> None:
    """Declares another type, and keeps the doc string and the metadata."""
    info = ValueInfoProto()
    if value.declared is not None:
        info.CopyFrom(value.declared)
    denotation = info.type.denotation
    info.ClearField("type")
    if type_ is not None:
        info.type.CopyFrom(type_.proto)
        if denotation:
            info.type.denotation = denotation
    value.declared = info
    root = value.graph
    while root is not None:
        root.loaded_length, root = -1, root.outer
