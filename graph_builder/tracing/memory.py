"""Buffers, which hold a Var that writing replaces, and the views through which arrays read and write them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from graph_builder.dims import Truth, same
from graph_builder.dsl.var import emitter_of
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.complex.complex_var import real_part
from graph_builder.tracing.strides import Layout, is_computable
from graph_builder.tracing.unsupported import refuse
from graph_builder.tracing.view_ops import Content, ViewOp, by_parts

IN_A_BODY = (
    "a branch or a loop body cannot change an array that was made outside it, since it is built once and may run any "
    "number of times. Pass the array in as an operand or a carry, and return it."
)


class Poison:
    """A buffer's content after a write to an array that may or may not alias it. Reading it is an error."""


State: TypeAlias = Content | Poison


def is_readable(content: Content) -> bool:
    """Whether it is still in the graph, and not in a branch or a loop body that has ended."""
    var = real_part(content)
    return emitter_of(var).can_read(var.value)


class Memory(ABC):
    @abstractmethod
    def load(self) -> State:
        """The content. It is the same object until the next store."""

    @abstractmethod
    def store(self, state: State) -> None: ...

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
    condition: Truth | None  # None if nothing is known


UndoLog: TypeAlias = "WeakKeyDictionary[Buffer, tuple[State, State | None]]"
_undo_logs: ContextVar[tuple[UndoLog, ...]] = ContextVar("undo_logs", default=())


@contextmanager
def transaction() -> Iterator[UndoLog]:
    """Restores the buffers that the block has changed, if it fails. Those are the keys of the log."""
    log: UndoLog = WeakKeyDictionary()
    token = _undo_logs.set((*_undo_logs.get(), log))
    try:
        yield log
    except BaseException:
        for buffer, old in log.items():
            buffer.state, buffer._seen = old
        raise
    finally:
        _undo_logs.reset(token)


class Buffer(Memory):
    def __init__(self, content: Content, link: MayAlias | None = None) -> None:
        self.state: State = content
        self._emitter = emitter_of(real_part(content))
        self._graph = self._emitter.graph
        if link and link.condition is not None and not is_computable(link.condition):
            link = MayAlias(link.source, None)
        self._link = link
        self._seen = link.source.memory.load() if link else None

    def load(self) -> State:
        if self._link is None or (latest := self._link.source.memory.load()) is self._seen:
            return self.state
        source, condition = self._link
        state: State = Poison()
        if condition is not None and not isinstance(latest, Poison) and not isinstance(self.state, Poison):
            state = _either(condition, source.read(), self.state)
        if self._emitter.graph is self._graph:
            self._replace(state)
            self._seen = latest
        return state

    def store(self, state: State) -> None:
        if self._emitter.graph is not self._graph:
            refuse(IN_A_BODY)
        self._replace(state)
        if self._link is not None:
            source, condition = self._link
            if condition is None or isinstance(state, Poison) or isinstance(source.memory.load(), Poison):
                source.memory.store(Poison())
            else:
                source.write(_either(condition, state, source.read()))
            self._seen = source.memory.load()

    def owners(self) -> list[object]:
        return [self, *(self._link.source.memory.owners() if self._link else ())]

    def _replace(self, state: State) -> None:
        for log in _undo_logs.get():
            log.setdefault(self, (self.state, self._seen))
        self.state = state


def _either(condition: Truth, a: Content, b: Content) -> Content:
    return by_parts(lambda x, y: select(as_var(x, condition), x, y), a, b)


class View:
    """A whole memory, or a view operation applied to another view. It caches its content until the next store."""

    def __init__(self, memory: Memory, layout: Layout, parent: View | None = None, step: ViewOp | None = None) -> None:
        self.memory, self.layout, self.parent, self.step = memory, layout, parent, step
        self._known: tuple[State, Content] | None = None  # what the memory held, and this view of that

    def then(self, step: ViewOp, layout: Layout, content: Content | None = None) -> View:
        """A view of this one. `content` saves computing it again."""
        view = View(self.memory, layout, self, step)
        view._known = None if content is None else (self.memory.load(), content)
        return view

    def read(self) -> Content:
        state = self.memory.load()
        if isinstance(state, Poison):
            refuse(
                "this array may or may not share memory with another one that was changed: NumPy gives a view or a "
                "copy there, as it sees fit. Put .copy() before a reshape for a view, or after it for a copy."
            )
        view, content, outdated = self, state, []
        while view.parent is not None:
            if view._known and view._known[0] is state and is_readable(view._known[1]):
                content = view._known[1]
                break
            outdated.append(view)
            view = view.parent
        for view in reversed(outdated):
            assert view.step is not None
            content = view._shaped(view.step.forward(content))
            view._known = state, content
        return content

    def write(self, content: Content) -> None:
        """Gives it new values, of its own shape and dtype."""
        view, content, written = self, self._shaped(content), list[tuple[View, Content]]()
        while view.parent is not None and view.step is not None:
            written = [*written, (view, content)] if view.step.is_injective else []
            content = view.parent._shaped(view.step.backward(view.parent.read(), content))
            view = view.parent
        self.memory.store(content)
        state = self.memory.load()
        for view, content in written:
            view._known = state, content

    def _shaped(self, content: Content) -> Content:
        """A data-dependent size keeps its first symbol."""
        return content if same(content.shape, self.layout.shape) else content.with_shape(self.layout.shape)
