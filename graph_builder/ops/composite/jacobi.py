"""Eigenvalues and singular values by Jacobi's rotations, which need no special case for repeated or zero values.

In round r, each row i is paired with the row (r - i) mod n, and all pairs turn at once. A sweep of n rounds meets every
pair. Sweeps go on until no matrix of the batch needs a turn. The matrices come scaled, with entries near 1.
"""

from collections.abc import Callable
from typing import NamedTuple

from graph_builder.dims import maximum
from graph_builder.dsl.control import scan, while_loop
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.ops.composite.definition import constant
from graph_builder.ops.composite.matrices import as_float, batch_first, batch_last, for_batch, identity, indices
from graph_builder.ops.tolerances import NEGLIGIBLE, ROUNDING

_MOST_SWEEPS = 60  # 5 to 15 are usual
_TINY = 1e-200


class _Round(NamedTuple):
    partners: Var
    order: Var  # breaks ties: tiny and positive for the first row of a pair, and negative for the second


class _Rotation:
    """For each pair, the turn that makes its symmetric 2 × 2 matrix diagonal. `coupling` is twice the entry off it."""

    def __init__(self, pairs: _Round, diagonal: Var, coupling: Var) -> None:
        other = diagonal[pairs.partners]
        coupling = coupling * as_float(abs(coupling) > op.Max(ROUNDING * op.Sqrt(abs(diagonal * other)), NEGLIGIBLE))
        gap = other - diagonal
        # Of the two angles, this is the smaller. It is 0 for a row that is its own partner.
        reach = op.Max(abs(gap) + op.Sqrt(gap * gap + coupling * coupling), _TINY)
        tangent = op.Sign(gap + pairs.order) * coupling / reach
        self._partners = pairs.partners
        self._cos = op.Reciprocal(op.Sqrt(1 + tangent * tangent))[:, None]
        self._sin = tangent[:, None] * self._cos
        self.amount = abs(tangent)

    def of_rows(self, a: Var) -> Var:
        return self._cos * a - self._sin * a[self._partners]


def _sweep_until_still(step: Callable[[list[Var], _Round], tuple[list[Var], _Rotation]], state: list[Var]) -> list[Var]:
    a = state[0]
    at = indices(a, a.shape[0])
    partners = (at[:, None] - at) % maximum(a.shape[0], 1)
    rounds = _Round(partners, for_batch(as_float(partners - at) * _TINY, a.ndim - 2))

    def one_round(state: list[Var], pairs: _Round) -> tuple[list[Var], Var]:
        state, rotation = step(state, pairs)
        return state, rotation.amount.sum(0)

    def sweep(carry: tuple[list[Var], Var, Var]) -> tuple[list[Var], Var, Var]:
        state, amounts = scan(one_round, carry[0], rounds)
        return state, (amounts > 0).any(), carry[2] + 1

    start = state, constant(a, True), constant(a, 0)
    final: list[Var] = while_loop(lambda carry: carry[1] & (carry[2] < _MOST_SWEEPS), sweep, start)[0]
    return final


def _identity_like(a: Var) -> Var:
    n, _, *batch = a.shape
    return xp.broadcast_to(for_batch(identity(a, n), len(batch)), (n, n, *batch))


def diagonalize(a: Var) -> tuple[Var, Var]:
    """The eigenvalues of a symmetric matrix in no order, and its eigenvectors as rows."""
    a = batch_last(a)
    n, _, *batch = a.shape
    row_starts = indices(a, n) * n
    on_diagonal = indices(a, n) * (n + 1)

    def step(state: list[Var], pairs: _Round) -> tuple[list[Var], _Rotation]:
        a, vectors = state
        entries = a.reshape(n * n, *batch)
        coupling = entries[row_starts + pairs.partners]
        rotation = _Rotation(pairs, entries[on_diagonal], coupling + coupling[pairs.partners])
        return [rotation.of_rows(rotation.of_rows(a).swapaxes(0, 1)), rotation.of_rows(vectors)], rotation

    a, vectors = _sweep_until_still(step, [a, _identity_like(a)])
    return batch_first(a.reshape(n * n, *batch)[on_diagonal], 1), batch_first(vectors)


def orthogonalize(a: Var) -> tuple[Var, Var]:
    """`w @ a`, whose rows are orthogonal, and the orthogonal matrix `w`. The rows' lengths are the singular values."""
    a = batch_last(a)

    def step(state: list[Var], pairs: _Round) -> tuple[list[Var], _Rotation]:
        a = state[0]
        coupling = (a * a[pairs.partners]).sum(1)
        rotation = _Rotation(pairs, (a * a).sum(1), coupling + coupling[pairs.partners])
        return [rotation.of_rows(x) for x in state], rotation

    a, vectors = _sweep_until_still(step, [a, _identity_like(a)])
    return batch_first(a), batch_first(vectors)
