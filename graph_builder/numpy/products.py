"""NumPy's products of tensors."""

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_builder.dims import differ
from graph_builder.dsl.registry import implements
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError
from graph_builder.numpy.arguments import axes_of
from graph_builder.numpy.arranging import with_rank
from graph_builder.numpy.promotion import compute, lift, promoted
from graph_builder.numpy.registering import on_arrays
from graph_builder.numpy.spelling import AnyDType, Axes, op, xp

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order that NumPy numbers them


def _equation(items: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """From the form in which each operand is followed by a list of numbers, and the result's list comes last."""

    def term(numbers: Any) -> str:
        return "".join("..." if number is ... else _LETTERS[number] for number in numbers)

    result = f"->{term(items[-1])}" if len(items) % 2 else ""
    return ",".join(map(term, items[1::2])) + result, items[:-1:2]


@implements("einsum")
def einsum(first: Var, *operands: Any, dtype: AnyDType = None, order: str = "K", optimize: Any = False) -> Var:
    equation, given = (operands[0], operands[1:]) if isinstance(operands[0], str) else _equation(operands)
    arrays = promoted(first, [lift(first, operand, dtype) for operand in given])
    return compute("Einsum", *arrays, equation=equation.replace(" ", ""))


@on_arrays("tensordot")
def tensordot(a: Var, b: Var, axes: int | tuple[Axes, Axes] = 2) -> Var:
    letters = _LETTERS.swapcase()
    left, right = list(letters[: len(sizes(a))]), list(letters[a.ndim : a.ndim + len(sizes(b))])
    over_a, over_b = (range(-axes, 0), range(axes)) if isinstance(axes, (int, np.integer)) else axes
    over_a, over_b = axes_of(a, over_a), axes_of(b, over_b)
    if len(over_a) != len(over_b):
        raise ShapeError("numpy.tensordot must sum over as many axes on both sides.")
    for i, j in zip(over_a, over_b, strict=True):
        right[j] = left[i]
    kept = [letter for letter in left + right if (letter in left) != (letter in right)]
    return einsum(a, f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)


@on_arrays("dot")
def dot(a: Var, b: Var) -> Var:
    if not sizes(a) or not sizes(b):
        return a * b
    if a.ndim > 1 and b.ndim == 1:
        return matvec(a, b)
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
    """As a column, since onnxruntime's MatMul is far slower with a vector."""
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
    if a.shape[-1] == b.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    u, v = ([x[..., at : at + 1] if at < x.shape[-1] else 0 for at in range(3)] for x in (a, b))
    parts = xp.broadcast_arrays(*(u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))))
    return xp.moveaxis(op.Concat(*parts, axis=-1), -1, axisc)
