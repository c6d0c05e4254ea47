"""Boundary modes, and the shifted views of an extended image that a filter combines."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from graph_builder.dims import Size
from graph_builder.dsl.control import fori_loop
from graph_builder.dsl.var import Var
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import Operand, op, xp
from graph_builder.numpy.creation.ranges import arange
from graph_builder.scipy.ndimage.operands import fixed
from graph_builder.types import Array

_MOST_UNROLLED = 13
Margins = list[tuple[Size, Size]]


class Mode(IntEnum):
    """The codes that SciPy passes to its compiled functions."""

    NEAREST, WRAP, REFLECT, MIRROR, CONSTANT, GRID_WRAP, GRID_CONSTANT = range(7)


PAD_MODES: dict[Mode, Any] = dict(
    zip(Mode, ("edge", "wrap", "symmetric", "reflect", "constant", "wrap", "constant"), strict=True)
)


def is_constant(mode: int) -> bool:
    return mode in (Mode.CONSTANT, Mode.GRID_CONSTANT)


def extended(x: Var, widths: Margins, mode: int, cval: Operand = 0) -> Var:
    fill = {"constant_values": cval} if is_constant(mode) else {}
    return xp.pad(x, widths, PAD_MODES[Mode(mode)], **fill)


def margins(window: Sequence[Size], origins: Sequence[object]) -> Margins:
    """How far a window of this shape reaches before and after the element that it is centered on."""
    before = [size // 2 + int(fixed(origin, "the origin")) for size, origin in zip(window, origins, strict=True)]
    return [(first, size - 1 - first) for size, first in zip(window, before, strict=True)]


def on_axis(rank: int, axis: int, item: Any, others: Any) -> list[Any]:
    return [item if index == axis else others for index in range(rank)]


def on_own_axis(vector: Var, axis: int, rank: int) -> Var:
    """A vector that broadcasts along one axis of an array."""
    return vector[tuple(on_axis(rank, axis, slice(None), None))]


def indices(like: Var, count: Size) -> Array | Var:
    return np.arange(count) if isinstance(count, int) else arange(like, count)


def shifted(padded: Var, offset: Sequence[Any] | Array | Var, shape: Sequence[Size]) -> Var:
    """The part of `padded` that begins at `offset` and has this shape."""
    if isinstance(offset, Var):
        return op.Slice(padded, offset, offset + as_var(padded, list(shape), np.int64)).with_shape(shape)

    def span(start: Size, size: Size, whole: Size) -> slice:
        rest = whole - start - size  # counted from the end, a free size need not be computed
        return slice(start, (-rest or None) if isinstance(rest, int) else start + size)

    starts = offset.tolist() if isinstance(offset, np.ndarray) else offset
    return padded[tuple(map(span, starts, shape, padded.shape))].with_shape(shape)


def accumulate(step: Callable[..., Var], total: Var, *tables: Array | Var, is_loop: bool = False) -> Var:
    """`total = step(total, *rows)` for the rows of the tables in turn. Many steps are always a Loop."""
    count = tables[0].shape[0]
    if not isinstance(count, int) or count > (1 if is_loop else _MOST_UNROLLED):
        stored = [as_var(total, table) for table in tables]
        result: Var = fori_loop(0, count, lambda row, total: step(total, *(table[row] for table in stored)), total)
        return result
    for row in range(count):
        rows = [table[row] for table in tables]
        total = step(total, *(int(each) if isinstance(each, np.int64) else each for each in rows))
    return total
