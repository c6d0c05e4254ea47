"""Chains of ops that only give the same elements another shape, another order of axes, or more copies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_builder.dims import Size, at_least
from graph_builder.dsl.namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.emit.sizes import shortest_target
from graph_builder.infer.elementwise import BROADCASTING
from graph_builder.passes.facts import fill_of, fits_into, inputs_of, made_by
from graph_builder.rewrite.rule import rule

_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand")


def _any_call(op_type: str) -> Any:
    return lambda *operands, **attributes: getattr(op, op_type)(*operands, **attributes)


def _viewed(var: Var) -> Var | None:
    """The Var of which this one is only another shape."""
    node = made_by(var, *_VIEWS)
    source = inputs_of(var, node)[0] if node else None
    if node is None or source is None or node.op_type not in ("Transpose", "Expand"):
        return source
    if source.shape is None or var.shape is None:
        return None
    if node.op_type == "Expand":
        return source if var.shape == (1,) * (var.ndim - source.ndim) + source.shape else None
    moved = [axis for axis in node.attrs.get("perm", range(var.ndim)[::-1]) if source.shape[axis] != 1]
    return source if moved == sorted(moved) else None


def _added_axes(short: Sequence[Size], long: Sequence[Size]) -> list[int] | None:
    """The axes of size 1 that make one shape the other."""
    axes, rest = [], list(short)
    for axis, size in enumerate(long):
        if rest and rest[0] == size:
            del rest[0]
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return None if rest else axes


def view_as(x: Var, shape: Sequence[Size]) -> Any:
    """`x` in another shape, in one node at most, that needs no shape computation. None if there is no such node."""
    if x.shape is not None:
        if x.shape == tuple(shape):
            return x
        for op_type, axes in (("Unsqueeze", _added_axes(x.shape, shape)), ("Squeeze", _added_axes(shape, x.shape))):
            if axes:
                return getattr(op, op_type)(x, axes=axes)
    target = shortest_target(x.shape, shape) if x._emitter.opset >= 5 else None
    return None if target is None else op.Reshape(x, np.array(target, np.int64))


@rule(*map(_any_call, _VIEWS))
def merge_views(*operands: Var, matched: Var, **attributes: Any) -> Any:
    source = _viewed(matched)
    if source is None or matched.shape is None:
        return None
    if source.shape == matched.shape:
        return source
    earlier = _viewed(source)
    merged = None if earlier is None else view_as(earlier, matched.shape)
    if merged is None and made_by(matched, "Reshape", "Expand") and len(operands) > 1 and operands[1].value.producer:
        return view_as(source, matched.shape)  # its target was computed, and need not be
    return merged


@rule(lambda x, shape, **attributes: op.Reshape(x, shape, **attributes))
def reshape_the_source(x: Var, shape: Var, **attributes: Any) -> Any:
    # A 0 in the target copies a size from the shape in between, so there must be none.
    copies = not attributes.get("allowzero") and not all(
        size is not None and (size == -1 or at_least(size, 1)) for size in shape.value.content or [None]
    )
    source = None if copies or made_by(x, "Transpose", "Expand") else _viewed(x)
    return None if source is None else op.Reshape(source, shape, **attributes)


@rule(lambda x, first=None, second=None: op.Transpose(op.Transpose(x, perm=first), perm=second), shared=True)
def merge_transposes(x: Var, first: Any, second: Any) -> Any:
    rank = len(first or second or x.shape or ())
    perm = [(first or range(rank)[::-1])[axis] for axis in second or range(rank)[::-1]]
    return x if perm == sorted(perm) else op.Transpose(x, perm=perm)


@rule(lambda x, perm: op.Transpose(x, perm=perm))
def drop_plain_transpose(x: Var, perm: Any) -> Var | None:
    return x if perm and list(perm) == sorted(perm) else None


@rule(lambda x, shape: op.Expand(x, shape))
def expand_to_constant(x: Var, shape: Var, *, matched: Var) -> Any:
    """Expand needs to be told only the sizes that change."""
    if shape.value.producer is None or x.shape is None or matched.shape is None:
        return None
    old = (1,) * (matched.ndim - x.ndim) + x.shape
    target = [1 if before == after else after for before, after in zip(old, matched.shape, strict=True)]
    return op.Expand(x, target) if all(isinstance(size, int) for size in target) else None


@rule(lambda x, first, second: op.Expand(op.Expand(x, first), second), shared=True)
def merge_expands(x: Var, first: Var, second: Var) -> Any:
    inner, outer = first.value.content, second.value.content
    return op.Expand(x, second) if inner and outer and None not in inner and fits_into(inner, outer) else None


@rule(lambda x, repeats: op.Tile(x, repeats))
def drop_single_tile(x: Var, repeats: Var) -> Var | None:
    return x if fill_of(repeats) == 1 else None


def _unexpanded(operand: Var) -> Any:
    node = made_by(operand, "Expand", "ConstantOfShape")
    if node is None:
        return None
    return (
        inputs_of(operand, node)[0]
        if node.op_type == "Expand"
        else None
        if (fill := fill_of(operand)) is None
        else np.asarray(fill)
    )


@rule(*map(_any_call, BROADCASTING), since=8)
def leave_it_to_broadcasting(*operands: Var, matched: Var, **attributes: Any) -> Any:
    """An operand need not be expanded to sizes that the other operands have anyway."""
    node = matched.value.producer
    for index, operand in enumerate(operands):
        small = _unexpanded(operand)
        if node and small is not None and matched.shape is not None and small.shape is not None:
            new = [*operands[:index], small, *operands[index + 1 :]]
            if all(each.shape is not None for each in new) and _covers([each.shape for each in new], matched.shape):
                return getattr(op(matched), node.op_type)(*new, **attributes)
    return None


def _covers(shapes: list[Any], result: Sequence[Size]) -> bool:
    columns = [[shape[axis] for shape in shapes if len(shape) >= -axis] for axis in range(-len(result), 0)]
    return all(size in column for size, column in zip(result, columns, strict=True))


@rule(lambda shape, **fill: op.Shape(op.ConstantOfShape(shape, **fill)))
def shape_of_what_was_made(shape: Var, **fill: Any) -> Var:
    return shape
