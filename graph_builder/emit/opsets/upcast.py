"""Upcasts: computes in a wider type where an opset or onnxruntime does not support the given one."""

from collections.abc import Sequence

from onnx import TensorProto

from graph_builder import targets
from graph_builder.emit.ir_builder import IRBuilder
from graph_builder.ir.value import Value
from graph_builder.ops.registry import Trait, operator_of
from graph_builder.schemas import Schema
from graph_builder.types import is_float

_INT32, _INT64, _FLOAT, _DOUBLE = TensorProto.INT32, TensorProto.INT64, TensorProto.FLOAT, TensorProto.DOUBLE
_SMALL = (TensorProto.BOOL, TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)
# For each type, the wider types that represent all its values exactly.
_WIDER: dict[int, tuple[int, ...]] = {
    **dict.fromkeys(_SMALL, (_INT32, _INT64, _FLOAT)),
    _INT32: (_INT64, _DOUBLE),
    TensorProto.UINT32: (_INT64, _DOUBLE),
    TensorProto.FLOAT16: (_FLOAT,),
}


def widening_for(
    schema: Schema, opset: int, operands: Sequence[object], for_runtime: bool
) -> tuple[str, int, int] | None:
    """The type variable to widen, its type and the wider one. None if that is needless, or could change the results.

    It is needed where the version refuses a type, and `for_runtime` also where only a wider type has a kernel.
    """
    traits = operator_of(schema).traits
    if not traits & (Trait.WIDENS | Trait.MOVES):
        return None
    types = [each.elem_type if isinstance(each, Value) else 0 for each in operands[: schema.max_inputs]]
    for index, narrow in enumerate(types):
        formal = schema.input(index)
        if narrow not in _WIDER or not formal.variable:
            continue
        is_allowed = narrow in formal.elem_types
        if is_allowed and (not for_runtime or targets.runs_call(schema, opset, types)):
            continue
        wider = [each for each in _WIDER[narrow] if each in formal.elem_types]
        if traits & Trait.WRAPS:
            wider = [each for each in wider if is_float(each) == is_float(narrow)]
        running = [each for each in wider if targets.runs(schema, {formal.variable: each})]
        if candidates := running or ([] if is_allowed else wider):
            return formal.variable, narrow, candidates[0]
    return None


def write_widened(
    emitter: IRBuilder,
    schema: Schema,
    widening: tuple[str, int, int],
    operands: Sequence[object],
    keywords: dict[str, object],
    count: int | None,
) -> list[Value]:
    """Casts the data to the wider type, and the results back."""
    variable, narrow, wide = widening
    emitter.legalized += 1

    def widened(index: int, operand: object) -> object:
        is_data = index < schema.max_inputs and schema.input(index).variable == variable
        return emitter.cast(operand, wide) if is_data and isinstance(operand, Value) else operand

    results = emitter.call(
        schema.domain, schema.name, [widened(*each) for each in enumerate(operands)], keywords, count
    )
    return [
        emitter.cast(value, narrow) if schema.output(index).variable == variable else value
        for index, value in enumerate(results)
    ]
