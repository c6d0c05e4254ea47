"""Products of matrices and vectors, and distances between rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_builder.dims import at_least, same
from graph_builder.dsl.typed_namespaces import xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aten.arithmetic import add, scaled
from graph_builder.frontends.torch.aten.reductions import vector_norm
from graph_builder.frontends.torch.context import like
from graph_builder.frontends.torch.promotion import Scalar, in_float32, is_number, promoted
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.common.promotion import compute
from graph_builder.numpy.complex.complex_var import AnyVar
from graph_builder.numpy.linalg import products

_MOST_ROWS_SUBTRACTED = 25  # past this, torch's Euclidean distances come from a matrix multiplication
_BY_MATMUL, _BY_DIFFERENCES = 1, 2


@converts(aten.matmul, aten.linalg_matmul, aten.mm, aten.bmm, aten.mv, aten.dot, aten._int_mm)
def matmul(a: AnyVar, b: AnyVar, _out_dtype: object = None) -> AnyVar:
    a, b = promoted(a, b)
    is_plain = all(isinstance(x, Var) and x.ndim > 1 and not any(same(n, 0) for n in x.shape) for x in (a, b))
    return compute("MatMul", a, b) if is_plain else a @ b


def _added(x: AnyVar, product: AnyVar, beta: Scalar, alpha: Scalar) -> Any:
    """Where `beta` is 0, not even a NaN of `x` counts."""
    product = scaled(product, alpha)
    return product if is_number(beta, 0) else add(product, x, beta)


@converts(aten.addmm, aten.addmv, aten.baddbmm)
def addmm(x: AnyVar, a: AnyVar, b: AnyVar, _out_dtype: object = None, *, beta: Scalar, alpha: Scalar) -> Any:
    return _added(x, matmul(a, b), beta, alpha)


@converts(aten.addbmm)
def addbmm(x: AnyVar, a: AnyVar, b: AnyVar, *, beta: Scalar, alpha: Scalar) -> Any:
    return _added(x, xp.tensordot(a, b, ((0, 2), (0, 1))), beta, alpha)


@converts(aten.outer, aten.ger)
def outer(a: AnyVar, b: AnyVar) -> AnyVar:
    return xp.outer(*promoted(a, b))


@converts(aten.addr)
def addr(x: AnyVar, a: AnyVar, b: AnyVar, *, beta: Scalar, alpha: Scalar) -> Any:
    return _added(x, outer(a, b), beta, alpha)


@converts(aten.einsum)
def einsum(equation: str, tensors: Sequence[AnyVar], *, path: object = None) -> AnyVar:
    return xp.einsum(equation, *promoted(*tensors))


@converts(aten.tensordot)
def tensordot(a: AnyVar, b: AnyVar, of_a: Sequence[int], of_b: Sequence[int]) -> AnyVar:
    for i, j in zip(of_a, of_b, strict=True):  # an axis of size 1 broadcasts
        a = a.sum(i, keepdims=True) if same(b.shape[j], 1) else a
        b = b.sum(j, keepdims=True) if same(a.shape[i], 1) else b
    return xp.tensordot(*promoted(a, b), (of_a, of_b))


converts(aten.vdot)(lambda a, b: xp.vdot(a, b))
converts(aten.inner)(lambda a, b: xp.inner(*promoted(a, b)))
converts(aten.kron)(lambda a, b: xp.kron(*promoted(a, b)))
converts(aten.linalg_multi_dot)(lambda tensors: products.multi_dot(like(), tensors))


@converts(aten.linalg_vecdot)
@in_float32
def vecdot(a: AnyVar, b: AnyVar, *, dim: int) -> AnyVar:
    return (a.conj() * b).sum(dim)


@converts(aten.linalg_cross)
@in_float32
def cross(a: AnyVar, b: AnyVar, *, dim: int) -> AnyVar:
    def rolled(x: AnyVar, by: int) -> AnyVar:
        return x.take(np.roll(range(3), -by), dim)

    return rolled(a, 1) * rolled(b, 2) - rolled(a, 2) * rolled(b, 1)


@converts(aten.trace)
@in_float32
def trace(x: AnyVar) -> AnyVar:
    return x.trace()


@converts(aten.cdist, aten._cdist_forward)
def cdist(a: Var, b: Var, p: float, mode: int | None) -> Var:
    is_small = all(at_least(_MOST_ROWS_SUBTRACTED, x.shape[-2]) for x in (a, b))
    if p == 2 and mode != _BY_DIFFERENCES and (mode == _BY_MATMUL or not is_small):
        return euclidean_distances(a, b)
    return vector_norm(a[..., None, :] - b[..., None, :, :], p, -1)


@converts(aten._euclidean_dist)
def euclidean_distances(a: Var, b: Var) -> Var:
    """In float64, since the squares of close points cancel."""
    a, b = promoted(a, b, dtype=np.float64)
    squares = (a * a).sum(-1, keepdims=True) + (b * b).sum(-1)[..., None, :] - (a + a) @ b.mT
    return xp.sqrt(xp.maximum(squares, 0))
