"""Arithmetic for which another kernel gives the same numbers sooner."""

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder.dims import at_least
from graph_builder.dsl.var import Var
from graph_builder.infer.discontinuities import Rounding
from graph_builder.ir.node import Node
from graph_builder.passes.queries import any_call, inputs_of, made_by, number
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.selection.operands import are_many, selects
from graph_builder.passes.rules.typed_op import op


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


@rule(any_call("ReduceSum"), since=15, after=("Cast",))
def count_in_floats(terms: Var, *axes: Var, **attributes: Any) -> Var | None:
    """A sum of integers takes 2 ns for each. One of floats is vectorized, and exact while it fits their digits."""
    cast = made_by(terms, "Cast")
    x = inputs_of(terms, cast)[0] if cast else None
    if x is None or x.dtype not in (bool, np.uint8) or terms.dtype != np.int64 or not x.shape or not are_many(x.shape):
        return None
    fits_float32 = None not in x.shape and at_least(2**24 if x.dtype == bool else 2**16, math.prod(x.shape))
    return op.ReduceSum(x.astype(np.float32 if fits_float32 else np.float64), *axes, **attributes).astype(np.int64)
