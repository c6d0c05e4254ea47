"""Stores weights that share memory once: the others become transposes, reshapes and slices of the largest.

Runtimes fold those when they load the model, so a run takes no longer.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from graph_builder.emit.emitter import Emitter
from graph_builder.ir.model import Model
from graph_builder.ir.splice import remove_if_unused, substitute
from graph_builder.ir.value import GENERATED, Value
from graph_builder.types import Array, is_float


class _Step(NamedTuple):
    op_type: str
    keywords: dict[str, Any]


def preference(weight: Value) -> tuple[bool, bool]:
    """A key that sorts first the form of a weight to store: the one whose rows are looked up, or that has a name."""
    is_table = any(node.op_type == "Gather" and index == 0 for node, index in weight.uses)
    return not is_table, bool(weight.flags & GENERATED)


def has_tied_weights(model: Model) -> bool:
    return next(_tied(model), None) is not None


def store_once(emitter: Emitter) -> None:
    for view, stored, steps in list(_tied(emitter.model)):
        assert view.tensor is not None
        view.tensor.numpy()  # raises if the memory has changed since this view of it was given
        _replace(emitter, view, stored, steps)


def as_transpose(emitter: Emitter, view: Value, stored: Value) -> None:
    _replace(emitter, view, stored, [_Step("Transpose", {"perm": (1, 0)})])


def _replace(emitter: Emitter, view: Value, stored: Value, steps: list[_Step]) -> None:
    graph, mark, value = view.graph, emitter.mark(), stored
    assert graph is not None
    with emitter.cursor.at(graph, next(iter(graph), None)):
        for step in steps:
            value = emitter.op(step.op_type, value, **step.keywords)
    is_generated = view.flags & GENERATED
    substitute([view], [value], set(emitter.made_since(mark)))
    value.flags |= is_generated if steps else 0
    remove_if_unused([view])
    graph.touch()


def _tied(model: Model) -> Iterator[tuple[Value, Value, list[_Step]]]:
    """Each borrowed weight that is a view of another one, with that one and the operators that lead to the view."""
    arrays: dict[Value, Array] = {
        value: value._tensor.array
        for value in model.graph.initializers.values()
        if value._tensor and value._tensor.is_borrowed and value._tensor.array is not None
        if model.constant(value) and value.uses and not value.is_graph_input()
    }
    for group in _overlapping(arrays):
        kept: list[Value] = []
        for value in sorted(group, key=lambda value: (-arrays[value].size, preference(value))):
            found = ((each, _steps(arrays[each], arrays[value])) for each in kept if not value.is_public())
            # Runtimes pick their integer kernels by what is an initializer.
            usable = ((each, steps) for each, steps in found if steps == [] or (steps and is_float(value.elem_type)))
            if tie := next(usable, None):
                yield value, *tie
            else:
                kept.append(value)


def _overlapping(arrays: dict[Value, Array]) -> Iterator[list[Value]]:
    """The groups of values whose ranges of memory overlap, each in the order of the graph."""
    groups: dict[Value, int] = {}
    number = reached = 0
    for (low, high), value in sorted(zip(map(byte_bounds, arrays.values()), arrays, strict=True), key=lambda x: x[0]):
        groups[value] = number = number + (low >= reached)
        reached = max(reached, high)
    members = defaultdict(list)
    for value in arrays:
        members[groups[value]].append(value)
    return (group for group in members.values() if len(group) > 1)


def _address(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def _memory_order(array: Array) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def _steps(stored: Array, view: Array) -> list[_Step] | None:
    """The operators that compute `view` from `stored`, or None if its elements are no regular part of that."""
    if stored.dtype != view.dtype:
        return None
    if (_address(stored), stored.shape, stored.strides) == (_address(view), view.shape, view.strides):
        return []
    first, last = _memory_order(stored), _memory_order(view)
    dense, part = stored.transpose(first), view.transpose(last)
    if not dense.flags.c_contiguous:
        return None
    for source, target in (dense, part), (dense, part.squeeze()), (dense.ravel(), part):
        if source.ndim == 1 and target.flags.c_contiguous:
            target = target.ravel()
        if (key := _slices(source, target)) is not None:
            bounds = {"starts": [each.start for each in key], "ends": [each.stop for each in key]}
            steps = [
                (first != sorted(first), _Step("Transpose", {"perm": first})),
                (source.shape != dense.shape, _Step("Reshape", {"shape": source.shape})),
                (source.size != target.size, _Step("Slice", bounds | {"axes": list(range(len(key)))})),
                (target.shape != part.shape, _Step("Reshape", {"shape": part.shape})),
                (last != sorted(last), _Step("Transpose", {"perm": np.argsort(last).tolist()})),
            ]
            return [step for is_needed, step in steps if is_needed]
    return None


def _slices(dense: Array, part: Array) -> list[slice] | None:
    """The slices without steps that take `part` out of a contiguous array."""
    offset, rest = divmod(_address(part) - _address(dense), dense.itemsize)
    if rest or part.strides != dense.strides or not 0 <= offset < dense.size:
        return None
    starts = map(int, np.unravel_index(offset, dense.shape))
    key = [slice(start, start + size) for start, size in zip(starts, part.shape, strict=True)]
    return key if dense[tuple(key)].shape == part.shape else None
