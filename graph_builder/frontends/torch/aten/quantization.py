"""The rounding of quantization-aware training. torch multiplies by a reciprocal, where QuantizeLinear would divide."""

import numpy as np

from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.torch.promotion import cast
from graph_builder.frontends.torch.registry import aten, converts

_FLOAT32 = np.dtype(np.float32)


@converts(aten.fake_quantize_per_tensor_affine)
def fake_quantize(x: Var, scale: Var | float, zero_point: Var | int, low: int, high: int) -> Var:
    step, zero = cast(scale, _FLOAT32), cast(zero_point, _FLOAT32)
    levels = np.clip(op.Round(x.astype(_FLOAT32) * (1 / step)) + zero, low, high)
    return op.Mul(levels - zero, step).reshape(x.shape)


@converts(aten.fake_quantize_per_channel_affine)
def fake_quantize_channels(x: Var, scale: Var, zero_point: Var, axis: int, low: int, high: int) -> Var:
    if zero_point.dtype.kind != "i":
        raise UnsupportedError("its zero points must be integers.")
    shape = [-1] + [1] * (x.ndim - 1 - axis % x.ndim)
    return fake_quantize(x, scale.reshape(shape), zero_point.reshape(shape), low, high)
