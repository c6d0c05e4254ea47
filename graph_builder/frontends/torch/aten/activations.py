"""Activation functions and softmax."""

import math
from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aten.random_sampling import uniform
from graph_builder.frontends.torch.context import result_dtype
from graph_builder.frontends.torch.promotion import in_float32
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.ops.composite.elementary import LogSigmoid


@converts(aten.relu)
def relu(x: Var) -> Var:
    return x if x.dtype.kind == "u" else op.Relu(x)


@converts(aten.hardswish)
def hardswish(x: Var) -> Var:
    return op.HardSwish(x)


@converts(aten.relu6)
def relu6(x: Var) -> Var:
    return op.Clip(x, 0, 6)


@converts(aten.hardtanh)
def hardtanh(x: Var, low: Any, high: Any) -> Var:
    if x.dtype.kind in "iu":
        return xp.clip(x, int(low), int(high))
    return op.Clip(x, low, high)


@converts(aten.hardsigmoid)
def hardsigmoid(x: Var) -> Var:
    return op.HardSigmoid(x, alpha=1 / 6)


@converts(aten.leaky_relu)
def leaky_relu(x: Var, slope: float) -> Var:
    return op.Where(x > 0, x, x * slope) if x.dtype == np.float64 else op.LeakyRelu(x, alpha=float(slope))


@converts(aten.prelu)
def prelu(x: Var, slopes: Var) -> Var:
    return op.PRelu(x, slopes.reshape(slopes.size, *[1] * (x.ndim - 2)) if x.ndim > 1 else slopes.reshape(()))


@converts(aten.elu)
@in_float32
def elu(x: Var, alpha: float, scale: float, input_scale: float) -> Var:
    if scale == input_scale == 1 and x.dtype != np.float64:
        return op.Elu(x, alpha=float(alpha))
    return op.Where(x > 0, x * scale, xp.expm1(x * input_scale) * (alpha * scale))


@converts(aten.selu)
def selu(x: Var) -> Var:
    return elu(x, 1.6732632423543772, 1.0507009873554805, 1) if x.dtype == np.float64 else op.Selu(x)


@converts(aten.celu)
def celu(x: Var, alpha: float) -> Var:
    return elu(x, alpha, 1, 1 / alpha)


@converts(aten.gelu)
def gelu(x: Var, *, approximate: str) -> Var:
    return op.Gelu(x, approximate=approximate)


@converts(aten.silu)
@in_float32
def silu(x: Var) -> Var:
    return op.Mul(x, op.Sigmoid(x))


@converts(aten.mish)
@in_float32
def mish(x: Var) -> Var:
    return op.Mish(x)


@converts(aten.glu)
@in_float32
def glu(x: Var, axis: int) -> Var:
    values, gates = xp.split(x, 2, axis)
    return op.Mul(values, op.Sigmoid(gates))


@converts(aten.softplus)
@in_float32
def softplus(x: Var, beta: float, threshold: float) -> Var:
    if beta == 1 and threshold >= -math.log(np.finfo(x.dtype).eps):  # past that, the result rounds to x anyway
        return op.Softplus(x)
    scaled = x * beta
    return op.Where(scaled > threshold, x, op.Softplus(scaled) / beta)


@converts(aten.log_sigmoid)
@in_float32
def log_sigmoid(x: Var) -> Var:
    return LogSigmoid(x)


@converts(aten.threshold)
def threshold(x: Var, threshold: Any, value: Any) -> Var:
    if x.dtype.kind in "iu":
        threshold, value = (np.array(int(each)).astype(x.dtype) for each in (threshold, value))
    return op.Where(x <= threshold, value, x)


@converts(aten.hardshrink)
def hardshrink(x: Var, bound: float) -> Var:
    return op.Where(op.Abs(x) <= bound, 0, x)


@converts(aten.softshrink)
@in_float32
def softshrink(x: Var, bound: float) -> Var:
    return x - op.Clip(x, -bound, bound)


def _along(name: str, x: Var, axis: int) -> Var:
    x = x.astype(result_dtype())
    result: Var = getattr(op, name)(x, axis=axis) if x.ndim else getattr(op, name)(x[None])[0]
    return result


@converts(aten.softmax.int, aten._softmax, aten.special_softmax)
def softmax(x: Var, axis: int, _dtype: object = None) -> Var:
    return _along("Softmax", x, axis)


@converts(aten.log_softmax.int, aten._log_softmax, aten.special_log_softmax)
def log_softmax(x: Var, axis: int, _dtype: object = None) -> Var:
    return _along("LogSoftmax", x, axis)


@converts(aten._safe_softmax)
def safe_softmax(x: Var, axis: int, _dtype: object = None) -> Var:
    is_masked = xp.all(x == -np.inf, axis if x.ndim else None, keepdims=True)
    return op.Where(is_masked, 0, softmax(x, axis))


@converts(aten.rrelu)
@in_float32
def rrelu(x: Var, low: float, high: float, training: bool) -> Var:
    if not training:
        return leaky_relu(x, (low + high) / 2)
    return op.Where(x > 0, x, x * (uniform(x.shape, x.dtype) * (high - low) + low))


@converts(aten.rrelu_with_noise_functional)
def rrelu_with_noise(x: Var, noise: Var, low: float, high: float, training: bool) -> tuple[Var, Var | None]:
    return rrelu(x, low, high, training), None if training else noise
