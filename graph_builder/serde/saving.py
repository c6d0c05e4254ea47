"""Writing a model, so that at every moment its path holds a whole model with the weights that belong to it.

Two files cannot be renamed at once. So new weights never overwrite old ones: they get a name that is free, and one
rename of the model file then switches from the old pair to the new.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TensorProto

from graph_builder import data_files
from graph_builder.errors import GraphBuilderError, LimitError, ModelFileError
from graph_builder.ir.model import Model
from graph_builder.serde import atomic, formats, loading
from graph_builder.serde.reader import Reader
from graph_builder.serde.writer import Writer
from graph_builder.tensors import Tensor

EXTERNAL_THRESHOLD = formats.PROTO_LIMIT - 2**27  # leaves room for the graph itself
_SMALLEST_EXTERNAL = 1024  # runtimes infer shapes from small tensors, and want them inside the model
_PAGE, _GRANULE = 4096, 65536  # what mapping a file needs, on Unix and on Windows

Progress = Callable[[str], object]


def weight_bytes(model: Model) -> int:
    return sum(tensor.nbytes for tensor in model.tensors() if tensor.is_readable)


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
                    "Use g.save(path), which writes them as external data."
                )
        tensor.write(proto)

    return Writer(store).model(model)


def save_model(
    model: Model, path: str | os.PathLike[str], external_data: bool | None = None, progress: Progress | None = None
) -> None:
    path = Path(path)
    atomic.check_target(path)
    _check_bare_references(model, path)
    if external_data is None:
        external_data = model.prefers_external or weight_bytes(model) + 200 * len(model.graph) > EXTERNAL_THRESHOLD
    old_data = _own_data_files(path)
    data_path = None
    try:
        if external_data:
            free = next(each for number in count() if not os.path.lexists(each := _data_path(path, number)))
            with free.open("xb") as file:
                data_path = free
                proto = Writer(_DataWriter(file, free.name, progress).store).model(model)
                atomic.flush(file, path)
            if not free.stat().st_size:
                free.unlink()
        else:
            proto = to_proto(model)
        with atomic.replacing(path) as file:
            file.write(formats.serialize(proto, path))
    except BaseException:
        if data_path and data_path not in _own_data_files(path):  # an interrupt may come just after the rename
            data_path.unlink(missing_ok=True)
        raise
    for stale in old_data if all(tensor.is_readable for tensor in model.tensors()) else ():
        with suppress(OSError, ModelFileError):
            data_files.delete(stale)


def _data_path(path: Path, number: int) -> Path:
    return path.with_name(f"{path.name}.{number}.data" if number else f"{path.name}.data")


def _own_data_files(path: Path) -> set[Path]:
    """The data files that are named after the model at `path`, and that it refers to."""
    pattern = re.compile(re.escape(path.name) + r"(\.\d+)?\.data")
    candidates = {name for name in os.listdir(path.parent) if pattern.fullmatch(name)}
    referred: set[str | None] = set()
    if candidates and path.exists():
        with suppress(GraphBuilderError):
            Reader(lambda proto: referred.add(loading.external_fields(proto).get("location"))).model(
                formats.read_proto(path)
            )
    return {path.with_name(name) for name in candidates & referred}


def _check_bare_references(model: Model, path: Path) -> None:
    for tensor in model.tensors():
        if tensor.proto is not None and not tensor.is_readable:
            location = loading.external_fields(tensor.proto).get("location", "")
            if not (path.parent / location).is_file():
                raise ModelFileError(
                    f"the weights are in '{location}', which is not beside '{path}'. "
                    "Give gb.load the model's path, not its proto, so that they can be copied."
                )


class _DataWriter:
    def __init__(self, file: BinaryIO, location: str, progress: Progress | None) -> None:
        self._file, self._location, self._progress = file, location, progress
        self._offsets: dict[Tensor, int] = {}

    def store(self, tensor: Tensor, proto: TensorProto) -> None:
        if not tensor.is_readable or tensor.elem_type == TensorProto.STRING or tensor.nbytes < _SMALLEST_EXTERNAL:
            tensor.write(proto)
            return
        if tensor not in self._offsets:
            self._file.write(bytes(-self._file.tell() % (_GRANULE if tensor.nbytes >= 2**20 else _PAGE)))
            self._offsets[tensor] = self._file.tell()
            for chunk in tensor.chunks():
                self._file.write(chunk)
                if self._progress:
                    self._progress(f"writing weights, {self._file.tell() / 1e6:,.0f} MB")
        if tensor.proto is not None:
            proto.metadata_props.extend(tensor.proto.metadata_props)
            if tensor.proto.doc_string:
                proto.doc_string = tensor.proto.doc_string
        proto.dims.extend(tensor.shape)
        proto.data_type, proto.data_location = tensor.elem_type, TensorProto.EXTERNAL
        for key, value in (("location", self._location), ("offset", self._offsets[tensor]), ("length", tensor.nbytes)):
            proto.external_data.add(key=key, value=str(value))
