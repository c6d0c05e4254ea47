"""`Namer`: makes up names, and remembers those that the graph no longer has."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from graph_builder.ir.graph import Graph
from graph_builder.ir.value import Value

BY_NAME_PREFIX = "_onx_"  # a name that a user holds as a string cannot give way later, so it keeps out of theirs


class Namer:
    __slots__ = ("former", "reserved", "scope", "serial", "stem", "successors")

    def __init__(self) -> None:
        self.scope = ""  # the enclosing scopes, each followed by a slash
        self.stem = ""  # starts each made-up name
        self.serial = 0  # ends the last one
        self.reserved: set[str] = set()
        self.former: dict[str, Value] = {}  # by the names that they had before they were renamed or removed
        self.successors: dict[Value, str] = {}  # for a removed value, the name of what may stand for it now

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
        """Names start over, so that equal function bodies come out equal."""
        serial, self.serial = self.serial, 0
        try:
            with self.using("", ""):
                yield
        finally:
            self.serial = serial
