"""`Rule`: a pattern, and what to put in its place."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any

from onnx import ModelProto, NodeProto

from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.expansion import expand_composites
from graph_builder.errors import GraphError, RewriteError, UnsupportedError
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.rewrite.matcher import Matcher
from graph_builder.rewrite.patterns import Pattern
from graph_builder.rewrite.replacement import Change, replace
from graph_builder.serde.reader import Reader

Function = Callable[..., Any]


class Rule:
    """Replaces what `pattern` describes with what `replacement` returns. Both are written like models.

    The pattern's parameters match values, or attributes where they are passed by keyword. One that is used twice must
    match the same thing twice. One with a default also matches an omitted input, `*args` matches the remaining inputs,
    and `**kwargs` the remaining attributes. An attribute that the pattern does not mention must have its default.
    A list of patterns gives alternatives.

    `replacement` and `when` get the same arguments, as Vars and Python values, and the matched result too if they have
    a keyword-only parameter `matched`. The replacement may return None to decline.

    Where something else also uses an intermediate value of the match, that value stays. The rule then applies only if
    it still leaves fewer nodes or, with `shared=True`, no more. Below the opset `since`, the rule is off.

    >>> import graph_builder as gb
    >>> swish = gb.Rule(lambda x: x * gb.op.Sigmoid(x), lambda x: gb.op.Swish(x), name="swish")
    >>> g = gb.GraphBuilder(24)
    >>> x = g.input("x", "float32", ("N",))
    >>> _ = g.output(gb.op.Sigmoid(x) * x, "y")
    >>> g.optimize(rules=[swish])["swish"].removed
    2
    """

    is_built_in = False
    after: Collection[str] = ()  # if given, one of these ops must compute an input of the pattern's last node
    screen: Callable[[Node], bool] | None = None  # if given, a cheap filter that the pattern's root must pass

    def __init__(
        self,
        pattern: Function | Sequence[Function],
        replacement: Function,
        *,
        name: str | None = None,
        when: Function | None = None,
        since: int = 1,
        shared: bool = False,
    ) -> None:
        written: Sequence[Any] = pattern if isinstance(pattern, (list, tuple)) and pattern else [pattern]
        self._recorded = cache(lambda: [Pattern(function, plain=self.is_built_in) for function in written])
        self._usable: dict[int, list[tuple[str, Pattern]]] = {}  # by opset
        self._replacement, self._when, self.since, self.shared = replacement, when, since, shared
        if not self.is_built_in:
            self._check(replacement, "replacement")
            if when is not None:
                self._check(when, "when=")
        self.extras = _keyword_parameters(replacement)
        self._extras_of_when = _keyword_parameters(when) if when else frozenset()
        own = getattr(replacement, "__name__", "<lambda>")
        self.name = name or (f"rule for {self.patterns[0].title}" if own == "<lambda>" else own)

    @property
    def patterns(self) -> list[Pattern]:
        return self._recorded()

    def patterns_at(self, opset: int) -> list[tuple[str, Pattern]]:
        """The patterns that may match at an opset, each with every op that it may end in."""
        if max(opset, 1) < self.since:
            return []
        if opset not in self._usable:
            self._usable[opset] = [
                (op_type, pattern)
                for pattern in self.patterns
                if all(step.domain or self.knows(step.op_type, opset) for step in pattern.steps)
                for op_type in pattern.endings
            ]
        return self._usable[opset]

    def knows(self, op_type: str, opset: int) -> bool:
        """Whether the rule may match and write the version that a standard operator has at an opset."""
        return True

    def allows(self, args: Sequence[Any], keywords: dict[str, Any], matched: tuple[Var, ...]) -> bool:
        return self._when is None or bool(_ask(self._when, self._extras_of_when, args, keywords, matched))

    def replacement_for(self, args: Sequence[Any], keywords: dict[str, Any], matched: tuple[Var, ...]) -> object:
        return _ask(self._replacement, self.extras, args, keywords, matched)

    def _check(self, function: Function, role: str) -> None:
        """Raises if the function cannot take the patterns' parameters."""
        if not callable(function):
            raise RewriteError(f"a rule's {role} is a function of the pattern's parameters, not {function!r:.60}.")
        signature, takes = inspect.signature(function), "matched" in _keyword_parameters(function)
        for pattern in self.patterns:
            kinds = {each.name: each.kind for each in pattern.variables}
            args = [name for name, kind in kinds.items() if kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
            keywords = [name for name, kind in kinds.items() if kind == inspect.Parameter.KEYWORD_ONLY]
            bind = signature.bind if len(args) + len(keywords) == len(kinds) else signature.bind_partial
            try:
                bind(*args, **dict.fromkeys(keywords + ["matched"] * takes))
            except TypeError as error:
                raise RewriteError(
                    f"a rule's {role} must take the pattern's parameters ({', '.join(kinds)}): {error}."
                ) from None

    def explain(self, model: Any, node: str | Var | Node | NodeProto) -> str:
        """Says whether the rule applies at a node of a builder or a `ModelProto`, and if not, why. Nothing is changed.

        `node` is the one where the pattern would end. Its name will do, or the name or Var of one of its outputs.

        >>> import graph_builder as gb
        >>> g = gb.GraphBuilder()
        >>> y = g.output(g.input("x", "float32", ("N",)) * 3, "y")
        >>> print(gb.Rule(lambda x: x * 2, lambda x: x + x, name="double").explain(g, y))
        'double' does not apply at node 'y' (Mul): node 'y' (Mul) has 3.0 where the pattern has 2.
        """
        if not isinstance(model, ModelProto) and not hasattr(model, "_current"):
            raise UnsupportedError(f"explain takes a builder or a ModelProto, not a {type(model).__name__}.")
        copy = Reader().model(model) if isinstance(model, ModelProto) else model._current().clone()
        expand_composites(copy)
        found = _find(copy, node)
        label, reason = found.label, self._failure_reason(copy, found)
        return f"{self.name!r} does not apply at {label}: {reason}." if reason else f"{self.name!r} applies at {label}."

    def _failure_reason(self, model: Model, node: Node) -> str | None:
        """Why the rule does not apply at a node: the failure of the attempt that matched most. None if it applies."""
        root = next(root for root in model.roots if node.graph and node.graph.is_within(root))
        emitter = Emitter(model, root, conservative=True)
        emitter.inference.run()
        if max(emitter.opset, 1) < self.since:
            return f"it needs opset {self.since}"
        reasons: list[tuple[int, str]] = []
        for pattern in self.patterns:
            for bindings in Matcher(emitter.inference, reasons).matches(pattern, node):
                outcome = replace(emitter, self, pattern, bindings)
                if isinstance(outcome, Change):
                    return None
                reasons.append((len(bindings) + 1, f"the pattern matches, but {outcome}"))
        return max(reasons, key=lambda reason: reason[0])[1]

    def __repr__(self) -> str:
        return f"<Rule {self.name}>"


def _ask(
    function: Function, extras: Collection[str], args: Sequence[Any], keywords: dict[str, Any], matched: tuple[Var, ...]
) -> object:
    if "matched" not in extras:
        return function(*args, **keywords)
    return function(*args, **keywords, matched=matched[0] if len(matched) == 1 else matched)


def _keyword_parameters(function: Function) -> frozenset[str]:
    parameters = inspect.signature(function).parameters.values()
    return frozenset(each.name for each in parameters if each.kind == each.KEYWORD_ONLY)


def _find(model: Model, node: Any) -> Node:
    if isinstance(node, NodeProto):
        node = node.output[0]
    name = node.outputs[0].name if isinstance(node, Node) else getattr(node, "name", node)
    for each in model.nodes():
        if name and (name == each.name or any(name == value.name for value in each.outputs)):
            return each
    raise GraphError(f"there is no node, and no node's output, named {name!r}.")
