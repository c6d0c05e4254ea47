"""NumPy's functions that work along axes: reductions, norms, cumulative sums and sorting."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import Size, at_least
from graph_builder.dsl.namespaces import op
from graph_builder.dsl.registry import FUNCTIONS, implements
from graph_builder.dsl.var import Var, dtype_of, sizes
from graph_builder.emit.lowering import FIRST_LOWERED
from graph_builder.errors import ShapeError, SignatureError, UnsupportedError
from graph_builder.numpy.arguments import axes_of, axis_of
from graph_builder.numpy.promotion import compute, lift, select, widened
from graph_builder.ops.axes import normalize_axis


def _axes(x: Var, axis: Any) -> list[int]:
    """NumPy lets a scalar be reduced along the axis 0 or -1."""
    return [] if x.shape == () and isinstance(axis, int) and axis in (0, -1) else axes_of(x, axis)


def _reduce(op_type: str, x: Var, axis: Any, keepdims: bool) -> Var:
    axes = None if axis is None and x.shape is None else _axes(x, axis)
    return x if axes == [] else compute(op_type, x, axes=axes, keepdims=int(keepdims))


def _count(x: Var, axis: Any) -> Size:
    return math.prod(sizes(x)[index] for index in _axes(x, axis))


def _accumulator(x: Var, dtype: Any) -> Var:
    """Sums and products of narrow integers are 64 bits wide."""
    return x.astype(dtype or {"b": np.int64, "i": np.int64, "u": np.uint64}.get(dtype_of(x).kind, x.dtype))


def _inexact(x: Var, dtype: Any = None) -> Var:
    return x.astype(dtype or (np.float64 if dtype_of(x).kind in "biu" else x.dtype))


def _total(
    op_type: str,
    first: Var,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Var:
    x, is_sum = _accumulator(lift(first, a), dtype), op_type == "ReduceSum"
    total = _reduce(op_type, _masked(x, where, 0 if is_sum else 1), axis, keepdims)
    if initial is None:
        return total
    return total + lift(x, initial, x.dtype) if is_sum else total * lift(x, initial, x.dtype)


def _masked(x: Var, where: Any, neutral: Any) -> Var:
    return x if where is True else select(lift(x, where, bool), x, lift(x, neutral, x.dtype))


def _check_not_empty(x: Var, axis: Any) -> None:
    if x.shape is not None and _count(x, axis) == 0:
        raise ShapeError("there are no elements along that axis, so there is no largest or smallest one.")


def _ordered(x: Var) -> Var:
    """In a type that runtimes can order. uint64 is shifted into the range of int64, and `_restored` shifts it back."""
    return (x + 2**63).astype(np.int64) if x.dtype == np.uint64 else widened("ReduceMax", x)


def _restored(x: Var, dtype: Any) -> Var:
    return x.astype(dtype) + 2**63 if dtype == np.uint64 else x.astype(dtype)


def _nan_flags(x: Var) -> Any:
    """1 for each NaN, which runtimes pass over when they look for an extreme. None if `x` can hold none."""
    return op.IsNaN(x).astype(np.uint8) if dtype_of(x).kind == "f" and x._emitter.opset >= FIRST_LOWERED else None


def _any_flag(flags: Var, axis: Any, keepdims: bool) -> Any:
    axes = None if axis is None and flags.shape is None else _axes(flags, axis)
    return op.ReduceMax(flags, axes=axes, keepdims=int(keepdims)).astype(bool)


def _extreme(
    op_type: str,
    first: Var,
    a: Any,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    x = lift(first, a)
    if initial is None and where is not True:
        raise SignatureError("with where=, the largest or smallest element needs initial= too.")
    if initial is None:
        _check_not_empty(x, axis)
    x = _masked(x, where, initial)
    found = _reduce(op_type, _ordered(x), axis, keepdims)
    if found is not x and (flags := _nan_flags(x)) is not None:
        found = op.Where(_any_flag(flags, axis, keepdims), np.nan, found)
    if initial is not None:
        found = (op.Max if op_type == "ReduceMax" else op.Min)(found, _ordered(lift(x, initial, x.dtype)))
    return _restored(found, x.dtype)


@implements("mean")
def mean(first: Var, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Var:
    x = _inexact(lift(first, a), dtype)
    if where is True and (x.shape is None or at_least(_count(x, axis), 1)):
        return _reduce("ReduceMean", x, axis, keepdims)
    wide = x.astype(np.float32) if x.dtype == np.float16 else x  # the mean of nothing is NaN, and ReduceMean gives 0
    count: Any = _count(x, axis)
    if where is not True:
        count = _reduce("ReduceSum", op.Expand(lift(x, where, bool).astype(wide.dtype), x.shape), axis, keepdims)
    quotient: Var = _reduce("ReduceSum", _masked(wide, where, 0), axis, keepdims) / count
    return quotient.astype(x.dtype)


@implements("var")
def variance(first: Var, a: Var, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Var:
    x = _inexact(a, dtype)
    centered = x - x.mean(axis, keepdims=True)
    if ddof == 0:
        return (centered * centered).mean(axis, keepdims=keepdims)
    count = _count(x, axis) - ddof
    return (centered * centered).sum(axis, keepdims=keepdims) / (
        max(count, 0) if isinstance(count, int) else count.max(0)
    )


@implements("std")
def deviation(first: Var, a: Var, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Var:
    return compute("Sqrt", variance(first, a, axis, dtype, ddof=ddof, keepdims=keepdims))


@implements("count_nonzero")
def count_nonzero(first: Var, a: Var, axis: Any = None, *, keepdims: bool = False) -> Var:
    return a.astype(bool).sum(axis, keepdims=keepdims)


@implements("any")
def any_(first: Var, a: Var, axis: Any = None, *, keepdims: bool = False) -> Var:
    return count_nonzero(first, a, axis, keepdims=keepdims) > 0


@implements("all")
def all_(first: Var, a: Var, axis: Any = None, *, keepdims: bool = False) -> Var:
    return count_nonzero(first, ~a.astype(bool), axis, keepdims=keepdims) == 0


def _arg_extreme(op_type: str, first: Var, a: Var, axis: int | None = None, *, keepdims: bool = False) -> Var:
    x, along = (a.ravel(), 0) if axis is None or a.ndim == 0 else (a, axis_of(a, axis))
    _check_not_empty(x, along)
    index: Var = getattr(op, op_type)(_ordered(x), axis=along, keepdims=int(keepdims))
    if (flags := _nan_flags(x)) is not None:
        first_nan = op.ArgMax(flags, axis=along, keepdims=int(keepdims))
        index = op.Where(_any_flag(flags, along, keepdims), first_nan, index)
    return index.reshape([1] * len(sizes(a))) if keepdims and x is not a else index


@implements("cumsum")
def cumsum(first: Var, a: Var, axis: int | None = None, dtype: Any = None) -> Var:
    x = _accumulator(a.ravel() if axis is None or a.ndim == 0 else a, dtype)
    wide = x.astype(np.float32) if x.dtype == np.float16 else widened("CumSum", x)
    return op.CumSum(wide, axis_of(x, axis or 0)).astype(x.dtype)  # type: ignore[no-any-return]


def _sorted(
    output: int, first: Var, a: Var, axis: int | None = -1, kind: Any = None, order: None = None, *, stable: Any = None
) -> Var:
    x = a.ravel() if axis is None else a
    along = axis_of(x, axis or 0)
    length = op.Shape(x)[along] if x.shape is None else x.shape[along]
    if isinstance(length, int) and length == 0:  # onnx's checker wants k to be positive
        return x.astype(np.int64) if output else x
    found: Var = op.TopK(_ordered(x), [length], axis=along, largest=0)[output]
    return found if output else _restored(found, x.dtype)


@implements("diff")
def diff(first: Var, a: Var, n: int = 1, axis: int = -1) -> Var:
    before = (slice(None),) * normalize_axis(axis, len(sizes(a)))
    for _ in range(n):
        later, earlier = a[(*before, slice(1, None))], a[(*before, slice(-1))]
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@implements("linalg.norm")
def norm(first: Var, x: Var, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Var:
    x = _inexact(x)
    if ord is None and axis is None:
        return compute("Sqrt", (x * x).sum(keepdims=keepdims))
    axes = axes_of(x, axis)
    if len(axes) == 1 and not isinstance(ord, str):
        return vector_norm(first, x, axis=axis, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ShapeError(f"the norm {ord!r} is not defined over {len(axes)} axes.")
    if ord in (None, "fro"):
        return vector_norm(first, x, axis=axes, keepdims=keepdims)
    if ord not in (1, -1, math.inf, -math.inf):
        raise UnsupportedError(
            f"numpy.linalg.norm with ord={ord!r} needs singular values, which ONNX has no operator for."
        )
    sums = abs(x).sum(axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
    return _largest(sums, axes, keepdims) if ord > 0 else sums.min(axes, keepdims=keepdims)


def _largest(x: Var, axis: Any, keepdims: bool) -> Var:
    """Of values that are not negative, so that the largest of none is 0."""
    return x.max(axis, keepdims=keepdims, initial=None if at_least(_count(x, axis), 1) else 0)


@implements("linalg.vector_norm")
def vector_norm(first: Var, x: Var, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Var:
    x = _inexact(x)
    if ord == 2:
        return compute("Sqrt", (x * x).sum(axis, keepdims=keepdims))
    if math.isinf(ord):
        return _largest(abs(x), axis, keepdims) if ord > 0 else abs(x).min(axis, keepdims=keepdims)
    terms = (x != 0).astype(x.dtype) if ord == 0 else abs(x) if ord == 1 else abs(x) ** ord
    total = terms.sum(axis, keepdims=keepdims)
    return total if ord in (0, 1) else total ** (1 / ord)


def _along_first_axis(function: Callable[..., Var], first: Var, a: Var, axis: Any = 0, **keywords: Any) -> Var:
    return function(first, a, axis, **keywords)


FUNCTIONS.update(
    {
        "sum": partial(_total, "ReduceSum"),
        "prod": partial(_total, "ReduceProd"),
        **dict.fromkeys(("max", "amax"), partial(_extreme, "ReduceMax")),
        **dict.fromkeys(("min", "amin"), partial(_extreme, "ReduceMin")),
        "argmax": partial(_arg_extreme, "ArgMax"),
        "argmin": partial(_arg_extreme, "ArgMin"),
        "sort": partial(_sorted, 0),
        "argsort": partial(_sorted, 1),
    }
)
_METHODS = {
    "add.reduce": "sum",
    "add.accumulate": "cumsum",
    "multiply.reduce": "prod",
    "maximum.reduce": "max",
    "minimum.reduce": "min",
    "logical_and.reduce": "all",
    "logical_or.reduce": "any",
}
FUNCTIONS.update({method: partial(_along_first_axis, FUNCTIONS[name]) for method, name in _METHODS.items()})
