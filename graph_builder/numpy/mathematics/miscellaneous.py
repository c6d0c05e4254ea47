"""NumPy's functions that work element by element, and are not ufuncs."""

import numpy as np

from graph_builder.dims.conditions import check_truth
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.errors import SignatureError, warn
from graph_builder.numpy.common.promotion import compute, lift, promoted, select
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import AnyDType, Operand, op, xp
from graph_builder.numpy.mathematics.arithmetic import is_integral


@implements("where")
def where(first: Var, condition: Operand, x: Operand | None = None, y: Operand | None = None) -> Var | tuple[Var, ...]:
    if (x is None) != (y is None):
        raise SignatureError("numpy.where takes both of x and y, or neither.")
    check_truth(condition, "numpy.where")
    flags = lift(first, condition, bool)
    return flags.nonzero() if x is None or y is None else select(flags, x, y)


@implements("clip")
def clip(
    first: Var,
    a: Operand,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
    dtype: AnyDType = None,
) -> Var:
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        warn("a bound of numpy.clip is given twice, which NumPy would refuse. a_min and a_max are the ones used.")
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    x = lift(first, a, dtype)
    if is_integral(x) and x.dtype != bool:  # a bound outside the type's range has no effect
        low = None if type(low) is int and low <= np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(x.dtype).max else high
    x, *bounds = promoted(first, [x, *(bound for bound in (low, high) if bound is not None)])
    if (
        bounds
        and all(bound.shape == () and bound.value.tensor for bound in bounds)
        and x.dtype.kind == "f"
        and emitter_of(x).opset >= 11
    ):
        numbers = [float(bound.value.tensor.numpy()) for bound in bounds if bound.value.tensor]
        if len(bounds) == 2 and numbers[0] <= numbers[1]:  # Clip's defaults are finite, so it needs both bounds
            return compute("Clip", x, *bounds)
    x = x if low is None else xp.maximum(x, bounds[0])
    return x if high is None else xp.minimum(x, bounds[-1])


@on_arrays("round", "around")
def round_(a: Var, decimals: int = 0) -> Var:
    if is_integral(a) and decimals >= 0:
        return a
    if decimals == 0:
        return compute("Round", a)
    scale = 10.0 ** abs(decimals)
    return (op.Round(a * scale) / scale if decimals > 0 else op.Round(a / scale) * scale).astype(a.dtype)


@on_arrays("fix")
def fix(x: Var) -> Var:
    return xp.trunc(x)


@on_arrays("nan_to_num")
def nan_to_num(
    x: Var, copy: bool | None = True, nan: Operand = 0.0, posinf: Operand | None = None, neginf: Operand | None = None
) -> Var:
    if not copy:
        warn("numpy.nan_to_num(copy=False) cannot change a Var. Use its result, or run the code under gb.trace.")
    if is_integral(x):
        return x
    largest = float(np.finfo(x.dtype).max)
    found = select(x != x, lift(x, nan, x.dtype), x)
    if posinf is None and neginf is None and isinstance(nan, (int, float)) and abs(nan) <= largest:
        return clip(x, found, -largest, largest)
    found = select(x == np.inf, lift(x, largest if posinf is None else posinf, x.dtype), found)
    return select(x == -np.inf, lift(x, -largest if neginf is None else neginf, x.dtype), found)
