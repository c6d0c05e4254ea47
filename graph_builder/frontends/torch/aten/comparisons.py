"""Comparisons, logic, bitwise operators, and choosing elements by a condition."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.context import result_dtype
from graph_builder.frontends.torch.promotion import (
    Operand,
    cast,
    common_dtype,
    in_result_dtype,
    op_math,
    promoted,
    widened,
)
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.complex.complex_var import AnyVar


def _in_common_dtype(function: Callable[..., Var], *operands: Operand) -> Var:
    return function(*promoted(*operands, dtype=common_dtype(*operands)))


def _on_booleans(op_type: str, *operands: Operand) -> Var:
    result: Var = getattr(op, op_type)(*promoted(*operands, dtype=bool))
    return result


for _short, _name in {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}.items():
    _aliases = [] if _short == "eq" else [getattr(aten, _name)]  # torch's `equal` compares whole tensors
    converts(getattr(aten, _short), *_aliases)(partial(_in_common_dtype, getattr(xp, _name)))

for _name in ("and", "or", "xor", "not"):
    converts(getattr(aten, f"logical_{_name}"))(partial(_on_booleans, _name.title()))

for _function, _operators in {
    xp.bitwise_and: (aten.bitwise_and, aten.__and__),
    xp.bitwise_or: (aten.bitwise_or, aten.__or__),
    xp.bitwise_xor: (aten.bitwise_xor, aten.__xor__),
    xp.invert: (aten.bitwise_not,),
    xp.left_shift: (aten.bitwise_left_shift, aten.__lshift__),
    xp.right_shift: (aten.bitwise_right_shift, aten.__rshift__),
}.items():
    converts(*_operators)(in_result_dtype(_function))


def _classified(test: Callable[[AnyVar], Var], x: AnyVar) -> Var:
    return test(widened(x))


for _name in ("isnan", "isinf", "isfinite", "isreal", "signbit"):
    converts(getattr(aten, _name))(partial(_classified, getattr(xp, _name)))
converts(aten.isposinf)(partial(_classified, lambda x: x == math.inf))
converts(aten.isneginf)(partial(_classified, lambda x: x == -math.inf))


@converts(aten.isclose)
def isclose(a: AnyVar, b: AnyVar, rtol: float, atol: float, equal_nan: bool) -> Var:
    return xp.isclose(widened(a), widened(b), rtol, atol, equal_nan)


@converts(aten.allclose)
def allclose(a: AnyVar, b: AnyVar, rtol: float, atol: float, equal_nan: bool) -> Var:
    return isclose(a, b, rtol, atol, equal_nan).all()


@converts(aten.equal)
def equal(a: Var, b: Var) -> Var:
    return _in_common_dtype(xp.array_equal, a, b)


@converts(aten.isin)
def isin(elements: Operand, candidates: Operand, *, assume_unique: bool, invert: bool) -> Var:
    operands = promoted(elements, candidates, dtype=op_math(common_dtype(elements, candidates)))
    return xp.isin(*operands, assume_unique, invert)


@converts(aten.where.self, aten.where.ScalarSelf, aten.where.ScalarOther, aten.where.Scalar)
def where(condition: Var, a: Operand, b: Operand) -> Any:
    select = xp.where if result_dtype().kind == "c" else op.Where
    return select(cast(condition, np.bool_), *promoted(a, b))


@converts(aten.masked_fill)
def masked_fill(x: AnyVar, mask: Var, value: Operand) -> Any:
    return where(mask, value, x)
