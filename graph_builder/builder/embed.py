"""Copying one model into another: as nodes, or as a local function."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

from onnx import TensorAnnotation

from graph_builder.builder.assumptions import inherit
from graph_builder.builder.reconciliation import adopt, use_host_versions
from graph_builder.builder.surgery import own_value
from graph_builder.dims import Dim
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import DTypeError, GraphError, ShapeError, SignatureError, some_of
from graph_builder.infer import Inference
from graph_builder.ir import name_resolution
from graph_builder.ir.attributes import AttributeRef, as_attribute
from graph_builder.ir.clone import Copier
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model, check_nesting
from graph_builder.ir.node import SCOPE_KEY, Node
from graph_builder.ir.splice import Spliced, copy_body
from graph_builder.ir.traversal import RecursiveGraphIterator, all_graphs
from graph_builder.ir.value import GENERATED, LOADED, PINNED, Value
from graph_builder.serde.annotations import TRAINING_DOMAIN, rename_in_attributes
from graph_builder.types import TensorType, Type, contradicts, type_from_proto, without_shape


def embed(emitter: Emitter, guest: Model, inputs: Sequence[Any], prefix: str, strict: bool = True) -> list[Value]:
    """Copies in `guest`, which may be modified, and returns its outputs.

    Unless `strict`, inputs may be forward references.
    """
    if not isinstance(prefix, str):
        raise GraphError(f"a prefix is a string, not {prefix!r:.60}.")
    if strict and not guest.graph.outputs:
        raise GraphError("the model to embed has no outputs. Declare them first.")
    guest.check_order()
    emitter.ensure_types()
    with emitter.atomic():
        actuals = _actuals(emitter, guest, inputs, strict)
        adopt(emitter, guest)
        body = guest.graph
        check_nesting(_depth(emitter.graph) + max(map(_depth, all_graphs(body))))
        spliced = copy_body(body, actuals, body.parameters if isinstance(body, Function) else None)
        for value in spliced.initializers:
            _import_value(emitter, value, prefix)
            emitter.add_initializer(value)
            emitter.inference.initializer(value)
        for node in spliced.nodes:
            _place(emitter, node, prefix)
        _check_inputs_fit(emitter, guest, spliced.nodes)
        if TRAINING_DOMAIN in guest.opsets:
            renamed = {name: copy.name for name, copy in _copies_by_name(body, actuals, spliced).items()}
            for node in spliced.nodes:
                rename_in_attributes(node, renamed)
        _carry_annotations(emitter, body, actuals, spliced)
        for key in [key for key in guest.metadata if key not in emitter.model.metadata]:
            emitter.model.metadata[key] = guest.metadata[key]
            emitter.undo_log.append(partial(emitter.model.metadata.pop, key))
        if guest.assumptions:
            return inherit(emitter, guest, _copies_by_name(body, actuals, spliced), spliced.outputs)
        return spliced.outputs


def _copies_by_name(body: Graph, actuals: Mapping[Value, Value | None], spliced: Spliced) -> dict[str, Value]:
    originals = [value for value in body.initializers.values() if value not in actuals]
    originals += [value for node in body for value in node.outputs]
    copies = [*spliced.initializers, *(value for node in spliced.nodes for value in node.outputs)]
    return {old.name: new for old, new in (*actuals.items(), *zip(originals, copies, strict=True)) if new}


def _carry_annotations(emitter: Emitter, body: Graph, actuals: Mapping[Value, Value | None], spliced: Spliced) -> None:
    """The guest's quantization annotations, under the new names. An input that the host annotates keeps the host's."""
    key, graph = "quantization_annotation", emitter.graph
    inner = [each for node in spliced.nodes for top in node.subgraphs for each in all_graphs(top) if key in each.extra]
    if not inner and not body.extra.get(key):
        return
    by_name = _copies_by_name(body, actuals, spliced)
    taken = {old.name for old, new in actuals.items() if new and new.flags & PINNED}
    for subgraph in inner:
        scopes, scope = ChainMap(by_name), subgraph
        while scope is not graph and scope.outer:
            scopes.maps.insert(-1, scope.names)
            scope = scope.outer
        subgraph.extra[key] = _renamed_annotations(emitter, subgraph.extra[key], scopes)
    if body.extra.get(key) and not isinstance(emitter.root, Function):  # a FunctionProto cannot hold annotations
        carried = _renamed_annotations(emitter, [a for a in body.extra[key] if a.tensor_name not in taken], by_name)
        emitter.undo_log.append(partial(setattr, graph, "extra", graph.extra))
        graph.extra = graph.extra | {key: [*graph.extra.get(key, ()), *carried]}


def _renamed_annotations(
    emitter: Emitter, annotations: Sequence[TensorAnnotation], by_name: Mapping[str, Value]
) -> list[TensorAnnotation]:
    """Copies of the annotations with the values' new names. Those values are pinned."""
    carried = []
    for annotation in map(deepcopy, annotations):
        scales = annotation.quant_parameter_tensor_names
        names = [annotation.tensor_name, *(entry.value for entry in scales)]
        if all(name in by_name for name in names):
            annotation.tensor_name = by_name[names[0]].name
            for entry in scales:
                entry.value = by_name[entry.value].name
            carried.append(annotation)
            for value in map(by_name.__getitem__, names):
                emitter.undo_log.append(partial(setattr, value, "flags", value.flags))
                value.flags |= PINNED
    return carried


def _depth(graph: Graph) -> int:
    return 0 if graph.outer is None else 1 + _depth(graph.outer)


def _actuals(emitter: Emitter, guest: Model, inputs: Sequence[Any], strict: bool) -> dict[Value, Value | None]:
    """Binds each input of the guest to a value. Inputs with defaults are either all given, or all left out."""
    if any(isinstance(each, (list, tuple)) and each and isinstance(each[0], str) for each in inputs):
        raise SignatureError("the inputs are separate arguments, not a list: g.embed(model, *inputs).")
    formals = list(guest.graph.inputs)
    required = [value for value in formals if not value.is_initializer()]
    if len(inputs) not in (len(formals), len(required)):
        names = f" ({some_of(value.name for value in required)})" if required else ""
        raise SignatureError(
            f"the model takes {len(required)} input{'s' * (len(required) != 1)}{names}, not {len(inputs)}."
        )
    actuals: dict[Value, Value | None] = {}
    for formal, given in zip(formals if len(inputs) == len(formals) else required, inputs, strict=True):
        wanted = _declared(formal)
        if isinstance(given, str) and not strict:
            actual = emitter.lookup(given) or name_resolution.refer(emitter.graph, given)
        else:
            actual = own_value(emitter, given, getattr(wanted, "elem_type", 0))
        if contradicts(wanted, actual.type):
            emitter.refresh()  # an edit may have outdated the type
        if contradicts(wanted, actual.type):
            error = DTypeError if contradicts(without_shape(wanted), without_shape(actual.type)) else ShapeError
            declared = formal.declared_type
            raise error(f"the model's input {formal.name!r} is {declared}, and {actual.name!r} is {actual.type}.")
        actuals[formal] = actual
    return actuals


def _declared(value: Value) -> Type | None:
    """The type that the guest declared for a value, without its symbols, which mean nothing in the host."""
    return type_from_proto(value.declared.type, lambda _: None) if value.declared else None


def _place(emitter: Emitter, node: Node, prefix: str) -> None:
    node.name = node.name and emitter.scope + prefix + node.name
    if emitter.scope:
        node.metadata[SCOPE_KEY] = "/".join(filter(None, (emitter.scope[:-1], node.metadata.get(SCOPE_KEY))))
    hints = [_declared(value) for value in node.outputs]
    for value in node.outputs:
        _import_value(emitter, value, prefix)
    for graph in (graph for subgraph in node.subgraphs for graph in all_graphs(subgraph)):
        for value in graph.names.values():
            _forget_symbols(value)
            if value.declared is not None:
                value.declare(_declared(value))
    emitter.place(node)
    for value, hint in zip(node.outputs, hints, strict=True):
        is_unknown = value.type is None or (isinstance(value.type, TensorType) and value.shape is None)
        if hint is not None and is_unknown:
            value.declare(hint)
            emitter.inference.assign(value, value.type)


def _import_value(emitter: Emitter, value: Value, prefix: str) -> None:
    """Gives a copied value a fresh name, which yields to a user's.

    Its declaration stays only for a doc string or metadata.
    """
    if value.name:
        name = emitter.scope + prefix + value.name
        waiting = (emitter.root.forward_refs, emitter.namer.reserved, emitter.namer.former)
        is_taken = name_resolution.find(emitter.graph, name) or any(name in names for names in waiting)
        value._name = emitter.fresh_name(prefix + value.name) if is_taken else name
        value.flags = GENERATED
        if emitter.graph is not emitter.root:  # fresh names avoid only those of the root, and the reserved ones
            emitter.namer.reserved.add(value.name)
            emitter.undo_log.append(partial(emitter.namer.reserved.discard, value.name))
    _forget_symbols(value)
    if value.declared is not None and (value.declared.doc_string or value.declared.metadata_props):
        value.declare(without_shape(_declared(value)))
    else:
        value.declared = None


def _forget_symbols(value: Value) -> None:
    value.stated = value.stated and value.stated.map_sizes(lambda size: None if isinstance(size, Dim) else size)
    value.flags &= ~(LOADED | PINNED)


def _check_inputs_fit(emitter: Emitter, guest: Model, copies: Sequence[Node]) -> None:
    """Raises for a node that cannot run on the given inputs, unless it could not in the guest either."""
    problems = emitter.inference.problems
    if problems.keys().isdisjoint(copies):
        return
    alone = Inference(guest)
    alone.run()
    for original, copy in zip(guest.graph, copies, strict=True):
        if copy in problems and original not in alone.problems:
            error = problems.pop(copy)
            raise type(error)(f"with these inputs, the model's {original.label} cannot run: {error}")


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
        value.declared = value.stated = None  # a function is generic over types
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
        adopt(emitter, guest)
        function = as_function(guest, key[0], key[1])
        function.overload = key[2] or function.overload
        use_host_versions(emitter, function)
        function.parameters |= {
            name: None if value is None else as_attribute(name, value) for name, value in defaults.items()
        }
        emitter.add_function(function)
        emitter.model.functions_callees_first()
    emitter.invalidate()  # earlier calls of this function can now be inferred
