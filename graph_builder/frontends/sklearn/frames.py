"""A DataFrame whose columns are Vars."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.errors import DTypeError, UnsupportedError, some_of


def is_text(x: Any) -> bool:
    return x.dtype.kind in "OUT"


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers with NaN for a gap, or strings with "". `pandas_dtype` is kept for an input, and holds its categories.

    `source` has one axis, or is a matrix of which this is the column `position`. It is None if ONNX lacks the dtype.
    """

    name: Hashable
    source: Var | None
    position: int | None = None
    pandas_dtype: Any = None
    is_filled: bool = False  # its gaps were filled, so "" is a text
    joined: Var | None = None  # for a sum of strings, which is a gap if one is "": the sum where each "" is a text
    hides_empty: bool = False  # its gaps were filled with another text, and with them each ""

    @property
    def tensor(self) -> Var:
        if self.source is None:
            raise UnsupportedError(
                f"the column {self.name!r} holds {self.pandas_dtype}, which a model cannot take. "
                "Turn it into numbers or strings before the pipeline."
            )
        return self.source

    @cached_property
    def values(self) -> Var:
        return self.tensor if self.position is None else op.Gather(self.tensor, self.position, axis=1)

    @property
    def dtype(self) -> Any:
        return self.tensor.dtype


@dataclass(frozen=True, eq=False)
class Frame:
    """If it `is_array`, it stands for NumPy's array of objects, with strings in some columns and numbers in others.

    If it `is_series`, it has one column, and one axis as an array.
    """

    columns: tuple[Column, ...]
    rows: Var  # any tensor with as many rows
    is_array: bool = False
    is_series: bool = False

    @classmethod
    def of(cls, x: "Var | Frame", names: Iterable[Hashable] | None = None) -> "Frame":
        """The columns of a matrix or a frame, under these names if there are any."""
        if isinstance(x, Frame):
            if names is None:
                return x
            pairs = zip(names, x.columns, strict=True)
            return cls(tuple(replace(column, name=name) for name, column in pairs), x.rows)
        if x.ndim == 1:
            return cls((Column(0 if names is None else next(iter(names)), x),), x, names is None)
        labels = zip(range(x.shape[1]) if names is None else names, range(x.shape[1]), strict=True)
        return cls(tuple(Column(name, x, position) for name, position in labels), x, names is None)

    @property
    def names(self) -> list[Hashable]:
        return [column.name for column in self.columns]

    @property
    def shape(self) -> tuple[Any, int]:
        return self.rows.shape[0], len(self.columns)

    @property
    def is_mixed(self) -> bool:
        """Whether no one tensor can hold its columns."""
        return any(column.source is None for column in self.columns) or len({*map(is_text, self.columns)}) > 1

    def __getitem__(self, name: Hashable) -> Var:
        return {column.name: column for column in self.columns}[name].values

    def take(self, positions: Iterable[int]) -> "Frame":
        return Frame(tuple(self.columns[position] for position in positions), self.rows, self.is_array)

    def series(self, position: int) -> "Frame":
        return Frame((self.columns[position],), self.rows, self.is_array, is_series=True)

    def toarray(self, dtype: Any = None) -> Var:
        """The matrix, by default in the columns' common dtype."""
        if not self.columns:
            return np.zeros_like(self.rows, dtype or np.float64, shape=self.shape)  # type: ignore[return-value]
        texts = [str(column.name) for column in self.columns if is_text(column)]
        if texts and (dtype is not None or self.is_mixed):
            raise DTypeError(f"numbers are needed, and there are strings in {some_of(texts)}. Encode them first.")
        if self.is_series:
            return self.columns[0].values.astype(dtype) if dtype else self.columns[0].values
        dtype = self.columns[0].dtype if texts else dtype or np.result_type(*{column.dtype for column in self.columns})
        parts = []
        for _, run in groupby(self.columns, lambda column: id(column.source)):
            columns = list(run)
            source, positions = columns[0].tensor, [column.position or 0 for column in columns]
            source = op.Unsqueeze(source, axes=[1]) if source.ndim == 1 else source
            part = source if positions == list(range(source.shape[1])) else op.Gather(source, positions, axis=1)
            parts.append(part if texts else part.astype(dtype))
        return op.Concat(*parts, axis=1) if parts[1:] else parts[0]
