"""Hands the results of a transform to the user, in the structure that was asked for."""

from collections.abc import Sequence
from typing import Any

from graph_builder.dsl.tracing import unflatten
from graph_builder.dsl.var import Var
from graph_builder.emit.draft import Mark
from graph_builder.ops.operands import Operand
from graph_builder.transforms.writing import Workbench


def as_results(bench: Workbench, mark: Mark, tree: Any, results: Sequence[Operand]) -> Any:
    """Vars for the results. All else that was written since the mark, and that they do not need, is removed."""
    values = [result.value for result in results]
    bench.emitter.prune(mark, values)
    return _in_the_same_order(tree, unflatten(tree, [Var(bench.emitter, value) for value in values]))


def _in_the_same_order(model: Any, tree: Any) -> Any:
    """Leaves are counted by sorted keys, and a user expects a dict's own order."""
    if isinstance(tree, dict):
        return {key: _in_the_same_order(model[key], tree[key]) for key in model}
    if type(tree) in (list, tuple):
        return type(tree)(map(_in_the_same_order, model, tree))
    return tree
