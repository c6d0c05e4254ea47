"""The nodes of a branch: an `If`, or by if-conversion both sides and a `Where`, if they are cheap and cannot fail."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from graph_builder.dims import same
from graph_builder.dsl.subgraphs import set_outputs
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.emit.emitter import Emitter
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import Value
from graph_builder.numpy.common.promotion import select
from graph_builder.ops.registry import Trait, has
from graph_builder.types import DTYPES, TensorType, Type, is_float

_FEW_ELEMENTS, _FEW_NODES = 16, 12
# Their derivatives are finite whatever they read, so the side that is not taken adds zeros to a gradient, and no NaN.
_LINEAR = frozenset("Add Sub Neg Identity Cast Where".split())


def choose(
    flag: Var, graphs: Sequence[Graph], sides: Sequence[Sequence[Var]], types: Sequence[Type], knows_sizes: bool
) -> list[Var]:
    """For each pair of values of the two subgraphs, the first if `flag` holds and else the second.

    With `knows_sizes`, a side had assumptions of its own. The views that it has read must not be seen outside.
    """
    emitter = emitter_of(flag)
    pairs = [(a.value, b.value) for a, b in zip(*sides, strict=True)]
    needed = [_nodes_for(graph, values) for graph, values in zip(graphs, zip(*pairs, strict=True), strict=False)]
    nodes = [node for side in needed for node in side]
    is_cheap = len(nodes) <= _FEW_NODES and all(is_small(value) for pair in pairs for value in pair)
    has_views = knows_sizes and any(has(node, Trait.MOVES | Trait.RESHAPES) for node in nodes)
    if is_cheap and not has_views and all(map(_can_speculate, nodes)):
        for graph, side in zip(graphs, needed, strict=False):
            hoist(emitter, graph, side)
    results = {pair: _without_branch(flag, *pair) for pair in pairs}
    if rest := [pair for pair, result in results.items() if result is None]:
        for graph, values in zip(graphs, zip(*rest, strict=True), strict=True):
            set_outputs(emitter, graph, values)
        outputs = emitter.call("", "If", [flag.value], {"then_branch": graphs[0], "else_branch": graphs[1]})
        results.update(zip(rest, (Var(emitter, value) for value in outputs), strict=True))
    for graph in () if rest else graphs:
        discard(emitter, graph)
    return [with_type(results[pair], type_) for pair, type_ in zip(pairs, types, strict=True)]  # type: ignore[arg-type]


def _without_branch(flag: Var, first: Value, second: Value) -> Var | None:
    emitter = emitter_of(flag)
    if not emitter.can_read(first) or not emitter.can_read(second):
        return None
    a, b = Var(emitter, first), Var(emitter, second)
    x, y = a.constant, b.constant
    if first is second or (x is not None and y is not None and x.shape == y.shape and x.tobytes() == y.tobytes()):
        return a
    if not is_small(first) or not is_small(second) or not same(first.shape, second.shape):
        return None
    if a.dtype != bool or a.shape != ():
        return select(flag, a, b)
    if x is not None and y is not None:
        return flag if x else ~flag
    if x is None and y is None:
        return (flag & a) | (~flag & b)
    return (~flag | a if y else flag & a) if x is None else (flag | b if x else ~flag & b)


def _nodes_for(graph: Graph, values: Iterable[Value]) -> list[Node]:
    return graph.in_order(ancestry(values, Outside(graph))[0])


class Outside:
    """The values that a subgraph does not define, as a container."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __contains__(self, value: object) -> bool:
        return isinstance(value, Value) and value.graph is not self._graph


def is_small(value: Value) -> bool:
    if not isinstance(value.type, TensorType) or value.shape is None or DTYPES[value.elem_type].kind not in "biuf":
        return False
    return all(isinstance(size, int) for size in value.shape) and math.prod(value.shape) <= _FEW_ELEMENTS  # type: ignore[arg-type]


def _can_speculate(node: Node) -> bool:
    """Whether the node may run where its side is not taken."""
    inputs = [value for value in node.inputs if value]
    if node.domain or node.subgraphs or not all(map(is_small, (*inputs, *node.outputs))):
        return False
    if has(node, Trait.MOVES | Trait.RESHAPES):
        return node.op_type == "Concat" or all(value.tensor is not None for value in inputs[1:])
    if has(node, Trait.RANDOM) or not has(node, Trait.UNARY | Trait.BROADCASTS | Trait.CASTS):
        return False
    if node.op_type in ("Mul", "Div") and is_float(inputs[0].elem_type):
        factors = [value.tensor.numpy() for value in inputs[node.op_type == "Div" :] if value.tensor]
        return any(np.isfinite(factor).all() and factor.all() for factor in factors)
    if node.op_type in ("Div", "Mod", "Pow"):
        return False
    return node.op_type in _LINEAR or not is_float(node.outputs[0].elem_type)


def hoist(emitter: Emitter, graph: Graph, nodes: Iterable[Node]) -> None:
    """Moves nodes of a subgraph that no node holds to the insertion point."""
    with emitter.preserving_types():
        for value in list(graph.initializers.values()):
            graph.initializers.remove(value)
            emitter.graph.initializers.add(value)
        for node in list(nodes):
            graph.detach(node)
            emitter.graph.attach(node, emitter.cursor.anchor)


def discard(emitter: Emitter, graph: Graph) -> None:
    with emitter.preserving_types():
        graph.discard()


def with_type(x: Var, type_: Type | None) -> Var:
    """States the sizes that inference cannot find, since they follow from the conditions of the paths."""
    if not isinstance(type_, TensorType) or type_.shape is None or x.shape is None:
        return x
    if all(size is None or same(size, own) for size, own in zip(type_.shape, x.shape, strict=True)):
        return x
    return x.with_shape(type_.shape)
