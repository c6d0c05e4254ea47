"""`scipy.fft` and `scipy.fftpack`: NumPy's transforms with SciPy's arguments, and the cosine and sine transforms."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from graph_builder.dims import Size, at_least
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var, apply
from graph_builder.errors import ShapeError, SignatureError, UnsupportedError
from graph_builder.numpy.common.arguments import as_size, integers, one_of, size_list
from graph_builder.numpy.common.assertions import require_at_least
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import Axes, Count, Counts
from graph_builder.numpy.complex.complex_var import AnyOperand, AnyVar, ComplexVar, as_operand, numpy_for
from graph_builder.numpy.fft import routines
from graph_builder.numpy.fft.algorithms import forward
from graph_builder.ops.axes import normalize_axes
from graph_builder.types import Array

_Transform = Callable[..., AnyVar]  # of `like`, an array, a length, an axis and a norm

_LONGEST_MATMUL = 256  # a cosine transform up to this length is a product with a stored matrix
_LARGEST_ODD_FACTOR = 2**31
# Each transform sums the cosine or sine of π (j + a) (k + b) / (n + c), for input j and output k. These are a, b and c.
_OFFSETS = {
    "dct": {1: (0, 0, -1), 2: (0.5, 0, 0), 3: (0, 0.5, 0), 4: (0.5, 0.5, 0)},
    "dst": {1: (1, 1, 1), 2: (0.5, 1, 0), 3: (1, 0.5, 0), 4: (0.5, 0.5, 0)},
}


def _inexact(like: Var, x: AnyOperand, plan: object = None) -> AnyVar:
    if plan is not None:
        raise UnsupportedError("scipy.fft takes no plan.")
    x = as_operand(like, x)
    return as_operand(like, x, x.dtype if x.dtype.kind in "fc" else np.float64)


def _steps(like: Var, x: AnyVar, s: Counts | None, axes: Axes) -> list[tuple[Count | None, int]]:
    """The length and the axis of each transform. A length of None is the transform's default."""
    lengths = None if s is None else size_list(like, s)
    listed = range(-(x.ndim if lengths is None else len(lengths)), 0) if axes is None else integers(axes)
    listed = normalize_axes(listed, x.ndim)
    if lengths is None:
        return [(None, axis) for axis in listed]
    if len(lengths) != len(listed):
        raise ShapeError(f"the shape has {len(lengths)} lengths, for {len(listed)} axes.")
    pairs = zip(lengths, listed, strict=True)
    return [(x.shape[axis] if isinstance(n, int) and n == -1 else n, axis) for n, axis in pairs]


def _register_fourier(name: str, of_last: _Transform, of_others: _Transform) -> None:
    def along_one(
        like: Var,
        x: AnyOperand,
        n: Count | None = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        plan: object = None,
    ) -> AnyVar:
        return of_last(like, _inexact(like, x, plan), n, axis, norm)

    def along_several(
        like: Var,
        x: AnyOperand,
        s: Counts | None = None,
        axes: Axes = None,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        plan: object = None,
    ) -> AnyVar:
        y = _inexact(like, x, plan)
        steps = [(of_others, *step) for step in _steps(like, y, s, axes)]
        if not steps:
            if of_last is not of_others:
                raise ShapeError(f"scipy.fft.{name}n needs at least one axis.")
            return as_operand(like, x)
        steps[-1] = (of_last, *steps[-1][1:])
        # The one real transform comes last if it gives real numbers, and first if it takes them.
        for transform, n, axis in steps if name in ("irfft", "hfft") else reversed(steps):
            y = transform(like, y, n, axis, norm)
        return y

    def along_two(
        like: Var, x: AnyOperand, s: Counts | None = None, axes: Axes = (-2, -1), *args: Any, **kwargs: Any
    ) -> AnyVar:
        return along_several(like, x, s, axes, *args, **kwargs)

    def in_fftpack(
        like: Var, x: AnyOperand, n: Count | None = None, axis: int = -1, overwrite_x: bool = False
    ) -> AnyVar:
        return along_one(like, x, n, axis)

    def several_in_fftpack(
        like: Var, x: AnyOperand, shape: Counts | None = None, axes: Axes = None, overwrite_x: bool = False
    ) -> AnyVar:
        return along_several(like, x, shape, axes)

    for suffix, function in (("", along_one), ("2", along_two), ("n", along_several)):
        replaces(f"scipy.fft:{name}{suffix}")(function)
    if of_last is of_others:
        replaces(f"scipy.fftpack:{name}")(in_fftpack)
        replaces(f"scipy.fftpack:{name}n")(several_in_fftpack)


_register_fourier("fft", routines.fft, routines.fft)
_register_fourier("ifft", routines.ifft, routines.ifft)
_register_fourier("rfft", routines.rfft, routines.fft)
_register_fourier("irfft", routines.irfft, routines.ifft)
_register_fourier("hfft", routines.hfft, routines.fft)
_register_fourier("ihfft", routines.ihfft, routines.ifft)


def _trigonometric(kind: str, type: int, x: Var, orthogonalize: bool) -> Var:
    """The unscaled transform along the last axis."""
    n, (a, b, c) = x.shape[-1], _OFFSETS[kind][type]
    x = require_at_least(x, n, 1 + (c < 0), f"a {kind} of type {type} needs more points")
    at: Any = np.arange(n, dtype=np.float64) if isinstance(n, int) else apply(x, "arange", (n,)).astype(np.float64)
    half_period: Any = n + c if isinstance(n, int) else as_var(x, n + c, np.float64)
    j, k = at + a, at + b
    # A sample on an axis of symmetry counts once in the period, and each other one twice.
    before = np.where((j == 0) | (j == half_period), math.sqrt(2) if orthogonalize else 1.0, 2.0)
    after = np.where((k == 0) | (k == half_period), math.sqrt(0.5) if orthogonalize else 1.0, 1.0)
    if isinstance(n, int) and n <= _LONGEST_MATMUL:
        angles = np.pi * (np.outer(j, k) % (2 * half_period)) / half_period
        return x @ as_var(x, before[:, None] * (np.cos if kind == "dct" else np.sin)(angles) * after, x.dtype)

    def twiddled(z: AnyVar, weights: Any, turns: Any, offset: float) -> AnyVar:
        factors = weights * np.exp(-1j * np.pi * offset * turns / half_period) if offset else weights
        return z * as_operand(x, factors, x.dtype)

    spectrum = routines.resized(forward(routines.resized(twiddled(x, before, at, b), 2 * (n + c))), n)
    y = twiddled(spectrum, after, k, a)
    return y.real if kind == "dct" else -y.imag


def _register_trigonometric(name: str) -> None:
    kind, is_inverse = name.removeprefix("i"), name.startswith("i")

    def along_one(
        like: Var,
        x: AnyOperand,
        type: int = 2,
        n: Count | None = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> AnyVar:
        one_of("the type", type, 1, 2, 3, 4)
        type = {2: 3, 3: 2}.get(type, type) if is_inverse else type
        y = _inexact(like, x)
        y = numpy_for(y).moveaxis(y, axis, -1)
        length = routines.transform_length(like, n, y.shape[-1])
        y = routines.resized(y, length)
        if isinstance(y, ComplexVar) and orthogonalize not in (None, norm == "ortho"):
            raise UnsupportedError(f"scipy.fft.{name} ignores orthogonalize= for complex numbers. Leave it out.")
        orthogonalize = norm == "ortho" if orthogonalize is None else orthogonalize
        transform = partial(_trigonometric, kind, type, orthogonalize=orthogonalize)
        y = y.map(transform) if isinstance(y, ComplexVar) else transform(y)
        return routines.normalized(like, y, 2 * (length + _OFFSETS[kind][type][2]), axis, norm, is_inverse)

    def along_several(
        like: Var,
        x: AnyOperand,
        type: int = 2,
        s: Counts | None = None,
        axes: Axes = None,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> AnyVar:
        y = as_operand(like, x)
        for n, axis in _steps(like, y, s, axes):
            y = along_one(like, y, type, n, axis, norm, orthogonalize=orthogonalize)
        return y

    def unscaled(norm: str | None) -> str | None:
        """fftpack does not scale an inverse."""
        return {None: "forward", "backward": "forward", "forward": "backward"}.get(norm, norm) if is_inverse else norm

    def in_fftpack(
        like: Var,
        x: AnyOperand,
        type: int = 2,
        n: Count | None = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
    ) -> AnyVar:
        return along_one(like, x, type, n, axis, unscaled(norm))

    def several_in_fftpack(
        like: Var,
        x: AnyOperand,
        type: int = 2,
        shape: Counts | None = None,
        axes: Axes = None,
        norm: str | None = None,
        overwrite_x: bool = False,
    ) -> AnyVar:
        return along_several(like, x, type, shape, axes, unscaled(norm))

    replaces(f"scipy.fft:{name}")(along_one)
    replaces(f"scipy.fft:{name}n")(along_several)
    replaces(f"scipy.fftpack:{name}")(in_fftpack)
    replaces(f"scipy.fftpack:{name}n")(several_in_fftpack)


for _name in ("dct", "idct", "dst", "idst"):
    _register_trigonometric(_name)


@cache
def _products(primes: Sequence[int]) -> Array:
    """The numbers that have no other prime factors than these."""
    products = np.ones(1, np.int64)
    for prime in primes:
        products = np.outer(products, prime ** np.arange(int(math.log(_LARGEST_ODD_FACTOR, prime)) + 1)).ravel()
        products = products[products <= _LARGEST_ODD_FACTOR]
    return products


def smooth_length(like: Var, least: Size, odd_primes: tuple[int, ...]) -> Size:
    """The first length from `least` on whose prime factors are 2 and these. That of 0 is 0."""
    target: Any = np.float64(least) if isinstance(least, int) else as_var(like, least, np.float64)
    odd = _products(odd_primes).astype(np.float64)
    # Half a unit keeps the logarithm's rounding away from the integers.
    doublings = np.ceil(np.log(np.maximum(np.ceil(target / odd) - 0.5, 0.75)) / math.log(2))
    extra = (np.round((odd * 2.0**doublings).min()) * (target > 0) - target).astype(np.int64)
    return least + as_size(extra if isinstance(extra, Var) else int(extra))


@replaces("scipy.fft:next_fast_len")
def next_fast_len(like: Var, target: Count, real: bool = False) -> Size:
    (least,) = map(as_size, size_list(like, target))
    if at_least(-1, least):
        raise SignatureError(f"the target of next_fast_len cannot be negative, as {least} is.")
    return smooth_length(like, least, (3, 5) if real else (3, 5, 7, 11))


@replaces("scipy.fftpack:next_fast_len")
def _next_fast_len_in_fftpack(like: Var, target: Count) -> Size:
    return next_fast_len(like, target, real=True)
