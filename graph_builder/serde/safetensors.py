"""Reads the headers of checkpoints in the safetensors format. The tensors stay on the disk.

A file has the length of its header in 8 bytes, the header in JSON, and then the bytes of the tensors.
"""

import json
import os
from pathlib import Path
from typing import Any

from onnx import TensorProto

from graph_builder.data_files import DataFile, FileRange
from graph_builder.errors import ModelFileError, some_of
from graph_builder.serde.file_formats import refuse_pointer
from graph_builder.tensors import Tensor

_LONGEST_HEADER = 10**8  # the format's own limit
_ELEM_TYPES = {
    "BOOL": TensorProto.BOOL,
    **{f"I{bits}": getattr(TensorProto, f"INT{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": getattr(TensorProto, f"UINT{bits}") for bits in (8, 16, 32, 64)},
    "F4": TensorProto.FLOAT4E2M1,
    "F8_E4M3": TensorProto.FLOAT8E4M3FN,
    "F8_E4M3FNUZ": TensorProto.FLOAT8E4M3FNUZ,
    "F8_E5M2": TensorProto.FLOAT8E5M2,
    "F8_E5M2FNUZ": TensorProto.FLOAT8E5M2FNUZ,
    "F8_E8M0": TensorProto.FLOAT8E8M0,
    "F16": TensorProto.FLOAT16,
    "BF16": TensorProto.BFLOAT16,
    "F32": TensorProto.FLOAT,
    "F64": TensorProto.DOUBLE,
    "C64": TensorProto.COMPLEX64,
}


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """The tensors of a file, of the shards that an index lists, or of a folder with either."""
    path = Path(path)
    try:
        if not path.is_dir():
            return _read_index(path) if path.name.endswith(".index.json") else _read_file(path)
        indexes = _files_in(path, "*.safetensors.index.json")
        if len(indexes) > 1:
            raise ModelFileError(f"'{path}' has the indexes {some_of(each.name for each in indexes)}. Give one.")
        return _read_index(indexes[0]) if indexes else _read_folder(path)
    except OSError as error:
        raise ModelFileError(f"the checkpoint '{error.filename or path}' cannot be read: {error.strerror}.") from None


def _files_in(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def _read_folder(folder: Path) -> dict[str, Tensor]:
    paths = _files_in(folder, "*.safetensors")
    if not paths:
        raise ModelFileError(f"'{folder}' has no file that ends in .safetensors.")
    tensors: dict[str, Tensor] = {}
    homes: dict[str, Path] = {}
    for path in paths:
        for name, tensor in _read_file(path).items():
            if homes.setdefault(name, path) != path:
                raise ModelFileError(
                    f"in '{folder}', both '{homes[name].name}' and '{path.name}' have {name!r}. Give one file."
                )
            tensors[name] = tensor
    return tensors


def _read_index(path: Path) -> dict[str, Tensor]:
    try:
        homes = {name: path.parent / shard for name, shard in json.loads(path.read_bytes())["weight_map"].items()}
    except (ValueError, TypeError, KeyError, AttributeError):
        raise ModelFileError(f"'{path}' is damaged or is no index of shards: it needs a 'weight_map'.") from None
    shards = {home: _read_file(home) for home in dict.fromkeys(homes.values())}
    for name, home in homes.items():
        if name not in shards[home]:
            raise ModelFileError(f"'{path}' says that {name!r} is in '{home.name}', which does not have it.")
    return {name: shards[home][name] for name, home in homes.items()}


def _read_file(path: Path) -> dict[str, Tensor]:
    file = DataFile(Path(os.path.realpath(path)))
    head = file.read(0, 64)
    refuse_pointer(path, head)
    length = int.from_bytes(head[:8], "little")
    if head[8:9] != b"{" or length > _LONGEST_HEADER:
        hint = " torch.load reads a pickled checkpoint, and g.weights takes its dict." * head.startswith(b"PK")
        raise ModelFileError(f"'{path}' is not a safetensors file.{hint}")
    try:
        entries = json.loads(file.read(8, length))
        entries.pop("__metadata__", None)
        tensors = {name: _tensor(name, entry, file, 8 + length) for name, entry in entries.items()}
    except (ValueError, TypeError, KeyError) as error:
        raise ModelFileError(f"the header of '{path}' is truncated or damaged: {error}.") from None
    end = max((tensor.file.offset + tensor.nbytes for tensor in tensors.values() if tensor.file), default=0)
    if end > file.size:
        raise ModelFileError(f"'{path}' is truncated: it has {file.size:,} bytes, and its tensors end at {end:,}.")
    return tensors


def _tensor(name: str, entry: dict[str, Any], file: DataFile, data_start: int) -> Tensor:
    dtype, shape, (start, end) = entry["dtype"], entry["shape"], entry["data_offsets"]
    if dtype not in _ELEM_TYPES:
        raise ValueError(f"{name!r} is of the unknown type {dtype!r}")
    if not name or not all(type(number) is int and number >= 0 for number in (*shape, start, end)):
        raise ValueError(f"{name!r} has no valid name, shape or offsets")
    tensor = Tensor(
        TensorProto(name=name, data_type=_ELEM_TYPES[dtype], dims=shape), FileRange(file, data_start + start)
    )
    if end - start != tensor.nbytes:
        raise ValueError(f"{name!r} is {tensor.type}, and has {end - start:,} bytes")
    return tensor
