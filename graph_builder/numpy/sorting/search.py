"""Searching and counting."""

from functools import partial

import numpy as np

from graph_builder.dims.conditions import check_truth
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, dtype_of, sizes
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.numpy.common.arguments import axis_of, one_of
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.lookup_tables import count_below, lookup
from graph_builder.numpy.common.promotion import as_var, promoted, select, widened
from graph_builder.numpy.common.reductions import any_flag, check_not_empty, nan_flags, replace_nan, require_elements
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Axes, Operand, op
from graph_builder.numpy.indexing.getitem import true_indices
from graph_builder.numpy.indexing.selection import compress
from graph_builder.numpy.sorting.sort import ranks


def _arg_extreme(op_type: str, like: Var, a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Var:
    a = as_var(like, a)
    x, along = (a.ravel(), 0) if axis is None or a.ndim == 0 else (a, axis_of(a, axis))
    check_not_empty(x, along)
    index: Var = getattr(op, op_type)(widened(op_type, x), axis=along, keepdims=int(keepdims))
    if x.ndim != 1:  # the operator fails on an empty axis only if the result has elements
        index = require_elements(index, x, along)
    if (flags := nan_flags(x)) is not None:
        first_nan = op.ArgMax(flags, axis=along, keepdims=int(keepdims))
        index = op.Where(any_flag(flags, along, keepdims), first_nan, index)
    return index.reshape([1] * len(sizes(a))) if keepdims and x is not a else index


def _nan_arg_extreme(op_type: str, like: Var, a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Var:
    x = as_var(like, a)
    numbers = replace_nan(x, np.inf if op_type == "ArgMin" else -np.inf)
    found = _arg_extreme(op_type, like, numbers, axis, keepdims=keepdims)
    if x.dtype.kind != "f":
        return found
    return failing_unless((x == x).any(axis).all(), found, f"nan{op_type.lower()} needs a value that is not NaN")


for _op_type in ("ArgMax", "ArgMin"):
    implements(_op_type.lower())(partial(_arg_extreme, _op_type))
    implements(f"nan{_op_type.lower()}")(partial(_nan_arg_extreme, _op_type))


@implements("nonzero")
def nonzero(like: Var, a: Var) -> tuple[Var, ...]:
    if a.shape == ():
        raise ShapeError("a scalar has no axis to give indices for.")
    found = true_indices(a.astype(bool))
    return tuple(found[axis] for axis in range(len(sizes(a))))


@on_arrays("argwhere")
def argwhere(a: Var) -> Var:
    return op.NonZero(a.astype(bool)).T if sizes(a) else argwhere(a[None])[:, :0]


@on_arrays("flatnonzero")
def flatnonzero(a: Var) -> Var:
    return a.ravel().nonzero()[0]


@implements("where")
def where(like: Var, condition: Operand, x: Operand | None = None, y: Operand | None = None) -> Var | tuple[Var, ...]:
    if (x is None) != (y is None):
        raise SignatureError("numpy.where takes both of x and y, or neither.")
    check_truth(condition, "numpy.where")
    flags = as_var(like, condition, bool)
    return flags.nonzero() if x is None or y is None else select(flags, x, y)


@on_arrays("searchsorted")
def searchsorted(a: Var, v: Var, side: str = "left", sorter: Var | None = None) -> Var:
    one_of("the side of numpy.searchsorted", side, "left", "right")
    if len(sizes(a)) != 1:
        raise ShapeError(f"what is searched must have one axis, not {a.ndim}.")
    if sorter is not None:
        a = lookup(a, require_equal(sorter, [sorter.size], [a.size], "searchsorted needs a sorter of the same length"))
    table, values = ranks(a, v) if dtype_of(a).kind == "O" else promoted(a, [a, v])
    return count_below(table, values, or_equal=side == "right")


@on_arrays("extract")
def extract(condition: Var, arr: Var) -> Var:
    return compress(condition.ravel(), arr)


@on_arrays("count_nonzero")
def count_nonzero(a: Var, axis: Axes = None, *, keepdims: bool = False) -> Var:
    return (a != "" if dtype_of(a).kind == "O" else a.astype(bool)).sum(axis, keepdims=keepdims)
