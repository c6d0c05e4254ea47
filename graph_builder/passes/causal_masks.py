"""Reads the mask of a decoder's `Attention`: which keys it leaves open, and whether it is provably causal."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graph_builder.dims import Size, at_least, same
from graph_builder.dsl.var import Var
from graph_builder.passes.queries import fill_of, inputs_of, made_by, number, sizes_of

_ABSORBING = -1e30  # adding any score to such a number leaves it as it is
# For each comparison, the position of the lesser operand, and by how much it must be less.
_COMPARISONS = {"LessOrEqual": (0, 0), "Less": (0, 1), "GreaterOrEqual": (1, 0), "Greater": (1, 1)}


class Mask(NamedTuple):
    """Booleans that are true for the open keys, and what is added to the scores of the others."""

    is_open: Var
    fill: float = -np.inf


def read_mask(mask: Var) -> Mask | None:
    """None for a mask that adds something else than 0 and one very low number."""
    if mask.dtype == np.bool_:
        return Mask(mask)
    node = made_by(mask, "Expand", "Mul", "Where")
    if node is None:
        return None
    first, second, *third = inputs_of(mask, node)
    if third:
        fill = fill_of(third[0])
        is_closed = fill is not None and float(fill) <= _ABSORBING
        return Mask(first, float(fill)) if is_closed and fill_of(second) == 0 else None
    found, factor = read_mask(first), 1 if node.op_type == "Expand" else number(second)
    return found._replace(fill=found.fill * factor) if found and factor and 0.5 < factor <= 1 else None


class Band(NamedTuple):
    """A mask closes every key whose index exceeds that of the query by less than `low`, or by more than `high`."""

    low: Size | None = None
    high: Size | None = None


def is_causal(mask: Mask, past: Size, length: Size) -> bool:
    return any(
        band.high is not None and at_least(past, band.high) for band in _bands(mask.is_open, (length, past + length))
    )


def window_of(mask: Mask, past: Size, length: Size) -> int | None:
    """The number of keys, its own included, that a query sees at most."""
    sizes = [past - band.low + 1 for band in _bands(mask.is_open, (length, past + length)) if band.low is not None]
    return min((size for size in sizes if isinstance(size, int) and 0 < size < 2**31), default=None)


def _bands(is_open: Var, sizes: tuple[Size, Size]) -> Iterator[Band]:
    node = made_by(is_open, "And", "Expand", "Unsqueeze", *_COMPARISONS)
    if node is None or not same(sizes_of(is_open)[-2:], sizes):
        return
    operands = inputs_of(is_open, node)
    if node.op_type not in _COMPARISONS:
        for each in operands[: 2 if node.op_type == "And" else 1]:
            yield from _bands(each, sizes)
        return
    position, gap = _COMPARISONS[node.op_type]
    lesser, greater = _ramp(operands[position]), _ramp(operands[1 - position])
    if lesser and greater and (lesser.axis, greater.axis) == (-1, -2):
        yield Band(high=greater.start - lesser.start - gap)
    elif lesser and greater and (lesser.axis, greater.axis) == (-2, -1):
        yield Band(low=lesser.start - greater.start + gap)


class _Ramp(NamedTuple):
    """Integers that count up from `start` along one axis, which is counted from the back. The others have size 1."""

    axis: int
    start: Size


def _ramp(x: Var) -> _Ramp | None:
    node = made_by(x, "Range", "Add", "Sub", "Unsqueeze", "Reshape") if x.dtype == np.int64 else None
    if node is None or x.shape is None:
        return None
    first, second, *step = inputs_of(x, node)
    if node.op_type == "Range":
        start = _size_in(first)
        return _Ramp(-1, start) if start is not None and same(_size_in(step[0]), 1) else None
    if node.op_type in ("Add", "Sub"):
        if node.op_type == "Add" and _size_in(second) is None:
            first, second = second, first
        found, shift = _ramp(first), _size_in(second)
        if found is None or shift is None:
            return None
        return found._replace(start=found.start + (shift if node.op_type == "Add" else -shift))
    found, axes = _ramp(first), [axis for axis in range(-x.ndim, 0) if not same(x.shape[axis], 1)]
    return found._replace(axis=axes[0]) if found and len(axes) == 1 else None


def _size_in(x: Var) -> Size | None:
    """The number that a tensor of one element holds."""
    content = x.value.content
    return content[0] if content and len(content) == 1 else None
