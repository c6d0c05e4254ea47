"""The hook for calls in traced code, which replaces each callee with its traced version."""

import functools
import itertools
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from graph_builder.dims.dim_in_context import SymbolicShape
from graph_builder.dsl.array_operators import BINARY
from graph_builder.dsl.numpy_dispatch import find, missing_function
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.tracing import containers, numpy_calls, polyfills, queries  # noqa: F401  # it registers its handlers
from graph_builder.tracing.array_functions import compute, is_callback, promote_weak
from graph_builder.tracing.arrays import Array
from graph_builder.tracing.builtin_overrides import OVERRIDES, call_formatter, call_logger
from graph_builder.tracing.control_flow import created, depth
from graph_builder.tracing.control_flow.choices import narrowest_float
from graph_builder.tracing.control_flow.combinators import COMBINATORS
from graph_builder.tracing.control_flow.lists import LIST_BUILTINS, ListProxy, call_builtin, extend
from graph_builder.tracing.cursors import CURSORS, is_symbolic
from graph_builder.tracing.foreign_calls import call_replacement, guarded, refuse_compiled, replaced_name
from graph_builder.tracing.gufuncs import call_vectorized
from graph_builder.tracing.handlers import OTHERS, handles, name_of
from graph_builder.tracing.interception import INTERCEPTOR
from graph_builder.tracing.mutation import ufunc_at
from graph_builder.tracing.numba_calls import numba_function
from graph_builder.tracing.operator_hooks import MIRRORED, iterable, operate
from graph_builder.tracing.proxies import is_traced, on_vars, resolve, unwrapped, wrapped
from graph_builder.tracing.random_numbers import random_function
from graph_builder.tracing.regions import before_write
from graph_builder.tracing.skip_list import is_followed, own_method, package_of
from graph_builder.tracing.state import ACTIVE, active
from graph_builder.tracing.stubs import followed, is_stub
from graph_builder.tracing.tracers import Number, Traced
from graph_builder.tracing.unsupported import record
from graph_builder.tree import children, leaves, map_leaves

ORIGINALS: WeakKeyDictionary[Any, Callable[..., Any]] = WeakKeyDictionary()  # of what `gb.trace` returned

_HIGHER_ORDER = frozenset([map, filter, functools.reduce, itertools.starmap, itertools.accumulate, sorted, min, max])
_LASTING = (FunctionType, BuiltinFunctionType, type, np.ufunc, type(np.sum))  # the targets of these are cached
_CONTAINERS = frozenset([list, tuple, SymbolicShape, str, set, frozenset, dict, defaultdict])
_LOGGING = frozenset("debug info warning error exception critical log".split())
_BY_METHOD = {len: "__len__", abs: "__abs__", float: "__float__", int: "__int__", iter: "__iter__", next: "__next__"}
_OPERATOR_NAMES = {
    getattr(operator, f"__{name}__"): name for name in (*BINARY, *MIRRORED, "getitem") if name != "divmod"
}
# NumPy writes these in terms of indexing and `transpose`, so following its own code gives the very views that it gives.
_BY_SOURCE = """flip fliplr flipud rot90 moveaxis rollaxis expand_dims atleast_1d atleast_2d atleast_3d unstack
    matrix_transpose linalg.matrix_transpose linalg.diagonal fill_diagonal isscalar require""".split()


def callee(function: Any) -> Any:
    """What to call in place of a function. Anything else stays as it is."""
    if (trace := ACTIVE.get()) is None or not callable(function):
        return function
    if (known := trace.callees.get(id(function))) is not None:
        return known[1]
    kind = type(function)
    if kind is MethodType and is_followed(function.__func__):
        return MethodType(callee(function.__func__), function.__self__)
    if kind is MethodType and type(function.__self__) is Array:
        return function
    if kind is FunctionType and is_stub(function.__code__):
        return function
    if kind is BuiltinFunctionType and type(function.__self__) in _CONTAINERS:
        return _container_method(function)
    intercept = INTERCEPTOR.get()
    target = (intercept and intercept(function)) or target_for(function)
    is_unbound = isinstance(getattr(function, "__self__", sys), ModuleType) or function is object.__new__
    if kind in _LASTING and is_unbound:
        trace.callees[id(function)] = function, target
    return target


def target_for(function: Any) -> Any:
    """What `callee` gives for a function that is not intercepted."""
    if replaced := replaced_name(function):
        return partial(call_replacement, function, *replaced, _traced)
    return _traced(function)


def _traced(function: Any) -> Any:
    """The traced version of a function that has no replacement."""
    if found := random_function(function):
        return found
    if isinstance(function, FunctionType):
        return _python_function(function)
    owner = getattr(function, "__self__", None)
    is_of_container = type(owner) in _CONTAINERS or isinstance(owner, str)
    if is_of_container and (found := _container_method(function)) is not function:
        return found
    if isinstance(function, MethodType):
        inner = function.__func__ if isinstance(function.__self__, Traced) else callee(function.__func__)
        return function if inner is function.__func__ else MethodType(inner, function.__self__)
    if type(function) is partial:
        return lambda *args, **kwargs: callee(function.func)(
            *map(resolve, function.args), *args, **function.keywords | kwargs
        )
    if isinstance(function, (BuiltinFunctionType, type)) and (found := _builtin(function)):
        return found
    if found := numba_function(function) or _of_numpy(function):
        return found
    if isinstance(function, type):
        is_plain = type(function).__call__ is type.__call__ and any(
            is_followed(getattr(function, each)) for each in ("__new__", "__init__")
        )
        return partial(_construct, function) if is_plain else guarded(function)
    if hasattr(function, "cache_info") and hasattr(function, "__wrapped__"):
        return partial(_call_cached, function)
    if package_of(type(function)) == "graph_builder" and not type(function).__module__.startswith(__package__):
        return partial(_call_with_vars, function)
    if own_method(function, "__call__"):  # which may have a replacement
        return MethodType(callee(type(function).__call__), function)
    return guarded(function)


def _container_method(function: Any) -> Any:
    owner, name = function.__self__, function.__name__
    if type(owner) in (set, frozenset, dict, defaultdict):
        return partial(containers.call_method, owner, name)
    if isinstance(owner, str):
        return partial(call_formatter, function) if name in ("format", "format_map", "join") else function
    if name in ("index", "count"):
        return partial(_search, function)
    return partial(_extend, owner) if type(owner) is list and name == "extend" else function


def _call_cached(function: Any, /, *args: object, **kwargs: object) -> object:
    if is_traced((args, [*kwargs.values()])):
        return callee(function.__wrapped__)(*args, **kwargs)
    result = function(*args, **kwargs)
    for item in (result, *leaves(result)) if depth() else ():  # the cache keeps it beyond the branch that made it
        active().births.pop(id(item), None)
    return result


def _search(method: Any, /, *args: object) -> object:
    if len(args) == 1 and is_traced((method.__self__, args)):
        return followed(getattr(polyfills, method.__name__))(method.__self__, *args)
    return method(*args)


def _python_function(function: FunctionType) -> Callable[..., object]:
    if function in ORIGINALS:
        original: Callable[..., object] = callee(ORIGINALS[function])
        return original
    package = package_of(function)
    if function in COMBINATORS:
        return partial(COMBINATORS[function], callee)
    if package == "graph_builder":
        is_tracers = function.__globals__["__package__"].startswith(__package__)
        return function if is_tracers else partial(_call_with_vars, function)
    if package == "logging" and function.__name__ in _LOGGING:
        return partial(_log, function)
    if package == "numpy":
        is_public = getattr(sys.modules.get(function.__module__), function.__name__, None) is function
        is_method = "." in function.__qualname__ and not is_public
        return _numpy_method(function) if is_method else partial(_call_numpy, function)
    return followed(function) if is_followed(function) else function


def _log(function: Callable[..., None], /, *args: object, **kwargs: object) -> None:
    if not depth():  # under a traced condition, whether there is cause for it is not known
        call_logger(function, *args, **kwargs)


def _numpy_method(function: FunctionType) -> Callable[..., object]:
    """Of one of NumPy's classes, such as a polynomial."""
    return lambda *args, **kwargs: (followed(function) if is_traced(args) else function)(*args, **kwargs)


def _builtin(function: Callable[..., object]) -> Callable[..., object] | None:
    if type(function) is not BuiltinFunctionType and type(function) is not type:
        return None
    if function in LIST_BUILTINS:
        return partial(_call_on_list, function)
    return _plain_builtin(function)


def _extend(container: list[object], items: Any) -> None:
    before_write(container)
    return extend(container, items) if isinstance(items, ListProxy) else container.extend(items)


def _call_on_list(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    plain = _plain_builtin(function) or function
    if args and not kwargs and isinstance(items := resolve(args[0]), ListProxy):
        return call_builtin(function, plain, items, *args[1:])
    return plain(*args, **kwargs)


def _plain_builtin(function: Callable[..., object]) -> Callable[..., object] | None:
    if function in polyfills.OPERATORS:
        return followed(polyfills.OPERATORS[function])
    if function in _OPERATOR_NAMES:
        return lambda *operands: operate(_OPERATOR_NAMES[function], tuple(map(resolve, operands)))
    if function in _HIGHER_ORDER or function is iter or function in _BY_METHOD:
        return partial(_call_builtin, function)
    return CURSORS.get(function) or OVERRIDES.get(function)


def _call_builtin(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    if function in _BY_METHOD and len(args) == 1 and (method := own_method(args[0], _BY_METHOD[function])):
        return method()
    if function is map and any(map(is_symbolic, args[1:])):
        return followed(polyfills.mapped)(*args)
    if function is filter:
        return followed(polyfills.filtered)(*args)
    if function in _HIGHER_ORDER:
        args, kwargs = tuple(map(_callback, args)), {key: _callback(item) for key, item in kwargs.items()}
    elif function is iter:
        args = tuple(map(iterable, args))
    override: Callable[..., object] = OVERRIDES.get(function, function)
    return override(*args, **kwargs)


def _callback(item: object) -> object:
    """Wraps a callback, so that it is traced when code that is not followed calls it."""
    return (lambda *args, **kwargs: callee(item)(*map(resolve, args), **kwargs)) if callable(item) else item


def _of_numpy(function: Any) -> Callable[..., object] | None:
    owner = getattr(function, "__self__", None) if not isinstance(function, type) else None
    if isinstance(owner, (np.ndarray, np.generic)):
        return partial(numpy_calls.call_method, owner, function.__name__)
    if isinstance(function, MethodDescriptorType) and function.__objclass__ is np.ndarray:
        return lambda owner, *args, **kwargs: numpy_calls.call_method(owner, function.__name__, *args, **kwargs)
    if function is np.poly1d:
        return numpy_calls.polynomial
    if isinstance(function, np.vectorize):
        return partial(call_vectorized, function, callee(function.pyfunc))
    if isinstance(function, type):
        return partial(_call_numpy, function) if numpy_calls.takes_traced(function) else None
    is_numpys = isinstance(function, np.ufunc) or isinstance(owner, np.ufunc) or package_of(function) == "numpy"
    if is_numpys and not hasattr(function, "__name__"):  # an object that can be called
        return MethodType(callee(type(function).__call__), function)
    return partial(_call_numpy, function) if is_numpys else None


def _call_numpy(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    if function in (np.apply_along_axis, np.apply_over_axes, np.fromfunction, np.piecewise):
        args, kwargs = map_leaves(lambda item: _callback(item) if is_callback(item) else item, (args, kwargs))
    if function is np.apply_along_axis and args:
        args = (partial(followed(_giving_an_array), args[0]), *args[1:])
    return numpy_calls.call_function(function, *args, **kwargs)


def _giving_an_array(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    """The function may return an array on one path and a tuple on another.

    NumPy casts all results to the dtype of the first. Where paths give floats of several widths, it is the narrowest.
    """
    result = np.asanyarray(function(*args, **kwargs))
    dtype = narrowest_float(result)
    return result if dtype is None else result.astype(dtype)


def is_constructor(target: object) -> bool:
    """Whether `callee` gave it for a class whose `__init__` is followed."""
    return type(target) is partial and target.func is _construct and is_followed(target.args[0].__init__)


def _construct(kind: type[object], /, *args: object, **kwargs: object) -> object:
    made = callee(kind.__new__)(kind, *args, **kwargs)
    if depth() and not is_followed(kind.__new__):
        created(made)
    if isinstance(made, kind) and type(made).__init__ is not object.__init__:
        callee(type(made).__init__)(made, *args, **kwargs)
    return made


def _call_with_vars(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    """This package's own functions take Vars, and call back with Vars."""

    def argument(item: object) -> object:
        is_body = isinstance(item, (FunctionType, MethodType, partial, np.ufunc)) or own_method(item, "__call__")
        return on_vars(item, callee(item)) if is_body and callable(item) and children(item) is None else item

    if any(isinstance(item, Number) and item.python_type is float for item in args):
        floats = [item for item in args if isinstance(item, Array) and item.dtype.kind == "f"][:1]
        args = tuple(
            promote_weak([*floats, item])[-1] if isinstance(item, Number) and item.python_type is float else item
            for item in args
        )
    args, kwargs = unwrapped((args, kwargs))
    args, kwargs = tuple(map(argument, args)), {key: argument(item) for key, item in kwargs.items()}
    try:
        result = function(*args, **kwargs)
    except UnsupportedError as error:
        raise record(error) from error.__cause__
    active().escaped += [leaf.value for leaf in leaves((args, kwargs, result)) if isinstance(leaf, Var)]
    return map_leaves(wrapped, result)


@handles(OTHERS)
def _call_without_a_handler(function: Any, args: Sequence[object], kwargs: dict[str, object]) -> object:
    name, source = name_of(function), getattr(function, "__wrapped__", function)
    if name.endswith(".at"):
        ufunc_at(function.__self__, *args, **kwargs)
        return None
    if name not in _BY_SOURCE and find(name):
        return compute(function, args, kwargs)
    if isinstance(function, np.ufunc) and not hasattr(np, name) and not hasattr(np.strings, name):
        refuse_compiled(f"the ufunc {name}")
    if not isinstance(source, FunctionType) or name.startswith(("ma.", "testing.", "random.")):
        raise missing_function(name)
    try:
        return followed(source)(*args, **kwargs)
    except UnsupportedError:
        if name in _BY_SOURCE or "._" in f".{name}":
            raise
        raise missing_function(name) from None
