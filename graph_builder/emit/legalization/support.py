"""Whether a target runs a call as it is, and if not, why."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from onnx import TensorProto

from graph_builder.emit.legalization.float64 import promotion_behind
from graph_builder.ops.call import Call
from graph_builder.ops.registry import Trait, operator_of
from graph_builder.schemas import Schema, find_schema, history
from graph_builder.targets.target import Target, type_variables
from graph_builder.types import elem_name


def input_types(call: Call) -> tuple[int, ...]:
    return tuple([value.elem_type if value else 0 for value in call.inputs])


@lru_cache(maxsize=8192)
def has_kernel_for_types(target: Target, schema: Schema, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> bool:
    if schema.name == "Constant" and not schema.domain:  # runtimes make it an initializer
        return True
    return target.has_kernel(schema, type_variables(schema, inputs, outputs))


def has_kernel(target: Target, call: Call, schema: Schema | None = None) -> bool:
    """Whether there is a kernel for the call's types and attributes, at its own version or at that of `schema`."""
    schema = schema or call.schema
    return (
        target.takes_arguments(schema, len(call.inputs), call.attrs)
        and has_kernel_for_types(target, schema, input_types(call), tuple(call.elem_types))
        and not target.refused_attributes(schema, call.attrs)
    )


def runs_at(target: Target, call: Call, opset: int) -> bool:
    """Whether the target would run the call at an opset, with a kernel or as its function body."""
    schema = find_schema(call.schema.domain, call.schema.name, opset)
    return schema is not None and (has_kernel(target, call, schema) or target.runs_as_function(schema, opset))


def older_opset_with_kernel(target: Target, call: Call) -> int:
    """The newest opset below the call's own version at which there is a kernel for it, or 0."""
    older = [version for version in history(call.schema.domain, call.schema.name) if version.since < call.schema.since]
    return call.schema.since - 1 if older and not call.schema.domain and has_kernel(target, call, older[-1]) else 0


def why_no_kernel(target: Target, call: Call, opset: int) -> str:
    schema = call.schema
    what = _described(schema.name, _chosen_types(call), target.refused_attributes(schema, call.attrs))
    if operator_of(schema).traits & Trait.CASTS and call.elem_types[0]:
        what += f" to {elem_name(call.elem_types[0])}"
    domain = f" of the domain {schema.domain!r}" if schema.domain else ""
    message = f"{target.name} has no kernel for {what} at opset {opset}{domain}."
    if not target.takes_arguments(schema, len(call.inputs), call.attrs):
        return f"{target.name} has an older {schema.name}, which lacks some of these inputs or attributes."
    if older := older_opset_with_kernel(target, call):
        return f"{message} It has one at opset {older}."
    double = next((value for value in call.inputs if value and value.elem_type == TensorProto.DOUBLE), None)
    if double and target.has_kernel(schema, {schema.input(call.inputs.index(double)).variable: TensorProto.FLOAT}):
        return f"{message} {double.name!r} is float64{promotion_behind(double)}: call .astype(np.float32) on it."
    return message


def _chosen_types(call: Call) -> list[int]:
    """The element types of a call that could have been others: those of its inputs, or else of its outputs."""
    formals = map(call.schema.input, range(len(call.inputs)))
    chosen = [each for formal, each in zip(formals, input_types(call), strict=True) if len(formal.elem_types) > 1]
    return chosen or call.elem_types


def _described(op_type: str, elem_types: Sequence[int], attributes: Mapping[str, Any] | None) -> str:
    if attributes:
        return f"{op_type} with {', '.join(f'{name}={value!r}' for name, value in attributes.items())}"
    names = dict.fromkeys(elem_name(each) for each in elem_types if each)
    return f"{op_type} of {' and '.join(names) or 'this type'}"
