"""Finds the fields of a serialized message in protobuf's wire format, without decoding them."""

import mmap
from collections.abc import Iterator

Bytes = bytes | mmap.mmap


def delimited_fields(data: Bytes, position: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The number, the start and the end of each field that has a length. It stops at a tag that no model has."""
    while position < end:
        tag, position = _varint(data, position)
        if tag < 8 or tag & 7 not in (0, 1, 2, 5):
            return
        value, position = _varint(data, position) if tag & 7 in (0, 2) else (0, position + (8 if tag & 7 == 1 else 4))
        if tag & 7 == 2:
            yield tag >> 3, position, min(position + value, end)
            position += value


def _varint(data: Bytes, position: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        byte = data[position + index]
        value |= (byte & 127) << 7 * index
        if byte < 128:
            break
    return value, position + index + 1
