"""`ShortTimeFFT`, with all slices in one transform, and their number in closed form."""

from typing import Any

import numpy as np

from graph_builder.dims import Size, maximum
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var, apply
from graph_builder.errors import DTypeError
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.complex.complex_var import ComplexVar, as_operand
from graph_builder.numpy.fft.routines import fft, resized, rfft
from graph_builder.scipy.operands import holds, require, wide
from graph_builder.scipy.signal.filters import time_last
from graph_builder.scipy.signal.segments import detrended, extended, frames, size_of

_OUTSIDE = "the signal must be as long as half the window, and have the slices from p0 to p1"


@replaces("scipy.signal:ShortTimeFFT.p_max")
def _slices_end(like: Var, self: Any, n: Any) -> Size:
    """The first slice whose window is zero all along the signal."""
    leading_zeros = int(np.argmax(self.win != 0))
    length = size_of(like, n)
    return maximum(length // self.hop + 1, (length - leading_zeros + self.m_num_mid + self.hop - 1) // self.hop)


@replaces("scipy.signal:ShortTimeFFT.k_max")
def _samples_end(like: Var, self: Any, n: Any) -> Size:
    end: Size = (_slices_end(like, self, n) - 1) * self.hop - self.m_num_mid + self.m_num
    return end


@replaces("scipy.signal:ShortTimeFFT.t")
def _slice_times(like: Var, self: Any, n: Any, p0: Any = None, p1: Any = None, k_offset: Any = 0) -> Var:
    """SciPy's own would keep the traced result in the object."""
    first, last, is_within = _slice_range(like, self, n, p0, p1)
    times: Var = (apply(like, "arange", (first, last)) * self.hop + k_offset) * self.T
    return require(is_within, times, _OUTSIDE)


def _slice_range(like: Var, transform: Any, n: Any, p0: Any, p1: Any) -> tuple[Size, Size, bool | Var]:
    """The first slice and the end, and whether the signal has them."""
    end = _slices_end(like, transform, n)
    first, last = transform.p_min if p0 is None else size_of(like, p0), end if p1 is None else size_of(like, p1)
    is_long = holds(like, size_of(like, n) >= transform.m_num - transform.m_num_mid)
    return (
        first,
        last,
        is_long & holds(like, first >= transform.p_min) & holds(like, last > first) & holds(like, end >= last),
    )


@replaces("scipy.signal:ShortTimeFFT.stft_detrend")
def _sliced_transform(
    like: Var,
    self: Any,
    x: Any,
    detr: Any,
    p0: Any = None,
    p1: Any = None,
    *,
    k_offset: Any = 0,
    padding: str = "zeros",
    axis: int = -1,
) -> Any:
    if callable(detr) or not isinstance(self.win, np.ndarray):
        return NotImplemented
    signal, axis = time_last(as_operand(like, x), axis)
    if self.onesided_fft and isinstance(signal, ComplexVar):
        raise DTypeError(f"the fft_mode {self.fft_mode!r} takes real numbers.")
    n, middle, length = signal.shape[-1], self.m_num_mid, self.m_num
    first, last, is_within = _slice_range(like, self, n, p0, p1)
    signal = require(is_within, signal, _OUTSIDE)
    start = first * self.hop - middle + size_of(like, k_offset)
    stop = start + (last - first) * self.hop + length
    read = extended(signal[..., maximum(start, 0) : stop], maximum(-start, 0), maximum(stop - n, 0), padding)
    segments = wide(detrended(frames(read, length, self.hop, last - first), detr)) * self.win.conj()
    if self.phase_shift is not None:
        segments = xp.roll(resized(segments, self.mfft), -((self.phase_shift + middle) % length), -1)
    y = (rfft if self.onesided_fft else fft)(like, segments, self.mfft)
    if self.fft_mode == "centered":
        y = y.map(lambda part: xp.roll(part, self.mfft // 2, -1))
    elif self.fft_mode == "onesided2X":
        y = y * np.where(2 * np.arange(self.f_pts) % self.mfft, np.sqrt(2) if self.scaling == "psd" else 2, 1)
    return xp.moveaxis(y, -1, axis)
