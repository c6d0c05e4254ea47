"""The hooks for the traced code's operators, attributes and loops."""

import functools
import operator
from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graph_builder.dsl.array_operators import BINARY
from graph_builder.tracing.array_functions import call
from graph_builder.tracing.builtin_overrides import percent_format
from graph_builder.tracing.containers import keyed
from graph_builder.tracing.handlers import perform
from graph_builder.tracing.proxies import as_array, is_traced, resolve, unwrapped, wrapped
from graph_builder.tracing.skip_list import INSTRUMENTER, is_instrumented, own_method
from graph_builder.tracing.state import ACTIVE
from graph_builder.tracing.tracers import Traced
from graph_builder.tree import map_leaves

MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_GRIDS = {id(np.r_): "r_", id(np.c_): "c_", id(np.mgrid): "mgrid", id(np.ogrid): "ogrid"}
_SIMPLE = frozenset([int, float, bool, str])


def operate(name: str, operands: tuple[object, ...]) -> object:
    if name == "setitem":  # the value comes first
        operands = (*operands[1:], operands[0])
    first = operands[0]
    if ACTIVE.get() is None or (type(first) in _SIMPLE and type(operands[-1]) in _SIMPLE):
        return getattr(operator, f"__{name}__")(*operands)
    if name in ("mod", "imod") and isinstance(first, str):
        return percent_format(first, operands[1])
    if name in ("getitem", "setitem"):
        return resolve(_subscript(name, resolve(first), *operands[1:]))
    operands = tuple(map(resolve, operands))
    stem = name[1:] if name[1:] in BINARY else name
    attempts = [(operands[0], f"__{each}__", operands[1:]) for each in dict.fromkeys([name, stem])]
    if len(operands) == 2:
        mirror = operands[1], f"__{MIRRORED.get(name) or 'r' + stem}__", operands[:1]
        is_derived = type(operands[1]) is not type(operands[0]) and isinstance(operands[1], type(operands[0]))
        attempts.insert(len(attempts) - is_derived, mirror)
        if isinstance(operands[1], Traced) and isinstance(first, (np.ndarray, np.generic)):
            # NumPy would first try whether the other operand is a plain number.
            if name != stem and isinstance(first, np.ndarray):
                return perform(getattr(np, BINARY[stem].ufunc), operands, {"out": operands[:1]})
            return getattr(mirror[0], mirror[1])(*mirror[2])
    if any(own_method(item, method) for item, method, _ in attempts) and not isinstance(first, (list, tuple, str)):
        for item, method, others in attempts:
            found = own_method(item, method) or (hasattr(type(item), method) and getattr(item, method))
            if found and (result := found(*others)) is not NotImplemented:
                return resolve(result)
    return resolve(getattr(operator, f"__{name}__")(*operands))


def _subscript(name: str, owner: object, *rest: object) -> object:
    if isinstance(owner, (np.ndarray, np.flatiter)) and is_traced(rest):
        array = as_array(owner.base).flat if isinstance(owner, np.flatiter) else as_array(owner)
        return getattr(array, f"__{name}__")(*rest)
    if isinstance(owner, dict) and is_traced(rest[0]):
        owner = keyed(owner, name == "setitem")
    if id(owner) in _GRIDS and is_traced(rest):
        return map_leaves(wrapped, call(_GRIDS[id(owner)], unwrapped(rest)))
    method = own_method(owner, f"__{name}__")
    return method(*rest) if method else getattr(operator, name)(owner, *rest)


@lru_cache(maxsize=1024)
def _properties(kind: type) -> dict[str, Any]:
    """The attributes of a class that Python code computes."""
    members = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    return {
        name: member
        for name, member in members.items()
        if is_instrumented(
            member.fget
            if type(member) is property
            else member.func
            if type(member) is functools.cached_property
            else None
        )
    }


class _WithProperties:
    """Stands for an object while one of its attributes is read or set."""

    def __init__(self, item: Any) -> None:
        object.__setattr__(self, "item", item)

    def __getattribute__(self, name: str) -> object:
        item = object.__getattribute__(self, "item")
        if name == "__class__" and isinstance(item, Traced):
            return item.python_type
        kind: Any = type(item)
        member: Any = _properties(kind).get(name)
        if hasattr(member, "fget"):
            return INSTRUMENTER.copy(member.fget)(item)
        if member is not None and name not in vars(item):
            vars(item)[name] = INSTRUMENTER.copy(member.func)(item)
        return getattr(item, name)

    def __setattr__(self, name: str, value: object) -> None:
        item = object.__getattribute__(self, "item")
        setter = getattr(getattr(type(item), name, None), "fset", None)
        if is_instrumented(setter) and not is_instrumented(type(item).__setattr__):
            INSTRUMENTER.copy(setter)(item, value)
        else:
            setattr(item, name, value)


def owner(item: object) -> object:
    kind: Any = type(item)
    is_special = issubclass(kind, Traced) or (isinstance(kind, Hashable) and _properties(kind))
    return _WithProperties(item) if is_special else item


class _Manager:
    def __init__(self, item: Any) -> None:
        self._item = item

    def __enter__(self) -> object:
        return (own_method(self._item, "__enter__") or self._item.__enter__)()

    def __exit__(self, *error: object) -> object:
        return (own_method(self._item, "__exit__") or self._item.__exit__)(*error)


def manager(item: object) -> object:
    is_async = hasattr(type(item), "__aenter__")
    return _Manager(item) if own_method(item, "__exit__") and hasattr(item, "__enter__") and not is_async else item


def iterable(item: object) -> object:
    """A plain array may be written to while a loop goes over it."""
    if type(item) is np.ndarray and item.ndim == 1 and ACTIVE.get() is not None:
        return _elements(item)
    method = own_method(item, "__iter__") if not hasattr(type(item), "__next__") else None
    return method() if method else item


def _elements(array: NDArray[np.generic]) -> Iterator[object]:
    return (_subscript("getitem", resolve(array), index) for index in range(len(array)))
