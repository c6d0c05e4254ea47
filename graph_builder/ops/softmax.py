"""Softmax and its kin."""

import math

import numpy as np

from graph_builder.dims import Size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.changes import (
    again,
    axis_from_the_front,
    new_at,
    reshape_exactly,
)
from graph_builder.ops.registry import Results, Trait, changed_at, computes, costs, declare, infers
from graph_builder.types import Array

_KINDS = ("Softmax", "LogSoftmax", "Hardmax")
declare(Trait.ALONG_AXIS, *_KINDS, "LpNormalization")
declare(Trait.RANKS | Trait.WIDENS, "Hardmax")
declare(Trait.BLIND_TO_SIGN, "Softmax", "LogSoftmax")
new_at(11, *_KINDS)(axis_from_the_front)


@infers("Softmax", "LogSoftmax", "Hardmax", "LpNormalization")
def along_an_axis(call: Call) -> Fact:
    if call.schema.since >= 11 or call.schema.name == "LpNormalization":
        call.axis(len(call.shape()))
    return call.result(call.shape())


@computes("Softmax", rounds=True)
def softmax_kernel(call: Call, x: Array) -> Array | None:
    x, axis = x.astype(np.float64), call.axis(x.ndim)
    axes = axis if call.schema.since >= 13 else tuple(range(axis, x.ndim))  # it used to flatten from its axis on
    if not x.size or not np.isfinite(x).all():
        return None
    powers: Array = np.exp(x - x.max(axes, keepdims=True))
    powers /= powers.sum(axes, keepdims=True)
    return powers


@costs("Softmax", "LogSoftmax")
def softmax_cost(call: Call) -> Size:
    return 5 * math.prod(call.shape())  # the maximum, a difference, a power, the sum and a quotient


@changed_at(13, *_KINDS)
def one_axis_or_all_from_it(call: Call) -> Results:
    """Before opset 13 they work on all axes from `axis` on, and its default is 1."""
    op, x, axis = call.op, call.input(), call.attr("axis")
    call.attrs["axis"] = axis
    if axis == -1 or (x.value.shape and all(size == 1 for size in x.value.shape[axis:][1:])):
        return None
    if call.schema.since < 13:
        return reshape_exactly(again(call, op.Flatten(x, axis=axis), axis=-1), op.Shape(x))
    perm = list(range(len(call.shape())))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    return again(call, x.transpose(*perm), axis=len(perm) - 1).transpose(*perm)
