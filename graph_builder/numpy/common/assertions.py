"""Run-time assertions: where NumPy raises because of symbolic sizes, the model's run fails.

An assertion returns a copy of its operand, which gives it a data dependency. Callers pass a small one where they can.
"""

from collections.abc import Iterable, Sequence
from functools import reduce

from graph_builder.dims import Size, at_least, differ, same
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import op


def _failing_unless_all(conditions: list[Var], x: Var, reason: str) -> Var:
    return failing_unless(reduce(op.And, conditions), x, reason) if conditions else x


def require_equal(x: Var, left: Iterable[Size], right: Iterable[Size], reason: str) -> Var:
    """`x`, guarded by a check that two lists of sizes are equal. No check is emitted for what can be proved."""
    pairs = dict.fromkeys(zip(left, right, strict=True))
    return _failing_unless_all([as_var(x, a) == b for a, b in pairs if not same(a, b)], x, reason)


def require_at_least(x: Var, size: Size | Var, least: Size | Var, reason: str) -> Var:
    if isinstance(size, int) and isinstance(least, int) and size < least:
        raise ShapeError(f"{reason}: the size is {size}, and must be at least {least}.")
    is_proved = not isinstance(size, Var) and not isinstance(least, Var) and at_least(size, least)
    return x if is_proved else failing_unless(as_var(x, size) >= least, x, reason)


def require_broadcasts_to(x: Var, shape: Sequence[Size | Var], reason: str) -> Var:
    """Checks that no 1 in `shape` would grow to a size of `x`: ONNX broadcasts both ways. It catches other errors."""
    conditions = [
        (as_var(x, target) != 1) | (as_var(x, size) == 1)
        for size, target in zip(sizes(x)[::-1], shape[::-1], strict=False)
        if not same(size, 1) and (isinstance(target, Var) or (not same(size, target) and not differ(target, 1)))
    ]
    return _failing_unless_all(conditions, x, reason)
