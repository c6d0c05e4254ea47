"""Lists whose length only the run decides.

Such a list stays a real one, so that it keeps its identity and `append` works. One of its items is a `Run`, which
stands for any number of them. The traced code gets a `ListProxy` in its place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple, NoReturn

import numpy as np

from graph_builder.dims import Size, same
from graph_builder.dsl.array_operators import PythonOperator
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import SignatureError
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.complex.complex_var import real_part
from graph_builder.ops.tensor_ops import replaced
from graph_builder.tracing.arrays import Array, Scalar
from graph_builder.tracing.control_flow.conditions import check
from graph_builder.tracing.control_flow.phis import (
    NUMBER_DTYPES,
    AliasedPhi,
    Site,
    Where,
    from_parts,
    parts_of,
    placeholder,
    plain,
    slots_for,
)
from graph_builder.tracing.handlers import HANDLERS, OTHERS, perform
from graph_builder.tracing.proxies import as_array, new_array, resolve
from graph_builder.tracing.python_numbers import kind_of, python_number
from graph_builder.tracing.regions import before_write, created
from graph_builder.tracing.state import active
from graph_builder.tracing.tracers import Number, Traced, TracedSequence
from graph_builder.tracing.unsupported import Conflict, refuse
from graph_builder.tracing.view_ops import Content, by_parts
from graph_builder.types import DType

_numpy: Any = np  # its stubs know nothing of traced arrays


def _unsupported(*_: object) -> NoReturn:
    refuse(
        "the length of this list is known only when the model runs. It can be appended to, indexed, looped over, "
        "summed, and given to np.array, np.stack or np.concatenate."
    )


@dataclass(eq=False, repr=False)
class Run(Traced):
    """Items of one shape, stacked. Or items that differ along `axis`, joined along that, which is then the first."""

    data: Array
    kind: type | None  # of the items: np.ndarray, np.generic or a Python number's. None if they were sequences.
    axis: int | None = None
    lengths: Array | None = None  # of each item along `axis`
    origin = None

    def perform(self, *_: object, **__: object) -> NoReturn:
        _unsupported()

    def __repr__(self) -> str:
        return "..."

    @property
    def count(self) -> int | Number:
        return (self.data if self.lengths is None else self.lengths).shape[0]

    def item(self, index: Any) -> object:
        if self.kind is None:
            refuse("these items are sequences in a list of symbolic length. Convert that with np.array first.")
        if self.lengths is None:
            return as_kind(self.data[index], self.kind)
        end = self.lengths.cumsum()[index]
        return _numpy.moveaxis(self.data[end - self.lengths[index] : end], 0, self.axis)

    def rows(self) -> Array:
        """The items along a new first axis."""
        if self.lengths is None or self.axis is None:
            return self.data
        length = self.lengths.max(initial=0)
        check((self.lengths == length).all(), "all input arrays must have the same shape")
        rows: Array = _numpy.moveaxis(self.data.reshape(self.count, length, *self.data.shape[1:]), 1, self.axis + 1)
        return rows

    def joined(self, axis: int) -> Array:
        """The items, concatenated along one of their axes."""
        rank = self.data.ndim - (self.axis is None)
        if not -rank <= axis < rank:
            raise SignatureError(f"arrays of {rank} axes cannot be concatenated along axis {axis}.")
        axis %= rank
        front = self.data if axis == self.axis else _merged(_numpy.moveaxis(self.rows(), axis + 1, 1))
        whole: Array = _numpy.moveaxis(front, 0, axis)
        return whole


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
            if isinstance(item, Run):
                lengths = None if item.lengths is None else real_part(item.lengths.read())
                if (data := self.content_of(side, item.data, None)) is not None:
                    self._pieces[side].append(_Piece(data, item.kind, item.axis, lengths))
            elif isinstance(item, Conflict):
                self.conflict = item
            elif not _is_numeric(item):
                what = f"a list with {item!r:.40} in it"
                self.conflict = self.where.conflict(what, "a shorter one", "Only arrays and numbers can be appended.")
            elif (data := self.content_of(side, as_array(item), None)) is not None:
                kind = next(
                    (each for each in (np.ndarray, np.generic, *NUMBER_DTYPES) if issubclass(kind_of(item), each)), None
                )
                self._pieces[side].append(_Piece(by_parts(lambda part: part[None], data), kind))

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

    def build(self, results: Sequence[Var], is_parameter: bool) -> Run:
        count = len(results) - (self._axis is not None)
        data = new_array(from_parts(results[:count]), links=self.aliases.links(()))
        return Run(data, self.kind, self._axis, None if self._axis is None else new_array(results[-1]))

    def signature(self) -> object:
        return super().signature(), self.kind, self._axis


def _is_numeric(item: object) -> bool:
    if isinstance(item := resolve(item), (list, tuple)):
        return all(map(_is_numeric, item))
    return isinstance(item, (Traced, np.ndarray, np.generic, int, float, complex))


def has_runs(items: Iterable[object]) -> bool:
    return any(type(item) is Run for item in items)


def watch(items: list[Any]) -> list[Any]:
    """From here on the traced code gets a proxy for the list, whenever that has a run in it."""
    proxy = ListProxy(items)
    active().watch(items, lambda: proxy if has_runs(items) else items)
    return items


def real_list(item: object) -> object:
    return item.items if isinstance(item, ListProxy) else item


def _new_list(items: list[Any]) -> object:
    created(items)
    return resolve(watch(items))


class ListProxy(TracedSequence):
    origin = None

    def __init__(self, items: list[Any]) -> None:
        self.items = items

    @property
    def python_type(self) -> type:
        return list

    def __repr__(self) -> str:
        return repr(self.items)

    def symbolic_length(self) -> int | Number:
        return sum(item.count if type(item) is Run else 1 for item in self.items)

    def as_array(self) -> Array:
        rows = [item.rows() if type(item) is Run else as_array(item)[None] for item in self.items]
        whole: Array = perform(np.concatenate, (rows,))
        return whole

    @property
    def kind(self) -> type | None:
        """The type of Python number that all items have, if there is one."""
        kinds = {item.kind if type(item) is Run else kind_of(item) for item in self.items}
        return kinds.pop() if len(kinds) == 1 and kinds <= NUMBER_DTYPES.keys() else None

    def append(self, item: object) -> None:
        self.extend([item])

    def extend(self, items: Any) -> None:
        before_write(self.items)
        self.items.extend(real_list(resolve(items)))  # type: ignore[arg-type]

    def copy(self) -> object:
        return _new_list(list(self.items))

    def clear(self) -> None:
        before_write(self.items)
        self.items.clear()

    def _operate(self, op: PythonOperator, operands: tuple[Any, ...]) -> Any:
        lists = [real_list(resolve(each)) for each in operands]
        if any(issubclass(kind_of(each), (np.ndarray, np.generic)) for each in operands):
            return perform("python.operator", (op.name, *(self.as_array() if x is self else x for x in operands)))
        if op.name == "add" and all(isinstance(each, list) for each in lists):
            return _new_list(reduce(list.__add__, lists))  # type: ignore[arg-type]
        return getattr(self._expanded(), f"__{'' if operands[0] is self else 'r'}{op.name}__")(
            *(each for each in lists if each is not self.items)
        )

    def _operate_in_place(self, op: PythonOperator, other: object) -> Any:
        if op.name != "add":
            return NotImplemented
        self.extend(other)
        return self

    def __getitem__(self, key: Any) -> object:
        places = [at for at, item in enumerate(self.items) if type(item) is Run]
        if not places or (type(key) is int and (0 <= key < places[0] or places[-1] - len(self.items) < key < 0)):
            return self.items[key]
        if not isinstance(key, slice) and (
            len(self.items) == 1 or (type(key) is int and key == -1 and self._ends_with_an_item())
        ):
            return self.items[-1].item(key)
        if isinstance(self.symbolic_length(), int) and not isinstance(key, Traced):
            return self._expanded()[key]
        if any(self.items[at].kind is None for at in places):
            self.items[places[0]].item(0)
        rows = self.as_array()
        rows.is_writeable = False  # a write would not reach the list
        return (
            _new_list([Run(rows[key], self.kind or np.generic)])
            if isinstance(key, slice)
            else as_kind(rows[key], self.kind)
        )

    def _ends_with_an_item(self) -> bool:
        return (self.items[-1].count > 0) is True

    def _expanded(self) -> list[Any]:
        """The real list, with its runs replaced by their items, which needs their lengths to be fixed."""
        if not isinstance(self.symbolic_length(), int):
            _unsupported()
        before_write(self.items)
        runs = ([item.item(at) for at in range(item.count)] if type(item) is Run else [item] for item in self.items)  # type: ignore[arg-type]
        self.items[:] = [item for run in runs for item in run]
        return self.items

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(list, name):
            raise AttributeError(f"'list' object has no attribute {name!r}")
        return getattr(self._expanded(), name)

    def __setitem__(self, key: Any, item: object) -> None:
        self._expanded()[key] = item

    def __delitem__(self, key: Any) -> None:
        del self._expanded()[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._expanded())

    def __bool__(self) -> bool:
        return bool(self.symbolic_length())

    def __len__(self) -> int:
        length = self.symbolic_length()
        return length if isinstance(length, int) else _unsupported()

    __hash__ = None  # type: ignore[assignment]


def call_builtin(function: Callable[..., Any], override: Callable[..., Any], items: ListProxy, *args: object) -> object:
    """One of `LIST_BUILTINS`, of a list with a run in it. `override` is what traced code calls for it."""
    if function is len:
        return items.symbolic_length()
    if function is list or (function is tuple and not isinstance(items.symbolic_length(), int)):
        return items.copy()
    if function is tuple:
        return tuple(items)
    result = override(items.as_array(), *args)
    return (
        result
        if function in (any, all)
        else as_kind(result, int if function is sum and items.kind is bool else items.kind)
    )


LIST_BUILTINS = frozenset([len, list, tuple, sum, min, max, any, all])


# NumPy's functions that take a list of arrays


def _with_rank(item: Any, rank: int, axis: int) -> Any:
    """An item or a run, with new axes at `axis` up to this rank."""
    if type(item) is not Run:
        array = as_array(item)
        return (
            array.reshape(replaced((*array.shape[:axis], 1, *array.shape[axis:]), axis, *[1] * (rank - array.ndim)))
            if array.ndim < rank
            else array
        )  # type: ignore[arg-type]
    if item.data.ndim - (item.axis is None) >= rank:
        return item
    rows = item.rows()
    return Run(_with_rank(rows, rank + 1, axis + 1), np.ndarray)


def _concatenated(items: list[Any], axis: int | None = 0, *args: object, **kwargs: object) -> object:
    def part(item: Any) -> object:
        if type(item) is not Run:
            return item
        return item.joined(axis) if axis is not None else item.data if item.axis == 0 else item.rows()

    return perform(np.concatenate, (list(map(part, items)), axis), kwargs | dict(zip(["out"], args, strict=False)))


def _rank_of(items: list[Any]) -> int:
    first = items[0]
    return first.data.ndim - (first.axis is None) if type(first) is Run else as_array(first).ndim


def _stack(items: list[Any], axis: int = 0, out: object = None, **kwargs: object) -> object:
    rows = _numpy.moveaxis(ListProxy(items).as_array(), 0, axis)
    return perform(np.concatenate, ([rows],), kwargs | {"out": out})


_JOINS: dict[str, Callable[..., object]] = {
    "concatenate": _concatenated,
    "stack": _stack,
    "vstack": lambda items, **kwargs: _concatenated([_with_rank(x, 2, 0) for x in items], 0, **kwargs),
    "hstack": lambda items, **kwargs: _concatenated(
        [_with_rank(x, 1, 0) for x in items], int(_rank_of(items) > 1), **kwargs
    ),
    "column_stack": lambda items: _concatenated([_with_rank(_with_rank(x, 1, 0), 2, 1) for x in items], 1),
    "dstack": lambda items: _concatenated([_with_rank(_with_rank(x, 2, 0), 3, 2) for x in items], 2),
}


def _join(name: str, /, *args: object, **kwargs: object) -> object:
    if not args or not isinstance(proxy := resolve(args[0]), ListProxy):
        return HANDLERS[OTHERS](getattr(np, name), args, kwargs)
    check(proxy.symbolic_length() > 0, f"need at least one array to {'stack' if name == 'stack' else 'concatenate'}")
    return _JOINS[name](proxy.items, *args[1:], **kwargs)


HANDLERS.update({name: partial(_join, name) for name in _JOINS})
