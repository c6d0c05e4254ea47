"""The converters from other types to NumPy's arrays and dtypes, sizes, conditions and Vars."""

import sys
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
_LIBRARIES: set[str] = set()
_UNREGISTERED: set[type] = set()  # the types seen so far that are no containers and have no adapter
_MOST_CACHED = 256


def register(
    kind: type | str,
    convert: Callable[[Any], object],
    library: str = "",
    storage: Callable[[Any], object] | None = None,
) -> None:
    """Registers a class and its subclasses. Given by its bare or dotted name, a class of `library` needs no import.

    For a tensor whose memory the converted array shares, `storage` gives the object that owns that memory.
    """
    _ADAPTERS[kind] = _Adapter(convert, storage)
    _LIBRARIES.add(kind.__module__ if isinstance(kind, type) else library)
    _adapter.cache_clear()
    _UNREGISTERED.clear()


@lru_cache(maxsize=_MOST_CACHED)
def _adapter(kind: type) -> _Adapter | None:
    keys = (key for base in kind.__mro__ for key in (base, f"{base.__module__}.{base.__name__}", base.__name__))
    return next((_ADAPTERS[key] for key in keys if key in _ADAPTERS), None)


def any_imported() -> bool:
    """Whether a value of a registered type can exist at all. A hot path asks this before it calls `native`."""
    return not sys.modules.keys().isdisjoint(_LIBRARIES)


def is_convertible(kind: type) -> bool:
    return _adapter(kind) is not None


def native(given: Any, keep: type | tuple[()] = ()) -> Any:
    """Converts a value of a registered type, also in lists, tuples and slices.

    Anything else comes back as the same object, and so do instances of `keep`.
    """
    kind: type = type(given)
    if kind in _UNREGISTERED:
        return given
    if isinstance(given, (tuple, list)):
        converted = None
        for index, item in enumerate(() if _UNREGISTERED.issuperset(map(type, given)) else given):
            if type(item) not in _UNREGISTERED and (new := native(item, keep)) is not item:
                converted = converted or list(given)
                converted[index] = new
        return given if converted is None else converted if isinstance(given, list) else tuple(converted)
    if kind is slice:
        parts = given.start, given.stop, given.step
        return given if (bounds := native(parts, keep)) is parts else slice(*bounds)
    if adapter := _adapter(kind):
        return given if isinstance(given, keep) else adapter.convert(given)
    if len(_UNREGISTERED) < _MOST_CACHED:
        _UNREGISTERED.add(kind)
    return given


def memory_owner(array: NDArray[Any]) -> object:
    """The object that all views of an array's memory have in common."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    kind: type = type(array.base)
    adapter = _adapter(kind)
    return adapter.storage(array.base) if adapter and adapter.storage else array


SIZE_READERS.append(native)
