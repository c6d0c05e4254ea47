"""The converters from other types to NumPy's arrays and dtypes, sizes, conditions and Vars."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graph_builder.dims.algebra import SIZE_READERS


class _Adapter(NamedTuple):
    convert: Callable[[Any], object]
    storage: Callable[[Any], object] | None


_ADAPTERS: dict[type | str, _Adapter] = {}


def register(
    kind: type | str, convert: Callable[[Any], object], storage: Callable[[Any], object] | None = None
) -> None:
    """Registers a class and its subclasses. Given by its name, a class needs no import.

    For a tensor whose memory the converted array shares, `storage` gives the object that owns that memory.
    """
    _ADAPTERS[kind] = _Adapter(convert, storage)
    _adapter.cache_clear()
    _may_change.cache_clear()


@lru_cache(maxsize=256)
def _adapter(kind: type) -> _Adapter | None:
    keys = (key for base in kind.__mro__ for key in (base, f"{base.__module__}.{base.__name__}", base.__name__))
    return next((_ADAPTERS[key] for key in keys if key in _ADAPTERS), None)


@lru_cache(maxsize=256)
def _may_change(kind: type) -> bool:
    return issubclass(kind, (list, tuple, slice)) or is_convertible(kind)


def is_convertible(kind: type) -> bool:
    return _adapter(kind) is not None


def native(given: Any, keep: type | tuple[()] = ()) -> Any:
    """Converts a value of a registered type, also in lists, tuples and slices.

    Anything else comes back as the same object, and so do instances of `keep`.
    """
    kind: type = type(given)
    if adapter := _adapter(kind):
        return given if isinstance(given, keep) else adapter.convert(given)
    if kind is slice:
        parts = given.start, given.stop, given.step
        return given if (converted := native(parts, keep)) is parts else slice(*converted)
    if isinstance(given, (list, tuple)) and any(map(_may_change, map(type, given))):
        items = [native(item, keep) for item in given]
        if any(new is not old for new, old in zip(items, given, strict=True)):
            return items if isinstance(given, list) else tuple(items)
    return given


def memory_owner(array: NDArray[Any]) -> object:
    """The object that all views of an array's memory have in common."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    kind: type = type(array.base)
    adapter = _adapter(kind)
    return adapter.storage(array.base) if adapter and adapter.storage else array


SIZE_READERS.append(native)
