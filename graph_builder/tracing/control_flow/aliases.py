"""The memory that a merged array may share, with arrays from before the paths or with other merged arrays."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from graph_builder.dims import Dim, negated
from graph_builder.dsl.control import cond
from graph_builder.dsl.var import Var, apply
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.complex.complex_var import real_part
from graph_builder.ops.standard.control_flow import COUNTER, FLAG
from graph_builder.tracing.control_flow.conditions import flag_var
from graph_builder.tracing.control_flow.sites import Shape, Site
from graph_builder.tracing.memory import Buffer, MayAlias, View, both
from graph_builder.tracing.path_conditions import Flag
from graph_builder.tracing.strides import Layout
from graph_builder.tracing.view_ops import Index, Part, Rearrange, Reinterpret, ViewOp
from graph_builder.tree import leaves
from graph_builder.types import TensorType, Type

_MOST_EXACT = 8  # a write to an array costs a branch for each. The others cannot be read after it.


@dataclass
class _Exact:
    """The array is `view` where a flag holds. If `is_gathered`, it is the elements at some positions in `view`."""

    view: View
    is_gathered: bool
    flags: list[Flag] = field(default_factory=lambda: [False, False])  # on each path, as the next is
    positions: list[Var | None] = field(default_factory=lambda: [None, None])


class Aliases:
    """Flags and positions are results of the `If` or the `Loop` too. They are dead unless there is a write."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._exact: dict[Hashable, _Exact] = {}
        self._inexact: dict[Hashable, View] = {}
        self.new: dict[tuple[int, int], Buffer] = {}  # the buffers that a path has made, by that path and their id
        self.shared: list[View] = []  # one for each group of merged arrays that it belongs to

    def add(self, side: int, view: View, flag: Flag | None) -> None:
        """On one path the array is this view, where the flag holds. None means that it may be any part of it."""
        for source, condition in MayAlias(view, flag).closure():
            memory, steps = source.memory, source.steps()
            is_gathered = not self._is_usable_outside(side, source)
            key = (memory.key, is_gathered) if is_gathered or not steps else id(source)
            is_full = key not in self._exact and len(self._exact) == _MOST_EXACT
            is_retyped = is_gathered and any(isinstance(step, (Part, Reinterpret)) for step in steps)
            if self._site.edges[side].is_new(memory.buffer):
                self.new[side, id(memory.buffer)] = memory.buffer
            elif condition is None or is_full or is_retyped:
                self._add_inexact(source)
            elif condition is not False:
                exact = self._exact.setdefault(key, _Exact(source.root() if is_gathered else source, is_gathered))
                exact.flags[side] = flipped(both(flipped(exact.flags[side]), flipped(condition)))
                if is_gathered:
                    exact.positions[side] = self._positions(source, view, condition, exact.positions[side])

    def _add_inexact(self, view: View) -> None:
        self._inexact.setdefault(id(view.memory.buffer), View(view.memory.buffer, view.layout))

    def _is_usable_outside(self, side: int, view: View) -> bool:
        if view.parent is None or view.birth < self._site.edges[side].birth:
            return True
        return self._site.step is None and all(map(self._is_invariant, view.steps()))  # each step makes another view

    def _is_invariant(self, step: ViewOp) -> bool:
        items = [x for x in leaves(step.key) if isinstance(x, (Var, Dim))] if isinstance(step, Index) else []
        return not isinstance(step, Rearrange) and all(map(self._site.is_invariant, items))

    def _positions(self, source: View, view: View, condition: Flag, others: Var | None) -> Var:
        """Where the elements of a view lie in the whole array. Its operations select them as they select values."""
        like, shape = self._site.like, source.root().layout.shape

        def selected() -> Var:
            positions = apply(like, "arange", (math.prod(shape),)).reshape(shape)
            for step in source.steps():
                positions = step.forward(positions)
            return real_part(positions)

        def otherwise() -> Var:
            return _zeros(like, view.layout.shape) if others is None else others

        found: Var = cond(condition, selected, otherwise)
        return found

    def blur(self, side: int) -> None:
        """The array of one path was cast or broadcast, so a write cannot be passed on."""
        for key in [key for key, exact in self._exact.items() if exact.flags[side] is not False]:
            self._add_inexact(self._exact.pop(key).view)

    def slots(self, shape: Shape) -> list[Type]:
        positions = TensorType(COUNTER.elem_type, shape)
        return [slot for each in self._exact.values() for slot in (FLAG, positions)[: 1 + each.is_gathered]]

    def operands(self, side: int, array: Var) -> Iterator[Var]:
        for each in self._exact.values():
            yield flag_var(each.flags[side])
            if each.is_gathered:
                yield _zeros(array, array.shape) if (positions := each.positions[side]) is None else positions

    def links(self, results: Sequence[Var], layout: Layout | None = None) -> Iterator[MayAlias]:
        remaining = iter(results)
        for each in self._exact.values():
            flag, view = next(remaining), each.view
            if each.is_gathered and layout is not None:
                view = view.then(Rearrange(partial(_gathered, next(remaining))), layout)
            yield MayAlias(view, flag)
        yield from (MayAlias(view, None) for view in (*self._inexact.values(), *self.shared))

    def signature(self) -> object:
        return list(self._exact), set(self._inexact)


def _gathered(positions: Var, whole: Var) -> Var:
    return whole.reshape(-1)[positions]


def _zeros(like: Var, shape: Shape) -> Var:
    return xp.broadcast_to(as_var(like, 0, np.int64), shape)


def flipped(flag: Flag) -> Flag:
    return ~flag if isinstance(flag, Var) else negated(flag)
