"""Reading the files of `--feeds`."""

from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from graph_builder.errors import ModelFileError
from graph_builder.serde.file_formats import refuse_pointer
from graph_builder.types import Array


def read_feeds(paths: list[Path] | None) -> list[dict[str, Array]] | None:
    return [_read(path) for path in paths] if paths else None


def _read(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        refuse_pointer(path, file.peek(64))
        try:
            archive = NpzFile(file)
            damaged = archive.zip and archive.zip.testzip()  # NumPy may stop before an entry's checksum
        except Exception:  # each decompressor has errors of its own
            raise ModelFileError(
                f"'{path}' is damaged or is not an .npz file. np.savez(path, x=array) writes one for the input x."
            ) from None
        with archive:
            if damaged:
                raise ModelFileError(f"'{path}' is damaged: {damaged!r} in it does not fit its checksum.")
            return {name: _entry(path, archive, name) for name in archive}


def _entry(path: Path, archive: NpzFile, name: str) -> Array:
    try:
        array = archive[name]
    except Exception as error:
        if "allow_pickle" in str(error):
            raise ModelFileError(
                f"{name!r} in '{path}' holds pickled objects, which are not read. Save strings as array.astype(str)."
            ) from None
        raise ModelFileError(f"{name!r} in '{path}' is damaged: {str(error) or type(error).__name__:.120}.") from None
    if not isinstance(array, np.ndarray):
        raise ModelFileError(f"'{path}' is not an .npz file of arrays, as np.savez writes: {name!r} in it is none.")
    return array
