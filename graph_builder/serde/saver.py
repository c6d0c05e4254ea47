"""Writing a model, so that at every moment its path holds a whole model with the weights that belong to it.

Two files cannot be renamed at once. So new weights never overwrite old ones: they get a name of their own, and one
rename of the model file then switches from the old pair to the new.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import BinaryIO

from onnx import StringStringEntryProto, TensorProto

from graph_builder.data_files import DataFile
from graph_builder.errors import ModelFileError
from graph_builder.ir.constants import constant_of
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import all_graphs
from graph_builder.serde import atomic, checksums, data_names, file_formats, loader, streaming
from graph_builder.serde.in_memory import Store, to_proto, weight_bytes
from graph_builder.serde.writer import Writer
from graph_builder.tensors import Tensor, verifying_once

EXTERNAL_THRESHOLD = file_formats.PROTO_LIMIT - 2**27  # leaves room for what the estimate of the size misses
# A model with more external weights than this keeps a data file, which runtimes map and need not parse.
STAYS_EXTERNAL = 2**26
_NODE_BYTES = 200
_SMALLEST_EXTERNAL = 1024  # runtimes infer shapes from small tensors, and want them inside the model

Progress = Callable[[str], object]


@verifying_once()
def save_model(
    model: Model, path: str | os.PathLike[str], external_data: bool | None = None, progress: Progress | None = None
) -> None:
    path = Path(path)
    with atomic.writing(path) as write:
        store, temp_file = _with_bare_references(model, path), write.temp_file()
        if _needs_data_file(model) if external_data is None else external_data:
            weights = _DataWriter(model, write.temp_file(), store, progress)
            proto = Writer(weights.store).model(model)
            weights.finish(write, path)
            temp_file.write(file_formats.serialize(proto, path))
        elif file_formats.format_of(path) == "protobuf":
            streaming.write_model(model, temp_file, store)
        else:
            temp_file.write(file_formats.serialize(to_proto(model, store), path))
        if os.path.lexists(path):  # else the files of this name are those of a model that was moved
            write.retire(data_names.written_for(path))
        write.publish(temp_file)


def _needs_data_file(model: Model) -> bool:
    were_external = (tensor.nbytes for tensor in model.tensors() if tensor.stored_in and tensor.stored_in.model)
    return (
        model.prefers_external
        or weight_bytes(model) + _NODE_BYTES * len(model.graph) > EXTERNAL_THRESHOLD
        or sum(were_external) > STAYS_EXTERNAL
    )


def _with_bare_references(model: Model, path: Path) -> Store:
    """A store for a proto that was loaded without its data files.

    It keeps the references, and updates their checksums.
    """
    locator = loader.Locator(path)
    files: dict[Tensor, DataFile] = {}
    for tensor in model.tensors():
        if tensor.proto is not None and not tensor.is_readable:
            location = loader.external_fields(tensor.proto).get("location", "")
            if not (path.parent / location).is_file():
                raise ModelFileError(
                    f"the weights are in '{location}', which is not beside '{path}'. "
                    "Give gb.load the model's path, not its proto, so that they can be copied."
                )
            files[tensor] = locator.locate(tensor.proto).file
    locator.expect_checksums()

    @cache
    def sha1_of(file: DataFile) -> str:
        file.verify()
        return checksums.sha1_of(file, file.size)

    def store(tensor: Tensor, proto: TensorProto) -> None:
        tensor.write(proto)
        for entry in proto.external_data if tensor in files else ():
            if entry.key == "checksum":
                entry.value = sha1_of(files[tensor])

    return store


class _DataWriter:
    """Streams weights to a file that has no name yet."""

    def __init__(self, model: Model, file: BinaryIO, inline: Store, progress: Progress | None) -> None:
        self._file, self._inline, self._progress = file, inline, progress
        # Entries that still need the file's name and checksum.
        self._waiting: list[tuple[StringStringEntryProto, TensorProto]] = []
        self._digest = hashlib.sha1(usedforsecurity=False)
        self._movable = _movable(model)
        self._offsets: dict[Tensor, int] = {}

    def store(self, tensor: Tensor, proto: TensorProto) -> None:
        if tensor not in self._movable:
            self._inline(tensor, proto)
            return
        if tensor not in self._offsets:
            self._offsets[tensor] = self._append(tensor)
        tensor.write_header(proto)
        proto.data_location = TensorProto.EXTERNAL
        self._waiting.append((proto.external_data.add(key="location"), proto))
        proto.external_data.add(key="offset", value=str(self._offsets[tensor]))
        proto.external_data.add(key="length", value=str(tensor.nbytes))

    def finish(self, write: atomic.Write, path: Path) -> None:
        """Ends the file and gives it its name, if anything went into it."""
        if not self._waiting:
            return
        self._write(checksums.TRAILER)
        name = data_names.first_name(path)
        if os.path.lexists(path) or not write.place(self._file, name, may_be_taken=True):
            write.place(self._file, name := data_names.unique_name(path), may_be_taken=False)
        for location, proto in self._waiting:
            location.value = name.name
            proto.external_data.add(key="checksum", value=self._digest.hexdigest())

    def _write(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self._digest.update(data)

    def _append(self, tensor: Tensor) -> int:
        file = self._file
        offset = checksums.aligned(file.tell(), tensor.nbytes)
        self._write(bytes(offset - file.tell()))
        for chunk in streaming.checked_chunks(tensor):
            self._write(chunk)
            if self._progress:
                self._progress(f"writing weights, {file.tell() // 10**7 * 10:,} MB")
        return offset


def _movable(model: Model) -> set[Tensor]:
    """The tensors that may go to a data file. Other tools look there only for dense initializers and Constants."""
    tensors = [constant_of(node) for node in model.nodes()]
    for root in model.roots:
        tensors += [value.tensor for graph in all_graphs(root) for value in graph.initializers.values()]
    return {
        tensor
        for tensor in tensors
        if tensor
        and tensor.is_readable
        and tensor.elem_type != TensorProto.STRING
        and tensor.nbytes >= _SMALLEST_EXTERNAL
    }
