"""`a @ b`. It is one MatMul, with more nodes only for operands that onnxruntime may get wrong."""

import numpy as np

from graph_builder.dims import Size, at_least, differ, minimum, same
from graph_builder.dsl.var import Var
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.promotion import as_var, compute, select
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.manipulation.shapes import expanded
from graph_builder.numpy.ufuncs.type_resolution import register_ufuncs


def matmul(a: Var, b: Var) -> Var:
    if a.dtype in (np.uint32, np.uint64):  # onnxruntime fails on empty ones, and int64 gives the same bits
        return matmul(a.astype(np.int64), b.astype(np.int64)).astype(a.dtype)
    if not a.shape or not b.shape or b.ndim == 2:
        return compute("MatMul", a, b)
    if b.ndim == 1 and a.ndim > 1:  # onnxruntime gets a transposed or empty matrix times a vector wrong
        return matmul(a, b[:, None]).squeeze(-1)
    if at_least(a.size, 1) and at_least(b.size, 1):
        return compute("MatMul", a, b)
    # The rest works around empty operands in onnxruntime 1.23 and onnxruntime-web.
    if b.ndim == 1:
        return require_equal(compute("MatMul", a, b), a.shape, b.shape, "matmul needs vectors of one length")
    if a.ndim == 1:
        return matmul(a[None], b).squeeze(-2)
    product, inner = compute("MatMul", _with_empty_batch(a, b), _with_empty_batch(b, a)), a.shape[-1]
    is_whole_batch = same(a.shape[:-2], product.shape[:-2])
    if at_least(inner, 1) or (is_whole_batch and any(at_least(inner, size) for size in product.shape)):
        return product
    # For an inner size of 0, those versions zero only the first matrix, and take the batch shape from `a` alone.
    zeros = xp.zeros_like(a, shape=() if is_whole_batch else (*product.shape[:-2], 1, 1))
    return select(as_var(a, inner) > 0, product, zeros)


def _with_empty_batch(x: Var, other: Var) -> Var:
    """Those versions cannot broadcast a batch size of 1 to 0. An Expand to min(size, 1) does, and repeats nothing."""
    pairs = zip((*x.shape[-3::-1], *[1] * other.ndim), other.shape[-3::-1], strict=False)
    batch: list[Size] = [1 if same(own, size) or differ(own, 1) else minimum(size, 1) for own, size in pairs][::-1]
    return x if all(same(size, 1) for size in batch) else expanded(x, [*batch, 1, 1])


register_ufuncs({"matmul": matmul})
