"""Iterators that can give the item at any index, a traced one too. A `for` over one can become a Loop."""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from graph_builder.emit.ir_builder import Mark
from graph_builder.tracing.arrays import Array, Flat
from graph_builder.tracing.builtin_overrides import OVERRIDES
from graph_builder.tracing.control_flow import check, depth, progress, worth_rolling
from graph_builder.tracing.operator_hooks import iterable, operate
from graph_builder.tracing.proxies import is_traced, resolve
from graph_builder.tracing.python_numbers import kind_of
from graph_builder.tracing.state import Trace
from graph_builder.tracing.tracers import Number, Range, Traced, TracedSequence
from graph_builder.tracing.unsupported import refuse

_SHORTEST = 8  # a loop of fewer steps is always unrolled, so it gets Python's own iterator
_LAST_TRY = 2  # a loop may be rolled after one step or two; the first often differs from the others

_GROWS = "a loop cannot go over a list whose length it changes in some runs. Use `while` with an index."

Length = int | Number | None  # None if there is no end


class Cursor:
    python_type: type = object
    source: object = None  # the array or the list that it goes over

    def __init__(
        self,
        length: Length,
        at: Callable[[Any], object],
        items: Callable[[], Iterator[object]],
        parts: Sequence["Cursor"] = (),
    ) -> None:
        self.length, self.at, self.position = length, at, 0
        self.is_symbolic = isinstance(length, Traced)
        self._items = None if self.is_symbolic else items()
        self._parts = parts  # those that a step of this one advances
        self._depth, self._asked_at = depth(), -1
        self._mark: Mark | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        return self.python_type

    def __iter__(self) -> "Cursor":
        return self

    def __next__(self) -> object:
        if self._items is None:
            refuse(
                "the number of these items is known only when the model runs, so only one `for` or comprehension "
                "can go over them."
            )
        item = next(self._items)
        self.position += 1
        return item

    def __length_hint__(self) -> Any:
        return max(self.length - self.position, 0) if isinstance(self.length, int) else NotImplemented

    def simplified(self) -> Iterator[object]:
        """Python's own iterator is faster, once the loop is certain to be unrolled."""
        return self._items if self._items and self.length is not None and self.position > _LAST_TRY else self

    def remaining(self) -> Length:
        return None if self.length is None else self.length - self.position

    def after_first(self) -> "Cursor":
        rest = object.__new__(Cursor)
        vars(rest).update(vars(self))
        rest.position = 1
        return rest

    def is_guarded(self) -> bool:
        """Whether some runs have left its loop already."""
        return depth() > self._depth

    def wants_a_loop(self) -> bool:
        """Asked before each step."""
        if self.is_symbolic or self.length is None:
            return self.is_symbolic or self.is_guarded()
        if not self._asked_at < self.position <= _LAST_TRY:
            return False
        mark, self._mark, self._asked_at = self._mark, progress(), self.position
        remaining: Any = self.remaining()
        return mark is not None and self._is_in_step() and worth_rolling(mark, remaining)

    def _is_in_step(self) -> bool:
        return all(part.position == self.position and part._is_in_step() for part in self._parts)

    def use_up(self) -> None:
        """After a Loop, where it stands is not known."""
        if isinstance(self.source, TracedSequence):
            check(_length(resolve(self.source)) == self.length, _GROWS)
        self._items, self.is_symbolic, self.length = None, False, 0
        self.position = _LAST_TRY + 1
        for part in self._parts:
            part.use_up()


def _length(item: Any) -> Any:
    """Of what can be indexed. Anything else counts as empty."""
    kind = type(item)
    if kind is Cursor:
        return item.length if item.position == 0 else 0
    if kind is Range:
        check(item.bounds[2] != 0, "range() arg 3 must not be zero")
    if kind is range:
        return len(item[: 1 << 62])
    if kind is np.ndarray or isinstance(item, Array):
        return item.shape[0] if item.ndim else 0
    if kind is Flat:
        return item.base.size
    return item.symbolic_length() if isinstance(item, TracedSequence) else 0


def _is_long(length: Length) -> bool:
    return not isinstance(length, int) or length >= _SHORTEST


def _cursor(item: Any, length: Length) -> Cursor:
    if type(item) is Cursor:
        return item
    if type(item) not in (range, Range):
        cursor = Cursor(length, lambda index: operate("getitem", (item, index)), lambda: iter(iterable(item)))
        cursor.source = item
        return cursor
    start, _, step = item.bounds if type(item) is Range else (item.start, item.stop, item.step)

    def at(index: Any) -> object:
        return start + index * step

    return Cursor(length, at, lambda: iter(item) if type(item) is range else map(at, range(length)))  # type: ignore[arg-type]


def iterator(item: Any) -> Iterator[object]:
    """As `iter(item)`, for a `for` statement."""
    if type(item) is Cursor:
        return item
    length = _length(item)
    return _cursor(item, length) if _is_long(length) or type(item) is Range else iter(iterable(item))


def over_list(items: list[object], trace: Trace) -> Iterator[object]:
    """A list that a branch appends to gets a proxy, and Python's own iterator would miss the new items."""
    for item in items:
        yield item
        if trace.watched and resolve(items) is not items:
            refuse(_GROWS)


def is_symbolic(item: object) -> bool:
    return isinstance(_length(item), Traced)


def _enumerate(iterable_: Any, start: Any = 0) -> Iterator[object]:
    if not _is_long(length := _length(iterable_)):
        return enumerate(iterable(iterable_), start)
    part = _cursor(iterable_, length)
    return Cursor(length, lambda index: (start + index, part.at(index)), lambda: enumerate(part, start), [part])


def _zip(*items: Any, strict: bool = False) -> Iterator[object]:
    lengths = [_length(item) for item in items]
    is_shared = len({id(item) for item in items if type(item) is Cursor}) < sum(type(x) is Cursor for x in items)
    if not is_shared and any(isinstance(each, Traced) for each in lengths):
        return _zip_symbolic(items, lengths, strict)
    if not items or not all(map(_is_long, lengths)) or is_shared or (strict and len(set(lengths)) > 1):
        return zip(*map(iterable, items), strict=strict)
    shortest = min((each for each in lengths if each is not None), default=None)
    return _zipped(shortest, list(map(_cursor, items, lengths)))


def _indexable(items: Sequence[Any], lengths: list[Any]) -> list[Cursor]:
    for item, length in zip(items, lengths, strict=True):
        if type(length) is int and not length and not isinstance(item, (range, np.ndarray, Array)):
            refuse(
                f"a {type(item).__name__} cannot be combined with items whose number is known only when the model "
                "runs. Make it an array."
            )
    return list(map(_cursor, items, lengths))


def _zip_symbolic(items: Sequence[Any], lengths: list[Any], strict: bool) -> Cursor:
    parts = _indexable(items, lengths)
    finite = [each for each in lengths if each is not None]
    if strict:
        check(reduce(operator.and_, (each == finite[0] for each in finite)), "zip() arguments differ in length")
    return _zipped(OVERRIDES[min](finite), parts)


def _zipped(length: Length, parts: list[Cursor]) -> Cursor:
    def at(index: Any) -> object:
        return tuple(part.at(index) for part in parts)

    if any(part.is_symbolic for part in parts) and type(length) is int:
        return Cursor(length, at, lambda: map(at, range(length)))
    return Cursor(length, at, lambda: zip(*parts, strict=False), parts)


def _reversed(item: Any) -> Iterator[object]:
    length: Any = 0 if type(item) is Cursor else _length(item)
    if not _is_long(length):
        return reversed(item)  # type: ignore[no-any-return]
    at = _cursor(item, length).at
    return Cursor(length, lambda index: at(length - 1 - index), lambda: map(at, reversed(range(length))))


def _count(start: Any = 0, step: Any = 1) -> Iterator[object]:
    if kind_of(start) is not int or kind_of(step) is not int:
        return itertools.count(start, step)
    return Cursor(None, lambda index: start + index * step, lambda: (start + k * step for k in itertools.count()))


def _product(*items: Any, repeat: int = 1) -> Iterator[object]:
    lengths = [_length(item) for item in items]
    if not any(isinstance(each, Traced) for each in lengths) or any(type(item) is Cursor for item in items):
        return itertools.product(*items, repeat=repeat)
    taken = [x.copy() if kind_of(x) is np.ndarray and x.ndim == 1 else x for x in items]  # it takes them all at once
    parts = _indexable(taken, lengths) * repeat
    sizes = lengths * repeat

    def at(index: Any) -> object:
        found = []
        for part, size in zip(parts[:0:-1], sizes[:0:-1], strict=True):
            index, rest = index // size, index % size
            found.append(part.at(rest))
        return parts[0].at(index), *reversed(found)

    return Cursor(reduce(operator.mul, sizes), at, lambda: iter(()))


def _ndindex(*shape: Any) -> Iterator[object]:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _product(*map(OVERRIDES[range], sizes)) if is_traced(sizes) else np.ndindex(*shape)


def _ndenumerate(arr: Any) -> Iterator[object]:
    return _zip(_ndindex(arr.shape), arr.flat) if isinstance(arr, Array) else np.ndenumerate(arr)


def _standing_for(kind: type, make: Callable[..., Iterator[object]], /, *args: object, **kwargs: object) -> object:
    made = make(*args, **kwargs)
    if type(made) is Cursor:
        made.python_type = kind
    return made


_MAKERS: dict[type, Callable[..., Iterator[object]]] = {
    enumerate: lambda iterable, start=0: _enumerate(resolve(iterable), start),
    zip: _zip,
    reversed: _reversed,
    itertools.count: _count,
    itertools.product: _product,
    np.ndindex: _ndindex,
    np.ndenumerate: _ndenumerate,
}
CURSORS: dict[object, Callable[..., object]] = {
    kind: partial(_standing_for, kind, make) for kind, make in _MAKERS.items()
}
