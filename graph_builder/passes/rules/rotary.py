"""`x * cos + rotate_half(x) * sin` becomes `RotaryEmbedding`, which takes only one half of each table."""

from typing import Any

import numpy as np

from graph_builder.dims import known_in, same
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.ops import Trait, has
from graph_builder.passes.queries import Axes, inputs_of, made_by, number, small_constant
from graph_builder.passes.reviewed_versions import is_reviewed
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.reshapes import view_as, viewed
from graph_builder.passes.rules.typed_op import op
from graph_builder.passes.slice_ranges import bounds_of, range_of
from graph_builder.rewrite.rule import Function
from graph_builder.types import Array

_ROTATION = "rotary embedding"


def _is_doubled(array: Array, axis: int, interleaved: bool) -> bool:
    if array.ndim < -axis or array.shape[axis] % 2:
        return False
    along = np.moveaxis(array, axis, 0)
    return np.array_equal(*((along[::2], along[1::2]) if interleaved else np.split(along, 2)))


def _has_each_twice(table: Var, interleaved: bool, axis: int = -1, depth: int = 12) -> bool:
    """Whether an axis, counted from the back, provably has equal halves, or if `interleaved`, equal neighbours."""
    array = table.constant
    if array is not None:
        return _is_doubled(array, axis, interleaved)
    node = table.value.producer
    if node is None or node.domain or not depth or not table.ndim or table.ndim < -axis:
        return False
    source, *others = inputs_of(table, node) or [None]
    if source is None or source.shape is None or not is_reviewed(node.op_type, emitter_of(table).opset):
        return False
    if node.op_type == "Concat" and node.attrs["axis"] % table.ndim == axis % table.ndim:
        return not interleaved and [each.value for each in others] == [source.value]
    if node.op_type == "Gather" and others[0].ndim == 1 and node.attrs.get("axis", 0) % table.ndim == axis % table.ndim:
        index = small_constant(others[0])
        return index is not None and _is_doubled(index, -1, interleaved)
    if node.op_type == "Reshape" and interleaved and axis == -1 and same(source.shape[-1:], (2,)):
        spread = made_by(source, "Expand", "Tile", "Concat")
        copies = inputs_of(source, spread)[: 2 if spread.op_type == "Concat" else 1] if spread else []
        return len({each.value for each in copies}) == 1 and same((copies[0].shape or ())[-1:], (1,))
    if node.op_type == "Transpose" and "perm" in node.attrs:
        axis = node.attrs["perm"][axis] - table.ndim
    elif node.op_type in ("Mul", "Div") and number(source, table.ndim) is not None:
        source = others[0]
    elif not _keeps_axis(table, source, others, axis):
        return False
    return _has_each_twice(source, interleaved, axis, depth - 1)


def _keeps_axis(table: Var, source: Var, others: list[Any], axis: int) -> bool:
    node = table.value.producer
    assert node is not None
    if not same(source.shape[axis:], table.shape[axis:]):
        return False
    if node.op_type in ("Mul", "Div"):
        return number(others[0], table.ndim) is not None
    if node.op_type == "Gather":
        return bool(node.attrs.get("axis", 0) % source.ndim < source.ndim + axis)
    if node.op_type == "Slice":
        sliced = others[2].value.content if len(others) > 2 and others[2] is not None else bounds_of(table)
        return sliced is not None and all(
            isinstance(each, int) and each % table.ndim < table.ndim + axis for each in sliced
        )
    return has(node, Trait.UNARY) or node.op_type in ("Cast", "Unsqueeze", "Squeeze", "Reshape", "Expand")


def _cache(half: Var, x: Var, heads_axis: int) -> Var | None:
    """One half of a table as [batch, seq, half], the only form that onnxruntime takes without position ids."""
    sizes = [1] * (4 - half.ndim) + list(half.shape)
    del sizes[heads_axis]
    cache = view_as(half, sizes)
    if cache is None:
        cache = half.reshape(sizes)
    return cache if same(tuple(sizes[:2]), x.shape[:3:2]) else op.Expand(cache, [x.shape[0], x.shape[2], 1])


def _whole_of_halves(low: Var, high: Var) -> Var | None:
    """The tensor whose last axis these are the two halves of."""
    first, second = range_of(low), range_of(high)
    if first is None or second is None or first.whole.value is not second.whole.value:
        return None
    axis, size = first.whole.ndim - 1, first.whole.shape[-1]
    return first.whole if same((first[1:], second[1:]), ((axis, 0, size // 2), (axis, size // 2, size))) else None


def _every_second(var: Var) -> tuple[Var, int] | None:
    """If a Var is every second element along the last axis of a tensor: that tensor, and where it starts."""
    source = viewed(var) if same((var.shape or ())[-1:], (1,)) or made_by(var, "Squeeze") else None
    var = var if source is None else source
    node, bounds = made_by(var, "Slice", "Split", "Gather"), bounds_of(var) or {}
    if node is None or not var.ndim:
        return None
    whole, *others = inputs_of(var, node)
    start, end, step = bounds.get(var.ndim - 1, (0, 0, 1))
    if len(bounds) == 1 and step == 2:
        size = whole.shape[-1] if whole.shape else None
        return (whole, start) if isinstance(size, int) and end >= size - 1 + start else None
    x, span = viewed(whole), range_of(var)
    if x is None or not x.shape or not same(whole.shape, (*x.shape[:-1], x.shape[-1] // 2, 2)):
        return None
    if span:
        return (x, span.start) if (span.axis, span.end - span.start) == (x.ndim, 1) else None
    index = number(others[0], 1) if node.op_type == "Gather" and node.attrs.get("axis") in (-1, x.ndim) else None
    return None if index is None else (x, index % 2)


def _whole_of_pairs(even: Var, odd: Var) -> Var | None:
    first, second = _every_second(even), _every_second(odd)
    if first is None or second is None or first[0].value is not second[0].value or not same(even.shape, odd.shape):
        return None
    x = first[0]
    half = (*x.shape[:-1], x.shape[-1] // 2)
    return x if (first[1], second[1]) == (0, 1) and known_in(even.shape, (half, (*half, 1))) else None


def _rotated(x: Var | None, matched: Var, cos: Var, sin: Var, interleaved: bool, doubled: bool) -> Var | None:
    """`x` has the heads before or after the tokens. Tables that are `doubled` have each angle twice."""
    if x is None or x.ndim != 4 or x.dtype not in (np.float32, np.float16) or not same(matched.shape, x.shape):
        return None
    size, tables = x.shape[3], [cos, sin]
    if not isinstance(size, int) or size % 2 or any(table.shape is None or table.ndim > 4 for table in tables):
        return None
    if any(not same(table.shape[-1:], (size if doubled else size // 2,)) for table in tables):
        return None
    axis = next(
        (axis for axis in (-3, -2) if all(known_in(each.shape[axis : axis + 1], ((), (1,))) for each in tables)), None
    )
    if axis is None or (doubled and not all(_has_each_twice(table, interleaved) for table in tables)):
        return None
    half = np.s_[..., ::2] if interleaved else np.s_[..., : size // 2]
    x = x if axis == -3 else x.swapaxes(1, 2)
    caches = [_cache(table[half] if doubled else table, x, axis) for table in tables]
    y = op.RotaryEmbedding(x, *caches, interleaved=1 if interleaved else None)
    return y if axis == -3 else y.swapaxes(1, 2)


@rule(lambda x, cos, sin, low, high, axis: x * cos + op.Concat(-high, low, axis=axis) * sin, since=23, fuses=_ROTATION)
def rotary_embedding(x: Var, cos: Var, sin: Var, low: Var, high: Var, axis: int, *, matched: Var) -> Var | None:
    whole = _whole_of_halves(low, high)
    if whole is None or whole.value is not x.value or axis not in (3, -1):
        return None
    return _rotated(x, matched, cos, sin, interleaved=False, doubled=True)


@rule(
    lambda low, high, cos, sin, axis: op.Concat(low * cos - high * sin, low * sin + high * cos, axis=axis),
    since=23,
    fuses=_ROTATION,
)
def rotary_embedding_by_halves(low: Var, high: Var, cos: Var, sin: Var, axis: int, *, matched: Var) -> Var | None:
    x = _whole_of_halves(low, high) if axis in (3, -1) else None
    return _rotated(x, matched, cos, sin, interleaved=False, doubled=False)


@rule(lambda x, cos, turned, sin: x * cos + turned * sin, since=23, fuses=_ROTATION)
def interleaved_rotary_embedding(x: Var, cos: Var, turned: Var, sin: Var, *, matched: Var) -> Var | None:
    """As GPT-J has it, where `turned` is `stack([-odd, even], -1).flatten(-2)`."""
    pairs = viewed(turned) if x.ndim == 4 and same(turned.shape, x.shape) else None
    stack = made_by(pairs, "Concat")
    if pairs is None or stack is None or len(stack.inputs) != 2 or stack.attrs["axis"] not in (4, -1):
        return None
    a, even = inputs_of(x, stack)
    negation = made_by(a, "Neg") or made_by(viewed(a), "Neg")
    if negation is None or not same(pairs.shape, (*x.shape[:3], x.shape[3] // 2, 2)):
        return None
    halves = _every_second(even), _every_second(inputs_of(x, negation)[0])
    if [half and (half[0].value, half[1]) for half in halves] != [(x.value, 0), (x.value, 1)]:
        return None
    return _rotated(x, matched, cos, sin, interleaved=True, doubled=True)


def _turned_pairs(unsqueezed: bool) -> Function:
    def pattern(
        even: Var, odd: Var, cos: Var, sin: Var, axis: int, shape: Var, allowzero: int, axes: Axes = None
    ) -> Var:
        pair = even * cos - odd * sin, even * sin + odd * cos
        stacked = op.Concat(*(op.Unsqueeze(each, axes=axes) if unsqueezed else each for each in pair), axis=axis)
        return op.Reshape(stacked, shape, allowzero=allowzero)

    return pattern


@rule(_turned_pairs(unsqueezed=True), _turned_pairs(unsqueezed=False), since=23, fuses=_ROTATION)
def interleaved_rotary_embedding_by_pairs(
    even: Var, odd: Var, cos: Var, sin: Var, axis: int, shape: Var, allowzero: int, axes: Axes, *, matched: Var
) -> Var | None:
    """As a product of complex numbers, which is how Llama was first written."""
    x = _whole_of_pairs(even, odd)
    if x is None or axis not in (4, -1) or axes not in (((4,), (-1,)) if even.ndim == 4 else (None,)):
        return None
    if even.ndim == 5:
        if any(table.shape is None or not same(table.shape[-1:], (1,)) for table in (cos, sin)):
            return None
        cos, sin = (op.Squeeze(table, axes=[-1]) for table in (cos, sin))
    return _rotated(x, matched, cos, sin, interleaved=True, doubled=False)


def _swapped(x: Var) -> Var:
    return op.Transpose(x, perm=(0, 2, 1, 3))


@rule(
    lambda head, cos, sin, tail, axis, interleaved: op.Concat(
        op.RotaryEmbedding(head, cos, sin, interleaved=interleaved), tail, axis=axis
    ),
    lambda head, cos, sin, tail, axis, interleaved: op.Concat(
        _swapped(op.RotaryEmbedding(_swapped(head), cos, sin, interleaved=interleaved)), tail, axis=axis
    ),
    since=23,
)
def rotate_a_part(head: Var, cos: Var, sin: Var, tail: Var, axis: int, interleaved: int, *, matched: Var) -> Var | None:
    first, second, node = range_of(head), range_of(tail), made_by(matched, "Concat")
    if not first or not second or axis not in (3, -1) or head.ndim != 4 or first.whole.value is not second.whole.value:
        return None
    if node is None or (first.axis, second.axis, first.end) != (3, 3, second.start):
        return None
    turn = _swapped if made_by(inputs_of(head, node)[0], "Transpose") else lambda x: x
    x, size = turn(first.whole[..., first.start : second.end]), first.end - first.start
    heads = x.shape[1]  # onnxruntime 1.23 rotates a part only if it is told them
    if not isinstance(heads, int):
        return None
    return turn(
        op.RotaryEmbedding(x, cos, sin, rotary_embedding_dim=size, num_heads=heads, interleaved=interleaved or None)
    )
