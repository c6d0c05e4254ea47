"""`Node`: one call of an operator, with the mutators that keep uses and owners right."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from onnx import AttributeProto

from graph_builder.errors import GraphError, OutOfRangeError, SignatureError
from graph_builder.ir.attributes import KINDS, Attributes, as_attribute_of
from graph_builder.ir.origin import FROM_FILE, Origin
from graph_builder.ir.provenance import MARK, parse_mark, with_mark
from graph_builder.ir.value import GENERATED, Value

if TYPE_CHECKING:
    from graph_builder.ir.graph import Graph
    from graph_builder.ir.linked_list import Link

NO_ATTRS: dict[str, Any] = {}
SCOPE_KEY = "namespace"  # the metadata that records `g.scope`; exporters use the same key


class Node:
    """A call of an operator. `inputs` and `outputs` are tuples of values; None marks an omitted input.

    `outputs=` is a number, or the outputs' names. A node is in no graph until it is appended or inserted.

    >>> node = Node("Split", [Value("x")], {"axis": 1, "num_outputs": 2}, outputs=["left", "right"])
    >>> node, node.attributes["axis"]
    (<Node left, right = Split(x)>, 1)
    """

    __slots__ = (
        "_domain",
        "_link",
        "_metadata",
        "_op_type",
        "attrs",
        "doc_string",
        "extra",
        "graph",
        "inputs",
        "name",
        "origin",
        "outputs",
        "overload",
        "subgraphs",
    )
    _op_type: str
    _domain: str
    overload: str
    name: str
    doc_string: str
    inputs: tuple[Value | None, ...]
    outputs: tuple[Value, ...]
    attrs: dict[str, Any]  # `attributes`, for reading only: the dict may be shared
    subgraphs: tuple[Graph, ...]
    graph: Graph | None
    origin: Origin
    extra: dict[str, Any] | None  # proto fields that the IR only passes through
    _metadata: dict[str, str] | None
    _link: Link | None

    def __init__(
        self,
        op_type: str,
        inputs: Iterable[Value | None],
        attributes: Mapping[str, Any] | None = None,
        *,
        outputs: int | Sequence[str] = 1,
        domain: str = "",
        name: str = "",
    ) -> None:
        op_type, domain, name = map(_text, (op_type, domain, name))
        if isinstance(inputs, Value):
            raise GraphError(f"a node's inputs are a list of Values, not {inputs!r} alone.")
        attrs = _converted(op_type, domain, attributes or {})
        self.wire(op_type, domain, tuple(map(_checked, inputs)), NO_ATTRS, _new_outputs(outputs))
        self.name = name
        self._adopt_attrs(attrs)

    def wire(
        self,
        op_type: str,
        domain: str,
        inputs: tuple[Value | None, ...],
        attrs: dict[str, Any],
        outputs: tuple[Value, ...],
    ) -> Node:
        """Initializes a `blank()` node, without checks, from valid parts that hold no subgraph."""
        self._op_type = op_type
        self._domain = domain
        self.inputs = inputs
        self.attrs = attrs
        self.outputs = outputs
        self.name = self.overload = self.doc_string = ""
        self.subgraphs = ()
        self.origin = FROM_FILE
        self.graph = self.extra = self._metadata = self._link = None
        index = 0
        for value in inputs:
            if value is not None:
                if value._uses:
                    value.add_use((self, index))
                else:
                    value._uses, value._use_index = self, index
            index += 1  # noqa: SIM113 (enumerate costs a tenth of this call)
        for output in outputs:
            output.producer = self
        return self

    @property
    def op_type(self) -> str:
        return self._op_type

    @op_type.setter
    def op_type(self, op_type: str) -> None:
        if op_type != self._op_type:
            self._op_type = _text(op_type)
            self._touch()

    @property
    def domain(self) -> str:
        return self._domain

    @domain.setter
    def domain(self, domain: str) -> None:
        if domain != self._domain:
            self._domain = _text(domain)
            self._touch()

    @property
    def attributes(self) -> Attributes:
        return Attributes(self)

    @attributes.setter
    def attributes(self, attributes: Mapping[str, Any]) -> None:
        self._adopt_attrs(_converted(self.op_type, self.domain, attributes))

    def set_attrs(self, attrs: dict[str, Any]) -> None:
        """Replaces all attributes with values that are in the IR's form already."""
        self.attrs = attrs
        self.subgraphs = tuple(graph for value in attrs.values() for graph in graphs_in(value))
        for graph in self.subgraphs:
            graph.parent = self
        self._touch()

    def _adopt_attrs(self, attrs: dict[str, Any]) -> None:
        """`set_attrs` for a user's values. A graph that another node holds is copied.

        A subgraph's reads of outer values count as uses only while a node holds it.
        """

        def own(graph: Graph) -> Graph:
            if self.graph is not None and self.graph.is_within(graph):
                raise GraphError(f"{self.label} cannot hold a graph that it is inside of.")
            return graph if graph.parent in (None, self) else graph.clone()

        for name, value in attrs.items():
            if graphs := tuple(map(own, graphs_in(value))):
                attrs[name] = graphs if isinstance(value, tuple) else graphs[0]
        before = self.subgraphs
        self.set_attrs(attrs)
        for graph in set(before).difference(self.subgraphs):
            graph.parent = graph.around = None
            for value, use in _reads_within(graph):
                if value.graph is None or not value.graph.is_within(graph):
                    value.drop_use(use)
        for graph in self.subgraphs:
            for value, use in _reads_within(graph) if graph not in before else ():
                value.add_use(use)

    @property
    def metadata(self) -> dict[str, str]:
        if self._metadata is None:
            self._metadata = {}
        return self._metadata

    @metadata.setter
    def metadata(self, metadata: Mapping[str, str]) -> None:
        self._metadata = dict(metadata)

    @property
    def label(self) -> str:
        """What messages call the node."""
        name = self.name or next((value.name for value in self.outputs if value.name), "")
        return f"node {name!r} ({self.op_type})"

    def annotate_like(self, other: Node) -> None:
        """Takes over the doc string, metadata and provenance of `other`, where this node has none of its own."""
        self.doc_string = self.doc_string or other.doc_string
        if MARK in other.name and MARK not in self.name and self.outputs:
            self.name = with_mark(self.name or self.outputs[0].name, parse_mark(other.name)[0])
        if other._metadata:
            self._metadata = other._metadata | (self._metadata or {})

    def _touch(self) -> None:
        if self.graph is not None:
            self.graph.touch()

    def insert_before(self, node: Node) -> None:
        """Places this node, which is in no graph yet, just before `node`."""
        self._place(node, after=False, move=False)

    def insert_after(self, node: Node) -> None:
        """Places this node, which is in no graph yet, just after `node`."""
        self._place(node, after=True, move=False)

    def move_before(self, node: Node) -> None:
        """Takes this node from where it is, and places it just before `node`."""
        self._place(node, after=False, move=True)

    def move_after(self, node: Node) -> None:
        """Takes this node from where it is, and places it just after `node`."""
        self._place(node, after=True, move=True)

    def _place(self, anchor: Node, after: bool, move: bool) -> None:
        if not isinstance(anchor, Node):
            raise GraphError(f"a node is placed beside a Node, not beside {anchor!r:.80}.")
        graph, link = anchor.graph, anchor._link
        if graph is None or link is None:
            raise GraphError(f"{anchor.label} is in no graph, so nothing can be placed beside it.")
        if move and anchor is self:
            return
        graph.check_can_take(self, move)
        if self.graph is not None:
            self._touch()
            self.graph.detach(self)
        for value in self.outputs:
            if value.flags & GENERATED and value.name in graph.names:
                value._name = graph.fresh_name(self.op_type.lower())
        graph.attach(self, link.next.node if after else anchor)
        graph.touch()

    def is_before(self, other: Node) -> bool:
        """Whether this node comes first. A node in a subgraph stands where the node that holds the subgraph does."""
        if (graph := self.graph) is not None and graph is other.graph and self._link and other._link:
            if not graph.links.is_ranked:
                graph.links.assign_ranks()
            return self._link.rank < other._link.rank
        ours = {node.graph: node for node in self.enclosing()}
        for theirs in other.enclosing():
            if theirs.graph is not None and theirs.graph in ours:
                return ours[theirs.graph].is_before(theirs)
        raise GraphError(f"{self.label} and {other.label} are not in the same graph.")

    def holder_in(self, graph: Graph) -> Node | None:
        """The node of `graph` that is this one, or that holds it in a subgraph."""
        return next((node for node in self.enclosing() if node.graph is graph), None)

    def enclosing(self) -> list[Node]:
        """This node, the one that holds its graph, and so on outwards."""
        chain = [self]
        while (graph := chain[-1].graph) is not None and graph.parent is not None:
            chain.append(graph.parent)
        return chain

    def add_input(self, value: Value | None) -> None:
        self._set_inputs((*self.inputs, _checked(value)))

    def replace_input(self, index: int, value: Value | None) -> None:
        inputs = list(self.inputs)
        index = self._index(index, len(inputs), "input")
        old, inputs[index] = inputs[index], _checked(value)
        if old is not None:
            old.drop_use((self, index))
        if value is not None:
            value.add_use((self, index))
        self.inputs = tuple(inputs)
        self._touch()

    def replace_input_with(self, old: Value, new: Value | None) -> None:
        """Replaces each of this node's reads of `old`."""
        self._set_inputs(tuple(_checked(new) if value is old else value for value in self.inputs))

    def remove_input(self, index: int) -> None:
        index = self._index(index, len(self.inputs), "input")
        self._set_inputs(self.inputs[:index] + self.inputs[index + 1 :])

    def _set_inputs(self, inputs: tuple[Value | None, ...]) -> None:
        for index, value in enumerate(self.inputs):
            if value is not None:
                value.drop_use((self, index))
        self.inputs = inputs
        for index, value in enumerate(inputs):
            if value is not None:
                value.add_use((self, index))
        self._touch()

    def add_output(self) -> Value:
        value = Value()
        value.producer = self
        self.outputs += (value,)
        if self.graph is not None:
            self.graph.register(value)
        self._touch()
        return value

    def erase_output(self, index: int) -> None:
        """Removes an output, which must have no uses."""
        index = self._index(index, len(self.outputs), "output")
        value = self.outputs[index]
        _refuse_if_used(value)
        if self.graph is not None:
            self.graph.unregister(value)
        self.outputs = self.outputs[:index] + self.outputs[index + 1 :]
        value.producer = None
        self._touch()

    def destroy(self) -> None:
        """Removes the node from its graph and from the uses of what it reads. Its outputs must have no uses."""
        for value in self.outputs:
            if value.is_needed():
                _refuse_if_used(value)
        self._touch()
        self.discard()

    def discard(self) -> None:
        """`destroy`, without asking whether the outputs are used, and without counting as an edit."""
        if self.graph is not None:
            self.graph.detach(self)
        for index, value in enumerate(self.inputs):
            if value is not None:
                value.drop_use((self, index))
        self.inputs = ()
        for graph in self.subgraphs:
            graph.discard()

    def _index(self, index: int, count: int, what: str) -> int:
        if not -count <= index < count:
            raise OutOfRangeError(f"{self.label} has no {what} {index}: it has {count}.")
        return index % count

    def __repr__(self) -> str:
        inputs = ", ".join(value.name if value else "None" for value in self.inputs)
        return f"<Node {', '.join(value.name for value in self.outputs)} = {self.op_type}({inputs})>"


blank = partial(object.__new__, Node)  # an uninitialized node, for `wire`, without the constructor's checks


def graphs_in(attribute: Any) -> tuple[Graph, ...]:
    """The subgraphs in an attribute's value."""
    items = attribute if isinstance(attribute, tuple) else (attribute,)
    return items if items and KINDS.get(type(items[0])) == AttributeProto.GRAPH else ()


def _reads_within(graph: Graph) -> Iterator[tuple[Value, tuple[Node, int]]]:
    for node in graph:
        yield from ((value, (node, index)) for index, value in enumerate(node.inputs) if value is not None)
        for subgraph in node.subgraphs:
            yield from _reads_within(subgraph)


def _converted(op_type: str, domain: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(attributes, Mapping):
        raise SignatureError(f"a node's attributes are a dict by name, not {attributes!r:.80}.")
    return {name: as_attribute_of(op_type, domain, name, value) for name, value in attributes.items()}


def _new_outputs(outputs: Any) -> tuple[Value, ...]:
    if isinstance(outputs, int) and outputs >= 0:
        return tuple(Value() for _ in range(outputs))
    names = [outputs] if isinstance(outputs, str) else outputs
    if not isinstance(names, (list, tuple)) or not all(isinstance(name, str) for name in names):
        raise SignatureError(f"outputs= is a number or a list of names, not {outputs!r:.80}.")
    return tuple(map(Value, names))


def _text(text: str) -> str:
    if not isinstance(text, str):
        raise SignatureError(f"an op type, domain and name are strings, not {text!r:.80}.")
    return text


def _checked(value: Value | None) -> Value | None:
    if value is not None and not isinstance(value, Value):
        raise GraphError(f"a node's input is a Value or None, not {value!r:.80}.")
    return value


def _refuse_if_used(value: Value) -> None:
    if value.uses or value.is_graph_output():
        how = f"read by {next(iter(value.uses))[0].label}" if value.uses else "a graph output"
        raise GraphError(f"{value.name!r} still has uses: it is {how}. Call replace_all_uses_with first.")
