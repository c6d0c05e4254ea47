"""A model's bytes, in each format that onnx reads. The file's extension chooses the format."""

import warnings
from pathlib import Path
from typing import Any

from google.protobuf import json_format, message, text_format
from onnx import ModelProto, TensorProto, parser, printer, serialization

from graph_builder.errors import LimitError, ModelFileError
from graph_builder.ir.model import MAX_NESTING
from graph_builder.tensors import Tensor

PROTO_LIMIT = 2**31 - 1
_PARSE_ERRORS = (
    message.Error,
    json_format.Error,
    text_format.Error,
    parser.ParseError,
    ValueError,
    IndexError,
    RuntimeError,
)


def format_of(path: Path) -> str:
    return serialization.registry.get_format_from_file_extension(path.suffix.lower()) or "protobuf"


def read_proto(path: Path) -> ModelProto:
    if path.is_dir():
        raise ModelFileError(f"'{path}' is a folder, not a model.")
    if path.stat().st_size > PROTO_LIMIT:
        raise LimitError(
            f"'{path}' is larger than the 2 GB that a model file can be. Larger weights go in external data."
        )
    data = path.read_bytes()
    refuse_pointer(path, data)
    if not data or data.isspace():
        raise ModelFileError(f"'{path}' is empty.")
    fmt = format_of(path)
    try:
        proto = _parse(data, fmt)
    except _PARSE_ERRORS as error:
        raise _unreadable(path, fmt, error) from None
    if not proto.HasField("graph"):
        raise ModelFileError(f"'{path}' is truncated or is not an ONNX model: it has no graph.")
    if not proto.opset_import and (proto.ir_version >= 3 or not proto.ir_version):
        raise ModelFileError(f"'{path}' is truncated or is not a whole ONNX model: it imports no opset.")
    return proto


def _parse(data: bytes, fmt: str) -> ModelProto:
    if fmt == "protobuf":
        return ModelProto.FromString(data)
    text = data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    if fmt == "onnxtxt":
        return parser.parse_model(text)
    return serialization.registry.get(fmt).deserialize_proto(text.encode(), ModelProto())


def _unreadable(path: Path, fmt: str, error: Exception) -> Exception:
    detail = error.args[0] if error.args and isinstance(error.args[0], bytes) else str(error).encode()
    cause = " ".join(detail.decode(errors="replace").split())
    if isinstance(error, RecursionError) or any(word in cause.lower() for word in ("depth", "too deep", "recursion")):
        return LimitError(f"'{path}' nests subgraphs deeper than the limit of {MAX_NESTING}.")
    if isinstance(error, UnicodeError):
        return ModelFileError(f"'{path}' is not UTF-8 text, which a {path.suffix} file must be. Save it as UTF-8.")
    if fmt == "protobuf":
        return ModelFileError(f"'{path}' is truncated or is not an ONNX model.")
    return ModelFileError(
        f"'{path}' is truncated or is not an ONNX model in the {fmt} format: {cause[:300].rstrip('.')}."
    )


def refuse_pointer(path: Path, head: bytes) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise ModelFileError(f"'{path}' is a Git LFS pointer, not the file itself. Run `git lfs pull`.")


def serialize(proto: ModelProto, path: Path) -> bytes:
    fmt = format_of(path)
    if fmt != "onnxtxt":
        return bytes(serialization.registry.get(fmt).serialize_proto(proto))
    text = printer.to_text(proto)
    try:
        read_back = parser.parse_model(text)
    except _PARSE_ERRORS:
        read_back = ModelProto()
    advice = "The formats .onnx, .json and .textproto hold everything."
    if _essence(read_back, _DESCRIPTIONS) != _essence(proto, _DESCRIPTIONS):
        raise ModelFileError(f"'{path}' was not written: ONNX's text syntax cannot hold this model exactly. {advice}")
    if _essence(read_back, ()) != _essence(proto, ()):
        warnings.warn(f"ONNX's text syntax has no place for some doc strings and metadata. {advice}", stacklevel=4)
    return text.encode()


_DESCRIPTIONS = ("doc_string", "metadata_props", "denotation")


def _essence(proto: Any, ignored: tuple[str, ...]) -> Any:
    """What a message says, however it is encoded."""
    if isinstance(proto, TensorProto) and (tensor := Tensor(proto)).is_readable:
        notes = [getattr(proto, name) for name in ("doc_string", "metadata_props") if name not in ignored]
        return proto.name, tensor.type, b"".join(tensor.chunks()), notes
    if isinstance(proto, message.Message):
        fields = {
            field.name: _essence(value, ignored) for field, value in proto.ListFields() if field.name not in ignored
        }
        return {name: value for name, value in fields.items() if value != ""}
    if isinstance(proto, (str, bytes, int, float)):
        return repr(proto) if isinstance(proto, float) else proto
    return [_essence(item, ignored) for item in proto]
