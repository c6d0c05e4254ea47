"""Finds the nodes whose rounding errors would be amplified, judging by the graph alone. They keep their precision."""

from collections.abc import Callable, Iterable

import numpy as np
from onnx import TensorProto

from graph_builder import ops
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.quantization.layers import is_op
from graph_builder.quantization.storage import flat_pieces
from graph_builder.schemas import find_schema
from graph_builder.types import is_float

_PASSES_DIGITS = Trait.UNARY | Trait.BROADCASTS | Trait.MOVES | Trait.REDUCES | Trait.KEEPS_ROUNDING


def sensitive_nodes(model: Model) -> dict[Node, str]:
    """The sensitive nodes of a typed model, each with the reason. The search goes back as far as the nearest layer."""

    def keeps_digits(node: Node) -> bool:
        return has(node, _PASSES_DIGITS)

    def keeps_small_values(node: Node) -> bool:
        return (keeps_digits(node) and not has(node, Trait.EXPONENTIAL)) or _is_filter_bank(model, node)

    nodes = list(RecursiveGraphIterator(model.graph))
    logs = [(node, node.inputs[0]) for node in nodes if has(node, Trait.LOGARITHMIC)]
    steps = [(node, value) for node in nodes for value in _exact_inputs(model, node)]
    return _with_reasons(logs, keeps_small_values) | _with_reasons(steps, keeps_digits)


def _with_reasons(uses: Iterable[tuple[Node, Value | None]], passes: Callable[[Node], bool]) -> dict[Node, str]:
    found, seen = dict[Node, str](), set[Value]()
    for reader, value in uses:
        reason = f"it leads to {'a cast to integers' if has(reader, Trait.CASTS) else reader.op_type}"
        found |= dict.fromkeys(_leading_to(value, passes, seen) + [reader] * _is_discontinuous(reader), reason)
    return found


def _is_discontinuous(node: Node) -> bool:
    return has(node, Trait.DISCONTINUOUS) or (has(node, Trait.CASTS) and not is_float(node.outputs[0].elem_type))


def _exact_inputs(model: Model, node: Node) -> list[Value]:
    """The inputs of a node in which a rounding error can become a jump."""
    if _is_discontinuous(node):
        return [] if _joins_pieces(model, node) else list(filter(None, node.inputs))
    schema = find_schema(node.domain, node.op_type, model.opsets.get(node.domain, 1))
    only_float = (TensorProto.FLOAT,)  # as the scales of Resize
    return [
        each for at, each in enumerate(node.inputs) if each and schema and schema.input(at).elem_types == only_float
    ]


def _joins_pieces(model: Model, node: Node) -> bool:
    """Whether a comparison only joins the pieces of a continuous function, as in `where(x > 0, x, x / 9)`."""
    if not is_op(node, "Less", "Greater", "LessOrEqual", "GreaterOrEqual") or node.outputs[0].is_public():
        return False
    bounds = {value: tensor.numpy() for value in node.inputs if (tensor := constant_tensor(model, value))}

    def joins(reader: Node) -> bool:
        others = [value for value in reader.inputs[1:] if value not in node.inputs or value in bounds]
        levels = [tensor.numpy() for value in others if (tensor := constant_tensor(model, value))]
        is_level = all(any(np.array_equal(level, bound) for bound in bounds.values()) for level in levels)
        return is_op(reader, "Where") and len(others) < 2 and is_level

    return all(joins(reader) for reader, _ in node.outputs[0].uses)


def _leading_to(start: Value | None, passes: Callable[[Node], bool], seen: set[Value]) -> list[Node]:
    nodes, pending = [], [start]
    for value in pending:
        if value is None or value in seen or (value.elem_type and not is_float(value.elem_type)):
            continue
        seen.add(value)
        node = value.producer
        if node is None or node.subgraphs:
            pending += _across_subgraphs(value)
        elif passes(node) or not value.elem_type or any(each and not each.elem_type for each in node.inputs):
            nodes.append(node)  # the last two conditions cover operators on sequences
            pending += node.inputs
        elif ops.operator(node.domain, node.op_type).weights:
            nodes.append(node)
    return nodes


def _across_subgraphs(value: Value) -> Iterable[Value | None]:
    """The values that flow into a control-flow result, or into an input of its body. The lists align at their ends."""
    if node := value.producer:
        at = node.outputs.index(value) - len(node.outputs)
        return [graph.outputs[at] for graph in node.subgraphs if -at <= len(graph.outputs)]
    graph = value.graph
    if graph is None or graph.parent is None or not value.is_graph_input():
        return []
    at, parent = list(graph.inputs).index(value), graph.parent
    carried = list(graph.outputs)[at - is_op(parent, "Loop") :][:1]
    return [*parent.inputs[at - len(graph.inputs) :][:1], *carried]


def _is_filter_bank(model: Model, node: Node) -> bool:
    """Whether a layer has no negative weights. It then sums energies, and so preserves small values."""
    if not is_op(node, "MatMul", "Gemm", "Conv"):
        return False
    for value in node.inputs[:2]:
        while value and value.producer and has(value.producer, Trait.MOVES):
            value = value.producer.inputs[0]
        if tensor := constant_tensor(model, value):
            return all((piece >= 0).all() for piece in flat_pieces(tensor))
    return False
