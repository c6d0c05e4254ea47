"""Which data files the models on the disk refer to. A model may have any name, so it is recognized by its content."""

import json
import mmap
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from onnx import ModelProto, TensorProto

from graph_builder.serde import file_formats
from graph_builder.serde.wire_fields import Bytes, delimited_fields

_MOST_ENTRIES = 2000  # the most entries examined outside the data's folder
_LARGEST_TEXT = 2**24  # in bytes, the largest text file read outside that folder
_HEAD = 1024  # the bytes read to recognize a model
_SEARCHED = 2**16  # bytes; a message up to this size is searched for the key before it is decoded
_FIELD = "|".join(name for field in ModelProto.DESCRIPTOR.fields for name in (field.name, field.json_name))
_TEXT_STARTS = {  # how a model begins
    "json": re.compile(rf'\s*\{{\s*"({_FIELD})"'),
    "onnxtxt": re.compile(rf"(\s|#.*\n)*<\s*({_FIELD})\s*:"),
    "textproto": re.compile(rf"(\s|#.*\n)*({_FIELD})\s*[:{{]"),
}
_SUFFIXES = (".onnx", ".onnxtxt", ".textproto")
_TEMP_FILE = re.compile(r"\.[0-9a-f]{8}\.[0-9a-f]{12}\.\d+\.tmp")  # a temporary file of an unfinished save
_EXTERNAL_DATA = TensorProto.DESCRIPTOR.fields_by_name["external_data"]


def locations_in(path: Path, largest_text: int = file_formats.PROTO_LIMIT) -> set[str]:
    """The data files that a file refers to, whether they exist or not. What is not a model refers to none."""
    locations: set[str] = set()
    with suppress(OSError, IndexError, RecursionError, *file_formats.PARSE_ERRORS), path.open("rb") as file:
        fmt, size = _sniffed_format(path, file.read(_HEAD)), os.fstat(file.fileno()).st_size
        if fmt == "protobuf" and size <= file_formats.PROTO_LIMIT:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                locations.update(_locations(mapped, 0, size, ModelProto.DESCRIPTOR))
        elif fmt and fmt != "protobuf" and size <= largest_text:
            text = path.read_bytes()
            if b'"location"' in text.replace(b"\0", b""):  # in UTF-16 too
                data = file_formats.parse(text, fmt).SerializeToString()
                locations.update(_locations(data, 0, len(data), ModelProto.DESCRIPTOR))
    return locations


def is_model(path: Path) -> bool:
    """Whether a file looks like a model, which weights may do for a few bytes by chance."""
    with suppress(OSError, ValueError, IndexError), path.open("rb") as file:
        fmt = _sniffed_format(path, file.read(_HEAD))
        if fmt != "protobuf":
            return fmt is not None
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            numbers = {number for number, _, _ in delimited_fields(mapped, 0, len(mapped))}
        return numbers >= {ModelProto.GRAPH_FIELD_NUMBER, ModelProto.OPSET_IMPORT_FIELD_NUMBER}
    return False


def _sniffed_format(path: Path, head: bytes) -> str | None:
    if head[:1] == b"\x08" != head[2:3]:  # the tag of ir_version, once
        return "protobuf"
    text = head.decode(json.detect_encoding(head), errors="ignore")
    by_name = file_formats.format_of(path) if path.suffix.lower() in _SUFFIXES else None
    return next((fmt for fmt, start in _TEXT_STARTS.items() if start.match(text)), by_name)


def _locations(data: Bytes, start: int, end: int, message: Any) -> Iterator[str]:
    """Walks a message in the wire format. Weights are skipped, so a large model costs no more than its nodes."""
    for number, first, last in delimited_fields(data, start, end):
        field = message.fields_by_number.get(number)
        if field is _EXTERNAL_DATA:
            entry = {key: data[a:b] for key, a, b in delimited_fields(data, first, last)}
            if entry.get(1) == b"location":
                yield entry.get(2, b"").decode(errors="replace")
        elif field and field.message_type and (last - first > _SEARCHED or data.find(b"location", first, last) >= 0):
            yield from _locations(data, first, last, field.message_type)


def referrers(files: Collection[Path], links: bool = True) -> dict[Path, Path]:
    """For each of these files of one folder that a model nearby needs, such a model.

    With `links`, a symbolic link to the file counts too, since the model that reads through it may be anywhere.
    """
    wanted = {_real(file.parent) / file.name: file for file in files}
    found: dict[Path, Path] = {}
    for folder in {file.parent for file in wanted}:
        for other in _files_near(folder):
            needed = {*_needed_by(other, folder), *([_real(other)] if links and other.is_symlink() else [])}
            for target in wanted.keys() & needed:
                found.setdefault(wanted[target], other)
            if len(found) == len(wanted):
                break
    return found


def _needed_by(path: Path, folder: Path) -> Iterator[Path]:
    for location in locations_in(path, file_formats.PROTO_LIMIT if path.parent == folder else _LARGEST_TEXT):
        spellings = {location, location.replace("\\", "/")} if "\0" not in location else ()
        places = [parent / each for parent in (path.parent, _real(path).parent) for each in spellings]
        yield from map(_real, places)
        yield from (_real(place.parent) / place.name for place in places)  # the link itself, if it is one
        if path.is_relative_to(folder) and not any(map(os.path.exists, places)):
            yield folder / Path(location).name  # a backup in a subfolder, made without its data


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike `resolve`, this tolerates a loop of symlinks


def _files_near(folder: Path) -> Iterator[Path]:
    """All files of a folder. Then, up to a limit, those of the folders above it, below it and beside it."""
    own = [entry for entry in _entries(folder) if not _TEMP_FILE.fullmatch(entry.name)]
    yield from (Path(entry) for entry in own if os.path.isfile(entry))
    above = list(islice((entry for parent in folder.parents[:3] for entry in _entries(parent)), _MOST_ENTRIES))
    beside = [entry for entry in above if Path(entry).parent == folder.parent and Path(entry) != folder]
    for entries in (above, _below(own), _below(beside)):
        yield from (Path(entry) for entry in islice(entries, _MOST_ENTRIES) if os.path.isfile(entry))


def _below(entries: list[os.DirEntry[str]]) -> Iterator[os.DirEntry[str]]:
    """What the folders among the entries hold, breadth first."""
    pending = list(entries)
    for entry in pending:
        if os.path.isdir(entry) and not os.path.islink(entry):
            for inner in _entries(Path(entry)):
                pending.append(inner)
                yield inner


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from entries
