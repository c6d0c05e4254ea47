"""B-splines and their tensor products: `BSpline`, `NdBSpline`, and FITPACK's splines.

The compiled functions below these differ between SciPy's releases, so the public calls are replaced.
"""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from graph_builder.dims import differ, same
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.numpy.common.arguments import one_of
from graph_builder.numpy.common.lookup_tables import lookup
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import Operand, xp
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar, as_operand
from graph_builder.scipy.interpolate.piecewise import interval_of, nan_outside
from graph_builder.scipy.operands import any_var, holds, known_or_traced, require, wide


class _Axis(NamedTuple):
    """The knots and the degree along one axis, and the order of the derivative."""

    knots: Any
    degree: int
    nu: int

    @property
    def base(self) -> Any:
        """The knots of the interval that the spline is defined on."""
        return self.knots[self.degree : self.knots.size - self.degree]

    def covers(self, x: Var) -> Var:
        is_inside: Var = (x >= self.base[0]) & (x <= self.base[-1])
        return is_inside

    def clipped(self, x: Var) -> Var:
        return xp.clip(x, self.base[0], self.base[-1])

    def basis(self, x: Var) -> list[tuple[Var, Var]]:
        """The index and the value of each B-spline that is not zero at the points, by de Boor's recurrence."""
        k, table = self.degree, as_var(x, self.knots)
        first = interval_of(as_var(x, self.base), x)
        if self.nu > k:
            return [(first, xp.zeros_like(x))]
        near = {j: lookup(table, first + (k + j)) for j in range(1 - k, k + 1)}
        values = [xp.ones_like(x)]
        for degree in range(1, k + 1):
            falling, rising = [], []
            for j, value in enumerate(values, 1):
                left, right = near[j - degree], near[j]
                share = value / select(right == left, np.inf, right - left)
                is_difference = degree > k - self.nu
                falling.append(share * (-degree if is_difference else right - x))
                rising.append(share * (degree if is_difference else x - left))
            values = [falling[0], *map(operator.add, rising, falling[1:]), rising[-1]]
        return [(first + j, value) for j, value in enumerate(values)]


def _axis(like: Var, knots: Operand, degree: Any, nu: Any) -> _Axis:
    if nu < 0:
        raise SignatureError(f"the order of a derivative cannot be negative, as {nu} is.")
    return _Axis(wide(known_or_traced(like, knots)), int(degree), int(nu))


def _evaluated(c: AnyVar, axes: Sequence[_Axis], points: Sequence[Var]) -> AnyVar:
    """The points are vectors. The first axes of `c` are the spline's, and the others those of a value."""
    sizes, value_shape = c.shape[: len(axes)], c.shape[len(axes) :]
    table = c.reshape(math.prod(sizes), *value_shape)
    bases = [axis.basis(x) for axis, x in zip(axes, points, strict=True)]

    def total(depth: int, offset: Any) -> AnyVar:
        if depth == len(axes):
            return lookup(table, offset) if isinstance(table, Var) and not value_shape else table.take(offset, 0)
        start = offset * sizes[depth] if depth else None
        terms = (
            total(depth + 1, index if start is None else start + index) * value[(..., *[None] * len(value_shape))]
            for index, value in bases[depth]
        )
        return reduce(operator.add, terms)

    return total(0, None)


@replaces("scipy.interpolate:BSpline.__call__", traced=True)
def _call_bspline(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    return bspline(self.t, self.c, self.k, self.axis, x, nu, extrapolate)


def bspline(t: Operand, c: AnyOperand, k: int, axis: int, x: Operand, nu: int, extrapolate: bool | str) -> AnyVar:
    like = any_var(t, c, x)
    spline, given, table = _axis(like, t, k, nu), as_var(like, x, np.float64), wide(as_operand(like, c))
    points = given.ravel()
    if extrapolate == "periodic":
        points = spline.base[0] + (points - spline.base[0]) % (spline.base[-1] - spline.base[0])
    is_inside = ~xp.isnan(points) if extrapolate else spline.covers(points)
    y = nan_outside(_evaluated(table, [spline], [points]), is_inside).reshape(*given.shape, *table.shape[1:])
    return xp.moveaxis(y, range(given.ndim), range(axis, axis + given.ndim))


@replaces("scipy.interpolate:NdBSpline.__call__", traced=True)
def _call_tensor_product(self: Any, xi: Any, *, nu: Any = None, extrapolate: Any = None) -> Any:
    return tensor_product(self.t, self.c, self.k, xi, nu, self.extrapolate if extrapolate is None else extrapolate)


def tensor_product(t: Sequence[Operand], c: AnyOperand, k: Any, xi: Operand, nu: Any, extrapolate: bool) -> AnyVar:
    like = any_var(t, c, xi)
    given, table, orders = as_var(like, xi, np.float64), wide(as_operand(like, c)), [0] * len(t) if nu is None else nu
    if given.ndim == 0 or differ(given.shape[-1], len(t)) or np.shape(orders) != (len(t),):
        raise ShapeError(f"each point, and nu, needs {len(t)} entries: one for each axis of the spline.")
    axes = [_axis(like, *each) for each in zip(t, k, orders, strict=True)]
    flat = given.reshape(math.prod(given.shape[:-1]), len(t))
    points = [flat[:, index] for index in range(len(t))]
    is_inside = [~xp.isnan(x) if extrapolate else axis.covers(x) for axis, x in zip(axes, points, strict=True)]
    y = nan_outside(_evaluated(table, axes, points), reduce(operator.and_, is_inside))
    return y.reshape(*given.shape[:-1], *table.shape[len(t) :])


@replaces("scipy.interpolate._fitpack_impl:splev")
def splev(like: Var, x: Operand, tck: Sequence[Any], der: int = 0, ext: int = 0) -> Any:
    t, c, k = tck
    table = known_or_traced(like, c)
    if table.ndim > 1:  # a curve
        return [splev(like, x, (t, row, k), der, ext) for row in table]
    one_of("ext", ext, 0, 1, 2, 3)
    one_of("the order of the derivative", der, *range(k + 1))
    spline, given = _axis(like, t, k, der), as_var(like, x, np.float64)
    points = given.ravel()
    is_outside = ~spline.covers(points) & ~xp.isnan(points)
    # FITPACK holds the value beyond the ends, but extrapolates a derivative.
    y = _evaluated(
        as_var(like, table, np.float64), [spline], [spline.clipped(points) if ext == 3 and not der else points]
    )
    if ext == 2:
        y = require(~is_outside.any(), y, "a point is outside the domain of the spline")
    return (xp.where(is_outside, 0, y) if ext == 1 else y).reshape(given.shape)


@replaces("scipy.interpolate:UnivariateSpline.__call__", traced=True)
def _call_univariate(self: Any, x: Any, nu: int = 0, ext: Any = None) -> Any:
    """SciPy's own gives an array of another rank for no points."""
    modes = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3}
    return univariate(x, self._eval_args, nu, self.ext if ext is None else modes.get(ext, ext))


def univariate(x: Operand, tck: Sequence[Any], nu: int, ext: int) -> Any:
    return splev(any_var(x, tck), x, tck, nu, ext)


@replaces("scipy.interpolate:BivariateSpline.__call__", traced=True)
def _call_bivariate(self: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
    return bivariate(self.tck[:3], self.degrees, x, y, (dx, dy), grid)


@replaces("scipy.interpolate._fitpack_impl:bisplev")
def _bisplev(like: Var, x: Operand, y: Operand, tck: Sequence[Any], dx: int = 0, dy: int = 0) -> AnyVar:
    """SciPy drops a first axis of size 1, and then a second. A free size counts as larger."""
    z = bivariate(tck[:3], tck[3:], as_var(like, x), y, (dx, dy), grid=True)
    for _ in range(2):
        if not same(z.shape[0], 1):
            return require(holds(z, z.shape[0] > 1), z, "bisplev gives another rank for one point")
        z = z[0]
    return z


def bivariate(
    tck: Sequence[Any], degrees: Sequence[int], x: Operand, y: Operand, nu: Sequence[int], grid: bool
) -> AnyVar:
    like = any_var(tck, x, y)
    if any(order >= degree for order, degree in zip(nu, degrees, strict=True)):
        raise SignatureError(f"the orders of the derivative must be below the degrees {tuple(degrees)}, not {nu}.")
    axes = [_axis(like, *each) for each in zip(tck, degrees, nu, strict=False)]
    table = as_var(like, tck[2], np.float64).reshape([axis.knots.size - axis.degree - 1 for axis in axes])
    given = [as_var(like, each, np.float64) for each in (x, y)]
    if not grid:
        given = list(xp.broadcast_arrays(*given))
    rows, columns = (axis.clipped(each.ravel()) for axis, each in zip(axes, given, strict=True))
    if not grid:
        return _evaluated(table, axes, [rows, columns]).reshape(given[0].shape)
    if any(each.ndim > 1 for each in given):
        raise ShapeError("the coordinates of a grid lie along one axis each. For single points, pass grid=False.")
    is_sorted = [(each.ravel()[1:] >= each.ravel()[:-1]).all() for each in given]
    checked = require(is_sorted[0] & is_sorted[1], table, "the coordinates of a grid must increase")
    return _evaluated(_evaluated(checked.T, axes[1:], [columns]).T, axes[:1], [rows])
