"""Correlation and the running mean, on which `scipy.ndimage`'s linear filters stand.

An integer result is truncated, so its last bit in float64 decides between 254 and 255. Such sums are therefore taken in
the order that SciPy takes them in.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from graph_builder import dims
from graph_builder.dims import Dim, Size
from graph_builder.dsl.control import cond
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var
from graph_builder.numpy.common.arguments import along, size_list
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import Operand, op, xp
from graph_builder.scipy.ndimage.banded import correlate_banded, surplus
from graph_builder.scipy.ndimage.operands import Output, image, truncated, unless_empty
from graph_builder.scipy.ndimage.windows import accumulate, extended, indices, margins, on_axis, on_own_axis, shifted
from graph_builder.scipy.operands import known_or_traced
from graph_builder.types import Array

_EPSILON = float(np.finfo(np.float64).eps)
_FEW_TAPS, _FEW_WEIGHTS = 5, 9  # up to which shifted views are faster than a banded matrix: along one axis, and several


def _line_sum(padded: Var, weights: Array | Var, axis: int, shape: Sequence[Size], parity: int, is_loop: bool) -> Var:
    """Tap by tap. With a parity of 1 or -1 the weights are even or odd, and opposite elements are combined first."""
    taps = weights.shape[0]
    first = taps // 2 if parity else taps - 1

    def view(place: Size | Var) -> Var:
        if isinstance(place, Var):
            return op.Slice(padded, [place], [place + shape[axis]], [axis]).with_shape(shape)
        return shifted(padded, on_axis(len(shape), axis, place, 0), shape)

    def step(total: Var, place: int | Var, weight: float | Var) -> Var:
        if not parity:
            return total + view(place) * weight
        return total + (xp.add if parity > 0 else xp.subtract)(view(place), view(taps - 1 - place)) * weight

    return accumulate(step, view(first) * weights[first], indices(padded, first), weights[:first], is_loop=is_loop)


def _line_sum_by_parity(padded: Var, weights: Array | Var, axis: int, shape: Sequence[Size]) -> Var:
    def has(parity: int) -> object:
        half = weights.shape[0] // 2
        is_close = ~(abs(weights[:half] - parity * weights[::-1][:half]) > _EPSILON).any()
        return is_close & (weights.shape[0] % 2 == 1)

    even, odd, neither = (partial(_line_sum, padded, weights, axis, shape, parity, False) for parity in (1, -1, 0))
    result: Var = cond(has(1), even, lambda: cond(has(-1), odd, neither))
    return result


def _weights_in_use(weights: Array | Var) -> tuple[Array | Var, Array | Var]:
    """Their places and their values."""
    if isinstance(weights, Var):
        return np.stack(np.unravel_index(indices(weights, weights.size), weights.shape), 1), weights.ravel()
    return np.argwhere(weights), weights[weights != 0]


def _window_sum(padded: Var, weights: Array | Var, shape: Sequence[Size], is_loop: bool) -> Var:
    """Weight by weight. Those that are next to 0 are skipped, with any NaN under them."""
    offsets, values = _weights_in_use(weights)

    def term(offset: Array | Var, weight: float | Var) -> Var:
        view = shifted(padded, offset, shape)
        if isinstance(weights, Var):  # a weight keeps its gradient where it is 0
            view = select((xp.abs(weight) > _EPSILON) | xp.isfinite(view), view, 0)
        return view * weight

    if dims.same(values.size, 0):
        return xp.broadcast_to(as_var(padded, 0.0), shape)
    return accumulate(
        lambda total, *row: total + term(*row), term(offsets[0], values[0]), offsets[1:], values[1:], is_loop=is_loop
    )


def _banded_sum(padded: Var, weights: Array | Var, axis: int, shape: Sequence[Size]) -> Var:
    """One matrix multiplication for each line of the weights along an axis."""
    offsets = np.array([*np.ndindex(*weights.shape[:axis], 1, *weights.shape[axis + 1 :])])
    lines = xp.moveaxis(weights, axis, -1).reshape(len(offsets), weights.shape[axis])
    band = (*shape[:axis], padded.shape[axis], *shape[axis + 1 :])

    def term(offset: Array | Var, line: Array | Var) -> Var:
        return correlate_banded(shifted(padded, offset, band), line, axis, shape[axis])

    first = term(offsets[0], lines[0])
    return accumulate(lambda total, *row: total + term(*row), first, offsets[1:], lines[1:], is_loop=True)


def _correlate(
    x: Var,
    weights: Array | Var,
    origins: Sequence[object],
    mode: int,
    cval: Operand,
    by_views: Callable[[Var], Var],
    axis: int | None,
) -> Var:
    """Given an axis, a banded matrix along it stands in for the sum of shifted views, while all values are finite."""
    widths = margins(weights.shape, origins)
    if axis is None:
        return by_views(extended(x.astype(np.float64), widths, mode, cval))
    widths[axis] = widths[axis][0], widths[axis][1] + surplus(x.shape[axis], weights.shape[axis])
    padded = extended(x.astype(np.float64), widths, mode, cval)
    is_finite = xp.isfinite(padded.sum() + weights.sum())
    result: Var = cond(is_finite, lambda: _banded_sum(padded, weights, axis, x.shape), lambda: by_views(padded))
    return result


@replaces("scipy.ndimage._nd_image:correlate1d", writes="output")
def correlate1d(
    like: Var, input: Operand, weights: Operand, axis: int, output: Output, mode: int, cval: Operand, origin: int
) -> Var:
    x, line = image(like, input), known_or_traced(like, weights)
    is_float = output.dtype.kind == "f"
    is_banded = is_float and not dims.at_least(_FEW_TAPS, line.shape[0])

    def by_views(padded: Var) -> Var:
        if is_banded or (is_float and isinstance(line, Var)):
            return _line_sum(padded, line, axis, x.shape, parity=0, is_loop=is_banded)
        return _line_sum_by_parity(padded, line, axis, x.shape)

    def compute() -> Var:
        window, origins = on_own_axis(line, axis, x.ndim), on_axis(x.ndim, axis, origin, 0)
        return truncated(
            _correlate(x, window, origins, mode, cval, by_views, axis if is_banded else None), output.dtype
        )

    return unless_empty(like, output, compute)


@replaces("scipy.ndimage._nd_image:correlate", writes="output")
def correlate(
    like: Var, input: Operand, weights: Operand, output: Output, mode: int, cval: Operand, origins: Sequence[int]
) -> Var:
    x, window = image(like, input), known_or_traced(like, weights)
    if not isinstance(window, Var):
        window = np.where(abs(window) > _EPSILON, window, 0)
    count = window.size if isinstance(window, Var) else int(np.count_nonzero(window))
    is_banded = output.dtype.kind == "f" and not isinstance(count, Dim) and count > _FEW_WEIGHTS

    def compute() -> Var:
        by_views = partial(_window_sum, weights=window, shape=x.shape, is_loop=is_banded)
        axis = int(np.argmax(window.shape)) if is_banded else None
        return truncated(_correlate(x, window, origins, mode, cval, by_views, axis), output.dtype)

    return unless_empty(like, output, compute)


@replaces("scipy.ndimage._nd_image:uniform_filter1d", writes="output")
def uniform_filter1d(
    like: Var, input: Operand, size: Size, axis: int, output: Output, mode: int, cval: Operand, origin: int
) -> Var:
    """A running sum, to which each step adds the element that enters the window less the one that leaves it."""
    x, (size,) = image(like, input), size_list(like, size)

    def compute() -> Var:
        widths = margins(on_axis(x.ndim, axis, size, 1), on_axis(x.ndim, axis, origin, 0))
        padded = extended(x.astype(np.float64), widths, mode, cval)
        first = op.CumSum(padded[along(axis, slice(size))], axis)[along(axis, slice(-1, None))]
        changes = padded[along(axis, slice(size, None))] - padded[along(axis, slice(-size))]
        return truncated(op.CumSum(op.Concat(first, changes, axis=axis), axis) / size, output.dtype)

    return unless_empty(like, output, compute)
