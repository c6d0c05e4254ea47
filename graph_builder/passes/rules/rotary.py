"""`x * cos + rotate_half(x) * sin` becomes `RotaryEmbedding`, which takes only one half of each table."""

from typing import Any

import numpy as np

from graph_builder.dsl.namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.infer.elementwise import UNARY
from graph_builder.passes.facts import inputs_of, number
from graph_builder.passes.parts import bounds_of, part_of
from graph_builder.rewrite.rule import rule


def _has_equal_halves(table: Var, axis: int = -1, depth: int = 12) -> bool:
    """Whether the two halves along an axis, counted from the back, are provably the same."""
    array = table.constant
    if array is not None:
        return array.ndim >= -axis and array.shape[axis] % 2 == 0 and np.array_equal(*np.split(array, 2, axis))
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
    return node.op_type in (*UNARY, "Cast", "Unsqueeze", "Squeeze", "Reshape", "Expand")


def _cache(table: Var, x: Var) -> Any:
    """One half of a table as [batch, seq, half], the only form that onnxruntime takes without position ids."""
    half = table[..., : x.shape[3] // 2]
    half = half[:, 0] if half.ndim == 4 else half[(None,) * (3 - half.ndim)]
    if half.shape[:2] == x.shape[:3:2]:
        return half
    return op.Expand(half, [x.shape[0], x.shape[2], 1])


@rule(lambda x, cos, sin, low, high, axis: x * cos + op.Concat(-high, low, axis=axis) * sin, since=23)
def rotary_embedding(x: Var, cos: Var, sin: Var, low: Var, high: Var, axis: int, *, matched: Var) -> Any:
    if (
        x.ndim != 4
        or axis not in (3, -1)
        or x.dtype not in (np.float32, np.float16)
        or not isinstance(size := x.shape[3], int)
    ):
        return None
    halves = [part and (part.whole.value, *part[1:]) for part in map(part_of, (low, high))]
    if size % 2 or halves != [(x.value, 3, 0, size // 2), (x.value, 3, size // 2, size)] or matched.shape is None:
        return None
    if matched.shape != x.shape:  # the tables would broadcast it
        return None
    for table in (cos, sin):
        if (
            not table.ndim
            or table.shape[-1] != size
            or table.shape[-3:-2] not in ((), (1,))
            or not _has_equal_halves(table)
        ):
            return None
    return op.RotaryEmbedding(x, _cache(cos, x), _cache(sin, x))
