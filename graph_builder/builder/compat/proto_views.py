"""`g.nodes`, `g.inputs` and `g.outputs`: the main graph as lists of protos.

Changes to the lists apply at once, and are resolved by name, as if the nodes were lines of text. Changes inside a proto
are read back only by calls that visit the whole graph anyway, so that building takes linear time.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from itertools import islice

from onnx import NodeProto, ValueInfoProto

from graph_builder.builder.compat.initializers_dict import InitializersDict
from graph_builder.builder.compat.proto_list import ProtoList
from graph_builder.builder.type_updates import BuilderEmitter
from graph_builder.dims import same
from graph_builder.emit import interface
from graph_builder.errors import GraphError
from graph_builder.ir import name_resolution
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import reads
from graph_builder.ir.value import LOADED, Value
from graph_builder.passes.cleanup import remove_restatements
from graph_builder.serde.annotations import pin_differentiated
from graph_builder.serde.reader import Reader
from graph_builder.serde.writer import Writer

_NEAR = 64  # nodes this close to an end of the graph are found by walking there


class ProtoViews:
    """The live proto views of one builder's graph. Changes on either side are copied to the other."""

    def __init__(self, emitter: BuilderEmitter) -> None:
        self._emitter = emitter
        self.nodes, self.inputs, self.outputs = Nodes(emitter), Inputs(emitter), Outputs(emitter)
        self.initializers = InitializersDict(emitter)

    def current(self, typed: bool) -> Model:
        """The model, after reading back the user's changes to live protos."""
        emitter = self._emitter
        if emitter.graph is not emitter.model.graph:
            raise GraphError(
                "this call works on the whole model, and cannot be made inside a branch, loop body or function."
            )
        for view in (self.inputs, self.initializers, self.nodes, self.outputs):
            view.read_back()
        remove_restatements(emitter.model.graph)
        pin_differentiated(emitter.model)
        emitter.sync_declarations()
        if typed:
            emitter.refresh()
        return emitter.model

    @contextmanager
    def editing(self, typed: bool) -> Iterator[Model]:
        """Wraps a call that edits the graph, and then updates the live protos."""
        try:
            yield self.current(typed)
        finally:
            for view in (self.inputs, self.nodes, self.outputs):
                view.refresh()

    def show_renamed(self, values: list[Value]) -> None:
        """Like `editing`, for a rename: updates only the live protos that mention the name."""
        nodes = [node for value in values for node in (value.producer, *(node for node, _ in value.uses)) if node]
        self.nodes.refresh_some(node.enclosing()[-1] for node in nodes)
        self.inputs.refresh_some(values)
        self.outputs.refresh_some(values)


class Nodes(ProtoList[Node, NodeProto]):
    _kind = NodeProto

    def __init__(self, emitter: BuilderEmitter) -> None:
        super().__init__()
        self._emitter = emitter
        self._listed: list[Node] = []  # a cache, for random access far from the ends
        self._listed_at: object = None

    def __len__(self) -> int:
        self._emitter.expand_composites()  # every access asks for the length first
        return len(self._emitter.model.graph)

    def _version(self) -> object:
        graph = self._emitter.model.graph
        return graph, graph.links.removals, len(graph)

    def _items(self, start: int, stop: int) -> list[Node]:
        if self._listed_at == self._version():
            return self._listed[start:stop]
        graph, reach = self._emitter.model.graph, _NEAR + 2 * (stop - start)
        if stop <= reach:
            return list(islice(graph, start, stop))
        if len(graph) - start <= reach:
            return list(islice(reversed(graph), len(graph) - stop, len(graph) - start))[::-1]
        return self._list()[start:stop]

    def _list(self) -> list[Node]:
        if self._listed_at != self._version():
            self._listed, self._listed_at = list(self._emitter.model.graph), self._version()
        return self._listed

    def _find(self, item: Node) -> int | None:
        graph = self._emitter.model.graph
        if item.graph is not graph:
            return None
        if self._listed_at != self._version() and item in (last := list(islice(reversed(graph), _NEAR))):
            return len(graph) - 1 - last.index(item)
        return bisect_left(self._list(), True, key=lambda node: not node.is_before(item))

    def _render(self, item: Node) -> NodeProto:
        return Writer().node(NodeProto(), item)

    def _state(self, item: Node) -> object:
        values = (*item.inputs, *item.outputs, *(reads(item) if item.subgraphs else ()))
        return (
            (item.op_type, item.domain, item.overload, item.name, item.doc_string, item.attrs, item.extra),
            [value.name if value else "" for value in values],
            [graph.edits for graph in item.subgraphs],
            dict(item._metadata or ()),
        )

    def _replace(self, start: int, stop: int, protos: list[NodeProto]) -> list[Node]:
        emitter, graph = self._emitter, self._emitter.model.graph
        olds, following = self._items(start, stop), self._items(stop, min(stop + 1, len(self)))
        anchor, leaving = next(iter(following), None), dict.fromkeys(olds)
        sources = [self._source(proto, leaving) for proto in protos]
        if olds:
            self._emitter.snapshot_types()
            emitter.revision += 1
            emitter.value_cache.clear()
        emitter.ensure_types()
        was_listed = self._listed_at == self._version()
        facts = {value: (value.type, value.content) for node in leaving for value in node.outputs if value.uses}
        with emitter.preserving_types():
            for node in leaving:
                emitter.namer.successors.update((value, value.name) for value in node.outputs)
                name_resolution.remove_node(graph, node)
            nodes = [self._place(source, anchor) for source in sources]
        read = {value: (value.type, value.content) for node in nodes for value in node.outputs if value.uses}
        if read.keys() != facts.keys() or not all(same(read[value], facts[value]) for value in read):
            graph.touch()
        if was_listed:
            self._listed[start:stop], self._listed_at = nodes, self._version()
        graph.loaded_length, emitter.is_sorted = -1, False
        return nodes

    def _source(self, proto: NodeProto, leaving: dict[Node, None]) -> Node | NodeProto:
        """The proto's own node, if it is only being moved.

        Else a copy of the proto: the graph holds weights by reference.
        """
        node = self._items_by_proto.get(id(proto))
        if node is not None and node in leaving and not self._is_changed(node):
            del leaving[node]
            return node
        if any(attribute.HasField("g") or attribute.graphs for attribute in proto.attribute):
            Reader().node(proto, Graph())  # validate before anything is removed
        return deepcopy(proto)

    def _place(self, source: Node | NodeProto, anchor: Node | None) -> Node:
        graph = self._emitter.model.graph
        if isinstance(source, Node):
            graph.detach(source)
            graph.attach(source, anchor)
            return source
        loaded = {
            name for name in source.output if name in graph.forward_refs and graph.forward_refs[name].flags & LOADED
        }
        node = Reader().node(source, graph)
        for value in node.outputs:
            if value.name not in loaded:
                value.flags &= ~LOADED
        graph.attach(node, anchor)
        interface.import_domains(self._emitter, [node])
        self._emitter.inference.node(node)
        return node


class _Interface(ProtoList[Value, ValueInfoProto]):
    _kind = ValueInfoProto

    def __init__(self, emitter: BuilderEmitter) -> None:
        super().__init__()
        self._emitter = emitter

    def _values(self) -> list[Value]:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._values())

    def _items(self, start: int, stop: int) -> list[Value]:
        return self._values()[start:stop]

    def _find(self, item: Value) -> int | None:
        return self._values().index(item) if item in self._values() else None

    def _render(self, item: Value) -> ValueInfoProto:
        return Writer().value_info(ValueInfoProto(), item)

    def _state(self, item: Value) -> object:
        return item.name, item.declared, item.type


class Inputs(_Interface):
    def _values(self) -> list[Value]:
        return self._emitter.model.graph.inputs

    def _replace(self, start: int, stop: int, protos: list[ValueInfoProto]) -> list[Value]:
        graph = self._emitter.model.graph
        if olds := graph.inputs[start:stop]:
            self._emitter.snapshot_types()
            del graph.inputs[start:stop]
        for value in olds:
            value.declared = None
            if not value.is_defined():
                name_resolution.release(graph, value)
        at_end = start == len(graph.inputs)
        return [
            interface.add_input(self._emitter, deepcopy(proto), None if at_end else position)
            for position, proto in enumerate(protos, start)
        ]


class Outputs(_Interface):
    def _values(self) -> list[Value]:
        return self._emitter.model.graph.outputs

    def _replace(self, start: int, stop: int, protos: list[ValueInfoProto]) -> list[Value]:
        emitter, graph = self._emitter, self._emitter.model.graph
        emitter.ensure_types()
        values = [name_resolution.refer(graph, proto.name) for proto in protos]
        for value, proto in zip(values, protos, strict=True):
            if not value.is_graph_input() and proto != value.declared:
                if value.declared is not None or value.type is None:  # its type may come from the declaration
                    graph.touch()
                value.declared = deepcopy(proto)
                value.flags &= ~LOADED
                emitter.inference.assign(value, value.type, value.content)
        with emitter.preserving_types():
            graph.outputs[start:stop] = values
        return values
