"""What passes and built-in rules share while one graph or function is optimized."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from graph_builder.dims import Assumptions
from graph_builder.emit.emitter import Emitter
from graph_builder.infer.discontinuities import Discontinuities
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.ir.value import Value
from graph_builder.passes.budget import Budget
from graph_builder.passes.cse import CommonNodes, Duplicates
from graph_builder.passes.implied_bounds import ImpliedBounds
from graph_builder.passes.report import Obstacle
from graph_builder.passes.weight_names import WeightNames
from graph_builder.rewrite.replacement import Change
from graph_builder.schemas import MICROSOFT, find_schema
from graph_builder.targets.target import Target
from graph_builder.types import Array, is_float

current_context: ContextVar["Context"] = ContextVar("context")  # for the built-in rules, which all runs share


@dataclass(eq=False)
class Context:
    emitter: Emitter
    budget: Budget
    assume_finite: bool = False
    inlines_branches: bool = False  # whether folding replaces an `If` whose condition is known
    target: Target | None = None
    bounds: ImpliedBounds | None = None  # which folding collects, unless they are skipped
    promised: Assumptions = field(default_factory=Assumptions)  # the model's own, without the implied bounds
    obstacles: dict[Node, dict[str, Obstacle]] = field(default_factory=dict)  # for each node, one of each kind
    weight_names: WeightNames = field(default_factory=WeightNames)
    # The `Attention` nodes that are ours, each with whether it must give zeros for a query whose mask is all -inf.
    fused_attention: dict[Node, bool] = field(default_factory=dict)

    @cached_property
    def duplicates(self) -> Duplicates:
        return Duplicates(self.emitter.model)

    @cached_property
    def common_nodes(self) -> CommonNodes:
        return CommonNodes(self.emitter.inference)

    @cached_property
    def steps(self) -> Discontinuities:
        return Discontinuities(self.emitter.model, self.emitter.root)

    @cached_property
    def nonfinite_constant(self) -> Value | None:
        """A constant with a NaN or an infinity, other than a mask of 0 and -inf. It reads every weight."""
        model = self.emitter.model
        read = dict.fromkeys(value for node in RecursiveGraphIterator(self.emitter.root) for value in node.inputs)
        for value in read:
            tensor = constant_tensor(model, value) if value and is_float(value.elem_type) else None
            if tensor and not (tensor.is_readable and _is_finite_or_mask(tensor.numpy())):
                return value
        return None

    @cached_property
    def groups_attention(self) -> bool:
        """Whether the target has `GroupQueryAttention` with its input `query_seqlens`, and this is the main graph.

        Without that input, a batch takes only one token at a time after its prompt.
        """
        target, schema = self.target, find_schema(MICROSOFT, "GroupQueryAttention", 1)
        if target is None or schema is None or self.emitter.root is not self.emitter.model.graph:
            return False
        return target.has_kernel(schema, {}) and target.takes_arguments(
            schema, schema.positions["query_seqlens"] + 1, ()
        )

    @property
    def may_inline_branches(self) -> bool:
        """Not once one holds a fused `Attention`, since `fused_attention` would not have its copy."""
        return self.inlines_branches and all(node.graph in (None, self.emitter.root) for node in self.fused_attention)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Makes this the current context. The implied bounds hold for this run only."""
        model, token = self.emitter.model, current_context.set(self)
        self.promised = model.assumptions
        try:
            yield
        finally:
            model.assumptions = self.promised
            current_context.reset(token)

    def forget_steps(self) -> None:
        """Invalidates the analysis after a pass, which unlike a rule does not report what it changed."""
        vars(self).pop("steps", None)

    def follow(self, change: Change) -> None:
        for old in filter(self.fused_attention.__contains__, change.removed):
            made = [node for node in change.made if node.op_type == "Attention"]
            self.fused_attention.update(dict.fromkeys(made, self.fused_attention[old]))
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


def _is_finite_or_mask(array: Array) -> bool:
    return bool(np.isfinite(array).all() or np.isin(array, (0, -np.inf)).all())
