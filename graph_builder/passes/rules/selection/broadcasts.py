"""Broadcasts over short axes.

onnxruntime calls an elementwise kernel once for each span: the last axes, as far as each operand has them all or
lacks them all. A call takes as long as 30 elements do, so a short span is lengthened by copying an operand.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_builder.dims import Size, known_in, same
from graph_builder.dsl.var import Var
from graph_builder.ir.node import Node
from graph_builder.ops import Trait, having
from graph_builder.passes.queries import any_call, inputs_of, is_constant, made_by, same_op, small_constant
from graph_builder.passes.rules.selection.operands import (
    SHORT,
    are_many,
    counts_positions,
    is_short,
    selects,
    shape_from,
)
from graph_builder.passes.rules.typed_op import op
from graph_builder.types import DTYPES

_ELEMENTWISE = having(Trait.BROADCASTS)
_CALLS = tuple(map(any_call, _ELEMENTWISE))
_NORMALIZING = ("Pow", "Mul", "Div", "LayerNormalization")
_LONGEST_SPAN = 64  # bytes, past which the copy costs as much as it saves


def _ends_in_one(node: Node) -> bool:
    """A normalization, which would only be declined, is the most frequent of these."""
    after_mean = any(value and value.producer and value.producer.op_type == "ReduceMean" for value in node.inputs)
    return same((node.outputs[0].shape or ())[-1:], (1,)) and not after_mean


def _has_small_blocks(node: Node) -> bool:
    last = (node.outputs[0].shape or (None,))[-1]
    return isinstance(last, int) and last <= SHORT


def _follows_mean(x: Var, depth: int = 3) -> bool:
    """Whether this may be part of a normalization, which runtimes fuse only with scalar constants."""
    node = made_by(x, "ReduceMean", "Sqrt", *_ELEMENTWISE)
    if node is None or node.op_type == "ReduceMean":
        return node is not None
    return depth > 0 and any(_follows_mean(each, depth - 1) for each in inputs_of(x, node))


@selects(*_CALLS, screen=_ends_in_one)
def raise_scalars_to_rank(*operands: Var, matched: Var, **attributes: Any) -> Var | None:
    """Beside a column, a scalar of a lower rank makes a span of each element."""
    rank = matched.ndim
    lower = [each.ndim < rank and same(each.size, 1) for each in operands]
    if not any(lower) or _follows_mean(matched):
        return None
    raised = (_with_rank(each, rank) if is_lower else each for each, is_lower in zip(operands, lower, strict=True))
    return same_op(matched)(*raised, **attributes)


def _with_rank(x: Var, rank: int) -> Any:
    array, added = small_constant(x), list(range(rank - x.ndim))
    return op.Unsqueeze(x, axes=added) if array is None else np.expand_dims(array, added)


def _owners(shapes: Sequence[Sequence[Size | None]], axis: int) -> list[bool]:
    """Which of the shapes have more than one element along an axis, which counts from the back."""
    return [len(shape) >= -axis and not same(shape[axis], 1) for shape in shapes]


def _short_span(node: Node) -> tuple[int, int] | None:
    """If the span is short: the last axis that is in it, and the one that ends it."""
    shape, shapes = node.outputs[0].shape or (), [value.shape or () for value in node.inputs if value]
    room = _LONGEST_SPAN // DTYPES[(node.inputs[-1] or node.outputs[0]).elem_type].itemsize
    last = None
    for axis in range(-1, -len(shape) - 1, -1):
        if same(size := shape[axis], 1):
            continue
        if last is not None and _owners(shapes, axis) != _owners(shapes, last):
            return last, axis
        if not isinstance(size, int) or not 0 < size <= room:
            break
        last, room = last or axis, room // size
    return None


def _broadcasts_short(node: Node) -> bool:
    shapes = {value.shape for value in node.inputs if value and value.shape} if len(node.inputs) <= 3 else ()
    return (
        len(shapes) > 1 and (node.inputs[-1] or node.outputs[0]).elem_type in DTYPES and _short_span(node) is not None
    )


def _is_bias(operands: tuple[Var, ...]) -> bool:
    """Runtimes fuse it into its layer, and quantizers look for it."""
    return any(map(is_constant, operands)) and any(made_by(each, "MatMul", "Gemm", "Conv") for each in operands)


def _encodes_positions(x: Var) -> bool:
    """The sines that follow take far longer than the broadcast, and a decoder has one position at a time."""
    return x.dtype.kind == "f" and counts_positions(x)


@selects(*_CALLS, screen=_broadcasts_short)
def lengthen_span(*operands: Var, matched: Var, **attributes: Any) -> Var | None:
    shape, node = matched.shape, matched.value.producer
    if node is None or (axes := _short_span(node)) is None:
        return None
    in_span, in_outer = (_owners([each.shape for each in operands], axis) for axis in axes)
    outer = axes[1]
    if not are_many(shape[: outer + 1]) or _is_bias(operands) or _encodes_positions(matched):
        return None
    # A free size may be 1 where the other operand's is not.
    if not all(known_in(a, (1, b)) for each in operands for a, b in zip(each.shape[::-1], shape[::-1], strict=False)):
        return None
    if _follows_mean(matched) and any(each.op_type in _NORMALIZING for each, _ in matched.value.uses):
        return None
    owner, new = operands[in_outer.index(True)], []
    for each, has_span, has_outer in zip(operands, in_span, in_outer, strict=True):
        if has_outer and not has_span:
            if not is_short(math.prod(shape[outer + 1 :])):
                return None
            each = _expanded(each, list(shape[outer + 1 :]))
        elif has_span and not has_outer:
            size, ones, at = shape[outer], [1] * (-outer - 1), owner.ndim + outer
            each = _expanded(each, [size, *ones] if isinstance(size, int) else shape_from((owner, at, at + 1), ones))
        new.append(each)
    return same_op(matched)(*new, **attributes)


def _expanded(x: Var, target: Any) -> Any:
    array = small_constant(x)
    if array is not None and isinstance(target, list):
        shape = np.broadcast_shapes(array.shape, tuple(target))
        if not are_many(shape):
            return np.broadcast_to(array, shape).copy()
    return op.Expand(x, target)


@selects(any_call("Expand"), any_call("Tile"), screen=_has_small_blocks)
def repeat_by_concat(x: Var, target: Var, *, matched: Var) -> Var | None:
    """Expand and Tile take 10 ns for each short row that they repeat, and Concat a tenth of that for each copy."""
    if x.ndim != matched.ndim:
        return None
    grown = [axis for axis in range(x.ndim) if not same(x.shape[axis], matched.shape[axis])]
    if len(grown) != 1 or not same(x.shape[axis := grown[0]], 1) or not is_short(count := matched.shape[axis]):
        return None
    return op.Concat(*[x] * count, axis=axis) if are_many(x.shape[:axis]) else None
