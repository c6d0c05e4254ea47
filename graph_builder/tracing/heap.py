"""Shallow snapshots of Python's mutable objects, with which the changes of a branch or a loop body are undone."""

import array
import copy
import operator
import sys
from collections import ChainMap, OrderedDict, UserDict, UserList, deque
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from queue import Queue
from threading import Event
from types import CellType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graph_builder.tracing.tracers import ArrayLike


class Opaque(NamedTuple):
    """The state of an object whose parts cannot be merged one by one."""

    fingerprint: object
    restore: Callable[[], object]


Contents: TypeAlias = list[Any] | dict[Any, Any] | Opaque  # items; items, attributes or a cell's value by key

CELL = "cell_contents"
_HASHES = "_blake2 _hashlib _md5 _sha1 _sha2 _sha256 _sha3 _sha512 hmac"
_STATEFUL = frozenset(f"{_HASHES} _bz2 _lzma _queue configparser graphlib mmap sched shlex sqlite3 xml zlib".split())


def parts_of(item: object) -> list[object]:
    """The containers that hold a part of an object's state, beside its `contents`."""
    if isinstance(item, (list, dict, set, deque)) and type(item).__dictoffset__:
        return [instance_dict(item)]
    if isinstance(item, (UserDict, UserList)):
        return [getattr(item, "data", None)]
    return [*item.maps] if isinstance(item, ChainMap) else [item.queue] if isinstance(item, Queue) else []


def is_masked(item: object) -> bool:
    return isinstance(item, np.ndarray) and "_mask" in instance_dict(item)


def has_hidden_state(item: object) -> bool:
    """Whether it is an object of the standard library whose methods change it in ways that no snapshot holds."""
    return isinstance(item, Event) or _package_of(type(item)) in _STATEFUL


def _package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def contents(item: Any) -> Contents | None:
    """What an object holds. None if it cannot change, or if its changes are no part of a computation, as a file's."""
    if isinstance(item, (list, deque)):
        return list(item)
    if isinstance(item, dict):
        return dict(dict.items(item) if not isinstance(item, OrderedDict) else OrderedDict.items(item))
    if isinstance(item, CellType):
        with suppress(ValueError):  # it is empty
            return {CELL: item.cell_contents}
        return {}
    if (state := _opaque_state(item)) is not None:
        return state
    if not isinstance(item, (type, ModuleType, FunctionType)) and not _has_users_attributes(type(item)):  # type: ignore[arg-type]
        return None
    found = dict(instance_dict(item))
    for name, slot in _slots(type(item)).items():  # type: ignore[arg-type]
        with suppress(AttributeError):
            found[name] = slot.__get__(item)
    return found


def _opaque_state(item: Any) -> Opaque | None:
    if is_masked(item):
        data, mask, flags = np.array(item, subok=False), item._mask, np.array(item._mask)
        return Opaque(
            (data.tobytes(), np.broadcast_to(flags, data.shape).tobytes()), partial(_remask, item, data, mask, flags)
        )
    if isinstance(item, np.ndarray):
        values = np.array(item, subok=False)
        return Opaque(values.tobytes(), lambda: _write(item, values))
    if isinstance(item, set):
        members = set(item)
        return Opaque(members, lambda: (set.clear(item), set.update(item, members)))
    if isinstance(item, (bytearray, array.array)):
        old = copy.copy(item)
        return Opaque(bytes(old), partial(operator.setitem, item, slice(None), old))
    return None


def _remask(target: Any, data: np.ndarray, mask: object, flags: np.ndarray) -> None:
    _write(target, data)
    target._mask = mask
    if isinstance(mask, np.ndarray):
        _write(mask, flags)


def _write(target: np.ndarray, values: np.ndarray) -> None:
    if is_locked := not target.flags.writeable:
        target.flags.writeable = True
    np.ndarray.view(target, np.ndarray)[...] = values
    if is_locked:
        target.flags.writeable = False


def is_same(a: Contents, b: Contents) -> bool:
    if isinstance(a, Opaque) or isinstance(b, Opaque):
        return isinstance(a, Opaque) and isinstance(b, Opaque) and a.fingerprint == b.fingerprint
    return len(a) == len(b) and all(x is y for x, y in zip(_flat(a), _flat(b), strict=True))


def _flat(items: list[Any] | dict[Any, Any]) -> list[Any]:
    return [*items, *items.values()] if isinstance(items, dict) else items


def restore(item: Any, wanted: Contents) -> None:
    """Gives an object these contents, without calling any method that its class overrides."""
    if isinstance(wanted, Opaque):
        wanted.restore()
    elif isinstance(wanted, list):
        sequence: Any = list if isinstance(item, list) else deque
        sequence.clear(item)
        sequence.extend(item, wanted)
    elif isinstance(item, dict):
        mapping: Any = OrderedDict if isinstance(item, OrderedDict) else dict
        keys = list(mapping.keys(item))
        kept = next((at for at, (a, b) in enumerate(zip(keys, wanted, strict=False)) if a is not b), len(wanted))
        for key in keys[kept:]:  # the others stay in place, since another thread may be reading a module's globals
            mapping.__delitem__(item, key)
        for key, value in wanted.items():
            mapping.__setitem__(item, key, value)
    else:
        present = contents(item)
        assert isinstance(present, dict)
        for name in present.keys() - wanted.keys():
            _set_attribute(item, name)
        for name, value in wanted.items():
            if name not in present or present[name] is not value:
                _set_attribute(item, name, value)


def _set_attribute(item: Any, name: str, *value: object) -> None:
    """Without a value, it deletes the attribute."""
    if isinstance(item, (type, CellType)):
        base: Any = type if isinstance(item, type) else object
        (base.__setattr__ if value else base.__delattr__)(item, name, *value)
    elif slot := _slots(type(item)).get(name):  # type: ignore[arg-type]
        (slot.__set__ if value else slot.__delete__)(item, *value)
    elif value:
        instance_dict(item)[name] = value[0]
    else:
        del instance_dict(item)[name]


def empty_like(item: Any) -> Any:
    """A new object of the same class, for `restore` to fill. None if the class has a state that only it can copy."""
    if isinstance(item, (list, deque, dict)):
        return copy.copy(item)
    kind: Any = type(item)
    if isinstance(item, (type, ModuleType, FunctionType, CellType)) or kind.__new__ not in _PLAIN_CONSTRUCTORS:
        return None
    return kind.__new__(kind)


_PLAIN_CONSTRUCTORS = (object.__new__, SimpleNamespace.__new__)


def instance_dict(item: object) -> dict[str, Any]:
    try:
        found: dict[str, Any] = vars(item) if isinstance(item, type) else object.__getattribute__(item, "__dict__")  # type: ignore[assignment]
    except AttributeError:
        return {}
    return found


@lru_cache(maxsize=1024)
def _has_users_attributes(kind: type) -> bool:
    package = _package_of(kind)
    if package in sys.stdlib_module_names and package != "builtins":  # as for a class that `exec` has made
        return package in ("types", "argparse", "collections", "_thread", "abc") and bool(kind.__dictoffset__)
    is_users = package not in ("graph_builder", "numpy") or ArrayLike in kind.__mro__
    return is_users and bool(kind.__dictoffset__ or _slots(kind))


@lru_cache(maxsize=1024)
def _slots(kind: type) -> dict[str, Any]:
    members = (pair for base in kind.__mro__ if "__slots__" in vars(base) for pair in vars(base).items())
    return {name: member for name, member in members if isinstance(member, MemberDescriptorType)}
