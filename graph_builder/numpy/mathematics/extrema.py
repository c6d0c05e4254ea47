"""Maxima and minima: of two arrays elementwise, and of one along axes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import at_least
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var
from graph_builder.errors import SignatureError
from graph_builder.numpy.common.promotion import (
    as_var,
    fits_int32,
    is_integral,
    numeric_or_logical,
    select,
    widened,
)
from graph_builder.numpy.common.reductions import (
    any_flag,
    check_not_empty,
    masked,
    nan_flags,
    reduce_axes,
    reduce_exactly,
    reduced_size,
    replace_nan,
    require_elements,
)
from graph_builder.numpy.common.static_types import Axes, Operand, op, xp
from graph_builder.numpy.ufuncs.type_resolution import register_ufuncs


def _pairwise_extreme(op_type: str, for_bools: str, comparison: str) -> Callable[[Var, Var], Var]:
    """onnxruntime 1.23 misorders int64 values that differ in bit 31. Scalars, Less and Greater are right."""

    def kernel(a: Var, b: Var) -> Var:
        if a.dtype == np.int64 and not (a.ndim == b.ndim == 0 or (fits_int32(a) and fits_int32(b))):
            wins: Var = getattr(op, comparison)(a, b)
            return b + (a - b) * wins.astype(np.int64)  # faster than Where, and as exact
        return numeric_or_logical(op_type, for_bools)(a, b)

    return kernel


def _skipping_nan(kernel: Callable[[Var, Var], Any]) -> Callable[[Var, Var], Var]:
    return lambda a, b: kernel(a, b) if is_integral(a) else select(a != a, b, select(b != b, a, kernel(a, b)))


def _extreme(
    op_type: str,
    like: Var,
    a: Operand,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Var:
    x = as_var(like, a)
    if initial is None and where is not True:
        raise SignatureError("with where=, the largest or smallest element needs initial= too.")
    if initial is None:
        check_not_empty(x, axis)
    x = masked(x, where, initial)
    keys = widened(op_type, x.astype(np.uint8) if x.dtype == bool else x)  # onnxruntime fails on empty booleans
    # In onnxruntime 1.23, ReduceMax and ReduceMin of empty integers give 0, and misorder those past int32.
    may_be_empty = initial is not None and not (x.shape is not None and at_least(reduced_size(x, axis), 1))
    if keys.dtype.kind in "iu" and (may_be_empty or not (np.can_cast(keys.dtype, np.int32) or fits_int32(keys))):
        found = reduce_exactly(op_type, keys if keys.dtype == np.uint64 else keys.astype(np.int64), axis, keepdims)
    else:
        found = reduce_axes(op_type, keys, axis, keepdims)
    if found is not x and (flags := nan_flags(x)) is not None:
        nan = as_var(x, np.nan, x.dtype)  # as the cheapest value to pass through the assertion
        nan = require_elements(nan, x, axis) if initial is None else nan
        found = op.Where(any_flag(flags, axis, keepdims), nan, found)
    elif initial is None:
        found = require_elements(found, x, axis)
    if initial is not None:  # before casting back: an empty axis gives the wider type's limit
        extreme = xp.maximum if op_type == "ReduceMax" else xp.minimum
        found = extreme(found, as_var(x, initial, x.dtype).astype(found.dtype))
    return found.astype(x.dtype)


def _nan_extreme(
    op_type: str,
    like: Var,
    a: Operand,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Var:
    x = as_var(like, a)
    numbers = replace_nan(x, np.inf if op_type == "ReduceMin" else -np.inf)
    found = _extreme(op_type, like, numbers, axis, keepdims=keepdims, initial=initial, where=where)
    if x.dtype.kind != "f" or initial is not None:
        return found
    return select((x == x).any(axis, keepdims=keepdims), found, np.nan)


_maximum = _pairwise_extreme("Max", "Or", "Greater")
_minimum = _pairwise_extreme("Min", "And", "Less")
register_ufuncs(
    {"maximum": _maximum, "minimum": _minimum, "fmax": _skipping_nan(_maximum), "fmin": _skipping_nan(_minimum)}
)
for _name, _op_type in (("max", "ReduceMax"), ("min", "ReduceMin")):
    implements(_name, f"a{_name}")(partial(_extreme, _op_type))
    implements(f"nan{_name}")(partial(_nan_extreme, _op_type))
