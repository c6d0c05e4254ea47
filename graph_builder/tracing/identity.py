"""`is`, where the answer depends on the run."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from graph_builder.tracing.arrays import Array
from graph_builder.tracing.memory import View
from graph_builder.tracing.proxies import as_array
from graph_builder.tracing.python_numbers import kind_of
from graph_builder.tracing.tracers import Number, Traced, number
from graph_builder.tracing.unsupported import refuse


def identical(a: object, b: object) -> object:
    if a is b or not (isinstance(a, Traced) or isinstance(b, Traced)):
        return a is b
    if kind_of(a) is not kind_of(b):
        return False
    if isinstance(a, Number) or isinstance(b, Number):  # CPython has one object for each bool and each small int
        return kind_of(a) in (bool, int) and a == b
    if kind_of(a) is np.bool_:
        return number((a == b).read())  # type: ignore[attr-defined]
    return kind_of(a) is np.ndarray and _is_same_array(as_array(a), as_array(b))


def _is_same_array(a: Array, b: Array) -> object:
    """After a branch, an array is one of those that its sides gave."""
    found: Any = False
    for one, first in _candidates(a.place, True):
        for other, second in _candidates(b.place, True):
            if one is other or (one.parent is other.parent is None and one.memory.key == other.memory.key):
                if first is None or second is None:
                    refuse("whether these two are the same array is not known. Copy one of them.")
                found = found | (first & second)
    return found


def _candidates(view: View, condition: Any) -> Iterator[tuple[View, Any]]:
    """The arrays that it may be, each with the condition for that, or None."""
    yield view, condition
    for source, holds in getattr(view.memory, "links", ()) if view.parent is None else ():
        yield from _candidates(source, None if condition is None or holds is None else condition & number(holds))
