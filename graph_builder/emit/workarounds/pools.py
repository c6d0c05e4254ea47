"""Pools whose windows onnxruntime counts or fills wrongly."""

from functools import partial

from onnx import TensorProto

from graph_builder.emit.workarounds.dataflow import Dataflow
from graph_builder.emit.workarounds.detection import works_around
from graph_builder.emit.workarounds.edits import Edit, adaptation, barrier
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.call import Call
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import put

_POOLS = ("MaxPool", "AveragePool", "LpPool")


@works_around("AveragePool", fault="averages past the padding")
def average_past_the_padding(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """Where `ceil_mode` lets a window reach past the padding, `count_include_pad` counts that part too."""
    is_affected = _rounds_up(node, x) and node.attrs.get("count_include_pad")
    return adaptation(partial(_without_rounding_up, pads_first=True)) if is_affected else None


@works_around(*_POOLS, fault="windows that start in the padding")
def window_in_the_padding(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """With `ceil_mode`, the kernel keeps a last window that holds nothing of the input."""
    from graph_builder.ops.standard.pooling import may_start_in_the_padding

    hidden = flow.producer(x, "Reshape")
    if hidden and flow.producer(hidden.inputs[1], "Add") and _is_sliced(node):
        return None
    is_affected = _rounds_up(node, x) and may_start_in_the_padding(flow.call(node))
    return adaptation(_without_rounding_up) if is_affected else None


@works_around(*_POOLS)
def miscounted_windows(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """Before opset 22, inference counts such a window, where the kernel may not."""
    pairs = zip(x.shape or (), node.outputs[0].shape or (), strict=False)
    is_affected = _rounds_up(node, x) and any(type(old) is int and type(new) is not int for old, new in pairs)
    return adaptation(_without_rounding_up) if is_affected and not _is_sliced(node) else None


@works_around(*_POOLS, fault="shapes that are inferred wrongly")
def idle_ceil_mode(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """With SAME padding the kernel ignores `ceil_mode`, and inference does not."""
    is_same = node.attrs.get("auto_pad", "").startswith("SAME") and set(node.attrs.get("dilations", ())) <= {1}
    counts_padding = node.attrs.get("count_include_pad")  # only with `ceil_mode` may its padding be negative
    if not is_same or not node.attrs.get("ceil_mode") or counts_padding:
        return None
    return adaptation(lambda call: put(call, "ceil_mode", None))


def _rounds_up(node: Node, x: Value) -> bool:
    is_known = x.shape is not None and None not in x.shape[2:]
    return bool(node.attrs.get("ceil_mode")) and not node.attrs.get("auto_pad", "").startswith("SAME") and is_known


def _is_sliced(node: Node) -> bool:
    """Whether all readers take the start of each spatial axis."""
    spatial = tuple(range(2, 2 + len(node.attrs["kernel_shape"])))
    return not any(value.is_public() for value in node.outputs) and all(
        reader.op_type == "Slice" and len(reader.inputs) == 4 and (axes := reader.inputs[3]) and axes.content == spatial
        for value in node.outputs
        for reader, _ in value.uses
    )


def _without_rounding_up(call: Call, pads_first: bool = False) -> list[Operand] | None:
    """More padding takes its place, unless a dilated window would need more of it than the kernel takes."""
    from graph_builder.ops.standard.pooling import rounding_down

    if set(call.attr("dilations", ())) <= {1}:
        rounding_down(call)
        return None
    return _with_true_windows(call, pads_first)


def _with_true_windows(call: Call, pads_first: bool) -> list[Operand]:
    """A Slice leaves those that start inside the input, or in the padding before it.

    The pool's own sizes stay unknown: values share buffers by their sizes, on which kernel and inference differ.
    """
    from graph_builder.ops.sliding_windows import windows_of

    op, windows = call.op, list(windows_of(call, call.shape()[2:], call.attr("kernel_shape")))
    if pads_first:
        pads = [0, 0, *(each.before for each in windows), 0, 0, *(each.after for each in windows)]
        put(call, "X", op.Pad(call.input(), pads) if any(pads) else call.input())
        call.attrs |= {"pads": None, "count_include_pad": None}
    ends = [(window.size + window.before - 1) // window.stride + 1 for window in windows]
    pooled = op.many(call.schema.name, call.count, _with_unknown_sizes(call.input()), **call.attrs)
    return [op.Slice(each, [0] * len(ends), ends, list(range(2, 2 + len(ends)))) for each in pooled]


@works_around(*_POOLS)
def undilated_padding(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """The kernel leaves the dilations out of SAME padding, and inference does not. It must not learn the sizes."""
    is_affected = node.attrs.get("auto_pad", "").startswith("SAME") and set(node.attrs.get("dilations", ())) - {1}
    if not is_affected or not any(type(size) is int for size in (x.shape or ())[2:]):
        return None
    return barrier(0, _with_unknown_sizes)


def _with_unknown_sizes(x: Operand) -> Operand:
    """Hides the static sizes of `x`, by adding to its shape a 0 that is not folded: the sum of an empty slice."""
    op = x.op
    zero = op.ReduceSum(op.Slice(x, [0], [0], [0]).cast(TensorProto.FLOAT), keepdims=0).cast(TensorProto.INT64)
    return op.Reshape(x, op.Shape(x) + zero)
