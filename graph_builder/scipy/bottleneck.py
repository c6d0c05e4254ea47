"""bottleneck's reductions, as traced NumPy code. They are NumPy's, but for the types of their results."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var, apply
from graph_builder.numpy.common.arguments import along, flat_or_along
from graph_builder.numpy.common.promotion import select
from graph_builder.numpy.common.static_types import xp

_COMPILED_FOR = tuple(map(np.dtype, ("float32", "float64", "int32", "int64")))  # with others, it calls NumPy
_PYTHON_TYPES = {"b": bool, "i": int, "f": float}


def _reduce(name: str, a: Var, axis: int | None, **options: object) -> Var:
    is_compiled = a.dtype in _COMPILED_FOR
    if name in ("anynan", "allnan"):
        return (xp.any if name == "anynan" else xp.all)(xp.isnan(a), axis)
    if name in ("nansum", "ss"):
        total = xp.nansum(a, axis) if name == "nansum" else (a * a).sum(axis)
        return total.astype(a.dtype) if is_compiled else total
    found: Var = apply(a, name, (a, axis), options)
    if name.startswith("nanarg") and is_compiled and a.dtype.kind == "f":  # NumPy lets NaN tie with an infinity
        is_tied = (xp.isnan(a) | (a == (np.inf if name == "nanargmin" else -np.inf))).all(axis)
        return select(is_tied, (a == a).argmax(axis), found)
    return found


def _reduction(name: str) -> Callable[..., object]:
    def reduction(a: Any, axis: int | None = None, ddof: int | None = None) -> object:
        a = np.asarray(a)
        found = _reduce(name, a, axis) if ddof is None else _reduce(name, a, axis, ddof=ddof)
        return _PYTHON_TYPES[found.dtype.kind](found) if found.ndim == 0 and a.dtype in _COMPILED_FOR else found

    return reduction


for _name in "nansum nanmean nanvar nanstd nanmin nanmax nanargmin nanargmax nanmedian median ss anynan allnan".split():
    replaces(f"bottleneck:{_name}", traced=True)(_reduction(_name))


@replaces("bottleneck:nanrankdata")
def nanrankdata(like: Var, a: Var, axis: int | None = None) -> Var:
    """Ranks from 1, with their mean for equal values. The first and the last of a tie are two stable sorts' ranks."""
    x, axis = flat_or_along(a, axis)
    backwards = along(axis, slice(None, None, -1))
    ranks = xp.argsort(xp.argsort(x, axis), axis) + xp.argsort(xp.argsort(x[backwards], axis), axis)[backwards]
    return select(xp.isnan(x), np.nan, ranks / 2 + 1)
