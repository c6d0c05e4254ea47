"""Scan as a Loop. OpenVINO takes the outer values that its body reads for further inputs, and fails on no steps."""

from onnx import TensorProto

from graph_builder.dims import at_least
from graph_builder.emit.workarounds.dataflow import Dataflow
from graph_builder.emit.workarounds.detection import works_around
from graph_builder.emit.workarounds.edits import Edit, adaptation
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import captures
from graph_builder.ir.value import Value
from graph_builder.ops import Call
from graph_builder.ops.operands import Operand
from graph_builder.ops.tensor_ops import move_axis
from graph_builder.types import TensorType


@works_around("Scan", fault="closed Scan bodies")
def scan_with_captures(node: Node, flow: Dataflow, first: Value) -> Edit | None:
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
