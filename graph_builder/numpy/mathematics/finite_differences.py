"""Differences, derivatives and integrals of sampled functions, and the cross product."""

from typing import Any

from graph_builder.dims import Dim, at_least, differ, same
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.numpy.common.arguments import along, axes_of, axis_of, one_of
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.promotion import as_var, inexact, is_weak, promoted
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Axes, Number, op, xp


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
    """Finite differences for a uniform step: at the first sample, at the inner ones, and at the last."""
    a, b, c, x, y, z = (f.take([index], axis) for index in (0, 1, edge_order, -1 - edge_order, -2, -1))
    inner = (f[along(axis, slice(2, None))] - f[along(axis, slice(-2))]) / (2.0 * step)
    if edge_order == 1:
        return [(b - a) / step, inner, (z - y) / step]
    return [(2 * b - 1.5 * a - 0.5 * c) / step, inner, (0.5 * x - 2 * y + 1.5 * z) / step]


def _uneven_derivative(f: Var, axis: int, coordinates: Var, edge_order: int) -> list[Var]:
    """The same for uneven coordinates: the derivative of the parabola through each three neighbouring samples."""
    if coordinates.ndim != 1 or differ(coordinates.shape[0], f.shape[axis]):
        raise ShapeError(f"the coordinates along axis {axis} must have the shape [{f.shape[axis]}].")
    coordinates = require_equal(
        coordinates, coordinates.shape, [f.shape[axis]], "gradient needs a coordinate for each sample"
    )
    steps = diff(inexact(coordinates))[(..., *[None] * (f.ndim - 1 - axis))]
    slopes = diff(f, axis=axis) / steps
    left, right = slopes[along(axis, slice(-1))], slopes[along(axis, slice(1, None))]
    curvature = (right - left) / (steps[:-1] + steps[1:])
    first, last = slopes.take([0], axis), slopes.take([-1], axis)
    if edge_order == 2:
        first, last = first - curvature.take([0], axis) * steps[0], last + curvature.take([-1], axis) * steps[-1]
    return [first, left + curvature * steps[:-1], last]


@on_arrays("gradient")
def gradient(f: Var, *varargs: Any, axis: Axes = None, edge_order: int = 1) -> Var | tuple[Var, ...]:
    one_of("the edge_order of numpy.gradient", edge_order, 1, 2)
    f, axes = inexact(f), axes_of(f, axis)
    spacings: list[Any] = [each if is_weak(each) else as_var(f, each) for each in varargs or [1.0]]
    spacings = [as_var(f, each, f.dtype) if isinstance(each, Dim) else each for each in spacings]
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


@on_arrays("cross")
def cross(a: Var, b: Var, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Var:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = promoted(a, [xp.moveaxis(a, axisa, -1), xp.moveaxis(b, axisb, -1)])
    if any(differ(x.shape[-1], 2) and differ(x.shape[-1], 3) for x in (a, b)):
        raise ShapeError(f"the vectors must have 3 components, not {a.shape[-1]} and {b.shape[-1]}.")
    if not all(isinstance(x.shape[-1], int) for x in (a, b)):
        raise ShapeError("the number of components must be known. State it with .with_shape(...).")
    if same(a.shape[-1], b.shape[-1]) and same(b.shape[-1], 2):
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    u, v = ([x[..., at : at + 1] if at_least(x.shape[-1], at + 1) else 0 for at in range(3)] for x in (a, b))
    parts = xp.broadcast_arrays(*(u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))))
    return xp.moveaxis(op.Concat(*parts, axis=-1), -1, axisc)
