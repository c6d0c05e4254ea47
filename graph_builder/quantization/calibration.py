"""Statistics of the activations on the calibration feeds. Their memory does not depend on the number of feeds."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graph_builder.analysis.probe import Probe
from graph_builder.analysis.sample_inputs import Feed
from graph_builder.ir.model import Model
from graph_builder.ir.value import Value
from graph_builder.quantization.layers import Layer, Role
from graph_builder.types import Array

_SAMPLE = 192  # rows in the reservoir sample
_MOST_ROWS = 2048  # the most rows taken from one feed
_LONGEST = 4  # a row's norm is clipped to this many times the median
_OUTLIER_FACTOR = 3  # an image is an outlier if its peak is this many times the median
_WIDEST = 1024  # the widest block of the Gram matrix that is kept


class ChannelStats:
    """Each channel's minimum and maximum, extended to include 0, and its mean square."""

    def __init__(self, channels: int) -> None:
        self.low, self.high = np.zeros(channels, np.float32), np.zeros(channels, np.float32)
        self.count, self._squares = 0, np.zeros(channels)  # for each channel
        self.greatest_power = np.zeros(channels)  # the largest mean square of any one image

    def add(self, array: Array) -> None:
        """Accumulates rows or images, with the channels on the second axis."""
        others = (0, *range(2, array.ndim))
        finite = array if np.isfinite(array).all() else np.nan_to_num(array, posinf=0, neginf=0)
        np.minimum(self.low, finite.min(others, initial=0), out=self.low)
        np.maximum(self.high, finite.max(others, initial=0), out=self.high)
        squares = np.square(finite, dtype=np.float64).sum(others[1:])
        self._squares += squares.sum(0)
        powers = squares.max(0, initial=0) / max(math.prod(array.shape[2:]), 1)
        np.maximum(self.greatest_power, powers, out=self.greatest_power)
        self.count += finite.size // len(self.low)

    @property
    def power(self) -> Array:
        return self._squares / max(self.count, 1)

    @property
    def peak(self) -> Array:
        return np.asarray(np.maximum(self.high, -self.low))


class Activations:
    """The rows that are multiplied with a weight: their range, a sample, and diagonal blocks of their Gram matrix."""

    def __init__(self, depth: int) -> None:
        self.extent, self.summed = ChannelStats(depth), 0
        width = 32 * math.ceil(depth / math.ceil(depth / _WIDEST) / 32)
        self.spans = [slice(start, min(start + width, depth)) for start in range(0, depth, width)]
        self.gram = [np.zeros((span.stop - span.start,) * 2, np.float32) for span in self.spans]
        self._rng = np.random.default_rng(0)
        self._sample, self._priorities = np.full((_SAMPLE, depth), 0, np.float32), np.full(_SAMPLE, np.inf)

    def add(self, rows: Array) -> None:
        if not len(rows := normalized(rows)):
            return
        self.extent.add(rows)
        if len(rows) > _MOST_ROWS:
            rows = rows[self._rng.choice(len(rows), _MOST_ROWS, replace=False)]
        priorities = np.concatenate([self._priorities, self._rng.random(len(rows))])
        winners = np.argsort(priorities)[:_SAMPLE]
        self._sample[:], self._priorities = np.concatenate([self._sample, rows])[winners], priorities[winners]
        self.summed += len(rows)
        for span, gram in zip(self.spans, self.gram, strict=True):
            gram += rows[:, span].T @ rows[:, span]

    @property
    def sample(self) -> Array:
        return self._sample[: self.summed]

    @property
    def power(self) -> Array:
        """The mean square of each column."""
        return np.concatenate([np.diagonal(each) / self.summed for each in self.gram])

    def add_from(self, layer: Layer, array: Array) -> None:
        if layer.role is Role.MATMUL:
            self.add(rows_of(layer, array))
        elif array.size:
            self.add(self._patches(layer, np.asarray(array, np.float32)))

    def _patches(self, layer: Layer, images: Array) -> Array:
        """A sample of a convolution's input patches, as in im2col.

        For statistics, the padding need not match the node's.
        """
        kernel = [layer.tensor.shape[axis] for axis in layer.perm[2:]]
        dilations = layer.node.attrs.get("dilations") or [1] * len(kernel)
        reach = [(size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True)]
        padded = np.pad(np.moveaxis(images, 1, -1), [(0, 0), *((size // 2,) * 2 for size in reach), (0, 0)])
        windows = sliding_window_view(padded, reach, tuple(range(1, len(kernel) + 1)))
        steps = [1] * padded.ndim + list(dilations)
        windows = np.moveaxis(windows[tuple(slice(None, None, step) for step in steps)], len(kernel) + 1, -1)
        grid = windows.shape[: len(kernel) + 1]
        places = self._rng.choice(math.prod(grid), min(math.prod(grid), _MOST_ROWS // 2), replace=False)
        return np.asarray(windows[np.unravel_index(places, grid)].reshape(len(places), -1))


def rows_of(layer: Layer, array: Array) -> Array:
    """The activations that a matrix multiplication multiplies with its weight, as a matrix of rows."""
    rows = array.T if layer.node.attrs.get("transA") else array
    return np.asarray(rows, np.float32).reshape(-1, rows.shape[-1])


def normalized(rows: Array) -> Array:
    """The finite, nonzero rows, divided by the median norm.

    Outliers are scaled down further, so that they do not dominate.
    """
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    usable = np.isfinite(norms) & (norms > 0)
    usual = np.quantile(norms[usable], 0.5, method="lower") if usable.any() else 1
    return np.asarray(rows[usable] / np.maximum(usual, norms[usable, None] / _LONGEST), np.float32)


def usual_images(model: Model, values: Collection[Value], feeds: Sequence[Feed]) -> list[dict[int, Array]] | None:
    """For each feed, and each batch size among these values, a mask of the images that are finite and not outliers.

    The ranges are calibrated on those images alone. Returns None if one of the values is always zero.
    """
    peaks = [
        {value: np.abs(array).max(tuple(range(1, array.ndim)), initial=0) for value, array in arrays.items()}
        for arrays in observe(model, values, feeds, lambda _: None)
    ]
    usual: list[dict[int, Array]] = [{} for _ in feeds]
    for value in values:
        seen = np.concatenate([each[value] for each in peaks])
        if not (seen := seen[np.isfinite(seen) & (seen > 0)]).size:
            return None
        limit = _OUTLIER_FACTOR * float(np.quantile(seen, 0.5, method="lower"))
        for masks, each in zip(usual, peaks, strict=True):
            masks[len(each[value])] = masks.get(len(each[value]), True) & (each[value] <= limit)
    return usual


def observe(
    model: Model, values: Iterable[Value], feeds: Sequence[Feed], progress: Callable[[float], object]
) -> Iterable[Mapping[Value, Array]]:
    """For each feed, the arrays of some values of the main graph."""
    wanted = list(dict.fromkeys(values))
    computed = [value.name for value in wanted if not value.is_graph_input() or value.is_initializer()]
    probe = Probe(model, computed) if computed else None
    for done, feed in enumerate(feeds):
        progress(done / len(feeds))
        results = {**feed, **(probe.run(feed) if probe else {})}
        arrays = {value: results[value.name] for value in wanted if value.name in results}
        del results
        yield arrays
        arrays.clear()  # frees them before the next run allocates as many again
