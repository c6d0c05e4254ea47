"""TopK, which in OpenVINO does not keep equal elements in order, and Unique, which takes quadratic time there."""

from onnx import TensorProto

from graph_builder.dims import at_least
from graph_builder.emit.workarounds.dataflow import Dataflow, element_count, rank
from graph_builder.emit.workarounds.detection import Stage, works_around
from graph_builder.emit.workarounds.edits import Edit, adaptation, refusal, same_call
from graph_builder.emit.workarounds.openvino.index_checks import checked
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops import Call
from graph_builder.ops.operands import Operand

_INT32 = TensorProto.INT32
_DIGIT, _LONGEST = 2**11, 2**21  # a key has 32 bits: the number of a run of equal elements, and a digit of the index


@works_around("TopK", inputs=2, fault="unstable sorts", stage=Stage.FORMS)
def unstable_top_k(node: Node, flow: Dataflow, x: Value, k: Value) -> Edit | None:
    """Its heap sort and its bitonic sort are unstable. Its bubble sort is stable, and takes a time of n * k."""
    if len(node.outputs) < 2 or not node.outputs[1].is_needed():
        return None
    count, is_fixed = flow.number(k), element_count(x.type) is not None
    if count is not None and count <= (6 if is_fixed else 64):
        return None if is_fixed else adaptation(_by_bubble_sort)
    return adaptation(_by_distinct_keys)


def _by_bubble_sort(call: Call) -> list[Operand]:
    """On free sizes, that is the kernel for any axis but the last."""
    op, last = call.op, len(call.shape())
    results = same_call(call, op.Unsqueeze(call.input(), [last]), axis=call.axis(last))
    return [op.Squeeze(each, [last]) for each in results]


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
        runs = op.CumSum(_differs_from_previous(keys, axis).cast(_INT32), axis)
        high = op.Floor(indices.cast(TensorProto.FLOAT) * (1 / _DIGIT)).cast(_INT32)
        keys = (runs - _LONGEST // 2) * _DIGIT + (high if is_high else indices - high * _DIGIT)
        keys, order = op.many("TopK", 2, keys, [length], axis=axis, largest=0)
        indices = op.GatherElements(indices, order, axis=axis)
    return [op.Slice(each, [0], call.input(1), [axis]) for each in (values, indices.cast(TensorProto.INT64))]


@works_around("Unique", fault="unstable sorts")
def slow_unique(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """The kernel also fails on an empty tensor, and is wrong without `sorted`."""
    if not node.attrs.get("sorted", 1):
        return refusal("OpenVINO's Unique is right only with sorted=1.")
    return adaptation(_by_sorting) if "axis" not in node.attrs or rank(x) == 1 else None


def _by_sorting(call: Call) -> list[Operand]:
    op, flat = call.op, call.op.Reshape(call.input(), [-1])
    keys = flat.cast(_INT32) if flat.elem_type == TensorProto.BOOL else flat
    length = op.Shape(keys)
    ordered, order = op.many("TopK", 2, keys, length, axis=0, largest=0)
    is_first = _differs_from_previous(ordered, 0) | op.Equal(op.Range(0, op.Size(keys), 1), 0)
    starts = op.Squeeze(op.NonZero(is_first), [0])
    inverse = op.ScatterElements(order, order, op.CumSum(is_first.cast(TensorProto.INT64), 0) - 1)
    ends = op.Slice(op.Concat(starts, length, axis=0), [1], [2**31 - 1])
    return [op.Gather(ordered, starts).cast(flat.elem_type), op.Gather(order, starts), inverse, ends - starts][
        : call.count
    ]


def _differs_from_previous(x: Operand, axis: int) -> Operand:
    op = x.op
    return ~op.Equal(x, op.Concat(op.Slice(x, [0], [1], [axis]), op.Slice(x, [0], [-1], [axis]), axis=axis))
