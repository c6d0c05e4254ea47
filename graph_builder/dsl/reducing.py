"""NumPy's functions that work along axes: reductions, norms, cumulative sums and sorting."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import Size, at_least
from graph_builder.dsl.namespaces import op
from graph_builder.dsl.promotion import compute, widened
from graph_builder.dsl.var import FUNCTIONS, Var, dtype_of, implements, sizes
from graph_builder.errors import ShapeError, UnsupportedError
from graph_builder.infer.call import normalize_axes, normalize_axis


def axes_of(x: Var, axis: Any) -> list[int]:
    """An `axis=` argument as a list, counted from the front where the rank is known."""
    listed = range(len(sizes(x))) if axis is None else axis if isinstance(axis, (tuple, list)) else [axis]
    axes = list(map(operator.index, listed))
    return axes if x.shape is None else normalize_axes(axes, x.ndim)


def _reduce(op_type: str, x: Var, axis: Any, keepdims: bool) -> Var:
    axes = None if axis is None and x.shape is None else axes_of(x, axis)
    return x if axes == [] else compute(op_type, x, axes=axes, keepdims=int(keepdims))


def _count(x: Var, axis: Any) -> Size:
    return math.prod(sizes(x)[index] for index in axes_of(x, axis))


def _accumulator(x: Var, dtype: Any) -> Var:
    """Sums and products of narrow integers are 64 bits wide."""
    return x.astype(dtype or {"b": np.int64, "i": np.int64, "u": np.uint64}.get(dtype_of(x).kind, x.dtype))


def _inexact(x: Var, dtype: Any = None) -> Var:
    return x.astype(dtype or (np.float64 if dtype_of(x).kind in "biu" else x.dtype))


def _total(op_type: str, first: Var, a: Var, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Var:
    return _reduce(op_type, _accumulator(a, dtype), axis, keepdims)


def _extreme(op_type: str, first: Var, a: Var, axis: Any = None, *, keepdims: bool = False) -> Var:
    if a.shape is not None and _count(a, axis) == 0:
        raise ShapeError(f"{a.name!r} has no elements along that axis, so it has no largest or smallest one.")
    return _reduce(op_type, a, axis, keepdims)


@implements("mean")
def mean(first: Var, a: Var, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Var:
    x = _inexact(a, dtype)
    if x.shape is None or at_least(_count(x, axis), 1):
        return _reduce("ReduceMean", x, axis, keepdims)
    wide = x.astype(np.float32) if x.dtype == np.float16 else x  # the mean of nothing is NaN, and ReduceMean gives 0
    return (_reduce("ReduceSum", wide, axis, keepdims) / _count(x, axis)).astype(x.dtype)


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
    x, along = (a.ravel(), 0) if axis is None else (a, axes_of(a, axis)[0])
    if x.shape is not None and x.shape[along] == 0:
        raise ShapeError(f"{a.name!r} has no elements along that axis, so it has no largest or smallest one.")
    index: Var = getattr(op, op_type)(widened(op_type, x), axis=along, keepdims=int(keepdims))
    return index.reshape([1] * len(sizes(a))) if keepdims and axis is None else index


@implements("cumsum")
def cumsum(first: Var, a: Var, axis: int | None = None, dtype: Any = None) -> Var:
    x = _accumulator(a.ravel() if axis is None else a, dtype)
    wide = x.astype(np.float32) if x.dtype == np.float16 else widened("CumSum", x)
    return op.CumSum(wide, axes_of(x, axis or 0)[0]).astype(x.dtype)  # type: ignore[no-any-return]


def _sorted(
    output: int, first: Var, a: Var, axis: int | None = -1, kind: Any = None, order: None = None, *, stable: Any = None
) -> Var:
    x = a.ravel() if axis is None else a
    along = normalize_axis(axis or 0, len(sizes(x)))
    found: Var = op.TopK(widened("TopK", x), [x.shape[along]], axis=along, largest=0)[output]
    return found if output else found.astype(x.dtype)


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
    largest = _reduce("ReduceMax", x, axis, keepdims)
    return largest if at_least(_count(x, axis), 1) else op.Max(largest, 0)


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
