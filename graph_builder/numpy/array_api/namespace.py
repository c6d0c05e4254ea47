"""`x.__array_namespace__()`. NumPy 2 follows the standard, so its names and the functions behind them serve as is.

There is a namespace for each builder, since `xp.zeros` and `xp.asarray` have no Var to tell them where to write.
"""

import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np

from graph_builder.dims.askers import is_asked_by
from graph_builder.dsl.registry import all_functions, implements
from graph_builder.dsl.var import Var, apply, emitter_of
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import SignatureError, UnsupportedError, some_of
from graph_builder.numpy.array_api import special
from graph_builder.numpy.array_api.arrays import StandardArray, anchor_in, call, plain, wrapped
from graph_builder.numpy.array_api.statistics import count, refuse_if_unwrapped, wants_symbolic_count
from graph_builder.numpy.complex import (
    AnyVar,
    as_operand,
    is_complex,
    result_dtype,
)
from graph_builder.numpy.promotion import lift
from graph_builder.numpy.spelling import AnyDType
from graph_builder.ops.axes import broadcast_shapes
from graph_builder.types import DType

_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128".split()
_NAMESPACES: WeakKeyDictionary[Emitter, ModuleType] = WeakKeyDictionary()


@implements("__array_namespace__")
def namespace_of(anchor: Var, api_version: str | None = None) -> ModuleType:
    if api_version not in (None, *_VERSIONS):
        raise SignatureError(f"the version of the Array API is one of {some_of(_VERSIONS)}, not {api_version!r}.")
    refuse_if_unwrapped()
    emitter = emitter_of(anchor)
    if emitter not in _NAMESPACES:
        _NAMESPACES[emitter] = _main_namespace(emitter)
    return _NAMESPACES[emitter]


def _main_namespace(emitter: Emitter) -> ModuleType:
    namespace = _Namespace(emitter, "", _numpy_names(np, "") | _OWN)
    vars(namespace).update(
        {name: np.dtype(name) for name in _DTYPES},
        **{name: getattr(np, name) for name in ("e", "inf", "nan", "newaxis", "pi", "isdtype")},
        linalg=_Namespace(emitter, "linalg", _numpy_names(np.linalg, "linalg.")),
        fft=_Namespace(emitter, "fft", _numpy_names(np.fft, "fft.")),
        special=_Namespace(emitter, "special", {name: name for name in special.NAMES}),
        Device=str,
        __array_api_version__=_VERSIONS[-1],
        __array_namespace_info__=np.__array_namespace_info__,
        __version__=sys.modules["graph_builder"].__version__,
    )
    namespace.linalg.LinAlgError = np.linalg.LinAlgError
    return namespace


def _numpy_names(module: ModuleType, prefix: str) -> dict[str, str]:
    """For each of a module's functions that Vars have, its name in the registry: "arccos" for `acos`."""
    names = {name: prefix + getattr(vars(module).get(name), "__name__", "") for name in module.__all__}
    known = all_functions()
    return {name: registered for name, registered in names.items() if registered in known}


class _Namespace(ModuleType):
    """Libraries keep namespaces in their caches, so one does not keep its builder alive."""

    def __init__(self, emitter: Emitter, name: str, functions: Mapping[str, str | Callable[..., object]]) -> None:
        super().__init__(f"graph_builder.array_api.{name}".rstrip("."))
        self._emitter = ref(emitter)
        vars(self).update({name: self._bound(name, function) for name, function in functions.items()})

    @property
    def __name__(self) -> str:  # type: ignore[override]
        return "marray" if wants_symbolic_count() else str(vars(self)["__name__"])

    def __eq__(self, other: object) -> bool:
        # An estimator that was fitted in NumPy can predict on Vars as it is, since NumPy's arrays mix with them.
        is_numpy = getattr(other, "__name__", "").rpartition(".")[2] == "numpy"
        if is_asked_by("sklearn", "check_same_namespace", "decision_function"):
            return self is other  # a classifier refuses the mixture later on, and here it says what to do
        return self is other or (is_numpy and is_asked_by("sklearn", "check_same_namespace"))

    __hash__ = ModuleType.__hash__

    def _bound(self, name: str, target: str | Callable[..., object]) -> Callable[..., object]:
        def function(*args: object, device: object = None, **kwargs: object) -> object:
            if device not in (None, "cpu"):
                raise UnsupportedError(f"the only device of a Var is 'cpu', not {device!r}.")
            anchor = anchor_in(self._emitter())
            if callable(target):
                return target(anchor, *args, **kwargs)
            return _call(anchor, target, *args, **kwargs)

        function.__name__ = function.__qualname__ = name
        return function


def _call(anchor: Var, name: str, *args: object, **kwargs: object) -> object:
    def run(*args: object, **kwargs: object) -> object:
        if any(map(is_complex, args)):
            return apply(anchor, "complex", (name, args, kwargs))
        return apply(anchor, name, args, kwargs)

    return call(anchor, name, run, args, kwargs)


def _asarray(anchor: Var, obj: object, dtype: AnyDType = None, *, copy: bool | None = None) -> AnyVar:
    if isinstance(obj, StandardArray) and not copy and (dtype is None or obj.dtype == dtype):
        return obj
    if copy is False and dtype is not None and getattr(obj, "dtype", None) != dtype:
        raise SignatureError("another dtype needs a copy, which copy=False forbids.")
    if is_complex(obj) or (dtype is not None and np.dtype(dtype).kind == "c"):
        return as_operand(anchor, plain(obj)).astype(dtype or result_dtype([obj]))
    return StandardArray(lift(anchor, plain(obj), dtype))


def _astype(anchor: Var, x: AnyVar, dtype: AnyDType, *, copy: bool = True) -> AnyVar:
    return _asarray(anchor, x, dtype, copy=copy or None)


def _from_dlpack(anchor: Var, x: Any, *, copy: bool | None = None) -> AnyVar:
    return _asarray(anchor, x if hasattr(x, "__array_function__") else np.from_dlpack(x), copy=copy)


def _reshape(anchor: Var, x: object, shape: object, *, copy: bool | None = None) -> object:
    return _call(anchor, "reshape", plain(x) if copy else x, shape)


def _dtype(item: Any) -> DType:
    dtype: DType = np.dtype(item if isinstance(item, type) else getattr(item, "dtype", item))
    return dtype


def _result_type(anchor: Var, *items: object) -> DType:
    return result_dtype([np.zeros((), item) if isinstance(item, (type, np.dtype)) else plain(item) for item in items])


# Where the standard asks for more than NumPy's function does, or where NumPy's never comes to a Var.
_OWN: dict[str, Callable[..., object]] = {
    "asarray": _asarray,
    "astype": _astype,
    "from_dlpack": _from_dlpack,
    "reshape": _reshape,
    "result_type": _result_type,
    "expand_dims": lambda anchor, x, axis=0: _call(anchor, "expand_dims", x, axis),
    "broadcast_shapes": lambda anchor, *shapes: wrapped(anchor, tuple(broadcast_shapes(*plain(shapes)))),
    "count": lambda anchor, *args, **kwargs: call(anchor, "count", count, args, kwargs),
    "can_cast": lambda anchor, source, to: np.can_cast(_dtype(source), to),
    "finfo": lambda anchor, item: np.finfo(_dtype(item)),
    "iinfo": lambda anchor, item: np.iinfo(_dtype(item)),
}
