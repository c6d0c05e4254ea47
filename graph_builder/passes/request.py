"""The arguments of one run of the optimizer."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from graph_builder.emit.opsets.conversion import check_opset
from graph_builder.errors import RewriteError, SignatureError
from graph_builder.passes.options import OptimizationOptions
from graph_builder.rewrite.rule import Rule
from graph_builder.targets.target import Target


@dataclass
class Request:
    options: OptimizationOptions
    opset: int | None = None
    rules: Sequence[Rule] = ()
    check_order: bool = False
    progress: Callable[[str], object] | None = None
    skip: Collection[str] = ()
    assume_finite: bool = False
    expand: Sequence[str] | None = None  # the domains to write out in standard operators; if empty, all others
    target: Target | None = None
    picks_opset: bool = False  # whether it goes to the target's best opset, or only as far as it must to load there
    exports: bool = False  # whether the result is exported, and so may as well be legalized before it is simplified
    reports: bool = True  # whether anyone will read the report, and so what was left undone is worth looking for

    def __post_init__(self) -> None:
        if self.opset is not None:
            check_opset(self.opset)
        if not isinstance(self.rules, Collection) or not all(isinstance(rule, Rule) for rule in self.rules):
            raise RewriteError("rules= takes a list of gb.Rule objects.")
        if isinstance(self.skip, str):
            self.skip = [self.skip]
        if not isinstance(self.skip, Collection) or not all(isinstance(name, str) for name in self.skip):
            raise SignatureError(f"skip= takes a list of names of passes and rules, not {self.skip!r:.60}.")

    @property
    def only_cleans(self) -> bool:
        return not (
            self.options.constant_folding or self.options.simplify or self.rules or self.opset or self.picks_opset
        )
