"""The schema of a user's operator, read from the signature of its Python function."""

import inspect
import typing
from collections.abc import Callable
from dataclasses import replace
from inspect import Parameter

import numpy as np
from onnx import AttributeProto, TensorProto
from onnx.defs import OpSchema

from graph_builder.emit.signature import attribute_value
from graph_builder.errors import SignatureError
from graph_builder.ir.attributes import LIST_KINDS, kind_of
from graph_builder.schemas import ANY_KIND, AttributeSpec, Schema, digest
from graph_builder.tensors import Tensor
from graph_builder.types import DTYPES, elem_type_of

STRUCTURE = "input_structure"  # the attribute that says how a node's inputs are nested
_CALL_OPTIONS = ("name", "outputs", "domain", "doc_string", "output_types", "overload", STRUCTURE)
_TENSORS = [f"tensor({name.lower()})" for name, code in TensorProto.DataType.items() if code]
_ANY_TYPE = [*_TENSORS, *(f"{wrapper}({tensor})" for wrapper in ("seq", "optional") for tensor in _TENSORS)]
_ANNOTATED_KINDS: dict[object, int] = {
    bool: AttributeProto.INT,
    int: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    str: AttributeProto.STRING,
    np.ndarray: AttributeProto.TENSOR,
}


def schema_of(function: Callable[..., object], domain: str, version: int) -> Schema:
    """The schema for a function. Inputs and outputs may have any type, and the function itself rejects wrong ones."""
    name, parameters = getattr(function, "__name__", ""), list(inspect.signature(function).parameters.values())
    if not name.isidentifier() or name.startswith("_"):
        raise SignatureError(f"an operator is named after its function, and {name!r} cannot be an op type.")
    for each in parameters:
        if each.kind == Parameter.VAR_KEYWORD:
            raise SignatureError(f"{name} takes **{each.name}, but an operator names each of its attributes.")
        if each.name in _CALL_OPTIONS:
            raise SignatureError(f"{name} cannot have a parameter {each.name!r}, which every call takes for itself.")
    inputs = [each for each in parameters if each.kind != Parameter.KEYWORD_ONLY]
    variadic = OpSchema.FormalParameterOption.Variadic
    source = OpSchema(
        name,
        domain,
        version,
        inspect.getdoc(function) or "",
        inputs=[_formal(each) for each in inputs],
        outputs=[OpSchema.FormalParameter("results", "T", param_option=variadic, is_homogeneous=False)],
        type_constraints=[(variable, _ANY_TYPE, "") for variable in ("T", *(f"T_{each.name}" for each in inputs))],
    )
    return replace(digest(source), attributes={each.name: _spec(each) for each in parameters[len(inputs) :]})


def with_nested_inputs(schema: Schema) -> Schema:
    """Extends a schema to also accept any number of inputs, which are the leaves of nested arguments."""
    rest = schema.outputs[0]._replace(name="leaves")
    inputs = [formal if formal.variadic else formal._replace(optional=True) for formal in schema.inputs]
    return replace(
        schema,
        inputs=(*inputs, *([] if inputs and inputs[-1].variadic else [rest])),
        attributes=schema.attributes | {STRUCTURE: AttributeSpec(AttributeProto.STRING, False, None)},
        min_inputs=0,
        max_inputs=schema.max_outputs,
    )


def _formal(parameter: Parameter) -> OpSchema.FormalParameter:
    options, variable = OpSchema.FormalParameterOption, f"T_{parameter.name}"
    if parameter.kind == Parameter.VAR_POSITIONAL:
        return OpSchema.FormalParameter(
            parameter.name, variable, param_option=options.Variadic, is_homogeneous=False, min_arity=0
        )
    option = options.Single if parameter.default is Parameter.empty else options.Optional
    return OpSchema.FormalParameter(parameter.name, variable, param_option=option)


def _spec(parameter: Parameter) -> AttributeSpec:
    """An attribute's type comes from its annotation, or else its default. Without either, each call decides."""
    default, kind = parameter.default, _annotated_kind(parameter.annotation)
    if default is Parameter.empty or default is None:
        return AttributeSpec(kind, default is Parameter.empty, None)
    held = attribute_value(parameter.name, kind, default)
    return AttributeSpec(kind or (ANY_KIND if held == () else kind_of(held)), False, held)


def _annotated_kind(annotation: object) -> int:
    if isinstance(annotation, str):
        return next((kind for type_, kind in _ANNOTATED_KINDS.items() if _name(type_) == annotation), ANY_KIND)
    if typing.get_origin(annotation) in (list, tuple) and (items := typing.get_args(annotation)):
        return LIST_KINDS.get(_annotated_kind(items[0]), ANY_KIND)
    return _ANNOTATED_KINDS.get(annotation, ANY_KIND) if isinstance(annotation, type) else ANY_KIND


def _name(type_: object) -> str:
    return getattr(type_, "__name__", "")


def _is_dtype(item: object) -> bool:
    return isinstance(item, (type, np.dtype))


def python_value(parameter: Parameter, held: object) -> object:
    """An attribute as the function expects it. A float is the same before and after a save rounds it to float32."""
    if isinstance(held, tuple):
        return tuple(python_value(parameter, item) for item in held)
    if isinstance(held, float):
        return float(str(np.float32(held)))
    if isinstance(held, int) and _is_dtype(parameter.default) and parameter.default is not Parameter.empty:
        return DTYPES[elem_type_of(held)]
    if isinstance(held, int) and (isinstance(parameter.default, bool) or parameter.annotation in (bool, "bool")):
        return bool(held)
    return held.numpy() if isinstance(held, Tensor) else held
