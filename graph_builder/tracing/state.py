"""The state of a trace. It belongs to a context, so other threads know nothing of it.

Outside `gb.trace`, each operation on a mutable array runs in an eager trace of its own, which ends with the operation.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import ref

from graph_builder.dsl.var import Var, emitter_of
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.ir_builder import Mark
from graph_builder.errors import GraphBuilderError, GraphError, drop_our_frames
from graph_builder.ir.graph import Graph
from graph_builder.ir.value import Value
from graph_builder.tracing.concrete_arrays import ConcreteArrays
from graph_builder.tracing.memory import Buffer, transaction
from graph_builder.tracing.path_conditions import PathConditions
from graph_builder.tracing.unsupported import Conflict, refuse, reraise_if_caught

if TYPE_CHECKING:
    from graph_builder.tracing.regions import Region

ACTIVE: ContextVar[Trace | None] = ContextVar("trace", default=None)

# The builder of a tracer that was made outside `gb.trace`. It is weak, since libraries keep shapes in their caches.
Origin: TypeAlias = "ref[Emitter] | None"


class Trace:
    def __init__(self, outer: Trace | None = None, origin: Origin = None, checks: bool = True) -> None:
        self.outer = outer
        self.checks: bool = checks and (outer is None or outer.checks)  # whether the code's own `raise`s are checks
        self.integers_wrap = False  # as in numba's code, whose numbers are the machine's
        self.origin = origin  # set if the trace is eager
        self.first: Var | None = None  # the first Var that it saw, which identifies the builder
        self.start: tuple[Mark, Graph] | None = None  # that builder's position at the time
        self.concrete: ConcreteArrays = outer.concrete if outer else ConcreteArrays(self.any_var)
        self.proxies: dict[int, tuple[Any, Any]] = outer.proxies if outer else {}  # for Vars and arrays, by id
        self.buffers: list[ref[Buffer]] = outer.buffers if outer else []
        self.escaped: list[Value] = outer.escaped if outer else []  # values that code outside the trace has seen
        self.callees: dict[int, tuple[object, Any]] = {}  # by id, functions and what is called in their place
        self.widened = 0  # how often an integer of one path has become a float, to join another path's
        self.choices: list[Conflict] = outer.choices if outer else []  # while it is empty, no operand is one
        # By id, the generators that give the same numbers on each call, and the graph in which each was seeded.
        self.seeded: dict[int, tuple[object, object]] = outer.seeded if outer else {}
        self.plain_arrays: dict[int, object] = outer.plain_arrays if outer else {}  # by the id of their proxy
        self.regions: list[Region] = outer.regions if outer else []  # those that are open, from the outermost
        self.births: dict[int, tuple[object, int]] = outer.births if outer else {}  # of objects made in regions, by id
        # By id, the containers that are a part of another object, such as its `__dict__`, each with that object.
        self.owners: dict[int, tuple[object, object]] = outer.owners if outer else {}
        self.unordered: dict[int, object] = outer.unordered if outer else {}  # by id, dicts whose order the run decides
        # By id, the numbers whose type the run decides, with their cases, and the memory of arrays made of them.
        self.mixed: dict[int, tuple[object, Any]] = outer.mixed if outer else {}
        self.has_regions = False
        self.path = PathConditions()
        self.token: Var | None = None  # of the checks so far, in the graph that is being written
        self.tokens: set[Value] = outer.tokens if outer else set()  # all that there have been
        self.repairs: list[Callable[[], None]] = []  # of the user's objects, when the trace ends
        # By id, objects that the code cannot load as they are, each with what gives its proxy or raises.
        # It is replaced and never changed, so that a loop can go back to it.
        self.watched: dict[int, tuple[object, Callable[[], object]]] = outer.watched if outer else {}

    def watch(self, item: object, load: Callable[[], object]) -> None:
        _, earlier = self.watched.get(id(item), (item, lambda: item))

        def both() -> object:
            first, second = earlier(), load()
            return second if first is item else first

        self.watched = self.watched | {id(item): (item, both)}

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

    def live_buffers(self) -> list[Buffer]:
        return [buffer for each in self.buffers if (buffer := each()) is not None]

    def forget_arrays(self) -> None:
        """At the end, so that only the buffers that the code itself has kept stay alive."""
        for table in (self.proxies, self.plain_arrays, self.births, self.owners, self.unordered, self.mixed):
            table.clear()
        self.choices.clear()
        self.watched = {}
        self.concrete = ConcreteArrays(self.any_var)

    @contextmanager
    def activated(self) -> Iterator[None]:
        """Runs a block in this trace. If it fails, the builder and all arrays are as they were before."""
        token = ACTIVE.set(self)
        try:
            with transaction() as journal, reraise_if_caught():
                yield
            self.buffers += map(ref, journal.before)
        except BaseException:
            if self.first is not None and self.start is not None:
                emitter_of(self.first).rollback(self.start[0])
            raise
        finally:
            ACTIVE.reset(token)
            if self.first is not None:
                self.path.forget(emitter_of(self.first))
            while self.repairs:
                self.repairs.pop()()
            if self.outer:
                self.outer.watched = self.watched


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
