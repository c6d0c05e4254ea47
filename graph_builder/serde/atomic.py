"""Replacing a file as a whole, or not at all."""

import os
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from graph_builder.errors import ModelFileError


class NoFolderError(ModelFileError, FileNotFoundError):
    """A path to write to, in a folder that does not exist."""


class WriteError(ModelFileError, OSError):
    """The system refused to write a file, as it does when the disk is full."""


def check_target(path: Path) -> None:
    if not path.parent.is_dir():
        raise NoFolderError(f"cannot write '{path}': its folder does not exist.")
    if path.exists() and not path.is_file():  # a device or a pipe would be replaced, not written to
        raise WriteError(f"cannot write '{path}': it is {'a folder' if path.is_dir() else 'not a regular file'}.")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file under a temporary name, which becomes `path` if the block ends well."""
    with draft_beside(path) as file:
        yield file
        flush(file, successor_of=path)
        os.replace(file.name, path)


@contextmanager
def draft_beside(path: Path) -> Iterator[BinaryIO]:
    """A hidden file in the folder of `path`. It is gone after the block, as is what a killed writer left."""
    check_target(path)
    started = time.time()
    draft = path.with_name(f"{_stem(path)}.{os.urandom(4).hex()}.{os.getpid()}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
    except OSError as error:
        if isinstance(error, ModelFileError):
            raise
        failure = WriteError(f"cannot write '{path}': {error.strerror or error}.")
        failure.errno = error.errno
        raise failure from error
    finally:
        with suppress(OSError):
            draft.unlink()
    _remove_leftovers(path, started)


def flush(draft: BinaryIO, successor_of: Path) -> None:
    """Closes a draft. What `successor_of` holds may go only once the draft is on the disk."""
    draft.flush()
    if successor_of.exists():
        os.fsync(draft.fileno())
        with suppress(OSError):  # some file systems have no modes
            shutil.copymode(successor_of, draft.name)
    draft.close()


@contextmanager
def reserving(names: Iterable[Path], beside: Path) -> Iterator[Path]:
    """The first name that no file has. During the block, no other writer of `beside` is given it.

    The lock is not an empty file of that name, since ext4 makes a rename over an existing file wait for the disk.
    """
    for number, name in enumerate(names):
        lock = beside.with_name(f"{_stem(beside)}.{number}.lock")
        try:
            file = lock.open("xb", buffering=0)
        except FileExistsError:
            continue
        try:
            with file:
                file.write(b"%d" % os.getpid())
                if not os.path.lexists(name):
                    yield name
                    return
        finally:
            lock.unlink(missing_ok=True)


def _stem(path: Path) -> str:
    """Starts the name of each hidden file that belongs to a path. It is short, however long the path's name is."""
    return f".{zlib.crc32(os.fsencode(path.name)):08x}"


def _remove_leftovers(path: Path, before: float) -> None:
    for leftover in path.parent.glob(f"{_stem(path)}.*"):
        with suppress(OSError, ValueError):
            writer = int(leftover.read_bytes() if leftover.suffix == ".lock" else leftover.stem.rpartition(".")[2])
            # The time stamp speaks for writers on other machines, whose processes cannot be seen.
            if leftover.suffix in (".tmp", ".lock") and leftover.stat().st_mtime < before and not _is_running(writer):
                leftover.unlink()


def _is_running(process: int) -> bool:
    if os.name != "posix":  # Windows cannot be asked in this way, but refuses to delete a file that is open
        return False
    try:
        os.kill(process, 0)  # sends nothing
    except ProcessLookupError:
        return False
    return True
