"""Quantized weights in forms that a runtime does not load."""

from onnx import TensorProto

from graph_builder.emit.workarounds.dataflow import Dataflow
from graph_builder.emit.workarounds.detection import works_around
from graph_builder.emit.workarounds.edits import Edit
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operators

_BYTES = (TensorProto.INT8, TensorProto.UINT8)


@works_around("RNN", "GRU", "LSTM", fault="compressed recurrent weights")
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
