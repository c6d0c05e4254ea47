"""Values whose memory a runtime gives to others while they are still needed."""

import numpy as np
from onnx import TensorProto

from graph_builder.emit.emitter import Emitter
from graph_builder.emit.expansion import replace_node
from graph_builder.emit.opsets.op_writer import writer_for
from graph_builder.emit.workarounds.dataflow import Dataflow, element_count, rank
from graph_builder.emit.workarounds.detection import EVERY_OPERATOR, works_around
from graph_builder.emit.workarounds.edits import Edit, emitter_of, expansion, replacement
from graph_builder.ir.node import Node
from graph_builder.ir.splice import remove_if_unused, substitute
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.ops.operands import Operand, Operators
from graph_builder.ops.opset_changes import filled
from graph_builder.types import TensorType

_GROWING_CARRIES_SINCE = 11


@works_around("If", fault="lost results of branches")
def result_of_a_branch(node: Node, flow: Dataflow, condition: Value) -> Edit | None:
    """After an If, OpenVINO grows the buffers of the later values, and those share memory with the If's results.

    So the first run at each size reads garbage. It does preserve what is alive at an Expand to a computed shape.
    """
    exposed = [value for value in node.outputs if value.elem_type and rank(value) != 0 and _is_exposed(value)]

    def edit(op: Operators, node: Node) -> None:
        for value in exposed:
            shape = Node("Shape", [value])
            copy = Node("Expand", [value, shape.outputs[0]])
            shape.insert_after(node)
            copy.insert_after(shape)
            copy.outputs[0].type = value.type
            substitute([value], copy.outputs, {shape, copy})

    return edit if exposed else None


def _is_exposed(value: Value) -> bool:
    """Whether a value is needed, and no reader is an Expand to its own shape."""
    shapes = {reader.outputs[0] for reader, _ in value.uses if reader.op_type == "Shape"}
    is_copied = any(reader.op_type == "Expand" and reader.inputs[1] in shapes for reader, _ in value.uses)
    return value.is_needed() and not is_copied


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


@works_around("CastLike", fault="results that nothing reads")
def read_for_its_type(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """The runtime makes a Cast of it. If it then fuses a Transpose into the other reader, that Transpose stays."""
    like = node.inputs[1]
    return expansion if like and like.producer and like.elem_type else None


def _removal(op: Operators, node: Node) -> None:
    remove_if_unused(node.outputs)


def _is_read_at_run_time(value: Value) -> bool:
    """A reader that takes only the shape may be folded, or be given another value of that shape."""
    return value.is_graph_output() or any(not has(reader, Trait.SHAPE_ONLY) for reader, _ in value.uses)


@works_around("Loop")
def stacked_strings(node: Node, flow: Dataflow, first: Value) -> Edit | None:
    """Up to 1.27 a Loop that stacks strings crashes. Later releases move the strings, and so empty a value in use.

    The loop carries them in one flat list instead, and stacks flags of their shape.
    """
    carried = max(len(node.inputs) - 2, 0)
    strings = [at for at, value in enumerate(node.outputs) if at >= carried and value.elem_type == TensorProto.STRING]
    if not strings or flow.opset < _GROWING_CARRIES_SINCE:
        return None

    def write(emitter: Emitter, node: Node) -> list[Value]:
        op, body = Operators(writer_for(emitter)), node.attrs["body"]
        for count, at in enumerate(strings):
            body.inputs.append(so_far := Value(body.fresh_name("strings"), TensorType(TensorProto.STRING, [None])))
            with emitter.cursor.at(body):
                item = op.wrap(body.outputs[1 + count + at])
                body.outputs[1 + count + at] = filled(op.Shape(item), True, TensorProto.BOOL).value
                body.outputs.insert(1 + count + carried, op.Concat(so_far, op.Reshape(item, [-1]), axis=0).value)
        inputs = [*node.inputs, *[None] * (2 - len(node.inputs)), *[np.empty(0, object)] * len(strings)]
        results = op.many("Loop", len(node.outputs) + len(strings), *inputs, body=body.clone())
        flat = [results.pop(carried) for _ in strings]
        for at, items in zip(strings, flat, strict=True):
            results[at] = op.Reshape(items, op.Shape(results[at]), allowzero=1)
        return [each.value for each in results]

    def edit(op: Operators, node: Node) -> None:
        replace_node(emitter_of(op), node, write)

    return edit
