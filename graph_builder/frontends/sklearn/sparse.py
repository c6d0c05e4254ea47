"""A sparse matrix of Vars, whose cost does not grow with its width."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from graph_builder.dsl.control import scan
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.types import Array

_MOST_AT_ONCE = 16  # columns of a product


@dataclass(frozen=True, eq=False)
class Block:
    """Adjacent columns in the ELLPACK format: `values[i, j]` stands in row i and column `indices[i, j]`.

    Padding has the index `width` and the value 0. Without `indices` the block is dense, and its zeros are not stored.
    """

    values: Var
    indices: Var | None
    width: int

    def take(self, columns: Array, absent: float) -> Var:
        """Some of the columns, which are sorted and distinct."""
        if self.indices is None:
            part = self.values if len(columns) == self.width else op.Gather(self.values, columns, axis=1)
            return part if absent == 0 else xp.where(part == 0, absent, part)
        count, places = len(columns), self.indices
        if count < self.width:
            table = np.full(self.width + 1, count)
            table[columns] = np.arange(count)
            places = op.Gather(table, places)
        canvas = xp.full_like(self.values, absent, shape=(self.values.shape[0], count + 1))
        return op.ScatterElements(canvas, places, self.values, axis=1)[:, :count]

    def times(self, matrix: Array) -> Var:
        if self.indices is None:
            return op.MatMul(self.values, matrix)
        padded = np.pad(matrix, [(0, 1), (0, 0)])

        if matrix.shape[1] == 1:
            return op.ReduceSum(self.values * op.Gather(padded[:, 0], self.indices), axes=[1])

        def product(values: Var, indices: Var) -> Var:
            return op.Squeeze(op.MatMul(op.Unsqueeze(values, axes=[-2]), op.Gather(padded, indices)), axes=[-2])

        if isinstance(self.values.shape[1], int) or matrix.shape[1] <= _MOST_AT_ONCE:
            return product(self.values, self.indices)
        # Row by row, since the longest text would else decide the memory for each.
        rows: Var = scan(lambda carry, row: (carry, product(*row)), (), (self.values, self.indices))[1]
        return rows


@dataclass(frozen=True, eq=False)
class Sparse:
    """Blocks of one dtype, side by side."""

    blocks: tuple[Block, ...]
    ndim = 2

    @classmethod
    def of(cls, x: "Var | Sparse") -> "Sparse":
        return x if isinstance(x, Sparse) else cls((Block(x, None, x.shape[1]),))

    @classmethod
    def from_entries(cls, values: Var, rows: Var, columns: Var, shape: tuple[Any, int]) -> "Sparse":
        """For entries that are distinct, and sorted by row."""
        ones = xp.ones_like(rows)
        counts = op.ScatterElements(xp.zeros_like(rows, shape=shape[:1]), rows, ones, reduction="add")
        slots = op.CumSum(ones, 0, exclusive=1) - op.Gather(op.CumSum(counts, 0, exclusive=1), rows)
        size = xp.stack([op.Size(counts), op.ReduceMax(op.Concat(counts, [1], axis=0).astype(np.int32), keepdims=0)])
        places = xp.stack([rows, slots], 1)
        indices = op.ScatterND(op.Expand(np.int64(shape[1]), size), places, columns)
        stored = op.ScatterND(op.Expand(values.dtype.type(0), size), places, values)
        return cls((Block(stored.with_shape((shape[0], None)), indices.with_shape((shape[0], None)), shape[1]),))

    @classmethod
    def hstack(cls, parts: Iterable["Var | Sparse"]) -> "Sparse":
        blocks = tuple(block for part in parts for block in cls.of(part).blocks)
        return cls(blocks).astype(np.result_type(*(block.values.dtype for block in blocks)))

    @property
    def dtype(self) -> Any:
        return self.blocks[0].values.dtype

    @property
    def shape(self) -> tuple[Any, int]:
        return self.blocks[0].values.shape[0], sum(block.width for block in self.blocks)

    def _spans(self) -> Iterator[tuple[Block, slice]]:
        start = 0
        for block in self.blocks:
            yield block, slice(start, start := start + block.width)

    def astype(self, dtype: Any) -> "Sparse":
        return self.map(lambda values: values.astype(dtype))

    def map(self, function: Callable[..., Var], *per_column: Array) -> "Sparse":
        """Applies a function of the stored values, and of their columns' entries in each array. It must keep 0 at 0."""
        blocks = []
        for block, span in self._spans():
            entries: list[Any] = [array[span] for array in per_column]
            if block.indices is not None:
                entries = [op.Gather(np.pad(each, (0, 1), constant_values=1), block.indices) for each in entries]
            blocks.append(replace(block, values=function(block.values, *entries)))
        return Sparse(tuple(blocks))

    def stored(self) -> Var:
        """A matrix with each row's stored values and some zeros, for a reduction such as a norm."""
        parts = [block.values for block in self.blocks]
        return op.Concat(*parts, axis=1) if parts[1:] else parts[0]

    def take(self, columns: Iterable[int], absent: float = 0) -> Var:
        """Some of the columns as a dense matrix, with `absent` where nothing is stored."""
        wanted, order = np.unique(np.fromiter(columns, np.int64), return_inverse=True)
        inside = [(b, wanted[(span.start <= wanted) & (wanted < span.stop)] - span.start) for b, span in self._spans()]
        parts = [block.take(own, absent) for block, own in inside if len(own)] or [self.blocks[0].values[:, :0]]
        joined = op.Concat(*parts, axis=1) if parts[1:] else parts[0]
        return joined if np.array_equal(order, np.arange(len(order))) else op.Gather(joined, order, axis=1)

    def select(self, columns: Array) -> "Sparse":
        """Some of the columns, which are sorted and distinct."""
        blocks = []
        for block, span in self._spans():
            own = columns[(span.start <= columns) & (columns < span.stop)] - span.start
            if block.indices is None:
                blocks.append(Block(block.take(own, 0), None, len(own)))
            else:
                table = np.full(block.width + 1, len(own))
                table[own] = np.arange(len(own))
                indices = op.Gather(table, block.indices)
                blocks.append(
                    Block(xp.where(indices < len(own), block.values, block.values.dtype.type(0)), indices, len(own))
                )
        return Sparse(tuple(blocks))

    def toarray(self) -> Var:
        return self.take(range(self.shape[1]))

    def __matmul__(self, weights: Array) -> Var:
        """With a constant matrix or vector, in their common dtype."""
        dtype = np.result_type(self.dtype, weights.dtype)
        matrix = weights.reshape(len(weights), -1).astype(dtype, copy=False)
        product = reduce(op.Add, (block.times(matrix[span]) for block, span in self.astype(dtype)._spans()))
        return product if weights.ndim == 2 else op.Squeeze(product, axes=[1])
