"""A list of protos that is a live view of a list of IR objects.

A proto is created on first access and stays live. Its snapshot records both sides at their last synchronization, so
that a change to either can be detected and copied to the other.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

from google.protobuf.message import Message

from graph_builder.errors import GraphError, OutOfRangeError

_Item = TypeVar("_Item")
_Proto = TypeVar("_Proto", bound=Message)


class _Snapshot(NamedTuple):
    proto: Any
    synced: bytes
    state: object
    ours: bool  # false for a user's own proto, which may belong to another model and is never written to


class ProtoList(Generic[_Item, _Proto]):
    _kind: type[_Proto]

    def __init__(self) -> None:
        self._snapshots: dict[_Item, _Snapshot] = {}
        self._items_by_proto: dict[int, _Item] = {}  # keyed by the proto's id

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
        """A cheap fingerprint, which changes whenever the item's proto would."""
        raise NotImplementedError

    def _replace(self, start: int, stop: int, protos: list[_Proto]) -> list[_Item]:
        """Puts the protos in the place of the items from `start` to `stop`, and returns an item for each."""
        raise NotImplementedError

    def proto_of(self, item: _Item) -> _Proto:
        """The item's live proto, updated with any changes to the item since the last access."""
        snapshot = self._snapshots.get(item)
        if snapshot is not None and snapshot.state == self._state(item):
            return snapshot.proto  # type: ignore[no-any-return]
        proto = self._render(item)
        synced, ours = proto.SerializeToString(), True
        if snapshot is not None:
            proto = _merged(self._kind.FromString(snapshot.synced), snapshot.proto, proto)
            if proto == snapshot.proto:
                proto, ours = snapshot.proto, snapshot.ours
            elif snapshot.ours:
                snapshot.proto.CopyFrom(proto)
                proto = snapshot.proto
        self._open(item, proto, synced, ours)
        return proto

    def _open(self, item: _Item, proto: _Proto, synced: bytes, ours: bool) -> None:
        self._close(item)
        self._snapshots[item], self._items_by_proto[id(proto)] = _Snapshot(proto, synced, self._state(item), ours), item

    def _close(self, item: _Item) -> None:
        if (snapshot := self._snapshots.pop(item, None)) and self._items_by_proto.get(id(snapshot.proto)) is item:
            del self._items_by_proto[id(snapshot.proto)]

    def _is_changed(self, item: _Item) -> bool:
        snapshot = self._snapshots[item]
        return bool(snapshot.proto.SerializeToString() != snapshot.synced)

    def read_back(self, proto: _Proto | None = None) -> None:
        """Applies the user's changes in the live protos, or in just one, to the IR items."""
        if proto is None:
            items: list[Any] = [
                item
                for item, snapshot in self._snapshots.items()
                if snapshot.proto.SerializeToString() != snapshot.synced
            ]
        else:
            items = [self._items_by_proto.get(id(proto))]
        for item in items:
            if item in self._snapshots and self._is_changed(item) and (position := self._find(item)) is not None:
                self[position] = self[position]

    def refresh(self) -> None:
        """Applies changes in the IR items to their live protos."""
        present = set(self._items(0, len(self))) if self._snapshots else set()
        for item in list(self._snapshots):
            if item in present:
                self.proto_of(item)
            else:
                self._close(item)

    def refresh_some(self, items: Iterable[_Item]) -> None:
        for item in dict.fromkeys(items):
            if item in self._snapshots:
                self.proto_of(item)

    def _splice(self, start: int, stop: int, given: Iterable[_Proto]) -> None:
        protos, ours = [], []
        for proto in list(given):
            if not isinstance(proto, self._kind):
                raise GraphError(f"this list holds {self._kind.__name__}s, not {type(proto).__name__}s.")
            item = self._items_by_proto.get(id(proto))
            protos.append(proto if item is None else self.proto_of(item))
            ours.append(item is not None and self._snapshots[item].ours)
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
        protos = list(map(self.proto_of, self._items(*span) if span else self._items(0, len(self))[index]))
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
        item = self._items_by_proto.get(id(value))
        position = None if item is None else self._find(item)
        if position is not None and position in range(len(self))[start:stop]:
            return position
        for position in range(len(self))[start:stop]:
            if self[position] == value:
                return position
        raise GraphError(f"this {type(value).__name__} is not in the list.")


def _merged(base: _Proto, edited: _Proto, current: _Proto) -> _Proto:
    """A three-way merge: `current`, with the fields that `edited` has changed from `base`."""
    if edited == base:
        return current
    was, theirs, ours = ({field.name: value for field, value in p.ListFields()} for p in (base, edited, current))
    fields = {name: (ours if theirs.get(name) == was.get(name) else theirs).get(name) for name in theirs | ours}
    return type(base)(**fields)
