"""NumPy's reductions that leave NaN out. Those that need a sort are in `quantiles`."""

from functools import partial
from typing import Any

import numpy as np

from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, apply, dtype_of
from graph_builder.numpy.common.promotion import lift, select
from graph_builder.numpy.common.static_types import Axes, Operand, xp


def _call(first: Var, name: str, args: tuple[object, ...], kwargs: dict[str, Any]) -> Var:
    result: Var = apply(first, name, args, kwargs)
    return result


def _filled(x: Var, fill: float) -> Var:
    return select(xp.isnan(x), fill, x) if dtype_of(x).kind == "f" else x


def _with_neutral(name: str, neutral: int, first: Var, a: Operand, *args: object, **kwargs: object) -> Var:
    return _call(first, name, (_filled(lift(first, a), neutral), *args), kwargs)


def _with_mask(name: str, first: Var, a: Operand, *args: object, where: Operand = True, **kwargs: object) -> Var:
    x = lift(first, a)
    if dtype_of(x).kind == "f":
        where = x == x if where is True else (x == x) & where
    return _call(first, name, (x, *args), {**kwargs, "where": where})


def _spread(name: str, first: Var, a: Operand, *args: object, **kwargs: Any) -> Var:
    """With no more values than `ddof`, `var` divides by 0, and `nanvar` gives NaN."""
    x, ddof = lift(first, a), kwargs.get("correction", kwargs.get("ddof"))
    spread = _with_mask(name, first, x, *args, **kwargs)
    if ddof is None or x.dtype.kind != "f":
        return spread
    along = {key: kwargs[key] for key in ("axis", "keepdims", "where") if key in kwargs}
    return select((x == x).sum(*args[:1], **along) > ddof, spread, np.nan)


def _extreme(
    name: str,
    first: Var,
    a: Operand,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Var:
    x = lift(first, a)
    keywords = {"keepdims": keepdims, "initial": initial, "where": where}
    found = _call(first, name, (_filled(x, np.inf if name == "min" else -np.inf), axis), keywords)
    if x.dtype.kind != "f" or initial is not None:
        return found
    return select((x == x).any(axis, keepdims=keepdims), found, np.nan)


def _arg_extreme(name: str, first: Var, a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Var:
    x = lift(first, a)
    found = _call(first, name, (_filled(x, np.inf if name == "argmin" else -np.inf), axis), {"keepdims": keepdims})
    if x.dtype.kind != "f":
        return found
    return failing_unless((x == x).any(axis).all(), found, f"nan{name} needs a value that is not NaN")


for _name, _neutral in (("sum", 0), ("cumsum", 0), ("prod", 1), ("cumprod", 1)):
    implements(f"nan{_name}")(partial(_with_neutral, _name, _neutral))
for _form, _names in (
    (_with_mask, "mean"),
    (_spread, "var std"),
    (_extreme, "min max"),
    (_arg_extreme, "argmin argmax"),
):
    for _name in _names.split():
        implements(f"nan{_name}")(partial(_form, _name))
