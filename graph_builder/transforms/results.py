"""Returns a transform's results as Vars, in the nested structure that was asked for."""

from collections.abc import Sequence
from typing import Any

from graph_builder.dsl.nested import Nested
from graph_builder.dsl.var import Var
from graph_builder.emit.ir_builder import Mark
from graph_builder.ops.operands import Operand
from graph_builder.transforms.transform_builder import TransformBuilder


def as_results(builder: TransformBuilder, mark: Mark, nested: Nested, results: Sequence[Operand]) -> Any:
    """Vars for the results. All else that was written since the mark, and that they do not need, is removed."""
    values = [result.value for result in results]
    builder.emitter.prune(mark, values)
    return nested.rebuild(Var(builder.emitter, value) for value in values)
