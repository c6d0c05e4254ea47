"""What passes and built-in rules share while one graph or function is optimized."""

from dataclasses import dataclass, field
from functools import cached_property

from graph_builder.emit.emitter import Emitter
from graph_builder.ir.node import Node
from graph_builder.passes.budget import Budget
from graph_builder.passes.report import Obstacle
from graph_builder.passes.sharing import Duplicates
from graph_builder.passes.steps import Steps
from graph_builder.rewrite.replacing import Change


@dataclass(eq=False)
class Context:
    emitter: Emitter
    budget: Budget
    assume_finite: bool = False
    inlines_branches: bool = False  # whether folding replaces an `If` whose condition is known
    obstacles: dict[Node, dict[str, Obstacle]] = field(default_factory=dict)  # for each node, one of each kind

    @cached_property
    def duplicates(self) -> Duplicates:
        return Duplicates(self.emitter.model)

    @cached_property
    def steps(self) -> Steps:
        return Steps(self.emitter.model, self.emitter.root)

    def forget_steps(self) -> None:
        """After a pass, which unlike a rule does not say what it changed."""
        vars(self).pop("steps", None)

    def follow(self, change: Change) -> None:
        if "steps" in vars(self):
            self.steps.follow(change.replaced, change.results)

    def note(self, node: Node | None, obstacle: Obstacle, kind: str = "") -> None:
        """Keeps the reason why a node was left as it is. The report gives it if the node is there in the end.

        Of one `kind`, which is by default the remedy, the first counts.
        """
        if node is not None:
            self.obstacles.setdefault(node, {}).setdefault(kind or obstacle.remedy, obstacle)

    def remaining_obstacles(self) -> list[Obstacle]:
        return [each for node, noted in self.obstacles.items() if node.graph is not None for each in noted.values()]
