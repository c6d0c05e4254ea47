"""Finds the nodes whose rounding errors would be amplified, judging by the graph alone. They keep their precision."""

from collections.abc import Callable, Iterable
from functools import cache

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
from graph_builder.tensors import Tensor
from graph_builder.types import is_float

_Uses = list[tuple[Node, Value | None]]
_ELEMENTWISE = Trait.UNARY | Trait.BROADCASTS | Trait.MOVES | Trait.CASTS


def sensitive_nodes(model: Model) -> dict[Node, str]:
    """Those of a typed model, each with the reason. The search goes back as far as the nearest layer."""

    @cache
    def is_filter_bank(node: Node) -> bool:
        return _is_filter_bank(model, node)

    def has_narrow_bands(node: Node) -> bool:
        tensor = _weight_of(model, node) if is_filter_bank(node) else None
        return tensor is not None and bool(np.median(piece := next(flat_pieces(tensor))) < piece.mean() / 4)

    def keeps_small_values(node: Node) -> bool:
        return (_is_no_layer(node) and not has(node, Trait.EXPONENTIAL)) or is_filter_bank(node)

    def maps_small_values(node: Node) -> bool:
        return has(node, _ELEMENTWISE) and keeps_small_values(node)

    nodes = list(RecursiveGraphIterator(model.graph))
    logs = [(node, node.inputs[0]) for node in nodes if has(node, Trait.LOGARITHMIC)]
    steps = [(node, value) for node in nodes for value in _exact_inputs(model, node)]
    powers = [(node, node.inputs[0]) for node in nodes if _is_fractional_power(model, node)]
    # Every normalization has a root or a divisor, so those count only behind a filter bank.
    compressed: _Uses = [(node, value) for node in nodes if (value := _compressed_input(model, node))]
    saturated: _Uses = [(node, value) for node in nodes if _saturates(node) for value in node.inputs]
    for uses, counts in ((compressed, is_filter_bank), (saturated, has_narrow_bands)):
        energies = _downstream(filter(counts, _with_reasons(uses, keeps_small_values)), keeps_small_values)
        logs += [(node, value) for node, value in uses if value in energies]
    found = _with_reasons(powers, maps_small_values) | _with_reasons(logs, keeps_small_values)
    return found | _with_reasons(steps, _is_no_layer)


def _is_no_layer(node: Node) -> bool:
    return has(node, Trait.MOVES) or not ops.operator(node.domain, node.op_type).weights


def _compressed_input(model: Model, node: Node) -> Value | None:
    """The input whose small values weigh more in the result than its large ones."""
    if is_op(node, "Pow"):
        exponent = _constant_behind(model, node.inputs[1])
        return None if exponent and (exponent.numpy() >= 1).all() else node.inputs[0]
    return node.inputs[-1] if has(node, Trait.COMPRESSES | Trait.DIVIDES) else None


def _saturates(node: Node) -> bool:
    is_bounded = has(node, Trait.UNARY) and has(node, Trait.BOUNDED)
    return is_bounded or is_op(node, "Min", "Clip")


def _is_fractional_power(model: Model, node: Node) -> bool:
    """As in a compressed spectrum. A square root mostly undoes a square, and does not count."""
    exponent = _constant_behind(model, node.inputs[1]) if is_op(node, "Pow") else None
    return exponent is not None and any(0 < each < 1 and each != 0.5 for each in np.unique(exponent.numpy()))


def _downstream(starts: Iterable[Node], passes: Callable[[Node], bool]) -> set[Value]:
    """The results of these nodes, and what is computed from them up to the next layer, in control flow too."""
    found, pending = set[Value](), [value for node in starts for value in node.outputs]
    for value in pending:
        if value in found:
            continue
        found.add(value)
        readers = [reader for reader, _ in value.uses if passes(reader) and not has(reader, Trait.SHAPE_ONLY)]
        if value.is_graph_output() and value.graph and value.graph.parent:
            readers.append(value.graph.parent)
        for reader in readers:
            pending += [*reader.outputs, *(each for graph in reader.subgraphs for each in graph.inputs)]
    return found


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
        elif passes(node):
            nodes.append(node)
            pending += node.inputs
        elif not _is_no_layer(node):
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
    tensor = _weight_of(model, node)
    return tensor is not None and all((piece >= 0).all() for piece in flat_pieces(tensor))


def _weight_of(model: Model, node: Node) -> Tensor | None:
    tensors = (_constant_behind(model, value) for value in node.inputs[:2] if not _is_no_layer(node))
    return next((tensor for tensor in tensors if tensor and tensor.size), None)


def _constant_behind(model: Model, value: Value | None) -> Tensor | None:
    while value and value.producer and has(value.producer, Trait.MOVES | Trait.CASTS):
        value = value.producer.inputs[0]
    return constant_tensor(model, value)
