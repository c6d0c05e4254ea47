"""Serializes a model in pieces, so that its weights go from where they are to the output without a whole copy.

The proto gets a short placeholder for the data of each large tensor. Its bytes are then cut at the placeholders, and
the lengths of the messages around them are corrected. The result is what protobuf gives for the whole model.
"""

import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from onnx import TensorProto

from graph_builder.errors import LimitError, ModelFileError
from graph_builder.ir.model import Model
from graph_builder.serde import file_formats
from graph_builder.serde.in_memory import Store, to_proto
from graph_builder.serde.wire import Varints
from graph_builder.serde.wire_fields import delimited_fields
from graph_builder.tensors import Tensor

_SMALLEST_STREAMED = 2**16


def write_model(model: Model, output: BinaryIO, inline: Store = Tensor.write) -> None:
    """Writes the model in the binary format, with all its data inside. `inline` stores the small tensors."""
    prefix = os.urandom(16)
    streamed: dict[bytes, Tensor] = {}

    def store(tensor: Tensor, proto: TensorProto) -> None:
        if _is_streamed(tensor):
            tensor.write_header(proto)
            proto.raw_data = placeholder = prefix + b"%d" % len(streamed)
            streamed[placeholder] = tensor
        else:
            inline(tensor, proto)

    data = to_proto(model, store).SerializeToString()
    places = list(_places(data, prefix)) if streamed else []
    varints = Varints()

    def pieces_of(start: int, end: int) -> Iterator[bytes | Tensor]:
        position = start
        for _, first, last in delimited_fields(data, start, end) if places else ():
            index = bisect_left(places, first)
            if index < len(places) and places[index] < last:
                inside = [streamed[data[first:last]]] if places[index] == first else list(pieces_of(first, last))
                yield data[position : first - len(varints[last - first])] + varints[_length(inside)].encode("latin-1")
                yield from inside
                position = last
        yield data[position:end]

    pieces = list(pieces_of(0, len(data)))
    if _length(pieces) > file_formats.PROTO_LIMIT:
        raise LimitError("the model would be past the 2 GB that a model file can be. Save it with external_data=True.")
    for piece in pieces:
        output.writelines([piece] if isinstance(piece, bytes) else checked_chunks(piece))


def checked_chunks(tensor: Tensor) -> Iterator[bytes | memoryview]:
    """A tensor's bytes, for a writer that has promised their number. Each chunk may overwrite the one before."""
    length = 0
    for chunk in tensor.file.file.chunks(tensor.file.offset, tensor.nbytes) if tensor.file else tensor.chunks():
        length += len(chunk)
        yield chunk
    if length != tensor.nbytes:
        name = tensor.proto.name if tensor.proto else ""
        raise ModelFileError(f"the data of the tensor {name!r} does not fit its type, {tensor.type}.")


def _is_streamed(tensor: Tensor) -> bool:
    """A proto that holds its data in another form, or of another length, is written as it came."""
    if tensor.elem_type == TensorProto.STRING or tensor.nbytes < _SMALLEST_STREAMED:
        return False
    return tensor.proto is None or tensor.file is not None or len(tensor.proto.raw_data) == tensor.nbytes


def _places(data: bytes, prefix: bytes) -> Iterator[int]:
    place = -1
    while (place := data.find(prefix, place + 1)) >= 0:
        yield place


def _length(pieces: Sequence[bytes | Tensor]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)
