"""The cache of checked calls: a call with the same types and literals as an earlier one is not checked again."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graph_builder.dims import same
from graph_builder.ir.value import Value
from graph_builder.ops.call import Fact
from graph_builder.types import Array

_INT = frozenset([int])
Source = int | Array | None  # where an input comes from: an operand's index, a constant, or nothing


class CheckedCall(NamedTuple):
    attrs: dict[str, Any]
    facts: Sequence[Fact]
    sources: Sequence[Source] | None  # None if the inputs are the operands, as they are given


class CheckedCalls(dict[tuple[Any, ...], CheckedCall | None]):
    """Keyed by signature: the operator, the types and contents of its values, and the tokens of its literals."""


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
    if value is None or value.tensor is None or type(operand) is Value:
        return value is operand
    array = value.tensor.numpy()
    return bool(array.dtype == operand.dtype and same(array.shape, operand.shape))
