"""Replaces calls of local functions with their bodies."""

from collections.abc import Iterable

from graph_builder.emit.opsets.conversion import convert_root
from graph_builder.errors import OpsetError
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import MAX_NESTING, Model
from graph_builder.ir.node import Node
from graph_builder.ir.splice import copy_body, inline
from graph_builder.ir.traversal import RecursiveGraphIterator, all_graphs
from graph_builder.ir.value import PINNED
from graph_builder.schemas import find_schema, is_defined_by_user
from graph_builder.serde.annotations import TRAINING_DOMAIN, is_gradient, named_by, rename_in_attributes


def inline_calls(model: Model, functions: Iterable[Function]) -> None:
    """Inlines calls in the main graph. A call stays if its body needs incompatible opsets, or would nest too deeply."""
    bodies = {function: _with_opsets_of(model, function) for function in functions}
    heights = {function: max(map(_depth, all_graphs(function))) for function in bodies}
    pending = list(RecursiveGraphIterator(model.graph))[::-1]
    while pending:
        node = pending.pop()
        callee = model.callee(node)
        if node.graph is None or callee is None or (body := bodies.get(callee)) is None:
            continue
        if len(node.outputs) <= len(body.outputs) and _depth(node.graph) + heights[callee] <= MAX_NESTING:
            pending += _inline_call(node, body)[::-1]


def _depth(graph: Graph) -> int:
    return 1 + _depth(graph.parent.graph) if graph.parent and graph.parent.graph else 0


def _with_opsets_of(model: Model, function: Function) -> Function | None:
    schema = find_schema(function.domain, function.name, model.opsets.get(function.domain, 1))
    if schema and not is_defined_by_user(function.domain, function.name):
        return None  # runtimes prefer the operator of that name
    local = {each.domain for each in model.functions.values()}
    for node in RecursiveGraphIterator(function):
        ours, theirs = model.opsets.get(node.domain), function.opsets.get(node.domain)
        if node.domain and node.domain not in local and ours and theirs and ours != theirs:
            old = find_schema(node.domain, node.op_type, theirs)
            if old is None or old is not find_schema(node.domain, node.op_type, ours):
                return None
    body = function
    if function.opsets.get("") not in (None, model.opsets.get("", function.opsets.get(""))):
        body = function.clone()
        try:
            convert_root(model, body, model.opsets[""])
        except OpsetError:
            return None
    for domain, version in body.opsets.items():
        model.opsets.setdefault(domain, version)
    return body


def _inline_call(node: Node, body: Function) -> list[Node]:
    actuals = dict(zip(body.inputs, [*node.inputs, *[None] * len(body.inputs)], strict=False))
    # A Gradient may name a parameter, which then needs a value of its own: two may get the same argument.
    may_name = TRAINING_DOMAIN in body.opsets
    aliases = {formal: Node("Identity", [actual]) for formal, actual in actuals.items() if may_name and actual}
    for formal, alias in aliases.items():
        actuals[formal] = alias.outputs[0]
        alias.outputs[0].name = formal.name
    spliced = copy_body(body, actuals, body.parameters | node.attrs)
    spliced.nodes[:0] = aliases.values()
    by_name = {value.name: value for each in spliced.nodes for value in each.outputs} if may_name else {}
    inner = [graph for each in spliced.nodes for subgraph in each.subgraphs for graph in all_graphs(subgraph)]
    for value in [
        *(value for each in spliced.nodes for value in each.outputs),
        *(v for graph in inner for v in graph.names.values()),
    ]:
        value._type = value.stated = value.content = None  # these belong to another call site
        if value.graph is None:
            value.declared = None
    inline(node, spliced)
    made = [*spliced.nodes, *(each for graph in inner for each in graph)]
    for each in filter(is_gradient, made):
        rename_in_attributes(each, {name: value.name for name, value in by_name.items()})
        for value in named_by(each):
            value.flags |= PINNED
    return made
