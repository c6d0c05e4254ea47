"""`g.functions_`: the model's local functions, as builders."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

from onnx import FunctionProto

from graph_builder.builder.embed import add_function
from graph_builder.builder.sources import Builder, own_model
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import SignatureError
from graph_builder.ir.model import FunctionKey
from graph_builder.serde.writer import Writer

_Builder = TypeVar("_Builder")


class LocalFunctions(Mapping[tuple[str, str], _Builder]):
    """By domain and name: the builder that a function was added from, or a new one with a copy of its body."""

    def __init__(self, emitter: Emitter, builder_class: Callable[[FunctionProto], _Builder]) -> None:
        self._emitter, self._builder_class = emitter, builder_class
        self._given: dict[FunctionKey, _Builder] = {}

    def add(self, key: FunctionKey, source: Any, defaults: Mapping[str, Any]) -> None:
        if not all(isinstance(part, str) for part in key) or not key[1]:
            raise SignatureError(f"a function's domain and name are strings, not {key[:2]!r:.60}.")
        add_function(self._emitter, own_model(source), key, defaults)
        if isinstance(source, Builder):
            self._given[key] = cast("_Builder", source)

    def _keys(self) -> dict[tuple[str, str], FunctionKey]:
        return {key[:2]: key for key in self._emitter.model.functions}

    def __getitem__(self, domain_and_name: tuple[str, str]) -> _Builder:
        key = self._keys()[domain_and_name]
        function = self._emitter.model.functions[key]
        return self._given.get(key) or self._builder_class(Writer().function(FunctionProto(), function))

    def __contains__(self, domain_and_name: object) -> bool:
        return domain_and_name in self._keys()

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self._keys())

    def __len__(self) -> int:
        return len(self._keys())

    def __repr__(self) -> str:
        return f"<local functions {list(self)}>"
