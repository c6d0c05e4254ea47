"""Decompositions of sequence operators, where the tensors that a sequence holds are known statically."""

from itertools import accumulate

from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.call import Call, UnknownError
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import Results, decomposes
from graph_builder.ops.tensor_ops import replaced, sliced


def _maker(sequence: Value | None) -> Node:
    while sequence and sequence.producer and sequence.producer.op_type == "Identity":
        sequence = sequence.producer.inputs[0]
    if sequence is None or sequence.producer is None or sequence.producer.domain:
        raise UnknownError
    return sequence.producer


def _items(call: Call, sequence: Value | None) -> list[Operand]:
    """Raises `UnknownError` unless their number and places are known."""
    edits: list[Node] = []
    while (node := _maker(sequence)).op_type in ("SequenceInsert", "SequenceErase"):
        edits.append(node)
        sequence = node.inputs[0]
    if node.op_type not in ("SplitToSequence", "SequenceConstruct", "SequenceEmpty"):
        raise UnknownError
    items = _pieces(call, node) if node.op_type == "SplitToSequence" else [call.op.wrap(x) for x in node.inputs if x]
    for edit in reversed(edits):
        _, first, second, *_ = *edit.inputs, None, None
        if edit.op_type == "SequenceErase":
            items.pop(_position(first, -1))
        elif first is not None:
            items.insert(_position(second, len(items)), call.op.wrap(first))
    return items


def _position(value: Value | None, default: int) -> int:
    (position,) = (default,) if value is None else value.content or (None,)
    if not isinstance(position, int):
        raise UnknownError
    return position


def _pieces(call: Call, node: Node) -> list[Operand]:
    data, split, *_ = *node.inputs, None
    if data is None or data.shape is None or (split and None in (split.content or [None])):
        raise UnknownError
    x = call.op.wrap(data)
    axis = node.attrs.get("axis", 0) % x.ndim
    if split and split.shape:
        sizes = list(split.content or ())
    elif isinstance(whole := x.shape[axis], int):
        step = _position(split, 1)
        sizes = [min(step, whole - start) for start in range(0, whole, step)]
    else:
        raise UnknownError
    pieces = [sliced(x, axis, start, size) for start, size in zip(accumulate([0, *sizes]), sizes, strict=False)]
    return (
        pieces
        if split or node.attrs.get("keepdims", 1)
        else [each.reshape(*replaced(x.shape, axis)) for each in pieces]
    )


@decomposes("SequenceAt")
def item_itself(call: Call) -> Results:
    items, position = _items(call, call.operand(0)), _position(call.operand(1), 0)
    return items[position] if -len(items) <= position < len(items) else None


@decomposes("SequenceLength")
def number_of_items(call: Call) -> Results:
    return call.op.literal(len(_items(call, call.operand(0))))


@decomposes("ConcatFromSequence")
def items_joined(call: Call) -> Results:
    op, items, axis = call.op, _items(call, call.operand(0)), call.attr("axis")
    return op.Concat(*(op.Unsqueeze(x, [axis]) if call.attr("new_axis") else x for x in items), axis=axis)
