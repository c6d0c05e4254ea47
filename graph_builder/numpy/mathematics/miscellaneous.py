"""Clipping, replacing NaN, and interpolation."""

import numpy as np

from graph_builder.dims import at_least, differ
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, emitter_of, sizes
from graph_builder.errors import ShapeError, warn
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.lookup_tables import lookup
from graph_builder.numpy.common.promotion import as_var, compute, is_integral, promoted, select
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import AnyDType, Number, Operand, op, xp
from graph_builder.ops.composite.interp import Interp


@implements("clip")
def clip(
    like: Var,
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
    x = as_var(like, a, dtype)
    if is_integral(x) and x.dtype != bool:  # a bound outside the type's range has no effect
        low = None if type(low) is int and low <= np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(x.dtype).max else high
    x, *bounds = promoted(like, [x, *(bound for bound in (low, high) if bound is not None)])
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


@on_arrays("nan_to_num")
def nan_to_num(
    x: Var, copy: bool | None = True, nan: Operand = 0.0, posinf: Operand | None = None, neginf: Operand | None = None
) -> Var:
    if not copy:
        warn("numpy.nan_to_num(copy=False) cannot change a Var. Use its result, or run the code under gb.trace.")
    if is_integral(x):
        return x
    largest = float(np.finfo(x.dtype).max)
    found = select(x != x, as_var(x, nan, x.dtype), x)
    if posinf is None and neginf is None and isinstance(nan, (int, float)) and abs(nan) <= largest:
        return clip(x, found, -largest, largest)
    found = select(x == np.inf, as_var(x, largest if posinf is None else posinf, x.dtype), found)
    return select(x == -np.inf, as_var(x, -largest if neginf is None else neginf, x.dtype), found)


@on_arrays("interp")
def interp(
    x: Var, xp: Var, fp: Var, left: Var | None = None, right: Var | None = None, period: Number | None = None
) -> Var:
    if len(sizes(xp)) != 1 or len(sizes(fp)) != 1 or differ(xp.size, fp.size) or at_least(0, xp.size):
        raise ShapeError("xp and fp must lie along one axis, have the same length, and not be empty.")
    x, knots, values = (each.astype(np.float64) for each in (x, xp, fp))
    values = require_equal(values, fp.shape, xp.shape, "interp needs xp and fp of one length")
    if period is None:
        found = Interp(x, knots, values, values[:1] if left is None else left.astype(np.float64).reshape(1))
        return found if right is None else select(x > knots[-1], right.astype(np.float64), found)
    period = abs(period)
    order = (knots % period).argsort()
    knots, values = lookup(knots % period, order), lookup(values, order)
    knots = op.Concat(knots[-1:] - period, knots, knots[:1] + period, axis=0)
    return Interp(x % period, knots, op.Concat(values[-1:], values, values[:1], axis=0), values[-1:])
