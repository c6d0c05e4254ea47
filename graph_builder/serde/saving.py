"""Writing a model, so that at every moment its path holds a whole model with the weights that belong to it.

Two files cannot be renamed at once. So new weights never overwrite old ones: they get a name that is free, and one
rename of the model file then switches from the old pair to the new.
"""

import os
import re
import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TensorProto

from graph_builder import data_files
from graph_builder.errors import GraphBuilderError, LimitError, ModelFileError
from graph_builder.ir.model import Model
from graph_builder.serde import formats, loading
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
    if path.is_dir() or not path.parent.is_dir():
        raise ModelFileError(f"cannot save to '{path}': {'it is a folder' if path.is_dir() else 'its folder does not exist'}.")
    _check_bare_references(model, path)
    if external_data is None:
        external_data = model.prefers_external or weight_bytes(model) + 200 * len(model.graph) > EXTERNAL_THRESHOLD
    old_data = _own_data_files(path)
    durable = path.exists()  # an old model may go only when the new one is on the disk
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    made = [temporary]
    try:
        if external_data:
            data_path = next(free for number in count() if not os.path.lexists(free := _data_path(path, number)))
            with data_path.open("xb") as file:
                made.append(data_path)
                proto = Writer(_DataWriter(file, data_path.name, progress).store).model(model)
                _flush(file, durable)
            if not data_path.stat().st_size:
                made.pop().unlink()
        else:
            proto = to_proto(model)
        with temporary.open("xb") as file:
            file.write(formats.serialize(proto, path))
            _flush(file, durable)
        if durable:
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    except BaseException:
        if temporary.exists() or not durable or _own_data_files(path) == old_data:  # else the rename went through
            for unfinished in made:
                unfinished.unlink(missing_ok=True)
        raise
    for stale in old_data if all(tensor.is_readable for tensor in model.tensors()) else ():
        with suppress(OSError, ModelFileError):
            data_files.delete(stale)


def _flush(file: BinaryIO, durable: bool) -> None:
    file.flush()
    if durable:
        os.fsync(file.fileno())


def _data_path(path: Path, number: int) -> Path:
    return path.with_name(f"{path.name}.{number}.data" if number else f"{path.name}.data")


def _own_data_files(path: Path) -> set[Path]:
    """The data files that are named after the model at `path`, and that it refers to."""
    pattern = re.compile(re.escape(path.name) + r"(\.\d+)?\.data")
    candidates = {name for name in os.listdir(path.parent) if pattern.fullmatch(name)}
    referred: set[str | None] = set()
    if candidates and path.exists():
        with suppress(GraphBuilderError):
            Reader(lambda proto: referred.add(loading.external_fields(proto).get("location"))).model(formats.read_proto(path))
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
