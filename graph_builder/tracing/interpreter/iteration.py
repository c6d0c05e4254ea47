"""What the instructions do that go over an iterable."""

from collections.abc import Iterator, Sequence
from itertools import count, islice
from types import GeneratorType
from typing import Any

from graph_builder.tracing import cursors
from graph_builder.tracing.call_hooks import callee
from graph_builder.tracing.control_flow import before_write, check, depth, lists
from graph_builder.tracing.control_flow.dict_order import check_order
from graph_builder.tracing.interpreter.frames import Collector
from graph_builder.tracing.interpreter.generators import as_list, is_new, is_over_symbolic, lazily, run_into
from graph_builder.tracing.interpreter.operations import add
from graph_builder.tracing.proxies import resolve
from graph_builder.tracing.skip_list import own_method
from graph_builder.tracing.state import ACTIVE
from graph_builder.tracing.stubs import is_stub
from graph_builder.tracing.unfollowed import WatchedIterator

_PLAIN = frozenset([tuple, dict, set, str])


def iterator(item: Any) -> Iterator[object]:
    check_order(item)
    if type(item) in _PLAIN:
        return iter(item)  # type: ignore[no-any-return]
    if type(item) is list and (trace := ACTIVE.get()) is not None:
        return cursors.over_list(item, trace)
    if type(item) is GeneratorType and is_over_symbolic(item):
        return lazily(item)
    if depth() and hasattr(type(item), "__next__") and not cursors.is_symbolic(item):
        before_write(item)
    if not hasattr(type(item), "__iter__") and (get := own_method(item, "__getitem__")):
        return _by_index(get)
    found = cursors.iterator(item)
    if step := own_method(found, "__next__"):
        return iter(step, object())
    return WatchedIterator(found) if type(found) is GeneratorType and not is_stub(found.gi_code) else found


def _by_index(get: Any) -> Iterator[object]:
    try:
        yield from map(get, count())
    except IndexError:
        return


def append(container: list[object], item: object) -> None:
    before_write(container := resolve(container))  # type: ignore[assignment]
    container.append(item)


def extend(container: list[object], items: object) -> None:
    items = as_list(items) if is_over_symbolic(items) else items
    before_write(container := resolve(container))  # type: ignore[assignment]
    if isinstance(items, lists.ListProxy):
        return lists.extend(container, items)
    container.extend(iterator(items))


def collect(collector: Collector, item: Any, is_delegated: bool) -> object:
    """`yield`, or `yield from`, in a generator that is run as a list. It gives the value of that expression."""
    if not is_delegated:
        append(collector.items, collector.convert(item))
        return None
    if is_new(item):
        return run_into(item, Collector(collector.items, collector.convert))
    if not hasattr(type(item), "__next__") or cursors.is_symbolic(item):
        extend(collector.items, item)
        return None
    before_write(item)
    try:
        while True:
            append(collector.items, collector.convert(callee(next)(item)))
    except StopIteration as end:
        return end.value


def spread(args: list[Any]) -> dict[str, object]:
    """Turns the operands of a call with `*` into its arguments, in place, and gives its keywords."""
    kwargs = args.pop() if len(args) == 2 else {}
    args[:] = iterator(args[0])
    return kwargs


def unpack(before: int, after: int | None, source: Any) -> Sequence[object]:
    """The values for this many targets, and for a starred one and those after it."""
    if after is None and type(source) is tuple and len(source) == before:
        return source
    if after is None and cursors.is_symbolic(source):
        cursor: Any = cursors.iterator(source)
        check(cursor.length == before, f"expected {before} values to unpack")
        return [cursor.at(index) for index in range(before)]
    items = list(islice(iterator(source), before + 1 if after is None else None))
    if len(items) < before + (after or 0):
        expected = before if after is None else f"at least {before + after}"
        raise ValueError(f"not enough values to unpack (expected {expected}, got {len(items)})")
    if after is not None:
        return [*items[:before], items[before : len(items) - after], *items[len(items) - after :]]
    if len(items) > before:
        raise ValueError(f"too many values to unpack (expected {before})")
    return items


def add_all(container: set[object], items: object) -> None:
    for item in iterator(items):
        add(container, item)
