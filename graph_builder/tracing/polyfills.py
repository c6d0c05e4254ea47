"""Builtins that branch or loop in C, written in Python. The trace follows these where a tracer decides their course."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any


def each(items: Iterable[object]) -> Iterator[object]:
    return (item for item in items)


def listed(array: Any) -> list[object]:
    return [each.tolist() for each in array]


def mapped(function: Callable[..., object], *iterables: Iterable[object]) -> Iterator[object]:
    return (function(*items) for items in zip(*iterables, strict=False))


def filtered(function: Callable[[object], object] | None, items: Iterable[object]) -> Iterator[object]:
    return (item for item in items if (item if function is None else function(item)))


def quantified(deciding: bool, parts: Iterable[Iterable[object]]) -> bool:
    """`any` stops at the first item that is true, and `all` at the first that is false."""
    for part in parts:
        for item in part:
            if bool(item) is deciding:
                return deciding
    return not deciding


def first(parts: Iterable[Iterable[object]], *default: object) -> object:
    for part in parts:
        for item in part:
            return item
    if not default:
        raise StopIteration
    return default[0]


def compared(relation: Callable[[Any, Any], object], a: Sequence[object], b: Sequence[object]) -> object:
    """Sequences are ordered by their first items that differ."""
    for first, second in zip(a, b, strict=False):
        if first is not second and first != second:
            return bool(relation(first, second))
    return relation(len(a), len(b))


def index(items: Sequence[object], value: object) -> int:
    for position in tuple(range(len(items))):
        if items[position] is value or items[position] == value:
            return position
    raise ValueError("the value is not in the sequence")


def count(items: Sequence[object], value: object) -> int:
    return sum(bool(item is value or item == value) for item in items)


def constructed(kind: Any, /, *args: object, **kwargs: object) -> object:
    made = kind.__new__(kind, *args, **kwargs)
    if isinstance(made, kind):
        type(made).__init__(made, *args, **kwargs)
    return made


def applied(function: Any, /, *args: object, **kwargs: object) -> object:
    """A `functools.partial`."""
    return function.func(*function.args, *args, **function.keywords | kwargs)


OPERATORS: dict[object, Callable[..., object]] = {
    operator.not_: lambda a: not a,
    operator.truth: lambda a: bool(a),
    operator.is_: lambda a, b: a is b,
    operator.is_not: lambda a, b: a is not b,
    operator.contains: lambda a, b: b in a,
}
