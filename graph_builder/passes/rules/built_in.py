"""What built-in rules add to a user's `Rule`: the pass context, rounding checks and an opset limit."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from copy import copy
from typing import Any

from graph_builder.dsl.var import Var
from graph_builder.errors import GraphBuilderError, OpsetError
from graph_builder.infer.discontinuities import Rounding
from graph_builder.ir.node import Node
from graph_builder.passes.context import current_context
from graph_builder.passes.report import Obstacle
from graph_builder.passes.reviewed_versions import is_reviewed
from graph_builder.rewrite.rule import Function, Rule


class BuiltIn(Rule):
    """A built-in rule. Its patterns are traced when a model first needs them."""

    is_built_in = True
    rounding = Rounding.SAME
    fuses = ""
    held_back: Obstacle | None = None

    def trial(self, held_back: Obstacle) -> BuiltIn:
        """A copy for any opset that changes nothing, and notes the obstacle where it would."""
        trial = copy(self)
        trial.held_back, trial.since = held_back, 1
        return trial

    def knows(self, op_type: str, opset: int) -> bool:
        return is_reviewed(op_type, opset)

    def replacement_for(self, args: Sequence[Any], keywords: dict[str, Any], matched: tuple[Var, ...]) -> object:
        context, value = current_context.get(), matched[0].value
        if "context" in self.extras:
            keywords = keywords | {"context": context}
        if self.held_back:
            if self._would_apply(args, keywords, matched):
                # A layer normalization ends in an RMS normalization, and is still one thing.
                context.note(value.producer, self.held_back, kind="held back")
            return None
        result = super().replacement_for(args, keywords, matched)
        if self.rounding and result is not None and (step := context.steps.near(value, self.rounding)):
            thing, undone = (self.fuses, "fused") if self.fuses else ("operator", "merged with the one before")
            reason = f"{step.label} could turn a change of the last digit into a whole step"
            context.note(value.producer, Obstacle(thing, undone, reason))
            return None
        return result

    def _would_apply(self, args: Sequence[Any], keywords: dict[str, Any], matched: tuple[Var, ...]) -> bool:
        with suppress(GraphBuilderError):  # it runs at an opset that it was not written for
            try:
                return super().replacement_for(args, keywords, matched) is not None
            except OpsetError:
                return True
        return False


def rule(
    *patterns: Function,
    since: int = 1,
    shared: bool = False,
    after: Collection[str] = (),
    screen: Callable[[Node], bool] | None = None,
    rounding: Rounding = Rounding.SAME,
    fuses: str = "",
) -> Callable[[Function], BuiltIn]:
    """Makes one of our own rules from its replacement, which gets the `context` too if it has that parameter.

    `after` saves time: the rule is tried only where one of these ops computes an input of the pattern's last node.
    An initializer counts as a "Constant". So does a `screen`, which that node must pass.
    A rule that changes the rounding of its results declares how, in `rounding`.
    A fusion gives in `fuses` what the report calls one match, and rounds as fusions do.
    """

    def make(replacement: Function) -> BuiltIn:
        made = BuiltIn(patterns, replacement, since=since, shared=shared)
        made.after, made.screen, made.fuses = after, screen, fuses
        made.rounding = max(rounding, Rounding.FUSED) if fuses else rounding
        return made

    return make
