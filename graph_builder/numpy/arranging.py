"""NumPy's functions that see the same elements in another shape or order."""

import math
from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dsl.namespaces import op
from graph_builder.dsl.registry import implements
from graph_builder.dsl.var import Var, sizes
from graph_builder.emit.sizes import shortest_target
from graph_builder.errors import ShapeError, UnsupportedError
from graph_builder.numpy.arguments import axes_of, axis_of, integers, size_list
from graph_builder.numpy.promotion import common_dtype, lift
from graph_builder.ops.axes import broadcast_shapes, check_broadcasts_into, normalize_axes

END = 2**63 - 1  # as the bound of a slice


@implements("reshape")
def reshape(first: Var, a: Var, shape: Any = None, order: str = "C", *, newshape: Any = None, copy: Any = None) -> Any:
    if order != "C":
        raise UnsupportedError(f"numpy.reshape with order={order!r} is not supported on a Var.")
    shape = newshape if shape is None else shape
    if isinstance(shape, Var) and shape.ndim == 1 and shape.value.content is None:
        return op.Reshape(a, shape.astype(np.int64), allowzero=_allowzero(a))
    target = size_list(first, shape)
    if Var in map(type, target):
        return op.Reshape(a, target, allowzero=_allowzero(a))
    if any(dims.at_least(-2, size) for size in target):
        raise ShapeError(f"a size cannot be negative, but for one -1: {target}.")
    if a.shape is not None:
        if target.count(-1) == 1 and (rest := dims.divide_exactly(a.size, -math.prod(target))) is not None:
            target[target.index(-1)] = rest
        if -1 not in target and dims.differ(a.size, math.prod(target)):
            raise ShapeError(f"{a.size} elements cannot take the shape {target}.")
        if tuple(target) == a.shape:
            return a
    if -1 in target and 0 in target:
        raise ShapeError(f"the -1 in {target} could be any size, since another size is 0.")
    plain = shortest_target(a.shape, target)
    if plain is not None:
        return op.Reshape(a, np.array(plain, np.int64))
    result = op.Reshape(
        a, target, allowzero=_allowzero(a) if 0 not in target and (-1 in target or a._emitter.opset < 13) else 1
    )
    return result.with_shape([None if size == -1 else size for size in target]) if a._emitter.opset < 13 else result


def _allowzero(a: Var) -> int | None:
    return 1 if a._emitter.opset >= 14 else None


@implements("ravel")
def ravel(first: Var, a: Var, order: str = "C") -> Var:
    return a.reshape(-1, order=order)


@implements("copy", "asarray", "array", "asanyarray", "ascontiguousarray", "astype")
def as_array(first: Var, a: Any, dtype: Any = None, *, copy: Any = None) -> Var:
    return lift(first, a, dtype)


@implements("shape")
def shape_of(first: Var, a: Var) -> Any:
    return sizes(a)


@implements("ndim")
def rank_of(first: Var, a: Var) -> int:
    return len(sizes(a))


@implements("size")
def size_of(first: Var, a: Var, axis: int | None = None) -> Any:
    return a.size if axis is None else sizes(a)[axis_of(a, axis)]


@implements("result_type")
def result_type(first: Var, *items: Any) -> Any:
    return common_dtype([np.empty((), item) if isinstance(item, (type, np.dtype)) else item for item in items])


@implements("transpose", "permute_dims")
def transpose(first: Var, a: Var, axes: Any = None) -> Any:
    if axes is None:
        return a if a.ndim in (0, 1) else op.Transpose(a)
    perm = axes_of(a, axes)
    return a if perm == list(range(a.ndim or -1)) or a.ndim == 0 == len(perm) else op.Transpose(a, perm=perm)


@implements("swapaxes")
def swapaxes(first: Var, a: Var, axis1: int, axis2: int) -> Var:
    perm = list(range(len(sizes(a))))
    i, j = axis_of(a, axis1), axis_of(a, axis2)
    perm[i], perm[j] = j, i
    return a.transpose(perm)


@implements("matrix_transpose")
def matrix_transpose(first: Var, x: Var) -> Var:
    return x.mT


@implements("moveaxis")
def moveaxis(first: Var, a: Var, source: Any, destination: Any) -> Var:
    moved, places = axes_of(a, source), axes_of(a, destination)
    if len(moved) != len(places):
        raise ShapeError("source and destination must name as many axes.")
    perm = [axis for axis in range(len(sizes(a))) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        perm.insert(place, axis)
    return a.transpose(perm)


@implements("expand_dims")
def expand_dims(first: Var, a: Var, axis: Any) -> Any:
    axes = integers(axis)
    return op.Unsqueeze(a, axes=axes if a.shape is None else normalize_axes(axes, a.ndim + len(axes))) if axes else a


@implements("squeeze")
def squeeze(first: Var, a: Var, axis: Any = None) -> Any:
    axes = None if axis is None else axes_of(a, axis)
    return a if axes == [] else op.Squeeze(a, axes=axes)


@implements("broadcast_to")
def broadcast_to(first: Var, array: Any, shape: Any) -> Any:
    x, target = lift(first, array), size_list(first, shape)
    known = [None if isinstance(size, Var) else size for size in target]
    if any(size is not None and dims.at_least(-1, size) for size in known):
        raise ShapeError(f"a size cannot be negative: {target}.")
    if x.shape is not None:
        check_broadcasts_into(x.shape, known, repr(x.name))
    if x.shape == tuple(known):
        return x
    result = op.Expand(x, target)
    return result if None in known or result.shape == tuple(known) else result.with_shape(known)


@implements("broadcast_arrays")
def broadcast_arrays(first: Var, *args: Any) -> tuple[Var, ...]:
    arrays = [lift(first, arg) for arg in args]
    shape = broadcast_shapes(*map(sizes, arrays))
    return tuple(x if x.shape == tuple(shape) else op.Expand(x, shape) for x in arrays)


def with_rank(x: Var, rank: int) -> Var:
    """With axes of size 1 in front, until there are `rank`."""
    return x[(None,) * max(rank - len(sizes(x)), 0)]


@implements("flip")
def flip(first: Var, m: Var, axis: Any = None) -> Any:
    axes = axes_of(m, axis)
    return op.Slice(m, [-1] * len(axes), [-END] * len(axes), axes, [-1] * len(axes)) if axes else m
