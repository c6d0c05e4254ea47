"""The state of a trace. It belongs to a context, so other threads know nothing of it.

Outside `gb.trace`, each operation on a mutable array runs in an eager trace of its own, which ends with the operation.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeAlias
from weakref import WeakSet, ref

from graph_builder.dsl.var import Var, emitter_of
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.ir_builder import Mark
from graph_builder.errors import GraphBuilderError, GraphError, drop_our_frames
from graph_builder.ir.graph import Graph
from graph_builder.ir.value import Value
from graph_builder.tracing.concrete_arrays import ConcreteArrays
from graph_builder.tracing.memory import Buffer, transaction
from graph_builder.tracing.unsupported import refuse, reraise_if_caught

ACTIVE: ContextVar[Trace | None] = ContextVar("trace", default=None)

# The builder of a tracer that was made outside `gb.trace`. It is weak, since libraries keep shapes in their caches.
Origin: TypeAlias = "ref[Emitter] | None"


class Trace:
    def __init__(self, outer: Trace | None = None, origin: Origin = None) -> None:
        self.outer = outer
        self.origin = origin  # set if the trace is eager
        self.first: Var | None = None  # the first Var that it saw, which identifies the builder
        self.start: tuple[Mark, Graph] | None = None  # that builder's position at the time
        self.concrete: ConcreteArrays = outer.concrete if outer else ConcreteArrays(self.any_var, self._body)
        self.proxies: dict[int, tuple[Any, Any]] = outer.proxies if outer else {}  # for Vars and arrays, by id
        self.buffers: WeakSet[Buffer] = outer.buffers if outer else WeakSet()
        self.escaped: list[Value] = outer.escaped if outer else []  # values that code outside the trace has seen
        # By id, the generators that give the same numbers on each call, and the graph in which each was seeded.
        self.seeded: dict[int, tuple[object, object]] = outer.seeded if outer else {}

    def attach(self, var: Var) -> None:
        if self.first is None:
            self.first, self.start = var, (emitter_of(var).mark(), emitter_of(var).graph)
            if self.outer:
                self.outer.attach(var)

    def any_var(self) -> Var:
        """Any Var of the builder to write into."""
        if self.first is None:
            if self.outer is None:
                refuse("gb.trace has met no Var, so it cannot tell which builder is meant. Pass one in.")
            self.attach(self.outer.any_var())
        assert self.first is not None
        return self.first

    def forget_arrays(self) -> None:
        """At the end, so that only the buffers that the code itself has kept stay alive."""
        self.proxies.clear()
        self.concrete = ConcreteArrays(self.any_var, self._body)

    def _body(self) -> Graph | None:
        if self.first is None or self.start is None:
            return None
        graph = emitter_of(self.first).graph
        return None if graph is self.start[1] else graph

    @contextmanager
    def activated(self) -> Iterator[None]:
        """Runs a block in this trace. If it fails, the builder and all arrays are as they were before."""
        token = ACTIVE.set(self)
        try:
            with transaction() as changed, reraise_if_caught():
                yield
            self.buffers.update(changed)
        except BaseException:
            if self.first is not None and self.start is not None:
                emitter_of(self.first).rollback(self.start[0])
            raise
        finally:
            ACTIVE.reset(token)


def writing_to(origin: Origin) -> AbstractContextManager[None]:
    """The context for an operation on a tracer: the active trace, or else an eager one."""
    if origin is None:
        return nullcontext()
    if (emitter := origin()) is None:
        raise GraphError("the builder that this namespace or size came from no longer exists.")
    trace = ACTIVE.get()
    if trace is None or (trace.first is not None and emitter_of(trace.first) is not emitter):
        trace = Trace(origin=origin)
    if trace.first is None:
        trace.attach(Var(emitter, Value("")))
    return nullcontext() if trace is ACTIVE.get() else _eagerly(trace)


@contextmanager
def _eagerly(trace: Trace) -> Iterator[None]:
    try:
        with trace.activated():
            yield
    except GraphBuilderError as error:
        drop_our_frames(error)
        raise


def active_origin() -> Origin:
    """The origin for a new tracer."""
    trace = ACTIVE.get()
    return trace.origin if trace else None


def active() -> Trace:
    trace = ACTIVE.get()
    if trace is None:
        refuse("a traced array is used after its trace has ended, or in another thread. Return it from the function.")
    return trace
