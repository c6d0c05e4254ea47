"""Substitutes values for symbols."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

from graph_builder.dims.algebra import Atom, Dim, Size, at_least, from_terms, terms_of, total
from graph_builder.dims.proofs import same

_LARGE = 2**20


def rebuild(size: Size, replace: Callable[[Atom], Size | None]) -> Size:
    """The size with each atom replaced as `replace` says, at any depth. None keeps an atom."""
    terms = []
    for atoms, factor in terms_of(size).items():
        term: Size = factor
        for atom in atoms:
            new = replace(atom)
            if new is None:
                args = tuple(rebuild(arg, replace) for arg in atom.args)
                keep = same(args, atom.args) or (atom.kind in ("//", "%") and same(args[1], 0))
                new = from_terms({(atom,): 1}) if keep else atom.operation(*args)
            term = term * new
        terms.append(term)
    return terms[0] if len(terms) == 1 else total(terms)


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """The size with the given symbols replaced."""
    if isinstance(size, int) or size.symbols.isdisjoint(values):
        return size
    return rebuild(size, lambda atom: values.get(atom.name))


def when_nonempty(size: Size) -> Size:
    """The size with each symbol one larger: what is provable of it holds for `size` as long as no symbol is 0."""
    return substitute(size, {name: Dim(name) + 1 for name in symbols_of([size])})


@lru_cache(maxsize=1024)
def assuming_nonempty(size: Size) -> Size:
    """The size, simplified for the case that no symbol is 0."""
    return substitute(when_nonempty(size), {name: Dim(name) - 1 for name in symbols_of([size])})


def plainest(size: Size) -> Size:
    """The size without its mins and maxes if they cancel, as in `min(n, 1) + max(n - 1, 0)`."""
    if isinstance(size, int) or not any(atom.kind in ("min", "max") for atoms in size.terms for atom in atoms):
        return size
    when_large = substitute(size, {name: Dim(name) + _LARGE for name in size.symbols})
    guess = substitute(when_large, {name: Dim(name) - _LARGE for name in size.symbols})
    return guess if at_least(guess, size) and at_least(size, guess) and not _may_divide_by_zero(guess) else size


def _may_divide_by_zero(size: Size) -> bool:
    return any(
        (atom.kind in ("//", "%") and not at_least(atom.args[1], 1)) or any(map(_may_divide_by_zero, atom.args))
        for atoms in terms_of(size)
        for atom in atoms
    )


def symbols_of(sizes: Iterable[object]) -> set[str]:
    return {symbol for size in sizes if isinstance(size, Dim) for symbol in size.symbols}
