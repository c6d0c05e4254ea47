"""The files that external weights are read from."""

from __future__ import annotations

import mmap
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple
from weakref import WeakSet, finalize

from graph_builder.errors import ModelFileError

_CHUNK_BYTES = 2**18
_in_use: WeakSet[DataFile] = WeakSet()
_lock = threading.Lock()


class DataFile:
    """A file as it was when it was loaded. It is opened for each read, since a model may have thousands."""

    def __init__(self, path: Path, model: Path | None = None) -> None:
        status = path.stat()
        self.model = model  # the model file that refers to this one; a checkpoint has none
        self.path, self.size, self._modified = path, status.st_size, status.st_mtime_ns
        self.checks: list[Callable[[DataFile], None]] = []  # pending checks of the content
        self._held: BufferedReader | None = None
        self._on_release: list[Callable[[], None]] = []
        with _lock:
            _in_use.add(self)

    def verify(self) -> None:
        """Raises unless the content fits each checksum that the model has for it. That takes one pass, once."""
        for check in tuple(self.checks):
            check(self)
        self.checks.clear()

    def read(self, offset: int, length: int, verified: bool = True) -> bytes:
        if verified:
            self.verify()
        if self._held:
            with _lock:
                self._held.seek(offset)
                return self._held.read(length)
        with self._open() as file:
            file.seek(offset)
            return file.read(length)

    def chunks(self, offset: int, length: int, verified: bool = True) -> Iterator[memoryview]:
        """Streams a byte range through one buffer that fits the CPU's cache. Each chunk overwrites the previous one."""
        if verified:
            self.verify()
        buffer, end = memoryview(bytearray(min(length, _CHUNK_BYTES))), offset + length
        with nullcontext(self._held) if self._held else self._open() as file:
            for start in range(offset, end, _CHUNK_BYTES):
                with _lock:
                    file.seek(start)
                    count = file.readinto(buffer[: end - start])
                yield buffer[:count]

    def mapped(self, offset: int, length: int) -> memoryview:
        """A byte range, of which only the pages that are touched are read. It is mapped until its last view is gone."""
        self.verify()
        skipped = offset % mmap.ALLOCATIONGRANULARITY
        with nullcontext(self._held) if self._held else self._open() as file:
            pages = mmap.mmap(file.fileno(), skipped + length, access=mmap.ACCESS_READ, offset=offset - skipped)
        return memoryview(pages)[skipped:]

    def is_at(self, path: Path) -> bool:
        try:
            status = path.stat()
            return (status.st_size, status.st_mtime_ns) == (self.size, self._modified) and self.path.samefile(path)
        except OSError:
            return False

    def hold(self) -> None:
        """Keeps the file open from now on."""
        with suppress(ModelFileError):
            if self._held is None:
                self._held = self._open()
                finalize(self, _release, self._held, self._on_release)

    def _open(self) -> BufferedReader:
        try:
            file = self.path.open("rb")
        except OSError as error:
            raise ModelFileError(f"the data file '{self.path}' cannot be read: {error.strerror}.") from None
        status = os.fstat(file.fileno())
        if (status.st_size, status.st_mtime_ns) != (self.size, self._modified):
            file.close()
            what = "the model was loaded. Load it again" if self.model else "g.weights read it. Build the model again"
            raise ModelFileError(f"the data file '{self.path}' has changed since {what}.")
        return file

    def __deepcopy__(self, memo: object) -> DataFile:
        return self


def _release(file: BufferedReader, callbacks: list[Callable[[], None]]) -> None:
    file.close()
    for callback in callbacks:
        with suppress(OSError):
            callback()


class FileRange(NamedTuple):
    file: DataFile
    offset: int


def readers_of(path: Path) -> list[DataFile]:
    """The loaded models' data files that are the file at `path`, unchanged."""
    with _lock:
        files = list(_in_use)
    return [file for file in files if file.is_at(path)]


def stamp(status: os.stat_result) -> list[int]:
    """A fingerprint that distinguishes a file from a later one of the same name."""
    return [status.st_ino, status.st_size, status.st_mtime_ns]


def delete(path: Path) -> None:
    """Deletes a data file. Models that were loaded from it keep it open, and so can still read it.

    Windows cannot delete an open file, so there it is deleted when the last of those models is released.
    """
    path, readers, before = path.absolute(), readers_of(path), stamp(path.lstat())

    def unlink() -> None:
        if stamp(path.lstat()) == before:
            os.unlink(path)

    for file in readers:
        file.hold()
    try:
        unlink()
    except PermissionError:
        for file in readers:
            file._on_release.append(unlink)
