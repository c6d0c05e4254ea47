"""Runs the rules over nodes, subgraphs and function calls, and memoises what they find."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from onnx import TypeProto

from graph_builder.dims import NO_ASSUMPTIONS, Assumptions, Dim, Size, parse_size, same, symbols_of
from graph_builder.errors import GraphBuilderError, SignatureError
from graph_builder.infer.constraints import output_elem_types
from graph_builder.infer.symbols import Symbols
from graph_builder.ir.attributes import AttributeRef, kind_of
from graph_builder.ir.clone import Copier
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.call import MAX_CONTENT, Call, Fact, UnknownError, content_of
from graph_builder.ops.onnx_inference import infer_with_onnx
from graph_builder.ops.registry import Infer, inference_of
from graph_builder.schemas import (
    ANY_KIND,
    MICROSOFT,
    AttributeSpec,
    Schema,
    canonical_domain,
    find_schema,
    history,
    prestandard_schema,
)
from graph_builder.tensors import Tensor
from graph_builder.types import TensorType, Type, contradicts, refined, type_from_proto, without_shape

_NOTHING = Fact(None)
_DEEPEST_CALL = 70  # calls and subgraphs nested deeper get unknown types, to avoid a stack overflow
_MOST_NODES_PER_CALL = 20_000  # nested calls multiply; past this many nodes, results get unknown types


class _Checked(NamedTuple):
    """What the calls of one operator with the same attributes and element types have in common."""

    schema: Schema
    rule: Infer | None
    elem_types: list[int]  # of the outputs


class Inference:
    """Infers the types in a model's main graph, or in one function.

    Only the inputs' declarations are trusted. Other declarations fill in where no shape can be inferred. In
    `conservative` mode, which the optimizer uses, their sizes are ignored even there.
    """

    def __init__(self, model: Model, root: Graph | None = None, conservative: bool = False) -> None:
        self.model = model
        self.root = root or model.graph
        self.opsets = model.opsets_of(self.root)
        self.conservative = conservative
        self.symbols = Symbols()
        self.problems: dict[Node, GraphBuilderError] = {}
        self.has_problems_in_calls = False
        # The loop-carried types of each body in the current loop nest.
        self.carried: dict[Graph, Sequence[Type | None]] = {}
        self.memoized = False  # whether the last result depends only on the inputs' types and contents
        self._memo: dict[Hashable, Sequence[Fact]] = {}
        self._checked: dict[Hashable, _Checked] = {}  # by signature, which is the key of the memo without shapes
        self._depth = 0  # the current nesting depth of calls and subgraphs
        # Inside a call, the number of nodes inferred for the outermost call so far.
        self._spent: list[int] | None = None

    @property
    def assumptions(self) -> Assumptions:
        """The assumptions in force. They are about the main graph's sizes; a function may be called with others."""
        return NO_ASSUMPTIONS if self.conservative and self.root is not self.model.graph else self.model.assumptions

    def opset(self, domain: str = "") -> int:
        return self.opsets.get(domain) or (
            0 if canonical_domain(domain) else self.opsets.get("") or self.opsets.get("ai.onnx", 0)
        )

    def schema(self, domain: str, op_type: str) -> Schema | None:
        """None for an operator that is not known, and for a call of a local function."""
        schema = find_schema(domain, op_type, self.opset(domain))
        if schema is None:
            return prestandard_schema(op_type) if not domain and MICROSOFT in self.model.opsets else None
        return schema if schema.is_standard or (domain, op_type, "") not in self.model.functions else None

    def run(self) -> None:
        """Infers everything anew. A node that is provably wrong gets unknown types, and an entry in `problems`."""
        self.problems = {}
        self.declare_inputs(self.root.inputs)
        self.graph(self.root)

    def forget(self) -> None:
        """Drops the memo, after the opsets or the functions changed."""
        self._memo, self._checked = {}, {}

    def declare_inputs(self, inputs: Sequence[Value]) -> None:
        """Types graph inputs from their declarations, which may mention each other's symbols."""
        declared = list(map(_declared_type, inputs))
        texts = symbols_of(size for type_ in declared if type_ for size in type_.sizes())
        symbols = self.symbols.declared
        symbols.update(filter(str.isidentifier, texts))
        for text in texts:
            symbols.add(text) if same(parse_size(text, symbols), Dim(text)) else symbols.discard(text)
        for value, type_ in zip(inputs, declared, strict=True):
            tensor = self.model.constant(value)
            if tensor:
                self.assign(value, tensor.type, content_of(tensor))
                continue
            known = self.read_type(value.declared.type) if value.declared else type_
            if known and self.conservative and value.tensor:  # a default need not have the sizes of the other inputs
                known = known.map_sizes(lambda size: size if isinstance(size, int) else None)
            self.assign(value, known, source=True)

    def read_type(self, proto: TypeProto) -> Type | None:
        return type_from_proto(proto, lambda text: parse_size(text, self.symbols.declared))

    def graph(self, graph: Graph) -> None:
        for value in graph.initializers.values():
            if not value.is_graph_input():
                self.initializer(value)
        for node in graph:
            self.node(node)

    def initializer(self, value: Value) -> None:
        if value.tensor:
            value._type = value.tensor.type
            value.content = content_of(value.tensor) if self.model.constant(value) else None

    def subgraph(self, graph: Graph, input_types: Sequence[Type | None]) -> list[Type | None]:
        """Infers a subgraph for these inputs, and returns its outputs' types as seen from outside."""
        for index, value in enumerate(graph.inputs):
            self.assign(value, input_types[index] if index < len(input_types) else None, source=True)
        self._depth += 1
        try:
            self.graph(graph)
        finally:
            self._depth -= 1
        return [self.symbols.outside(graph, value.type) for value in graph.outputs]

    def node(self, node: Node) -> None:
        try:
            facts = self.facts(node._domain, node._op_type, node.inputs, node.attrs, len(node.outputs), node.overload)
            if self.problems:
                self.problems.pop(node, None)
        except GraphBuilderError as error:
            self.problems[node] = error
            facts = [_NOTHING] * len(node.outputs)
        for value, (type_, content) in zip(node.outputs, facts, strict=False):
            self.assign(value, type_, content)

    def assign(
        self, value: Value, type_: Type | None, content: tuple[Any, ...] | None = None, source: bool = False
    ) -> None:
        if value.stated is not None and not contradicts(type_, value.stated):
            type_, source = _with_stated(type_, value.stated), True
        if value.declared is not None and (type_ is None or (isinstance(type_, TensorType) and type_.shape is None)):
            type_, source = refined(type_, self._hint(value, value.declared.type)), True
        if isinstance(type_, TensorType) and (source or type_.has_gaps):
            type_ = self.symbols.fill(value, type_)
            if self.model.assumptions and isinstance(simpler := self._simplified(type_), TensorType):
                type_ = self.symbols.fill(value, simpler)
        value._type, value.content = type_, content

    def _simplified(self, type_: Type | None) -> Type | None:
        return type_ and _simplified(type_, self.assumptions)

    def _simplified_content(self, content: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
        return content and tuple(self.assumptions.simplify(item) if isinstance(item, Dim) else item for item in content)

    def _hint(self, value: Value, proto: TypeProto) -> Type | None:
        hint, node = self.read_type(proto), value.producer
        if hint is None or not self.conservative:
            return hint
        schema = node and self.schema(node.domain, node.op_type)
        is_opaque = node is not None and not (schema and (schema.is_standard or inference_of(schema)))
        return hint.map_sizes(lambda _: None) if is_opaque else without_shape(hint)

    def small_constant(self, value: Value | None) -> Tensor | None:
        tensor = constant_tensor(self.model, value)
        return tensor if tensor and tensor.size <= MAX_CONTENT else None

    def facts(
        self,
        domain: str,
        op_type: str,
        inputs: Sequence[Value | None],
        attrs: dict[str, Any],
        count: int,
        overload: str = "",
    ) -> Sequence[Fact]:
        """The inferred type and content of each output of a call. Raises if the call is provably invalid."""
        head = op_type, domain, overload, count, tuple(attrs.items())
        key: tuple[Any, ...] | None = (*head, *[value and (value._type, value.content) for value in inputs])
        try:
            facts = self._memo.get(key)
        except TypeError:  # an unhashable proto among the attributes
            facts = key = None
        if facts is not None:
            self.memoized = True
            return facts
        signature = key and (*head, *[value and value._type and value._type.signature for value in inputs])
        if checked := self._checked.get(signature):
            call = Call(checked.schema, inputs, attrs, count, checked.elem_types.copy(), self)
            facts, memoizable = self._under_assumptions(call, checked.rule), call.memoizable
        else:
            facts, memoizable = self._check_and_infer(domain, op_type, inputs, attrs, count, overload, signature)
        if len(facts) != count:
            facts = (*facts[:count], *[_NOTHING] * (count - len(facts)))
        if self.model.assumptions:
            facts = tuple(Fact(self._simplified(type_), self._simplified_content(content)) for type_, content in facts)
        self.memoized = bool(key and memoizable)
        if key and memoizable:
            self._memo[key] = facts
        return facts

    def _check_and_infer(
        self,
        domain: str,
        op_type: str,
        inputs: Sequence[Value | None],
        attrs: dict[str, Any],
        count: int,
        overload: str,
        signature: Hashable,
    ) -> tuple[Sequence[Fact], bool]:
        """The facts, and whether they may be memoised."""
        function = self.model.functions.get((domain, op_type, overload))
        graphs = [item for value in attrs.values() for item in _items(value) if isinstance(item, Graph)]
        schema = self.schema(domain, op_type)
        if function is not None and schema is None:
            return self._call_function(function, inputs, attrs), not graphs
        if schema is None or (graphs and inference_of(schema) is None):
            for graph in graphs:
                self.subgraph(graph, ())
            with suppress(GraphBuilderError):  # onnx is not told the types of what the subgraphs capture
                return self.rule_facts(schema, inputs, attrs, count) if schema else [], False
            return [], False
        call = Call(schema, inputs, attrs, count, output_elem_types(schema, inputs, count), self)
        rule = _checked_rule(call)
        if signature and inputs and not graphs and schema.is_standard:
            self._checked[signature] = _Checked(schema, rule, call.elem_types.copy())
        return self._under_assumptions(call, rule), not graphs and call.memoizable

    def _under_assumptions(self, call: Call, rule: Infer | None) -> list[Fact]:
        if not self.model.assumptions:
            return _apply(rule, call)
        with self.assumptions.in_force():
            return _apply(rule, call)

    def rule_facts(
        self, schema: Schema, inputs: Sequence[Value | None], attrs: dict[str, Any], count: int
    ) -> list[Fact]:
        """The inferred outputs of a call to a given version of an op, whichever opset the model has."""
        call = Call(schema, inputs, attrs, count, output_elem_types(schema, inputs, count), self)
        return _apply(_checked_rule(call), call)

    def _call_function(self, function: Function, inputs: Sequence[Value | None], attrs: dict[str, Any]) -> list[Fact]:
        """Infers a copy of the body for these arguments, so that each call gets types of its own."""
        if len(inputs) > len(function.inputs):
            raise SignatureError(f"it takes {len(function.inputs)} inputs, not {len(inputs)}.")
        spent = self._spent or [0]
        if spent[0] > _MOST_NODES_PER_CALL or self._depth > _DEEPEST_CALL:
            return []
        spent[0] += len(function)
        copier = Copier(function.parameters | attrs)
        body = copier.graph(function)
        inner = Inference(self.model, body, conservative=True)
        inner._spent, inner._depth = spent, self._depth + 1
        inner._memo = self._memo if function.opsets.items() <= self.opsets.items() else inner._memo
        known = symbols_of(size for value in inputs if value and value.type for size in value.type.sizes())
        known |= symbols_of(item for value in inputs if value for item in value.content or ())
        inner.symbols.declared = known
        for value in copier.values.values():
            if value is not None:
                value.declared = value.stated = None  # these types belong to another call site
        for index, formal in enumerate(body.inputs):
            actual = inputs[index] if index < len(inputs) else None
            if actual is not None:
                formal._type, formal.content = actual.type, actual.content
            else:
                for node, _ in list(formal.uses):
                    node.replace_input_with(formal, None)
        inner.graph(body)
        self.has_problems_in_calls |= bool(inner.problems) or inner.has_problems_in_calls
        for node, error in inner.problems.items():
            if node.graph is body:
                raise type(error)(f"in its {node.label}, {error}")

        def seen(size: Any) -> Any:
            return None if isinstance(size, Dim) and not size.symbols <= known else size

        return [
            Fact(value.type and value.type.map_sizes(seen), value.content and tuple(map(seen, value.content)))
            for value in body.outputs
        ]


@lru_cache(maxsize=256)
def _simplified(type_: Type, assumptions: Assumptions) -> Type:
    return type_.map_sizes(lambda size: size if size is None else assumptions.simplify(size))


def _declared_type(value: Value) -> Type | None:
    if value.declared:
        return type_from_proto(value.declared.type)
    return value.type or (value.tensor.type if value.tensor else None)


def _items(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) and value and isinstance(value[0], Graph) else (value,)


def _checked_rule(call: Call) -> Infer | None:
    """Checks the kinds of a call's attributes and the number of its inputs, and returns the rule that infers it."""
    schema = call.schema
    if any(isinstance(value, AttributeRef) for value in call.attrs.values()):
        return _only_elem_types
    for name, value in call.attrs.items():
        # A rule serves all versions, so it may read an attribute that only a later one has.
        spec = schema.attributes.get(name) or _newest_attribute(schema, name)
        if spec and spec.kind not in (kind_of(value), ANY_KIND):
            raise SignatureError(f"the attribute {name!r} has the wrong type.")
    if not schema.min_inputs <= len(call.inputs) <= schema.max_inputs:
        raise SignatureError(f"it cannot take {len(call.inputs)} inputs: {schema}.")
    return inference_of(schema) if call.count else None


def _apply(rule: Infer | None, call: Call) -> list[Fact]:
    if rule is not None:
        try:
            found = rule(call)
            return found if isinstance(found, list) else [found]
        except UnknownError:
            pass
    return infer_with_onnx(call) if call.schema.is_standard else _only_elem_types(call)


def _newest_attribute(schema: Schema, name: str) -> AttributeSpec | None:
    return next((each.attributes.get(name) for each in history(schema.domain, schema.name)[-1:]), None)


def _only_elem_types(call: Call) -> list[Fact]:
    return [Fact(TensorType(elem_type) if elem_type else None) for elem_type in call.elem_types]


def _with_stated(inferred: Type | None, stated: Type) -> Type | None:
    """Merges a user's annotation into an inferred type. It overrides every size except a known number."""

    def numbers_only(size: Size | None) -> Size | None:
        return size if isinstance(size, int) else None

    return refined(refined(inferred and inferred.map_sizes(numbers_only), stated), inferred)
