"""NumPy's products of tensors."""

from typing import Any

from graph_builder.dsl.registry import implements
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError, UnsupportedError
from graph_builder.numpy.arguments import axes_of
from graph_builder.numpy.arranging import moveaxis
from graph_builder.numpy.promotion import compute, lift, promoted

_LETTERS = "abcdefghijklmnopqrstuvwxyz"


@implements("einsum")
def einsum(first: Var, subscripts: Any, *operands: Any, optimize: Any = False) -> Var:
    if not isinstance(subscripts, str):
        raise UnsupportedError("numpy.einsum on a Var takes its subscripts as a string.")
    arrays = promoted(first, [lift(first, operand) for operand in operands])
    return compute("Einsum", *arrays, equation=subscripts.replace(" ", ""))


@implements("tensordot")
def tensordot(first: Var, a: Any, b: Any, axes: Any = 2) -> Var:
    a, b = lift(first, a), lift(first, b)
    left, right = list(_LETTERS[: len(sizes(a))]), list(_LETTERS[a.ndim : a.ndim + len(sizes(b))])
    over_a, over_b = (list(range(-axes, 0)), list(range(axes))) if isinstance(axes, int) else axes
    over_a, over_b = axes_of(a, over_a), axes_of(b, over_b)
    if len(over_a) != len(over_b):
        raise ShapeError("numpy.tensordot must sum over as many axes on both sides.")
    for i, j in zip(over_a, over_b, strict=True):
        right[j] = left[i]
    kept = [letter for letter in left + right if (letter in left) != (letter in right)]
    return einsum(first, f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)


@implements("dot")
def dot(first: Var, a: Any, b: Any) -> Var:
    x, y = lift(first, a), lift(first, b)
    if not sizes(x) or not sizes(y):
        return x * y
    return x @ y if y.ndim <= 2 else tensordot(first, x, y, (-1, -2))


@implements("outer")
def outer(first: Var, a: Any, b: Any) -> Var:
    return lift(first, a).ravel()[:, None] * lift(first, b).ravel()


@implements("inner")
def inner(first: Var, a: Any, b: Any) -> Var:
    x, y = lift(first, a), lift(first, b)
    return tensordot(first, x, y, (-1, -1)) if sizes(x) and sizes(y) else x * y


@implements("vecdot")
def vecdot(first: Var, a: Any, b: Any, *, axis: int = -1) -> Var:
    x, y = (moveaxis(first, lift(first, each), axis, -1) for each in (a, b))
    return (x[..., None, :] @ y[..., None])[..., 0, 0]
