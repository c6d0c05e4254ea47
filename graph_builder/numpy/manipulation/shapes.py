"""Changing an array's shape, the order of its axes or their number."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np

from graph_builder import dims
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, emitter_of, readable, sizes
from graph_builder.emit.sizes import shortest_target
from graph_builder.errors import ShapeError, UnsupportedError
from graph_builder.numpy.common.arguments import axes_of, axis_of, integers, size_list
from graph_builder.numpy.common.assertions import require_broadcasts_to
from graph_builder.numpy.common.promotion import lift
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Axes, Counts, Operand, op
from graph_builder.ops.axes import broadcast_shapes, check_broadcasts_into, normalize_axes
from graph_builder.types import Array, Shape

_INTS, _SIZES = frozenset([int]), frozenset([int, dims.Dim])
END = 2**63 - 1  # as the bound of a slice


@implements("reshape")
def reshape(
    first: Var,
    a: Operand,
    shape: Counts | None = None,
    order: str | None = "C",
    *,
    newshape: Counts | None = None,
    copy: bool | None = None,
) -> Var:
    return _reshape(a if a is first else lift(first, a), newshape if shape is None else shape, order)


def _reshape(a: Var, shape: Any, order: str | None) -> Var:
    if order in ("F", "f"):
        return _reshape(a.T, size_list(a, shape)[::-1], "C").T
    if order not in ("C", "c", None):
        raise UnsupportedError(f"a Var has no memory layout, which order={order!r} asks about. Use 'C' or 'F'.")
    if isinstance(shape, Var) and shape.ndim == 1 and shape.value.content is None:
        return op.Reshape(a, shape.astype(np.int64), allowzero=_allowzero(a))
    is_plain = isinstance(shape, tuple) and _SIZES.issuperset(map(type, shape))
    given = shape if is_plain else tuple(size_list(a, shape))
    if not is_plain and Var in map(type, given):
        return op.Reshape(a, given, allowzero=_allowzero(a))
    old, emitter = a.shape, emitter_of(a)
    target, constant = _target(old, given)
    if dims.same(target, old):
        return a
    if constant is not None:
        return Var(emitter, emitter.call("", "Reshape", (readable(emitter, a), constant), {})[0])
    allowzero = (
        _allowzero(a) if not dims.known_in(0, target) and (dims.known_in(-1, target) or emitter.opset < 13) else 1
    )
    result = op.Reshape(a, list(target), allowzero=allowzero)
    return (
        result.with_shape([None if dims.same(size, -1) else size for size in target]) if emitter.opset < 13 else result
    )


@lru_cache(maxsize=4096)
def _target(old: Shape | None, given: tuple[dims.Size, ...]) -> tuple[tuple[dims.Size, ...], Array | None]:
    """The new shape, with its -1 worked out where it can be, and the constant that gives it, if there is one."""
    target = list(given)
    if any(dims.at_least(-2, size) for size in target):
        raise ShapeError(f"a size cannot be negative, but for one -1: {target}.")
    if old is not None:
        count = math.prod(cast(Sequence[dims.Size], old))
        free = [axis for axis, size in enumerate(target) if dims.same(size, -1)]
        if len(free) == 1 and (rest := dims.divide_exactly(count, -math.prod(target))) is not None:
            target[free[0]] = rest
        if not dims.known_in(-1, target) and dims.differ(count, math.prod(target)):
            raise ShapeError(f"{count} elements cannot take the shape {target}.")
    if dims.known_in(-1, target) and dims.known_in(0, target):
        raise ShapeError(f"the -1 in {target} could be any size, since another size is 0.")
    # A constant that leaves a size to the runtime would accept any number of elements.
    is_sure = old is None or dims.known_in(-1, target) or dims.same(count, math.prod(target))
    constant = shortest_target(old, target) if is_sure else None
    return tuple(target), None if constant is None else np.array(constant, np.int64)


def _allowzero(a: Var) -> int | None:
    return 1 if emitter_of(a).opset >= 13 else None


@implements("ravel")
def ravel(first: Var, a: Operand, order: str = "C") -> Var:
    return reshape(first, a, -1, order)


@on_arrays("shape")
def shape_of(a: Var) -> tuple[dims.Size, ...]:
    return sizes(a)


@on_arrays("ndim")
def rank_of(a: Var) -> int:
    return len(sizes(a))


@on_arrays("size")
def size_of(a: Var, axis: Axes = None) -> dims.Size:
    return math.prod(sizes(a)[index] for index in axes_of(a, axis))


@implements("broadcast_shapes")
def broadcast_sizes(first: Var, *args: object) -> tuple[Any, ...]:
    return tuple(broadcast_shapes(*(size_list(first, shape) for shape in args)))


@implements("transpose", "permute_dims")
def transpose(first: Var, a: Operand, axes: Axes = None) -> Var:
    return _transpose(a if a is first else lift(first, a), axes)


def _transpose(a: Var, axes: Any) -> Var:
    if axes is None:
        return a if a.ndim in (0, 1) else op.Transpose(a)
    rank, emitter = a.ndim, emitter_of(a)
    in_order = list(range(rank or 0))
    is_plain = type(axes) is tuple and _INTS.issuperset(map(type, axes)) and sorted(axes) == in_order
    perm = list(axes) if is_plain else axes_of(a, axes)
    if rank is not None and perm == in_order:
        return a
    return Var(emitter, emitter.call("", "Transpose", (readable(emitter, a),), {"perm": perm})[0])


@on_arrays("swapaxes")
def swapaxes(a: Var, axis1: int, axis2: int) -> Var:
    perm = list(range(len(sizes(a))))
    i, j = axis_of(a, axis1), axis_of(a, axis2)
    perm[i], perm[j] = j, i
    return a.transpose(perm)


@on_arrays("matrix_transpose")
def matrix_transpose(x: Var) -> Var:
    return x.mT


@implements("moveaxis")
def moveaxis(first: Var, a: Operand, source: Axes, destination: Axes) -> Var:
    a = lift(first, a)
    moved, places = axes_of(a, source), axes_of(a, destination)
    if len(moved) != len(places):
        raise ShapeError("source and destination must name as many axes.")
    perm = [axis for axis in range(len(sizes(a))) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        perm.insert(place, axis)
    return transpose(first, a, perm)


@implements("expand_dims")
def expand_dims(first: Var, a: Operand, axis: Axes) -> Var:
    a, axes = lift(first, a), integers(axis)
    return op.Unsqueeze(a, axes=axes if a.shape is None else normalize_axes(axes, a.ndim + len(axes))) if axes else a


@on_arrays("squeeze")
def squeeze(a: Var, axis: Axes = None) -> Var:
    axes = None if axis is None else axes_of(a, axis)
    return a if axes == [] else op.Squeeze(a, axes=axes)


@implements("broadcast_to")
def broadcast_to(first: Var, array: Operand, shape: Counts, subok: bool = False) -> Var:
    x, target = lift(first, array), size_list(first, shape)
    known = [None if isinstance(size, Var) else size for size in target]
    if any(size is not None and dims.at_least(-1, size) for size in known):
        raise ShapeError(f"a size cannot be negative: {target}.")
    if x.shape is not None:
        check_broadcasts_into(x.shape, known, repr(x.name))
    if dims.same(x.shape, tuple(known)):
        return x
    result = expanded(x if x.shape is None else require_broadcasts_to(x, target, "the shapes must broadcast"), target)
    return result if None in known or dims.same(result.shape, tuple(known)) else result.with_shape(known)


@implements("broadcast_arrays")
def broadcast_arrays(first: Var, *args: object, subok: bool = False) -> tuple[Var, ...]:
    arrays = [lift(first, arg) for arg in args]
    shape = broadcast_shapes(*map(sizes, arrays))
    return tuple(x if dims.same(x.shape, tuple(shape)) else expanded(x, shape) for x in arrays)


def expanded(x: Var, shape: Sequence[Any]) -> Var:
    """Expand, but for a fixed shape without elements: onnxruntime removes an Expand from 1 to a constant 0."""
    if (
        x.dtype is not None
        and all(isinstance(size, int) for size in (*shape, *(x.shape or ())))
        and dims.known_in(0, shape)
    ):
        return lift(x, np.empty(np.broadcast_shapes(x.shape or (), tuple(shape)), x.dtype))
    return op.Expand(x, shape)


def with_rank(x: Var, rank: int) -> Var:
    """With axes of size 1 in front, until there are `rank`."""
    return x[(None,) * max(rank - len(sizes(x)), 0)]


@on_arrays("rollaxis")
def rollaxis(a: Var, axis: int, start: int = 0) -> Var:
    axis, start = axis_of(a, axis), a.ndim if start == len(sizes(a)) else axis_of(a, start)
    return moveaxis(a, a, axis, start - (axis < start))


def _each_with_rank(rank: int, arys: Sequence[Var]) -> Var | tuple[Var, ...]:
    """A third axis goes at the end, and the first two in front."""
    results = [with_rank(x, min(rank, 2)) for x in arys]
    results = [x[..., None] if x.ndim < rank else x for x in results]
    return results[0] if len(results) == 1 else tuple(results)


@on_arrays("atleast_1d")
def atleast_1d(*arys: Var) -> Var | tuple[Var, ...]:
    return _each_with_rank(1, arys)


@on_arrays("atleast_2d")
def atleast_2d(*arys: Var) -> Var | tuple[Var, ...]:
    return _each_with_rank(2, arys)


@on_arrays("atleast_3d")
def atleast_3d(*arys: Var) -> Var | tuple[Var, ...]:
    return _each_with_rank(3, arys)
