"""Loops and scans that OpenVINO does not load, or gets wrong when they take no step."""

from onnx import TensorProto

from graph_builder.dims import at_least, same
from graph_builder.emit.workarounds.dataflow import Dataflow
from graph_builder.emit.workarounds.detection import EVERY_OPERATOR, Stage, works_around
from graph_builder.emit.workarounds.edits import Edit, adaptation, emitter_of, opaque_zero
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import ancestry, captures, reads
from graph_builder.ir.value import Value
from graph_builder.ops import Call
from graph_builder.ops.operands import Operand, Operators
from graph_builder.ops.tensor_ops import move_axis
from graph_builder.types import TensorType


@works_around(EVERY_OPERATOR, fault="loops of no steps", stage=Stage.CHECKS)
def constant_bounds(node: Node, flow: Dataflow) -> Edit | None:
    """OpenVINO must not know at compile time that a Loop takes no step: it gives wrong shapes, or fails to fold it."""
    if node.op_type != "Loop":
        return None
    count, going = node.inputs[:2]
    hides_count = count is not None and flow.is_constant(count) and not flow.number(count)
    hides_condition = going is not None and flow.is_constant(going) and not flow.number(going)

    def edit(op: Operators, node: Node) -> None:
        if count and hides_count:
            node.replace_input(0, (op.wrap(count) + opaque_zero(op).cast(TensorProto.INT64)).value)
        if going and hides_condition:
            node.replace_input(1, (op.wrap(going) & (opaque_zero(op) < 1)).value)

    return edit if hides_count or hides_condition else None


@works_around(EVERY_OPERATOR, fault="loops of no steps", stage=Stage.FORMS)
def unread_carried_value(node: Node, flow: Dataflow) -> Edit | None:
    """If the body only overwrites it, its initial value is dropped, although a loop of no steps returns that."""
    if node.op_type != "Loop":
        return None
    body = node.attrs["body"]
    needed = {value for each in ancestry(body.outputs)[0] for value in reads(each)}.union(body.outputs)
    unread = [index for index, formal in enumerate(list(body.inputs)[2:]) if formal not in needed and formal.elem_type]

    def edit(op: Operators, node: Node) -> None:
        for index in unread:
            step, old, new = map(op.wrap, (body.inputs[0], body.inputs[index + 2], body.outputs[index + 1]))
            body.append(last := Node("Identity", [new.value], outputs=[body.fresh_name(new.value.name)]))
            last.outputs[0].type = new.value.type
            with emitter_of(op).inserting_before(last):
                last.replace_input(0, _dependent(new, old, step).value)
            body.outputs[index + 1] = last.outputs[0]

    return edit if unread else None


def _dependent(new: Operand, old: Operand, step: Operand) -> Operand:
    """A copy of `new` that seems to need `old`."""
    op = new.op
    if same(new.value.shape, old.value.shape):
        return op.Where(step < 0, old, new)
    nothing = op.Slice(op.Reshape(old, [-1]), [0], op.Reshape(op.Min(step, 0), [1]))
    return op.Reshape(op.Concat(nothing, op.Reshape(new, [-1]), axis=0), op.Shape(new), allowzero=1)


@works_around("Scan", fault="closed Scan bodies")
def scan_with_captures(node: Node, flow: Dataflow, first: Value) -> Edit | None:
    """OpenVINO takes the outer values that the body reads for further inputs, and fails on no steps."""
    last, axes = node.inputs[-1], node.attrs.get("scan_input_axes", (0,))
    length = last.shape[axes[-1]] if last and last.shape else None
    is_closed = not captures(node.attrs["body"])
    return None if is_closed and length is not None and at_least(length, 1) else adaptation(_as_loop)


def _reversed(x: Operand, axis: int) -> Operand:
    return x.op.Slice(x, [-1], [-(2**31)], [axis], [-1])


def _as_loop(call: Call) -> list[Operand]:
    op, body, scanned = call.op, call.attr("body").clone(), call.attr("num_scan_inputs")
    carried = len(call.inputs) - scanned
    inputs = [call.input(index) for index in range(len(call.inputs))]
    axes, directions = (call.attr(f"scan_input_{name}", (0,) * scanned) for name in ("axes", "directions"))
    step = Value(body.fresh_name("step"), TensorType(TensorProto.INT64, ()))
    going = Value(body.fresh_name("going"), TensorType(TensorProto.BOOL, ()))
    formals = list(body.inputs)[carried:]
    body.inputs[:0] = [step, going]
    body.append(still_going := Node("Identity", [going], outputs=[body.fresh_name("still_going")]))
    body.outputs.insert(0, still_going.outputs[0])
    for formal, x, axis, is_reversed in zip(formals, inputs[carried:], axes, directions, strict=True):
        row = Node("Gather", [(_reversed(x, axis) if is_reversed else x).value, step], {"axis": axis})
        row.insert_before(next(iter(body)))
        formal.replace_all_uses_with(row.outputs[0])
        body.inputs.remove(formal)
    length = op.Gather(op.Shape(inputs[-1]), axes[-1])
    results = op.many("Loop", call.count, length, op.literal(True), *inputs[:carried], body=body)
    stacked = results[carried:]
    axes, directions = (call.attr(f"scan_output_{name}", (0,) * len(stacked)) for name in ("axes", "directions"))
    stacked = [_reversed(y, 0) if is_reversed else y for y, is_reversed in zip(stacked, directions, strict=True)]
    return results[:carried] + [move_axis(y, 0, axis) if axis else y for y, axis in zip(stacked, axes, strict=True)]
