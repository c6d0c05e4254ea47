"""The Python code that a trace does not instrument: this package, a few libraries, and most of the standard one."""

import sys
from types import FunctionType, MethodType
from typing import TypeGuard

from graph_builder.tracing.instrumentation import Instrumenter

# These call the user's functions, or iterate over its objects.
_INSTRUMENTED_STANDARD = frozenset(["copy", "contextlib", "functools"])
_SKIPPED = (sys.stdlib_module_names - _INSTRUMENTED_STANDARD) | {"graph_builder", "numpy", "onnx", "torch"}
_STANDARD_FOLDER = sys.modules["os"].__file__.removesuffix("os.py")  # type: ignore[union-attr]

INSTRUMENTER = Instrumenter()  # `entry` connects it to the hooks, which themselves need it


def package_of(item: object) -> str:
    if isinstance(item, FunctionType) and item.__code__.co_filename.startswith("<doctest"):
        return ""  # an example has the globals of the module that it documents
    module = item.__globals__.get("__name__") if isinstance(item, FunctionType) else getattr(item, "__module__", None)
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_instrumented(item: object) -> TypeGuard[FunctionType]:
    if not isinstance(item, FunctionType):
        return False
    package = package_of(item)
    if package in _SKIPPED and package in sys.stdlib_module_names:  # a user's module may have such a name
        return not item.__globals__.get("__file__", _STANDARD_FOLDER).startswith(_STANDARD_FOLDER)
    return package not in _SKIPPED


def own_method(item: object, name: str) -> MethodType | None:
    """A special method of an object, bound and hooked, if it is Python code that is followed."""
    method = getattr(type(item), name, None)
    return (
        MethodType(INSTRUMENTER.copy(method), item) if is_instrumented(method) and not isinstance(item, type) else None
    )
