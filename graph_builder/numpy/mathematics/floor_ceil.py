"""Rounding to integers or to decimals."""

from collections.abc import Callable
from functools import partial

import numpy as np

from graph_builder.dims import Dim
from graph_builder.dsl.var import Var
from graph_builder.numpy.common.promotion import as_var, compute, inexact, is_integral, select
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Count, op, xp
from graph_builder.numpy.ufuncs.type_resolution import register_ufuncs


@on_arrays("round", "around")
def round_(a: Var, decimals: Count = 0) -> Var:
    if isinstance(decimals, (Var, Dim)):
        digits, wide = as_var(a, decimals, np.int64), inexact(a)
        factor = (10.0 ** abs(digits)).astype(wide.dtype)
        rounded = select(digits >= 0, op.Round(wide * factor) / factor, op.Round(wide / factor) * factor)
        return select(digits >= 0, a, rounded.astype(a.dtype)) if is_integral(a) else rounded
    if is_integral(a) and decimals >= 0:
        return a
    if decimals == 0:
        return compute("Round", a)
    scale = 10.0 ** abs(decimals)
    return (op.Round(a * scale) / scale if decimals > 0 else op.Round(a / scale) * scale).astype(a.dtype)


@on_arrays("fix")
def fix(x: Var) -> Var:
    return xp.trunc(x)


def _for_floats(kernel: Callable[[Var], Var]) -> Callable[[Var], Var]:
    return lambda x: x if is_integral(x) else kernel(x)


def _truncate(x: Var) -> Var:
    return op.Sign(x) * op.Floor(abs(x))


register_ufuncs(
    {
        "floor": _for_floats(partial(compute, "Floor")),
        "ceil": _for_floats(partial(compute, "Ceil")),
        "rint": partial(compute, "Round"),
        "trunc": _for_floats(_truncate),
        "modf": lambda x: (select(abs(x) == np.inf, 0, x - (whole := _truncate(x))), whole),
    }
)
