"""Slices, splits, concatenations and paddings that do nothing, or that follow one another."""

from itertools import islice
from typing import Any

import numpy as np

from graph_builder.dims import Size, known_in, same
from graph_builder.dsl.var import Var
from graph_builder.ir.node import Node
from graph_builder.passes.queries import any_call, fill_of, inputs_of, is_exclusive, made_by
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.prefilters import keeps_shape
from graph_builder.passes.rules.typed_op import op
from graph_builder.passes.slice_ranges import MOST_PARTS, bounds_of, range_of

_END = np.iinfo(np.int64).max


@rule(any_call("Slice"), screen=keeps_shape)
def drop_whole_slice(*operands: Var, **attributes: Any) -> Var | None:
    # A step of -1 keeps the shape too.
    x, forward = operands[0], len(operands) < 5 or operands[4] is None or fill_of(operands[4]) == 1
    return x if forward else None


def _is_reversal(bounds: tuple[int, int, int] | None) -> bool:
    return bounds is not None and bounds[::2] == (-1, -1) and bounds[1] <= -_END


@rule(any_call("Slice"), after=("Slice",))
def merge_slices(*operands: Var, matched: Var, **attributes: Any) -> Var | None:
    x = operands[0]
    inner, node = bounds_of(x), made_by(x, "Slice")
    outer = bounds_of(matched) if inner else None
    if node is None or not inner or not outer:
        return None
    # A kept slice is cheaper to slice again than its source, and patterns such as a rotation's look for its parts.
    if x.value.is_public() or any(reader.op_type != "Slice" for reader, _ in islice(x.value.uses, 16)):
        return None
    whole = inputs_of(x, node)[0]
    for axis, (start, end, step) in outer.items():
        if _is_reversal(inner.get(axis)) and start == 0 < min(end, step):
            start, end, step = -1, -1 - end, -step
        elif axis in inner:
            first, last, stride = inner[axis]
            size = whole.shape[axis] if whole.shape else None
            if stride == 1 and step >= 1 and isinstance(size, int):  # so bounds can be counted from the front
                first, last, _ = slice(first, last).indices(size)
                start, end, _ = slice(start, end).indices(max(last - first, 0))
            if stride != 1 or step < 1 or min(first, start, end, last) < 0:
                return None
            start, end = min(first + start, _END), min(last, first + end)
        inner[axis] = start, end, step
    starts, ends, steps = map(list, zip(*inner.values(), strict=True))
    return op.Slice(whole, starts, ends, list(inner), steps if set(steps) != {1} else None)


@rule(any_call("Slice"), after=("Concat",))
def slice_out_of_concat(*operands: Var, matched: Var, **attributes: Any) -> Var | None:
    node, part = made_by(operands[0], "Concat"), range_of(matched)
    if not node or not part or len(node.inputs) > MOST_PARTS or node.attrs["axis"] % matched.ndim != part.axis:
        return None
    start: Size = 0
    for each in inputs_of(matched, node):
        if each.shape is None:
            return None
        if same(start, part.start) and same(each.shape, matched.shape):
            return each  # type: ignore[no-any-return]
        start += each.shape[part.axis]
    return None


@rule(any_call("Split"))
def drop_whole_split(*operands: Var, matched: Var, **attributes: Any) -> Var | None:
    node, x = matched.value.producer, operands[0]
    return x if node and (len(node.outputs) == 1 or (x.shape is not None and same(x.shape, matched.shape))) else None


def _may_simplify(concat: Node) -> bool:
    """Whether there is one part, an empty one, one that was joined, or a first one that was cut."""
    makers = [value and value.producer and value.producer._op_type for value in concat.inputs]
    if len(makers) < 2 or "Concat" in makers or makers[0] in ("Split", "Slice"):
        return True
    return any(value and known_in(0, value.shape or ()) for value in concat.inputs)


@rule(lambda *parts, axis: op.Concat(*parts, axis=axis), screen=_may_simplify)
def simplify_concat(*parts: Var, axis: int, matched: Var) -> Var | None:
    if len(parts) == 1:
        return parts[0]
    if matched.shape is None or any(part.shape is None for part in parts):
        return None
    axis %= matched.ndim
    if _is_nested(matched, axis):  # the outermost Concat of a chain merges them all at once
        return _rejoined(list(parts), axis)
    flat: list[Any] = []
    pending = list(reversed(parts))
    while pending:
        part = pending.pop()
        if (inner := made_by(part, "Concat")) and _is_nested(part, axis):
            pending += reversed(inputs_of(part, inner))
        elif part.shape is None or not same(part.shape[axis], 0):
            flat.append(part)
    whole = _rejoined(flat, axis)
    if whole is not None:
        return whole
    unchanged = len(flat) == len(parts) and all(a is b for a, b in zip(flat, parts, strict=True))
    return None if unchanged or not flat else op.Concat(*flat, axis=axis)


def _is_nested(joined: Var, axis: int) -> bool:
    """Whether the result of a Concat along an axis is there only for another along the same."""
    if not is_exclusive(joined) or joined.value.content is not None or not joined.ndim:
        return False
    nodes = joined.value.producer, next(iter(joined.value.uses))[0]
    return all(
        node
        and (node.op_type, node.domain, node.graph) == ("Concat", "", joined.value.graph)
        and node.attrs.get("axis") in (axis, axis - joined.ndim)
        for node in nodes
    )


def _rejoined(parts: list[Var], axis: int) -> Var | None:
    """The tensor that these parts were cut from, if they are all of it and in order."""
    node = made_by(parts[0], "Split") if parts else None
    if (
        node
        and node.outputs == tuple(part.value for part in parts)
        and node.attrs.get("axis", 0) % parts[0].ndim == axis
    ):
        return inputs_of(parts[0], node)[0]  # type: ignore[no-any-return]
    reached: Size = 0
    first = range_of(parts[0]) if parts else None
    for part in map(range_of, parts) if first else ():
        if (
            not part
            or not first
            or not same((part.whole.value, part.axis, part.start), (first.whole.value, axis, reached))
        ):
            return None
        reached = part.end
    return first.whole if first and same(reached, first.whole.shape[axis]) else None


@rule(lambda x, pads, fill=None, axes=None, *, mode: op.Pad(x, pads, fill, axes, mode=mode))
def drop_empty_pad(x: Var, pads: Var, fill: Var | None, axes: Var | None, *, mode: str) -> Var | None:
    return x if fill_of(pads) == 0 else None
