"""Sampling on a grid, sliding blocks, and shuffles of pixels and channels."""

import math
from collections.abc import Sequence

import numpy as np

from graph_builder.dims import Size
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aten.convolution import Ints, per_axis
from graph_builder.frontends.torch.promotion import cast, in_float32
from graph_builder.frontends.torch.registry import aten, converts


@converts(aten.grid_sampler, aten.grid_sampler_2d, aten.grid_sampler_3d, aten._grid_sampler_2d_cpu_fallback)
@in_float32
def grid_sample(x: Var, grid: Var, mode: int, padding: int, aligned: bool) -> Var:
    return op.GridSample(
        x,
        grid,
        mode=("linear", "nearest", "cubic")[mode],
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=int(aligned),
    )


@converts(aten.affine_grid_generator)
@in_float32
def affine_grid(theta: Var, shape: Sequence[Size], aligned: bool) -> Var:
    """Written out, since AffineGrid puts a single row at -1 and torch at 0."""
    grid = theta[(slice(None), *[None] * len(shape[2:]), slice(None), -1)]
    for column, size in enumerate(reversed(shape[2:])):
        count = cast(size, theta.dtype)
        steps = xp.arange(size, like=theta).astype(theta.dtype) * 2 + (1 - count)
        line = steps / (op.Max(count - 1, 1) if aligned else count)
        grid = grid + line[(..., *[None] * (column + 1))] * theta[..., column].reshape(
            -1, *[1] * len(shape[2:]), len(shape[2:])
        )
    return grid


@converts(aten.im2col)
def unfold(x: Var, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Var:
    *batch, channels = x.shape[:-2]
    pads = per_axis(padding, 2)
    x = op.Pad(x, pads * 2, None, [-2, -1]) if any(pads) else x
    for axis, width, gap, step in zip(
        (-2, -1), *(per_axis(each, 2) for each in (kernel, dilation, stride)), strict=True
    ):
        starts = xp.arange((x.shape[axis] - (width - 1) * gap - 1) // step + 1, like=x) * step
        x = op.Gather(x, np.arange(width)[:, None] * gap + starts, axis=axis)
    height, rows, width, columns = x.shape[-4:]
    return x.swapaxes(-3, -2).reshape(*batch, channels * height * width, rows * columns)


@converts(aten.col2im)
def fold(x: Var, sizes: Sequence[Size], kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Var:
    sizes, kernel = per_axis(sizes, 2), per_axis(kernel, 2)
    how = {"dilations": per_axis(dilation, 2), "pads": per_axis(padding, 2) * 2, "strides": per_axis(stride, 2)}
    columns = xp.reshape(x, (math.prod(x.shape[:-2]), *x.shape[-2:]))
    y = op.Col2Im(columns if x.dtype.kind != "b" else columns.astype(np.float32), sizes, kernel, **how)
    return y.reshape(*x.shape[:-2], x.shape[-2] // math.prod(kernel), *sizes)


@converts(aten.pixel_shuffle)
def pixel_shuffle(x: Var, factor: int) -> Var:
    if x.ndim == 4 and x.dtype == np.float32:
        return op.DepthToSpace(x, blocksize=factor, mode="CRD")
    *batch, channels, height, width = x.shape
    blocks = x.reshape(math.prod(batch) * (channels // factor**2), factor, factor, height, width)
    return blocks.transpose(0, 3, 1, 4, 2).reshape(*batch, channels // factor**2, height * factor, width * factor)


@converts(aten.pixel_unshuffle)
def pixel_unshuffle(x: Var, factor: int) -> Var:
    *batch, channels, height, width = x.shape
    blocks = x.reshape(math.prod(batch) * channels, height // factor, factor, width // factor, factor)
    return blocks.transpose(0, 2, 4, 1, 3).reshape(*batch, channels * factor**2, height // factor, width // factor)


@converts(aten.channel_shuffle, aten.native_channel_shuffle)
def channel_shuffle(x: Var, groups: Size) -> Var:
    batch, channels, *sizes = x.shape
    return x.reshape(batch, groups, channels // groups, *sizes).swapaxes(1, 2).reshape(x.shape)
