"""The names of a model's data files. None is given out again, so a copy of an old model never gets new weights."""

import filecmp
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path

from graph_builder import data_files
from graph_builder.errors import GraphBuilderError
from graph_builder.serde.loading import locations_in

# What onnx or onnxruntime would read as a drive, a folder or an address in memory, or what is not UTF-8.
_UNFIT = re.compile(r"[:\\\x00-\x1f\ud800-\udfff]|\.(?=\.|$)|^#")
_LONGEST = 200  # bytes, which leaves room for the ending


def _stem(path: Path) -> str:
    stem = _UNFIT.sub("_", path.name).encode()[:_LONGEST].decode(errors="ignore")
    return stem if stem == path.name else f"{stem}-{zlib.crc32(os.fsencode(path.name)):08x}"


def first_name(path: Path) -> Path:
    """For a model that replaces none."""
    return path.with_name(f"{_stem(path)}.data")


def unique_name(path: Path) -> Path:
    return path.with_name(f"{_stem(path)}.{os.urandom(6).hex()}.data")


def replaced_with(path: Path) -> set[Path]:
    """The data files that go with the model at `path`: its own, unless another model is seen to need them."""
    pattern = re.compile(f"({re.escape(path.name)}|{re.escape(_stem(path))})" + r"(\.[0-9a-f]+)?\.data")
    with suppress(GraphBuilderError, OSError):
        names = os.listdir(path.parent)
        own = set(filter(pattern.fullmatch, names))
        if own and not any(_is_copy(path.with_name(name), path) for name in names if name != path.name):
            files = map(path.with_name, own & locations_in(path))
            return {file for file in files if not _is_shared(file, path)}
    return set()


def _is_copy(other: Path, path: Path) -> bool:
    with suppress(OSError):
        return not other.is_symlink() and other.is_file() and filecmp.cmp(other, path, shallow=False)
    return False


def _is_shared(data: Path, path: Path) -> bool:
    """Whether a model that is loaded came with this data from another file, which still refers to it."""
    for model in {file.model for file in data_files.readers_of(data)}:
        with suppress(GraphBuilderError, OSError):
            if not model.samefile(path) and data.name in map(os.path.basename, locations_in(model)):
                return True
    return False
