"""Creates fresh symbols, and records for each symbol the values from whose shapes it can be read at run time."""

import re

from graph_builder.dims import Dim, Size, same
from graph_builder.ir.graph import Graph
from graph_builder.ir.value import Value
from graph_builder.types import TensorType, Type


class Symbols:
    def __init__(self) -> None:
        self.sources: dict[Size, dict[tuple[Value, int], None]] = {}
        self.declared: set[str] = set()  # the symbols that inputs name
        self._fresh: dict[tuple[Value, int], Dim] = {}
        self._origins: dict[str, Value] = {}
        self._suffixes: dict[str, int] = {}

    def fresh(self, value: Value, axis: int) -> Dim:
        """The symbol for an axis that nothing is known about. It is the same each time that inference runs."""
        dim = self._fresh.get((value, axis))
        if dim is None or str(dim) in self.declared:
            stem = re.sub(r"[^A-Za-z0-9]+", "_", value.name)[-32:].strip("_")
            name = stem = f"{stem if stem[:1].isalpha() else f'v{stem}'}_dim{axis}"
            while name in self._origins or name in self.declared:
                self._suffixes[stem] = self._suffixes.get(stem, 0) + 1
                name = f"{stem}_{self._suffixes[stem]}"
            dim = self._fresh[value, axis] = Dim(name)
            self._origins[name] = value
        return dim

    def fill(self, value: Value, type_: TensorType) -> TensorType:
        """The type with a fresh symbol for each unknown size. The value is recorded as a source of its sizes."""
        sizes = [self.fresh(value, axis) if size is None else size for axis, size in enumerate(type_.sizes())]
        for axis, size in enumerate(sizes):
            if isinstance(size, Dim):
                self.sources.setdefault(size, {})[value, axis] = None
        return type(type_)(type_.elem_type, sizes) if type_.has_gaps else type_

    def source(self, size: Size, graph: Graph) -> tuple[Value, int] | None:
        """A value that `graph` can read, and the axis of it that has this size."""
        for value, axis in self.sources.get(size, ()):
            found = (value.shape or ())[axis : axis + 1]
            # `with_shape` may have given the axis another name since its symbol was created.
            holds = same(found, (size,)) or (found and same(self._fresh.get((value, axis)), size))
            if holds and value.is_defined() and graph.is_within(value.graph):
                return value, axis
        return None

    def outside(self, subgraph: Graph, type_: Type | None) -> Type | None:
        """The type as seen from outside a subgraph, where the symbols that arose in it mean nothing."""

        def arose_inside(name: str) -> bool:
            owners = (value.graph for value, _ in self.sources.get(Dim(name), ()))
            return name not in self.declared and not any(graph and not graph.is_within(subgraph) for graph in owners)

        def seen(size: Size | None) -> Size | None:
            return None if isinstance(size, Dim) and any(map(arose_inside, size.symbols)) else size

        return type_ and type_.map_sizes(seen)

    def forget(self, value: Value) -> None:
        """Frees the names of the symbols of a value whose creation was undone."""
        for axis in range(len(value.shape or ())):
            if (dim := self._fresh.pop((value, axis), None)) is not None:
                del self._origins[str(dim)]
                self.sources.pop(dim, None)
