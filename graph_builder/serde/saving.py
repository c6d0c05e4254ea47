"""Writing a model, so that at every moment its path holds a whole model with the weights that belong to it.

Two files cannot be renamed at once. So new weights never overwrite old ones: they get a name of their own, and one
rename of the model file then switches from the old pair to the new.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, StringStringEntryProto, TensorProto

from graph_builder.errors import LimitError, ModelFileError
from graph_builder.ir.constants import constant_of
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import all_graphs
from graph_builder.serde import atomic, data_names, formats, loading
from graph_builder.serde.writer import Writer
from graph_builder.tensors import Tensor

EXTERNAL_THRESHOLD = formats.PROTO_LIMIT - 2**27  # leaves room for what the estimate of the size misses
STAYS_EXTERNAL = 2**26  # more weights than this are not moved from a data file into the model, through memory
_NODE_BYTES = 200
_SMALLEST_EXTERNAL = 1024  # runtimes infer shapes from small tensors, and want them inside the model
_PAGE, _GRANULE = 4096, 65536  # what mapping a file needs, on Unix and on Windows

Progress = Callable[[str], object]


def weight_bytes(model: Model) -> int:
    return sum(tensor.nbytes for tensor in model.tensors() if tensor.is_readable)


def external_bytes(model: Model) -> int:
    return sum(tensor.nbytes for tensor in model.tensors() if tensor.file)


def to_proto(model: Model) -> ModelProto:
    """The model with all its data inside."""
    unchecked = formats.PROTO_LIMIT // 64  # most models never get this far, and are spared a walk

    def store(tensor: Tensor, proto: TensorProto) -> None:
        nonlocal unchecked
        if unchecked >= 0:
            unchecked -= tensor.nbytes
            if unchecked < 0 and (total := weight_bytes(model)) > formats.PROTO_LIMIT:
                raise LimitError(
                    f"the weights take {total / 1e9:.2f} GB, and a proto holds 2 GB at most. "
                    "Use g.save(path), and let it write them as external data."
                )
        tensor.write(proto)

    return Writer(store).model(model)


def save_model(
    model: Model, path: str | os.PathLike[str], external_data: bool | None = None, progress: Progress | None = None
) -> None:
    path = Path(path)
    with atomic.writing(path) as write:
        kept = _bare_references(model, path)
        if _needs_data_file(model) if external_data is None else external_data:
            weights = _DataWriter(model, write.draft(), progress)
            proto = Writer(weights.store).model(model)
            weights.finish(write, path)
        else:
            proto = to_proto(model)
        draft = write.draft()
        draft.write(formats.serialize(proto, path))
        for stale in data_names.replaced_with(path) - kept:
            write.retire(stale)
        write.publish(draft)


def _needs_data_file(model: Model) -> bool:
    return (
        model.prefers_external
        or weight_bytes(model) + _NODE_BYTES * len(model.graph) > EXTERNAL_THRESHOLD
        or external_bytes(model) > STAYS_EXTERNAL
    )


def _bare_references(model: Model, path: Path) -> set[Path]:
    """The data files of a proto that was loaded without them. The saved model can only go on referring to those."""
    protos = (tensor.proto for tensor in model.tensors() if not tensor.is_readable)
    locations = {loading.external_fields(proto).get("location", "") for proto in protos if proto}
    for location in sorted(locations):
        if not (path.parent / location).is_file():
            raise ModelFileError(
                f"the weights are in '{location}', which is not beside '{path}'. "
                "Give gb.load the model's path, not its proto, so that they can be copied."
            )
    return {path.parent / location for location in locations}


class _DataWriter:
    """Streams weights to a file that has no name yet."""

    def __init__(self, model: Model, file: BinaryIO, progress: Progress | None) -> None:
        self._file, self._progress = file, progress
        self._waiting: list[tuple[StringStringEntryProto, TensorProto]] = []  # for the name and the seal of the file
        self._checksum = 0
        self._movable = _movable(model)
        self._offsets: dict[Tensor, int] = {}

    def store(self, tensor: Tensor, proto: TensorProto) -> None:
        if tensor not in self._movable:
            tensor.write(proto)
            return
        if tensor not in self._offsets:
            self._offsets[tensor] = self._append(tensor)
        if tensor.proto is not None:
            proto.metadata_props.extend(tensor.proto.metadata_props)
            for field in ("name", "doc_string"):
                if tensor.proto.HasField(field):
                    setattr(proto, field, getattr(tensor.proto, field))
        proto.dims.extend(tensor.shape)
        proto.data_type, proto.data_location = tensor.elem_type, TensorProto.EXTERNAL
        self._waiting.append((proto.external_data.add(key="location"), proto))
        proto.external_data.add(key="offset", value=str(self._offsets[tensor]))
        proto.external_data.add(key="length", value=str(tensor.nbytes))

    def finish(self, write: atomic.Write, path: Path) -> None:
        """Seals the file and gives it its name, if anything went into it."""
        if not self._waiting:
            return
        seal = loading.seal(self._checksum, self._file.tell())
        self._file.write(seal.encode())
        name = data_names.first_name(path)
        if os.path.lexists(path) or not write.place(self._file, name, may_be_taken=True):
            write.place(self._file, name := data_names.unique_name(path), may_be_taken=False)
        for location, proto in self._waiting:
            location.value = name.name
            proto.external_data.add(key="checksum", value=seal)

    def _append(self, tensor: Tensor) -> int:
        file = self._file
        file.write(bytes(-file.tell() % (_GRANULE if tensor.nbytes >= 2**20 else _PAGE)))
        offset = file.tell()
        for chunk in tensor.file.file.chunks(tensor.file.offset, tensor.nbytes) if tensor.file else tensor.chunks():
            file.write(chunk)
            self._checksum = zlib.crc32(chunk, self._checksum)
            if self._progress:
                self._progress(f"writing weights, {file.tell() // 10**7 * 10:,} MB")
        if file.tell() - offset != tensor.nbytes:
            name = tensor.proto.name if tensor.proto else ""
            raise ModelFileError(f"the data of the tensor {name!r} does not fit its type, {tensor.type}.")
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
