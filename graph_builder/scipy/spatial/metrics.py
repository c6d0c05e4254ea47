"""The metrics of `cdist` and `pdist`. Each gives the distances between the rows of two float64 matrices."""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from graph_builder import dims
from graph_builder.dsl.control import cond
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import Operand, op, xp
from graph_builder.numpy.creation.ranges import arange
from graph_builder.ops.composite.elementary import Norm
from graph_builder.scipy.chunks import map_chunks
from graph_builder.scipy.operands import known_or_traced

_FEW_FEATURES, _MANY_FEATURES = 7, 24
_CANCELLATION = 2.0**-12  # a smaller share of the squared lengths has lost more than 12 of its 53 bits


def _pairwise(reduce_pairs: Callable[[Var, Var, int], Var], x: Var, y: Var) -> Var:
    """`reduce_pairs(u, v, axis)` gets arrays that broadcast to all pairs. The longer axis comes last, for speed."""
    count, features = y.shape
    is_wide = dims.at_least(features, _MANY_FEATURES) or dims.at_least(features, count)
    others = y if is_wide else y.T

    def of_rows(rows: Var) -> Var:
        return reduce_pairs(rows[:, None], others, 2) if is_wide else reduce_pairs(rows[:, :, None], others, 1)

    return map_chunks(of_rows, x, elements_per_row=y.size)


def _weighted(terms: Var, w: Var | None, axis: int) -> Var:
    return terms if w is None else terms * (w if axis == 2 else w[:, None])


def _sum(term: Callable[[Var, Var], Var], x: Var, y: Var, w: Var | None) -> Var:
    return _pairwise(lambda u, v, axis: _weighted(term(u, v), w, axis).sum(axis), x, y)


def _is_zero(x: Var) -> Var:
    return (x == 0).astype(np.float64)


def _differs(u: Var, v: Var) -> Var:
    return (u != v).astype(np.float64)


def _total_weight(x: Var, w: Var | None) -> Var:
    return as_var(x, x.shape[1], np.float64) if w is None else w.sum()


def _dot(x: Var, y: Var, w: Var | None) -> Var:
    return (x if w is None else x * w) @ y.T


def sqeuclidean(x: Var, y: Var, w: Var | None = None) -> Var:
    """A matrix multiplication is faster than differences, but a small distance loses its digits in it.

    One such distance in a row, as that of a point to itself, is computed again. If a row has more, all of them are.
    """
    by_differences = partial(_sum, lambda u, v: xp.square(u - v), x, y, w)
    if dims.at_least(_FEW_FEATURES, x.shape[1]):
        return by_differences()
    origin = y[:1].sum(0)  # unlike the mean, it leaves integers exact
    u, v = x - origin, y - origin
    lengths = _weighted(u * u, w, 2).sum(1, keepdims=True) + _weighted(v * v, w, 2).sum(1)
    rough = lengths + _dot(-2 * u, v, w)
    is_small = ~(rough > lengths * _CANCELLATION)
    places = arange(y, y.shape[0]).astype(np.float64)
    counts, partners = (is_small.astype(np.float64) @ xp.stack([xp.ones_like(places), places], 1)).T

    def corrected() -> Var:
        gaps = x - op.Gather(xp.pad(y, ((0, 1), (0, 0))), partners.astype(np.int64))
        return op.Where(is_small, _weighted(gaps * gaps, w, 2).sum(1, keepdims=True), rough)

    found: Var = cond((counts > 1).any(), by_differences, corrected)
    return found


def euclidean(x: Var, y: Var, w: Var | None = None) -> Var:
    return Norm(sqeuclidean(x, y, w))


def cityblock(x: Var, y: Var, w: Var | None = None) -> Var:
    return _sum(lambda u, v: abs(u - v), x, y, w)


def chebyshev(x: Var, y: Var, w: Var | None = None) -> Var:
    """SciPy passes over NaN."""

    def largest(u: Var, v: Var, axis: int) -> Var:
        gaps = abs(u - v)
        counts = gaps > 0 if w is None else (gaps > 0) & (w > 0 if axis == 2 else w[:, None] > 0)
        return op.Max(op.ReduceMax(select(counts, gaps, 0), axes=[axis], keepdims=0), 0.0)

    return _pairwise(largest, x, y)


def minkowski(x: Var, y: Var, w: Var | None = None, p: Operand = 2.0) -> Var:
    special = {1.0: cityblock, 2.0: euclidean, np.inf: chebyshev}
    if not isinstance(known := known_or_traced(x, p), Var) and float(known) in special:
        return special[float(known)](x, y, w)
    power = as_var(x, p, np.float64)
    found = Norm(_sum(lambda u, v: abs(u - v) ** power, x, y, w), 1 / power)
    return select(power == np.inf, chebyshev(x, y, w), found) if isinstance(known, Var) else found


def braycurtis(x: Var, y: Var, w: Var | None = None) -> Var:
    return cityblock(x, y, w) / cityblock(x, -y, w)


def canberra(x: Var, y: Var, w: Var | None = None) -> Var:
    def term(u: Var, v: Var) -> Var:
        scale = abs(u) + abs(v)
        return abs(u - v) / (scale + _is_zero(scale))

    return _sum(term, x, y, w)


def hamming(x: Var, y: Var, w: Var | None = None) -> Var:
    return _sum(_differs, x, y, w) / _total_weight(x, w)


def cosine(x: Var, y: Var, w: Var | None = None) -> Var:
    x_norms, y_norms = (xp.sqrt(_weighted(each * each, w, 2).sum(1)) for each in (x, y))
    return 1 - (_dot(x, y, w) / (x_norms[:, None] * y_norms)).clip(-1, 1)


def correlation(x: Var, y: Var, w: Var | None = None) -> Var:
    x, y = (each - _weighted(each, w, 2).sum(1, keepdims=True) / _total_weight(x, w) for each in (x, y))
    return cosine(x, y, w)


def seuclidean(x: Var, y: Var, V: Operand) -> Var:  # noqa: N803
    return euclidean(x, y, 1 / as_var(x, V, np.float64))


def mahalanobis(x: Var, y: Var, VI: Operand) -> Var:  # noqa: N803
    inverse = as_var(x, VI, np.float64).reshape(x.shape[1], x.shape[1])

    def quadratic_form(u: Var, v: Var, axis: int) -> Var:
        gaps = u - v
        return (gaps * (gaps @ inverse if axis == 2 else inverse @ gaps)).sum(axis)

    return Norm(_pairwise(quadratic_form, x, y))


def jensenshannon(x: Var, y: Var) -> Var:
    def term(p: Var, q: Var) -> Var:
        middle = (p + q) / 2
        first, second = (select(each > 0, each * xp.log(select(each > 0, each / middle, 1)), 0) for each in (p, q))
        return first + second

    x_invalid, y_invalid = ((each < 0).any(1) | (each.sum(1) == 0) for each in (x, y))
    divergence = _sum(term, x / x.sum(1, keepdims=True), y / y.sum(1, keepdims=True), None)
    return select(x_invalid[:, None] | y_invalid, np.inf, Norm(xp.maximum(divergence, 0) / 2))


def _matches(x: Var, y: Var, w: Var | None) -> tuple[Var, Var, Var, Var]:
    """The weight of the features that are set in both rows, in the first alone, in the second alone, and in none."""
    return _dot(x, y, w), _dot(x, 1 - y, w), _dot(1 - x, y, w), _dot(1 - x, 1 - y, w)


def dice(x: Var, y: Var, w: Var | None = None) -> Var:
    """SciPy reads values other than 0 and 1 in one way with weights, and in another without."""
    if w is not None:
        unlike = _sum(_differs, x, y, w)
        return unlike / (2 * _dot(1 - _is_zero(x), 1 - _is_zero(y), w) + unlike)
    both, first, second, _ = _matches(x, y, w)
    return (first + second) / (2 * both + (first + second))


def _of_flags(formula: Callable[[Var, Var, Var, Var], Var], x: Var, y: Var, w: Var | None = None) -> Var:
    return formula(*_matches(1 - _is_zero(x), 1 - _is_zero(y), w))


def _jaccard(both: Var, first: Var, second: Var, neither: Var) -> Var:
    if np.lib.NumpyVersion(sys.modules["scipy"].__version__) < "1.15.0":
        raise UnsupportedError("SciPy defined the Jaccard distance in another way before 1.15. Upgrade SciPy.")
    either = both + first + second
    return (first + second) / (either + _is_zero(either))


def _yule(both: Var, first: Var, second: Var, neither: Var) -> Var:
    unlike = first * second
    return 2 * unlike / (both * neither + unlike + _is_zero(unlike))


_ON_FLAGS: dict[str, Callable[[Var, Var, Var, Var], Var]] = {
    "jaccard": _jaccard,
    "yule": _yule,
    "rogerstanimoto": lambda a, b, c, d: 2 * (b + c) / (a + d + 2 * (b + c)),
    "russellrao": lambda a, b, c, d: (b + c + d) / (a + b + c + d),
    "sokalsneath": lambda a, b, c, d: 2 * (b + c) / (a + 2 * (b + c)),
}
METRICS: dict[str, Callable[..., Var]] = {
    **{each.__name__: each for each in (sqeuclidean, euclidean, cityblock, chebyshev, minkowski)},
    **{each.__name__: each for each in (braycurtis, canberra, hamming, dice, cosine, correlation)},
    **{each.__name__: each for each in (seuclidean, mahalanobis, jensenshannon)},
    **{name: partial(_of_flags, formula) for name, formula in _ON_FLAGS.items()},
}
