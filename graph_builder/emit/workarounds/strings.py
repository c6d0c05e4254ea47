"""Kernels of onnxruntime that lose strings."""

from onnx import TensorProto

from graph_builder.dims import same
from graph_builder.emit.workarounds.dataflow import Dataflow
from graph_builder.emit.workarounds.detection import works_around
from graph_builder.emit.workarounds.edits import Edit, replacement
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operand, Operators


@works_around("Gather", is_certain=True)
def gathered_slices(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """Gather copies only the first string of each slice. So positions are gathered, and then single strings."""
    axis = node.attrs.get("axis", 0)
    if x.elem_type != TensorProto.STRING or axis == -1:
        return None
    if x.shape is not None and all(same(size, 1) for size in x.shape[axis + 1 :]):
        return None

    def write(op: Operators, x: Operand, indices: Operand) -> Operand:
        positions = op.Reshape(op.Range(0, op.Size(x), 1), op.Shape(x), allowzero=1)
        taken = op.Gather(positions, indices, axis=axis)
        assert taken.value.producer is not None
        taken.value.producer.name = node.name and f"{node.name}_positions"  # an assertion's name is its message
        return op.Gather(op.Reshape(x, [-1]), taken)

    return replacement(write)
