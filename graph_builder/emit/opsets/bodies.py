"""Expands a call into its operator's body: the registered one, or else the function body from `onnx.defs`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import FunctionProto, TensorProto, TypeProto, helper

from graph_builder.dims import Dim, at_least, divide_exactly, known_in, same
from graph_builder.emit.ir_builder import IRBuilder
from graph_builder.emit.literals import converted
from graph_builder.emit.opsets.op_writer import writer_for
from graph_builder.emit.opsets.version_adapters import values_of
from graph_builder.emit.signature import static_value
from graph_builder.ir.attributes import AttributeRef
from graph_builder.ir.constants import constant_attribute
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.call import Call, UnknownError
from graph_builder.ops.registry import operator_of
from graph_builder.schemas import Schema
from graph_builder.serde.reader import Reader
from graph_builder.serde.writer import Writer
from graph_builder.types import DTYPES, TensorType, Type, is_float


def write_body(emitter: IRBuilder, call: Call) -> Sequence[Value] | None:
    """The results, or None, with nothing written, if the operator has no body for this call.

    The list is shorter than `call.count` only by unused outputs. `OpsetError` means that the body needs a newer opset.
    """
    if any(isinstance(value, AttributeRef) for value in call.attrs.values()):
        return None  # a body depends on the values of its attributes, and the function's caller may give none
    for write in (_registered_body, _function_body):
        with emitter.atomic() as mark:
            results = write(emitter, replace(call, attrs=dict(call.attrs), writer=call.writer or writer_for(emitter)))
        if results is not None and len(results) >= needed_outputs(call):
            emitter.prune(mark, results[: call.count])
            emitter.expansions += 1
            return results[: call.count]
        emitter.rollback(mark)
    return None


def needed_outputs(call: Call) -> int:
    """How many results a form of the call must give: up to the last that is read."""
    read = (index for index, value in enumerate(call.outputs) if value.is_needed())
    return 1 + max(read, default=0) if call.outputs else call.count


def state_types(emitter: IRBuilder, call: Call, results: Sequence[Value], types: Sequence[Type | None]) -> None:
    """Annotates a body's results with `types`: an operator's own rule often infers more than its body does."""
    for value, type_ in zip(results, types, strict=False):
        if isinstance(type_, TensorType) and value.type is not type_ and value.producer and value not in call.inputs:
            emitter.with_type_stated(value, type_)


def _registered_body(emitter: IRBuilder, call: Call) -> Sequence[Value] | None:
    body = operator_of(call.schema).body
    if body is None:
        return None
    try:
        return values_of(body(call))
    except UnknownError:
        return None


def _function_body(emitter: IRBuilder, call: Call) -> Sequence[Value] | None:
    """Expands the function body from `onnx.defs`, simplified for the types of this call."""
    proto = _body(call.schema, call.inputs, call.attrs, call.count)
    body = None if proto is None else Reader().function(proto)
    if body is None or any(node.subgraphs for node in body):
        return None
    arguments = {name: spec.default for name, spec in call.schema.attributes.items()} | call.attrs
    values: dict[Value | None, Value | None] = dict(zip(body.inputs, call.inputs, strict=False))
    for node in body:
        attrs = {name: arguments.get(v.name) if isinstance(v, AttributeRef) else v for name, v in node.attrs.items()}
        results = _write(emitter, node, [values.get(value) for value in node.inputs], attrs)
        values.update(zip(node.outputs, results, strict=True))
    return [value for output in body.outputs[: call.count] if (value := values.get(output))]


def _body(schema: Schema, inputs: Sequence[Value | None], attrs: dict[str, Any], count: int) -> FunctionProto | None:
    source: Any = schema.source
    if source.has_function:
        return FunctionProto.FromString(source.get_function_with_opset_version(min(source.function_opset_versions)))
    if not source.has_context_dependent_function or not all(value is None or value.elem_type for value in inputs):
        return None
    names = [f"in{index}" if value else "" for index, value in enumerate(inputs)]
    node = helper.make_node(schema.name, names, [f"out{index}" for index in range(count)])
    for name, value in attrs.items():
        Writer().attribute(node.attribute.add(), name, value)
    types = [(value.type.proto if value and value.type else TypeProto()).SerializeToString() for value in inputs]
    version = min(source.context_dependent_function_opset_versions)
    proto = FunctionProto.FromString(
        source.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
    )
    return proto if proto.node else None


def _write(emitter: IRBuilder, node: Node, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Value]:
    op_type = node.op_type
    if op_type == "Constant" and (tensor := constant_attribute(attrs)):
        return [emitter.literal(tensor.numpy())]
    if op_type == "Identity":
        return inputs
    if op_type in ("Cast", "CastLike") and (to := attrs.get("to") or inputs[1].elem_type):
        known = static_value(inputs[0]) if inputs[0].tensor and inputs[0].tensor.size == 1 and is_float(to) else None
        return [emitter.cast(inputs[0], to) if known is None else emitter.literal(converted(known, to), to)]
    if op_type == "Mul" and same(inputs[0].content, (1,)) and inputs[0].shape == ():
        return inputs[1:]
    if op_type == "Reshape":
        inputs[1], attrs = _exact_target(inputs[0], inputs[1], attrs)
    mark = emitter.mark()
    results = writer_for(emitter).call("", op_type, inputs, attrs, len(node.outputs))
    if (
        len(results) == 1
        and results[0].elem_type in (TensorProto.INT64, TensorProto.BOOL)
        and results[0].content is not None
    ):
        content, shape, elem_type = results[0].content, results[0].shape, results[0].elem_type
        if all(isinstance(item, int) for item in content):
            emitter.rollback(mark)
            return [emitter.literal(np.array(content, DTYPES[elem_type]).reshape(shape))]
    return results


def _exact_target(x: Value, target: Value, attrs: dict[str, object]) -> tuple[object, dict[str, object]]:
    """Corrects a Reshape's target for empty tensors.

    onnx's bodies reshape to sizes read from shapes, and ignore that one may be 0.
    """
    sizes = target.content
    if sizes is None or x.shape is None or None in sizes or None in x.shape or attrs.get("allowzero"):
        return target, attrs
    known = [x.shape[axis] if same(size, 0) and axis < len(x.shape) else size for axis, size in enumerate(sizes)]
    is_valid = all(same(size, -1) or at_least(size, 0) for size in known)  # type: ignore[arg-type]
    if not is_valid or not any(isinstance(size, Dim) for size in known):
        return target, attrs
    if known_in(-1, known):
        symbolic = math.prod(size for size in known if isinstance(size, Dim))
        rest = divide_exactly(math.prod(x.shape), symbolic)  # type: ignore[arg-type]
        fixed = -math.prod(size for size in known if isinstance(size, int))
        if rest is None or not fixed:
            return target, attrs
        known = [rest // fixed if same(size, -1) else size for size in known]
    return target if same(known, list(sizes)) else known, {"allowzero": 1}
