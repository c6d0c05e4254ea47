"""Names that exist outside the graph: reserved names, names for future inputs, and scopes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from graph_builder.emit.emitter import Emitter
from graph_builder.errors import GraphError


class Names:
    def __init__(self, emitter: Emitter, for_inputs: Iterable[str]) -> None:
        self._emitter = emitter
        self._counters: dict[str, int] = {}
        self.for_inputs = list(for_inputs)

    def of_inputs(self) -> list[str]:
        """The names of the inputs declared so far, then those set aside for future inputs."""
        names = [value.name for value in self._emitter.model.graph.inputs]
        return names + self.for_inputs[len(names) :]

    def of_next_input(self, default: str) -> str:
        count = len(self._emitter.model.graph.inputs)
        return self.for_inputs[count] if count < len(self.for_inputs) else default

    def reserve(self, prefix: str) -> str:
        if not isinstance(prefix, str):
            raise GraphError(f"a name is a string, not {prefix!r:.60}.")
        emitter, name = self._emitter, prefix
        taken = emitter.root.names, emitter.root.forward_refs, emitter.namer.reserved, emitter.namer.former
        while not name or any(name in names for names in taken):
            self._counters[prefix] = self._counters.get(prefix, 1) + 1
            name = f"{prefix}{self._counters[prefix]}"
        emitter.namer.reserved.add(name)
        return name

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        if not isinstance(name, str) or not name:
            raise GraphError(f"a scope's name is a non-empty string, not {name!r}.")
        namer = self._emitter.namer
        with namer.using(f"{namer.scope}{name}/", namer.stem):
            yield
