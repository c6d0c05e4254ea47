"""The layout of the data files that we write, and the checksums that models hold for data files.

A data file is its tensors, each aligned, and then a trailer. The `checksum` key of a tensor takes two forms:

- The SHA1 of the file, as the specification says. We write this one, and end the file in `TRAILER`.
- `crc32:CRC@OFFSET`, which is only read. The CRC covers the tensors without the padding, and the file has the same
  text as its trailer, at the offset.
"""

import hashlib
import os
import re
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from graph_builder.data_files import DataFile
from graph_builder.errors import ModelFileError

TRAILER = b"written by graph_builder\n"
_PAGE, _GRANULE = 4096, 65536  # what mapping a file needs, on Unix and on Windows
_VERIFIED_ON_LOADING = 2**24  # bytes; a larger file is verified before its first read
_SHA1 = re.compile(r"[0-9a-fA-F]{40}")
_CRC = re.compile(r"crc32:([0-9a-f]{8})@(\d{1,18})")

Extents = Mapping[int, int]  # the length of each tensor in a file, by its offset


def aligned(offset: int, length: int) -> int:
    """Where a tensor of this length starts, in a file that is filled up to `offset`."""
    return offset + -offset % (_GRANULE if length >= 2**20 else _PAGE)


def has_trailer(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 64, 0))
        tail = file.read()
    return tail.endswith(TRAILER) or bool(re.search(_CRC.pattern.encode() + rb"\Z", tail))


def sha1_of(file: DataFile, length: int) -> str:
    digest = hashlib.sha1(usedforsecurity=False)
    for chunk in file.chunks(0, length, verified=False):
        digest.update(chunk)
    return digest.hexdigest()


def expect(file: DataFile, checksum: str, extents: Extents) -> None:
    """Schedules a checksum's verification before the first read, or runs it now if cheap. Unknown forms are ignored."""
    if _SHA1.fullmatch(checksum):
        file.checks.append(partial(_verify_sha1, checksum.lower(), extents))
        if file.size <= _VERIFIED_ON_LOADING:
            file.verify()
    elif match := _CRC.fullmatch(checksum):
        end = int(match[2])
        found = file.read(end, len(checksum), verified=False) if end < file.size else b""
        if found != checksum.encode():
            how = "is too short, or was replaced" if checksum.encode().startswith(found) else "holds other weights now"
            raise _lost(file, how)
        file.checks.append(partial(_verify_crc, int(match[1], 16), end, extents))


def _verify_sha1(expected: str, extents: Extents, file: DataFile) -> None:
    end = max(map(sum, extents.items()))
    # onnx.save appends to a data file that exists, which leaves the part that we wrote as it was.
    is_ours = file.read(end, len(TRAILER), verified=False) == TRAILER
    lengths = dict.fromkeys([file.size, end + len(TRAILER)] if is_ours else [file.size])
    if all(sha1_of(file, length) != expected for length in lengths):
        raise _lost(file, "does not fit its checksum, so it is damaged or was replaced")


def _verify_crc(expected: int, end: int, extents: Extents, file: DataFile) -> None:
    crc = 0
    for offset, length in sorted(extents.items()):
        for chunk in file.chunks(offset, length, verified=False):
            crc = zlib.crc32(chunk, crc)
    if crc != expected and not _lacks_tensors(file, end, extents):
        raise _lost(file, "does not fit its checksum, so it is damaged")


def _lacks_tensors(file: DataFile, end: int, extents: Extents) -> bool:
    """Whether another tool has removed weights from the model, which then does not tell what the CRC covers."""
    position = 0
    for offset, length in sorted(extents.items()):
        page = aligned(position, 0)
        if any(file.read(position, max(min(page, offset) - position, 0), verified=False)):
            return False  # no tensor starts inside a page, so this is damage
        if offset != aligned(position, length) or any(file.read(page, min(offset - page, _PAGE), verified=False)):
            return True
        position = offset + length
    return position != end


def _lost(file: DataFile, how: str) -> ModelFileError:
    return ModelFileError(f"the data file '{file.path}' {how}: the weights that this model was saved with are gone.")
