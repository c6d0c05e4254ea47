"""A graph's inputs, outputs and initializers: a list and a dict that tell each value its owner and its role."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, MutableMapping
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
        graph._register(value)
    elif was_source and not is_source:
        graph._unregister(value)
    value._owner = graph if is_source or value._output_count else None


def _through_a_copy(name: str) -> Callable[..., Any]:
    """A list method that is tried on a copy first, so that a refused change leaves nothing half done."""

    def method(self: _ValueList, *args: Any) -> Any:
        values = list(self)
        result = getattr(values, name)(*args)
        self._assign(values)
        return self if result is values else result

    return method


class _ValueList(list[Value]):
    __slots__ = ("_graph",)

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def _check(self, value: Value) -> None:
        raise NotImplementedError

    def _count(self, value: Value, change: int) -> None:
        raise NotImplementedError

    def _assign(self, values: list[Value]) -> None:
        for value in values:
            self._check(value)
        for value in values:
            self._count(value, 1)
        for value in self:
            self._count(value, -1)
        super().__setitem__(slice(None), values)
        self._graph.touch()

    def add(self, value: Value) -> None:
        """`append`, without counting as an edit."""
        self._check(value)
        self._count(value, 1)
        super().append(value)

    def append(self, value: Value) -> None:
        self.add(value)
        self._graph.touch()

    def __setitem__(self, index: SupportsIndex | slice, value: Any) -> None:
        if isinstance(index, slice):
            return _through_a_copy("__setitem__")(self, index, value)  # type: ignore[no-any-return]
        old = self[index]
        self._check(value)
        self._count(value, 1)
        self._count(old, -1)
        super().__setitem__(index, value)
        return self._graph.touch()

    extend = _through_a_copy("extend")
    insert = _through_a_copy("insert")
    remove = _through_a_copy("remove")
    pop = _through_a_copy("pop")
    clear = _through_a_copy("clear")
    __delitem__ = _through_a_copy("__delitem__")
    __iadd__ = _through_a_copy("__iadd__")
    __imul__ = _through_a_copy("__imul__")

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
    __slots__ = ()

    def _check(self, value: Value) -> None:
        _check(self._graph, value, "output")

    def _count(self, value: Value, change: int) -> None:
        value._output_count += change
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
            value = old or Value(name)
            value.tensor, value.type, value.content = tensor, tensor.type, None
        _check(self._graph, value, "initializer")
        if value.name and value.name != name:
            raise GraphError(f"the value {value.name!r} cannot be stored as the initializer {name!r}. Rename it first.")
        if old is not None:
            self.remove(old)
        value.name = name
        self.add(value)
        self._graph.touch()

    def add(self, value: Value) -> None:
        """Stores a value under its name, without counting as an edit."""
        _set_role(self._graph, value, INITIALIZER, True)
        self.by_name.setdefault(value._name, value)

    def remove(self, value: Value) -> None:
        """The opposite of `add`."""
        if self.by_name.get(value._name) is value:
            del self.by_name[value._name]
        _set_role(self._graph, value, INITIALIZER, False)

    def __delitem__(self, name: str) -> None:
        self.remove(self.by_name[name])
        self._graph.touch()

    def __ior__(self, other: Iterable[Any]) -> Initializers:
        self.update(other)
        return self

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_name)

    def __len__(self) -> int:
        return len(self.by_name)

    def __repr__(self) -> str:
        return repr(self.by_name)
