"""A list of protos that stands for a list of IR objects.

A proto is made when it is asked for, and stays live. Its loan remembers both sides as they were when they last agreed,
so that a change to either one can be told, and carried over to the other.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

from google.protobuf.message import Message

from graph_builder.errors import GraphError, OutOfRangeError

_Item = TypeVar("_Item")
_Proto = TypeVar("_Proto", bound=Message)


class _Loan(NamedTuple):
    proto: Any
    agreed: bytes
    state: object
    ours: bool  # a proto that the user brought may be part of another model, so it is never written to


class ProtoList(Generic[_Item, _Proto]):
    _kind: type[_Proto]

    def __init__(self) -> None:
        self._loans: dict[_Item, _Loan] = {}
        self._lenders: dict[int, _Item] = {}  # by the id of the proto

    def __len__(self) -> int:
        raise NotImplementedError

    def _items(self, start: int, stop: int) -> list[_Item]:
        raise NotImplementedError

    def _find(self, item: _Item) -> int | None:
        """An item's position, or None if it is no longer in the list."""
        raise NotImplementedError

    def _render(self, item: _Item) -> _Proto:
        raise NotImplementedError

    def _state(self, item: _Item) -> object:
        """Something quick to make, which differs whenever the item's proto would."""
        raise NotImplementedError

    def _replace(self, start: int, stop: int, protos: list[_Proto]) -> list[_Item]:
        """Puts the protos in the place of the items from `start` to `stop`, and returns an item for each."""
        raise NotImplementedError

    def lend(self, item: _Item) -> _Proto:
        """The item's proto, with what has happened to the item since it was last asked for."""
        loan = self._loans.get(item)
        if loan is not None and loan.state == self._state(item):
            return loan.proto  # type: ignore[no-any-return]
        proto = self._render(item)
        agreed, ours = proto.SerializeToString(), True
        if loan is not None:
            proto = _merged(self._kind.FromString(loan.agreed), loan.proto, proto)
            if proto == loan.proto:
                proto, ours = loan.proto, loan.ours
            elif loan.ours:
                loan.proto.CopyFrom(proto)
                proto = loan.proto
        self._open(item, proto, agreed, ours)
        return proto

    def _open(self, item: _Item, proto: _Proto, agreed: bytes, ours: bool) -> None:
        self._close(item)
        self._loans[item], self._lenders[id(proto)] = _Loan(proto, agreed, self._state(item), ours), item

    def _close(self, item: _Item) -> None:
        if (loan := self._loans.pop(item, None)) and self._lenders.get(id(loan.proto)) is item:
            del self._lenders[id(loan.proto)]

    def _is_changed(self, item: _Item) -> bool:
        loan = self._loans[item]
        return bool(loan.proto.SerializeToString() != loan.agreed)

    def read_back(self, proto: _Proto | None = None) -> None:
        """Carries the changes inside the lent protos, or inside one, over to the items."""
        if proto is None:
            items: list[Any] = [
                item for item, loan in self._loans.items() if loan.proto.SerializeToString() != loan.agreed
            ]
        else:
            items = [self._lenders.get(id(proto))]
        for item in items:
            if item in self._loans and self._is_changed(item) and (position := self._find(item)) is not None:
                self[position] = self[position]

    def refresh(self) -> None:
        """Carries the changes to the items over to the lent protos."""
        present = set(self._items(0, len(self))) if self._loans else set()
        for item in list(self._loans):
            if item in present:
                self.lend(item)
            else:
                self._close(item)

    def refresh_some(self, items: Iterable[_Item]) -> None:
        for item in dict.fromkeys(items):
            if item in self._loans:
                self.lend(item)

    def _splice(self, start: int, stop: int, given: Iterable[_Proto]) -> None:
        protos, ours = [], []
        for proto in list(given):
            if not isinstance(proto, self._kind):
                raise GraphError(f"this list holds {self._kind.__name__}s, not {type(proto).__name__}s.")
            lender = self._lenders.get(id(proto))
            protos.append(proto if lender is None else self.lend(lender))
            ours.append(lender is not None and self._loans[lender].ours)
        olds = self._items(start, stop)
        news = self._replace(start, stop, protos)
        for item in olds:
            self._close(item)
        for item, proto, is_ours in zip(news, protos, ours, strict=True):
            self._open(item, proto, proto.SerializeToString(), is_ours)

    def _position(self, index: Any) -> int:
        position, length = operator.index(index), len(self)
        if not -length <= position < length:
            raise OutOfRangeError(f"the index {position} is out of range for a list of {length}.")
        return position % length

    def _span(self, index: Any) -> tuple[int, int] | None:
        """Where an index starts and stops, or None for a slice with a step."""
        if not isinstance(index, slice):
            return (position := self._position(index)), position + 1
        start, stop, step = index.indices(len(self))
        return (start, max(start, stop)) if step == 1 else None

    def __getitem__(self, index: Any) -> Any:
        span = self._span(index)
        protos = list(map(self.lend, self._items(*span) if span else self._items(0, len(self))[index]))
        return protos if isinstance(index, slice) else protos[0]

    def __setitem__(self, index: Any, given: Any) -> None:
        if span := self._span(index):
            self._splice(*span, given if isinstance(index, slice) else [given])
        else:
            self._as_a_list(operator.setitem, index, given)

    def __delitem__(self, index: Any) -> None:
        if span := self._span(index):
            self._splice(*span, [])
        else:
            self._as_a_list(operator.delitem, index)

    def _as_a_list(self, change: Callable[..., object], *args: Any) -> None:
        protos = self[:]
        change(protos, *args)
        self[:] = protos

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        lender = self._lenders.get(id(value))
        position = None if lender is None else self._find(lender)
        if position is not None and position in range(len(self))[start:stop]:
            return position
        for position in range(len(self))[start:stop]:
            if self[position] == value:
                return position
        raise GraphError(f"this {type(value).__name__} is not in the list.")


def _merged(base: _Proto, edited: _Proto, current: _Proto) -> _Proto:
    """`current`, with the fields that `edited` has changed from `base`."""
    if edited == base:
        return current
    was, theirs, ours = ({field.name: value for field, value in p.ListFields()} for p in (base, edited, current))
    fields = {name: (ours if theirs.get(name) == was.get(name) else theirs).get(name) for name in theirs | ours}
    return type(base)(**fields)
