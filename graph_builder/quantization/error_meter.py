"""`ErrorMeter`: measures the output error of candidate quantized models against the original."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder.analysis.differences import difference
from graph_builder.analysis.sample_inputs import Feed
from graph_builder.errors import ModelFileError
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import all_graphs
from graph_builder.quantization.samples import is_blank
from graph_builder.run.runtime import Runtime
from graph_builder.serde.writer import Writer
from graph_builder.tensors import SparseTensor, Tensor
from graph_builder.types import Array

_KEPT_FEEDS = 4  # feeds whose reference results stay in memory
_SMALLEST_EXTERNAL, _PAGE = 2**14, 4096
_OUTLIER_FACTOR = 4  # a row is an outlier if its norm is this many times the median
Run = tuple[Feed, list[Any], list[Any]]  # a feed, the original's outputs, and a candidate's


class ErrorMeter:
    """Runs candidate models.

    They share their weights through one file in `folder`, so that loading one copies nothing.
    """

    def __init__(self, original: Model, feeds: Sequence[Feed], folder: Path) -> None:
        self._original, self._feeds, self._folder = original, feeds[::-1], folder
        self._offsets: dict[Tensor, int] = {}
        runtime = self._load(original)
        results = [runtime.run(feed) for feed in self._feeds[:_KEPT_FEEDS]]
        values = original.graph.outputs
        self._positions = [
            at for at, value in enumerate(values) if "float" in str(value.type) or "double" in str(value.type)
        ]
        self.outputs = [values[at].name for at in self._positions]
        self._expected = results
        self.has_no_signal = all(is_blank(each[at]) for each in results for at in self._positions)

    def errors(self, model: Model) -> tuple[dict[str, float], dict[str, float]]:
        """On the last few feeds: each float output's relative error, and the changed fraction of each other one."""
        runs = list(self._runs(model, True, _KEPT_FEEDS))
        changes = {}
        for at, value in enumerate(self._original.graph.outputs):
            pairs = [(expected[at], actual[at]) for _, expected, actual in runs]
            if value.elem_type and at not in self._positions:
                changed = np.concatenate([np.ravel(a != b if a.shape == b.shape else True) for a, b in pairs])
                changes[value.name] = int(changed.sum()) / max(changed.size, 1)
        return dict(zip(self.outputs, self._over_feeds(runs), strict=True)), changes

    def estimate(self, model: Model, feeds: int = _KEPT_FEEDS) -> Array:
        """A quick estimate of the relative errors, on fewer feeds and with the runtime's optimizations off."""
        return np.array(self._over_feeds(self._runs(model, False, min(feeds, _KEPT_FEEDS))))

    def seems_to_hold(self, model: Model, limit: float) -> bool:
        """Whether each output is within the limit on each of the last few feeds, in the default session."""
        return all(max(self._over_feeds([run])) <= limit for run in self._runs(model, True, _KEPT_FEEDS))

    def holds(self, model: Model, limit: float) -> bool:
        """Whether each output is within the limit on each feed, with onnxruntime's optimizations and without."""
        runs = (run for optimized in (True, False) for run in self._runs(model, optimized, len(self._feeds)))
        return all(max(self._over_feeds([run])) <= limit for run in runs)

    def _over_feeds(self, runs: Iterable[Run]) -> list[float]:
        rows = [[_by_row(expected[at], actual[at], feed) for at in self._positions] for feed, expected, actual in runs]
        return [_relative(np.hstack(each)) for each in zip(*rows, strict=True)]

    def _runs(self, model: Model, optimized: bool, count: int) -> Iterator[Run]:
        runtime, original = self._load(model, optimized), None
        for index, feed in enumerate(self._feeds[:count]):
            if index < _KEPT_FEEDS:
                expected = self._expected[index]
            else:
                expected = (original := original or self._load(self._original)).run(feed)
            yield feed, expected, runtime.run(feed)

    def _load(self, model: Model, optimized: bool = False) -> Runtime:
        return Runtime(model, {} if optimized else {"session.disable_prepacking": "1"}, optimized, self._save)

    def _save(self, model: Model) -> Path:
        tensors = (value.tensor for graph in all_graphs(model.graph) for value in graph.initializers.values())
        dense = (each for each in tensors if each and not isinstance(each, SparseTensor))
        large = {each for each in dense if each.nbytes >= _SMALLEST_EXTERNAL and each.elem_type != TensorProto.STRING}

        def store(tensor: Tensor, proto: TensorProto) -> None:
            if tensor not in large:
                tensor.write(proto)
                return
            proto.dims.extend(tensor.shape)
            proto.data_type, proto.data_location = tensor.elem_type, TensorProto.EXTERNAL
            for key, entry in {"location": "weights", "offset": self._offset(tensor), "length": tensor.nbytes}.items():
                proto.external_data.add(key=key, value=str(entry))

        path = self._folder / "model.onnx"
        try:
            path.write_bytes(Writer(store).model(model).SerializeToString())
        except OSError as error:
            raise ModelFileError(f"the model cannot be kept in '{self._folder}' to be run: {error.strerror}.") from None
        return path

    def _offset(self, tensor: Tensor) -> int:
        if tensor not in self._offsets:
            with (self._folder / "weights").open("ab") as file:
                file.write(bytes(-file.tell() % _PAGE))
                self._offsets[tensor] = file.tell()
                file.writelines(tensor.chunks())
        return self._offsets[tensor]


def _is_floats(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.kind == "f"


def _by_row(expected: Any, actual: Any, feed: Feed) -> Array:
    """The squared norms of the error and of the expected result, for each index of the first axis.

    With integer kernels, an infinity in a feed turns its row into NaN. So elements count only where both are finite.
    """
    if not _is_floats(expected) or not expected.size or np.shape(actual) != expected.shape:
        gap = difference(expected, actual)
        return np.array([[gap.squared], [gap.reference]])
    count = len(expected) if expected.ndim > 1 else 1
    a, b = (each.reshape(count, -1).astype(np.float64) for each in (expected, actual))
    was_odd, is_odd = ~np.isfinite(a), ~np.isfinite(b)
    is_wrong = (was_odd & ~is_odd).any(1)
    if (is_odd & ~was_odd).any() and all(np.isfinite(each).all() for each in feed.values() if _is_floats(each)):
        is_wrong |= (is_odd & ~was_odd).any(1)
    a[was_odd | is_odd] = b[was_odd | is_odd] = 0
    return np.array([np.where(is_wrong, np.inf, np.square(a - b).sum(1)), np.square(a).sum(1)])


def _relative(rows: Array) -> float:
    """The relative error of all rows or, if greater, of the rows that are not outliers, which an outlier would hide."""
    noise, signal = rows
    limit = _OUTLIER_FACTOR**2 * np.quantile(signal[signal > 0], 0.5, method="lower") if signal.any() else 0
    sums = [(noise[chosen].sum(), signal[chosen].sum()) for chosen in (slice(None), signal <= limit)]
    return max(float(np.sqrt(a / b)) if b else np.inf if a else 0.0 for a, b in sums)
