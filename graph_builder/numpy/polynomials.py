"""NumPy's functions on the coefficients of polynomials, the highest power first."""

from functools import reduce
from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dsl.control import fori_loop, scan
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError, SignatureError, UnsupportedError
from graph_builder.numpy.common.promotion import lift, promoted, select
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Count, op, xp
from graph_builder.numpy.creation.from_shape import arange

_MOST_UNROLLED = 64


@on_arrays("polyval")
def polyval(p: Var, x: Var) -> Var:
    if not sizes(p):
        raise ShapeError("the coefficients must lie along an axis.")
    known, count = p.constant, p.shape[0]
    p, x = promoted(x, [p, x])
    if isinstance(count, int) and 0 < count <= _MOST_UNROLLED:
        rows: Any = p if known is None else known.astype(x.dtype)
        return reduce(lambda total, row: total * x + row, rows, lift(x, 0, x.dtype))
    total: Var = scan(lambda total, row: (total * x + row, None), xp.zeros_like(x + p.sum(0), x.dtype), p)[0]
    return total


def _lined_up(a1: Var, a2: Var) -> list[Var]:
    both = [xp.atleast_1d(each) for each in (a1, a2)]
    length = dims.maximum(*(each.size for each in both))
    return [xp.pad(each, (length - each.size, 0)) for each in both]


@on_arrays("polyadd")
def polyadd(a1: Var, a2: Var) -> Var:
    return xp.add(*_lined_up(a1, a2))


@on_arrays("polysub")
def polysub(a1: Var, a2: Var) -> Var:
    return xp.subtract(*_lined_up(a1, a2))


def _without_leading_zeros(p: Var) -> Var:
    if p.constant is not None:
        return lift(p, np.poly1d(p.constant).coeffs)
    p = xp.pad(xp.atleast_1d(p), (1, 0))  # no coefficients stand for 0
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
        factor = select(lift(u, count > 0), rest[0] / v[0], 0)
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

    found: Var = fori_loop(0, roots.size, times_factor, xp.pad(lift(roots, [1], roots.dtype), (0, roots.size)))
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
    constants = lift(p, [0.0]) if k is None else xp.atleast_1d(k)
    for index in range(m):
        p = xp.append(p / arange(p, p.size, 0, -1), constants[index * (constants.size != 1)])
    return p


@on_arrays("vander")
def vander(x: Var, N: Count | None = None, increasing: bool = False) -> Var:  # noqa: N803
    if len(sizes(x)) != 1:
        raise ShapeError(f"it takes values along one axis, not {x.ndim}.")
    x, count = x.astype(np.promote_types(x.dtype, int)), x.size if N is None else N
    if isinstance(count, int) and 0 < count <= _MOST_UNROLLED:
        columns = [xp.ones_like(x)]
        for _ in range(count - 1):
            columns.append(columns[-1] * x)
        return xp.stack(columns if increasing else columns[::-1], 1)
    powers = xp.where(arange(x, count) == 0, 1, x[:, None]).cumprod(1)
    return powers if increasing else powers[:, ::-1]
