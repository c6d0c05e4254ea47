"""Layer and RMS normalization. The core is fused with a scale of ones, and then the scale and the bias."""

from collections.abc import Callable, Iterator
from itertools import permutations
from typing import Any

import numpy as np

from graph_builder.dims import same
from graph_builder.dsl.var import Var
from graph_builder.infer.discontinuities import Rounding
from graph_builder.passes.queries import Axes, fill_of, inputs_of, ints_of, made_by, number
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.typed_op import op
from graph_builder.rewrite.rule import Function
from graph_builder.types import Array

_SQUARES: tuple[Callable[[Var], Var], ...] = (lambda x: x**2, lambda x: x * x)
_OVER_ROOT: tuple[Callable[[Var, Var], Var], ...] = (lambda x, y: x / op.Sqrt(y), lambda x, y: x * y**-0.5)
_NORMALIZATION = "normalization"
_LARGEST_SCALE = 2**16


def _mean(x: Var, axes: Axes) -> Var:
    return op.ReduceMean(x, axes=axes)


def _core(square: Callable[..., Var], over_root: Callable[..., Var], centered: bool) -> Function:
    def pattern(x: Var, epsilon: Var, axes: Axes, again: Axes = None) -> Var:
        x = x - _mean(x, again) if centered else x
        return over_root(x, _mean(square(x), axes) + epsilon)

    return pattern


def _normalized(fused: Callable[..., Var], x: Var, epsilon: Var, *all_axes: Axes) -> Var | None:
    # Not in double precision, since the fused ops compute their statistics in single.
    if not x.ndim or x.dtype not in (np.float32, np.float16) or not all(all_axes):
        return None
    count, small = len(all_axes[0] or ()), number(epsilon, x.ndim)
    if small is None or any(
        sorted(axis % x.ndim for axis in axes or ()) != list(range(x.ndim - count, x.ndim)) for axes in all_axes
    ):
        return None
    shape = x.shape[-count:]
    # onnxruntime 1.23 does not normalize a single element.
    if not all(isinstance(size, int) for size in shape) or not 1 < np.prod(shape) <= _LARGEST_SCALE:
        return None
    return fused(x, np.ones(shape, x.dtype), axis=-count, epsilon=small)


@rule(
    *(_core(square, over, centered=True) for square in _SQUARES for over in _OVER_ROOT), since=17, fuses=_NORMALIZATION
)
def layer_normalization(x: Var, epsilon: Var, axes: Axes, again: Axes, *, matched: Var) -> Var | None:
    fused = op.LayerNormalization if _is_fused_by_onnxruntime(matched) else _centered_first
    return _normalized(fused, x, epsilon, axes, again)


def _centered_first(x: Var, scale: Array, axis: int, epsilon: float) -> Var:
    """onnxruntime 1.23 takes the variance as E[x²] - E[x]², which cancels badly unless the mean is small."""
    mean = _mean(x, tuple(range(x.ndim + axis, x.ndim)))
    return op.LayerNormalization(x - mean, scale, axis=axis, epsilon=epsilon)


def _is_fused_by_onnxruntime(core: Var) -> bool:
    """Then a default session ran the original with that kernel too, and nothing is gained by centering."""
    node = made_by(core, "Div")
    centered = node.inputs[0] if node else None
    scaled = [reader.outputs[0] for reader, _ in core.value.uses if reader.op_type == "Mul"]
    has_bias = any(reader.op_type == "Add" for each in scaled for reader, _ in each.uses)
    return has_bias and centered is not None and any(reader.op_type == "Pow" for reader, _ in centered.uses)


@rule(
    *(_core(square, over, centered=False) for square in _SQUARES for over in _OVER_ROOT), since=23, fuses=_NORMALIZATION
)
def rms_normalization(x: Var, epsilon: Var, axes: Axes, again: None) -> Var | None:
    return _normalized(op.RMSNormalization, x, epsilon, axes)


def _scaled_early(square: Callable[..., Var], centered: bool) -> Iterator[Function]:
    """The scale comes before the division, or goes into the divisor."""

    def pattern(combine: Callable[..., Var]) -> Function:
        def written(x: Var, scale: Var, epsilon: Var, axes: Axes, again: Axes = None) -> Var:
            x = x - _mean(x, again) if centered else x
            return combine(x, scale, op.Sqrt(_mean(square(x), axes) + epsilon))

        return written

    return map(pattern, (lambda x, scale, root: x * scale / root, lambda x, scale, root: x * (scale / root)))


@rule(*(each for square in _SQUARES for each in _scaled_early(square, centered=True)), since=17, fuses=_NORMALIZATION)
def scaled_layer_normalization(x: Var, scale: Var, epsilon: Var, axes: Axes, again: Axes) -> Var | None:
    core = _normalized(_centered_first, x, epsilon, axes, again)
    return None if core is None else op.Mul(core, scale)


@rule(*(each for square in _SQUARES for each in _scaled_early(square, centered=False)), since=23, fuses=_NORMALIZATION)
def scaled_rms_normalization(x: Var, scale: Var, epsilon: Var, axes: Axes, again: None) -> Var | None:
    core = _normalized(op.RMSNormalization, x, epsilon, axes)
    return None if core is None else op.Mul(core, scale)


def _averaged(mean: Var) -> tuple[Var, tuple[int, ...]] | None:
    """What a mean that keeps its axes is of, and those axes. tf2onnx writes some means as pools."""
    node = made_by(mean, "ReduceMean", "GlobalAveragePool")
    if node is None or not mean.ndim or not node.attrs.get("keepdims", 1):
        return None
    x = inputs_of(mean, node)[0]
    axes = ints_of(x, node, "axes") if node.op_type == "ReduceMean" else tuple(range(2, mean.ndim))
    return (x, axes) if axes and all(isinstance(axis, int) for axis in axes) else None


def _root_and_scale(factor: Var) -> tuple[Var, Var | None] | None:
    """A factor as `scale / root`, where the scale may be missing."""
    if node := made_by(factor, "Reciprocal"):
        return inputs_of(factor, node)[0], None
    if node := made_by(factor, "Div"):
        scale, root = inputs_of(factor, node)
        return root, scale
    node = made_by(factor, "Mul")
    for inverse, scale in permutations(inputs_of(factor, node)) if node else ():
        if reciprocal := made_by(inverse, "Reciprocal"):
            return inputs_of(inverse, reciprocal)[0], scale
    return None


def _is_squared_deviation(square: Var, x: Var, mean: Var) -> bool:
    node = made_by(square, "Mul", "Pow")
    if node is None:
        return False
    base, other = inputs_of(square, node)
    squares = base.value is other.value if node.op_type == "Mul" else number(other, base.ndim) == 2
    difference = made_by(base, "Sub")
    return squares and difference is not None and set(difference.inputs) == {x.value, mean.value}


@rule(
    lambda x, mean, factor, bias: x * factor + (bias - mean * factor),
    lambda x, mean, factor, bias: x * factor + (-mean * factor + bias),
    lambda x, mean, factor, bias=None: x * factor + -mean * factor,
    lambda x, mean, factor, bias=None: x * factor - mean * factor,
    since=17,
    fuses=_NORMALIZATION,
)
def layer_normalization_of_keras(x: Var, mean: Var, factor: Var, bias: Var | None) -> Var | None:
    """Keras multiplies the input and its mean by `scale / root` apart, and never forms the normalized tensor."""
    centering, (root, scale) = _averaged(mean), _root_and_scale(factor) or (None, None)
    sqrt = made_by(root, "Sqrt")
    sum_ = made_by(inputs_of(x, sqrt)[0], "Add") if sqrt else None
    if centering is None or centering[0].value is not x.value or sum_ is None:
        return None
    for variance, epsilon in permutations(inputs_of(x, sum_)):
        spread = _averaged(variance)
        if spread and _is_squared_deviation(spread[0], x, mean):
            y = _normalized(_centered_first, x, epsilon, centering[1], spread[1])
            y = y if y is None or scale is None else op.Mul(y, scale)
            return y if y is None or bias is None else op.Add(y, bias)
    return None


def _like_scale(x: Var, scale: Var, other: Var) -> Var | Array | None:
    """`other` in the shape of the scale, if it varies along the normalized axes only."""
    if None in (x.shape, scale.shape, other.shape) or other.ndim > x.ndim or other.dtype != scale.dtype:
        return None
    if same(other.shape, scale.shape):
        return other
    array = other.constant if same(other.shape, (1,) * (other.ndim - scale.ndim) + scale.shape) else None
    return None if array is None else array.reshape(scale.shape)


@rule(
    lambda x, ones, scale, **attributes: op.LayerNormalization(x, ones, **attributes) * scale,
    since=17,
    rounding=Rounding.FUSED,
)
def scale_of_layer_normalization(x: Var, ones: Var, scale: Var, **attributes: Any) -> Var | None:
    weight = _like_scale(x, ones, scale) if fill_of(ones) == 1 else None
    return None if weight is None else op.LayerNormalization(x, weight, **attributes)


@rule(
    lambda x, ones, scale, bias, **attributes: op.LayerNormalization(x, ones, **attributes) * scale + bias,
    since=17,
    rounding=Rounding.FUSED,
)
def scale_and_bias_of_layer_normalization(x: Var, ones: Var, scale: Var, bias: Var, **attributes: Any) -> Var | None:
    """For a core that two normalizations of one tensor share, where fusing the scale alone would save nothing."""
    weight, shift = (_like_scale(x, ones, each) if fill_of(ones) == 1 else None for each in (scale, bias))
    return None if weight is None or shift is None else op.LayerNormalization(x, weight, shift, **attributes)


@rule(
    lambda x, ones, scale, **attributes: op.RMSNormalization(x, ones, **attributes) * scale,
    since=23,
    rounding=Rounding.FUSED,
)
def scale_of_rms_normalization(x: Var, ones: Var, scale: Var, **attributes: Any) -> Var | None:
    weight = _like_scale(x, ones, scale) if fill_of(ones) == 1 else None
    return None if weight is None else op.RMSNormalization(x, weight, **attributes)


@rule(
    lambda x, scale, bias, **attributes: op.LayerNormalization(x, scale, **attributes) + bias,
    since=17,
    rounding=Rounding.FUSED,
)
def bias_of_layer_normalization(x: Var, scale: Var, bias: Var, **attributes: Any) -> Var | None:
    shift = _like_scale(x, scale, bias)
    return None if shift is None else op.LayerNormalization(x, scale, shift, **attributes)
