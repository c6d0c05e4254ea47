"""Copies of graphs and of nodes. Weights are shared, never duplicated."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from graph_builder.ir.attributes import AttributeRef
from graph_builder.ir.node import Node, blank, graphs_in
from graph_builder.ir.value import INITIALIZER, INPUT, Value

if TYPE_CHECKING:
    from graph_builder.ir.graph import Graph


class Copier:
    """Copies nodes and graphs, and remembers in `values` what each value became.

    With `arguments`, references to a function's attributes are replaced by their values, or dropped if there is none.
    """

    def __init__(self, arguments: Mapping[str, Any] | None = None) -> None:
        self.values: dict[Value, Value | None] = {}
        self._arguments = arguments

    def define(self, value: Value) -> Value:
        copy = self.values[value] = Value(value._name, value._type, value._tensor)
        copy.content, copy.declared, copy.stated = value.content, value.declared, value.stated
        copy.flags = value.flags & ~(INPUT | INITIALIZER)
        return copy

    def defined(self, value: Value) -> Value:
        return self.values.get(value) or self.define(value)

    def node(self, node: Node) -> Node:
        """A copy that is in no graph. Inputs that were not copied before refer to the original values."""
        values = self.values
        inputs = tuple([value and values.get(value, value) for value in node.inputs])
        copy = blank().wire(node._op_type, node._domain, inputs, node.attrs, tuple(map(self.defined, node.outputs)))
        copy.name, copy.overload, copy.extra, copy.origin = node.name, node.overload, node.extra, node.origin
        copy.annotate_like(node)
        if node.subgraphs or (self._arguments is not None and node.attrs):
            attrs = ((name, self.attribute(value)) for name, value in node.attrs.items())
            copy.set_attrs({name: value for name, value in attrs if value is not None})
        return copy

    def attribute(self, value: object) -> object:
        if isinstance(value, AttributeRef) and self._arguments is not None:
            return Copier().attribute(self._arguments.get(value.name))
        if copies := tuple(map(self.graph, graphs_in(value))):
            return copies if isinstance(value, tuple) else copies[0]
        return value

    def graph(self, graph: Graph) -> Graph:
        copy = graph.empty_copy()
        copy.extra = dict(graph.extra)
        copy.forward_refs = {name: self.defined(value) for name, value in graph.forward_refs.items()}
        self.fill(copy, graph.inputs, graph.initializers.values(), list(graph), graph.outputs)
        copy.loaded_length = len(copy) if graph.is_as_loaded() and self._arguments is None else -1
        return copy

    def fill(
        self,
        copy: Graph,
        inputs: Iterable[Value],
        initializers: Iterable[Value],
        nodes: Sequence[Node],
        outputs: Iterable[Value],
    ) -> None:
        for value in inputs:
            copy.inputs.add(self.defined(value))
        for value in initializers:
            copy.initializers.add(self.defined(value))
        for node in nodes:  # define all outputs first, since nodes may be out of order
            for value in node.outputs:
                self.defined(value)
        for node in nodes:
            copy.attach(self.node(node))
        for value in outputs:
            output = self.defined(value)
            if output.graph not in (None, copy):  # a function's argument, returned from one of its subgraphs
                identity = Node("Identity", [output])
                copy.attach(identity)
                output = identity.outputs[0]
            copy.outputs.add(output)
