"""A graph's inputs, outputs and initializers: a list and a dict that keep each value's owner and role up to date."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableMapping, Sequence, ValuesView
from typing import TYPE_CHECKING, Any, SupportsIndex

from graph_builder.errors import GraphError
from graph_builder.ir.value import INITIALIZER, INPUT, Value
from graph_builder.tensors import Tensor

if TYPE_CHECKING:
    from graph_builder.ir.graph import Graph


def _check(graph: Graph, value: Value, role: str) -> None:
    if not isinstance(value, Value):
        raise GraphError(f"an {role} is a Value, not {value!r:.80}.")
    if value.graph is not None and value.graph is not graph:
        raise GraphError(f"{value.name!r} belongs to another graph, and a value has one owner.")
    if role != "output" and value.producer is not None:
        raise GraphError(f"{value.name!r} is computed by {value.producer.label}, so it cannot be an {role}.")


def _set_role(graph: Graph, value: Value, flag: int, on: bool) -> None:
    was_source = value.flags & (INPUT | INITIALIZER)
    value.flags = value.flags | flag if on else value.flags & ~flag
    is_source = value.flags & (INPUT | INITIALIZER)
    if is_source and not was_source:
        graph.register(value)
    elif was_source and not is_source:
        graph.unregister(value)
    value.owner = graph if is_source or value.output_count else None


class _ValueList(list[Value]):
    """A list of values that validates new items before it changes anything."""

    __slots__ = ("_graph",)

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def _check(self, value: Value) -> None:
        raise NotImplementedError

    def _count(self, value: Value, change: int) -> None:
        raise NotImplementedError

    def _checked(self, values: Iterable[Value]) -> list[Value]:
        listed = list(values)
        for value in listed:
            self._check(value)
        return listed

    def _changed(self, came: Sequence[Value] = (), went: Sequence[Value] = ()) -> None:
        for value in came:
            self._count(value, 1)
        for value in went:
            self._count(value, -1)
        self._graph.touch()

    def add(self, value: Value) -> None:
        """`append`, without counting as an edit."""
        self._check(value)
        self._count(value, 1)
        super().append(value)

    def append(self, value: Value) -> None:
        self.extend([value])

    def extend(self, values: Iterable[Value]) -> None:
        self[len(self) :] = values

    def insert(self, index: SupportsIndex, value: Value) -> None:
        self[index:index] = [value]

    def __setitem__(self, index: SupportsIndex | slice, given: Any) -> None:
        if isinstance(index, slice):
            came, went = self._checked(given), self[index]
            super().__setitem__(index, came)
        else:
            came, went = self._checked([given]), [self[index]]
            super().__setitem__(index, given)
        self._changed(came, went)

    def __delitem__(self, index: SupportsIndex | slice) -> None:
        went = self[index] if isinstance(index, slice) else [self[index]]
        super().__delitem__(index)
        self._changed(went=went)

    def pop(self, index: SupportsIndex = -1) -> Value:
        value = self[index]
        del self[index]
        return value

    def remove(self, value: Value) -> None:
        del self[self.index(value)]

    def clear(self) -> None:
        del self[:]

    def reverse(self) -> None:
        self[:] = self[::-1]

    def sort(self, **how: Any) -> None:
        self[:] = sorted(self, **how)

    def __iadd__(self, values: Iterable[Value]) -> _ValueList:  # type: ignore[override, misc]
        self.extend(values)
        return self

    def __imul__(self, times: SupportsIndex) -> _ValueList:
        self[:] = list(self) * times
        return self

    def __copy__(self) -> list[Value]:
        return list(self)


class Inputs(_ValueList):
    __slots__ = ("_counts",)

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._counts: dict[Value, int] = {}  # a swap holds one value twice for a moment

    def _check(self, value: Value) -> None:
        _check(self._graph, value, "input")

    def _count(self, value: Value, change: int) -> None:
        count = self._counts.pop(value, 0) + change
        if count:
            self._counts[value] = count
        _set_role(self._graph, value, INPUT, count > 0)


class Outputs(_ValueList):
    __slots__ = ("_places",)

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._places: dict[Value, int] = {}  # a cache of each value's position

    def replace(self, old: Value, new: Value) -> None:
        """Puts `new` wherever `old` is. Replacing each of many outputs takes linear time."""
        while old.output_count and old is not new:
            place = self._places.get(old, len(self))
            if self[place : place + 1] != [old]:
                self._places = {value: index for index, value in enumerate(self)}
                place = self._places[old]
            self[place] = new
            self._places[new] = self._places.pop(old)

    def _check(self, value: Value) -> None:
        _check(self._graph, value, "output")

    def _count(self, value: Value, change: int) -> None:
        value.output_count += change
        _set_role(self._graph, value, 0, True)


class Initializers(MutableMapping[str, Value]):
    """Values by name. An array may be assigned in place of a value."""

    __slots__ = ("_graph", "by_name")

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.by_name: dict[str, Value] = {}

    def __getitem__(self, name: str) -> Value:
        return self.by_name[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if not isinstance(name, str) or not name:
            raise GraphError(f"an initializer's name is a non-empty string, not {name!r}.")
        old = self.by_name.get(name)
        if not isinstance(value, Value):
            tensor = value if isinstance(value, Tensor) else Tensor(value)
            value = old or self._graph.names.get(name) or self._graph.forward_refs.pop(name, None) or Value(name)
            _check(self._graph, value, "initializer")
            value._tensor, value.content = tensor, None
            if not value.is_graph_input():  # an input's type constrains the feeds, not just the default
                value.set_inferred(tensor.type)
        _check(self._graph, value, "initializer")
        if value.name and value.name != name:
            raise GraphError(f"the value {value.name!r} cannot be stored as the initializer {name!r}. Rename it first.")
        if old is not None and old is not value:
            _set_role(self._graph, old, INITIALIZER, False)
        value.name = name
        self.by_name[name] = value
        self.add(value)
        self._graph.touch()

    def add(self, value: Value) -> None:
        """Stores a value under its name, without counting as an edit."""
        if not value.flags & (INPUT | INITIALIZER):
            self._graph.register(value)
        value.flags |= INITIALIZER
        value.owner = self._graph
        self.by_name.setdefault(value._name, value)

    def remove(self, value: Value) -> None:
        """The opposite of `add`."""
        if self.by_name.get(value.name) is value:
            del self.by_name[value.name]
        _set_role(self._graph, value, INITIALIZER, False)

    def __delitem__(self, name: str) -> None:
        self.remove(self.by_name[name])
        self._graph.touch()

    def __contains__(self, name: object) -> bool:
        return name in self.by_name

    def values(self) -> ValuesView[Value]:
        return self.by_name.values()

    def clear(self) -> None:
        for name in list(self.by_name):
            del self[name]

    def copy(self) -> dict[str, Value]:
        return dict(self.by_name)

    def __ior__(self, other: Iterable[Any]) -> Initializers:
        self.update(other)
        return self

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_name)

    def __len__(self) -> int:
        return len(self.by_name)

    def __repr__(self) -> str:
        return repr(self.by_name)
