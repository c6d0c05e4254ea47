"""`Judge`: how far the outputs of many versions of one model are from the original's."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from onnx import TensorProto

from graph_builder.analysis.differences import Difference, difference
from graph_builder.analysis.trials import Feed
from graph_builder.errors import ModelFileError
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import all_graphs
from graph_builder.run.runtime import Runtime
from graph_builder.serde.writer import Writer
from graph_builder.tensors import SparseTensor, Tensor
from graph_builder.types import Array

_KEPT_FEEDS = 4  # whose results stay in memory
_SMALLEST_EXTERNAL, _PAGE = 2**14, 4096


class Judge:
    """The versions share their weights through one file in `folder`, so that loading another copies nothing."""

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

    def errors(self, model: Model) -> dict[str, float]:
        """The relative error of each float output, over the last few feeds."""
        gaps = list(self._gaps(model, True, _KEPT_FEEDS))
        return {name: sum((each[at] for each in gaps), Difference()).relative for at, name in enumerate(self.outputs)}

    def roughly(self, model: Model, feeds: int) -> Array:
        """The same for fewer feeds, and in a runtime that is quick to load."""
        gaps = list(self._gaps(model, False, min(feeds, _KEPT_FEEDS)))
        return np.array([sum(each, Difference()).relative for each in zip(*gaps, strict=True)])

    def seems_to_hold(self, model: Model, limit: float) -> bool:
        """Whether each output is within the limit on each of the last few feeds, as users run the model."""
        return all(gap.relative <= limit for each in self._gaps(model, True, _KEPT_FEEDS) for gap in each)

    def holds(self, model: Model, limit: float) -> bool:
        """Whether each output is within the limit on each feed, with onnxruntime's optimizations and without."""
        runs = (each for optimized in (True, False) for each in self._gaps(model, optimized, len(self._feeds)))
        return all(gap.relative <= limit for each in runs for gap in each)

    def _gaps(self, model: Model, optimized: bool, count: int) -> Iterator[list[Difference]]:
        runtime, original = self._load(model, optimized), None
        for index, feed in enumerate(self._feeds[:count]):
            if index < _KEPT_FEEDS:
                expected = self._expected[index]
            else:
                expected = (original := original or self._load(self._original)).run(feed)
            actual = runtime.run(feed)
            yield [difference(expected[at], actual[at]) for at in self._positions]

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
