"""Medians and other ranks of long vectors."""

from typing import Any

import numpy as np

from graph_builder.dims import at_least, same
from graph_builder.dsl.control import cond
from graph_builder.dsl.var import Var
from graph_builder.ir.node import Node
from graph_builder.passes.queries import any_call, inputs_of, is_exclusive, made_by, number, same_op
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.typed_op import op

_SHORTEST = 8192  # for fewer elements, the bounds cost more than they save
_MOST_READERS = 4  # of one sort. Each selection takes a tenth of its time


def _takes_one(node: Node) -> bool:
    return node.op_type == "Gather" and node.inputs[1] is not None and same(node.inputs[1].shape, ())


def _takes_head(node: Node) -> bool:
    bounds = [value and value.content for value in node.inputs[1:]]
    return node.op_type == "Slice" and same(bounds[:1], [(0,)]) and all(same(step, (1,)) for step in bounds[3:])


@rule(any_call("Gather"), any_call("Slice"), since=15, after=("Where",))
def select_in_place_of_sort(ordered: Var, *where: Var, matched: Var, **attributes: Any) -> Var | None:
    """`np.sort(x)[k]` and `np.sort(x)[:k]`, where the run decides `k`. A sort of floats ends by restoring NaN."""
    ending, readers = made_by(ordered, "Where"), [reader for reader, _ in ordered.value.uses]
    if not ending or ordered.shape is None or ordered.ndim != 1 or ordered.value.is_public():
        return None
    is_nan, nan, values = inputs_of(ordered, ending)
    if not (sort := made_by(values, "TopK")) or values.value is not sort.outputs[0] or not is_exclusive(values):
        return None
    x, heads = inputs_of(values, sort)[0], sum(map(_takes_head, readers))
    if sort.attrs.get("largest", 1) or not sort.attrs.get("sorted", 1) or sort.outputs[1].is_needed():
        return None
    if number(nan) is None or not same((is_nan.shape, values.shape), (x.shape, x.shape)) or at_least(_SHORTEST, x.size):
        return None
    if heads > 1 or not heads + sum(map(_takes_one, readers)) == len(readers) <= _MOST_READERS:
        return None
    is_nan = same_op(matched)(is_nan, *where, **attributes)
    if matched.ndim:
        return op.Where(is_nan, nan, op.TopK(x, op.Shape(is_nan), largest=0)[0])
    index = where[0].astype(np.int64)
    count = index + 1 + op.Shape(x) * (index < 0)
    return op.Where(is_nan, nan, op.Squeeze(op.TopK(op.TopK(x, count, largest=0, sorted=0)[0], [1])[0]))


@rule(any_call("TopK"), since=15, after=("TopK",))
def bracket_by_sample(end: Var, count: Var, *, matched: Var, **attributes: Any) -> Var | None:
    """Two TopKs in opposite directions select a few ranks. The first takes 10 ns for each element.

    As in Floyd and Rivest's algorithm, a sorted sample gives two bounds with few elements between them, among which
    those ranks nearly always are. A bound that turns out to exclude them is dropped.
    """
    first, second = made_by(end, "TopK"), matched.value.producer
    if not first or not second or first.attrs.get("sorted", 1) or not attributes.get("sorted", 1):
        return None
    x, k = inputs_of(end, first)
    largest = first.attrs.get("largest", 1)
    if x.ndim != 1 or x.dtype not in (np.float32, np.float64) or at_least(_SHORTEST, x.size):
        return None
    if made_by(x, "Compress", "If"):  # as it is once this rule has applied
        return None
    if largest == attributes.get("largest", 1) or not is_exclusive(end) or end.value is not first.outputs[0]:
        return None
    if any(each.is_needed() for each in (*first.outputs[1:], *second.outputs[1:])):
        return None
    between, rank = (
        _bracketed(x, k, count, largest)
        if at_least(x.size, _SHORTEST)
        else cond(op.Size(x) > _SHORTEST, lambda: _bracketed(x, k, count, largest), lambda: (x, k))
    )
    return op.TopK(op.TopK(between, rank, **first.attrs)[0], count, **attributes)[0]


def _bracketed(x: Var, k: Var, count: Var, largest: int) -> tuple[Var, Var]:
    """The elements among which the `count` ranks up to `k` are, and what `k` is among them."""
    precedes, start = op.Greater if largest else op.Less, np.array([np.inf if largest else -np.inf], x.dtype)
    size = op.Shape(x)
    stride = op.Pow(size.astype(np.float32), np.float32(1 / 3)).astype(np.int64) * 2 + 1
    sample = op.Slice(x, [0], size, [0], stride)
    drawn = op.Shape(sample)
    ordered = op.Concat(start, op.TopK(sample, drawn, largest=largest)[0], -start, axis=0)
    margin = op.Sqrt(drawn.astype(np.float32)).astype(np.int64) * 2 + 2  # four standard deviations
    places = op.Concat(op.Div(k - count, stride) - margin, op.Div(k, stride) + margin, axis=0)
    near, far = op.Split(op.Gather(ordered, op.Min(op.Max(places, 0), drawn + 1)), [1, 1], outputs=2)
    is_before, is_after = precedes(x, near), precedes(far, x)
    before, after = (op.ReduceSum(each.astype(np.float64)).astype(np.int64) for each in (is_before, is_after))
    drops_before, drops_after = before <= k - count, after <= size - k
    between = op.Compress(x, ~((is_before & drops_before) | (is_after & drops_after)), axis=0)
    return between, k - before * drops_before.astype(np.int64)
