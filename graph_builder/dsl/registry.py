"""The functions that a `Var` has, by NumPy's name, such as "sum", "add.reduce" or "linalg.solve".

They are written in the `numpy` layer, above this one, so its modules are found by name and loaded on first use.
Each function takes an anchor, which is any Var of the builder to write into, and then NumPy's own arguments.
"""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])
_PACKAGE = "graph_builder.numpy"
_MOST_USED = ("ufuncs", "arranging", "indexing", "reducing", "joining", "creating")

FUNCTIONS: dict[str, Callable[..., Any]] = {}  # of the modules that are loaded


def implements(*names: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def find(name: str) -> Callable[..., Any] | None:
    """The function of this name. Modules are loaded, the likeliest first, until one has it."""
    if name not in FUNCTIONS:
        for module in _modules(name.partition(".")[0]):
            import_module(f"{_PACKAGE}.{module}")
            if name in FUNCTIONS:
                break
    return FUNCTIONS.get(name)


def all_functions() -> dict[str, Callable[..., Any]]:
    find("")
    return FUNCTIONS


def _modules(family: str) -> Iterator[str]:
    yield from _MOST_USED
    from pkgutil import iter_modules

    found = [module.name for module in iter_modules(import_module(_PACKAGE).__path__) if module.name != "tracing"]
    yield from sorted(found, key=lambda module: not module.startswith(family))
