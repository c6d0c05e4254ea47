"""Calls that OpenVINO has a kernel for by type and attribute, and that it fails on for their shapes or their inputs."""

from functools import partial
from typing import Any

from onnx import TensorProto

from graph_builder.dims import at_least, same
from graph_builder.emit.workarounds.dataflow import Dataflow, element_count, rank
from graph_builder.emit.workarounds.detection import EVERY_OPERATOR, Stage, works_around
from graph_builder.emit.workarounds.edits import (
    Edit,
    adaptation,
    decomposition,
    expansion,
    refusal,
    replacement,
    same_call,
)
from graph_builder.emit.workarounds.openvino.index_checks import checked
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops import Call, Trait, has
from graph_builder.ops.operands import Operand, Operators
from graph_builder.ops.opset_changes import filled, size_along
from graph_builder.ops.standard.elementwise.arithmetic import floored_remainder_of_floats
from graph_builder.ops.standard.signals import with_length
from graph_builder.ops.tensor_ops import move_axis
from graph_builder.types import TensorType, is_float

FAULT = "partial kernels"
_ALIASES = ("Identity", "Dropout", "Cast", "Sum", "Mean", "Max", "Min")  # with one input, OpenVINO may add no node
_works_around = partial(works_around, fault=FAULT)
_fails_always = partial(works_around, fault=FAULT, is_certain=True)


def _is_fixed(value: Value | None, axes: slice = slice(None)) -> bool:
    return value is None or (value.shape is not None and all(type(size) is int for size in value.shape[axes]))


def _has_axes(node: Node) -> bool:
    return bool(node.attrs.get("axes")) or any(x and element_count(x.type) != 0 for x in node.inputs[1:])


@_fails_always(EVERY_OPERATOR, stage=Stage.CHECKS)
def unknown_rank(node: Node, flow: Dataflow) -> Edit | None:
    """Only where the inputs do not decide it: inference may know less than OpenVINO."""
    if node.op_type in ("Reshape", "Expand", "ConstantOfShape"):
        is_open = not _is_fixed(node.inputs[-1]) and rank(node.inputs[-1]) == 1
    elif node.op_type in ("GatherND", "ScatterND"):
        is_open = not _is_fixed(node.inputs[1], slice(-1, None))
    elif node.op_type == "If":
        results = zip(*(body.outputs for body in node.subgraphs), strict=True)
        is_open = any(len({rank(each) for each in pair} - {None}) > 1 for pair in results)
    elif node.op_type == "Squeeze" and not _has_axes(node):
        is_open = not _is_fixed(node.inputs[0])
    elif node.op_type == "Unsqueeze":
        is_open = not all(axes is None or flow.is_constant(axes) for axes in node.inputs[1:])
    elif node.op_type == "Squeeze" or (has(node, Trait.REDUCES) and node.attrs.get("keepdims") == 0):
        is_open = not all(map(_is_fixed, node.inputs[1:]))
    else:
        is_open = False
    is_open |= any(
        v and v.is_graph_input() and v.graph is flow.model.graph and isinstance(v.type, TensorType) and v.shape is None
        for v in node.inputs
    )
    return refusal("OpenVINO needs to know the rank of every value.") if is_open else None


@_fails_always("DFT", stage=Stage.FORMS)
def transform_along_the_second_axis(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """The kernel ignores the input `axis`, and takes only a constant length."""

    def write(call: Call) -> Operand:
        op, signal = call.op, call.input()
        axis = call.axis(signal.ndim, call.get("axis", -2))
        signal = with_length(signal, axis, call.optional("dft_length"))
        if not same(signal.shape[-1], 2):
            signal = op.Slice(op.Concat(signal, signal * 0, axis=-1), [0], [2], [-1])
        lifted = op.Unsqueeze(move_axis(signal, axis, 0), [0])
        return move_axis(op.Squeeze(op.DFT(lifted, axis=1, inverse=call.attr("inverse")), [0]), 0, axis)

    call = flow.call(node)
    axis = flow.number(call.operand("axis")) if call.operand("axis") else call.attr("axis", -2)
    is_plain = x.shape and axis in (1, 1 - len(x.shape)) and not call.operand("dft_length")
    return None if is_plain else adaptation(write)


@_fails_always("STFT")
def short_time_transform(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """The kernel needs fixed sizes, and is then unrolled for each frame."""
    return decomposition


@_fails_always("Conv", "ConvInteger", "ConvTranspose", inputs=2)
def free_kernel_sizes(node: Node, flow: Dataflow, x: Value, w: Value) -> Edit | None:
    """Nor does ConvTranspose derive its padding as the standard does."""
    derives_pads = node.attrs.get("auto_pad", "").startswith("SAME") or "output_shape" in node.attrs
    if not _is_fixed(w) or (node.op_type == "ConvTranspose" and derives_pads):
        return decomposition
    if x.shape is None or w.shape is None or _is_fixed(x, slice(1, 2)):
        return None
    channels = w.shape[0] if node.op_type == "ConvTranspose" else w.shape[1] * node.attrs.get("group", 1)
    sizes = [0, channels, *[0] * (len(x.shape) - 2)]
    return lambda op, node: node.replace_input(0, op.Reshape(op.wrap(x), sizes).value)


@_fails_always("Attention")
def windows_or_free_heads(node: Node, flow: Dataflow, query: Value) -> Edit | None:
    has_window = any(node.attrs.get(f"{side}_window_size", -1) != -1 for side in ("left", "right"))
    heads = slice(1, 2) if rank(query) == 4 else slice(2, 3)
    return expansion if has_window or not all(_is_fixed(each, heads) for each in node.inputs[:3]) else None


@_fails_always("RotaryEmbedding", inputs=2)
def free_head_size(node: Node, flow: Dataflow, x: Value, cosines: Value) -> Edit | None:
    return None if _is_fixed(cosines, slice(-1, None)) else expansion


@_works_around("Pad", stage=Stage.FORMS)
def negative_pads(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """A Pad that crops may crash."""
    call = flow.call(node)
    pads = node.attrs.get("pads") or call.content(1)
    if pads and all(pad is not None and at_least(pad, 0) for pad in pads):
        return None

    def write(call: Call) -> Operand:
        op, given = call.op, call.optional("pads") or call.op.literal(list(call.attr("pads")))
        axes = call.optional("axes") or op.literal(list(range(len(call.shape()))))
        before, after = (op.Gather(op.Reshape(op.Max(-given, 0), [2, -1]), side) for side in range(2))
        ends = op.Gather(op.Shape(call.input()), axes) - after
        attrs = {name: value for name, value in call.attrs.items() if name != "pads"}
        rest = [value and op.wrap(value) for value in call.inputs[2:]]
        if call.attr("mode") != "constant":
            return op.Pad(
                op.Slice(call.input(), before, ends, axes.cast(TensorProto.INT64)), op.Max(given, 0), *rest, **attrs
            )
        padded = op.Pad(call.input(), op.Max(given, 0), *rest, **attrs)
        return op.Slice(padded, before, op.Gather(op.Shape(padded), axes) - after, axes.cast(TensorProto.INT64))

    return adaptation(write)


@_works_around("Split")
def uneven_split(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """On a free size, the kernel takes only equal parts."""
    axis, count = node.attrs.get("axis", 0), node.attrs.get("num_outputs")
    if not count or (x.shape is not None and type(x.shape[axis]) is int):
        return None

    def write(call: Call) -> list[Operand]:
        op = call.op
        part = (op.Gather(op.Shape(call.input()), [axis]) + (count - 1)) / count
        return [op.Slice(call.input(), part * index, part * (index + 1), [axis]) for index in range(count)]

    return adaptation(write)


@_fails_always("Softmax", "LogSoftmax")
def softmax_over_several_axes(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """Before opset 13, it works along all axes from `axis` on. OpenVINO's takes that one axis."""
    call = flow.call(node)
    if call.schema.since >= 13 or call.attr("axis") in (-1, (rank(x) or 0) - 1):
        return None
    axis = call.attr("axis")
    return replacement(lambda op, x: op.Reshape(op.one(node.op_type, op.Flatten(x, axis=axis), axis=1), op.Shape(x)))


@_fails_always("Compress", inputs=2)
def compress_without_an_axis(node: Node, flow: Dataflow, x: Value, flags: Value) -> Edit | None:
    if "axis" in node.attrs:
        return None
    return replacement(lambda op, x, flags: op.Compress(op.Reshape(x, [-1]), flags, axis=0))


@_fails_always("Mod", inputs=2)
def floored_remainder(node: Node, flow: Dataflow, a: Value, b: Value) -> Edit | None:
    return adaptation(floored_remainder_of_floats) if is_float(a.elem_type) and not node.attrs.get("fmod") else None


@_works_around("PRelu", inputs=2)
def slopes_of_the_last_axis(node: Node, flow: Dataflow, x: Value, slope: Value) -> Edit | None:
    """The kernel takes a vector for one slope in each channel."""
    if rank(slope) != 1 or (rank(x) or 0) < 3 or element_count(slope.type) == 1:
        return None
    return replacement(lambda op, x, slope: op.Where(x < 0, x * slope, x))


@_fails_always("GlobalLpPool")
def free_batch(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    def write(call: Call) -> Operand:
        op, p = call.op, float(call.attr("p"))
        return op.Pow(op.ReduceSum(op.Pow(op.Abs(call.input()), p), axes=list(range(2, len(call.shape())))), 1 / p)

    return None if _is_fixed(x, slice(2)) else adaptation(write)


@_fails_always("RoiAlign")
def default_sampling_ratio(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """OpenVINO's default is 1, and the standard's is 0."""
    return None if "sampling_ratio" in node.attrs else lambda op, node: node.attributes.update({"sampling_ratio": 0})


@_works_around("RoiAlign", inputs=2, stage=Stage.FORMS)
def region_without_samples(node: Node, flow: Dataflow, x: Value, rois: Value) -> Edit | None:
    """The kernel gives NaN for it, not 0. It also needs the size 4 to be fixed."""

    def write(call: Call) -> Operand:
        (y,) = same_call(call, call.input(), call.op.Reshape(call.input(1), [0, 4]))
        return y if call.attr("sampling_ratio") else call.op.Where(call.op.IsNaN(y), 0, y)

    return adaptation(write)


@_works_around("NonMaxSuppression", stage=Stage.FORMS)
def overlap_at_the_threshold(node: Node, flow: Dataflow, boxes: Value) -> Edit | None:
    """The kernel suppresses that too, and so every box if the threshold is 0. It also needs the size 4 to be fixed."""

    def write(call: Call) -> list[Operand]:
        op, given = call.op, call.optional("iou_threshold")
        threshold = op.Max(given * (1 + 2.0**-23), 1e-30) if given else op.literal([1e-30], TensorProto.FLOAT)
        boxes = op.Reshape(call.input(), [0, 0, 4])
        return same_call(call, boxes, call.input(1), call.optional("max_output_boxes_per_class"), threshold)

    return adaptation(write)


@_works_around("LSTM", "GRU", "RNN", stage=Stage.FORMS)
def sequences_of_several_lengths(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """On free sizes, the kernels ignore `sequence_lens`. Exporters often give it although every sequence is whole."""
    lengths, reason = (*node.inputs[4:5], None)[0], "OpenVINO ignores sequence_lens on free sizes"
    if lengths is None or all(map(_is_fixed, node.inputs)):
        return None
    if lengths.content and len(set(lengths.content)) > 1:
        return refusal(f"{reason}.")

    def edit(op: Operators, node: Node) -> None:
        is_cut = ~op.Equal(op.wrap(lengths).cast(TensorProto.INT64), size_along(op.wrap(x), 0))
        zero = checked(op.literal(0, TensorProto.INT64), is_cut, reason)
        node.replace_input(0, (op.wrap(x) + zero.cast(x.elem_type)).value)

    return edit


@_fails_always("LSTM")
def peepholes(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    return refusal("OpenVINO's LSTM ignores peepholes.") if any(node.inputs[7:]) else None


@_fails_always("Dropout")
def dropout(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """OpenVINO renames the node's input, so that a model's input cannot be fed. The mask fails on free sizes."""
    if any(node.inputs[2:]) and flow.number(node.inputs[2]) is not False:
        return refusal("OpenVINO has no Dropout in training mode.")
    has_mask = any(value.is_needed() for value in node.outputs[1:])
    while not x.is_public() and (source := x.producer) and source.op_type in _ALIASES and len(source.inputs) == 1:
        x = source.inputs[0] or x

    def write(call: Call) -> list[Operand]:
        y, mask = call.op.Identity(call.input()), call.schema.since >= 12
        return [y, filled(call.op.Shape(y), mask, call.elem_types[1])] if has_mask else [y]

    return adaptation(write) if has_mask or x.is_public() or x.is_graph_input() else None


@_works_around("Range", stage=Stage.FORMS)
def range_in_the_wrong_direction(node: Node, flow: Dataflow, first: Value) -> Edit | None:
    """It must be empty. The kernel counts the steps by the distance alone."""
    known: list[Any] = [value.content[0] if value and value.content else None for value in node.inputs]
    start, limit, delta = known
    is_whole = not is_float(first.elem_type) and all(each is not None for each in known)
    if flow.is_constant(node.outputs[0]) or (is_whole and at_least((limit - start) * delta, 0)):
        return None

    def write(op: Operators, start: Operand, limit: Operand, step: Operand) -> Operand:
        if isinstance(delta, (int, float)):
            return op.Range(start, (op.Max if delta > 0 else op.Min)(start, limit), step)
        return op.Range(start, op.Where(step < 0, op.Min(start, limit), op.Max(start, limit)), step)

    return replacement(write)


@_fails_always("GridSample", "Col2Im", inputs=2)
def not_an_image(node: Node, flow: Dataflow, x: Value, second: Value) -> Edit | None:
    is_planar = rank(x) == 4 if node.op_type == "GridSample" else same(second.shape, (2,))
    return None if is_planar else decomposition
