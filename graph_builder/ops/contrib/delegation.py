"""Delegates the inference or the cost of a contrib operator to a standard one."""

from collections.abc import Sequence
from dataclasses import replace

from graph_builder.dims import Size, differ
from graph_builder.errors import ShapeError
from graph_builder.ir.value import Value
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.registry import inference_of
from graph_builder.schemas import history
from graph_builder.types import TensorType


def as_standard(call: Call, op_type: str, inputs: Sequence[Value | None], /, **attrs: object) -> Call:
    """The call of a standard operator's newest version on these inputs, with the attributes that it knows."""
    schema = history("", op_type)[-1]
    shared = {name: value for name, value in call.attrs.items() if name in schema.attributes}
    return replace(call, schema=schema, inputs=inputs, attrs=shared | attrs)


def infer_as(call: Call, op_type: str, inputs: Sequence[Value | None], /, **attrs: object) -> list[Fact]:
    standard = as_standard(call, op_type, inputs, **attrs)
    rule = inference_of(standard.schema)
    assert rule is not None
    found = rule(standard)
    call.memoizable &= standard.memoizable
    return found if isinstance(found, list) else [found]


def shaped(shape: Sequence[Size]) -> Value:
    """A placeholder for an input that the operator rearranges or unpacks before it uses it."""
    return Value("", TensorType(0, shape))


def check_shape(call: Call, name: str, *expected: Size) -> None:
    value = call.operand(name)
    if value and value.shape is not None and any(map(differ, call.ranked(name, len(expected)), expected)):
        raise ShapeError(f"{name} must have the shape {list(expected)}, not {list(value.shape)}.")


def head_size(hidden: Size, heads: int) -> Size:
    if heads < 1 or differ(hidden % heads, 0):
        raise ShapeError(f"the size {hidden} does not divide into {heads} heads.")
    return hidden // heads
