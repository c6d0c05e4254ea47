"""Identity elimination and dead code elimination, in subgraphs too."""

from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator, all_graphs
from graph_builder.ir.value import LOADED, Value
from graph_builder.ops import Trait, has
from graph_builder.schemas import canonical_domain


def _removable_identity(node: Node) -> Value | None:
    """What an Identity reads, unless the node is all that gives a public name to it."""
    if canonical_domain(node.domain) or len(node.inputs) != 1 or len(node.outputs) != 1:
        return None
    source, result = node.inputs[0], node.outputs[0]
    if source is None or not source.is_defined() or (source.producer and result in source.producer.inputs):
        return None  # the graph is out of order, which `check_order` reports
    return source if not result.is_public() or source.can_take_name_in(node.graph) else None


def remove_identities(root: Graph) -> None:
    for node in RecursiveGraphIterator(root):
        if node._op_type == "Identity" and (source := _removable_identity(node)):
            result = node.outputs[0]
            if source.producer is not None:
                source.producer.annotate_like(node)
                if source.graph is node.graph:
                    source.stated = source.stated or result.stated
            if result.is_public():
                source.set_inferred(result.type or source.type)
            result.replace_all_uses_with(source)
            node.destroy()


def remove_restatements(graph: Graph) -> None:
    """Removes each `y = Identity(y)` written after `y` was defined, which is how onnx-array-api's translator ends."""
    for value in [
        value for redefinitions in graph.redefinitions.values() for value in redefinitions if not value.flags & LOADED
    ]:
        node = value.producer
        if node and node.op_type == "Identity" and node.inputs == (graph.names[value.name],) and not value.is_needed():
            node.destroy()


def remove_unused(graph: Graph) -> None:
    for node in reversed(graph):
        for value in node.outputs:
            if value._uses or value.is_public():
                break
        else:
            node.destroy()
            continue
        for subgraph in node.subgraphs:
            remove_unused(subgraph)
    for name in [name for name, value in graph.initializers.by_name.items() if not value._uses and _is_spare(value)]:
        del graph.initializers[name]


def _is_spare(value: Value) -> bool:
    return not value.is_public() and not value.is_graph_input()


def has_leftovers(root: Graph) -> bool:
    """Whether `remove_identities` or `remove_unused` might find anything."""
    for node in root:
        if node._op_type == "Identity" and _removable_identity(node):
            return True
        if not (node.outputs and node.outputs[0]._uses) and not any(value.is_needed() for value in node.outputs):
            return True
        if node.subgraphs and any(map(has_leftovers, node.subgraphs)):
            return True
    return any(not value.uses and _is_spare(value) for value in root.initializers.by_name.values())


def trim_outputs(root: Graph) -> None:
    """Stops asking for optional outputs that nothing reads."""
    for graph in all_graphs(root):
        for node in graph:
            while len(node.outputs) > 1 and has(node, Trait.OPTIONAL_OUTPUTS) and not node.outputs[-1].is_needed():
                node.erase_output(-1)


def remove_unused_functions(model: Model) -> None:
    if "training_info" in model.fields:  # its graphs may call any of them
        return
    domains = {function.domain for function in model.functions.values()}
    used = model.functions_used_by(model.graph)
    for key in model.functions.keys() - used.keys():
        del model.functions[key]
    for domain in domains - {"", *(node.domain for node in model.nodes())} if domains else ():
        model.opsets.pop(domain, None)
