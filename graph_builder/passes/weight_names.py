"""Gives a weight that the optimizer computed from one other weight the name of that one."""

from collections import Counter
from collections.abc import Iterable

from onnx import TensorProto

from graph_builder.ir.graph import Graph
from graph_builder.ir.traversal import all_graphs
from graph_builder.ir.value import GENERATED, LOADED, Value


class WeightNames:
    def __init__(self) -> None:
        self._inherited: dict[Value, str] = {}

    def derive(self, value: Value, sources: Iterable[Value]) -> None:
        """Notes what a new weight is computed from. It inherits from the largest of those, if there is just one."""
        sizes = {each: each.tensor.size for each in sources if each.tensor and each.elem_type != TensorProto.INT64}
        most = max([2, *sizes.values()])
        largest = [each for each, size in sizes.items() if size == most]
        if len(largest) == 1 and value.flags & (GENERATED | LOADED):
            (source,) = largest
            if source in self._inherited or not source.flags & GENERATED:
                self._inherited[value] = self._inherited.get(source, source.name)

    def restore(self, root: Graph) -> list[str]:
        """Renames the weights whose source is gone, and returns their names. Several parts of one are numbered."""
        heirs = {value: name for value, name in self._inherited.items() if value.is_initializer()}
        self._inherited.clear()
        taken = {name for graph in all_graphs(root) for name in graph.names} if heirs else set()
        counts, given = Counter(heirs.values()), []
        for value, name in heirs.items():
            if name not in taken and not value.is_public():
                new = name if counts[name] == 1 else root.fresh_name(name)
                if new not in taken:
                    value.name = new
                    given.append(new)
        return given
