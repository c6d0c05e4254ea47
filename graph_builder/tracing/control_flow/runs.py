"""A run stands for items of a list whose number only the run of the model decides."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np

from graph_builder.dims import Size, same
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import SignatureError
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.complex.complex_var import by_parts, real_part
from graph_builder.tracing import heap
from graph_builder.tracing.arrays import Array, Scalar
from graph_builder.tracing.control_flow.conditions import check
from graph_builder.tracing.control_flow.phis import (
    NUMBER_DTYPES,
    AliasedPhi,
    from_parts,
    parts_of,
    placeholder,
    slots_for,
)
from graph_builder.tracing.control_flow.sites import Site, Where, plain
from graph_builder.tracing.handlers import perform
from graph_builder.tracing.proxies import as_array, new_array, resolve
from graph_builder.tracing.python_numbers import kind_of, python_number
from graph_builder.tracing.tracers import Number, Traced
from graph_builder.tracing.unsupported import Conflict, refuse
from graph_builder.tracing.view_ops import Content
from graph_builder.types import DType

_numpy: Any = np  # its stubs know nothing of traced arrays


def unsupported(*_: object, **__: object) -> NoReturn:
    refuse(
        "the length of this list is known only when the model runs. It can be appended to, indexed, looped over, "
        "summed, and given to np.array, np.stack or np.concatenate."
    )


class Run(Traced):
    origin = None
    kind: type | None = None  # of the items, if that is np.ndarray, np.generic or a Python number's
    perform = unsupported

    def __repr__(self) -> str:
        return "..."

    @property
    def count(self) -> int | Number:
        raise NotImplementedError

    @property
    def rank(self) -> int:
        """That of an item, as an array."""
        raise NotImplementedError

    def item(self, index: Any) -> object:
        raise NotImplementedError

    def part(self, key: slice) -> Run:
        raise NotImplementedError

    def rows(self) -> Array:
        """The items along a new first axis."""
        raise NotImplementedError

    def joined(self, axis: int) -> Array:
        """The items, concatenated along one of their axes."""
        if not -self.rank <= axis < self.rank:
            raise SignatureError(f"arrays of {self.rank} axes cannot be concatenated along axis {axis}.")
        axis %= self.rank
        whole: Array = _numpy.moveaxis(_merged(_numpy.moveaxis(self.rows(), axis + 1, 1)), 0, axis)
        return whole


@dataclass(eq=False, repr=False)
class Arrays(Run):
    """Items of one shape, stacked. Or items that differ along `axis`, joined along that, which is then the first."""

    data: Array
    kind: type | None  # None for items that were long lists
    axis: int | None = None
    lengths: Array | None = None  # of each item along `axis`

    @property
    def count(self) -> int | Number:
        return (self.data if self.lengths is None else self.lengths).shape[0]

    @property
    def rank(self) -> int:
        return self.data.ndim - (self.axis is None)

    def item(self, index: Any) -> object:
        if self.kind is None:
            refuse("these items are sequences in a list of symbolic length. Convert that with np.array first.")
        if self.lengths is None:
            return as_kind(self.data[index], self.kind)
        end = self.lengths.cumsum()[index]
        return _numpy.moveaxis(self.data[end - self.lengths[index] : end], 0, self.axis)

    def part(self, key: slice) -> Run:
        return Arrays(self.rows()[key], self.kind)

    def rows(self) -> Array:
        if self.lengths is None or self.axis is None:
            return self.data
        length = self.lengths.max(initial=0)
        check((self.lengths == length).all(), "all input arrays must have the same shape")
        rows: Array = _numpy.moveaxis(self.data.reshape(self.count, length, *self.data.shape[1:]), 1, self.axis + 1)
        return rows

    def joined(self, axis: int) -> Array:
        is_ragged = self.axis is not None and axis in (self.axis, self.axis - self.rank)
        return _numpy.moveaxis(self.data, 0, axis) if is_ragged else super().joined(axis)


@dataclass(eq=False, repr=False)
class Records(Run):
    """Containers of one structure, with a run for each of their places. One that is no run is the same in all."""

    template: Any
    columns: list[Any] | dict[Any, Any]
    rebuild: Callable[[Any, Any], object]  # makes a container like the template, of other contents
    # The containers that are among the items. They are copies here, so a change to one would be missed.
    snapshots: list[tuple[object, Any]] = field(default_factory=list)

    @property
    def _runs(self) -> list[Run]:
        columns = self.columns if isinstance(self.columns, list) else self.columns.values()
        return [column for column in columns if isinstance(column, Run)]

    @property
    def count(self) -> int | Number:
        return self._runs[0].count

    @property
    def rank(self) -> int:
        return self._runs[0].rank + 1

    def _mapped(self, function: Callable[[Run], object]) -> Any:
        def of(column: object) -> object:
            return function(column) if isinstance(column, Run) else column

        columns = self.columns
        return list(map(of, columns)) if isinstance(columns, list) else {key: of(x) for key, x in columns.items()}

    def item(self, index: Any) -> object:
        item = self.rebuild(self.template, self._mapped(lambda run: run.item(index)))
        self.snapshots += [] if isinstance(item, tuple) else [(item, heap.contents(item))]
        return item

    def part(self, key: slice) -> Run:
        return Records(self.template, self._mapped(lambda run: run.part(key)), self.rebuild, self.snapshots)

    def rows(self) -> Array:
        if not isinstance(self.columns, list) or len(self._runs) < len(self.columns):
            refuse("the items of this list are not all numbers, so it cannot become an array.")
        rows: Array = perform(np.stack, ([run.rows() for run in self._runs], 1))
        return rows

    def check_unchanged(self) -> None:
        if not all(heap.is_same(heap.contents(item), old) for item, old in self.snapshots):  # type: ignore[arg-type]
            refuse("an item of this list of symbolic length was changed after it was appended. Build a new list.")
        for run in self._runs:
            if isinstance(run, Records):
                run.check_unchanged()


def _merged(rows: Any) -> Any:
    return rows.reshape(rows.shape[0] * rows.shape[1], *rows.shape[2:])


def as_kind(item: Any, kind: type | None) -> object:
    """An element of a stacked list, as the type that the items had."""
    return python_number(item, kind) if kind in NUMBER_DTYPES and isinstance(item, Scalar) else item


class _Piece(NamedTuple):
    """One item or a run, as a run."""

    data: Content
    kind: type | None
    axis: int | None = None
    lengths: Var | None = None

    @property
    def item_shape(self) -> list[Size | None]:
        shape: list[Size | None] = list(map(plain, sizes(real_part(self.data))[1:]))
        return shape if self.axis is None else [*shape[: self.axis], None, *shape[self.axis :]]

    def __str__(self) -> str:
        return f"a list of {self.data.dtype}{['?' if size is None else size for size in self.item_shape]}"


class RunPhi(AliasedPhi):
    """Of the ends of two lists that differ in length."""

    def __init__(self, site: Site, where: Where, tails: Sequence[Sequence[object]]) -> None:
        super().__init__(site, where)
        self._tails, self._pieces = tails, (list[_Piece](), list[_Piece]())
        self._dtype: DType = np.dtype(bool)
        self._axis: int | None = None
        self.kind: type | None = None
        self.is_plain = True

    def read(self, side: int) -> None:
        for item in self._tails[side]:
            if isinstance(item, Arrays):
                lengths = None if item.lengths is None else real_part(item.lengths.read())
                if (data := self.content_of(side, item.data, None)) is not None:
                    self._pieces[side].append(_Piece(data, item.kind, item.axis, lengths))
            elif isinstance(item, Conflict):
                self.conflict = item
            elif not is_numeric(item):
                what = f"a list with {item!r:.40} in it"
                self.conflict = self.where.conflict(what, "a shorter one", "Only arrays and numbers can be appended.")
            elif (data := self._content_of_item(side, item)) is not None:
                kind = next(
                    (each for each in (np.ndarray, np.generic, *NUMBER_DTYPES) if issubclass(kind_of(item), each)), None
                )
                self._pieces[side].append(_Piece(by_parts(lambda part: part[None], data), kind))

    def _content_of_item(self, side: int, item: object) -> Content | None:
        """Only an array has memory that the list may share."""
        array = as_array(item)
        return self.content_of(side, array, None) if issubclass(kind_of(item), np.ndarray) else array.read()

    def settle(self) -> None:
        if self.conflict:
            return
        first, *others = pieces = [*self._pieces[0], *self._pieces[1]]
        shapes = [piece.item_shape for piece in pieces]
        odd = next((piece for piece in others if len(piece.item_shape) != len(shapes[0])), None)
        shape = [] if odd else [self._size(column) for column in zip(*shapes, strict=True)]
        if odd or sum(size is None for size in shape) > 1:
            self.mistyped(str(first), str(odd or pieces[-1]))
            return
        self._dtype = np.result_type(*(piece.data.dtype for piece in pieces))
        kinds = {piece.kind for piece in pieces}
        self.kind = first.kind if len(kinds) == 1 else None if None in kinds else np.generic
        self._axis = next((axis for axis, size in enumerate(shape) if size is None), None)
        self.slots = slots_for(self._dtype, [None, *(size for size in shape if size is not None)])
        self.slots += [] if self._axis is None else slots_for(np.dtype(np.int64), [None])

    def _size(self, column: Sequence[Size | None]) -> Size | None:
        facts = [edge.assumptions for edge in self.site.edges]
        (size,) = self.site.shape([column[:1]])
        sides = [side for side in (0, 1) for _ in self._pieces[side]]
        pairs = zip(sides, column, strict=True)
        agree = size is not None and all(
            own is not None and same(facts[side].simplify(own), facts[side].simplify(size)) for side, own in pairs
        )
        return size if agree else None

    def operands(self, side: int) -> list[Var]:
        columns = [self._columns(piece) for piece in self._pieces[side]]
        if not columns:
            return [placeholder(self.site.like, slot) for slot in self.slots]
        return [xp.concatenate(column) if len(column) > 1 else column[0] for column in zip(*columns, strict=True)]

    def _columns(self, piece: _Piece) -> list[Var]:
        parts = parts_of(self.site.like, piece.data, self._dtype)
        if self._axis is None or piece.lengths is not None:
            return parts if piece.lengths is None else [*parts, piece.lengths]
        count, length = parts[0].shape[0], parts[0].shape[self._axis + 1]
        lengths = xp.broadcast_to(as_var(parts[0], length, np.int64), [count])
        return [*(_merged(xp.moveaxis(part, self._axis + 1, 1)) for part in parts), lengths]

    def build(self, results: Sequence[Var], is_parameter: bool) -> Arrays:
        count = len(results) - (self._axis is not None)
        data = new_array(from_parts(results[:count]), links=self.aliases.links(()))
        return Arrays(data, self.kind, self._axis, None if self._axis is None else new_array(results[-1]))

    def signature(self) -> object:
        return super().signature(), self.kind, self._axis


def is_numeric(item: object) -> bool:
    if isinstance(item := resolve(item), (list, tuple)):
        return all(map(is_numeric, item))
    return isinstance(item, (Traced, np.ndarray, np.generic, int, float, complex)) and not isinstance(item, Records)


def has_runs(items: Iterable[object]) -> bool:
    return any(isinstance(item, Run) for item in items)
