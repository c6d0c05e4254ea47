"""Sizes and shapes as users get them. A plain `Dim` is shared by all models, so these add one model's assumptions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from graph_builder.dims.algebra import Dim
from graph_builder.dims.conditions import Condition, Context, Truth
from graph_builder.dims.proofs import same

_T = TypeVar("_T")


def in_context(item: _T, context: Context) -> _T:
    """A Dim or a condition whose comparisons the context decides. Anything else comes back as it is."""
    if isinstance(item, Condition) and not item.context.by_name:
        return Condition(item.relation, item.left, item.right, context)  # type: ignore[return-value]
    if not isinstance(item, Dim):
        return item
    view = object.__new__(DimInContext)
    for name in Dim.__slots__:
        setattr(view, name, getattr(item, name))
    view.context, view._plain = context, item.plain
    return view  # type: ignore[return-value]


class DimInContext(Dim):
    """A Dim that propagates its context to the sizes and conditions that are computed from it."""

    __slots__ = ("_plain", "context")
    _plain: Dim
    context: Context

    @property
    def plain(self) -> Dim:
        return self._plain

    __hash__ = Dim.__hash__


def _keeping_context(name: str) -> Callable[..., Any]:
    def method(self: DimInContext, *others: object) -> Any:
        plain = (each.plain if isinstance(each, Dim) else each for each in others)
        return in_context(getattr(self.plain, name)(*plain), self.context)

    return method


_ARITHMETIC = "add radd sub rsub mul rmul floordiv rfloordiv mod rmod neg abs eq ne lt le gt ge".split()
for _name in ("min", "max", *(f"__{each}__" for each in _ARITHMETIC)):
    setattr(DimInContext, _name, _keeping_context(_name))


class SymbolicShape(tuple[Any, ...]):
    """A shape with symbols. Its `==` gives one condition for all axes, where a tuple's asks `bool()` of each.

    Against a tuple with a string in it, it goes by name.
    """

    __slots__ = ()

    def __eq__(self, other: object) -> Truth:  # type: ignore[override]
        if not isinstance(other, tuple):
            return NotImplemented
        if len(self) != len(other):
            return False
        if any(isinstance(size, str) for size in other):
            return same(self, other)
        equal: Any = True
        for a, b in zip(self, other, strict=True):
            if a is not b:
                equal = equal & (bool(truth) if isinstance(truth := a == b, np.bool_) else truth)
        return equal  # type: ignore[no-any-return]

    def __ne__(self, other: object) -> Truth:  # type: ignore[override]
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else equal ^ True

    __hash__ = tuple.__hash__


def compared_by_name(sizes: Iterable[_T]) -> tuple[_T, ...]:
    """Sizes that compare equal if they are the same expression, and otherwise unequal."""
    return tuple(in_context(size, Context(by_name=True)) for size in sizes)
