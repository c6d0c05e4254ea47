"""Protos to the IR. Nothing is checked or decoded here, and the protos are never changed."""

import math
from collections.abc import Callable, Container, Iterable, MutableSequence, Sequence
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from graph_builder.data_files import FileRange
from graph_builder.ir import name_resolution
from graph_builder.ir.attributes import ITEM_KINDS, AttributeRef, EmptyList
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model, check_nesting
from graph_builder.ir.node import NO_ATTRS, Node, blank, graphs_in
from graph_builder.ir.value import LOADED, Value
from graph_builder.serde.annotations import pin_annotated
from graph_builder.serde.assumptions import restore_assumptions
from graph_builder.tensors import SparseTensor, Tensor

ATTRIBUTE_FIELDS: dict[int, str] = {
    AttributeProto.INT: "i",
    AttributeProto.FLOAT: "f",
    AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t",
    AttributeProto.SPARSE_TENSOR: "sparse_tensor",
    AttributeProto.GRAPH: "g",
    AttributeProto.TYPE_PROTO: "tp",
    AttributeProto.INTS: "ints",
    AttributeProto.FLOATS: "floats",
    AttributeProto.STRINGS: "strings",
    AttributeProto.TENSORS: "tensors",
    AttributeProto.SPARSE_TENSORS: "sparse_tensors",
    AttributeProto.GRAPHS: "graphs",
    AttributeProto.TYPE_PROTOS: "type_protos",
}
_GRAPH_FIELDS = {"node", "name", "doc_string", "metadata_props", "input", "output", "initializer", "sparse_initializer"}
_FUNCTION_FIELDS = _GRAPH_FIELDS | {"attribute", "attribute_proto", "domain", "overload"}
_MODEL_FIELDS = {"graph", "ir_version", "functions", "metadata_props"}
_INPUT, _OUTPUT, _NAME, _OP_TYPE, _ATTRIBUTE, _METADATA = map(
    NodeProto.DESCRIPTOR.fields_by_name.get, ("input", "output", "name", "op_type", "attribute", "metadata_props")
)
_NUMBERS_AND_TEXT = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.STRING)
_MOST_SHARED = 64  # elements of a tensor that is read once for all nodes that hold it


def _other_fields(proto: Any, handled: Container[str]) -> dict[str, Any]:
    """The fields that the IR has no place for, and those that are present though empty."""
    return {
        field.name: value[:] if isinstance(value, MutableSequence) else value  # the proto's own list may change later
        for field, value in proto.ListFields()
        if field.name not in handled or value == ""
    }


def _pairs(entries: Iterable[Any]) -> dict[str, str]:
    return {entry.key: entry.value for entry in entries}


def read_opsets(proto: ModelProto | FunctionProto) -> dict[str, int]:
    return {entry.domain: entry.version for entry in proto.opset_import}


class Reader:
    """Reads protos into the IR.

    `locate` finds a tensor's external data; without it, the tensor stays an unresolved reference.
    """

    def __init__(self, locate: Callable[[TensorProto], FileRange | None] | None = None) -> None:
        self._locate = locate
        self._depth = 0
        self._shared: dict[tuple[bytes, ...], dict[str, Any]] = {}  # attributes by their encoding

    def model(self, proto: ModelProto) -> Model:
        functions = list(map(self.function, proto.functions))
        model = Model(
            self.graph(proto.graph),
            read_opsets(proto),
            {function.key: function for function in functions},
            proto.ir_version or None,
            _pairs(proto.metadata_props),
            _other_fields(proto, _MODEL_FIELDS),
        )
        model.functions_callees_first()
        pin_annotated(model)
        restore_assumptions(model)
        return model

    def function(self, proto: FunctionProto) -> Function:
        function = Function(proto.name, proto.domain, read_opsets(proto))
        function.overload, function.extra = proto.overload, _other_fields(proto, _FUNCTION_FIELDS)
        function.parameters = dict.fromkeys(proto.attribute)
        function.parameters.update((each.name, self.attribute(each, Graph())) for each in proto.attribute_proto)
        if docs := {each.name: each.doc_string for each in proto.attribute_proto if each.doc_string}:
            function.extra["attribute_docs"] = docs
        for name in proto.input:
            function.inputs.add(_loaded(function, name))
        self._body(function, proto)
        for name in proto.output:
            function.outputs.add(name_resolution.refer(function, name))
        return function

    def graph(self, proto: GraphProto, outer: Graph | None = None) -> Graph:
        check_nesting(self._depth)
        graph = Graph(name=proto.name)
        graph.around, graph.extra = outer, _other_fields(proto, _GRAPH_FIELDS)
        # Copied, since users go on to edit these in their proto.
        interface = GraphProto(input=proto.input, output=proto.output)
        graph.extra["output"] = interface.output[:]
        for info in interface.input:
            value = _loaded(graph, info.name)
            value.declared = info
            graph.inputs.add(value)
        for dense in proto.initializer:
            _add_initializer(graph, dense.name, self.tensor(dense))
        for sparse in proto.sparse_initializer:
            _add_initializer(graph, sparse.values.name, self._item(AttributeProto.SPARSE_TENSOR, sparse, graph))
        self._depth += 1
        self._body(graph, proto)
        self._depth -= 1
        for info in interface.output:
            _add_output(graph, info)
        if outer is not None:
            name_resolution.close(graph, outer)
        return graph

    def _body(self, graph: Graph, proto: GraphProto | FunctionProto) -> None:
        graph.doc_string, graph.metadata = proto.doc_string, _pairs(proto.metadata_props)
        for each in proto.node:
            if (node := self.node(each, graph)).graph is None:
                graph.attach(node)
        for info in proto.value_info:
            value = graph.names.get(info.name)
            if value is not None and value.declared is None:
                value.declared = info
        graph.loaded_length = len(graph)

    def node(self, proto: NodeProto, graph: Graph) -> Node:
        """A node for `graph`, wired to the values that its names mean there, and not attached if it is new."""
        inputs: list[Value | None] = []
        outputs: list[str] = []
        unshared: Sequence[AttributeProto] = ()
        op_type, node_name, attrs, metadata, names = "", "", NO_ATTRS, None, graph.names
        others: dict[str, Any] = {}
        for field, held in proto.ListFields():
            if field is _INPUT:
                for name in held[:]:
                    inputs.append(names.get(name) or (name_resolution.refer(graph, name) if name else None))
            elif field is _OUTPUT:
                outputs = held[:]
            elif field is _NAME and held:
                node_name = held
            elif field is _OP_TYPE:
                op_type = held
            elif field is _ATTRIBUTE:
                attrs = self._shared_attributes(held[:], graph) or NO_ATTRS
                unshared = held[:] if attrs is NO_ATTRS else ()
            elif field is _METADATA:
                metadata = _pairs(held[:])
            else:
                others[field.name] = held
        if unshared:
            attrs = {each.name: self.attribute(each, graph) for each in unshared}
        is_rare = unshared or (others and any(others.values()))
        if not is_rare and len(outputs) == 1 and (same := self.earlier_node(graph, op_type, attrs, inputs, *outputs)):
            return same
        node = blank().wire(op_type, "", tuple(inputs), attrs, tuple([_loaded(graph, name) for name in outputs]))
        node.name, node._metadata = node_name, metadata
        if is_rare:
            _set_rare_fields(node, others, unshared)
        node.extra = others or None
        return node

    def earlier_node(
        self, graph: Graph, op_type: str, attrs: dict[str, Any], inputs: Sequence[Value | None], name: str
    ) -> Node | None:
        """For a subclass to give a node that computes `name` already. Equal attributes are the same dict."""
        return None

    def _shared_attributes(self, attributes: Sequence[AttributeProto], graph: Graph) -> dict[str, Any] | None:
        """One dict for all nodes that have these attributes. None unless they are small and have no doc string."""
        encodings = []
        for each in attributes:
            kind = each.type
            if kind not in _NUMBERS_AND_TEXT and (
                kind != AttributeProto.TENSOR or math.prod(each.t.dims[:]) > _MOST_SHARED
            ):
                return None
            encodings.append(each.SerializeToString())
        attrs = self._shared.get(key := tuple(encodings))
        if attrs is None and not any(each.doc_string for each in attributes):
            # A tensor is read from a copy, so that an edit of one node's proto cannot reach the other nodes.
            copies = map(AttributeProto.FromString, key)
            attrs = self._shared[key] = {each.name: self.attribute(each, graph) for each in copies}
        return attrs

    def attribute(self, proto: AttributeProto, graph: Graph) -> Any:
        if proto.ref_attr_name:
            return AttributeRef(proto.ref_attr_name, proto.type)
        # The oldest models leave the type out.
        kind = proto.type or next(
            (kind for field, _ in proto.ListFields() for kind, name in ATTRIBUTE_FIELDS.items() if name == field.name),
            AttributeProto.INTS,
        )
        held = getattr(proto, ATTRIBUTE_FIELDS[kind])
        if kind not in ITEM_KINDS:
            return self._item(kind, held, graph)
        if kind in (AttributeProto.INTS, AttributeProto.FLOATS):
            return tuple(held[:]) or EmptyList(kind)
        if kind == AttributeProto.STRINGS:
            texts = held[:]
            decoded = {data: self._item(AttributeProto.STRING, data, graph) for data in set(texts)}
            return tuple(map(decoded.__getitem__, texts)) or EmptyList(kind)
        return tuple(self._item(ITEM_KINDS[kind], item, graph) for item in held) or EmptyList(kind)

    def _item(self, kind: int, item: Any, graph: Graph) -> Any:
        if kind == AttributeProto.TENSOR:
            return self.tensor(item)
        if kind == AttributeProto.STRING:
            return item.decode(errors="surrogateescape")
        if kind == AttributeProto.GRAPH:
            return self.graph(item, graph)
        if kind == AttributeProto.SPARSE_TENSOR:
            indices = self.tensor(item.indices) if item.HasField("indices") else None
            return SparseTensor(self.tensor(item.values), indices, tuple(item.dims))
        return item

    def tensor(self, proto: TensorProto) -> Tensor:
        return Tensor(
            proto, self._locate(proto) if self._locate and proto.data_location == TensorProto.EXTERNAL else None
        )


def _set_rare_fields(node: Node, fields: dict[str, Any], attributes: Sequence[AttributeProto]) -> None:
    """Leaves in `fields` what the IR only passes through."""
    if any(map(graphs_in, node.attrs.values())):
        node.set_attrs(node.attrs)
    if docs := {each.name: each.doc_string for each in attributes if each.doc_string}:
        fields["attribute_docs"] = docs
    for text in ("domain", "overload", "doc_string"):
        if fields.get(text):
            setattr(node, text, fields.pop(text))


def _loaded(graph: Graph, name: str) -> Value:
    value = name_resolution.define(graph, name)
    value.flags |= LOADED
    return value


def _add_initializer(graph: Graph, name: str, tensor: Tensor) -> None:
    value = graph.names.get(name)
    if value is None or value.is_initializer():
        value = _loaded(graph, name)
    value._tensor = tensor
    graph.initializers.add(value)


def _add_output(graph: Graph, info: ValueInfoProto) -> None:
    value = name_resolution.refer(graph, info.name)
    if value.graph not in (None, graph) or (graph.around and not value.is_defined()):
        # A value has one owner, and runtimes want a subgraph to compute what it returns.
        identity = Node("Identity", [value])
        graph.append(identity)
        value = identity.outputs[0]
    if not value.is_graph_input():
        value.declared = info
    value.flags |= LOADED
    graph.outputs.add(value)
