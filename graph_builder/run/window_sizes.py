"""Sizes at which random inputs are long enough for a model's windows and strides."""

import math
from collections.abc import Iterator

from graph_builder.dims import Dim, Size, substitute, symbols_of
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import all_graphs
from graph_builder.run.feeds import MOST_ELEMENTS, input_symbols

_LENGTHS = [2**power for power in range(4, 25)]
_MOST_GUESSED = 2**18  # elements of an input; a longer one is tried only if the inferred shapes require it
_MOST_INSIDE = 2**27  # elements of a computed value
_MOST_ALONE = 4  # the most symbols that are each grown alone, while the others stay 1


class WindowSizes:
    """Evaluates the shapes of a typed model that follow from its inputs' symbols, at candidate sizes."""

    def __init__(self, typed: Model) -> None:
        self._symbols = input_symbols(typed)
        self._inputs = [value.shape for value in typed.graph.inputs if value.shape and not value.is_initializer()]
        shapes = {value.shape for graph in all_graphs(typed.graph) for value in graph.names.values() if value.shape}
        self._shapes = [shape for shape in shapes if None not in shape and symbols_of(shape) <= {*self._symbols}]
        longest = dict.fromkeys(self._symbols, _LENGTHS[-1])
        sizes = {size for shape in self._shapes for size in shape if isinstance(size, Dim)}
        self._growing = [size for size in sizes if _at(size, longest) > 0]

    def are_too_short(self, sizes: dict[str, int]) -> bool:
        """Whether these sizes leave a value empty that longer inputs would fill."""
        return any(_at(size, sizes) < 1 for size in self._growing)

    def candidates(self) -> Iterator[dict[str, int]]:
        """Yields sizes, shortest first. All symbols but the batch grow together, then each alone, then all."""
        batch = symbols_of(shape[0] for shape in self._inputs if len(shape) > 1)
        alone = [(name,) for name in self._symbols[-_MOST_ALONE:]]
        groups = [tuple(name for name in self._symbols if name not in batch), *alone, tuple(self._symbols)]
        for group in dict.fromkeys(filter(None, groups)):
            tried = 0
            for length in _LENGTHS:
                sizes = {name: length if name in group else 1 for name in self._symbols}
                if _largest(self._inputs, sizes) > (MOST_ELEMENTS if tried < 2 else _MOST_GUESSED):
                    break
                if not self.are_too_short(sizes):
                    if _largest(self._shapes, sizes) > _MOST_INSIDE:
                        break
                    tried += 1
                    yield sizes


def _at(size: Size | None, sizes: dict[str, int]) -> int:
    try:
        number = 1 if size is None else substitute(size, sizes)
    except ZeroDivisionError:
        return 0
    return number if isinstance(number, int) else 1


def _largest(shapes: list[tuple[Size | None, ...]], sizes: dict[str, int]) -> int:
    """The most elements among the shapes that are not fixed."""
    return max((math.prod(_at(size, sizes) for size in shape) for shape in shapes if symbols_of(shape)), default=0)
