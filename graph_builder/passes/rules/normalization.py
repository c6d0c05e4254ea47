"""Layer and RMS normalization. The core is fused with a scale of ones, and then takes in the scale and the bias."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from graph_builder.dsl.namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.passes.facts import fill_of, number
from graph_builder.rewrite.rule import rule

_SQUARES: tuple[Callable[[Any], Any], ...] = (lambda x: x**2, lambda x: x * x)
_OVER_ROOT: tuple[Callable[[Any, Any], Any], ...] = (lambda x, y: x / op.Sqrt(y), lambda x, y: x * y**-0.5)
_LARGEST_SCALE = 2**16


def _mean(x: Any, axes: Any) -> Any:
    return op.ReduceMean(x, axes=axes)


def _core(square: Any, over_root: Any, centered: bool) -> Any:
    def pattern(x: Any, epsilon: Any, axes: Any, again: Any = None) -> Any:
        x = x - _mean(x, again) if centered else x
        return over_root(x, _mean(square(x), axes) + epsilon)

    return pattern


def _normalized(op_type: str, x: Var, epsilon: Var, *all_axes: Any) -> Any:
    # Not in double precision, since the fused ops compute their statistics in single.
    if not x.ndim or x.dtype not in (np.float32, np.float16) or not all(all_axes):
        return None
    count, small = len(all_axes[0]), number(epsilon, x.ndim)
    if small is None or any(
        sorted(axis % x.ndim for axis in axes) != list(range(x.ndim - count, x.ndim)) for axes in all_axes
    ):
        return None
    shape = x.shape[-count:]
    if not all(isinstance(size, int) for size in shape) or not 0 < np.prod(shape) <= _LARGEST_SCALE:
        return None
    return getattr(op, op_type)(x, np.ones(shape, x.dtype), axis=-count, epsilon=small)


@rule(*(_core(square, over, centered=True) for square in _SQUARES for over in _OVER_ROOT), since=17)
def layer_normalization(x: Var, epsilon: Var, axes: Any, again: Any) -> Any:
    return _normalized("LayerNormalization", x, epsilon, axes, again)


@rule(*(_core(square, over, centered=False) for square in _SQUARES for over in _OVER_ROOT), since=23)
def rms_normalization(x: Var, epsilon: Var, axes: Any, again: None) -> Any:
    return _normalized("RMSNormalization", x, epsilon, axes)


def _scaled_early(square: Any, centered: bool) -> Iterator[Any]:
    """The scale comes before the division, or goes into the divisor."""

    def pattern(combine: Any) -> Any:
        def written(x: Any, scale: Any, epsilon: Any, axes: Any, again: Any = None) -> Any:
            x = x - _mean(x, again) if centered else x
            return combine(x, scale, op.Sqrt(_mean(square(x), axes) + epsilon))

        return written

    return map(pattern, (lambda x, scale, root: x * scale / root, lambda x, scale, root: x * (scale / root)))


@rule(*(each for square in _SQUARES for each in _scaled_early(square, centered=True)), since=17)
def scaled_layer_normalization(x: Var, scale: Var, epsilon: Var, axes: Any, again: Any) -> Any:
    core = _normalized("LayerNormalization", x, epsilon, axes, again)
    return None if core is None else op.Mul(core, scale)


@rule(*(each for square in _SQUARES for each in _scaled_early(square, centered=False)), since=23)
def scaled_rms_normalization(x: Var, scale: Var, epsilon: Var, axes: Any, again: None) -> Any:
    core = _normalized("RMSNormalization", x, epsilon, axes)
    return None if core is None else op.Mul(core, scale)


def _like_scale(x: Var, scale: Var, other: Var) -> Any:
    """`other` in the shape of the scale, if it varies along the normalized axes only."""
    if None in (x.shape, scale.shape, other.shape) or other.ndim > x.ndim or other.dtype != scale.dtype:
        return None
    if other.shape == scale.shape:
        return other
    array = other.constant if other.shape == (1,) * (other.ndim - scale.ndim) + scale.shape else None
    return None if array is None else array.reshape(scale.shape)


@rule(
    lambda x, ones, scale, **attributes: op.LayerNormalization(x, ones, **attributes) * scale,
    since=17,
)
def scale_of_layer_normalization(x: Var, ones: Var, scale: Var, **attributes: Any) -> Any:
    weight = _like_scale(x, ones, scale) if fill_of(ones) == 1 else None
    return None if weight is None else op.LayerNormalization(x, weight, **attributes)


@rule(lambda x, ones, scale, bias, **attributes: op.LayerNormalization(x, ones, **attributes) * scale + bias, since=17)
def scale_and_bias_of_layer_normalization(x: Var, ones: Var, scale: Var, bias: Var, **attributes: Any) -> Any:
    """For a core that two normalizations of one tensor share, where taking in the scale alone would save nothing."""
    weight, shift = (_like_scale(x, ones, each) if fill_of(ones) == 1 else None for each in (scale, bias))
    return None if weight is None or shift is None else op.LayerNormalization(x, weight, shift, **attributes)


@rule(lambda x, ones, scale, **attributes: op.RMSNormalization(x, ones, **attributes) * scale, since=23)
def scale_of_rms_normalization(x: Var, ones: Var, scale: Var, **attributes: Any) -> Any:
    weight = _like_scale(x, ones, scale) if fill_of(ones) == 1 else None
    return None if weight is None else op.RMSNormalization(x, weight, **attributes)


@rule(lambda x, scale, bias, **attributes: op.LayerNormalization(x, scale, **attributes) + bias, since=17)
def bias_of_layer_normalization(x: Var, scale: Var, bias: Var, **attributes: Any) -> Any:
    shift = _like_scale(x, scale, bias)
    return None if shift is None else op.LayerNormalization(x, scale, shift, **attributes)
