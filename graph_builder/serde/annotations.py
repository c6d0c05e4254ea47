"""The parts of a model that refer to values by name: quantization annotations, sharding and training info."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from onnx import GraphProto

from graph_builder.errors import GraphError
from graph_builder.ir import naming
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import all_graphs
from graph_builder.ir.value import PINNED


def _mentions(graph: Graph) -> Iterator[tuple[Any, str]]:
    """Each message that names a value, with the field that does."""
    for annotation in graph.extra.get("quantization_annotation", ()):
        yield annotation, "tensor_name"
        yield from ((entry, "value") for entry in annotation.quant_parameter_tensor_names)
    for node in graph:
        for configuration in node.extra.get("device_configurations", ()) if node.extra else ():
            yield from ((spec, "tensor_name") for spec in configuration.sharding_spec)


def names_read_by(proto: GraphProto) -> set[str]:
    """The names that a subgraph takes from the graphs around it."""
    defined = {"", *(each.name for each in proto.input), *(each.name for each in proto.initializer)}
    defined.update(each.values.name for each in proto.sparse_initializer)
    read: set[str] = set()
    for node in proto.node:
        names = set(node.input)
        for attribute in node.attribute:
            for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                names |= names_read_by(graph)
        read |= names - defined
        defined.update(node.output)
    return read | ({each.name for each in proto.output} - defined)


def _trained(model: Model) -> set[str]:
    names: set[str] = set()
    for info in model.fields.get("training_info", ()):
        names |= names_read_by(info.algorithm) | names_read_by(info.initialization)
        names.update(
            name for entry in (*info.initialization_binding, *info.update_binding) for name in (entry.key, entry.value)
        )
    return names


def pin_annotated(model: Model) -> None:
    """Marks the values that are referred to by name, so that passes leave them be."""
    mentioned = [(model.graph, name) for name in _trained(model)]
    for root in model.roots:
        mentioned += [(graph, getattr(*mention)) for graph in all_graphs(root) for mention in _mentions(graph)]
    for graph, name in mentioned:
        if value := naming.find(graph, name):
            value.flags |= PINNED


def rename_mentions(model: Model, old: str, new: str) -> None:
    if old in _trained(model):
        raise GraphError(f"{old!r} cannot be renamed, because the model's training info refers to it.")
    for graph in all_graphs(model.graph):
        if graph is model.graph or old not in graph.names:
            _own_annotations(graph)
            for message, field in _mentions(graph):
                if getattr(message, field) == old:
                    setattr(message, field, new)


def _own_annotations(graph: Graph) -> None:
    """Swaps the messages for copies, since they are shared with the proto that was loaded."""
    if "quantization_annotation" in graph.extra:
        graph.extra["quantization_annotation"] = deepcopy(list(graph.extra["quantization_annotation"]))
    for node in graph:
        if node.extra and "device_configurations" in node.extra:
            node.extra = node.extra | {"device_configurations": deepcopy(list(node.extra["device_configurations"]))}
