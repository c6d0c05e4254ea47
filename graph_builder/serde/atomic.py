"""Replacing a file as a whole, or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from graph_builder.errors import ModelFileError


def check_target(path: Path) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise ModelFileError(
            f"cannot write '{path}': {'it is a folder' if path.is_dir() else 'its folder does not exist'}."
        )


def flush(file: BinaryIO, path: Path) -> None:
    """What `path` holds now may go only once its successor is on the disk."""
    file.flush()
    if path.exists():
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file under a temporary name, which becomes `path` if the block ends well."""
    check_target(path)
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            yield file
            flush(file, path)
        if path.exists():
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
