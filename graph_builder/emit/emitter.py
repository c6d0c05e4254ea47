"""`Emitter`: checks one op call and writes its nodes, or raises and leaves the model unchanged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto

from graph_builder.emit import literals
from graph_builder.emit.checked_calls import (
    Binding,
    CheckedCall,
    Key,
    Source,
    binding_of,
    checked_call_of,
    keyword_token,
    signature_of,
    token,
)
from graph_builder.emit.error_context import located
from graph_builder.emit.ir_builder import IRBuilder, Mark, Names, Outputs
from graph_builder.emit.opsets.bodies import state_types
from graph_builder.emit.opsets.lowering import lower
from graph_builder.emit.opsets.op_writer import elem_types_of, writer_for
from graph_builder.emit.opsets.versions import require_operator, schema_for
from graph_builder.emit.signature import Arguments, check_complete, fit, output_count
from graph_builder.errors import GraphBuilderError, SignatureError, suggestion
from graph_builder.ir.attributes import as_attribute, kind_of
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import NO_ATTRS
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.ir.value import Value
from graph_builder.ops import Call, operator_of
from graph_builder.schemas import Schema, history
from graph_builder.serde.reader import Reader


class Emitter(IRBuilder):
    legalizes = False  # whether `legalized` is asked

    def __init__(self, model: Model, root: Graph | None = None, conservative: bool = False) -> None:
        super().__init__(model, root, conservative)
        self.function_bodies: dict[tuple[str, bytes], Function] = {}
        self.bypassed: set[Value] = set()  # some of their readers read what they were computed from instead
        self.opaque: set[Value] = set()  # their producers are not matched, so that this does not happen to them

    def literal(self, literal: Any, elem_type: int = 0) -> Value:
        return literals.literal_value(self, literal, elem_type)

    def legalized(self, call: Call) -> Sequence[Value] | None:
        """The results, if a checked call was written as other nodes. Else None, and its arguments may have changed."""
        return None

    def call(
        self, domain: str, op_type: str, operands: Sequence[Any], keywords: dict[str, Any], outputs: Outputs = None
    ) -> Sequence[Value]:
        """Operands are values, literals, or None. `outputs` is their number or their names.

        A call whose types and attributes were checked before skips straight to writing the node.
        """
        names = None if outputs is None or isinstance(outputs, int) else outputs
        key: list[Any] = [op_type, domain, outputs if names is None else len(names)]
        inputs: list[Any] = []
        for operand in operands:
            if type(operand) is Value:
                key += operand._type, operand.content
            elif type(operand) is np.ndarray:
                operand = self.value_cache.constant(operand, self.root)
                key += operand._type, operand.content
            elif mark := token(operand):
                key.append(mark)
            else:
                return self.checked_call(domain, op_type, operands, keywords, outputs)
            inputs.append(operand)
        for name in keywords:
            if not (mark := keyword_token(name, keywords[name])):
                return self.checked_call(domain, op_type, operands, keywords, outputs)
            key += name, mark
        known = self.checked.get(exact := tuple(key))
        if known is None:
            return self.checked_call(domain, op_type, operands, keywords, outputs, exact, inputs)
        attrs, facts, sources = known
        if sources is None:
            for value in inputs:
                if value._tensor and not value.flags:
                    self.add_initializer(value)
        else:
            inputs = [self._known_input(source, inputs) for source in sources]
        return self.add_node(domain, op_type, tuple(inputs), attrs, facts, names).outputs

    def _known_input(self, source: Source, operands: Sequence[Value]) -> Value | None:
        if source is None:
            return None
        value = operands[source] if isinstance(source, int) else self.value_cache.constant(source, self.root)
        return self.add_initializer(value) if value.tensor and not value.flags else value

    def checked_call(
        self,
        domain: str,
        op_type: str,
        operands: Sequence[Any],
        keywords: dict[str, Any],
        outputs: Outputs,
        key: Key | None = None,
        values: Sequence[Value] = (),
        overload: str = "",
    ) -> Sequence[Value]:
        """The slow path of `call`. It caches the outcome under `key`, if that determines it.

        `values` are the operands with a constant for each array, if `call` has made those.
        """
        mark = self.mark()
        names = None if outputs is None or isinstance(outputs, int) else outputs
        count = outputs if isinstance(outputs, int) else None if names is None else len(names)
        signature = None if overload else signature_of(domain, op_type, operands, keywords, count)
        try:
            if binding := self.checked.bindings.get(signature):
                return self._bound_call(binding, domain, operands, names, key, values)
            keywords_read = self._with_graphs(keywords)
            return self._call(domain, op_type, operands, keywords_read, count, names, key, signature, overload)
        except BaseException as error:
            self.rollback(mark)
            if not isinstance(error, GraphBuilderError):
                raise
            # The call may have been rejected for types that an edit has made stale.
            if self.is_stale and not any(isinstance(value, Graph) for value in keywords.values()):
                self.refresh()
                return self.checked_call(domain, op_type, operands, keywords, outputs, overload=overload)
            raise self._located(error, domain, op_type, operands) from None

    def _bound_call(
        self,
        binding: Binding,
        domain: str,
        operands: Sequence[Any],
        names: Names,
        key: Key | None,
        values: Sequence[Value],
    ) -> Sequence[Value]:
        """A call of a signature that was bound before, which is only inferred."""
        schema, attrs, count, positional, by_keyword, is_direct = binding
        inputs: tuple[Value | None, ...]
        is_direct = is_direct and bool(values)
        if is_direct:
            for value in values:
                if value._tensor and not value.flags:
                    self.add_initializer(value)
            inputs = tuple(values)
        else:
            inputs = literals.input_values(self, schema, [*operands[:positional], *by_keyword])
        facts = self.inference.facts(domain, schema.name, inputs, attrs, count)
        if key and self.inference.memoized:
            known = CheckedCall(attrs, facts, None) if is_direct else checked_call_of(operands, inputs, attrs, facts)
            self.checked[key] = known
        return self.add_node(domain, schema.name, inputs, attrs, facts, names).outputs

    def _with_graphs(self, keywords: dict[str, Any]) -> dict[str, Any]:
        def read(value: Any) -> Any:
            if isinstance(value, (list, tuple)) and value and isinstance(value[0], GraphProto):
                return tuple(map(read, value))
            if isinstance(value, GraphProto):
                value = Reader().graph(value, self.graph)
                self.undo_log.append(value.discard)
                for node in RecursiveGraphIterator(value):
                    require_operator(self, node)
            elif isinstance(value, Graph):
                self.undo_log.append(value.discard)
            return value

        return {name: read(value) for name, value in keywords.items()}

    def _call(
        self,
        domain: str,
        op_type: str,
        operands: Sequence[Any],
        keywords: dict[str, Any],
        asked: int | None,
        names: Names,
        key: Key | None,
        signature: Key | None,
        overload: str,
    ) -> Sequence[Value]:
        mark = self.mark()
        function = self.model.functions.get((domain, op_type, overload))
        schema = None if function else schema_for(self, domain, op_type, keywords)
        if schema is None:
            if domain not in self.inference.opsets:
                self.import_opset(domain, self.model.opsets.get(domain, 1))
            call = Arguments(list(operands), {k: as_attribute(k, v) for k, v in keywords.items() if v is not None})
            count = _function_count(function, call, asked) if function else asked or 1
        else:
            call = fit(schema, operands, keywords)
            count = (
                output_count(history(domain, op_type)[-1] if call.newer else schema, call, asked)
                if asked is None
                else asked
            )
            lowered = lower(self, schema, call, count)
            if lowered is not None:
                self.prune(mark, lowered)
                return self._named(lowered, names, mark)
            check_complete(schema, call)
            output_count(schema, call, count)
        inputs = literals.input_values(self, schema, call.operands)
        if schema and (canonicalize := operator_of(schema).arguments.canonicalize):
            canonicalize(
                spelled := Call(schema, inputs, call.attrs, count, [], self.inference, writer=writer_for(self))
            )
            inputs, call.attrs = tuple(spelled.inputs), spelled.attrs
        if schema and asked is None and operator_of(schema).arguments.count_is_inferred:
            count = len(self.inference.rule_facts(schema, inputs, call.attrs, 1))
        facts = self.inference.facts(domain, op_type, inputs, call.attrs, count, overload)
        is_memoized = self.inference.memoized
        if schema and self.legalizes:
            legal = Call(schema, inputs, call.attrs, count, elem_types_of(facts, count), self.inference)
            legal.writer = writer_for(self)
            if (written := self.legalized(legal)) is not None:
                self.prune(mark, written)
                state_types(self, legal, written, [fact.type for fact in facts])
                return self._named(written, names, mark)
            is_memoized = is_memoized and legal.inputs is inputs
            inputs, call.attrs = tuple(legal.inputs), legal.attrs
        elif signature and schema and _binds_by_signature(schema):
            binding = binding_of(schema, operands, call.operands, inputs, call.attrs or NO_ATTRS, count)
            self.checked.bindings[signature] = binding
        if key and schema and is_memoized:
            self.checked[key] = checked_call_of(operands, inputs, call.attrs or NO_ATTRS, facts)
        node = self.add_node(domain, op_type, inputs, call.attrs or NO_ATTRS, facts, names)
        node.overload = overload
        if any(kind_of(value) in (AttributeProto.GRAPH, AttributeProto.GRAPHS) for value in call.attrs.values()):
            with self.preserving_types():
                node.set_attrs(call.attrs)
        return node.outputs

    def _named(self, values: Sequence[Value], names: Names, mark: Mark) -> Sequence[Value]:
        """Gives the results of a lowering the names that were asked for."""
        made = set(self.made_since(mark))
        results = []
        for index, value in enumerate(values):
            name = None if names is None else names[index]
            if value.producer not in made or value in results or name in self.graph.forward_refs:
                value = self.call("", "Identity", [value], {}, (name and [name]) or None)[0]
            elif name:
                self.rename(value, name)
            results.append(value)
        return results

    def _located(
        self, error: GraphBuilderError, domain: str, op_type: str, operands: Sequence[Any]
    ) -> GraphBuilderError:
        versions = history(domain, op_type)
        if not versions and not domain:
            return error
        schema: Schema | None = self.inference.schema(domain, op_type) or (versions[-1] if versions else None)
        formals = [schema.input(i).name if schema and schema.inputs else str(i) for i in range(len(operands))]
        return located(error, op_type, self.scope, list(zip(formals, operands, strict=True)))


def _binds_by_signature(schema: Schema) -> bool:
    """Whether no shape and no value decides the form of a call. Nor can a user define such an operator anew."""
    rules = operator_of(schema).arguments
    return schema.is_standard and not (rules.canonicalize or rules.count or rules.count_is_inferred)


def _function_count(function: Function, call: Arguments, asked: int | None) -> int:
    for name in call.attrs:
        if name not in function.parameters:
            raise SignatureError(f"there is no attribute {name!r}.{suggestion(name, function.parameters)}")
    if asked is not None and asked > len(function.outputs):
        raise SignatureError(f"it has {len(function.outputs)} outputs, not {asked}.")
    return asked or len(function.outputs)
