"""The matrix and vector products of NumPy's main namespace, `multi_dot`, and `trace`."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from graph_builder.dims import differ
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.arguments import axes_of
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import AnyDType, Axes, xp
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar
from graph_builder.numpy.indexing.selection import diagonal
from graph_builder.numpy.linalg.matrix_operands import MatrixShapeError, operand
from graph_builder.numpy.manipulation.shapes import with_rank

_TYPICAL_SIZE = 1000  # the estimate of a symbolic size in the cost model of multi_dot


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


@implements("linalg.multi_dot")
def multi_dot(like: Var, arrays: Sequence[AnyOperand]) -> AnyVar:
    """Matrix chain multiplication, in the order that needs the fewest scalar multiplications."""
    factors = [operand(like, array) for array in arrays]
    if len(factors) < 2:
        raise ShapeError("it takes two arrays or more.")
    if len(factors) == 2:
        return xp.dot(*factors)
    if any(x.ndim != 2 for x in factors[1:-1]) or not {factors[0].ndim, factors[-1].ndim} <= {1, 2}:
        raise MatrixShapeError("it takes matrices, of which the first and the last may be vectors.")
    ends = [x.shape[side] if x.ndim == 2 else 1 for x, side in ((factors[0], 0), (factors[-1], 1))]
    edges = [ends[0], *(x.shape[0] for x in factors[1:]), ends[1]]
    counts = [size if isinstance(size, int) else _TYPICAL_SIZE for size in edges]

    @cache
    def best_cut(start: int, stop: int) -> tuple[int, int]:
        """The cost of the product of these factors, and where its last multiplication is."""
        costs = (
            (best_cut(start, cut)[0] + best_cut(cut, stop)[0] + counts[start] * counts[cut] * counts[stop], cut)
            for cut in range(start + 1, stop)
        )
        return min(costs, default=(0, start))

    def product(start: int, stop: int) -> AnyVar:
        cut = best_cut(start, stop)[1]
        return factors[start] if cut == start else product(start, cut) @ product(cut, stop)

    return product(0, len(factors))


@implements("trace")
def trace(like: Var, a: Var, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: AnyDType = None) -> Var:
    return diagonal(like, a, offset, axis1, axis2).sum(-1, dtype)
