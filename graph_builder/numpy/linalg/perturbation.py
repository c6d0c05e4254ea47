"""Gives the decompositions their derivatives.

The derivative of an iteration that stops early is not that of its limit. So the iteration runs on `frozen(a)`, through
which no derivative flows, and perturbation theory then corrects its results for `change = a - frozen(a)`. The change is
zero, so the results stay as they are, but they now depend on `a` as the exact ones do. The corrections are of second
order, so first and second derivatives are exact.

Where two values are equal, their vectors have no derivative, and the part that would be infinite is left out.
"""

from graph_builder.dsl.var import Var
from graph_builder.numpy.linalg.matrices import as_float, identity
from graph_builder.numpy.spelling import xp

_RESOLUTION = 1e-14  # values closer than this, relative to the largest, count as equal


def _reciprocal(x: Var, values: Var) -> Var:
    """1 / x, or 0 where x is lost in the rounding of `values`."""
    is_clear = as_float(abs(x) > _RESOLUTION * abs(values).max(-1, keepdims=True, initial=0)[..., None])
    return is_clear / (x * is_clear + (1 - is_clear))


def _column_products(a: Var, b: Var) -> Var:
    return (a * b).sum(-2, keepdims=True)


def _normalized(columns: Var) -> Var:
    return columns / xp.sqrt(_column_products(columns, columns))


def eigen(values: Var, vectors: Var, change: Var) -> tuple[Var, Var]:
    """Each pass solves `(a + change) (v + dv) = (value + shift) (v + dv)` for `dv`, to one more order."""
    over_gaps = _reciprocal(values[..., None, :] - values[..., None], values)
    moved = vectors
    for _ in range(2):
        pushed = change @ moved
        shift = _column_products(vectors, pushed)
        moved = vectors + vectors @ (over_gaps * (vectors.mT @ (pushed - moved * shift)))
    return values + shift[..., 0, :], _normalized(moved)


def singular(u: Var, s: Var, v: Var, change: Var) -> tuple[Var, Var, Var]:
    """As `eigen`, for the pair of equations `a v = s u` and `aᵀ u = s v`."""
    row, column = s[..., None, :], s[..., None]
    over_gaps, over_sums, over_values = (_reciprocal(x, s) for x in (row - column, row + column, row))
    left, right = u, v
    for _ in range(2):
        pushed_left, pushed_right = change @ right, change.mT @ left
        shifts = _column_products(u, pushed_left), _column_products(v, pushed_right)
        pushed_left, pushed_right = pushed_left - left * shifts[0], pushed_right - right * shifts[1]
        p, q = u.mT @ pushed_left, v.mT @ pushed_right
        together, apart = (p + q) * over_gaps / 2, (p - q) * over_sums / 2
        # The last term is what pushes a vector out of the space that all of them span.
        left = u + u @ (together + apart - p * over_values) + pushed_left * over_values
        right = v + v @ (together - apart - q * over_values) + pushed_right * over_values
    return _normalized(left), s + (shifts[0] + shifts[1])[..., 0, :] / 2, _normalized(right)


def complement(columns: Var, others: Var) -> Var:
    """Keeps columns orthonormal, and orthogonal to `others`, as those move."""
    overlap = others.mT @ columns
    columns = columns - others @ overlap
    return columns + columns @ overlap.mT @ overlap / 2


def pseudoinverse(u: Var, inverses: Var, v: Var, change: Var) -> tuple[Var, Var]:
    """Two factors of the pseudoinverse, as long as the rank stays. The columns of dropped values are zero.

    Unlike the singular vectors, it has a derivative where values are equal. With `core = uᵀ a v`, the matrix is
    `(u + g) core (v + h)ᵀ`, where g is orthogonal to u and h to v, and each of the three is simple to invert.
    """
    pushed = change @ v
    p = u.mT @ pushed
    first = inverses[..., None] * p
    inverse_core = (identity(p, p.shape[-1]) - first + first @ first) * inverses[..., None, :]
    g = (pushed - u @ p) @ inverse_core
    h = (change.mT @ u - v @ p.mT) @ inverse_core.mT
    inverse_core = inverse_core - h.mT @ h @ inverse_core - inverse_core @ (g.mT @ g)
    return (v + h) @ inverse_core, (u + g).mT
