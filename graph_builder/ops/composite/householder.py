"""The QR decomposition by Householder's reflections, with the signs that LAPACK gives it."""

from graph_builder.dims import Size, minimum
from graph_builder.dsl.control import scan
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.ops.composite.matrices import as_float, batch_first, batch_last, for_batch, indices, sign_of, unit_of

_NEGLIGIBLE = 1e-200  # as a squared length, beside columns that are scaled to 1


def _reflected(columns: Var, normal: Var) -> Var:
    """Each column's mirror image. The normal's length is √2."""
    return columns - (columns * normal).sum(1, keepdims=True) * normal


class QR:
    """`r` is the upper factor, of `min(m, n)` rows. Q stays as reflections, so unused columns cost no time."""

    def __init__(self, a: Var) -> None:
        *batch, m, n = a.shape
        self.rank_bound = minimum(m, n)
        self._rows = for_batch(indices(a, m), len(batch))
        unit = unit_of(a, [a.ndim - 2])
        columns, (self._normals, flips) = scan(self._step, batch_last((a / unit).mT), indices(a, self.rank_bound))
        self._signs = 1 - 2 * flips.sum(0)
        self.r = xp.triu(batch_first(columns * self._signs)[..., : self.rank_bound].mT) * unit

    def _step(self, columns: Var, k: Var) -> tuple[Var, tuple[Var, Var]]:
        here = as_float(self._rows == k)
        head, tail = columns[k][k], columns[k] * as_float(self._rows > k)
        tail_square = (tail * tail).sum(0)
        square = head * head + tail_square
        head = head + sign_of(head) * op.Sqrt(square + as_float(square < _NEGLIGIBLE))
        normal = (tail + here * head) * op.Sqrt(2 / (head * head + tail_square))
        # LAPACK leaves a column alone that is zero below the diagonal. That would lose the derivative, so it is
        # reflected too, which only flips its row, and that is flipped back at the end.
        return _reflected(columns, normal), (normal, here * as_float(tail_square == 0))

    def q(self, start: Size, stop: Size) -> Var:
        """These columns of the orthogonal factor."""
        wanted = for_batch(indices(self._rows, stop, start), self._rows.ndim)
        columns = as_float(wanted == self._rows) * self._signs
        columns, _ = scan(lambda q, normal: (_reflected(q, normal), None), columns, self._normals, reverse=True)
        return batch_first(columns).mT
