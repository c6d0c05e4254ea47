"""Mixed-precision search: the fastest choice of formats that stays within a tolerance.

Each part of the model has a list of formats, the last of which leaves it unquantized. The parts are quantized one at a
time, to measure each one's effect on the outputs. That ranks all upgrades to a more precise format by the error that
they remove for the time that they cost. A bisection then measures how many upgrades are needed.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from graph_builder.ir.model import Model
from graph_builder.quantization.error_meter import ErrorMeter
from graph_builder.show.progress import Bar
from graph_builder.types import Array

_BUDGET = 7e11  # multiply-adds for the sensitivity analysis
_NODE_WORK = 1e7  # the cost of loading a node, in multiply-adds
_FEWEST_TRIALS, _MOST_TRIALS = 12, 200
_BISECTIONS = 6
Mix = list[int]  # each part's level, an index into its formats


class Part(NamedTuple):
    errors: Sequence[float]  # the squared error of its own results at each level, 0 at the last
    costs: Sequence[float]
    kind: Hashable = None
    subgraphs: Hashable = None  # the subgraphs that it is in, unless the main graph runs it too


class Search:
    def __init__(self, parts: Sequence[Part], build: Callable[[Mix], Model], meter: ErrorMeter, bar: Bar) -> None:
        self._parts, self._build, self._meter, self._bar = parts, build, meter, bar
        self._exact = [len(part.errors) - 1 for part in parts]

    def run(self, limit: float, work: float) -> Mix:
        """`work` is the number of multiply-adds in one run of the model."""
        first = self._first_mix()
        fastest = self._build(first)
        if self._meter.holds(fastest, limit):
            return first
        steps = self._steps(self._sensitivities(work, work + _NODE_WORK * sum(1 for _ in fastest.nodes())))
        steps = [(index, level) for index, level in steps if level > first[index]]

        def after(count: int) -> Mix:
            levels = dict(steps[:count])
            return [levels.get(index, level) for index, level in enumerate(first)]

        too_few, enough, progress = 0, len(steps), self._bar.stage("mixing precisions", 0.97)
        for done in range(_BISECTIONS):
            if enough - too_few > 1:
                progress(done / _BISECTIONS)
                middle = (too_few + enough) // 2
                is_enough = self._meter.seems_to_hold(self._build(after(middle)), limit)
                too_few, enough = (too_few, middle) if is_enough else (middle, enough)
        more = 1 + len(steps) // 50
        while enough < len(steps) and not self._meter.holds(self._build(after(enough)), limit):
            enough, more = enough + more, 2 * more
        return after(enough)

    def _first_mix(self) -> Mix:
        """The fastest mix. Branches that the feeds never take stay exact, since their error cannot be measured."""
        mix = [0] * len(self._parts)
        for subgraphs in dict.fromkeys(part.subgraphs for part in self._parts if part.subgraphs):
            inside = np.array([part.subgraphs == subgraphs for part in self._parts])
            if not self._meter.estimate(self._build(np.where(inside, 0, self._exact).tolist())).any():
                mix = np.where(inside, self._exact, mix).tolist()
        return mix

    def _sensitivities(self, work: float, trial_work: float) -> Array:
        """For each part at its first level, and each output, the squared error that it causes there."""
        count = min(max(int(_BUDGET / trial_work), _FEWEST_TRIALS), _MOST_TRIALS, len(self._parts))
        feeds = max(1, int(_BUDGET / 4 / count / max(work, 1)))
        sensitivities, progress = (
            np.zeros((len(self._parts), len(self._meter.outputs))),
            self._bar.stage("weighing the layers", 0.8),
        )
        batches = self._batches(math.ceil(len(self._parts) / count))
        for done, batch in enumerate(batches):
            progress(done / len(batches))
            mix = [0 if index in batch else level for index, level in enumerate(self._exact)]
            measured = np.square(np.minimum(self._meter.estimate(self._build(mix), feeds), 1e3))
            own = np.array([self._parts[index].errors[0] for index in batch]) + 1e-30
            sensitivities[batch] = np.outer(own / own.sum(), measured)
        return sensitivities

    def _batches(self, size: int) -> list[list[int]]:
        """Where there are too many parts to try each alone, neighbours of one kind are tried together."""
        kinds: dict[Hashable, list[int]] = {}
        for index, part in enumerate(self._parts):
            kinds.setdefault(part.kind, []).append(index)
        alike = list(kinds.values()) if len(kinds) * size <= len(self._parts) else [list(range(len(self._parts)))]
        return [indices[start : start + size] for indices in alike for start in range(0, len(indices), size)]

    def _steps(self, sensitivities: Array) -> list[tuple[int, int]]:
        """The greedy order of upgrades, each a part and its new level. After the last one, nothing is quantized."""
        width = max(self._exact) + 1
        shares, costs = np.zeros((len(self._parts), width)), np.zeros((len(self._parts), width))
        for index, part in enumerate(self._parts):
            shares[index, : len(part.errors)] = np.divide(part.errors, part.errors[0] or 1)
            costs[index, : len(part.costs)] = part.costs
        mix, each, steps = np.zeros(len(self._parts), int), np.arange(len(self._parts)), []
        while (above := (np.arange(width) > mix[:, None]) & (np.arange(width) <= np.c_[self._exact])).any():
            errors = shares[each, mix] @ sensitivities
            urgency = (errors / (errors.max() or 1)) ** 4  # the outputs that are worst off count most
            gains = (sensitivities @ urgency)[:, None] * (shares[each, mix, None] - shares)
            worth = np.where(above, gains / np.maximum(costs - costs[each, mix, None], 1e-9), -np.inf)
            index, level = divmod(int(worth.argmax()), width)
            mix[index] = level
            steps.append((index, level))
        return steps
