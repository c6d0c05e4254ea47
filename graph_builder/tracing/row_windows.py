"""Array privatization: in a loop whose steps each write their own row of an array, the body holds that row alone.

Carrying the whole array would copy it in every step, and would make each step depend on the one before.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from graph_builder.dims import Dim, Size, at_least, same
from graph_builder.numpy.common.arguments import along
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.complex.complex_var import by_parts
from graph_builder.tracing.view_ops import Content, Index, ViewOp

Key: TypeAlias = tuple[object, ...]
_MOST_LAGS = 16


def positions(key: Key, rank: int) -> dict[int, int]:
    """For each axis that a basic index names, the position of its item."""
    items = [position for position, item in enumerate(key) if item is not None]
    dots = next((at for at, position in enumerate(items) if key[position] is ...), len(items))
    after = items[dots + 1 :]
    return dict([*enumerate(items[:dots]), *enumerate(after, rank - len(after))])


@dataclass
class Window:
    """Step `i` owns the index `start + i * stride` along an axis, or with `is_block` the slice of that stride."""

    axis: int
    start: Size
    stride: Size
    is_block: bool
    step: Dim
    base: Content  # the array before the loop
    carry: Callable[[Content], Content]  # adds a loop-carried value of the type of a row
    lags: list[Content] = field(default_factory=list)  # the rows of the steps before, the latest first
    has_escaped: bool = False  # the body used the array in another way, and must be traced again without the window

    @property
    def item(self) -> Size | slice:
        first = self.start + self.step * self.stride
        return slice(first, first + self.stride) if self.is_block else first

    def before(self, item: Size | slice) -> Content:
        """Part of the array as it was before the loop, with all its axes."""
        return Index(along(self.axis, item) if self.is_block else (*along(self.axis, item), None)).forward(self.base)

    def localized(self, step: ViewOp | None) -> Index | None:
        """The same index into the row, if it stays within that."""
        if not isinstance(step, Index) or (position := self._position(step)) is None:
            return None
        return self._in_row(step, position) if Index((self.item,)).is_like((step.key[position],)) else None

    def read_elsewhere(self, step: ViewOp | None) -> Content | None:
        """What an index into another row gives: one that no step has written yet, or that of a recent step."""
        if self.is_block or not isinstance(step, Index) or (position := self._position(step)) is None:
            return None
        item = step.key[position]
        if isinstance(item, slice):
            rows = self._rows_in(item)
            whole = Index((*step.key[:position], slice(None), *step.key[position + 1 :]))
            return whole.forward(by_parts(lambda *parts: xp.concatenate(parts, self.axis), *rows)) if rows else None
        if not isinstance(item, (int, Dim)) or not at_least(item, 0) or not isinstance(self.stride, int):
            return None
        gap = self.start + self.step * self.stride - item
        if not isinstance(gap, int):
            return None
        lag, rest = divmod(gap, self.stride)
        if rest or lag < 0:
            return step.forward(self.base)
        if lag > _MOST_LAGS or same(lag, 0):
            return None
        first = self.before(item)
        self.lags += [self.carry(first) for _ in range(lag - len(self.lags))]
        row = by_parts(lambda new, old: select(as_var(new, self.step >= lag), new, old), self.lags[lag - 1], first)
        return self._in_row(step, position).forward(row)

    def _rows_in(self, item: slice) -> list[Content]:
        """Those of a short slice within the array, or none unless each can be read elsewhere."""
        start, stop = item.start, item.stop
        if item.step is not None or not isinstance(start, Dim) or not isinstance(stop, Dim):
            return []
        count = stop - start
        if not isinstance(count, int) or count > _MOST_LAGS or not at_least(self.base.shape[self.axis], stop):
            return []
        rows = [self.read_elsewhere(Index((*along(self.axis, start + at), None))) for at in range(count)]
        found = [row for row in rows if row is not None]
        return found if len(found) == count else []

    def _position(self, step: Index) -> int | None:
        return positions(step.key, self.base.ndim).get(self.axis)

    def _in_row(self, step: Index, position: int) -> Index:
        return Index((*step.key[:position], slice(None) if self.is_block else 0, *step.key[position + 1 :]))
