"""The ops whose meaning changed between two opsets, or that old opsets spell in a way that the emitter does not.

An adapter is called for a node that is converted across its opset, in either direction. It returns the node's results,
or else adjusts the attributes and returns None.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder.emit.emitter import Emitter
from graph_builder.emit.signature import static_value
from graph_builder.errors import OpsetError
from graph_builder.ir.attributes import AttributeRef
from graph_builder.ir.constants import constant_attribute
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.reductions import REDUCTIONS
from graph_builder.schemas import Schema
from graph_builder.types import is_float

Results = Sequence[Value] | None
Attrs = dict[str, Any]
Adapter = Callable[[Emitter, Node, Schema, Attrs], Results]
_ADAPTERS: dict[str, list[tuple[int, Adapter]]] = {}


def adapters_between(old: Schema, opset: int) -> list[Adapter]:
    return [adapt for since, adapt in _ADAPTERS.get(old.name, ()) if (old.since < since) != (opset < since)]


def _adapts(since: int, *op_types: str) -> Callable[[Adapter], Adapter]:
    def register(adapter: Adapter) -> Adapter:
        for op_type in op_types:
            _ADAPTERS.setdefault(op_type, []).append((since, adapter))
        return adapter

    return register


def _rank(value: Value | None) -> int:
    if value is None or value.shape is None:
        raise OpsetError("its meaning changed, and the rank of its input is not known.")
    return len(value.shape)


def _from_the_front(axis: int, x: Value | None, added: int = 0) -> int:
    return axis if axis >= 0 else axis + _rank(x) + added


@_adapts(7, "Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater", "Gemm", "PRelu")
def _broadcast_from_axis(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> Results:
    attrs.pop("broadcast", None)
    axis, (a, b, *_) = attrs.pop("axis", 1 if node.op_type == "PRelu" else None), node.inputs
    spare = 0 if axis is None else _rank(a) - axis % _rank(a) - _rank(b)
    if spare <= 0:
        return None
    return [emitter.op(node.op_type, a, emitter.op("Unsqueeze", b, axes=list(range(_rank(b), _rank(b) + spare))))]


@_adapts(9, "BatchNormalization")
def _always_spatial(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> None:
    if not attrs.pop("spatial", 1):
        raise OpsetError("spatial=0 has no counterpart.")


@_adapts(14, "BatchNormalization")
def _training_outputs(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> None:
    if any(value.name for value in node.outputs[1:]):
        raise OpsetError("the outputs of training mode changed.")


@_adapts(9, "Scan")
def _batched_scan(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> None:
    raise OpsetError("Scan has a batch axis at opset 8 only.")


@_adapts(10, "Upsample")
@_adapts(11, "Resize")
def _resize_with_modes(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> Results:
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
def _optional_resize_inputs(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> Results:
    if attrs.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        raise OpsetError("the mode 'tf_half_pixel_for_nn' was dropped in opset 13.")
    x, roi, scales, sizes = (*node.inputs, None, None, None)[:4]
    roi, scales = (_no_floats(emitter) if value is None or value.shape == (0,) else value for value in (roi, scales))
    return [emitter.op("Resize", x, roi, scales, sizes, **attrs)]


@_adapts(11, "ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "Gather", "Split", "Softmax", "LogSoftmax", "Hardmax")
def _no_negative_axis(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> None:
    if emitter.opset < 11 and isinstance(attrs.get("axis"), int):
        attrs["axis"] = _from_the_front(attrs["axis"], node.inputs[0])


@_adapts(11, "Squeeze", "Unsqueeze", *REDUCTIONS)
def _no_negative_axes(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> Results:
    x, axes = node.inputs[0], static_value(node.inputs[1]) if any(node.inputs[1:]) else attrs.get("axes")
    if emitter.opset >= 11 or axes is None or isinstance(axes, AttributeRef):
        return None
    listed = np.ravel(axes).tolist()
    attrs["axes"] = [_from_the_front(axis, x, len(listed) * (node.op_type == "Unsqueeze")) for axis in listed]
    return [emitter.op(node.op_type, x, **attrs)]


@_adapts(11, "Gemm")
def _required_bias(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> Results:
    return None if any(node.inputs[2:]) else [emitter.op("Gemm", *node.inputs[:2], [0], **attrs)]


@_adapts(12, "Constant")
def _only_tensors(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> None:
    if "sparse_value" not in attrs and (tensor := constant_attribute(attrs)):
        attrs.clear()
        attrs["value"] = tensor


@_adapts(9, "Constant")
def _only_floats(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> Results:
    tensor = constant_attribute(attrs)
    return [emitter.constant(tensor)] if emitter.opset < 9 and tensor and not is_float(tensor.elem_type) else None


@_adapts(12, "Max", "Min", "Clip")
def _integers_by_comparing(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> Results:
    x, *others = node.inputs
    if x is None or x.elem_type not in (TensorProto.INT32, TensorProto.INT64):
        return None
    winners = {"Max": ["Greater"] * len(others), "Min": ["Less"] * len(others), "Clip": ["Greater", "Less"]}
    for wins, other in zip(winners[node.op_type], others, strict=False):
        x = emitter.op("Where", emitter.op(wins, other, x), other, x) if other else x
    return [x]


@_adapts(8, "Max", "Min", "Mean", "Sum")
def _no_broadcasting(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> None:
    shapes = {value and value.shape for value in node.inputs}
    if emitter.opset < 8 and (len(shapes) > 1 or None in shapes):
        raise OpsetError("broadcasting needs opset 8.")


@_adapts(12, "Pow")
def _exponent_of_the_same_type(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> Results:
    x, y = node.inputs
    if x and y and y.elem_type and is_float(x.elem_type) and x.elem_type != y.elem_type:
        return [emitter.op("Pow", x, emitter.cast(y, x.elem_type))]
    return None


@_adapts(10, "Dropout")
@_adapts(12, "Dropout")
def _dropout_at_inference(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> Results:
    training = static_value(node.inputs[2]) if any(node.inputs[2:]) else False
    if training is None or training:
        raise OpsetError("training mode needs opset 12.")
    if not any(mask.is_needed() for mask in node.outputs[1:]):
        return [emitter.op("Dropout", node.inputs[0], ratio=attrs.get("ratio"))]
    if (old.since < 10) != (emitter.opset < 10):
        raise OpsetError("the type of its mask changed in opset 10.")
    return None


@_adapts(13, "QuantizeLinear", "DequantizeLinear")
def _one_scale(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> None:
    if emitter.opset < 13:
        if node.inputs[1] is None or node.inputs[1].shape not in ((), (1,)):
            raise OpsetError("a scale for each channel needs opset 13.")
        attrs.pop("axis", None)


@_adapts(10, "MaxPool")
@_adapts(18, "LpPool")
@_adapts(19, "AveragePool")
def _no_dilations(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> None:
    if isinstance(attrs.get("dilations"), tuple) and set(attrs["dilations"]) == {1}:
        del attrs["dilations"]


@_adapts(11, "Scatter")
def _scatter_elements(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> Results:
    return [emitter.op("ScatterElements", *node.inputs, **attrs)]


@_adapts(13, "Softmax", "LogSoftmax", "Hardmax")
def _one_axis_or_all_from_it(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> Results:
    x, op = node.inputs[0], emitter.op
    attrs["axis"] = axis = attrs.get("axis", old.default("axis"))
    if isinstance(axis, AttributeRef):
        raise OpsetError("its meaning changed, and its axis is the function's attribute.")
    if emitter.opset < 11:
        attrs["axis"] = axis = _from_the_front(axis, x)
    if axis == -1 or (x is not None and x.shape is not None and axis == len(x.shape) - 1):
        return None
    if old.since < 13:
        flat = op(node.op_type, op("Flatten", x, axis=axis), axis=-1)
        return [op("Reshape", flat, op("Shape", x), allowzero=1 if emitter.opset > 13 else None)]
    perm = list(range(_rank(x)))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    return [op("Transpose", op(node.op_type, op("Transpose", x, perm=perm), axis=len(perm) - 1), perm=perm)]


@_adapts(16, "RoiAlign")
def _half_pixel(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> None:
    name = "coordinate_transformation_mode"
    if attrs.setdefault(name, old.default(name) or "output_half_pixel") == "half_pixel":
        raise OpsetError("'half_pixel' needs opset 16.")


@_adapts(20, "DFT")
def _default_axis(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> None:
    if not any(node.inputs[2:]):
        attrs.setdefault("axis", 1 if old.since < 20 else _rank(node.inputs[0]) - 2)


@_adapts(20, "GridSample")
def _mode_names(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> None:
    """The emitter renames the modes."""
    if emitter.opset < 20 and _rank(node.inputs[0]) != 4:
        raise OpsetError("only images can be sampled before opset 20.")


@_adapts(18, "GroupNormalization")
@_adapts(21, "GroupNormalization")
def _scale_per_channel(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> Results:
    if old.since >= 21:
        return None
    x, op, groups = node.inputs[0], emitter.op, attrs["num_groups"]
    spread = op("Concat", [groups], op("Div", op("Shape", x, start=1, end=2), groups), axis=0)
    weights = [op("Reshape", op("Expand", op("Unsqueeze", each, [1]), spread), [-1]) for each in node.inputs[1:]]
    return [op("GroupNormalization", x, *weights, **attrs)]


@_adapts(22, "MaxPool", "AveragePool", "LpPool")
def _no_window_in_the_padding(emitter: Emitter, node: Node, old: Schema, attrs: Attrs) -> None:
    """Before opset 22, onnx counts a last window that starts in the padding. Rounding down leaves it out too."""
    if emitter.opset < 22 and attrs.get("ceil_mode") == 1:
        floored = emitter.inference.rule_facts(old, node.inputs, {**attrs, "ceil_mode": 0}, 1)[0]
        if floored.type is node.outputs[0].type:
            del attrs["ceil_mode"]
