"""A model's bytes, in each format that onnx reads. The file's extension chooses the format."""

import json
import re
from pathlib import Path

from google.protobuf import json_format, message, text_format
from onnx import ModelProto, parser, serialization

from graph_builder.errors import LimitError, ModelFileError
from graph_builder.ir.model import MAX_NESTING
from graph_builder.serde import text_syntax

PROTO_LIMIT = 2**31 - 1
PARSE_ERRORS = (message.Error, json_format.Error, text_format.Error, *text_syntax.ERRORS)
_TOO_DEEP = re.compile(r"MaxDepth|recursion depth|too deep")  # how each parser reports excessive nesting


def format_of(path: Path) -> str:
    return serialization.registry.get_format_from_file_extension(path.suffix.lower()) or "protobuf"


def read_proto(path: Path) -> ModelProto:
    if path.is_dir():
        raise ModelFileError(f"'{path}' is a folder, not a model.")
    if path.stat().st_size > PROTO_LIMIT:
        raise LimitError(f"'{path}' is past the 2 GB that a model file can be. Larger weights go in external data.")
    data = path.read_bytes()
    refuse_pointer(path, data)
    if not data or data.isspace():
        raise ModelFileError(f"'{path}' is empty.")
    fmt = format_of(path)
    try:
        proto = parse(data, fmt)
    except PARSE_ERRORS as error:
        raise _unreadable(path, fmt, error) from None
    if not proto.HasField("graph"):
        raise ModelFileError(f"'{path}' is truncated or is not an ONNX model: it has no graph.")
    if not proto.opset_import and proto.ir_version not in (1, 2):  # opsets came with version 3
        raise ModelFileError(f"'{path}' is truncated or is not a whole ONNX model: it imports no opset.")
    return proto


def parse(data: bytes, fmt: str) -> ModelProto:
    if fmt == "protobuf":
        return ModelProto.FromString(data)
    text = data.decode(json.detect_encoding(data))  # goes by the BOM, and drops it
    if fmt == "onnxtxt":
        return text_syntax.parse(text)
    return serialization.registry.get(fmt).deserialize_proto(re.sub("\r\n?", "\n", text).encode(), ModelProto())


def _unreadable(path: Path, fmt: str, error: Exception) -> Exception:
    if isinstance(error, UnicodeError) and fmt != "protobuf":
        return ModelFileError(f"'{path}' is not UTF-8 text, which a {path.suffix} file must be.")
    cause = text_syntax.cause_of(error) if isinstance(error, parser.ParseError) else " ".join(str(error).split())
    if _TOO_DEEP.search(cause):
        return LimitError(f"'{path}' nests subgraphs deeper than the limit of {MAX_NESTING}.")
    if fmt == "protobuf":
        return ModelFileError(f"'{path}' is truncated or is not an ONNX model.")
    cause = cause.partition(" Available Fields")[0][:200].rstrip(".")
    return ModelFileError(f"'{path}' is truncated or is not an ONNX model in the {fmt} format: {cause}.")


def refuse_pointer(path: Path, head: bytes) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise ModelFileError(f"'{path}' is a Git LFS pointer, not the file itself. Run `git lfs pull`.")


def serialize(proto: ModelProto, path: Path) -> bytes:
    fmt = format_of(path)
    try:
        if fmt == "onnxtxt":
            data = text_syntax.write(proto).encode()
        elif fmt == "protobuf":
            data = proto.SerializeToString()
        else:
            data = serialization.registry.get(fmt).serialize_proto(proto)
        if len(data) <= PROTO_LIMIT:
            return data
    except message.EncodeError:
        pass
    raise LimitError(f"'{path}' would be past the 2 GB that a model file can be. Save it with external_data=True.")
