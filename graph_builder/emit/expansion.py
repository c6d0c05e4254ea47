"""Writes an op as the function body that `onnx.defs` gives it, simplified for the types at hand."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import FunctionProto, TensorProto, TypeProto, helper

from graph_builder.dims import Dim, at_least, divide_exactly
from graph_builder.emit.draft import Draft
from graph_builder.emit.literals import converted, input_values
from graph_builder.emit.signature import Arguments, static_value
from graph_builder.errors import OpsetError
from graph_builder.ir.attributes import AttributeRef
from graph_builder.ir.constants import constant_attribute
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.schemas import Schema
from graph_builder.serde.reader import Reader
from graph_builder.serde.writer import Writer
from graph_builder.types import DTYPES, TensorType, is_float


def expand(emitter: Draft, schema: Schema, call: Arguments, count: int) -> Sequence[Value] | None:
    """The results, or None if the op has no body that the target opset can express."""
    inputs = input_values(emitter, schema, call.operands)
    facts = emitter.inference.rule_facts(schema, inputs, call.attrs, count)
    if schema.name == "CastLike" and inputs[0] and inputs[1] and inputs[1].elem_type:
        return [emitter.op("Cast", inputs[0], to=inputs[1].elem_type, **call.attrs)]
    proto = _body(schema, inputs, call.attrs, count)
    if proto is None:
        return None
    body = Reader().function(proto)
    if any(node.subgraphs for node in body):
        return None
    arguments = {name: spec.default for name, spec in schema.attributes.items()} | call.attrs
    values: dict[Value | None, Value | None] = dict(zip(body.inputs, inputs, strict=False))
    for node in body:
        attrs = {name: arguments.get(v.name) if isinstance(v, AttributeRef) else v for name, v in node.attrs.items()}
        try:
            results = _write(emitter, node, [values.get(value) for value in node.inputs], attrs)
        except OpsetError:
            return None
        values.update(zip(node.outputs, results, strict=True))
    outputs = [value for output in body.outputs[:count] if (value := values.get(output))]
    for value, (type_, _) in zip(outputs, facts, strict=False):
        if isinstance(type_, TensorType) and value.type is not type_ and value.producer and value not in inputs:
            emitter.with_type_stated(value, type_)
    emitter.expansions += 1
    return outputs if len(outputs) == count else None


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


def _write(emitter: Draft, node: Node, inputs: list[Any], attrs: dict[str, Any]) -> Sequence[Value]:
    op_type = node.op_type
    if op_type == "Constant" and (tensor := constant_attribute(attrs)):
        return [emitter.literal(tensor.numpy())]
    if op_type == "Identity":
        return inputs
    if op_type in ("Cast", "CastLike") and (to := attrs.get("to") or inputs[1].elem_type):
        known = static_value(inputs[0]) if inputs[0].tensor and inputs[0].tensor.size == 1 and is_float(to) else None
        return [emitter.cast(inputs[0], to) if known is None else emitter.literal(converted(known, to), to)]
    if op_type == "Mul" and inputs[0].content == (1,) and inputs[0].shape == ():
        return inputs[1:]
    if op_type == "Softmax":  # before opset 13, which converting can reach, it has another default
        attrs = {"axis": -1} | attrs
    if op_type == "Reshape":
        inputs[1], attrs = _exact_target(inputs[0], inputs[1], attrs)
    mark = emitter.mark()
    results = emitter.call("", op_type, inputs, attrs, len(node.outputs))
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


def _exact_target(x: Value, target: Value, attrs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The bodies reshape to sizes that they read from shapes, and do not reckon with one of them being 0."""
    sizes = target.content
    if sizes is None or x.shape is None or None in sizes or None in x.shape or attrs.get("allowzero"):
        return target, attrs
    known = [x.shape[axis] if size == 0 and axis < len(x.shape) else size for axis, size in enumerate(sizes)]
    if not any(isinstance(size, Dim) for size in known) or not all(size == -1 or at_least(size, 0) for size in known):  # type: ignore[arg-type]
        return target, attrs
    if -1 in known:
        rest = divide_exactly(math.prod(x.shape), -math.prod(known))  # type: ignore[arg-type]
        if rest is None:
            return target, attrs
        known[known.index(-1)] = rest
    return target if known == list(sizes) else known, {"allowzero": 1}
