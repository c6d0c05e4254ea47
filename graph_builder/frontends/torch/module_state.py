"""Undoes what calls of a module change in it."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch

_DEPTH = 4  # of the containers and objects in a module's attribute, such as a cache with a list of layers
_MUTABLE = (dict, list, set, deque)
_PLAIN = frozenset([bool, int, float, str, type(None)])


@contextmanager
def restoring(module: Any, *, tensors: bool = False) -> Iterator[None]:
    """Restores its attributes, what they hold, and torch's generator.

    With `tensors`, also the elements of those that are neither parameters nor buffers, which torch.export writes to.
    """
    held = _held_by(module)
    saved = [(each, _items(each) if each else []) for each in held if isinstance(each, _MUTABLE)]
    registered = {id(each) for each in (*module.parameters(), *module.buffers())} if tensors else set()
    plain = [each for each in held if tensors and type(each) is torch.Tensor and id(each) not in registered]
    copies = [(each, each._version, each.detach().clone()) for each in plain if not each.is_inference()]
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        for container, items in saved:
            if (items or container) and list(map(id, _items(container))) != list(map(id, items)):
                _refill(container, items)
        for tensor, version, content in copies:
            if tensor._version != version:
                tensor.detach().copy_(content)


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        container.update(dict(zip(items, items[len(items) // 2 :], strict=False)))
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


def _held_by(module: Any) -> list[Any]:
    level = {id(vars(each)): vars(each) for each in module.modules()}
    found = dict(level)
    for _ in range(_DEPTH + 1):
        parts = (part for each in level.values() for part in _parts(each))
        level = {id(part): part for part in parts if type(part) not in _PLAIN and id(part) not in found}
        found |= level
    return list(found.values())


def _parts(item: Any) -> Iterable[Any]:
    """Objects of the standard library, such as loggers, are not the module's state."""
    if isinstance(item, (*_MUTABLE, tuple)):
        return item.values() if isinstance(item, dict) else item
    kind = type(item)
    is_users = kind is SimpleNamespace or kind.__module__.partition(".")[0] not in sys.stdlib_module_names
    attributes = getattr(item, "__dict__", None) if is_users and not isinstance(item, torch.Tensor) else None
    return [attributes] if type(attributes) is dict else []
