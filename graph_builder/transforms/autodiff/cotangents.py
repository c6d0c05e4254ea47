"""The gradients that have reached each value so far, as terms that are added up once all have arrived."""

import operator
from functools import reduce
from typing import NamedTuple, TypeAlias

from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operand

Mask: TypeAlias = tuple[Value, bool]  # a condition, and the truth that it has where a term counts


class Term(NamedTuple):
    """A gradient that is 0 outside its masks, whatever numbers it has there."""

    gradient: Operand
    masks: tuple[Mask, ...] = ()


class Cotangents:
    def __init__(self) -> None:
        self._terms: dict[Value, list[Term]] = {}
        self._applied: dict[tuple[Value, Mask], Operand] = {}

    def __contains__(self, value: Value) -> bool:
        return value in self._terms

    def add(self, value: Value, term: Term) -> None:
        self._terms.setdefault(value, []).append(term)

    def is_masked(self, value: Value) -> bool:
        """Whether any term of the value has a mask."""
        return any(term.masks for term in self._terms.get(value, ()))

    def total(self, value: Value) -> Term:
        """The sum of the terms, with the masks that all of them have left open."""
        terms = self._terms[value]
        if len(terms) > 1:
            common = tuple(mask for mask in terms[0].masks if all(mask in term.masks for term in terms))
            parts = [self.plain(Term(x, tuple(mask for mask in masks if mask not in common))) for x, masks in terms]
            terms[:] = [Term(reduce(operator.add, parts), common)]
        return terms[0]

    def plain(self, term: Term) -> Operand:
        """The gradient with its zeros put in."""
        x = term.gradient
        for mask in term.masks:
            known = self._applied.get((x.value, mask))
            if known is None or not known.value.is_defined():
                condition, taken = mask
                known = self._applied[x.value, mask] = x.op.Where(condition, *((x, 0) if taken else (0, x)))
            x = known
        return x
