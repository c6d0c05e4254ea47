"""Removes no-ops and inverse pairs. Not `x * 0` or `x - x`: they are NaN where x is not finite."""

from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder.dims import same
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import reaches
from graph_builder.ops import Trait, has, having
from graph_builder.passes.queries import FILLED, any_call, fill_of, fits_into
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.prefilters import keeps_shape, may_read
from graph_builder.passes.rules.typed_op import op
from graph_builder.rewrite.patterns import traced
from graph_builder.rewrite.rule import Function
from graph_builder.types import NUMPY_TYPES, is_float, is_integer

_WITHOUT_SIGNED_ZERO = (TensorProto.BOOL, *filter(is_integer, NUMPY_TYPES))


def _kept(x: Var, other: Var, matched: Var) -> Var | None:
    """`x`, unless the other operand broadcasts it to a larger shape."""
    return x if fits_into(other.shape, x.shape) or (x.shape is not None and same(x.shape, matched.shape)) else None


@rule(lambda x, one: x * one, lambda x, one: x / one, lambda x, one: x & one, after=FILLED, screen=may_read(1))
def drop_times_one(x: Var, one: Var, *, matched: Var) -> Var | None:
    return _kept(x, one, matched) if fill_of(one) == 1 else None


@rule(lambda x, one: x**one, after=FILLED, screen=may_read(1))
def drop_first_power(x: Var, one: Var, *, matched: Var) -> Var | None:
    # onnxruntime raises integers in double precision, which rounds the large ones.
    return _kept(x, one, matched) if is_float(x.elem_type) and fill_of(one) == 1 else None


def _sign_of_zero_matters(result: Var) -> bool:
    """-0.0 + 0.0 is 0.0, which the caller, or a division further on, tells from -0.0."""

    def other_number(node: Node, index: int) -> Any:
        other = node.inputs[1 - index] if len(node.inputs) == 2 else None
        return None if other is None else fill_of(Var(emitter_of(result), other))

    def shows_sign(node: Node, index: int) -> bool:
        if keeps_sign(node, index) and any(value.is_public() for value in node.outputs):
            return True
        if node.op_type == "Pow":
            return index == 0 and not (other_number(node, index) or -1) > 0
        shows_bits = node.op_type == "BitCast" or node.attrs.get("to") == TensorProto.STRING
        is_divisor = has(node, Trait.DIVIDES) and index == len(node.inputs) - 1
        return shows_bits or is_divisor or bool(node.domain or node.subgraphs)

    def keeps_sign(node: Node, index: int) -> bool:
        term = other_number(node, index) if node.op_type == "Add" else None
        is_blind = has(node, Trait.IGNORES_SIGNED_ZERO) or node.attrs.get("to") in _WITHOUT_SIGNED_ZERO
        return not is_blind and (term is None or bool(term == 0 and np.signbit(term)))

    return result.value.is_public() or reaches(result.value, shows_sign, keeps_sign, too_far=True)


@rule(lambda x, zero: x + zero, lambda x, zero: x | zero, lambda x, zero: x ^ zero, after=FILLED, screen=may_read(0))
def drop_plus_zero(x: Var, zero: Var, *, matched: Var) -> Var | None:
    fill = fill_of(zero)
    if fill != 0 or (is_float(zero.elem_type) and not np.signbit(fill) and _sign_of_zero_matters(matched)):
        return None
    return _kept(x, zero, matched)


@rule(lambda x, zero: x - zero, after=FILLED)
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
    screen=lambda node: len(set(node.inputs)) == 1,
)
def drop_no_op(x: Var) -> Var:
    return x


def _twice(op_type: str) -> Function:
    return lambda x: traced(op_type, traced(op_type, x))


@rule(*map(_twice, having(Trait.IDEMPOTENT)))
def drop_repeated(x: Var, *, matched: Var) -> Var | None:
    node = matched.value.producer
    return Var(emitter_of(x), node.inputs[0]) if node and node.inputs[0] else None


@rule(lambda x, ratio=None, training=None, **attributes: op.Dropout(x, ratio, training, **attributes), since=7)
def drop_dropout(x: Var, ratio: Var | None, training: Var | None, *, matched: Var, **attributes: Any) -> Var | None:
    node = matched.value.producer
    return x if node and len(node.outputs) == 1 and (training is None or fill_of(training) == 0) else None


@rule(lambda test, a, b: op.Where(test, a, b))
def drop_decided_where(test: Var, a: Var, b: Var, *, matched: Var) -> Var | None:
    fill = True if a.value is b.value else fill_of(test)
    chosen = None if fill is None else a if fill else b
    if chosen is None or chosen.shape is None or matched.shape is None:
        return None
    if same(chosen.shape, matched.shape):
        return chosen
    is_fixed = all(isinstance(size, int) for size in matched.shape) and emitter_of(test).opset >= 8
    return op.Expand(chosen, list(matched.shape)) if is_fixed and matched.elem_type in NUMPY_TYPES else None


@rule(*map(any_call, having(Trait.KEEPS_SINGLE_ELEMENT)), screen=keeps_shape)
def drop_reduction_of_single_elements(*operands: Var, matched: Var, **attributes: Any) -> Var | None:
    # Equal shapes mean that each reduced axis has the size 1. onnxruntime rounds large integers even then.
    return operands[0] if is_float(matched.elem_type) else None
