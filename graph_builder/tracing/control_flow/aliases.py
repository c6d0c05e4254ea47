"""The memory that a merged array may share, with arrays from before the paths or with other merged arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from graph_builder.dims import Dim, negated
from graph_builder.dsl.control import cond
from graph_builder.dsl.var import Var, apply
from graph_builder.emit.emitter import Emitter
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.complex.complex_var import real_part
from graph_builder.ops.standard.control_flow import COUNTER, FLAG
from graph_builder.tracing.control_flow.conditions import flag_var
from graph_builder.tracing.control_flow.sites import Shape, Site
from graph_builder.tracing.memory import Buffer, MayAlias, Poison, View, both
from graph_builder.tracing.path_conditions import Flag
from graph_builder.tracing.strides import Layout, dense
from graph_builder.tracing.view_ops import Index, Part, Rearrange, Reinterpret, ViewOp
from graph_builder.tree import leaves
from graph_builder.types import TensorType, Type

_MOST_EXACT = 16  # a write to an array costs a branch for each. The others cannot be read after it.


@dataclass
class _Exact:
    """The array is `view` where a flag holds. If `is_gathered`, it is the elements at some positions in `view`."""

    view: View | int  # or the number of another merged array
    is_gathered: bool
    flags: list[Flag] = field(default_factory=lambda: [False, False])  # on each path, as the next is
    positions: list[Var | None] = field(default_factory=lambda: [None, None])


class Overlap(NamedTuple):
    """On one path, an array is `source` where the condition holds."""

    source: View
    condition: Flag | None
    shape: Shape  # of the array


class Aliases:
    """Flags and positions are results of the `If` or the `Loop` too. They are dead unless there is a write."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._exact: dict[Hashable, _Exact] = {}
        self._inexact: dict[Hashable, View] = {}
        self.new: dict[tuple[int, int], list[Overlap]] = {}  # with the buffers that a path has made, by it and their id
        self.shared: list[View] = []  # one for each group of merged arrays that it belongs to
        self.owners: dict[int, View] = {}  # the merged arrays that it is a view of on some path, once they are built
        self.is_blurred = False

    def add(self, side: int, view: View, flag: Flag | None) -> None:
        """On one path the array is this view, where the flag holds. None means that it may be any part of it."""
        for source, condition in MayAlias(view, flag).closure():
            memory, overlap = source.memory, Overlap(source, condition, view.layout.shape)
            if self._site.edges[side].is_new(memory.buffer):
                self.new.setdefault((side, id(memory.buffer)), []).append(overlap)
                continue
            is_gathered = source.parent is not None and (source is not view or not self._is_usable_outside(side, view))
            key = (memory.key, is_gathered) if is_gathered or source.parent is None else id(source)
            if not self._add_exact(side, key, _Exact(source.root() if is_gathered else source, is_gathered), overlap):
                self._add_inexact(source)

    def add_parts_of(self, side: int, owner: int, overlaps: Sequence[Overlap]) -> bool:
        """They are views of the merged array with this number. False if a write cannot be passed on to that."""
        kinds = [(owner, each.source.parent is not None) for each in overlaps]
        pairs = zip(kinds, overlaps, strict=True)
        return all(self._add_exact(side, ("merged", *kind), _Exact(*kind), each) for kind, each in pairs)

    def _add_exact(self, side: int, key: Hashable, new: _Exact, overlap: Overlap) -> bool:
        is_full = key not in self._exact and len(self._exact) == _MOST_EXACT
        is_retyped = new.is_gathered and any(isinstance(step, (Part, Reinterpret)) for step in overlap.source.steps())
        if overlap.condition is None or is_full or is_retyped:
            return False
        if overlap.condition is not False:
            exact = self._exact.setdefault(key, new)
            exact.flags[side] = flipped(both(flipped(exact.flags[side]), flipped(overlap.condition)))
            exact.positions[side] = self._positions(overlap, exact.positions[side]) if exact.is_gathered else None
        return True

    def _add_inexact(self, view: View) -> None:
        self._inexact.setdefault(id(view.memory.buffer), View(view.memory.buffer, view.layout))

    def _is_usable_outside(self, side: int, view: View) -> bool:
        if view.birth < self._site.edges[side].birth:
            return True
        return self._site.step is None and all(map(self._is_invariant, view.steps()))  # each step makes another view

    def _is_invariant(self, step: ViewOp) -> bool:
        items = [x for x in leaves(step.key) if isinstance(x, (Var, Dim))] if isinstance(step, Index) else []
        return not isinstance(step, Rearrange) and all(map(self._site.is_invariant, items))

    def _positions(self, overlap: Overlap, others: Var | None) -> Var:
        """Where the elements of a view lie in the whole array. Its operations select them as they select values."""
        source, condition, own_shape = overlap
        like, shape = self._site.like, source.root().layout.shape

        def selected() -> Var:
            positions = apply(like, "arange", (math.prod(shape),)).reshape(shape)
            for step in source.steps():
                positions = step.forward(positions)
            return real_part(positions)

        def otherwise() -> Var:
            return _zeros(like, own_shape) if others is None else others

        found: Var = cond(condition, selected, otherwise)
        return found

    def forget(self) -> None:
        """The merged value is a scalar, which cannot be written to."""
        self._exact, self._inexact = {}, {}

    def blur(self, side: int) -> None:
        """The array of one path was cast or broadcast, so a write cannot be passed on."""
        for key in [key for key, exact in self._exact.items() if exact.flags[side] is not False]:
            if isinstance(view := self._exact.pop(key).view, View):
                self._add_inexact(view)
        self.is_blurred = True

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
            flag, positions = next(remaining), next(remaining) if each.is_gathered else None
            view = each.view if isinstance(each.view, View) else self.owners.get(each.view)
            if view is not None and positions is not None and layout is not None:
                view = view.then(Rearrange(partial(_gathered, positions)), layout)
            if view is not None:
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


class Sharing:
    """Which merged arrays are views of the same new memory. They have numbers, as the keys of `members`.

    If one of them is all of that memory, it is the owner and the others alias it. Else they form a group, in which a
    write to one makes the others unreadable.
    """

    def __init__(self, members: Mapping[int, Aliases]) -> None:
        self._members = members
        self._owned: dict[tuple[int, ...], int] = {}  # for those that overlap, their owner
        self._loose: set[tuple[int, ...]] = set()
        self.groups: list[tuple[int, ...]] = []

    def find(self, side: int) -> None:
        """At the end of a path, once all arrays are read there."""
        users: dict[tuple[int, int], list[int]] = {}
        for number, aliases in self._members.items():
            for key in aliases.new:
                users.setdefault(key, []).append(number)
        for key, numbers in users.items():
            if key[0] == side and len(numbers) > 1 and not self._link(key, tuple(numbers)):
                self._loose.add(tuple(numbers))

    def _link(self, key: tuple[int, int], numbers: tuple[int, ...]) -> bool:
        overlaps = {number: self._members[number].new[key] for number in numbers}
        owners = set(self._owned.values())
        parts = {number for group, owner in self._owned.items() for number in group if number != owner}
        wholes = (x for x, own in overlaps.items() if own[0].source.parent is None and own[0].condition is True)
        owner = next((x for x in wholes if x not in parts and owners.isdisjoint({*numbers} - {x})), None)
        if owner is None or len({each.source.memory.key for own in overlaps.values() for each in own}) > 1:
            return False
        self._owned[numbers] = owner
        return all(self._members[x].add_parts_of(key[0], owner, own) for x, own in overlaps.items() if x != owner)

    def settle(self, usable: Container[int]) -> None:
        """`usable` are those that have become arrays."""
        for numbers in list(self._owned):
            if any(number not in usable or self._members[number].is_blurred for number in numbers):
                self._loose.add(numbers)
        self.groups = sorted(self._loose)

    def connect(self, view_of: Callable[[int], View | None], emitter: Emitter) -> None:
        """Before the arrays are built, but for the owners, which `view_of` builds."""
        for aliases in self._members.values():
            aliases.shared, aliases.owners = [], {}
        for group in self.groups:
            stand_in = View(Buffer(Poison(), emitter), dense(()))  # a write to one reaches the others through it
            for number in group:
                self._members[number].shared.append(stand_in)
        for numbers, owner in self._owned.items():
            if (view := view_of(owner)) is not None:
                for number in numbers:
                    self._members[number].owners[owner] = view
