"""Refuses the functions of `scipy.stats` that would silently compute something else for our arrays.

A decorator gives them their `axis` and their handling of NaN. It steps aside for lazy arrays, and these functions then
work along the last axis, whichever was asked for. SciPy has no way for an array to decline, so a guard goes between
the decorator and the function. For all other arrays it changes nothing.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType

from graph_builder.errors import UnsupportedError

_NEED_THEIR_DECORATOR = ("f_oneway", "friedmanchisquare", "kruskal", "mode")


def guard_scipy(is_lazy: Callable[[object], bool]) -> None:
    """`is_lazy` recognizes the arrays to refuse. This does nothing unless the user has imported `scipy.stats`."""
    stats = sys.modules.get("scipy.stats")
    if stats is not None and all(hasattr(stats, name) for name in _NEED_THEIR_DECORATOR):
        _install(stats, is_lazy)


@functools.cache
def _install(stats: ModuleType, is_lazy: Callable[[object], bool]) -> None:
    for name in _NEED_THEIR_DECORATOR:
        decorated = getattr(stats, name)
        inner = inspect.unwrap(decorated)
        for cell in decorated.__closure__ or ():
            if cell.cell_contents is inner:
                cell.cell_contents = _guarded(inner, is_lazy)


def _guarded(function: Callable[..., object], is_lazy: Callable[[object], bool]) -> Callable[..., object]:
    @functools.wraps(function)
    def guard(*args: object, **kwargs: object) -> object:
        if any(map(is_lazy, (*args, *kwargs.values()))):
            raise UnsupportedError(
                f"scipy.stats.{function.__name__} does not take a Var: it would ignore `axis` and NaN. "
                "Write the statistic with NumPy's functions."
            )
        return function(*args, **kwargs)

    return guard
