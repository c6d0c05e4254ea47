"""Run-time checks of traced code, and the data dependencies that keep them in the model and ahead of what they protect.

The checks of a graph form a chain, whose value is a token: an integer 0 that exists only if they have all passed.
"""

import math
from itertools import groupby

import numpy as np

from graph_builder.dims import same
from graph_builder.dsl.assertions import after, assertion
from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import reads
from graph_builder.ir.value import Value
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.complex.complex_var import ComplexVar, by_parts
from graph_builder.ops.registry import Trait, has
from graph_builder.tracing.state import active
from graph_builder.tree import map_leaves
from graph_builder.types import TensorType, is_float

_TOTAL = Trait.UNARY | Trait.CASTS | Trait.SHAPE_ONLY | Trait.REDUCES
_LONG = 1024  # stands for a symbolic size, where the sizes of tensors are compared


def add_check(holds: Var, message: str) -> None:
    trace = active()
    trace.token = assertion(~holds, as_var(holds, 0, np.int64) if trace.token is None else trace.token, message)
    trace.tokens.add(trace.token.value)


def add_token(token: Var) -> None:
    """Continues the chain with the checks of a branch or a loop."""
    trace = active()
    trace.token = token if trace.token is None else trace.token + token
    trace.tokens.add(trace.token.value)


def after_checks(results: object) -> object:
    """The results, each of which needs all the checks so far to have passed."""
    token = active().token

    def guarded(item: object) -> object:
        is_tensor = isinstance(item, ComplexVar) or (isinstance(item, Var) and isinstance(item.type, TensorType))
        return by_parts(lambda part: after(token, part), item) if is_tensor and token is not None else item  # type: ignore[type-var]

    return results if token is None else map_leaves(guarded, results)


def order_after_checks(emitter: Emitter, nodes: list[Node], tokens: set[Value]) -> None:
    """Makes each node that may fail wait for the checks before it, since a runtime picks its own order."""
    graphs = {value.graph: index for index, value in enumerate(tokens) if value.is_defined()}
    nodes = sorted((node for node in nodes if node.graph in graphs), key=lambda node: graphs[node.graph])
    with emitter.preserving_types():
        for graph, group in groupby(nodes, lambda node: node.graph):
            assert graph is not None
            _order(emitter, graph.in_order(group), tokens)


def _order(emitter: Emitter, nodes: list[Node], tokens: set[Value]) -> None:
    token: Value | None = None
    waiting: set[Value] = set()  # the values that depend on the latest token
    copies: dict[Value, Value] = {}
    for node in nodes:
        if token is not None:
            waits = not waiting.isdisjoint(reads(node))
            if not waits and _may_fail(node) and (value := _cheapest_input(node, copies)):
                if value not in copies:
                    with emitter.inserting_before(node):
                        copies[value] = after(Var(emitter, token), Var(emitter, value)).value
                with emitter.preserving_types():
                    node.replace_input(node.inputs.index(value), copies[value])
                for output in node.outputs if value.content else ():  # inference cannot see through the copy
                    output.stated = output.stated or output.type
                waits = True
            waiting.update(node.outputs if waits and not has(node, Trait.SHAPE_ONLY) else ())
        if latest := next((value for value in node.outputs if value in tokens), None):
            token, waiting, copies = latest, {latest}, {}


def _may_fail(node: Node) -> bool:
    inputs = [value for value in node.inputs if value]
    if node.op_type in ("Div", "Mod") and not is_float(inputs[-1].elem_type) and inputs[-1].tensor is None:
        return True
    if node.subgraphs or has(node, Trait.SELECTS_BY_ORDER):
        return True
    if has(node, Trait.BROADCASTS):
        return len({value for value in inputs if not all(same(size, 1) for size in value.shape or ())}) > 1
    is_known = all(value.content and None not in value.content for value in node.outputs)
    return not (is_known or has(node, _TOTAL) or node.op_type in ("Identity", "Slice", "Transpose", "Unsqueeze"))


def _cheapest_input(node: Node, copies: dict[Value, Value]) -> Value | None:
    """The input to route through the token: a small one, whose values tell inference nothing."""

    def cost(value: Value) -> tuple[bool, bool, bool, int]:
        size = math.prod(size if isinstance(size, int) else _LONG for size in value.shape or ())
        return value.tensor is not None, value.content is not None, value not in copies, size

    return min((value for value in node.inputs if value and isinstance(value.type, TensorType)), key=cost, default=None)
