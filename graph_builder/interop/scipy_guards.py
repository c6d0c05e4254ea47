"""Intercepts the functions of `scipy.stats` that would silently compute something else for our arrays.

A decorator gives them their `axis` and their handling of NaN. It steps aside for lazy arrays, and these functions then
ignore `axis`, or skip NaN. SciPy has no way for an array to decline, so a guard goes between the decorator and the
function.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType

_Function = Callable[..., object]
_NEED_THEIR_DECORATOR = "circvar f_oneway friedmanchisquare kruskal mode moment tmax tmin tsem tstd tvar".split()


def guard_scipy(guarded: Callable[[_Function, _Function], _Function]) -> None:
    """`guarded(public, inner)` makes the guard. This does nothing unless the user has imported `scipy.stats`."""
    stats = sys.modules.get("scipy.stats")
    if stats is not None and all(hasattr(stats, name) for name in _NEED_THEIR_DECORATOR):
        _install(stats, guarded)


@functools.cache
def _install(stats: ModuleType, guarded: Callable[[_Function, _Function], _Function]) -> None:
    for name in _NEED_THEIR_DECORATOR:
        public = getattr(stats, name)
        inner = inspect.unwrap(public)
        decorator = inspect.unwrap(public, stop=lambda each, inner=inner: each.__wrapped__ is inner)  # type: ignore[misc]
        for cell in decorator.__closure__ or ():
            if cell.cell_contents is inner:
                cell.cell_contents = guarded(public, inner)
