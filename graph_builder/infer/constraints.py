"""A schema's type constraints: which element types a call may have, and which its outputs then get."""

from collections.abc import Sequence

from graph_builder.errors import DTypeError
from graph_builder.ir.value import Value
from graph_builder.schemas import Formal, Schema, history
from graph_builder.types import TensorType, Type, elem_name, without_shape


def output_elem_types(schema: Schema, inputs: Sequence[Value | None], count: int) -> list[int]:
    """Checks the inputs' types, and returns each output's element type, or 0 where the constraints leave it open."""
    bound: dict[str, Type] = {}
    for index, value in enumerate(inputs if schema.inputs else ()):
        if value is None or value.type is None or not value.type.signature:
            continue
        formal = schema.input(index)
        if value.type.signature not in formal.allowed:
            raise DTypeError(_refusal(schema, index, value.type))
        first = bound.setdefault(formal.variable, value.type)
        if formal.variable and first.signature != value.type.signature:
            raise DTypeError(
                f"the inputs must have one type, not {_type_name(first)} and {_type_name(value.type)}. Cast one."
            )
    return [_elem_type(schema.output(index), bound) for index in range(count)]


def _elem_type(formal: Formal, bound: dict[str, Type]) -> int:
    known = bound.get(formal.variable) if formal.variable else None
    if isinstance(known, TensorType):
        return known.elem_type
    return formal.elem_types[0] if len(formal.allowed) == len(formal.elem_types) == 1 else 0


def _type_name(type_: Type) -> str:
    return elem_name(type_.elem_type) if type(type_) is TensorType else str(without_shape(type_))


def _refusal(schema: Schema, index: int, type_: Type) -> str:
    formal = schema.input(index)
    for later in history(schema.domain, schema.name):
        if later.since > schema.since and type_.signature in later.input(index).allowed:
            return f"{_type_name(type_)} as the input {formal.name} needs opset {later.since}."
    allowed = ", ".join(map(elem_name, formal.elem_types[:10])) + ", ..." * (len(formal.elem_types) > 10)
    return f"the input {formal.name} cannot be {_type_name(type_)}. It takes {allowed or 'no plain tensor'}."
