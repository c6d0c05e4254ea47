"""Trigonometric and hyperbolic functions, exponentials, logarithms and roots, of operands of one float type."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from graph_builder.dsl.var import Var
from graph_builder.numpy.common.arguments import along, axis_of
from graph_builder.numpy.common.promotion import select
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Number, op, xp
from graph_builder.numpy.ufuncs.type_resolution import register_ufuncs
from graph_builder.ops.composite.elementary import Atan2, Cbrt, Hypot, LogAddExp


def _log1p(x: Var) -> Var:
    """Near 0, a term corrects the rounding of `x + 1`. In exact arithmetic it is 0, as are its derivatives."""
    u = x + 1
    return op.Log(u) + select(abs(x) < 0.5, (x - (u - 1)) / u, 0)


def _expm1(x: Var) -> Var:
    u = op.Exp(x)
    return u - 1 + select(abs(x) < 0.5, u * (x - op.Log(u)), 0)


_KERNELS: dict[str, Callable[..., Var]] = {
    **{name: getattr(op, name.title()) for name in "sqrt exp log sin cos tan sinh cosh tanh".split()},
    **{f"arc{name}": getattr(op, f"A{name}") for name in "sin cos tan sinh cosh tanh".split()},
    "log1p": _log1p,
    "expm1": _expm1,
    "exp2": lambda x: 2.0**x,
    "log2": lambda x: op.Log(x) / math.log(2),
    "log10": lambda x: op.Log(x) / math.log(10),
    "cbrt": Cbrt,
    "arctan2": Atan2,
    "hypot": Hypot,
    "logaddexp": partial(LogAddExp, base_two=0),
    "logaddexp2": partial(LogAddExp, base_two=1),
    "heaviside": lambda x, at_zero: select(x == 0, at_zero, select(x != x, x, (x > 0).astype(x.dtype))),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
}

register_ufuncs(_KERNELS)


@on_arrays("unwrap")
def unwrap(p: Var, discont: Number | None = None, axis: int = -1, *, period: float = 2 * math.pi) -> Var:
    steps, axis = xp.diff(p, axis=axis), axis_of(p, axis)
    dtype = np.result_type(steps.dtype, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    wrapped = (steps + half) % period - half
    if dtype.kind == "f" or period % 2 == 0:  # a step of just half a period keeps its sign
        wrapped = select((wrapped == -half) & (steps > 0), half, wrapped)
    fixes = select(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps).cumsum(axis)
    parts = p[along(axis, slice(1))], p[along(axis, slice(1, None))] + fixes
    return op.Concat(*(part.astype(dtype) for part in parts), axis=axis).with_shape(p.shape)
