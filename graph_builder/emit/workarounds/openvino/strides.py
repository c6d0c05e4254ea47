"""Strides that a runtime moves from a convolution to the nodes before it."""

from graph_builder.emit.workarounds.dataflow import Dataflow
from graph_builder.emit.workarounds.detection import works_around
from graph_builder.emit.workarounds.edits import Edit
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.ops.operands import Operators

_END = 2**31 - 1


@works_around("Conv", fault="propagated strides", is_certain=True)
def strided_pointwise(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """OpenVINO moves a pointwise convolution's strides up through elementwise nodes.

    Where they stop at a node with several results, it subsamples the first, whichever was read.
    """
    strides = node.attrs.get("strides") or ()
    if max(strides, default=1) == 1 or not _is_pointwise(node) or not _reads_a_later_result(x):
        return None

    def edit(op: Operators, node: Node) -> None:
        count, image = len(strides), op.wrap(x)
        if any(pads := node.attributes.pop("pads", ())):
            image = op.Pad(image, [0, 0, *pads[:count], 0, 0, *pads[count:]])
        image = op.Slice(image, [0] * count, [_END] * count, list(range(2, 2 + count)), list(strides))
        node.replace_input(0, image.value)
        del node.attributes["strides"]

    return edit


def _is_pointwise(node: Node) -> bool:
    kernel = node.inputs[1] if node.op_type == "Conv" else None
    return kernel is not None and kernel.shape is not None and set(kernel.shape[2:]) == {1}


def _reads_a_later_result(x: Value) -> bool:
    pending, seen = [x], {x}
    for value in pending:
        node = value.producer
        if node and value is not node.outputs[0]:
            return True
        if node and _keeps_pixels_apart(node):
            found = [each for each in node.inputs if each and each not in seen]
            seen.update(found)
            pending += found
    return False


def _keeps_pixels_apart(node: Node) -> bool:
    """Operators that move elements count, since they may be removed as no-ops."""
    is_elementwise = has(node, Trait.UNARY | Trait.BROADCASTS | Trait.MOVES | Trait.CASTS)
    return is_elementwise or node.op_type in ("BatchNormalization", "Clip") or _is_pointwise(node)
