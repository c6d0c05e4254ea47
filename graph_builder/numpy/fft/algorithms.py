"""The discrete Fourier transform along the last axis, by the algorithm that suits its length.

onnxruntime's DFT takes ten times NumPy's time for a power of two. For other lengths it takes a hundred times, and loses
up to half the digits of float32. So a short transform is a MatMul, a longer one has a MatMul for each factor of its
length, and one with a large prime factor is a convolution. The factors of a free length are found when the model runs.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graph_builder.dims import Size, maximum, same
from graph_builder.dsl.control import cond
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.errors import OpsetError
from graph_builder.numpy.common.arguments import as_size
from graph_builder.numpy.common.assertions import require_at_least
from graph_builder.numpy.common.lookup_tables import lookup
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import op, xp
from graph_builder.numpy.complex.complex_var import AnyVar, ComplexVar, real_part, zp

NEEDS_POINTS = "a Fourier transform needs at least one point"
_FIRST_DFT = 17
_LONGEST_MATMUL = 512  # of a transform or a stage. A real one in float32 is faster up to here than two stages
_RADIX = 64  # up to this length, a stage's MatMul costs no more than its other nodes
# With a free length, DFT is faster for shorter rows, or fewer points in all: it is done before the tables are computed.
_SHORTEST_FREE, _FEWEST_POINTS = 16, 2048


class _Plan(NamedTuple):
    """The tables of a transform in stages: a matrix for each, and the factors between them."""

    matrices: list[ComplexVar]
    twiddles: list[ComplexVar]


def forward(x: AnyVar, half: bool = False) -> ComplexVar:
    """The unscaled transform of a Var or a ComplexVar. With `half`, only the frequencies that are not negative."""
    like, n = real_part(x), x.shape[-1]
    count = n // 2 + 1 if half else n
    if _is_short(x, n, count):
        return zp.matmul(x, _dft_matrix(like, n, n, count))
    if not isinstance(n, int):
        y = _of_free_length(x, count, half)
    elif max(factors := _fixed_factors(n)) <= _LONGEST_MATMUL:
        y = _cooley_tukey(x, _plan(like, factors), count, half)
    else:
        y = _bluestein(x, _factors_of_at_least(2 * n), count)
    if isinstance(x, ComplexVar):
        return y
    # Where the spectrum of a real signal is real, rounding would otherwise decide between the angles π and -π.
    return ComplexVar(y.real, select(_is_own_conjugate(like, n, count), 0, y.imag))


def backward(z: ComplexVar) -> ComplexVar:
    """The unscaled inverse. It is the forward transform, with the parts swapped before and after."""
    return _swapped(forward(_swapped(z)))


def backward_to_real(z: ComplexVar, n: Size) -> Var:
    """The unscaled inverse of the first `n // 2 + 1` frequencies of a real signal."""
    count = n // 2 + 1
    weights = 2 - _is_own_conjugate(z.real, n, count).astype(z.real.dtype)  # most count for their conjugate too
    if isinstance(n, int) and n <= _LONGEST_MATMUL:
        roots = _dft_matrix(z.real, n, count, n) * weights[:, None]
        return z.real @ roots.real + z.imag @ roots.imag
    z = ComplexVar(z.real * weights, z.imag * (2 * weights - 2))
    return backward(_padded(z, n)).real


def _is_short(x: AnyVar, n: Size, count: Size) -> bool:
    """Whether one MatMul is faster than two stages. Its time grows with the bytes in a row of the matrix."""
    return isinstance(n, int) and (n <= 2 * _RADIX or int(count) * x.dtype.itemsize <= 4 * (_LONGEST_MATMUL // 2 + 1))


def _swapped(z: ComplexVar) -> ComplexVar:
    return ComplexVar(z.imag, z.real)


def _padded(z: ComplexVar, n: Size) -> ComplexVar:
    widths = [*[0] * (2 * z.ndim - 1), n - z.shape[-1]]
    return z.map(lambda part: op.Pad(part, widths)).with_shape((*z.shape[:-1], n))


def _first(z: ComplexVar, count: Size) -> ComplexVar:
    return z if same(z.shape[-1], count) else z[..., :count].with_shape((*z.shape[:-1], count))


def _iota(like: Var, count: Size) -> Var:
    """It is a Range for a fixed count too, so that long tables are computed on loading and take no room in the file."""
    return op.Range(as_var(like, 0), count, 1).with_shape((count,))


def _is_own_conjugate(like: Var, n: Size, count: Size) -> Var:
    frequencies = _iota(like, count)
    return (frequencies == 0) | (2 * frequencies == n)


def _roots(like: Var, n: Size, powers: Var) -> ComplexVar:
    """exp(-2πi powers / n). onnxruntime 1.23 has no Cos of float64."""
    angles = powers.astype(np.float64) * (-2 * np.pi / as_var(like, n, np.float64))
    return ComplexVar(op.Sin(angles + np.pi / 2).astype(like.dtype), op.Sin(angles).astype(like.dtype))


def _dft_matrix(like: Var, n: Size, rows: Size, columns: Size) -> ComplexVar:
    """The matrix exp(-2πi j k / n), gathered from its n distinct entries. Runtimes constant-fold that on loading."""
    if isinstance(n, int):
        turns = np.arange(n)
        cos, sin = np.cos(2 * np.pi * turns / n), -np.sin(2 * np.pi * turns / n)
        cos[4 * turns % (2 * n) == n], sin[2 * turns % n == 0] = 0, 0
        entries = ComplexVar(as_var(like, cos, like.dtype), as_var(like, sin, like.dtype))
    else:
        entries = _roots(like, n, _iota(like, n))
    powers = op.Mod(_iota(like, rows)[:, None] * _iota(like, columns), n)
    return entries.map(lambda part: lookup(part, powers))


def _fixed_factors(n: int) -> list[int]:
    """As few factors as keep them near the radix, and as equal as they can be."""
    stages = math.ceil(math.log(n, 2 * _RADIX))
    factor = next(each for each in range(math.floor(n ** (1 / max(stages, 1)) + 0.5), 0, -1) if n % each == 0)
    return [n] if factor in (1, n) else [factor, *_fixed_factors(n // factor)]


def _factors_of_at_least(n: int) -> list[int]:
    stages = math.ceil(math.log(n, 2 * _RADIX))
    return [math.floor(n ** (1 / stages)) + 1] * stages


def _plan(like: Var, factors: Sequence[Size]) -> _Plan:
    matrices = {radix: _dft_matrix(like, radix, radix, radix) for radix in dict.fromkeys(factors)}
    twiddles = [_twiddles(like, factors[stage], factors[stage + 1 :]) for stage in range(len(factors) - 1)]
    return _Plan([matrices[radix] for radix in factors], twiddles)


def _cooley_tukey(x: AnyVar, plan: _Plan, count: Size, half: bool = False) -> ComplexVar:
    """The first frequencies, by decimation in frequency. A stage multiplies from the left, and so moves no data."""
    batch = x.shape[:-1]
    rows, last, shapes = math.prod(batch), plan.matrices[-1], []
    for matrix, twiddles in zip(plan.matrices, plan.twiddles, strict=False):
        x = zp.matmul(matrix, x.reshape(rows, *twiddles.shape)) * twiddles
        shapes.append((rows, twiddles.shape[0]))
        rows *= twiddles.shape[0]
    y = zp.matmul(x, _first(last, last.shape[0] // 2 + 1) if half else last)
    width = y.shape[-1]
    for shape in reversed(shapes):
        y = y.reshape(*shape, width).mT
        width *= shape[1]
    return _first(y.reshape(*batch, width), count)


def _twiddles(like: Var, radix: Size, rest: Sequence[Size]) -> ComplexVar:
    """A large table is the product of two small ones, since Sin is slow."""
    length, rows = math.prod(rest), _iota(like, radix)[:, None]
    fine = _roots(like, radix * length, rows * _iota(like, rest[-1]))
    if len(rest) == 1:
        return fine
    middle = math.prod(rest[:-1])
    coarse = _roots(like, radix * middle, rows * _iota(like, middle))
    return (coarse[:, :, None] * fine[:, None]).reshape(radix, length)


def _bluestein(x: AnyVar, factors: Sequence[Size], count: Size) -> ComplexVar:
    """A convolution with a chirp, by transforms whose length has these factors and is at least twice that of `x`."""
    like, batch, n, length = real_part(x), x.shape[:-1], x.shape[-1], math.prod(factors)
    steps, rows = _iota(like, n), math.prod(batch)
    chirp = _roots(like, 2 * n, op.Mod(steps * steps, 2 * n))
    taps = zp.concatenate([_padded(chirp, length - n + 1), chirp[:0:-1]]).conj().with_shape((length,))
    both = zp.concatenate([taps[None], _padded((chirp * x).reshape(rows, n), length)])
    plan = _plan(like, factors)
    spectra = _cooley_tukey(both, plan, length)
    y = _swapped(_cooley_tukey(_swapped(spectra[1:] * spectra[0]), plan, length))
    return (_first(y, count) * (_first(chirp, count) / as_var(like, length, like.dtype))).reshape(*batch, count)


def _of_free_length(x: AnyVar, count: Size, half: bool) -> ComplexVar:
    like, n = real_part(x), x.shape[-1]
    if emitter_of(like).opset < _FIRST_DFT:
        raise OpsetError(f"a Fourier transform of length {n} needs the operator DFT, which came with opset 17.")
    length, points = as_var(like, n), as_var(like, x.size)

    def by_matmuls() -> tuple[Var, Var]:
        side = ((2 * length).astype(np.float64) ** (1 / 3)).astype(np.int64) + 1
        candidates = op.Range(as_var(like, 1), op.Max(side, _RADIX) + 1, 1)

        def largest_divisor(number: Var) -> Var:
            return op.ReduceMax(candidates * (op.Mod(number, candidates) == 0), keepdims=0)

        last = largest_divisor(length)
        middle = largest_divisor(op.Div(length, last))
        first = op.Div(length, last * middle)
        rows = x.reshape(_positive(op.Div(points, length)), n)
        parts = cond(
            (first <= 2 * _LONGEST_MATMUL) & (first * first <= 16 * points),
            lambda: _parts(_cooley_tukey(rows, _plan(like, [*map(_positive, (first, middle, last))]), count, half)),
            lambda: _parts(_bluestein(rows, [_positive(side)] * 3, count)),
        )
        return _parts(ComplexVar(*parts).reshape(*x.shape[:-1], count))

    is_small = (points < _FEWEST_POINTS) | (length < _SHORTEST_FREE)
    y = ComplexVar(*cond(is_small, lambda: _by_dft_operator(x, count, half), by_matmuls))
    return y.with_shape((*x.shape[:-1], count))


def _positive(count: Var) -> Size:
    """A computed size that is provably not 0, which spares each MatMul its guards."""
    return maximum(as_size(count), 1)


def _parts(z: ComplexVar) -> tuple[Var, Var]:
    return z.real, z.imag


def _by_dft_operator(x: AnyVar, count: Size, half: bool) -> tuple[Var, Var]:
    like, n = real_part(x), x.shape[-1]
    stacked = xp.stack([x.real, x.imag], -1) if isinstance(x, ComplexVar) else x[..., None]
    stacked = require_at_least(stacked, n, 1, NEEDS_POINTS).astype(np.float64)
    # At opset 17, the first axis can only be a batch.
    y = op.DFT(stacked if x.ndim > 1 else stacked[None], axis=max(x.ndim - 1, 1), onesided=int(half))
    y = (y if x.ndim > 1 else y[0]).astype(like.dtype).with_shape([*x.shape[:-1], count, 2])
    real, imag = op.Split(y, split=[1, 1], axis=-1)
    return real.squeeze(-1), imag.squeeze(-1)
