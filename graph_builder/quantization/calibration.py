"""What the activations are like on the feeds. The memory that this takes does not depend on the number of feeds."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graph_builder.analysis.probing import Probe
from graph_builder.analysis.trials import Feed
from graph_builder.ir.model import Model
from graph_builder.ir.value import Value
from graph_builder.quantization.layers import Layer, Role
from graph_builder.types import Array

_SAMPLE = 192  # rows
_MOST_ROWS = 2048  # of one feed
_LOUDEST = 4  # times the usual row; a larger one counts as if it were that large
_WIDEST = 1024  # columns whose products with each other are kept


class Extent:
    """The least and the greatest number of each channel, with 0 between them, and its mean square."""

    def __init__(self, channels: int) -> None:
        self.low, self.high = np.zeros(channels, np.float32), np.zeros(channels, np.float32)
        self.count, self._squares = 0, np.zeros(channels)  # for each channel

    def add(self, array: Array, axis: int) -> None:
        others = tuple(each for each in range(array.ndim) if each != axis)
        finite = array if np.isfinite(array).all() else np.nan_to_num(array, posinf=0, neginf=0)
        np.minimum(self.low, finite.min(others, initial=0), out=self.low)
        np.maximum(self.high, finite.max(others, initial=0), out=self.high)
        self._squares += np.square(finite, dtype=np.float64).sum(others)
        self.count += finite.size // len(self.low)

    @property
    def power(self) -> Array:
        return self._squares / max(self.count, 1)

    @property
    def peak(self) -> Array:
        return np.asarray(np.maximum(self.high, -self.low))


class Activations:
    """The rows that are multiplied with a weight: their extent, a sample, and the sums of their columns' products."""

    def __init__(self, depth: int) -> None:
        self.extent, self.summed = Extent(depth), 0
        width = 32 * math.ceil(depth / math.ceil(depth / _WIDEST) / 32)
        self.spans = [slice(start, min(start + width, depth)) for start in range(0, depth, width)]
        self.products = [np.zeros((span.stop - span.start,) * 2, np.float32) for span in self.spans]
        self._rng = np.random.default_rng(0)
        self._sample, self._lots = np.full((_SAMPLE, depth), 0, np.float32), np.full(_SAMPLE, np.inf)

    def add(self, rows: Array) -> None:
        rows = rows[np.abs(rows).max(1) < 1e15]
        if not len(rows):
            return
        self.extent.add(rows, 1)
        if len(rows) > _MOST_ROWS:
            rows = rows[self._rng.choice(len(rows), _MOST_ROWS, replace=False)]
        lots = np.concatenate([self._lots, self._rng.random(len(rows))])
        winners = np.argsort(lots)[:_SAMPLE]
        self._sample[:], self._lots = np.concatenate([self._sample, rows])[winners], lots[winners]
        # A few tokens of a transformer are a thousand times as large as the rest, and must not decide alone.
        norms = np.linalg.norm(rows, axis=1, keepdims=True)
        if (limit := _LOUDEST * np.median(norms)) > 0:
            rows = rows * (limit / np.maximum(norms, limit))
        self.summed += len(rows)
        for span, products in zip(self.spans, self.products, strict=True):
            products += rows[:, span].T @ rows[:, span]

    @property
    def sample(self) -> Array:
        return self._sample[: self.summed]

    @property
    def power(self) -> Array:
        """The mean square of each column."""
        return np.concatenate([np.diagonal(each) / self.summed for each in self.products])

    def add_from(self, layer: Layer, array: Array) -> None:
        array = np.asarray(array, np.float32)
        if layer.role is Role.PRODUCT:
            self.add((array.T if layer.node.attrs.get("transA") else array).reshape(-1, len(self.extent.low)))
        elif array.size:
            self.add(self._patches(layer, array))

    def _patches(self, layer: Layer, images: Array) -> Array:
        """Some of what a convolution's kernel lies over. For statistics, it need not be padded as the node does."""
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


def observe(
    model: Model, values: Iterable[Value], feeds: Sequence[Feed], progress: Callable[[float], object]
) -> Iterable[Mapping[Value, Array]]:
    """For each feed, the arrays of some values of the main graph."""
    wanted = list(dict.fromkeys(values))
    probe = Probe(model, [value.name for value in wanted if value.producer])
    for done, feed in enumerate(feeds):
        progress(done / len(feeds))
        results = {**feed, **probe.run(feed)}
        arrays = {value: results[value.name] for value in wanted if value.name in results}
        del results
        yield arrays
        arrays.clear()  # before the next run makes as many again
