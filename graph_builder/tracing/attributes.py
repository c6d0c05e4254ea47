"""Python's lookup of attributes, done by hand where it runs code that is followed: properties and other descriptors,
`__getattribute__`, `__getattr__`, `__setattr__` and `__delattr__`.
"""

from collections.abc import Callable
from functools import cached_property, partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from graph_builder.tracing.control_flow.branches import branch
from graph_builder.tracing.control_flow.choices import MaybeSet
from graph_builder.tracing.handlers import perform
from graph_builder.tracing.heap import instance_dict, is_masked
from graph_builder.tracing.proxies import resolve
from graph_builder.tracing.regions import before_write, part_of
from graph_builder.tracing.skip_list import HEAP_TYPE, is_followed
from graph_builder.tracing.stubs import followed
from graph_builder.tracing.tracers import Traced

# Python and NumPy take only plain values from these methods. Traced code that calls one itself gets a tracer.
_SPECIAL_METHODS: dict[str, Any] = {
    "__array__": lambda item, dtype=None, copy=None: perform(np.asarray, (item, dtype), {"copy": copy}),
    "__len__": lambda item: item.shape[0] if item.ndim else len(item),
    "__float__": lambda item: perform("python.number", (item, float)),
    "__int__": lambda item: perform("python.number", (item, int)),
}
_ACCESSORS = {"__get__": "fget", "__set__": "fset", "__delete__": "fdel"}


def class_member(kind: type, name: str, after: type | None = None) -> Any:
    """What a class or one of its bases defines under this name, or None."""
    for base in kind.__mro__[kind.__mro__.index(after) + 1 :] if after else kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def special_method(item: object, name: str) -> Any:
    """Bound, or None."""
    method = class_member(type(item), name)
    return method.__get__(item, type(item)) if hasattr(method, "__get__") else method


def _access(descriptor: Any, method: str, item: object, *rest: object) -> Any:
    """Calls a method of a descriptor. It gives NotImplemented if no code that is followed stands behind that."""
    kind = type(descriptor)
    if kind is property and is_followed(accessor := getattr(descriptor, _ACCESSORS[method])):
        return followed(accessor)(item, *(() if method == "__get__" else rest))
    if kind.__flags__ & HEAP_TYPE and is_followed(function := getattr(kind, method, None)):
        return followed(function)(descriptor, item, *rest)
    return NotImplemented


def load(name: str, item: Any) -> object:
    kind = type(item)
    if kind is ModuleType:
        return resolve(getattr(item, name))
    if name == "__dict__":
        part_of(item, instance_dict(item))
    if kind is super and not isinstance(item.__self__, type) and item.__self__ is not None:
        member = class_member(item.__self_class__, name, item.__thisclass__)
        if (found := _access(member, "__get__", item.__self__, item.__self_class__)) is not NotImplemented:
            return resolve(found)
    if not kind.__flags__ & HEAP_TYPE:
        return resolve(getattr(item, name))
    if issubclass(kind, Traced):
        return _of_tracer(item, name)
    if is_masked(item):  # its `mask` and `data` are views
        before_write(item)
    try:
        return resolve(_look_up(item, kind, name))
    except AttributeError:
        if (fallback := class_member(kind, "__getattr__")) is None:
            raise
    return resolve((followed(fallback) if is_followed(fallback) else fallback).__get__(item, kind)(name))


def _of_tracer(item: Traced, name: str) -> object:
    if (
        name in _SPECIAL_METHODS
        and issubclass(item.python_type, (np.ndarray, np.number, int, float))
        and hasattr(item.python_type, name)
    ):
        return partial(_SPECIAL_METHODS[name], item)
    return item.python_type if name == "__class__" else resolve(getattr(item, name))


def _look_up(item: Any, kind: Any, name: str) -> object:
    getter = kind.__getattribute__
    if getter is not object.__getattribute__ and is_followed(getter):
        return followed(getter)(item, name)
    member = class_member(kind, name)
    if type(member) is cached_property and is_followed(member.func) and kind.__dictoffset__:
        return _cached(item, name, partial(followed(member.func), item))
    if member is not None and type(member) is not FunctionType and hasattr(type(member), "__get__"):
        wins = hasattr(type(member), "__set__") or name not in getattr(item, "__dict__", ())
        if wins and (found := _access(member, "__get__", item, kind)) is not NotImplemented:
            return found
    elif member is not None and isinstance(own := instance_dict(item).get(name), MaybeSet):  # else the class's counts
        default = member.__get__(item, kind) if type(member) is FunctionType else member
        return branch(own.is_set, own.chosen, lambda: default, name=name)
    return getter(item, name)


def _cached(item: object, name: str, compute: Callable[[], object]) -> object:
    """A cached property is computed on the paths that have not read it yet."""
    attributes = instance_dict(item)
    if name not in attributes or isinstance(attributes[name], MaybeSet):
        old = attributes.get(name)
        value = compute() if old is None else branch(old.is_set, old.chosen, compute, name=name)
        before_write(item)
        attributes[name] = value
    return attributes[name]


def store(name: str, value: object, item: object) -> None:
    if not _is_intercepted(item, name, "__setattr__", "__set__", value):
        before_write(item)
        setattr(item, name, value)


def delete(name: str, item: object) -> None:
    if not _is_intercepted(item, name, "__delattr__", "__delete__"):
        before_write(item)
        delattr(item, name)


def _is_intercepted(item: object, name: str, of_class: str, of_descriptor: str, *value: object) -> bool:
    """Runs the followed code that a change to an attribute goes through, if there is any."""
    method = class_member(type(item), of_class)
    if is_followed(method):
        followed(method)(item, name, *value)
        return True
    member = None if isinstance(method, FunctionType) else class_member(type(item), name)
    return _access(member, of_descriptor, item, *value) is not NotImplemented
