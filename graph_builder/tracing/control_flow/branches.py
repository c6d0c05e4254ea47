"""`Branch`: an `if` whose condition only the run decides."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from graph_builder.dims import Condition
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.numpy.common.promotion import as_var
from graph_builder.ops.standard.control_flow import COUNTER
from graph_builder.tracing.checks import add_token
from graph_builder.tracing.control_flow.branch_nodes import choose, discard, hoist
from graph_builder.tracing.control_flow.conditions import flag_of, flag_var
from graph_builder.tracing.control_flow.joins import Join
from graph_builder.tracing.control_flow.sites import Site, Where
from graph_builder.tracing.regions import Region
from graph_builder.tracing.state import active
from graph_builder.tracing.unsupported import refuse

Describe = Callable[[int], tuple[str, str, str]]  # the name of a value, and the lines that gave it on the two sides


class Branch:
    """Each side is traced between `enter` and `leave`, in either order. Then `merge` joins them.

    With `broadcasts`, a value of a lower rank or a narrower dtype takes those of the other side's.
    """

    def __init__(self, condition: object, broadcasts: bool = False) -> None:
        self._trace, self._broadcasts = active(), broadcasts
        self._condition = flag_of(condition)
        self._flag = flag_var(self._condition)
        self._emitter = emitter_of(self._flag)
        self._regions: dict[bool, Region] = {}
        self._side, self._mark, self._watched = True, self._emitter.mark(), self._trace.watched

    def enter(self, side: bool) -> None:
        self._side, self._mark, self._watched = side, self._emitter.mark(), self._trace.watched
        graph = self._emitter.new_subgraph("then" if side else "else")
        self._regions[side] = Region(graph, lambda: self._flag if side else ~self._flag)
        self._trace.path.assume(self._emitter, self._flag, side)

    def leave(self, values: object = None) -> None:
        """Ends the side, and undoes its changes until the merge."""
        self._regions[self._side].close()

    def abandon(self) -> None:
        """Drops the side that is open, with its nodes and its changes."""
        self._regions.pop(self._side).close()
        self._emitter.rollback(self._mark)
        self._trace.watched = self._watched

    def merge(
        self, first: Sequence[object] | None, second: Sequence[object] | None, describe: Describe
    ) -> list[object]:
        """The values after the branch, from those of its true and its false side. None stands for an abandoned one."""
        if first is None or second is None:
            self._inline(self._regions[second is None])
            return list(first or second or ())
        regions = self._regions[True], self._regions[False]
        join = Join(Site(self._flag, regions, self._broadcasts, self._condition))
        pairs = enumerate(zip(first, second, strict=True))
        plans = [join.value(a, b, Where((index,), partial(describe, index))) for index, (a, b) in pairs]
        join.settle(regions)
        could_unroll = isinstance(self._condition, Condition) and any(x.is_optional for x in self._trace.regions)
        if could_unroll and any(phi.is_promoted for phi in join.phis):
            refuse("a number has another type in some steps of this loop.")
        has_checks = any(region.token is not None for region in regions)
        sides = []
        for side, region in enumerate(regions):
            with region.resumed():
                token = as_var(self._flag, 0, np.int64) if region.token is None and has_checks else region.token
                sides.append([*join.operands(side), *([] if token is None else [token])])
        graphs = [region.graph for region in regions if region.graph]
        knows_sizes = any(region.assumptions is not self._emitter.model.assumptions for region in regions)
        results = choose(self._flag, graphs, sides, [*join.slots, *[COUNTER] * has_checks], knows_sizes)
        self._note_implications(results, *sides)
        if has_checks:
            add_token(results.pop())
        return join.build(results, plans)

    def _note_implications(self, results: Sequence[Var], *sides: Sequence[Var]) -> None:
        """A flag that is constant on one side tells, by its other value, that the other side was taken."""
        for result, *pair in zip(results, *sides, strict=True):
            for side, (own, other) in zip((True, False), (pair, pair[::-1]), strict=True):
                is_new = result.value.producer is not None and result.value.producer.op_type == "If"
                if is_new and result.dtype == bool and result.shape == () and other.value.tensor:
                    outcome = not other.constant
                    self._trace.path.note(result, outcome, self._flag, side)
                    self._trace.path.note(result, outcome, own, outcome)

    def _inline(self, region: Region) -> None:
        """The other side cannot be taken, so this one's nodes and changes are unconditional."""
        assert region.graph is not None
        hoist(self._emitter, region.graph, region.graph)
        discard(self._emitter, region.graph)
        region.redo()
        region.keep_conditions()
        if region.token is not None:
            add_token(region.token)


def branch(condition: object, *sides: Callable[[], object], name: str = "the result") -> object:
    """`sides[0]() if condition else sides[1]()`"""
    flag = flag_of(condition)
    if isinstance(flag, bool):
        return sides[not flag]()
    both, results = Branch(condition), []
    for side, function in zip((True, False), sides, strict=True):
        both.enter(side)
        try:
            results.append(function())
        except BaseException:
            both.abandon()
            raise
        both.leave()
    return both.merge(results[:1], results[1:], lambda _: (name, "", ""))[0]
