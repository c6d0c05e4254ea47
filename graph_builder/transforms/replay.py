"""Re-emits nodes with other inputs: one node, a subgraph, or the decomposition of a call."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from graph_builder.dims import same
from graph_builder.dsl.assertions import failure_flag
from graph_builder.dsl.var import Var
from graph_builder.emit.recognition import recognize
from graph_builder.errors import UnsupportedError
from graph_builder.ir.clone import Copier
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.node import Node
from graph_builder.ir.provenance import MARK
from graph_builder.ir.traversal import RecursiveGraphIterator, all_graphs
from graph_builder.ir.value import GENERATED, INITIALIZER, INPUT, OMITTED, Value
from graph_builder.ops.call import UnknownError
from graph_builder.ops.composite.definition import find_composite
from graph_builder.ops.operands import Operand
from graph_builder.ops.transform_calls import TransformCall
from graph_builder.schemas import find_schema
from graph_builder.transforms.transform_builder import TransformBuilder
from graph_builder.types import TensorType


class Replay:
    """Clones nodes at the emitter's insertion point. `values` remaps their inputs; any other value is read as it is.

    With `arguments`, the attributes of a function's call, the nodes' recorded types are dropped and inferred again.
    """

    def __init__(
        self,
        builder: TransformBuilder,
        values: Mapping[Value, Value | None],
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        self._builder, self._copier, self._has_types = builder, Copier(arguments), arguments is None
        self.values = self._copier.values
        self.values.update(values)
        self.nodes: list[Node] = []

    def __getitem__(self, value: Value) -> Value:
        return self.values.get(value) or value

    def graph(self, graph: Graph) -> list[Value]:
        """Copies the initializers and nodes, and gives the outputs."""
        for value in graph.initializers.values():
            if value not in self.values and value.tensor:
                self.values[value] = self._builder.emitter.constant(value.tensor)
        self.all(graph)
        return [self[value] for value in graph.outputs]

    def all(self, nodes: Iterable[Node]) -> None:
        for node in list(nodes):
            self.node(node)

    def node(self, node: Node) -> Node:
        emitter, copy = self._builder.emitter, self._copier.node(node)
        copy.name = node.name if MARK in node.name or failure_flag(node) else ""
        for value in copy.outputs:
            self._rename_copy(value, node.op_type.lower())
        for graph in (graph for subgraph in copy.subgraphs for graph in all_graphs(subgraph)):
            for value in list(graph.names.values()):
                self._rename_copy(value, "value")
        emitter.place(copy)
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            if self._has_types and new.shape is None and isinstance(old.type, TensorType):
                emitter.with_type_stated(new, self._builder.computable_type(old.type))
        self.nodes.append(copy)
        return copy

    def _rename_copy(self, value: Value, word: str) -> None:
        if not value.flags & OMITTED:
            value.name = self._builder.emitter.fresh_name(word)
            value.flags = value.flags & (INPUT | INITIALIZER) | GENERATED
        value.stated = self._builder.computable_type(value.stated) if self._has_types else None
        # Runtimes need the declared ranks of what a subgraph takes and gives.
        declared = value.declared_type if value.is_graph_input() or value.is_graph_output() else None
        value.declared = None
        if declared is not None:
            value.declare(declared.map_sizes(lambda size: size if same(size, 1) and value.is_graph_input() else None))


def replayed(builder: TransformBuilder, graph: Graph, inputs: Sequence[Operand]) -> Replay:
    """Copies a subgraph for these inputs."""
    replay = Replay(builder, {formal: actual.value for formal, actual in zip(graph.inputs, inputs, strict=True)})
    replay.graph(graph)
    return replay


def decompose_node(builder: TransformBuilder, node: Node, inputs: Sequence[Value | None]) -> list[Value | None] | None:
    """Writes a call in simpler operators: as its decomposition, its body or its function. None if it has none.

    A node that ends the body of a composite operator is written as that operator.
    """
    emitter, arguments = builder.emitter, builder.arguments(node)
    if (found := recognize(emitter.model, node)) and (composite := find_composite(found.op_type)):
        operands = [Var(emitter, value) for value in found.inputs]
        return [composite.with_attributes(operands, found.attributes)[found.output].value]
    if arguments is None:
        function = emitter.model.callee(node)
        return None if function is None else list(_inlined(builder, node, function, inputs))
    if results := builder.decomposed(node, inputs):
        return results
    call = replace(TransformCall(**arguments), inputs=inputs)
    body = builder.attempt(lambda: builder.body(call), UnknownError)
    return body and [result.value for result in body]


def _inlined(builder: TransformBuilder, node: Node, function: Function, inputs: Sequence[Value | None]) -> list[Value]:
    emitter = builder.emitter
    emitter.model.functions_callees_first()  # which raises if they call themselves
    for domain, version in function.opsets.items():
        if not emitter.inference.opset(domain):
            emitter.import_opset(domain, version)
    for inner in RecursiveGraphIterator(function):
        own = find_schema(inner.domain, inner.op_type, function.opsets.get(inner.domain, 0))
        if own is not None and own is not emitter.inference.schema(inner.domain, inner.op_type):
            raise UnsupportedError(
                f"its {inner.op_type} is of another opset than the model. g.optimize(opset={emitter.opset}) mends that."
            )
    actuals = dict(zip(function.inputs, [*inputs, *[None] * len(function.inputs)], strict=False))
    return Replay(builder, actuals, function.parameters | node.attrs).graph(function)
