"""Joining and splitting arrays."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError, UnsupportedError, warn
from graph_builder.numpy.common.arguments import along, axis_of, size_list
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.promotion import as_var, common_dtype
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import AnyDType, Casting, Counts, Operand, op, xp
from graph_builder.numpy.manipulation.shapes import expand_dims, moveaxis, with_rank
from graph_builder.ops.axes import normalize_axis


@implements("concatenate", "concat")
def concatenate(
    like: Var,
    arrays: Iterable[Operand],
    axis: int | None = 0,
    *,
    dtype: AnyDType = None,
    casting: Casting = "same_kind",
) -> Var:
    parts = [as_var(like, part) for part in arrays]
    if not parts:
        raise ShapeError("there must be something to join.")
    target = np.dtype(dtype or common_dtype(parts))
    if (dtype or casting != "same_kind") and not all(np.can_cast(part.dtype, target, casting) for part in parts):
        warn(f"NumPy would refuse to join these as {target} with casting={casting!r}. Say casting='unsafe'.")
    parts = [as_var(like, part.ravel() if axis is None else part, target) for part in parts]
    return op.Concat(*_with_equal_sizes(parts, axis or 0), axis=axis or 0)


def _with_equal_sizes(parts: list[Var], axis: int) -> list[Var]:
    """The parts, guarded by checks of their other sizes: onnxruntime's Concat does not check an empty operand."""
    shape = parts[0].shape
    if not shape or any(part.ndim != len(shape) for part in parts) or all(dims.at_least(x.size, 1) for x in parts):
        return parts
    others = [index for index in range(len(shape)) if index != normalize_axis(axis, len(shape))]
    wanted, reason = [shape[index] for index in others], "concatenate needs equal sizes"
    return [require_equal(part, [part.shape[index] for index in others], wanted, reason) for part in parts]


@implements("stack")
def stack(
    like: Var, arrays: Iterable[Operand], axis: int = 0, *, dtype: AnyDType = None, casting: Casting = "same_kind"
) -> Var:
    return concatenate(like, [expand_dims(like, part, axis) for part in arrays], axis, dtype=dtype, casting=casting)


@on_arrays("vstack", "row_stack")
def vstack(tup: Sequence[Var], *, dtype: AnyDType = None, casting: Casting = "same_kind") -> Var:
    return xp.concatenate([with_rank(part, 2) for part in tup], dtype=dtype, casting=casting)


@on_arrays("hstack")
def hstack(tup: Sequence[Var], *, dtype: AnyDType = None, casting: Casting = "same_kind") -> Var:
    parts = [with_rank(part, 1) for part in tup]
    return xp.concatenate(parts, min(parts[0].ndim - 1, 1), dtype=dtype, casting=casting)


@on_arrays("dstack")
def dstack(tup: Sequence[Var]) -> Var:
    return xp.concatenate([xp.atleast_3d(part) for part in tup], 2)


@on_arrays("column_stack")
def column_stack(tup: Sequence[Var]) -> Var:
    return xp.concatenate([part if len(sizes(part)) > 1 else with_rank(part, 1)[:, None] for part in tup], 1)


@implements("block")
def block(like: Var, arrays: Any) -> Var:
    def converted(item: Any) -> tuple[Any, int, int]:
        """The nested lists converted to Vars, how deep they go, and the highest rank in them."""
        if not isinstance(item, list):
            return (x := as_var(like, item)), 0, len(sizes(x))
        parts, depths, ranks = zip(*map(converted, item), strict=True) if item else ((), (), ())
        if len(set(depths)) != 1:
            raise ShapeError("the lists must all be nested equally deep, and none can be empty.")
        return parts, depths[0] + 1, max(ranks)

    def joined(item: Any, depth: int, rank: int) -> Var:
        if not depth:
            return with_rank(item, rank)
        return concatenate(like, [joined(each, depth - 1, rank) for each in item], rank - depth)

    nested, depth, rank = converted(arrays)
    return joined(nested, depth, max(depth, rank))


@on_arrays("array_split")
def array_split(ary: Var, indices_or_sections: Counts, axis: int = 0) -> list[Var]:
    total = sizes(ary)[axis := axis_of(ary, axis)]
    if isinstance(indices_or_sections, (int, np.integer)):
        count = int(indices_or_sections)
        if count < 1:
            raise ShapeError(f"the number of sections must be positive, not {count}.")
        parts = [(total + count - 1 - index) // count for index in range(count)]
    elif isinstance(indices_or_sections, dims.Dim) or getattr(indices_or_sections, "shape", None) == ():
        raise UnsupportedError("the number of sections must be a Python int. To cut at a size, put it in a list.")
    else:
        cuts = [0, *size_list(ary, indices_or_sections), total]
        if Var in map(type, cuts) or not all(dims.at_least(b, a) for a, b in pairwise(cuts)):
            return [ary[along(axis, slice(a, b))] for a, b in pairwise([None, *cuts[1:-1], None])]
        parts = [b - a for a, b in pairwise(cuts)]
    return list(op.Split(ary, split=parts, axis=axis)) if len(parts) > 1 else [ary]


@on_arrays("split")
def split(ary: Var, indices_or_sections: Counts, axis: int = 0) -> list[Var]:
    if not isinstance(indices_or_sections, (int, np.integer)) or indices_or_sections < 2:
        return array_split(ary, indices_or_sections, axis)
    count = int(indices_or_sections)
    if ary.shape is None:
        return list(op.Split(ary, num_outputs=count, axis=axis))
    total = ary.shape[axis_of(ary, axis)]
    if dims.differ(total % count, 0):
        raise ShapeError(f"the size {total} at axis {axis} does not split into {count} equal parts.")
    return list(op.Split(ary, split=[total // count] * count, axis=axis))


@on_arrays("vsplit")
def vsplit(ary: Var, indices_or_sections: Counts) -> list[Var]:
    return split(ary, indices_or_sections, axis_of(ary, 1) - 1)  # which raises unless there are two axes


@on_arrays("hsplit")
def hsplit(ary: Var, indices_or_sections: Counts) -> list[Var]:
    return split(ary, indices_or_sections, int(len(sizes(ary)) > 1))


@on_arrays("dsplit")
def dsplit(ary: Var, indices_or_sections: Counts) -> list[Var]:
    return split(ary, indices_or_sections, 2)


@on_arrays("unstack")
def unstack(x: Var, *, axis: int = 0) -> tuple[Var, ...]:
    return tuple(moveaxis(x, x, axis, 0))
