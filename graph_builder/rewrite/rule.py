"""`Rule`: a pattern, and what to put in its place."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from graph_builder.errors import GraphError, RewriteError
from graph_builder.rewrite.patterns import Pattern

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
    """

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
        if not callable(replacement) or not (when is None or callable(when)):
            raise RewriteError("a rule's replacement and its when= are functions of the pattern's parameters.")
        self._patterns = [Pattern(each) for each in (pattern if isinstance(pattern, (list, tuple)) else [pattern])]
        own = getattr(replacement, "__name__", "<lambda>")
        self.name = name or (f"rule for {self._patterns[0].root.op_type}" if own == "<lambda>" else own)
        self._replacement, self._when, self._since, self._shared = replacement, when, since, shared
        self._declines_if_invalid = False
        self._wants_match = {
            each: "matched" in inspect.signature(each).parameters for each in (replacement, when) if each
        }

    def explain(self, builder: Any, node: Any) -> str:
        """Says whether the rule applies at a node of a builder or a model, and if not, why not. Nothing is changed.

        `node` is the node's name, or the name or Var of one of its outputs.
        """
        from graph_builder.rewrite.driver import explain
        from graph_builder.serde.reader import Reader

        model = builder._current().clone() if hasattr(builder, "_current") else Reader().model(builder)
        name = (
            node
            if isinstance(node, str)
            else node.name or (node.outputs[0].name if hasattr(node, "outputs") else node.output[0])
        )
        for each in model.nodes():
            if name == each.name or any(name == value.name for value in each.outputs):
                return explain(model, self, each)
        raise GraphError(f"there is no node, and no node's output, named {name!r}.")

    def __repr__(self) -> str:
        return f"<Rule {self.name}>"


def rule(*patterns: Function, since: int = 1, shared: bool = False) -> Callable[[Function], Rule]:
    """Makes one of our own rules from its replacement. It declines where that would not be valid for the types at hand."""

    def make(replacement: Function) -> Rule:
        made = Rule(patterns, replacement, since=since, shared=shared)
        made._declines_if_invalid = True
        return made

    return make
