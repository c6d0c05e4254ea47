"""TopK must put equal elements in the order of their indices. OpenVINO's heap sort and bitonic sort do not."""

from onnx import TensorProto

from graph_builder.dims import at_least
from graph_builder.emit.workarounds.dataflow import Dataflow, element_count
from graph_builder.emit.workarounds.detection import Stage, works_around
from graph_builder.emit.workarounds.edits import Edit, adaptation, same_call
from graph_builder.emit.workarounds.index_checks import checked
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops import Call
from graph_builder.ops.operands import Operand

_INT32 = TensorProto.INT32
_DIGIT, _LONGEST = 2**11, 2**21  # a key has 32 bits: the number of a run of equal elements, and a digit of the index


@works_around("TopK", inputs=2, fault="unstable sorts", stage=Stage.FORMS)
def unstable_top_k(node: Node, flow: Dataflow, x: Value, k: Value) -> Edit | None:
    """Its bubble sort is stable, and takes a time of n * k."""
    if len(node.outputs) < 2 or not node.outputs[1].is_needed():
        return None
    count, is_fixed = flow.number(k), element_count(x.type) is not None
    if count is not None and count <= (6 if is_fixed else 64):
        return None if is_fixed else adaptation(_by_bubble_sort)
    return adaptation(_by_distinct_keys)


def _by_bubble_sort(call: Call) -> list[Operand]:
    """On free sizes, that is the kernel for any axis but the last."""
    op, rank = call.op, len(call.shape())
    results = same_call(call, op.Unsqueeze(call.input(), [rank]), axis=call.axis(rank))
    return [op.Squeeze(each, [rank]) for each in results]


def _by_distinct_keys(call: Call) -> list[Operand]:
    """Sorts all, and then each run of equal elements by its indices, a digit at a time from the highest."""
    op, x = call.op, call.input()
    axis = call.axis(x.ndim)
    length = x.shape[axis]
    values, indices = same_call(call, x, op.literal([length]), sorted=1)
    keys, indices = values, indices.cast(_INT32)
    if not at_least(_LONGEST, length):
        indices = checked(indices, op.literal(length) > _LONGEST, "a sort is limited to 2097152 elements")
    for is_high in [False] if at_least(_DIGIT, length) else [True, False]:
        previous = op.Concat(op.Slice(keys, [0], [1], [axis]), op.Slice(keys, [0], [-1], [axis]), axis=axis)
        runs = op.CumSum((~op.Equal(keys, previous)).cast(_INT32), axis)
        high = op.Floor(indices.cast(TensorProto.FLOAT) * (1 / _DIGIT)).cast(_INT32)
        keys = (runs - _LONGEST // 2) * _DIGIT + (high if is_high else indices - high * _DIGIT)
        keys, order = op.many("TopK", 2, keys, [length], axis=axis, largest=0)
        indices = op.GatherElements(indices, order, axis=axis)
    return [op.Slice(each, [0], call.input(1), [axis]) for each in (values, indices.cast(TensorProto.INT64))]
