"""Recognizes a composite operator in the nodes that it was written out as.

The node that computes one of its results has a record in its name: which result it is, the attributes, where a walk
back from it meets the inputs, and a checksum of all that lies between. A call is recognized only if that is unchanged.
"""

import json
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.provenance import MARK, parse_mark, with_mark
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.ir.value import Value
from graph_builder.schemas import COMPOSITE, history
from graph_builder.tensors import Tensor


class Recognized(NamedTuple):
    op_type: str
    inputs: list[Value]
    attributes: list[int]  # in the order of its schema
    output: int
    values: Collection[Value] = ()  # the result's ancestors, back to the leaves
    leaves: Collection[Value] = ()  # the inputs, and whatever else the body reads, such as sizes


def mark_body(
    model: Model, call: Node, inputs: list[Value], made: Collection[Node], ends: Sequence[Node | None]
) -> None:
    """Marks the nodes `made` as the expansion of `call`. The `ends` among them compute its outputs."""
    for node in made:
        if MARK not in node.name:  # else it is a part of a composite that this one calls
            node.name = with_mark(node.name or node.outputs[0].name, call.op_type)
    attributes = [call.attrs[name] for name in history(COMPOSITE, call.op_type)[-1].attributes]

    def is_outside(value: Value) -> bool:
        owner = value.producer or (value.graph and value.graph.parent)
        return value in inputs or (owner not in made and not constant_tensor(model, value))

    for index, end in enumerate(ends):
        if end is not None and end in made and len(end.outputs) == 1:
            _record(model, end, Recognized(call.op_type, inputs, attributes, index), is_outside)


def _record(model: Model, node: Node, call: Recognized, is_leaf: Callable[[Value], bool]) -> None:
    values, leaves, checksum = _walk(model, node.outputs[0], lambda _, value: is_leaf(value))
    if all(value in values for value in call.inputs):
        record = [call.output, call.attributes, list(map(values.index, call.inputs)), leaves, checksum]
        node.name = with_mark(node.name, call.op_type, json.dumps(record, separators=(",", ":")))


def recognize(model: Model, node: Node) -> Recognized | None:
    """The call that a node computes a result of, if its nodes are as they were written."""
    op_type, record = parse_mark(node.name)
    if not record:
        return None
    try:
        output, attributes, inputs, leaves, checksum = json.loads(record)
        values, *found = _walk(model, node.outputs[0], lambda number, _: number in leaves)
        if found != [leaves, checksum]:
            return None
        return Recognized(op_type, [values[n] for n in inputs], attributes, output, values, {values[n] for n in leaves})
    except (ValueError, TypeError, IndexError):  # someone else's name
        return None


@contextmanager
def keeping_records(model: Model, root: Graph) -> Iterator[None]:
    """Wraps edits that preserve the meaning of every value, and then updates the records."""
    marked = [node for node in RecursiveGraphIterator(root) if MARK in node.name]
    calls = {node: call for node in marked if (call := recognize(model, node))}
    # A value that replaces another takes over its name.
    places = {value: (value.graph, value.name) for call in calls.values() for value in call.values}
    yield

    def successor(value: Value) -> Value:
        graph, name = places[value]
        return graph.names.get(name, value) if graph is not None and not value.is_defined() else value

    for node, call in calls.items():
        if (end := successor(next(iter(call.values))).producer) and end.graph is not None and len(end.outputs) == 1:
            end.name = end.name or node.name
            leaves = set(map(successor, call.leaves))
            _record(model, end, call._replace(inputs=list(map(successor, call.inputs))), leaves.__contains__)


def _walk(model: Model, result: Value, is_leaf: Callable[[int, Value], bool]) -> tuple[list[Value], list[int], int]:
    """The values that a result is computed from, breadth first; the numbers of the leaves; and the checksum."""
    values, numbers, leaves = [result], {result: 0}, []
    text: list[object] = []

    def number(value: Value | None) -> int | None:
        if value is not None and value not in numbers:
            numbers[value] = len(values)
            values.append(value)
        return numbers[value] if value else None

    def described(held: object) -> object:
        if isinstance(held, Graph):
            return list(map(number, held.inputs)), list(map(number, held.outputs))
        if isinstance(held, Tensor):
            return held.elem_type, held.shape, zlib.crc32(held.numpy().tobytes())
        return f"{held:.6g}" if isinstance(held, float) else held

    for index, value in enumerate(values):
        if is_leaf(index, value):
            leaves.append(index)
        elif tensor := constant_tensor(model, value):
            text.append((index, described(tensor)))
        elif node := value.producer:
            attributes = [(name, described(node.attrs[name])) for name in sorted(node.attrs)]
            call = node.domain, node.op_type, list(map(number, node.inputs)), attributes
            text.append((index, call, node.outputs.index(value)))
    return values, leaves, zlib.crc32(repr(text).encode())
