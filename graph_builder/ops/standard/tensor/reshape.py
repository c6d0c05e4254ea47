"""Reshape, Flatten, Squeeze, Unsqueeze, Transpose and Identity."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder import dims
from graph_builder.dims import Dim, Size, at_least, differ
from graph_builder.errors import OutOfRangeError, ShapeError
from graph_builder.ops.axes import Sizes
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.elementwise import numpy_kernels
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import (
    axes_from_the_front,
    axis_from_the_front,
    from_the_front,
    new_at,
    put,
    reshape_exactly,
)
from graph_builder.ops.registry import (
    BatchAxis,
    Results,
    Trait,
    batch_axes_of,
    batching_of,
    computes,
    declare,
    gradient_of,
    infers,
)
from graph_builder.ops.size_arguments import output_sizes, target_sizes
from graph_builder.ops.standard.tensor.slices import FAR
from graph_builder.ops.trait_rules import all_axes, on_first_input
from graph_builder.ops.transform_calls import Backward, Batch, Gradients
from graph_builder.types import Array, OptionalType, SequenceType

_RESHAPING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
declare(Trait.RESHAPES, *_RESHAPING)
declare(Trait.MOVES | Trait.VIEWS, *_RESHAPING, "Transpose")
declare(Trait.INSERTS_AXES, "Unsqueeze")
new_at(11, "Flatten")(axis_from_the_front)
new_at(11, "Squeeze")(axes_from_the_front)


@computes(*_RESHAPING)
def reshape_kernel(call: Call, x: Array, *rest: Array) -> Array:
    return x.reshape(output_sizes(call))


@infers("Reshape", since=5)
def reshape(call: Call) -> Fact:
    target = list(target_sizes(call, "shape", least=-1))
    if sum(dims.same(size, -1) for size in target) > 1:
        raise ShapeError(f"the shape {target} has more than one -1.")
    source = call.operand(0)
    old = call.shape() if source and source.shape is not None else None
    allowzero = call.attr("allowzero")
    if allowzero and dims.known_in(-1, target) and dims.known_in(0, target):
        raise ShapeError(f"under allowzero, the shape {target} cannot have both 0 and -1, which could be any size.")
    sizes = [_reshaped_size(size, axis, target, old, allowzero) for axis, size in enumerate(target)]
    if old is None:
        return call.result(sizes)
    total = _product(old)
    given = [size for size in target if size is not None]
    # A size such as n - 2 is not -1 if another is, or if the product is the number of elements.
    if allowzero and len(given) == len(target) and (dims.known_in(-1, given) or dims.same(_product(given), total)):
        sizes = [None if dims.same(size, -1) else size for size in given]
    unknown = [axis for axis, size in enumerate(sizes) if size is None]
    rest = _product(sizes)
    if not unknown and differ(total, rest):
        raise ShapeError(f"{total} elements cannot take the shape {target}, which has {rest}.")
    if len(unknown) == 1 and dims.same(target[unknown[0]], -1) and not dims.same(rest, 0):
        if isinstance(rest, int) and isinstance(total, int) and total % rest:
            raise ShapeError(f"{total} elements cannot take the shape {target}: they do not divide by {rest}.")
        sizes[unknown[0]] = total // rest
    elif (
        len(unknown) == 1
        and (size := target[unknown[0]]) is not None
        and differ(size, 0)
        and dims.same(size * rest, total)
    ):
        sizes[unknown[0]] = size  # it looks as if it could be -1, but the input's sizes say what it is
    elif len(unknown) == 1 and at_least(rest, 1):
        sizes[unknown[0]] = dims.divide_exactly(total, rest)
    return call.result(sizes, call.content())


def _product(sizes: Iterable[Size | None]) -> Size:
    """Of the known sizes. The numbers come first, since each product with a symbol makes a new expression."""
    number, symbolic = 1, []
    for size in sizes:
        if isinstance(size, Dim):
            symbolic.append(size)
        elif size is not None:
            number *= size
    return math.prod(symbolic, start=number)


def _reshaped_size(size: Size | None, axis: int, target: list[Any], old: Sizes | None, allowzero: int) -> Size | None:
    if size is None or not at_least(size, 0):
        return None
    if allowzero or at_least(size, 1):
        return size
    if old is None:
        return None
    if axis >= len(old):
        if dims.same(size, 0):
            raise OutOfRangeError(f"the 0 in {target} copies axis {axis}, which the input does not have.")
        return size
    copied = old[axis]
    if dims.same(size, 0) or dims.same(size, copied):
        return copied
    # Where the size turns out to be 0, the axis is copied. Often that gives 0 too, or a call that cannot run.
    if at_least(dims.when_nonempty(size), 1) and all(
        at_least(dims.substitute(size, case), 1)
        or dims.same(dims.substitute(copied, case), 0)
        or _cannot_run(target, old, case)
        for case in ({name: 0} for name in dims.symbols_of([size]))
    ):
        return size
    return dims.maximum(size, copied - copied * size)


def _cannot_run(target: list[Any], old: Sizes, case: dict[str, int]) -> bool:
    if None in target or dims.known_in(-1, target):
        return False
    before = [dims.substitute(size, case) for size in old]
    after = [dims.substitute(size, case) for size in target]
    if any(dims.same(size, 0) for size in after[len(old) :]):
        return True
    after = [before[axis] if dims.same(size, 0) else size for axis, size in enumerate(after)]
    return dims.same(math.prod(before), 0) and all(at_least(size, 1) for size in after)


@new_at(14, "Reshape")
def zero_stays_zero(call: Call) -> Results:
    x, target, sizes = call.input(), call.input(1), call.content(1) or ()
    if not call.attr("allowzero"):
        return None
    if dims.known_in(0, sizes) and not dims.known_in(-1, sizes) and x.elem_type not in (0, TensorProto.STRING):
        return call.op.ConstantOfShape(target).cast(x.elem_type)  # an empty tensor has nothing but its shape
    return reshape_exactly(x, target)


@infers("Flatten")
def flatten(call: Call) -> Fact:
    shape, axis = call.shape(), call.attr("axis")
    if not -len(shape) <= axis <= len(shape):
        raise OutOfRangeError(f"axis {axis} is out of range for rank {len(shape)}.")
    return call.result([math.prod(shape[:axis]), math.prod(shape[axis:])], call.content())


@infers("Squeeze")
def squeeze(call: Call) -> Fact:
    shape, given = call.shape(), call.sizes("axes")
    if given and not all(isinstance(axis, int) for axis in given):
        rank, kept = len(shape) - len(given), [size for size in shape if differ(size, 1)]
        return call.result(kept if len(kept) == rank else [None] * rank)
    if not given:
        # Runtimes take an empty list for no list, and onnx's inference does not.
        unclear = any(not isinstance(size, int) and not differ(size, 1) for size in shape) or (
            given is not None and dims.known_in(1, shape)
        )
        return call.result(None if unclear else [size for size in shape if not dims.same(size, 1)], call.content())
    axes = {call.axis(len(shape), axis) for axis in given}
    for axis in axes:
        if differ(shape[axis], 1):
            raise ShapeError(f"axis {axis} has the size {shape[axis]}, not 1.")
    return call.result([size for axis, size in enumerate(shape) if axis not in axes], call.content())


@infers("Unsqueeze")
def unsqueeze(call: Call) -> Fact:
    shape, given = list(call.shape()), call.sizes("axes") or ()
    rank = len(shape) + len(given)
    if not all(isinstance(axis, int) for axis in given):
        return call.result([None] * rank)
    for axis in sorted(call.axes(rank, given)):
        shape.insert(axis, 1)
    return call.result(shape, call.content())


@new_at(11, "Unsqueeze")
def new_axes_from_the_front(call: Call) -> None:
    axes = np.ravel(call.get("axes")).tolist()
    put(call, "axes", [from_the_front(call, axis, len(axes)) for axis in axes])


@infers("Transpose")
def transpose(call: Call) -> Fact:
    shape, array = call.shape(), call.array(0)
    perm = call.attr("perm", range(len(shape))[::-1])
    if sorted(perm) != list(range(len(shape))):
        error = ShapeError if all(0 <= axis < len(shape) for axis in perm) else OutOfRangeError
        raise error(f"perm {list(perm)} is not an order of the {len(shape)} axes.")
    return call.result([shape[axis] for axis in perm], None if array is None else array.transpose(perm))


@computes("Transpose")
def transpose_kernel(call: Call, x: Array) -> Array:
    return x.transpose(call.attr("perm"))


@batch_axes_of(*_RESHAPING)
def first_axis_that_stays(call: Call) -> Iterator[BatchAxis]:
    """Any other call is batched as well, as a view of its input."""
    name, old, new = call.schema.name, call.shape(), call.output_shape()
    if name == "Reshape":
        first, *others = call.content(1) or (None,)
        # Beside an empty batch, a -1 could be any size.
        stays = dims.same(first, -1) or (
            dims.same(first, 0) and not call.attr("allowzero") and not dims.known_in(-1, others)
        )
    elif name == "Flatten":
        stays = call.attr("axis") not in (0, -len(old))
    else:
        stays = 0 not in call.axes(max(len(old), len(new)), np.ravel(call.get("axes") or [0]).tolist())
    if stays and old and new and dims.same(old[0], new[0]):
        yield BatchAxis([0], [0])


@batching_of("Reshape")
def batched_reshape(call: Batch) -> Results:
    """The shape comes from one row, since an empty batch would leave a -1 open."""
    op, rows = call.op, call.rows()
    (row,) = call.again(op.Expand(False, op.Slice(op.Shape(rows), [1], [FAR])), call.input(1))
    return reshape_exactly(rows, op.Concat([call.size], op.Shape(row), axis=0))


@batching_of("Squeeze", "Unsqueeze")
def batched_ones(call: Batch) -> Results:
    return call.again(call.rows(), axes=call.moved("axes")) if call.sizes("axes") else None


def _order(call: Call) -> list[int]:
    return list(call.attr("perm") or range(len(call.shape()))[::-1])


@gradient_of("Transpose")
def transpose_gradient(call: Backward, dy: Operand) -> Gradients:
    return call.op.Transpose(dy, perm=np.argsort(call.attr("perm")).tolist() if call.attr("perm") else None)


@batching_of("Transpose")
def batched_transpose(call: Batch) -> Results:
    return call.op.Transpose(call.rows(), perm=[0, *(axis + 1 for axis in _order(call))])


@batch_axes_of("Transpose")
def transposed_axes(call: Call) -> Iterator[BatchAxis]:
    return (BatchAxis([axis], [_order(call).index(axis)]) for axis in range(len(call.shape())))


declare(Trait.MOVES | Trait.RESHAPES | Trait.KEEPS_SCALE, "Identity")
numpy_kernels(Identity=np.asarray)
batching_of("Identity")(on_first_input)
batch_axes_of("Identity")(all_axes)


@infers("Identity")
def identity(call: Call) -> Fact:
    value = call.operand(0)
    return Fact(value.type if value else None, call.content())


@new_at(14, "Identity")
@new_at(16, "Identity")
def only_tensors(call: Call) -> Results:
    """It took no sequences at first, and no optionals. Only a graph's output needs it for more than a name."""
    is_container = isinstance(call.input().value.type, (SequenceType, OptionalType))
    return call.input() if is_container and call.outputs and not call.outputs[0].is_public() else None
