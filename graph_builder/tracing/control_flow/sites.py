"""The place where two paths meet, and the sizes that hold there on both."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from graph_builder import dims
from graph_builder.dims import Assumptions, Condition, Dim, Size, same
from graph_builder.dims.algebra import terms_of
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.sizes import is_computable
from graph_builder.tracing import heap
from graph_builder.tracing.path_conditions import Flag
from graph_builder.tracing.unsupported import Conflict

Shape = Sequence[Size | None]


class Edge(Protocol):
    """One of the two paths into a join, as it was at its end. A `Region` is one."""

    assumptions: Assumptions

    @property
    def birth(self) -> float: ...

    def is_new(self, item: object) -> bool: ...

    def contents(self, item: object) -> heap.Contents | None: ...

    def resumed(self) -> AbstractContextManager[None]: ...


@dataclass
class Entry:
    """The path from before a loop into its first step."""

    assumptions: Assumptions
    birth: float = math.inf

    def is_new(self, item: object) -> bool:
        return False

    def contents(self, item: object) -> heap.Contents | None:
        return heap.contents(item)

    def resumed(self) -> AbstractContextManager[None]:
        return nullcontext()


class Where(NamedTuple):
    """Which value a phi stands for."""

    path: tuple[Hashable, ...]  # the same in each pass over a loop's body
    describe: Callable[[], tuple[str, str, str]]  # its name, and the lines that gave it on the two paths
    suffix: str = ""

    def below(self, key: Hashable, text: str) -> Where:
        return Where((*self.path, key), self.describe, self.suffix + text)

    def conflict(self, first: str, second: str, advice: str = "") -> Conflict:
        name, *lines = self.describe()
        quoted = "".join(f"\n  {text} at {line}" for text, line in zip((first, second), lines, strict=True) if line)
        advice = advice or "A model needs one type and one rank for both."
        return Conflict(f"{name}{self.suffix} is {first} on one path and {second} on another. {advice}{quoted}")


@dataclass
class Site:
    """The place where two paths meet: after a branch on `condition`, or at the head of a loop that counts `step`."""

    like: Var
    edges: tuple[Edge, Edge]
    broadcasts: bool = False  # a value takes the higher rank and the wider dtype of the other
    condition: Flag | None = None
    step: Dim | None = None
    count: Size | None = None  # of the loop's steps, if it cannot end early
    strides: dict[Hashable, Size | None] = field(default_factory=dict)  # of the induction variables so far
    lost: set[Hashable] = field(default_factory=set)  # the arrays that a write to an alias has made unreadable so far

    @property
    def emitter(self) -> Emitter:
        return emitter_of(self.like)

    def is_invariant(self, item: object) -> bool:
        """Whether a number, a size or a condition can be computed outside, on whichever path."""
        if isinstance(item, Condition):
            return self.is_invariant(item.left) and self.is_invariant(item.right)
        if isinstance(item, Dim):
            return all(is_computable(self.emitter, Dim(name)) for name in item.symbols) and not _may_fail(item)
        return isinstance(item, (int, float, complex))

    def size(self, a: Size | None, b: Size | None) -> Size | None:
        """A size that is `a` on the first path and `b` on the second."""
        if a is None or b is None:
            return None
        a, b = plain(a), plain(b)
        if same(a, b):
            return a if is_computable(self.emitter, a) else None
        candidates = [size for size in (a, b) if self.is_invariant(size)]
        candidates += [dims.minimum(a, b), dims.maximum(a, b)] if len(candidates) == 2 else []
        paths = list(zip(self.edges, (a, b), strict=True))
        return next((size for size in candidates if all(are_equal(edge, size, own) for edge, own in paths)), None)

    def shape(self, shapes: Sequence[Shape]) -> list[Size | None]:
        """That of the values of both paths, or of the only one that has a value."""
        if len(shapes) == 1:
            return [dims.maximum(plain(size), 0) if self.is_invariant(size) else None for size in shapes[0]]  # type: ignore[arg-type]
        return [self.size(*pair) for pair in zip(*shapes, strict=True)]


def plain(size: Size) -> Size:
    return size.plain if isinstance(size, Dim) else size


def _may_fail(size: Size) -> bool:
    atoms = [atom for product in terms_of(size) for atom in product]
    divides = any(atom.kind in ("//", "%") and not dims.differ(atom.args[1], 0) for atom in atoms)
    return divides or any(_may_fail(arg) for atom in atoms for arg in atom.args)


def are_equal(edge: Edge, a: Size, b: Size) -> bool:
    facts = edge.assumptions
    return same(a, b) or same(facts.simplify(a), facts.simplify(b)) or facts.decide(a == b) is True
