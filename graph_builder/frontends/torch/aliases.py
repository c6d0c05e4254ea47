"""The values of a torch program: each is a value of the model, beside what the example's inputs make of it.

Tensors may share memory. A write to a view goes to its base, and the other views are then computed again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from graph_builder.dsl.var import Var
from graph_builder.numpy.complex.complex_var import AnyVar, by_parts


class View(NamedTuple):
    parent: Alias
    read: Callable[[AnyVar], AnyVar]  # from the parent's value to the view's
    select: Callable[[Var], Var]  # the same for an int64 tensor of the parent's shape, such as its elements' positions
    write: Callable[[AnyVar, AnyVar], AnyVar]  # from the parent's value and the view's new one, to the parent's new one


class Alias:
    """A torch tensor: its value at this point of the program, and the tensor that it is a view of."""

    def __init__(self, value: AnyVar, example: Any, view: View | None = None) -> None:
        self.example = example  # it may be on the meta device
        self.view = view
        self.base: Alias = view.parent.base if view else self
        self.writes = 0  # counted on the base
        self.is_constant = False  # of a base: whether every run gives it the example's values
        self._value, self._read_at = value, self.base.writes

    def read(self) -> AnyVar:
        if self.view and self._read_at != self.base.writes:
            self._value, self._read_at = self.view.read(self.view.parent.read()), self.base.writes
        return self._value

    def state_shape(self, shape: Sequence[int | None]) -> None:
        self._value = by_parts(lambda part: part.with_shape(shape), self.read())

    def write(self, value: AnyVar) -> None:
        if self.view:
            self.view.parent.write(self.view.write(self.view.parent.read(), value))
        else:
            self.writes += 1
        self._value, self._read_at = value, self.base.writes


class Number:
    """A Python number that is known only when the model runs: a size, a condition, or a Var without axes."""

    def __init__(self, value: Any, example: bool | int | float) -> None:
        self._value, self.example = value, example

    def read(self) -> Any:
        return self._value


_TRACKED = (Alias, Number)


def map_nested(function: Callable[[Any], Any], item: Any) -> Any:
    """Applies a function to an argument or a result, or to the items of a list of them."""
    if isinstance(item, (list, tuple)):
        return (list if isinstance(item, list) else tuple)([map_nested(function, each) for each in item])
    return function(item)


def flattened(item: Any) -> list[Any]:
    return [leaf for each in item for leaf in flattened(each)] if isinstance(item, (list, tuple)) else [item]


def values_of(item: Any) -> Any:
    return map_nested(lambda each: each.read() if type(each) in _TRACKED else each, item)


def examples_of(item: Any) -> Any:
    return map_nested(lambda each: each.example if type(each) in _TRACKED else each, item)


def shares_memory(a: Any, b: Any) -> bool:
    return bool(torch._C._is_alias_of(a, b))
