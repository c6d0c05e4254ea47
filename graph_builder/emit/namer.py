"""`Namer`: generates unique names, and remembers those that were renamed or removed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from graph_builder.ir.graph import Graph
from graph_builder.ir.value import Value

# Users hold these names as strings, so they cannot be renamed later and must not clash with users' own.
BY_NAME_PREFIX = "_onx_"


class Namer:
    __slots__ = ("former", "reserved", "scope", "serial", "stem", "successors")

    def __init__(self) -> None:
        self.scope = ""  # the enclosing scopes, each followed by a slash
        self.stem = ""  # the prefix of each generated name
        self.serial = 0  # the suffix of the last generated name
        self.reserved: set[str] = set()
        self.former: dict[str, Value] = {}  # renamed and removed values, by their old names
        self.successors: dict[Value, str] = {}  # for a removed value, the name of its possible replacement

    def fresh(self, word: str, root: Graph) -> str:
        while True:
            self.serial += 1
            name = f"{self.scope}{self.stem}{word}_{self.serial}"
            if (
                name not in root.names
                and name not in root.forward_refs
                and name not in self.reserved
                and name not in self.former
            ):
                return name

    @contextmanager
    def using(self, scope: str, stem: str) -> Iterator[None]:
        saved = self.scope, self.stem
        self.scope, self.stem = scope, stem
        try:
            yield
        finally:
            self.scope, self.stem = saved

    @contextmanager
    def afresh(self) -> Iterator[None]:
        """Restarts the numbering, so that equal function bodies get equal names."""
        serial, self.serial = self.serial, 0
        try:
            with self.using("", ""):
                yield
        finally:
            self.serial = serial
