"""The gradients, batching rules and layouts that follow from traits. Families also register them by name."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Size
from graph_builder.ops.call import Call
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import (
    BatchAxes,
    BatchAxis,
    Layout,
    LayoutRule,
    Operator,
    Results,
    Trait,
    Transform,
    operator_of,
)
from graph_builder.ops.scatter_add import add_flat
from graph_builder.ops.tensor_ops import iota, sliced, typed
from graph_builder.ops.transform_calls import Backward, Batch, Gradients


def reshaped_back(call: Backward, dy: Operand) -> Gradients:
    x = call.input()
    return call.op.Reshape(dy, call.op.Shape(x), allowzero=1) if x.value.shape is None else dy.reshape(*x.shape)


def by_positions(
    call: Backward, dy: Operand, *more: Operand | None, numbered_in: int = TensorProto.INT64, **changed: object
) -> Gradients:
    """The gradient of data movement: the operator is run on element indices, which tell where to scatter-add."""
    if more:
        return None
    op, schema, inputs = call.op, call.schema, call.others(0)
    variable = schema.output(0).variable
    starts: dict[int, Size] = {}
    total: Size = 1  # the number 0 is left for the zeros that the operator fills in
    for index, x in enumerate(inputs):
        if x is not None and schema.input(index).variable == variable:
            starts[index], count = total, math.prod(x.shape)
            inputs[index] = (iota(op, count) + total).reshape(*x.shape).cast(numbered_in)
            total += count
    sources = typed(call.again(*inputs, **changed)[0], dy.shape).cast(TensorProto.INT64)
    sums = add_flat(call, [total], sources, dy)
    return [
        sliced(sums, 0, starts[index], math.prod(call.shape(index))).reshape(*call.shape(index))
        if index in starts and call.wants(index)
        else None
        for index in range(len(inputs))
    ]


def on_first_input(call: Batch) -> Results:
    """For an operator that takes any number of leading axes as they come."""
    return call.again(call.rows(), *call.others())


def on_broadcast_inputs(call: Batch) -> Results:
    if "axis" in call.attrs:  # before opset 7, that said how to broadcast
        return None
    rank = len(call.output_shape())
    return call.again(*(call.aligned(index, rank) for index in range(len(call.inputs))))


def _data_count(call: Call) -> int:
    return len(call.inputs) if call.schema.input(0).variadic else 1


def on_next_axis(call: Batch) -> Results:
    data = [call.rows(index) for index in range(_data_count(call))]
    return call.again(*data, *call.others(len(data)), axis=call.moved())


def reduced_axes(call: Call) -> list[int]:
    """Raises `UnknownError` if they are computed when the model runs."""
    rank = len(call.shape())
    given = call.get("axes") if call.sizes("axes") else ()
    if not np.size(given):
        return [] if call.attr("noop_with_empty_axes") else list(range(rank))
    return sorted({call.axis(rank, axis) for axis in np.ravel(given).tolist()})


def batched_reduction(call: Batch) -> Results:
    if call.sizes("axes"):
        return call.again(call.rows(), axes=call.moved("axes"))
    if axes := reduced_axes(call):
        return call.again(call.rows(), axes=[axis + 1 for axis in axes])
    return call.again(call.op.Unsqueeze(call.rows(), [0]), axes=[0], keepdims=0)


def batch_axes_at(call: Call, axes: Iterable[int], inputs: int = 1) -> Iterator[BatchAxis]:
    """Axes that have the same place in the first inputs and in all outputs."""
    return (BatchAxis([axis] * inputs, [axis] * call.count) for axis in axes)


def all_axes(call: Call) -> Iterator[BatchAxis]:
    return batch_axes_at(call, range(len(call.shape())))


def all_but_last_axis(call: Call) -> Iterator[BatchAxis]:
    return batch_axes_at(call, range(len(call.shape()) - 1))


def leading_axes(call: Call) -> Iterator[BatchAxis]:
    """For an operator on matrices."""
    return batch_axes_at(call, range(len(call.shape()) - 2))


def first_axis(*names: int | str) -> BatchAxes:
    """For an operator whose outputs, and these of its inputs, start with a batch axis."""

    def batch_axes(call: Call) -> Iterator[BatchAxis]:
        indices = {call.schema.positions.get(name) if isinstance(name, str) else name for name in names}
        yield BatchAxis([0 if index in indices else None for index in range(len(call.inputs))], [0] * call.count)

    return batch_axes


def broadcast_axes(call: Call) -> Iterator[BatchAxis]:
    rank, ranks = len(call.output_shape()), [len(shape) for shape in call.shapes()]
    for axis in range(rank) if "axis" not in call.attrs else ():
        yield BatchAxis([axis - rank + own for own in ranks], [axis], broadcasts=range(len(ranks)))


def _beside(call: Call, busy: Sequence[int], inputs: int) -> Iterator[BatchAxis]:
    rank = len(call.shape())
    for axis in range(rank):
        if axis not in busy:
            dropped = 0 if len(call.output_shape()) == rank else sum(each < axis for each in busy)
            yield BatchAxis([axis] * inputs, [axis - dropped] * call.count)


def other_axes(call: Call) -> Iterator[BatchAxis]:
    return _beside(call, [call.axis(len(call.shape()))], _data_count(call))


def unreduced_axes(call: Call) -> Iterator[BatchAxis]:
    return _beside(call, reduced_axes(call), 1)


def first_input_layout(call: Call) -> Layout:
    """For an elementwise operator whose other inputs are scalars, or only give a type."""
    return Layout()


def broadcast_layout(call: Call) -> Layout:
    return Layout(range(len(call.inputs)))


def _dropped(call: Call, axes: list[int]) -> frozenset[int]:
    return frozenset(() if call.attr("keepdims", 1) else call.axes(len(call.shape()), axes))


def reduction_layout(call: Call) -> Layout | None:
    axes = call.get("axes") or reduced_axes(call)
    return Layout(axis_arguments={"axes": axes}, dropped=_dropped(call, axes), accumulates=True) if axes else None


def axis_layout(call: Call) -> Layout:
    axis = call.attr("axis", 0)
    accumulates = not operator_of(call.schema).traits & (Trait.MOVES | Trait.SELECTS_BY_ORDER)
    return Layout(range(_data_count(call)), {"axis": axis}, dropped=_dropped(call, [axis]), accumulates=accumulates)


def per_axis_layout(call: Call, *names: str) -> Layout | None:
    """For an operator whose arguments of these names have entries for its `axes`, or else for every axis."""
    if axes := call.get("axes"):
        return Layout(axis_arguments={"axes": axes})
    lists = {name: items for name in names if (items := call.get(name))}
    return Layout(per_axis_arguments=lists) if lists else None


_GRADIENTS: dict[Trait, Transform] = {Trait.RESHAPES: reshaped_back, Trait.MOVES: by_positions}
_BATCHING: dict[Trait, Transform] = {
    Trait.UNARY: on_first_input,
    Trait.BROADCASTS: on_broadcast_inputs,
    Trait.REDUCES: batched_reduction,
    Trait.ALONG_AXIS: on_next_axis,
}
_BATCH_AXES: dict[Trait, BatchAxes] = {
    Trait.UNARY: all_axes,
    Trait.BROADCASTS: broadcast_axes,
    Trait.REDUCES: unreduced_axes,
    Trait.ALONG_AXIS: other_axes,
}
_LAYOUTS: dict[Trait, LayoutRule] = {
    Trait.UNARY | Trait.CASTS: first_input_layout,
    Trait.BROADCASTS: broadcast_layout,
    Trait.REDUCES: reduction_layout,
    Trait.ALONG_AXIS: axis_layout,
}


def gradient_rules(entry: Operator) -> list[Transform]:
    """The operator's own, and then those of its traits."""
    return [*filter(None, [entry.gradient]), *(rule for trait, rule in _GRADIENTS.items() if entry.traits & trait)]


def batching_rule(entry: Operator) -> Transform | None:
    return entry.batching or next((rule for trait, rule in _BATCHING.items() if entry.traits & trait), None)


def batch_axes_rule(entry: Operator) -> BatchAxes | None:
    return entry.batch_axes or next((rule for trait, rule in _BATCH_AXES.items() if entry.traits & trait), None)


def layout_rule(entry: Operator) -> LayoutRule | None:
    return entry.layout or next((rule for trait, rule in _LAYOUTS.items() if entry.traits & trait), None)
