"""Expands non-standard operators into their bodies, until only standard ones are left."""

from collections.abc import Callable, Collection, Iterable, Sequence

from graph_builder.emit.emitter import Emitter
from graph_builder.emit.error_context import reason_of
from graph_builder.emit.inline import inline_calls
from graph_builder.emit.opsets.bodies import state_types, write_body
from graph_builder.emit.opsets.op_writer import writer_for
from graph_builder.emit.recognition import mark_body
from graph_builder.errors import GraphBuilderError, SignatureError, UnsupportedError, suggestion, warn
from graph_builder.ir.call_size import checked_inlined_size
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import SCOPE_KEY, Node
from graph_builder.ir.splice import remove_if_unused, substitute
from graph_builder.ir.traversal import RecursiveGraphIterator, all_graphs
from graph_builder.ir.value import Value
from graph_builder.ops.call import Call
from graph_builder.ops.registry import operator
from graph_builder.schemas import (
    COMPOSITE,
    canonical_domain,
    find_schema,
    is_defined_by_user,
    newest_opset,
    prestandard_schema,
)


def is_standard(model: Model, node: Node) -> bool:
    """Whether a node is a standard operator. False if onnxruntime wrote it at an opset from before it was standard."""
    schema = find_schema(node.domain, node.op_type, model.opsets.get(node.domain) or newest_opset())
    return schema is not None and schema.is_standard


def without_composites(model: Model) -> Model:
    """The model itself if it holds no composite operator. Otherwise, a copy in which they are written out."""
    if not model.has_composites or not _composites_in(model.graph):
        return model
    model = model.clone()
    expand_composites(model)
    return model


def without_users_operators(model: Model) -> Model:
    """The same for the operators that users have defined, since no runtime has kernels for them."""

    def is_users(node: Node) -> bool:
        return bool(node.domain) and is_defined_by_user(node.domain, node.op_type) and not model.callee(node)

    if not any(map(is_users, model.nodes())):
        return model
    expanded = model.clone()
    for node, error in expand(expanded, is_users).items():
        raise UnsupportedError(f"{node.label} cannot run: {reason_of(error)}{node.origin.place}")
    return expanded


def expand_composites(model: Model, function: Function | None = None, reserved: Iterable[str] = ()) -> None:
    """In the main graph, or in a function that is being written. No new value gets a `reserved` name."""
    root = function or model.graph
    if model.has_composites and _composites_in(root):
        emitter = Emitter(model, root)
        emitter.namer.reserved.update(reserved, *(graph.names for graph in all_graphs(root)[1:]))
        emitter.refresh()
        lower_composites(emitter)
    model.has_composites &= function is not None


def lower_composites(emitter: Emitter) -> None:
    """The one place where composite operators become standard ones. The emitter's types must be up to date."""
    for node in _composites_in(emitter.root) if emitter.model.has_composites else ():
        _lower_composite(emitter, node)


def _composites_in(root: Graph) -> list[Node]:
    return [node for node in RecursiveGraphIterator(root) if node.domain == COMPOSITE]


def _expand_node(emitter: Emitter, node: Node) -> list[Node]:
    return _lower_composite(emitter, node) if node.domain == COMPOSITE else replace_node(emitter, node, written_body)


def _lower_composite(emitter: Emitter, node: Node) -> list[Node]:
    """Expands one composite operator, and returns the new nodes."""
    graph, inputs, names = node.graph, list(filter(None, node.inputs)), [value.name for value in node.outputs]
    assert graph is not None
    scope = node.metadata.get(SCOPE_KEY, "")
    with emitter.preserving_types(), emitter.namer.using(scope and f"{scope}/", ""):
        written = replace_node(emitter, node, written_body)
    made = [
        part for each in written for part in (_lower_composite(emitter, each) if each.domain == COMPOSITE else [each])
    ]
    if operator(COMPOSITE, node.op_type).marks_body:
        mark_body(emitter.model, node, inputs, set(made), [graph.value(name).producer for name in names])
    return made


def expand_domains(model: Model, domains: Collection[str]) -> None:
    """With no domains, it expands all. Raises for an operator that has no body, and leaves the model half done."""
    for domain in domains:
        if not isinstance(domain, str):
            raise SignatureError(f"a domain is a string, such as 'com.microsoft', not {domain!r:.60}.")
        if canonical_domain(domain) and domain not in model.opsets and (hint := suggestion(domain, model.opsets)):
            warn(f"the model has no domain {domain!r}.{hint}")
    named = set(map(canonical_domain, domains))

    def is_asked(node: Node) -> bool:
        domain = canonical_domain(node.domain)
        return domain in named if named and domain else (not named or "" in named) and not is_standard(model, node)

    for node, error in expand(model, is_asked).items():
        raise type(error)(f"{node.label} of the domain {node.domain!r} cannot be expanded: {reason_of(error)}")


def expand(model: Model, is_asked: Callable[[Node], bool]) -> dict[Node, GraphBuilderError]:
    """Expands the selected nodes. Returns those that could not be expanded, each with its error."""
    domains = {node.domain for node in model.nodes()}
    inline_functions_that_hold(model, is_asked)
    emitter = Emitter(model, conservative=True)
    emitter.lowers_at_any_opset = True
    pending = list(filter(is_asked, model.nodes()))[::-1]
    if pending:
        emitter.inference.run()
    failures, calls = {}, set[Node]()
    while pending:
        node = pending.pop()
        try:
            made = _expand_node(emitter, node) if node.graph is not None else []
        except GraphBuilderError as error:
            failures[node] = error
        else:
            calls.update(filter(model.callee, made))
            pending += [each for each in reversed(made) if each not in calls and not is_standard(model, each)]
    if calls:  # the bodies added calls of local functions
        failures = expand(model, lambda node: node in calls or is_asked(node))
    domains -= {node.domain for node in model.nodes()} | {function.domain for function in model.functions.values()}
    for domain in filter(canonical_domain, domains):
        model.opsets.pop(domain, None)
    model.graph.touch()
    return failures


def inline_functions_that_hold(model: Model, is_asked: Callable[[Node], bool]) -> None:
    """Inlines the functions that contain selected nodes: expansion needs types, and function bodies are untyped."""
    called = {callee for node in model.nodes() if (callee := model.callee(node)) and is_asked(node)}
    holders: dict[Function, None] = {}
    for function in model.functions_callees_first():
        if function in called or any(
            is_asked(node) or model.callee(node) in holders for node in RecursiveGraphIterator(function)
        ):
            holders[function] = None
    if holders:
        checked_inlined_size(model)
        inline_calls(model, holders)
        used = model.functions_used_by(model.graph)
        for function in holders:
            if function.key not in used:
                del model.functions[function.key]


def replace_node(emitter: Emitter, node: Node, write: Callable[[Emitter, Node], Sequence[Value]]) -> list[Node]:
    """Replaces a node with what `write` emits. Returns the new nodes, including those in their subgraphs."""
    if emitter.model.callee(node) or not (node.graph and node.graph.is_within(emitter.root)):
        raise UnsupportedError("its function cannot be inlined, because of its opsets or of how deeply it nests.")
    if node in emitter.inference.problems:
        raise emitter.inference.problems[node]
    with emitter.inserting_before(node), emitter.atomic() as mark:
        named = [(old, new) for old, new in zip(node.outputs, write(emitter, node), strict=False) if old.name]
        olds, news = [old for old, _ in named], [new for _, new in named]
        emitter.prune(mark, news)
        made = emitter.made_since(mark)
        if not {reader for old in olds for reader, _ in old.uses}.isdisjoint(made):
            raise UnsupportedError("its other form needs the sizes of its result. Give its inputs fixed sizes.")
    for each in made:
        each.annotate_like(node)
    substitute(olds, news, set(made))
    sources = [value for value in node.inputs if value is not None and value.tensor]
    node.destroy()
    remove_if_unused(sources)
    return made


def written_body(emitter: Emitter, node: Node) -> Sequence[Value]:
    call = Call.of(node, emitter.inference, writer_for(emitter))
    if call is None:
        raise UnsupportedError("it has no body. gb.operator can give it one.")
    if not node.domain and call.schema is prestandard_schema(node.op_type):
        return emitter.call("", node.op_type, node.inputs, dict(node.attrs), call.count)
    results = write_body(emitter, call)
    if results is None:
        raise UnsupportedError("it has no body, or none for these attributes and for what is known of its inputs.")
    if node.domain == COMPOSITE:
        state_types(emitter, call, results, [value.type for value in node.outputs])
    return results
