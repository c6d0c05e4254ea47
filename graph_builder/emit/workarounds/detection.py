"""The workarounds, and the search for their patterns. Every export runs it, so most nodes must cost only a look-up."""

import importlib
import pkgutil
from bisect import insort
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cache
from typing import NamedTuple, TypeAlias

from graph_builder.emit.workarounds.dataflow import MAY_BE_NO_OPS, Dataflow, is_small
from graph_builder.emit.workarounds.edits import Edit
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.targets import openvino

Find: TypeAlias = Callable[..., Edit | None]
EVERY_OPERATOR = ""  # in place of an op type. `find` then gets no inputs
_ANY = "*"  # a wildcard for a producer that may be removed as a no-op


class Stage(IntEnum):
    """When a workaround is applied. One of the later stages runs once, so its edit may contain its own pattern.

    Each stage sees what the earlier ones wrote.
    """

    REPEATED = 0  # until nothing matches, before the others and after them
    FORMS = 1
    CHECKS = 2
    INTEGERS = 3
    FLOATS = 4
    FLOAT64 = 5


class Workaround(NamedTuple):
    find: Find
    inputs: int
    after: tuple[str, ...]
    small: bool
    domain: str
    fault: str
    is_certain: bool
    stage: Stage


_WORKAROUNDS: dict[str, list[Workaround]] = {}


def _module_name(workaround: Workaround) -> str:
    """An operator's workarounds are tried in this order, whichever module was imported first."""
    return workaround.find.__module__.rpartition(".")[2]


def works_around(
    *op_types: str,
    inputs: int = 1,
    after: tuple[str, ...] = (),
    small: bool = False,
    domain: str = "",
    fault: str = "onnxruntime's rewrites",
    is_certain: bool = False,
    stage: Stage = Stage.REPEATED,
) -> Callable[[Find], Find]:
    """Registers a workaround, for the targets that have this `fault`.

    `find(node, flow, *inputs)` returns an edit or None. Without a `stage`, it must not match again after that edit.

    It is called only if one of the first two inputs comes from an operator in `after`, and with `small`, only if one of
    them has at most one element. A pattern that `is_certain` goes wrong on any feeds, and fails `check --target`.
    """

    def register(find: Find) -> Find:
        for op_type in op_types:
            workaround = Workaround(find, inputs, after, small, domain, fault, is_certain, stage)
            insort(_WORKAROUNDS.setdefault(op_type, []), workaround, key=_module_name)
        return find

    return register


@cache
def _load_workarounds(package: str) -> None:
    """Each module of a package registers its own."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")


@cache
def _registered(faults: frozenset[str], stage: Stage | None) -> dict[str, list[Workaround]]:
    """The workarounds for these faults, by operator. None stands for all stages."""
    _load_workarounds(__package__)
    if faults >= openvino.FAULTS:
        _load_workarounds(f"{__package__}.openvino")
    chosen = {
        op_type: [each for each in workarounds if each.fault in faults and stage in (None, each.stage)]
        for op_type, workarounds in _WORKAROUNDS.items()
    }
    return {op_type: workarounds for op_type, workarounds in chosen.items() if workarounds}


def later_stages(faults: frozenset[str]) -> list[Stage]:
    return [stage for stage in Stage if stage and _registered(faults, stage)]


@cache
def _candidates(
    faults: frozenset[str], stage: Stage | None, domain: str, op_type: str, first: str, second: str, has_small: bool
) -> list[Workaround]:
    return [
        each
        for each in _registered(faults, stage)[op_type]
        if each.domain == domain
        and (has_small or not each.small)
        and not (each.after and {first, second}.isdisjoint((*each.after, _ANY)))
    ]


def find_edits(
    model: Model, faults: frozenset[str], stage: Stage | None = None
) -> Iterator[tuple[Node, Edit, Workaround]]:
    """The edits that the main graph and its subgraphs need, in one stage or in any. Apply none until all are found."""
    flow, graphs, is_pending = Dataflow(model), [model.graph], False
    no_ops: set[Node] = set()
    registered = _registered(faults, stage)
    for graph in graphs:
        for node in graph:
            op_type = node._op_type
            if op_type in MAY_BE_NO_OPS:
                no_ops.add(node)
            graphs += node.subgraphs
            if op_type not in registered:
                continue
            inputs = node.inputs
            if not node.outputs or not inputs or (a := inputs[0] or next(filter(None, inputs), None)) is None:
                continue
            b = (len(inputs) > 1 and inputs[1]) or a
            has_small, p, q = is_small(a._type) or is_small(b._type), a.producer, b.producer
            if has_small and not node._domain and flow.passed_on(node):
                no_ops.add(node)
            first = "" if p is None else _ANY if p in no_ops else p._op_type
            second = "" if q is None else _ANY if q in no_ops else q._op_type
            for each in _candidates(faults, stage, node._domain, op_type, first, second, has_small):
                if (
                    edit := each.find(node, flow, a)
                    if each.inputs == 1
                    else len(inputs) > 1 and each.find(node, flow, a, b)
                ):
                    is_pending = True
                    yield node, edit, each
                    break
    # These come last, since the other edits may make work for them.
    for each in registered.get(EVERY_OPERATOR, ()):
        if each.stage or not is_pending:
            yield from ((node, edit, each) for graph in graphs for node in graph if (edit := each.find(node, flow)))
