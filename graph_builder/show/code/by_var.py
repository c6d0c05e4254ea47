"""Source that builds with Vars, as a person would: with operators, closures for subgraphs, and `@gb.function`."""

from onnx import TensorProto

from graph_builder.emit.lowering import FIRST_LOWERED
from graph_builder.infer import Inference
from graph_builder.ir.constants import constant_of, constant_tensor
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator, all_graphs
from graph_builder.ir.value import Value
from graph_builder.schemas import ML_DOMAIN
from graph_builder.show.code import by_name
from graph_builder.show.code.source import (
    Source,
    call,
    dtype_name,
    is_plain,
    number,
    shape_of,
    type_arguments,
    type_proto,
)
from graph_builder.tensors import SparseTensor
from graph_builder.types import DTYPES, TensorType

_SYMBOLS = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "MatMul": "@"}
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)


def can_write(inference: Inference) -> bool:
    return (
        inference.opset() >= FIRST_LOWERED and not inference.problems and _suits_vars(inference.model, inference.root)
    )


def _suits_vars(model: Model, root: Graph) -> bool:
    for node in RecursiveGraphIterator(root):
        if not by_name.is_callable(model, model.opsets, node) or (
            node.subgraphs and (node.domain or model.callee(node))
        ):
            return False
        # A closure gets plain tensors, and a Loop's gets a scalar counter and flag.
        inputs = [value for graph in node.subgraphs for value in graph.inputs]
        if not all(isinstance(value.type, TensorType) or value.type is None for value in inputs):
            return False
        if node.op_type == "Loop" and any(value.shape for value in inputs[:2]):
            return False
    return True


def _functions_suit_vars(inference: Inference) -> bool:
    model = inference.model
    calls = [(node, callee) for node in model.nodes() if (callee := model.callee(node))]
    return (
        not inference.has_problems_in_calls
        and len(model.functions_used_by(model.graph)) == len(model.functions)
        and all(
            len(node.inputs) == len(callee.inputs) > 0
            and None not in node.inputs
            and len(node.outputs) == len(callee.outputs)
            for node, callee in calls
        )
        and all(
            function.domain
            and not function.parameters
            and not function.overload
            and function.opsets.items() <= model.opsets.items()
            and _suits_vars(model, function)
            for function in model.functions.values()
        )
    )


def write(source: Source, inference: Inference) -> None:
    source.line("op = gb.op(g)")
    writer = _Writer(source, inference)
    if _functions_suit_vars(inference):
        for function in inference.model.functions_callees_first():
            writer.function(function)
    else:
        by_name.write_functions(source, inference.model)
    writer.main()


def _without_hints(model: Model) -> Graph:
    """The main graph as inference finds it when only the inputs are declared, as they are in the source."""
    bare = model.clone()
    for graph in all_graphs(bare.graph):
        for value in graph.names.values():
            if graph is not bare.graph or not value.is_graph_input():
                value.declared = value.stated = None
    Inference(bare).run()
    return bare.graph


class _Writer:
    def __init__(self, source: Source, inference: Inference) -> None:
        self._source, self._inference, self._model = source, inference, inference.model
        self._variables: dict[Value | Function, str] = {}

    def _define(self, value: Value) -> str:
        self._variables[value] = self._source.identifier(value.name)
        return self._variables[value]

    def main(self) -> None:
        source, graph = self._source, self._model.graph
        for value in graph.inputs:
            default = {"default": source.array(value.tensor, value.name)} if value.tensor else {}
            declaration = call("g.input", [repr(value.name), *type_arguments(by_name.declared_type(value))], default)
            source.line(f"{self._define(value)} = {declaration}")
        self._body(graph)
        bare, seen = _without_hints(self._model), set()
        for value in graph.outputs:
            variable, found = self._variables[value], bare.value(value.name)
            if found.type is None or (isinstance(found.type, TensorType) and not found.elem_type):
                source.line(
                    f"g.set_type({variable}.name, {dtype_name(value.elem_type) if value.elem_type else type_proto(value.type)})"
                )
            declared = by_name.declared_type(value)
            if found.shape is None and isinstance(declared, TensorType) and declared.shape is not None:
                variable += f".with_shape({shape_of(declared)})"
            source.line(
                f"g.make_tensor_output({value.name!r})" if value in seen else f"g.output({variable}, {value.name!r})"
            )
            seen.add(value)

    def function(self, function: Function) -> None:
        self._variables[function] = name = self._source.identifier(function.name)
        keywords = {"domain": repr(function.domain)} | ({} if name == function.name else {"name": repr(function.name)})
        self._closure(name, function, "@" + call("gb.function", [], keywords))

    def _closure(self, name: str, graph: Graph, decorator: str = "") -> str:
        with self._source.function(name, [self._define(value) for value in graph.inputs], decorator):
            self._body(graph)
            self._source.line(f"return {', '.join(self._variables[value] for value in graph.outputs)}")
        return name

    def _body(self, graph: Graph) -> None:
        for value in graph.initializers.values():
            if not value.is_graph_input():
                self._constant(value, named=graph is self._model.graph)
        for node in graph:
            if constant_of(node) and not isinstance(constant_of(node), SparseTensor):
                self._constant(node.outputs[0], named=False)
            else:
                self._node(node)

    def _constant(self, value: Value, named: bool) -> None:
        tensor = value.tensor or (value.producer and constant_of(value.producer))
        if tensor and (
            value.is_public() or not value.uses or not all(self._literal(node, index) for node, index in value.uses)
        ):
            variable = self._define(value)
            arguments = [self._source.array(tensor, variable), *[repr(value.name)] * named]
            self._source.line(f"{variable} = {call('g.constant', arguments)}")

    def _literal(self, node: Node, index: int) -> str | None:
        """An input as a Python number or list, if the call would give that the very type that it has."""
        tensor, first = constant_tensor(self._model, node.inputs[index]), node.inputs[0]
        schema = self._inference.schema(node.domain, node.op_type)
        if (
            not index
            or not tensor
            or not schema
            or node.subgraphs
            or not first
            or not 0 < tensor.size <= 8
            or len(tensor.shape) > 1
        ):
            return None
        if (
            tensor.elem_type == TensorProto.INT64
            and node.op_type != "Pow"
            and (tensor.shape or schema.input(index).name not in ("axes", "K"))
        ):
            return repr(tensor.numpy().tolist())
        follows_first = schema.input(index).variable == schema.input(0).variable or node.op_type == "Pow"
        if tensor.shape or tensor.elem_type not in _FLOATS or first.elem_type != tensor.elem_type or not follows_first:
            return None
        item = tensor.numpy().item()
        return number(item, DTYPES[tensor.elem_type]) if item == item else None

    def _node(self, node: Node) -> None:
        source = self._source
        operands = [
            "None" if value is None else self._literal(node, index) or self._variables[value]
            for index, value in enumerate(node.inputs)
        ]
        keywords = {}
        for name, value in node.attrs.items():
            if isinstance(value, Graph):
                keywords[name] = self._closure(source.identifier(f"{node.outputs[0].name}_{name}"), value)
            else:
                keywords[name] = (
                    dtype_name(value)
                    if (node.op_type, name, node.domain) == ("Cast", "to", "")
                    else source.attribute(name, value)
                )
        targets = [self._define(value) if value.name else "_" for value in node.outputs]
        source.line(f"{', '.join(targets)} = {self._expression(node, operands, keywords, targets)}")

    def _expression(self, node: Node, operands: list[str], keywords: dict[str, str], targets: list[str]) -> str:
        callee, schema = self._model.callee(node), self._inference.schema(node.domain, node.op_type)
        if callee in self._variables:
            return call(self._variables[callee], operands)
        if schema and node.op_type in _SYMBOLS and node.outputs[0].elem_type in _FLOATS:
            return f" {_SYMBOLS[node.op_type]} ".join(operands)
        if schema and node.op_type == "If":
            return call("gb.cond", [operands[0], keywords["then_branch"], keywords["else_branch"]])
        if "_" in targets:
            names = ("''" if target == "_" else f"g.unique_name({target!r})" for target in targets)
            keywords["outputs"] = f"[{', '.join(names)}]"
        elif len(targets) != (max(schema.min_outputs, 1) if schema else 1) or node.op_type == "Split" or callee:
            keywords["outputs"] = str(len(targets))
        if not schema and not callee and all(type(value.type) is TensorType for value in node.outputs):
            keywords["output_types"] = (
                f"[{', '.join('(' + ', '.join(type_arguments(by_name.declared_type(v))) + ')' for v in node.outputs)}]"
            )
        if node.overload:
            keywords["overload"] = repr(node.overload)
        if schema and node.domain in ("", ML_DOMAIN):
            return call(f"{'g.ml' if node.domain else 'op'}.{node.op_type}", operands, keywords)
        if (
            is_plain(node.op_type)
            and node.op_type not in ("opset", "builder", "make_node", "Initializer")
            and any(node.inputs)
        ):
            return call(f"g.domain({node.domain!r}).{node.op_type}", operands, keywords)
        return call("op.make_node", [repr(node.op_type), *operands], {"domain": repr(node.domain), **keywords})
