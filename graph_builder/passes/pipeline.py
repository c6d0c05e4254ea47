"""The order of the passes, the report on them, and the bisection for the step that changed a result."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from graph_builder.emit.emitter import Emitter
from graph_builder.emit.expansion import expand_composites, lower_composites
from graph_builder.emit.legalization.nodes import NodeLegalization
from graph_builder.emit.opsets.conversion import standard_opset
from graph_builder.errors import OrderError, SignatureError, VerificationError, suggestion
from graph_builder.infer import Inference
from graph_builder.ir.graph import Graph
from graph_builder.ir.malformed import check_well_formed
from graph_builder.ir.model import Model
from graph_builder.passes import (
    cleanup,
    constant_folding,
    implied_bounds,
    inliner,
    legalization,
    opset_conversion,
    overridable,
    peepholes,
    shape_computations,
    slices_to_split,
    store_sinking,
    tied_weights,
    transpose_propagation,
    value_info,
)
from graph_builder.passes.budget import Budget
from graph_builder.passes.context import Context
from graph_builder.passes.report import Report
from graph_builder.passes.request import Request
from graph_builder.rewrite.driver import Rewriter
from graph_builder.rewrite.replacement import Change
from graph_builder.rewrite.rule import Rule
from graph_builder.serde.annotations import has_gradient
from graph_builder.serde.in_memory import weight_bytes
from graph_builder.serde.scopes import name_nodes
from graph_builder.show.text import counted
from graph_builder.tensors import verifying_once

if TYPE_CHECKING:
    from graph_builder.analysis.sample_inputs import Feeds
    from graph_builder.analysis.verifier import Baseline

_MOST_ROUNDS = 16


class Pass(NamedTuple):
    name: str
    option: str  # the field of `OptimizationOptions` that turns it on, if it is not always on
    run: Callable[[Context], object]


def _drop_max_pool_checks(context: Context) -> None:
    if context.assume_finite:
        peepholes.drop_max_pool_checks(context.emitter.root)


def _merge_transposes(context: Context) -> None:
    for view, stored in list(context.duplicates.transposes(context.emitter.root, context.budget.step)):
        tied_weights.as_transpose(context.emitter, view, stored)


def _update_caches_in_place(context: Context) -> None:
    if context.groups_attention:  # its module loads the rules, which an export that only cleans can do without
        from graph_builder.passes.grouped_attention import update_caches_in_place

        update_caches_in_place(context)


def _select_instructions(context: Context) -> None:
    from graph_builder.passes.rules.selection import select_instructions

    select_instructions(context)


# A model's calls are inlined and its opset is converted first. Then each graph is cleaned, its weights that share
# memory are tied, and it goes through rounds: BEFORE_RULES, the rules, AFTER_RULES. LAST_RESORTS could take apart what
# a fusion looks for, so they wait for a round in which the rules and AFTER_RULES find nothing. Once they find nothing
# either, FINISHING follows.
CLEANING = (
    Pass("remove_identity_nodes", "", lambda c: cleanup.remove_identities(c.emitter.root)),
    Pass("remove_unused", "remove_unused", lambda c: cleanup.remove_unused(c.emitter.root)),
)
TYING = (Pass("tied_weights", "remove_unused", lambda c: tied_weights.store_once(c.emitter)),)
FOLDING = (
    Pass(
        "constants_to_initializers",
        "constant_folding",
        lambda c: constant_folding.constants_to_initializers(c.emitter.root),
    ),
    Pass(
        "constant_folding",
        "constant_folding",
        lambda c: constant_folding.fold_constants(
            c.emitter.inference, c.budget, c.weight_names, c.may_inline_branches, c.bounds
        ),
    ),
)
# It also runs before the rounds, so that what an exporter repeats in every layer is inferred and folded only once.
SHARING = Pass("common_subexpressions", "simplify", lambda c: c.common_nodes.merge(c.emitter.root))
BOUNDS = Pass("implied_sizes", "simplify", lambda c: c.bounds.settle() if c.bounds else None)
BEFORE_RULES = (
    *FOLDING,
    Pass("duplicate_initializers", "simplify", lambda c: c.duplicates.merge(c.emitter.root)),
    SHARING,
    Pass("trim_outputs", "simplify", lambda c: cleanup.trim_outputs(c.emitter.root)),
    *CLEANING,
    BOUNDS,
)
AFTER_RULES = (
    Pass("shape_computations", "simplify", lambda c: shape_computations.share_shape_computations(c.emitter)),
)
LAST_RESORTS = (
    Pass("shorten_sorts", "simplify", lambda c: peepholes.shorten_sorts(c.emitter)),
    Pass("max_pool_checks", "simplify", _drop_max_pool_checks),
    Pass("drop_zero_states", "simplify", lambda c: peepholes.drop_zero_states(c.emitter)),
    Pass("sink_stores", "simplify", lambda c: store_sinking.sink_stores(c.emitter)),
    Pass("push_transposes", "simplify", transpose_propagation.push_transposes),
    Pass("group_query_attention", "simplify", _update_caches_in_place),
)
FINISHING = (
    Pass("slices_to_splits", "simplify", lambda c: slices_to_split.slices_to_splits(c.emitter)),
    Pass("transposed_initializers", "simplify", _merge_transposes),
    Pass("residual_sums", "simplify", lambda c: peepholes.residual_sums(c.emitter, c.target)),
    Pass("select_instructions", "simplify", _select_instructions),
)
_OTHER_NAMES = ("inline_functions", "remove_unused_functions", "convert_opset", "expand", "legalize", "matching")


def _check_skipped(request: Request) -> None:
    if not request.skip:
        return
    from graph_builder.passes.rules import BUILT_IN

    named: list[Pass | Rule] = [
        *TYING,
        *BEFORE_RULES,
        *AFTER_RULES,
        *LAST_RESORTS,
        *FINISHING,
        *BUILT_IN,
        *request.rules,
    ]
    known = [*_OTHER_NAMES, *(each.name for each in named)]
    for name in request.skip:
        if name not in known:
            hint = suggestion(name, known) or " The report of g.optimize() has the names."
            raise SignatureError(f"there is no pass or rule named {name!r} to skip.{hint}")


def optimize(model: Model, request: Request, verify: bool = False, feeds: Feeds = None) -> Report:
    """Changes the model in place."""
    return _optimize(model, request, verify, feeds).report


def optimize_and_legalize(model: Model, request: Request, verify: bool = False, feeds: Feeds = None) -> Model:
    """The model as it is exported. The one that is given is used up, which spares a copy and its inference."""
    return legalization.legalized(model, request.target, _optimize(model, request, verify, feeds).inference)


@verifying_once()
def _optimize(model: Model, request: Request, verify: bool, feeds: Feeds) -> _Run:
    _check_skipped(request)
    model.check_order()
    expand_composites(model)
    if not request.only_cleans:
        check_well_formed(model)
    if not verify and feeds is None:
        return _Run(model, request).all()
    from graph_builder.analysis.verifier import Baseline

    original = model.clone()
    baseline, run = Baseline(original, feeds, finite=request.assume_finite), _Run(model, request)
    run.all()
    try:
        baseline.compare(model)
    except VerificationError as error:
        raise _blame(original, request, baseline, run.steps, error) from None
    return run


def _blame(
    original: Model, request: Request, baseline: Baseline, steps: list[str], error: VerificationError
) -> VerificationError:
    """The optimizer is deterministic, so it can be stopped after any step. Bisection finds the one at fault."""
    good, bad = 0, len(steps)
    while bad - good > 1:
        middle, model = (good + bad) // 2, original.clone()
        with suppress(_StoppedError):
            _Run(model, request, stop_after=middle).all()
        try:
            baseline.compare(model)
            good = middle
        except VerificationError as found:
            bad, error = middle, found
    return VerificationError(f"{steps[bad - 1]} changed the results: {error}", error.differences) if steps else error


class _StoppedError(Exception):
    pass


class _Run:
    def __init__(self, model: Model, request: Request, stop_after: int | None = None) -> None:
        self._model, self._request, self._stop_after = model, request, stop_after
        self.report = Report()
        self._nodes = set(model.nodes())
        self.steps: list[str] = []
        self.inference: Inference | None = None  # of the main graph, if the passes have kept its types up to date

    def all(self) -> _Run:
        model, request, report = self._model, self._request, self.report
        report.nodes_before, report.bytes_before = len(self._nodes), weight_bytes(model)
        self._budget = Budget(report.bytes_before, request.options.constant_size)
        read_weights = () if request.only_cleans else overridable.fixed_inputs_in_use(model)
        if request.options.simplify and model.functions:
            self._rewrite_calls()
            self._record("inline_functions", inliner.inline_functions, model)
            self._record("remove_unused_functions", cleanup.remove_unused_functions, model)
        converts = self._convert()
        if request.expand is not None:
            from graph_builder.passes.expansion import expand

            self._record("expand", expand, model, request.expand)
        if request.exports and not request.only_cleans and (request.target or not model.is_as_loaded()):
            self._record("legalize", self._legalize)
        for root in model.roots:
            context = self._context(root)
            self._passes(CLEANING, context)
            if root is model.graph and tied_weights.has_tied_weights(model):
                self._passes(TYING, context)
            if not request.only_cleans and not has_gradient(model, root):
                with context.running(), context.emitter.inference.assumptions.in_force():
                    self._simplify(context)
                if root is model.graph:
                    self.inference = context.emitter.inference
        if request.options.simplify and model.functions:
            self._record("remove_unused_functions", cleanup.remove_unused_functions, model)
        if request.options.remove_unused:
            overridable.drop_unread(model, read_weights)
        if request.options.constant_folding:
            report.add_obstacles(overridable.obstacles(model))
        if request.options.simplify or converts:
            model.graph.touch()  # even if no pass changed it, it leaves as a model that we wrote, with the workarounds
            if self.steps:
                name_nodes(model.graph)
        report.nodes_after, report.bytes_after = len(self._nodes), weight_bytes(model) if request.reports else 0
        return self

    def _convert(self) -> bool:
        """Goes to the opset that was asked for, or else to the target's. Says whether there is one."""
        model, request, target = self._model, self._request, self._request.target
        if request.opset is not None:
            convert = opset_conversion.convert if target else legalization.convert_with_warnings
            self._record("convert_opset", convert, model, request.opset)
            return True
        if target is None or standard_opset(model.opsets) is None or request.only_cleans:
            return False
        trial = legalization.at_best_opset(model, target, request.picks_opset)
        if trial and request.exports and not request.reports:  # nobody holds the old nodes
            self._record("convert_opset", vars(model).update, vars(trial))
        elif trial:
            self._record("convert_opset", opset_conversion.convert, model, standard_opset(trial.opsets))
        return trial is not None

    def _legalize(self) -> None:
        """What fails here may yet be folded or dropped. If not, export reports it."""
        model, target = self._model, self._request.target
        if target is None or standard_opset(model.opsets) == legalization.loadable_opset(model, target):
            inference = Inference(model, conservative=True) if target else None
            if inference:
                inference.run()
            NodeLegalization(target, workarounds=False).in_place(model, inference)

    def _context(self, root: Graph) -> Context:
        emitter, request = Emitter(self._model, root, conservative=True), self._request
        bounds = implied_bounds.ImpliedBounds(emitter.inference) if self._is_on(BOUNDS) else None
        return Context(emitter, self._budget, request.assume_finite, request.options.simplify, request.target, bounds)

    def _rewrite_calls(self) -> None:
        """Applies the user's rules that look for calls of local functions, while those are still there."""
        local = {key[:2] for key in self._model.functions}
        rules = [
            rule
            for rule in self._request.rules
            if any((step.domain, step.op_type) in local for pattern in rule.patterns for step in pattern.steps)
        ]
        for root in self._model.roots if rules else ():
            context = self._context(root)
            context.emitter.inference.run()
            self._rewrite(self._rewriter(context), rules)

    def _simplify(self, context: Context) -> None:
        options, inference = self._request.options, context.emitter.inference
        rewriter, rules = self._rewriter(context), list(self._request.rules)
        if rules:  # they see the model as its author knows it, before anything of ours takes a pattern apart
            inference.run()
            self._rewrite(rewriter, rules)
        if options.simplify:
            from graph_builder.passes.rules import rules_for

            rules += rules_for(context)
        self._passes([SHARING], context)
        for _ in range(_MOST_ROUNDS):
            with inference.assumptions.in_force():  # which a round may add to
                if not self._round(context, rewriter, rules):
                    break
        else:
            self._passes(CLEANING, context)
        self._passes(FINISHING, context)
        if context.fused_attention:
            from graph_builder.passes.attention_guards import guard_attention

            with inference.assumptions.in_force():
                self._record("guard_attention", guard_attention, context)
        self.report.rebound += context.weight_names.restore(context.emitter.root)
        value_info.declare_what_is_known(inference)
        if options.simplify or options.constant_folding:
            value_info.declare_fixed_output_sizes(inference)
        if options.simplify and self._request.reports:
            from graph_builder.passes.rules import note_fusions_held_back

            note_fusions_held_back(context, self._request.skip)
        self.report.add_obstacles(context.remaining_obstacles())

    def _round(self, context: Context, rewriter: Rewriter, rules: list[Rule]) -> bool:
        """Says whether another could find more."""
        model, assumed = self._model, self._model.assumptions
        if not self._is_on(FOLDING[-1]):  # which infers, and collects the bounds, as it goes
            context.emitter.inference.run()
            if context.bounds:
                context.bounds.visit_all()
        self._passes(BEFORE_RULES, context)
        context.forget_steps()
        changed = self._rewrite(rewriter, rules) | self._passes(AFTER_RULES, context)
        return changed or model.assumptions is not assumed or self._passes(LAST_RESORTS, context)

    def _is_on(self, each: Pass) -> bool:
        return each.name not in self._request.skip and (not each.option or getattr(self._request.options, each.option))

    def _passes(self, passes: Sequence[Pass], context: Context) -> bool:
        """Runs those that are on, and says whether any changed something."""
        changes = [self._record(each.name, each.run, context) for each in passes if self._is_on(each)]
        return any(changes)

    def _record(self, name: str, action: Callable[..., object], *args: object) -> bool:
        """Runs a pass for the report, and says whether it changed anything."""
        if name in self._request.skip:
            return False
        self._announce(name)
        started, edits = time.perf_counter(), self._edits()
        action(*args)
        before, changed = self._nodes, self._edits() != edits
        self._recount(changed)
        removed = 0 if self._nodes is before else len(before - self._nodes)
        self.report.add(name, removed, len(self._nodes) - len(before) + removed, time.perf_counter() - started)
        self._check(f"the pass {name!r}")
        if changed:
            self._step(f"the pass {name!r}")
        return changed

    def _recount(self, changed: bool) -> None:
        if changed and self._request.reports:
            self._nodes = set(self._model.nodes())

    def _rewrite(self, rewriter: Rewriter, rules: list[Rule]) -> bool:
        rules = [rule for rule in rules if rule.name not in self._request.skip]
        if not rules or "matching" in self._request.skip:
            return False
        self._announce("rules")
        started, spent = time.perf_counter(), sum(entry.seconds for entry in self.report)
        changed = rewriter.run(rules) > 0
        lower_composites(rewriter.emitter)  # that a replacement in NumPy has written
        self._model.has_composites = False
        self._recount(changed)
        applying = sum(entry.seconds for entry in self.report) - spent
        self.report.add("matching", 0, 0, time.perf_counter() - started - applying)
        self._check("a rule")
        return changed

    def _rewriter(self, context: Context) -> Rewriter:
        def rewritten(rule: Rule, change: Change, seconds: float) -> None:
            context.follow(change)
            self.report.add(rule.name, len(change.removed), len(change.made), seconds)
            self._step(f"the rule {rule.name!r}")

        return Rewriter(context.emitter, rewritten)

    def _announce(self, name: str) -> None:
        if self._request.progress:
            self._request.progress(f"{name}, {counted(len(self._nodes), 'node')}")

    def _step(self, label: str) -> None:
        self.steps.append(label)
        if len(self.steps) == self._stop_after:
            raise _StoppedError

    def _edits(self) -> list[int]:
        return [*(root.edits for root in self._model.roots), *self._model.opsets.values()]

    def _check(self, culprit: str) -> None:
        if self._request.check_order:
            try:
                self._model.check_order()
            except OrderError as error:
                raise OrderError(f"{culprit} broke the order: {error}") from None
