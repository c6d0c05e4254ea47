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
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Axes, Counts, Operand, op
from graph_builder.ops.axes import broadcast_shapes, check_broadcasts_into, normalize_axes
from graph_builder.types import Array, Shape

_INTS, _SIZES = frozenset([int]), frozenset([int, dims.Dim])
END = 2**63 - 1  # as the bound of a slice


@implements("reshape")
def reshape(
    like: Var,
    a: Operand,
    shape: Counts | None = None,
    order: str | None = "C",
    *,
    newshape: Counts | None = None,
    copy: bool | None = None,
) -> Var:
    return _reshape(a if a is like else as_var(like, a), newshape if shape is None else shape, order)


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
    """The new shape, with -1 resolved where possible, and Reshape's operand for it, if that can be a constant."""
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
    # A constant with a -1 for a symbolic size accepts any element count, so the counts must be proved equal.
    is_sure = old is None or dims.known_in(-1, target) or dims.same(count, math.prod(target))
    constant = shortest_target(old, target) if is_sure else None
    return tuple(target), None if constant is None else np.array(constant, np.int64)


def _allowzero(a: Var) -> int | None:
    return 1 if emitter_of(a).opset >= 13 else None


@implements("ravel")
def ravel(like: Var, a: Operand, order: str = "C") -> Var:
    return reshape(like, a, -1, order)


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
def broadcast_sizes(like: Var, *args: object) -> tuple[Any, ...]:
    return tuple(broadcast_shapes(*(size_list(like, shape) for shape in args)))


@implements("transpose", "permute_dims")
def transpose(like: Var, a: Operand, axes: Axes = None) -> Var:
    return _transpose(a if a is like else as_var(like, a), axes)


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
def moveaxis(like: Var, a: Operand, source: Axes, destination: Axes) -> Var:
    a = as_var(like, a)
    moved, positions = axes_of(a, source), axes_of(a, destination)
    if len(moved) != len(positions):
        raise ShapeError("source and destination must name as many axes.")
    perm = [axis for axis in range(len(sizes(a))) if axis not in moved]
    for position, axis in sorted(zip(positions, moved, strict=True)):
        perm.insert(position, axis)
    return transpose(like, a, perm)


@implements("expand_dims")
def expand_dims(like: Var, a: Operand, axis: Axes) -> Var:
    a, axes = as_var(like, a), integers(axis)
    return op.Unsqueeze(a, axes=axes if a.shape is None else normalize_axes(axes, a.ndim + len(axes))) if axes else a


@on_arrays("squeeze")
def squeeze(a: Var, axis: Axes = None) -> Var:
    axes = None if axis is None else axes_of(a, axis)
    return a if axes == [] else op.Squeeze(a, axes=axes)


@implements("broadcast_to")
def broadcast_to(like: Var, array: Operand, shape: Counts, subok: bool = False) -> Var:
    x, target = as_var(like, array), size_list(like, shape)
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
def broadcast_arrays(like: Var, *args: object, subok: bool = False) -> tuple[Var, ...]:
    arrays = [as_var(like, arg) for arg in args]
    shape = broadcast_shapes(*map(sizes, arrays))
    return tuple(x if dims.same(x.shape, tuple(shape)) else expanded(x, shape) for x in arrays)


def expanded(x: Var, shape: Sequence[Any]) -> Var:
    """An Expand, or a constant if the shape is static and empty: onnxruntime drops an Expand from 1 to a constant 0."""
    if (
        x.dtype is not None
        and all(isinstance(size, int) for size in (*shape, *(x.shape or ())))
        and dims.known_in(0, shape)
    ):
        return as_var(x, np.empty(np.broadcast_shapes(x.shape or (), tuple(shape)), x.dtype))
    return op.Expand(x, shape)


def with_rank(x: Var, rank: int) -> Var:
    """`x` with leading axes of size 1 added, up to `rank`."""
    return x[(None,) * max(rank - len(sizes(x)), 0)]


@on_arrays("rollaxis")
def rollaxis(a: Var, axis: int, start: int = 0) -> Var:
    axis, start = axis_of(a, axis), a.ndim if start == len(sizes(a)) else axis_of(a, start)
    return moveaxis(a, a, axis, start - (axis < start))


def _each_with_rank(rank: int, arys: Sequence[Var]) -> Var | tuple[Var, ...]:
    """New axes are prepended up to rank 2, and a third is appended, as in `np.atleast_3d`."""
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
