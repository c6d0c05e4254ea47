"""Reading and setting the model's own fields through the builder. What a proto cannot hold is refused at once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from onnx import ModelProto

from graph_builder.builder.sources import Builder, checked_opsets
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import DTypeError, OpsetError

_T = TypeVar("_T")


class ProtoField(Generic[_T]):
    """Reads and sets the field of the `ModelProto` that has this attribute's name."""

    def __init__(self, default: _T) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, builder: Builder | None, owner: type | None = None) -> _T:
        return builder._emitter.model.fields.get(self._name, self._default) if builder else self._default

    def __set__(self, builder: Builder, value: _T) -> None:
        builder._emitter.model.fields[self._name] = checked(self._name, value, like=self._name)


def checked(name: str, value: _T, like: str) -> _T:
    """The value as the field `like` of a `ModelProto` holds it."""
    try:
        setattr(proto := ModelProto(), like, value)
    except (TypeError, ValueError):
        kind = "a string" if isinstance(getattr(proto, like), str) else "a 64-bit integer"
        raise DTypeError(f"{name} is {kind}, not {value!r:.60}.") from None
    held: _T = getattr(proto, like)
    return held


def checked_ir_version(version: Any) -> int | None:
    number: int = checked("ir_version", version or 0, like="ir_version")
    if number < 0:
        raise OpsetError(f"an IR version is positive, or None for the lowest that fits, not {number}.")
    return number or None


def mutable_opsets(emitter: Emitter) -> dict[str, int]:
    """Returns the model's own dict of opsets. The user may change it, so the cache of checked calls is cleared."""
    emitter.checked.clear()
    return emitter.model.opsets


def set_opsets(emitter: Emitter, opsets: Mapping[str, int]) -> None:
    new = checked_opsets(opsets)
    emitter.model.opsets.clear()
    emitter.model.opsets.update(new)
    emitter.invalidate()
