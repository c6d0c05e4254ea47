"""`Loop`: a loop whose body is traced once for all steps.

What the body changes is found by tracing it. It is traced again, with those values as parameters, until the parameters
that a pass was given are the ones that it needs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from graph_builder.dims import Dim, Size, at_least, maximum, same, substitute
from graph_builder.dims.algebra import Atom, terms_of
from graph_builder.dims.substitution import rebuild
from graph_builder.dsl.var import Var, emitter_of, sizes
from graph_builder.emit.ir_builder import Mark
from graph_builder.errors import UnsupportedError
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import Value
from graph_builder.numpy.common.arguments import along
from graph_builder.numpy.common.assertions import require_at_least
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import op, xp
from graph_builder.numpy.complex.complex_var import by_parts, real_part
from graph_builder.ops.standard.control_flow import COUNTER, FLAG
from graph_builder.tracing.checks import add_token
from graph_builder.tracing.control_flow.branch_nodes import Outside
from graph_builder.tracing.control_flow.choices import ABSENT
from graph_builder.tracing.control_flow.conditions import flag_of, flag_var
from graph_builder.tracing.control_flow.joins import Join
from graph_builder.tracing.control_flow.loop_nodes import Carry, LoopBody, Stacked, emit_loop
from graph_builder.tracing.control_flow.phis import BufferPhi, from_parts, parts_of, placeholder, slots_for
from graph_builder.tracing.control_flow.plans import Plan
from graph_builder.tracing.control_flow.runs import RunPhi
from graph_builder.tracing.control_flow.sites import Entry, Site, Where, plain
from graph_builder.tracing.memory import Buffer, Journal, Poison, State
from graph_builder.tracing.proxies import unwrapped
from graph_builder.tracing.regions import Region
from graph_builder.tracing.row_windows import Window, positions
from graph_builder.tracing.state import active
from graph_builder.tracing.tracers import Number, number
from graph_builder.tracing.unsupported import refuse
from graph_builder.tracing.view_ops import Content, assigned
from graph_builder.types import TensorType, Type

_MOST_PASSES = 24
_FEWEST_STEPS, _FEWEST_NODES = 12, 200  # a shorter loop is faster unrolled, and small enough

Describe = Callable[[Any], tuple[str, str, str]]  # the name of a value, its line before the loop, and that in the body


def progress() -> Mark | None:
    first = active().first
    return None if first is None else emitter_of(first).mark()


def worth_rolling(mark: Mark | None, remaining: int) -> bool:
    """Whether the remaining steps of a loop should be a `Loop`, judging by the one that was traced since the mark."""
    first = active().first
    if mark is None or first is None or remaining < _FEWEST_STEPS:
        return False
    return len(emitter_of(first).made_since(mark)) * remaining >= _FEWEST_NODES


@dataclass
class _Rows:
    """An array of which each step writes its own row or block."""

    window: Window
    first: Content  # the row at the start of the step
    is_in_range: bool


class Loop:
    """The body is traced between `enter` and `leave`, until that returns True. Then `results` has the last values.

    `count` is the most steps that it makes, or None, and `condition` whether it makes the first. One that `is_optional`
    could be unrolled instead, and raises where that would let the trace know more.
    """

    def __init__(
        self,
        count: object,
        condition: object,
        initial: Mapping[Any, object],
        describe: Describe,
        *,
        is_optional: bool | None = None,
        broadcasts: bool = False,
    ) -> None:
        self._trace = trace = active()
        self._like = trace.any_var()
        self._emitter = emitter = emitter_of(self._like)
        self._start, self._watched = emitter.mark(), trace.watched
        self.is_optional = isinstance(count, int) if is_optional is None else is_optional
        self._count = _as_count(count)
        self._starts = flag_of(condition)
        self._initial, self._describe, self._broadcasts = dict(initial), describe, broadcasts
        self._step = Dim(emitter.fresh_name("step").replace("/", "_"))
        self._strides: dict[Hashable, Size | None] = {}
        self._lost: set[Hashable] = set()
        self._windows: dict[Buffer, Window | None] = {}  # None for an array that must be carried whole
        self._rows: dict[Buffer, _Rows] = {}
        self._journal = Journal()  # of what a pass does outside the body
        self._passes = 0
        self._region: Region | None = None
        self._results: dict[Any, object] = {}
        self._join = Join(Site(self._like, (Entry(emitter.model.assumptions),) * 2))
        self._plans = self._planned(self._join, self._initial)
        self._mark = emitter.mark()

    def enter(self) -> tuple[int | Number, dict[Any, object]]:
        """Opens the body. Returns the number of the step, and the values at its start."""
        emitter = self._emitter
        self._passes += 1
        self._graph = emitter.new_subgraph("body")
        bases = {buffer: buffer.load() for buffer, window in self._windows.items() if window}
        self._region = Region(self._graph, lambda: self._counter >= 0, self.is_optional)
        self._counter, _ = self._parameter(COUNTER), self._parameter(FLAG)
        self._define_step()
        self._parameters = [self._parameter(slot) for slot in self._join.slots]
        self._rows = {buffer: self._open_window(buffer, base) for buffer, base in bases.items()}
        values = self._join.build(self._parameters, list(self._plans.values()), is_parameter=True)
        return number(self._step), dict(zip(self._plans, values, strict=True))

    def leave(self, goes_on: object, values: Mapping[Any, object]) -> bool:
        """Ends the body, with whether another step follows and the values for it. False if it must be traced again."""
        region = self._region
        assert region is not None
        flag = flag_of(goes_on)
        going = None if flag is True else flag_var(flag)
        rows = {buffer: buffer.load() for buffer in self._rows}
        region.close()
        self._region = None
        with self._journal.recording():
            is_settled = self._settle(region, going, values, rows)
        if not is_settled:
            self._undo(self._mark)
        return is_settled

    def _settle(
        self, region: Region, going: Var | None, values: Mapping[Any, object], rows: Mapping[Buffer, State]
    ) -> bool:
        """Writes the loop if this pass had the parameters that it needs, and else notes them for the next."""
        emitter = self._emitter
        is_counted = going is None and self._starts is True
        edges = Entry(emitter.model.assumptions), region
        count = self._count if is_counted and not isinstance(self._count, Var) else None
        join = Join(Site(self._like, edges, self._broadcasts, None, self._step, count, self._strides, self._lost))
        plans = self._planned(join, values)
        join.settle([region], list(self._rows))
        escaped = [buffer for buffer, each in self._rows.items() if each.window.has_escaped]
        for conflict in join.conflicts() if self.is_optional else join.mistyped:
            conflict.fail()
        is_settled = (
            not escaped
            and not self._find_windows(join)
            and self._signature(join, plans) == self._signature(self._join, self._plans)
        )
        if is_settled:
            body = self._body(region, join, going, rows)
            escaped = self._out_of_range(body)
        if is_settled and not escaped:
            self._finish(body, join, plans, has_checks=region.token is not None)
            return True
        if self._passes == _MOST_PASSES:
            refuse(
                "what this loop changes does not settle: each step seems to make new objects that the next one sees."
            )
        self._windows.update(dict.fromkeys(escaped))
        self._join, self._plans = join, plans
        return False

    def results(self) -> dict[Any, object]:
        return self._results

    def abandon(self) -> None:
        """Leaves all as it was before the loop."""
        if self._region is not None:
            self._region.close()
        self._region, self._windows, self._rows = None, {}, {}
        self._undo(self._start)

    def _undo(self, mark: Mark) -> None:
        self._journal.undo()
        self._emitter.rollback(mark)
        self._trace.watched = self._watched

    def _planned(self, join: Join, values: Mapping[Any, object]) -> dict[Any, Plan]:
        return {
            key: join.value(
                self._initial.get(key, ABSENT), values.get(key, ABSENT), Where((key,), partial(self._describe, key))
            )
            for key in {**self._initial, **values}
        }

    @staticmethod
    def _signature(join: Join, plans: Mapping[Any, Plan]) -> object:
        return list(plans), join.signature(list(plans.values()))

    def _parameter(self, type_: Type | None) -> Var:
        with self._emitter.cursor.at(self._graph):
            return Var(self._emitter, self._emitter.add_input(self._emitter.fresh_name("arg"), type_))

    def _define_step(self) -> None:
        """Makes the counter a size, so that what follows from its bounds is proved, such as the length of a slice."""
        emitter, step, counter = self._emitter, self._step, self._counter
        counter.value.content = (step,)
        emitter.value_cache.keep((step, 0), counter.value)
        emitter.value_cache.keep((step, 1), op.Unsqueeze(counter, axes=[0]).value)
        emitter.inference.symbols.fill(  # a symbol is the size of some axis
            op.Expand(as_var(counter, 0), [step, 0]).value, TensorType(COUNTER.elem_type, (step, 0))
        )
        if isinstance(self._count, (int, Dim)):
            count = _when_positive(self._count)
            self._trace.path.assume(emitter, count > 0)
            self._trace.path.assume(emitter, step < count)

    # Arrays of which each step writes its own rows

    def _find_windows(self, join: Join) -> bool:
        """Whether there are new ones."""
        found = {
            phi.buffer: window
            for phi in join.phis
            if isinstance(phi, BufferPhi) and phi.slots and phi.buffer not in self._windows
            if (window := self._window_for(phi.buffer, join.site))
        }
        self._windows.update(found)
        return bool(found)

    def _window_for(self, buffer: Buffer, site: Site) -> Window | None:
        base, key, step = buffer.load(), buffer.last_key, str(self._step)
        if key is None or buffer.links or isinstance(base, Poison) or self._count is None:
            return None
        for axis, position in positions(key, base.ndim).items():
            item: Any = key[position]
            first = item.start if isinstance(item, slice) else item
            if not isinstance(first, Dim) or step not in first.symbols:
                continue
            start = substitute(first.plain, {step: 0})
            stride = substitute(first.plain, {step: 1}) - start
            if (
                not site.is_invariant(start)
                or not site.is_invariant(stride)
                or not same(first.plain, start + stride * self._step)
            ):
                continue
            window = Window(axis, start, stride, isinstance(item, slice), self._step, base, self._lag)
            facts = site.edges[1].assumptions
            if (window.is_block or isinstance(stride, int)) and facts.proves_nonnegative(first.plain):
                return window
        return None

    def _open_window(self, buffer: Buffer, base: Any) -> _Rows:
        window = replace(self._windows[buffer], base=base, lags=[], has_escaped=False)  # type: ignore[type-var]
        assert window is not None
        item, facts = window.item, self._emitter.model.assumptions
        end = item.stop if isinstance(item, slice) else item + 1
        is_in_range = facts.proves_nonnegative(plain(base.shape[window.axis]) - end)
        window.has_escaped = window.is_block and not (is_in_range and facts.proves_nonnegative(window.stride))
        with facts.in_force():
            first = window.before(item)
        buffer.install(first, window)
        return _Rows(window, first, is_in_range)

    def _lag(self, row: Content) -> Content:
        return from_parts([self._parameter(slot) for slot in slots_for(row.dtype, list(map(plain, row.shape)))])

    def _out_of_range(self, body: LoopBody) -> list[Buffer]:
        """The windows whose old rows are read, though the steps that do not write may lie beyond the array."""
        needed = ancestry([x.value for x in body.outputs if x is not None], Outside(body.graph))[0]
        return [
            x
            for x, rows in self._rows.items()
            if not rows.is_in_range and real_part(rows.first).value.producer in needed
        ]

    def _row_shape(self, window: Window) -> list[Size]:
        shape = list(map(plain, window.base.shape))
        shape[window.axis] = maximum(window.stride, 0) if window.is_block else 1
        return shape

    def _write_rows(self, buffer: Buffer, rows: Content) -> None:
        """`rows` has the steps along its first axis."""
        window = self._rows[buffer].window
        axis, start, stride, count = window.axis, window.start, window.stride, plain(rows.shape[0])
        shape = self._row_shape(window)
        shape[axis] *= count
        if not window.is_block and not at_least(stride, 0):
            rows, start, stride = by_parts(lambda part: part[::-1], rows), start + stride * (count - 1), -stride
        rows = by_parts(lambda part: xp.moveaxis(part, 0, axis).reshape(shape), rows)
        item = slice(start, start + stride * count, None if window.is_block or same(stride, 1) else stride)
        with self._emitter.model.assumptions.in_force():
            if not self._rows[buffer].is_in_range:
                room = sizes(real_part(window.base)[along(axis, item)])[axis]
                rows = by_parts(lambda part: require_at_least(part, room, count, "an index is out of range"), rows)
            whole = assigned(window.base, along(axis, item), rows)
        buffer.install(whole if same(whole.shape, window.base.shape) else whole.with_shape(window.base.shape))

    # The node

    def _body(self, region: Region, join: Join, going: Var | None, rows: Mapping[Buffer, Any]) -> LoopBody:
        like = self._like
        with region.resumed():
            following = join.operands(1)
        carries = list(map(Carry, self._parameters, join.operands(0), following, join.slots))
        stacked = []
        for buffer, row in rows.items():
            window = self._rows[buffer].window
            shape = self._row_shape(window)
            slots, parts = slots_for(row.dtype, shape), partial(parts_of, like, dtype=row.dtype)
            with region.resumed():
                chain = [parts(each) for each in (row, *window.lags)]
            for newer, lag in pairwise(chain):
                carries += map(Carry, lag, [placeholder(like, slot) for slot in slots], newer, slots)
            stacked += [Stacked(part, shape) for part in chain[0]]
        stacked += [] if region.token is None else [Stacked(region.token, ())]
        starts = None if self._starts is True else flag_var(self._starts)
        return LoopBody(self._graph, self._step, self._count, starts, going, carries, stacked)

    def _finish(self, body: LoopBody, join: Join, plans: Mapping[Any, Plan], has_checks: bool) -> None:
        if self.is_optional:
            self._check_nothing_becomes_traced(body, join)
        last, stacks = emit_loop(self._like, body)
        if has_checks:
            add_token(stacks.pop().sum())
        for buffer, rows in self._rows.items():
            count = len(slots_for(rows.first.dtype, ()))
            self._write_rows(buffer, from_parts(stacks[:count]))
            stacks = stacks[count:]
        self._windows, self._rows = {}, {}
        self._results = dict(zip(plans, join.build(last[: len(join.slots)], list(plans.values())), strict=True))

    def _check_nothing_becomes_traced(self, body: LoopBody, join: Join) -> None:
        """What depends on constants alone stays a plain value if the loop is unrolled, and later code may need that."""
        model = self._emitter.model
        varying = {
            x.parameter.value for x in body.carries if x.initial.constant is None and not same(x.initial.size, 0)
        }

        def is_varying(sources: Iterable[Value]) -> bool:
            return any(x in varying if x.graph is body.graph else not constant_tensor(model, x) for x in sources)

        reads = {x.parameter.value: ancestry([x.following.value], Outside(body.graph))[1] for x in body.carries}
        while found := {value for value, sources in reads.items() if value not in varying and is_varying(sources)}:
            varying |= found
        firsts = iter(body.carries)
        for phi in join.phis:
            own = [next(firsts).parameter.value for _ in phi.slots]
            is_lossy = isinstance(phi, RunPhi) and phi.kind is None
            if is_lossy or (phi.is_plain and own and own[0] not in varying):
                raise UnsupportedError("the loop computes plain values, which a Loop would make traced ones.")
        rows = iter(body.stacked)
        for buffer, each in self._rows.items():
            row, *_ = (next(rows).value for _ in slots_for(each.first.dtype, ()))
            if buffer.saved.state is None and not is_varying(ancestry([row.value], Outside(body.graph))[1]):
                raise UnsupportedError("the loop fills a plain array, which a Loop would make a traced one.")


def _as_count(count: object) -> Size | Var | None:
    content = unwrapped(count)
    if isinstance(content, Var):
        (known,) = content.value.content or (None,)
        content = xp.maximum(content.astype(np.int64), 0) if known is None else known
    return content if content is None or isinstance(content, Var) else maximum(plain(content), 0)


def _when_positive(count: Size) -> Size:
    """The count without the `max(..., 0)` that keeps it from being negative, which makes no difference in a step."""
    for atom in [atom for product in terms_of(count) for atom in product]:
        for clamp in _clamps(atom):
            (inner,) = (arg for arg in clamp.args if not same(arg, 0))
            if same(rebuild(count, {clamp: 0}.get), 0):
                return _when_positive(rebuild(count, {clamp: inner}.get))
    return count


def _clamps(atom: Atom) -> list[Atom]:
    own = [atom] if atom.kind == "max" and len(atom.args) == 2 and any(same(arg, 0) for arg in atom.args) else []
    return [
        *own,
        *(each for arg in atom.args for product in terms_of(arg) for inner in product for each in _clamps(inner)),
    ]
