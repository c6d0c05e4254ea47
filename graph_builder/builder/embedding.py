"""Copying one model into another: as nodes, or as a local function."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from onnx import FunctionProto

from graph_builder.dims import Dim
from graph_builder.dsl.tracing import as_value
from graph_builder.emit.conversion import convert_opset
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.lowering import usual_version
from graph_builder.errors import DTypeError, GraphError, OpsetError, ShapeError, SignatureError, some_of
from graph_builder.infer.declarations import redeclare
from graph_builder.ir import naming
from graph_builder.ir.attributes import AttributeRef, as_attribute
from graph_builder.ir.copying import Copier
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import SCOPE_KEY, Node
from graph_builder.ir.splicing import copy_body
from graph_builder.ir.traversal import RecursiveGraphIterator, all_graphs
from graph_builder.ir.value import GENERATED, LOADED, PINNED, Value
from graph_builder.schemas import canonical_domain, find_schema, history
from graph_builder.serde.writer import Writer
from graph_builder.types import contradicts, type_from_proto, without_shape


def embed(emitter: Emitter, guest: Model, inputs: Sequence[Any], prefix: str, strict: bool = True) -> list[Value]:
    """Copies in a model that may be changed, and returns its outputs. Unless `strict`, inputs may be defined later."""
    guest.check_order()
    emitter.ensure_types()
    with emitter.atomic():
        actuals = _actuals(emitter, guest, inputs, strict)
        _adopt(emitter, guest)
        body = guest.graph
        spliced = copy_body(body, actuals, body.parameters if isinstance(body, Function) else None)
        for value in spliced.initializers:
            _prepare(emitter, value, prefix)
            emitter.add_initializer(value)
            emitter.inference.initializer(value)
        for node in spliced.nodes:
            node.name = node.name and emitter.scope + prefix + node.name
            if emitter.scope:
                node.metadata[SCOPE_KEY] = "/".join(filter(None, (emitter.scope[:-1], node.metadata.get(SCOPE_KEY))))
            for value in node.outputs:
                _prepare(emitter, value, prefix)
            for value in (
                v for subgraph in node.subgraphs for graph in all_graphs(subgraph) for v in graph.names.values()
            ):
                _forget_sizes(value)
            emitter.place(node)
        for key, text in guest.metadata.items():
            emitter.model.metadata.setdefault(key, text)
        return spliced.outputs


def _actuals(emitter: Emitter, guest: Model, inputs: Sequence[Any], strict: bool) -> dict[Value, Value | None]:
    formals = list(guest.graph.inputs)
    required = [value for value in formals if not value.is_initializer()]
    if len(inputs) not in (len(formals), len(required)):
        raise SignatureError(
            f"the model takes {len(required)} inputs ({some_of(v.name for v in required)}), not {len(inputs)}."
        )
    actuals: dict[Value, Value | None] = {}
    for formal, given in zip(formals if len(inputs) == len(formals) else required, inputs, strict=True):
        wanted = type_from_proto(formal.declared.type, lambda _: None) if formal.declared else None
        if isinstance(given, str) and not strict:
            actual = emitter.lookup(given) or naming.refer(emitter.graph, given)
        else:
            actual = as_value(emitter, given, getattr(wanted, "elem_type", 0))
        if contradicts(wanted, actual.type):
            error = DTypeError if contradicts(without_shape(wanted), without_shape(actual.type)) else ShapeError
            raise error(f"the model's input {formal.name!r} is {wanted}, and {actual.name!r} is {actual.type}.")
        actuals[formal] = actual
    return actuals


def _prepare(emitter: Emitter, value: Value, prefix: str) -> None:
    """Gives a copied value a free name, which gives way to a user's."""
    if value.name:
        name = emitter.scope + prefix + value.name
        taken = naming.find(emitter.graph, name) or any(
            name in each for each in (emitter.root.awaited, emitter.reserved, emitter.former)
        )
        value._name = emitter.fresh_name(prefix + value.name) if taken else name
        value.flags = GENERATED
    _forget_sizes(value)


def _forget_sizes(value: Value) -> None:
    """The guest's symbols mean nothing here. What it declared still helps where inference finds nothing."""

    def numbers_only(size: Any) -> Any:
        return None if isinstance(size, Dim) else size

    value.stated = value.stated and value.stated.map_sizes(numbers_only)
    if value.declared is not None:
        hint = type_from_proto(value.declared.type, lambda _: None)
        node = value.producer
        is_custom = node is not None and not history(node.domain, node.op_type)
        if is_custom or value.declared.doc_string or value.declared.metadata_props or value.graph is not None:
            redeclare(value, hint if is_custom else without_shape(hint))
        else:
            value.declared = None
    value.flags &= ~(LOADED | PINNED)


def _adopt(emitter: Emitter, guest: Model) -> None:
    """Brings the guest to the host's opsets, and gives the host the guest's functions."""
    if not emitter.opset and guest.opsets.get(""):
        emitter.import_opset("", guest.opsets[""])
    if emitter.opset:
        convert_opset(guest, emitter.opset)
    local = {function.domain for function in guest.functions.values()}
    for domain in dict.fromkeys(node.domain for node in guest.nodes() if canonical_domain(node.domain)):
        ours, theirs = emitter.model.opsets.get(domain), guest.opsets.get(domain, usual_version(emitter, domain))
        version = max(ours or theirs, theirs) if domain not in local else ours or theirs
        for model, own in ((emitter.model, ours), (guest, theirs)):
            if own and own != version and domain not in local:
                _check_still_valid(model, domain, own, version)
        emitter.import_opset(domain, version)
    for function in guest.functions_callees_first():
        calls = [node for node in guest.nodes() if (node.domain, node.op_type, node.overload) == function.key]
        _store(emitter, guest, function)
        for node in calls:
            node.op_type = function.name


def _check_still_valid(model: Model, domain: str, version: int, newer: int) -> None:
    for node in model.nodes():
        schema = find_schema(domain, node.op_type, newer) if node.domain == domain else None
        if schema and (schema.deprecated or not node.attrs.keys() <= schema.attributes.keys()):
            raise OpsetError(
                f"the models need the versions {version} and {newer} of {domain}, and {node.label} works in only one."
            )


def _store(emitter: Emitter, guest: Model, function: Function) -> None:
    """Adds a function under the first name that is free, or that an equal function has."""

    def spelled(each: Function) -> bytes:
        return Writer().function(FunctionProto(), each).SerializeToString()

    stem, taken = function.name, {key for key, each in guest.functions.items() if each is not function}
    function.opsets.update(
        {domain: version for domain, version in emitter.model.opsets.items() if domain in function.opsets}
    )
    for number in count(1):
        function.name = stem if number == 1 else f"{stem}_{number}"
        holder = emitter.model.functions.get(function.key)
        if function.key not in taken and (holder is None or spelled(holder) == spelled(function)):
            break
    if holder is None:
        emitter.add_function(function)


def as_function(model: Model, domain: str, name: str) -> Function:
    """A function with a copy of the model's main graph. Each attribute that its nodes refer to becomes a parameter."""
    graph: Graph = model.graph
    function = Function(name, domain, model.opsets)
    function.doc_string, function.metadata = graph.doc_string, dict(graph.metadata)
    if isinstance(graph, Function):
        function.overload, function.parameters, function.extra = (
            graph.overload,
            dict(graph.parameters),
            dict(graph.extra),
        )
    inputs = [value for value in graph.inputs if not value.is_initializer()]
    Copier().fill(function, inputs, graph.initializers.values(), list(graph), graph.outputs)
    if isinstance(graph, Function) and graph.is_as_loaded():
        function.loaded_length = len(function)
        return function
    for index, value in enumerate(function.outputs):
        if value.is_graph_input() or value in function.outputs[:index]:
            function.append(identity := Node("Identity", [value]))
            function.outputs[index] = identity.outputs[0]
    for value in function.names.values() if not isinstance(graph, Function) else ():
        value.declared = value.stated = None  # a function serves any types
    for node in RecursiveGraphIterator(function):
        for reference in node.attrs.values():
            if isinstance(reference, AttributeRef):
                function.parameters.setdefault(reference.name, None)
    return function


def add_function(emitter: Emitter, guest: Model, key: tuple[str, str, str], defaults: Mapping[str, Any]) -> None:
    if key in emitter.model.functions:
        raise GraphError(f"the function {key[1]!r} of the domain {key[0]!r} was added before.")
    guest.check_order()
    emitter.ensure_types()
    with emitter.atomic():
        _adopt(emitter, guest)
        function = as_function(guest, key[0], key[1])
        function.overload = key[2] or function.overload
        function.opsets.update(
            {domain: version for domain, version in emitter.model.opsets.items() if domain in function.opsets}
        )
        function.parameters |= {
            name: None if value is None else as_attribute(name, value) for name, value in defaults.items()
        }
        emitter.add_function(function)
        emitter.model.functions_callees_first()
    emitter.invalidate()  # calls that came before it can be inferred now
