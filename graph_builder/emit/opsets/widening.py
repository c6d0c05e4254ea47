"""Computes in a wider type what an opset does not take in the type at hand."""

from collections.abc import Sequence
from typing import Any

from onnx import TensorProto

from graph_builder import targets
from graph_builder.emit.draft import Draft
from graph_builder.ir.value import Value
from graph_builder.ops.registry import Trait, operator_of
from graph_builder.schemas import Schema

_INT32, _INT64, _FLOAT, _DOUBLE = TensorProto.INT32, TensorProto.INT64, TensorProto.FLOAT, TensorProto.DOUBLE
_SMALL = (TensorProto.BOOL, TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)
# The types that hold each value of a type.
_WIDER: dict[int, tuple[int, ...]] = {
    **dict.fromkeys(_SMALL, (_INT32, _INT64, _FLOAT)),
    _INT32: (_INT64, _DOUBLE),
    TensorProto.UINT32: (_INT64, _DOUBLE),
    TensorProto.FLOAT16: (_FLOAT,),
}


def write_widened(
    draft: Draft, schema: Schema, operands: Sequence[Any], keywords: dict[str, Any], count: int | None
) -> list[Value] | None:
    """Casts the data that the version refuses, and the results back. None if that could change them."""
    if not operator_of(schema).traits & (Trait.WIDENS | Trait.MOVES):
        return None
    typed = [(schema.input(i), each.elem_type) for i, each in enumerate(operands) if isinstance(each, Value)]
    formal, narrow = next(((f, each) for f, each in typed if each and each not in f.elem_types), (None, 0))
    if formal is None or not formal.variable:
        return None
    allowed = [each for each in _WIDER.get(narrow, ()) if each in formal.elem_types]
    if operator_of(schema).traits & Trait.WRAPS:
        allowed = [each for each in allowed if each in (_INT32, _INT64)]
    if not allowed:
        return None
    wide = max(allowed, key=lambda each: targets.runs(schema, {formal.variable: each}))

    def widened(index: int, operand: Any) -> Any:
        is_data = isinstance(operand, Value) and schema.input(index).variable == formal.variable
        return draft.cast(operand, wide) if is_data else operand

    results = draft.call(schema.domain, schema.name, [widened(*each) for each in enumerate(operands)], keywords, count)
    return [
        draft.cast(value, narrow) if schema.output(index).variable == formal.variable else value
        for index, value in enumerate(results)
    ]
