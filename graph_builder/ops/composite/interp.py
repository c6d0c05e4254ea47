"""Linear interpolation in a table."""

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.ops.composite.definition import composite, constant, like_first_input
from graph_builder.ops.composite.elementary import Override
from graph_builder.ops.trait_rules import on_first_input


@composite(like_first_input, batching=on_first_input)
def Interp(x: Var, knots: Var, values: Var, left: Var) -> Var:
    """In float64. `left` is a vector of one value. At a knot, the derivative is that of the stretch to its right."""
    # Each stretch, and each of the two outsides, has a line: where it starts, its value there, and its slope.
    start, end = values[:-1], values[1:]
    widths = xp.diff(knots)
    # Beside infinity the slope would be NaN, as it would between equal knots, where no x lies.
    is_flat = (xp.isinf(start) & ((start == end) | xp.isfinite(end))) | (widths == 0)
    slopes = op.Pad(xp.where(is_flat, 0, (end - start) / xp.where(is_flat, 1, widths)), [1, 1])
    stretch = xp.searchsorted(knots, x, side="right").ravel()

    def of_stretch(table: Var) -> Var:
        return op.GatherElements(table, stretch).reshape(x.shape)

    offset = x.clip(knots[0], knots[-1]) - of_stretch(op.Concat(knots[:1], knots, axis=0))
    rise = Override(offset == 0, constant(x, 0.0), of_stretch(slopes) * offset)
    return of_stretch(op.Concat(left, values, axis=0)) + rise
