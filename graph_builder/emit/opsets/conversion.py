"""Converts a model to another opset, up or down.

A node whose operator differs between the two opsets is rewritten by the version adapters (`Change`s) in `ops/`.
"""

from collections.abc import Sequence

from onnx import AttributeProto

from graph_builder.emit.emitter import Emitter
from graph_builder.emit.error_context import reason_of
from graph_builder.emit.opsets.bodies import state_types, write_body
from graph_builder.emit.opsets.op_writer import write_across, writer_for
from graph_builder.emit.opsets.version_adapters import apply_changes, changes_between
from graph_builder.emit.recognition import keeping_records
from graph_builder.errors import GraphBuilderError, OpsetError
from graph_builder.infer import Inference
from graph_builder.infer.constraints import output_elem_types
from graph_builder.ir.attributes import AttributeRef, kind_of
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.splice import substitute
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.ir.value import Value
from graph_builder.ops import Call, Trait, operator_of
from graph_builder.schemas import Schema, canonical_domain, find_schema, history, newest_opset, prestandard_schema
from graph_builder.serde import ir_version
from graph_builder.types import without_shape

_OLDEST = 7
_WITHOUT_EFFECT = ("consumed_inputs", "is_test", "output_sequence")  # attributes of the first opsets
_CONSTANT_ATTRIBUTES: dict[int, str] = {
    AttributeProto.INT: "value_int",
    AttributeProto.INTS: "value_ints",
    AttributeProto.FLOAT: "value_float",
}


def check_opset(opset: object, least: int = 1) -> None:
    if not isinstance(opset, int) or isinstance(opset, bool) or not least <= opset <= newest_opset():
        raise OpsetError(
            f"the opset must be from {least} to {newest_opset()}, the newest that this onnx knows, not {opset!r}."
        )


def standard_opset(opsets: dict[str, int]) -> int | None:
    return opsets.get("") or opsets.get("ai.onnx")


def convert_opset(model: Model, opset: int) -> None:
    """Changes the model in place. If this raises, the model is half converted."""
    source = standard_opset(model.opsets) or opset
    has_calls = any(standard_opset(function.opsets) not in (None, opset) for function in model.functions.values())
    calls_were_sound = has_calls and _calls_are_sound(model)
    for root in model.roots:
        convert_root(model, root, opset)
    if calls_were_sound and not _calls_are_sound(model):
        raise OpsetError(
            f"opset {source} cannot be converted to {opset}: a function is called with types that it lacks."
        )
    if model.ir_version is not None:
        model.ir_version = ir_version_for(model, model.ir_version, is_lowered=opset < source)


def _calls_are_sound(model: Model) -> bool:
    """A function is converted without knowing the types of its inputs. Only its calls can show a type to be wrong."""
    inference = Inference(model, conservative=True)
    inference.run()
    return not inference.has_problems_in_calls


def ir_version_for(model: Model, own: int, is_lowered: bool) -> int:
    """The IR version that follows `own` once the opset has changed. A lowered model gets the lowest that fits."""
    needed = max(ir_version.for_opsets(model.opsets_of(root)) for root in model.roots)
    if own < ir_version.FREE_INITIALIZERS:
        return own  # at version 4 the initializers among its inputs would turn from constants into defaults
    if not is_lowered:
        return max(own, needed)
    graph, functions = model.graph, model.functions.values()
    needs = {
        ir_version.FREE_INITIALIZERS: bool(graph.initializers),
        ir_version.FUNCTIONS: bool(functions),
        ir_version.ATTRIBUTE_DEFAULTS: any(each is not None for f in functions for each in f.parameters.values()),
        ir_version.OVERLOADS: any(function.key[2] for function in functions),
    }
    types = [value.type for value in (*graph.inputs, *graph.initializers.values(), *graph.outputs)]
    return min(
        own, max(needed, *(v for v, is_needed in needs.items() if is_needed), *map(ir_version.for_type, types), 3)
    )


def needs_constants(node: Node, source: int, opset: int) -> bool:
    """Whether converting a node may depend on what its inputs hold."""
    old, new = find_schema(node.domain, node.op_type, source), find_schema(node.domain, node.op_type, opset)
    if old is None or old.domain or old is new:
        return False
    return new is None or new.deprecated or len(node.inputs) > new.max_inputs or bool(changes_between(old, opset))


def convert_root(model: Model, root: Graph, opset: int) -> None:
    """Converts the main graph, or one function."""
    source = standard_opset(model.opsets_of(root))
    if source is None or source == opset:
        return
    check_opset(opset, min(_OLDEST, source))
    if source > newest_opset():
        raise OpsetError(f"the model has opset {source}, and this onnx knows them only up to {newest_opset()}.")
    try:
        with keeping_records(model, root):
            _convert_nodes(Emitter(model, root, conservative=True), opset)
    except OpsetError as error:
        raise OpsetError(f"opset {source} cannot be converted to {opset}, because of {error}") from None


def _convert_nodes(emitter: Emitter, opset: int) -> None:
    model, root, source = emitter.model, emitter.root, emitter.opset
    opsets = model.opsets_of(root)
    emitter.inference.run()
    opsets.update({domain: opset for domain in opsets if not canonical_domain(domain)})
    emitter.inference.forget()
    # Consumers are converted first: an input that becomes an attribute may leave its producer dead.
    for node in reversed(list(RecursiveGraphIterator(root))):
        if canonical_domain(node.domain) or model.callee(node):
            continue
        old = find_schema("", node.op_type, source) or prestandard_schema(node.op_type)
        if old is None:
            continue
        if not node.origin.converted_from:  # what ran there must still run, which legalization sees to
            node.origin = node.origin._replace(converted_from=source)
        try:
            _convert_node(emitter, node, old, find_schema("", node.op_type, opset))
        except GraphBuilderError as error:
            if node.graph is None or any(value.is_needed() for value in node.outputs):
                raise OpsetError(f"{node.label}: {reason_of(error)}{node.origin.place}") from None
            node.destroy()
    root.touch()


def _convert_node(emitter: Emitter, node: Node, old: Schema, new: Schema | None) -> None:
    changes = changes_between(old, emitter.opset)
    if new is not None and not changes and _stays_as_it_is(node, old, new):
        return
    count = 1 + max((index for index, value in enumerate(node.outputs) if value.name), default=0)
    attrs = {name: value for name, value in node.attrs.items() if name not in _WITHOUT_EFFECT}
    elem_types = [value.elem_type for value in node.outputs]
    call = Call(old, node.inputs, attrs, count, elem_types, emitter.inference, node.outputs, writer=writer_for(emitter))
    if new is not None and node.subgraphs:  # it is edited in place, so that its subgraphs stay where they are
        apply_changes(call, changes)
        output_elem_types(new, node.inputs, 0)
        _check_outputs(new, node)
        if call.attrs != node.attrs:
            node.set_attrs(call.attrs)
        return
    with emitter.inserting_before(node), emitter.atomic() as mark:
        results = _write(emitter, call, new)
        emitter.prune(mark, results)
        made = emitter.made_since(mark)
        for each in made:
            each.annotate_like(node)
            if schema := find_schema(each.domain, each.op_type, emitter.opset):
                _check_outputs(schema, each)
    substitute(node.outputs, results, set(made))
    if made:
        made[-1].name = node.name
    node.destroy()


def _write(emitter: Emitter, call: Call, new: Schema | None) -> Sequence[Value]:
    entry = operator_of(call.schema)
    is_gone = entry.traits & Trait.EXPERIMENTAL or (
        new is not None and history("", new.name)[-1].deprecated and new.deprecated
    )
    if is_gone and (results := write_body(emitter, call)) is not None:
        state_types(emitter, call, results, [value.type for value in call.outputs])
        return results
    for name, value in call.attrs.items():
        if isinstance(value, AttributeRef) and new and entry.arguments.synonyms.get(name, name) in new.positions:
            call.attrs[name] = _as_input(emitter, value)
    return write_across(emitter, call)


def _stays_as_it_is(node: Node, old: Schema, new: Schema) -> bool:
    """Whether the node is valid as it is at the new version, given that the operator's meaning did not change."""
    entry = operator_of(old)
    if entry.traits & Trait.EXPERIMENTAL:
        return False
    if new is old:
        return True
    rules = entry.arguments
    added = new.attributes.keys() - old.attributes.keys()
    typed = [(new.input(index), value.type) for index, value in enumerate(node.inputs) if value and value.type]
    return (
        new.since > old.since
        and not new.deprecated
        and old.attributes.keys() <= new.attributes.keys()
        and old.min_inputs >= new.min_inputs
        and not (added and (rules.canonicalize or rules.implied))
        and all(not type_.signature or type_.signature in formal.allowed for formal, type_ in typed)
    )


def _check_outputs(schema: Schema, node: Node) -> None:
    for index, value in enumerate(node.outputs):
        if value.type and value.type.signature and value.type.signature not in schema.output(index).allowed:
            raise OpsetError(f"{schema.name} cannot give {without_shape(value.type)} there.")


def _as_input(emitter: Emitter, reference: AttributeRef) -> Value:
    """Turns a reference to a function's attribute into an input. Unlike an attribute, an input cannot be left unset."""
    name = _CONSTANT_ATTRIBUTES.get(kind_of(reference))
    if name is None or not _is_always_given(emitter.model, emitter.root, reference.name):
        raise OpsetError(f"the function's attribute {reference.name!r} would have to become an input.")
    return emitter.call("", "Constant", [], {name: reference})[0]


def _is_always_given(model: Model, function: Graph, name: str) -> bool:
    if not isinstance(function, Function):
        return False
    given = (node.attrs.get(name) for node in model.nodes() if (node.domain, node.op_type) == function.key[:2])
    return function.parameters.get(name) is not None or not any(
        value is None or isinstance(value, AttributeRef) for value in given
    )
