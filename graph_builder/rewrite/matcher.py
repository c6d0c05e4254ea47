"""Finds every way in which a pattern fits the graph at a node. It backtracks over the orders of commutative ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from itertools import permutations
from typing import Any

import numpy as np

from graph_builder.dims import same
from graph_builder.infer import Inference
from graph_builder.ir.attributes import AttributeRef
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.rewrite.numpy_patterns import CallExpander
from graph_builder.rewrite.patterns import Pattern
from graph_builder.rewrite.terms import Output, Step, Term, Typed, Variable
from graph_builder.schemas import canonical_domain, history
from graph_builder.tensors import Tensor
from graph_builder.types import Array, elem_type_of

Bindings = dict[Term | Step, Any]  # maps variables and call results to values, and steps to nodes
_MOST_FOLLOWERS = 64  # the most nodes tried for a pattern's further result that is a NumPy call
_CLOSE = 2e-6  # exporters write constants such as √2 with six digits or more


def matched_nodes(bindings: Bindings) -> list[Node]:
    """The matched nodes, with the pattern's root first."""
    return list({node: None for key, node in bindings.items() if type(key) is Step})


class Matcher:
    """Matches patterns.

    If `reasons` is a list, each failed attempt adds its reason and how much had matched by then.
    """

    def __init__(self, inference: Inference, reasons: list[tuple[int, str]] | None = None) -> None:
        self._inference, self._reasons = inference, reasons
        self._expander = CallExpander(inference.opset())
        self._root: Node

    def matches(self, pattern: Pattern, node: Node) -> Iterator[Bindings]:
        self._root = node
        first = pattern.outputs[0]
        found = self._ending_at(first, node, {}) if first.step.call else self._step(first.step, node, {})
        if len(pattern.outputs) == 1 and first.index < len(node.outputs):
            return found
        return (more for bindings in found for more in self._other_outputs(pattern.outputs, bindings))

    def _other_outputs(self, outputs: Sequence[Output], bindings: Bindings) -> Iterator[Bindings]:
        wanted = next((output for output in outputs if output.step not in bindings), None)
        if wanted is None:
            if all(output.index < len(bindings[output.step].outputs) for output in outputs):
                yield bindings
            else:
                self._fail(bindings, "the pattern returns an output that its node does not have")
            return
        step = wanted.step
        taken = [bindings.get(output.step) for output in outputs]
        candidates = [node for node in self._candidates(step, bindings) if node not in taken]
        if not candidates:
            self._fail(bindings, "no {} beside {} reads the same values", step.op_type or "node", self._root)
        for node in candidates:
            for more in self._ending_at(wanted, node, bindings) if step.call else self._step(step, node, bindings):
                yield from self._other_outputs(outputs, more)

    def _candidates(self, step: Step, bindings: Bindings) -> list[Node]:
        """The nodes that could be `step`, found by going forward from what is bound."""
        if step in bindings:
            return [bindings[step]]
        for arg in (*step.args, *step.keywords.values()):
            values = [bindings.get(arg)] if isinstance(arg, Variable) else []
            if isinstance(arg, Output):
                values = [value for node in self._candidates(arg.step, bindings) for value in node.outputs]
            found = {
                node: None
                for value in values
                if isinstance(value, Value)
                for node, _ in value.uses
                if node.op_type == step.op_type or step.call
            }
            if found:
                return _with_followers(list(found)) if step.call else list(found)
        return []

    def _ending_at(self, term: Output, node: Node, bindings: Bindings) -> Iterator[Bindings]:
        """Matches a pattern result that is a NumPy call, rooted at a node. A call that emits no node cannot match."""
        for value in node.outputs:
            yield from (more for more in self._numpy_call(term, value, node, bindings) if term.step in more)

    def _numpy_call(self, term: Output, value: Value, reader: Node, bindings: Bindings) -> Iterator[Bindings]:
        """Matches a NumPy call as its single operator, and then as the subgraph that it emits."""
        step = term.step
        if term in bindings:
            if bindings[term] is value:
                yield bindings
            return self._fail(bindings, "{!r} is not the same value as {!r}", value.name, bindings[term].name)
        seen = set()
        for more in self._readings(step, value, reader, {**bindings, term: value}):
            key = frozenset((each, held) for each, held in more.items() if isinstance(held, Value))
            if key not in seen:
                seen.add(key)
                yield more
        assert step.call is not None
        return self._fail(bindings, "{!r} is not the result of {}", value.name, step.op_type or step.call.name)

    def _readings(self, step: Step, value: Value, reader: Node, bindings: Bindings) -> Iterator[Bindings]:
        node = value.producer
        if step.op_type and node is not None and node.outputs[0] is value:
            yield from self._step(step, node, bindings)
        quiet = copy(self)
        quiet._reasons = None  # failures for guessed types would be misleading
        for expansion in self._expander.expansions(step, value):
            if isinstance(expansion, Typed):
                yield from quiet._all([expansion], [value], 0, reader, bindings)
            elif node is not None and node._op_type == expansion.step.op_type:
                yield from quiet._all([expansion], [value], 0, reader, {**bindings, step: node})

    def _fail(self, bindings: Bindings, reason: str, *parts: Any) -> None:
        """Records why a match attempt failed."""
        if self._reasons is not None:
            self._reasons.append((len(bindings), reason.format(*(getattr(part, "label", part) for part in parts))))

    def _step(self, step: Step, node: Node, bindings: Bindings) -> Iterator[Bindings]:
        if node._op_type != step.op_type or (node._domain and canonical_domain(node._domain)) != step.domain:
            return self._fail(bindings, "{} is not a {}", node, step.op_type)
        if node.graph is not self._root.graph:
            return self._fail(bindings, "{} is in another graph", node)
        if step in bindings:
            if bindings[step] is node:
                yield bindings
                return None
            # The pattern has one step where the graph has two equal ones, which CSE would have merged.
            return self._fail(bindings, "{} is not the same node as {}", node, bindings[step])
        bindings = {**bindings, step: node}
        paired = self._pair(step, node)
        if isinstance(paired, str):
            return self._fail(bindings, "{} {}", node, paired)
        terms, operands = paired
        yield from self._all(terms, operands, 0, node, bindings)
        if step.commutes and len(terms) <= 3 and tuple(operands) == node.inputs:
            for ordered in list(dict.fromkeys(permutations(operands)))[1:]:
                yield from self._all(terms, ordered, 0, node, bindings)
        return None

    def _pair(self, step: Step, node: Node) -> tuple[Sequence[Any], Sequence[Any]] | str:
        """Pairs the pattern's arguments with the node's operands, each an input or an attribute depending on the opset.

        Returns the reason as a string if they cannot be paired.
        """
        terms, attrs, count = step.args, node.attrs, len(step.args)
        inputs = (*node.inputs[: count - 1], node.inputs[count - 1 :]) if step.is_variadic else node.inputs
        if attrs and AttributeRef in map(type, attrs.values()):
            return "has an attribute that depends on the function's caller"
        if not step.keywords and len(inputs) == count and (step.rest is not None or not attrs):
            return (terms, inputs) if step.rest is None else ((*terms, step.rest), (*inputs, _Attribute(attrs)))
        schema = self._inference.schema(node.domain, node.op_type)
        operands: list[Any] = list(inputs[:count])
        attrs, surplus = dict(attrs), dict(enumerate(inputs[count:], count))
        for index in range(len(operands), count):
            held = attrs.pop(history(step.domain, step.op_type)[-1].input(index).name, None) if schema else None
            operands.append(None if held is None else np.array(held, np.float32 if isinstance(held, float) else None))
        for name, term in step.keywords.items():
            position = schema.positions.get(name, schema.positions.get(name.upper())) if schema else None
            held = attrs.pop(name, schema and schema.default(name)) if position is None else surplus.pop(position, None)
            if isinstance(held, Value) and not isinstance(term, Output):
                tensor = constant_tensor(self._inference.model, held)
                if tensor is None:
                    return f"has an input {name} that is not a constant"
                held = tuple(tensor.numpy().tolist()) if len(tensor.shape) == 1 else tensor.numpy().tolist()
            if name in ("axis", "axes") and not isinstance(term, Term) and _names_same_axes(node, term, held):
                held = term
            if name == "perm" and term is None and isinstance(held, tuple) and held == tuple(range(len(held)))[::-1]:
                held = None  # both reverse the axes
            operands.append(held if isinstance(held, Value) else _Attribute(held))
        if any(surplus.values()):
            return "has more inputs than the pattern"
        terms = (*terms, *step.keywords.values())
        if step.rest is not None:
            return (*terms, step.rest), (*operands, _Attribute(attrs))
        for name, value in attrs.items():
            if not schema or value != schema.default(name):
                return f"has {name}={value}, which the pattern does not mention"
        return terms, operands

    def _all(
        self, terms: Sequence[Any], operands: Sequence[Any], index: int, node: Node, bindings: Bindings
    ) -> Iterator[Bindings]:
        while index < len(terms):
            term, operand = terms[index], operands[index]
            index += 1
            if type(term) is Typed:
                if type(operand) is not Value or operand.type is not term.type:
                    return self._fail(bindings, "input {} of {} is not {}", index - 1, node, term.type)
                term = term.term
            if type(term) is Output and term.step.call and type(operand) is Value:
                for more in self._numpy_call(term, operand, node, bindings):
                    yield from self._all(terms, operands, index, node, more)
                return None
            if type(term) is Output:
                producer = operand.producer if type(operand) is Value else None
                if producer is None or producer.outputs[term.index : term.index + 1] != (operand,):
                    return self._fail(
                        bindings, "input {} of {} is not the result of a {}", index - 1, node, term.step.op_type
                    )
                for more in self._step(term.step, producer, bindings):
                    yield from self._all(terms, operands, index, node, more)
                return None
            if type(term) is not Variable:
                if not self._fits(term, operand, node):
                    reason = "{} has {} where the pattern has {}"
                    return self._fail(bindings, reason, node, self._shown(operand), term)
                continue
            if operand is None and not term.optional:
                return self._fail(bindings, "{} omits the input for {!r}", node, term.name)
            held = operand.value if type(operand) is _Attribute else operand
            if term not in bindings:
                bindings = {**bindings, term: held}
            elif bindings[term] is not held and not self._same(bindings[term], held):
                return self._fail(
                    bindings, "{!r} would be both {} and {}", term.name, self._shown(bindings[term]), self._shown(held)
                )
        yield bindings
        return None

    def _array(self, operand: Any, most: float = 1024) -> Array | None:
        if isinstance(operand, Value):
            operand = constant_tensor(self._inference.model, operand)
        if isinstance(operand, Tensor):
            return operand.numpy() if operand.size <= most else None
        return operand if isinstance(operand, np.ndarray) else None

    def _same(self, a: Any, b: Any) -> bool:
        x, y = self._array(a), self._array(b)
        if x is None or y is None:
            return x is y and not isinstance(a, Value) and same(a, b)
        return (x.dtype, x.shape, x.tobytes()) == (y.dtype, y.shape, y.tobytes())

    def _fits(self, literal: Any, operand: Any, node: Node) -> bool:
        if type(operand) is _Attribute:
            held = operand.value.numpy() if isinstance(operand.value, Tensor) else operand.value
            if literal is None or held is None or isinstance(literal, str):
                return bool(literal is held or (isinstance(held, str) and literal == held))
            literal = elem_type_of(literal) if isinstance(literal, (type, np.dtype)) else literal
            return _are_close(np.ravel(literal), np.ravel(held))
        wanted, array = np.asarray(literal), self._array(operand, np.size(literal))
        if literal is None or array is None:
            return literal is operand
        # One number matches a tensor of one element, unless that tensor would add axes to the result.
        ranks = [len(value.shape or ()) for value in node.inputs if value is not None and value is not operand]
        lone = wanted.ndim == 0 and array.size == 1 and array.ndim <= max(ranks, default=0)
        return (lone or wanted.shape == array.shape) and _are_close(wanted.ravel(), array.ravel())

    def _shown(self, operand: Any) -> Any:
        if self._reasons is None:
            return ""
        array = self._array(operand, 8)
        return (
            array.tolist()
            if array is not None
            else repr(operand.name if isinstance(operand, Value) else getattr(operand, "value", operand))
        )


def _with_followers(nodes: list[Node]) -> list[Node]:
    for node in nodes:
        readers = dict.fromkeys(reader for value in node.outputs for reader, _ in value.uses if reader not in nodes)
        nodes += list(readers)[: max(_MOST_FOLLOWERS - len(nodes), 0)]
    return nodes


class _Attribute:
    """Wraps a node's attribute value, to distinguish it from an input."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


def _names_same_axes(node: Node, wanted: Any, found: Any) -> bool:
    """Whether two axis arguments are equivalent.

    Axes may be negative; a reduction's may be in any order, and none means all.
    """
    shape = node.inputs[0].shape if node.inputs and node.inputs[0] else None
    if shape is None or node.domain or has(node, Trait.INSERTS_AXES):
        return False
    reduces = has(node, Trait.REDUCES) and not node.attrs.get("noop_with_empty_axes")

    def from_the_front(axes: Any) -> Any:
        listed = np.ravel(range(len(shape)) if axes is None and reduces else axes).tolist()
        counted = [axis + len(shape) if isinstance(axis, int) and axis < 0 else axis for axis in listed]
        return counted if all(isinstance(axis, int) for axis in counted) else None

    ours, theirs = from_the_front(wanted), from_the_front(found)
    return bool(ours and theirs and (sorted(ours) == sorted(theirs) if reduces else ours == theirs))


def _are_close(wanted: Array, found: Array) -> bool:
    if wanted.shape != found.shape or any(isinstance(item, Term) for item in wanted.tolist()):
        return False
    if found.dtype.kind != "f" or wanted.dtype.kind not in "iuf":
        return bool(wanted.tolist() == found.tolist())
    with np.errstate(over="ignore"):
        rounded = wanted.astype(found.dtype).tolist()
    return all(
        near == y or (x != x and y != y) or (x % 1 != 0 and abs(x - y) <= _CLOSE * abs(x))
        for x, near, y in zip(wanted.tolist(), rounded, found.tolist(), strict=True)
    )
