"""The IR to protos."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from graph_builder.errors import GraphError
from graph_builder.ir.attributes import AttributeRef, kind_of
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.value import INPUT, LOADED, Value
from graph_builder.serde import ir_version
from graph_builder.serde.assumptions import metadata_with_assumptions
from graph_builder.serde.reader import ATTRIBUTE_FIELDS, read_opsets
from graph_builder.serde.scopes import new_names, node_names
from graph_builder.serde.wire import Wire
from graph_builder.tensors import SparseTensor, Tensor
from graph_builder.types import TensorType, Type, refined, type_from_proto, without_shape

_SCALARS = (AttributeProto.INT, AttributeProto.FLOAT)
_NUMBERS = (AttributeProto.INTS, AttributeProto.FLOATS)


class Writer:
    """`store` fills a tensor's proto. Saving passes one that sends the data to a file."""

    def __init__(self, store: Callable[[Tensor, TensorProto], None] = Tensor.write) -> None:
        self._store = store
        self._renamed: dict[Value, str] = {}
        self._verbatim = False  # the graph is as it was loaded, so its declarations are written as they came
        self._in_function = False
        self._free_initializers = True  # whether an initializer may be there without being an input
        self._types: set[Type | None] = set()
        self._needs = {3}  # the IR versions that the content requires

    def model(self, model: Model) -> ModelProto:
        graph, own = model.graph, model.ir_version
        proto = ModelProto(**model.fields)
        _set_opsets(proto, model.opsets)
        _add_pairs(proto, metadata_with_assumptions(model))
        # Before opset 9, a Constant node holds only floats, so it cannot always stand in for an initializer.
        self._free_initializers = (own or 4) >= 4 or (
            model.opsets.get("", 9) < 9
            and any(
                value.tensor and value.tensor.elem_type != TensorProto.FLOAT and not value.is_graph_input()
                for value in graph.initializers.values()
            )
        )
        self._start(graph)
        self.graph(proto.graph, graph)
        for function in model.functions.values():
            self.function(proto.functions.add(), function)
        if own is None:
            self._needs.update(map(ir_version.for_type, self._types))
            self._needs.update(ir_version.for_opsets(model.opsets_of(root)) for root in model.roots)
        elif model.is_as_loaded():
            self._needs = {own}
        else:
            self._needs = {own} | (self._needs & {ir_version.FREE_INITIALIZERS, ir_version.FUNCTIONS})
        proto.ir_version = max(self._needs)
        return proto

    def _start(self, root: Graph) -> None:
        self._renamed = new_names(root)
        self._verbatim = root.is_as_loaded()
        self._in_function = isinstance(root, Function)

    def _name(self, value: Value | None) -> str:
        return "" if value is None else self._renamed.get(value) or value.name

    def function(self, proto: FunctionProto, function: Function) -> FunctionProto:
        self._start(function)
        self._needs.add(ir_version.FUNCTIONS)
        extra = self._extra(function)
        docs = extra.pop("attribute_docs", {})
        proto.MergeFrom(FunctionProto(**extra))
        _set_texts(proto, function, "name", "domain", "overload", "doc_string")
        _set_opsets(proto, function.opsets)
        proto.input.extend(map(self._name, function.inputs))
        proto.output.extend(map(self._name, function.outputs))
        for name, default in function.parameters.items():
            if default is None:
                proto.attribute.append(name)
            else:
                self.attribute(proto.attribute_proto.add(), name, default)
                self._needs.add(ir_version.ATTRIBUTE_DEFAULTS)
        _set_docs(proto.attribute_proto, docs)
        for value in function.initializers.values():
            self._constant(proto, value)
        self._body(proto, function)
        if function.overload or proto.value_info:
            self._needs.add(ir_version.OVERLOADS)
        return proto

    def graph(self, proto: GraphProto, graph: Graph) -> GraphProto:
        if isinstance(graph, Function):  # a function's body, as a model of its own
            self._verbatim = self._in_function = False
        else:
            proto.MergeFrom(GraphProto(**self._extra(graph)))
        _set_texts(proto, graph, "name", "doc_string")
        if not graph.name and not self._verbatim:
            proto.name = "graph"
        if proto.quantization_annotation:
            self._needs.add(ir_version.ANNOTATIONS)
        for value in graph.inputs:
            self.value_info(proto.input.add(), value)
        for value in graph.initializers.values():
            self._initializer(proto, value)
        self._body(proto, graph)
        if not self._verbatim:
            for value in graph.outputs:
                self.value_info(proto.output.add(), value)
        return proto

    def _extra(self, graph: Graph) -> dict[str, Any]:
        return {
            key: value for key, value in graph.extra.items() if self._verbatim or key not in ("output", "value_info")
        }

    def _initializer(self, proto: GraphProto, value: Value) -> None:
        tensor = value._tensor
        if tensor is None:
            raise GraphError(f"the initializer {value.name!r} has no data. Set its `tensor`.")
        if isinstance(tensor, SparseTensor):
            sparse = proto.sparse_initializer.add()
            self._item(sparse, tensor)
            sparse.values.name = self._name(value)
        elif self._free_initializers or self._verbatim or value.flags & INPUT:
            dense = proto.initializer.add()
            self._store(tensor, dense)
            dense.name = self._renamed.get(value) or value._name
            if not value.flags & INPUT:
                self._needs.add(ir_version.FREE_INITIALIZERS)
            if tensor.elem_type > TensorProto.COMPLEX128:
                self._needs.add(ir_version.for_elem_type(tensor.elem_type))
        else:
            self._constant(proto, value)

    def _constant(self, proto: GraphProto | FunctionProto, value: Value) -> None:
        node = proto.node.add(op_type="Constant", output=[self._name(value)])
        self.attribute(
            node.attribute.add(), "sparse_value" if isinstance(value.tensor, SparseTensor) else "value", value.tensor
        )

    def _body(self, proto: GraphProto | FunctionProto, graph: Graph) -> None:
        if graph.metadata:
            self._add_metadata(proto, graph.metadata)
        wire = Wire(proto, self._add_metadata) if isinstance(proto, GraphProto) and not self._renamed else None
        self._nodes(proto, list(graph), wire)
        if not self._verbatim:
            self._value_infos(proto, graph, wire)

    def _nodes(self, proto: GraphProto | FunctionProto, nodes: list[Node], wire: Wire | None) -> None:
        def write(node: Node, name: str) -> NodeProto:
            written = self.node(proto.node.add(), node)
            if name:
                written.name = name
            return written

        named = zip(nodes, [node.name for node in nodes] if self._verbatim else node_names(nodes), strict=True)
        if wire:
            wire.add_nodes(named, write)
        else:
            for node, name in named:
                write(node, name)

    def _value_infos(self, proto: GraphProto | FunctionProto, graph: Graph, wire: Wire | None) -> None:
        """What was declared, and what was inferred for the values that were built here."""
        add_info, types = proto.value_info.add, self._types
        in_function, lists_interface = self._in_function, isinstance(proto, FunctionProto)
        for name, value in graph.names.items():
            if value.declared is not None:
                if lists_interface or not (value.flags & INPUT or value.output_count):
                    if wire:
                        wire.flush()
                    self.value_info(add_info(), value)
            elif value.producer and not (value.flags & LOADED or value.output_count or in_function):
                type_ = value._type
                if type_ and (type_.signature or not isinstance(type_, TensorType)):
                    types.add(type_)
                    if wire:
                        wire.add_value_info(name, type_)
                    else:
                        add_info(name=self._name(value)).type.CopyFrom(type_.proto)
        if wire:
            wire.flush()

    def value_info(self, proto: ValueInfoProto, value: Value) -> ValueInfoProto:
        type_ = value.type
        if value.declared is None:
            type_ = _generic(value) if self._in_function else type_
        else:
            proto.CopyFrom(value.declared)
            type_ = _completed(value, value.declared)
        if type_ is not None and (type_.signature or not isinstance(type_, TensorType)):
            proto.type.CopyFrom(type_.proto)
        proto.name = self._name(value)
        self._types.add(value.type)
        return proto

    def node(self, proto: NodeProto, node: Node) -> NodeProto:
        proto.op_type = node._op_type
        if self._renamed:
            proto.input.extend(map(self._name, node.inputs))
            proto.output.extend(map(self._name, node.outputs))
        else:
            inputs = proto.input  # one call for each name costs less than `extend`
            for source in node.inputs:
                inputs.append(source._name if source else "")
            for result in node.outputs:
                proto.output.append(result._name)
        if node.attrs:
            for name, value in node.attrs.items():
                self.attribute(proto.attribute.add(), name, value)
        if node.extra:
            self._node_extra(proto, node.extra)
        if node.name:
            proto.name = node.name
        if node._domain or node.overload or node.doc_string:
            _set_texts(proto, node, "domain", "overload", "doc_string")
        if node._metadata:
            self._add_metadata(proto, node._metadata)
        return proto

    def _add_metadata(self, proto: GraphProto | FunctionProto | NodeProto, metadata: Mapping[str, str]) -> None:
        _add_pairs(proto, metadata)
        self._needs.add(ir_version.METADATA)

    def _node_extra(self, proto: NodeProto, extra: dict[str, Any]) -> None:
        for field, value in extra.items():
            if field == "attribute_docs":
                _set_docs(proto.attribute, value)
            elif field == "device_configurations":
                proto.device_configurations.extend(value)
                self._needs.add(ir_version.DEVICES)
            else:
                setattr(proto, field, value)

    def attribute(self, proto: AttributeProto, name: str, value: Any) -> None:
        kind: Any = kind_of(value)
        proto.name, proto.type = name, kind
        if isinstance(value, AttributeRef):
            proto.ref_attr_name = value.name
        elif kind in _SCALARS:
            setattr(proto, ATTRIBUTE_FIELDS[kind], value)
        elif kind in _NUMBERS:
            getattr(proto, ATTRIBUTE_FIELDS[kind]).extend(value)
        elif kind == AttributeProto.STRING:
            proto.s = _encoded(value)
        elif kind == AttributeProto.STRINGS:
            encoded = {text: _encoded(text) for text in set(value)}  # a tree ensemble repeats a few, millions of times
            proto.strings.extend(map(encoded.__getitem__, value))
        elif isinstance(value, tuple):
            for item in value:
                self._item(getattr(proto, ATTRIBUTE_FIELDS[kind]).add(), item)
        else:
            self._item(getattr(proto, ATTRIBUTE_FIELDS[kind]), value)

    def _item(self, proto: Any, item: Any) -> None:
        if isinstance(item, SparseTensor):
            proto.dims.extend(item.shape)
            self._item(proto.values, item.values)
            if item.indices:
                self._item(proto.indices, item.indices)
            self._needs.add(ir_version.SPARSE_TENSORS)
        elif isinstance(item, Tensor):
            self._store(item, proto)
            self._needs.add(ir_version.for_elem_type(item.elem_type))
        elif isinstance(item, Graph):
            self.graph(proto, item)
        else:
            proto.CopyFrom(item)


def _generic(value: Value) -> Type | None:
    """A function is generic over shapes. But onnxruntime runs a Scan only if its body's results have known ranks."""
    owner = value.graph and value.graph.parent
    if value.type and owner and owner.op_type == "Scan" and value.is_graph_output():
        return value.type.map_sizes(lambda size: None)
    return without_shape(value.type)


def _completed(value: Value, info: ValueInfoProto) -> Type | None:
    """A declared type with its gaps filled in by inference, or None if the declaration stands as it is."""
    if value.flags & INPUT or (value.flags & LOADED and info.HasField("type")):
        return None
    declared = type_from_proto(info.type)
    type_ = refined(declared, value.type)
    return None if type_ is declared else type_


def _set_docs(attributes: Iterable[AttributeProto], docs: Mapping[str, str]) -> None:
    for attribute in attributes:
        if attribute.name in docs:
            attribute.doc_string = docs[attribute.name]


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _set_texts(proto: Any, source: Node | Graph, *fields: str) -> None:
    for field in fields:
        if text := getattr(source, field):
            setattr(proto, field, text)


def _add_pairs(proto: Any, metadata: Mapping[str, str]) -> None:
    for key, value in metadata.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise GraphError(f"metadata holds strings only, not {key!r}: {value!r:.80}.")
        proto.metadata_props.add(key=key, value=value)


def _set_opsets(proto: ModelProto | FunctionProto, opsets: Mapping[str, int]) -> None:
    """Sets the opset imports. Loaded ones are kept verbatim if they are unchanged."""
    if read_opsets(proto) != opsets:
        del proto.opset_import[:]
        for domain, version in opsets.items():
            proto.opset_import.add(domain=domain, version=version)
