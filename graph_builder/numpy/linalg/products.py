"""NumPy's products of tensors."""

import math

import numpy as np

from graph_builder.dims import differ, same
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.arguments import axes_of
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.promotion import promoted
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Axes, op, xp
from graph_builder.numpy.manipulation.shapes import with_rank


@on_arrays("tensordot")
def tensordot(a: Var, b: Var, axes: int | tuple[Axes, Axes] = 2) -> Var:
    over_a, over_b = (range(-axes, 0), range(axes)) if isinstance(axes, (int, np.integer)) else axes
    over_a, over_b = axes_of(a, over_a), axes_of(b, over_b)
    left, right = [sizes(a)[axis] for axis in over_a], [sizes(b)[axis] for axis in over_b]
    if len(left) != len(right) or any(map(differ, left, right)):
        raise ShapeError(f"the axes that are summed must have the same sizes on both sides, not {left} and {right}.")
    a, b = xp.moveaxis(a, over_a, range(-len(left), 0)), xp.moveaxis(b, over_b, range(len(right)))
    rows, columns = a.shape[: a.ndim - len(left)], b.shape[len(right) :]
    if len(left) > 1:  # MatMul sees only the products of the sizes
        b = require_equal(b, left, right, "tensordot needs equal sizes")
    product = a.reshape(*rows, math.prod(left)) @ b.reshape(math.prod(right), math.prod(columns))
    return product.reshape([*rows, *columns])


@on_arrays("dot")
def dot(a: Var, b: Var) -> Var:
    if not sizes(a) or not sizes(b):
        return a * b
    return a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@on_arrays("vdot")
def vdot(a: Var, b: Var) -> Var:
    return a.ravel() @ b.ravel()


@on_arrays("outer")
def outer(a: Var, b: Var) -> Var:
    return a.ravel()[:, None] * b.ravel()


@on_arrays("inner")
def inner(a: Var, b: Var) -> Var:
    return tensordot(a, b, (-1, -1)) if sizes(a) and sizes(b) else a * b


@on_arrays("vecdot")
def vecdot(x1: Var, x2: Var, *, axis: int = -1, keepdims: bool = False) -> Var:
    found = (xp.moveaxis(x1, axis, -1)[..., None, :] @ xp.moveaxis(x2, axis, -1)[..., None])[..., 0, 0]
    return xp.expand_dims(found, axis) if keepdims else found


@on_arrays("matvec")
def matvec(x1: Var, x2: Var) -> Var:
    return (x1 @ x2[..., None]).squeeze(-1)


@on_arrays("vecmat")
def vecmat(x1: Var, x2: Var) -> Var:
    return (x1[..., None, :] @ x2)[..., 0, :]


@on_arrays("kron")
def kron(a: Var, b: Var) -> Var:
    rank = max(len(sizes(a)), len(sizes(b)))
    a, b = with_rank(a, rank), with_rank(b, rank)
    blocks = xp.expand_dims(a, range(1, 2 * rank, 2)) * xp.expand_dims(b, range(0, 2 * rank, 2))
    return blocks.reshape([n * m for n, m in zip(a.shape, b.shape, strict=True)])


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
    u, v = ([x[..., at : at + 1] if at < x.shape[-1] else 0 for at in range(3)] for x in (a, b))
    parts = xp.broadcast_arrays(*(u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))))
    return xp.moveaxis(op.Concat(*parts, axis=-1), -1, axisc)
