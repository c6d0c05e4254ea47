"""Differences, derivatives, integrals and interpolation of sampled functions."""

import math
from typing import Any

import numpy as np

from graph_builder.dims import Dim, at_least, differ
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.numpy.common.arguments import along, axes_of, axis_of
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.lookup_tables import lookup
from graph_builder.numpy.common.promotion import inexact, is_weak, lift, select
from graph_builder.numpy.common.registration import on_arrays, one_of
from graph_builder.numpy.common.static_types import Axes, Number, op, xp
from graph_builder.ops.composite.interp import Interp


@on_arrays("diff")
def diff(a: Var, n: int = 1, axis: int = -1, prepend: Var | None = None, append: Var | None = None) -> Var:
    if n < 0:
        raise SignatureError(f"the order of a difference cannot be negative: {n}.")
    if n == 0:
        return a
    shape = list(sizes(a))
    shape[axis := axis_of(a, axis)] = 1
    parts = [part if part.ndim else xp.broadcast_to(part, shape) for part in (prepend, a, append) if part is not None]
    a = xp.concatenate(parts, axis) if len(parts) > 1 else a
    for _ in range(n):
        later, earlier = a[along(axis, slice(1, None))], a[along(axis, slice(-1))]
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@on_arrays("ediff1d")
def ediff1d(ary: Var, to_end: Var | None = None, to_begin: Var | None = None) -> Var:
    parts = [part for part in (to_begin, diff(ary.ravel()), to_end) if part is not None]
    return xp.concatenate([part.astype(ary.dtype) for part in parts], axis=None)


def _even_derivative(f: Var, axis: int, step: Any, edge_order: int) -> list[Var]:
    """At the first sample, at the inner ones, and at the last."""
    a, b, c, x, y, z = (f.take([index], axis) for index in (0, 1, edge_order, -1 - edge_order, -2, -1))
    inner = (f[along(axis, slice(2, None))] - f[along(axis, slice(-2))]) / (2.0 * step)
    if edge_order == 1:
        return [(b - a) / step, inner, (z - y) / step]
    return [(2 * b - 1.5 * a - 0.5 * c) / step, inner, (0.5 * x - 2 * y + 1.5 * z) / step]


def _uneven_derivative(f: Var, axis: int, places: Var, edge_order: int) -> list[Var]:
    """The slopes of the parabola through each three neighbours, from the slopes of its two chords."""
    if places.ndim != 1 or differ(places.shape[0], f.shape[axis]):
        raise ShapeError(f"the coordinates along axis {axis} must have the shape [{f.shape[axis]}].")
    places = require_equal(places, places.shape, [f.shape[axis]], "gradient needs a coordinate for each sample")
    steps = diff(inexact(places))[(..., *[None] * (f.ndim - 1 - axis))]
    slopes = diff(f, axis=axis) / steps
    left, right = slopes[along(axis, slice(-1))], slopes[along(axis, slice(1, None))]
    bend = (right - left) / (steps[:-1] + steps[1:])
    first, last = slopes.take([0], axis), slopes.take([-1], axis)
    if edge_order == 2:
        first, last = first - bend.take([0], axis) * steps[0], last + bend.take([-1], axis) * steps[-1]
    return [first, left + bend * steps[:-1], last]


@on_arrays("gradient")
def gradient(f: Var, *varargs: Any, axis: Axes = None, edge_order: int = 1) -> Var | tuple[Var, ...]:
    one_of("the edge_order of numpy.gradient", edge_order, 1, 2)
    f, axes = inexact(f), axes_of(f, axis)
    spacings: list[Any] = [each if is_weak(each) else lift(f, each) for each in varargs or [1.0]]
    spacings = [lift(f, each, f.dtype) if isinstance(each, Dim) else each for each in spacings]
    spacings *= len(axes) if len(spacings) == 1 and not getattr(spacings[0], "ndim", 0) else 1
    if len(spacings) != len(axes):
        raise SignatureError(f"numpy.gradient takes one step, or a spacing for each of the {len(axes)} axes.")
    results = []
    for index, spacing in zip(axes, spacings, strict=True):
        if at_least(edge_order, sizes(f)[index]):
            raise ShapeError(f"axis {index} needs at least {edge_order + 1} elements, and has {f.shape[index]}.")
        derivative = _uneven_derivative if getattr(spacing, "ndim", 0) else _even_derivative
        parts = [part.astype(f.dtype) for part in derivative(f, index, spacing, edge_order)]
        results.append(op.Concat(*parts, axis=index).with_shape(f.shape))
    return results[0] if len(results) == 1 else tuple(results)


@on_arrays("trapezoid", "trapz")
def trapezoid(y: Var, x: Var | None = None, dx: Number = 1.0, axis: int = -1) -> Var:
    axis = axis_of(y, axis)
    if x is not None:
        dx = diff(x)[(..., *[None] * (y.ndim - 1 - axis))] if x.ndim == 1 else diff(x, axis=axis - y.ndim)
    return xp.sum((y[along(axis, slice(1, None))] + y[along(axis, slice(-1))]) * dx / 2.0, axis - y.ndim)


@on_arrays("interp")
def interp(
    x: Var, xp: Var, fp: Var, left: Var | None = None, right: Var | None = None, period: Number | None = None
) -> Var:
    if len(sizes(xp)) != 1 or len(sizes(fp)) != 1 or differ(xp.size, fp.size) or at_least(0, xp.size):
        raise ShapeError("xp and fp must lie along one axis, have the same length, and not be empty.")
    x, knots, values = (each.astype(np.float64) for each in (x, xp, fp))
    values = require_equal(values, fp.shape, xp.shape, "interp needs xp and fp of one length")
    if period is None:
        found = Interp(x, knots, values, values[:1] if left is None else left.astype(np.float64).reshape(1))
        return found if right is None else select(x > knots[-1], right.astype(np.float64), found)
    period = abs(period)
    order = (knots % period).argsort()
    knots, values = lookup(knots % period, order), lookup(values, order)
    knots = op.Concat(knots[-1:] - period, knots, knots[:1] + period, axis=0)
    return Interp(x % period, knots, op.Concat(values[-1:], values, values[:1], axis=0), values[-1:])


@on_arrays("unwrap")
def unwrap(p: Var, discont: Number | None = None, axis: int = -1, *, period: float = 2 * math.pi) -> Var:
    steps, axis = diff(p, axis=axis), axis_of(p, axis)
    dtype = np.result_type(steps.dtype, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    wrapped = (steps + half) % period - half
    if dtype.kind == "f" or period % 2 == 0:  # a step of just half a period keeps its sign
        wrapped = select((wrapped == -half) & (steps > 0), half, wrapped)
    fixes = select(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps).cumsum(axis)
    parts = p[along(axis, slice(1))], p[along(axis, slice(1, None))] + fixes
    return op.Concat(*(part.astype(dtype) for part in parts), axis=axis).with_shape(p.shape)
