"""Concat, Split, Expand and Tile."""

from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder import dims
from graph_builder.dims import Size, at_least, differ, maximum
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.ir.value import Value
from graph_builder.ops.argument_rules import canonicalizes, counts_outputs
from graph_builder.ops.axes import broadcast_shapes, same_size
from graph_builder.ops.call import EXACT_TYPES, Call, Fact
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import axis_from_the_front, known, new_at, put, size_along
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
from graph_builder.ops.size_arguments import is_small, output_sizes, target_sizes
from graph_builder.ops.tensor_ops import full_like, sliced, sum_to, summed
from graph_builder.ops.trait_rules import batch_axes_at, per_axis_layout
from graph_builder.ops.transform_calls import Backward, Batch, Gradients
from graph_builder.types import Array

declare(Trait.MOVES, "Expand", "Concat", "Split", "Tile")
declare(Trait.VIEWS, "Split")
declare(Trait.ALONG_AXIS, "Concat", "Split")
new_at(11, "Concat", "Split")(axis_from_the_front)


@infers("Expand")
def expand(call: Call) -> Fact:
    shape, array = broadcast_shapes(call.shape(), target_sizes(call, "shape")), call.array(0)
    return call.result(shape, np.broadcast_to(array, shape) if array is not None and is_small(shape) else None)  # type: ignore[arg-type]


@computes("Expand")
def expand_kernel(call: Call, x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, output_sizes(call))


@infers("Tile", since=6)
def tile(call: Call) -> Fact:
    shape, repeats = call.shape(), target_sizes(call, "repeats")
    if len(repeats) != len(shape):
        raise ShapeError(f"repeats has {len(repeats)} entries for {len(shape)} axes.")
    return call.result([None if times is None else size * times for size, times in zip(shape, repeats, strict=True)])


@computes("Tile")
def tile_kernel(call: Call, x: Array, repeats: Array) -> Array:
    return np.tile(x, repeats)


@infers("Concat", since=4)
def concat(call: Call) -> Fact:
    shapes = [call.shape(index) for index, value in enumerate(call.inputs) if value and value.shape is not None]
    rank = same_size(map(len, shapes or call.shapes()), "the ranks")
    axis = call.axis(int(rank), call.attr("axis"))
    sizes = [
        dims.plainest(dims.total(column)) if i == axis else same_size(column, f"the sizes at axis {i}")
        for i, column in enumerate(zip(*shapes, strict=True))
    ]
    if len(shapes) < len(call.inputs):
        return call.result([*sizes[:axis], None, *sizes[axis + 1 :]])
    if not is_small(sizes) or call.elem_types[0] not in EXACT_TYPES or not all(map(is_small, shapes)):
        return call.result(sizes)
    arrays = [np.full(shape, None) if (array := call.array(i)) is None else array for i, shape in enumerate(shapes)]
    joined = np.concatenate(arrays, axis)
    return call.result(sizes, joined if any(item is not None for item in joined.flat) else None)


@computes("Concat")
def concat_kernel(call: Call, *arrays: Array) -> Array:
    return np.concatenate(arrays, call.attr("axis"))


@infers("Split", since=2)
def split(call: Call) -> list[Fact]:
    shape, array = call.shape(), call.array(0)
    axis, parts = call.axis(len(shape)), call.sizes("split")
    total = shape[axis]
    if parts and "num_outputs" in call.attrs:
        raise SignatureError("it takes split or num_outputs, not both.")
    if (len(parts) if parts else call.attr("num_outputs", call.count)) != call.count:
        raise SignatureError(
            f"it splits into {len(parts) if parts else call.attr('num_outputs')} parts, but has {call.count} outputs."
        )
    if not parts:
        chunk = (total + call.count - 1) // call.count if "num_outputs" in call.attrs else total // call.count
        parts = (chunk,) * (call.count - 1) + (
            total - chunk * (call.count - 1) if "num_outputs" in call.attrs else chunk,
        )
    if None not in parts and (differ(dims.total(parts), total) or any(at_least(-1, part) for part in parts)):
        raise ShapeError(f"the size {total} at axis {axis} does not split into {list(parts)}.")
    pieces: list[Any] = [None] * call.count
    if array is not None and is_small(parts):
        pieces = np.split(array, list(accumulate(map(int, parts[:-1]))), axis)
    return [
        call.result((*shape[:axis], part, *shape[axis + 1 :]), piece) for part, piece in zip(parts, pieces, strict=True)
    ]


@computes("Split")
def split_kernel(call: Call, x: Array, *rest: Array) -> list[Array]:
    axis = call.attr("axis")
    bounds = accumulate((output_sizes(call, index)[axis] for index in range(call.count)), initial=0)
    return [x[(slice(None),) * (axis % x.ndim) + (slice(*part),)] for part in pairwise(bounds)]


@counts_outputs("Split")
def number_of_parts(arguments: Mapping[str, Any]) -> int:
    parts = arguments.get("split")
    if isinstance(parts, (Value, TensorProto)):
        length = ((parts.shape if isinstance(parts, Value) else parts.dims) or (None,))[0]
    else:
        length = len(parts) if parts is not None and (isinstance(parts, (list, tuple)) or np.ndim(parts)) else None
    count = arguments.get("num_outputs", length)
    if not isinstance(count, (int, np.integer)):
        raise SignatureError("the number of parts is not known. Give split=, num_outputs= or outputs=.")
    return int(count)


def _split_size(call: Call) -> Size | None:
    shape = call.input().value.shape
    return None if shape is None else shape[call.axis(len(shape))]


def _with_a_smaller_last(total: Size, count: int) -> list[Size]:
    chunk = (total + count - 1) // count
    return [chunk] * (count - 1) + [total - chunk * (count - 1)]


@canonicalizes("Split")
def split_without_parts(call: Call) -> None:
    if call.operand("split") or "split" in call.attrs or call.count < 1:
        return
    if call.schema.since >= 18:
        call.attrs.setdefault("num_outputs", call.count)
    elif "split" in call.schema.positions or ((size := _split_size(call)) is not None and differ(size % call.count, 0)):
        _make_parts_explicit(call)


@new_at(18, "Split")
def parts_for_a_number(call: Call) -> None:
    if call.attrs.pop("num_outputs", None) is not None:
        _make_parts_explicit(call)


def _make_parts_explicit(call: Call) -> None:
    """Before opset 18, a Split without them makes equal parts only."""
    count, total = call.count, _split_size(call)
    if total is None:
        size = size_along(call.input(), call.attr("axis"))
        chunk = (size + (count - 1)) / count
        put(call, "split", [chunk] * (count - 1) + [size - chunk * (count - 1)])
    elif not dims.same(total % count, 0):
        put(call, "split", tuple(_with_a_smaller_last(total, count)))


@new_at(13, "Split")
def computed_parts_by_slicing(call: Call) -> Results:
    if not call.operand("split") or known(call, "split") is not None:
        return None
    op, start, pieces = call.op, call.op.literal([0]), []
    for index in range(call.count):
        end = start + op.Gather(call.input("split"), [index])
        pieces.append(op.Slice(call.input(), start, end, [call.attr("axis")]))
        start = end
    return pieces


@gradient_of("Expand")
def expand_gradient(call: Backward, dy: Operand) -> Gradients:
    return sum_to(dy, call.shape())


@batching_of("Expand")
def batched_expand(call: Batch) -> Results:
    return call.again(call.aligned(0, len(call.output_shape())), call.input(1))


@batch_axes_of("Expand")
def unexpanded_axes(call: Call) -> Iterator[BatchAxis]:
    own, rank, target = len(call.shape()), len(call.output_shape()), call.sizes("shape") or ()
    for axis in range(-own, 0):
        if axis < -len(target) or dims.same(target[axis], 1):
            yield BatchAxis([axis + own], [axis + rank])


@gradient_of("Tile")
def tile_gradient(call: Backward, dy: Operand) -> Gradients:
    view: list[Size] = []
    axes = []
    for own, whole in zip(call.shape(), dy.shape, strict=True):
        axes += [len(view)] if not dims.same(own, whole) else []
        view += [whole // maximum(own, 1), own] if not dims.same(own, whole) else [own]
    return summed(dy.reshape(*view), axes, keep=False)


@batching_of("Tile")
def batched_tile(call: Batch) -> Results:
    return call.again(call.rows(), call.op.Concat([1], call.input(1), axis=0))


@batch_axes_of("Tile")
def unrepeated_axes(call: Call) -> Iterator[BatchAxis]:
    return batch_axes_at(call, (axis for axis, count in enumerate(call.content(1) or ()) if dims.same(count, 1)))


@layout_of("Tile")
def tile_layout(call: Call) -> Layout | None:
    return per_axis_layout(call, "repeats")


@gradient_of("Concat")
def concat_gradient(call: Backward, dy: Operand) -> Gradients:
    axis = call.axis(dy.ndim)
    sizes = [shape[axis] for shape in call.shapes()]
    places = enumerate(zip(accumulate([0, *sizes]), sizes, strict=False))
    return [sliced(dy, axis, start, size) if call.wants(index) else None for index, (start, size) in places]


@gradient_of("Split")
def split_gradient(call: Backward, *dys: Operand | None) -> Gradients:
    given = dict(enumerate(dys))
    parts = [given.get(index) or full_like(call.output(index), 0) for index in range(call.count)]
    return call.op.Concat(*parts, axis=call.attr("axis"))
