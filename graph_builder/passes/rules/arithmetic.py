"""Algebraic simplification of pairs of elementwise ops."""

import numpy as np

from graph_builder.dims import same
from graph_builder.dsl.var import Var
from graph_builder.infer.discontinuities import Rounding
from graph_builder.passes.queries import CONSTANT, inputs_of, made_by, number, small_constant
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.typed_op import op


@rule(lambda x, y: op.Sum(x, y), since=7)
def add_instead_of_sum(x: Var, y: Var) -> Var | None:
    # No node is saved, but the other patterns need to match only one form.
    return op.Add(x, y)


@rule(lambda test, a, b: op.Where(~test, a, b), shared=True)
def swap_negated_where(test: Var, a: Var, b: Var) -> Var | None:
    return op.Where(test, b, a)


@rule(lambda a, b: op.Where(a < b, a, b), lambda a, b: op.Where(a > b, b, a), since=12)
def min_instead(a: Var, b: Var) -> Var | None:
    return op.Min(a, b) if _has_plain_order(a, b) else None


@rule(lambda a, b: op.Where(a > b, a, b), lambda a, b: op.Where(a < b, b, a), since=12)
def max_instead(a: Var, b: Var) -> Var | None:
    return op.Max(a, b) if _has_plain_order(a, b) else None


def _has_plain_order(a: Var, b: Var) -> bool:
    """Floats have NaN, and onnxruntime 1.23 misorders int64 values that differ in bit 31, unless they are scalars."""
    return bool(a.dtype == np.int32 or (a.dtype == np.int64 and a.ndim == b.ndim == 0))


@rule(lambda test, a, b, c: op.Where(test, a, b) * c)
def scale_both_choices(test: Var, a: Var, b: Var, c: Var) -> Var | None:
    x, y, factor = number(a), number(b), number(c)
    if None in (x, y, factor):
        return None
    with np.errstate(all="ignore"):
        return op.Where(test, *(np.asarray(each, a.dtype) * np.asarray(factor, a.dtype) for each in (x, y)))


@rule(lambda x, y: x * op.Reciprocal(op.Sqrt(y)), lambda x, y: x * (1 / op.Sqrt(y)), rounding=Rounding.FUSED)
def divide_by_root(x: Var, y: Var, *, matched: Var) -> Var | None:
    # The reciprocal of another number may overflow where the quotient does not; that of a root cannot.
    # Dividing is slower than multiplying, so it pays only if there are no more divisions than before, or in a
    # normalization, which we and onnxruntime both fuse from this form.
    sum_ = made_by(y, "Add")
    normalizes = sum_ and any(made_by(term, "ReduceMean") for term in inputs_of(y, sum_))
    return op.Div(x, op.Sqrt(y)) if normalizes or same(y.shape, matched.shape) else None


@rule(lambda x, y: x + -y, since=7)
def subtract_instead(x: Var, y: Var) -> Var | None:
    return op.Sub(x, y)


@rule(lambda x, a, b: (x + a) + b, after=CONSTANT, since=7)
def add_integers_once(x: Var, a: Var, b: Var) -> Var | None:
    first, second = small_constant(a), small_constant(b)
    if first is None or second is None or first.dtype.kind != "i" or min(first.size, second.size) > 1:
        return None
    return op.Add(x, np.asarray(np.add(first, second)))


@rule(lambda x, low, high: op.Clip(op.Relu(x), low, high), lambda x, low, high: op.Relu(op.Clip(x, low, high)))
def merge_relu_into_clip(x: Var, low: Var, high: Var) -> Var | None:
    a, b = number(low), number(high)
    return op.Clip(x, np.asarray(max(a, 0), low.dtype), high) if None not in (a, b) and a <= b and b >= 0 else None


@rule(lambda x, a, b, c, d: op.Clip(op.Clip(x, a, b), c, d))
def merge_clips(x: Var, a: Var, b: Var, c: Var, d: Var) -> Var | None:
    low, high, outer_low, outer_high = bounds = list(map(number, (a, b, c, d)))
    if None in bounds or not (low <= high and outer_low <= outer_high):
        return None
    # Where the ranges do not overlap, both ends fall on one bound of the outer range.
    return op.Clip(x, *(np.asarray(min(max(bound, outer_low), outer_high), a.dtype) for bound in (low, high)))


@rule(lambda x, low, high: op.Min(op.Max(x, low), high), lambda x, low, high: op.Max(op.Min(x, high), low), since=12)
def clip_instead(x: Var, low: Var, high: Var) -> Var | None:
    a, b = number(low, x.ndim), number(high, x.ndim)
    if None in (a, b) or not a <= b or x.dtype not in (np.float32, np.float64, np.int32, np.int64):
        return None
    return op.Clip(x, np.asarray(a, x.dtype), np.asarray(b, x.dtype))


@rule(lambda x, a, b: x * a * b, after=CONSTANT, since=7, rounding=Rounding.REGROUPED)
def multiply_once(x: Var, a: Var, b: Var) -> Var | None:
    first, second = number(a), number(b)
    if first is None or second is None or x.dtype not in (np.float32, np.float64):
        return None
    # Where one factor is large and the other small, the first product may overflow or vanish though the whole does not.
    alike = min(abs(first), abs(second)) >= 1 or max(abs(first), abs(second)) <= 1
    return op.Mul(x, np.asarray(first * second, x.dtype)) if alike and 1e-30 < abs(first * second) < 1e30 else None
