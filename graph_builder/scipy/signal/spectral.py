"""`stft`, `spectrogram`, `periodogram` and `csd`, on which `welch` stands, with all segments in one transform.

SciPy's own Python loops over the segments, and shortens them to fit a short signal. Followed at a free length, that
would make each size a computed one. Here a short signal has a branch of its own.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graph_builder.dims import Size, differ, maximum, minimum
from graph_builder.dsl.control import cond
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var, apply
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.arguments import one_of
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.complex.complex_var import AnyVar, as_operand, by_parts, is_complex, part_dtype, real_part
from graph_builder.numpy.fft.routines import fft, fftfreq, resized, rfft, rfftfreq
from graph_builder.scipy.operands import any_var, holds, known_or_traced, require
from graph_builder.scipy.signal.filters import time_last
from graph_builder.scipy.signal.segments import detrended, extended, frames, size_of

_DEFAULT_LENGTH = 256


class _Segments(NamedTuple):
    """The arguments that `stft`, `spectrogram` and `csd` share."""

    fs: Any
    window: Any
    nperseg: Any
    noverlap: Any
    nfft: Any
    detrend: str | bool | None
    is_onesided: bool
    scaling: str


class _Transform:
    """The segments' transform, for one length of them."""

    def __init__(self, like: Var, given: _Segments, window: Any, length: Size, overlap_divisor: int) -> None:
        one_of("the scaling", given.scaling, "density", "spectrum")
        self.like, self.given, self.length = like, given, length
        self.overlap = length // overlap_divisor if given.noverlap is None else size_of(like, given.noverlap)
        self.hop = maximum(length - self.overlap, 1)
        self.points = length if given.nfft is None else size_of(like, given.nfft)
        power = given.fs * (window * window).sum() if given.scaling == "density" else window.sum() ** 2
        self.window = window / np.sqrt(power)

    def __call__(self, x: AnyVar, dtype: Any) -> AnyVar:
        x = require(holds(x, self.overlap < self.length), x, "noverlap must be less than nperseg")
        x = require(holds(x, self.points >= self.length), x, "nfft must be at least nperseg")
        x = require(holds(x, x.shape[-1] >= self.length), x, "the window is longer than the signal")
        segments = detrended(
            frames(x, self.length, self.hop, (x.shape[-1] - self.length) // self.hop + 1), self.given.detrend
        )
        tapered = as_operand(self.like, segments, dtype) * as_operand(self.like, self.window, dtype)
        return (
            rfft(self.like, tapered.real, self.points)
            if self.given.is_onesided
            else fft(self.like, tapered, self.points)
        )

    def frequencies(self) -> Var:
        return (rfftfreq if self.given.is_onesided else fftfreq)(self.like, self.points, 1 / self.given.fs)

    def times(self, count: Size, is_centered: bool) -> Var:
        starts = apply(self.like, "arange", (count,)) * self.hop
        times: Var = (starts if is_centered else starts + as_var(self.like, self.length) / 2) / self.given.fs
        return times

    def folded(self, power: AnyVar) -> AnyVar:
        """A one-sided spectrum has the power of the negative frequencies too."""
        if not self.given.is_onesided:
            return power
        has_twin = 2 * apply(self.like, "arange", (power.shape[-1],)) % self.points != 0
        return xp.multiply(power, (1 + has_twin).astype(part_dtype(power.dtype)))


def is_unusual(window: Any, detrend: object) -> bool:
    """What these mean differs between SciPy's releases, so its own code is followed."""
    return callable(detrend) or (not isinstance(window, (str, tuple)) and is_complex(window))


def _fitted(
    x: AnyVar,
    given: _Segments,
    get_window: Callable[..., Any],
    overlap_divisor: int,
    estimate: Callable[[_Transform], Any],
) -> Any:
    """Runs `estimate` with segments of the length that is asked for, or of the signal's if that is less."""
    like, n = real_part(x), x.shape[-1]
    if not isinstance(given.window, (str, tuple)):
        window = known_or_traced(like, given.window)
        length = window.size if given.nperseg is None else size_of(like, given.nperseg)
        if window.ndim != 1 or differ(length, window.size):
            raise ShapeError(f"the window must lie along one axis, of the length nperseg, not be {list(window.shape)}.")
        fits = holds(like, length == window.size)
        window = (
            window if fits is True else require(fits, as_operand(like, window), "the window needs the length nperseg")
        )
        return estimate(_Transform(like, given, window, window.size, overlap_divisor))
    asked = _DEFAULT_LENGTH if given.nperseg is None else size_of(like, given.nperseg)

    def with_length(length: Size) -> Any:
        return estimate(_Transform(like, given, get_window(given.window, length), length, overlap_divisor))

    if not isinstance(asked, int):
        return with_length(minimum(n, asked))
    if given.window[0] in ("dpss", "dpss_periodic", "dpss_symmetric"):  # which has no formula for a free length
        return with_length(asked)
    return cond(n >= asked, lambda: with_length(asked), lambda: with_length(n))


def _signal(like: Var, x: Any, axis: int) -> tuple[AnyVar, int]:
    x, axis = time_last(as_operand(like, x), axis)
    return require(holds(x, x.shape[-1] >= 1), x, "a spectrum needs at least one sample"), axis


def short_time(
    x: Any,
    axis: int,
    options: tuple[Any, ...],
    get_window: Callable[..., Any],
    mode: str,
    boundary: str | None,
    is_padded: bool,
    overlap_divisor: int,
) -> tuple[Var, Var, AnyVar]:
    one_of("the mode", mode, "psd", "complex", "magnitude", "angle", "phase")
    like, given = any_var(x, options), _Segments(*options)
    signal, axis = _signal(like, x, axis)
    given = given._replace(is_onesided=given.is_onesided and isinstance(signal, Var))
    dtype = np.result_type(signal.dtype, np.complex64)

    def estimate(transform: _Transform) -> tuple[Var, Var, AnyVar]:
        x, length, hop = signal, transform.length, transform.hop
        if boundary is not None:
            x = extended(x, length // 2, length // 2, "edge" if boundary == "constant" else boundary)
        if is_padded:
            x = extended(x, 0, (length - x.shape[-1]) % hop % length, "zeros")
        y = transform(x, dtype)
        if mode == "psd":
            y = transform.folded(y.real * y.real + y.imag * y.imag)
        elif mode != "complex":
            y = abs(y) if mode == "magnitude" else xp.angle(y) if mode == "angle" else xp.unwrap(xp.angle(y))
        return transform.frequencies(), transform.times(y.shape[-2], boundary is not None), xp.moveaxis(y, -1, axis)

    found: tuple[Var, Var, AnyVar] = _fitted(signal, given, get_window, overlap_divisor, estimate)
    return found


@replaces("scipy.signal._spectral_py:stft", traced=True)
def _stft(
    x: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: Any = 256,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
    scaling: str = "spectrum",
) -> Any:
    if is_unusual(window, detrend) or scaling not in ("spectrum", "psd"):
        return NotImplemented
    options = fs, window, nperseg, noverlap, nfft, detrend, return_onesided, "density" if scaling == "psd" else scaling
    return short_time(x, axis, options, sys.modules["scipy.signal"].get_window, "complex", boundary, padded, 2)


@replaces("scipy.signal._spectral_py:spectrogram", traced=True)
def _spectrogram(
    x: Any,
    fs: Any = 1.0,
    window: Any = ("tukey", 0.25),
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    mode: str = "psd",
) -> Any:
    if is_unusual(window, detrend):
        return NotImplemented
    options = fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling
    return short_time(x, axis, options, sys.modules["scipy.signal"].get_window, mode, None, False, 8)


def cross_spectrum(
    x: Any, y: Any | None, axis: int, options: tuple[Any, ...], get_window: Callable[..., Any], average: str
) -> tuple[Var, AnyVar]:
    """Without `y`, that of `x` with itself, which is real."""
    one_of("the average", average, "mean", "median")
    like, given = any_var(x, y, options), _Segments(*options)
    signals = [_signal(like, each, axis)[0] for each in (x, y) if each is not None]
    n, dtype = (
        maximum(signals[0].shape[-1], signals[-1].shape[-1]),
        np.result_type(np.complex64, *(each.dtype for each in signals)),
    )
    signals = [resized(each, n) for each in signals]
    given = given._replace(is_onesided=given.is_onesided and all(isinstance(each, Var) for each in signals))

    def median(power: Var) -> Var:
        """Without the bias that it has for noise."""
        evens = 2.0 * apply(like, "arange", ((power.shape[-2] - 1) // 2,)) + 2
        unbiased: Var = xp.median(power, -2) / (1 + (1 / (evens + 1) - 1 / evens).sum())
        return unbiased

    def estimate(transform: _Transform) -> tuple[Var, AnyVar]:
        first, *second = (transform(each, np.complex128) for each in signals)
        power = first.conj() * second[0] if second else first.real * first.real + first.imag * first.imag
        power = transform.folded(power.mean(-2) if average == "mean" else by_parts(median, power))
        return transform.frequencies(), xp.moveaxis(as_operand(like, power, dtype), -1, axis)

    found: tuple[Var, AnyVar] = _fitted(signals[0], given, get_window, 2, estimate)
    return found


@replaces("scipy.signal._spectral_py:csd", traced=True)
def _csd(
    x: Any,
    y: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> Any:
    if is_unusual(window, detrend):
        return NotImplemented
    options = fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling
    return cross_spectrum(x, None if y is x else y, axis, options, sys.modules["scipy.signal"].get_window, average)


@replaces("scipy.signal._spectral_py:periodogram", traced=True)
def _periodogram(
    x: Any,
    fs: Any = 1.0,
    window: Any = "boxcar",
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
) -> Any:
    if is_unusual(window, detrend):
        return NotImplemented
    whole = np.asarray(x)
    part = whole if nfft is None else whole[(slice(None),) * (axis % whole.ndim) + (slice(nfft),)]
    length = part.shape[axis] if nfft is None or not isinstance(window, (str, tuple)) else nfft
    options = fs, "boxcar" if window is None else window, length, 0, nfft, detrend, return_onesided, scaling
    return cross_spectrum(part, None, axis, options, sys.modules["scipy.signal"].get_window, "mean")
