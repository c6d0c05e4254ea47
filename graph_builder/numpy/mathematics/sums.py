"""Sums and products, whole and cumulative, and their forms that skip NaN."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from graph_builder.dsl.control import while_loop
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, apply, sizes
from graph_builder.errors import SignatureError
from graph_builder.numpy.common.arguments import along, axis_of, flat_or_along, shape_with
from graph_builder.numpy.common.promotion import accumulator, as_var, select, widened
from graph_builder.numpy.common.reductions import masked, reduce_axes, reduce_exactly, replace_nan
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import AnyDType, Axes, Operand, op, xp

Combine = Callable[[Var, Var], Var]
_LONGEST_UNROLLED = 256
_BLOCK = 8


def _sum_or_product(
    op_type: str,
    like: Var,
    a: Operand,
    axis: Axes = None,
    dtype: AnyDType = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Var:
    given = as_var(like, a)
    x, is_sum = accumulator(given, dtype), op_type == "ReduceSum"
    terms = masked(x, where, 0 if is_sum else 1)
    # float64 holds the sum of 2³⁷ integers of 16 bits.
    is_small = is_sum and given.dtype.kind in "biu" and given.dtype.itemsize <= 2 and x.dtype.itemsize == 8
    total = (reduce_axes if is_small else reduce_exactly)(op_type, terms, axis, keepdims)
    if initial is None:
        return total
    return total + as_var(x, initial, x.dtype) if is_sum else total * as_var(x, initial, x.dtype)


def prefix_scan(combine: Combine, x: Var, axis: int) -> Var:
    """The running results of an associative operation. A long axis is cut into blocks, whose totals are scanned."""
    shape, axis = sizes(x), axis_of(x, axis)
    before, length, after = shape[:axis], shape[axis], shape[axis + 1 :]
    if isinstance(length, int) and length <= _LONGEST_UNROLLED:
        return _hillis_steele(combine, x, axis)
    count = length // _BLOCK + 1
    filling = xp.ones_like(x, shape=(*before, count * _BLOCK - length, *after))
    blocks = op.Concat(x, filling, axis=axis).reshape(*before, count, _BLOCK, *after)
    rows = xp.moveaxis(blocks, axis + 1, 0)
    within = list(accumulate((rows[index] for index in range(_BLOCK)), combine))
    totals, partial_results = _hillis_steele(combine, within[-1], axis), xp.stack(within)
    later = combine(totals[along(axis, slice(-1))], partial_results[along(axis + 1, slice(1, None))])
    results = op.Concat(partial_results[along(axis + 1, slice(1))], later, axis=axis + 1)
    line = xp.moveaxis(results, 0, axis + 1).reshape(*before, count * _BLOCK, *after)
    return line[along(axis, slice(length))].with_shape(shape)


def _hillis_steele(combine: Combine, x: Var, axis: int) -> Var:
    """A scan in log2(n) steps: each element is combined with the one 1, 2, 4... before it."""

    def step(total: Var, offset: Any) -> tuple[Var, Any]:
        later = combine(total[along(axis, slice(-offset))], total[along(axis, slice(offset, None))])
        return op.Concat(total[along(axis, slice(offset))], later, axis=axis).with_shape(x.shape), offset * 2

    length = sizes(x)[axis]
    state: tuple[Var, Any] = x, 1
    if not isinstance(length, int) or length > _LONGEST_UNROLLED:
        total: Var = while_loop(lambda state: state[1] < length, lambda state: step(*state), (x, as_var(x, 1)))[0]
        return total
    while state[1] < length:
        state = step(*state)
    return state[0]


@on_arrays("cumsum")
def cumsum(a: Var, axis: int | None = None, dtype: AnyDType = None) -> Var:
    x, axis = flat_or_along(accumulator(a, dtype), None if a.ndim == 0 else axis)
    wide = x.astype(np.float32) if x.dtype == np.float16 else widened("CumSum", x)
    return op.CumSum(wide, axis).astype(x.dtype)


@on_arrays("cumprod")
def cumprod(a: Var, axis: int | None = None, dtype: AnyDType = None) -> Var:
    x, axis = flat_or_along(accumulator(a, dtype), None if a.ndim == 0 else axis)
    if x.dtype.kind != "f":
        return prefix_scan(xp.multiply, x, axis)
    # After a 0 the product stays 0, even if the later elements' own product overflows, and 0 * inf would give NaN.
    wide = x.astype(np.float64)
    products = prefix_scan(xp.multiply, wide, axis)
    is_false_nan = xp.isnan(products) & (cumsum(wide * 0, axis) == 0)
    return select(is_false_nan, 0, products).astype(x.dtype)


def _cumulative(
    running: Callable[..., Var],
    neutral: int,
    like: Var,
    x: Operand,
    *,
    axis: int | None = None,
    dtype: AnyDType = None,
    include_initial: bool = False,
) -> Var:
    x = xp.atleast_1d(as_var(like, x))
    if axis is None and x.ndim > 1:
        raise SignatureError("with more than one axis, axis= must say which.")
    axis = axis_of(x, axis or 0)
    found = running(x, axis, dtype)
    if not include_initial:
        return found
    start = xp.full_like(found, neutral, shape=shape_with(x, axis, 1))
    return op.Concat(start, found, axis=axis)


def _skipping_nan(name: str, neutral: int, like: Var, a: Operand, *args: object, **kwargs: object) -> Any:
    return apply(like, name, (replace_nan(as_var(like, a), neutral), *args), kwargs)


implements("sum")(partial(_sum_or_product, "ReduceSum"))
implements("prod")(partial(_sum_or_product, "ReduceProd"))


implements("cumulative_sum")(partial(_cumulative, cumsum, 0))
implements("cumulative_prod")(partial(_cumulative, cumprod, 1))

for _name, _neutral in (("sum", 0), ("cumsum", 0), ("prod", 1), ("cumprod", 1)):
    implements(f"nan{_name}")(partial(_skipping_nan, _name, _neutral))
