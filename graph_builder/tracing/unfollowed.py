"""Watches the user's Python code when compiled code or the standard library calls it, and so the trace cannot follow.

A plain array that traced values were written to keeps its old ones in memory. Such code must not read them.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from inspect import getattr_static
from types import CodeType, FrameType
from typing import Any, TypeVar

import numpy as np

from graph_builder.tracing.skip_list import FOLLOWED_STANDARD, HEAP_TYPE, is_followed_module
from graph_builder.tracing.state import ACTIVE, active
from graph_builder.tracing.stubs import is_generated
from graph_builder.tracing.tracers import Traced
from graph_builder.tracing.unsupported import refuse

_T = TypeVar("_T")
_INERT = (int, float, complex, str, bytes, slice, type(None), np.ndarray, np.generic, np.dtype, Traced)


def may_run_users_code(items: Any) -> bool:
    """Whether a call with these arguments needs watching."""
    trace = ACTIVE.get()
    return trace is not None and trace.concrete.any_replaced and not _is_inert(items, 3)


def _is_inert(item: Any, levels: int) -> bool:
    if type(item) in (list, tuple):
        return levels > 0 and all(_is_inert(each, levels - 1) for each in item)
    return isinstance(item, _INERT) or (isinstance(item, type) and not item.__flags__ & HEAP_TYPE)


def call_watched(function: Callable[..., _T], *args: object) -> _T:
    return watched(partial(function, *args)) if may_run_users_code(args) else function(*args)


def watched(operation: Callable[[], _T]) -> _T:
    readers: list[CodeType] = []

    def on_call(frame: FrameType, event: str, argument: object) -> None:
        is_users = is_followed_module(frame.f_globals) and frame.f_globals.get("__name__") not in FOLLOWED_STANDARD
        if is_users and not readers and not is_generated(frame.f_code) and _sees_old_values(frame):
            readers.append(frame.f_code)

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        result = operation()
    finally:
        sys.settrace(before)
    for code in readers:
        refuse(
            f"{code.co_name} ({code.co_filename}:{code.co_firstlineno}) is called by code that gb.trace cannot follow, "
            "so it would see the old values of an array that traced ones were written to. Call it directly."
        )
    return result


def _sees_old_values(frame: FrameType) -> bool:
    """Searches the frame's variables, the globals and attributes that its code names, and containers."""
    names, seen = frame.f_code.co_names, {}
    pending: list[Any] = [*frame.f_locals.values(), *map(frame.f_globals.get, names)]
    while pending:
        if id(item := pending.pop()) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, np.ndarray) and active().concrete.is_replaced(item):
            return True
        if isinstance(item, (dict, list, tuple, deque)):
            pending += dict.values(item) if isinstance(item, dict) else item
        elif not isinstance(item, _INERT):
            pending += _attributes(item, names)
    return False


def _attributes(item: object, names: tuple[str, ...]) -> Iterator[object]:
    for name in (*names, "__dict__") if {"getattr", "vars"}.intersection(names) else names:
        found = getattr_static(item, name, None)
        is_slot = type(found).__name__ in ("member_descriptor", "getset_descriptor")
        yield getattr(item, name, None) if is_slot else found


class WatchedIterator:
    """One that may run the user's code, such as a generator that was made before the trace."""

    def __init__(self, iterator: Iterator[object]) -> None:
        self._iterator = iterator

    def __iter__(self) -> "WatchedIterator":
        return self

    def __next__(self) -> object:
        return call_watched(next, self._iterator)
