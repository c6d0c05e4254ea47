"""Ops that make, read or rearrange shapes."""

import math
from itertools import accumulate
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder import dims
from graph_builder.dims import Size, at_least, differ
from graph_builder.errors import DTypeError, OutOfRangeError, ShapeError, SignatureError
from graph_builder.ir.constants import constant_attribute
from graph_builder.ops.axes import Sizes, broadcast_shapes, same_size
from graph_builder.ops.call import EXACT_TYPES, MAX_CONTENT, Call, Content, Fact, UnknownError, content_of
from graph_builder.ops.registry import Trait, computes, costs, declare, infers
from graph_builder.tensors import SparseTensor
from graph_builder.types import Array, elem_name

_RESHAPING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
declare(Trait.RESHAPES, *_RESHAPING)
declare(Trait.MOVES, *_RESHAPING, "Transpose", "Expand", "Concat", "Split", "Tile", "ConstantOfShape")
declare(Trait.MEASURES | Trait.BLIND_TO_SIGN, "Shape", "Size")
declare(Trait.ALONG_AXIS, "Concat", "Split")
declare(Trait.KEEPS_DIGITS, "Pad", "DepthToSpace", "SpaceToDepth")
declare(Trait.STEP, "Range")


def _output_sizes(call: Call, index: int = 0) -> list[int]:
    return [int(size) for size in call.output_shape(index)]


def _is_small(shape: Any) -> bool:
    return all(isinstance(size, int) for size in shape) and math.prod(shape) <= MAX_CONTENT


def _target(call: Call, name: str, least: int = 0) -> Content:
    """A list of sizes that an input gives."""
    value = call.operand(name)
    if value is not None and len(value.shape or (0,)) != 1:
        call.ranked(name, 1)
    sizes = call.sizes(name)
    if sizes is None:
        raise UnknownError
    if any(size is not None and at_least(least - 1, size) for size in sizes):
        raise ShapeError(f"{name} cannot be {list(sizes)}: a size is negative.")
    return sizes


@infers("Constant")
def constant(call: Call) -> Fact:
    tensor = constant_attribute(call.attrs)
    if tensor is None:
        raise SignatureError("it takes exactly one attribute, such as value=.")
    return Fact(tensor.type, None if isinstance(tensor, SparseTensor) else content_of(tensor))


@infers("ConstantOfShape")
def constant_of_shape(call: Call) -> Fact:
    fill = call.attrs.get("value")
    elem_type = fill.elem_type if fill else TensorProto.FLOAT
    if fill and fill.size != 1:
        raise ShapeError(f"value must have one element, not {fill.size}.")
    if elem_type not in call.schema.output(0).elem_types:
        raise DTypeError(f"it cannot make {elem_name(elem_type)} at this opset.")
    shape = _target(call, "input")
    one = content_of(fill) if fill and elem_type in EXACT_TYPES and _is_small(shape) else None
    return call.result(shape, one and one * math.prod(shape), elem_type=elem_type)


@computes("ConstantOfShape")
def constant_of_shape_kernel(call: Call, shape: Array) -> Array:
    return np.broadcast_to(call.attrs["value"].numpy().reshape(()) if call.attrs else 0, _output_sizes(call))


@computes("EyeLike")
def eye_kernel(call: Call, x: Array) -> Array:
    return np.eye(x.shape[0], x.shape[1], call.attr("k"))


@costs("Constant", "Shape", "Size")
def no_arithmetic(call: Call) -> Size:
    return 0


@infers("Shape")
def shape_of(call: Call) -> Fact:
    sizes = call.shape()[call.attr("start") : call.attr("end")]
    return call.result([len(sizes)], sizes)


@infers("Size")
def size_of(call: Call) -> Fact:
    return call.result([], (math.prod(call.shape()),))


@infers("Range")
def range_of(call: Call) -> Fact:
    if any(differ(math.prod(shape), 1) for shape in call.shapes()):
        raise ShapeError("start, limit and delta must be scalars.")
    start, limit, delta = ((call.content(index) or (None,))[0] for index in range(3))
    if delta == 0:
        raise ShapeError("delta cannot be 0.")
    if start is None or limit is None or delta is None:
        return call.result([None])
    if isinstance(delta, float):
        steps = (limit - start) / delta
        # Runtimes differ in the precision that they divide in, which matters next to a whole number.
        clear = math.isfinite(steps) and (
            all(map(float.is_integer, (start, limit, delta))) or abs(steps - round(steps)) > 1e-3
        )
        return call.result([max(math.ceil(steps), 0) if clear and abs(steps) < 2**14 else None])
    if at_least(delta, 0):
        length = dims.maximum((limit - start + delta - 1) // delta, 0)
    elif at_least(0, delta):
        length = dims.maximum((start - limit - delta - 1) // -delta, 0)
    else:
        return call.result([None])
    listed = isinstance(length, int) and length <= MAX_CONTENT
    return call.result([length], tuple(start + delta * step for step in range(length)) if listed else None)


@computes("Range")
def range_kernel(call: Call, start: Array, limit: Array, delta: Array) -> Array | None:
    first, step = start.item(), delta.item()
    # With fractions, it matters whether a runtime multiplies or adds up.
    is_exact = first * 8 % 1 == step * 8 % 1 == 0 and abs(first) < 2**19
    return first + step * np.arange(_output_sizes(call)[0]) if is_exact else None


@computes(*_RESHAPING)
def reshape_kernel(call: Call, x: Array, *rest: Array) -> Array:
    return x.reshape(_output_sizes(call))


@infers("Reshape", since=5)
def reshape(call: Call) -> Fact:
    target = list(_target(call, "shape", least=-1))
    if target.count(-1) > 1:
        raise ShapeError(f"the shape {target} has more than one -1.")
    source = call.operand(0)
    old = call.shape() if source and source.shape is not None else None
    allowzero = call.attr("allowzero")
    sizes = [_reshaped_size(size, axis, target, old, allowzero) for axis, size in enumerate(target)]
    if old is None:
        return call.result(sizes)
    total, unknown = math.prod(old), [axis for axis, size in enumerate(sizes) if size is None]
    rest = math.prod(size for size in sizes if size is not None)
    if not unknown and differ(total, rest):
        raise ShapeError(f"{total} elements cannot take the shape {target}, which has {rest}.")
    if len(unknown) == 1 and target[unknown[0]] == -1 and rest != 0:
        if isinstance(rest, int) and isinstance(total, int) and total % rest:
            raise ShapeError(f"{total} elements cannot take the shape {target}: they do not divide by {rest}.")
        sizes[unknown[0]] = total // rest
    elif len(unknown) == 1 and (size := target[unknown[0]]) is not None and differ(size, 0) and size * rest == total:
        sizes[unknown[0]] = size  # it looks as if it could be -1, but the input's sizes say what it is
    elif len(unknown) == 1 and at_least(rest, 1):
        sizes[unknown[0]] = dims.divide_exactly(total, rest)
    return call.result(sizes, call.content())


def _reshaped_size(size: Size | None, axis: int, target: list[Any], old: Sizes | None, allowzero: int) -> Size | None:
    if size is None or not at_least(size, 0):
        return None
    if allowzero or at_least(size, 1):
        return size
    if old is None:
        return None
    if axis >= len(old):
        if size == 0:
            raise OutOfRangeError(f"the 0 in {target} copies axis {axis}, which the input does not have.")
        return size
    copied = old[axis]
    if size == 0 or size == copied:
        return copied
    # Where the size turns out to be 0, the axis is copied. Often that gives 0 too, or a call that cannot run.
    if at_least(dims.when_nonempty(size), 1) and all(
        at_least(dims.substitute(size, case), 1) or dims.substitute(copied, case) == 0 or _cannot_run(target, old, case)
        for case in ({name: 0} for name in dims.symbols_of([size]))
    ):
        return size
    return dims.maximum(size, copied - copied * size)


def _cannot_run(target: list[Any], old: Sizes, case: dict[str, int]) -> bool:
    if None in target or -1 in target:
        return False
    before = [dims.substitute(size, case) for size in old]
    after = [dims.substitute(size, case) for size in target]
    if any(size == 0 for size in after[len(old) :]):
        return True
    after = [before[axis] if size == 0 else size for axis, size in enumerate(after)]
    return bool(math.prod(before) == 0) and all(at_least(size, 1) for size in after)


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
            given is not None and 1 in shape
        )
        return call.result(None if unclear else [size for size in shape if size != 1], call.content())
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


@infers("Expand")
def expand(call: Call) -> Fact:
    shape, array = broadcast_shapes(call.shape(), _target(call, "shape")), call.array(0)
    return call.result(shape, np.broadcast_to(array, shape) if array is not None and _is_small(shape) else None)  # type: ignore[arg-type]


@computes("Expand")
def expand_kernel(call: Call, x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, _output_sizes(call))


@infers("Tile", since=6)
def tile(call: Call) -> Fact:
    shape, repeats = call.shape(), _target(call, "repeats")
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
        dims.plainest(sum(column)) if i == axis else same_size(column, f"the sizes at axis {i}")
        for i, column in enumerate(zip(*shapes, strict=True))
    ]
    if len(shapes) < len(call.inputs):
        return call.result([*sizes[:axis], None, *sizes[axis + 1 :]])
    if not _is_small(sizes) or call.elem_types[0] not in EXACT_TYPES or not all(map(_is_small, shapes)):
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
    if None not in parts and (differ(sum(parts), total) or any(at_least(-1, part) for part in parts)):
        raise ShapeError(f"the size {total} at axis {axis} does not split into {list(parts)}.")
    pieces: list[Any] = [None] * call.count
    if array is not None and _is_small(parts):
        pieces = np.split(array, list(accumulate(map(int, parts[:-1]))), axis)
    return [
        call.result((*shape[:axis], part, *shape[axis + 1 :]), piece) for part, piece in zip(parts, pieces, strict=True)
    ]


@computes("Split")
def split_kernel(call: Call, x: Array, *rest: Array) -> list[Array]:
    axis = call.attr("axis")
    return np.split(x, list(accumulate(_output_sizes(call, index)[axis] for index in range(call.count - 1))), axis)


@infers("Pad", since=2)
def pad(call: Call) -> Fact:
    shape: list[Any] = list(call.shape())
    pads, given = call.sizes("pads") or (), call.sizes("axes")
    call.check_scalar("constant_value")
    if given and not all(isinstance(axis, int) for axis in given):
        return call.result([None] * len(shape))
    axes = range(len(shape)) if given is None else call.axes(len(shape), given)
    if len(pads) != 2 * len(axes):
        raise ShapeError(f"pads has {len(pads)} entries, and {len(axes)} axes need {2 * len(axes)}.")
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        shape[axis] = None if before is None or after is None else shape[axis] + before + after
        if shape[axis] is not None and at_least(-1, shape[axis]):
            raise ShapeError(f"the pads {list(pads)} remove more than axis {axis} has.")
    return call.result(shape)


@computes("Pad")
def pad_kernel(call: Call, x: Array, *rest: Array) -> Array | None:
    pads, widths = call.get("pads"), [(0, 0)] * x.ndim
    axes = call.get("axes", range(x.ndim))
    if call.attr("mode") != "constant" or min(pads) < 0:
        return None
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        widths[axis] = (before, after)
    return np.pad(x, widths, constant_values=np.ravel(call.get("constant_value", call.attr("value", 0)))[0])


@infers("DepthToSpace", "SpaceToDepth")
def move_blocks(call: Call) -> Fact:
    (batch, channels, height, width), block = call.ranked(0, 4), call.attr("blocksize")
    divided = [(channels, block * block)] if call.schema.name == "DepthToSpace" else [(height, block), (width, block)]
    if block < 1 or any(differ(size % by, 0) for size, by in divided):
        raise ShapeError(f"the shape does not divide into blocks of {block}.")
    if call.schema.name == "DepthToSpace":
        return call.result([batch, channels // (block * block), height * block, width * block])
    return call.result([batch, channels * block * block, height // block, width // block])


@infers("CenterCropPad")
def center_crop_pad(call: Call) -> Fact:
    shape, sizes = list(call.shape()), _target(call, "shape")
    axes = call.axes(len(shape), call.attr("axes") or range(len(shape)))
    same_size([len(axes), len(sizes)], "the number of axes and of sizes")
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = size
    return call.result(shape)
