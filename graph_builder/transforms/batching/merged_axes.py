"""Batches a node by leaving it as it is, and folding the rows into an axis that it treats as a batch anyway."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from graph_builder.dims import Size, known_in, same
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.call import Call, UnknownError
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import BatchAxes, BatchAxis
from graph_builder.ops.tensor_ops import replaced, spread
from graph_builder.ops.transform_calls import Batch
from graph_builder.transforms.batching.batch_values import BatchValues
from graph_builder.transforms.batching.batched_tensor import Rows, quotient

_REPEATING = 4  # the cost of repeating a shared input for each row, on the scale of `Rows.cost`


class Folding(NamedTuple):
    """A batch axis, and how the rows go into it."""

    cost: int
    batch_axis: BatchAxis
    before: Size  # the part of the axis that comes before the rows
    places: dict[int, int]  # the axis of each input that must hold the rows


def best_folding(call: Call, batch_axes: BatchAxes, batched: Mapping[int, Rows]) -> Folding | None:
    def preference(folding: Folding) -> tuple[int, bool, bool]:
        return (
            folding.cost,
            not same(folding.before, 1),
            not same(call.output_shape()[folding.batch_axis.outputs[0]], 1),
        )

    try:
        found = [folding for batch_axis in batch_axes(call) for folding in _foldings(call, batch_axis, batched)]
    except UnknownError:
        return None
    return min(found, key=preference, default=None)


def fold(batch: BatchValues, node: Node, call: Batch, folding: Folding) -> None:
    def folded(index: int, value: Value) -> Operand:
        axis = folding.places.get(index)
        if axis is None:
            return batch.shared(value)
        if not batch.is_batched(value) and same(call.shape(index)[axis], 1):
            return spread(batch.shared(value), replaced(call.shape(index), axis, batch.size))
        rows = batch.rows(value)
        return rows.tensor(rows.form_within(axis, folding.before))

    inputs = [value and folded(index, value) for index, value in enumerate(node.inputs)]
    if folding.batch_axis.sized_by is not None:
        index, entry = folding.batch_axis.sized_by
        sizes = call.sizes(call.schema.input(index).name) or ()
        inputs[index] = (
            call.op.literal(list(replaced(sizes, entry, sizes[entry] * batch.size)))
            if batch.bench.knows(sizes)
            else (call.input(index) * list(replaced([1] * len(sizes), entry, batch.size)))
        )
    results = call.again(*inputs)
    if (copy := results[0].value.producer) is not None and copy.op_type in (
        node.op_type,
        "If",
    ):  # a guard stands for it
        copy.annotate_like(node)
        batch.copies[node] = copy
    for value, axis, result in zip(node.outputs, folding.batch_axis.outputs, results, strict=False):
        view = batch.known.get(value)
        rows = view if isinstance(view, Rows) else batch.empty(value)
        batch.known[value] = rows.keep(rows.form_within(axis, folding.before), result)


def _foldings(call: Call, batch_axis: BatchAxis, batched: Mapping[int, Rows]) -> Iterator[Folding]:
    size, places = call.output_shape()[batch_axis.outputs[0]], {}
    if len(batch_axis.outputs) < call.count:
        return
    for index, place in enumerate(batch_axis.inputs):
        if place is None or call.operand(index) is None:
            continue
        own = call.shape(index)[place] if place >= 0 else None
        if index in batch_axis.broadcasts and known_in(own, (None, 1)) and index not in batched:
            continue
        if own is None or (not same(own, size) and index in batch_axis.broadcasts):
            return
        places[index] = place
    if not batched.keys() <= places.keys():
        return
    befores = {
        before: None
        for index, rows in batched.items()
        for outer in rows.outers()
        if (before := quotient(outer, math.prod(rows.shape[: places[index]]))) is not None
        and quotient(size, before) is not None
    }
    repeating = (len(places) - len(batched)) * (1 if same(size, 1) else _REPEATING)
    for before in befores | {1: None}:
        cost = sum(rows.cost(rows.form_within(places[index], before)) for index, rows in batched.items())
        yield Folding(cost + repeating, batch_axis, before, places)
