"""A dict whose keys come in another order on each path. It can be read by key, but not gone over."""

from collections.abc import Sequence
from typing import Any

from graph_builder.tracing.regions import whole_of
from graph_builder.tracing.state import ACTIVE, active
from graph_builder.tracing.unsupported import refuse

_BY_KEY = frozenset("get pop setdefault update clear move_to_end __getitem__ __setitem__ __contains__".split())
_IGNORE_ORDER = (len, isinstance, type, id, bool, set, frozenset, print, getattr, setattr, hasattr)


def forget_order(item: object) -> None:
    active().unordered[id(item)] = item
    if (whole := whole_of(item)) is not None:
        forget_order(whole)


def is_unordered(item: object) -> bool:
    return (trace := ACTIVE.get()) is not None and id(item) in trace.unordered


def inherit_order(made: object, sources: Sequence[object]) -> object:
    """For a dict that takes its keys from others."""
    if any(map(is_unordered, sources)):
        forget_order(made)
    return made


def check_order(item: object) -> None:
    if is_unordered(item):
        refuse(
            f"the order of this {type(item).__name__}'s keys depends on a branch or a loop. Read it by key, or give it "
            "the same order on all paths."
        )


def check_call(function: Any, args: Sequence[object]) -> None:
    """For a function that is not followed."""
    if getattr(function, "__name__", None) not in _BY_KEY:
        check_order(getattr(function, "__self__", None))
    for item in () if any(function is each for each in _IGNORE_ORDER) else args:
        check_order(item)
