"""A number whose type differs between paths, such as `0 if c else 1.5`.

It is carried in the promoted type. Beside it the trace keeps its cases, for the few uses that can tell them apart.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graph_builder.tracing.arrays import Scalar
from graph_builder.tracing.control_flow.choices import ABSENT
from graph_builder.tracing.python_numbers import kind_of
from graph_builder.tracing.state import active
from graph_builder.tracing.tracers import Number

NUMBERS = (int, float, complex, np.number, np.bool_)


class Case(NamedTuple):
    guard: Any = None  # a traced bool that tells whether a run has this type. None if the model does not know.
    constant: object = ABSENT  # its value, if that is known


Cases: TypeAlias = Mapping[type, Case]


def is_mixed(item: object) -> bool:
    return id(item) in active().mixed


def cases_of(item: object) -> Cases:
    """By type. It is empty for what is no number."""
    if is_mixed(item):
        found: Cases = active().mixed[id(item)][1]
        return found
    if not issubclass(kind_of(item), NUMBERS):
        return {}
    return {kind_of(item): Case(True, item if isinstance(item, NUMBERS) else ABSENT)}


def joined(first: Cases, second: Cases, is_first: Any) -> Cases:
    """The cases after a join. `is_first` tells whether a run came by the first path, and may be None."""
    if isinstance(is_first, bool):
        first, second, is_first = (first, {}, None) if is_first else ({}, second, None)
    if is_first is None or len(first) != 1 or len(second) != 1 or first.keys() == second.keys():
        return dict.fromkeys([*first, *second], Case())  # a guard from within a side cannot be read after it
    sides = (first, is_first), (second, is_first ^ True)
    return {kind: Case(guard, case.constant) for cases, guard in sides for kind, case in cases.items()}


def with_cases(item: object, cases: Cases) -> object:
    if len(cases) > 1 and isinstance(item, (Number, Scalar)):
        active().mixed[id(item)] = item, cases
    return item
