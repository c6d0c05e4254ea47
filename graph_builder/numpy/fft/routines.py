"""`numpy.fft`: lengths, axes and scaling. `algorithms` computes the transforms."""

from collections.abc import Callable, Sequence
from functools import partial
from types import EllipsisType

import numpy as np

from graph_builder.dims import Size, at_least, maximum, same
from graph_builder.dsl.numpy_dispatch import FUNCTIONS, implements
from graph_builder.dsl.var import Var, apply, sizes
from graph_builder.errors import DTypeError, ShapeError, SignatureError
from graph_builder.numpy.common.arguments import as_size, axes_of, integers, size_list
from graph_builder.numpy.common.assertions import require_at_least
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import Axes, Count, Number, Operand, xp
from graph_builder.numpy.complex.complex_var import (
    AnyOperand,
    AnyVar,
    ComplexVar,
    SameVar,
    as_complex,
    as_operand,
    numpy_for,
    part_dtype,
    real_part,
)
from graph_builder.numpy.fft.algorithms import NEEDS_POINTS, backward, backward_to_real, forward
from graph_builder.ops.axes import normalize_axis

OPPOSITE_NORM = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _signal(like: Var, a: AnyOperand, axis: int) -> AnyVar:
    """The operand in the precision that NumPy transforms it in, with `axis` moved last."""
    x = as_operand(like, a)
    sizes(real_part(x))
    x = as_operand(like, x, part_dtype(x.dtype) if x.dtype.kind in "fc" else np.float64)
    return numpy_for(x).moveaxis(x, normalize_axis(integers(axis)[0], x.ndim), -1)


def transform_length(like: Var, n: Count | None, default: Size) -> Size:
    (length,) = [default] if n is None else map(as_size, size_list(like, n))
    if at_least(0, length):
        raise ShapeError(f"a Fourier transform needs at least one point, not {length}.")
    return length


def resized(x: AnyVar, n: Size) -> AnyVar:
    """`x` truncated or zero-padded to the length `n` along its last axis."""
    *batch, size = x.shape
    if not at_least(size, n):
        x = numpy_for(x).pad(x, [*[(0, 0)] * len(batch), (0, maximum(n - size, 0))])
    return x if same(x.shape[-1], n) else x[..., :n].with_shape([*batch, n])


def normalized(like: Var, y: SameVar, n: Size, axis: int, norm: str | None, is_inverse: bool) -> SameVar:
    if norm not in OPPOSITE_NORM:
        raise SignatureError(f"norm is 'backward', 'ortho' or 'forward', not {norm!r}.")
    if norm == "ortho" or (norm == "forward") != is_inverse:
        count = n if isinstance(n, int) else as_var(like, n, part_dtype(y.dtype))
        y = numpy_for(y).divide(y, count**0.5 if norm == "ortho" else count)
    return numpy_for(y).moveaxis(y, -1, axis)


@implements("fft.fft")
def fft(like: Var, a: AnyOperand, n: Count | None = None, axis: int = -1, norm: str | None = None) -> ComplexVar:
    x = _signal(like, a, axis)
    n = transform_length(like, n, x.shape[-1])
    return normalized(like, forward(resized(x, n)), n, axis, norm, is_inverse=False)


@implements("fft.ifft")
def ifft(like: Var, a: AnyOperand, n: Count | None = None, axis: int = -1, norm: str | None = None) -> ComplexVar:
    x = _signal(like, a, axis)
    n = transform_length(like, n, x.shape[-1])
    x = resized(x, n)
    y = backward(x) if isinstance(x, ComplexVar) else forward(x).conj()
    return normalized(like, y, n, axis, norm, is_inverse=True)


@implements("fft.rfft")
def rfft(like: Var, a: AnyOperand, n: Count | None = None, axis: int = -1, norm: str | None = None) -> ComplexVar:
    x = _signal(like, a, axis)
    if isinstance(x, ComplexVar):
        raise DTypeError("numpy.fft.rfft takes real numbers. For complex ones, use numpy.fft.fft.")
    n = transform_length(like, n, x.shape[-1])
    return normalized(like, forward(resized(x, n), half=True), n, axis, norm, is_inverse=False)


@implements("fft.irfft")
def irfft(like: Var, a: AnyOperand, n: Count | None = None, axis: int = -1, norm: str | None = None) -> Var:
    z = as_complex(like, _signal(like, a, axis))
    n = transform_length(like, n, 2 * z.shape[-1] - 2)
    z = as_complex(like, resized(z, n // 2 + 1))
    z = ComplexVar(require_at_least(z.real, n, 1, NEEDS_POINTS), z.imag)
    y = normalized(like, backward_to_real(z, n), n, axis, norm, is_inverse=True)
    return y.astype(np.float16) if getattr(a, "dtype", None) == np.float16 else y


@implements("fft.hfft")
def hfft(like: Var, a: AnyOperand, n: Count | None = None, axis: int = -1, norm: str | None = None) -> Var:
    return irfft(like, as_operand(like, a).conj(), n, axis, OPPOSITE_NORM.get(norm, norm))


@implements("fft.ihfft")
def ihfft(like: Var, a: AnyOperand, n: Count | None = None, axis: int = -1, norm: str | None = None) -> ComplexVar:
    return rfft(like, a, n, axis, OPPOSITE_NORM.get(norm, norm)).conj()


def _over_axes(
    of_last: Callable[..., AnyVar],
    of_others: Callable[..., AnyVar],
    default_axes: Sequence[int] | None,
    like: Var,
    a: AnyOperand,
    s: Sequence[Count | None] | None = None,
    axes: Sequence[int] | EllipsisType | None = ...,
    norm: str | None = None,
) -> AnyVar:
    x = as_operand(like, a)
    axes = default_axes if axes is ... else axes
    axes = range(-len(x.shape if s is None else s), 0) if axes is None else axes
    lengths = [None] * len(axes) if s is None else list(s)
    if len(lengths) != len(axes):
        raise ShapeError(f"s has {len(lengths)} lengths, for {len(axes)} axes.")
    steps = []
    for n, axis in zip(lengths, integers(axes), strict=True):
        is_whole = isinstance(n, (int, np.integer)) and n == -1
        steps.append((of_others, x.shape[normalize_axis(axis, x.ndim)] if is_whole else n, axis))
    steps[-1:] = [(of_last, *step[1:]) for step in steps[-1:]]
    # Only the last axis has a real transform, so it comes first in a forward transform and last in an inverse one.
    for transform, n, axis in steps if of_last is irfft else reversed(steps):
        x = transform(like, x, n, axis, norm)
    return x


for _last, _others in ((fft, fft), (ifft, ifft), (rfft, fft), (irfft, ifft)):
    FUNCTIONS[f"fft.{_last.__name__}n"] = partial(_over_axes, _last, _others, None)
    FUNCTIONS[f"fft.{_last.__name__}2"] = partial(_over_axes, _last, _others, (-2, -1))


def _shifted(sign: int, like: Var, x: Operand, axes: Axes = None) -> Var:
    x = as_var(like, x)
    for axis in axes_of(x, axes):
        x = xp.roll(x, sign * (x.shape[axis] // 2), axis)
    return x


FUNCTIONS["fft.fftshift"], FUNCTIONS["fft.ifftshift"] = partial(_shifted, 1), partial(_shifted, -1)


@implements("fft.fftfreq")
def fftfreq(like: Var, n: Count, d: Number = 1.0, device: str | None = None) -> Var:
    (n,) = size_list(like, n)
    return _frequencies((apply(like, "arange", (n,)) + n // 2) % n - n // 2, n, d)


@implements("fft.rfftfreq")
def rfftfreq(like: Var, n: Count, d: Number = 1.0, device: str | None = None) -> Var:
    (n,) = size_list(like, n)
    return _frequencies(apply(like, "arange", (n // 2 + 1,)), n, d)


def _frequencies(cycles: Var, n: Count, spacing: Number) -> Var:
    return require_at_least(cycles, n, 1, NEEDS_POINTS) * (1 / (as_var(cycles, n, np.float64) * spacing))
