"""Drops what a model does not need in order to run: doc strings, nodes' metadata, and types that can be inferred."""

from graph_builder.errors import GraphBuilderError
from graph_builder.infer import Inference
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import RecursiveGraphIterator, all_graphs
from graph_builder.ir.value import LOADED, Value
from graph_builder.passes.value_info import declare_hidden_sizes
from graph_builder.types import TensorType, Type, type_from_proto


def strip(model: Model) -> None:
    model.fields.pop("doc_string", None)
    for root in model.roots:
        for graph in all_graphs(root):
            _drop_texts(graph)
        _drop_declarations(Inference(model, root))
        root.touch()


def _drop_texts(graph: Graph) -> None:
    graph.doc_string = ""
    graph.extra.pop("attribute_docs", None)
    for node in graph:
        node.doc_string, node.metadata = "", {}
        if node.extra:
            node.extra = {key: value for key, value in node.extra.items() if key != "attribute_docs"}
    for value in graph.names.values():
        if value.declared is not None and value.declared.doc_string:
            plain = type(value.declared)()
            plain.CopyFrom(value.declared)
            plain.ClearField("doc_string")
            value.declared = plain
    graph.touch()


def _drop_declarations(inference: Inference) -> None:
    """Each node is inferred from what its inputs have with the declarations, so one that stays serves all behind it."""
    inference.run()
    for node in RecursiveGraphIterator(inference.root):
        try:
            facts = inference.facts(
                node.domain, node.op_type, node.inputs, node.attrs, len(node.outputs), node.overload
            )
        except GraphBuilderError:
            continue
        for value, fact in zip(node.outputs, facts, strict=False):
            if not value.is_graph_output() and _says_as_much(fact.type, value):
                value.declared = None
                value.flags |= LOADED  # so that no inferred type is written in its place
    for graph in all_graphs(inference.root):
        for value in graph.initializers.values():
            if not value.is_graph_input() and not value.is_graph_output():
                value.declared = None
    declare_hidden_sizes(inference)


def _says_as_much(inferred: Type | None, value: Value) -> bool:
    """The name of a size that depends on data is not counted, since inference makes one up."""
    stated = type_from_proto(value.declared.type) if value.declared else value.stated
    if not isinstance(inferred, TensorType) or not isinstance(stated, TensorType):
        return stated is None or inferred is not None
    if inferred.shape is None or stated.shape is None:
        return stated.shape is None and bool(inferred.elem_type)
    pairs = zip(inferred.shape, stated.shape, strict=False)
    return bool(inferred.elem_type) and not any(ours is None and isinstance(theirs, int) for ours, theirs in pairs)
