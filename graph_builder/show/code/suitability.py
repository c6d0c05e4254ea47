"""Decides which graphs and functions can be written with Vars. The rest is written by name."""

from collections import Counter

from graph_builder.emit.legalization.report import is_legal
from graph_builder.emit.opsets.versions import FIRST_LOWERED
from graph_builder.infer import Inference
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.show.code.name_style import declared_type, is_callable
from graph_builder.types import TensorType

_MOST_CALLS = 200  # each call of a `@gb.function` runs its body, so nested calls multiply
_TAKE_CLOSURES = ("If", "Loop", "Scan", "SequenceMap")


def model_suits_vars(inference: Inference) -> bool:
    graph = inference.root
    return (
        inference.opset() >= FIRST_LOWERED
        and not inference.problems
        and all(
            value.elem_type or not (value.type is None or isinstance(value.type, TensorType)) for value in graph.inputs
        )
        and _nodes_suit_vars(inference.model, graph)
        and is_legal(inference.model)  # with Vars, export would rewrite or refuse the other nodes
    )


def functions_suiting_vars(inference: Inference) -> set[Function]:
    """The functions that can be written as a `@gb.function`, which is only defined once it is called with Vars."""
    model, suiting = inference.model, set()
    refused: set[Function] = set()
    traces: Counter[Graph] = Counter({model.graph: 1})
    for caller in [model.graph, *reversed(model.functions_callees_first())]:
        if (
            isinstance(caller, Function)
            and caller not in refused
            and _function_suits_vars(model, caller, traces[caller])
        ):
            suiting.add(caller)
        for node in RecursiveGraphIterator(caller):
            if callee := model.callee(node):
                traces[callee] += traces[caller]
                is_whole = (len(node.inputs), len(node.outputs)) == (len(callee.inputs), len(callee.outputs))
                if not is_whole or None in node.inputs or not (caller is model.graph or caller in suiting):
                    refused.add(callee)
    return set() if inference.has_problems_in_calls else suiting


def _function_suits_vars(model: Model, function: Function, calls: int) -> bool:
    return (
        0 < calls <= _MOST_CALLS
        and bool(function.domain and function.inputs and function.outputs)
        and not (function.parameters or function.overload)
        and function.opsets.items() <= model.opsets.items()
        and _nodes_suit_vars(model, function)
    )


def _nodes_suit_vars(model: Model, root: Graph) -> bool:
    for node in RecursiveGraphIterator(root):
        if not is_callable(model, model.opsets, node):
            return False
        if node.subgraphs:
            inputs = [value for graph in node.subgraphs for value in graph.inputs]
            if node.domain or node.op_type not in _TAKE_CLOSURES or any(value.is_initializer() for value in inputs):
                return False
            # A Loop's closure gets its counter and its flag as scalars.
            if node.op_type == "Loop" and any(getattr(declared_type(value), "shape", None) for value in inputs[:2]):
                return False
    return True
