"""Assumptions about sizes, and what follows from them.

The algebra knows one thing about a symbol: that it is 0 or more. So an assumption is applied by a change of variables.
Given `n >= 8` and `n % 4 == 0`, a size is rewritten with `4*q + 8` for `n`, simplified as always, and rewritten back.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations_with_replacement

from graph_builder.dims import algebra
from graph_builder.dims.algebra import Atom, Dim, Size, from_terms, is_nonnegative, opaque, terms_of
from graph_builder.dims.conditions import OPERATIONS, Condition, Truth
from graph_builder.dims.substitution import rebuild, substitute
from graph_builder.errors import ShapeError

_in_force: ContextVar[Assumptions | None] = ContextVar("assumptions", default=None)


def at_least(a: Size, b: Size) -> bool:
    """Whether a >= b is provable, from the algebra or from the assumptions in force."""
    gap = a if type(b) is int and not b else a - b
    if isinstance(gap, int):
        return gap >= 0
    return is_nonnegative(gap) or ((known := _in_force.get()) is not None and known.proves_nonnegative(gap))


def differ(a: Size, b: Size) -> bool:
    """Whether a != b is provable, from the algebra or from the assumptions in force. False means equal, or unknown."""
    gap = 0 if a is b else a - b
    if isinstance(gap, int):
        return gap != 0
    return algebra.is_nonzero(gap) or ((known := _in_force.get()) is not None and known.proves_nonzero(gap))


@dataclass
class _Range:
    """The values that a symbol can take: those from `low` to `high` that leave `rest` when divided by `step`."""

    low: int = 0
    high: float = math.inf
    step: int = 1
    rest: int = 0

    def keep_multiples(self, step: int, rest: int) -> None:
        both = math.lcm(self.step, step)
        fitting = next((each for each in range(self.rest, both, self.step) if each % step == rest), None)
        self.step, self.rest, self.high = both, fitting or 0, -1 if fitting is None else self.high

    @property
    def first(self) -> int:
        return self.low + (self.rest - self.low) % self.step


class Assumptions:
    """An immutable set of assumptions. When an equality eliminates a symbol, those in `derived` go first."""

    def __init__(self, promises: Iterable[Condition] = (), derived: Collection[str] = ()) -> None:
        self.promises = tuple(promises)
        self.derived = frozenset(derived)
        self.symbols = frozenset(name for promise in self.promises for name in promise.symbols)
        self.conjuncts = [part for promise in self.promises for part in _conjuncts(promise)]
        self._equal: dict[str, Size] = {}  # the symbols that equalities have eliminated
        self._ranges: dict[str, _Range] = {}
        self._remainders: dict[Atom, int] = {}  # known remainders, other than of one symbol by a number
        self._nonnegative: list[Size] = []  # the other bounds, such as m - n for n <= m
        self._nonzero: list[Size] = []
        self._digest(self.conjuncts)
        self.simplify: Callable[[Size], Size] = cache(self._simplify)
        self.proves_nonnegative: Callable[[Size], bool] = cache(self._proves_nonnegative)

    def __bool__(self) -> bool:
        return bool(self.promises)

    def __reduce__(self) -> tuple[type[Assumptions], tuple[object, ...]]:
        return Assumptions, (self.promises, self.derived)

    def also(self, promise: Truth, derived: Collection[str] = ()) -> Assumptions:
        """These assumptions plus one. Raises if they provably cannot all hold."""
        if self.decide(promise) is False:
            given = f", given {self}" if self and promise is not False else ""
            raise ShapeError(f"{promise if isinstance(promise, Condition) else 'the condition'} never holds{given}.")
        if not isinstance(promise, Condition) or promise.key() in [each.key() for each in self.promises]:
            return self
        return Assumptions([*self.promises, promise], self.derived | set(derived))

    def with_sizes(self, sizes: Mapping[str, Size]) -> Assumptions:
        """The assumptions that remain once some symbols are fixed. Raises if the sizes violate one."""
        left = Assumptions(derived=self.derived)
        for promise in self.promises:
            truth = promise.map_sizes(lambda size: substitute(size, sizes))
            if truth is False:
                raise ShapeError(f"these sizes break the promise of g.assume({promise}).")
            left = left.also(truth)
        return left

    def broken_by(self, sizes: Mapping[str, Size]) -> Condition | None:
        """The first assumption that the given sizes violate, if any."""
        for promise in self.promises:
            if promise.map_sizes(lambda size: substitute(size, sizes)) is False:
                return promise
        return None

    def nearest_sizes(self, wanted: Mapping[str, int]) -> dict[str, int] | None:
        """Sizes near the wanted ones that satisfy the assumptions. None if a short search finds none."""
        sizes: dict[str, int] = dict(wanted)
        for name in [name for name in wanted if name in self._ranges]:
            span = self._ranges[name]
            count = (span.high - span.first) // span.step if span.high < math.inf else math.inf
            sizes[name] = span.first + span.step * int(min(max(wanted[name] - (span.first > 0), 0), count))
        free = [name for name in wanted if name in self.symbols and name not in self._equal]

        def completed(chosen: dict[str, int]) -> dict[str, int]:
            implied = {name: substitute(size, chosen) for name, size in self._equal.items() if name in wanted}
            return chosen | {name: size for name, size in implied.items() if isinstance(size, int)}

        def faults(chosen: dict[str, int]) -> int:
            full = completed(chosen)
            broken = [each.map_sizes(lambda size: substitute(size, full)) is False for each in self.promises]
            return sum(broken) + sum(size < 0 for size in full.values())

        for _ in range(len(self.promises)):
            if faults(sizes) and free:
                moves = [sizes | {name: max(sizes[name] + by, 0)} for by in _MOVES for name in free]
                sizes = min(moves, key=faults)
        return None if faults(sizes) else completed(sizes)

    def in_force(self) -> _InForce:
        """Within the block, and in this thread only, `at_least` and `differ` use these assumptions."""
        return _InForce(self)

    def decide(self, truth: Truth) -> Truth:
        """A plain bool if the assumptions settle the condition, and else the condition in its simplest sizes."""
        if not isinstance(truth, Condition) or not self:
            return truth
        promised = [part.key() for part in self.conjuncts]
        if truth.key() in promised or (~truth).key() in promised:
            return truth.key() in promised
        if truth.is_compound:
            joined: Truth = OPERATIONS[truth.relation](self.decide(truth.left), self.decide(truth.right))
            return joined
        gap = truth.left - truth.right
        if truth.relation not in ("==", "!="):
            excess = _excess(truth)
            if self.proves_nonnegative(excess) or self.proves_nonnegative(-excess - 1):
                return self.proves_nonnegative(excess)
        elif self.proves_nonzero(gap):
            return truth.relation == "!="
        elif self.proves_nonnegative(gap) and self.proves_nonnegative(-gap):
            return truth.relation == "=="
        return truth.map_sizes(self.simplify)

    def proves_nonzero(self, size: Size) -> bool:
        inner = self._inner(size)
        if algebra.differ(inner, 0) or self.proves_nonnegative(size - 1) or self.proves_nonnegative(-size - 1):
            return True
        return any(terms_of(self._inner(gap)) in (terms_of(inner), terms_of(-inner)) for gap in self._nonzero)

    def __repr__(self) -> str:
        return ", ".join(map(str, self.promises))

    # Turning assumptions into constraints

    def _digest(self, parts: list[Condition]) -> None:
        others = [part for part in parts if part.relation != "==" or not self._eliminate(part)]
        others += [Condition(">=", size, 0) for size in self._equal.values() if isinstance(size, Dim)]
        if any(isinstance(size, int) and size < 0 for size in self._equal.values()):
            raise ShapeError(f"{self} cannot all hold.")
        for part in sorted(others, key=lambda part: part.relation == "!="):  # n != 0 may move a bound
            truth = part.map_sizes(lambda size: substitute(size, self._equal))
            if isinstance(truth, Condition) and not truth.is_compound:
                self._note(truth)
            if truth is False or any(span.first > span.high for span in self._ranges.values()):
                raise ShapeError(f"{self} cannot all hold.")

    def _eliminate(self, equality: Condition) -> bool:
        """Eliminates a symbol by solving an equality for it, if that needs no division but by a common factor."""
        gap = substitute(equality.left - equality.right, self._equal)
        if isinstance(gap, int):
            return False
        if (line := linear(gap)) and line[2] % line[1] == 0:
            gap = Dim(line[0]) + line[2] // line[1]
        assert isinstance(gap, Dim)
        alone = [str(side) for side in (equality.right, equality.left)]
        candidates = gap.symbols & self.derived or gap.symbols
        for name in sorted(candidates, key=lambda name: (alone.index(name) if name in alone else 2, name)):
            for solution in (Dim(name) - gap, Dim(name) + gap):
                if isinstance(solution, int) or name not in solution.symbols:
                    self._equal = {key: substitute(size, {name: solution}) for key, size in self._equal.items()}
                    self._equal[name] = solution
                    return True
        return False

    def _note(self, comparison: Condition) -> None:
        gap = comparison.left - comparison.right
        if comparison.relation == "==":
            if not self._note_remainder(gap) and not self._note_remainder(-gap):
                self._note_bound(gap)
                self._note_bound(-gap)
        elif comparison.relation != "!=":
            self._note_bound(_excess(comparison))
        else:
            self._nonzero.append(gap)
            lowest = {name: Dim(name) + span.first for name, span in self._ranges.items()}
            for side in (gap, -gap):
                if algebra.at_least(substitute(side, lowest), 0):
                    self._note_bound(side - 1)

    def _note_remainder(self, gap: Size) -> bool:
        """Records `gap == 0`, if it has the form `a % b == rest`."""
        rest = -terms_of(gap).get((), 0)
        modulo = gap + rest
        if not isinstance(modulo, Dim) or modulo.atom is None or modulo.atom.kind != "%":
            return False
        dividend, divisor = modulo.atom.args
        line = linear(dividend)
        if line and line[1] == 1 and isinstance(divisor, int):
            self._ranges.setdefault(line[0], _Range()).keep_multiples(divisor, (rest - line[2]) % divisor)
        else:
            self._remainders[modulo.atom] = rest
        return True

    def _note_bound(self, excess: Size) -> None:
        """Records `excess >= 0`."""
        line = linear(excess)
        if line is None:
            self._nonnegative.append(excess)
            return
        name, factor, constant = line
        span = self._ranges.setdefault(name, _Range())
        if factor > 0:
            span.low = max(span.low, -(constant // factor))
        else:
            span.high = min(span.high, constant // -factor)

    # The change of variables

    @cached_property
    def _counters(self) -> dict[str, Size]:
        """For each symbol with a range, a variable that counts its values from 0."""
        counters: dict[str, Size] = {}
        for name, span in self._ranges.items():
            last = (span.high - span.first) // span.step if span.high < math.inf else math.inf
            text = f"[\0{name} up to {last}]"  # the algebra's caches identify atoms by their text alone
            counters[name] = opaque(text, "symbol", Dim, (), 0, last, text) if last else 0
        return counters

    @cached_property
    def _fixes_no_symbol(self) -> bool:
        return not (self._equal or self._remainders) and all(
            span.step == 1 and span.low < span.high for span in self._ranges.values()
        )

    def _inner(self, size: Size) -> Size:
        size = substitute(size, self._equal)
        if self._remainders:
            size = self._without_remainders(size)
        values = {name: span.step * self._counters[name] + span.first for name, span in self._ranges.items()}
        return substitute(size, values)

    def _without_remainders(self, size: Size) -> Size:
        """If a % b is known, so is b * (a // b)."""
        size = rebuild(size, self._remainders.get)
        for modulo, rest in self._remainders.items():
            dividend, divisor = modulo.args
            product = dividend // divisor * divisor
            for atoms, factor in terms_of(size).items():
                term = from_terms({atoms: factor})
                if (times := algebra.divide_exactly(term, product)) is not None:
                    size += times * (dividend - rest) - term
        return size

    def _outer(self, size: Size) -> Size:
        for name, span in self._ranges.items():
            counter = self._counters[name]
            if isinstance(counter, Dim):
                quotient = Dim(f"\0{name}")  # stands for name // step
                size = substitute(size, dict.fromkeys(counter.symbols, quotient - span.first // span.step))
                size = _with_symbol(size, quotient, Dim(name), span)
        return size

    def _proves_nonnegative(self, size: Size) -> bool:
        return self._follows(self._inner(size))

    def _follows(self, inner: Size) -> bool:
        """Whether a size is provably at least 0, by itself or after subtracting one or two of the other bounds."""
        if algebra.at_least(inner, 0):
            return True
        bounds = list(map(self._inner, self._nonnegative))
        sums = [*bounds, *(a + b for a, b in combinations_with_replacement(bounds[:8], 2))]
        factors = {1, *(abs(factor) for atoms, factor in terms_of(inner).items() if atoms)}
        return any(algebra.at_least(inner - factor * bound, 0) for bound in sums for factor in factors)

    def _simplify(self, size: Size) -> Size:
        if isinstance(size, int) or self.symbols.isdisjoint(size.symbols):
            return size
        if self._fixes_no_symbol and all(atom.kind == "symbol" for atoms in size.terms for atom in atoms):
            return size  # bounds alone change no polynomial
        size = self._outer(self._inner(size))
        return self._outer(self._inner(rebuild(size, self._chosen))) if self._nonnegative or self._nonzero else size

    def _chosen(self, atom: Atom) -> Size | None:
        """The argument that a min, a max or a broadcast is known to give."""
        for arg in atom.args if atom.kind in ("min", "max", "broadcast") else ():
            if atom.kind == "broadcast":
                wins = self.proves_nonzero(arg - 1)
            else:
                sign = 1 if atom.kind == "max" else -1
                wins = all(self.proves_nonnegative((arg - other) * sign) for other in atom.args)
            if wins:
                return rebuild(arg, self._chosen)
        return None


_MOVES = [sign * by for by in (*range(1, 17), 32, 64, 128, 256, 512, 1024) for sign in (1, -1)]


def _conjuncts(promise: Condition) -> list[Condition]:
    return [*_conjuncts(promise.left), *_conjuncts(promise.right)] if promise.relation == "&" else [promise]


def _excess(inequality: Condition) -> Size:
    """The size that is at least 0 exactly where the inequality holds."""
    gap: Size = inequality.left - inequality.right
    return (gap if inequality.relation[0] == ">" else -gap) - (not inequality.relation.endswith("="))


def linear(size: Size) -> tuple[str, int, int] | None:
    """The symbol and the two numbers of a size that is `factor * symbol + constant`."""
    terms = [(atoms, factor) for atoms, factor in terms_of(size).items() if atoms]
    if len(terms) != 1 or len(terms[0][0]) != 1 or not terms[0][0][0].name:
        return None
    return terms[0][0][0].name, terms[0][1], terms_of(size).get((), 0)


def _with_symbol(size: Size, quotient: Dim, symbol: Dim, span: _Range) -> Size:
    """The size with `symbol // span.step` for `quotient`, and without the division where a factor cancels it."""
    total: Size = 0
    for atoms, factor in terms_of(size).items():
        term: Size = 1
        for atom in atoms:
            if atom == quotient.atom:
                common = math.gcd(factor, span.step)
                divisor = span.step // common
                factor, term = factor // common, term * (symbol // divisor - span.rest // divisor)
            elif atom.symbols >= quotient.symbols:
                term = term * atom.operation(*(_with_symbol(arg, quotient, symbol, span) for arg in atom.args))
            else:
                term = term * from_terms({(atom,): 1})
        total = total + factor * term
    return total


class _InForce:
    __slots__ = ("_assumptions", "_token")

    def __init__(self, assumptions: Assumptions) -> None:
        self._assumptions = assumptions if assumptions.promises else None

    def __enter__(self) -> None:
        self._token = _in_force.set(self._assumptions)

    def __exit__(self, *_: object) -> None:
        _in_force.reset(self._token)


NO_ASSUMPTIONS = Assumptions()
