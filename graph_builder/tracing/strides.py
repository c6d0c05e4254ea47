"""Strides, counted in elements. A model has none, but they decide whether NumPy's `reshape` gives a view or a copy.

Sizes may be symbolic, so the answer can be a condition. A stride that is not known is a symbol of its own.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from itertools import combinations, count, pairwise
from operator import and_, or_
from typing import NamedTuple

from graph_builder.dims import Condition, Dim, Size, Truth, differ, same, substitute, symbols_of

_UNKNOWN = "?stride"
_LARGE = 2**20 + 7  # replaces every symbol, where only the order of strides matters
_serial = count()


class Layout(NamedTuple):
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]

    @property
    def nonunit_axes(self) -> list[int]:
        """The axes whose strides matter."""
        return [axis for axis, size in enumerate(self.shape) if isinstance(size, Dim) or size != 1]

    @property
    def is_known(self) -> bool:
        if not _mentions_unknown(symbols_of(self.strides)):
            return True
        return not _mentions_unknown(symbols_of(self.strides[axis] for axis in self.nonunit_axes))

    @property
    def is_in_c_order(self) -> bool:
        """Whether its axes lie in C's order, with or without gaps. What a ufunc makes of such arrays is `COrder`."""
        if len(axes := self.nonunit_axes) <= 1:
            return True
        steps = [abs(step) for axis in axes if (step := _typical(self.strides[axis]))]
        return steps == sorted(steps, reverse=True) and self.is_known

    def transposed(self, axes: Sequence[int]) -> "Layout":
        return Layout(tuple(self.shape[axis] for axis in axes), tuple(self.strides[axis] for axis in axes))

    def typical(self) -> tuple[list[int], list[int]]:
        """The shape and the strides when every symbol is large."""
        return list(map(_typical, self.shape)), list(map(_typical, self.strides))

    def axis_order(self) -> list[int]:
        """The axes from the slowest to the fastest."""
        keys = [-abs(_typical(stride)) for stride in self.strides]
        return sorted(range(len(keys)), key=keys.__getitem__)

    def is_contiguous(self, order: str = "C") -> Truth:
        shape, strides = (each[::-1] if order == "F" else each for each in self)
        return _all(
            _equal(size, 1) | _equal(strides[axis], math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape)
        )

    def reshaped(self, shape: Sequence[Size]) -> tuple[Truth, "Layout"]:
        """Whether NumPy can give this shape as a view, and the layout of what it gives."""
        if (strides := self._strides_for(shape)) is not None:
            return True, Layout(tuple(shape), strides)
        boundaries = [math.prod(shape[axis:]) for axis in range(len(shape))]

        def may_merge(first: int, second: int) -> Truth:
            """Two axes that are neighbours, but for axes of size 1, must continue each other or stay apart."""
            sizes, inner = self.shape[first : second + 1], math.prod(self.shape[second:])
            return _any(
                [
                    *(_equal(size, 1) for size in (sizes[0], sizes[-1])),
                    *(differ(size, 1) or size != 1 for size in sizes[1:-1]),
                    _equal(self.strides[first], self.strides[second] * sizes[-1]),
                    *(_equal(inner, boundary) for boundary in boundaries),
                ]
            )

        is_view = _all(may_merge(*pair) for pair in combinations(self.nonunit_axes, 2))
        return is_view, dense(shape) if is_view is False else unknown(shape)

    def _strides_for(self, shape: Sequence[Size]) -> tuple[Size, ...] | None:
        """The strides of a view of this shape, if there provably is one: each run of memory is cut up anew."""
        runs: list[tuple[Size, Size]] = []  # their length and stride, from the last
        for axis in reversed(self.nonunit_axes):
            if runs and same(self.strides[axis], math.prod(runs[-1])):
                runs[-1] = runs[-1][0] * self.shape[axis], runs[-1][1]
            else:
                runs.append((self.shape[axis], self.strides[axis]))
        strides: list[Size] = []
        taken: Size = 1
        for size in reversed(shape):
            if len(runs) > 1 and same(taken, runs[0][0]):
                runs, taken = runs[1:], 1
            strides.insert(0, taken * (runs[0][1] if runs else 1))
            taken *= size
        return tuple(strides) if len(runs) <= 1 or any(same(size, 0) for size in shape) else None


class COrder(Layout):
    """The layout of a new array in C order. Most arrays have it, and it needs no proofs."""

    __slots__ = ()
    is_known = is_in_c_order = True

    def is_contiguous(self, order: str = "C") -> Truth:
        return order == "C" or super().is_contiguous(order)


def _typical(size: Size) -> int:
    return _when_large(size) if isinstance(size, Dim) else size


@lru_cache(maxsize=1024)
def _when_large(size: Dim) -> int:
    return int(substitute(size, dict.fromkeys(size.symbols, _LARGE)))


def dense(shape: Sequence[Size], order: Sequence[int] | None = None) -> Layout:
    """A new array whose axes lie in this order, from the slowest. By default it is C's."""
    strides: list[Size] = [1] * len(shape)
    axes = list(range(len(shape)) if order is None else order)
    for slower, faster in reversed(list(pairwise(axes))):
        strides[slower] = strides[faster] * shape[faster]
    return (COrder if axes == sorted(axes) else Layout)(tuple(shape), tuple(strides))


def unknown(shape: Sequence[Size]) -> Layout:
    return Layout(tuple(shape), tuple(unknown_stride() for _ in shape))


def unknown_stride() -> Dim:
    return Dim(f"{_UNKNOWN}{next(_serial)}")


def is_computable(truth: Truth) -> bool:
    """Whether a model can tell if the condition holds."""
    return not isinstance(truth, Condition) or not _mentions_unknown(truth.symbols)


def _mentions_unknown(symbols: Iterable[str]) -> bool:
    return any(symbol.startswith(_UNKNOWN) for symbol in symbols)


def _equal(a: Size, b: Size) -> Truth:
    if not same(a, b) and isinstance(a, Dim) and _mentions_unknown(symbols_of([a, b])):
        return Condition("==", a, b)  # the algebra would take the stride for one that is not negative
    return not differ(a, b) and a == b


def _all(truths: Iterable[Truth]) -> Truth:
    return reduce(and_, truths, True)


def _any(truths: Iterable[Truth]) -> Truth:
    return reduce(or_, truths, False)
