"""The discrete Fourier transform along the last axis, by the method that suits its length.

onnxruntime's DFT is exact to rounding for a power of two. For other lengths it is several times slower and loses up to
half the digits of float32, so those become matrix products, or shorter transforms, wherever the length is known.
"""

import math
from typing import Any

import numpy as np

from graph_builder.dims import Size
from graph_builder.dsl.namespaces import op
from graph_builder.dsl.var import Var, apply, emitter_of
from graph_builder.errors import OpsetError
from graph_builder.numpy.complex import ComplexVar
from graph_builder.numpy.promotion import lift, select

_FIRST_DFT = 17
_LONGEST_PRODUCT = 512  # up to here, a product with the whole matrix is faster than two shorter transforms


def forward(x: Any, half: bool = False) -> ComplexVar:
    """The unscaled transform of a Var or a ComplexVar. With `half`, only the frequencies that are not negative."""
    n = x.shape[-1]
    count = n // 2 + 1 if half else n
    if _is_short(x, n):
        return x @ _roots(_real(x), n, n, count)  # type: ignore[no-any-return]
    if isinstance(n, int) and not _suits_operator(x, n) and (factor := _middle_factor(n)) > 1:
        y: ComplexVar = _in_two_steps(x, factor, n // factor)[..., : count if half else None]
    else:
        y = _by_operator(x, half)
    if isinstance(x, ComplexVar):
        return y
    # Where the spectrum of a real signal is real, rounding would otherwise decide between the angles π and -π.
    frequencies = np.arange(count) if isinstance(n, int) else apply(x, "arange", (count,))
    return ComplexVar(y.real, select(lift(x, 2 * frequencies % n == 0), 0, y.imag))


def backward(z: ComplexVar) -> ComplexVar:
    """The unscaled inverse. It is the forward transform, with the parts swapped before and after."""
    y = forward(ComplexVar(z.imag, z.real))
    return ComplexVar(y.imag, y.real)


def backward_to_real(z: ComplexVar, n: Size) -> Var:
    """The unscaled inverse of the first `n // 2 + 1` frequencies of a real signal."""
    if isinstance(n, int) and _is_short(z, n):
        roots = _roots(z.real, n, n // 2 + 1, n)
        z = z * np.where(2 * np.arange(n // 2 + 1) % n, 2, 1).astype(z.real.dtype)  # most stand for a mirror image too
        signal: Var = z.real @ roots.real + z.imag @ roots.imag
        return signal
    mirrored = z[..., 1 : (n + 1) // 2][..., ::-1].conj()
    whole: Any = np.concatenate([z, mirrored], -1)
    return backward(whole.with_shape([*z.shape[:-1], n])).real


def _real(x: Any) -> Var:
    return x.real if isinstance(x, ComplexVar) else x


def _suits_operator(x: Any, n: int) -> bool:
    return n > 1 and n.bit_count() == 1 and emitter_of(_real(x)).opset >= _FIRST_DFT


def _is_short(x: Any, n: Size) -> bool:
    return isinstance(n, int) and n <= _LONGEST_PRODUCT and not _suits_operator(x, n)


def _middle_factor(n: int) -> int:
    return next(factor for factor in range(math.isqrt(n), 0, -1) if n % factor == 0)


def _roots(like: Var, n: int, rows: int, columns: int) -> ComplexVar:
    """The matrix exp(-2πi j k / n). The file holds its n distinct entries, which runtimes spread out on loading."""
    turns = np.arange(n)
    cos, sin = np.cos(2 * np.pi * turns / n), -np.sin(2 * np.pi * turns / n)
    cos[4 * turns % (2 * n) == n], sin[2 * turns % n == 0] = 0, 0
    powers = op.Mod(lift(like, turns[:rows, None]) * turns[:columns], n)
    return ComplexVar(op.Gather(lift(like, cos, like.dtype), powers), op.Gather(lift(like, sin, like.dtype), powers))


def _in_two_steps(x: Any, p: int, q: int) -> Any:
    """Cooley and Tukey's method: q transforms of length p, a turn of each result, and p transforms of length q."""
    *batch, n = x.shape
    columns = forward(x.reshape(*batch, p, q).mT) * _roots(_real(x), n, q, p)
    return forward(columns.mT).mT.reshape(*batch, n)


def _by_operator(x: Any, half: bool) -> ComplexVar:
    like, n = _real(x), x.shape[-1]
    if emitter_of(like).opset < _FIRST_DFT:
        raise OpsetError(f"a Fourier transform of length {n} needs the operator DFT, which came with opset 17.")
    stacked: Any = np.stack([x.real, x.imag], -1) if isinstance(x, ComplexVar) else x[..., None]
    if not (isinstance(n, int) and _suits_operator(x, n)):
        stacked = stacked.astype(np.float64)
    # At opset 17, the first axis can only be a batch.
    y = op.DFT(stacked if x.ndim > 1 else stacked[None], axis=max(x.ndim - 1, 1), onesided=int(half))
    y = (y if x.ndim > 1 else y[0]).astype(like.dtype).with_shape([*x.shape[:-1], n // 2 + 1 if half else n, 2])
    real, imag = op.Split(y, split=[1, 1], axis=-1)
    return ComplexVar(real.squeeze(-1), imag.squeeze(-1))
