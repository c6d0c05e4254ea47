"""`g.weights`: the tensors of a checkpoint, as Vars."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.literals import as_tensor
from graph_builder.errors import GraphError, SignatureError, methods_at_users_line, some_of, suggestion
from graph_builder.ir.value import Value
from graph_builder.serde.safetensors import read_checkpoint
from graph_builder.tensors import Tensor


class UnknownWeightError(GraphError, KeyError):
    """A name that a checkpoint does not have."""

    __str__ = GraphError.__str__  # a KeyError would quote its message


@methods_at_users_line()
class Weights(Mapping[str, Var]):
    """A checkpoint's tensors by name. Each becomes an initializer of the main graph when it is first looked up."""

    def __init__(self, emitter: Emitter, source: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        if not isinstance(source, (str, os.PathLike, Mapping)):
            raise SignatureError(f"g.weights takes a path or a dict of arrays, not a {type(source).__name__}.")
        self._emitter = emitter
        self._data: dict[str, Any] = dict(source) if isinstance(source, Mapping) else read_checkpoint(source)
        self._values: dict[str, Value] = {}

    def __getitem__(self, name: str) -> Var:
        if name not in self._data:
            hint = suggestion(str(name), self._data) or f" It has {some_of(self._data, 3) or 'none'}."
            raise UnknownWeightError(f"the checkpoint has no weight {name!r}.{hint}")
        self._emitter.ensure_types()
        value = self._values.get(name)
        if value is None or value.graph is not self._emitter.model.graph or value.name != name:
            tensor = self._data[name] = as_tensor(self._data[name])
            value = self._values[name] = self._initializer(name, tensor)
        return Var(self._emitter, value)

    def _initializer(self, name: str, tensor: Tensor) -> Value:
        """The initializer that holds a tensor. If something else has its name, it gets a number."""
        emitter, graph = self._emitter, self._emitter.model.graph
        free, number = name, 0
        while holder := graph.names.get(free) or graph.forward_refs.get(free):
            if holder.tensor and _are_same(holder.tensor, tensor):
                return holder
            free = f"{name}_{(number := number + 1)}"
        value = emitter.value_cache.value_of(tensor, free)
        graph.initializers.add(value)
        emitter.undo_log.append(lambda: graph.initializers.remove(value))  # unlike a value, this outlasts a function
        return value

    def __contains__(self, name: object) -> bool:
        return name in self._data

    def __iter__(self) -> Iterator[str]:
        return iter(self._data)

    def __len__(self) -> int:
        return len(self._data)

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self._emitter, self._data)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Weights":
        """The same mapping, or its counterpart if its builder has just been copied."""
        return Weights(memo[id(self._emitter)], self._data) if id(self._emitter) in memo else self

    def __repr__(self) -> str:
        return f"<{len(self):,} weights: {some_of(self, 3)}>"


def _are_same(a: Tensor, b: Tensor) -> bool:
    """Whether both are one tensor, perhaps from two calls of `g.weights` for one file."""
    if a.file is None or b.file is None:
        return a is b
    is_same_file = a.file.file.is_at(b.file.file.path) and b.file.file.is_at(a.file.file.path)
    return is_same_file and (a.file.offset, a.type) == (b.file.offset, b.type)
