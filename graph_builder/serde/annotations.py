"""The parts of a model that refer to values by name: quantization annotations, sharding, training info and Gradient."""

from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any

from onnx import GraphProto

from graph_builder.errors import GraphError
from graph_builder.ir import name_resolution
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator, all_graphs
from graph_builder.ir.value import PINNED, Value

TRAINING_DOMAIN = "ai.onnx.preview.training"
_GRADIENT_NAMES = ("y", "xs", "zs")  # the attributes that say which part of the graph it differentiates


def is_gradient(node: Node) -> bool:
    return node.domain == TRAINING_DOMAIN and node.op_type == "Gradient"


def _names_in_attributes(node: Node) -> dict[str, tuple[str, ...]]:
    if not is_gradient(node):
        return {}
    held = {key: node.attrs[key] for key in _GRADIENT_NAMES if isinstance(node.attrs.get(key), (str, tuple))}
    return {key: names if isinstance(names, tuple) else (names,) for key, names in held.items()}


def named_by(node: Node) -> list[Value]:
    """The values that a node names in its attributes, and so needs although it does not read them."""
    names = (name for names in _names_in_attributes(node).values() for name in names)
    return [value for name in names if (value := name_resolution.find(node.graph, name))]


def rename_in_attributes(node: Node, renamed: Mapping[str, str]) -> None:
    for key, names in _names_in_attributes(node).items():
        if not renamed.keys().isdisjoint(names):
            new = tuple(renamed.get(name, name) for name in names)
            node.attributes[key] = new if isinstance(node.attrs[key], tuple) else new[0]


def has_gradient(model: Model, root: Graph) -> bool:
    """Whether a graph has a Gradient node.

    It then cannot be simplified: a rewrite may keep every value, yet lose how one depends on another.
    """
    return TRAINING_DOMAIN in model.opsets_of(root) and any(map(is_gradient, RecursiveGraphIterator(root)))


def pin_differentiated(model: Model) -> None:
    """Marks the values that a Gradient names, which keeps the nodes that compute them."""
    for node in model.nodes() if TRAINING_DOMAIN in model.opsets else ():
        for value in named_by(node):
            value.flags |= PINNED


def unpin(model: Model, values: Iterable[Value]) -> None:
    """Frees values that a removed Gradient named, unless something else names them."""
    for value in values:
        value.flags &= ~PINNED
    pin_annotated(model)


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
    """Pins the values that are referred to by name, so that passes leave them alone."""
    mentioned = [(model.graph, name) for name in _trained(model)]
    for root in model.roots:
        mentioned += [(graph, getattr(*mention)) for graph in all_graphs(root) for mention in _mentions(graph)]
    for graph, name in mentioned:
        if value := name_resolution.find(graph, name):
            value.flags |= PINNED
    pin_differentiated(model)


def rename_mentions(model: Model, old: str, new: str) -> None:
    if old in _trained(model):
        raise GraphError(f"{old!r} cannot be renamed, because the model's training info refers to it.")
    for graph in all_graphs(model.graph):
        if graph is model.graph or old not in graph.names:
            for node in graph:
                rename_in_attributes(node, {old: new})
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
