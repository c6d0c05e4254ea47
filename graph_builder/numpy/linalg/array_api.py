"""`numpy.linalg`'s products. Most are the Array API's spellings of functions that NumPy's main namespace has."""

from collections.abc import Sequence
from functools import cache

from graph_builder.dims import differ
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, apply
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.promotion import lift
from graph_builder.numpy.common.static_types import AnyDType, Axes, Operand, xp
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar
from graph_builder.numpy.linalg.matrices import MatrixShapeError, operand
from graph_builder.ops.axes import normalize_axis

_TYPICAL_SIZE = 1000  # what a symbolic size counts as, when the order of products is chosen


@implements("linalg.matmul")
def matmul(anchor: Var, x1: Operand, x2: Operand) -> Var:
    product: Var = apply(anchor, "matmul", (x1, x2))
    return product


@implements("linalg.vecdot")
def vecdot(anchor: Var, x1: Operand, x2: Operand, *, axis: int = -1) -> Var:
    product: Var = apply(anchor, "vecdot", (x1, x2), {"axis": axis})
    return product


@implements("linalg.tensordot")
def tensordot(anchor: Var, x1: Operand, x2: Operand, *, axes: int | Sequence[Axes] = 2) -> Var:
    product: Var = apply(anchor, "tensordot", (x1, x2, axes))
    return product


@implements("linalg.matrix_transpose")
def matrix_transpose(anchor: Var, x: Operand) -> Var:
    return lift(anchor, x).mT


@implements("linalg.diagonal")
def diagonal(anchor: Var, x: Operand, *, offset: int = 0) -> Var:
    return lift(anchor, x).diagonal(offset, -2, -1)


@implements("linalg.trace")
def trace(anchor: Var, x: Operand, *, offset: int = 0, dtype: AnyDType = None) -> Var:
    return lift(anchor, x).trace(offset, -2, -1, dtype)


@implements("linalg.outer")
def outer(anchor: Var, x1: AnyOperand, x2: AnyOperand) -> AnyVar:
    a, b = operand(anchor, x1), operand(anchor, x2)
    if (a.ndim, b.ndim) != (1, 1):
        raise ShapeError(f"it takes two vectors, not arrays of {a.ndim} and {b.ndim} axes.")
    return a[:, None] * b


@implements("linalg.cross")
def cross(anchor: Var, x1: AnyOperand, x2: AnyOperand, *, axis: int = -1) -> AnyVar:
    a, b = operand(anchor, x1), operand(anchor, x2)
    if any(differ(x.shape[normalize_axis(axis, x.ndim)], 3) for x in (a, b)):
        raise ShapeError(f"it takes vectors of 3 entries, not the shapes {list(a.shape)} and {list(b.shape)}.")
    return xp.cross(a, b, axis=axis)


@implements("linalg.multi_dot")
def multi_dot(anchor: Var, arrays: Sequence[AnyOperand]) -> AnyVar:
    """In the order that needs the fewest multiplications."""
    factors = [operand(anchor, array) for array in arrays]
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
