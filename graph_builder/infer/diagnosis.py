"""Everything that is provably wrong with a model."""

from collections.abc import Iterator
from contextlib import suppress

from graph_builder.errors import OrderError, suggestion
from graph_builder.infer.declarations import contradicted
from graph_builder.infer.engine import Inference
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.order import order_problems, place
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.schemas import ML_DOMAIN, canonical_domain, history, operator_names


def problems(model: Model) -> Iterator[str]:
    """A sentence for each problem. The model is sorted on the way."""
    for root in model.roots:
        yield from order_problems(root)
        with suppress(OrderError):
            root.sort()
        inference = Inference(model, root)
        inference.run()
        for node in RecursiveGraphIterator(root):
            faults = list(_signature_faults(inference, node)) or [str(inference.problems.get(node, ""))] * _may_run(
                node.graph
            )
            types = ", ".join(f"{value.name}: {value.type or '?'}" for value in node.inputs[:4] if value)
            yield from (
                f"{node.label}{place(node.graph or root)}: {fault} ({types})".removesuffix(" ()")
                for fault in faults
                if fault
            )
        for value, declared in contradicted(inference):
            if _may_run(value.graph):
                yield f"{value.name!r}{place(value.graph or root)} is declared as {declared}, but is {value.type}."


def _may_run(graph: Graph | None) -> bool:
    """False inside a branch that is provably never taken, where shapes need not fit."""
    while graph is not None and (node := graph.parent) is not None:
        taken = node.inputs[0].content if node.op_type == "If" and node.inputs and node.inputs[0] else None
        if taken in ((True,), (False,)) and graph is node.attrs.get(
            "else_branch" if taken == (True,) else "then_branch"
        ):
            return False
        graph = node.graph
    return True


def _signature_faults(inference: Inference, node: Node) -> Iterator[str]:
    domain, schema = canonical_domain(node.domain), inference.schema(node.domain, node.op_type)
    if not inference.opset(node.domain):
        yield f"the domain {node.domain!r} is not imported."
    elif schema is None and domain in ("", ML_DOMAIN) and not inference.model.callee(node):
        versions = history(domain, node.op_type)
        yield (
            f"it needs opset {versions[0].since}."
            if versions
            else f"there is no such operator.{suggestion(node.op_type, operator_names(domain))}"
        )
    if schema is None:
        return
    if schema.deprecated:
        yield f"it is deprecated since opset {schema.since}."
    for name in node.attrs:
        if name not in schema.attributes and not name.startswith("__"):
            yield f"there is no attribute {name!r} at this opset.{suggestion(name, schema.attributes)}"
    yield from (
        f"the attribute {name!r} is missing."
        for name, spec in schema.attributes.items()
        if spec.required and name not in node.attrs
    )
    if not schema.min_outputs <= len(node.outputs) <= schema.max_outputs:
        yield f"it cannot have {len(node.outputs)} outputs."
