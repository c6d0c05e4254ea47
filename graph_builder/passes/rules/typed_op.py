"""`gb.op` with its signatures, so that the rules are type-checked."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graph_builder.dsl.operators import StandardVarOperators

    op: StandardVarOperators
else:
    from graph_builder.dsl.namespaces import op

__all__ = ["op"]
