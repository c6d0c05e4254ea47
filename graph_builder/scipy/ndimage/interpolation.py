"""Resampling with splines: on a grid for `zoom` and `shift`, and at any points for the other transforms."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from graph_builder import dims
from graph_builder.dims import Size
from graph_builder.dsl.control import scan
from graph_builder.dsl.nested import vars_in
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import Operand, op
from graph_builder.numpy.complex.complex_var import as_operand
from graph_builder.numpy.creation.ranges import arange
from graph_builder.scipy.chunks import map_chunks
from graph_builder.scipy.ndimage.operands import Output, fixed, image, rounded, unless_empty
from graph_builder.scipy.ndimage.splines import spline_weights
from graph_builder.scipy.ndimage.windows import Mode, extended, on_axis, on_own_axis


class _Taps(NamedTuple):
    """Along one axis, the samples that each point is interpolated from."""

    indices: Var  # [order + 1, points]
    weights: Var | None  # of that shape too, or None for the order 0
    is_inside: Var | None  # [points], in the mode where the others are `cval`


def _folded(at: Var, size: Size, mode: Mode) -> Var:
    """Shifts and reflects coordinates to within a sample of the axis, with the rounding errors that SciPy makes."""
    if mode not in (Mode.MIRROR, Mode.REFLECT, Mode.WRAP, Mode.GRID_WRAP):
        return at
    periods = {Mode.MIRROR: 2 * size - 2, Mode.REFLECT: 2 * size, Mode.WRAP: size - 1, Mode.GRID_WRAP: size}
    period, last = as_var(at, dims.maximum(periods[mode], 1), np.float64), as_var(at, size - 1, np.float64)

    def whole_periods(distance: Var) -> Var:
        return (distance / period).astype(np.int64).astype(np.float64)

    rest = at - period * whole_periods(at)  # it has the sign of the coordinate
    if mode == Mode.MIRROR:
        below, above = select(rest <= -last, rest + period, -rest), select(rest >= last + 1, period - rest, rest)
    elif mode == Mode.REFLECT:
        below = select(rest < -last - 1, rest + period, -rest - 1)
        above = select(rest >= last + 1, period - rest - 1, rest)
    else:
        below = at + period * (whole_periods(-at if mode == Mode.WRAP else -1 - at) + 1)
        above = select(at > last, rest, at)
    return select(at < 0, below, above) * op.Min(last, 1.0)


def _taps(at: Var, size: Size, order: int, mode: Mode) -> _Taps:
    """In the mode GRID_CONSTANT, the index `size` stands for `cval`."""
    is_inside = (at >= 0) & (at <= size - 1) if mode == Mode.CONSTANT else None
    at = _folded(at, size, mode) + (0 if order % 2 else 0.5)
    knot, margin = op.Floor(at), order + 1
    extension = Mode.MIRROR if mode in (Mode.CONSTANT, Mode.WRAP) else mode
    sources = extended(arange(at, size), [(margin, margin)], extension, size)
    first = op.Clip(knot, float(order // 2 - margin), as_var(at, size + order // 2, np.float64))
    places = select(first == first, first, 0).astype(np.int64) + (np.arange(margin) + margin - order // 2)[:, None]
    indices = op.GatherElements(sources, places.ravel()).reshape(places.shape)
    return _Taps(indices, spline_weights(at - knot, order) if order else None, is_inside)


def _samples(like: Var, input: Operand, mode: Mode, cval: Operand) -> Var:
    x = image(like, input).astype(np.float64)
    return extended(x, [(0, 1)] * x.ndim, mode, cval) if mode == Mode.GRID_CONSTANT else x


def _filled(values: Var, is_inside: Sequence[Var | None], cval: Operand) -> Var:
    masks = [each for each in is_inside if each is not None]
    return select(reduce(op.And, masks), values, as_var(values, cval, np.float64)) if masks else values


@replaces("scipy.ndimage._nd_image:zoom_shift", writes="output")
def zoom_shift(
    like: Var,
    input: Var,
    zoom: Operand | None,
    shift: Operand | None,
    output: Output,
    order: int,
    mode: int,
    cval: Operand,
    npad: int,
    grid_mode: bool,
) -> Var:
    order, rank = int(fixed(order, "the order of the spline")), input.ndim
    # A linear interpolation of integers is often a tie, so its terms are added in SciPy's order, and not axis by axis.
    is_separable = order != 1 or output.dtype.kind == "f"

    def coordinates(axis: int) -> Var:
        at = arange(like, output.shape[axis]).astype(np.float64)
        at = at if shift is None else at + as_var(like, shift, np.float64)[axis]
        if zoom is not None:
            factor = as_var(like, zoom, np.float64)[axis]
            at = (at + 0.5) * factor - 0.5 if grid_mode else at * factor
        return at + npad

    def compute() -> Var:
        terms, masks = [_samples(like, input, Mode(mode), cval)], []
        for axis in range(rank):
            indices, weights, is_inside = _taps(coordinates(axis), input.shape[axis], order, Mode(mode))
            terms = [
                op.Gather(term, indices[tap], axis=axis)
                * (1 if weights is None else on_own_axis(weights[tap], axis, rank))
                for term in terms
                for tap in range(order + 1)
            ]
            terms = [reduce(op.Add, terms)] if is_separable else terms
            masks.append(None if is_inside is None else on_own_axis(is_inside, axis, rank))
        return rounded(_filled(reduce(op.Add, terms), masks, cval), output.dtype)

    return unless_empty(like, output, compute)


def _affine_coordinates(matrix: Var, offset: Var, shape: Sequence[Size]) -> list[Var]:
    grid = [on_own_axis(arange(matrix, size).astype(np.float64), axis, len(shape)) for axis, size in enumerate(shape)]
    return [
        reduce(op.Add, [places * row[axis] for axis, places in enumerate(grid)], start)
        for row, start in zip(matrix, offset, strict=True)
    ]


@replaces("scipy.ndimage._nd_image:geometric_transform", writes="output")
def geometric_transform(
    like: Var,
    input: Var,
    mapping: Callable[..., object] | None,
    coordinates: Operand | None,
    matrix: Operand | None,
    offset: Operand | None,
    output: Output,
    order: int,
    mode: int,
    cval: Operand,
    npad: int,
    extra_arguments: Sequence[object] | None,
    extra_keywords: Mapping[str, object] | None,
) -> Var:
    if mapping is not None:
        raise UnsupportedError(
            "scipy.ndimage.geometric_transform calls its mapping from compiled code, which cannot be traced. "
            "Compute the coordinates as an array, and pass them to map_coordinates."
        )
    order, rank = int(fixed(order, "the order of the spline")), input.ndim

    def interpolate(samples: Var, flat: Var, points: Sequence[Var]) -> Var:
        taps = [_taps(at + npad, size, order, Mode(mode)) for at, size in zip(points, input.shape, strict=True)]
        spread = [(*on_axis(rank, axis, slice(None), None), ...) for axis in range(rank)]
        strides = [math.prod(samples.shape[axis + 1 :]) for axis in range(rank)]
        places = reduce(
            op.Add, [(each.indices * stride)[key] for each, stride, key in zip(taps, strides, spread, strict=True)]
        )
        values = op.GatherElements(flat, places.ravel()).reshape(places.shape)
        for each, key in zip(taps, spread, strict=True):
            if each.weights is not None:
                values = values * each.weights[key]
                values = values.sum(key.index(slice(None)), keepdims=True) if order > 1 else values
        total = values.reshape(math.prod(values.shape[:-1]), values.shape[-1]).sum(0)
        return _filled(total, [each.is_inside for each in taps], cval)

    def compute() -> Var:
        samples = _samples(like, input, Mode(mode), cval)
        if coordinates is None:
            points = _affine_coordinates(as_var(like, matrix, np.float64), as_var(like, offset), output.shape)
        else:
            points = list(image(like, coordinates).astype(np.float64))
        flat = samples.ravel()
        values = map_chunks(
            lambda *chunk: interpolate(samples, flat, chunk),
            *(each.ravel() for each in points),
            elements_per_row=(order + 1) ** rank,
        )
        return rounded(values.reshape(output.shape), output.dtype)

    return unless_empty(like, output, compute)


def _each_plane(function: Callable[[Var], Var], planes: Operand, *others: object) -> Var:
    stack = as_operand(vars_in([planes, others])[0], planes)
    leading, plane = stack.shape[:-2], stack.shape[-2:]
    results: Var = scan(lambda _, x: (None, function(x)), None, stack.reshape(math.prod(leading), *plane))[1]
    return results.reshape(*leading, *results.shape[1:])


@replaces("scipy.ndimage._interpolation:rotate", traced=True)
def rotate(
    input: Any, angle: Any, axes: Any = (1, 0), reshape: bool = True, output: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """SciPy goes over the planes of a stack with itertools, which needs their number. Here that is a Scan."""
    rank = np.ndim(input)
    plane = sorted({int(axis) % rank for axis in axes if axis in range(-rank, rank)})
    if rank <= 2 or len(plane) != 2 or len(axes) != 2:
        return NotImplemented
    in_two_axes = sys.modules["scipy.ndimage._interpolation"].rotate
    dtype = output.dtype if isinstance(output, np.ndarray) else output
    turned: Any = _each_plane(
        lambda x: in_two_axes(x, angle, (1, 0), reshape, dtype, *args, **kwargs),
        np.moveaxis(np.asarray(input), plane, (-2, -1)),
        [angle, output, args, kwargs],
    )
    result = np.moveaxis(turned, (-2, -1), plane)
    if not isinstance(output, np.ndarray):
        return result.copy()
    if output.shape != result.shape:
        raise RuntimeError("the output of rotate does not have the result's shape.")
    output[...] = result
    return output
