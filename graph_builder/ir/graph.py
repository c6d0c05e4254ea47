"""`Graph`, which owns nodes and values and finds them by name, and `Function`, a graph that can be called."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any, cast

from onnx import AttributeProto

from graph_builder.errors import GraphError, suggestion
from graph_builder.ir import order
from graph_builder.ir.attributes import KINDS
from graph_builder.ir.clone import Copier
from graph_builder.ir.containers import Initializers, Inputs, Outputs
from graph_builder.ir.linked_list import NodeList
from graph_builder.ir.node import Node
from graph_builder.ir.value import GENERATED, INITIALIZER, LOADED, OMITTED, PINNED, Value


class Graph:
    """Nodes in order, with inputs, outputs and initializers. It may be changed while it is being iterated over.

    >>> graph = Graph([x := Value("x")])
    >>> graph.append(node := Node("Exp", [x], outputs=["y"]))
    >>> graph.outputs.append(graph.value("y"))
    >>> len(graph), node.outputs[0].is_graph_output()
    (1, True)
    """

    __slots__ = (
        "_counters",
        "_initializers",
        "_inputs",
        "_outputs",
        "around",
        "doc_string",
        "edits",
        "extra",
        "forward_refs",
        "links",
        "loaded_length",
        "metadata",
        "name",
        "names",
        "parent",
        "redefinitions",
    )

    def __init__(
        self,
        inputs: Iterable[Value] = (),
        outputs: Iterable[Value] = (),
        nodes: Iterable[Node] = (),
        initializers: Iterable[Value] = (),
        name: str = "",
    ) -> None:
        self.name = name
        self.doc_string = ""
        self.metadata: dict[str, str] = {}
        self.extra: dict[str, Any] = {}  # proto fields that the IR only passes through
        self.parent: Node | None = None  # the node that holds this graph as an attribute
        self.around: Graph | None = None  # the enclosing graph, until a node holds this one
        self.names: dict[str, Value] = {}  # every value that this graph defines
        self.redefinitions: dict[str, list[Value]] = {}  # duplicate definitions of a name, which `check_order` rejects
        self.forward_refs: dict[str, Value] = {}  # names that are read, and not defined yet
        self.edits = 0  # counts the changes that may outdate inferred types
        self.loaded_length = -1
        self._counters: dict[str, int] = {}
        self.links = NodeList()  # the nodes, in order
        self._inputs, self._outputs, self._initializers = Inputs(self), Outputs(self), Initializers(self)
        for value in inputs:
            self._inputs.add(value)
        for value in initializers:
            self._initializers[value.name] = value
        for node in nodes:
            self.append(node)
        for value in outputs:
            self._outputs.add(value)

    @property
    def inputs(self) -> Inputs:
        return self._inputs

    @inputs.setter
    def inputs(self, values: Iterable[Value]) -> None:
        self._inputs[:] = values

    @property
    def outputs(self) -> Outputs:
        return self._outputs

    @outputs.setter
    def outputs(self, values: Iterable[Value]) -> None:
        self._outputs[:] = values

    @property
    def initializers(self) -> Initializers:
        return self._initializers

    @initializers.setter
    def initializers(self, values: Mapping[str, Value]) -> None:
        kept = dict(values)
        self._initializers.update(kept)
        for name in self._initializers.keys() - kept.keys():
            del self._initializers[name]

    def __iter__(self) -> Iterator[Node]:
        return self.links.forward(self.links.end)

    def __reversed__(self) -> Iterator[Node]:
        return self.links.backward()

    def __len__(self) -> int:
        return self.links.length

    def __bool__(self) -> bool:
        return True

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and node.graph is self

    def nodes_after(self, node: Node | None) -> Iterator[Node]:
        """The nodes that follow one of this graph's, or all of them."""
        return self.links.forward((node and node._link) or self.links.end)

    def in_order(self, nodes: Iterable[Node]) -> list[Node]:
        """Those of the nodes that belong to this graph, in its order. Only the first call walks the graph."""
        if not self.links.is_ranked:
            self.links.assign_ranks()
        return sorted((node for node in nodes if node.graph is self), key=attrgetter("_link.rank"))

    def append(self, node: Node) -> None:
        """Places a node, which is in no graph yet, at the end."""
        self.check_can_take(node, move=False)
        self.attach(node)
        self.touch()

    def value(self, name: str) -> Value:
        """The input, initializer or node output of this graph that has this name."""
        try:
            return self.names[name]
        except KeyError:
            hint = suggestion(str(name), self.names) if len(self.names) < 20_000 else ""
            if node := next((node for node in self if node.name == name and node.outputs), None):
                hint = f" That is a node, whose result is {node.outputs[0].name!r}."
            raise GraphError(f"there is no value named {name!r}.{hint}") from None

    def clone(self) -> Graph:
        """An independent copy. Weights are shared, and a subgraph's copy reads the same outer values."""
        return Copier().graph(self)

    def empty_copy(self) -> Graph:
        """A graph with this one's name and descriptions, and nothing in it."""
        copy = Graph(name=self.name)
        copy.doc_string, copy.metadata = self.doc_string, dict(self.metadata)
        return copy

    def __deepcopy__(self, memo: object) -> Graph:
        return self.clone()

    def check_order(self) -> None:
        """Raises `OrderError` unless each value is defined once, before it is read."""
        order.check_order(self)

    def sort(self) -> None:
        """Puts each node after those that it reads from, at every depth. Nodes that are in order stay as they are."""
        order.sort(self)

    @property
    def outer(self) -> Graph | None:
        """The graph around this one."""
        return (self.parent and self.parent.graph) or self.around

    @property
    def place(self) -> str:
        """The location of a root graph in messages. It is empty for the main graph."""
        return ""

    def is_within(self, other: Graph | None) -> bool:
        """Whether this graph is `other`, or is nested in it."""
        graph: Graph | None = self
        while graph is not None and graph is not other:
            graph = graph.outer
        return graph is not None

    def touch(self) -> None:
        graph: Graph | None = self
        while graph is not None:
            graph.edits += 1
            graph = (graph.parent and graph.parent.graph) or graph.around

    def is_as_loaded(self) -> bool:
        return self.edits == 0 and self.loaded_length == len(self)

    def fresh_name(self, prefix: str) -> str:
        while True:
            self._counters[prefix] = count = self._counters.get(prefix, 0) + 1
            name = f"{prefix}_{count}"
            if name not in self.names and name not in self.forward_refs:
                return name

    def attach(self, node: Node, before: Node | None = None) -> None:
        """Links a node in, at the end by default, without checks and without counting as an edit."""
        nodes, names = self.links, self.names
        node.graph = self
        node._link = nodes.insert(node, ((before and before._link) or nodes.end).previous)
        for value in node.outputs:
            if value._name and value._name not in names:
                names[value._name] = value
            else:
                self.register(value)

    def detach(self, node: Node) -> None:
        """The opposite of `attach`. The node keeps its inputs."""
        assert node._link is not None
        self.links.remove(node._link)
        node.graph = node._link = None
        for value in node.outputs:
            self.unregister(value)

    def discard(self) -> None:
        """Empties a subgraph that is no longer wanted, so that it no longer counts as reading outer values."""
        self._outputs.clear()
        for node in reversed(self):
            node.discard()
        self._inputs.clear()
        self._initializers.clear()

    def check_can_take(self, node: Node, move: bool) -> None:
        """Raises unless the node may be placed in this graph."""
        if not isinstance(node, Node):
            raise GraphError(f"a graph holds Nodes, not {node!r:.80}.")
        if node.graph is not None and not move:
            raise GraphError(f"{node.label} is in a graph already. Use move_before or move_after.")
        if any(value.owner not in (None, self) for value in node.outputs):
            raise GraphError(f"{node.label} computes an output of another graph, and a value has one owner.")
        if any(self.is_within(graph) for graph in node.subgraphs):
            raise GraphError(f"{node.label} cannot be placed inside its own subgraph.")

    def register(self, value: Value) -> None:
        """Adds a value to the symbol table, under a generated name if it has none."""
        if not value._name:
            if value.flags & OMITTED:
                return
            value._name = self.fresh_name(value.producer.op_type.lower() if value.producer else "value")
            value.flags |= GENERATED
        if self.names.setdefault(value._name, value) is not value:
            self.redefinitions.setdefault(value._name, []).append(value)

    def unregister(self, value: Value) -> None:
        name = value._name
        redefinitions = self.redefinitions.get(name)
        if redefinitions is None:
            if self.names.get(name) is value:
                del self.names[name]
            return
        if self.names[name] is value:
            self.names[name] = redefinitions.pop(0)
        elif value in redefinitions:
            redefinitions.remove(value)
        if not redefinitions:
            del self.redefinitions[name]

    def rename_value(self, value: Value, name: str) -> None:
        """What setting `value.name` does within a graph."""
        if value.flags & INITIALIZER:
            if not name or name in self._initializers:
                raise GraphError(
                    f"the initializer {value.name!r} cannot be renamed to {name!r}: that name is not free."
                )
            self._initializers.by_name.pop(value.name, None)
            self._initializers.by_name[name] = value
        if value.is_defined():
            self.unregister(value)
        value._name = name
        if value.is_defined():
            self.register(value)
        self.touch()

    def transfer_name(self, old: Value, new: Value) -> None:
        """Makes `new` replace the graph output or pinned value `old`, and take its name."""
        if old.is_graph_input():  # an input keeps its name, so the output cannot
            name = new.name if new.graph is self else ""
        else:
            name = old.name
            old.name = self.fresh_name(name)
        if not new.can_take_name_in(self) and name != new.name:
            identity = Node("Identity", [new])
            identity.outputs[0].set_inferred(new.type)
            self.append(identity)
            new = identity.outputs[0]
        new.name = name or new.name
        new.declared = old.declared
        new.set_inferred(new.type or old.type)
        new.flags = new.flags & ~LOADED | old.flags & (PINNED | LOADED)
        old.flags &= ~PINNED
        self._outputs.replace(old, new)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(value.name for value in side) for side in (self._inputs, self._outputs))
        return f"<{type(self).__name__} {self.name}({inputs}) -> {outputs}: {len(self)} nodes>"


class Function(Graph):
    """A local function. `parameters` names its attributes, each with its default or None.

    >>> function = Function("Twice", "local", {"": 18})
    >>> function.inputs.append(x := Value("x"))
    >>> function.append(node := Node("Add", [x, x], outputs=["y"]))
    >>> function.outputs += node.outputs
    >>> function
    <Function Twice(x) -> y: 1 nodes>
    """

    __slots__ = ("domain", "opsets", "overload", "parameters")

    def __init__(self, name: str = "", domain: str = "", opsets: Mapping[str, int] | None = None) -> None:
        super().__init__(name=name)
        self.domain = domain
        self.overload = ""
        self.opsets = dict(opsets or {})
        self.parameters: dict[str, Any] = {}

    @property
    def place(self) -> str:
        return f" in function {self.name!r}"

    def empty_copy(self) -> Function:
        copy = Function(self.name, self.domain, self.opsets)
        copy.doc_string, copy.metadata = self.doc_string, dict(self.metadata)
        copy.overload, copy.parameters = self.overload, dict(self.parameters)
        return copy

    def clone(self) -> Function:
        return cast("Function", super().clone())

    @property
    def key(self) -> tuple[str, str, str]:
        """What a node must have as its domain, op type and overload to call this function."""
        return self.domain, self.name, self.overload


KINDS[Graph] = AttributeProto.GRAPH
