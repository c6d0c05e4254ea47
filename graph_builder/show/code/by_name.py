"""Source that builds by name, for what Vars cannot say. Subgraphs are written with `onnx.helper`."""

from typing import Any

from graph_builder.infer import Inference
from graph_builder.ir.attributes import AttributeRef, EmptyList
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.schemas import find_schema, history
from graph_builder.serde.scopes import new_names
from graph_builder.show.code.source import Source, call, kind_name, type_arguments, type_proto
from graph_builder.tensors import SparseTensor
from graph_builder.types import Type, type_from_proto

_KEYWORDS = {
    "op_type",
    "inputs",
    "outputs",
    "domain",
    "attributes",
    "name",
    "doc_string",
    "overload",
    "output_types",
    "self",
}


def declared_type(value: Value) -> Type | None:
    return type_from_proto(value.declared.type) if value.declared and value.declared.HasField("type") else value.type


def is_callable(model: Model, opsets: dict[str, int], node: Node) -> bool:
    """Whether the node can be written as a call that the builder checks, and that gives this very node."""
    schema = find_schema(node.domain, node.op_type, opsets.get(node.domain, 0))
    if not node.outputs or not _KEYWORDS.isdisjoint(node.attrs):
        return False
    if schema is None:
        is_standard = not model.callee(node) and (not node.domain or bool(history(node.domain, node.op_type)))
        return not is_standard and not any(isinstance(value, EmptyList) for value in node.attrs.values())
    return (
        not schema.deprecated
        and node.attrs.keys() <= schema.attributes.keys()
        and len(node.outputs) <= schema.max_outputs
    )


def write(source: Source, inference: Inference) -> None:
    write_functions(source, inference.model)
    _Writer(source, inference.model, inference.root, "g", set(inference.problems)).root()


def write_functions(source: Source, model: Model) -> None:
    for function in model.functions_callees_first():
        name = source.identifier(function.name)
        with source.function(name, []):
            source.line(f"f = gb.GraphBuilder({function.opsets!r}, as_function=True)")
            inference = Inference(model, function)
            inference.run()
            _Writer(source, model, function, "f", set(inference.problems)).root()
            source.line("return f")
        keywords = {"overload": repr(function.overload)} if function.overload else {}
        if function.parameters:
            defaults = (f"{key!r}: {source.attribute(key, value)}" for key, value in function.parameters.items())
            keywords["attributes"] = "{" + ", ".join(defaults) + "}"
        source.line(call("g.add_local_function", [repr(function.domain), repr(function.name), f"{name}()"], keywords))


class _Writer:
    def __init__(self, source: Source, model: Model, root: Graph, builder: str, refused: set[Node]) -> None:
        self._source, self._model, self._root, self._builder, self._refused = source, model, root, builder, refused
        self._renamed = new_names(root)

    def _names(self, values: Any) -> str:
        return repr(["" if value is None else self._renamed.get(value, value.name) for value in values])

    def root(self) -> None:
        source, graph, g = self._source, self._root, self._builder
        is_function = isinstance(graph, Function)
        for value in graph.inputs:
            source.line(
                call(
                    f"{g}.make_tensor_input",
                    [repr(value.name), *type_arguments(None if is_function else declared_type(value))],
                )
            )
        for name, value in graph.initializers.items():
            if value.tensor:
                source.line(
                    call(
                        f"{g}.make_initializer",
                        [source.array(value.tensor, name), repr(name)],
                        {"exists": "True"} if value.is_graph_input() else {},
                    )
                )
        for node in graph:
            if (
                node in self._refused
                or node.subgraphs
                or not is_callable(self._model, self._model.opsets_of(graph), node)
            ):
                source.line(f"{g}.nodes.append({self._proto(node)})")
                continue
            keywords = {key: repr(text) for key in ("domain", "overload") if (text := getattr(node, key))}
            keywords |= {name: source.attribute(name, value) for name, value in node.attrs.items()}
            source.line(
                call(
                    f"{g}.make_node",
                    [repr(node.op_type), self._names(node.inputs), self._names(node.outputs)],
                    keywords,
                )
            )
        for value in graph.outputs:
            source.line(
                call(
                    f"{g}.make_tensor_output",
                    [repr(value.name), *([] if is_function else type_arguments(declared_type(value)))],
                )
            )

    def _proto(self, node: Node) -> str:
        fields = {key: repr(text) for key in ("domain", "overload") if (text := getattr(node, key))}
        op_type, inputs, outputs = repr(node.op_type), self._names(node.inputs), self._names(node.outputs)
        if _KEYWORDS.isdisjoint(node.attrs) and not any(
            isinstance(value, (AttributeRef, EmptyList)) for value in node.attrs.values()
        ):
            return call(
                "helper.make_node",
                [op_type, inputs, outputs],
                fields | {name: self._value(name, v) for name, v in node.attrs.items()},
            )
        attributes = ", ".join(self._attribute(name, value) for name, value in node.attrs.items())
        return call(
            "onnx.NodeProto",
            [],
            {"op_type": op_type, "input": inputs, "output": outputs, "attribute": f"[{attributes}]", **fields},
        )

    def _attribute(self, name: str, value: Any) -> str:
        if isinstance(value, AttributeRef):
            return f"onnx.AttributeProto(name={name!r}, ref_attr_name={value.name!r}, type={kind_name(value.kind)})"
        if isinstance(value, EmptyList):
            return f"onnx.AttributeProto(name={name!r}, type={kind_name(value.kind)})"
        return f"helper.make_attribute({name!r}, {self._value(name, value)})"

    def _value(self, name: str, value: Any) -> str:
        if isinstance(value, tuple) and value and isinstance(value[0], Graph):
            return f"[{', '.join(self._subgraph(name, graph) for graph in value)}]"
        return (
            self._subgraph(name, value)
            if isinstance(value, Graph)
            else self._source.attribute(name, value, as_proto=True)
        )

    def _subgraph(self, role: str, graph: Graph) -> str:
        """Assigns a subgraph to a variable, and returns that."""
        source, nodes = self._source, [self._proto(node) for node in graph]
        weights: dict[str, list[str]] = {}
        for value in graph.initializers.values():
            if value.tensor:
                name = self._renamed.get(value, value.name)
                array, is_sparse = source.array(value.tensor, name), isinstance(value.tensor, SparseTensor)
                weights.setdefault("sparse_" * is_sparse + "initializer", []).append(
                    array if is_sparse else f"numpy_helper.from_array({array}, {name!r})"
                )
        variable = source.identifier(role)
        source.line(f"{variable} = helper.make_graph(")
        source.line("    [")
        for node in nodes:
            source.line(f"        {node},")
        source.line("    ],")
        source.line(f"    {graph.name or role!r},")
        for side in (graph.inputs, graph.outputs):
            infos = (
                f"helper.make_value_info({self._renamed.get(v, v.name)!r}, {type_proto(declared_type(v))})"
                for v in side
            )
            source.line(f"    [{', '.join(infos)}],")
        for field, arrays in weights.items():
            source.line(f"    {field}=[{', '.join(arrays)}],")
        source.line(")")
        return variable
