"""The functions that a `Var` has, by NumPy's name, such as "sum", "add.reduce" or "linalg.solve".

They are written in the `numpy` layer, above this one, so its modules are found by name and loaded on first use.
Each function takes an anchor, which is any Var of the builder to write into, and then NumPy's own arguments.
"""

import difflib
import inspect
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import Any, TypeVar

from graph_builder.errors import UnsupportedError

_F = TypeVar("_F", bound=Callable[..., Any])
_PACKAGE = "graph_builder.numpy"
_MOST_USED = ("ufuncs", "arranging", "indexing", "reducing", "elementwise", "joining", "creating", "statistics")

FUNCTIONS: dict[str, Callable[..., Any]] = {}  # of the modules that are loaded
INSTEAD: dict[str, str] = {}  # for functions that a Var lacks, a sentence that says what to use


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


def missing_function(name: str) -> UnsupportedError:
    """The error for a function that no module has. It offers the nearest that works."""
    advice = INSTEAD.get(name) or INSTEAD.get(name.partition(".")[0]) or INSTEAD.get(name.rpartition(".")[2])
    if advice is None:
        close = difflib.get_close_matches(name, all_functions(), n=1)
        advice = (
            "".join(f"The nearest that works is np.{each}. " for each in close) + "gb.op has all of ONNX's operators."
        )
    return UnsupportedError(f"numpy.{name} is not supported on a Var. {advice}")


def refused_arguments(name: str, function: Callable[..., Any], keywords: Iterable[str]) -> UnsupportedError:
    """The error for a call whose arguments do not fit the function's signature."""
    parameters = inspect.signature(function).parameters
    unknown = [keyword for keyword in keywords if keyword not in parameters]
    what = f"the argument {unknown[0]!r}" if unknown else "these arguments"
    advice = " A Var never changes: use the result, or run the code under gb.trace." if "out" in unknown else ""
    return UnsupportedError(f"numpy.{name} is not supported on a Var with {what}.{advice}")


def _modules(family: str) -> Iterator[str]:
    yield from _MOST_USED
    from pkgutil import iter_modules

    found = [module.name for module in iter_modules(import_module(_PACKAGE).__path__) if module.name != "tracing"]
    yield from sorted(found, key=lambda module: not module.startswith(family))
