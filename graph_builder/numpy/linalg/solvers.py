"""`numpy.linalg`'s functions that use Gaussian elimination: systems, inverses, determinants and powers."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple, SupportsIndex

from graph_builder.dims import differ
from graph_builder.dsl.assertions import failing_unless, is_handled
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var
from graph_builder.errors import DTypeError, ShapeError
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar, numpy_for
from graph_builder.numpy.linalg import elimination
from graph_builder.numpy.linalg.matrix_operands import (
    from_real,
    linalg_dtype,
    matrices,
    only_real,
    operand,
    to_real,
    with_sizes,
)
from graph_builder.numpy.mathematics.arithmetic import repeated_squaring
from graph_builder.ops.axes import broadcast_shapes, normalize_axes
from graph_builder.ops.composite.determinant import Determinant, signed_pivots
from graph_builder.ops.composite.matrices import identity
from graph_builder.ops.composite.solve import SINGULAR, Solve


class SlogdetResult(NamedTuple):
    sign: Var
    logabsdet: Var


@implements("linalg.solve")
def solve(like: Var, a: AnyOperand, b: AnyOperand) -> AnyVar:
    a, b = matrices(like, a, square=True), operand(like, b)
    sides = matrices(like, b[:, None] if b.ndim == 1 else b)
    if differ(a.shape[-1], sides.shape[-2]):
        raise ShapeError(f"the matrix has {a.shape[-1]} rows, and the right side has {sides.shape[-2]}.")
    broadcast_shapes(a.shape[:-2], sides.shape[:-2])
    sides = with_sizes(sides, a.shape[-1], sides.shape[-1], "solve needs as many right sides as rows")
    dtype = linalg_dtype(a, b)
    x = from_real(_solution(to_real(a, dtype), to_real(sides, dtype)), dtype)
    return x[..., 0] if b.ndim == 1 else x


@implements("linalg.inv")
def inv(like: Var, a: AnyOperand) -> AnyVar:
    return inverse(like, a, allow_singular=False)


def inverse(like: Var, a: AnyOperand, allow_singular: bool) -> AnyVar:
    a = matrices(like, a, square=True)
    dtype = linalg_dtype(a)
    real = to_real(a, dtype)
    eye = identity(like, real.shape[-1])
    return from_real(Solve(real, eye, allow_singular=1) if allow_singular else _solution(real, eye), dtype)


def _solution(a: Var, b: Var) -> Var:
    if not is_handled(SINGULAR, a):
        return Solve(a, b, allow_singular=0)
    return failing_unless(~signed_pivots(a)[1].any(), Solve(a, b, allow_singular=1), SINGULAR)


@implements("linalg.det")
def det(like: Var, a: AnyOperand) -> Var:
    a = matrices(like, a, square=True)
    return Determinant(only_real(a, "det")).astype(linalg_dtype(a))


@implements("linalg.slogdet")
def slogdet(like: Var, a: AnyOperand) -> SlogdetResult:
    a = matrices(like, a, square=True)
    parts = elimination.sign_and_log_determinant(only_real(a, "slogdet"))
    return SlogdetResult(*(part.astype(linalg_dtype(a)) for part in parts))


@implements("linalg.matrix_power")
def matrix_power(like: Var, a: AnyOperand, n: SupportsIndex) -> AnyVar:
    a = matrices(like, a, square=True)
    try:
        exponent = operator.index(n)
    except TypeError:
        raise DTypeError(f"the exponent is a Python int, not {n!r:.60}.") from None
    if exponent == 0:
        return xp.broadcast_to(identity(like, a.shape[-1]), a.shape).astype(a.dtype)
    return repeated_squaring(a if exponent > 0 else inv(like, a), abs(exponent), operator.matmul)


@implements("linalg.tensorinv")
def tensorinv(like: Var, a: AnyOperand, ind: int = 2) -> AnyVar:
    a = operand(like, a)
    if ind <= 0:
        raise ShapeError(f"ind must be positive, not {ind}.")
    front, back = a.shape[:ind], a.shape[ind:]
    return inv(like, a.reshape(math.prod(front), math.prod(back))).reshape(*back, *front)


@implements("linalg.tensorsolve")
def tensorsolve(like: Var, a: AnyOperand, b: AnyOperand, axes: Sequence[int] | None = None) -> AnyVar:
    a, b = operand(like, a), operand(like, b)
    if axes is not None:
        a = numpy_for(a).moveaxis(a, normalize_axes(axes, a.ndim), range(-len(axes), 0))
    shape = a.shape[b.ndim :]
    return solve(like, a.reshape(math.prod(a.shape[: b.ndim]), math.prod(shape)), b.ravel()).reshape(shape)
