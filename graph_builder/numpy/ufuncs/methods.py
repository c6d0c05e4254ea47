"""Running sums and products, and the methods `reduce`, `accumulate` and `reduceat` of ufuncs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import at_least
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.control import scan, while_loop
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, apply, dtype_of, sizes
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.numpy.common.arguments import along, axes_of, axis_of, flat_or_along
from graph_builder.numpy.common.promotion import accumulator, lift, select, widened
from graph_builder.numpy.common.reductions import mask_for
from graph_builder.numpy.common.registration import dtype_from_numpy, on_arrays
from graph_builder.numpy.common.static_types import AnyDType, Axes, Operand, op, xp
from graph_builder.numpy.ufuncs.type_resolution import BINARY

_Combine = Callable[[Var, Var], Var]
_LONGEST_UNROLLED = 256
_ASSOCIATIVE = frozenset(
    "add multiply maximum minimum fmax fmin logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor "
    "logaddexp logaddexp2 hypot gcd lcm".split()
)
_REDUCTIONS = {
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "fmax": "nanmax",
    "fmin": "nanmin",
    "logical_and": "all",
    "logical_or": "any",
}


def _by_doubling(combine: _Combine, x: Var, axis: int) -> Var:
    """Each element takes in the one 1 before it, then 2, then 4: few steps, each over the whole tensor."""

    def step(total: Var, reach: Any) -> tuple[Var, Any]:
        later = combine(total[along(axis, slice(-reach))], total[along(axis, slice(reach, None))])
        return op.Concat(total[along(axis, slice(reach))], later, axis=axis).with_shape(x.shape), reach * 2

    length = sizes(x)[axis]
    state: tuple[Var, Any] = x, 1
    if not isinstance(length, int) or length > _LONGEST_UNROLLED:
        total: Var = while_loop(lambda state: state[1] < length, lambda state: step(*state), (x, lift(x, 1)))[0]
        return total
    while state[1] < length:
        state = step(*state)
    return state[0]


def _one_by_one(combine: _Combine, x: Var, axis: int) -> Var:
    def step(state: tuple[Var, Var], row: Var) -> tuple[tuple[Var, bool], Var]:
        total = select(state[1], row, combine(state[0], row))
        return (total, False), total

    rows = xp.moveaxis(x, axis, 0)
    blank = xp.ones_like(x, shape=rows.shape[1:])  # dividing by a 0 would put NaN into the gradient
    padded = op.Concat(rows, blank[None], axis=0)  # onnxruntime cannot scan nothing
    return xp.moveaxis(scan(step, (blank, lift(x, True)), padded)[1][:-1], 0, axis)


@on_arrays("cumsum")
def cumsum(a: Var, axis: int | None = None, dtype: AnyDType = None) -> Var:
    x, axis = flat_or_along(accumulator(a, dtype), None if a.ndim == 0 else axis)
    wide = x.astype(np.float32) if x.dtype == np.float16 else widened("CumSum", x)
    return op.CumSum(wide, axis).astype(x.dtype)


@on_arrays("cumprod")
def cumprod(a: Var, axis: int | None = None, dtype: AnyDType = None) -> Var:
    x, axis = flat_or_along(accumulator(a, dtype), None if a.ndim == 0 else axis)
    if x.dtype.kind != "f":
        return _by_doubling(xp.multiply, x, axis)
    # After a 0 the product stays 0, even where a later stretch alone overflows, and 0 * inf would give NaN.
    wide = x.astype(np.float64)
    products = _by_doubling(xp.multiply, wide, axis)
    is_false_nan = xp.isnan(products) & (cumsum(wide * 0, axis) == 0)
    return select(is_false_nan, 0, products).astype(x.dtype)


def _cumulative(
    running: Callable[..., Var],
    neutral: int,
    first: Var,
    x: Operand,
    *,
    axis: int | None = None,
    dtype: AnyDType = None,
    include_initial: bool = False,
) -> Var:
    x = xp.atleast_1d(lift(first, x))
    if axis is None and x.ndim > 1:
        raise SignatureError("with more than one axis, axis= must say which.")
    axis = axis_of(x, axis or 0)
    found = running(x, axis, dtype)
    if not include_initial:
        return found
    start = xp.full_like(found, neutral, shape=[1 if index == axis else size for index, size in enumerate(x.shape)])
    return op.Concat(start, found, axis=axis)


def _in_type_of(method: Callable[..., Any], x: Var, dtype: AnyDType) -> Var:
    return x.astype(dtype_from_numpy(method, x.ravel(), dtype=dtype))


def _accumulate(name: str, first: Var, array: Operand, axis: int = 0, dtype: AnyDType = None) -> Var:
    ufunc = getattr(np, name)
    x = _in_type_of(ufunc.accumulate, lift(first, array), dtype)
    if name in ("add", "multiply"):
        return (cumsum if name == "add" else cumprod)(x, axis_of(x, axis), x.dtype)
    return (_by_doubling if name in _ASSOCIATIVE else _one_by_one)(ufunc, x, axis_of(x, axis))


def _reduce(name: str, first: Var, array: Operand, axis: Axes = 0, dtype: AnyDType = None, **keywords: Any) -> Any:
    ufunc = getattr(np, name)
    if name == "add":
        return apply(first, "sum", (array, axis, dtype), keywords)
    x = _in_type_of(ufunc.reduce, lift(first, array), dtype)
    if name in _REDUCTIONS:
        return apply(first, _REDUCTIONS[name], (x, axis), keywords).astype(x.dtype)
    return _reduce_in_steps(ufunc, x, axis, **keywords)


def _reduce_in_steps(
    ufunc: np.ufunc,
    x: Var,
    axis: Axes,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Var:
    axes, name = axes_of(x, axis), ufunc.__name__
    neutral = None if ufunc.identity is None else np.array(ufunc.identity).astype(dtype_of(x))
    if (len(axes) > 1 and name not in _ASSOCIATIVE) or (where is not True and neutral is None):
        raise SignatureError(f"numpy.{name}.reduce depends on the order, so it takes one axis, and no where=.")
    x = x if where is True else select(mask_for(x, where), x, neutral)
    for index in axes:
        start = initial if initial is not None and index == axes[-1] else neutral
        if start is not None:
            shape = [1 if each == index else size for each, size in enumerate(x.shape)]
            x = op.Concat(xp.full_like(x, start, shape=shape), x, axis=index)
        elif at_least(0, x.shape[index]):
            raise ShapeError("there are no elements along that axis, so initial= is needed.")
        x = _accumulate(name, x, x, index, x.dtype).take([-1], index)
    return x if keepdims else x.squeeze(tuple(axes))


def _reduceat(name: str, first: Var, array: Operand, indices: Operand, axis: int = 0, dtype: AnyDType = None) -> Var:
    x, starts = lift(first, array), lift(first, indices, np.int64)
    axis = axis_of(x, axis)
    starts = failing_unless(((starts >= 0) & (starts < x.shape[axis])).all(), starts, "reduceat needs indices in range")
    stops = op.Concat(starts, [x.shape[axis]], axis=0)[1:].with_shape(starts.shape)

    def segment(_: None, bounds: tuple[Var, Var]) -> tuple[None, Var]:
        return None, _reduce(name, x, x[along(axis, slice(*bounds))], axis, dtype)

    return xp.moveaxis(scan(segment, None, (starts, xp.maximum(stops, starts + 1)))[1], 0, axis)


implements("cumulative_sum")(partial(_cumulative, cumsum, 0))
implements("cumulative_prod")(partial(_cumulative, cumprod, 1))
for _name in BINARY:
    for _method, _function in (("accumulate", _accumulate), ("reduce", _reduce), ("reduceat", _reduceat)):
        implements(f"{_name}.{_method}")(partial(_function, _name))
