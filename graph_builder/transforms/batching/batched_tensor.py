"""`BatchedTensor`: one value for all the rows of a batch, in whichever layout an operator needs.

In memory, a batch of values is `[outer, rows, inner]`, where `outer * inner` is the number of elements of one row.
Layouts with the same `outer` differ only by a Reshape. So a row's own Reshape writes nothing: the shape is
chosen when an operator asks for one, either with a separate batch axis, or with the batch merged into another axis.
"""

from __future__ import annotations

import math
from typing import TypeAlias

from graph_builder.dims import Size, divide_exactly, known_in, maximum, same
from graph_builder.emit.sizes import shortest_target
from graph_builder.ir.value import Value
from graph_builder.ops.axes import Sizes
from graph_builder.ops.call import UnknownError
from graph_builder.ops.operands import Operand
from graph_builder.ops.tensor_ops import move_axis, replaced, typed
from graph_builder.transforms.transform_builder import TransformBuilder

Layout: TypeAlias = tuple[Size, Sizes | None]  # `outer`, and the shape of the tensor that holds all rows


def quotient(whole: Size, part: Size) -> Size | None:
    return 1 if same(whole, part) else None if same(part, 0) else divide_exactly(whole, part)


class BatchedTensor:
    def __init__(self, builder: TransformBuilder, size: Size, row: Value, tensors: dict[Layout, Operand]) -> None:
        self._builder, self._size, self._row, self._tensors = builder, size, row, tensors

    @property
    def shape(self) -> Sizes:
        """The unbatched shape."""
        if self._row.shape is None:
            raise UnknownError
        return self._builder.op.wrap(self._row).shape

    def as_value(self, row: Value) -> BatchedTensor:
        """The same elements, as the rows of a value of another shape."""
        return BatchedTensor(self._builder, self._size, row, self._tensors)

    def layout_with_axis(self, axis: int) -> Layout:
        """With a separate batch axis."""
        if axis == 0 and self._row.shape is None:
            return 1, None
        return math.prod(self.shape[:axis]), (*self.shape[:axis], self._size, *self.shape[axis:])

    def layout_merged_into(self, axis: int, before: Size = 1) -> Layout:
        """With the batch merged into an axis, which is then `[before, rows, the rest]`."""
        return math.prod(self.shape[:axis]) * before, replaced(self.shape, axis, self._size * self.shape[axis])

    def outers(self) -> list[Size]:
        return list(dict.fromkeys(outer for outer, _ in self._readable()))

    def cost(self, layout: Layout) -> int:
        """The cost of getting a layout: 0 if it exists, 1 for a Reshape, and 8 for a Transpose."""
        layouts = self._readable()
        return 0 if layout in layouts else 1 if any(same(outer, layout[0]) for outer, _ in layouts) else 8

    def keep(self, layout: Layout, tensor: Operand) -> BatchedTensor:
        self._tensors[layout] = tensor if layout[1] is None else typed(tensor, layout[1])
        self._builder.bind_symbols(layout[1] or (), tensor)
        return self

    def tensor(self, layout: Layout) -> Operand:
        known, (outer, shape) = self._readable(), layout
        if layout not in known:
            source = next((x for (own, _), x in known.items() if same(own, outer)), None) or self._transposed(outer)
            assert shape is not None
            self.keep(layout, _reshaped(source, shape))
        return self._tensors[layout]

    def _readable(self) -> dict[Layout, Operand]:
        """A tensor may have been written in a subgraph that is finished, or by a rule that was rolled back."""
        return {layout: x for layout, x in self._tensors.items() if self._builder.emitter.can_read(x.value)}

    def _axis_after(self, outer: Size) -> int | None:
        return next((axis for axis in range(len(self.shape) + 1) if same(math.prod(self.shape[:axis]), outer)), None)

    def _transposed(self, outer: Size) -> Operand:
        outers = self.outers()
        old = 1 if known_in(1, outers) else outers[0]
        source, target = self._axis_after(old), self._axis_after(outer)
        if source is not None and target is not None:
            return move_axis(self.tensor(self.layout_with_axis(source)), source, target)
        split = outer if same(old, 1) else old
        if (inner := quotient(math.prod(self.shape), split)) is None:
            inner = math.prod(self.shape) // maximum(split, 1)
        if same(old, 1):
            return self.tensor((1, (self._size, split, inner))).transpose(1, 0, 2)
        self.keep((1, (self._size, split, inner)), self.tensor((old, (split, self._size, inner))).transpose(1, 0, 2))
        return self._transposed(outer) if not same(outer, 1) else self._tensors[1, (self._size, split, inner)]


def _reshaped(x: Operand, shape: Sizes) -> Operand:
    """With a constant target where one will do, as a dynamic export would have it."""
    if same(x.value.shape, shape):
        return x
    target = shortest_target(x.value.shape, shape)
    return x.reshape(*shape) if target is None else x.op.Reshape(x, target)
