"""CumSum and CumProd."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from graph_builder.ops.call import Call, Fact
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import (
    BatchAxis,
    Layout,
    Results,
    Trait,
    batch_axes_of,
    batching_of,
    computes,
    declare,
    gradient_of,
    infers,
    layout_of,
)
from graph_builder.ops.trait_rules import batch_axes_at
from graph_builder.ops.transform_calls import Backward, Batch, Gradients
from graph_builder.types import Array

declare(Trait.KEEPS_ROUNDING | Trait.GROWS | Trait.WIDENS | Trait.WRAPS | Trait.IGNORES_SIGNEDNESS, "CumSum")


@infers("CumSum", "CumProd")
def cumulative(call: Call) -> Fact:
    for axis in call.content(1) or ():
        if isinstance(axis, int):
            call.axis(len(call.shape()), axis)
    return call.result(call.shape())


@computes("CumSum")
def cumsum_kernel(call: Call, x: Array, axis: Array) -> Array | None:
    return None if call.attr("exclusive") or call.attr("reverse") else np.cumsum(x, axis.item(), call.dtype)


@batching_of("CumSum", "CumProd")
def batched_cumulative(call: Batch) -> Results:
    return call.again(call.rows(), call.moved())


@batch_axes_of("CumSum", "CumProd")
def beside_the_running_axis(call: Call) -> Iterator[BatchAxis]:
    rank = len(call.shape())
    return batch_axes_at(call, (axis for axis in range(rank) if axis != np.ravel(call.get("axis"))[0] % rank))


def _running_total(call: Call, x: Operand, exclusive: int, turned: bool) -> Operand:
    return call.op.CumSum(x, call.input("axis"), exclusive=exclusive, reverse=int(bool(call.attr("reverse")) != turned))


@gradient_of("CumSum")
def cumsum_gradient(call: Backward, dy: Operand) -> Gradients:
    return _running_total(call, dy, call.attr("exclusive"), turned=True)


@gradient_of("CumProd")
def cumprod_gradient(call: Backward, dy: Operand) -> Gradients:
    """Dividing by the element gives the product of the others. For the first 0, that product is computed anew."""
    op, x, exclusive = call.op, call.input(), call.attr("exclusive")
    is_zero = op.Equal(x, 0)
    is_first = is_zero & (_running_total(call, is_zero.cast(x.elem_type), 1, turned=False) < 1)
    (others,) = call.again(op.Where(is_first, 1, x), call.input("axis"))
    plain = _running_total(call, dy * call.output(), exclusive, turned=True) / op.Where(is_zero, 1, x)
    return op.Where(is_first, _running_total(call, dy * others, exclusive, turned=True), plain)


@layout_of("CumSum")
def cumsum_layout(call: Call) -> Layout:
    return Layout(axis_arguments={"axis": call.get("axis")}, accumulates=True)
