"""Copies of graphs and of parts of graphs. Weights are shared, never duplicated."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from graph_builder.errors import GraphError, some_of
from graph_builder.ir.attributes import AttributeRef
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.node import Node, blank
from graph_builder.ir.traversal import ancestry, captures
from graph_builder.ir.value import INITIALIZER, INPUT, Value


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
        """A copy that is in no graph. What it reads must have been defined, unless it is to read the original."""
        values = self.values
        inputs = tuple([value and values.get(value, value) for value in node.inputs])
        copy = blank().wire(node._op_type, node._domain, inputs, node.attrs, tuple(map(self.defined, node.outputs)))
        copy.name, copy.overload, copy.extra = node.name, node.overload, node.extra
        copy.annotate_like(node)
        if node.subgraphs or (self._arguments is not None and node.attrs):
            attrs = ((name, self._attribute(value)) for name, value in node.attrs.items())
            copy.set_attrs({name: value for name, value in attrs if value is not None})
        return copy

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, AttributeRef) and self._arguments is not None:
            return Copier()._attribute(self._arguments.get(value.name))
        if isinstance(value, tuple) and value and isinstance(value[0], Graph):
            return tuple(map(self.graph, value))
        return self.graph(value) if isinstance(value, Graph) else value

    def graph(self, graph: Graph) -> Graph:
        copy = _empty_like(graph)
        if isinstance(graph, Function):
            assert isinstance(copy, Function)
            copy.overload, copy.parameters = graph.overload, dict(graph.parameters)
        copy.extra = dict(graph.extra)
        copy.awaited = {name: self.defined(value) for name, value in graph.awaited.items()}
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
        for node in nodes:  # first, since nodes may be out of order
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


def _empty_like(graph: Graph) -> Graph:
    copy = Function(graph.name, graph.domain, graph.opsets) if isinstance(graph, Function) else Graph(name=graph.name)
    copy.doc_string, copy.metadata = graph.doc_string, dict(graph.metadata)
    return copy


def extract(graph: Graph, inputs: Iterable[Value | str], outputs: Iterable[Value | str]) -> Graph:
    """An independent graph that computes `outputs` from `inputs`, with the nodes and initializers that this takes.

    >>> x = Value("x")
    >>> first = Node("Exp", [x], outputs=["e"])
    >>> second = Node("Neg", first.outputs, outputs=["y"])
    >>> [node.op_type for node in extract(Graph([x], second.outputs, [first, second]), ["e"], ["y"])]
    ['Neg']
    """
    starts = dict.fromkeys(_own(graph, inputs))
    ends = _own(graph, outputs)
    if not ends:
        raise GraphError("a cut needs at least one output.")
    nodes, sources = ancestry(ends, {*starts, *captures(graph)} if graph.outer else starts)
    unbounded = [value.name for value in sources if value not in starts and not value.is_initializer()]
    if unbounded:
        raise GraphError(f"the cut is unbounded: its outputs also depend on {some_of(unbounded)}. Add to its inputs.")
    weights = [
        value
        for value in graph.initializers.values()
        if (value.is_graph_input() if value in starts else value in sources)  # an input keeps its default
    ]
    weights += [value for value in sources if value.graph is not graph]
    copier, cut = Copier(), Graph(name=graph.name)
    cut.doc_string, cut.metadata = graph.doc_string, dict(graph.metadata)
    # A node may be needed for one output while another of its outputs is fed from outside.
    overridden = [value for value in starts if value.producer in nodes]
    fed = {value: Copier().define(value) for value in overridden}
    for value in overridden:
        copier.define(value)._name = graph.fresh_name(value.name)
    copier.fill(cut, [v for v in starts if v not in fed], weights, graph.in_order(nodes), [])
    for value, stand_in in fed.items():
        copier.defined(value).replace_all_uses_with(stand_in)
        copier.values[value] = stand_in
    cut.inputs, cut.outputs = map(copier.defined, starts), map(copier.defined, ends)
    for value in cut.inputs:
        if not value.is_initializer():
            value._tensor = value.content = None
    return cut


def _own(graph: Graph, values: Iterable[Value | str]) -> list[Value]:
    listed = [values] if isinstance(values, (str, Value)) else values
    found = [value if isinstance(value, Value) else graph.value(value) for value in listed]
    for value in found:
        if value.graph is not graph:
            raise GraphError(f"{value.name!r} does not belong to this graph.")
    return found
