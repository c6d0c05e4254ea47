"""The names of a model's data files. No name is reused, so a copy of an old model never gets new weights."""

import os
import re
import zlib
from contextlib import suppress
from pathlib import Path

from graph_builder.serde.checksums import has_trailer
from graph_builder.serde.references import locations_in

# Characters that onnx or onnxruntime would read as a drive, a folder or a memory address, or that are not UTF-8.
_UNFIT = re.compile(r"[:\\\x00-\x1f\ud800-\udfff]|\.(?=\.|$)|^#")
_LONGEST = 200  # bytes, which leaves room for the suffix


def _stem(path: Path) -> str:
    stem = _UNFIT.sub("_", path.name).encode()[:_LONGEST].decode(errors="ignore")
    return stem if stem == path.name else f"{stem}-{zlib.crc32(os.fsencode(path.name)):08x}"


def first_name(path: Path) -> Path:
    """The data file's name for a model that does not overwrite another."""
    return path.with_name(f"{_stem(path)}.data")


def unique_name(path: Path) -> Path:
    return path.with_name(f"{_stem(path)}.{os.urandom(6).hex()}.data")


def written_for(path: Path) -> set[Path]:
    """The data files that we wrote for the model at `path`, or for an earlier one there.

    Another program's file is never among them, since nobody can tell what else reads it.
    """
    pattern = re.compile(f"({re.escape(path.name)}|{re.escape(_stem(path))})" + r"(\.[0-9a-f]+)?\.data")
    files = set()
    with suppress(OSError):
        for match in filter(None, map(pattern.fullmatch, os.listdir(path.parent))):
            file = path.with_name(match[0])
            with suppress(OSError):
                if file.is_file() and not file.is_symlink() and (has_trailer(file) or _is_numbered(match, path)):
                    files.add(file)
    return files


def _is_numbered(name: re.Match[str], path: Path) -> bool:
    """Whether it is the model's `NAME.1.data`, which is how our files without a trailer are told from others."""
    return bool(re.fullmatch(r"\.[1-9]\d{0,3}", name[2] or "")) and name[0] in locations_in(path)
