"""Converts a model to another opset, up or down.

A node whose op differs between the two is written again through the emitter, which knows every spelling and how to
expand. `adapters` has the ops whose meaning changed.
"""

from onnx import AttributeProto

from graph_builder.emit.adapters import adapters_between
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import GraphBuilderError, OpsetError
from graph_builder.infer.constraints import output_elem_types
from graph_builder.ir.attributes import AttributeRef, kind_of
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.splicing import substitute
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.ir.value import Value
from graph_builder.schemas import Schema, canonical_domain, find_schema, newest_opset
from graph_builder.serde import versions
from graph_builder.types import without_shape

_OLDEST = 7
_STEPS_DOWN = (11, 8)  # the first opsets with negative axes, and with broadcasting throughout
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
    for root in model.roots:
        convert_root(model, root, opset)
    if model.ir_version is not None:
        needed = versions.for_opsets(model.opsets)
        if model.ir_version < versions.FREE_INITIALIZERS <= needed:
            return  # at version 4 the initializers among its inputs would turn from constants into defaults
        model.ir_version = max(model.ir_version, needed)


def convert_root(model: Model, root: Graph, opset: int) -> None:
    """Converts the main graph, or one function."""
    source = standard_opset(model.opsets_of(root))
    if source is None or source == opset:
        return
    check_opset(opset, min(_OLDEST, source))
    if source > newest_opset():
        raise OpsetError(f"the model has opset {source}, and this onnx knows them only up to {newest_opset()}.")
    # An expansion is written for recent opsets, so its nodes must be converted in their turn.
    for step in (*(each for each in _STEPS_DOWN if opset < each < source), opset):
        try:
            _convert_nodes(Emitter(model, root, cautious=True), step)
        except OpsetError as error:
            raise OpsetError(f"opset {source} cannot be converted to {opset}, because of {error}") from None


def _convert_nodes(emitter: Emitter, opset: int) -> None:
    model, root, source = emitter.model, emitter.root, emitter.opset
    opsets = model.opsets_of(root)
    emitter.inference.run()
    emitter.lowest_lowered = 1
    opsets.update({domain: opset for domain in opsets if not canonical_domain(domain)})
    emitter.inference.forget()
    # Readers go first: an input that turns into an attribute may leave its producer with nothing to do.
    for node in reversed(list(RecursiveGraphIterator(root))):
        old = None if canonical_domain(node.domain) or model.callee(node) else find_schema("", node.op_type, source)
        if old is not None and old is not find_schema("", node.op_type, opset):
            try:
                _convert_node(emitter, node, old)
            except GraphBuilderError as error:
                if node.graph is None or any(value.is_needed() for value in node.outputs):
                    raise OpsetError(f"{node.label}: {getattr(error, 'reason', error)}") from None
                node.destroy()
    root.touch()


def _convert_node(emitter: Emitter, node: Node, old: Schema) -> None:
    new, adapters = find_schema("", node.op_type, emitter.opset), adapters_between(old, emitter.opset)
    if new is not None and not adapters:
        if node.subgraphs:
            output_elem_types(new, node.inputs, 0)
            _check_outputs(new, node)
            return
        if _only_widens(old, new):
            return
    with emitter.inserting_before(node), emitter.atomic() as mark:
        attrs = {name: value for name, value in node.attrs.items() if name not in _WITHOUT_EFFECT}
        results = next((found for adapt in adapters if (found := adapt(emitter, node, old, attrs))), None)
        if results is None:
            for name, value in attrs.items():
                if isinstance(value, AttributeRef) and (new is None or name not in new.attributes):
                    attrs[name] = _as_input(emitter, value)
            count = 1 + max((index for index, value in enumerate(node.outputs) if value.name), default=0)
            results = emitter.call("", node.op_type, node.inputs, attrs, count)
        made = emitter.made_since(mark)
        for each in made:
            each.annotate_like(node)
            if schema := find_schema(each.domain, each.op_type, emitter.opset):
                _check_outputs(schema, each)
    substitute(node.outputs, results, set(made))
    if made:
        made[-1].name = node.name
    node.destroy()


def _only_widens(old: Schema, new: Schema) -> bool:
    """Whether each call of the old version is a call of the new one too."""
    return (
        new.since > old.since
        and not new.deprecated
        and old.attributes.keys() <= new.attributes.keys()
        and old.min_inputs >= new.min_inputs
        and old.name != "Split"  # from opset 18 on, it must be told the number of its outputs
    )


def _check_outputs(schema: Schema, node: Node) -> None:
    for index, value in enumerate(node.outputs):
        if value.type and value.type.signature and value.type.signature not in schema.output(index).allowed:
            raise OpsetError(f"{schema.name} cannot give {without_shape(value.type)} there.")


def _as_input(emitter: Emitter, reference: AttributeRef) -> Value:
    """A function's attribute, for an op that takes it as an input now. Unlike an attribute, it cannot be left out."""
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
