"""`x.__array_namespace__()`. NumPy 2 follows the Array API standard, so the namespace has its functions, traced.

There is a namespace for each builder, since `xp.zeros` and `xp.asarray` have no Var to tell them where to write.
"""

import sys
from collections.abc import Callable, Mapping
from functools import partial, wraps
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np

from graph_builder.dsl.numpy_dispatch import function_names, implements
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import SignatureError, UnsupportedError, some_of
from graph_builder.interop.scipy_guards import guard_scipy
from graph_builder.numpy.common.static_types import AnyDType
from graph_builder.scipy import special
from graph_builder.tracing import entry
from graph_builder.tracing.array_functions import call, promote_weak
from graph_builder.tracing.call_hooks import ORIGINALS
from graph_builder.tracing.handlers import name_of, perform
from graph_builder.tracing.proxies import is_temporary, resolve, unwrapped, wrapped
from graph_builder.tracing.state import ACTIVE, writing_to
from graph_builder.types import DType

_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_AS_IN_NUMPY = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128
    e inf nan newaxis pi isdtype""".split()
_UFUNC_METHODS = ("accumulate", "at", "outer", "reduce", "reduceat")
_NAMESPACES: WeakKeyDictionary[Emitter, ModuleType] = WeakKeyDictionary()

_Functions = Mapping[str, Callable[..., object]]


@implements("__array_namespace__")
def namespace_of(like: Var, api_version: str | None) -> ModuleType:
    if api_version not in (None, *_VERSIONS):
        raise SignatureError(f"the version of the Array API is one of {some_of(_VERSIONS)}, not {api_version!r}.")
    guard_scipy(_guarded)
    emitter = emitter_of(like)
    if emitter not in _NAMESPACES:
        _NAMESPACES[emitter] = _main_namespace(emitter)
    return _NAMESPACES[emitter]


def _guarded(public: Callable[..., object], inner: Callable[..., object]) -> Callable[..., object]:
    """Starts the call again under `gb.trace`, where libraries take the arrays for NumPy's. Others pass through."""

    @wraps(inner)
    def guard(*args: object, **kwargs: object) -> object:
        is_lazy = any(isinstance(each, Var) for each in (*args, *kwargs.values()))
        return (entry.trace(public) if is_lazy else inner)(*args, **kwargs)

    ORIGINALS[guard] = inner
    return guard


def _main_namespace(emitter: Emitter) -> ModuleType:
    namespace = _Namespace(emitter, "", {**_traced_functions(np), **_OWN}, np)
    vars(namespace).update(
        {name: getattr(np, name) for name in _AS_IN_NUMPY},
        linalg=_Namespace(emitter, "linalg", _traced_functions(np.linalg), np.linalg),
        fft=_Namespace(emitter, "fft", _traced_functions(np.fft), np.fft),
        special=_Namespace(emitter, "special", {name: partial(_special, name) for name in special.NAMES}),
        Device=str,
        __array_namespace_info__=lambda: np.__array_namespace_info__(),  # looked up on use, since NumPy 2.0 lacks it
        __array_api_version__=_VERSIONS[-1],
        __version__=sys.modules["graph_builder"].__version__,
    )
    namespace.linalg.LinAlgError = np.linalg.LinAlgError
    return namespace


def _traced_functions(module: ModuleType) -> _Functions:
    """Those of a module's functions that Vars have."""
    known, members = function_names(), {name: vars(module).get(name) for name in module.__all__}
    return {
        name: partial(_perform, member)
        for name, member in members.items()
        if callable(member) and hasattr(member, "__name__") and name_of(member) in known
    }


class _Namespace(ModuleType):
    """Libraries keep namespaces in their caches, so one does not keep its builder alive."""

    def __init__(self, emitter: Emitter, name: str, functions: _Functions, fallback: ModuleType | None = None) -> None:
        super().__init__(f"graph_builder.array_api.{name}".rstrip("."))
        self._emitter, self._fallback = ref(emitter), fallback
        vars(self).update({name: self._bound(name, function) for name, function in functions.items()})

    def __getattr__(self, name: str) -> Any:
        """Under `gb.trace` the rest of NumPy works too."""
        if ACTIVE.get() is None or name.startswith("_") or not hasattr(self._fallback, name):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(self._fallback, name)

    def _bound(self, name: str, target: Callable[..., object]) -> Callable[..., object]:
        def function(*args: object, device: object = None, **kwargs: object) -> object:
            if device not in (None, "cpu"):
                raise UnsupportedError(f"the only device of a Var is 'cpu', not {device!r}.")
            with writing_to(self._emitter):
                return target(*map(resolve, args), **kwargs)

        function.__name__ = function.__qualname__ = name
        if isinstance(ufunc := getattr(self._fallback, name, None), np.ufunc):
            vars(function).update({method: getattr(ufunc, method) for method in _UFUNC_METHODS})
        return function


def _perform(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    return perform(function, args, kwargs)


def _special(name: str, *operands: object) -> object:
    return wrapped(call(name, unwrapped(promote_weak(operands))))


def _asarray(obj: object, dtype: AnyDType = None, *, copy: bool | None = None) -> object:
    if copy is False and dtype is not None and getattr(obj, "dtype", None) != dtype:
        raise SignatureError("another dtype needs a copy, which copy=False forbids.")
    array = perform(np.asarray, (obj, dtype), {"copy": copy})
    if copy is False and is_temporary(array):
        array.is_writeable = False
    return array


def _from_dlpack(x: Any, *, copy: bool | None = None) -> object:
    return _asarray(x if hasattr(x, "__array_function__") else np.from_dlpack(x), copy=copy)


def _dtype(item: Any) -> DType:
    dtype: DType = np.dtype(item if isinstance(item, type) else getattr(item, "dtype", item))
    return dtype


# Where the standard asks for more than NumPy's function does, or where NumPy's never comes to a Var.
_OWN: _Functions = {
    "asarray": _asarray,
    "from_dlpack": _from_dlpack,
    "result_type": partial(_perform, np.result_type),
    "expand_dims": lambda x, axis=0: perform(np.expand_dims, (x, axis)),
    "broadcast_shapes": lambda *shapes: tuple(map(wrapped, call("broadcast_shapes", unwrapped(shapes)))),
    "can_cast": lambda source, to: np.can_cast(_dtype(source), to),
    "finfo": lambda item: np.finfo(_dtype(item)),
    "iinfo": lambda item: np.iinfo(_dtype(item)),
}
