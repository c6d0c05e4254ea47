"""Batches a node by leaving it as it is, and merging the batch into an axis that it treats as a batch anyway."""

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
from graph_builder.transforms.batching.batched_tensor import BatchedTensor, quotient

_BROADCAST_COST = 4  # of broadcasting an unbatched input, on the scale of `BatchedTensor.cost`


class AxisMerge(NamedTuple):
    """An operator's own batch axis, and how the new batch is merged into it."""

    cost: int
    batch_axis: BatchAxis
    before: Size  # the part of the axis that comes before the rows
    places: dict[int, int]  # the axis of each input that must hold the rows


def cheapest_merge(call: Call, batch_axes: BatchAxes, batched: Mapping[int, BatchedTensor]) -> AxisMerge | None:
    def preference(merge: AxisMerge) -> tuple[int, bool, bool]:
        return (
            merge.cost,
            not same(merge.before, 1),
            not same(call.output_shape()[merge.batch_axis.outputs[0]], 1),
        )

    try:
        found = [merge for batch_axis in batch_axes(call) for merge in _merges(call, batch_axis, batched)]
    except UnknownError:
        return None
    return min(found, key=preference, default=None)


def write_merged(batch: BatchValues, node: Node, call: Batch, merge: AxisMerge) -> None:
    def merged(index: int, value: Value) -> Operand:
        axis = merge.places.get(index)
        if axis is None:
            return batch.shared(value)
        if not batch.is_batched(value) and same(call.shape(index)[axis], 1):
            return spread(batch.shared(value), replaced(call.shape(index), axis, batch.size))
        rows = batch.rows(value)
        return rows.tensor(rows.layout_merged_into(axis, merge.before))

    inputs = [value and merged(index, value) for index, value in enumerate(node.inputs)]
    if merge.batch_axis.sized_by is not None:
        index, entry = merge.batch_axis.sized_by
        sizes = call.sizes(call.schema.input(index).name) or ()
        inputs[index] = (
            call.op.literal(list(replaced(sizes, entry, sizes[entry] * batch.size)))
            if batch.builder.can_compute(sizes)
            else (call.input(index) * list(replaced([1] * len(sizes), entry, batch.size)))
        )
    results = call.again(*inputs)
    if (copy := results[0].value.producer) is not None and copy.op_type in (
        node.op_type,
        "If",
    ):  # an If that guards against empty tensors takes its place
        copy.annotate_like(node)
        batch.copies[node] = copy
    for value, axis, result in zip(node.outputs, merge.batch_axis.outputs, results, strict=False):
        view = batch.known.get(value)
        rows = view if isinstance(view, BatchedTensor) else batch.empty(value)
        batch.known[value] = rows.keep(rows.layout_merged_into(axis, merge.before), result)


def _merges(call: Call, batch_axis: BatchAxis, batched: Mapping[int, BatchedTensor]) -> Iterator[AxisMerge]:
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
    repeating = (len(places) - len(batched)) * (1 if same(size, 1) else _BROADCAST_COST)
    for before in befores | {1: None}:
        cost = sum(rows.cost(rows.layout_merged_into(places[index], before)) for index, rows in batched.items())
        yield AxisMerge(cost + repeating, batch_axis, before, places)
