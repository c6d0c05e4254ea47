"""Normalization layers."""

import math
from collections.abc import Sequence

import numpy as np

from graph_builder.dims import Size, same
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.context import is_read, overwrite
from graph_builder.frontends.torch.promotion import in_float32
from graph_builder.frontends.torch.registry import aten, converts

Weight = Var | None
_RUNNING_MEAN = 3  # its position in the schemas, where the running variance follows it


def _or_filled(weight: Weight, fill: float, shape: Sequence[Size], like: Var) -> Var:
    return xp.full(tuple(shape), fill, like.dtype, like=like) if weight is None else weight.astype(like.dtype)


def _for_channels(vector: Var, x: Var) -> Var:
    return op.Unsqueeze(vector, list(range(1, x.ndim - 1))) if x.ndim > 2 else vector


def _affine(x: Var, weight: Weight, bias: Weight) -> Var:
    x = x if weight is None else x * _for_channels(weight, x)
    return x if bias is None else x + _for_channels(bias, x)


@in_float32
def _moments(x: Var, axes: Sequence[int]) -> tuple[Var, Var]:
    return xp.mean(x, tuple(axes)), xp.var(x, tuple(axes))


def _saved(x: Var, axes: Sequence[int], shape: Sequence[Size], eps: float) -> tuple[Weight, Weight]:
    """The mean and the inverse of the deviation, which the native forms return for the backward pass."""
    if not is_read(1) and not is_read(2):
        return None, None
    mean, variance = _moments(x, axes)
    return mean.reshape(shape), (1 / op.Sqrt(variance + eps)).reshape(shape)


@converts(aten.layer_norm)
def layer_norm(x: Var, shape: Sequence[Size], weight: Weight, bias: Weight, eps: float, _cudnn: bool = False) -> Var:
    x = x if weight is None else x.astype(weight.dtype)  # float32 weights may go with half precision
    return op.LayerNormalization(x, _or_filled(weight, 1, shape, x), bias, axis=-len(shape), epsilon=eps)


@converts(aten.native_layer_norm)
def native_layer_norm(x: Var, shape: Sequence[Size], weight: Weight, bias: Weight, eps: float) -> tuple[Weight, ...]:
    saved = _saved(x, range(-len(shape), 0), (*x.shape[: -len(shape)], *[1] * len(shape)), eps)
    return layer_norm(x, shape, weight, bias, eps), *saved


@converts(aten.rms_norm)
def rms_norm(x: Var, shape: Sequence[Size], weight: Weight, eps: float | None) -> Var:
    eps = float(np.finfo(np.float64 if x.dtype == np.float64 else np.float32).eps) if eps is None else eps
    return op.RMSNormalization(x, _or_filled(weight, 1, shape, x), axis=-len(shape), epsilon=eps)


@converts(aten.group_norm)
@in_float32
def group_norm(x: Var, groups: Size, weight: Weight, bias: Weight, eps: float, _cudnn: bool = False) -> Var:
    """onnxruntime has no kernel for GroupNormalization."""
    if same(groups, x.shape[1]) and x.ndim > 2:
        scale, shift = _or_filled(weight, 1, [groups], x), _or_filled(bias, 0, [groups], x)
        return op.InstanceNormalization(x, scale, shift, epsilon=eps)
    return _affine(group_norm(_grouped(x, groups), groups, None, None, eps).reshape(x.shape), weight, bias)


def _grouped(x: Var, groups: Size) -> Var:
    return x.reshape(x.shape[0], groups, x.shape[1] // groups * math.prod(x.shape[2:]))


@converts(aten.native_group_norm)
def native_group_norm(
    x: Var, weight: Weight, bias: Weight, batch: Size, _channels: Size, _area: Size, groups: int, eps: float
) -> tuple[Weight, ...]:
    return group_norm(x, groups, weight, bias, eps), *_saved(_grouped(x, groups), [2], (batch, groups), eps)


def _running(x: Var, axes: Sequence[int], mean: Var, variance: Var, momentum: float) -> tuple[Var, Var]:
    """The running statistics after this batch. Those of instances are averaged."""
    count = xp.asarray(math.prod(x.shape[axis] for axis in axes), np.float64, like=x)
    new_mean, new_variance = (each if each.ndim == 1 else each.mean(0) for each in _moments(x, axes))
    unbiased = new_variance * (count / (count - 1)).astype(new_variance.dtype)
    return mean * (1 - momentum) + new_mean * momentum, variance * (1 - momentum) + unbiased * momentum


def _across_the_batch(x: Var) -> list[int]:
    return [0, *range(2, x.ndim)]


@in_float32
def _by_the_batch(x: Var, weight: Weight, bias: Weight, eps: float) -> Var:
    mean, variance = (_for_channels(each, x) for each in _moments(x, _across_the_batch(x)))
    return _affine((x - mean) / op.Sqrt(variance + eps), weight, bias)


def _update(x: Var, axes: Sequence[int], mean: Weight, variance: Weight, momentum: float) -> None:
    if mean is not None and variance is not None:
        for position, value in enumerate(_running(x, axes, mean, variance, momentum), _RUNNING_MEAN):
            overwrite(position, value)


@converts(aten.batch_norm)
def batch_norm(
    x: Var,
    weight: Weight,
    bias: Weight,
    mean: Weight,
    variance: Weight,
    training: bool,
    momentum: float,
    eps: float,
    _cudnn: bool = False,
) -> Var:
    if training or mean is None:
        _update(x, _across_the_batch(x), mean, variance, momentum)
        return _by_the_batch(x, weight, bias, eps)
    scale, shift = _or_filled(weight, 1, mean.shape, mean), _or_filled(bias, 0, mean.shape, mean)
    return op.BatchNormalization(x.astype(mean.dtype), scale, shift, mean, variance, epsilon=eps)


@converts(aten.native_batch_norm, aten._native_batch_norm_legit.default)
def native_batch_norm(
    x: Var, weight: Weight, bias: Weight, mean: Weight, variance: Weight, training: bool, momentum: float, eps: float
) -> tuple[Weight, ...]:
    nothing = xp.zeros(0, x.dtype, like=x)
    saved = _saved(x, _across_the_batch(x), x.shape[1:2], eps) if training else (nothing, nothing)
    return batch_norm(x, weight, bias, mean, variance, training, momentum, eps), *saved


@converts(aten._native_batch_norm_legit_no_training)
def batch_norm_without_training(
    x: Var, weight: Weight, bias: Weight, mean: Var, variance: Var, momentum: float, eps: float
) -> tuple[Weight, ...]:
    return native_batch_norm(x, weight, bias, mean, variance, False, momentum, eps)


@converts(aten.instance_norm)
def instance_norm(
    x: Var,
    weight: Weight,
    bias: Weight,
    mean: Weight,
    variance: Weight,
    by_instance: bool,
    momentum: float,
    eps: float,
    _cudnn: bool,
) -> Var:
    if not by_instance:
        return batch_norm(x, weight, bias, mean, variance, False, momentum, eps)
    _update(x, range(2, x.ndim), mean, variance, momentum)
    return group_norm(x, x.shape[1], weight, bias, eps)


@converts(aten._weight_norm)
@in_float32
def weight_norm(direction: Var, length: Var, axis: int) -> Var:
    """The axis -1 stands for none: the norm is that of the whole tensor."""
    others = [each for each in range(direction.ndim) if axis == -1 or each != axis % direction.ndim]
    return direction * (length / (op.ReduceL2(direction, others) if others else op.Abs(direction)))
