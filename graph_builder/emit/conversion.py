"""Converts a model to another opset, up or down.

A node whose op differs between the two is written again through the emitter, which knows every spelling and how to
expand. What is left to do here is the ops whose meaning changed.
"""

from collections.abc import Callable, Sequence
from typing import Any

from onnx import AttributeProto, TensorProto

from graph_builder.emit.emitter import Emitter
from graph_builder.emit.signature import static_value
from graph_builder.errors import GraphBuilderError, OpsetError
from graph_builder.infer.constraints import output_elem_types
from graph_builder.ir.attributes import AttributeRef, kind_of
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.splicing import substitute
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.ir.value import Value
from graph_builder.schemas import Schema, canonical_domain, find_schema, newest_opset
from graph_builder.serde import versions

_OLDEST = 7
Adapter = Callable[[Emitter, Node, Schema, dict[str, Any]], Sequence[Value] | None]
_ADAPTERS: dict[str, list[tuple[int, Adapter]]] = {}


def check_opset(opset: object, least: int = 1) -> None:
    if not isinstance(opset, int) or isinstance(opset, bool) or not least <= opset <= newest_opset():
        raise OpsetError(
            f"the opset must be from {least} to {newest_opset()}, the newest that this onnx knows, not {opset!r}."
        )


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
    opsets = model.opsets_of(root)
    source = opsets.get("") or opsets.get("ai.onnx")
    if source is None or source == opset:
        return
    check_opset(opset, min(_OLDEST, source))
    emitter = Emitter(model, root, cautious=True)
    emitter.inference.run()
    emitter.lowest_lowered = 1
    opsets.update({domain: opset for domain in opsets if not canonical_domain(domain)})
    emitter.inference.forget()
    # Inner nodes first, since a node is inferred again, with its subgraphs, when it is written.
    for node in reversed(list(RecursiveGraphIterator(root))):
        old = None if canonical_domain(node.domain) or model.callee(node) else find_schema("", node.op_type, source)
        if old is not None and old is not find_schema("", node.op_type, opset):
            try:
                _convert_node(emitter, node, old)
            except GraphBuilderError as error:
                cause = getattr(error, "cause", error)
                raise OpsetError(f"{node.label} cannot be converted from opset {source} to {opset}: {cause}") from None
    root.touch()


def _convert_node(emitter: Emitter, node: Node, old: Schema) -> None:
    assert node.graph is not None
    new = find_schema("", node.op_type, emitter.opset)
    crossed = [
        adapt for since, adapt in _ADAPTERS.get(node.op_type, ()) if (old.since < since) != (emitter.opset < since)
    ]
    if node.subgraphs and not crossed and new is not None:
        output_elem_types(new, node.inputs, 0)
        return
    if new is not None and new.since > old.since and not crossed and not new.deprecated and _same_signature(old, new):
        return
    emitter.graph, emitter.anchor = node.graph, node
    mark = emitter.mark()
    attrs = {
        name: value
        for name, value in node.attrs.items()
        if name not in ("consumed_inputs", "is_test", "output_sequence")
    }
    results = next((found for adapt in crossed if (found := adapt(emitter, node, old, attrs))), None)
    if results is None:
        for name, value in attrs.items():
            if isinstance(value, AttributeRef) and (new is None or name not in new.attributes):
                attrs[name] = _referred(emitter, value)
        count = max(index for index, value in enumerate(node.outputs) if value.name) + 1
        results = emitter.call("", node.op_type, node.inputs, attrs, count)
    made = emitter.made_since(mark)
    for each in made:
        each.annotate_like(node)
    substitute(node.outputs, results, set(made))
    if made:
        made[-1].name = node.name
    node.destroy()


def _same_signature(old: Schema, new: Schema) -> bool:
    return old.attributes.keys() <= new.attributes.keys() and old.min_inputs >= new.min_inputs and old.name != "Split"


def _referred(emitter: Emitter, reference: AttributeRef) -> Value:
    """A function's attribute, for an op that now takes it as an input."""
    names = {AttributeProto.INT: "value_int", AttributeProto.INTS: "value_ints", AttributeProto.FLOAT: "value_float"}
    name = names.get(kind_of(reference))  # type: ignore[call-overload]
    if name is None:
        raise OpsetError(f"the function's attribute {reference.name!r} would have to become an input.")
    return emitter.call("", "Constant", [], {name: reference})[0]


def _adapts(since: int, *op_types: str) -> Callable[[Adapter], Adapter]:
    """For a change of meaning at opset `since`. An adapter returns the results, or else adjusts the attributes."""

    def register(adapter: Adapter) -> Adapter:
        for op_type in op_types:
            _ADAPTERS.setdefault(op_type, []).append((since, adapter))
        return adapter

    return register


def _rank(value: Value | None) -> int:
    if value is None or value.shape is None:
        raise OpsetError("its meaning changed, and the rank of its input is not known.")
    return len(value.shape)


@_adapts(7, "Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater", "Gemm", "PRelu")
def _broadcast_from_axis(emitter: Emitter, node: Node, old: Schema, attrs: dict[str, Any]) -> Sequence[Value] | None:
    attrs.pop("broadcast", None)
    axis, (a, b, *_) = attrs.pop("axis", 1 if node.op_type == "PRelu" else None), node.inputs
    spare = 0 if axis is None else _rank(a) - axis % _rank(a) - _rank(b)
    if spare <= 0:
        return None
    return [emitter.op(node.op_type, a, emitter.op("Unsqueeze", b, axes=list(range(_rank(b), _rank(b) + spare))))]


@_adapts(9, "BatchNormalization")
def _always_spatial(emitter: Emitter, node: Node, old: Schema, attrs: dict[str, Any]) -> None:
    if not attrs.pop("spatial", 1):
        raise OpsetError("spatial=0 has no counterpart.")


@_adapts(14, "BatchNormalization")
def _training_outputs(emitter: Emitter, node: Node, old: Schema, attrs: dict[str, Any]) -> None:
    if any(value.name for value in node.outputs[1:]):
        raise OpsetError("the outputs of training mode changed.")


@_adapts(9, "Scan")
def _batched_scan(emitter: Emitter, node: Node, old: Schema, attrs: dict[str, Any]) -> None:
    raise OpsetError("Scan has a batch axis at opset 8 only.")


@_adapts(10, "Upsample")
@_adapts(11, "Resize")
def _resize_with_modes(emitter: Emitter, node: Node, old: Schema, attrs: dict[str, Any]) -> Sequence[Value]:
    if old.since >= 11:
        raise OpsetError("Resize samples at other coordinates before opset 11.")
    x, scales = node.inputs[0], attrs.pop("scales", None) or node.inputs[1]
    attrs["mode"] = attrs.get("mode", "nearest").removeprefix("bi")
    if emitter.opset < 11:
        return [emitter.op("Resize", x, scales, **attrs)]
    known = static_value(scales)
    shrinks = node.op_type == "Resize" and attrs["mode"] == "nearest" and (known is None or min(known) < 1)
    if shrinks and (known is None or max(known) > 1):
        raise OpsetError("its rounding depends on whether each axis grows or shrinks.")
    modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "ceil" if shrinks else "floor"}
    return [emitter.op("Resize", x, _no_floats(emitter), scales, **attrs, **modes)]


def _no_floats(emitter: Emitter) -> Value | None:
    return emitter.literal([], TensorProto.FLOAT) if emitter.opset < 13 else None


@_adapts(13, "Resize")
def _optional_resize_inputs(emitter: Emitter, node: Node, old: Schema, attrs: dict[str, Any]) -> Sequence[Value]:
    if attrs.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        raise OpsetError("the mode 'tf_half_pixel_for_nn' was dropped in opset 13.")
    x, roi, scales, sizes = (*node.inputs, None, None, None)[:4]
    roi, scales = (_no_floats(emitter) if value is None or value.shape == (0,) else value for value in (roi, scales))
    return [emitter.op("Resize", x, roi, scales, sizes, **attrs)]


@_adapts(11, "Scatter")
def _scatter_elements(emitter: Emitter, node: Node, old: Schema, attrs: dict[str, Any]) -> Sequence[Value]:
    return [emitter.op("ScatterElements", *node.inputs, **attrs)]


@_adapts(13, "Softmax", "LogSoftmax", "Hardmax")
def _one_axis_or_all_from_it(
    emitter: Emitter, node: Node, old: Schema, attrs: dict[str, Any]
) -> Sequence[Value] | None:
    x, op = node.inputs[0], emitter.op
    attrs["axis"] = axis = attrs.get("axis", old.default("axis"))
    if isinstance(axis, AttributeRef):
        raise OpsetError("its meaning changed, and its axis is the function's attribute.")
    if axis == -1 or (x is not None and x.shape is not None and axis == len(x.shape) - 1):
        return None
    if old.since < 13:
        flat = op(node.op_type, op("Flatten", x, axis=axis), axis=-1)
        return [op("Reshape", flat, op("Shape", x), allowzero=1 if emitter.opset > 13 else None)]
    perm = list(range(_rank(x)))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    return [op("Transpose", op(node.op_type, op("Transpose", x, perm=perm), axis=len(perm) - 1), perm=perm)]


@_adapts(16, "RoiAlign")
def _half_pixel(emitter: Emitter, node: Node, old: Schema, attrs: dict[str, Any]) -> None:
    name = "coordinate_transformation_mode"
    if attrs.setdefault(name, old.default(name) or "output_half_pixel") == "half_pixel":
        raise OpsetError("'half_pixel' needs opset 16.")


@_adapts(20, "DFT")
def _default_axis(emitter: Emitter, node: Node, old: Schema, attrs: dict[str, Any]) -> None:
    if not any(node.inputs[2:]):
        attrs.setdefault("axis", 1 if old.since < 20 else _rank(node.inputs[0]) - 2)


@_adapts(20, "GridSample")
def _mode_names(emitter: Emitter, node: Node, old: Schema, attrs: dict[str, Any]) -> None:
    """The emitter renames the modes."""
    if emitter.opset < 20 and _rank(node.inputs[0]) != 4:
        raise OpsetError("only images can be sampled before opset 20.")


@_adapts(21, "GroupNormalization")
def _scale_per_channel(emitter: Emitter, node: Node, old: Schema, attrs: dict[str, Any]) -> Sequence[Value] | None:
    if old.since >= 21:
        return None
    x, op, groups = node.inputs[0], emitter.op, attrs["num_groups"]
    spread = op("Concat", [groups], op("Div", op("Shape", x, start=1, end=2), groups), axis=0)
    weights = [op("Reshape", op("Expand", op("Unsqueeze", each, [1]), spread), [-1]) for each in node.inputs[1:]]
    return [op("GroupNormalization", x, *weights, **attrs)]
