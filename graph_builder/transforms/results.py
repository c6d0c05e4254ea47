"""Hands the results of a transform to the user, in the structure that was asked for."""

from collections.abc import Sequence
from typing import Any

from graph_builder.dsl.nested import Nested
from graph_builder.dsl.var import Var
from graph_builder.emit.ir_builder import Mark
from graph_builder.ops.operands import Operand
from graph_builder.transforms.transform_builder import Workbench


def as_results(bench: Workbench, mark: Mark, nested: Nested, results: Sequence[Operand]) -> Any:
    """Vars for the results. All else that was written since the mark, and that they do not need, is removed."""
    values = [result.value for result in results]
    bench.emitter.prune(mark, values)
    return nested.rebuild(Var(bench.emitter, value) for value in values)
