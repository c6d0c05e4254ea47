"""Structural checks of nodes and tensors, independent of types. Passes assume a well-formed model."""

from collections.abc import Iterator

from graph_builder.errors import ModelFileError, SignatureError
from graph_builder.ir.attributes import AttributeRef, EmptyList, kind_of
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.order import place
from graph_builder.ir.traversal import all_graphs, ancestry
from graph_builder.schemas import Schema, canonical_domain, find_schema, newest_opset
from graph_builder.tensors import Tensor


def check_well_formed(model: Model, unused_too: bool = False) -> None:
    """Raises for the first malformed node or initializer that an output depends on, or for any such node."""
    for root in model.roots:
        opsets = {canonical_domain(domain): version for domain, version in model.opsets_of(root).items()}
        if opsets.get("", 0) > newest_opset():  # its schemas are not known
            del opsets[""]
        for graph in all_graphs(root):
            _check_graph(graph, opsets, unused_too)


def _check_graph(graph: Graph, opsets: dict[str, int], unused_too: bool) -> None:
    nodes: dict[Node, str] = {}
    sound = set[object]()  # forms that passed already. Nodes with equal attributes mostly share one dict of them
    for node in graph:
        inputs = node.inputs
        form = None not in inputs and (node._op_type, node._domain, len(inputs), len(node.outputs), id(node.attrs))
        if form in sound:
            continue
        if fault := next(_faults(node, opsets), None):
            nodes[node] = fault
        elif form:
            sound.add(form)
    weights = [value for value in graph.initializers.values() if value.tensor and value.tensor.is_malformed]
    if not nodes and not weights:
        return
    needed, sources = ancestry(graph.outputs)
    for node, fault in nodes.items():
        if unused_too or node in needed:
            raise SignatureError(f"{node.label}{place(graph)} is malformed: {fault}")
    for value in weights:
        if value in sources:
            reader = "".join(f", which {node.label} reads," for node, _ in list(value.uses)[:1])
            raise ModelFileError(
                f"the data of the initializer {value.name!r}{place(graph)}{reader} does not fit its type and shape."
            )


def _faults(node: Node, opsets: dict[str, int]) -> Iterator[str]:
    domain = node.domain and canonical_domain(node.domain)
    schema = find_schema(domain, node.op_type, opsets.get(domain, 0))
    if schema is not None and schema.is_standard:
        yield from _signature_faults(schema, node)
    for name, value in node.attrs.items():
        if isinstance(value, Tensor) and value.is_malformed:
            yield f"the data of the attribute {name!r} does not fit its type and shape."


def _signature_faults(schema: Schema, node: Node) -> Iterator[str]:
    if not schema.min_inputs <= len(node.inputs) <= schema.max_inputs:
        yield f"it cannot take {len(node.inputs)} input{'s' * (len(node.inputs) != 1)}: {schema}."
    elif None in node.inputs:
        formals = (schema.input(index) for index, value in enumerate(node.inputs) if value is None)
        yield from (f"the input {formal.name!r} is missing." for formal in formals if not formal.optional)
    for name, spec in schema.attributes.items():
        if name not in node.attrs:
            if spec.required:
                yield f"the attribute {name!r} is missing."
        elif not isinstance(value := node.attrs[name], (AttributeRef, EmptyList)) and kind_of(value) != spec.kind:
            yield f"the attribute {name!r} has the wrong type."
    if not schema.min_outputs <= len(node.outputs) <= schema.max_outputs:
        yield f"it cannot have {len(node.outputs)} outputs."
