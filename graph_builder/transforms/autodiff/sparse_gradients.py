"""Sparse gradients: a loop that reads a few rows of a captured array in each step stacks their gradients.

One scatter after the loop adds them up. A dense gradient in each step would cost the whole array each time.
"""

import math
from collections.abc import Iterable, Sequence

from onnx import TensorProto

from graph_builder.dims import maximum, same
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.provenance import MARK
from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import Trait, has
from graph_builder.ops.scatter_add import add_at, from_zero
from graph_builder.ops.tensor_ops import full, sliced
from graph_builder.ops.transform_calls import IndexedSlices, TransformCall
from graph_builder.transforms.transform_builder import TransformBuilder


def viewed(value: Value) -> Value | None:
    """The tensor of which a value is a reshaped copy or one row, if it is."""
    node = value.producer
    if node is None or MARK in node.name or not node.inputs or value.shape is None:
        return None
    source, index, *_ = *node.inputs, None
    is_gather = node.op_type == "Gather" and not node.domain and not node.attrs.get("axis")
    is_row = is_gather and index is not None and index.shape == ()
    return source if (is_row or has(node, Trait.RESHAPES)) and source and source.shape is not None else None


def through_view(node: Node, term: IndexedSlices) -> IndexedSlices | None:
    """A term of what `viewed` accepts, as one of its source. None if the slices are not contiguous there."""
    if has(node, Trait.RESHAPES):
        return term
    if not same(term.updates.shape[0], 1):
        return None
    table, row = (term.updates.op.wrap(value) for value in node.inputs if value)
    positions = row.cast(TensorProto.INT64) * term.length + from_zero(term.positions, term.length)
    return IndexedSlices(table.shape[0] * term.length, positions, term.updates)


def is_known_in(builder: TransformBuilder, graph: Graph, term: IndexedSlices) -> bool:
    """Whether an enclosing graph can compute the sizes of a term, which are then the same in each step."""
    with builder.emitter.cursor.at(graph):
        return builder.can_compute([term.length, *term.updates.shape])


def densified(builder: TransformBuilder, node: Node, value: Value, term: IndexedSlices) -> Operand:
    arguments = builder.arguments(node)
    assert arguments is not None
    # A branch that was not taken adds zeros at position 0, which even an empty axis must then have.
    sums = add_at(TransformCall(**arguments), maximum(term.length, 1), term.positions, term.updates)
    return sliced(sums, 1, 0, term.length).reshape(*builder.op.wrap(value).shape)


def tensors_of(terms: Iterable[IndexedSlices]) -> list[Operand]:
    return [x for term in terms for x in (term.positions, term.updates)]


def zeros_like(term: IndexedSlices) -> IndexedSlices:
    positions, updates = (full(x.op, x.shape, 0, x.elem_type) for x in tensors_of([term]))
    return IndexedSlices(term.length, positions, updates)


def from_tensors(terms: Sequence[IndexedSlices], tensors: Sequence[Operand]) -> list[IndexedSlices]:
    """The terms of a subgraph as its node gives them. A loop has stacked those of its steps along a first axis."""

    def merged(term: IndexedSlices, positions: Operand, updates: Operand) -> IndexedSlices:
        steps, (before, count, after) = math.prod(positions.shape[:-1]), term.updates.shape
        if not same(before, 1):
            updates = updates.reshape(steps, before, count, after).transpose(1, 0, 2, 3)
        return IndexedSlices(
            term.length, positions.reshape(steps * count), updates.reshape(before, steps * count, after)
        )

    return [merged(*each) for each in zip(terms, tensors[::2], tensors[1::2], strict=True)]
