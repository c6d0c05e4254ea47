"""Symbolic sizes: integer polynomials over named symbols, and what can be proved about them."""

from graph_builder.dims.algebra import Atom, Dim, Size, divide_exactly, maximum, minimum, total
from graph_builder.dims.assumptions import NO_ASSUMPTIONS, Assumptions, at_least, differ
from graph_builder.dims.broadcasting import broadcast
from graph_builder.dims.conditions import Condition, Truth, negated
from graph_builder.dims.parser import parse_size
from graph_builder.dims.proofs import known, known_in, same
from graph_builder.dims.substitution import assuming_nonempty, plainest, substitute, symbols_of, when_nonempty

__all__ = [
    "NO_ASSUMPTIONS",
    "Assumptions",
    "Atom",
    "Condition",
    "Dim",
    "Size",
    "Truth",
    "assuming_nonempty",
    "at_least",
    "broadcast",
    "differ",
    "divide_exactly",
    "known",
    "known_in",
    "maximum",
    "minimum",
    "negated",
    "parse_size",
    "plainest",
    "same",
    "substitute",
    "symbols_of",
    "total",
    "when_nonempty",
]
