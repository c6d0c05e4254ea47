"""`Join`: places phis where two paths differ, in the values that they hand on and in the objects that they changed."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import islice
from types import CellType
from typing import Any

import numpy as np

from graph_builder.dims import Condition, Dim, known_in
from graph_builder.dsl.var import Var
from graph_builder.numpy.complex.complex_var import real_part
from graph_builder.tracing import heap
from graph_builder.tracing.arrays import Array
from graph_builder.tracing.control_flow import lists
from graph_builder.tracing.control_flow.aliases import Sharing
from graph_builder.tracing.control_flow.choices import (
    ABSENT,
    MOST_ALTERNATIVES,
    Alternative,
    Choice,
    MaybeSet,
    alternatives_of,
)
from graph_builder.tracing.control_flow.dict_order import is_unordered
from graph_builder.tracing.control_flow.phis import (
    NUMBER_DTYPES,
    AliasedPhi,
    ArrayPhi,
    BufferPhi,
    NumberPhi,
    Phi,
    VarPhi,
    common_text,
)
from graph_builder.tracing.control_flow.plans import Alternatives, Container, Plan, PlanBuilder, Same
from graph_builder.tracing.control_flow.runs import Records, Run, RunPhi, has_runs, is_numeric
from graph_builder.tracing.control_flow.sites import Site, Where
from graph_builder.tracing.memory import MAY_SHARE, Buffer, View
from graph_builder.tracing.proxies import resolve
from graph_builder.tracing.python_numbers import kind_of
from graph_builder.tracing.regions import Region
from graph_builder.tracing.state import active
from graph_builder.tracing.text import Message
from graph_builder.tracing.tracers import Number, Range
from graph_builder.tracing.unsupported import Conflict
from graph_builder.types import Type

_BY_VALUE = (str, bytes, bool, int, float, complex, range, np.generic, np.dtype, frozenset)
_NUMERIC = (Array, Number, np.ndarray, np.generic, *NUMBER_DTYPES)
_MOST_COLUMNS = 8  # a longer sequence in a list of symbolic length is held as one array
_KEEP_APART = "Only numbers and arrays can be chosen when the model runs."


class Join:
    """`value` is called for each variable, then `settle`, `operands` for each path, and `build`."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.phis: list[Phi] = []
        self.mistyped: list[Conflict] = []  # the conflicts that arise here
        self._inherited: list[Conflict] = []  # those that arose on the second path
        self._changed: list[Container] = []
        self._memo: dict[tuple[int, int], Plan] = {}
        self._sharing = Sharing({})

    def value(self, a: Any, b: Any, where: Where) -> Plan:
        a, b = _canonical(a), _canonical(b)
        if a is b or _is_equal(a, b):
            return Same(a)
        if self.site.step is not None and where.path in self.site.lost:
            self._inherited.append(lost := Conflict(MAY_SHARE))
            return Same(lost)
        for each in (a, b):
            if type(each) is Conflict or (type(each) is Choice and self.site.step is not None):
                self.site.lost.update([where.path] * (each.message == MAY_SHARE))
                self._inherited += [] if each is a else [each]
                return Same(each if type(each) is Conflict else Conflict(each.message))
        present = [each for each in (a, b) if each is not ABSENT]
        if len(present) == 1 and self._outlives(present[0], int(a is ABSENT)):
            return Same(present[0])
        if all(isinstance(each, Number) or type(each) in NUMBER_DTYPES for each in present):
            return self._phi(NumberPhi(self.site, where, (a, b)))
        if (key := (id(a), id(b))) not in self._memo:
            self._memo[key] = Same(Conflict(f"{where.describe()[0]} holds itself, and differs between two paths."))
            self._memo[key] = self._new_value(a, b, present, where)
        return self._memo[key]

    def _outlives(self, item: object, side: int) -> bool:
        """Whether a value of one path can be used after the join as it is."""
        edge = self.site.edges[side]
        if isinstance(item, Number) and type(item.content) is Var and self.site.step is None:
            return self.site.emitter.can_read(item.content.value)  # a flag stays the one that paths have decided
        if type(item) is Choice:
            return item.birth < edge.birth
        if isinstance(item, Array):
            return item.place.birth < edge.birth
        if isinstance(item, np.ndarray):
            is_traced = active().concrete.is_replaced(item) and edge.is_new(active().concrete.buffer(item))
            return not is_traced and (self.site.step is None or side == 0)
        if isinstance(item, (Number, Var, tuple, slice, Range, Run)):
            return False
        return not edge.is_new(item) or heap.contents(item) is None or heap.empty_like(item) is None

    def _new_value(self, a: Any, b: Any, present: list[Any], where: Where) -> Plan:
        is_split = any(type(each) is Choice for each in present) or (present[1:] and not self._are_alike(a, b))
        if is_split and self.site.step is None:
            return self._choice(a, b, where)
        if any(map(_holds_objects, present)):
            return self._conflict(where, a, b) if present[1:] else Same(present[0])
        if all(isinstance(each, _NUMERIC) for each in present):
            return self._phi(ArrayPhi(self.site, where, (a, b)))
        if all(isinstance(each, Var) for each in (a, b)):
            values = [real_part(x.read()) if isinstance(x, Array) else x for x in (a, b)]
            return self._phi(VarPhi(self.site, where, values))
        sides = [ABSENT if item is ABSENT else self._contents(item, side) for side, item in enumerate((a, b))]
        template = present[0]
        if len({_family(each) for each in present}) > 1 or any(each is None for each in sides):
            return self._conflict(where, a, b)
        plan = Container(template)
        if not isinstance(template, (tuple, slice, Range, range)):
            edges = zip((a, b), self.site.edges, strict=True)
            plan.sources = [(item, not edge.is_new(item)) for item, edge in edges if item is not ABSENT]
        self._fill(plan, sides[0], sides[1], where)
        if plan.conflict:
            return Same(plan.conflict)
        is_unchanged = not plan.sources and isinstance(plan.items, list) and isinstance(sides[a is ABSENT], list)
        pairs = zip(plan.items, sides[a is ABSENT], strict=False)  # type: ignore[arg-type]
        return Same(template) if is_unchanged and all(type(x) is Same and x.value is y for x, y in pairs) else plan

    def _are_alike(self, a: Any, b: Any) -> bool:
        """Whether one value can stand for both, with phis for what differs."""
        if any(map(_holds_objects, (a, b))):
            return a is b
        if isinstance(a, _NUMERIC) and isinstance(b, _NUMERIC):
            return self.site.broadcasts or _have_one_type(a, b)
        if a is b or _is_equal(a, b) or (isinstance(a, Var) and isinstance(b, Var)):
            return True
        first, second = self._contents(a, 0), self._contents(b, 1)
        if _family(a) is not _family(b) or first is None or second is None:
            return False
        if isinstance(a, (tuple, dict)):
            return len(first) == len(second) and (isinstance(a, tuple) or set(first) == set(second))
        is_old = not self.site.edges[0].is_new(a) and not self.site.edges[1].is_new(b)
        return not is_old or isinstance(a, (list, slice, Range, range))  # an object from before keeps its identity

    def _choice(self, a: Any, b: Any, where: Where) -> Plan:
        """Pairs the alternatives of the two paths that are alike."""
        missing = [Alternative(ABSENT if each is ABSENT else False, ABSENT) for each in (a, b)]
        pairs = [[each, missing[1]] for each in (() if a is ABSENT else alternatives_of(a))]
        for each in () if b is ABSENT else alternatives_of(b):
            free = (pair for pair in pairs if pair[1] is missing[1] and self._are_alike(pair[0].value, each.value))
            if (pair := next(free, None)) is None:
                pairs.append([missing[0], each])
            else:
                pair[1] = each
        earlier = (each.message for each in (a, b) if type(each) is Choice)
        advice = "" if isinstance(a, _NUMERIC) and isinstance(b, _NUMERIC) else _KEEP_APART
        message = next(earlier, None) or where.conflict(_shown(a), _shown(b), advice).message
        if len(pairs) > MOST_ALTERNATIVES:
            texts = [each.value for pair in pairs for each in pair if each.value is not ABSENT]
            return Same(Message(texts[0]) if all(isinstance(x, str) for x in texts) else Conflict(message))
        plans = [(self.value(x.guard, y.guard, where), self.value(x.value, y.value, where)) for x, y in pairs]
        return Alternatives(message, plans)

    def _contents(self, item: Any, side: int) -> list[Any] | dict[Any, Any] | None:
        if isinstance(item, tuple):  # a subclass may have attributes, as SciPy's results do
            return [*item, tuple(vars(item).items())] if hasattr(item, "__dict__") else list(item)
        if isinstance(item, (slice, Range, range)):
            return list(item.bounds) if isinstance(item, Range) else [item.start, item.stop, item.step]
        found = self.site.edges[side].contents(item)
        return None if isinstance(found, heap.Opaque) or found is None or heap.empty_like(item) is None else found

    def _fill(self, plan: Container, a: Any, b: Any, where: Where) -> None:
        """Merges the contents that a container has on the two paths."""
        if isinstance(a, heap.Opaque) or isinstance(b, heap.Opaque):
            plan.conflict = self._mistyped(where.conflict("changed", "not, or in another way,", _KEEP_APART))
        elif isinstance(a, dict) or isinstance(b, dict):
            a, b = (dict.fromkeys(other, own) if own is ABSENT else own for own, other in ((a, b), (b, a)))
            self._fill_by_key(plan, a, b, where)
        else:
            self._fill_by_position(plan, a, b, where)

    def _fill_by_position(self, plan: Container, a: Any, b: Any, where: Where) -> None:
        if a is ABSENT or b is ABSENT:
            present = b if a is ABSENT else a
            count = next((at for at, item in enumerate(present) if isinstance(item, Run)), len(present))
            a, b = ([ABSENT] * count if each is ABSENT else each for each in (a, b))
        else:
            count = next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x is not y), min(len(a), len(b)))
            count = len(a) if len(a) == len(b) and not has_runs([*a[count:], *b[count:]]) else count
        plan.items = [
            Same(a[at]) if a[at] is b[at] else self.value(a[at], b[at], where.below(at, f"[{at}]"))
            for at in range(count)
        ]
        if len(a) == len(b) == count:
            return
        if isinstance(plan.template, list):
            plan.items.append(self._run((a[count:], b[count:]), where))
        else:
            name = type(plan.template).__name__
            plan.conflict = self._mistyped(where.conflict(f"a {name} of {len(a)}", f"one of {len(b)}", _KEEP_APART))

    def _run(self, tails: Sequence[Sequence[Any]], where: Where) -> Plan:
        """The ends of two lists as one run. Items that are containers are merged place by place."""
        items = [(side, item) for side, tail in enumerate(tails) for item in tail]
        forms = [
            (item.template, item.columns) if isinstance(item, Records) else (item, self._record_contents(item, side))
            for side, item in items
        ]
        template, first = forms[0]
        if any(
            own is None or is_unordered(x) or type(x) is not type(template) or _keys(own) != _keys(first)
            for x, own in forms
        ):
            return self._phi(RunPhi(self.site, where, tails))
        columns: dict[Any, Plan] = {}
        for key in _keys(first):
            cells = [_canonical(own[key]) for _, own in forms]
            is_constant = not is_numeric(cells[0]) and all(x is cells[0] or _is_equal(x, cells[0]) for x in cells)
            is_constant &= not isinstance(cells[0], (Run, Conflict)) and heap.contents(cells[0]) is None
            parts = cells[: len(tails[0])], cells[len(tails[0]) :]
            columns[key] = Same(cells[0]) if is_constant else self._run(parts, where.below(key, f"[{key!r}]"))
        if all(isinstance(column, Same) for column in columns.values()):
            return self._phi(RunPhi(self.site, where, tails))
        plan = Container(template, columns if isinstance(first, dict) else list(columns.values()), is_run=True)
        for side, item in items:
            if isinstance(item, Records):
                item.check_unchanged()
                plan.sources += [(each, True) for each, _ in item.snapshots if not self.site.edges[side].is_new(each)]
            elif not isinstance(item, tuple):
                plan.sources.append((item, not self.site.edges[side].is_new(item)))
        return plan

    def _record_contents(self, item: object, side: int) -> Any:
        found = None if isinstance(item, (slice, Range, range)) else self._contents(_canonical(item), side)
        is_long = isinstance(found, list) and (len(found) > _MOST_COLUMNS or has_runs(found))
        return None if not found or is_long else found

    def _fill_by_key(self, plan: Container, a: dict[Any, Any], b: dict[Any, Any], where: Where) -> None:
        is_mapping = isinstance(plan.template, dict) and "__builtins__" not in plan.template
        if is_mapping and a.keys() != b.keys():
            key = next(key for key in (*a, *b) if (key in a) != (key in b))
            texts = [f"a dict with{'' if key in each else 'out'} {key!r:.40}" for each in (a, b)]
            plan.conflict = self._mistyped(where.conflict(*texts, advice="Give it the same keys on both."))  # type: ignore[misc]
            return
        sources = (plan.template, *(item for item, _ in plan.sources))
        plan.is_unordered = is_mapping and (list(a) != list(b) or any(map(is_unordered, sources)))
        items: dict[Any, Plan] = {}
        plan.items = items
        for key in a | b:
            if key in a and key in b and a[key] is b[key]:
                items[key] = Same(a[key])
                continue
            below = where.below(key, f"[{key!r}]" if is_mapping else "" if key is heap.CELL else f".{key}")
            if key in a and key in b and MaybeSet not in (type(a[key]), type(b[key])):
                items[key] = self.value(a[key], b[key], below)
            elif key != "__warningregistry__":  # that is made again if it is missing
                pairs = zip(*(MaybeSet.parts_of(each, key) for each in (a, b)), strict=True)
                name = f"{below.describe()[0]}{below.suffix}"
                parts = [self.value(x, y, below.below(at, "")) for at, (x, y) in enumerate(pairs)]
                items[key] = Container(MaybeSet(name, ABSENT, ABSENT), parts)

    def _phi(self, phi: Phi) -> Phi:
        self.phis.append(phi)
        return phi

    def _conflict(self, where: Where, a: object, b: object) -> Plan:
        texts = ("not set" if each is ABSENT else f"{each!r:.40}" for each in (a, b))
        return Same(self._mistyped(where.conflict(*texts, advice=_KEEP_APART)))  # type: ignore[misc]

    def _mistyped(self, conflict: Conflict) -> Conflict:
        self.mistyped.append(conflict)
        return conflict

    def settle(self, regions: Sequence[Region], apart: Sequence[Buffer] = ()) -> None:
        """Adds what the regions changed, but for the buffers in `apart`, and finds the type of each phi."""
        buffers = {buffer: None for region in regions for buffer in region.buffers}
        for item in {key: change.item for region in regions for key, change in region.objects.items()}.values():
            if isinstance(item, np.ndarray) and not heap.is_masked(item):
                buffers[active().concrete.buffer(item)] = None
            else:
                self._changed.append(plan := Container(item, is_in_place=True))
                where = Where((id(item),), partial(_described, item))
                self._fill(plan, self.site.edges[0].contents(item), self.site.edges[1].contents(item), where)
        # An array that may alias another is set after that one.
        for buffer in sorted(buffers.keys() - set(apart), key=lambda buffer: (bool(buffer.links), buffer.birth)):
            self._phi(BufferPhi(self.site, Where((id(buffer),), lambda: ("an array", "", "")), buffer))
        self._sharing = Sharing({at: phi.aliases for at, phi in enumerate(self.phis) if isinstance(phi, AliasedPhi)})
        for side, edge in enumerate(self.site.edges if self.phis else ()):
            with edge.resumed():
                for phi in self.phis:
                    phi.read(side)
                self._sharing.find(side)
        for phi in self.phis:
            phi.settle()
            self.mistyped += [phi.conflict] if phi.conflict and phi.is_mistyped else []
        self._sharing.settle({at for at, phi in enumerate(self.phis) if isinstance(phi, ArrayPhi) and phi.is_array})

    @property
    def slots(self) -> list[Type]:
        return [slot for phi in self.phis for slot in phi.slots]

    def operands(self, side: int) -> list[Var]:
        """The value of each slot on one path. The insertion point must be at the end of that."""
        return [operand for phi in self.phis if phi.slots for operand in phi.operands(side)]

    def build(self, results: Sequence[Var], plans: Sequence[Plan], is_parameter: bool = False) -> list[object]:
        """Given a Var for each slot, makes the changes to buffers and objects, and returns the merged values."""
        remaining = iter(results)
        own = {phi: list(islice(remaining, len(phi.slots))) for phi in self.phis}
        for phi in self.phis:
            if isinstance(phi, BufferPhi):
                phi.build(own[phi], is_parameter)
        builder = PlanBuilder(lambda phi: phi.conflict or phi.merged(own[phi], is_parameter))
        self._sharing.connect(lambda at: _view_of(builder.build(self.phis[at])), self.site.emitter)
        values = [builder.build(plan) for plan in (*self._changed, *plans)]
        builder.guard_copies()
        return values[len(self._changed) :]

    def signature(self, plans: Sequence[Plan]) -> object:
        """It is equal for two joins that build the same."""
        numbers: dict[int, int] = {id(phi): index for index, phi in enumerate(self.phis)}

        def of(plan: Plan) -> object:
            if isinstance(plan, Same):
                value = plan.value
                return Conflict if isinstance(value, Conflict) else _key(value)
            if id(plan) in numbers:
                return numbers[id(plan)]
            assert isinstance(plan, Container)
            numbers[id(plan)] = len(numbers)
            items = plan.items.items() if isinstance(plan.items, dict) else enumerate(plan.items)
            kind = id(plan.template) if plan.is_in_place else _family(plan.template)
            return kind, plan.is_run, plan.is_unordered, plan.conflict is None, [(key, of(item)) for key, item in items]

        phis = [phi.signature() for phi in self.phis]
        return [*map(of, plans)], [*map(of, self._changed)], phis, self._sharing.groups

    def conflicts(self) -> list[Conflict]:
        """Why values that could be read on the first path cannot be read after the join."""
        lost = [phi for phi in self.phis if isinstance(phi, BufferPhi) and not phi.slots and phi.is_plain]
        aliased = [Conflict(MAY_SHARE) for _ in lost]
        return [*self.mistyped, *self._inherited, *(phi.conflict for phi in self.phis if phi.conflict), *aliased]


def _view_of(item: object) -> View | None:
    return item.place if type(item) is Array else None


def _keys(contents: list[Any] | dict[Any, Any]) -> list[Any]:
    return list(contents if isinstance(contents, dict) else range(len(contents)))


def _holds_objects(item: object) -> bool:
    """Whether it is a plain array that no tensor can stand for, such as one of None."""
    return isinstance(item, np.ndarray) and item.dtype == object and not all(isinstance(x, str) for x in item.flat)


def _have_one_type(a: Any, b: Any) -> bool:
    """Whether two numbers or arrays have one rank and dtype. A Python number and an empty array adapt."""
    shapes = [each.place.layout.shape if isinstance(each, Array) else getattr(each, "shape", ()) for each in (a, b)]
    dtypes = {common_text(each.dtype) for each in (a, b) if hasattr(each, "dtype")}
    return (len(shapes[0]) == len(shapes[1]) and len(dtypes) < 2) or any(known_in(0, shape) for shape in shapes)


def _shown(item: object) -> str:
    if isinstance(item, (Array, np.ndarray, np.generic)):
        return f"{item.dtype}{list(item.shape)}"
    return f"a Python {kind_of(item).__name__}" if isinstance(item, _NUMERIC) else f"{item!r:.40}"


def _canonical(item: object) -> object:
    """The one object that stands for a value, whichever way the code has got it."""
    if isinstance(item, (Var, Dim, Condition)) and not isinstance(item, Array):
        return resolve(item)
    if type(item) is Array and (plain := active().plain_arrays.get(id(item))) is not None:
        return plain
    return lists.real_list(item)


def _key(item: object) -> object:
    """It is equal for objects that no program can tell apart."""
    if isinstance(item, Number):
        return id(item.content) if not isinstance(item.content, (Dim, Condition)) else (Number, str(item.content))
    if type(item) is tuple:
        return tuple(map(_key, item))
    return (type(item), repr(item)) if isinstance(item, _BY_VALUE) else id(item)


def _is_equal(a: object, b: object) -> bool:
    """Sizes are left to a phi, since their symbols may mean nothing outside."""
    return type(a) is type(b) and isinstance(a, _BY_VALUE) and _key(a) == _key(b)


def _family(item: object) -> type:
    kind = type(item)
    return range if kind is Range else tuple if kind.__name__ == "SymbolicShape" else kind


def _described(item: object) -> tuple[str, str, str]:
    if isinstance(item, CellType):
        return "a variable that an inner function uses", "", ""
    if isinstance(item, dict) and "__builtins__" in item:
        return str(item.get("__name__", "globals()")), "", ""
    return f"a {type(item).__name__}" if isinstance(item, (list, dict, set, deque)) else type(item).__name__, "", ""
