"""NumPy's functions on the coefficients of polynomials, the highest power first."""

from functools import reduce

import numpy as np

from graph_builder import dims
from graph_builder.dims import at_least
from graph_builder.dsl.control import fori_loop, scan
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError, SignatureError, UnsupportedError
from graph_builder.numpy.common.arguments import integers
from graph_builder.numpy.common.assertions import require_at_least, require_equal
from graph_builder.numpy.common.promotion import as_var, promoted, select
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Number, Operand, op, xp
from graph_builder.numpy.complex.complex_var import AnyVar
from graph_builder.numpy.creation.ranges import arange
from graph_builder.numpy.linalg.least_squares import lstsq
from graph_builder.numpy.linalg.matrix_operands import rounding_error
from graph_builder.numpy.linalg.solvers import inv

_MOST_UNROLLED = 64


@on_arrays("polyval")
def polyval(p: Var, x: Var) -> Var:
    if not sizes(p):
        raise ShapeError("the coefficients must lie along an axis.")
    count = p.shape[0]
    p, x = promoted(x, [p, x])
    if isinstance(count, int) and 0 < count <= _MOST_UNROLLED:
        return reduce(lambda total, row: total * x + row, p, as_var(x, 0, x.dtype))
    total: Var = scan(lambda total, row: (total * x + row, None), xp.zeros_like(x + p.sum(0), x.dtype), p)[0]
    return total


def _padded_to_same_degree(a1: Var, a2: Var) -> list[Var]:
    both = [xp.atleast_1d(each) for each in (a1, a2)]
    length = dims.maximum(*(each.size for each in both))
    return [xp.pad(each, (length - each.size, 0)) for each in both]


@on_arrays("polyadd")
def polyadd(a1: Var, a2: Var) -> Var:
    return xp.add(*_padded_to_same_degree(a1, a2))


@on_arrays("polysub")
def polysub(a1: Var, a2: Var) -> Var:
    return xp.subtract(*_padded_to_same_degree(a1, a2))


def _without_leading_zeros(p: Var) -> Var:
    if p.constant is not None and p.constant.size:  # it is sliced, and not copied, so that it gets a gradient
        return xp.atleast_1d(p)[-len(np.poly1d(p.constant).coeffs) :]
    p = xp.pad(xp.atleast_1d(p), (1, 0))  # an empty polynomial is 0
    return p[op.Concat(p[:-1] != 0, np.array([True]), axis=0).argmax() :]


@on_arrays("polymul")
def polymul(a1: Var, a2: Var) -> Var:
    return xp.convolve(_without_leading_zeros(a1), _without_leading_zeros(a2))


@on_arrays("polydiv")
def polydiv(u: Var, v: Var) -> tuple[Var, Var]:
    """Long division. As in NumPy, the remainder loses its leading coefficients that are nearly 0."""
    u, v = promoted(u, [xp.atleast_1d(u) + 0.0, xp.atleast_1d(v) + 0.0])
    count = dims.maximum(u.size - v.size + 1, 0)
    divisor = xp.pad(v, (0, dims.maximum(u.size - v.size, 0)))[: u.size].with_shape(u.shape)
    is_reached = (arange(u, u.size) < v.size) & (count > 0)

    def step(rest: Var, _: None) -> tuple[Var, Var]:
        factor = select(as_var(u, count > 0), rest[0] / v[0], 0)
        return xp.roll(select(is_reached, rest - factor * divisor, rest), -1), factor

    rest, quotient = scan(step, u, length=dims.maximum(count, 1))
    rest = xp.roll(rest, dims.maximum(count, 1))
    start = op.Concat(~(abs(rest[:-1]) <= 1e-8), np.array([True]), axis=0).argmax()
    return quotient, rest[start:]


@on_arrays("poly")
def poly(seq_of_zeros: Var) -> Var:
    if len(sizes(seq_of_zeros)) != 1:
        raise UnsupportedError("on a Var, np.poly takes the roots along one axis, and no matrix.")
    roots = seq_of_zeros.astype(np.float32 if seq_of_zeros.dtype == np.float32 else np.float64)

    def times_factor(index: Var, p: Var) -> Var:
        return p - xp.pad(p[:-1] * roots[index], (1, 0)).with_shape(p.shape)

    found: Var = fori_loop(0, roots.size, times_factor, xp.pad(as_var(roots, [1], roots.dtype), (0, roots.size)))
    return found


def _check_order(m: int) -> None:
    if m < 0:
        raise SignatureError(f"the order cannot be negative: {m}. np.polyder and np.polyint undo each other.")


@on_arrays("polyder")
def polyder(p: Var, m: int = 1) -> Var:
    _check_order(m)
    for _ in range(m):
        p = p[:-1] * arange(p, p.size - 1, 0, -1)
    return p


@on_arrays("polyint")
def polyint(p: Var, m: int = 1, k: Var | None = None) -> Var:
    _check_order(m)
    constants = as_var(p, [0.0]) if k is None else xp.atleast_1d(k)
    for index in range(m):
        p = xp.append(p / arange(p, p.size, 0, -1), constants[index * (constants.size != 1)])
    return p


@implements("polyfit")
def polyfit(
    like: Var,
    x: Operand,
    y: Operand,
    deg: int,
    rcond: Number | None = None,
    full: bool = False,
    w: Operand | None = None,
    cov: bool | str = False,
) -> AnyVar | tuple[AnyVar, ...]:
    x, y, count = as_var(like, x) + 0.0, as_var(like, y) + 0.0, integers(deg)[0] + 1
    weights = None if w is None else as_var(like, w) + 0.0
    if count < 1:
        raise ShapeError(f"the degree cannot be negative: {deg}.")
    if x.ndim != 1 or y.ndim not in (1, 2) or (weights is not None and weights.ndim != 1):
        raise ShapeError("x and w must be vectors, and y a vector or a matrix.")
    rcond = rounding_error(like, x.dtype, x.shape[0], 0).astype(x.dtype) if rcond is None else rcond
    x = require_at_least(x, x.size, 1, "polyfit needs points")
    for other in (y,) if weights is None else (y, weights):
        x = require_equal(x, x.shape, other.shape[:1], "polyfit needs operands of one length")
    powers = xp.vander(x.astype(np.float64), count)
    for_sides = (..., *[None] * (y.ndim - 1))
    if weights is not None:
        powers, y = powers * weights[:, None], y * weights[for_sides]
    lengths = xp.sqrt((powers * powers).sum(0))  # normalized columns are much better conditioned
    powers = powers / lengths
    scaled, residuals, rank, values = lstsq(like, powers, y, rcond)
    coefficients = scaled / lengths[for_sides]
    if full:
        return coefficients, residuals, rank, values, as_var(like, rcond)
    if not cov:
        return coefficients
    covariance = (inv(like, powers.T @ powers) / (lengths[:, None] * lengths))[for_sides]
    if cov == "unscaled":
        return coefficients, covariance
    if at_least(count, x.shape[0]):
        raise ShapeError("to scale the covariance, there must be more points than coefficients.")
    freedom = require_at_least(as_var(x, x.shape[0] - count), x.shape[0], count + 1, "polyfit needs more points")
    return coefficients, covariance * xp.square(y - powers @ scaled).sum(0) / freedom
