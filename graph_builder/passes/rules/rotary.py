"""`x * cos + rotate_half(x) * sin` becomes `RotaryEmbedding`, which takes only one half of each table."""

from typing import Any

import numpy as np

from graph_builder.dsl.namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.ops import Trait, has
from graph_builder.passes.facts import inputs_of, number
from graph_builder.passes.parts import bounds_of, part_of
from graph_builder.passes.rules.views import view_as
from graph_builder.rewrite.rule import rule


def _has_equal_halves(table: Var, axis: int = -1, depth: int = 12) -> bool:
    """Whether the two halves along an axis, counted from the back, are provably the same."""
    array = table.constant
    if array is not None:
        halves = np.split(array, 2, axis) if array.ndim >= -axis and array.shape[axis] % 2 == 0 else []
        return bool(halves) and np.array_equal(halves[0], halves[1])
    node = table.value.producer
    if node is None or node.domain or not depth or not table.ndim or table.ndim < -axis:
        return False
    source, *others = inputs_of(table, node) or [None]
    if source is None or source.shape is None:
        return False
    if node.op_type == "Concat" and node.attrs["axis"] % table.ndim == axis % table.ndim:
        return [each.value for each in others] == [source.value]
    if node.op_type == "Transpose" and "perm" in node.attrs:
        axis = node.attrs["perm"][axis] - table.ndim
    elif node.op_type in ("Mul", "Div") and number(source, table.ndim) is not None:
        source = others[0]
    elif not _keeps_axis(table, source, others, axis):
        return False
    return _has_equal_halves(source, axis, depth - 1)


def _keeps_axis(table: Var, source: Var, others: list[Any], axis: int) -> bool:
    node = table.value.producer
    assert node is not None
    if source.shape[axis:] != table.shape[axis:]:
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


def _cache(half: Var, x: Var, heads_axis: int = -3) -> Any:
    """One half of a table as [batch, seq, half], the only form that onnxruntime takes without position ids."""
    sizes = [1] * (4 - half.ndim) + list(half.shape)
    del sizes[heads_axis]
    cache = view_as(half, sizes)
    if cache is None:
        cache = half.reshape(sizes)
    return cache if tuple(sizes[:2]) == x.shape[:3:2] else op.Expand(cache, [x.shape[0], x.shape[2], 1])


def _is_cut_in_halves(x: Var, low: Var, high: Var, axis: int) -> bool:
    """Whether x is a tensor that the fused op takes, and these are the halves of its last axis."""
    if x.ndim != 4 or axis not in (3, -1) or x.dtype not in (np.float32, np.float16):
        return False
    size, halves = x.shape[3], [part and (part.whole.value, *part[1:]) for part in map(part_of, (low, high))]
    return size % 2 == 0 and halves == [(x.value, 3, 0, size // 2), (x.value, 3, size // 2, size)]


def _is_one_for_all_heads(table: Var, size: int, heads_axis: int = -3) -> bool:
    return bool(table.ndim) and table.shape[-1] == size and table.shape[heads_axis : heads_axis + 1] in ((), (1,))


@rule(lambda x, cos, sin, low, high, axis: x * cos + op.Concat(-high, low, axis=axis) * sin, since=23)
def rotary_embedding(x: Var, cos: Var, sin: Var, low: Var, high: Var, axis: int, *, matched: Var) -> Any:
    if not _is_cut_in_halves(x, low, high, axis) or matched.shape != x.shape:  # else the tables would broadcast it
        return None
    if not all(_is_one_for_all_heads(table, x.shape[3]) and _has_equal_halves(table) for table in (cos, sin)):
        return None
    return op.RotaryEmbedding(x, *(_cache(table[..., : x.shape[3] // 2], x) for table in (cos, sin)))


@rule(
    lambda low, high, cos, sin, axis: op.Concat(low * cos - high * sin, low * sin + high * cos, axis=axis),
    since=23,
)
def rotary_embedding_by_halves(low: Var, high: Var, cos: Var, sin: Var, axis: int, *, matched: Var) -> Any:
    part = part_of(low)
    if part is None or not _is_cut_in_halves(x := part.whole, low, high, axis) or matched.shape != x.shape:
        return None
    if all(_is_one_for_all_heads(table, low.shape[3]) for table in (cos, sin)):
        return op.RotaryEmbedding(x, _cache(cos, x), _cache(sin, x))
    if all(_is_one_for_all_heads(table, low.shape[3], heads_axis=-2) for table in (cos, sin)):
        x = x.swapaxes(1, 2)
        return op.RotaryEmbedding(x, _cache(cos, x, heads_axis=-2), _cache(sin, x, heads_axis=-2)).swapaxes(1, 2)
    return None


@rule(lambda head, cos, sin, tail, axis: op.Concat(op.RotaryEmbedding(head, cos, sin), tail, axis=axis), since=23)
def rotate_a_part(head: Var, cos: Var, sin: Var, tail: Var, axis: int) -> Any:
    first, second = part_of(head), part_of(tail)
    if not first or not second or axis not in (3, -1) or head.ndim != 4 or first.whole.value is not second.whole.value:
        return None
    if (first.axis, second.axis, first.end) != (3, 3, second.start):
        return None
    x = first.whole[..., first.start : second.end]
    return op.RotaryEmbedding(x, cos, sin, rotary_embedding_dim=first.end - first.start)
