"""Common subexpression elimination while a model is read.

Exporters repeat constants and shape computations in every layer, often as half of all nodes. A node that is never built
need not be checked, merged and removed. `cse` finds the same nodes, and more, in a model that was read in full.
"""

from collections.abc import Callable, Sequence
from typing import Any

from onnx import ModelProto, TensorProto

from graph_builder.data_files import FileRange
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.value import PINNED, Value
from graph_builder.ops import Trait, having
from graph_builder.schemas import history
from graph_builder.serde.reader import Reader
from graph_builder.serde.scopes import name_nodes


class NumberingReader(Reader):
    """Leaves out each node of the main graph that repeats an earlier one. Its output's name is an alias meanwhile."""

    def __init__(self, locate: Callable[[TensorProto], FileRange | None] | None = None) -> None:
        super().__init__(locate)
        self._first: dict[tuple[object, ...], str] = {}  # the name of the result, by operation and inputs
        self._aliases: list[str] = []
        self._outputs: set[str] = set()
        self._impure = set(having(Trait.RANDOM))

    def model(self, proto: ModelProto) -> Model:
        self._outputs = {output.name for output in proto.graph.output}
        self._impure.update(function.name for function in proto.functions)
        model = super().model(proto)
        names = model.graph.names
        if model.graph.redefinitions or any(value.flags & PINNED for value in names.values()):
            return Reader(self._locate).model(proto)  # an error or an annotation may refer to any name
        for alias in self._aliases:
            del names[alias]
        if self._aliases:
            name_nodes(model.graph)  # as after any rewrite
        return model

    def earlier_node(
        self, graph: Graph, op_type: str, attrs: dict[str, Any], inputs: Sequence[Value | None], name: str
    ) -> Node | None:
        if op_type in self._impure or not name or graph.around or type(graph) is Function:
            return None
        first, names = self._first.setdefault((op_type, id(attrs), *inputs), name), graph.names
        if first == name or name in self._outputs or name in names or name in graph.forward_refs:
            return None
        if not history("", op_type):  # an unknown operator may be random
            return None
        names[name] = names[first]
        self._aliases.append(name)
        return names[first].producer
