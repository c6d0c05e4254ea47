"""Embeddings, and bags of them."""

from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.context import check
from graph_builder.frontends.torch.promotion import in_float32, op_math
from graph_builder.frontends.torch.registry import aten, converts

_SUM, _MEAN, _MAX = range(3)


@converts(aten.embedding)
def embedding(weight: Var, indices: Var, _padding_index: int, _scales_gradient: bool, _sparse: bool) -> Var:
    return op.Gather(weight, indices)


@converts(aten.embedding_renorm)
@in_float32
def embedding_renorm(weight: Var, indices: Var, limit: float, order: float) -> Var:
    rows = op.Gather(weight, indices.ravel())
    norms = np.linalg.norm(rows, order, axis=1, keepdims=True)
    renormed: Var = weight.at[indices.ravel()].set(op.Where(norms > limit, rows * (limit / (norms + 1e-7)), rows))
    return renormed


@converts(aten.embedding_bag)
def embedding_bag(
    weight: Var,
    indices: Var,
    offsets: Var,
    _scales_gradient: bool,
    mode: int,
    _sparse: bool,
    factors: Var | None,
    has_last_offset: bool,
    padding_index: int | None = None,
) -> tuple[Var | None, ...]:
    """The indices that belong to no bag go to one more, which is dropped."""
    count, wide = offsets.shape[0] - has_last_offset, op_math(weight.dtype)
    if getattr(offsets.value.producer, "op_type", "") != "Range":  # torch makes one for a matrix of indices
        are_sorted = (offsets[1:] >= offsets[:-1]).all() & (offsets[:1] == 0).all()
        check(are_sorted, "the offsets of embedding_bag must start at 0 and never decrease")
    starts = xp.full((indices.size + 1,), 0, np.int64, like=weight).at[offsets].add(1)
    bags = op.CumSum(starts[:-1], 0) - 1
    if padding_index is not None:
        bags = op.Where(indices == padding_index % weight.shape[0], count, bags)
    rows = op.Gather(weight, indices).astype(wide)
    rows = rows if factors is None else rows * factors[:, None].astype(wide)
    empty = xp.full((count + 1, weight.shape[1]), -np.inf if mode == _MAX else 0, wide, like=weight)
    y = empty.at[bags].max(rows) if mode == _MAX else empty.at[bags].add(rows)
    if mode != _SUM:
        sizes = xp.full((count + 1, 1), 0, wide, like=weight).at[bags].add(1)
        y = y / op.Max(sizes, 1) if mode == _MEAN else op.Where(sizes > 0, y, 0)
    return y[:count], None, None, None


@converts(aten._embedding_bag, aten._embedding_bag_forward_only)
def native_embedding_bag(*args: Any) -> tuple[Var | None, ...]:
    """Here a padding index of -1 stands for none."""
    return embedding_bag(*(args[:-1] if args[-1] < 0 else args))
