"""Casts that change nothing, and pairs of casts whose first loses nothing."""

from typing import Any

import numpy as np

from graph_builder.dsl.var import Var
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.typed_op import op
from graph_builder.types import DTYPES, DType


@rule(lambda x, to, **rest: op.Cast(x, to=to, **rest))
def drop_cast_to_same_type(x: Var, to: int, **rest: Any) -> Var | None:
    return x if x.elem_type == to else None


@rule(lambda x, like, **rest: op.CastLike(x, like, **rest))
def cast_to_known_type(x: Var, like: Var, **rest: Any) -> Var | None:
    return op.Cast(x, to=like.elem_type, **rest) if like.elem_type else None


def _is_lossless(source: DType | None, target: DType | None) -> bool:
    if source is None or target is None or not {source.kind, target.kind} <= set("biuf") or "float8" in target.name:
        return False
    # NumPy calls int64 to float64 safe, which it is not.
    return bool(np.can_cast(source, target)) and not (
        source.kind in "iu" and target.kind == "f" and source.itemsize >= target.itemsize
    )


@rule(lambda x, middle, to: op.Cast(op.Cast(x, to=middle), to=to), shared=True)
def merge_casts(x: Var, middle: int, to: int) -> Var | None:
    source, between, target = x.dtype, DTYPES.get(middle), DTYPES.get(to)
    if between is None or target is None or not _is_lossless(source, between) or target.kind not in "biuf":
        return None
    # An integer that is out of range wraps around, and a float that is does not.
    if source.kind != between.kind == "f" and target.kind in "iu" and not _is_lossless(source, target):
        return None
    return x.astype(target)
