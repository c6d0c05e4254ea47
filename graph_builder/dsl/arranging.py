"""NumPy's functions that rearrange elements: reshaping, joining, splitting, repeating and padding."""

import math
import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dims import Dim
from graph_builder.dsl.namespaces import op
from graph_builder.dsl.promotion import common_dtype, lift, promoted, widened
from graph_builder.dsl.reducing import axes_of
from graph_builder.dsl.var import Var, implements, sizes
from graph_builder.emit.sizes import shortest_target
from graph_builder.errors import DTypeError, ShapeError, UnsupportedError
from graph_builder.infer.call import check_broadcasts_into, normalize_axes, normalize_axis

AnyVar = Any  # the result of `op.X`, which is a Var


def size_list(shape: Any) -> list[Any]:
    """A `shape=` argument as a list of ints, Dims and scalar Vars."""
    if isinstance(shape, Var) and shape.ndim == 1:
        shape = shape.value.content if shape.value.content and None not in shape.value.content else list(shape)
    items = (
        shape if isinstance(shape, (list, tuple, range)) or (isinstance(shape, np.ndarray) and shape.ndim) else [shape]
    )
    items = [
        (item.value.content or (None,))[0] if isinstance(item, Var) and _is_known_size(item) else item for item in items
    ]
    try:
        return [item if isinstance(item, (Dim, Var)) else operator.index(item) for item in items]
    except TypeError:
        raise DTypeError(f"sizes are ints, Dims or scalar Vars, not {shape!r:.60}. Take symbols from .shape.") from None


def _is_known_size(var: Var) -> bool:
    return var.shape == () and isinstance((var.value.content or (None,))[0], (int, Dim))


@implements("reshape")
def reshape(
    first: Var, a: Var, shape: Any = None, order: str = "C", *, newshape: Any = None, copy: Any = None
) -> AnyVar:
    if order != "C":
        raise UnsupportedError(f"numpy.reshape with order={order!r} is not supported on a Var.")
    shape = newshape if shape is None else shape
    if isinstance(shape, Var) and shape.ndim == 1 and shape.value.content is None:
        return op.Reshape(a, shape.astype(np.int64), allowzero=_allowzero(a))
    target = size_list(shape)
    if Var in map(type, target):
        return op.Reshape(a, target, allowzero=_allowzero(a))
    if a.shape is not None:
        if target.count(-1) == 1 and (rest := dims.divide_exactly(a.size, -math.prod(target))) is not None:
            target[target.index(-1)] = rest
        if -1 not in target and dims.differ(a.size, math.prod(target)):
            raise ShapeError(f"{a._label()} has {a.size} elements, and cannot take the shape {target}.")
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
def ravel(first: Var, a: Var) -> Var:
    return a.reshape(-1)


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
    return a.size if axis is None else sizes(a)[normalize_axis(axis, a.ndim)]


@implements("result_type")
def result_type(first: Var, *items: Any) -> Any:
    return common_dtype([np.empty((), item) if isinstance(item, (type, np.dtype)) else item for item in items])


@implements("transpose", "permute_dims")
def transpose(first: Var, a: Var, axes: Any = None) -> AnyVar:
    if axes is None:
        return a if a.ndim in (0, 1) else op.Transpose(a)
    perm = axes_of(a, axes)
    return a if perm == list(range(a.ndim or -1)) or a.ndim == 0 == len(perm) else op.Transpose(a, perm=perm)


@implements("swapaxes")
def swapaxes(first: Var, a: Var, axis1: int, axis2: int) -> Var:
    perm = list(range(len(sizes(a))))
    i, j = normalize_axis(axis1, a.ndim), normalize_axis(axis2, a.ndim)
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
def expand_dims(first: Var, a: Var, axis: Any) -> AnyVar:
    axes = size_list(axis)
    return op.Unsqueeze(a, axes=axes if a.shape is None else normalize_axes(axes, a.ndim + len(axes))) if axes else a


@implements("squeeze")
def squeeze(first: Var, a: Var, axis: Any = None) -> AnyVar:
    axes = None if axis is None else axes_of(a, axis)
    return a if axes == [] else op.Squeeze(a, axes=axes)


@implements("broadcast_to")
def broadcast_to(first: Var, array: Any, shape: Any) -> AnyVar:
    x, target = lift(first, array), size_list(shape)
    known = [None if isinstance(size, Var) else size for size in target]
    if x.shape is not None:
        check_broadcasts_into(x.shape, known, repr(x.name))
    if known == list(x.shape or [None]) or (x.shape == () and not target):
        return x
    result = op.Expand(x, target)
    return result if None in known or result.shape == tuple(known) else result.with_shape(known)


@implements("concatenate", "concat")
def concatenate(first: Var, arrays: Sequence[Any], axis: int | None = 0, *, dtype: Any = None) -> AnyVar:
    parts = [lift(first, part, dtype) for part in arrays]
    parts = promoted(first, [part.ravel() for part in parts] if axis is None else parts)
    return op.Concat(*parts, axis=axis or 0)


@implements("stack")
def stack(first: Var, arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> AnyVar:
    return concatenate(first, [expand_dims(first, lift(first, part), axis) for part in arrays], axis, dtype=dtype)


def _with_rank(x: Var, rank: int) -> Var:
    return x[(None,) * max(rank - len(sizes(x)), 0)]


@implements("vstack")
def vstack(first: Var, tup: Sequence[Any]) -> AnyVar:
    return concatenate(first, [_with_rank(lift(first, part), 2) for part in tup])


@implements("hstack")
def hstack(first: Var, tup: Sequence[Any]) -> AnyVar:
    parts = [_with_rank(lift(first, part), 1) for part in tup]
    return concatenate(first, parts, min(parts[0].ndim - 1, 1))


@implements("array_split")
def array_split(first: Var, ary: Var, indices_or_sections: Any, axis: int = 0) -> list[Var]:
    axis = normalize_axis(axis, len(sizes(ary)))
    total = ary.shape[axis]
    if isinstance(indices_or_sections, (int, np.integer)):
        count = int(indices_or_sections)
        if count < 1:
            raise ShapeError(f"the number of sections must be positive, not {count}.")
        parts = [(total + count - 1 - index) // count for index in range(count)]
    else:
        cuts = [0, *size_list(indices_or_sections), total]
        if Var in map(type, cuts) or not all(dims.at_least(b, a) for a, b in pairwise(cuts)):
            return [ary[(*[slice(None)] * axis, slice(a, b))] for a, b in pairwise([None, *cuts[1:-1], None])]
        parts = [b - a for a, b in pairwise(cuts)]
    return list(op.Split(ary, split=parts, axis=axis)) if len(parts) > 1 else [ary]


@implements("split")
def split(first: Var, ary: Var, indices_or_sections: Any, axis: int = 0) -> list[Var]:
    if not isinstance(indices_or_sections, (int, np.integer)) or indices_or_sections < 2:
        return array_split(first, ary, indices_or_sections, axis)
    count, total = int(indices_or_sections), sizes(ary)[normalize_axis(axis, ary.ndim)]
    if dims.differ(total % count, 0):
        raise ShapeError(f"the size {total} at axis {axis} does not split into {count} equal parts.")
    return list(op.Split(ary, split=[total // count] * count, axis=axis))


@implements("unstack")
def unstack(first: Var, x: Var, *, axis: int = 0) -> tuple[Var, ...]:
    return tuple(moveaxis(first, x, axis, 0))


@implements("flip")
def flip(first: Var, m: Var, axis: Any = None) -> Var:
    axes = axes_of(m, axis)
    return m[tuple(slice(None, None, -1 if index in axes else None) for index in range(len(sizes(m))))]


@implements("roll")
def roll(first: Var, a: Var, shift: Any, axis: Any = None) -> AnyVar:
    if axis is None:
        return roll(first, a.ravel(), sum(size_list(shift)), 0).reshape(sizes(a))
    for steps, along in np.broadcast(np.array(size_list(shift), object), size_list(axis)):
        before = [slice(None)] * normalize_axis(int(along), len(sizes(a)))
        cut = -steps % dims.maximum(a.shape[len(before)], 1)
        a = op.Concat(a[(*before, slice(cut, None))], a[(*before, slice(cut))], axis=len(before))
    return a


@implements("tile")
def tile(first: Var, A: Any, reps: Any) -> AnyVar:  # noqa: N803
    times = size_list(reps)
    x = _with_rank(lift(first, A), len(times))
    wide = x.astype(np.float32) if x.dtype == np.float16 else x
    return op.Tile(wide, [1] * (x.ndim - len(times)) + times).astype(x.dtype) if times else x


@implements("repeat")
def repeat(first: Var, a: Any, repeats: Any, axis: int | None = None) -> AnyVar:
    x = lift(first, a) if axis is not None else lift(first, a).ravel()
    axis = normalize_axis(axis or 0, len(sizes(x)))
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if isinstance(repeats, Var) and repeats.shape not in ((), (1,)):
        ends = repeats.cumsum()
        steps = op.Range(0, repeats.sum().astype(np.int64), 1)
        return x.take((steps[:, None] >= ends).sum(1), axis)
    counts = size_list(repeats)
    if any(isinstance(count, int) and count < 0 for count in counts):
        raise ShapeError("repeats cannot be negative.")
    if len(counts) != 1:
        if dims.differ(size, len(counts)):
            raise ShapeError(f"repeats has {len(counts)} entries for an axis of size {size}.")
        return x.take(np.repeat(np.arange(len(counts)), counts), axis)
    spread = op.Expand(expand_dims(first, x, axis + 1), [counts[0], *[1] * len(after)])
    return spread.reshape(*before, size * spread.shape[axis + 1], *after)


@implements("pad")
def pad(first: Var, array: Var, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> AnyVar:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise UnsupportedError(f"numpy.pad with mode={mode!r} is not supported on a Var.")
    widths = [size_list(pair) for pair in _pairs(pad_width, len(sizes(array)))]
    if any(isinstance(width, int) and width < 0 for pair in widths for width in pair):
        raise ShapeError("a width cannot be negative.")
    fills = _pairs(constant_values, array.ndim)
    flat = [width for side in zip(*widths, strict=True) for width in side]
    if not any(width != 0 for width in flat if not isinstance(width, Var)) and Var not in map(type, flat):
        return array
    if mode != "constant":
        for axis, (before, after) in enumerate(widths):
            if isinstance(before, Var) or isinstance(after, Var) or (before, after) != (0, 0):
                array = array.take(_padding_indices(array, array.shape[axis], before, after, mode), axis)
        return array
    x = widened("Pad", array)
    if all(fill is fills[0][0] for pair in fills for fill in pair):
        return op.Pad(x, flat, lift(first, fills[0][0], array.dtype).astype(x.dtype)).astype(array.dtype)
    for axis, side in np.ndindex(array.ndim, 2):
        only = [width if index == axis + side * array.ndim else 0 for index, width in enumerate(flat)]
        x = op.Pad(x, only, lift(first, fills[axis][side], array.dtype).astype(x.dtype))
    return x.astype(array.dtype)


def _pairs(given: Any, rank: int) -> list[list[Any]]:
    """One (before, after) for each axis, from any of the ways that NumPy lets them be given."""
    if isinstance(given, dict):
        by_axis = {normalize_axis(axis, rank): _pairs(pair, 1)[0] for axis, pair in given.items()}
        return [by_axis.get(axis, [0, 0]) for axis in range(rank)]
    given = given.tolist() if isinstance(given, np.ndarray) else given
    rows = given if isinstance(given, (list, tuple)) else [given]
    rows = rows if rows and isinstance(rows[0], (list, tuple)) else [rows]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ShapeError(f"{given!r:.60} is not a (before, after) pair for each of {rank} axes.")
    return [[row[0], row[-1]] for row in rows] * (rank if len(rows) == 1 else 1)


def _padding_indices(like: Var, size: Any, before: Any, after: Any, mode: str) -> Any:
    """Pad cannot reach further than the axis is long, and wraps only from opset 19 on, so elements are gathered."""
    if size == 0:
        raise ShapeError(f"an empty axis cannot be padded in the mode {mode!r}.")
    if all(isinstance(item, int) for item in (size, before, after)):
        return np.pad(np.arange(size), (before, after), mode)  # type: ignore[call-overload]
    at = op(like).Range(-before, size + after, 1)
    if mode == "edge":
        return at.clip(0, size - 1)
    period = dims.maximum({"wrap": size, "reflect": 2 * size - 2, "symmetric": 2 * size}[mode], 1)
    at = op.Mod(at, period)
    return at if mode == "wrap" else op.Min(at, period - at - int(mode == "symmetric"))


def _triangle(m: Var, k: Any, upper: bool) -> AnyVar:
    x = op.Expand(m, [m.shape[0]] * 2) if m.ndim == 1 else m
    if x._emitter.opset >= 14:
        return op.Trilu(widened("Trilu", x), k, upper=int(upper)).astype(x.dtype)
    rows, columns = (op(x).Range(0, size, 1) for size in sizes(x)[-2:])
    offset = columns - rows[:, None]
    return np.where(offset >= k if upper else offset <= k, x, np.zeros((), x.dtype))  # type: ignore[call-overload]


@implements("tril")
def tril(first: Var, m: Var, k: Any = 0) -> AnyVar:
    return _triangle(m, k, upper=False)


@implements("triu")
def triu(first: Var, m: Var, k: Any = 0) -> AnyVar:
    return _triangle(m, k, upper=True)
