"""Upcasts: computes in a wider type where an opset or a runtime does not support the given one."""

from collections.abc import Callable, Mapping, Sequence

from onnx import TensorProto

from graph_builder.emit.ir_builder import IRBuilder
from graph_builder.ir.value import Value
from graph_builder.ops.registry import Trait, operator_of
from graph_builder.schemas import Schema
from graph_builder.types import is_float

_INT32, _INT64, _FLOAT, _DOUBLE = TensorProto.INT32, TensorProto.INT64, TensorProto.FLOAT, TensorProto.DOUBLE
_SMALL = (TensorProto.BOOL, TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16)
# For each type, the wider types that represent all its values exactly.
_WIDER: dict[int, tuple[int, ...]] = {
    **dict.fromkeys(_SMALL, (_INT32, _INT64, _FLOAT)),
    TensorProto.UINT16: (_INT32, _INT64, TensorProto.UINT32, _FLOAT),
    _INT32: (_INT64, _DOUBLE),
    TensorProto.UINT32: (_INT64, _DOUBLE),
    TensorProto.FLOAT16: (_FLOAT,),
    TensorProto.BFLOAT16: (_FLOAT,),
}


def widening_for(
    schema: Schema, operands: Sequence[object], has_kernel: Callable[[Mapping[str, int]], bool] = lambda types: True
) -> tuple[str, int, int] | None:
    """The type variable to widen, its type and the wider one. None if that is needless, or could change the results.

    It is needed where the version refuses a type, or where only a wider type has a kernel. To compute in
    bfloat16 is to round the result of float32, so there it is right for any operator.
    """
    traits = operator_of(schema).traits
    is_exact = traits & (Trait.WIDENS | Trait.MOVES)
    for index, operand in enumerate(operands[: schema.max_inputs]):
        formal, narrow = schema.input(index), operand.elem_type if isinstance(operand, Value) else 0
        if not is_exact and (narrow != TensorProto.BFLOAT16 or _chooses_its_result_type(schema)):
            continue
        if not formal.variable or (narrow in formal.elem_types and has_kernel({formal.variable: narrow})):
            continue
        for wide in _wider(narrow, traits):
            if wide in formal.elem_types and has_kernel({formal.variable: wide}):
                return formal.variable, narrow, wide
    return None


def _chooses_its_result_type(schema: Schema) -> bool:
    """Whether it gives floats of a type that is no input's type variable, as Cast and EyeLike do."""
    result = schema.output(0)
    is_free = all(formal.variable != result.variable for formal in schema.inputs)
    return is_free and (not result.elem_types or any(map(is_float, result.elem_types)))


def _wider(narrow: int, traits: int) -> Sequence[int]:
    if narrow == TensorProto.UINT64:  # its bits fit int64
        return [_INT64] if traits & (Trait.MOVES | Trait.IGNORES_SIGNEDNESS) else []
    return [each for each in _WIDER.get(narrow, ()) if not traits & Trait.WRAPS or is_float(each) == is_float(narrow)]


def write_in_type(
    emitter: IRBuilder,
    schema: Schema,
    change: tuple[str, int, int],
    operands: Sequence[object],
    keywords: dict[str, object],
    count: int | None,
) -> list[Value]:
    """Casts the operands of one type variable from their own type to another, and the results back."""
    variable, own, other = change

    def converted(index: int, operand: object) -> object:
        is_data = index < schema.max_inputs and schema.input(index).variable == variable
        return emitter.cast(operand, other) if is_data and isinstance(operand, Value) else operand

    results = emitter.call(
        schema.domain, schema.name, [converted(*each) for each in enumerate(operands)], keywords, count
    )
    return [
        emitter.cast(value, own) if schema.output(index).variable == variable else value
        for index, value in enumerate(results)
    ]
