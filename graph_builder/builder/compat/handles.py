"""The objects behind `g.nodes` and similar attributes: a live view with the full interface of a list or a dict.

Assigning to such an attribute rebinds it, as with a plain list: the old handle keeps the old items.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from copy import deepcopy
from typing import Any, TypeVar

_T = TypeVar("_T")


class ListHandle(MutableSequence[_T]):
    """A list interface over `items`, which needs a length, `index`, and indexing by position and slice."""

    def __init__(self, items: Any) -> None:
        self._items = items

    def rebound(self, items: Iterable[_T]) -> ListHandle[_T]:
        """A new handle that takes over the live view, which then holds `items`."""
        if items is self:  # the case after `+=`
            return self
        view, former = self._items, self.copy()
        view[:] = items
        self._items = former
        return ListHandle(view)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __setitem__(self, index: Any, given: Any) -> None:
        self._items[index] = given

    def __delitem__(self, index: Any) -> None:
        del self._items[index]

    def index(self, value: Any, *span: Any) -> int:
        return int(self._items.index(value, *span))

    def insert(self, index: int, value: _T) -> None:
        self[index:index] = [value]

    def extend(self, values: Iterable[_T]) -> None:
        self[len(self) :] = values

    def clear(self) -> None:
        del self[:]

    def reverse(self) -> None:
        self[:] = self[::-1]

    def sort(self, *, key: Callable[[_T], Any], reverse: bool = False) -> None:
        self[:] = sorted(self, key=key, reverse=reverse)

    def copy(self) -> list[_T]:
        return list(self[:])

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> list[_T]:
        return deepcopy(self.copy(), memo)

    def __eq__(self, other: object) -> bool:
        return self.copy() == (other.copy() if isinstance(other, ListHandle) else other)

    def __add__(self, other: Iterable[_T]) -> list[_T]:
        return self.copy() + list(other)

    def __radd__(self, other: Iterable[_T]) -> list[_T]:
        return list(other) + self.copy()

    def __repr__(self) -> str:
        return repr(self.copy())


class DictHandle(MutableMapping[str, _T]):
    """A dict interface over `items`, a mapping with an `assign` method."""

    def __init__(self, items: Any) -> None:
        self._items = items

    def rebound(self, items: Mapping[str, _T]) -> DictHandle[_T]:
        """A new handle that takes over the live view, which then holds `items`."""
        if items is self:
            return self
        view, former = self._items, self.copy()
        view.assign(items)
        self._items = former
        return DictHandle(view)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[str]:
        yield from self._items

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def __getitem__(self, key: str) -> _T:
        item: _T = self._items[key]
        return item

    def __setitem__(self, key: str, given: _T) -> None:
        self._items[key] = given

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    def copy(self) -> dict[str, _T]:
        return dict(self)

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> dict[str, _T]:
        return deepcopy(self.copy(), memo)

    def __or__(self, other: Mapping[str, _T]) -> dict[str, _T]:
        return {**self, **other}

    def __repr__(self) -> str:
        return repr(self._items)
