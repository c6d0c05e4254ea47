"""Computed integers as polynomials of their unknown parts, which tells that `x[i : i + 3]` has at most three rows."""

import math
import operator

from onnx import TensorProto

from graph_builder.dims import Dim, Size
from graph_builder.ir.value import Value
from graph_builder.ops.registry import Trait, has

_ARITHMETIC = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}
_UNKNOWN = "?"  # starts the symbol of an unknown integer, which unlike a size may be negative


def differences(a: Value, b: Value) -> list[Size | None]:
    """`a - b` for two vectors of a known length, with None where the unknown parts do not cancel."""
    found = (x - y for x, y in zip(_entries(a), _entries(b), strict=True))
    return [None if isinstance(x, Dim) and any(name.startswith(_UNKNOWN) for name in x.symbols) else x for x in found]


def _entries(value: Value, depth: int = 8) -> list[Size]:
    """The elements of a scalar or a vector, and none for any other tensor."""
    count = math.prod(size if isinstance(size, int) else 0 for size in value.shape or ())
    if value.shape is None or len(value.shape) > 1 or count > 64:
        return []
    content = value.content or [None] * count
    derived = (depth and None in content and _derived(value, depth - 1)) or [
        Dim(f"{_UNKNOWN}{id(value)}.{index}") for index in range(count)
    ]
    return [other if own is None else own for own, other in zip(content, derived, strict=True)]


def _derived(value: Value, depth: int) -> list[Size]:
    node = value.producer
    if node is None or node.domain or value.elem_type not in (TensorProto.INT32, TensorProto.INT64):
        return []
    inputs = [each for each in node.inputs if each is not None]
    if has(node, Trait.RESHAPES) or (node.op_type == "Cast" and inputs[0].elem_type == TensorProto.INT32):
        return _entries(inputs[0], depth)
    if node.op_type not in ("Concat", *_ARITHMETIC) or not all(parts := [_entries(each, depth) for each in inputs]):
        return []
    if node.op_type == "Concat":
        return [entry for part in parts for entry in part]
    count = max(map(len, parts))
    return list(map(_ARITHMETIC[node.op_type], *(part * (count // len(part)) for part in parts)))
