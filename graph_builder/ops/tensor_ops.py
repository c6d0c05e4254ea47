"""Tensor helpers that gradients, batching rules and decompositions share."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Size, differ, maximum, same
from graph_builder.ops.operands import Operand, Operators
from graph_builder.ops.opset_changes import filled
from graph_builder.types import TensorType


def typed(x: Operand, shape: Sequence[Size]) -> Operand:
    """Annotates a result with its shape, where inference finds other expressions for its sizes, or none."""
    if not same(x.value.shape, tuple(shape)):
        x = x if x.value.producer and not x.value.is_needed() else x.op.Identity(x)
        x.op.writer.with_type_stated(x.value, TensorType(x.elem_type, shape))
    return x


def full(op: Operators, shape: Sequence[Size], fill: float, elem_type: int) -> Operand:
    return typed(filled(op.literal(list(shape)), fill, elem_type), shape) if shape else op.literal(fill, elem_type)


def full_like(x: Operand, fill: float) -> Operand:
    if x.value.shape is None:
        return filled(x.op.Shape(x), fill, x.elem_type)
    return full(x.op, x.shape, fill, x.elem_type)


def iota(op: Operators, size: Size, axis: int = 0, rank: int = 1) -> Operand:
    """0, 1, 2 and so on, along one axis of a tensor whose other sizes are 1."""
    numbers = (
        op.literal(np.arange(size)) if isinstance(size, int) and size <= 64 else typed(op.Range(0, size, 1), [size])
    )
    return along(numbers, axis, rank)


def along(vector: Operand, axis: int, rank: int) -> Operand:
    return vector.reshape(*[1] * axis, *vector.shape, *[1] * (rank - axis - 1))


def replaced(shape: Sequence[Size], axis: int, *sizes: Size) -> tuple[Size, ...]:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def move_axis(x: Operand, source: int, target: int) -> Operand:
    perm = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    perm.insert(target % x.ndim, source % x.ndim)
    return x.transpose(*perm)


def swap_last(x: Operand) -> Operand:
    return move_axis(x, -1, -2)


def spread(x: Operand, shape: Sequence[Size]) -> Operand:
    """Broadcasts to exactly this shape."""
    if same(x.value.shape, tuple(shape)):
        return x
    own = (1,) * (len(shape) - x.ndim) + x.shape
    return typed(x.op.Expand(x, [1 if same(old, new) else new for old, new in zip(own, shape, strict=True)]), shape)


def summed(x: Operand, axes: Sequence[int], keep: bool = True) -> Operand:
    return x.op.ReduceSum(x, axes=list(axes), keepdims=int(keep)) if axes else x


def sum_to(x: Operand, shape: Sequence[Size]) -> Operand:
    """The opposite of broadcasting: adds up along the axes that `shape` lacks, or where its size is 1."""
    extra = x.ndim - len(shape)
    view, axes = list(x.shape[:extra]), list(range(extra))
    for whole, size in zip(x.shape[extra:], shape, strict=True):
        if same(whole, size) or differ(size, 1):
            view.append(whole)
            continue
        axes.append(len(view))
        # A symbol that may be 1 makes two axes. The first is the whole if it is, and has the size 1 if it is not.
        view += [whole] if same(size, 1) else [whole // maximum(size, 1), size]
    if not axes:
        return x
    only_ones = len(view) == len(shape)
    return summed(x.reshape(*view), axes, keep=only_ones).reshape(*shape)


def sliced(x: Operand, axis: int, start: Size, length: Size) -> Operand:
    if same(start, 0) and same(length, x.shape[axis]):
        return x
    return typed(x.op.Slice(x, [start], [start + length], [axis]), replaced(x.shape, axis % x.ndim, length))


def framed(x: Operand, starts: Sequence[Size], sizes: Sequence[Size]) -> Operand:
    """Pads with zeros, or crops, so that the last axes have these sizes and x is at these offsets in them."""
    kept = x.ndim - len(sizes)
    ends = [size - start - own for size, start, own in zip(sizes, starts, x.shape[kept:], strict=True)]
    if all(same(amount, 0) for amount in (*starts, *ends)):
        return x
    return typed(x.op.Pad(x, [*[0] * kept, *starts, *[0] * kept, *ends]), (*x.shape[:kept], *sizes))


def only_where(condition: Operand, x: Operand) -> Operand:
    return x.op.Where(condition, x, 0)


def wide(x: Operand) -> Operand:
    """Casts 16-bit floats to float32, since long sums of them overflow or lose precision."""
    return x.cast(TensorProto.FLOAT) if x.elem_type in (TensorProto.FLOAT16, TensorProto.BFLOAT16) else x


def signed_in_order(x: Operand) -> Operand:
    """The int64s that are in the same order as these uint64s."""
    return x.cast(TensorProto.INT64) + -(2**63)


def flat(x: Operand) -> Operand:
    return x.reshape(math.prod(x.shape))


def product_of_others(
    x: Operand, product: Callable[[Operand], Operand], total: Callable[[Operand], Operand]
) -> Operand:
    """For each element, the product of the others in its group. Each function gives an element that of its group."""
    op, is_zero = x.op, x.op.Equal(x, 0)
    factors, own, zeros = op.Where(is_zero, 1, x), is_zero.cast(x.elem_type), only_where(is_zero, x)
    count = total(own) - own
    # A single other 0 stays a factor, and not a constant, so that the second derivative is right.
    return product(factors) / factors * op.Where(count < 1, 1, only_where(count < 2, total(zeros) - zeros))
