"""Pooling. What ONNX's operators cannot do is done one axis after the other, by gathering each window's elements."""

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from graph_builder.dims import Size, at_least, minimum, same
from graph_builder.dsl.control import cond
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aten.convolution import Ints, batched, per_axis
from graph_builder.frontends.torch.context import check
from graph_builder.frontends.torch.promotion import in_float32, widened
from graph_builder.frontends.torch.registry import aten, converts


class _Window(NamedTuple):
    """How a window slides along one axis."""

    size: Size
    kernel: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def after(self) -> int:
        """The padding at the end. Rounding up is rounding down with more of it, though less than a whole window."""
        more = min(self.padding + self.stride, self.reach) - 1
        return more if self.ceil_mode and not same(self.length(more), self.length(self.padding)) else self.padding

    def length(self, after: int) -> Size:
        return (self.size + self.padding + after - self.reach) // self.stride + 1

    def starts(self, like: Var) -> Var:
        return xp.arange(self.length(self.after), like=like)[:, None] * self.stride - self.padding

    def taps(self, like: Var) -> Var:
        """The positions in each window. One in the padding is replaced by its nearest neighbour in the input."""
        starts = self.starts(like)
        first, last = -(starts // self.dilation), (self.size - 1 - starts) // self.dilation
        if self.padding and self.dilation > 1 and not at_least(self.size, self.dilation):
            check(xp.all(first <= last), "a dilated window holds nothing but padding")
        return starts + op.Min(op.Max(np.arange(self.kernel), first), last) * self.dilation


def _windows(x: Var, rank: int, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: bool) -> list[_Window]:
    columns = (per_axis(each, rank) for each in (kernel, stride or kernel, padding, dilation, [ceil]))
    return list(map(_Window, x.shape[-rank:], *columns))


def _attributes(windows: Sequence[_Window]) -> dict[str, list[int]]:
    return {
        "kernel_shape": [each.kernel for each in windows],
        "strides": [each.stride for each in windows],
        "pads": [each.padding for each in windows] + [each.after for each in windows],
    }


def _largest(x: Var, taps: Sequence[Var]) -> tuple[Var, Var]:
    """Each window's maximum, and its flat position in the channel. Of equals the first wins, and of NaNs the last.

    `taps` has the positions along each spatial axis, as [windows, window size], or that for each image and channel.
    """
    sizes = x.shape[-len(taps) :]
    places = xp.broadcast_to(xp.arange(math.prod(sizes), like=x).reshape(sizes), x.shape)
    for axis, positions in reversed(list(enumerate(taps, x.ndim - len(taps)))):
        x, places = (_gathered(each, positions, axis) for each in (x, places))
        best = xp.argmax(x, axis + 1, keepdims=True)
        if x.dtype.kind not in "iu":
            is_nan = op.IsNaN(x)
            last = op.ArgMax(is_nan.astype(np.int32), axis=axis + 1, select_last_index=1)
            best = op.Where(xp.any(is_nan, axis + 1, keepdims=True), last, best)
        x, places = (op.Squeeze(op.GatherElements(each, best, axis=axis + 1), [axis + 1]) for each in (x, places))
    return x, places


def _gathered(x: Var, positions: Var, axis: int) -> Var:
    if positions.ndim == 2:
        return op.Gather(x, positions, axis=axis)
    between, behind = range(positions.ndim - 2, axis), range(axis + 2, x.ndim + 1)
    return xp.take_along_axis(op.Unsqueeze(x, [axis]), xp.expand_dims(positions, (*between, *behind)), axis + 1)


def _has_no_kernel(x: Var) -> bool:
    return x.dtype.kind in "iu" or x.dtype == np.float64


def _max_pool(x: Var, windows: Sequence[_Window]) -> Var:
    if _has_no_kernel(x) or any(each.dilation > 1 for each in windows):
        return _largest(x, [each.taps(x) for each in windows])[0]

    return batched(partial(_checked_max_pool, window=_attributes(windows)), x, len(windows))


def _checked_max_pool(x: Var, window: dict[str, list[int]]) -> Var:
    """MaxPool may skip a NaN, and give the lowest float for -inf. Mending that is slow, so an If asks first."""
    y, wide = op.MaxPool(x, **window), widened(x)

    def mended() -> Var:
        flags = op.HardSigmoid(wide, alpha=2.0**-64, beta=2.0**65)  # NaN for NaN, 0 for -inf, and else 1
        return y / op.Ceil(op.AveragePool(flags, **window)).astype(y.dtype)

    total = op.ReduceSum(wide, keepdims=0)
    checked: Var = cond(op.IsNaN(total - total), mended, lambda: y)
    return checked


def max_pool(rank: int, x: Var, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool) -> Var:
    return _max_pool(x, _windows(x, rank, kernel, stride, padding, dilation, ceil_mode))


def max_pool_with_indices(
    rank: int, x: Var, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> tuple[Var, Var]:
    windows = _windows(x, rank, kernel, stride, padding, dilation, ceil_mode)
    return _max_pool(x, windows), _largest(x, [each.taps(x) for each in windows])[1]


def _averages(x: Var, taps: Sequence[Var], lengths: Sequence[Var], divisor: int | None = None) -> Var:
    """`taps` has the positions in each window along each spatial axis, with -1 for a zero."""
    for axis, positions in enumerate(taps, x.ndim - len(taps)):
        x = op.Gather(op.Pad(x, [0, 1], None, [axis]), positions, axis=axis).sum(axis + 1)
    return op.Div(x, divisor or reduce(lambda area, side: area[..., None] * side, lengths).astype(x.dtype))


def _averages_of_windows(x: Var, windows: Sequence[_Window], counts_padding: bool, divisor: int | None) -> Var:
    taps, lengths = [], []
    for window in windows:
        positions = window.starts(x) + np.arange(window.kernel)
        is_inside = (positions >= 0) & (positions < window.size)
        taps.append(op.Where(is_inside, positions, -1))
        lengths.append((positions < window.size + window.padding if counts_padding else is_inside).sum(1))
    return _averages(x, taps, lengths, divisor)


def avg_pool(
    rank: int,
    x: Var,
    kernel: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Var:
    windows = _windows(x, rank, kernel, stride, padding, [1], ceil_mode)
    if _has_no_kernel(x):
        return _averages_of_windows(x, windows, counts_padding, divisor)
    attributes, pads = _attributes(windows), [each.padding for each in windows]

    def pool(x: Var) -> Var:
        if divisor:
            area = math.prod(attributes["kernel_shape"])
            return op.AveragePool(x, count_include_pad=1, **attributes) * (area / divisor)
        if not counts_padding or not any(pads):
            return op.AveragePool(x, **attributes)
        if attributes["pads"] == pads * 2:
            return op.AveragePool(x, count_include_pad=1, **attributes)
        # The padding that was asked for counts, and that of `ceil_mode` does not.
        rest = [0] * rank + [each.after - each.padding for each in windows]
        return op.AveragePool(op.Pad(x, [0, 0, *pads] * 2), **attributes | {"pads": rest})

    return batched(pool, x, rank)


def _adaptive_windows(x: Var, counts: Sequence[Size]) -> Iterator[tuple[Var, Var]]:
    """For each axis the positions of windows as long as the longest, and where each really ends."""
    for size, count in zip(x.shape[-len(counts) :], counts, strict=True):
        steps = xp.arange(count, like=x)[:, None]
        longest = size // count if same(size % count, 0) else minimum(size // count + 2, size)
        yield steps * size // count + xp.arange(longest, like=x), ((steps + 1) * size + count - 1) // count


def _tiles(x: Var, counts: Sequence[Size]) -> list[int] | None:
    """The size of adaptive windows, if it is fixed and they do not overlap."""
    pairs = list(zip(x.shape[-len(counts) :], counts, strict=True))
    if not all(not same(count, 0) and same(size % count, 0) for size, count in pairs):
        return None
    kernel = [size // count for size, count in pairs]
    return kernel if all(isinstance(size, int) for size in kernel) else None


@in_float32
def adaptive_avg_pool(rank: int, x: Var, counts: Sequence[Size]) -> Var:
    counts = per_axis(counts, rank)
    if same(counts, [1] * rank):
        return batched(op.GlobalAveragePool, x, rank)
    if kernel := _tiles(x, counts):
        return avg_pool(rank, x, kernel, kernel, [0], False, False)
    windows = list(_adaptive_windows(x, counts))
    taps = [op.Where(positions < ends, positions, -1) for positions, ends in windows]
    return _averages(x, taps, [ends[:, 0] - positions[:, 0] for positions, ends in windows])


def adaptive_max_pool(rank: int, x: Var, counts: Sequence[Size]) -> tuple[Var, Var]:
    """The indices are seldom read, so the values are found without them where that is faster."""
    counts = per_axis(counts, rank)
    y, indices = _largest(x, [op.Min(positions, ends - 1) for positions, ends in _adaptive_windows(x, counts)])
    if same(counts, [1] * rank):
        y = xp.max(x, tuple(range(-rank, 0)), keepdims=True)
    elif kernel := _tiles(x, counts):
        y = max_pool(rank, x, kernel, kernel, [0], [1], False)
    return y, indices


for _rank in (1, 2, 3):
    converts(f"aten::max_pool{_rank}d")(partial(max_pool, _rank))
    converts(f"aten::max_pool{_rank}d_with_indices")(partial(max_pool_with_indices, _rank))
    converts(f"aten::avg_pool{_rank}d")(partial(avg_pool, _rank))
    converts(f"aten::adaptive_avg_pool{_rank}d", f"aten::_adaptive_avg_pool{_rank}d")(partial(adaptive_avg_pool, _rank))
    converts(f"aten::adaptive_max_pool{_rank}d")(partial(adaptive_max_pool, _rank))


@converts(aten.fractional_max_pool2d, aten.fractional_max_pool3d)
def fractional_max_pool(x: Var, kernel: Ints, counts: Ints, samples: Var) -> tuple[Var, Var]:
    """Each channel has a random sample for each axis, which shifts its windows."""
    rank, taps = len(kernel), []
    samples = samples[: x.shape[0]] if x.ndim == rank + 2 else samples[0]
    for axis, (size, width, count) in enumerate(zip(x.shape[-rank:], kernel, counts, strict=True)):
        sample = samples[..., 1 - axis if rank == 2 else axis, None]  # in two dimensions the width's comes first
        step = xp.asarray(size - width, x.dtype, like=x) / max(count - 1, 1)
        starts = ((np.arange(count).astype(x.dtype) + sample) * step).astype(np.int64) - (sample * step).astype(
            np.int64
        )
        taps.append(op.Where(np.arange(count) < count - 1, starts, size - width)[..., None] + np.arange(width))
    return _largest(x, taps)


@converts(aten.max_unpool2d, aten.max_unpool3d)
def max_unpool(x: Var, indices: Var, sizes: Sequence[Size], *_window: Ints) -> Var:
    channels, count = x.shape[: -len(sizes)], math.prod(x.shape[-len(sizes) :])
    zeros = xp.full((*channels, math.prod(sizes)), 0, x.dtype, like=x)
    filled = op.ScatterElements(zeros, indices.reshape(*channels, count), x.reshape(*channels, count), axis=-1)
    return filled.reshape(*channels, *sizes)
