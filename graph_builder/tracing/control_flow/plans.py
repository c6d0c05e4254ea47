"""A plan says how to make a merged value from the results of phis. A loop builds it more than once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

from graph_builder.tracing import heap
from graph_builder.tracing.control_flow import lists
from graph_builder.tracing.control_flow.choices import (
    Alternative,
    Choice,
    MaybeSet,
)
from graph_builder.tracing.control_flow.dict_order import forget_order
from graph_builder.tracing.control_flow.phis import (
    Phi,
)
from graph_builder.tracing.control_flow.runs import Records, RunPhi, has_runs
from graph_builder.tracing.handlers import perform
from graph_builder.tracing.regions import before_write, created, poison, whole_of
from graph_builder.tracing.state import active
from graph_builder.tracing.tracers import Range
from graph_builder.tracing.unsupported import Conflict, refuse


@dataclass
class Same:
    value: object


@dataclass(eq=False)
class Container:
    """One whose items are merged one by one. It is `template` itself if the paths changed that, and else a new one."""

    template: Any
    items: list[Plan] | dict[Any, Plan] = field(default_factory=list)
    is_in_place: bool = False
    is_run: bool = False  # it stands for any number of containers, and its items are runs
    is_unordered: bool = False  # it is a dict whose keys come in another order on each path
    sources: list[tuple[object, bool]] = field(default_factory=list)  # what it may be, and whether that lives on
    conflict: Conflict | None = None


@dataclass(eq=False)
class Alternatives:
    message: str
    alternatives: list[tuple[Plan, Plan]]  # a guard and a value


Plan: TypeAlias = Same | Container | Alternatives | Phi


class PlanBuilder:
    def __init__(self, build_phi: Callable[[Phi], object]) -> None:
        self._build_phi = build_phi
        self._built: dict[Plan, object] = {}
        self._copies: dict[int, list[object]] = {}  # by the id of a source, the objects that may be that one

    def build(self, plan: Plan) -> object:
        if isinstance(plan, Same):
            return plan.value
        if isinstance(plan, Alternatives) and plan not in self._built:
            alternatives = [Alternative(*map(self.build, pair)) for pair in plan.alternatives]
            self._built[plan] = Choice(plan.message, alternatives)
        elif not isinstance(plan, Alternatives) and plan not in self._built:
            self._built[plan] = self._container(plan) if isinstance(plan, Container) else self._build_phi(plan)
        return self._built[plan]

    def _container(self, plan: Container) -> object:
        template, trace = plan.template, active()
        if plan.conflict:
            _poison_with_whole(template, plan.conflict)
            return template
        items: Any = plan.items
        items = (
            {key: self.build(x) for key, x in items.items()} if isinstance(items, dict) else [*map(self.build, items)]
        )
        if isinstance(template, MaybeSet):
            return template.with_parts(*items)
        if isinstance(template, (slice, Range, range)):
            return slice(*items) if isinstance(template, slice) else perform("python.range", items)
        listed = list(items.values()) if isinstance(items, dict) else items
        conflict = next((item for item in listed if isinstance(item, Conflict)), None)
        if plan.is_run:
            target: Any = Records(template, items, _rebuilt) if conflict is None else conflict
        elif plan.is_in_place:
            before_write(target := template)
            trace.repairs += [partial(_repair, target, heap.contents(target))] * (conflict is not None)
            heap.restore(target, items)
        else:
            target = _rebuilt(template, items)
        if isinstance(target, list) and listed and isinstance(listed[-1], Conflict) and _is_run(plan.items[-1]):
            _poison_with_whole(target, listed[-1])
        elif isinstance(target, list) and has_runs(target):
            lists.watch(target)
            if (whole := whole_of(target)) is not None:  # its methods would take the run for one item
                message = f"the length of this {type(whole).__name__} depends on a branch or a loop. Use a list."
                _poison_with_whole(whole, Conflict(message))
        elif not isinstance(target, dict) and any(isinstance(item, MaybeSet) for item in listed):
            trace.watch(attributes := heap.instance_dict(target), partial(_unless_partly_set, attributes))
        if plan.is_unordered:
            forget_order(target)
        for source, lives_on in plan.sources:
            self._copies.setdefault(id(source), [source] if lives_on else []).append(target)
        return target

    def guard_copies(self) -> None:
        """A merged container is a copy of what it may be. Once one of these is changed, the others cannot be read."""
        for group in self._copies.values():
            snapshots = [(item, heap.contents(item)) for item in group if not isinstance(item, (Records, Conflict))]
            for item, _ in snapshots if len(snapshots) > 1 else ():
                active().watch(item, partial(_unless_others_changed, item, snapshots))
            for run in group:
                if isinstance(run, Records):
                    run.snapshots += snapshots


def _poison_with_whole(item: object, conflict: Conflict) -> None:
    poison(item, conflict)
    if (whole := whole_of(item)) is not None:
        _poison_with_whole(whole, conflict)


def _unless_partly_set(attributes: dict[str, object]) -> object:
    """As a dict, it would count an attribute that only some paths have set."""
    for name, item in attributes.items() if whole_of(attributes) is not None else ():
        if isinstance(item, MaybeSet):
            refuse(f"only some paths have set the attribute {name!r}, so use getattr or hasattr, not vars.")
    return attributes


def _is_run(plan: Plan) -> bool:
    return isinstance(plan, RunPhi) or (isinstance(plan, Container) and plan.is_run)


def _rebuilt(template: Any, items: Any) -> object:
    """A new container like another, with these contents."""
    if isinstance(template, tuple):
        return _tuple_like(template, items)
    created(new := heap.empty_like(template))
    heap.restore(new, items)
    return new


def _tuple_like(template: tuple[object, ...], items: list[Any]) -> object:
    if not hasattr(template, "__dict__"):
        return getattr(type(template), "_make", type(template))(items)
    made = tuple.__new__(type(template), items[:-1])
    attributes: Any = items[-1].chosen() if isinstance(items[-1], Conflict) else items[-1]
    vars(made).update(attributes)
    return made


def _unless_others_changed(item: object, snapshots: list[tuple[object, Any]]) -> object:
    if any(other is not item and not heap.is_same(heap.contents(other), old) for other, old in snapshots):  # type: ignore[arg-type]
        Conflict(
            f"this {type(item).__name__} may or may not be the same object as another one that was changed, depending "
            "on a branch or a loop. Make a copy of it there."
        ).fail()
    return item


def _repair(target: object, before: Any) -> None:
    """When the trace ends, an object of the user's gets back the items that conflicts have replaced."""
    present: Any = heap.contents(target)
    if isinstance(present, dict):
        kept = {key: before.get(key, x) if isinstance(x, Conflict) else x for key, x in present.items()}
        heap.restore(target, {key: item for key, item in kept.items() if not isinstance(item, Conflict)})
    elif any(isinstance(item, Conflict) for item in present):
        heap.restore(target, before)
