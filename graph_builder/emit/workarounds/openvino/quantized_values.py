"""Quantized values in forms that a runtime does not load, or gets wrong."""

from onnx import TensorProto

from graph_builder.emit.workarounds.dataflow import Dataflow, element_count, rank
from graph_builder.emit.workarounds.detection import works_around
from graph_builder.emit.workarounds.edits import Edit, adaptation, barrier, expansion, replacement
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import ancestry, reaches
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.ops.operands import Operand, Operators
from graph_builder.ops.standard.quantization import quantizing_by_arithmetic

_BYTES = (TensorProto.INT8, TensorProto.UINT8)
_FUSED_WITH_QUANTIZATION = ("Add", "Sub", "Mul", "Div", "BatchNormalization", "Relu", "Clip", "Identity", "Cast")
_RECURRENT = ("RNN", "GRU", "LSTM")


@works_around("DequantizeLinear", fault="irregular blocks", is_certain=True)
def irregular_blocks(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """OpenVINO takes only whole blocks along the first axis of a matrix."""
    if not (block := node.attrs.get("block_size")):
        return None
    rows = x.shape[0] if x.shape and len(x.shape) == 2 and node.attrs.get("axis", 1) in (0, -2) else None
    return None if isinstance(rows, int) and rows % block == 0 else expansion


@works_around("QuantizeLinear", inputs=2, fault="scales along a free size", is_certain=True)
def quantized_along_a_free_size(node: Node, flow: Dataflow, x: Value, scale: Value) -> Edit | None:
    """OpenVINO lays the scales out by the data's shape at compile time. Blocks must be whole, and every size fixed."""
    block = node.attrs.get("block_size")
    if not x.shape or not (block or (rank(scale) == 1 and element_count(scale.type) not in (1, None))):
        return None
    size = x.shape[node.attrs.get("axis", 1)]
    is_regular = isinstance(size, int) and (not block or (size % block == 0 and element_count(x.type) is not None))
    return None if is_regular else expansion


@works_around("QuantizeLinear", "DequantizeLinear", inputs=2, fault="scales along a free size", is_certain=True)
def scales_along_a_free_size(node: Node, flow: Dataflow, x: Value, scale: Value) -> Edit | None:
    """OpenVINO gives an empty result if the number of scales is not fixed."""
    is_affected = rank(scale) == 1 and element_count(scale.type) is None and not node.attrs.get("block_size")
    return adaptation(quantizing_by_arithmetic) if is_affected else None


@works_around("Conv", fault="quantized biases")
def bias_input(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """OpenVINO reads the result's shape to add a bias, and shares that Shape with whatever needs the batch size.

    The convolution then has several readers, with the effect that `bias_of_a_shared_result` describes.
    """
    if len(node.inputs) < 3 or node.inputs[2] is None or not x.shape or not _is_quantized(node.outputs[0]):
        return None

    def write(op: Operators, image: Operand, kernel: Operand, bias: Operand) -> Operand:
        return op.Conv(image, kernel, **node.attrs) + op.Reshape(bias, [1, -1, *[1] * (image.ndim - 2)])

    return replacement(write)


@works_around("Add", "Sub", inputs=2, after=("Conv",), fault="quantized biases")
def bias_of_a_shared_result(node: Node, flow: Dataflow, *operands: Value) -> Edit | None:
    """After a convolution with several readers, OpenVINO fuses the bias into the quantization.

    If a size is free, every channel then gets the first one's bias.
    """
    for index, x in enumerate(operands):
        is_shared = len(x.uses) > 1 or x.is_graph_output()
        is_biased = flow.producer(x, "Conv") and flow.is_constant(operands[1 - index])
        if is_shared and is_biased and _is_quantized(node.outputs[0]):
            return barrier(index, lambda y: y.op.Expand(y, y.op.Shape(y)))
    return None


def _is_quantized(value: Value) -> bool:
    """Whether a QuantizeLinear reads it, perhaps after nodes that fuse with one."""
    return reaches(
        value,
        goal=lambda reader, _: reader.op_type == "QuantizeLinear",
        through=lambda reader, _: reader.op_type in _FUSED_WITH_QUANTIZATION,
        too_far=True,
    )


@works_around("DequantizeLinear", fault="compressed recurrent weights", is_certain=True)
def dequantized_recurrent_weights(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """OpenVINO does not fold a DequantizeLinear. This one becomes a Cast and a Mul, for `recurrent_weights`."""
    is_affected = flow.is_constant(x) and reaches(
        node.outputs[0],
        goal=lambda reader, index: reader.op_type in _RECURRENT and 1 <= index <= 3,
        through=lambda reader, _: has(reader, Trait.MOVES),
        too_far=False,
    )
    return adaptation(quantizing_by_arithmetic) if is_affected else None


@works_around(*_RECURRENT, fault="compressed recurrent weights", is_certain=True)
def recurrent_weights(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """OpenVINO does not fold a Cast of bytes and a Mul, and its recurrent kernels take only constant weights."""
    nodes, _ = ancestry(value for value in node.inputs[1:4] if value and flow.is_constant(value))
    casts = [each for each in nodes if each.op_type == "Cast" and _casts_bytes_to_floats(each)]

    def edit(op: Operators, node: Node) -> None:
        for cast in filter(_casts_bytes_to_floats, casts):
            wider = Node("Cast", cast.inputs, {"to": TensorProto.INT32})
            wider.insert_before(cast)
            cast.replace_input(0, wider.outputs[0])

    return edit if casts else None


def _casts_bytes_to_floats(cast: Node) -> bool:
    return any(value and value.elem_type in _BYTES for value in cast.inputs) and cast.attrs["to"] != TensorProto.INT32
