"""ScatterElements, its old name Scatter, and ScatterND."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from onnx import TensorProto

from graph_builder.dims import same
from graph_builder.errors import OutOfRangeError
from graph_builder.ops.argument_rules import choices
from graph_builder.ops.axes import same_size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import from_the_front
from graph_builder.ops.registry import (
    Results,
    Trait,
    batch_axes_of,
    batching_of,
    body_of,
    computes,
    declare,
    gradient_of,
    infers,
)
from graph_builder.ops.scatter_add import offsets_along
from graph_builder.ops.standard.tensor.gather import (
    batched_elements,
    check_coordinates,
    gather_elements,
    whole_axes,
    with_row_numbers,
)
from graph_builder.ops.tensor_ops import flat, full, full_like, iota, only_where, product_of_others, typed
from graph_builder.ops.transform_calls import Backward, Batch, Gradients
from graph_builder.types import Array

declare(Trait.MOVES, "ScatterND")
declare(Trait.KEEPS_ROUNDING, "ScatterElements")
choices("reduction", "none add mul", "ScatterElements", "ScatterND")
choices("reduction", "max min", "ScatterElements", "ScatterND", since=18)
choices("reduction", "mean", "ScatterElements", "ScatterND", since=29)
batching_of("ScatterElements", "Scatter")(batched_elements)
batch_axes_of("ScatterElements", "Scatter")(whole_axes)


@infers("ScatterElements")
def scatter_elements(call: Call) -> Fact:
    gather_elements(call)  # which checks the indices
    for pair in zip(call.shape(1), call.ranked(2, len(call.shape(1))), strict=True):
        same_size(pair, "the sizes of indices and updates")
    return call.result(call.shape())


@body_of("Scatter")
def scatter_under_its_new_name(call: Call) -> Results:
    if call.op.opset < 11:
        return None
    return call.op.ScatterElements(*map(call.input, range(3)), axis=call.attr("axis"))


@body_of("ScatterElements")
def scatter_under_its_old_name(call: Call) -> Results:
    if call.op.opset not in (9, 10) or call.attr("reduction", "none") != "none":
        return None
    return call.op.Scatter(*map(call.input, range(3)), axis=from_the_front(call, call.attr("axis")))


@infers("ScatterND")
def scatter_nd(call: Call) -> Fact:
    shape, indices = call.shape(), call.ranked(1, 1, math.inf)
    if isinstance(indices[-1], int):
        if indices[-1] > len(shape):
            raise OutOfRangeError(f"indices address {indices[-1]} axes, and data has {len(shape)}.")
        check_coordinates(call, shape[: indices[-1]], 0)
        expected = (*indices[:-1], *shape[indices[-1] :])
        for pair in zip(expected, call.ranked(2, len(expected)) if expected else (), strict=True):
            same_size(pair, "the sizes that indices address and that updates has")
    return call.result(shape)


@computes("ScatterND")
def scatter_nd_kernel(call: Call, data: Array, indices: Array, updates: Array) -> Array | None:
    rows = indices.reshape(-1, indices.shape[-1]) % data.shape[: indices.shape[-1]]
    if call.attr("reduction", "none") != "none" or len(np.unique(rows, axis=0)) < len(rows):
        return None
    result = data.copy()
    result[tuple(np.moveaxis(indices, -1, 0))] = updates
    return result


@batching_of("ScatterND")
def batched_scatter_nd(call: Batch) -> Results:
    return call.again(call.rows(), with_row_numbers(call), call.rows(2))


@gradient_of("ScatterElements", "ScatterND", "Scatter")
def scatter_gradient(call: Backward, dy: Operand) -> Gradients:
    op, x, indices, updates, how = call.op, call.input(), call.input(1), call.input(2), call.attr("reduction", "none")
    is_nd = call.schema.name == "ScatterND"

    def scatter(target: Operand, items: Operand, reduction: str | None = None) -> Operand:
        return call.again(target, indices, items, reduction=reduction)[0]

    def gather(source: Operand) -> Operand:
        if is_nd:
            return typed(op.GatherND(source, indices), updates.shape)
        if op.opset < 11:
            return op.Gather(flat(source), offsets_along(x.shape, indices, call.axis(x.ndim)))
        return op.GatherElements(source, indices, axis=call.attr("axis"))

    if how == "none" and same(math.prod(indices.shape[:-1]) if is_nd else indices.shape[call.axis(x.ndim)], 1):
        return [scatter(dy, full_like(updates, 0)), None, gather(dy)]
    if how == "none":
        # Of the updates to one place, only the one that stays has a gradient.
        numbers = iota(op, math.prod(updates.shape)).reshape(*updates.shape)
        stays = op.Equal(gather(scatter(full(op, x.shape, 0, TensorProto.INT64), numbers)), numbers)
        return [scatter(dy, full_like(updates, 0)), None, only_where(stays, gather(dy))]
    if how == "add":
        return [dy, None, gather(dy)]
    if how == "mul":
        product, total = (
            partial(scatter, full_like(x, 1), reduction="mul"),
            partial(scatter, full_like(x, 0), reduction="add"),
        )
        others = product_of_others(updates, lambda each: gather(product(each)), lambda each: gather(total(each)))
        return [dy * product(updates), None, gather(dy * x) * others]
    if how not in ("max", "min"):
        return None
    kept, won = (op.Equal(*pair).cast(x.elem_type) for pair in ((x, call.output()), (updates, gather(call.output()))))
    share = dy / scatter(kept, won, "add")
    return [share * kept, None, gather(share) * won]
