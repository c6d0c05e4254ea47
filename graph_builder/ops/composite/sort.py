"""Sorting floats."""

import math
from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.ops.composite.definition import composite, constant, like_first_input
from graph_builder.ops.registry import Trait


def guarded_top_k(x: Var, count: dims.Size | Var, axis: int, largest: bool, ordered: bool = True) -> tuple[Var, Var]:
    """The operator TopK, for keys that hold no NaN and may be empty."""
    k: Any = count
    if x.shape is not None:
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        if dims.same(x.size, 0):  # onnx's checker wants k to be positive
            return x.reshape(shape), xp.zeros_like(x, np.int64).reshape(shape)
        # onnxruntime 1.23 divides by the number of rows, unless k is 0.
        if not dims.at_least(math.prod(x.shape[:axis] + x.shape[axis + 1 :]), 1):
            k = op.Min(op.Size(x), count)
    values, places = op.TopK(x, [k], axis=axis, largest=int(largest), sorted=None if ordered else 0)
    if k is not count:
        target = op.Shape(x) if not isinstance(count, Var) and dims.same(count, x.shape[axis]) else shape
        values, places = (op.Reshape(each, target, allowzero=1) for each in (values, places))
    return values, places


def nan_as_infinity(x: Var) -> Var:
    return op.Where(xp.isnan(x), np.inf, x)


@composite(like_first_input, Trait.ALONG_AXIS)
def Sort(x: Var, *, axis: int) -> Var:
    """In ascending order, with NaN last."""
    values = guarded_top_k(nan_as_infinity(x), x.shape[axis], axis, largest=False)[0]
    places = op.Range(constant(x, 0), x.shape[axis], 1)[(..., *[None] * (x.ndim - axis - 1))]
    return op.Where(places >= (x == x).sum(axis, keepdims=True), np.nan, values)
