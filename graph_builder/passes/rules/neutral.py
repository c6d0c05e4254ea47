"""Ops that do nothing, or undo each other. `x * 0` and `x - x` are not among them: they are NaN where x is not finite."""

from typing import Any

import numpy as np

from graph_builder.dsl.namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import reaches
from graph_builder.passes.facts import fill_of, fits_into, number, small_constant
from graph_builder.rewrite.rule import rule
from graph_builder.types import is_float

# After these, nothing tells whether a zero had a sign.
_BLIND_TO_SIGN = frozenset(
    "Softmax LogSoftmax Exp Cos Cosh Abs Sigmoid Softplus Log Equal Less Greater LessOrEqual GreaterOrEqual Shape Size "
    "IsNaN IsInf ArgMax ArgMin ReduceL1 ReduceL2 ReduceSumSquare".split()
)


def _kept(x: Var, other: Var, matched: Var) -> Var | None:
    """`x`, unless the other operand broadcasts it to a larger shape."""
    return x if fits_into(other.shape, x.shape) or (x.shape is not None and x.shape == matched.shape) else None


@rule(lambda x, one: x * one, lambda x, one: x / one, lambda x, one: x**one, lambda x, one: x & one)
def drop_times_one(x: Var, one: Var, *, matched: Var) -> Var | None:
    return _kept(x, one, matched) if fill_of(one) == 1 else None


def _shows_sign(node: Node, index: int) -> bool:
    divisor = {"Div": 1, "Reciprocal": 0, "Pow": 0}.get(node.op_type)
    return index == divisor or node.op_type in ("BitCast", "Cast") or bool(node.domain or node.subgraphs)


def _sign_of_zero_matters(result: Var) -> bool:
    """-0.0 + 0.0 is 0.0, which a division further on tells from -0.0."""
    return reaches(result.value, _shows_sign, lambda node, _: node.op_type not in _BLIND_TO_SIGN, too_far=True) or (
        result.value.graph is not result._emitter.model.graph
    )


@rule(lambda x, zero: x + zero, lambda x, zero: x | zero, lambda x, zero: x ^ zero)
def drop_plus_zero(x: Var, zero: Var, *, matched: Var) -> Var | None:
    fill = fill_of(zero)
    if fill != 0 or (is_float(zero.elem_type) and not np.signbit(fill) and _sign_of_zero_matters(matched)):
        return None
    return _kept(x, zero, matched)


@rule(lambda x, zero: x - zero)
def drop_minus_zero(x: Var, zero: Var, *, matched: Var) -> Var | None:
    fill = fill_of(zero)
    return _kept(x, zero, matched) if fill == 0 and not np.signbit(fill) else None


@rule(
    lambda x: -(-x),  # noqa: B002
    lambda x: ~~x,
    lambda x: x & x,
    lambda x: x | x,
    lambda x: op.Sum(x),
    lambda x: op.Max(x),
    lambda x: op.Min(x),
    lambda x: op.Mean(x),
    lambda x: op.Max(x, x),
    lambda x: op.Min(x, x),
    lambda x: op.BitwiseNot(op.BitwiseNot(x)),
)
def drop_no_op(x: Var) -> Var:
    return x


def _twice(op_type: str) -> Any:
    return lambda x: getattr(op, op_type)(getattr(op, op_type)(x))


@rule(*map(_twice, ("Relu", "Abs", "Floor", "Ceil", "Round", "Sign")))
def drop_repeated(x: Var, *, matched: Var) -> Var | None:
    node = matched.value.producer
    return Var(x._emitter, node.inputs[0]) if node and node.inputs[0] else None


@rule(lambda x, ratio=None, training=None, **attributes: op.Dropout(x, ratio, training, **attributes), since=7)
def drop_dropout(x: Var, ratio: Var | None, training: Var | None, *, matched: Var, **attributes: Any) -> Var | None:
    node = matched.value.producer
    return x if node and len(node.outputs) == 1 and (training is None or fill_of(training) == 0) else None


@rule(lambda test, a, b: op.Where(test, a, b))
def drop_decided_where(test: Var, a: Var, b: Var, *, matched: Var) -> Var | None:
    fill = True if a.value is b.value else fill_of(test)
    chosen = None if fill is None else a if fill else b
    return chosen if chosen is not None and chosen.shape is not None and chosen.shape == matched.shape else None


@rule(lambda test, a, b: op.Where(~test, a, b), shared=True)
def swap_negated_where(test: Var, a: Var, b: Var) -> Any:
    return op.Where(test, b, a)


@rule(lambda test, a, b, c: op.Where(test, a, b) * c)
def scale_both_choices(test: Var, a: Var, b: Var, c: Var) -> Any:
    x, y, factor = number(a), number(b), number(c)
    with np.errstate(all="ignore"):
        return (
            None
            if None in (x, y, factor)
            else op.Where(test, *(np.asarray(each, a.dtype) * np.asarray(factor, a.dtype) for each in (x, y)))
        )


@rule(lambda x, y: x * op.Reciprocal(op.Sqrt(y)), lambda x, y: x * (1 / op.Sqrt(y)))
def divide_by_root(x: Var, y: Var) -> Any:
    # The reciprocal of another number may overflow where the quotient does not; that of a root cannot.
    return op.Div(x, op.Sqrt(y))


@rule(lambda x, y: x + -y, since=7)
def subtract_instead(x: Var, y: Var) -> Any:
    return op.Sub(x, y)


@rule(lambda x, a, b: (x + a) + b)
def add_integers_once(x: Var, a: Var, b: Var) -> Any:
    first, second = small_constant(a), small_constant(b)
    if first is None or second is None or first.dtype.kind != "i" or min(first.size, second.size) > 1:
        return None
    return op.Add(x, np.asarray(np.add(first, second)))


@rule(lambda x, low, high: op.Clip(op.Relu(x), low, high), lambda x, low, high: op.Relu(op.Clip(x, low, high)))
def merge_relu_into_clip(x: Var, low: Var, high: Var) -> Any:
    a, b = number(low), number(high)
    return op.Clip(x, np.asarray(max(a, 0), low.dtype), high) if None not in (a, b) and a <= b and b >= 0 else None


@rule(lambda x, a, b, c, d: op.Clip(op.Clip(x, a, b), c, d))
def merge_clips(x: Var, a: Var, b: Var, c: Var, d: Var) -> Any:
    low, high, outer_low, outer_high = bounds = list(map(number, (a, b, c, d)))
    if None in bounds or not (low <= high and outer_low <= outer_high):
        return None
    # Where the ranges do not overlap, both ends fall on one bound of the outer range.
    return op.Clip(x, *(np.asarray(min(max(bound, outer_low), outer_high), a.dtype) for bound in (low, high)))
