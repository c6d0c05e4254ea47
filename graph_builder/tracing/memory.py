"""Buffers, which hold a Var that writing replaces, and the views through which arrays read and write them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary, WeakSet, ref

from graph_builder.dims import Truth, same
from graph_builder.dsl.control import cond
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import GraphError, ShapeError
from graph_builder.ir.graph import Graph
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.complex.complex_var import by_parts, real_part
from graph_builder.tracing.row_windows import Key, Window
from graph_builder.tracing.strides import Layout
from graph_builder.tracing.unsupported import refuse
from graph_builder.tracing.view_ops import Content, Index, ViewOp

IN_A_BODY = (
    "this branch or loop body cannot change an array that was made outside it, since it is built once and may run any "
    "number of times. Pass the array in as an operand or a carry, and return it."
)
MAY_SHARE = (
    "this array may or may not share memory with another one that was changed: NumPy gives a view or a copy as it sees "
    "fit, and a branch or a loop may have left two names for one array. Put .copy() before a reshape for a view, or "
    "after it or an assignment for a copy."
)

clock = count(1)  # tells what was made before a branch or a loop body from what was made in it


class Poison:
    """A buffer's content after a write to an array that may or may not alias it. Reading it is an error."""


State: TypeAlias = Content | Poison


def is_readable(content: Content) -> bool:
    """Whether it is still in the graph, and not in a branch or a loop body that has ended."""
    var = real_part(content)
    return emitter_of(var).can_read(var.value)


class Memory(ABC):
    links: Sequence[MayAlias] = ()  # to all that it may alias and that is older, directly or not

    @property
    @abstractmethod
    def buffer(self) -> Buffer:
        """The buffer that a write ends in."""

    @property
    def key(self) -> Hashable:
        """It is equal for two memories that are the same elements."""
        return id(self)

    @abstractmethod
    def load(self) -> State:
        """The state. It is the same object until the next write."""

    def handle(self) -> object:
        """What each array that is a view of it must hold, so that it can tell when there is none left."""
        return None

    def is_seen_beside(self, other: Memory) -> bool:
        """Whether an array can read it, or one that may alias it and is not of the other memory."""
        return True

    def version(self) -> object:
        """An object that changes with each write to this very memory."""
        return self.load()

    @abstractmethod
    def read(self, step: ViewOp | None) -> Content:
        """The content, or a view of it. The state is not `Poison`."""

    def whole(self) -> Content:
        _usable(self.load())
        return self.read(None)

    @abstractmethod
    def write(self, step: ViewOp | None, content: Content) -> None: ...

    def owners(self) -> list[object]:
        """What may own its elements. Two memories that have none of these in common are apart."""
        return [self]

    @property
    def offset(self) -> int:
        """Where its first element lies in its owner."""
        return 0


class MayAlias(NamedTuple):
    """An array aliases `source` where the condition holds, and is a copy of it elsewhere."""

    source: View
    condition: Truth | Var | None  # None if nothing is known

    def closure(self) -> Iterator[MayAlias]:
        """This link, and one to each array that its source may alias in turn, unless nothing else can read that."""
        yield self
        for source, condition in self.source.memory.links:
            if not source.memory.is_seen_beside(self.source.memory):
                continue
            if self.condition is None or condition is None:
                yield MayAlias(source, None)
            else:
                yield MayAlias(self.source.rebased(source), both(self.condition, condition))


def both(a: Truth | Var, b: Truth | Var) -> Truth | Var:
    if isinstance(a, bool) or isinstance(b, bool):
        return (a and b) if isinstance(a, bool) else (b and a)
    like = a if isinstance(a, Var) else b
    return as_var(like, a) & as_var(like, b) if isinstance(like, Var) else a & b


class Saved(NamedTuple):
    """All of a buffer that changes."""

    state: State | None
    seen: tuple[object, ...]  # the versions of the sources that it may alias, when it last agreed with them
    windows: tuple[Window, ...]  # of the enclosing loops, from the outermost. The state is the innermost one's row.


class Journal:
    """What the buffers held before they were changed. `graph` is a subgraph whose changes are merged when it ends."""

    def __init__(self, graph: Graph | None = None) -> None:
        self.graph = graph
        self.before: WeakKeyDictionary[Buffer, Saved] = WeakKeyDictionary()

    def undo(self) -> None:
        for buffer, old in self.before.items():
            buffer.saved = old
        self.before.clear()

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _journals.set((*_journals.get(), self))
        try:
            yield
        finally:
            _journals.reset(token)


_journals: ContextVar[tuple[Journal, ...]] = ContextVar("journals", default=())


@contextmanager
def transaction() -> Iterator[Journal]:
    """Restores the buffers that the block has changed, if it fails."""
    journal = Journal()
    try:
        with journal.recording():
            yield journal
    except BaseException:
        journal.undo()
        raise


def _home(emitter: Emitter) -> Graph | None:
    """The innermost graph that no change to a buffer can leave."""
    graph: Graph | None = emitter.cursor.graph
    for journal in _journals.get()[::-1]:
        if journal.graph is graph and graph is not None:
            graph = graph.outer
    return graph


class _Handle:
    __slots__ = ("__weakref__",)


class Buffer(Memory):
    last_key: Key | None = None  # of the latest write through an index
    _handle: ref[_Handle] | None = None
    _dependents: WeakSet[Buffer] | None = None  # those that have a link to it

    def __init__(self, state: State | None, emitter: Emitter, links: Sequence[MayAlias] = ()) -> None:
        self.birth, self._emitter, self._home = next(clock), emitter, _home(emitter)
        if links:
            self._link_to(links)
        self.saved = Saved(state, self._sources() if links else (), ())

    def _link_to(self, links: Sequence[MayAlias]) -> None:
        self.links = sorted(links, key=lambda link: (not link.source.memory.links, -link.source.memory.buffer.birth))
        for source in (link.source.memory for link in self.links):
            if isinstance(source, Buffer):
                source._dependents = WeakSet() if source._dependents is None else source._dependents
                source._dependents.add(self)

    @property
    def buffer(self) -> Buffer:
        return self

    def load(self) -> State:
        state, seen, _ = self.saved
        assert state is not None
        if not self.links:
            return state
        changed = [link for link, new, old in zip(self.links, self._sources(), seen, strict=True) if new is not old]
        for link in changed:
            state = _after_write_to_source(link, state)
        if changed and self._is_at_home():
            self.install(state)
        return state

    def whole(self) -> Content:
        state, _, windows = self.saved
        return state if type(state) is Var and not windows and not self.links else super().whole()

    def read(self, step: ViewOp | None) -> Content:
        content = self.load()
        for window in self.saved.windows:
            if (local := window.localized(step)) is None:
                if (found := window.read_elsewhere(step)) is not None:
                    return found
                window.has_escaped, content = True, window.base
                break
            step = local
        assert not isinstance(content, Poison)
        return content if step is None else step.forward(content)

    def write(self, step: ViewOp | None, content: Content) -> None:
        self.last_key = step.key if isinstance(step, Index) else None
        for window in self.saved.windows:
            if (step := window.localized(step)) is None:
                window.has_escaped = True
                return
        if step is not None:
            old = _usable(self.load())
            content = _with_shape_of(old, step.backward(old, content))
        self.store(content)

    def store(self, state: State) -> None:
        """Replaces the state, also in the arrays that this one may alias."""
        for link in self.links:
            link.source.memory.load()
        for link in self.links:  # the newest first, while it still agrees with the older ones
            _write_through(link, state)
        for link in self.links:  # they may alias each other too
            link.source.memory.load()
        self.overwrite(state)

    def overwrite(self, state: State) -> None:
        if not self._is_at_home():
            refuse(IN_A_BODY)
        for window in self.saved.windows if isinstance(state, Poison) else ():
            window.has_escaped = True
        self.install(state)

    def handle(self) -> object:
        if (handle := self._handle and self._handle()) is None:
            self._handle = ref(handle := _Handle())
        return handle

    def is_seen_beside(self, other: Memory) -> bool:
        buffers = (self, *(self._dependents or ()))
        return any(each is not other and each._handle is not None and each._handle() is not None for each in buffers)

    def version(self) -> object:
        return self.saved.state if self.links else self.load()

    def install(self, state: State, window: Window | None = None) -> None:
        """Sets a state that agrees with those of the arrays that this one may alias."""
        self.replace(Saved(state, self._sources(), (*self.saved.windows, window) if window else self.saved.windows))

    def replace(self, saved: Saved) -> None:
        for journal in _journals.get():
            journal.before.setdefault(self, self.saved)
        self.saved = saved

    def owners(self) -> list[object]:
        others = (link.source.memory for link in self.links)
        return [self, *(owner for other in others for owner in ([other] if other.links else other.owners()))]

    def _sources(self) -> tuple[object, ...]:
        return tuple(link.source.memory.version() for link in self.links)

    def _is_at_home(self) -> bool:
        return self._emitter.graph is self._home or _home(self._emitter) is self._home


def _usable(state: State) -> Content:
    if isinstance(state, Poison):
        refuse(MAY_SHARE)
    return state


def _is_exact(link: MayAlias, state: State) -> bool:
    return link.condition is not None and not any(isinstance(x, Poison) for x in (state, link.source.memory.load()))


def _after_write_to_source(link: MayAlias, state: State) -> State:
    source, condition = link
    if condition is not None and _is_exact(link, state):
        own = _usable(state)
        if not isinstance(condition, Var):
            return _either(condition, source.read(), own)
        with suppress(GraphError, ShapeError):  # the view's index was computed in a branch that has ended
            return _with_shape_of(own, cond(condition, source.read, lambda: own))
    return Poison()


def _write_through(link: MayAlias, state: State) -> None:
    source, condition = link
    new: State = Poison()
    if condition is not None and _is_exact(link, state):
        own, whole = _usable(state), source.memory.read(None)
        if not isinstance(condition, Var):
            new = source.whole_with(_either(condition, own, source.read()))
        else:
            with suppress(GraphError, ShapeError):
                new = _with_shape_of(whole, cond(condition, lambda: source.whole_with(own), lambda: whole))
    if isinstance(new, Poison) or source.memory.links:
        source.memory.buffer.overwrite(new)
    else:
        source.memory.write(None, new)


def _either(condition: Truth, a: Content, b: Content) -> Content:
    return by_parts(lambda x, y: select(as_var(x, condition), x, y), a, b)


def _with_shape_of(old: Content, new: Content) -> Content:
    return new if same(new.shape, old.shape) else new.with_shape(old.shape)


class View:
    """A whole memory, or a view operation applied to another view. It caches its content until the next store."""

    __slots__ = ("_known", "birth", "layout", "memory", "parent", "step")

    def __init__(self, memory: Memory, layout: Layout, parent: View | None = None, step: ViewOp | None = None) -> None:
        self.memory, self.layout, self.parent, self.step = memory, layout, parent, step
        self.birth = next(clock)
        self._known: tuple[State, Content] | None = None  # what the memory held, and this view of that

    def then(self, step: ViewOp, layout: Layout, content: Content | None = None) -> View:
        """A view of this one. `content` saves computing it again."""
        view = View(self.memory, layout, self, step)
        view._known = None if content is None else (self.memory.load(), content)
        return view

    def rebased(self, base: View) -> View:
        """The same view operations, applied to another array."""
        for view in reversed(self._chain()):
            assert view.step is not None
            base = base.then(view.step, view.layout)
        return base

    def read(self) -> Content:
        if self.parent is None:
            return self.memory.whole()
        state = _usable(self.memory.load())
        view, content, outdated = self, None, []
        while view.parent is not None:
            if view._known and view._known[0] is state and is_readable(view._known[1]):
                content = view._known[1]
                break
            outdated.append(view)
            view = view.parent
        for view in reversed(outdated):
            assert view.step is not None
            content = view._shaped(self.memory.read(view.step) if content is None else view.step.forward(content))
            view._known = state, content
        assert content is not None
        return content

    def read_at(self, step: ViewOp) -> Content:
        """What a view of this one holds. Of a whole memory, no more than that is read."""
        _usable(self.memory.load())
        return self.memory.read(step) if self.parent is None else step.forward(self.read())

    def write_at(self, step: Index, values: Content) -> None:
        """`self[step] = values`, which are broadcast and cast."""
        if self.parent is None:
            self.memory.write(step, values)
        else:
            self.write(step.backward(self.read(), values))

    def write(self, content: Content) -> None:
        """Gives it new values, of its own shape and dtype."""
        content, step, written = self._shaped(content), None, list[tuple[View, Content]]()
        for view in self._chain():
            assert view.step is not None and view.parent is not None
            written = [*written, (view, content)] if view.step.is_injective else []
            if view.parent.parent is None:
                step = view.step
            else:
                content = view.parent._shaped(view.step.backward(view.parent.read(), content))
        self.memory.write(step, content)
        state = self.memory.load()
        for view, content in written:
            view._known = state, content

    def whole_with(self, content: Content) -> Content:
        """What the memory would hold if this view were given new values."""
        content = self._shaped(content)
        for view in self._chain():
            assert view.step is not None and view.parent is not None
            content = view.parent._shaped(view.step.backward(view.parent.read(), content))
        return content

    def root(self) -> View:
        return self if self.parent is None else self._chain()[-1].parent or self

    def steps(self) -> list[ViewOp]:
        """The operations that lead to it from the whole memory."""
        return [view.step for view in reversed(self._chain()) if view.step]

    def _chain(self) -> list[View]:
        """This view and those that it is made from, without the whole memory."""
        view, chain = self, []
        while view.parent is not None:
            chain.append(view)
            view = view.parent
        return chain

    def _shaped(self, content: Content) -> Content:
        """A data-dependent size keeps its first symbol."""
        return content if same(content.shape, self.layout.shape) else content.with_shape(self.layout.shape)
