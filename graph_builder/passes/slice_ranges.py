"""Finds the index range of its source that the result of a `Slice` or a `Split` covers."""

from typing import Any, NamedTuple

from graph_builder.dsl.var import Var
from graph_builder.passes.queries import inputs_of, ints_of, made_by

MOST_PARTS = 64  # of a Split or a Concat, since the start of each is the sum of those before it


def bounds_of(var: Var) -> dict[int, tuple[int, int, int]] | None:
    """For the result of a Slice by constants: its start, end and step by axis."""
    node = made_by(var, "Slice")
    if node is None or var.shape is None:
        return None
    starts, ends, axes, steps = (ints_of(var, node, name) for name in ("starts", "ends", "axes", "steps"))
    starts, ends = starts or (), ends or ()
    columns = axes or range(len(starts)), starts, ends, steps or (1,) * len(starts)
    if not all(isinstance(item, int) for column in columns for item in column):
        return None
    return {axis % var.ndim: (start, end, step) for axis, start, end, step in zip(*columns, strict=True)}


class SliceRange(NamedTuple):
    """A contiguous range on one axis of `whole`, whose size is fixed."""

    whole: Var
    axis: int
    start: int
    end: int


def range_of(var: Var) -> SliceRange | None:
    node = made_by(var, "Slice", "Split")
    whole = inputs_of(var, node)[0] if node else None
    if node is None or whole is None or whole.shape is None or var.shape is None:
        return None
    if node.op_type == "Split":
        if len(node.outputs) > MOST_PARTS:
            return None
        axis = node.attrs.get("axis", 0) % var.ndim
        sizes: list[Any] = [
            (value.shape or var.shape)[axis] for value in node.outputs[: node.outputs.index(var.value) + 1]
        ]
        return (
            SliceRange(whole, axis, sum(sizes[:-1]), sum(sizes))
            if all(isinstance(size, int) for size in sizes)
            else None
        )
    bounds = bounds_of(var) or {}
    for axis, (start, end, step) in bounds.items() if len(bounds) == 1 else ():
        if step == 1 and isinstance(whole.shape[axis], int):
            start, end, _ = slice(start, end).indices(whole.shape[axis])
            return SliceRange(whole, axis, start, max(start, end))
    return None
