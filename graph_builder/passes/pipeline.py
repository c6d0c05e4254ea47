"""The order of the passes, the report on them, and the search for the step that changed a result."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from graph_builder.emit.conversion import check_opset, convert_opset
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import OrderError, RewriteError, VerificationError
from graph_builder.infer.declarations import contradicted
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.passes import cleanup, folding, inlining, shapes, sharing, splitting
from graph_builder.passes.budget import Budget
from graph_builder.passes.options import OptimizationOptions
from graph_builder.passes.report import Report
from graph_builder.rewrite.driver import Rewriter
from graph_builder.rewrite.rule import Rule
from graph_builder.run.comparing import Baseline, Feeds
from graph_builder.serde.saving import weight_bytes
from graph_builder.show.text import counted

_MOST_ROUNDS = 12


@dataclass(frozen=True)
class Plan:
    """What one run of the optimizer is asked for."""

    options: OptimizationOptions
    opset: int | None = None
    rules: Sequence[Rule] = ()
    check_order: bool = False
    progress: Callable[[str], object] | None = None

    def __post_init__(self) -> None:
        if self.opset is not None:
            check_opset(self.opset)
        if not isinstance(self.rules, Collection) or not all(isinstance(rule, Rule) for rule in self.rules):
            raise RewriteError("rules= takes a list of gb.Rule objects.")

    @property
    def only_cleans(self) -> bool:
        return not (self.options.constant_folding or self.options.simplify or self.rules or self.opset)


def optimize(model: Model, plan: Plan, verify: bool = False, feeds: Feeds = None) -> Report:
    """Changes the model in place."""
    model.check_order()
    if not verify and feeds is None:
        return _Run(model, plan).all()
    original = model.clone()
    baseline, run = Baseline(original, feeds), _Run(model, plan)
    report = run.all()
    try:
        baseline.compare(model)
    except VerificationError as error:
        raise _blame(original, plan, baseline, run.steps, error) from None
    return report


def _blame(
    original: Model, plan: Plan, baseline: Baseline, steps: list[str], error: VerificationError
) -> VerificationError:
    """The optimizer is deterministic, so it can be stopped after any step. Bisection finds the one at fault."""
    good, bad = 0, len(steps)
    while bad - good > 1:
        middle, model = (good + bad) // 2, original.clone()
        with suppress(_StoppedError):
            _Run(model, plan, stop_after=middle).all()
        try:
            baseline.compare(model)
            good = middle
        except VerificationError as found:
            bad, error = middle, found
    return VerificationError(f"{steps[bad - 1]} changed the results: {error}", error.differences) if steps else error


class _StoppedError(Exception):
    pass


class _Run:
    def __init__(self, model: Model, plan: Plan, stop_after: int | None = None) -> None:
        self._model, self._plan, self._stop_after = model, plan, stop_after
        self._report = Report()
        self._nodes = self._listed()
        self.steps: list[str] = []

    def _listed(self) -> set[Node]:
        return set(self._model.nodes())

    def _step(self, label: str) -> None:
        self.steps.append(label)
        if len(self.steps) == self._stop_after:
            raise _StoppedError

    def _pass(self, name: str, action: Callable[..., object], *args: object) -> bool:
        """Runs a pass, and says whether it changed anything."""
        if self._plan.progress:
            self._plan.progress(f"{name}, {counted(len(self._nodes), 'node')}")
        started, edits = time.perf_counter(), self._edits()
        action(*args)
        before, changed = self._nodes, self._edits() != edits
        self._nodes = self._listed() if changed else before
        removed = len(before - self._nodes) if changed else 0
        self._report._add(name, removed, len(self._nodes) - len(before) + removed, time.perf_counter() - started)
        self._check(f"the pass {name!r}")
        if changed:
            self._step(f"the pass {name!r}")
        return changed

    def _edits(self) -> list[int]:
        return [*(root.edits for root in self._model.roots), *self._model.opsets.values()]

    def _check(self, culprit: str) -> None:
        if self._plan.check_order:
            try:
                self._model.check_order()
            except OrderError as error:
                raise OrderError(f"{culprit} broke the order: {error}") from None

    def all(self) -> Report:
        model, plan = self._model, self._plan
        self._report.nodes_before = len(self._nodes)
        if plan.options.simplify and model.functions:
            self._rewrite_calls()
            self._pass("inline_functions", inlining.inline_functions, model)
            self._pass("remove_unused_functions", cleanup.remove_unused_functions, model)
        if plan.opset is not None:
            self._pass("convert_opset", convert_opset, model, plan.opset)
        budget = Budget(0 if plan.only_cleans else weight_bytes(model), plan.options.constant_size)
        for root in model.roots:
            self._clean(root)
            if not plan.only_cleans:
                with budget.in_force():
                    self._simplify(Emitter(model, root, cautious=True), budget)
        if plan.options.simplify and model.functions:
            self._pass("remove_unused_functions", cleanup.remove_unused_functions, model)
        self._report.nodes_after = len(self._nodes)
        return self._report

    def _rewrite_calls(self) -> None:
        """Applies the user's rules that look for calls of local functions, while those are still there."""
        local = {key[:2] for key in self._model.functions}
        rules = [rule for rule in self._plan.rules if not local.isdisjoint(rule._operators())]
        for root in self._model.roots if rules else ():
            emitter = Emitter(self._model, root, cautious=True)
            emitter.inference.run()
            self._rewrite(Rewriter(emitter, self._rewritten), rules)

    def _clean(self, root: Graph) -> None:
        self._pass("remove_identity_nodes", cleanup.remove_identities, root)
        if self._plan.options.remove_unused:
            self._pass("remove_unused", cleanup.remove_unused, root)

    def _simplify(self, emitter: Emitter, budget: Budget) -> None:
        options, root, inference = self._plan.options, emitter.root, emitter.inference
        rewriter, duplicates = Rewriter(emitter, self._rewritten), sharing.Duplicates(self._model)
        rules = list(self._plan.rules)
        if rules or not options.constant_folding:
            inference.run()
        if rules:  # they see the model as its author knows it, before anything of ours takes a pattern apart
            self._rewrite(rewriter, rules)
        if options.simplify:
            from graph_builder.passes.rules import attention, rules_for

            rules += rules_for(root)
        for _ in range(_MOST_ROUNDS):
            if options.constant_folding:
                self._pass("constants_to_initializers", folding.constants_to_initializers, root)
                self._pass("constant_folding", folding.fold_constants, inference, budget, options.simplify)
            if options.simplify:
                self._pass("duplicate_initializers", duplicates.merge, root)
                self._pass("common_subexpressions", sharing.merge_common_nodes, inference, root)
                self._pass("trim_outputs", cleanup.trim_outputs, root)
            self._clean(root)
            changed = bool(rules) and self._rewrite(rewriter, rules)
            if options.simplify:
                changed |= self._pass("shape_computations", shapes.share_shape_computations, emitter)
            if not changed:
                break
        else:
            self._clean(root)
        if options.simplify:
            self._pass("slices_to_splits", splitting.slices_to_splits, emitter)
            if emitter.opset >= 23:
                attention.declare_hidden_sizes(root)
        for value, _ in list(contradicted(inference)):
            value.declare(value.type)

    def _rewrite(self, rewriter: Rewriter, rules: list[Rule]) -> bool:
        if self._plan.progress:
            self._plan.progress(f"rules, {counted(len(self._nodes), 'node')}")
        started, spent = time.perf_counter(), sum(entry.seconds for entry in self._report)
        changed = rewriter.run(rules) > 0
        self._nodes = self._listed() if changed else self._nodes
        applying = sum(entry.seconds for entry in self._report) - spent
        self._report._add("matching", 0, 0, time.perf_counter() - started - applying)
        self._check("a rule")
        return changed

    def _rewritten(self, rule: Rule, removed: int, added: int, seconds: float) -> None:
        self._report._add(rule.name, removed, added, seconds)
        self._step(f"the rule {rule.name!r}")
