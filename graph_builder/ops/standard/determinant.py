"""Det."""

from __future__ import annotations

from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import Trait, batch_axes_of, batching_of, declare, gradient_of
from graph_builder.ops.tensor_ops import iota, move_axis
from graph_builder.ops.trait_rules import leading_axes, on_first_input
from graph_builder.ops.transform_calls import Backward, Gradients

declare(Trait.GROWS, "Det")
batching_of("Det")(on_first_input)
batch_axes_of("Det")(leading_axes)


@gradient_of("Det")
def cofactors(call: Backward, dy: Operand) -> Gradients:
    """A cofactor is the determinant with one row replaced by a unit vector. That holds for a singular matrix too."""
    op, (*batch, size, _) = call.op, call.shape()
    x = call.input().reshape(*batch, 1, size, size)
    units = op.Equal(iota(op, size, 0, 3), iota(op, size, 2, 3)).cast(x.elem_type)

    def of_one_row(row: Operand) -> list[Operand]:
        return [op.Det(op.Where(op.Equal(iota(op, size, 1, 3), row), units, x))]

    (rows,) = call.scan(of_one_row, [], [iota(op, size)])
    return move_axis(rows, 0, -2) * dy.reshape(*batch, 1, 1)
