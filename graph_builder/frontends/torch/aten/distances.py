"""Distances between vectors."""

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.context import result_dtype
from graph_builder.frontends.torch.promotion import cast, common_dtype, in_float32, op_math, promoted
from graph_builder.frontends.torch.registry import aten, converts


def _norm(x: Var, order: float, keepdims: bool = False) -> Var:
    found: Var = np.linalg.norm(xp.atleast_1d(x), order, axis=-1, keepdims=keepdims and x.ndim > 0)
    return found


@converts(aten.pairwise_distance)
def pairwise_distance(a: Var, b: Var, order: float, eps: float, keepdims: bool) -> Var:
    a, b = promoted(a, b, dtype=op_math(common_dtype(a, b)))  # integers are subtracted as they are
    return _norm(cast(a - b, op_math(result_dtype())) + eps, order, keepdims)


@converts(aten.cosine_similarity)
def cosine_similarity(a: Var, b: Var, axis: int, eps: float) -> Var:
    pair = np.broadcast_arrays(*map(xp.atleast_1d, promoted(a, b, dtype=op_math(result_dtype()))))
    a, b = (x / op.Max(op.ReduceL2(x, [axis]), eps) for x in pair)
    return op.ReduceSum(a * b, [axis], keepdims=0)


@converts(aten.pdist, aten._pdist_forward)
@in_float32
def pdist(x: Var, order: float) -> Var:
    count = x.shape[0]
    first, second = (
        each.with_shape([count * (count - 1) // 2]) for each in xp.nonzero(~xp.tri(count, dtype=bool, like=x))
    )
    return _norm(x[first] - x[second], order)
