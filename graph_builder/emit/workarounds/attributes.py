"""Attributes that older onnxruntime releases ignore or misread. Most calls are written as for an older opset."""

from graph_builder.emit.workarounds.dataflow import Dataflow, element_count, rank
from graph_builder.emit.workarounds.detection import works_around
from graph_builder.emit.workarounds.edits import Edit, adaptation, expansion
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.opset_changes import axes_from_the_front
from graph_builder.ops.registry import Trait, having

_SLIDING_ATTENTION_SINCE = 25


@works_around(*having(Trait.REDUCES), fault="reductions along no axis")
def reduction_along_no_axis(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """With `noop_with_empty_axes`, the kernel fails, reduces every axis, or skips the square or the logarithm."""
    axes = node.inputs[1] if len(node.inputs) > 1 else None
    has_no_axes = axes is None or element_count(axes.type) == 0
    if not (node.attrs.get("noop_with_empty_axes") and has_no_axes):
        return None
    from graph_builder.ops.standard.reductions import reduce_nothing

    return adaptation(reduce_nothing)


@works_around("Resize", fault="negative axes of Resize")
def resized_from_the_end(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """Up to 1.26 the kernel fails. Later ones give another shape if they keep the aspect ratio."""
    is_affected = min(node.attrs.get("axes", ()), default=0) < 0 and rank(x) is not None
    return adaptation(axes_from_the_front) if is_affected else None


@works_around("QuantizeLinear", "DequantizeLinear", fault="quantization in blocks", is_certain=True)
def blocks(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """The kernel ignores `block_size`, and so fails on the shape of the scales."""
    if not node.attrs.get("block_size"):
        return None
    from graph_builder.ops.standard.quantization import without_blocks

    return expansion if node.op_type == "QuantizeLinear" else adaptation(without_blocks)


@works_around("Attention", fault="Attention of opset 24 at opset 25")
def attention_of_an_older_version(node: Node, flow: Dataflow, q: Value) -> Edit | None:
    """onnx added version 25 after the opset's release. So the kernel of version 24 runs, which takes less."""
    is_plain = len(node.inputs) == 3 and len(node.outputs) == 1 and not any("window" in name for name in node.attrs)
    return expansion if flow.opset >= _SLIDING_ATTENTION_SINCE and not is_plain else None
