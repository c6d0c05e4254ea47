"""Source that builds by name, for what Vars cannot express. Subgraphs are written with `onnx.helper`."""

from collections.abc import Callable, Iterable

from graph_builder.emit.signature import Arguments, check_complete
from graph_builder.errors import SignatureError
from graph_builder.infer import Inference
from graph_builder.ir.attributes import AttributeRef, EmptyList
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.provenance import MARK
from graph_builder.ir.value import Value
from graph_builder.schemas import find_schema, history
from graph_builder.serde.scopes import new_names
from graph_builder.show.code.expressions import call, dictionary, kind_name, listed, literal, type_arguments, type_proto
from graph_builder.show.code.source import Source
from graph_builder.tensors import SparseTensor
from graph_builder.types import Type, refined, type_from_proto

# An attribute of such a name would be taken for an argument of the call.
_ARGUMENTS = set("self op_type inputs outputs domain attributes name doc_string overload output_types".split())


def declared_type(value: Value) -> Type | None:
    """What the model says of a value, or else what inference found."""
    declared = type_from_proto(value.declared.type) if value.declared else None
    return declared if declared and value.is_graph_input() else refined(declared, value.type)


def is_callable(model: Model, opsets: dict[str, int], node: Node) -> bool:
    """Whether the node can be written as a call that the builder checks, and that gives this very node."""
    schema = find_schema(node.domain, node.op_type, opsets.get(node.domain, 0))
    if not node.outputs or not _ARGUMENTS.isdisjoint(node.attrs):
        return False
    if schema is None:
        callee = model.callee(node)
        if callee and not (node.attrs.keys() <= callee.parameters.keys() and len(node.outputs) <= len(callee.outputs)):
            return False
        is_custom = bool(node.domain) and not history(node.domain, node.op_type)
        return is_custom and not any(isinstance(value, EmptyList) for value in node.attrs.values())
    try:
        check_complete(schema, Arguments(list(node.inputs), node.attrs))
    except SignatureError:
        return False
    return (
        not schema.deprecated
        and node.attrs.keys() <= schema.attributes.keys()
        and schema.min_outputs <= len(node.outputs) <= schema.max_outputs
    )


def write(source: Source, inference: Inference) -> Callable[[Value], str]:
    """Returns a function that gives the expression for a value of the main graph."""
    for function in inference.model.functions_callees_first():
        write_function(source, inference.model, function)
    _Writer(source, inference).root("g")
    return lambda value: call("g.var", literal(value.name))


def write_function(source: Source, model: Model, function: Function) -> None:
    inference = Inference(model, function)
    inference.run()
    writer, name = _Writer(source, inference), source.identifier(function.name)
    with source.function(name):
        source.line(f"f = gb.GraphBuilder({literal(function.opsets)}, as_function=True)")
        writer.root("f")
        source.line("return f")
    keywords = _texts(function, "overload")
    if function.parameters:
        keywords["attributes"] = dictionary({key: writer.value(key, v) for key, v in function.parameters.items()})
    arguments = literal(function.domain), literal(function.name), f"{name}()"
    source.line(call("g.add_local_function", *arguments, keywords=keywords))


def _texts(holder: Node | Function, *fields: str) -> dict[str, str]:
    return {field: literal(text) for field in fields if (text := getattr(holder, field))}


class _Writer:
    def __init__(self, source: Source, inference: Inference) -> None:
        self._source, self._inference = source, inference
        self._renamed = new_names(inference.root)

    def _name(self, value: Value | None) -> str:
        return "" if value is None else self._renamed.get(value, value.name)

    def _names(self, values: Iterable[Value | None]) -> str:
        return literal(list(map(self._name, values)))

    def root(self, builder: str) -> None:
        source, graph = self._source, self._inference.root
        is_typed = not isinstance(graph, Function)
        for value in graph.inputs:
            types = type_arguments(declared_type(value) if is_typed else None)
            source.line(call(f"{builder}.make_tensor_input", literal(value.name), *types))
        for value in graph.initializers.values():
            source.line(initializer(source, builder, value))
        for node in graph:
            source.line(self._node(builder, node))
        for value in graph.outputs:
            types = type_arguments(declared_type(value)) if is_typed else []
            source.line(call(f"{builder}.make_tensor_output", literal(value.name), *types))

    def _node(self, builder: str, node: Node) -> str:
        inference = self._inference
        if node in inference.problems or node.subgraphs or not is_callable(inference.model, inference.opsets, node):
            return call(f"{builder}.nodes.append", self._proto(node))
        keywords = _node_texts(node)
        keywords |= {name: self._source.attribute(name, value) for name, value in node.attrs.items()}
        arguments = literal(node.op_type), self._names(node.inputs), self._names(node.outputs)
        return call(f"{builder}.make_node", *arguments, keywords=keywords)

    def _proto(self, node: Node) -> str:
        fields = _node_texts(node)
        op_type, inputs, outputs = literal(node.op_type), self._names(node.inputs), self._names(node.outputs)
        needs_kinds = any(isinstance(value, (AttributeRef, EmptyList)) for value in node.attrs.values())
        if _ARGUMENTS.isdisjoint(node.attrs) and not needs_kinds:
            fields |= {name: self.value(name, value) for name, value in node.attrs.items()}
            return call("helper.make_node", op_type, inputs, outputs, keywords=fields)
        attributes = listed(self._attribute(name, value) for name, value in node.attrs.items())
        fields = {"op_type": op_type, "input": inputs, "output": outputs, "attribute": attributes, **fields}
        return call("onnx.NodeProto", keywords=fields)

    def _attribute(self, name: str, value: object) -> str:
        if not isinstance(value, (AttributeRef, EmptyList)):
            return call("helper.make_attribute", literal(name), self.value(name, value))
        reference = {"ref_attr_name": literal(value.name)} if isinstance(value, AttributeRef) else {}
        return call("onnx.AttributeProto", keywords={"name": literal(name), **reference, "type": kind_name(value.kind)})

    def value(self, name: str, value: object) -> str:
        """An attribute's value, as `onnx.helper` takes it."""
        if isinstance(value, tuple) and value and isinstance(value[0], Graph):
            return listed(self._subgraph(name, graph) for graph in value)
        if isinstance(value, Graph):
            return self._subgraph(name, value)
        return self._source.attribute(name, value, as_proto=True)

    def _subgraph(self, role: str, graph: Graph) -> str:
        """Assigns a subgraph to a variable, and returns that."""
        source, nodes = self._source, listed(map(self._proto, graph))
        weights: dict[str, list[str]] = {}
        for value in graph.initializers.values():
            assert value.tensor is not None
            field = "sparse_initializer" if isinstance(value.tensor, SparseTensor) else "initializer"
            weights.setdefault(field, []).append(source.tensor_proto(value.tensor, self._name(value)))
        sides = [listed(map(self._value_info, side)) for side in (graph.inputs, graph.outputs)]
        keywords = {field: listed(protos) for field, protos in weights.items()}
        variable = source.identifier(role)
        source.line(
            f"{variable} = {call('helper.make_graph', nodes, literal(graph.name or role), *sides, keywords=keywords)}"
        )
        return variable

    def _value_info(self, value: Value) -> str:
        name, type_ = literal(self._name(value)), declared_type(value)
        return call("helper.make_value_info", name, type_proto(type_)) if type_ else f"onnx.ValueInfoProto(name={name})"


def initializer(source: Source, builder: str, value: Value) -> str:
    """The call that stores a weight, or an input's default."""
    assert value.tensor is not None
    exists = {"exists": "True"} if value.is_graph_input() else {}
    array = source.array(value.tensor, value.name)
    return call(f"{builder}.make_initializer", array, literal(value.name), keywords=exists)


def _node_texts(node: Node) -> dict[str, str]:
    return _texts(node, "domain", "overload", *["name"] * (MARK in node.name))
