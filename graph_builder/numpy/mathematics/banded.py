"""Direct convolution, with upsampling and downsampling, as products with the blocks of a banded matrix.

Conv has neither float64 nor integers, and a sum over the taps is ten times slower than this.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from graph_builder.dims import Size, at_least, maximum
from graph_builder.dsl.control import cond, fori_loop
from graph_builder.dsl.var import Var, apply
from graph_builder.numpy.common.arguments import along, shape_with
from graph_builder.numpy.common.lookup_tables import lookup
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import Count, xp
from graph_builder.numpy.complex.complex_var import AnyVar
from graph_builder.numpy.complex.ufunc_kernels import bilinear

_MOST_UNROLLED = 4
_SHORTEST_BLOCK, _LONGEST_BLOCK = 16, 128


def if_finite(products: Sequence[AnyVar], found: Any, otherwise: Callable[[], Any]) -> Any:
    """`found`, if some matrix products are finite. The zeros of their matrices spread an infinity or a NaN, as NaN."""
    return cond(xp.isfinite(reduce(operator.add, (each.sum() for each in products))), lambda: found, otherwise)


def convolved(
    x: AnyVar,
    h: AnyVar,
    starts: Sequence[Size],
    counts: Sequence[Size],
    up: int = 1,
    down: int = 1,
    spreads_nan: bool = False,
) -> AnyVar:
    """A part of the full convolution of the last axes of `x` with `h`. Both have one precision.

    Output i of the last axis is the sum of `x[j] * h[start + i * down - j * up]`. With `spreads_nan`, an element that
    is not finite may spoil outputs that it has no part in.
    """

    def of_parts(x: Var, h: Var) -> Var:
        y = _by_blocks(x, h, starts, counts, up, down)
        if spreads_nan or y.dtype.kind != "f":
            return y
        exact: Var = if_finite([y], y, lambda: _by_taps(x, h, starts, counts, up, down))
        return exact

    return bilinear(of_parts, x, h)


def window(x: Var, axis: int, start: Size, count: Size) -> Var:
    """`count` elements of an axis from `start` on, with zeros where that is outside."""
    before, after = maximum(-start, 0), maximum(start + count - x.shape[axis], 0)
    if not at_least(0, before + after):
        x = xp.pad(x, [(before, after) if each == axis else (0, 0) for each in range(x.ndim)])
    return _part(x, axis, start + before, count)


def _part(x: Var, axis: int, start: Count, count: Size) -> Var:
    return x[along(axis, slice(start, start + count))].with_shape(shape_with(x, axis, count))


def _total(like: Var, limits: Sequence[Size], term: Callable[..., Var]) -> Var:
    """The sum of `term` over all indices below `limits`."""

    def at(flat: Any) -> Var:
        indices = []
        for limit in reversed(limits[1:]):
            flat, index = flat // limit, flat % limit
            indices.append(index)
        return term(flat, *reversed(indices))

    count = math.prod(limits)
    if isinstance(count, int) and count <= _MOST_UNROLLED:
        return reduce(operator.add, map(at, range(count)))
    total: Var = fori_loop(1, count, lambda flat, total: total + at(flat), at(0))
    return total


def _with_margins(x: Var, h: Var, starts: Sequence[Size], counts: Sequence[Size]) -> Var:
    """`x`, cut and padded to what the outputs read along each axis of `h` but the last."""
    for axis, (taps, start, count) in enumerate(zip(h.shape[:-1], starts, counts, strict=False), x.ndim - h.ndim):
        x = window(x, axis, start - taps + 1, count + taps - 1)
    return x


def _shifted(x: Var, first_axis: int, h: Var, taps: Sequence[Count], counts: Sequence[Size]) -> Var:
    """What one row of `h` is multiplied with."""
    for axis, (size, tap, count) in enumerate(zip(h.shape, taps, counts, strict=False), first_axis):
        x = _part(x, axis, size - 1 - tap, count)
    return x


def _by_blocks(x: Var, h: Var, starts: Sequence[Size], counts: Sequence[Size], up: int, down: int) -> Var:
    taps, start, count, first_axis = h.shape[-1], starts[-1], counts[-1], x.ndim - h.ndim
    wanted = min(max(taps // up, _SHORTEST_BLOCK), _LONGEST_BLOCK) if isinstance(taps, int) else _LONGEST_BLOCK
    periods, common = -(-wanted // max(up, down)), math.gcd(up, down)
    inputs, outputs = periods * down // common, periods * up // common  # of a block
    blocks = count // outputs + 1
    # The first block of outputs reads from input `first` on, through `spans` blocks of inputs.
    first = (start - taps + up) // up
    lead = start - first * up
    spans = (lead + (outputs - 1) * down) // up // inputs + 1
    x = window(_with_margins(x, h, starts, counts), x.ndim - 1, first, (blocks + spans - 1) * inputs)
    x = x.reshape(*x.shape[:-1], blocks + spans - 1, inputs)
    # The taps get a zero at each end, which all that lies beyond them reads.
    places = as_var(x, np.arange(outputs) * down + 1) + lead - as_var(x, np.arange(inputs)[:, None] * up)
    padded = xp.pad(h, [*[(0, 0)] * (h.ndim - 1), (1, 1)])

    def term(*indices: Count) -> Var:
        *row, span = indices
        matrix = lookup(padded[tuple(row)], (places - span * inputs * up).clip(0, taps + 1))
        return _part(_shifted(x, first_axis, h, row, counts), x.ndim - 2, span, blocks) @ matrix

    y = _total(x, [*h.shape[:-1], spans], term)
    return _part(y.reshape(*y.shape[:-2], blocks * outputs), y.ndim - 2, 0, count)


def _by_taps(x: Var, h: Var, starts: Sequence[Size], counts: Sequence[Size], up: int, down: int) -> Var:
    """Multiplies only the pairs that the convolution has."""
    taps, first_axis = h.shape[-1], x.ndim - h.ndim
    places = apply(x, "arange", (counts[-1],)) * down + starts[-1]
    n, x = x.shape[-1], _with_margins(x, h, starts, counts)
    x = xp.pad(x, [*[(0, 0)] * (x.ndim - 1), (0, 1)])

    def term(*indices: Count) -> Var:
        *row, age = indices
        source, tap = places // up - age, places % up + age * up
        is_pair = (source >= 0) & (source < n) & (tap < taps)
        samples = _shifted(x, first_axis, h, row, counts).take(select(is_pair, source, n), -1)
        return samples * select(is_pair, lookup(h[tuple(row)], xp.minimum(tap, taps - 1)), 0)

    shape = (*x.shape[:first_axis], *counts)
    limits = [*h.shape[:-1], (taps + up - 1) // up]
    return _total(x, limits, term).with_shape(shape)
