"""The `Writer` through which operators' rules and transforms emit nodes, at any opset from 7 on."""

from collections.abc import Sequence
from typing import Any

from graph_builder.emit.ir_builder import IRBuilder
from graph_builder.emit.literals import input_values
from graph_builder.emit.opsets.upcast import widening_for, write_in_type
from graph_builder.emit.opsets.version_adapters import apply_changes, changes_between
from graph_builder.emit.opsets.versions import FIRST_LOWERED, version_taking
from graph_builder.emit.signature import Arguments, check_complete, output_count
from graph_builder.ir.value import Value
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.operands import Writer
from graph_builder.ops.registry import operator_of
from graph_builder.schemas import Schema, history
from graph_builder.types import TensorType, Type


def writer_for(emitter: IRBuilder) -> Writer:
    """A writer that interprets each call as opsets 13 and later do, and emits its equivalent at the model's opset."""
    return EmitterWriter(emitter)


def emitter_for(call: Call) -> IRBuilder:
    """The builder that a call emits into, for an operator's rule that is written with Vars."""
    assert isinstance(call.writer, EmitterWriter)
    return call.writer.emitter


class EmitterWriter:
    def __init__(self, emitter: IRBuilder) -> None:
        self.emitter = emitter

    @property
    def opset(self) -> int:
        return self.emitter.opset

    def call(
        self, domain: str, op_type: str, operands: Sequence[Any], keywords: dict[str, Any], outputs: int | None = None
    ) -> Sequence[Value]:
        emitter = self.emitter
        versions = () if domain or emitter.opset >= FIRST_LOWERED else history(domain, op_type)
        found = version_taking(versions, FIRST_LOWERED, operands, keywords)
        if found is None:
            return _write(emitter, domain, op_type, operands, keywords, outputs)
        schema, arguments = found
        count = output_count(schema, arguments, outputs)
        if not changes_between(schema, emitter.opset):
            return _write(emitter, domain, op_type, operands, keywords, count)
        with emitter.atomic() as mark:
            results = write_across(emitter, typed_call(emitter, schema, arguments, count)[0])
        emitter.prune(mark, results)
        return results

    def literal(self, literal: Any, elem_type: int = 0) -> Value:
        return self.emitter.literal(literal, elem_type)

    def with_type_stated(self, value: Value, type_: Type | None) -> None:
        self.emitter.with_type_stated(value, type_)


def typed_call(emitter: IRBuilder, schema: Schema, arguments: Arguments, count: int) -> tuple[Call, list[Fact]]:
    """A checked call of a version that the model's opset need not have, and its inferred outputs."""
    check_complete(schema, arguments)
    inputs = input_values(emitter, schema, arguments.operands)
    facts = emitter.inference.rule_facts(schema, inputs, arguments.attrs, count)[:count]
    elem_types = elem_types_of(facts, count)
    return Call(
        schema, inputs, arguments.attrs, count, elem_types, emitter.inference, writer=writer_for(emitter)
    ), facts


def elem_types_of(facts: Sequence[Fact], count: int) -> list[int]:
    known = [fact.type.elem_type if isinstance(fact.type, TensorType) else 0 for fact in facts]
    return known + [0] * (count - len(known))


def write_across(emitter: IRBuilder, call: Call) -> Sequence[Value]:
    """Writes a call of any version at the model's opset."""
    schema = call.schema
    call.attrs = _implied_attributes(schema, emitter.inference.schema(schema.domain, schema.name)) | call.attrs
    results = apply_changes(call, changes_between(schema, emitter.inference.opset(schema.domain)))
    return results or _write(emitter, schema.domain, call.schema.name, call.inputs, call.attrs, call.count)


def _implied_attributes(source: Schema, target: Schema | None) -> dict[str, object]:
    """The implied values of omitted attributes that only one of the two versions has."""
    return {
        name: source.default(name) if name in source.attributes else implied
        for name, implied in operator_of(source).arguments.implied.items()
        if target is not None and (name in source.attributes) != (name in target.attributes)
    }


def _write(
    emitter: IRBuilder,
    domain: str,
    op_type: str,
    operands: Sequence[Any],
    keywords: dict[str, Any],
    count: int | None,
) -> Sequence[Value]:
    schema = emitter.inference.schema(domain, op_type) or next(iter(history(domain, op_type)), None)
    widening = None if schema is None else widening_for(schema, operands)
    was_allowed, emitter.lowers_at_any_opset = emitter.lowers_at_any_opset, True
    try:
        if schema is None or widening is None:
            return emitter.call(domain, op_type, operands, keywords, count)
        with emitter.atomic():
            return write_in_type(emitter, schema, widening, operands, keywords, count)
    finally:
        emitter.lowers_at_any_opset = was_allowed
