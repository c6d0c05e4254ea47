"""Replacing a file as a whole, or not at all."""

import os
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator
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
    """A hidden file in the folder of `path`. It is gone after the block, as are those that a killed writer left."""
    check_target(path)
    stem, started = f".{zlib.crc32(os.fsencode(path.name)):08x}", time.time()
    draft = path.with_name(f"{stem}.{os.getpid()}.{secrets.token_hex(4)}.tmp")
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
    for leftover in path.parent.glob(f"{stem}.*.*.tmp"):
        with suppress(OSError, ValueError):
            # The time stamp speaks for writers on other machines, whose processes cannot be seen.
            if leftover.stat().st_mtime < started and not _is_running(int(leftover.name.split(".")[2])):
                leftover.unlink()


def _is_running(process: int) -> bool:
    if os.name != "posix":  # Windows cannot be asked in this way, but refuses to delete a file that is open
        return False
    try:
        os.kill(process, 0)  # sends nothing
    except ProcessLookupError:
        return False
    return True


def flush(draft: BinaryIO, successor_of: Path) -> None:
    """Closes a draft. What `successor_of` holds may go only once the draft is on the disk."""
    draft.flush()
    if successor_of.exists():
        os.fsync(draft.fileno())
        shutil.copymode(successor_of, draft.name)
    draft.close()
