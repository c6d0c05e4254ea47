"""Copies of single elements.

Gather, GatherND, Transpose and a Slice of the last axis take 2 to 6 ns for each block that they copy.
GatherElements, a strided Slice of a vector, and a Transpose that moves one axis take about 0.5 ns for an element.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from graph_builder.dims import Size, at_least, same
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.ir.node import Node
from graph_builder.passes.queries import any_call, inputs_of, made_by, small_constant
from graph_builder.passes.rules.selection.operands import SHORT, flat, is_short, selects, shape_from, shaped
from graph_builder.passes.rules.typed_op import op
from graph_builder.passes.slice_ranges import bounds_of

_LONGEST_PERMUTATION = 4096


def _columns(x: Var, columns: Sequence[int], matched: Var) -> Var | None:
    """A few places of the last axis, whose size is fixed."""
    last, width, count = x.ndim - 1, x.shape[-1], len(columns)
    if not 0 < count <= SHORT:
        return None
    if same(width % count, 0) and list(columns) == list(range(columns[0], width, width // count)):
        strided = op.Slice(flat(x), [columns[0]], [np.iinfo(np.int64).max], [0], [width // count])
        return shaped(strided, matched, (x, 0, last), list(matched.shape[last:]))
    if not is_short(width) or x.dtype.itemsize * width > 4 * SHORT:
        return None
    planes = op.Gather(op.Transpose(x, perm=[last, *range(last)]), np.array(columns, np.int64), axis=0)
    return op.Transpose(planes, perm=[*range(1, last + 1), 0])


def _input_shape(node: Node) -> Sequence[Size | None]:
    return (node.inputs[0].shape if node.inputs and node.inputs[0] else None) or ()


def _has_fixed_rows(node: Node) -> bool:
    shape = _input_shape(node)
    return len(shape) > 1 and isinstance(shape[-1], int) and shape[-1] > 1


def _slices_elements(node: Node) -> bool:
    steps = node.inputs[4] if len(node.inputs) > 4 else None
    is_strided = steps is not None and not same(steps.content, (1,))
    return (is_strided or same((node.outputs[0].shape or ())[-1:], (1,))) and _has_fixed_rows(node)


def _gathers_elements(node: Node) -> bool:
    return node.attrs.get("axis", 0) in (-1, len(_input_shape(node)) - 1)


@selects(any_call("Slice"), screen=_slices_elements)
def slice_columns(x: Var, *bounds: Var, matched: Var) -> Var | None:
    cuts = bounds_of(matched) or {}
    if list(cuts) != [x.ndim - 1] or not isinstance(count := matched.shape[-1], int):
        return None
    columns = range(x.shape[-1])[slice(*cuts[x.ndim - 1])]
    return _columns(x, columns, matched) if len(columns) == count else None


@selects(lambda x, index, axis: op.Gather(x, index, axis=axis), screen=_gathers_elements)
def gather_columns(x: Var, index: Var, axis: int, *, matched: Var) -> Var | None:
    array, width = small_constant(index), x.shape[-1]
    if array is None or array.ndim > 1 or x.ndim == 1 or not isinstance(width, int):
        return None
    is_within = ((-width <= array) & (array < width)).all()
    return _columns(x, (array.ravel() % width).tolist(), matched) if is_within else None


@selects(lambda x, index, axis: op.Gather(x, index, axis=axis), screen=_gathers_elements)
def gather_elements(x: Var, index: Var, axis: int, *, matched: Var) -> Var | None:
    last = x.ndim - 1
    if same(index.size, 1):
        return None
    positions = op.Expand(flat(index), shape_from((x, 0, last), [1])) if last else flat(index)
    found = op.GatherElements(x, positions, axis=last)
    return found if index.ndim == 1 else shaped(found, matched, (x, 0, last), (index, 0, index.ndim))


def merged_rows(x: Var, count: int) -> Var | None:
    """`x` with its first axes as one, if the others have fixed sizes."""
    rest = x.shape[count:]
    return op.Reshape(x, [-1, *rest]) if all(isinstance(size, int) and size > 0 for size in rest) else None


def index_arrays(columns: Sequence[Var]) -> list[Var] | None:
    """The arrays that were stacked along a new last axis, for a GatherND."""
    nodes = [made_by(each, "Unsqueeze") for each in columns]
    arrays = [inputs_of(each, node)[0] for each, node in zip(columns, nodes, strict=True) if node]
    if len(arrays) != len(columns) or any(each.shape is None for each in (*arrays, *columns)):
        return None
    return arrays if all(same((*a.shape, 1), b.shape) for a, b in zip(arrays, columns, strict=True)) else None


@selects(lambda x, *columns: op.GatherND(x, op.Concat(*columns, axis=-1)))
def gather_by_offsets(x: Var, *columns: Var) -> Var | None:
    """Looking an offset up counts a negative index from the end, and fails for one that is out of range."""
    arrays, rows = index_arrays(columns), merged_rows(x, len(columns))
    # In a loop, the tables of offsets could cost far more than the few elements that a step reads.
    if arrays is None or rows is None or emitter_of(x).graph is not emitter_of(x).root:
        return None
    sizes = op.Shape(x)
    offsets: Any = None
    for axis, array in enumerate(arrays):
        checked = op.Gather(op.Range(0, sizes[axis], 1), array)
        offsets = checked if offsets is None else offsets * sizes[axis] + checked
    return op.Gather(rows, offsets)


@cache
def _moves_one_axis(perm: tuple[int, ...]) -> bool:
    """Whether it does once neighbours that stay together count as one."""
    starts = [axis for place, axis in enumerate(perm) if place == 0 or perm[place - 1] != axis - 1]
    return any(sorted(rest := starts[:at] + starts[at + 1 :]) == rest for at in range(len(starts)))


@selects(lambda *parts, axis, perm: op.Transpose(op.Concat(*parts, axis=axis), perm=perm))
def concat_planes(*parts: Var, axis: int, perm: Sequence[int] | None, matched: Var) -> Var | None:
    """Channels that are interleaved only to be taken apart again."""
    rank = matched.ndim
    if any(part.shape is None for part in parts):
        return None
    perm, axis = perm or range(rank)[::-1], axis % rank
    place, others = perm.index(axis), [each for each in perm if each != axis]
    if place >= axis or others != sorted(others) or not all(same(part.shape[axis], 1) for part in parts):
        return None
    return op.Concat(*(op.Unsqueeze(op.Squeeze(part, axes=[axis]), axes=[place]) for part in parts), axis=place)


def _moves_several_axes(node: Node) -> bool:
    perm = node.attrs.get("perm")
    return isinstance(perm, tuple) and len(perm) > 3 and perm[0] == 0 and not _moves_one_axis(perm)


@selects(lambda x, perm: op.Transpose(x, perm=perm), screen=_moves_several_axes)
def transpose_by_gather(x: Var, perm: Sequence[int], *, matched: Var) -> Var | None:
    """For patches and the like, where the first axes stay and the others are small."""
    kept = next(place for place, axis in enumerate(perm) if place != axis)
    inner = x.shape[kept:]
    if not all(isinstance(size, int) and size > 1 for size in inner):
        return None
    count, is_blocked = math.prod(inner), perm[-1] == x.ndim - 1 and inner[-1] > 4
    if not at_least(_LONGEST_PERMUTATION, count) or is_blocked:
        return None
    order = np.arange(count, dtype=np.int32).reshape(inner).transpose([axis - kept for axis in perm[kept:]])
    moved = op.Gather(op.Reshape(x, [-1, count]), order.ravel(), axis=1)
    return shaped(moved, matched, (x, 0, kept), list(order.shape))
