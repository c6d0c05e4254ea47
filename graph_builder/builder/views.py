"""`g.nodes`, `g.inputs` and `g.outputs` act as lists of protos, and `g.initializers_dict` as a dict of arrays.

A proto is made when it is asked for, and stays live: it is kept with its bytes as they were when it last agreed with the
graph. A call that goes over the whole graph reads back those that differ, and refreshes the others afterwards.
Changes to the lists themselves count at once, and work by name, as if the nodes were lines of text.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, MutableMapping, MutableSequence
from typing import Any, Generic, TypeVar

from onnx import NodeProto, SparseTensorProto, TensorProto, ValueInfoProto

from graph_builder.emit import interface
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.literals import as_tensor
from graph_builder.emit.lowering import usual_version
from graph_builder.errors import GraphError, OutOfRangeError
from graph_builder.infer.call import content_of
from graph_builder.ir import naming
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.value import LOADED, Value
from graph_builder.serde.reader import Reader
from graph_builder.serde.writer import Writer
from graph_builder.tensors import BORROWED_BYTES, SparseTensor, Tensor

_Item = TypeVar("_Item", Node, Value)
_Proto = TypeVar("_Proto", NodeProto, ValueInfoProto)


class _ProtoList(MutableSequence[_Proto], Generic[_Item, _Proto]):
    _kind: type[_Proto]

    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._lent: dict[_Item, tuple[_Proto, bytes, int]] = {}  # with its bytes, and the graph's edits at that time

    @property
    def _graph(self) -> Graph:
        return self._emitter.model.graph

    def _items(self) -> list[_Item]:
        raise NotImplementedError

    def _render(self, item: _Item) -> _Proto:
        raise NotImplementedError

    def _replace(self, start: int, stop: int, protos: list[_Proto]) -> list[_Item]:
        """Puts the protos in the place of the items from `start` to `stop`, and returns the new items."""
        raise NotImplementedError

    def _keep(self, item: _Item, proto: _Proto) -> _Proto:
        self._lent[item] = proto, proto.SerializeToString(), self._graph.edits
        return proto

    def _lend(self, item: _Item) -> _Proto:
        if item not in self._lent:
            return self._keep(item, self._render(item))
        proto, agreed, edits = self._lent[item]
        if edits != self._graph.edits and proto.SerializeToString() == agreed:
            current = self._render(item)
            if current != proto:
                proto.CopyFrom(current)
            self._keep(item, proto)
        return proto

    def read_back(self) -> None:
        changed = {item for item, (proto, agreed, _) in self._lent.items() if proto.SerializeToString() != agreed}
        places = [index for index, item in enumerate(self._items()) if item in changed] if changed else []
        if places:
            self[places[0] : places[-1] + 1] = self[places[0] : places[-1] + 1]

    def refresh(self) -> None:
        if self._lent:
            present = set(self._items())
            self._lent = {item: entry for item, entry in self._lent.items() if item in present}
            for item in self._lent:
                self._lend(item)

    def _splice(self, start: int, stop: int, given: Iterable[_Proto]) -> None:
        protos = list(given)
        for proto in protos:
            if not isinstance(proto, self._kind):
                raise GraphError(f"this list holds {self._kind.__name__}s, not {type(proto).__name__}s.")
        self._emitter.ensure_types()
        for item, proto in zip(self._replace(start, stop, protos), protos, strict=True):
            self._keep(item, proto)

    def _position(self, index: Any) -> int:
        position, length = operator.index(index), len(self)
        if not -length <= position < length:
            raise OutOfRangeError(f"the index {position} is out of range for a list of {length}.")
        return position % length

    def __len__(self) -> int:
        return len(self._items())

    def __iter__(self) -> Iterator[_Proto]:
        return map(self._lend, list(self._items()))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(self._lend, self._items()[index]))
        return self._lend(self._items()[self._position(index)])

    def __setitem__(self, index: Any, given: Any) -> None:
        if not isinstance(index, slice):
            self._splice(self._position(index), self._position(index) + 1, [given])
        elif index.step in (None, 1):
            start, stop, _ = index.indices(len(self))
            self._splice(start, max(start, stop), given)
        else:
            self._as_a_list(operator.setitem, index, given)

    def __delitem__(self, index: Any) -> None:
        if isinstance(index, slice) and index.step not in (None, 1):
            self._as_a_list(operator.delitem, index)
        else:
            self[index if isinstance(index, slice) else slice(self._position(index), self._position(index) + 1)] = []

    def _as_a_list(self, change: Callable[..., object], *args: Any, **keywords: Any) -> None:
        protos = list(self)
        change(protos, *args, **keywords)
        self[:] = protos

    def insert(self, index: int, value: _Proto) -> None:
        self[index:index] = [value]

    def extend(self, values: Iterable[_Proto]) -> None:
        self[len(self) :] = values

    def clear(self) -> None:
        self[:] = []

    def reverse(self) -> None:
        self._as_a_list(list.reverse)

    def sort(self, **how: Any) -> None:
        self._as_a_list(list.sort, **how)

    def copy(self) -> list[_Proto]:
        return list(self)

    def __eq__(self, other: object) -> bool:
        return list(self) == (list(other) if isinstance(other, _ProtoList) else other)

    __hash__ = None  # type: ignore[assignment]

    def __add__(self, other: Iterable[_Proto]) -> list[_Proto]:
        return [*self, *other]

    def __radd__(self, other: Iterable[_Proto]) -> list[_Proto]:
        return [*other, *self]

    def __repr__(self) -> str:
        return repr(list(self))


class Nodes(_ProtoList[Node, NodeProto]):
    _kind = NodeProto

    def __init__(self, emitter: Emitter) -> None:
        super().__init__(emitter)
        self._listed: list[Node] = []
        self._listed_at: tuple[Graph | None, int] = None, 0

    def _items(self) -> list[Node]:
        """The nodes as a list. As long as they are only appended to, so is the list."""
        graph, listed = self._graph, self._listed
        if self._listed_at != (graph, graph._nodes.removals) or (listed and listed[-1].graph is not graph):
            listed.clear()
        if len(listed) != len(graph):
            listed += graph.nodes_after(listed[-1] if listed else None)
            if len(listed) != len(graph):
                listed[:] = graph
        self._listed_at = graph, graph._nodes.removals
        return listed

    def __len__(self) -> int:
        return len(self._graph)

    def _render(self, item: Node) -> NodeProto:
        return Writer().node(NodeProto(), item)

    def _replace(self, start: int, stop: int, protos: list[NodeProto]) -> list[Node]:
        graph, emitter, listed = self._graph, self._emitter, self._items()
        copies = [
            _copy(proto) for proto in protos
        ]  # the graph holds weights by reference, and the user may go on editing
        for copy in copies:
            if any(attribute.HasField("g") or attribute.graphs for attribute in copy.attribute):
                Reader().node(copy, Graph())  # whatever is refused must be so before anything is removed
        anchor = listed[stop] if stop < len(listed) else None
        for node in listed[start:stop]:
            self._lent.pop(node, None)
            naming.remove_node(graph, node)
        nodes = []
        for copy in copies:
            nodes.append(node := Reader().node(copy, graph))
            graph.attach_before(node, anchor)
            for value in node.outputs:
                if value.declared is None:
                    value.flags &= ~LOADED
                if value.is_needed():
                    graph.touch()
            if node.domain not in emitter.model.opsets:
                emitter.import_opset(node.domain, usual_version(emitter, node.domain))
            emitter.inference.node(node)
        listed[start:stop] = nodes
        self._listed_at = graph, graph._nodes.removals
        graph.loaded_length = -1
        return nodes


class _Interface(_ProtoList[Value, ValueInfoProto]):
    _kind = ValueInfoProto

    def _render(self, item: Value) -> ValueInfoProto:
        return Writer().value_info(ValueInfoProto(), item)


class Inputs(_Interface):
    def _items(self) -> list[Value]:
        return self._graph.inputs

    def _replace(self, start: int, stop: int, protos: list[ValueInfoProto]) -> list[Value]:
        graph = self._graph
        olds = graph.inputs[start:stop]
        if olds:
            del graph.inputs[start:stop]
        for value in olds:
            self._lent.pop(value, None)
            value.declared = None
            if not value.is_defined():
                naming.release(graph, value)
        at_end = start == len(graph.inputs)
        return [
            interface.add_input(self._emitter, _copy(proto), None if at_end else start + i)
            for i, proto in enumerate(protos)
        ]


class Outputs(_Interface):
    def _items(self) -> list[Value]:
        return self._graph.outputs

    def _replace(self, start: int, stop: int, protos: list[ValueInfoProto]) -> list[Value]:
        graph, values = self._graph, []
        for value in graph.outputs[start:stop]:
            self._lent.pop(value, None)
        for proto in protos:
            values.append(value := naming.refer(graph, proto.name))
            if not value.is_graph_input():
                value.declared = _copy(proto)
                value.flags &= ~LOADED
        graph.outputs[start:stop] = values
        return values


def _copy(proto: Any) -> Any:
    copy = type(proto)()
    copy.CopyFrom(proto)
    return copy


class Weights(MutableMapping[str, Any]):
    """Each initializer as it was given: an array, or for a loaded one a proto."""

    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._lent: dict[Value, tuple[Any, Tensor]] = {}

    def __getitem__(self, name: str) -> Any:
        value = self._emitter.model.graph.initializers[name]
        tensor = value.tensor
        if tensor is None or (value in self._lent and self._lent[value][1] is tensor):
            return tensor and self._lent[value][0]
        if isinstance(tensor, SparseTensor):
            held: Any = SparseTensorProto(dims=tensor.shape)
            tensor.values.write(held.values)
            if tensor.indices:
                tensor.indices.write(held.indices)
        elif tensor.array is None:
            tensor.write(held := TensorProto())
            held.name = name
        else:
            held = (
                tensor.array
                if tensor.array.nbytes >= BORROWED_BYTES and tensor.array.flags.writeable
                else tensor.array.copy()
            )
        self._hold(value, held)
        return held

    def _hold(self, value: Value, held: Any) -> None:
        """Makes what the user holds the storage of the initializer, which is then shared with nothing else."""
        value.tensor = tensor = as_tensor(held)
        if tensor.array is not None and tensor.array.dtype == getattr(held, "dtype", None) and hasattr(held, "flat"):
            tensor.array = held
        self._lent[value] = held, tensor

    def read_back(self) -> None:
        for value, (held, tensor) in list(self._lent.items()):
            if value.tensor is not tensor or value.graph is None:
                del self._lent[value]
                continue
            self._hold(value, held)
            self._emitter.revision += 1
            new = self._lent[value][1]
            if new.type is not tensor.type or (value.content is not None and value.content != content_of(new)):
                value.graph.touch()

    def __setitem__(self, name: str, data: Any) -> None:
        self._emitter.ensure_types()
        holder = self._emitter.model.graph.names.get(name)
        if holder is not None and holder.producer is not None:  # as when a converter folds a node, and then removes it
            self._emitter.model.graph.initializers[name] = Value(name, None, as_tensor(data))
        else:
            interface.add_named_initializer(self._emitter, data, name, exists=True)

    def __delitem__(self, name: str) -> None:
        graph = self._emitter.model.graph
        value = graph.initializers.pop(name)
        value.tensor = None
        if not value.is_defined():
            naming.release(graph, value)

    def __contains__(self, name: object) -> bool:
        return name in self._emitter.model.graph.initializers.by_name

    def __iter__(self) -> Iterator[str]:
        return iter(self._emitter.model.graph.initializers)

    def __len__(self) -> int:
        return len(self._emitter.model.graph.initializers)

    def assign(self, weights: Any) -> None:
        kept = {name: as_tensor(data) for name, data in dict(weights).items()}
        for name in [name for name in self if name not in kept]:
            del self[name]
        self.update(kept)

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def __repr__(self) -> str:
        return repr({name: value.type for name, value in self._emitter.model.graph.initializers.items()})


class Views:
    def __init__(self, emitter: Emitter) -> None:
        self.nodes, self.inputs, self.outputs = Nodes(emitter), Inputs(emitter), Outputs(emitter)
        self.weights = Weights(emitter)

    def read_back(self) -> None:
        for view in (self.inputs, self.weights, self.nodes, self.outputs):
            view.read_back()

    def refresh(self) -> None:
        for view in (self.inputs, self.nodes, self.outputs):
            view.refresh()
