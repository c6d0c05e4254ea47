"""Finds an array among a model's values by its numbers, whatever the value's name, shape or order of axes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from graph_builder.types import Array

_MASKED = 1e30  # masks hold an infinity or the lowest float, by taste
_QUANTILES = np.linspace(0.02, 0.98, 17)
_SHORTLIST = 12  # values with the nearest quantiles, whose layouts are tried
_MOST_AXES = 5  # whose permutations are tried
_SAMPLED = 128  # elements that rank the layouts
_UNRELATED = 0.2  # an error that only the wrong layout or the wrong value has


def comparable(array: Any) -> Array:
    """The numbers in float32, without axes of size 1, and with 0 for NaN and for what is masked."""
    with np.errstate(all="ignore"):
        numbers = np.atleast_1d(np.squeeze(array)).astype(np.float32, copy=False)
        is_modest = np.abs(numbers) < _MASKED
    return numbers if is_modest.all() else np.where(is_modest, numbers, np.float32(0))


def error_of(found: Array, expected: Array) -> float:
    """The root mean square of the relative errors. Small elements count as typical ones, and outliers hide nothing."""
    sizes = np.abs(expected).ravel()
    with np.errstate(all="ignore"):
        errors = (found.ravel() - expected.ravel()) / (sizes + np.float32(sizes.mean(dtype=np.float64) or 1))
        return math.sqrt(np.square(errors).mean(dtype=np.float64))


class Candidate:
    def __init__(self, name: str, array: Array) -> None:
        self.name, self.array = name, array

    @cached_property
    def quantiles(self) -> Array:
        """They are the same in any layout."""
        found: Array = np.sort(self.array, axis=None)[(_QUANTILES * self.array.size).astype(int)]
        return found


class Match(NamedTuple):
    error: float
    candidate: Candidate
    found: Array  # the elements of the candidate and of the array that was looked for, in one order
    expected: Array


class ValuePool:
    """The values of one run. Arrays that it is asked about come from `comparable`."""

    def __init__(self, values: Iterable[tuple[str, Any]]) -> None:
        self._by_size: dict[int, list[Candidate]] = defaultdict(list)
        for name, array in values:
            if isinstance(array, np.ndarray) and array.size and array.dtype.kind not in "OUc":
                self._by_size[array.size].append(Candidate(name, comparable(array)))

    def nearest(self, array: Array, tolerance: float) -> Match | None:
        """The value of the same size that is nearest to the array, or None if there is none."""
        return _nearest(array, self._by_size.get(array.size, []), tolerance)

    def has_in_parts(self, array: Array, tolerance: float) -> bool:
        """Whether the array repeats a value, is a block of one, or is put together from several."""
        distinct = _without_repeats(array)
        return (
            self._has(distinct, tolerance)
            or _is_within(_nearest(distinct, list(self._blocks_like(distinct)), tolerance), tolerance)
            or any(self._covers(np.moveaxis(array, axis, 0), tolerance) for axis in range(array.ndim))
        )

    def has_multiple(self, array: Array, tolerance: float) -> bool:
        """Whether a value is the array times a positive number."""
        size = _norm(array)
        scaled = [
            Candidate(each.name, each.array * np.float32(size / norm))
            for each in self._by_size.get(array.size, ())
            if (norm := _norm(each.array))
        ]
        return _is_within(_nearest(array, scaled, tolerance), tolerance)

    def _has(self, array: Array, tolerance: float) -> bool:
        return _is_within(self.nearest(comparable(array), tolerance), tolerance)

    def _blocks_like(self, array: Array) -> Iterator[Candidate]:
        """For each axis of each larger value, the stretch whose size is the array's, and whose norm is nearest."""
        wanted = _norm(array) ** 2
        for each in (each for size, alike in self._by_size.items() if size > array.size for each in alike):
            for axis, length in enumerate(each.array.shape):
                count, rest = divmod(array.size * length, each.array.size)
                if not rest:
                    rows = np.moveaxis(each.array, axis, 0)
                    squares = np.square(rows, dtype=np.float64).sum(axis=tuple(range(1, rows.ndim)))
                    sums = np.concatenate([[0], squares.cumsum()])
                    gaps = np.abs(sums[count:] - sums[:-count] - wanted)
                    for start in {0, int(gaps.argmin()), int(gaps[::count].argmin()) * count}:
                        if gaps[start] <= _UNRELATED * wanted:
                            yield Candidate(each.name, comparable(np.moveaxis(rows[start : start + count], 0, axis)))

    def _covers(self, array: Array, tolerance: float) -> bool:
        """Whether values make up the array, one after the other along its first axis."""
        row = array.size // len(array)
        counts = sorted((size // row for size in self._by_size if not size % row and size > 1), reverse=True)
        while len(array):
            count = next((n for n in counts if n <= len(array) and self._has(array[:n], tolerance)), 0)
            if not count:
                return False
            array = array[count:]
        return True


def _norm(array: Array) -> float:
    return math.sqrt(np.square(array, dtype=np.float64).sum())


def _is_within(match: Match | None, tolerance: float) -> bool:
    return match is not None and match.error <= tolerance


def _without_repeats(array: Array) -> Array:
    """Keeps the first of the equal slices along each axis, which undoes broadcasting, tiling and repeating."""
    for axis in range(array.ndim):
        firsts: dict[bytes, int] = {}
        for index, part in enumerate(np.moveaxis(array, axis, 0)):
            firsts.setdefault(part.tobytes(), index)
        array = array.take(list(firsts.values()), axis)
    return comparable(array)


def _nearest(array: Array, candidates: list[Candidate], tolerance: float) -> Match | None:
    if not candidates:
        return None
    gaps = np.abs(np.array([each.quantiles for each in candidates]) - Candidate("", array).quantiles).sum(axis=1)
    shortlist = [candidates[index] for index in np.argsort(gaps, kind="stable")[:_SHORTLIST]]
    places = np.random.default_rng(0).integers(array.size, size=_SAMPLED)

    def best_of(layouts: Iterable[tuple[Candidate, Array, Array]]) -> Match:
        each, found, expected = min(layouts, key=lambda x: error_of(x[1].flat[places], x[2].flat[places]))
        return Match(error_of(found, expected), each, found, expected)

    match = best_of((each, each.array, array) for each in shortlist)
    if match.error > tolerance:
        match = best_of((each, *pair) for each in shortlist for pair in _layouts(each.array, array))
    # Sorted, any two samples of one distribution are near, so that proves something only at a fine tolerance.
    if match.error > _UNRELATED and tolerance * math.sqrt(array.size) < _UNRELATED / 4:
        found, expected = np.sort(shortlist[0].array, axis=None), np.sort(array, axis=None)
        if (error := error_of(found, expected)) <= tolerance:
            return Match(error, shortlist[0], found, expected)
    return match


def _layouts(a: Array, b: Array) -> Iterator[tuple[Array, Array]]:
    """The pairs in which one of the two has its axes in any order."""
    yield a, b
    yield from ((a.transpose(order), b) for order in permutations(range(a.ndim)) if a.ndim <= _MOST_AXES)
    yield from ((a, b.transpose(order)) for order in permutations(range(b.ndim)) if b.ndim <= _MOST_AXES)
