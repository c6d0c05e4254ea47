"""`g.constants_`: for each constant, the node that computes it."""

from collections.abc import Callable, Iterator, MutableMapping

from onnx import NodeProto

from graph_builder.builder.type_updates import BuilderEmitter
from graph_builder.builder.value_queries import ValueQueries
from graph_builder.ir.node import Node


class ConstantsDict(MutableMapping[str, NodeProto | None]):
    """A view derived from the graph. Converters write to it to keep it up to date, so writes are ignored."""

    def __init__(self, emitter: BuilderEmitter, queries: ValueQueries, proto_of: Callable[[Node], NodeProto]) -> None:
        self._emitter, self._queries, self._proto_of = emitter, queries, proto_of

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._queries.is_constant(name)

    def __getitem__(self, name: str) -> NodeProto | None:
        self._emitter.expand_composites()
        value = self._queries.value(name)
        if value is None or name not in self:
            raise KeyError(name)
        return self._proto_of(value.producer) if value.producer else None

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, list(self._emitter.root.names))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __setitem__(self, name: str, node: NodeProto | None) -> None:
        pass

    def __delitem__(self, name: str) -> None:
        pass

    def clear(self) -> None:
        pass

    def __repr__(self) -> str:
        return repr(dict(self))
