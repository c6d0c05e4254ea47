"""Indices out of range, for which OpenVINO gathers zeros or whatever memory holds, where the run must fail.

A run-time assertion is such a Gather too. ScatterElements is the one kernel there that checks its indices.
"""

import numpy as np
from onnx import TensorProto

from graph_builder.dims import at_least, same
from graph_builder.emit.workarounds.dataflow import Dataflow, element_count
from graph_builder.emit.workarounds.detection import Stage, works_around
from graph_builder.emit.workarounds.edits import Edit
from graph_builder.emit.workarounds.openvino.integer_ranges import IntegerRanges, Source
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operand, Operators

_INT64 = TensorProto.INT64


def checked(x: Operand, failures: Operand, reason: str) -> Operand:
    """A copy of the integers `x`, which fails the run if any of the `failures` is true. The error quotes `reason`."""
    op = x.op
    if element_count(failures.value.type) != 1:
        failures = op.Less(0, op.ReduceSum(failures.cast(TensorProto.FLOAT), keepdims=0))
    zero = op.literal([0], _INT64)
    scattered = op.ScatterElements(zero, op.Reshape(failures.cast(_INT64), [1]), zero)
    assert scattered.value.producer is not None
    scattered.value.producer.name = f"{reason.replace(' ', '_')}_{scattered.value.name}"
    return x + op.Squeeze(scattered, [0]).cast(x.elem_type)


@works_around(
    "Gather", "GatherElements", "GatherND", "ScatterND", inputs=2, fault="unchecked indices", stage=Stage.CHECKS
)
def unchecked_indices(node: Node, flow: Dataflow, x: Value, indices: Value) -> Edit | None:
    """Indices that the model finds itself, as ArgMax does, are taken to be in range."""
    if x.shape is None or indices.shape is None or (x.content is not None and flow.is_constant(indices)):
        return None
    if node.op_type.endswith("ND"):
        first, depth = node.attrs.get("batch_dims", 0), indices.shape[-1]
        axes = list(range(first, first + depth)) if isinstance(depth, int) else []
    else:
        axes = [node.attrs.get("axis", 0) % len(x.shape)]
    found, sizes = flow.analysis(IntegerRanges)[indices], [x.shape[axis] for axis in axes]
    if all(size is not None and at_least(size, max(found.high + 1, -found.low)) for size in sizes):
        return None
    is_assertion = node.op_type == "Gather" and same(sizes[0], 1) and not indices.shape
    if not (is_assertion or found.source & (Source.INPUTS | Source.FLOATS) or flow.is_constant(indices)):
        return None

    def edit(op: Operators, node: Node) -> None:
        data, at = (op.wrap(value) for value in node.inputs[:2] if value)
        limits = op.Gather(op.Shape(data), np.array(axes if node.op_type.endswith("ND") else axes[0]))
        outside = op.Max(at, -1 - at).cast(_INT64) - limits >= 0
        reason = node.name if is_assertion and node.name else "an index is out of range"
        node.replace_input(1, checked(at, outside, reason).value)

    return edit
