"""Arithmetic for which another kernel gives the same numbers sooner."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder.dims import at_least, same
from graph_builder.dsl.typed_namespaces import xp
from graph_builder.dsl.var import Var
from graph_builder.infer.discontinuities import Rounding
from graph_builder.ir.node import Node
from graph_builder.ops import Trait, having
from graph_builder.passes.queries import any_call, inputs_of, is_constant, like_node, made_by, number
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.selection.operands import SHORT, are_many, flat, selects, shaped
from graph_builder.passes.rules.typed_op import op

_ELEMENTWISE = ("Cast", *having(Trait.UNARY | Trait.BROADCASTS))
_POWERS: dict[float, Callable[[Var], Var]] = {
    4: lambda x: (square := x * x) * square,
    -1: lambda x: 1 / x,
    -2: lambda x: (inverse := 1 / x) * inverse,
    0.5: lambda x: op.Where(x == -np.inf, np.inf, abs(op.Sqrt(x))),  # Pow's results for -inf and -0.0 are positive
}


def _is_not_averaged(node: Node) -> bool:
    """Runtimes recognize a normalization by its Pow."""
    return all(reader.op_type != "ReduceMean" for reader, _ in node.outputs[0].uses)


@selects(lambda x, exponent: op.Pow(x, exponent), screen=_is_not_averaged)
def square_by_mul(x: Var, exponent: Var) -> Var | None:
    return op.Mul(x, x) if x.dtype.kind == "f" and number(exponent, x.ndim) == 2 else None


def _met_a_slow_kernel(node: Node) -> bool:
    """From opset 22 on, float16 goes to the kernel of Softplus, which takes five times as long as the function body."""
    result = node.outputs[0]
    was_inlined = result.elem_type == TensorProto.FLOAT16 and 0 < node.origin.converted_from < 22
    return was_inlined and result.shape is not None and are_many(result.shape)


def _softplus(x: Var) -> Var:
    return op.Add(op.Relu(x), op.Log(op.Add(op.Exp(op.Neg(op.Abs(x))), 1)))


@rule(lambda x: op.Softplus(x), since=22, screen=_met_a_slow_kernel, rounding=Rounding.FUSED)
def softplus_by_parts(x: Var) -> Var:
    return _softplus(x)


@rule(lambda x: op.Mish(x), since=22, screen=_met_a_slow_kernel, rounding=Rounding.FUSED)
def mish_by_parts(x: Var) -> Var:
    return op.Mul(x, op.Tanh(_softplus(x)))


@rule(lambda x, exponent: op.Pow(x, exponent), since=15, rounding=Rounding.FUSED)
def power_by_arithmetic(x: Var, exponent: Var) -> Var | None:
    """Pow takes up to 9 ns for an element, but for a square or a cube."""
    if x.dtype not in (np.float32, np.float64) or not x.shape or not are_many(x.shape):
        return None
    formula = _POWERS.get(number(exponent, x.ndim))
    return formula(x) if formula else None


@selects(any_call("Pow"), any_call("Log"))
def tabulate_function_of_bytes(*operands: Var, matched: Var) -> Var | None:
    """A pixel has only 256 values, so a gamma curve is computed for those, and looked up."""
    steps, x = [], matched
    while x.dtype in (np.float32, np.float64) and (node := made_by(x, *_ELEMENTWISE)) and None not in node.inputs:
        computed = [each for each in inputs_of(x, node) if not (is_constant(each) and same(each.shape, ()))]
        if len(computed) != 1:
            return None
        steps.append((node, x := computed[0]))
    if not steps or x.dtype != np.uint8:
        return None
    table: Any = np.arange(256, dtype=np.uint8)
    for node, old in reversed(steps):
        table = like_node(
            x, node, [table if each.value is old.value else each for each in inputs_of(x, node)], node.attrs
        )
    return shaped(op.GatherElements(table, flat(x).astype(np.int32)), matched, (x, 0, x.ndim))


@selects(lambda x, divisor: op.Div(x, divisor), screen=lambda node: node.outputs[0].elem_type == TensorProto.UINT8)
def divide_bytes_as_floats(x: Var, divisor: Var) -> Var | None:
    """A division of integers is not vectorized. That of floats is exact enough to be truncated."""
    return (x.astype(np.float32) / divisor.astype(np.float32)).astype(np.uint8) if number(divisor) else None


@rule(any_call("CumSum"), since=15)
def accumulate_across_rows(x: Var, axis: Var, **attributes: Any) -> Var | None:
    """Along the last axis, each addition waits 3 ns for the one before. Along the first, all rows advance at once."""
    if x.dtype not in (np.float32, np.float64) or not x.shape or None in x.shape or not are_many(x.shape):
        return None
    *rows, length = x.shape
    if number(axis) not in (-1, len(rows)) or at_least(SHORT - 1, math.prod(rows)) or at_least(4 * SHORT, length):
        return None
    return xp.moveaxis(op.CumSum(xp.moveaxis(x, -1, 0), 0, **attributes), 0, -1)


@rule(any_call("ReduceSum"), since=15, after=("Cast",))
def count_in_floats(terms: Var, *axes: Var, **attributes: Any) -> Var | None:
    """A sum of integers takes 2 ns for each. One of floats is vectorized, and exact while it fits their digits."""
    cast = made_by(terms, "Cast")
    x = inputs_of(terms, cast)[0] if cast else None
    if x is None or x.dtype not in (bool, np.uint8) or terms.dtype != np.int64 or not x.shape or not are_many(x.shape):
        return None
    fits_float32 = None not in x.shape and at_least(2**24 if x.dtype == bool else 2**16, math.prod(x.shape))
    return op.ReduceSum(x.astype(np.float32 if fits_float32 else np.float64), *axes, **attributes).astype(np.int64)
