"""Convolutions."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from graph_builder.dims import Size
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.context import check
from graph_builder.frontends.torch.promotion import promoted
from graph_builder.frontends.torch.registry import aten, converts

_T = TypeVar("_T")
Ints = Sequence[int]


def per_axis(values: Sequence[_T], rank: int) -> list[_T]:
    """One value stands for all spatial axes."""
    return list(values) * (rank if len(values) == 1 else 1)


def batched(function: Callable[[Var], Var], x: Var, rank: int) -> Var:
    """Applies an operator that needs a batch axis, which torch lets users leave out, to `rank` spatial axes."""
    return function(x) if x.ndim == rank + 2 else op.Squeeze(function(op.Unsqueeze(x, [0])), [0])


def _in_float64(convolve: Callable[..., Var], x: Var, weight: Var, bias: Var | None, *settings: object) -> Var:
    """ONNX convolves no integers. float64 holds their sums exactly, up to a limit."""
    x, weight, bias = promoted(x, weight, bias, dtype=np.float64)
    bound = xp.max(abs(x), initial=0) * abs(weight).sum() + (0 if bias is None else xp.max(abs(bias), initial=0))
    check(bound < 2**53, "the sums in a convolution of integers may pass 2**53")
    return convolve(x, weight, bias, *settings).astype(np.int64)


def _same_padding(kernel: Sequence[Size], dilation: Ints) -> list[Size]:
    totals = [(size - 1) * step for size, step in zip(kernel, dilation, strict=True)]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


@converts(aten.conv1d, aten.conv2d, aten.conv3d, aten._convolution_mode)
def conv(x: Var, weight: Var, bias: Var | None, stride: Ints, padding: Ints | str, dilation: Ints, groups: int) -> Var:
    if x.dtype.kind in "iu":
        return _in_float64(conv, x, weight, bias, stride, padding, dilation, groups)
    rank = weight.ndim - 2
    strides, dilations = per_axis(stride, rank), per_axis(dilation, rank)
    if isinstance(padding, str):
        pads = _same_padding(weight.shape[2:], dilations) if padding == "same" else [0] * 2 * rank
    else:
        pads = [*per_axis(padding, rank)] * 2

    def convolve(x: Var) -> Var:
        if all(isinstance(size, int) for size in pads):
            return op.Conv(x, weight, bias, strides=strides, pads=pads, dilations=dilations, group=groups)
        padded = op.Pad(x, [0, 0, *pads[:rank], 0, 0, *pads[rank:]])
        return op.Conv(padded, weight, bias, strides=strides, dilations=dilations, group=groups)

    return batched(convolve, x, rank)


@converts(aten.conv_transpose1d, aten.conv_transpose2d, aten.conv_transpose3d)
def conv_transpose(
    x: Var, weight: Var, bias: Var | None, stride: Ints, padding: Ints, extra: Ints, groups: int, dilation: Ints
) -> Var:
    if x.dtype.kind in "iu":
        return _in_float64(conv_transpose, x, weight, bias, stride, padding, extra, groups, dilation)
    rank = weight.ndim - 2
    strides, pads, extras, dilations = (per_axis(each, rank) for each in (stride, padding, extra, dilation))
    window = {"strides": strides, "dilations": dilations, "group": groups}

    def convolve(x: Var) -> Var:
        if all(isinstance(size, int) and size < step for size, step in zip(extras, strides, strict=True)):
            return op.ConvTranspose(x, weight, bias, pads=pads * 2, output_padding=extras, **window)
        ends = [more - size for more, size in zip(extras, pads, strict=True)]
        y = op.Pad(op.ConvTranspose(x, weight, **window), [0, 0, *(-size for size in pads), 0, 0, *ends])
        return y if bias is None else y + bias.reshape(-1, *[1] * rank)

    return batched(convolve, x, rank)


@converts(aten.convolution, aten._convolution)
def convolution(
    x: Var,
    weight: Var,
    bias: Var | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    extra: Ints,
    groups: int,
    *_backend_flags: bool,
) -> Var:
    if transposed:
        return conv_transpose(x, weight, bias, stride, padding, extra, groups, dilation)
    return conv(x, weight, bias, stride, padding, dilation, groups)


@converts(aten.conv_tbc)
def conv_tbc(x: Var, weight: Var, bias: Var, padding: int) -> Var:
    return conv(x.transpose(1, 2, 0), weight.T, bias, [1], [padding], [1], 1).transpose(2, 0, 1)
