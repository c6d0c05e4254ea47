"""Convolution, and the windows and kernels of signal processing."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from graph_builder import dims
from graph_builder.dsl.control import cond, fori_loop
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.assertions import require_at_least
from graph_builder.numpy.common.promotion import inexact, lift, promoted, widened
from graph_builder.numpy.common.registration import on_arrays, one_of
from graph_builder.numpy.common.static_types import Count, Operand, op, xp
from graph_builder.numpy.creation.from_shape import arange
from graph_builder.ops.composite.elementary import Sinc
from graph_builder.ops.composite.matrices import sign_of
from graph_builder.ops.special_functions import smooth

_MOST_UNROLLED = 16


def _slide(signal: Var, taps: Var, mode: str, is_mirrored: bool = False) -> Var:
    """The correlation with taps that are no longer than the signal. Memory grows with the signal alone."""
    count = taps.shape[0]
    half = count // 2 if not is_mirrored else (count - 1) // 2
    before, after = {"valid": (0, 0), "same": (half, count - 1 - half), "full": (count - 1, count - 1)}[mode]
    length = signal.shape[0] + before + after - count + 1
    known = taps.constant
    reason = "convolve and correlate need operands that are not empty"  # onnxruntime's Conv hangs on an empty kernel
    taps, signal = require_at_least(taps, count, 1, reason), require_at_least(signal, signal.size, 1, reason)
    # Zeros around the signal would spread a tap that is NaN or infinite. Where one may be, the products are padded.
    can_pad = mode == "valid" or (known is not None and np.isfinite(known).all())
    padded = xp.pad(signal, (before, after)) if can_pad else None

    def by_operator() -> Var:
        source = xp.pad(signal, (before, after)) if padded is None else padded
        return op.Conv(source[None, None], taps[None, None]).ravel().with_shape((length,))

    def term(index: int | Var) -> Var:
        tap = taps[index] if known is None or isinstance(index, Var) else known[index]
        if padded is not None:
            return padded[index : index + length].with_shape((length,)) * tap
        return xp.pad(signal * tap, (before, after))[index : index + length].with_shape((length,))

    def tap_by_tap() -> Var:
        if isinstance(count, int) and count <= _MOST_UNROLLED:
            return reduce(xp.add, map(term, range(count)))
        total: Var = fori_loop(1, count, lambda index, total: total + term(index), term(0))
        return total

    if signal.dtype not in (np.float16, np.float32):  # onnxruntime's Conv has no other types
        return tap_by_tap()
    if padded is not None:
        return by_operator()
    found: Var = cond(xp.isfinite(taps).all(), by_operator, tap_by_tap)
    return found


def _correlation(a: Var, v: Var, mode: str, flips: bool) -> Var:
    """NumPy slides the shorter operand along the longer one, whichever that turns out to be."""
    one_of("the mode", mode, "full", "same", "valid")
    if len(sizes(a)) != 1 or len(sizes(v)) != 1 or dims.known_in(0, (a.size, v.size)):
        raise ShapeError("both operands must lie along one axis, and not be empty.")
    a, v = promoted(a, [a, v])
    dtype, (n,), (m,) = a.dtype, a.shape, v.shape
    a, v = widened("MatMul", a), widened("MatMul", v)

    def along_a() -> Var:
        return _slide(a, _flipped(v) if flips else v, mode)

    def along_v() -> Var:
        return _slide(v, _flipped(a), mode) if flips else _slide(_flipped(v), _flipped(a), mode, is_mirrored=True)

    if mode == "full" and not dims.at_least(m, n) and isinstance(m, int):  # either way gives the same here
        return along_a().astype(dtype)
    if dims.at_least(n, m) or dims.at_least(m, n + 1):
        return (along_a() if dims.at_least(n, m) else along_v()).astype(dtype)
    longer, shorter = dims.maximum(n, m), dims.minimum(n, m)
    length = {"full": n + m - 1, "same": longer, "valid": longer - shorter + 1}[mode]
    found: Var = cond(lift(a, n) >= m, along_a, along_v)
    return found.with_shape((length,)).astype(dtype)


def _flipped(x: Var) -> Var:
    return x[::-1] if x.constant is None else lift(x, x.constant[::-1])


@on_arrays("convolve")
def convolve(a: Var, v: Var, mode: str = "full") -> Var:
    return _correlation(xp.atleast_1d(a), xp.atleast_1d(v), mode, flips=True)


@on_arrays("correlate")
def correlate(a: Var, v: Var, mode: str = "valid") -> Var:
    return _correlation(a, v, mode, flips=False)


@on_arrays("sinc")
def sinc(x: Var) -> Var:
    return Sinc(inexact(x) * math.pi)


def _i0_factor(x: float) -> float:
    return float(np.i0(x)) * math.exp(-x) * math.sqrt(1 + x)


def bessel_i0(x: Var) -> Var:
    size = (wide := x.astype(np.float64)) * sign_of(wide)  # Abs would lose the second derivative at 0
    factor: Var = smooth(_i0_factor, size, 6.0, 700.0, 36)
    return (factor * op.Exp(size) / op.Sqrt(1 + size)).astype(x.dtype)


@on_arrays("i0")
def i0(x: Var) -> Var:
    return bessel_i0(inexact(x))


def _window(shape: Callable[[Var], Var], first: Var, M: Count) -> Var:  # noqa: N803
    """`shape` gives the window from -1 to 1. A window of one sample is its middle."""
    last = lift(first, M - 1, np.float64)
    return shape((2 * arange(first, M) - last) / xp.maximum(last, 1))


@implements("kaiser")
def kaiser(first: Var, M: Count, beta: Operand) -> Var:  # noqa: N803
    beta = lift(first, beta, np.float64)
    return _window(lambda t: bessel_i0(beta * xp.sqrt(1 - t * t)) / bessel_i0(beta), first, M)


_WINDOWS: dict[str, Callable[[Var], Var]] = {
    "hanning": lambda t: 0.5 + 0.5 * xp.cos(math.pi * t),
    "hamming": lambda t: 0.54 + 0.46 * xp.cos(math.pi * t),
    "blackman": lambda t: 0.42 + 0.5 * xp.cos(math.pi * t) + 0.08 * xp.cos(2 * math.pi * t),
    "bartlett": lambda t: 1 - abs(t),
}
for _name, _shape in _WINDOWS.items():
    implements(_name)(partial(_window, _shape))
