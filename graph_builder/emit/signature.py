"""Binds a call's arguments to a schema, whether they are given as an older or a newer opset takes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto

from graph_builder.dims import same
from graph_builder.emit.literals import as_tensor, is_symbolic
from graph_builder.errors import OpsetError, SignatureError, suggestion
from graph_builder.interop import native
from graph_builder.ir.attributes import ITEM_KINDS, AttributeRef, EmptyList, as_attribute, is_plain_list, kind_of
from graph_builder.ir.constants import constant_of
from graph_builder.ir.graph import Graph
from graph_builder.ir.value import INPUT, Value
from graph_builder.ops import operator_of
from graph_builder.schemas import ANY_KIND, Schema, history
from graph_builder.tensors import Tensor
from graph_builder.types import elem_type_of


@dataclass
class Arguments:
    """A call's arguments, bound to one schema. `newer` holds those that only later versions of the op accept."""

    operands: list[Any]
    attrs: dict[str, Any]
    newer: dict[str, Any] = field(default_factory=dict)

    def put(self, schema: Schema, name: str, operand: Any) -> None:
        position = schema.positions[name]
        self.operands += [None] * (position + 1 - len(self.operands))
        if self.operands[position] is not None:
            raise SignatureError(f"the input {name!r} is given twice.")
        self.operands[position] = operand


def fit(schema: Schema, operands: Sequence[Any], keywords: dict[str, Any]) -> Arguments:
    versions = history(schema.domain, schema.name)
    rules = operator_of(schema).arguments
    later = [version for version in versions if version.since > schema.since]
    call = Arguments(list(operands[: schema.max_inputs]), {})
    named = [(name, value) for name, value in keywords.items() if value is not None]
    for index, operand in enumerate(operands[schema.max_inputs :], schema.max_inputs):
        taker = next((version for version in later if index < version.max_inputs), None)
        if operand is not None and taker is None:
            raise SignatureError(f"too many inputs, {len(operands)} for at most {schema.max_inputs}: {schema}.")
        if operand is not None and taker is not None:
            named.append((taker.input(index).name, operand))
    for given, value in named:
        is_known = given in schema.attributes or given in schema.positions
        name = given if is_known else rules.synonyms.get(given, given)
        if name in call.attrs:
            raise SignatureError(f"{name!r} is given twice.")
        becomes_input = any(name in each.positions or rules.synonyms.get(name) in each.positions for each in later)
        if name in schema.positions:
            call.put(schema, name, value)
        elif becomes_input and (name not in schema.attributes or static_value(value) is None):
            call.newer[name] = value
        elif name in schema.attributes:
            held = static_value(value) if becomes_input else value
            call.attrs[name] = attribute_value(name, schema.attributes[name].kind, held)
        elif spec := next((version.attributes[name] for version in later if name in version.attributes), None):
            if not _is_same(attribute_value(name, spec.kind, value), rules.implied.get(name, spec.default)):
                call.newer[name] = value
        else:
            older = any(name in version.attributes for version in versions)
            hint = " Only older opsets have it." if older else suggestion(name, [*schema.attributes, *schema.positions])
            raise SignatureError(f"there is no attribute {name!r}.{hint}\n  {schema}")
    while len(call.operands) > schema.min_inputs and call.operands[-1] is None:
        call.operands.pop()
    return call


def check_complete(schema: Schema, call: Arguments) -> None:
    for index in range(max(schema.min_inputs, len(call.operands))):
        formal = schema.input(index)
        if not formal.optional and (index >= len(call.operands) or call.operands[index] is None):
            raise SignatureError(f"the input {formal.name!r} is missing: {schema}.")
    for name, spec in schema.attributes.items():
        if spec.required and name not in call.attrs:
            raise SignatureError(f"the attribute {name!r} is missing: {schema}.")


def check_choices(schema: Schema, attrs: dict[str, Any], opset: int) -> None:
    """Checks the string attributes that can have only a few values."""
    for name, choices in operator_of(schema).arguments.choices.items():
        value = attrs.get(name)
        if not value or not isinstance(value, str):
            continue
        if value not in choices:
            raise SignatureError(f"the attribute {name!r} cannot be {value!r}.{suggestion(value, choices)}")
        if choices[value].start > max(opset, schema.since):
            raise OpsetError(f"{name}={value!r} needs opset {choices[value].start}, and the target is {opset}.")
        if choices[value].stop <= opset:
            raise OpsetError(f"{name}={value!r} was dropped in opset {choices[value].stop}, and the target is {opset}.")


def static_value(operand: Any) -> Any:
    """An operand as something that an attribute could hold, or None if it is known only when the model runs."""
    if isinstance(operand, Value):
        if operand.content is not None and all(isinstance(item, (int, float)) for item in operand.content):
            return np.reshape(operand.content, operand.shape or ())
        tensor = (
            constant_of(operand.producer) if operand.producer else None if operand.flags & INPUT else operand.tensor
        )
        return tensor.numpy() if tensor else None
    return None if is_symbolic(operand) else Tensor(operand).numpy() if isinstance(operand, TensorProto) else operand


def _is_same(value: Any, implied: Any) -> bool:
    are_floats = isinstance(value, float) and isinstance(implied, float)
    return bool(np.float32(value) == np.float32(implied) if are_floats else same(value, implied))


def attribute_value(name: str, kind: int, value: Any) -> Any:
    """A user's value as an attribute of the kind that the schema gives."""
    if isinstance(value, AttributeRef):
        return value
    if isinstance(value, Value) or is_symbolic(value):
        raise SignatureError(f"the attribute {name!r} must be known now, and cannot depend on the model's inputs.")
    if kind in ITEM_KINDS:
        items = value.ravel().tolist() if isinstance(value, np.ndarray) else value
        items = items if isinstance(items, (list, tuple, range)) else [items]
        if is_plain_list(items, ITEM_KINDS[kind]):
            return tuple(items)
        return tuple(attribute_value(name, ITEM_KINDS[kind], item) for item in items) or EmptyList(kind)
    if kind == AttributeProto.TENSOR and not isinstance(value, (str, Graph)):
        return as_tensor(value)
    if isinstance(value, np.ndarray) and value.size == 1 and kind != ANY_KIND:
        value = value.item()
    value = native(value)
    if kind in (AttributeProto.INT, ANY_KIND) and (
        isinstance(value, (type, np.dtype)) or (kind and name == "to" and isinstance(value, str))
    ):
        return elem_type_of(value)
    held = as_attribute(name, value)
    if kind == ANY_KIND:
        return held
    if kind == AttributeProto.FLOAT and isinstance(held, int):
        return float(held)
    if kind == AttributeProto.INT and isinstance(held, float) and held.is_integer():
        held = int(held)
    if kind_of(held) != kind or (isinstance(held, int) and not -(2**63) <= held < 2**63):
        wanted = AttributeProto.AttributeType.Name(kind).lower()
        raise SignatureError(
            f"the attribute {name!r} must be {'an' if wanted == 'int' else 'a'} {wanted}, not {value!r:.60}."
        )
    return held


def output_count(schema: Schema, call: Arguments, asked: int | None) -> int:
    """The number of outputs: what was asked for, else what follows from the call, else the required ones."""
    count = _implied_count(schema, call) if asked is None else asked
    least, most = max(schema.min_outputs, 1), schema.max_outputs
    if not least <= count <= most:
        wanted = least if least == most else f"{least} to {most}" if most < 1000 else f"at least {least}"
        raise SignatureError(f"the number of its outputs is {wanted}, not {count}.")
    return count


def _implied_count(schema: Schema, call: Arguments) -> int:
    count = operator_of(schema).arguments.count
    if count is None:
        return max(schema.min_outputs, 1)
    named = {formal.name: operand for formal, operand in zip(schema.inputs, call.operands, strict=False)}
    return count(named | call.attrs | call.newer)
