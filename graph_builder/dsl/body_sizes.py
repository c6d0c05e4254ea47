"""Maps a caller's sizes into a body that is traced apart from the calling graph, and back."""

from collections.abc import Iterable
from itertools import count

from graph_builder.dims import Dim, Size, substitute, symbols_of
from graph_builder.types import Type


class BodySizes:
    """A body can read sizes only from its inputs' shapes.

    An expression whose symbols cannot be read there gets a new symbol.
    """

    def __init__(self, actuals: Iterable[Type | None]) -> None:
        outer = list(actuals)
        sizes = dict.fromkeys(size for type_ in outer if type_ for size in type_.sizes() if isinstance(size, Dim))
        plain, taken = {size.atom.name for size in sizes if size.atom}, symbols_of(sizes)
        free = (Dim(name) for number in count() if (name := f"_size{number}") not in taken)
        aliases: dict[Size | None, Size] = {size: next(free) for size in sizes if not size.symbols <= plain}
        self._originals = {str(alias): size for size, alias in aliases.items() if size is not None}
        self.types = [type_ and type_.map_sizes(lambda size: aliases.get(size, size)) for type_ in outer]
        self.symbols = symbols_of(size for type_ in self.types if type_ for size in type_.sizes())

    def outside(self, size: Size | None) -> Size | None:
        """A size of the body in the caller's symbols, or None if it originated inside."""
        return substitute(size, self._originals) if size is not None and symbols_of([size]) <= self.symbols else None
