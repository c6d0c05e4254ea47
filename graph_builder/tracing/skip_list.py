"""The Python code that a trace does not follow: this package, a few libraries, and most of the standard one."""

import sys
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_ITERABLE_COROUTINE, CO_OPTIMIZED
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeGuard

from graph_builder.tracing.stubs import followed

# These call the user's functions, or iterate over its objects.
FOLLOWED_STANDARD = frozenset(["copy", "contextlib", "functools"])
_SKIPPED = (sys.stdlib_module_names - FOLLOWED_STANDARD) | {"bytecode", "graph_builder", "numpy", "onnx", "torch"}
HEAP_TYPE = 1 << 9  # the flag of a class that was made at run time, as those written in Python are
_ASYNCHRONOUS = CO_COROUTINE | CO_ITERABLE_COROUTINE | CO_ASYNC_GENERATOR
_STANDARD_FOLDER = sys.modules["os"].__file__.removesuffix("os.py")  # type: ignore[union-attr]


def package_of(item: object) -> str:
    if isinstance(item, FunctionType) and item.__code__.co_filename.startswith("<doctest"):
        return ""  # an example has the globals of the module that it documents
    module = item.__globals__.get("__name__") if isinstance(item, FunctionType) else getattr(item, "__module__", None)
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_ordinary(code: CodeType) -> bool:
    """Not so are coroutines, the bodies of classes, and the code that makes annotations and type parameters."""
    is_function = code.co_flags & (CO_OPTIMIZED | _ASYNCHRONOUS) == CO_OPTIMIZED
    return is_function and not code.co_name.startswith(("__annotate__", "<generic"))


def is_followed(item: object) -> TypeGuard[FunctionType]:
    if type(item) is not FunctionType or not is_ordinary(item.__code__):
        return False
    return is_followed_module(item.__globals__) or item.__code__.co_filename.startswith("<doctest")


def is_followed_module(names: dict[str, Any]) -> bool:
    """By its globals."""
    package = str(names.get("__name__")).partition(".")[0]
    if package in _SKIPPED and package in sys.stdlib_module_names:  # a user's module may have such a name
        return not names.get("__file__", _STANDARD_FOLDER).startswith(_STANDARD_FOLDER)
    return package not in _SKIPPED


def own_method(item: object, name: str) -> MethodType | None:
    """A special method of an object, bound and hooked, if it is Python code that is followed."""
    method = getattr(type(item), name, None) if type(item).__flags__ & HEAP_TYPE else None
    return MethodType(followed(method), item) if is_followed(method) and not isinstance(item, type) else None
