"""Compares two models: the difference at each output, and the first value at which they diverge."""

from collections.abc import Sequence
from dataclasses import dataclass

from graph_builder.analysis.differences import Difference, difference, rounding_in
from graph_builder.analysis.probe import Probe, shared_values
from graph_builder.analysis.sample_inputs import Feeds, check_same_interface, trials, typed_copy
from graph_builder.errors import GraphBuilderError, RunError, VerificationError
from graph_builder.ir.model import Model
from graph_builder.run.runtime import Runtime
from graph_builder.show.reports import Printable, Table, shortened


@dataclass(repr=False)
class Comparison(Printable):
    """What `gb.compare` finds. It prints as a table.

    `outputs` has a `Difference` for each output, over all the feeds. `values` has one for each value that both models
    compute under one name, in order. `first_difference` names the first that differs by more than rounding, or is None.
    """

    outputs: dict[str, Difference]
    values: dict[str, Difference]
    first_difference: str | None
    _source: str = ""  # names the operators that compute the first differing value

    def _parts(self) -> Sequence[str | Table]:
        rows = [[shortened(name), f"{gap.absolute:.3g}", f"{gap.relative:.3g}"] for name, gap in self.outputs.items()]
        return [Table([["output", "absolute", "relative"], *rows]), self._verdict()]

    def _verdict(self) -> str:
        if self.first_difference is None:
            return f"No value differs by more than rounding, of {len(self.values):,} that both models have."
        gap = (self.outputs | self.values)[self.first_difference]
        amount = f"by up to {gap.absolute:.3g}, relative {gap.relative:.3g}"
        return f"The first value that differs is {self.first_difference!r}{self._source}: {amount}."


def compare(a: Model, b: Model, feeds: Feeds = None) -> Comparison:
    first, second = typed_copy(a), typed_copy(b)
    check_same_interface(first, second)
    rounding, shared = max(rounding_in(first), rounding_in(second)), shared_values(first, second)
    outputs = [value.name for value in first.graph.outputs]
    gaps = dict.fromkeys([*shared, *outputs], Difference())
    tried = [trial.feed for trial in trials(a, feeds, narrowed_to=b) if not trial.is_special]
    try:
        probes = Probe(first, shared), Probe(second, shared)
        # Exposing intermediate values blocks fusions, so the outputs are taken from default sessions instead.
        sessions = (Runtime(model, optimized=True, isolated=True).run_each(tried) for model in (a, b))
        for feed, seen, other in zip(tried, *sessions, strict=True):
            ours, theirs = (probe.run(feed) for probe in probes)
            if not isinstance(seen, RunError):
                if isinstance(other, RunError):
                    raise other
                ours.update(zip(outputs, seen, strict=True))
                theirs.update(zip(outputs, other, strict=True))
            for name in gaps:
                gaps[name] += difference(ours.pop(name), theirs.pop(name), rounding)
    except GraphBuilderError as error:
        raise VerificationError(f"the second model fails where the original runs: {error}") from None
    culprit = next((name for name, gap in gaps.items() if not gap.is_rounding), None)
    source = "" if culprit is None else _source(first, second, culprit)
    return Comparison({name: gaps[name] for name in outputs}, {name: gaps[name] for name in shared}, culprit, source)


def _source(a: Model, b: Model, name: str) -> str:
    producers = (model.graph.value(name).producer for model in (a, b))
    op_types = list(dict.fromkeys(node.op_type for node in producers if node))
    return f", from {' against '.join(op_types)}" if op_types else ""
