"""`convolve`, `correlate` and their relatives.

SciPy chooses a method by the sizes, which may be free here. A kernel of a known, moderate size is applied directly, and
any other by Fourier transforms of a length that has only small factors.
"""

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from graph_builder.dims import Size, at_least, differ, maximum, minimum, same
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.arguments import integers, one_of
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import Axes, xp
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar, as_operand, by_parts, real_part
from graph_builder.numpy.mathematics.banded import convolved, if_finite, window
from graph_builder.ops.axes import normalize_axes
from graph_builder.scipy.fft import smooth_length
from graph_builder.scipy.operands import cast, holds, nan_where, require
from graph_builder.types import DType

_MOST_TAPS = 4096  # of a kernel that is applied directly
_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BOUNDARIES |= {"symm": "symmetric", "symmetric": "symmetric"}


def _operands(like: Var, in1: AnyOperand, in2: AnyOperand, mode: str) -> tuple[AnyVar, AnyVar]:
    one_of("the mode", mode, "full", "same", "valid")
    x, h = as_operand(like, in1), as_operand(like, in2)
    if x.ndim != h.ndim:
        raise ShapeError(f"both operands of a convolution need as many axes, not {x.ndim} and {h.ndim}.")
    return x, h


def _not_empty(x: AnyVar, sizes: Sequence[Size]) -> AnyVar:
    is_filled = reduce(operator.and_, (holds(x, size >= 1) for size in sizes), True)
    return require(is_filled, x, "a convolution needs operands that are not empty")


def _nested(x: AnyVar, pairs: Sequence[tuple[Size, Size]], ignores_ones: bool = False) -> AnyVar:
    """The check of the mode "valid"."""

    def covers(pairs: Sequence[tuple[Size, Size]]) -> Any:
        each = (holds(x, n >= m) | (ignores_ones and holds(x, n == 1)) for n, m in pairs)
        return reduce(operator.and_, each, True)

    is_nested = len(pairs) < 2 or covers(pairs) | covers([pair[::-1] for pair in pairs])
    return require(
        is_nested, x, "in the mode valid, one operand must be at least as large as the other along each axis"
    )


def _span(mode: str, n: Size, m: Size) -> tuple[Size, Size]:
    """Where a mode's outputs start in the full convolution, and how many they are."""
    if mode == "valid":
        return minimum(n, m) - 1, maximum(n, m) - minimum(n, m) + 1
    return (0, n + m - 1) if mode == "full" else ((m - 1) // 2, n)


def _spans(mode: str, x: AnyVar, h: AnyVar) -> tuple[list[Size], list[Size]]:
    spans = [_span(mode, n, m) for n, m in zip(x.shape, h.shape, strict=True)]
    return [start for start, _ in spans], [count for _, count in spans]


def _is_small(h: AnyVar) -> bool:
    return isinstance(h.size, int) and h.size <= _MOST_TAPS


def _smaller_last(x: AnyVar, h: AnyVar) -> tuple[AnyVar, AnyVar]:
    is_smaller = isinstance(x.size, int) and (not isinstance(h.size, int) or x.size < h.size)
    return (h, x) if is_smaller else (x, h)


def _summable(x: AnyVar, dtype: DType) -> AnyVar:
    """In a type that has a matrix product. Casting the sums back gives those of `dtype`, wraparound included."""
    return as_operand(real_part(x), x, dtype) if dtype.kind in "fc" else x.astype(np.int64)


def _by_transforms(x: AnyVar, h: AnyVar, axes: Sequence[int], starts: Sequence[Size], counts: Sequence[Size]) -> AnyVar:
    like, is_real = real_part(x), isinstance(x, Var) and isinstance(h, Var)
    lengths = [smooth_length(like, x.shape[axis] + h.shape[axis] - 1, (3, 5)) for axis in axes]
    forward, backward = (xp.fft.rfftn, xp.fft.irfftn) if is_real else (xp.fft.fftn, xp.fft.ifftn)  # type: ignore[attr-defined]
    y: AnyVar = backward(forward(x, lengths, axes) * forward(h, lengths, axes), lengths, axes)
    for axis, start, count in zip(axes, starts, counts, strict=True):
        y = by_parts(partial(window, axis=axis, start=start, count=count), y)
    return y


@replaces("scipy.signal._signaltools:convolve", "scipy.signal:convolve")
def convolve(like: Var, in1: AnyOperand, in2: AnyOperand, mode: str = "full", method: str = "auto") -> AnyVar:
    x, h = _operands(like, in1, in2, mode)
    one_of("the method", method, "auto", "direct", "fft")
    dtype = np.result_type(x.dtype, h.dtype)
    if x.ndim == 0:
        return x * h
    if method == "fft" and dtype.kind in "fc":
        return cast(fftconvolve(like, x, h, mode), dtype)
    h = _not_empty(h, [*x.shape, *h.shape])
    h = _nested(h, list(zip(x.shape, h.shape, strict=True))) if mode == "valid" else h
    starts, counts = _spans(mode, x, h)
    x, h = _smaller_last(_summable(x, dtype), _summable(h, dtype))
    if method == "direct" or dtype.kind not in "fc" or _is_small(h):
        return cast(convolved(x, h, starts, counts), dtype)
    y = _by_transforms(x, h, range(x.ndim), starts, counts)
    return cast(if_finite([y], y, lambda: convolved(x, h, starts, counts)), dtype)


@replaces("scipy.signal._signaltools:correlate", "scipy.signal:correlate")
def correlate(like: Var, in1: AnyOperand, in2: AnyOperand, mode: str = "full", method: str = "auto") -> AnyVar:
    h = as_operand(like, in2)
    return convolve(like, in1, xp.flip(h.conj() if h.dtype.kind == "c" else h), mode, method)


@replaces("scipy.signal._signaltools:fftconvolve", "scipy.signal:fftconvolve")
def fftconvolve(like: Var, in1: AnyOperand, in2: AnyOperand, mode: str = "full", axes: Axes = None) -> AnyVar:
    return _along_axes(like, in1, in2, mode, axes, spreads_nan=True)


@replaces("scipy.signal._signaltools:oaconvolve", "scipy.signal:oaconvolve")
def oaconvolve(like: Var, in1: AnyOperand, in2: AnyOperand, mode: str = "full", axes: Axes = None) -> AnyVar:
    return _along_axes(like, in1, in2, mode, axes, spreads_nan=False)


def _along_axes(like: Var, in1: AnyOperand, in2: AnyOperand, mode: str, axes: Axes, spreads_nan: bool) -> AnyVar:
    """The other axes broadcast. With `spreads_nan`, a number that is not finite makes all of its transform NaN."""
    x, h = _operands(like, in1, in2, mode)
    if x.ndim == 0:
        return x * h
    if at_least(0, x.size) or at_least(0, h.size):
        return as_var(like, np.zeros(0))
    asked = range(x.ndim) if axes is None else normalize_axes(integers(axes), x.ndim)
    if not asked:
        raise ShapeError("the axes of a convolution cannot be empty.")
    shape, own = x.shape, sorted(axis for axis in asked if not same(x.shape[axis], 1) and not same(h.shape[axis], 1))
    others = [axis for axis in range(x.ndim) if axis not in own]
    if any(differ(n, m) and differ(n, 1) and differ(m, 1) for n, m in ((x.shape[i], h.shape[i]) for i in others)):
        raise ShapeError(f"the shapes {list(x.shape)} and {list(h.shape)} do not broadcast along the other axes.")
    pairs = [(x.shape[axis], h.shape[axis]) for axis in own]
    h = _not_empty(h, [*x.shape, *h.shape])
    h = _nested(h, pairs, ignores_ones=True) if mode == "valid" else h
    if own:
        dtype = np.result_type(np.float32, *(each.dtype if each.dtype.kind in "fc" else float for each in (x, h)))
        starts, counts = zip(*(_span(mode, *pair) for pair in pairs), strict=True)
        x, h = _smaller_last(_summable(x, dtype), _summable(h, dtype))
        if _is_small(h) and all(same(h.shape[axis], 1) for axis in others):
            last = range(-len(own), 0)
            kernel = h.reshape([h.shape[axis] for axis in own])
            y: AnyVar = convolved(xp.moveaxis(x, own, last), kernel, starts, counts, spreads_nan=spreads_nan)
            if spreads_nan:
                y = nan_where(~xp.isfinite(y.sum(tuple(last), keepdims=True)), y)
            y = xp.moveaxis(y, last, own)
        else:
            y = _by_transforms(x, h, own, starts, counts)
    else:
        y = x * h
    for axis in others if mode == "same" else ():
        y = by_parts(partial(window, axis=axis, start=(y.shape[axis] - shape[axis]) // 2, count=shape[axis]), y)
    return y


def _two_dimensional(
    is_correlation: bool,
    like: Var,
    in1: AnyOperand,
    in2: AnyOperand,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: Any = 0,
) -> AnyVar:
    x, h = _operands(like, in1, in2, mode)
    if x.ndim != 2:
        raise ShapeError(f"both operands must have two axes, not {x.ndim}.")
    one_of("the boundary", boundary, *_BOUNDARIES)
    dtype = np.result_type(x.dtype, h.dtype)
    h = xp.flip(h.conj() if h.dtype.kind == "c" else h) if is_correlation else h
    if mode == "valid":
        y = convolve(like, x, h, mode, "direct")
        if not is_correlation or dtype.kind != "c":
            return y
        # SciPy conjugates the operand that slides, whichever that is.
        return xp.where(holds(x, x.shape[0] >= h.shape[0]) & holds(x, x.shape[1] >= h.shape[1]), y, y.conj())
    befores = [m - 1 if mode == "full" else (m - 1) // 2 if is_correlation else m // 2 for m in h.shape]
    widths = [(k, k if mode == "full" else m - 1 - k) for m, k in zip(h.shape, befores, strict=True)]
    fill = {"constant_values": fillvalue} if _BOUNDARIES[boundary] == "constant" else {}
    padded = xp.pad(cast(x, dtype), widths, _BOUNDARIES[boundary], **fill)
    kernel = _summable(_not_empty(h, h.shape), dtype)
    return cast(convolved(_summable(padded, dtype), kernel, [m - 1 for m in h.shape], _spans(mode, x, h)[1]), dtype)


replaces("scipy.signal._signaltools:convolve2d", "scipy.signal:convolve2d")(partial(_two_dimensional, False))
replaces("scipy.signal._signaltools:correlate2d", "scipy.signal:correlate2d")(partial(_two_dimensional, True))
