"""Reading large weights in pieces, and keeping new ones out of memory, so that neither need fit into it."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedWriter
from pathlib import Path

import numpy as np
from onnx import TensorProto

from graph_builder.data_files import DataFile, FileRange
from graph_builder.errors import ModelFileError
from graph_builder.ir.model import Model
from graph_builder.serde.in_memory import external_bytes
from graph_builder.tensors import Tensor
from graph_builder.types import DTYPES, ELEM_TYPES, Array

PIECE = 2**21  # elements
_READ_WHOLE = 2**26  # bytes
_HELD_IN_MEMORY = 2**28  # above this many bytes of external weights, the new weights go to a file
_SMALLEST_IN_FILE = 2**16


def flat_pieces(tensor: Tensor) -> Iterator[Array]:
    if tensor.file is None:
        flat = tensor.numpy().reshape(-1)
        yield from (flat[start : start + PIECE] for start in range(0, flat.size, PIECE))
    else:
        yield from (np.frombuffer(chunk, DTYPES[tensor.elem_type]) for chunk in tensor.chunks())


def slabs(tensor: Tensor, axis: int) -> Iterator[tuple[slice, Array]]:
    """Yields slices of a tensor along an axis, cut at even indices."""
    length, dtype = tensor.shape[axis], DTYPES[tensor.elem_type]
    step = max(64, PIECE * length // tensor.size // 64 * 64)
    whole = tensor.numpy() if tensor.file is None or tensor.nbytes <= _READ_WHOLE or axis > 1 else None
    for start in range(0, length, step):
        span = slice(start, min(start + step, length))
        if whole is not None:
            yield span, whole[(slice(None),) * axis + (span,)]
            continue
        stretches = tensor.shape[0] if axis else 1
        unit = tensor.nbytes // stretches // length
        data = b"".join(
            tensor.read((row * length + start) * unit, (span.stop - start) * unit) for row in range(stretches)
        )
        yield span, np.frombuffer(data, dtype).reshape(*tensor.shape[:axis], -1, *tensor.shape[axis + 1 :])


class TensorStore:
    """Makes the new tensors of a model. If its weights are large and on the disk, they go to a temporary file."""

    def __init__(self, model: Model) -> None:
        self._uses_file = external_bytes(model) > _HELD_IN_MEMORY
        self._opened: tuple[BufferedWriter, DataFile] | None = None

    def tensor(self, array: Array) -> Tensor:
        if not self._uses_file or array.nbytes < _SMALLEST_IN_FILE:
            return Tensor(array)
        return self.of_pieces(ELEM_TYPES[array.dtype], array.shape, iter([array]))

    def of_pieces(self, elem_type: int, shape: tuple[int, ...], pieces: Iterator[Array]) -> Tensor:
        """A tensor from pieces, which hold its bytes in file order."""
        proto = TensorProto(data_type=elem_type, dims=shape)
        if not self._uses_file:
            proto.raw_data = b"".join(piece.tobytes() for piece in pieces)
            return Tensor(proto)
        try:
            writer, file = self._opened = self._opened or self._open()
            offset = writer.tell()
            for piece in pieces:
                writer.write(np.ascontiguousarray(piece).data)
            writer.flush()
        except OSError as error:
            folder = tempfile.gettempdir()
            raise ModelFileError(f"the new weights cannot be kept in '{folder}': {error.strerror}.") from None
        return Tensor(proto, FileRange(file, offset))

    def _open(self) -> tuple[BufferedWriter, DataFile]:
        descriptor, name = tempfile.mkstemp(prefix="graph_builder_")
        writer, file = os.fdopen(descriptor, "wb"), DataFile(Path(name), Path(name))
        file.hold()
        weakref.finalize(self, _close, writer)
        _remove(name)  # now, so that a killed process leaves nothing behind; Windows allows it only later
        weakref.finalize(file, _remove, name)
        return writer, file


def _close(writer: BufferedWriter) -> None:
    with suppress(OSError):
        writer.close()


def _remove(name: str) -> None:
    with suppress(OSError):
        os.unlink(name)
