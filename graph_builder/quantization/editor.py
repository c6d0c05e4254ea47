"""`Editor`: a copy of a model, in which layers are replaced."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from graph_builder.dsl.subgraphs import set_outputs
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.opsets.op_writer import writer_for
from graph_builder.ir.clone import Copier
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import SCOPE_KEY, Node
from graph_builder.ir.splice import remove_if_unused, substitute
from graph_builder.ir.value import PINNED, Value
from graph_builder.ops.operands import Operand, Operators
from graph_builder.tensors import Tensor
from graph_builder.types import Array


class Editor:
    def __init__(self, original: Model) -> None:
        self.model = original.clone()
        self.clones = dict(zip(original.nodes(), self.model.nodes(), strict=True))
        self._emitter = Emitter(self.model, conservative=True)
        self.op = Operators(writer_for(self._emitter))
        self._stored: dict[Tensor, Value] = {}
        self._dropped: list[Value] = []
        self._one: Operand | None = None
        self.nan_by_row: set[Value] = set()  # results whose rows are each either finite or all NaN

    def constant(self, data: Tensor | Array, name: str) -> Operand:
        """Stores a tensor as an initializer of the main graph, once."""
        tensor = data if isinstance(data, Tensor) else Tensor(data)
        if tensor not in self._stored:
            graph = self.model.graph
            self._stored[tensor] = Value(graph.fresh_name(name) if name in graph.names else name, tensor=tensor)
            graph.initializers.add(self._stored[tensor])
        return self.op.wrap(self._stored[tensor])

    def unfoldable_one(self) -> Operand:
        """A scalar 1 that is not constant-folded, since onnxruntime never folds a DequantizeLinear."""
        if self._one is None:
            with self._emitter.inserting_before(next(iter(self.model.graph))):
                # onnxruntime duplicates a DequantizeLinear for each consumer, so the Abs is its only one.
                self._one = self.op.Abs(self.op.DequantizeLinear(np.uint8(1), np.float32(1)))
        return self._one

    @contextmanager
    def before(self, node: Node, serving: Node | None = None) -> Iterator[list[Node]]:
        """Inserts new nodes before `node`, in its scope or that of `serving`.

        The list is filled when the block ends.
        """
        made: list[Node] = []
        with self._emitter.inserting_before(node), self._emitter.atomic() as mark:
            yield made
            made += self._emitter.made_since(mark)
        served = serving or node
        for number, each in enumerate(made):
            each.name = served.name and f"{served.name}_{each.op_type}_{number}"
            if SCOPE_KEY in served.metadata:
                each.metadata[SCOPE_KEY] = served.metadata[SCOPE_KEY]

    def subgraph(self, name: str, write: Callable[[], Sequence[Operand]]) -> Graph:
        graph = self._emitter.new_subgraph(name)
        with self._emitter.inside(graph):
            results = write()
        set_outputs(self._emitter, graph, [result.value for result in results])
        return graph

    def add_copy(self, copier: Copier, node: Node, suffix: str) -> Node:
        """Appends a copy of a node to the subgraph that is being written."""
        copy = copier.node(node)
        copy.name = node.name and f"{node.name}_{suffix}"
        for value in (value for value in copy.outputs if value.name):
            value.name = self._emitter.fresh_name(f"{value.name}_{suffix}")
            value.declared, value.flags = None, value.flags & ~PINNED
        self._emitter.graph.attach(copy)
        return copy

    def replace(self, node: Node, result: Operand, made: list[Node], heir: Node | None) -> None:
        """Replaces a node with `result`. `heir` takes over the node's name and metadata."""
        if heir:
            heir.name = node.name
            heir.annotate_like(node)
        substitute(node.outputs, [result.value], set(made))
        self._dropped += filter(None, node.inputs)
        node.destroy()

    def feed(self, node: Node, index: int, operand: Operand) -> None:
        self._dropped += filter(None, node.inputs[index : index + 1])
        node.replace_input(index, operand.value)

    def rename(self, value: Value, suffix: str) -> None:
        """Renames a value whose numbers change on purpose, so that `compare` does not match it with the original's."""
        assert value.graph is not None
        value.name = value.graph.fresh_name(f"{value.name}_{suffix}")

    def finish(self) -> Model:
        remove_if_unused(self._dropped)
        return self.model
