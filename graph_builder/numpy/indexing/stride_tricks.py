"""Sliding windows. NumPy's are a view, so users take all and slice a few: that slice is fused into the Gather."""

import math
from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dsl.var import Var, emitter_of, sizes
from graph_builder.errors import ShapeError
from graph_builder.ir.value import Value
from graph_builder.numpy.common.arguments import along, axis_of, integers, size_list
from graph_builder.numpy.common.assertions import require_at_least
from graph_builder.numpy.common.producers import bypass, producer, producer_of
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Axes, Counts, op, xp


def _range(like: Var, count: Any) -> Var:
    return op.Range(as_var(like, 0), count, 1)


@on_arrays("lib.stride_tricks.sliding_window_view")
def sliding_window_view(
    x: Var, window_shape: Counts, axis: Axes = None, *, subok: bool = False, writeable: bool = False
) -> Var:
    widths = size_list(x, window_shape)
    axes = range(len(sizes(x))) if axis is None else [axis_of(x, each) for each in integers(axis)]
    if len(widths) != len(axes):
        raise ShapeError(f"the window must have a size for each of the {len(axes)} axes, not {len(widths)}.")
    for index, width in zip(axes, widths, strict=True):
        if not isinstance(width, Var) and (dims.at_least(-1, width) or dims.at_least(width - 1, x.shape[index])):
            raise ShapeError(f"a window of {width} does not fit an axis of size {x.shape[index]}.")
        x = require_at_least(x, x.shape[index], width, "the window must fit")
        count = x.shape[index] - width + 1
        starts = _range(x, count).with_shape([None if isinstance(count, Var) else count])
        x = xp.moveaxis(op.Gather(x, starts[:, None] + _range(x, width), axis=index), index + 1, -1)
    return x


def _is_iota(value: Value | None) -> bool:
    node = producer_of(value, "Range")
    return node is not None and dims.same([each and each.content for each in node.inputs[::2]], [(0,), (1,)])


def sliced_windows(x: Var, slices: dict[int, slice]) -> tuple[Var, dict[int, slice]]:
    """If `x` is a `sliding_window_view`, gathers just the windows that a slice keeps. Also gives the other slices."""
    moved = producer(x, "Transpose")
    gather = producer_of(moved.inputs[0], "Gather") if moved else producer(x, "Gather")
    add = gather and producer_of(gather.inputs[1], "Add")
    column = add and producer_of(add.inputs[0], "Unsqueeze")
    if not (gather and add and column and _is_iota(column.inputs[0]) and _is_iota(add.inputs[1])):
        return x, slices
    values = gather.inputs[0], add.inputs[0], add.inputs[1]
    source, starts, offsets = (Var(emitter_of(x), value) for value in values if value)
    axis, perm = gather.attrs.get("axis", 0), moved.attrs.get("perm") if moved else range(x.ndim or 0)
    if (
        axis < 0
        or not perm
        or not dims.same(starts.shape[1:], (1,))
        or (position := list(perm).index(axis)) not in slices
    ):
        return x, slices
    bypass(x)
    windows = _in_blocks(source, axis, starts[slices[position]], offsets, slices[position])
    return windows.transpose(list(perm)), {index: item for index, item in slices.items() if index != position}


def _in_blocks(source: Var, axis: int, starts: Var, offsets: Var, span: slice) -> Var:
    """Where all windows start and end at multiples of some size, whole blocks are copied, which is far faster."""
    width: Any = offsets.size
    numbers = width, 0 if span.start is None else span.start, 1 if span.step is None else span.step
    is_regular = all(isinstance(number, (int, np.integer)) and number >= 0 for number in numbers)
    block = math.gcd(*numbers) if is_regular else 1
    if block == 1:
        return op.Gather(source, starts + offsets, axis=axis)
    before, count, after = source.shape[:axis], source.shape[axis] // block, source.shape[axis + 1 :]
    whole = source[along(axis, slice(count * block))].with_shape((*before, count * block, *after))
    index = op.Div(starts, block) + np.arange(width // block)
    blocks = op.Gather(whole.reshape(*before, count, block, *after), index, axis=axis)
    return blocks.reshape(*before, starts.shape[0], offsets.size, *after)
