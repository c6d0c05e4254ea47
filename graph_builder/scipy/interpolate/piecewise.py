"""Piecewise polynomials, in the power basis and in Bernstein's, and the cells of a regular grid."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var
from graph_builder.errors import ShapeError, SignatureError, UnsupportedError
from graph_builder.numpy.common.lookup_tables import count_below, lookup
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import Operand, xp
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar, as_operand, by_parts
from graph_builder.scipy.operands import known_or_traced


def interval_of(breaks: Var, x: Var) -> Var:
    """The interval of ascending breakpoints that each point is in, or nearest to. It includes its left end."""
    return count_below(breaks[1:-1], x, or_equal=True)


def nan_outside(y: AnyVar, is_inside: Var) -> AnyVar:
    """`y` has the points along its first axis."""
    return xp.where(is_inside[(..., *[None] * (y.ndim - 1))], y, np.nan)


def _pieces(
    polynomial: Callable[[list[Var], Var, Var, int], Var],
    like: Var,
    c: AnyOperand,
    x: Operand,
    xp_: Operand,
    nu: int,
    extrapolate: bool,
) -> AnyVar:
    """`c` has the axes of the coefficients, the intervals and the values."""
    table, breaks, points = as_operand(like, c), as_var(like, x), as_var(like, xp_)
    if nu < 0:
        raise SignatureError(f"the order of a derivative cannot be negative, as {nu} is.")
    if not isinstance(table.shape[0], int):
        raise UnsupportedError("the degree of a piecewise polynomial must be known while the model is built.")
    given = known_or_traced(like, x)
    sign = np.where(given[-1] < given[0], -1.0, 1.0)  # the breakpoints may descend
    ascending, at = as_var(like, given * sign), points * sign
    index = interval_of(ascending, at)
    offset, width = (points - lookup(breaks, index))[:, None], lookup(as_var(like, np.diff(given)), index)[:, None]
    y = by_parts(lambda part: polynomial([row.take(index, 0) for row in part], offset, width, nu), table)
    return nan_outside(y, ~xp.isnan(at) if extrapolate else (at >= ascending[0]) & (at <= ascending[-1]))


def _in_powers(c: list[Var], offset: Var, width: Var, nu: int) -> Var:
    """The terms are added from the lowest power on, which decides what an infinite point gives."""
    total, power = xp.zeros_like(c[0]), None
    for degree, each in enumerate(c[::-1][nu:], nu):
        term = each if nu == 0 else each * math.perm(degree, nu)
        total, power = (term, offset) if power is None else (total + term * power, power * offset)
    return total


def _in_bernstein_basis(c: list[Var], offset: Var, width: Var, nu: int) -> Var:
    """De Casteljau's algorithm. A derivative takes differences in place of the first means."""
    if nu >= len(c):
        return xp.zeros_like(c[0])
    share = offset / width
    for step in range(len(c) - 1):
        pairs = itertools.pairwise(c)
        c = [(b - a) * (len(c) - 1) / width if step < nu else a * (1 - share) + b * share for a, b in pairs]
    return c[0]


@replaces("scipy.interpolate._ppoly:evaluate", writes="out")
def _evaluate(like: Var, c: AnyOperand, x: Operand, xp: Operand, dx: int, extrapolate: bool, out: object) -> AnyVar:
    return _pieces(_in_powers, like, c, x, xp, dx, extrapolate)


@replaces("scipy.interpolate._ppoly:evaluate_bernstein", writes="out")
def _evaluate_bernstein(
    like: Var, c: AnyOperand, x: Operand, xp: Operand, nu: int, extrapolate: bool, out: object
) -> AnyVar:
    return _pieces(_in_bernstein_basis, like, c, x, xp, nu, extrapolate)


@replaces("scipy.interpolate._interpnd:_ndim_coords_from_arrays", "scipy.interpolate.interpnd:_ndim_coords_from_arrays")
def _coordinates(like: Var, points: Any, ndim: int | None = None) -> Var:
    """Points with their coordinates along the last axis, from such an array, or from a tuple with one for each."""
    points = points[0] if isinstance(points, tuple) and len(points) == 1 else points
    if isinstance(points, tuple):
        return xp.stack(xp.broadcast_arrays(*(as_var(like, each, np.float64) for each in points)), -1)
    x = as_var(like, points)
    return x.reshape(-1, ndim or 1) if x.ndim == 1 else x


@replaces("scipy.interpolate._rgi_cython:find_indices")
def _find_indices(like: Var, grid: Sequence[Operand], xi: Operand) -> tuple[Var, Var]:
    """For each axis and point, its cell, and how far it is along that. An axis of one point has the cell -1."""
    points, cells, shares = as_var(like, xi), [], []
    if points.ndim != 2:
        raise ShapeError(f"the points of a grid have two axes, not {points.ndim}.")
    for axis, each in enumerate(grid):
        breaks, x = as_var(like, each, np.float64), points[axis]
        index = interval_of(breaks, x) - as_var(like, breaks.size == 1, np.int64)
        left, right = lookup(breaks, index), lookup(breaks, index + 1)
        cells.append(index)
        shares.append(select((index < 0) & ~xp.isnan(x), 0, (x - left) / select(index < 0, 1, right - left)))
    return xp.stack(cells), xp.stack(shares)


@replaces("scipy.interpolate._rgi_cython:evaluate_linear_2d")
def _bilinear(
    like: Var, values: AnyOperand, indices: Operand, norm_distances: Operand, grid: object, out: object
) -> AnyVar:
    table, cells, shares = as_operand(like, values), as_var(like, indices), as_var(like, norm_distances)
    rows, columns = ([(cells[axis], 1 - shares[axis]), (cells[axis] + 1, shares[axis])] for axis in (0, 1))
    first, *rest = (table[i, j] * (u * v) for (i, u), (j, v) in itertools.product(rows, columns))
    return sum(rest, first)
