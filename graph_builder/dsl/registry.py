"""The functions that a `Var` has, by NumPy's name, such as "sum", "add.reduce" or "linalg.solve".

They are written in the `numpy` layer, above this one, so its modules are found by name and loaded on first use.
Each function takes an anchor, which is any Var of the builder to write into, and then NumPy's own arguments.
"""

import difflib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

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
            import_module(module)
            if name in FUNCTIONS:
                break
    return FUNCTIONS.get(name)


def all_functions() -> dict[str, Callable[..., Any]]:
    find("")
    return FUNCTIONS


def public_name(name: str) -> str:
    """The ufuncs behind `np.strings` do not say that they belong there."""
    return f"strings.{name}" if not hasattr(np, name) and hasattr(np.strings, name) else name


def missing_function(name: str) -> UnsupportedError:
    """The error for a function that no module has. It offers the nearest that works."""
    name = public_name(name)
    family, _, last = name.rpartition(".")
    advice = INSTEAD.get(name) or INSTEAD.get(family) or INSTEAD.get(last)
    if advice is None:
        close = difflib.get_close_matches(name, [each for each in all_functions() if each[0] != "_"], n=1)
        advice = (
            "".join(f"The nearest that works is np.{each}. " for each in close) + "gb.op has all of ONNX's operators."
        )
    return UnsupportedError(f"numpy.{name} is not supported on a Var. {advice}")


def accepts(function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
    """Whether NumPy's arguments fit the signature of a function here."""
    try:
        inspect.signature(function).bind(None, *args, **kwargs)
    except TypeError:
        return False
    return True


def from_out_on_by_name(name: str, args: Sequence[object]) -> dict[str, object]:
    """The positional arguments from NumPy's `out` on. The functions here lack it, and take what follows by name."""
    try:
        names = list(inspect.signature(getattr(np, name)).parameters)
        start = names.index("out")
    except (AttributeError, TypeError, ValueError):
        return {}
    return dict(zip(names[start:], args[start:], strict=False)) if len(args) <= len(names) else {}


def refused_arguments(name: str, function: Callable[..., Any], keywords: Iterable[str]) -> UnsupportedError:
    """The error for a call whose arguments do not fit the function's signature."""
    parameters = inspect.signature(function).parameters
    unknown = [keyword for keyword in keywords if keyword not in parameters]
    what = f"the argument {unknown[0]!r}" if unknown else "these arguments"
    advice = " A Var never changes: use the result, or run the code under gb.trace." if "out" in unknown else ""
    return UnsupportedError(f"numpy.{name} is not supported on a Var with {what}.{advice}")


def _modules(family: str) -> Iterator[str]:
    yield from (f"{_PACKAGE}.{module}" for module in _MOST_USED)
    yield "graph_builder.scipy.special"
    from pkgutil import iter_modules

    found = [module.name for module in iter_modules(import_module(_PACKAGE).__path__)]
    yield from (f"{_PACKAGE}.{module}" for module in sorted(found, key=lambda module: not module.startswith(family)))
