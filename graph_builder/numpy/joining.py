"""NumPy's functions that join, split and repeat tensors."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dsl.namespaces import op
from graph_builder.dsl.registry import implements
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError, UnsupportedError
from graph_builder.numpy.arguments import axis_of, integers, size_list
from graph_builder.numpy.arranging import expand_dims, moveaxis, with_rank
from graph_builder.numpy.promotion import lift, promoted
from graph_builder.ops.axes import normalize_axis


@implements("concatenate", "concat")
def concatenate(first: Var, arrays: Sequence[Any], axis: int | None = 0, *, dtype: Any = None) -> Any:
    parts = [lift(first, part, dtype) for part in arrays]
    parts = promoted(first, [part.ravel() for part in parts] if axis is None else parts)
    return op.Concat(*parts, axis=axis or 0)


@implements("stack")
def stack(first: Var, arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Any:
    return concatenate(first, [expand_dims(first, lift(first, part), axis) for part in arrays], axis, dtype=dtype)


@implements("vstack")
def vstack(first: Var, tup: Sequence[Any]) -> Any:
    return concatenate(first, [with_rank(lift(first, part), 2) for part in tup])


@implements("hstack")
def hstack(first: Var, tup: Sequence[Any]) -> Any:
    parts = [with_rank(lift(first, part), 1) for part in tup]
    return concatenate(first, parts, min(parts[0].ndim - 1, 1))


@implements("array_split")
def array_split(first: Var, ary: Var, indices_or_sections: Any, axis: int = 0) -> list[Var]:
    total = sizes(ary)[axis := axis_of(ary, axis)]
    if isinstance(indices_or_sections, (int, np.integer)):
        count = int(indices_or_sections)
        if count < 1:
            raise ShapeError(f"the number of sections must be positive, not {count}.")
        parts = [(total + count - 1 - index) // count for index in range(count)]
    elif isinstance(indices_or_sections, dims.Dim) or getattr(indices_or_sections, "shape", None) == ():
        raise UnsupportedError("the number of sections must be a Python int. To cut at a size, put it in a list.")
    else:
        cuts = [0, *size_list(first, indices_or_sections), total]
        if Var in map(type, cuts) or not all(dims.at_least(b, a) for a, b in pairwise(cuts)):
            return [ary[(*[slice(None)] * axis, slice(a, b))] for a, b in pairwise([None, *cuts[1:-1], None])]
        parts = [b - a for a, b in pairwise(cuts)]
    return list(op.Split(ary, split=parts, axis=axis)) if len(parts) > 1 else [ary]


@implements("split")
def split(first: Var, ary: Var, indices_or_sections: Any, axis: int = 0) -> list[Var]:
    if not isinstance(indices_or_sections, (int, np.integer)) or indices_or_sections < 2:
        return array_split(first, ary, indices_or_sections, axis)
    count = int(indices_or_sections)
    if ary.shape is None:
        return list(op.Split(ary, num_outputs=count, axis=axis))
    total = ary.shape[axis_of(ary, axis)]
    if dims.differ(total % count, 0):
        raise ShapeError(f"the size {total} at axis {axis} does not split into {count} equal parts.")
    return list(op.Split(ary, split=[total // count] * count, axis=axis))


@implements("unstack")
def unstack(first: Var, x: Var, *, axis: int = 0) -> tuple[Var, ...]:
    return tuple(moveaxis(first, x, axis, 0))


@implements("roll")
def roll(first: Var, a: Var, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return roll(first, a.ravel(), sum(size_list(first, shift)), 0).reshape(sizes(a))
    for steps, along in np.broadcast(np.array(size_list(first, shift), object), integers(axis)):
        before = [slice(None)] * normalize_axis(int(along), len(sizes(a)))
        cut = -steps % dims.maximum(a.shape[len(before)], 1)
        a = op.Concat(a[(*before, slice(cut, None))], a[(*before, slice(cut))], axis=len(before)).with_shape(a.shape)
    return a


@implements("tile")
def tile(first: Var, A: Any, reps: Any) -> Any:  # noqa: N803
    times = size_list(first, reps)
    x = with_rank(lift(first, A), len(times))
    wide = x.astype(np.float32) if x.dtype == np.float16 else x
    return op.Tile(wide, [1] * (x.ndim - len(times)) + times).astype(x.dtype) if times else x


def _repeated_indices(counts: Var) -> Any:
    """Each index as often as its count says. Where a run starts, the index steps up by the runs that end there."""
    ends = counts.cumsum()
    total = counts.sum(keepdims=True)
    if counts._emitter.opset < 16:  # ScatterElements cannot add yet, so each position is compared with each end
        return (op.Range(0, total[0], 1)[:, None] >= ends).sum(1)
    return op.ScatterElements(op.Expand(0, total + 1), ends, np.ones_like(ends), reduction="add").cumsum()[:-1]


@implements("repeat")
def repeat(first: Var, a: Any, repeats: Any, axis: int | None = None) -> Any:
    x = lift(first, a) if axis is not None else lift(first, a).ravel()
    axis = axis_of(x, axis or 0)
    before, size, after = sizes(x)[:axis], x.shape[axis], x.shape[axis + 1 :]
    if isinstance(repeats, Var) and repeats.shape not in ((), (1,)):
        return x.take(_repeated_indices(repeats.astype(np.int64)), axis)
    counts = size_list(first, repeats)
    if any(isinstance(count, int) and count < 0 for count in counts):
        raise ShapeError("repeats cannot be negative.")
    if len(counts) != 1:
        if dims.differ(size, len(counts)):
            raise ShapeError(f"repeats has {len(counts)} entries for an axis of size {size}.")
        return x.take(np.repeat(np.arange(len(counts)), counts), axis)
    spread = op.Expand(expand_dims(first, x, axis + 1), [counts[0], *[1] * len(after)])
    return spread.reshape(*before, size * spread.shape[axis + 1], *after)
