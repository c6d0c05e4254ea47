"""The loop of Gaussian elimination and its relatives: each step subtracts an outer product from some matrices.

For a large matrix the updates are delayed. The steps of a block correct only the row and the column that they read, and
one MatMul then applies them all. Matrices have their batch last.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graph_builder.dims import Size, at_least, minimum, same
from graph_builder.dsl.control import cond, scan
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var, apply
from graph_builder.ops.composite.definition import constant

_BLOCK = 16  # steps
_SMALLEST_BLOCKED = 128  # rows and columns


class Matrix(NamedTuple):
    """`stored - factors.T @ rows`, where those two are the delayed updates."""

    stored: Var
    delayed: tuple[Var, Var] | None = None

    def row(self, index: Var) -> Var:
        if self.delayed is None:
            return self.stored[index]
        factors, rows = self.delayed
        return self.stored[index] - op.MatMul(factors[:, index], rows)

    def column(self, index: Var) -> Var:
        if self.delayed is None:
            return self.stored[:, index]
        factors, rows = self.delayed
        return self.stored[:, index] - op.MatMul(rows[:, index], factors)


class Update(NamedTuple):
    factors: Var  # the column of the outer product
    rows: Sequence[Var]  # its row, for each matrix
    outputs: list[Var]
    state: Any = None


Step = Callable[..., Update]
_Carry = tuple[list[Var], Any]


def scan_updates(
    step: Step, matrices: Sequence[Var], xs: Sequence[Var], state: Any = None, reverse: bool = False
) -> Sequence[Var]:
    """Calls `step(*matrices, *x, state)` for each `x` along the first axis of `xs`, and stacks the outputs."""
    carry, count, side = (list(matrices), state), xs[0].shape[0], minimum(*matrices[0].shape[:2])

    def directly() -> Sequence[Var]:
        return _one_by_one(step, carry, xs, reverse)[1]

    def blocked() -> Sequence[Var]:
        ordered, split = [x[::-1] if reverse else x for x in xs], count // _BLOCK * _BLOCK
        rest, ys = _in_blocks(step, carry, [x[:split] for x in ordered], count // _BLOCK)
        if not same(split, count):
            pairs = zip(ys, _one_by_one(step, rest, [x[split:] for x in ordered])[1], strict=True)
            ys = [xp.concatenate(pair).with_shape((count, *pair[0].shape[1:])) for pair in pairs]
        return [y[::-1] if reverse else y for y in ys]

    if matrices[0].ndim > 2 or any(at_least(_SMALLEST_BLOCKED - 1, size) for size in matrices[0].shape):
        return directly()
    if at_least(side, _SMALLEST_BLOCKED):
        return blocked()
    outputs: Sequence[Var] = cond(constant(xs[0], side) >= _SMALLEST_BLOCKED, blocked, directly)
    return outputs


def _one_by_one(step: Step, carry: _Carry, xs: Sequence[Var], reverse: bool = False) -> tuple[_Carry, Sequence[Var]]:
    def apply_at_once(carry: _Carry, x: Sequence[Var]) -> tuple[_Carry, Sequence[Var]]:
        factors, rows, outputs, state = step(*map(Matrix, carry[0]), *x, carry[1])
        column = factors[:, None]
        return ([a - column * row for a, row in zip(carry[0], rows, strict=True)], state), outputs

    return scan(apply_at_once, carry, xs, reverse=reverse)


def _in_blocks(step: Step, carry: _Carry, xs: Sequence[Var], blocks: Size) -> tuple[_Carry, Sequence[Var]]:
    def block(carry: _Carry, xs: Sequence[Var]) -> tuple[_Carry, Sequence[Var]]:
        matrices, state = carry

        def delay(carry: _Carry, x: Sequence[Var]) -> tuple[_Carry, Sequence[Var]]:
            (factors, *rows), state = carry
            update = step(*(Matrix(a, (factors, own)) for a, own in zip(matrices, rows, strict=True)), *x, state)
            pairs = zip(carry[0], (update.factors, *update.rows), strict=True)
            return ([op.Concat(queue[1:], new[None], axis=0) for queue, new in pairs], update.state), update.outputs

        lengths = matrices[0].shape[0], *(a.shape[1] for a in matrices)
        queues = [apply(matrices[0], "zeros", ((_BLOCK, length),)) for length in lengths]
        ((factors, *rows), state), outputs = scan(delay, (queues, state), xs)
        return ([a - factors.T @ own for a, own in zip(matrices, rows, strict=True)], state), outputs

    carry, outputs = scan(block, carry, [x.reshape(blocks, _BLOCK, *x.shape[1:]) for x in xs])
    return carry, [y.reshape(blocks * _BLOCK, *y.shape[2:]) for y in outputs]
