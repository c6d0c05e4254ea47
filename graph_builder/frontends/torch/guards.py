"""What a capture assumed about sizes. The model checks it, so that no other size gets a wrong result."""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import product
from typing import Any

import torch
from torch.utils import _pytree as pytree

from graph_builder.dims import Condition, Dim, Size, Truth, divide_exactly, known_in, substitute
from graph_builder.frontends.torch.conversion import Conversion
from graph_builder.frontends.torch.example import Example
from graph_builder.frontends.torch.free_sizes import with_shape
from graph_builder.frontends.torch.module_state import restoring
from graph_builder.ir.origin import Line

Guard = tuple[Condition, Line | None]
Captured = Callable[[Sequence[Any]], Sequence[Any]]  # runs the calls that were captured on other input tensors
GuardsAt = Callable[[dict[str, int]], list[Condition]]  # captures the module again, at these sizes
_Sizes = dict[str, Any]
_LONGEST_PROBED, _MOST_CAPTURES = 1024, 16  # past these, a branch within a short cut gets a check
# Its short cuts only choose how a causal mask is applied, and a second trace would double the time of a conversion.
_TRANSFORMERS = os.path.join("site-packages", "transformers", "")


def add_guards(conversion: Conversion, guards: Iterable[Guard], probe: "Probe | None") -> None:
    guards = list(guards)
    known: set[object] = {condition.key() for condition, _ in guards}
    for condition, line in guards:
        for needed in probe.needed_checks(condition, line, known) if probe else [condition]:
            conversion.checks.add(needed, f"the model was captured for {needed}{by_line(line)}")


def by_line(line: Line | None) -> str:
    return f", by line {line.number} of {os.path.basename(line.path)}" if line else ""


def excluded_size(condition: Condition) -> int | None:
    """0 or 1, for a condition such as `n != 0` or `n > 1`."""
    if condition.relation not in ("!=", ">", ">=") or type(condition.right) is not int:
        return None
    highest = condition.right - (condition.relation == ">=")
    return highest if highest in (0, 1) else None


def without_common_factor(condition: Condition) -> Condition:
    """`n != 1` for `8*n != 8`, and `n > 1` for `m < m*n`, which are how strides compare."""
    sides = condition.left, condition.right
    if condition.relation in ("!=", "<", ">") and not known_in(condition.right, (0, 1)):
        for multiple, factor in {"!=": (sides, sides[::-1]), ">": (sides,), "<": (sides[::-1],)}[condition.relation]:
            if isinstance(count := divide_exactly(multiple, factor), Dim):
                return Condition("!=" if condition.relation == "!=" else ">", count, 1)
    return condition


class Probe:
    """Finds guards that need no check. Code such as `is_causal = length > 1` only takes a short cut at the size 1.

    There the module and the captured calls agree, on the example cut to that size.
    """

    def __init__(self, conversion: Conversion, example: Example, captured: Captured, guards_at: GuardsAt) -> None:
        self._example, self._captured = example, captured
        self._guards_at = cache(lambda cut: guards_at(dict(cut)))
        self._shapes = [conversion.g.var(each.name).shape[: each.tensor.ndim] for each in example.inputs]
        self._sizes = input_sizes(self._shapes, [each.tensor for each in example.inputs])
        self._symbols = {str(size): size for shape in self._shapes for size in shape if str(size) in self._sizes}
        self._agrees = cache(self._compare)

    def needed_checks(self, condition: Condition, line: Line | None, seen: set[object]) -> list[Truth]:
        """A short cut may ask about a second size, as in `n == 1 and m == 1`, so the others are tried at 1 too.

        `seen` has the keys of the guards that need no second look.
        """
        plain = without_common_factor(condition)
        excluded = excluded_size(plain)
        cuts = [] if excluded is None else list(self._cuts(plain.left, excluded))
        outcomes = set(map(self._outcome, cuts))
        if False in outcomes or True not in outcomes:
            return [condition]
        others = {name: size for name, size in self._symbols.items() if name not in plain.symbols}
        explored = cuts if others and line and _TRANSFORMERS not in line.path else []
        nested = [check for cut in explored for check in self._nested_checks(condition, cut, set(others), seen)]
        if all(self._agrees(frozenset((cut | dict.fromkeys(others, 1)).items())) for cut in cuts):
            return nested
        return nested + [
            condition | (size != 1)
            for name, size in others.items()
            if any(self._agrees(frozenset((cut | {name: 1}).items())) is False for cut in cuts)
        ]

    def _nested_checks(self, outside: Truth, cut: _Sizes, others: set[str], seen: set[object]) -> Iterator[Truth]:
        """For the branches within a short cut, as in `n == 1 and m > 8`. `outside` holds unless the run gets there."""
        for guard in self._guards_at(frozenset(cut.items())):
            if guard.key() in seen or guard.symbols.isdisjoint(others):
                continue
            seen = seen | {guard.key(), (~guard).key()}
            other_side = self._guards_at.cache_info().currsize < _MOST_CAPTURES and self._violating(guard, cut, others)
            if other_side and self._agrees(frozenset(other_side.items())):
                yield from self._nested_checks(outside | guard, other_side, others, seen)
            else:
                yield outside | guard

    def _violating(self, guard: Condition, cut: _Sizes, others: set[str]) -> _Sizes | None:
        """The cut with one more size changed, so that the guard fails."""
        for length, name in product([*range(1, _LONGEST_PROBED + 1), 0], sorted(guard.symbols & others)):
            sizes = self._sizes | cut | {name: length}
            if guard.map_sizes(partial(substitute, values=sizes)) is False:
                return cut | {name: length}
        return None

    def _cuts(self, size: Size, wanted: int) -> Iterator[_Sizes]:
        """Smaller sizes at which `size` is `wanted`: for each symbol alone, and for all of them together."""
        symbols = sorted(getattr(size, "symbols", ()))
        for names in {*zip(symbols), tuple(symbols)}:

            def size_at(length: int, names: tuple[str, ...] = names) -> Any:
                return substitute(size, self._sizes | dict.fromkeys(names, length))

            length = bisect_left(range(min(self._sizes[name] for name in names)), wanted, key=size_at)
            if size_at(length) == wanted:
                yield dict.fromkeys(names, length)

    def _outcome(self, cut: _Sizes) -> bool | None:
        """If the module refuses the cut, the sizes that are equal in the example are cut along."""
        along = {name: cut[one] for one in cut for name, size in self._sizes.items() if size == self._sizes[one]}
        alone = self._agrees(frozenset(cut.items()))
        return self._agrees(frozenset((along | cut).items())) if alone is None else alone

    def _compare(self, cut: frozenset[tuple[str, int]]) -> bool | None:
        """None if the module raises. Noise is added, since zeros would hide a difference."""
        sizes, generator, tensors = self._sizes | dict(cut), torch.Generator().manual_seed(0), []
        for shape, each in zip(self._shapes, self._example.inputs, strict=True):
            part = with_shape(each.tensor, [int(substitute(size, sizes)) for size in shape])
            tensors.append(
                part + torch.rand(part.shape, generator=generator).to(part) if part.is_floating_point() else part
            )
        expected = None
        try:
            with torch.no_grad(), restoring(self._example.module):
                expected = pytree.tree_leaves(self._example.call([each.clone() for each in tensors]))
                found = list(self._captured([each.clone() for each in tensors]))
            _assert_agree(found, expected)
        except Exception:
            return None if expected is None else False
        return True


def _assert_agree(found: list[Any], expected: list[Any]) -> None:
    """Another kernel rounds otherwise, by a share of the largest element."""
    for a, b in zip(found, expected, strict=True):
        if isinstance(b, torch.Tensor) and b.is_floating_point() and b.numel():
            scale = float(b.nan_to_num(0, 0, 0).abs().max()) * max(1e-5, 2 * torch.finfo(b.dtype).eps)
            torch.testing.assert_close(a, b, rtol=0, atol=scale, equal_nan=True)
        else:
            torch.testing.assert_close(a, b, equal_nan=True)


def input_sizes(shapes: Sequence[Sequence[Any]], tensors: Sequence[Any]) -> _Sizes:
    """The value that these tensors give each symbol of the inputs' shapes."""
    pairs = (pair for shape, each in zip(shapes, tensors, strict=True) for pair in zip(shape, each.shape, strict=True))
    return {size.atom.name: length for size, length in pairs if getattr(size, "atom", None)}
