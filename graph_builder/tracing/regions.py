"""A region is one side of a branch, or the body of a loop. What it changes is recorded, and undone when it ends."""

from __future__ import annotations

import sys
from collections import UserDict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from io import BytesIO, IOBase, StringIO
from types import ModuleType
from typing import NamedTuple

import numpy as np

from graph_builder.dsl.var import Var, emitter_of
from graph_builder.ir.graph import Graph
from graph_builder.tracing import heap
from graph_builder.tracing.concrete_arrays import PlainBuffer, owner_of
from graph_builder.tracing.heap import Contents
from graph_builder.tracing.memory import Buffer, Journal, Saved, clock
from graph_builder.tracing.state import ACTIVE, active
from graph_builder.tracing.unsupported import Conflict, refuse
from graph_builder.tree import leaves

_IMMUTABLE = frozenset([type(None), bool, int, float, complex, str, bytes, tuple, range, slice])


class Change(NamedTuple):
    item: object
    before: Contents
    after: Contents


class Region:
    """It is open from its creation until `close`. Without a graph, the caller has moved the insertion point."""

    def __init__(
        self, graph: Graph | None, witness: Callable[[], Var] | None = None, is_optional: bool = False
    ) -> None:
        self.witness = witness  # gives a flag that is true in it, and is no constant
        self.is_optional = is_optional  # it is the body of a loop that could be unrolled instead
        self.trace = trace = active()
        trace.has_regions = True
        self.emitter = emitter_of(trace.any_var())
        self.graph, self.birth = graph, next(clock)
        self.snapshots: dict[int, tuple[object, Contents]] = {}
        self.objects: dict[int, Change] = {}  # those from outside that it changed, by id
        self.buffers: dict[Buffer, tuple[Saved, Saved]] = {}  # likewise, before and after
        self.token: Var | None = None  # of its checks
        self.assumptions, self._flags = self.emitter.model.assumptions, trace.path.flags
        self._open = ExitStack()
        self._open.enter_context(self._inside())

    def close(self) -> None:
        self._open.close()
        self.witness = None

    def is_new(self, item: object) -> bool:
        """Whether an object or a buffer was made in it."""
        if isinstance(item, Buffer) and not isinstance(item, PlainBuffer):
            return item.birth > self.birth
        made = self.trace.births.get(id(item.owner if isinstance(item, PlainBuffer) else item))
        return made is not None and made[1] > self.birth

    def contents(self, item: object) -> Contents | None:
        """What an object held when the region ended."""
        return self.objects[id(item)].after if id(item) in self.objects else heap.contents(item)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Goes back to its end, to read arrays and to add nodes."""
        with self._inside():
            self.redo()
            yield

    def redo(self) -> None:
        """Makes its changes again, as changes of the regions that are open."""
        for item, _, after in self.objects.values():
            before_write(item)
            heap.restore(item, after)
        for buffer, (_, saved) in self.buffers.items():
            buffer.replace(saved)

    def keep_conditions(self) -> None:
        """What was known at its end holds from here on."""
        self.trace.path.use(self.emitter, self.assumptions)
        self.trace.path.flags = self._flags

    @contextmanager
    def _inside(self) -> Iterator[None]:
        trace, emitter, journal = self.trace, self.emitter, Journal(self.graph)
        outside = emitter.model.assumptions, trace.path.flags, trace.token
        trace.path.use(emitter, self.assumptions)
        trace.path.flags, trace.token = self._flags, self.token
        trace.regions.append(self)
        try:
            with ExitStack() as stack:
                stack.enter_context(journal.recording())
                if self.graph is not None:
                    stack.enter_context(emitter.inside(self.graph))
                yield
        finally:
            trace.regions.pop()
            self.assumptions, self._flags, self.token = emitter.model.assumptions, trace.path.flags, trace.token
            assumptions, trace.path.flags, trace.token = outside
            trace.path.use(emitter, assumptions)
            self._undo(journal)

    def _undo(self, journal: Journal) -> None:
        for buffer, before in list(journal.before.items()):
            if buffer.saved is not before and not self.is_new(buffer):
                self.buffers[buffer], buffer.saved = (before, buffer.saved), before
        # Two snapshots may cover the same state. All are compared before any is restored, and the oldest comes last.
        ends = [(item, contents, heap.contents(item)) for item, contents in self.snapshots.values()]
        for item, contents, after in ends:
            if after is not None and not heap.is_same(contents, after):
                self.objects[id(item)] = Change(item, contents, after)
        for item, contents, _ in reversed(ends):
            if id(item) in self.objects:
                heap.restore(item, contents)
        self.snapshots = {}


def depth() -> int:
    """The number of sides and loop bodies that are open."""
    return 0 if (trace := ACTIVE.get()) is None else len(trace.regions)


def before_write(item: object) -> None:
    """To be called before an object may be changed, so that the open regions can undo that."""
    trace = ACTIVE.get()
    if type(item) in _IMMUTABLE or trace is None or not trace.regions or item is sys.modules:  # an import stays
        return
    item = item.obj if isinstance(item, memoryview) else item
    if isinstance(item, np.ndarray):
        if heap.is_masked(item):
            _snapshot(item, [region for region in trace.regions if not region.is_new(owner_of(item))])
        item = owner_of(item)
    elif isinstance(item, ModuleType) and "__builtins__" in vars(item):
        item = vars(item)
    elif (owner := whole_of(item)) is not None and not heap.parts_of(owner) and heap.contents(owner) is not None:
        item = owner  # it is that one's `__dict__`
    for part in heap.parts_of(item):
        part_of(item, part)
        before_write(part)
    _snapshot(item, trace.regions)


def _snapshot(item: object, regions: list[Region]) -> None:
    contents = None
    for region in reversed(regions):
        if id(item) in region.snapshots or region.is_new(item):
            continue
        if (contents := heap.contents(item) if contents is None else contents) is None:
            if isinstance(item, (StringIO, BytesIO)):
                refuse("a branch or a loop body cannot use a stream in memory that was made outside it.")
            if isinstance(item, Iterator) and not isinstance(item, (IOBase, Conflict)):
                refuse("a branch or a loop body cannot advance an iterator that was made outside it. Make it a list.")
            if heap.has_hidden_state(item):
                refuse(
                    f"a branch or a loop body cannot use a {type(item).__name__} that was made outside it, since a "
                    "change to that cannot be kept to one path."
                )
            return
        region.snapshots[id(item)] = item, contents


def part_of(whole: object, part: object) -> None:
    """Declares that a container holds some of an object's state."""
    if (trace := ACTIVE.get()) is not None and isinstance(part, (dict, list, deque, set, UserDict)):
        trace.owners[id(part)] = part, whole


def whole_of(part: object) -> object:
    """The object that `part_of` has named for a container, or None."""
    return active().owners.get(id(part), (None, None))[1]


def created(item: object) -> None:
    """Declares that an object is new, so that what the open regions do to it need not be undone."""
    trace = ACTIVE.get()
    if trace is None or not trace.regions or type(item) in _IMMUTABLE or isinstance(item, Var):
        return
    if id(item) not in trace.births:
        trace.births[id(item)] = item, next(clock)
        for part in heap.parts_of(item):
            created(part)
        if type(item).__dictoffset__ and not isinstance(item, type):  # code may write to `self.__dict__`
            trace.births.setdefault(id(attributes := heap.instance_dict(item)), (attributes, next(clock)))


def computed(result: object) -> object:
    """What NumPy gave for plain arguments. Its memory is new unless it is theirs, which has a snapshot."""
    trace = ACTIVE.get()
    if trace is not None and trace.regions:
        for item in leaves(result):
            is_array = isinstance(item, np.ndarray) and item.flags.writeable
            if is_array and id(owner_of(item)) not in trace.regions[-1].snapshots:
                created(owner_of(item))
    return result


def poison(item: object, conflict: Conflict) -> None:
    """From here on it is an error to load the object."""
    active().watch(item, conflict.fail)
