"""Everything that is provably wrong with a model."""

from collections.abc import Iterator
from contextlib import suppress

from graph_builder.errors import OrderError, suggestion
from graph_builder.infer.declarations import contradicted
from graph_builder.infer.engine import Inference
from graph_builder.ir.call_size import checked_inlined_size
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.order import order_problems, place
from graph_builder.ir.traversal import RecursiveGraphIterator, all_graphs
from graph_builder.schemas import ML_DOMAIN, Schema, canonical_domain, history, newest_opset, operator_names
from graph_builder.tensors import Tensor
from graph_builder.types import TensorType, contradicts, type_from_proto


def problems(model: Model) -> Iterator[str]:
    """Yields a message for each problem. It sorts the model as a side effect."""
    checked_inlined_size(model)  # each call is checked with its own arguments
    yield from _interface_problems(model.graph)
    for root in model.roots:
        yield from order_problems(root)
        with suppress(OrderError):
            root.sort()
        yield from _weight_problems(root)
        inference = Inference(model, root)
        if inference.opset() > newest_opset():
            yield f"opset {inference.opset()}{place(root)} is past {newest_opset()}, the newest that this onnx knows."
        inference.run()
        for node in RecursiveGraphIterator(root):
            yield from _node_problems(inference, node)
        for value, declared in contradicted(inference):
            if _may_run(value.graph):
                yield f"{value.name!r}{place(value.graph or root)} is declared as {declared}, but is {value.type}."


def _interface_problems(graph: Graph) -> Iterator[str]:
    for role, values in (("input", graph.inputs), ("output", graph.outputs)):
        for value in values:
            declared = type_from_proto(value.declared.type) if value.declared else None
            if declared is None or (isinstance(declared, TensorType) and not declared.elem_type):
                yield f"the {role} {value.name!r} has no type."
            elif role == "input" and value.tensor and contradicts(declared, value.tensor.type):
                yield f"the input {value.name!r} is declared as {declared}, but its default is {value.tensor.type}."


def _weight_problems(root: Graph) -> Iterator[str]:
    for graph in all_graphs(root):
        for value in graph.initializers.values():
            if value.tensor and value.tensor.is_malformed:
                yield f"the data of the initializer {value.name!r}{place(graph)} does not fit its type and shape."


def _node_problems(inference: Inference, node: Node) -> Iterator[str]:
    faults = list(_signature_faults(inference, node))
    if not faults and node in inference.problems and _may_run(node.graph):
        faults = [str(inference.problems[node])]
    for fault in faults:
        types = ", ".join(f"{value.name}: {value.type or '?'}" for value in node.inputs[:4] if value)
        yield f"{node.label}{place(node.graph or inference.root)}: {fault}" + (f" ({types})" if types else "")


def _may_run(graph: Graph | None) -> bool:
    """False inside a branch that is provably never taken, where shapes need not fit."""
    while graph is not None and (node := graph.parent) is not None:
        condition = node.inputs[0] if node.op_type == "If" and node.inputs else None
        skipped = {(True,): "else_branch", (False,): "then_branch"}.get(condition and condition.content)  # type: ignore[arg-type]
        if skipped and graph is node.attrs.get(skipped):
            return False
        graph = node.graph
    return True


def _signature_faults(inference: Inference, node: Node) -> Iterator[str]:
    domain, schema = canonical_domain(node.domain), inference.schema(node.domain, node.op_type)
    function = inference.model.callee(node)
    if not inference.opset(node.domain):
        yield f"the domain {node.domain!r} is not imported."
    elif schema is not None:
        yield from _schema_faults(schema, node)
    elif function is not None:
        if len(node.outputs) > len(function.outputs):
            yield f"it cannot have {len(node.outputs)} outputs: the function has {len(function.outputs)}."
    elif versions := history(domain, node.op_type):
        yield f"it needs opset {versions[0].since}."
    elif domain in ("", ML_DOMAIN):
        yield f"there is no such operator.{suggestion(node.op_type, operator_names(domain))}"
    for name, value in node.attrs.items():
        if isinstance(value, Tensor) and value.is_malformed:
            yield f"the data of the attribute {name!r} does not fit its type and shape."


def _schema_faults(schema: Schema, node: Node) -> Iterator[str]:
    if schema.deprecated:
        yield f"it is deprecated since opset {schema.since}."
    for index, formal in enumerate(schema.inputs):
        if not formal.optional and node.inputs[index : index + 1] == (None,):
            yield f"the input {formal.name!r} is missing."
    for name in node.attrs:
        if name not in schema.attributes and not name.startswith("__"):
            yield f"there is no attribute {name!r} at this opset.{suggestion(name, schema.attributes)}"
    for name, spec in schema.attributes.items():
        if spec.required and name not in node.attrs:
            yield f"the attribute {name!r} is missing."
    if not schema.min_outputs <= len(node.outputs) <= schema.max_outputs:
        yield f"it cannot have {len(node.outputs)} outputs."
