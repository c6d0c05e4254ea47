"""Truth value testing: `any` and `all`."""

import numpy as np

from graph_builder.dsl.var import Var, emitter_of
from graph_builder.numpy.common.reductions import mask_for, reduce_axes
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Axes, Operand


@on_arrays("any")
def any_(a: Var, axis: Axes = None, *, keepdims: bool = False, where: Operand = True) -> Var:
    flags = a.astype(bool) if where is True else a.astype(bool) & mask_for(a, where)
    # Since opset 18, ReduceMax of an empty uint8 tensor is defined as 0. It is ten times as fast as a sum.
    if emitter_of(a).opset >= 18:
        return reduce_axes("ReduceMax", flags.astype(np.uint8), axis, keepdims).astype(bool)
    return flags.sum(axis, keepdims=keepdims) > 0


@on_arrays("all")
def all_(a: Var, axis: Axes = None, *, keepdims: bool = False, where: Operand = True) -> Var:
    return ~any_(~a.astype(bool), axis, keepdims=keepdims, where=where)
