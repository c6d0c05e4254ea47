"""Replacing a file as a whole, or not at all, and clearing up after writers that were killed.

A writer keeps a hidden log beside its target, and holds a lock on it, which the system releases when the process ends.
The log lists the files to delete if the write fails, and those to delete if it succeeds. So any process that finds an
unlocked log can finish that write's cleanup. A file that a model refers to is never deleted.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from graph_builder import data_files
from graph_builder.errors import ModelFileError
from graph_builder.serde import references

if sys.platform != "win32":
    import fcntl

_LOG = re.compile(r"\.[0-9a-f]{8}\.[0-9a-f]{12}\.log")
# The first release's temporary and lock files.
_FIRST_RELEASE = re.compile(r"\.[0-9a-f]{8}\.(?:[0-9a-f]{8}\.(\d+)\.tmp|\d+\.lock)")


class NoFolderError(ModelFileError, FileNotFoundError):
    """A path to write to, in a folder that does not exist."""


class WriteError(ModelFileError, OSError):
    """The system refused to write a file, as it does when the disk is full."""


def check_target(path: Path) -> None:
    if not path.parent.is_dir():
        raise NoFolderError(f"cannot write '{path}': its folder does not exist.")
    if os.path.exists(path) and not path.is_file():  # a device or a pipe would be replaced, not written to
        raise WriteError(f"cannot write '{path}': it is {'a folder' if path.is_dir() else 'not a regular file'}.")
    models = [file.model for file in data_files.readers_of(path)]
    if not models and os.path.exists(path) and not references.is_model(path):
        models = list(references.referrers([path], links=False).values())
    for model in models:
        whose = f"of '{model}'" if model else "that g.weights reads"
        raise ModelFileError(f"cannot write '{path}': it holds the weights {whose}. Choose another name.")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file under a temporary name, which becomes `path` if the block ends well."""
    with writing(path) as write:
        yield (file := write.temp_file())
        write.publish(file)


@contextmanager
def writing(path: Path) -> Iterator[Write]:
    """One replacement of `path`. However the block ends, no file is left that nothing needs."""
    check_target(path)
    _clear_up(path.parent)
    try:
        with ExitStack() as files:
            yield Write(path, files)
    except OSError as error:
        if isinstance(error, ModelFileError):
            raise
        failure = WriteError(f"cannot write '{path}': {error.strerror or error}.")
        failure.errno = error.errno
        raise failure from error


class Write:
    def __init__(self, path: Path, files: ExitStack) -> None:
        self._path, self._files, self._temp_count = path, files, 0
        self._log = _new_log(path)
        files.callback(_finish, self._log)

    def temp_file(self) -> BinaryIO:
        """Opens a new hidden temporary file."""
        self._temp_count += 1
        return self._files.enter_context(Path(self._log.name).with_suffix(f".{self._temp_count}.tmp").open("xb"))

    def place(self, temp_file: BinaryIO, companion: Path, may_be_taken: bool) -> bool:
        """Moves a temporary file beside the target, to be deleted if the write fails. False if the name is taken."""
        self._close(temp_file)
        self._note("unless", companion.name, os.stat(temp_file.name))
        if not may_be_taken:
            os.replace(temp_file.name, companion)
            return True
        try:
            os.link(temp_file.name, companion)  # unlike a rename, this never replaces a file
        except FileExistsError:
            return False
        except OSError:  # this file system has no hard links, so an empty file reserves the name
            try:
                companion.open("xb").close()
            except FileExistsError:
                return False
            os.replace(temp_file.name, companion)
        Path(temp_file.name).unlink(missing_ok=True)
        return True

    def retire(self, companions: Collection[Path]) -> None:
        """Schedules files beside the target for deletion once the write succeeds, except those of unfinished writes."""
        placed: set[str] = set()
        for log in self._path.parent.glob(".*.log") if companions else ():
            with suppress(OSError):
                if _LOG.fullmatch(log.name) and log.is_file():
                    placed.update(name for kind, name, _ in _entries(log.read_bytes()) if kind == "unless")
        for companion in companions:
            with suppress(FileNotFoundError):
                if companion.name not in placed:
                    self._note("if", companion.name, companion.lstat())

    def publish(self, temp_file: BinaryIO) -> None:
        self._close(temp_file)
        self._note("last", Path(temp_file.name).name, os.stat(temp_file.name))
        os.replace(temp_file.name, self._path)

    def _close(self, temp_file: BinaryIO) -> None:
        """Closes a temporary file.

        If the target exists, it is synced first: the old content must outlast a crash until then.
        """
        if not temp_file.closed:
            temp_file.flush()
            if self._path.exists():
                os.fsync(temp_file.fileno())
                with suppress(OSError):  # some file systems have no modes
                    shutil.copymode(self._path, temp_file.name)
            temp_file.close()

    def _note(self, kind: str, name: str, status: os.stat_result) -> None:
        self._log.write(json.dumps([kind, name, data_files.stamp(status)]).encode() + b"\n")


def _new_log(path: Path) -> BinaryIO:
    while True:
        # The name is short, however long the target's is.
        name = f".{zlib.crc32(os.fsencode(path.name)):08x}.{os.urandom(6).hex()}.log"
        log = path.with_name(name).open("xb+", buffering=0)
        # Else another process took it for a killed writer's log.
        if _lock(log) is not False and os.path.exists(log.name):
            return log
        log.close()


def _lock(log: BinaryIO) -> bool | None:
    """Whether the lock was free. None where there are no locks."""
    if sys.platform == "win32":
        return None
    try:
        fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    return True


def _finish(log: BinaryIO) -> None:
    """Deletes the files that a log lists for the write's outcome. It is idempotent, in case it is killed too."""
    path = Path(log.name)
    with log, suppress(OSError):
        log.seek(0)
        entries = _entries(log.read(2**20))
        # The last step renames a temporary file, so the write succeeded if that file is gone.
        succeeded = any(kind == "last" and not path.with_name(name).exists() for kind, name, _ in entries)
        due = "if" if succeeded else "unless"
        stale = {path.with_name(name): stamp for kind, name, stamp in entries if kind == due}
        for file in stale.keys() - references.referrers(stale).keys():
            with suppress(OSError):
                if data_files.stamp(file.lstat()) == stale[file]:
                    data_files.delete(file)
        log.truncate(0)
        for temp_file in path.parent.glob(f"{path.stem}.*.tmp"):
            temp_file.unlink(missing_ok=True)
    with suppress(OSError):
        path.unlink()


def _entries(text: bytes) -> list[tuple[str, str, list[int]]]:
    """The complete entries of a log. Only those for data files and temporary files in its own folder are accepted."""
    entries = []
    for line in text.splitlines():
        with suppress(ValueError, TypeError, AttributeError):
            kind, name, stamp = json.loads(line)
            if name.endswith((".data", ".tmp")) and Path(name).name == name and "\0" not in name:
                entries.append((kind, name, stamp))
    return entries


def _clear_up(folder: Path) -> None:
    """Finishes the writes that were killed in this folder."""
    names: list[str] = []
    with suppress(OSError):
        names = [name for name in os.listdir(folder) if name.startswith(".")]
    for name in names:
        with suppress(OSError, ValueError, OverflowError):
            path = folder / name
            if _LOG.fullmatch(name) and path.is_file() and not path.is_symlink():
                if sys.platform == "win32":
                    path.rename(path)  # Windows refuses this while the file is open
                with path.open("rb+", buffering=0) as log:
                    if _lock(log) or sys.platform == "win32":
                        _finish(log)
            elif (match := _FIRST_RELEASE.fullmatch(name)) and not _is_running(int(match[1] or path.read_bytes())):
                path.unlink()


def _is_running(process: int) -> bool:
    if os.name != "posix":  # Windows cannot be asked in this way, but refuses to delete a file that is open
        return False
    try:
        os.kill(process, 0)  # sends nothing
    except ProcessLookupError:
        return False
    return True
