"""Values whose memory a runtime gives to others while they are still needed."""

from graph_builder.emit.workarounds.dataflow import Dataflow, rank
from graph_builder.emit.workarounds.detection import works_around
from graph_builder.emit.workarounds.edits import Edit
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operators


@works_around("If", fault="lost results of branches")
def result_of_a_branch(node: Node, flow: Dataflow, condition: Value) -> Edit | None:
    """After an If, OpenVINO grows the buffers of the later values, and those share memory with the If's results.

    So the first run at each size reads garbage. It does preserve what is alive at an Expand to a computed shape.
    """
    exposed = [value for value in node.outputs if value.elem_type and rank(value) != 0 and _is_exposed(value)]

    def edit(op: Operators, node: Node) -> None:
        for value in exposed:
            readers = list(value.uses)
            shape = Node("Shape", [value])
            copy = Node("Expand", [value, shape.outputs[0]])
            shape.insert_after(node)
            copy.insert_after(shape)
            copy.outputs[0].type = value.type
            for reader, index in readers:
                reader.replace_input(index, copy.outputs[0])

    return edit if exposed else None


def _is_exposed(value: Value) -> bool:
    """Whether a value has readers, and none is an Expand to its own shape."""
    shapes = {reader.outputs[0] for reader, _ in value.uses if reader.op_type == "Shape"}
    is_copied = any(reader.op_type == "Expand" and reader.inputs[1] in shapes for reader, _ in value.uses)
    return bool(value.uses) and not is_copied
