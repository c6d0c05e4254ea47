"""Interpolation. It is a `Resize` where that samples at torch's coordinates, and else a gather along each axis."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graph_builder.dims import Size, divide_exactly, same
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.context import like
from graph_builder.frontends.torch.promotion import cast, widened
from graph_builder.frontends.torch.registry import converts
from graph_builder.frontends.torch.scalars import as_size
from graph_builder.types import DType


class _Axis(NamedTuple):
    number: int
    old: Size
    new: Size
    factor: float | None  # as the user gave it. It need not be `new / old`

    @property
    def is_by_sizes(self) -> bool:
        """Whether the factor is the ratio of the sizes."""
        numerator, denominator = (self.factor or 1).as_integer_ratio()
        return self.factor is None or same(self.old * numerator, self.new * denominator)

    @property
    def whole_factor(self) -> int | None:
        count = divide_exactly(self.new, self.old)
        return count if isinstance(count, int) and count and self.is_by_sizes else None

    def step(self, dtype: DType, aligned: bool = False) -> Var:
        """How far apart in the input two neighbours of the result are."""
        old, new = cast(self.old, dtype), cast(self.new, dtype)
        step: Var = old / new if self.factor is None else cast(1 / self.factor, dtype)
        return op.Where(new > 1, (old - 1) / (new - 1), 0) if aligned else step

    def positions(self, dtype: DType) -> Var:
        return xp.arange(self.new, like=like()).astype(dtype)

    def clipped(self, indices: Var) -> Var:
        return op.Min(op.Max(indices, 0), self.old - 1)


def _scaled(size: Size, factor: float) -> Size:
    numerator, denominator = factor.as_integer_ratio()
    if isinstance(size, int):
        return int(size * factor)
    return size * numerator // denominator if denominator <= 64 else as_size((cast(size, float) * factor).astype(int))


def _axes(x: Var, sizes: Sequence[Size] | None, factors: Sequence[float | None] | None) -> list[_Axis]:
    olds, factors = x.shape[2:], factors or [None] * (x.ndim - 2)
    sizes = sizes or [_scaled(old, float(factor or 1)) for old, factor in zip(olds, factors, strict=True)]
    return [_Axis(*each) for each in zip(range(2, x.ndim), olds, sizes, factors, strict=True)]


def _repeats(axis: _Axis, offset: float) -> int | None:
    """How often each element is repeated, if that is all. For some factors, torch's float32 falls just short."""
    if (count := axis.whole_factor) is None:
        return None
    steps = np.arange(axis.new if isinstance(axis.new, int) else 2**16)
    found = ((steps + offset).astype(np.float32) * np.float32(1 / count)).astype(np.int64)
    return count if np.array_equal(found, steps // count) else None


def _nearest(offset: float, x: Var, axes: list[_Axis]) -> Var:
    counts = [_repeats(axis, offset) for axis in axes]
    if None not in counts:
        scales = np.array([1, 1, *counts], np.float32)
        return op.Resize(x, None, scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    dtype = np.dtype(np.float64 if x.dtype == np.float64 else np.float32)
    for axis in reversed(axes):
        step = axis.step(dtype)
        if len(axes) == 2 and not offset and not axis.is_by_sizes:
            # Torch's kernel for small images ignores the factor where the size stays or doubles.
            is_whole = cast(axis.new == axis.old, bool) | cast(axis.new == 2 * axis.old, bool)
            is_small = cast(axes[0].new + axes[1].new <= 128, bool)
            step = op.Where(is_whole & is_small, axis._replace(factor=None).step(dtype), step)
        places = ((axis.positions(dtype) + offset) * step).astype(np.float32)
        x = op.Gather(x, op.Min(places.astype(np.int64), axis.old - 1), axis=axis.number)
    return x


def _cubic(distance: Var, a: float) -> Var:
    near, far = ((a + 2) * distance - (a + 3)) * distance * distance + 1, ((distance - 5) * distance + 8) * distance - 4
    return op.Where(distance < 1, near, op.Where(distance < 2, far * a, 0))


class _Filter(NamedTuple):
    mode: str | None  # of Resize
    reach: int
    weight: Callable[[Var], Var]  # by distance
    antialias: bool = False


_LINEAR = _Filter("linear", 1, lambda distance: op.Relu(1 - distance))
_CUBIC = _Filter("cubic", 2, partial(_cubic, a=-0.75))
_FILTERS = {
    "upsample_linear1d": _LINEAR,
    "upsample_bilinear2d": _LINEAR,
    "upsample_trilinear3d": _LINEAR,
    "upsample_bicubic2d": _CUBIC,
    "_upsample_bilinear2d_aa": _LINEAR._replace(antialias=True),
    "_upsample_bicubic2d_aa": _Filter("cubic", 2, partial(_cubic, a=-0.5), True),
    "_upsample_lanczos2d_aa": _Filter(None, 3, lambda d: op.Where(d < 3, xp.sinc(d) * xp.sinc(d / 3), 0), True),
}


def _taps(kind: _Filter, axis: _Axis, aligned: bool, dtype: DType) -> tuple[Var, Var]:
    """The positions that each element of the result reads, which may lie outside the input, and their weights."""
    step, positions = axis.step(dtype, aligned), axis.positions(dtype)[:, None]
    if (kind is _LINEAR or kind.antialias) and not axis.is_by_sizes:  # a size that stays is copied
        step = op.Where(cast(axis.new == axis.old, bool), 1, step)
    if not kind.antialias:
        places = positions * step if aligned else (positions + 0.5) * step - 0.5
        places = op.Relu(places) if kind is _LINEAR else places
        taps = op.Floor(places) + np.arange(1 - kind.reach, 1 + kind.reach, dtype=dtype)
        return taps.astype(np.int64), kind.weight(op.Abs(taps - places))
    widening, centers = op.Max(step, 1), (positions + 0.5) * step
    support = widening * kind.reach
    first, end = (
        axis._replace(old=axis.old + 1).clipped((centers + side + 0.5).astype(int)) for side in (-support, support)
    )
    taps = first + op.Range(0, op.Ceil(support).astype(np.int64) * 2 + 1, 1)
    weights = op.Where(taps < end, kind.weight(op.Abs((taps.astype(dtype) - centers + 0.5) / widening)), 0)
    total = op.ReduceSum(weights, [1])
    return op.Min(taps, end - 1), weights / op.Where(total == 0, 1, total)


def _weighted_sum(x: Var, axis: _Axis, taps: Var, weights: Var) -> Var:
    values = op.Gather(x, axis.clipped(taps), axis=axis.number)
    behind = [None] * (x.ndim - 1 - axis.number)
    return op.ReduceSum(values * weights[(..., *behind)], [axis.number + 1], keepdims=0)


def _in_fixed_point(kind: _Filter, x: Var, axis: _Axis, aligned: bool) -> Var:
    """For uint8, torch rounds the weights to int16 with as many binary places as fit, and rounds after each axis."""
    taps, weights = _taps(kind, axis, aligned, np.dtype(np.float64))
    if not kind.antialias:  # the weights from beyond the edge are joined first
        weights = op.Where(axis.clipped(taps)[:, None] == taps[..., None], weights[:, None], 0).sum(-1)
    units = 2.0 ** np.arange(1, 23)
    unit = op.ReduceMax(op.Where(op.ReduceMax(weights, keepdims=0) * units + 0.5 < 2**15, units, 1), keepdims=0)
    whole = xp.trunc(weights * unit + op.Sign(weights) * 0.5)
    return op.Clip(op.Floor(_weighted_sum(x, axis, taps, whole) / unit + 0.5), 0, 255)


def _as_resize(kind: _Filter, x: Var, axes: list[_Axis], aligned: bool) -> Var | None:
    if kind.mode is None or x.dtype != np.float32 or (kind.antialias and aligned):
        return None
    how: dict[str, object] = {"mode": kind.mode, "coordinate_transformation_mode": "align_corners" if aligned else None}
    how |= {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5} if kind.antialias else {}
    halves = not kind.antialias and all(axis.factor == 0.5 and same(axis.new, axis.old // 2) for axis in axes)
    factors = [0.5 if halves else axis.whole_factor for axis in axes]
    if None not in factors:  # onnxruntime's fastest kernel needs constant factors
        return op.Resize(x, None, np.array([1, 1, *factors], np.float32), **how)
    if aligned or all(axis.is_by_sizes for axis in axes):
        return op.Resize(x, None, None, [*x.shape[:2], *(axis.new for axis in axes)], **how)
    return None


def _interpolate(kind: _Filter, x: Var, sizes: Sequence[Size] | None, aligned: bool, *factors: Any) -> Var:
    x, axes = widened(x), _axes(x, sizes, _listed(factors))
    if (resized := _as_resize(kind, x, axes, aligned)) is not None:
        return resized
    is_fixed_point = x.dtype == np.uint8
    x = x.astype(np.float64) if is_fixed_point else x
    for axis in reversed(axes):
        if is_fixed_point:
            x = x if same(axis.old, axis.new) else _in_fixed_point(kind, x, axis, aligned)
        else:
            x = _weighted_sum(x, axis, *_taps(kind, axis, aligned, x.dtype))
    return x


def _listed(factors: Sequence[Any]) -> Sequence[float | None] | None:
    """The overload `vec` takes the factors as one list."""
    return factors[0] if isinstance(factors[0], (list, tuple)) else factors if any(factors) else None


def _upsample_nearest(offset: float, x: Var, sizes: Sequence[Size] | None, *factors: Any) -> Var:
    return _nearest(offset, x, _axes(x, sizes, _listed(factors)))


for _name, _kind in _FILTERS.items():
    converts(f"aten::{_name}")(partial(_interpolate, _kind))
for _rank in (1, 2, 3):
    converts(f"aten::upsample_nearest{_rank}d")(partial(_upsample_nearest, 0.0))
    converts(f"aten::_upsample_nearest_exact{_rank}d")(partial(_upsample_nearest, 0.5))
