"""Accumulates each value's cotangents. The masks of `Where` are applied late, so that 0 * inf makes no NaN."""

import operator
from functools import reduce
from typing import NamedTuple, TypeAlias

from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operand

Mask: TypeAlias = tuple[Value, bool]  # a condition, and its value at the elements where the cotangent applies


class Cotangent(NamedTuple):
    """A gradient that stands for 0 outside its masks, whatever numbers it holds there."""

    gradient: Operand
    masks: tuple[Mask, ...] = ()


class Cotangents:
    def __init__(self) -> None:
        self._terms: dict[Value, list[Cotangent]] = {}
        self._applied: dict[tuple[Value, Mask], Operand] = {}

    def __contains__(self, value: Value) -> bool:
        return value in self._terms

    def add(self, value: Value, term: Cotangent) -> None:
        self._terms.setdefault(value, []).append(term)

    def is_masked(self, value: Value) -> bool:
        """Whether any term of the value has a mask."""
        return any(term.masks for term in self._terms.get(value, ()))

    def total(self, value: Value) -> Cotangent:
        """The sum of the terms. The masks that they all share stay unapplied."""
        terms = self._terms[value]
        if len(terms) > 1:
            common = tuple(mask for mask in terms[0].masks if all(mask in term.masks for term in terms))
            parts = [
                self.materialize(Cotangent(x, tuple(mask for mask in masks if mask not in common)))
                for x, masks in terms
            ]
            terms[:] = [Cotangent(reduce(operator.add, parts), common)]
        return terms[0]

    def materialize(self, term: Cotangent) -> Operand:
        """The gradient with its masks applied."""
        x = term.gradient
        for mask in term.masks:
            known = self._applied.get((x.value, mask))
            if known is None or not known.value.is_defined():
                condition, taken = mask
                known = self._applied[x.value, mask] = x.op.Where(condition, *((x, 0) if taken else (0, x)))
            x = known
        return x
