"""Values whose memory a runtime gives to others while they are still needed."""

from onnx import TensorProto

from graph_builder.emit.workarounds.dataflow import Dataflow, element_count, rank
from graph_builder.emit.workarounds.detection import EVERY_OPERATOR, works_around
from graph_builder.emit.workarounds.edits import Edit, emitter_of, replacement
from graph_builder.ir.node import Node
from graph_builder.ir.splice import remove_if_unused, substitute
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.ops.operands import Operand, Operators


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


@works_around(EVERY_OPERATOR, fault="results that nothing reads")
def unread_result(node: Node, flow: Dataflow) -> Edit | None:
    """onnxruntime 1.18 gives such a result a buffer that it has freed. From the second run on, others overlap it.

    A node of which nothing is read is removed. Otherwise a value that is read gets to depend on the others.
    """
    if not any(value.is_needed() for value in node.outputs):
        return _removal
    tensors = [value for value in node.outputs if value.name and value.elem_type]
    unread = [value for value in tensors if not _is_read_at_run_time(value)]
    anchor = next((value for value in tensors if value not in unread), None)
    if not unread or (len(node.outputs) == 1 and element_count(unread[0].type) is not None):  # folded, with its node
        return None
    anchor = anchor or next((reader.outputs[0] for value in unread for reader, _ in value.uses), None)
    if anchor is None or (source := anchor.producer) is None:
        return None

    def tie(op: Operators, x: Operand) -> Operand:
        nothing = [op.Slice(op.Reshape(op.wrap(each), [-1]), [0], [0]).cast(TensorProto.INT64) for each in unread]
        tied = op.Reshape(x, op.Concat(op.Shape(x), *nothing, axis=0))
        op.writer.with_type_stated(tied.value, x.value.type)
        return tied

    def edit(op: Operators, node: Node) -> None:
        copy = Node("Identity", [anchor])
        copy.insert_after(source)
        copy.outputs[0].type = anchor.type
        substitute([anchor], copy.outputs, {copy})
        with emitter_of(op).inserting_before(copy):
            replacement(tie)(op, copy)

    return edit


def _removal(op: Operators, node: Node) -> None:
    remove_if_unused(node.outputs)


def _is_read_at_run_time(value: Value) -> bool:
    """A reader that takes only the shape may be folded, or be given another value of that shape."""
    return value.is_graph_output() or any(not has(reader, Trait.SHAPE_ONLY) for reader, _ in value.uses)
