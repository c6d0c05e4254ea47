"""`torch.fft`, and short-time Fourier transforms."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import Size, same
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var, apply
from graph_builder.frontends.torch.context import check, like, result_dtype
from graph_builder.frontends.torch.promotion import cast, op_math
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.complex.complex_var import AnyVar, ComplexVar, by_parts
from graph_builder.numpy.fft.routines import OPPOSITE_NORM, resized
from graph_builder.scipy.signal.segments import frames

_NORMS = ("backward", "ortho", "forward")  # by their numbers in ATen, for a forward transform
_PADDINGS = {"replicate": "edge", "circular": "wrap"}


def _transform(name: str, x: AnyVar, n: Any, dim: Any, norm: str | None) -> Any:
    return apply(like(), f"fft.{name}", (cast(x, op_math(result_dtype())), n, dim, norm))


def _hfftn(x: AnyVar, sizes: Sequence[Size] | None, dim: Sequence[int] | None, norm: str | None) -> Any:
    return _irfftn(x.conj(), sizes, dim, OPPOSITE_NORM[norm])


def _ihfftn(x: Var, sizes: Sequence[Size] | None, dim: Sequence[int] | None, norm: str | None) -> Any:
    return _transform("rfftn", x, sizes, dim, OPPOSITE_NORM[norm]).conj()


def _irfftn(x: AnyVar, sizes: Sequence[Size] | None, dim: Sequence[int] | None, norm: str | None) -> Any:
    """A last size of -1 stands for the default, which is not the input's."""
    given = [*sizes[:-1], None] if sizes and same(sizes[-1], -1) else sizes
    return _transform("irfftn", x, given, dim, norm)


_OVER_AXES: dict[str, Callable[..., Any]] = {
    **{name: partial(_transform, f"{name}n") for name in ("fft", "ifft", "rfft")},
    "irfft": _irfftn,
    "hfft": _hfftn,
    "ihfft": _ihfftn,
}
for _name, _function in _OVER_AXES.items():
    converts(getattr(aten, f"fft_{_name}"))(partial(_transform, _name))
    converts(getattr(aten, f"fft_{_name}2"), getattr(aten, f"fft_{_name}n"))(_function)


@converts(aten._fft_c2c)
def complex_to_complex(z: ComplexVar, dim: Sequence[int], norm: int, forward: bool) -> Any:
    return _transform("fftn" if forward else "ifftn", z, None, dim, _NORMS[norm if forward else 2 - norm])


@converts(aten._fft_r2c)
def real_to_complex(x: Var, dim: Sequence[int], norm: int, onesided: bool) -> Any:
    return _transform("rfftn" if onesided else "fftn", x, None, dim, _NORMS[norm])


@converts(aten._fft_c2r)
def complex_to_real(z: ComplexVar, dim: Sequence[int], norm: int, last: Size) -> Any:
    return _transform("irfftn", z, [*[None] * (len(dim) - 1), last], dim, _NORMS[2 - norm])


converts(aten.fft_fftshift)(lambda x, dim: np.fft.fftshift(x, dim))
converts(aten.fft_ifftshift)(lambda x, dim: np.fft.ifftshift(x, dim))
converts(aten.fft_fftfreq)(lambda n, spacing: apply(like(), "fft.fftfreq", (n, spacing)))
converts(aten.fft_rfftfreq)(lambda n, spacing: apply(like(), "fft.rfftfreq", (n, spacing)))


def _centered(window: AnyVar | None, length: Size | None, n_fft: int, dtype: Any) -> AnyVar:
    """The window in the middle of a frame."""
    window = xp.ones(n_fft if length is None else length, dtype, like=like()) if window is None else window
    before = (n_fft - window.shape[0]) // 2
    return window if same(window.size, n_fft) else xp.pad(window, (before, n_fft - window.size - before))


def _padded(x: AnyVar, count: Size, mode: str = "constant") -> AnyVar:
    return xp.pad(x, [*[(0, 0)] * (x.ndim - 1), (count, count)], _PADDINGS.get(mode, mode))


@converts(aten.stft.default)
def stft(
    x: AnyVar,
    n_fft: int,
    hop: int | None,
    length: int | None,
    window: AnyVar | None,
    normalized: bool,
    onesided: bool | None,
    _return_complex: bool | None,
    align_to_window: bool | None,
) -> AnyVar:
    hop = hop or n_fft // 4
    if align_to_window:
        x = _padded(x, (n_fft - (length or n_fft)) // 2)
    window = _centered(window, length, n_fft, x.real.dtype)
    is_onesided = isinstance(x, Var) and isinstance(window, Var) if onesided is None else onesided
    segments = frames(x, n_fft, hop, (x.shape[-1] - n_fft) // hop + 1) * window
    z = _transform("rfft" if is_onesided else "fft", segments, None, -1, _NORMS[normalized]).mT
    spectrum: AnyVar = z if result_dtype().kind == "c" else xp.stack([z.real, z.imag], -1)
    return spectrum


@converts(aten.stft.center)
def centered_stft(
    x: AnyVar, n_fft: int, hop: int | None, length: int | None, window: Any, center: bool, mode: str, *others: Any
) -> AnyVar:
    return stft(_padded(x, n_fft // 2, mode) if center else x, n_fft, hop, length, window, *others)


def _overlap_add(hop: int, columns: Var) -> Var:
    """The signal whose frames are the columns of a matrix, or of a stack of them."""
    *batch, n, count = columns.shape
    total = n + hop * (count - 1)
    return op.Col2Im(columns if batch else columns[None], [1, total], [1, n], strides=[1, hop]).reshape(*batch, total)


@converts(aten.istft)
def istft(
    z: ComplexVar,
    n_fft: int,
    hop: int | None,
    window_length: int | None,
    window: AnyVar | None,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: Size | None,
    return_complex: bool,
) -> AnyVar:
    weights = _centered(window, window_length, n_fft, z.real.dtype)[:, None]
    # A real signal comes from the frequencies that are not negative, even if all are given.
    columns = _transform("ifft" if return_complex else "irfft", z, n_fft, -2, _NORMS[normalized]) * weights
    start = n_fft // 2 if center else 0
    kept = slice(start, start + length if length is not None else -start or None)
    signal, envelope = (
        by_parts(partial(_overlap_add, hop or n_fft // 4), each)[..., kept]
        for each in (columns, xp.broadcast_to(weights * weights, columns.shape[-2:]))
    )
    check((abs(envelope) >= 1e-11).all(), "istft needs windows that cover the whole signal")
    return signal / envelope if length is None else resized(signal / envelope, length)
