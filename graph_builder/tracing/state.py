"""What one trace remembers. It belongs to a context, so other threads know nothing of it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

from graph_builder.dsl.var import Var, emitter_of
from graph_builder.emit.draft import Mark
from graph_builder.ir.graph import Graph
from graph_builder.ir.value import Value
from graph_builder.tracing.concrete_arrays import ConcreteArrays
from graph_builder.tracing.memory import Buffer
from graph_builder.tracing.unsupported import refuse

ACTIVE: ContextVar[Trace | None] = ContextVar("trace", default=None)


class Trace:
    def __init__(self, outer: Trace | None = None) -> None:
        self.outer = outer
        self.first: Var | None = None  # the first Var that it met, which tells the builder
        self.start: tuple[Mark, Graph] | None = None  # how far that builder had got by then
        self.concrete: ConcreteArrays = outer.concrete if outer else ConcreteArrays(self.anchor, self._body)
        self.proxies: dict[int, tuple[Any, Any]] = outer.proxies if outer else {}  # for Vars and arrays, by id
        self.buffers: WeakSet[Buffer] = outer.buffers if outer else WeakSet()
        self.escaped: list[Value] = outer.escaped if outer else []  # what code outside the trace has seen, and may keep
        self.seeded: list[object] = []  # the sources of random numbers that give the same on each call

    def attach(self, var: Var) -> None:
        if self.first is None:
            self.first, self.start = var, (emitter_of(var).mark(), emitter_of(var).graph)
            if self.outer:
                self.outer.attach(var)

    def anchor(self) -> Var:
        """Any Var of the builder to write into."""
        if self.first is None:
            if self.outer is None:
                refuse("gb.trace has met no Var, so it cannot tell which builder is meant. Pass one in.")
            self.attach(self.outer.anchor())
        assert self.first is not None
        return self.first

    def forget_arrays(self) -> None:
        """At the end, so that only the buffers that the code itself has kept stay alive."""
        self.proxies.clear()
        self.concrete = ConcreteArrays(self.anchor, self._body)

    def _body(self) -> Graph | None:
        if self.first is None or self.start is None:
            return None
        graph = emitter_of(self.first).graph
        return None if graph is self.start[1] else graph

    @contextmanager
    def activated(self) -> Iterator[None]:
        token = ACTIVE.set(self)
        try:
            yield
        finally:
            ACTIVE.reset(token)


def active() -> Trace:
    trace = ACTIVE.get()
    if trace is None:
        refuse("a traced array is used after its trace has ended, or in another thread. Return it from the function.")
    return trace
