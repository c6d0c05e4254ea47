"""The minimum, the maximum and other ranks of each window. As in SciPy, it is unspecified how NaN ranks."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from graph_builder.dims import Size
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var
from graph_builder.numpy.common.arguments import shape_with
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import Operand, op, xp
from graph_builder.ops.composite.sort import LARGEST_NETWORK, sorting_network
from graph_builder.scipy.chunks import map_range
from graph_builder.scipy.ndimage.operands import Output, fixed, image, truncated, unless_empty
from graph_builder.scipy.ndimage.windows import accumulate, extended, is_constant, margins, on_axis, shifted
from graph_builder.scipy.operands import known_or_traced
from graph_builder.types import Array

_Pairwise = Callable[[Var, Var], Var]


def _runs(footprint: Array, axis: int) -> dict[int, Array]:
    """For each length, where the footprint's runs of that length along an axis begin."""
    edges = np.diff(np.moveaxis(footprint, axis, -1).astype(np.int8), prepend=0, append=0)
    starts, stops = np.argwhere(edges > 0), np.argwhere(edges < 0)
    lengths, offsets = (stops - starts)[:, -1], np.insert(starts[:, :-1], axis, starts[:, -1], axis=1)
    return {int(length): offsets[lengths == length] for length in np.unique(lengths)}


def extreme_of_windows(pick: _Pairwise, padded: Var, footprint: Array, shape: Sequence[Size]) -> Var:
    """Reduces each window with an idempotent function. A run of elements takes as many steps as its length has bits."""
    if not footprint.ndim:
        return padded
    axis = int(np.argmax(footprint.shape))

    @cache
    def of_run(length: int) -> Var:
        if length == 1:
            return padded
        half = 1 << (length - 1).bit_length() - 1
        shorter, rest = of_run(half), shape_with(padded, axis, padded.shape[axis] - length + 1)
        return pick(*(shifted(shorter, on_axis(padded.ndim, axis, start, 0), rest) for start in (0, length - half)))

    def add_runs(found: Var | None, runs: Var, offsets: Array) -> Var:
        if found is None:
            found, offsets = shifted(runs, offsets[0], shape), offsets[1:]
        return accumulate(lambda found, offset: pick(found, shifted(runs, offset, shape)), found, offsets)

    found = None
    for length, offsets in _runs(footprint, axis).items():
        found = add_runs(found, of_run(length), offsets)
    assert found is not None
    return found


def _comparable(x: Var) -> Var:
    """SciPy compares in float64, which changes only integers of 64 bits."""
    return x.astype(np.float64) if x.dtype.itemsize == 8 else x


def _extended_in_own_type(x: Var, window: Array, origins: Sequence[int], mode: int, cval: Operand) -> Var:
    """Filters with a footprint convert `cval` to the image's dtype, and take booleans for bytes."""
    x = x.astype(np.uint8) if x.dtype == bool else x
    fill = truncated(as_var(x, cval, np.float64), x.dtype) if is_constant(mode) else 0
    return extended(x, margins(window.shape, origins), mode, fill)


def _extreme_with_structure(
    minimum: int, padded: Var, footprint: Array, structure: Operand, shape: Sequence[Size]
) -> Var:
    """SciPy adds the first height in float64, and the others in the image's dtype, where they may wrap around."""
    offsets, pick = np.argwhere(footprint), xp.minimum if minimum else xp.maximum
    heights = as_var(padded, structure, np.float64)[footprint] * (-1 if minimum else 1)
    first = shifted(padded, offsets[0], shape).astype(np.float64) + heights[0]
    if len(offsets) == 1:
        return first
    heights = truncated(heights, padded.dtype)
    others = accumulate(
        lambda found, offset, height: pick(found, shifted(padded, offset, shape) + height),
        shifted(padded, offsets[1], shape) + heights[1],
        offsets[2:],
        heights[2:],
    )
    return pick(first, others.astype(np.float64))


@replaces("scipy.ndimage._nd_image:min_or_max_filter1d", writes="output")
def min_or_max_filter1d(
    like: Var, input: Operand, size: int, axis: int, output: Output, mode: int, cval: Operand, origin: int, minimum: int
) -> Var:
    x = _comparable(image(like, input))
    footprint = np.ones(on_axis(x.ndim, axis, int(fixed(size, "the size of the filter")), 1), bool)
    with np.errstate(all="ignore"):
        fits = not isinstance(fill := known_or_traced(like, cval), Var) and fill.astype(x.dtype) == fill.astype(
            np.float64
        )
    x = x.astype(np.float64) if is_constant(mode) and not fits else x

    def compute() -> Var:
        padded = extended(x, margins(footprint.shape, on_axis(x.ndim, axis, origin, 0)), mode, cval)
        found = extreme_of_windows(xp.minimum if minimum else xp.maximum, padded, footprint, x.shape)
        return truncated(found, output.dtype)

    return unless_empty(like, output, compute)


@replaces("scipy.ndimage._nd_image:min_or_max_filter", writes="output")
def min_or_max_filter(
    like: Var,
    input: Operand,
    footprint: Operand,
    structure: Operand | None,
    output: Output,
    mode: int,
    cval: Operand,
    origins: Sequence[int],
    minimum: int,
) -> Var:
    x, window = image(like, input), fixed(footprint, "the footprint")

    def compute() -> Var:
        padded = _extended_in_own_type(x, window, origins, mode, cval)
        if structure is None:
            found = extreme_of_windows(xp.minimum if minimum else xp.maximum, _comparable(padded), window, x.shape)
        else:
            found = _extreme_with_structure(minimum, padded, window, structure, x.shape)
        return truncated(found, output.dtype)

    return unless_empty(like, output, compute)


def _select_by_network(padded: Var, offsets: Array, rank: int, shape: Sequence[Size]) -> Var:
    return sorting_network(lambda index: shifted(padded, offsets[index], shape), len(offsets))(rank)


def _select_by_top_k(padded: Var, offsets: Array, rank: int, shape: Sequence[Size]) -> Var:
    """On the flattened image. The windows that begin in the margins of the later axes are computed too, and dropped."""
    strides = [math.prod(padded.shape[axis + 1 :]) for axis in range(padded.ndim)]
    keys = xp.pad(padded.ravel().astype(padded.dtype if padded.dtype.kind == "f" else np.float64), (0, strides[0]))
    steps = (offsets * as_var(padded, strides, np.int64)).sum(1)
    is_high = 2 * rank > len(offsets)

    def select(corners: Var) -> Var:
        places = corners[:, None] + steps
        windows = op.GatherElements(keys, places.ravel()).reshape(places.shape)
        ends = op.TopK(windows, [len(offsets) - rank if is_high else rank + 1], largest=int(is_high), sorted=0)[0]
        return (op.ReduceMin if is_high else op.ReduceMax)(ends, axes=[1], keepdims=0)

    found = map_range(select, padded, shape[0] * strides[0], len(offsets))
    return shifted(found.reshape(shape[0], *padded.shape[1:]), [0] * padded.ndim, shape)


@replaces("scipy.ndimage._nd_image:rank_filter", writes="output")
def rank_filter(
    like: Var,
    input: Operand,
    rank: int,
    footprint: Operand,
    output: Output,
    mode: int,
    cval: Operand,
    origins: Sequence[int],
) -> Var:
    x, window = image(like, input), fixed(footprint, "the footprint")
    offsets, rank = np.argwhere(window), int(fixed(rank, "the rank"))
    select = _select_by_network if len(offsets) <= LARGEST_NETWORK else _select_by_top_k

    def compute() -> Var:
        padded = _comparable(_extended_in_own_type(x, window, origins, mode, cval))
        return truncated(select(padded, offsets, rank, x.shape), output.dtype)

    return unless_empty(like, output, compute)


@replaces("scipy.ndimage._rank_filter_1d:rank_filter", writes="output")
def rank_filter1d(
    like: Var, input: Operand, rank: int, size: int, output: Output, mode: int, cval: Operand, origin: int
) -> Var:
    return rank_filter(like, input, rank, np.ones(size, bool), output, mode, cval, [origin])
