"""The discrete Fourier transform along the last axis, by the algorithm that suits its length.

onnxruntime's DFT is exact to rounding for a power of two. For other lengths it is several times slower and loses up to
half the digits of float32, so those become a MatMul, or shorter transforms, wherever the length is static.
"""

import math

import numpy as np

from graph_builder.dims import Size
from graph_builder.dsl.var import Var, apply, emitter_of
from graph_builder.errors import OpsetError
from graph_builder.numpy.common.assertions import require_at_least
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import op, xp
from graph_builder.numpy.complex.complex_var import AnyVar, ComplexVar, real_part, zp

NEEDS_POINTS = "a Fourier transform needs at least one point"
_FIRST_DFT = 17
LONGEST_MATMUL = 512  # up to this length, a MatMul with the DFT matrix is faster than two shorter transforms


def forward(x: AnyVar, half: bool = False) -> ComplexVar:
    """The unscaled transform of a Var or a ComplexVar. With `half`, only the frequencies that are not negative."""
    n = x.shape[-1]
    count = n // 2 + 1 if half else n
    if isinstance(n, int) and _is_short(x, n):
        return zp.matmul(x, dft_matrix(real_part(x), n, n, int(count)))
    if isinstance(n, int) and not _suits_operator(x, n) and (factor := _middle_factor(n)) > 1:
        y = _cooley_tukey(x, factor, n // factor)[..., : count if half else None]
    else:
        y = _by_dft_operator(x, half)
    if isinstance(x, ComplexVar):
        return y
    # Where the spectrum of a real signal is real, rounding would otherwise decide between the angles π and -π.
    if isinstance(n, int):
        is_real = as_var(x, 2 * np.arange(int(count)) % n == 0)
    else:
        is_real = 2 * apply(x, "arange", (count,)) % n == 0
    return ComplexVar(y.real, select(is_real, 0, y.imag))


def backward(z: ComplexVar) -> ComplexVar:
    """The unscaled inverse. It is the forward transform, with the parts swapped before and after."""
    y = forward(ComplexVar(z.imag, z.real))
    return ComplexVar(y.imag, y.real)


def backward_to_real(z: ComplexVar, n: Size) -> Var:
    """The unscaled inverse of the first `n // 2 + 1` frequencies of a real signal."""
    if isinstance(n, int) and _is_short(z, n):
        roots = dft_matrix(z.real, n, n // 2 + 1, n)
        z = z * np.where(2 * np.arange(n // 2 + 1) % n, 2, 1).astype(z.real.dtype)  # most count for their conjugate too
        return z.real @ roots.real + z.imag @ roots.imag
    mirrored = z[..., 1 : (n + 1) // 2][..., ::-1].conj()
    whole = zp.concatenate([z, mirrored], -1)
    return backward(whole.with_shape([*z.shape[:-1], n])).real


def _suits_operator(x: AnyVar, n: int) -> bool:
    return n > 1 and n.bit_count() == 1 and emitter_of(real_part(x)).opset >= _FIRST_DFT


def _is_short(x: AnyVar, n: int) -> bool:
    return n <= LONGEST_MATMUL and not _suits_operator(x, n)


def _middle_factor(n: int) -> int:
    return next(factor for factor in range(math.isqrt(n), 0, -1) if n % factor == 0)


def dft_matrix(like: Var, n: int, rows: int, columns: int) -> ComplexVar:
    """The matrix exp(-2πi j k / n), gathered from its n distinct entries. Runtimes constant-fold that on loading."""
    turns = np.arange(n)
    cos, sin = np.cos(2 * np.pi * turns / n), -np.sin(2 * np.pi * turns / n)
    cos[4 * turns % (2 * n) == n], sin[2 * turns % n == 0] = 0, 0
    powers = op.Mod(as_var(like, turns[:rows, None]) * turns[:columns], n)
    return ComplexVar(
        op.Gather(as_var(like, cos, like.dtype), powers), op.Gather(as_var(like, sin, like.dtype), powers)
    )


def _cooley_tukey(x: AnyVar, p: int, q: int) -> ComplexVar:
    """One Cooley–Tukey step: q transforms of length p, the twiddle factors, and p transforms of length q."""
    batch, n = x.shape[:-1], p * q
    columns = forward(x.reshape(*batch, p, q).mT) * dft_matrix(real_part(x), n, q, p)
    return forward(columns.mT).mT.reshape(*batch, n)


def _by_dft_operator(x: AnyVar, half: bool) -> ComplexVar:
    like, n = real_part(x), x.shape[-1]
    if emitter_of(like).opset < _FIRST_DFT:
        raise OpsetError(f"a Fourier transform of length {n} needs the operator DFT, which came with opset 17.")
    stacked = xp.stack([x.real, x.imag], -1) if isinstance(x, ComplexVar) else x[..., None]
    if not (isinstance(n, int) and _suits_operator(x, n)):
        stacked = require_at_least(stacked, n, 1, NEEDS_POINTS).astype(np.float64)
    # At opset 17, the first axis can only be a batch.
    y = op.DFT(stacked if x.ndim > 1 else stacked[None], axis=max(x.ndim - 1, 1), onesided=int(half))
    y = (y if x.ndim > 1 else y[0]).astype(like.dtype).with_shape([*x.shape[:-1], n // 2 + 1 if half else n, 2])
    real, imag = op.Split(y, split=[1, 1], axis=-1)
    return ComplexVar(real.squeeze(-1), imag.squeeze(-1))
