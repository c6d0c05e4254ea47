"""Symbolic sizes: integer polynomials over named symbols, and what can be proved about them."""

from graph_builder.dims.algebra import Atom, Dim, Size, at_least, differ, divide_exactly, maximum, minimum
from graph_builder.dims.broadcasting import broadcast
from graph_builder.dims.parsing import parse_size
from graph_builder.dims.substitution import assuming_nonempty, plainest, substitute, symbols_of, when_nonempty

__all__ = [
    "Atom",
    "Dim",
    "Size",
    "assuming_nonempty",
    "at_least",
    "broadcast",
    "differ",
    "divide_exactly",
    "maximum",
    "minimum",
    "parse_size",
    "plainest",
    "substitute",
    "symbols_of",
    "when_nonempty",
]
