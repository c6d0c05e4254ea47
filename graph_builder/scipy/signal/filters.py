"""`lfilter`, `sosfilt`, `upfirdn`, `detrend` and `medfilt2d`."""

import itertools
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_builder.dims import Size, at_least, differ
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var, apply
from graph_builder.errors import DTypeError, ShapeError, SignatureError, UnsupportedError
from graph_builder.numpy.common.arguments import integers, one_of
from graph_builder.numpy.common.assertions import require_at_least, require_equal
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar, as_operand, by_parts, part_dtype, real_part
from graph_builder.numpy.mathematics.banded import convolved
from graph_builder.ops.axes import normalize_axis
from graph_builder.scipy.operands import cast, known_or_traced, require, wide
from graph_builder.scipy.signal.recurrence import HIGHEST_ORDER, Section, filtered
from graph_builder.types import DType

_PAD_MODES = {"symmetric": "symmetric", "edge": "edge", "wrap": "wrap", "reflect": "reflect", "antireflect": "reflect"}


def time_last(x: AnyVar, axis: int) -> tuple[AnyVar, int]:
    if x.ndim == 0:
        raise ShapeError("a filter takes a signal with at least one axis.")
    axis = normalize_axis(integers(axis)[0], x.ndim)
    return xp.moveaxis(x, axis, -1), axis


def _filter_dtype(*operands: Any) -> DType:
    return np.result_type(*(each.dtype for each in operands if each is not None))


def _run(sections: Sequence[Section], x: AnyVar, state: AnyVar | None) -> tuple[AnyVar, AnyVar]:
    """`filtered` for any number of leading axes, in double precision."""
    *batch, n = x.shape
    order, rows = sum(each.order for each in sections), math.prod(batch)
    dtype = _filter_dtype(wide(x), state, *(part for each in sections for part in each))
    state = apply(real_part(x), "zeros", ((*batch, order),)) if state is None else state
    y, last = filtered(sections, cast(x, dtype).reshape(rows, n), cast(state, dtype).reshape(rows, order))
    return y.reshape(*batch, n), last.reshape(*batch, order)


@replaces("scipy.signal._signaltools:lfilter", "scipy.signal:lfilter")
def lfilter(
    like: Var, b: AnyOperand, a: AnyOperand, x: AnyOperand, axis: int = -1, zi: AnyOperand | None = None
) -> AnyVar | tuple[AnyVar, AnyVar]:
    top, bottom = (np.atleast_1d(known_or_traced(like, each)) for each in (b, a))
    if any(each.ndim != 1 or at_least(0, each.size) for each in (top, bottom)):
        raise ShapeError("the coefficients of lfilter lie along one axis, and are not empty.")
    signal, axis = time_last(as_operand(like, x), axis)
    state = None if zi is None else as_operand(like, zi)
    dtype, is_recursive = _filter_dtype(top, bottom, signal, state), differ(bottom.size, 1)
    if dtype.char not in "fdFD":
        raise DTypeError(f"lfilter takes float32, float64 or complex numbers, not {dtype}.")
    if is_recursive and zi is None and not at_least(HIGHEST_ORDER, top.size):  # a long numerator needs no state
        one = np.ones(1, dtype)
        return lfilter(like, one, a, lfilter(like, b, one, x, axis), axis)
    if not isinstance(bottom.size, int) or (is_recursive and not isinstance(top.size, int)):
        raise UnsupportedError("the order of a recursive filter must be known while the model is built.")
    order = max(top.size, bottom.size) - 1 if is_recursive else top.size - 1
    if state is not None:
        if state.ndim != signal.ndim:
            raise ShapeError(f"zi has {state.ndim} axes, and the signal has {signal.ndim}.")
        state = xp.moveaxis(state, axis, -1)
        if differ(state.shape[-1], order):
            raise ShapeError(f"zi has the size {state.shape[-1]} along the axis, and the filter has the order {order}.")
        reason = "zi needs the order of the filter"
        state = by_parts(lambda part: require_equal(part, part.shape[-1:], [order], reason), state)
        state = xp.broadcast_to(state, (*signal.shape[:-1], order))
    top, bottom = (each.astype(dtype if each.dtype.kind == "c" else part_dtype(dtype)) for each in (top, bottom))
    if is_recursive:
        signal = require(bottom[0] != 0, signal, "the first coefficient of the denominator cannot be 0")
        section = Section(*(wide(np.pad(each / bottom[0], (0, order + 1 - each.size))) for each in (top, bottom)))
        y, last = _run([section], signal, state)
    else:
        n = signal.shape[-1]
        whole = convolved(as_operand(like, signal, dtype), as_operand(like, top / bottom[0]), [0], [n + order])
        whole = whole if state is None else whole + xp.pad(state, [*[(0, 0)] * (state.ndim - 1), (0, n)])
        y, last = whole[..., :n].with_shape(signal.shape), whole[..., n:].with_shape((*signal.shape[:-1], order))
    y, last = (xp.moveaxis(cast(each, dtype), -1, axis) for each in (y, last))
    return y if zi is None else (y, last)


@replaces("scipy.signal._signaltools:sosfilt", "scipy.signal:sosfilt")
def sosfilt(
    like: Var, sos: AnyOperand, x: AnyOperand, axis: int = -1, zi: AnyOperand | None = None
) -> AnyVar | tuple[AnyVar, AnyVar]:
    table = np.atleast_2d(known_or_traced(like, sos))
    if table.ndim != 2 or differ(table.shape[1], 6) or at_least(0, table.size):
        raise ShapeError(f"sos has six coefficients for each section, not the shape {list(table.shape)}.")
    if not isinstance(table.size, int):
        raise UnsupportedError("the number of sections must be known while the model is built.")
    signal, axis = time_last(as_operand(like, x), axis)
    state = None if zi is None else as_operand(like, zi)
    dtype, count, batch = _filter_dtype(table, signal, state), len(table), signal.shape[:-1]
    if dtype.char not in "fdFD":
        raise DTypeError(f"sosfilt takes float32, float64 or complex numbers, not {dtype}.")
    signal = require((table[:, 3] == 1).all(), signal, "the denominator of each section must start with 1")
    if state is not None:
        shape = (count, *batch[:axis], 2, *batch[axis:])
        if state.ndim != len(shape) or any(map(differ, state.shape, shape)):
            raise ShapeError(f"zi needs the shape {list(shape)}, not {list(state.shape)}.")
        state = by_parts(lambda part: require_equal(part, part.shape, shape, "zi has the wrong shape"), state)
        state = xp.moveaxis(state, (0, axis + 1), (-2, -1)).reshape(*batch, 2 * count)
    y, last = _run([Section(row[:3], row[3:]) for row in wide(table)], signal, state)
    y = xp.moveaxis(cast(y, dtype), -1, axis)
    return y if zi is None else (y, xp.moveaxis(cast(last, dtype).reshape(*batch, count, 2), (-2, -1), (0, axis + 1)))


@replaces("scipy.signal._upfirdn_apply:_output_len")
def output_length(like: Var, len_h: Any, in_len: Any, up: int, down: int) -> Any:
    return ((in_len - 1) * up + len_h - 1) // down + 1


def _extended(x: AnyVar, width: Any, mode: str, cval: Any) -> AnyVar:
    """`x` with `width` more samples at each end of its last axis."""
    n, like, widths = x.shape[-1], real_part(x), [*[(0, 0)] * (x.ndim - 1), (width, width)]
    if mode == "constant":
        return xp.pad(x, widths, constant_values=cval)
    if mode in _PAD_MODES:
        return xp.pad(x, widths, _PAD_MODES[mode], **{"reflect_type": "odd"} if mode == "antireflect" else {})
    at = apply(like, "arange", (n + 2 * width,)) - width
    if mode == "antisymmetric":
        return xp.multiply(xp.pad(x, widths, "symmetric"), (1 - at // n % 2 * 2).astype(like.dtype))
    x = by_parts(lambda part: require_at_least(part, n, 2, f"the mode {mode} needs two samples"), x)
    if mode == "line":
        left = right = (x.take([-1], -1) - x.take([0], -1)) / as_var(like, n - 1, like.dtype)
    else:
        left, right = (x.take([first + 1], -1) - x.take([first], -1) for first in (0, -2))
    beyond = (at - at.clip(0, n - 1)).astype(like.dtype)
    rise = by_parts(lambda part: select(beyond == 0, 0, part), xp.where(beyond < 0, left, right) * beyond)
    return xp.add(xp.pad(x, widths, "edge"), rise)


@replaces("scipy.signal._upfirdn:upfirdn", "scipy.signal:upfirdn")
def upfirdn(
    like: Var,
    h: AnyOperand,
    x: AnyOperand,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: Any = 0,
) -> AnyVar:
    taps, (signal, axis) = as_operand(like, h), time_last(as_operand(like, x), axis)
    if taps.ndim != 1 or at_least(0, taps.size):
        raise ShapeError("the taps of upfirdn lie along one axis, and are not empty.")
    up, down, mode = int(up), int(down), mode.lower()
    if up < 1 or down < 1:
        raise SignatureError(f"up and down are at least 1, not {up} and {down}.")
    one_of("the mode", mode, "constant", *_PAD_MODES, "antisymmetric", "smooth", "line")
    dtype = np.result_type(taps.dtype, signal.dtype, np.float32)
    taps, signal = as_operand(like, taps, dtype), as_operand(like, signal, dtype)
    taps = by_parts(lambda part: require_at_least(part, part.size, 1, "upfirdn needs a tap"), taps)
    count = output_length(like, taps.size, signal.shape[-1], up, down)
    start: Size = 0
    taps = xp.pad(taps, (0, -taps.size % up))  # as in SciPy, where these zeros carry a NaN further
    if mode != "constant" or isinstance(cval, AnyVar) or cval != 0:
        signal = cast(signal, dtype) if np.iscomplexobj(cval) else signal
        signal, start = _extended(signal, taps.size // up, mode, cval), taps.size
    taps = by_parts(lambda part: require_at_least(part, count, 0, "the signal of upfirdn is too short"), taps)
    return xp.moveaxis(convolved(signal, taps, [start], [count], up, down), -1, axis)


@replaces("scipy.signal._signaltools:detrend", "scipy.signal:detrend")
def detrend(
    like: Var, data: AnyOperand, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: bool = False
) -> Any:
    """The lines have a closed form, where SciPy solves a least-squares problem for each."""
    if type not in ("linear", "l") or overwrite_data:
        return NotImplemented
    x, axis = time_last(as_operand(like, data), axis)
    dtype, n, cuts = x.dtype if x.dtype.char in "fdFD" else np.dtype(np.float64), x.shape[-1], known_or_traced(like, bp)
    if not isinstance(cuts, np.ndarray) or cuts.dtype.kind not in "iu" or (cuts < 0).any():
        return NotImplemented
    edges = [*np.union1d(cuts, [0]).tolist(), n]
    x = by_parts(lambda part: require_at_least(part, n, edges[-2], "a breakpoint is beyond the signal"), wide(x))

    def without_line(piece: AnyVar) -> AnyVar:
        count = as_var(like, piece.shape[-1], np.float64)
        time = apply(like, "arange", (piece.shape[-1],)) - (count - 1) / 2
        level = piece - piece.sum(-1, keepdims=True) / count
        slope = (level * time).sum(-1, keepdims=True) / xp.maximum((time * time).sum(), 0.5)
        flat: AnyVar = level - slope * time
        return flat

    pieces = [without_line(x[..., start:stop]) for start, stop in itertools.pairwise(edges)]
    return xp.moveaxis(xp.concatenate(pieces, -1).with_shape(x.shape).astype(dtype), -1, axis)


@replaces("scipy.signal._sigtools:_medfilt2d", traced=True)
def _median_in_two_dimensions(image: Any, size: Any) -> Any:
    if image.ndim != 2:
        raise ValueError(f"medfilt2d takes two axes, not {image.ndim}.")
    return sys.modules["scipy.ndimage"].median_filter(image, tuple(size), mode="constant")
