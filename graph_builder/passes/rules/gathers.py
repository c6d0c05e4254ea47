"""Gathers and scatters of every element in its order, and repetitions that one `Gather` can do."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graph_builder.dims import Size, at_least, known_in, same
from graph_builder.dsl.var import Var
from graph_builder.ir.node import Node
from graph_builder.passes.queries import CONSTANT, any_call, inputs_of, made_by, small_constant
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.reshapes import view_as, viewed
from graph_builder.passes.rules.typed_op import op

_MOST_REPEATED = 1024


def _steps(index: Var, shape: Sequence[Size], depth: int = 8) -> list[Size] | None:
    """For integers that start at 0 and grow evenly: by how much along each axis, once broadcast to `shape`."""
    own = _own_steps(index, depth - 1) if depth and index.shape is not None else None
    sizes = shape[len(shape) - len(own or ()) :]
    if own is None or any(not known_in(size, (1, full)) for size, full in zip(index.shape, sizes, strict=True)):
        return None
    return [0] * (len(shape) - len(own)) + [0 if same(n, 1) else step for n, step in zip(index.shape, own, strict=True)]


def _own_steps(index: Var, depth: int) -> list[Size] | None:
    array = small_constant(index)
    if array is not None:
        return _strides(array.shape) if _counts_up(array) else None
    node = made_by(index, "Range", "Expand", "Unsqueeze", "Reshape", "Add", "Mul")
    if node is None:
        return None
    first, *others = inputs_of(index, node)
    if node.op_type == "Range":
        return [1] if same((first.value.content, others[1].value.content), ((0,), (1,))) else None
    if node.op_type == "Expand":
        return _steps(first, index.shape, depth)
    if node.op_type == "Add":
        a, b = (_steps(each, index.shape, depth) for each in (first, *others))
        return [x + y for x, y in zip(a, b, strict=True)] if a and b else None
    if node.op_type == "Mul":
        steps, (factor, *more) = _steps(first, index.shape, depth), others[0].value.content or [None]
        return [step * factor for step in steps] if steps and factor is not None and not more else None
    steps = _steps(first, first.shape, depth)
    if steps is None or not same(
        [size for size in first.shape if not same(size, 1)], [size for size in index.shape if not same(size, 1)]
    ):
        return None
    kept = (step for size, step in zip(first.shape, steps, strict=True) if not same(size, 1))
    return [0 if same(size, 1) else next(kept) for size in index.shape]


def _counts_up(array: Any) -> bool:
    return np.array_equal(array.ravel(), np.arange(array.size))


def _strides(shape: Sequence[Size]) -> list[Size]:
    return [0 if same(size, 1) else math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape)]


def _may_take_all(node: Node) -> bool:
    """One index takes a whole axis only if its size is 1."""
    x, index, *_ = *node.inputs, None, None
    return bool(x and index and x.shape and (index.shape or known_in(1, x.shape)))


@rule(lambda x, index, axis: op.Gather(x, index, axis=axis), screen=_may_take_all)
def drop_whole_gather(x: Var, index: Var, axis: int, *, matched: Var) -> Var | None:
    if (
        x.shape is None
        or index.shape is None
        or matched.shape is None
        or not same(math.prod(index.shape), x.shape[axis])
    ):
        return None
    if not same(_steps(index, index.shape), _strides(index.shape)):
        return None
    source = viewed(x)  # a flat copy is often made just for the Gather
    direct = None if source is None else view_as(source, matched.shape)
    return view_as(x, matched.shape) if direct is None else direct


@rule(lambda x, *columns: op.GatherND(x, op.Concat(*columns, axis=-1)))
def drop_whole_gather_nd(x: Var, *columns: Var, matched: Var) -> Var | None:
    """How PyTorch exports `mask[rows, columns]`, where both run over their whole axis."""
    shape = columns[0].shape
    if (
        None in (x.shape, shape, matched.shape)
        or not same(shape[-1], 1)
        or not same(math.prod(shape), math.prod(x.shape[: len(columns)]))
    ):
        return None
    total: list[Size] = [0] * len(shape)
    for column, stride in zip(columns, _strides(x.shape[: len(columns)]), strict=True):
        steps = _steps(column, shape) if same(column.shape, shape) else None
        if steps is None or not all(at_least(step, 0) for step in steps):
            return None
        total = [before + step * stride for before, step in zip(total, steps, strict=True)]
    return view_as(x, matched.shape) if same(total, _strides(shape)) else None


@rule(lambda x, index: op.GatherND(x, index), after=CONSTANT)
def drop_whole_gather_by_constant(x: Var, index: Var, *, matched: Var) -> Var | None:
    array = small_constant(index)
    if array is None or matched.shape is None or x.shape is None:
        return None
    sizes = x.shape[: array.shape[-1]]
    if not array.size or not same(math.prod(sizes) * len(sizes), array.size):
        return None
    in_order = np.array_equal(array.reshape(-1, len(sizes)).T, np.indices(sizes).reshape(len(sizes), -1))
    return view_as(x, matched.shape) if in_order else None


@rule(lambda x, index, updates: op.ScatterND(x, index, updates))
def drop_whole_scatter(x: Var, index: Var, updates: Var) -> Var | None:
    """How exporters write `x[:] = updates`."""
    if not x.shape or not same(updates.shape, x.shape) or not same(index.shape, (x.shape[0], 1)):
        return None
    return updates if same(_steps(index, index.shape), _strides(index.shape)) else None


def repetition(merged: Var, sizes_of: Callable[[Var], Any]) -> tuple[Var, int, int] | None:
    """If a Reshape ends an `np.repeat`, as it does where heads share their keys: its source, axis and count."""
    merge = made_by(merged, "Reshape")
    spread = inputs_of(merged, merge)[0] if merge else None
    repeat = made_by(spread, "Expand", "Tile")
    single = inputs_of(merged, repeat)[0] if repeat else spread
    insert = made_by(single, "Unsqueeze", "Reshape")
    x = inputs_of(merged, insert)[0] if insert else None
    if x is None or spread is None or single is None or x.shape is None or spread.ndim != x.ndim + 1:
        return None
    shape, found = sizes_of(x), (sizes_of(single), sizes_of(spread), sizes_of(merged))
    for axis, size in enumerate(shape):
        before, times, after = shape[:axis], found[1][axis + 1], shape[axis + 1 :]
        expected = (*before, size, 1, *after), (*before, size, times, *after), (*before, size * times, *after)
        if same(found, expected) and isinstance(size, int) and isinstance(times, int):
            return x, axis, times
    return None


@rule(any_call("Reshape"), after=("Expand", "Tile"))
def repeat_by_gather(*operands: Var, matched: Var, **attributes: Any) -> Var | None:
    found = repetition(matched, lambda var: var.shape)
    if found is None:
        return None
    x, axis, times = found
    if not isinstance(count := x.shape[axis] * times, int) or not 0 < count <= _MOST_REPEATED:
        return None
    return op.Gather(x, np.arange(x.shape[axis], dtype=np.int64).repeat(times), axis=axis)
