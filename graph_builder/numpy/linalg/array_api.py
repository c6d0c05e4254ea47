"""The Array API's functions in `numpy.linalg`: variants of those that NumPy's main namespace has."""

from collections.abc import Sequence

from graph_builder.dims import differ
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, apply
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import AnyDType, Axes, Operand, xp
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar
from graph_builder.numpy.linalg.matrix_operands import operand
from graph_builder.ops.axes import normalize_axis


@implements("linalg.matmul")
def matmul(like: Var, x1: Operand, x2: Operand) -> Var:
    product: Var = apply(like, "matmul", (x1, x2))
    return product


@implements("linalg.vecdot")
def vecdot(like: Var, x1: Operand, x2: Operand, *, axis: int = -1) -> Var:
    product: Var = apply(like, "vecdot", (x1, x2), {"axis": axis})
    return product


@implements("linalg.tensordot")
def tensordot(like: Var, x1: Operand, x2: Operand, *, axes: int | Sequence[Axes] = 2) -> Var:
    product: Var = apply(like, "tensordot", (x1, x2, axes))
    return product


@implements("linalg.matrix_transpose")
def matrix_transpose(like: Var, x: Operand) -> Var:
    return as_var(like, x).mT


@implements("linalg.diagonal")
def diagonal(like: Var, x: Operand, *, offset: int = 0) -> Var:
    return as_var(like, x).diagonal(offset, -2, -1)


@implements("linalg.trace")
def trace(like: Var, x: Operand, *, offset: int = 0, dtype: AnyDType = None) -> Var:
    return as_var(like, x).trace(offset, -2, -1, dtype)


@implements("linalg.outer")
def outer(like: Var, x1: AnyOperand, x2: AnyOperand) -> AnyVar:
    a, b = operand(like, x1), operand(like, x2)
    if (a.ndim, b.ndim) != (1, 1):
        raise ShapeError(f"it takes two vectors, not arrays of {a.ndim} and {b.ndim} axes.")
    return a[:, None] * b


@implements("linalg.cross")
def cross(like: Var, x1: AnyOperand, x2: AnyOperand, *, axis: int = -1) -> AnyVar:
    a, b = operand(like, x1), operand(like, x2)
    if any(differ(x.shape[normalize_axis(axis, x.ndim)], 3) for x in (a, b)):
        raise ShapeError(f"it takes vectors of 3 entries, not the shapes {list(a.shape)} and {list(b.shape)}.")
    return xp.cross(a, b, axis=axis)
