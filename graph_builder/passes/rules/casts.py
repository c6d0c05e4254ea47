"""Casts that change nothing, pairs of casts whose first loses nothing, and needless detours through float64."""

from typing import Any

import numpy as np

from graph_builder.dsl.var import Var
from graph_builder.passes.queries import inputs_of, is_exclusive, made_by, same_op, small_constant
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.prefilters import keeps_elem_type
from graph_builder.passes.rules.typed_op import op
from graph_builder.types import DTYPES, Array, DType

_CORRECTLY_ROUNDED = ("Add", "Sub", "Mul", "Div")


@rule(lambda x, to, **rest: op.Cast(x, to=to, **rest), screen=keeps_elem_type)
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


def _in_float32(x: Var) -> Var | Array | None:
    """The same numbers, if they were cast from float32 or are constants that it holds exactly."""
    if (array := small_constant(x)) is not None:
        with np.errstate(over="ignore", under="ignore"):
            narrow = array.astype(np.float32)
        return narrow if np.array_equal(narrow, array) else None
    node = made_by(x, "Cast")
    source: Var | None = inputs_of(x, node)[0] if node else None
    return source if source is not None and source.dtype == np.float32 else None


@rule(lambda wide, to: op.Cast(wide, to=to), after=_CORRECTLY_ROUNDED)
def compute_in_float32(wide: Var, to: int) -> Var | None:
    """float64 has over twice the digits of float32, so rounding one such result twice is rounding it once."""
    node = made_by(wide, *_CORRECTLY_ROUNDED)
    if node is None or wide.dtype != np.float64 or DTYPES.get(to) != np.float32 or not is_exclusive(wide):
        return None
    operands = list(map(_in_float32, inputs_of(wide, node)))
    return None if any(each is None for each in operands) else same_op(wide)(*operands)
