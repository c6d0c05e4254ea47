"""Calls into other libraries' compiled code, which cannot be traced. Our implementation runs instead, or they raise.

`dsl.numpy_dispatch.replaces` registers an implementation under the place where its function is found. Functions are
recognized by identity, since many compiled ones know neither their module nor their name.
"""

import inspect
import sys
from collections.abc import Callable
from functools import partial, reduce
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NoReturn

from graph_builder.dsl.numpy_dispatch import Replacement, find, function_names
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.errors import LimitError, OpsetError, UnsupportedError
from graph_builder.tracing.array_functions import copy_into, destination
from graph_builder.tracing.constant_values import constant_values
from graph_builder.tracing.handlers import assumptions_in_force
from graph_builder.tracing.proxies import is_traced, resolve, unwrapped, wrapped
from graph_builder.tracing.random_numbers import is_seeded, is_source
from graph_builder.tracing.state import active
from graph_builder.tracing.stubs import followed
from graph_builder.tracing.tracers import Traced
from graph_builder.tracing.unsupported import record, refuse
from graph_builder.tree import leaves, map_leaves

_Function = Callable[..., Any]


class _Replaced:
    """The functions that have a replacement, among those of the modules that have been imported."""

    def __init__(self) -> None:
        self._found: dict[int, tuple[object, str]] = {}
        self._searched_at = 0, 0

    def name_of(self, function: object) -> str | None:
        if self._searched_at != (now := (len(sys.modules), len(function_names()))):
            self._searched_at = now
            places = [(_find_object(name), name) for name in function_names() if ":" in name]
            self._found = {id(each): (each, name) for each, name in places if each is not None}
        return self._found[id(function)][1] if id(function) in self._found else None


def _find_object(name: str) -> object:
    """None if its module has not been imported, or if this version of the library lacks it."""
    module, _, path = name.partition(":")
    first, *rest = path.split(".")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(first)  # a module's `__getattr__` may import or warn
    found = reduce(lambda owner, attribute: getattr(owner, attribute, None), rest, found)
    return getattr(found, "__func__", found)


_REPLACED = _Replaced()


def _bound_to(function: Any) -> object:
    """The object that a compiled method belongs to, or None."""
    owner = function.__self__ if isinstance(function, BuiltinFunctionType) else None
    return owner if owner is not None and hasattr(type(owner), function.__name__) else None


def replaced_name(function: Any) -> tuple[str, tuple[object, ...]] | None:
    """The name of a function's replacement, and the arguments that the function is bound to."""
    if name := _REPLACED.name_of(function):
        return name, ()
    if (owner := _bound_to(function)) is not None:
        name = _REPLACED.name_of(getattr(type(owner), function.__name__, None))
    return (name, (owner,)) if name else None


def call_replacement(
    function: _Function,
    name: str,
    bound: tuple[object, ...],
    fallback: Callable[[_Function], _Function],
    /,
    *args: object,
    **kwargs: object,
) -> object:
    """`fallback` gives what to call where the replacement does not apply."""
    if any(map(_holds_traced, leaves((bound, args, kwargs)))):
        replacement = find(name)
        assert isinstance(replacement, Replacement)
        try:
            result = _run(replacement, name, (*bound, *args), kwargs)
        except (UnsupportedError, OpsetError, LimitError) as error:
            record(error)
            raise
        if result is not NotImplemented:
            return result
    return fallback(function)(*args, **kwargs)


def _holds_traced(item: object) -> bool:
    """An object counts for its attributes, as the `self` of a method does."""
    attributes = getattr(item, "__dict__", {}) if not callable(item) or not hasattr(item, "__name__") else {}
    return is_traced(item) or (not isinstance(item, ModuleType) and is_traced(list(attributes.values())))


def _run(replacement: Replacement, name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    function: Any = replacement.function
    like = () if replacement.is_traced else (active().any_var(),)
    try:
        given = inspect.signature(function).bind(*like, *args, **kwargs).arguments
    except TypeError as error:
        refuse(f"{name.replace(':', '.')} is not supported on traced arrays with these arguments: {error}.")
    if replacement.is_traced:
        return followed(function)(*args, **kwargs)
    with assumptions_in_force(), emitter_of(active().any_var()).atomic():
        result = function(*like, *unwrapped(args), **unwrapped(kwargs))
        if not replacement.writes or result is NotImplemented:
            return map_leaves(wrapped, result)
        for parameter, new in zip(replacement.writes, result if replacement.writes[1:] else [result], strict=True):
            copy_into(destination(given[parameter]), new)
    return None


def guarded(function: _Function) -> _Function:
    """A callable that is not followed. If it is a library's compiled code, it must see no tracer and no stale array."""
    return partial(_call_compiled, function) if _is_foreign(function) else function


def _is_foreign(function: Any) -> bool:
    if isinstance(function, type):  # what counts is the class that makes the instance
        base = next(each for each in function.__mro__ if {"__init__", "__new__"} & vars(each).keys())
        maker = base.__init__ if "__init__" in vars(base) else base.__new__  # type: ignore[misc]
        return not isinstance(maker, FunctionType) and _is_library(base.__module__)
    if type(function).__name__ == "fortran" or type(function).__module__ == "ctypes":
        return True
    return not isinstance(type(function).__call__, FunctionType) and _is_library(_module_of(function))


def _module_of(function: Any) -> str:
    owner = getattr(function, "__objclass__", None) or _bound_to(function)
    if owner is not None:  # a subclass may inherit the method from the standard library
        bases = (owner if isinstance(owner, type) else type(owner)).__mro__
        return next((base for base in bases if function.__name__ in vars(base)), type).__module__
    is_function = hasattr(function, "__name__") and isinstance(getattr(function, "__module__", None), str)
    return str((function if is_function else type(function)).__module__)


def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    return package not in sys.stdlib_module_names and package not in ("graph_builder", "numpy")


def refuse_compiled(name: str) -> NoReturn:
    refuse(
        f"{name} is compiled code, which gb.trace cannot follow, and it is given values that are known only when the "
        "model runs. Write that step with NumPy's functions, or with gb.op."
    )


def _call_compiled(function: _Function, /, *args: object, **kwargs: object) -> object:
    def concrete(item: object) -> object:
        if is_source(item) and not is_seeded(item):
            refuse(f"{_label(function)} is compiled code, and would draw its random numbers once. Seed the generator.")
        if not is_traced(item):
            return item
        content = unwrapped(resolve(item))
        if not isinstance(content, Var) or (values := constant_values(content)) is None:
            refuse_compiled(_label(function))
        copies.append((item, values := values.copy(), values.tobytes()))
        is_array = not isinstance(item, Traced) or item.python_type.__name__ == "ndarray"
        return values if is_array else item.python_type(values)  # type: ignore[attr-defined]

    copies: list[tuple[object, Any, bytes]] = []
    args, kwargs = map_leaves(concrete, (args, kwargs))
    result = function(*args, **kwargs)
    for item, values, before in copies:
        if values.tobytes() != before:
            copy_into(destination(item), values)
    return result


def _label(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    name = function.__name__ if isinstance(function, BuiltinFunctionType) and _bound_to(function) is None else name
    module = function.__module__ if isinstance(function, type) else _module_of(function)
    return str(name) if module == "builtins" else f"{module}.{name}"
