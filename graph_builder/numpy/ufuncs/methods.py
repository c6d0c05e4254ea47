"""The methods of binary ufuncs: `outer`, `accumulate`, `reduce` and `reduceat`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import at_least
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.control import scan
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, apply, dtype_of
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.numpy.common.arguments import along, axes_of, axis_of, shape_with
from graph_builder.numpy.common.promotion import as_var, fits_int32, select
from graph_builder.numpy.common.reductions import mask_for
from graph_builder.numpy.common.registration import dtype_from_numpy
from graph_builder.numpy.common.static_types import AnyDType, Axes, Operand, op, xp
from graph_builder.numpy.mathematics.sums import Combine, cumprod, cumsum, prefix_scan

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


def _sequential_scan(combine: Combine, x: Var, axis: int) -> Var:
    def step(state: tuple[Var, Var], row: Var) -> tuple[tuple[Var, bool], Var]:
        total = select(state[1], row, combine(state[0], row))
        return (total, False), total

    rows = xp.moveaxis(x, axis, 0)
    dummy = xp.ones_like(x, shape=rows.shape[1:])  # dividing by a 0 would put NaN into the gradient
    padded = op.Concat(rows, dummy[None], axis=0)  # onnxruntime fails on a Scan of length 0
    return xp.moveaxis(scan(step, (dummy, as_var(x, True)), padded)[1][:-1], 0, axis)


def _in_result_dtype(method: Callable[..., Any], x: Var, dtype: AnyDType) -> Var:
    return x.astype(dtype_from_numpy(method, x.ravel(), dtype=dtype))


def _accumulate(name: str, like: Var, array: Operand, axis: int = 0, dtype: AnyDType = None) -> Var:
    ufunc = getattr(np, name)
    x = _in_result_dtype(ufunc.accumulate, as_var(like, array), dtype)
    if name in ("add", "multiply"):
        return (cumsum if name == "add" else cumprod)(x, axis_of(x, axis), x.dtype)
    if name in ("maximum", "minimum") and x.dtype == np.int64 and fits_int32(x):  # then so do the running extremes
        return prefix_scan(op.Max if name == "maximum" else op.Min, x, axis_of(x, axis))
    return (prefix_scan if name in _ASSOCIATIVE else _sequential_scan)(ufunc, x, axis_of(x, axis))


def _reduce(name: str, like: Var, array: Operand, axis: Axes = 0, dtype: AnyDType = None, **keywords: Any) -> Any:
    ufunc = getattr(np, name)
    if name == "add":
        return apply(like, "sum", (array, axis, dtype), keywords)
    x = _in_result_dtype(ufunc.reduce, as_var(like, array), dtype)
    if name in _REDUCTIONS:
        return apply(like, _REDUCTIONS[name], (x, axis), keywords).astype(x.dtype)
    return _reduce_by_scan(ufunc, x, axis, **keywords)


def _reduce_by_scan(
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
            x = op.Concat(xp.full_like(x, start, shape=shape_with(x, index, 1)), x, axis=index)
        elif at_least(0, x.shape[index]):
            raise ShapeError("there are no elements along that axis, so initial= is needed.")
        x = _accumulate(name, x, x, index, x.dtype).take([-1], index)
    return x if keepdims else x.squeeze(tuple(axes))


def _reduceat(name: str, like: Var, array: Operand, indices: Operand, axis: int = 0, dtype: AnyDType = None) -> Var:
    x, starts = as_var(like, array), as_var(like, indices, np.int64)
    axis = axis_of(x, axis)
    starts = failing_unless(((starts >= 0) & (starts < x.shape[axis])).all(), starts, "reduceat needs indices in range")
    stops = op.Concat(starts, [x.shape[axis]], axis=0)[1:].with_shape(starts.shape)

    def segment(_: None, bounds: tuple[Var, Var]) -> tuple[None, Var]:
        return None, _reduce(name, x, x[along(axis, slice(*bounds))], axis, dtype)

    return xp.moveaxis(scan(segment, None, (starts, xp.maximum(stops, starts + 1)))[1], 0, axis)


def _outer(name: str, like: Var, a: Operand, b: Operand, **keywords: object) -> Any:
    a, b = as_var(like, a), as_var(like, b)
    return apply(like, name, (a[(..., *[None] * b.ndim)], b), keywords)


_METHODS: dict[str, Callable[..., Any]] = {
    "outer": _outer,
    "accumulate": _accumulate,
    "reduce": _reduce,
    "reduceat": _reduceat,
}
for _ufunc in vars(np).values():
    if isinstance(_ufunc, np.ufunc) and (_ufunc.nin, _ufunc.nout, _ufunc.signature) == (2, 1, None):
        for _method, _function in _METHODS.items():
            implements(f"{_ufunc.__name__}.{_method}")(partial(_function, _ufunc.__name__))
