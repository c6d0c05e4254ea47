"""Sets and dicts with traced keys, such as a set of shapes, and `in`.

A tracer has no hash, since it may equal any number. These containers compare a key with each of theirs instead. A real
set or dict that is given a traced key stays as it is, and one of these is its proxy for the rest of the trace.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, MutableMapping, MutableSet
from functools import reduce
from typing import Any

import numpy as np

from graph_builder.tracing.arrays import Array
from graph_builder.tracing.handlers import perform
from graph_builder.tracing.memory import clock
from graph_builder.tracing.proxies import as_array, is_traced, resolve
from graph_builder.tracing.python_numbers import kind_of, python_number
from graph_builder.tracing.state import active
from graph_builder.tracing.tracers import Number, Proxy, Range, Traced, TracedSequence
from graph_builder.tracing.unsupported import refuse

_Truth = bool | Number
_VIEWS: tuple[Any, ...] = (type({}.keys()), type({}.values()))


def equal(a: Any, b: Any) -> _Truth:
    if a is b:
        return True
    kinds = [kind for kind in (tuple, list) if isinstance(a, kind) and isinstance(b, kind)]
    if kinds:
        return len(a) == len(b) and _all(map(equal, a, b))
    if isinstance(a, tuple) != isinstance(b, tuple) and np.ndarray not in (kind_of(a), kind_of(b)):
        return False
    truth: _Truth = python_number(resolve(a) == resolve(b), bool)
    return truth


def _any(truths: Iterable[_Truth]) -> _Truth:
    found: Any = False
    for truth in truths:
        if truth is True:
            return True
        found = found if truth is False else truth if found is False else found | truth
    return found  # type: ignore[no-any-return]


def _not(truth: Any) -> _Truth:
    return truth ^ True  # type: ignore[no-any-return]


def _all(truths: Iterable[_Truth]) -> _Truth:
    return _not(_any(map(_not, truths)))


def _check_hashable(key: object) -> None:
    for part in key if isinstance(key, tuple) else ():
        _check_hashable(part)
    if not isinstance(key, tuple) and kind_of(resolve(key)).__hash__ is None:
        raise TypeError(f"unhashable type: {kind_of(resolve(key)).__name__!r}")


class _Keyed(Proxy):
    """`entries` has no two keys that are known to be equal."""

    entries: tuple[tuple[Any, Any], ...] = ()

    def __setattr__(self, name: str, value: object) -> None:
        if not hasattr(self, "_birth"):
            vars(self)["_birth"] = next(clock)
        if (regions := active().regions) and vars(self)["_birth"] < regions[-1].birth:
            refuse("a branch or a loop body cannot change a set or a dict with traced keys from outside it.")
        super().__setattr__(name, value)

    def has(self, key: object) -> _Truth:
        _check_hashable(key)
        return _any(equal(key, each) for each, _ in self.entries)

    def _index(self, key: object) -> int | None:
        """It raises if that depends on the run."""
        if not self.has(key):
            return None
        return next(at for at, (each, _) in enumerate(self.entries) if equal(key, each) is True or equal(key, each))

    def _remove(self, index: int) -> None:
        self.entries = self.entries[:index] + self.entries[index + 1 :]

    def _repeats(self) -> list[_Truth]:
        keys = [key for key, _ in self.entries]
        return [_any(equal(key, earlier) for earlier in keys[:at]) for at, key in enumerate(keys)]

    def length(self) -> int | Number:
        return reduce(operator.sub, self._repeats(), len(self.entries))

    def __len__(self) -> int:
        return operator.index(self.length())

    def __bool__(self) -> bool:
        return bool(self.entries)

    def __contains__(self, key: object) -> bool:
        return bool(self.has(key))

    def __iter__(self) -> Iterator[Any]:
        return (key for (key, _), is_repeat in zip(self.entries, self._repeats(), strict=True) if not is_repeat)

    def copy(self) -> Any:
        new = type(self)()
        new.python_type, new.entries = self.python_type, self.entries
        return new


class TracedSet(_Keyed, MutableSet[Any]):
    def __init__(self, items: Iterable[object] = (), python_type: type = set) -> None:
        self.python_type = python_type
        self.update(items)

    def add(self, value: object) -> None:
        if self.has(value) is not True:
            self.entries = (*self.entries, (value, None))

    def update(self, *others: Iterable[object]) -> None:
        for other in others:
            for item in [key for key, _ in other.entries] if isinstance(other, _Keyed) else other:
                self.add(item)

    def discard(self, value: object) -> None:
        while (index := self._index(value)) is not None:
            self._remove(index)

    def union(self, *others: Iterable[object]) -> "TracedSet":
        new: TracedSet = self.copy()
        new.update(*others)
        return new

    def intersection(self, other: Iterable[object]) -> object:
        return self & TracedSet(other)

    def difference(self, other: Iterable[object]) -> object:
        return self - TracedSet(other)

    def issubset(self, other: Iterable[object]) -> _Truth:
        return _all(map(TracedSet(other).has, (key for key, _ in self.entries)))

    def issuperset(self, other: Iterable[object]) -> _Truth:
        return TracedSet(other).issubset(self)

    def __le__(self, other: Any) -> Any:
        return self.issubset(other) if issubclass(kind_of(other), (set, frozenset)) else NotImplemented

    def __ge__(self, other: Any) -> Any:
        return self.issuperset(other) if issubclass(kind_of(other), (set, frozenset)) else NotImplemented

    def __eq__(self, other: Any) -> Any:
        return issubclass(kind_of(other), (set, frozenset)) and _all([self <= other, self >= other])

    def __ne__(self, other: Any) -> Any:
        return _not(self == other)

    def __repr__(self) -> str:
        return f"{{{', '.join(repr(key) for key, _ in self.entries)}}}"

    __or__ = __ror__ = union
    __hash__ = None  # type: ignore[assignment]


class TracedDict(_Keyed, MutableMapping[Any, Any]):
    python_type = dict

    def __init__(self, entries: Iterable[tuple[object, object]] = (), missing: Callable[[], object] | None = None):
        self.entries, self._missing = tuple(entries), missing

    def __getitem__(self, key: object) -> Any:
        if (index := self._index(key)) is not None:
            return self.entries[index][1]
        if self._missing is None:
            raise KeyError(key)
        return self.setdefault(key, self._missing())

    def get(self, key: object, default: object = None) -> Any:
        return default if (index := self._index(key)) is None else self.entries[index][1]

    def setdefault(self, key: object, default: object = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def __setitem__(self, key: object, value: object) -> None:
        if (index := self._index(key)) is None:
            self.entries = (*self.entries, (key, value))
        else:
            self.entries = (*self.entries[:index], (self.entries[index][0], value), *self.entries[index + 1 :])

    def __delitem__(self, key: object) -> None:
        if (index := self._index(key)) is None:
            raise KeyError(key)
        self._remove(index)

    def __repr__(self) -> str:
        return f"{{{', '.join(f'{key!r}: {value!r}' for key, value in self.entries)}}}"


def is_keyed(item: object) -> bool:
    return isinstance(item, _Keyed)


def keyed(container: Any, is_written: bool = True) -> Any:
    """What takes traced keys in place of a set or a dict. Any other container stays as it is."""
    container = resolve(container)
    if type(container) in (set, frozenset):
        proxy: _Keyed = TracedSet(python_type=type(container))
        proxy.entries = tuple((key, None) for key in container)
    elif type(container) in (dict, defaultdict):
        proxy = TracedDict(container.items(), getattr(container, "default_factory", None))
        is_written |= type(container) is defaultdict
    else:
        return container
    if is_written:
        if any(not region.is_new(container) for region in active().regions):
            refuse("a branch or a loop body cannot put a traced key into a set or a dict from outside it.")
        active().proxies[id(container)] = container, proxy
    return proxy


def add(container: set[object], key: object) -> None:
    owner: Any = keyed(container) if is_traced(key) else resolve(container)
    owner.add(key)


def call_method(container: object, name: str, /, *args: object, **kwargs: object) -> object:
    """A method of a real set or dict. Its first argument is a key, or holds keys."""
    has_keys = args and (
        is_keyed(args[0]) or (is_traced(args[0]) and not (name == "update" and isinstance(container, dict)))
    )
    owner = keyed(container, name not in ("get", "__getitem__")) if has_keys else resolve(container)
    return getattr(owner, name)(*args, **kwargs)


def make_set(kind: type, items: Iterable[object] = (), /) -> object:
    if is_keyed(items):
        return TracedSet(items, kind)
    items = items if isinstance(items, (set, frozenset, dict)) else list(items)
    return TracedSet(items, kind) if is_traced(items) else kind(items)


def make_dict(entries: Any = (), /, **named: object) -> object:
    if not isinstance(entries, (list, tuple, zip, TracedDict)):
        return dict(entries, **named)
    pairs = [tuple(pair) for pair in (entries.entries if isinstance(entries, TracedDict) else entries)]
    made = TracedDict() if is_traced([pair[:1] for pair in pairs]) else {}
    made.update(pairs, **named)
    return made


def item_at(items: list[object] | tuple[object, ...], index: Any) -> object:
    """`items[index]` for a traced integer, if they are numbers of one type. Otherwise the index has to be known."""
    kinds = {kind_of(resolve(item)) for item in items}
    if len(kinds) != 1 or not issubclass(kind := kinds.pop(), (int, float, complex, np.number, np.bool_)):
        return items[index]
    if not isinstance(index := python_number(index, int), Number):
        return items[index]
    found = as_array(list(items))[index]
    return found if issubclass(kind, np.generic) else python_number(found, kind)


def contains(container: Any, item: Any) -> object:
    """`item in container`"""
    container, item = resolve(container), resolve(item)
    if isinstance(container, _Keyed):
        return container.has(item)
    if kind_of(container) is np.ndarray and is_traced((container, item)):
        return python_number(perform(np.any, (perform(np.equal, (container, item)),)), bool)
    items: Any = container
    if isinstance(container, (tuple, list, *_VIEWS)) and is_traced((item, list(items))):
        return _any(equal(each, item) for each in items)
    if isinstance(container, (set, frozenset, dict)) and is_traced(item):
        _check_hashable(item)
        return _any(equal(each, item) for each in container)
    if isinstance(container, TracedSequence) and not isinstance(container, Range):
        return container.has(item)
    if isinstance(container, Range) or (isinstance(container, range) and isinstance(item, (Number, Array))):
        return _in_range(container, item)
    return item in container


def _in_range(numbers: range | Range, item: Any) -> object:
    if isinstance(numbers, Traced):
        return contains(numbers.as_array(), item)
    ordered = numbers if numbers.step > 0 else numbers[::-1]
    tests = item >= ordered.start, item < ordered.stop, (item - ordered.start) % ordered.step == 0
    return _all(python_number(each, bool) for each in tests)
