"""Flattens and rebuilds nested values, which JAX calls pytrees.

The nodes are tuples, lists, deques, dicts, slices, named tuples, dataclasses, `SimpleNamespace`s and the types that
have registered. None is a node without children. Anything else is a leaf. Children come in their container's order.

>>> value = {"b": (1, None), "a": [2]}
>>> leaves(value), unflatten(value, "xy")
([1, 2], {'b': ('x', None), 'a': ['y']})
"""

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache
from operator import is_not
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias, TypeVar

from graph_builder.errors import SignatureError

_T = TypeVar("_T")
_Children: TypeAlias = Mapping[Any, Any]
Path: TypeAlias = tuple[Any, ...]  # the keys that lead from the root to a node or a leaf


class Attribute(str):
    """In a path, the name of a field, where a plain str is a key of a dict."""


class _NodeType(NamedTuple):
    children: Callable[[Any], _Children]
    rebuild: Callable[[Any, _Children], Any]  # a copy of a node, with other children
    static: Callable[[Any], object] = lambda node: None  # what two nodes of one structure must agree on


def _items(node: Iterable[object]) -> _Children:
    return dict(enumerate(node))


def _with_items(node: Any, children: _Children) -> object:
    new = copy.copy(node)
    for key, child in children.items():
        new[key] = child
    return new


def _with_tuple_items(node: tuple[object, ...], children: _Children) -> object:
    """A subclass may have attributes beside its items, as SciPy's results do. They are kept, and are no children."""
    if not getattr(node, "__dict__", None):
        return getattr(type(node), "_make", type(node))(children.values())
    new, replaced = (
        tuple.__new__(type(node), children.values()),
        dict(zip(map(id, node), children.values(), strict=True)),
    )
    vars(new).update({name: replaced.get(id(item), item) for name, item in vars(node).items()})
    return new


def _is_cached(node: object, name: str) -> bool:
    return isinstance(getattr(type(node), name, None), cached_property)


def _attributes(node: Any) -> _Children:
    """The fields that are set, and what else the instance holds, such as the results of a `__post_init__`."""
    fields = dataclasses.fields(node) if hasattr(node, "__dataclass_fields__") else ()
    names = [field.name for field in fields if hasattr(node, field.name)]
    names += [name for name in getattr(node, "__dict__", ()) if not _is_cached(node, name)]
    return {Attribute(name): getattr(node, name) for name in names}


def _with_attributes(node: object, children: _Children) -> object:
    """No `__init__` runs, since it may take other arguments, or check for arrays."""
    new = type(node).__new__(type(node))
    for name, child in children.items():
        object.__setattr__(new, str(name), child)
    return new


_RECORD = _NodeType(_attributes, _with_attributes)
_NODE_TYPES: dict[type, _NodeType] = {
    tuple: _NodeType(_items, _with_tuple_items),
    list: _NodeType(_items, _with_items),
    deque: _NodeType(_items, _with_items),
    dict: _NodeType(lambda node: node, _with_items),
    slice: _NodeType(lambda node: _items((node.start, node.stop, node.step)), lambda _, new: slice(*new.values())),
    type(None): _NodeType(lambda _: {}, lambda _, new: None),
    SimpleNamespace: _RECORD,
}


def register(
    kind: type[_T], flatten: Callable[[_T], tuple[Iterable[Any], Any]], unflatten: Callable[[Any, list[Any]], _T]
) -> None:
    """Makes a class and its subclasses nodes, so that loops, branches, transforms and `gb.trace` look inside them.

    `flatten(node)` returns the children and any static data, and `unflatten(static, children)` makes a node of them.

    >>> class Scaled:
    ...     def __init__(self, array, unit):
    ...         self.array, self.unit = array, unit
    >>> register(Scaled, lambda s: ([s.array], s.unit), lambda unit, children: Scaled(*children, unit))
    >>> vars(map_leaves(abs, Scaled(-2, "m")))
    {'array': 2, 'unit': 'm'}
    """
    if not isinstance(kind, type) or not callable(flatten) or not callable(unflatten):
        raise SignatureError("tree.register takes a class, a function that flattens it, and one that rebuilds it.")
    _NODE_TYPES[kind] = _NodeType(
        lambda node: _items(flatten(node)[0]),
        lambda node, new: unflatten(flatten(node)[1], list(new.values())),
        lambda node: flatten(node)[1],
    )
    _node_type.cache_clear()


@lru_cache(maxsize=1024)
def _node_type(kind: Any) -> _NodeType | None:
    for base in kind.__mro__:
        if base in _NODE_TYPES:
            return _NODE_TYPES[base]
    is_users = not kind.__module__.startswith(f"{__package__}.")
    return _RECORD if is_users and hasattr(kind, "__dataclass_fields__") else None


def children(tree: Any) -> _Children | None:
    """A node's children by their keys, or None for a leaf."""
    node_type = _node_type(type(tree))  # type: ignore[arg-type]
    return None if node_type is None else node_type.children(tree)


def with_children(node: Any, new: _Children) -> Any:
    """A copy of a node, with other children under the same keys."""
    node_type = _node_type(type(node))  # type: ignore[arg-type]
    assert node_type is not None
    return node_type.rebuild(node, new)


def leaves(tree: Any) -> list[Any]:
    """The leaves, depth first."""
    kind: type = type(tree)
    if kind is tuple or kind is list:
        below = tree
    elif (node_type := _node_type(kind)) is not None:
        below = node_type.children(tree).values()
    else:
        return [tree]
    found = []
    for child in below:
        found += leaves(child)
    return found


def leaves_with_paths(tree: Any, path: Path = ()) -> list[tuple[Path, Any]]:
    below = children(tree)
    if below is None:
        return [(path, tree)]
    return [pair for key, child in below.items() for pair in leaves_with_paths(child, (*path, key))]


def map_leaves(function: Callable[[Any], object], tree: Any, *, always_copy: bool = False) -> Any:
    """The tree with a function applied to each leaf. Unless `always_copy`, an unchanged node stays the same object."""
    kind: type = type(tree)
    if kind is tuple or kind is list:  # the most common nodes need no keys
        items = [map_leaves(function, child, always_copy=always_copy) for child in tree]
        return kind(items) if always_copy or any(map(is_not, items, tree)) else tree
    if (node_type := _node_type(kind)) is None:
        return function(tree)
    old = node_type.children(tree)
    if not old and not always_copy:
        return tree
    new = {key: map_leaves(function, child, always_copy=always_copy) for key, child in old.items()}
    return node_type.rebuild(tree, new) if always_copy or any(map(is_not, new.values(), old.values())) else tree


def unflatten(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """New containers with the structure of `tree`, and with other leaves."""
    remaining = iter(new_leaves)
    return map_leaves(lambda _: next(remaining), tree, always_copy=True)


def matching_leaves(
    tree: Any, other: Any, what: str, is_prefix: Callable[[Any], bool] | None = None, path: Path = ()
) -> list[Any]:
    """What `other` has in the place of each leaf of `tree`. Raises if their structures differ, naming them as `what`.

    The order of a dict's keys makes no difference, and a plain tuple or list matches any sequence of its length.
    A part of `other` for which `is_prefix` holds stands for all the leaves below that place.
    """
    if is_prefix and is_prefix(other):
        return [other] * len(leaves(tree))
    ours, theirs = children(tree), children(other)
    if ours is None and theirs is None:
        return [other]
    if ours is None or theirs is None or ours.keys() != theirs.keys() or not _are_alike(tree, other):
        where = f" at {path_text(path)}" if path else ""
        raise SignatureError(f"{what} must have one structure, but{where} are {_outline(tree)} and {_outline(other)}.")
    return [leaf for key in ours for leaf in matching_leaves(ours[key], theirs[key], what, is_prefix, (*path, key))]


def _are_alike(a: Any, b: Any) -> bool:
    kinds = {type(a), type(b)}
    if len(kinds) == 1:
        return bool(_static_data(a) == _static_data(b))
    plain, family = ({dict}, dict) if isinstance(a, dict) else ({tuple, list}, (tuple, list, deque))
    return bool(kinds & plain) and isinstance(a, family) and isinstance(b, family)


def _static_data(node: Any) -> object:
    """What a registered type holds beside its children."""
    node_type = _node_type(type(node))  # type: ignore[arg-type]
    return node_type and node_type.static(node)


def structure_text(tree: Any) -> str:
    """The types, keys and static data of all nodes, and the `repr` of each leaf."""
    below = children(tree)
    if below is None or tree is None:
        return repr(tree)
    parts = [f"{key!r}: {structure_text(child)}" for key, child in below.items()]
    static = _static_data(tree)
    return f"{type(tree).__name__}({', '.join(parts if static is None else [*parts, repr(static)])})"


def is_in_field(path: Path) -> bool:
    """Whether the path leads through a field of a dataclass."""
    return any(isinstance(key, Attribute) for key in path)


def path_text(path: Path) -> str:
    return "".join(f".{key}" if isinstance(key, Attribute) else f"[{key!r}]" for key in path)


def _outline(tree: Any) -> str:
    below, name = children(tree), type(tree).__name__
    if below is None or tree is None:
        return "None" if tree is None else "a single value"
    if (static := _static_data(tree)) is not None:
        return f"a {name} of {len(below)} with {static!r:.40}"
    is_keyed = isinstance(tree, dict) or any(isinstance(key, Attribute) for key in below)
    return f"a {name} of {', '.join(map(repr, below)):.80}" if is_keyed and below else f"a {name} of {len(below)}"
