"""The caches of checked calls.

A call with the same types and literals as an earlier one is only written. One that differs in shapes, or in the values
of its literal operands, is inferred too, but is not bound to its schema again.
"""

import math
from collections.abc import Sequence
from copy import deepcopy
from operator import is_
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from graph_builder.dims import same
from graph_builder.ir.value import Value
from graph_builder.ops.call import Fact
from graph_builder.schemas import Schema
from graph_builder.types import Array

_INT = frozenset([int])
_SMALL = 8  # elements
Key = tuple[Any, ...]
Source = int | Array | None  # where an input comes from: an operand's index, a constant, or nothing


class CheckedCall(NamedTuple):
    attrs: dict[str, Any]
    facts: Sequence[Fact]
    sources: Sequence[Source] | None  # None if the inputs are the operands, as they are given


class Binding(NamedTuple):
    """How the calls of one signature fit their schema."""

    schema: Schema
    attrs: dict[str, Any]
    output_count: int
    positional: int  # the number of operands that are inputs; any others are None
    by_keyword: Sequence[Any]  # the further inputs
    is_direct: bool  # whether the inputs are the operands, as they are given


class CheckedCalls(dict[Key, CheckedCall | None]):
    """Keyed by the operator, the types and contents of its values, and the tokens of its literals."""

    def __init__(self) -> None:
        self.bindings: dict[Key | None, Binding | None] = {}  # by signature

    def clear(self) -> None:
        super().clear()
        self.bindings.clear()


def token(literal: Any) -> tuple[Any, ...] | None:
    """A cache key for a plain Python value, which distinguishes 1 from True and 0.0 from -0.0.

    None for any other value.
    """
    kind = type(literal)
    if kind is list or kind is tuple:
        return (list, *literal) if _INT.issuperset(map(type, literal)) else None
    if kind is float:
        return kind, literal.hex()
    return (kind, literal) if kind is int or kind is str or kind is bool or literal is None else None


def keyword_token(name: str, literal: Any) -> tuple[Any, ...] | None:
    """As `token`, but also for the small tensor that a `Constant` or a `ConstantOfShape` takes."""
    if name == "value":
        if type(literal) is np.ndarray and literal.size <= _SMALL and literal.dtype.kind in "biuf":
            return np.ndarray, literal.dtype, literal.shape, literal.tobytes()
        if type(literal) is TensorProto and math.prod(literal.dims) <= _SMALL:
            return TensorProto, literal.SerializeToString()
    return token(literal)


def signature_of(
    domain: str, op_type: str, operands: Sequence[Any], keywords: dict[str, Any], count: int | None
) -> Key | None:
    """All that binding a call depends on: no shape, and no value of an operand. None unless the keywords are plain."""
    signature: list[Any] = [op_type, domain, count]
    for operand in operands:
        kind = type(operand)
        if kind is Value:
            signature.append(operand._type.signature if operand._type else "")
        else:
            signature.append((operand.dtype,) if kind is np.ndarray else kind)  # a dtype alone may equal a type
    for name in keywords:
        if not (mark := keyword_token(name, keywords[name])):
            return None
        signature.append((name, mark))
    return tuple(signature)


def binding_of(
    schema: Schema,
    operands: Sequence[Any],
    fitted: Sequence[Any],
    inputs: Sequence[Value | None],
    attrs: dict[str, Any],
    count: int,
) -> Binding | None:
    """The cache entry for a signature. None unless each operand kept its position."""
    if len(operands) > schema.max_inputs or not all(map(is_, operands, fitted)):
        return None
    positional = min(len(operands), len(fitted))
    is_direct = len(operands) == len(inputs) and all(map(_is_as_given, inputs, operands))
    return Binding(schema, attrs, count, positional, deepcopy(fitted[positional:]), is_direct)


def checked_call_of(
    operands: Sequence[Any], inputs: Sequence[Value | None], attrs: dict[str, Any], facts: Sequence[Fact]
) -> CheckedCall | None:
    """The cache entry for a call. None unless values and arrays became inputs unchanged, and the rest constants."""
    given = [index for index, operand in enumerate(operands) if type(operand) in (Value, np.ndarray)]
    if not all(index < len(inputs) and _is_as_given(inputs[index], operands[index]) for index in given):
        return None
    if len(given) == len(operands) == len(inputs):
        return CheckedCall(attrs, facts, None)
    sources: list[Source] = []
    for index, value in enumerate(inputs):
        if index in given or value is None:
            sources.append(None if value is None else index)
        elif value.tensor is None:
            return None
        else:
            sources.append(value.tensor.numpy().copy())
    return CheckedCall(attrs, facts, sources)


def _is_as_given(value: Value | None, operand: Any) -> bool:
    if value is None or value._tensor is None or type(operand) is not np.ndarray:
        return value is operand and value is not None
    array = value._tensor.numpy()
    return bool(array.dtype == operand.dtype and same(array.shape, operand.shape))
