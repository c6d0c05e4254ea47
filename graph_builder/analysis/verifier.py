"""Checks that two models are equivalent, and raises unless their results are the same."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graph_builder.analysis.differences import (
    HALF,
    SINGLE,
    Difference,
    Rounding,
    checked_tolerance,
    difference,
    rounding_in,
    rounds_to_bytes,
)
from graph_builder.analysis.probe import Probe, shared_values
from graph_builder.analysis.sample_inputs import (
    Feed,
    Feeds,
    Trial,
    check_same_interface,
    empty_trials,
    trials,
    typed_copy,
)
from graph_builder.emit.legalization.report import obstacles
from graph_builder.errors import GraphBuilderError, RunError, VerificationError, warn
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import reads
from graph_builder.run.runtime import LoadError, Runtime, check_installed, has_onnxruntime
from graph_builder.targets.target import Target

# Two ways to compute a value differ by several ULPs (units in the last place); a perturbation moves an input by one.
_ULPS = 16
_AMPLIFIED = 128  # in ULPs; a value that a perturbation moves further than this is ill-conditioned


class Baseline:
    """An original model, and its reference results for each feed that it runs on.

    The reference is computed with onnxruntime's optimizations off. Another model must give the same both with them off
    and in the default session. Generated feeds have the sizes that the inputs of `narrowed_to` fix. With `finite`, they
    hold no NaN or infinity.
    """

    def __init__(
        self, model: Model, feeds: Feeds = None, narrowed_to: Model | None = None, finite: bool = False
    ) -> None:
        self._trials = [trial for trial in trials(model, feeds, narrowed_to) if not (finite and trial.is_special)]
        sizes = next((trial.sizes for trial in self._trials if trial.sizes), None)
        self._empty = empty_trials(model, sizes, narrowed_to) if sizes else []
        self._original, self._model = model, typed_copy(model)
        self._outputs = [value.name for value in model.graph.outputs]
        # In a model that quantizes, an error of one ULP can become a whole quantization step.
        self._rounding = max(rounding_in(self._model), HALF if rounds_to_bytes(self._model) else SINGLE)

    def compare(
        self, other: Model, tolerance: float | None = None, may_round: bool = False, target: Target | None = None
    ) -> dict[str, float]:
        """The largest difference for each output. Raises `VerificationError` if one is more than rounding.

        `tolerance` bounds the relative error instead. With `may_round`, the other model's precision counts too. It runs
        in the `target`, if one is given.
        """
        tolerance = checked_tolerance(tolerance)
        try:
            typed = typed_copy(other)
        except GraphBuilderError as error:
            raise VerificationError(f"the second model fails where the original runs: {error}") from None
        check_same_interface(self._model, typed)
        rounding = max(self._rounding, rounding_in(typed)) if may_round else self._rounding
        # A tolerance applies to finite numbers: no lossy model preserves the position of each NaN.
        tried = [trial for trial in self._trials if tolerance is None or not trial.is_special]
        if target and target.open:
            return self._compare_in(target, other, typed, rounding, tolerance)
        if target:
            check_installed(target)  # which may be a newer release than the target's oldest, and take more
            for message in (each.message for each in obstacles(other, target) if each.is_certain):
                raise VerificationError(f"the second model does not run in {target.name}: {message}")
        try:
            results = Runtime(other, target=target).run_each([trial.feed for trial in tried])
            if self._empty:
                results += Runtime(other, isolated=True, target=target).run_each([trial.feed for trial in self._empty])
        except GraphBuilderError as error:
            raise VerificationError(f"the second model fails where the original runs: {error}") from None
        largest = self._check_results(typed, [*tried, *self._empty], results, rounding, tolerance)
        # onnxruntime's fused kernels need not preserve the position of each NaN either.
        ordinary = [trial for trial in (*tried, *self._empty) if not trial.is_special]
        if has_onnxruntime():
            self._compare_optimized(other, typed, ordinary, rounding, tolerance)
        return largest

    def _compare_in(
        self, target: Target, other: Model, typed: Model, rounding: Rounding, tolerance: float | None
    ) -> dict[str, float]:
        """Another runtime has only its default settings. Made-up NaNs and empty tensors are not tried there."""
        tried = [trial for trial in self._trials if not trial.is_special]
        try:
            results = Runtime(other, target=target).run_each([trial.feed for trial in tried])
        except LoadError as error:
            raise VerificationError(f"the second model fails where the original runs: {error}") from None
        try:
            return self._check_results(typed, tried, results, rounding, tolerance)
        except VerificationError as error:
            raise VerificationError(f"in {target.name}, {error}", error.differences) from None

    def _compare_optimized(
        self, other: Model, typed: Model, tried: list[Trial], rounding: Rounding, tolerance: float | None
    ) -> None:
        """Compares in the default session. Errors that this session also causes in the original are not counted."""
        feeds = [trial.feed for trial in tried]
        results = Runtime(other, optimized=True, isolated=True).run_each(feeds)
        if all(_agrees(trial.expected, found, SINGLE) for trial, found in zip(tried, results, strict=True)):
            return
        originals = Runtime(self._original, optimized=True, isolated=True).run_each(feeds)
        kept: list[tuple[Trial, list[Any] | RunError]] = []
        changed = False
        for trial, found, original in zip(tried, results, originals, strict=True):
            if isinstance(found, RunError) and isinstance(original, RunError):
                changed = True
                continue
            if not isinstance(found, RunError) and not isinstance(original, RunError):
                for index, meant in enumerate(trial.expected):
                    if not _agrees([meant], [original[index]], self._rounding):
                        changed |= not _agrees([meant], [found[index]], rounding)
                        found[index] = meant
            kept.append((trial, found))
        try:
            self._check_results(typed, [trial for trial, _ in kept], [found for _, found in kept], rounding, tolerance)
        except VerificationError as error:
            raise VerificationError(f"in onnxruntime's default session, {error}", error.differences) from None
        if changed:
            warn("onnxruntime's optimizations change the results of both models, which agree with them switched off.")

    def _check_results(
        self,
        typed: Model,
        tried: list[Trial],
        results: list[list[Any] | RunError],
        rounding: Rounding,
        tolerance: float | None,
    ) -> dict[str, float]:
        gaps, faults = self._measure(tried, results, rounding)
        largest = {name: gap.absolute for name, gap in gaps.items()}
        for name, gap in gaps.items():
            if _is_allowed(gap, tolerance):
                continue
            for trial, fault in faults[name]:
                if tolerance is not None and not gap.is_discrete:
                    fault += f" Its relative error is {gap.relative:.3g}, and the tolerance is {tolerance:g}."
                if (fault_left := self._unless_sensitive(typed, name, trial, rounding, tolerance, fault)) is not None:
                    raise VerificationError(fault_left, largest)
        return largest

    def _measure(
        self, tried: list[Trial], results: list[list[Any] | RunError], rounding: Rounding
    ) -> tuple[dict[str, Difference], dict[str, list[tuple[Trial, str]]]]:
        """For each output, the difference over all trials, and what is wrong in each trial."""
        found: dict[str, list[tuple[Difference, Trial, str]]] = {name: [] for name in self._outputs}
        for trial, arrays in zip(tried, results, strict=True):
            if isinstance(arrays, RunError):
                raise VerificationError(f"the second model fails where the original runs, {_on(trial.feed)}: {arrays}")
            for name, a, b in zip(self._outputs, trial.expected, arrays, strict=True):
                gap = difference(a, b, rounding)
                found[name].append((gap, trial, _fault(name, a, b, gap, trial.feed) if gap.absolute else ""))
        gaps = {name: sum((gap for gap, _, _ in each), Difference()) for name, each in found.items()}
        faults = {
            name: [(trial, fault) for gap, trial, fault in each if fault and gap.is_rounding <= gaps[name].is_rounding]
            for name, each in found.items()
        }
        return gaps, faults

    def _unless_sensitive(
        self, other: Model, output: str, trial: Trial, rounding: Rounding, tolerance: float | None, fault: str
    ) -> str | None:
        """The error message, or None if the original is as sensitive to a one-ULP perturbation of its inputs.

        The models must then agree on every value before the sensitive ones.
        """
        perturbed = _perturbed(trial.feed)
        if perturbed is None or any(trial is each for each in self._empty):
            return fault
        shared = shared_values(self._model, other)
        try:
            probe = Probe(self._model, shared)
            ours, moved, theirs = probe.run(trial.feed), probe.run(perturbed), Probe(other, shared).run(trial.feed)
        except RunError:
            return fault

        def movement(name: str) -> float:
            return difference(ours[name], moved[name]).relative

        least, gap = _AMPLIFIED * rounding.ulp, difference(ours[output], theirs[output]).relative
        if movement(output) <= least or movement(output) * _ULPS < gap:
            return fault
        sensitive = [name for name in ours if movement(name) > least]
        steady = [name for name in self._before(sensitive) if name in theirs]
        finding = f"moves by {movement(output):.3g} (relative) when the original's inputs move by one last digit"
        for name in steady:
            if not _is_allowed(inner := difference(ours[name], theirs[name], rounding), tolerance):
                return f"{fault} It also {finding}, but before that {name!r} differs by up to {inner.absolute:.3g}."
        if not steady:
            return f"{fault} It also {finding}, so the model is too sensitive to tell, and no earlier value is shared."
        start = next((name for name in shared if name in sensitive), output)
        warn(
            f"the model is too sensitive for its output {output!r} to be compared: that {finding}. "
            f"The values before {start!r} were compared instead, and all {len(steady):,} agree."
        )
        return None

    def _before(self, names: list[str]) -> list[str]:
        """The computed values that are not among `names` and do not depend on them."""
        graph = self._model.graph
        after = set(map(graph.value, names))
        for node in graph:
            if not after.isdisjoint(reads(node)):
                after.update(node.outputs)
        return [value.name for node in graph for value in node.outputs if value not in after]


def _agrees(expected: list[Any], found: list[Any] | RunError, rounding: Rounding) -> bool:
    return not isinstance(found, RunError) and difference(expected, found, rounding).is_rounding


def _is_allowed(gap: Difference, tolerance: float | None) -> bool:
    return gap.is_rounding if tolerance is None else gap.relative <= tolerance and not gap.is_discrete


def _perturbed(feed: Feed) -> Feed | None:
    """The feed with each float moved by one ULP, or None if there is none to move.

    Whole numbers are left alone: they are masks, counts and thresholds, which rounding does not affect.
    """
    rng, moved = np.random.default_rng(0), {}
    for name, array in feed.items():
        if isinstance(array, np.ndarray) and array.dtype.kind == "f" and (movable := array != np.round(array)).any():
            towards = rng.choice([-np.inf, np.inf], array.shape).astype(array.dtype)
            moved[name] = np.where(movable, np.nextafter(array, towards), array)
    return {**feed, **moved} if moved else None


def _fault(name: str, a: Any, b: Any, gap: Difference, feed: Mapping[str, Any]) -> str:
    ours, theirs = (list(getattr(each, "shape", ())) for each in (a, b))
    differs = f"differs by up to {gap.absolute:.3g}, relative {gap.relative:.3g}"
    how = f"has the shapes {ours} and {theirs}" if ours != theirs else differs
    return f"the output {name!r} {how}, {_on(feed)}."


def _on(feed: Mapping[str, Any]) -> str:
    arrays = {key: array for key, array in feed.items() if isinstance(array, np.ndarray)}
    given = ", ".join(f"{key}{list(array.shape)}" for key, array in list(arrays.items())[:6])
    special = any(array.dtype.kind == "f" and not np.isfinite(array).all() for array in arrays.values())
    return f"for the inputs {given or 'given'}{', with NaN and infinities' * special}"
