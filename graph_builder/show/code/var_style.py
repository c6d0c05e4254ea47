"""Source that builds with Vars, as a person would: with operators, closures for subgraphs, and `@gb.function`."""

from collections.abc import Callable

from onnx import TensorProto

from graph_builder.dims import known_in, symbols_of
from graph_builder.emit.signature import Arguments, output_count
from graph_builder.errors import SignatureError
from graph_builder.infer import Inference
from graph_builder.ir.constants import constant_of, constant_tensor
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.node import Node
from graph_builder.ir.provenance import MARK
from graph_builder.ir.traversal import all_graphs, reads
from graph_builder.ir.value import Value
from graph_builder.schemas import ML_DOMAIN, Schema
from graph_builder.show.code import name_style
from graph_builder.show.code.expressions import call, dtype_name, is_plain, listed, literal, type_arguments
from graph_builder.show.code.name_style import declared_type
from graph_builder.show.code.source import Source
from graph_builder.show.code.suitability import functions_suiting_vars
from graph_builder.tensors import SparseTensor, Tensor
from graph_builder.types import DTYPES, TensorType, Type, contradicts

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
_NUMBERS = (*_FLOATS, TensorProto.INT32, TensorProto.INT64)
# Python's operators, with the types for which NumPy's meaning is the op's.
_OPERATORS = {
    "Add": ("{} + {}", _NUMBERS),
    "Sub": ("{} - {}", _NUMBERS),
    "Mul": ("{} * {}", _NUMBERS),
    "Div": ("{} / {}", _FLOATS),
    "MatMul": ("{} @ {}", _FLOATS),
    "Neg": ("-{}", _NUMBERS),
}
_MOST_LISTED = 8  # elements of an input that is written as a list
_NOT_OPERATORS = ("opset", "builder", "make_node", "Initializer")  # other attributes of a domain's namespace


def write(source: Source, inference: Inference) -> Callable[[Value], str]:
    """Returns a function that gives the expression for a value of the main graph."""
    model, suiting = inference.model, functions_suiting_vars(inference)
    output_types = [declared_type(value) for value in model.graph.outputs]
    _forget_hints(inference)
    source.line("op = gb.op(g)")
    writer = _Writer(source, inference)
    for function in model.functions_callees_first():
        writer.function(function) if function in suiting else name_style.write_function(source, model, function)
    writer.main(output_types)
    return writer.variable


def _forget_hints(inference: Inference) -> None:
    """Leaves the types that `build()` will know: those that follow from the inputs and from custom ops' outputs."""
    for graph in all_graphs(inference.root):
        for value in graph.names.values():
            is_custom = value.producer is not None and _is_custom(inference, value.producer)
            if not is_custom and (graph is not inference.root or not value.is_graph_input()):
                value.declared = value.stated = None
    inference.run()


def _is_custom(inference: Inference, node: Node) -> bool:
    return not _standard_schema(inference, node) and not inference.model.callee(node)


def _standard_schema(inference: Inference, node: Node) -> Schema | None:
    """A node's schema if it is standard, since the source must also run where a user's operator is not defined."""
    schema = inference.schema(node.domain, node.op_type)
    return schema if schema and schema.is_standard else None


def _constant_behind(value: Value) -> Tensor | None:
    """The tensor of an initializer or of a `Constant` node."""
    if value.producer is None:
        return None if value.is_graph_input() else value.tensor
    tensor = constant_of(value.producer)
    return None if isinstance(tensor, SparseTensor) else tensor


class _Writer:
    def __init__(self, source: Source, inference: Inference) -> None:
        self._source, self._inference, self._model = source, inference, inference.model
        self._variables: dict[Value | Function, str] = {}
        input_types = filter(None, map(declared_type, self._model.graph.inputs))
        self._input_symbols = symbols_of(size for type_ in input_types for size in type_.sizes())
        self._captured: set[Value] = set()
        self._typed = True  # false in a function, which is generic over types

    def variable(self, value: Value) -> str:
        return self._variables[value]

    def _define(self, value: Value) -> str:
        self._variables[value] = self._source.identifier(value.name)
        return self._variables[value]

    def main(self, output_types: list[Type | None]) -> None:
        source, graph = self._source, self._model.graph
        source.paragraph()
        for value in graph.inputs:
            declaration = call("g.input", literal(value.name), *type_arguments(declared_type(value)))
            source.line(f"{self._define(value)} = {declaration}")
            if value.tensor:
                source.line(name_style.initializer(source, "g", value))
        self._body(graph)
        source.paragraph()
        written = set()
        for value, type_ in zip(graph.outputs, output_types, strict=True):
            if value in written:
                source.line(call("g.make_tensor_output", literal(value.name)))
            else:
                self._output(value, type_)
            written.add(value)

    def _output(self, value: Value, declared: Type | None) -> None:
        variable, name = self._variables[value], literal(value.name)
        if isinstance(declared, TensorType) and self._is_more_specific(declared, value):
            # Unlike `with_shape`, a declaration is not trusted, and the model's may be stale.
            is_named = value.producer and not all(each.name for each in value.producer.outputs)
            named = name if is_named else call("op.Identity", variable, keywords={"outputs": name})
            self._source.line(call("g.make_tensor_output", named, *type_arguments(declared)))
            return
        if declared and value.type is None:
            self._source.line(call("g.set_type", f"{variable}.name", *type_arguments(declared)))
        self._source.line(call("g.output", variable, name))

    def _is_more_specific(self, declared: TensorType, value: Value) -> bool:
        """Whether an output's declaration has more than inference found, or names a size that got a fresh symbol."""
        if value.producer is None or contradicts(declared, value.type):
            return False
        if not value.elem_type or value.shape is None or declared.shape is None:
            return not value.elem_type or declared.shape is not None
        return any(
            not known_in(size, (None, found)) and not symbols_of([found]) <= self._input_symbols
            for size, found in zip(declared.shape, value.shape, strict=True)
        )

    def function(self, function: Function) -> None:
        self._variables[function] = name = self._source.identifier(function.name)
        keywords = {"domain": function.domain} if function.domain != "local" else {}
        keywords |= {"name": function.name} if function.name != name else {}
        decorator = call("@gb.function", keywords={key: literal(text) for key, text in keywords.items()})
        self._typed = False
        self._closure(name, function, decorator.removesuffix("()"))
        self._typed = True

    def _closure(self, name: str, graph: Graph, decorator: str = "") -> str:
        with self._source.function(name, [value.name for value in graph.inputs], decorator) as parameters:
            self._variables.update(zip(graph.inputs, parameters, strict=True))
            if graph.doc_string and decorator:
                self._source.line(literal(graph.doc_string))
            last = next(reversed(graph), None)
            if last is not None and list(last.outputs) == list(graph.outputs) and not _constant_behind(last.outputs[0]):
                self._body(graph, but=last)
                self._source.line(f"return {self._expression(last)}")
            else:
                self._body(graph)
                self._source.line(f"return {', '.join(self._variables[value] for value in graph.outputs)}")
        return name

    def _body(self, graph: Graph, but: Node | None = None) -> None:
        """Each constant comes just before the first node that needs it, and one that nothing reads comes first."""
        for value in graph.initializers.values():
            if not value.uses:
                self._constant(value)
        for node in graph:
            if node is not but and not _constant_behind(node.outputs[0]):
                expression = self._expression(node)
                targets = [self._define(value) if value.name else "_" for value in node.outputs]
                self._source.line(f"{', '.join(targets)} = {expression}")
        for value in graph.outputs:
            self._constant(value)

    def _constant(self, value: Value) -> None:
        if value not in self._variables and (tensor := _constant_behind(value)):
            is_weight = value.is_initializer() and value.graph is self._model.graph
            constant = call("g.constant", self._source.array(tensor, value.name), *[literal(value.name)] * is_weight)
            self._source.line(f"{self._define(value)} = {constant}")

    def _operand(self, node: Node, index: int) -> str:
        value = node.inputs[index]
        if value is None:
            return "None"
        if spelled := self._literal(node, index):
            return spelled
        self._constant(value)
        return self._variables[value]

    def _literal(self, node: Node, index: int) -> str | None:
        """An input as a Python number or list, if the call would give that the very type that it has."""
        tensor, first = constant_tensor(self._model, node.inputs[index]), node.inputs[0]
        schema = _standard_schema(self._inference, node)
        if not (index and tensor and schema and first) or node.subgraphs:
            return None
        if not 0 < tensor.size <= _MOST_LISTED or len(tensor.shape) > 1:
            return None
        formal = schema.input(index)
        follows_first = bool(formal.variable) and formal.variable == schema.input(0).variable
        if tensor.elem_type == TensorProto.INT64 and not follows_first and node.op_type != "Pow":
            # A lone axis would become a list of one.
            return literal(tensor.numpy().tolist()) if tensor.shape or formal.name not in ("axes", "K") else None
        is_alike = self._typed and first.elem_type == tensor.elem_type and tensor.elem_type in _NUMBERS
        if not is_alike or not (follows_first or (node.op_type == "Pow" and tensor.elem_type in _FLOATS)):
            return None
        items = tensor.numpy().tolist()
        is_spelled = (
            items == items if not tensor.shape else node.op_type == "Concat" and tensor.elem_type not in _FLOATS
        )
        return literal(items, DTYPES[tensor.elem_type]) if is_spelled else None

    def _expression(self, node: Node) -> str:
        """Writes what the node needs first, and returns the call."""
        operands = [self._operand(node, index) for index in range(len(node.inputs))]
        for value in reads(node) if node.subgraphs else ():
            # A constant that a closure reads is defined in the graph that owns it, where others can read it too.
            if value.graph is node.graph and value not in self._captured:
                self._captured.add(value)
                if not all(self._literal(reader, index) for reader, index in value.uses):
                    self._constant(value)
        keywords = {name: self._attribute(node, name) for name in node.attrs}
        callee, schema = self._model.callee(node), _standard_schema(self._inference, node)
        if callee is not None and callee in self._variables:
            return call(self._variables[callee], *operands)
        if MARK in node.name:
            keywords["name"] = literal(node.name)
        elif schema and self._has_operator(node):
            return _OPERATORS[node.op_type][0].format(*operands)
        elif schema and node.op_type == "If":
            return call("gb.cond", operands[0], keywords["then_branch"], keywords["else_branch"])
        keywords |= self._outputs(node)
        if node.overload:
            keywords["overload"] = literal(node.overload)
        if schema and node.domain in ("", ML_DOMAIN):
            return call(f"{'g.ml' if node.domain else 'op'}.{node.op_type}", *operands, keywords=keywords)
        if is_plain(node.op_type) and node.op_type not in _NOT_OPERATORS and any(node.inputs):
            return call(f"g.domain({literal(node.domain)}).{node.op_type}", *operands, keywords=keywords)
        keywords = {"domain": literal(node.domain), **keywords}
        return call("op.make_node", literal(node.op_type), *operands, keywords=keywords)

    def _has_operator(self, node: Node) -> bool:
        if node.op_type not in _OPERATORS or not self._typed:
            return False
        elem_types = _OPERATORS[node.op_type][1]
        return all(
            value and value.elem_type in elem_types and (value.shape or node.op_type != "MatMul")
            for value in node.inputs
        )

    def _attribute(self, node: Node, name: str) -> str:
        value = node.attrs[name]
        if isinstance(value, Graph):
            return self._closure(self._source.identifier(f"{node.outputs[0].name}_{name}"), value)
        is_dtype = (node.op_type, name, node.domain) == ("Cast", "to", "") and value in DTYPES
        return dtype_name(value) if is_dtype else self._source.attribute(name, value)

    def _outputs(self, node: Node) -> dict[str, str]:
        """The keywords that say what comes out, where the call would not know."""
        types = [declared_type(value) for value in node.outputs]
        keywords = {}
        if not all(value.name for value in node.outputs):
            keywords["outputs"] = literal([value.name for value in node.outputs])
        elif len(node.outputs) != self._usual_count(node):
            keywords["outputs"] = str(len(node.outputs))
        if self._typed and _is_custom(self._inference, node) and all(types):
            each = map(type_arguments, types)
            keywords["output_types"] = listed(f"({', '.join(parts)})" if parts[1:] else parts[0] for parts in each)
        return keywords

    def _usual_count(self, node: Node) -> int:
        callee, schema = self._model.callee(node), _standard_schema(self._inference, node)
        if schema is None:
            return len(callee.outputs) if callee else 1
        try:
            return output_count(schema, Arguments(list(node.inputs), node.attrs), None)
        except SignatureError:
            return 0
