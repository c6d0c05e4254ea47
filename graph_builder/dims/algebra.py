"""`Dim` and its arithmetic.

A Dim is a sum of terms, each an integer times a product of atoms. An atom is a symbol, which stands for any integer
from 0 up, or an operation that polynomials cannot express. Arithmetic returns a plain int once no atom is left.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache, reduce
from numbers import Integral, Real
from typing import Any, NoReturn, TypeAlias

import numpy as np

from graph_builder.dims.conditions import Condition, Context, Truth, negated
from graph_builder.errors import ShapeError, UnsupportedError, at_users_line

_LONGEST_PRODUCT = 2000  # in characters; a product of sums doubles with each factor, so a longer one is not expanded
MOST_COMPARED = 16  # a min, max or broadcast with more arguments is not searched for redundant ones


class Atom(str):
    """A factor of a term. It is its own text, so atoms sort and hash as strings do."""

    kind: str  # "symbol", "//", "%", "*", "min", "max" or "broadcast"
    args: tuple[Size, ...]
    operation: Callable[..., Size]  # rebuilds the atom from its args
    name: str  # a symbol's text as it was written
    symbols: frozenset[str]
    low: float
    high: float


def opaque(
    text: str,
    kind: str,
    operation: Callable[..., Size],
    args: tuple[Size, ...],
    low: float,
    high: float,
    name: str = "",
) -> Dim:
    """A Dim of one new atom, which lies between `low` and `high`."""
    atom, args = Atom(text), tuple(arg.plain if isinstance(arg, Dim) else arg for arg in args)
    atom.kind, atom.operation, atom.args, atom.name, atom.low, atom.high = kind, operation, args, name, low, high
    atom.symbols = frozenset([name] if name else (s for a in args if isinstance(a, Dim) for s in a.symbols))
    return _dim({(atom,): 1})


@lru_cache(maxsize=4096)
def _symbol(name: str) -> Dim:
    # Brackets keep the symbol 'a//b' apart from the quotient of a and b.
    return opaque(name if name.isidentifier() else f"[{name}]", "symbol", Dim, (), 0, math.inf, name)


# Hooks that convert another library's symbolic integer to a size, and return anything else unchanged.
SIZE_READERS: list[Callable[[object], object]] = []


def _own(other: Any) -> Any:
    if not isinstance(other, (int, Dim)):
        for read in SIZE_READERS:
            other = read(other)
    return other


def _binary(operation: Callable[[Size, Size], Size], reflected: bool = False) -> Callable[[Dim, Size], Size]:
    def method(self: Dim, other: Any) -> Size:
        if not isinstance(other, (int, Dim)) and not isinstance(other := _own(other), Dim):
            if not isinstance(other, Integral):
                return self._not_a_number() if isinstance(other, Real) else NotImplemented  # type: ignore[no-any-return]
            other = int(other)
        return operation(other, self) if reflected else operation(self, other)

    return method


@lru_cache(maxsize=4096)
def _add(a: Size, b: Size, sign: int = 1) -> Size:
    terms = dict(terms_of(a))
    for atoms, factor in terms_of(b).items():
        terms[atoms] = terms.get(atoms, 0) + sign * factor
    return from_terms(terms)


@lru_cache(maxsize=4096)
def _multiply(a: Size, b: Size) -> Size:
    if isinstance(a, Dim) and isinstance(b, Dim) and min(len(a.terms), len(b.terms)) > 1:  # noqa: SIM102
        if len(str(a)) * len(b.terms) + len(str(b)) * len(a.terms) > _LONGEST_PRODUCT:
            a, b = sorted((a, b), key=str)
            low = 0 if at_least(a, 0) and at_least(b, 0) else -math.inf
            return opaque(f"({_operand(a)}*{_operand(b)})", "*", operator.mul, (a, b), low, math.inf)
    terms: Terms = {}
    for left, x in terms_of(a).items():
        for right, y in terms_of(b).items():
            atoms = tuple(sorted(left + right))
            terms[atoms] = terms.get(atoms, 0) + x * y
    return from_terms(terms)


@lru_cache(maxsize=4096)
def _floor_divide(a: Size, b: Size) -> Size:
    if isinstance(b, Dim):
        exact = divide_exactly(a, b)
        if exact is not None:
            return exact
        common = _common_factor(a, b)
        if isinstance(common, Dim) or common != 1:
            return operator.floordiv(divide_exactly(a, common), divide_exactly(b, common))  # type: ignore[no-any-return]
        low = 0 if at_least(a, 0) and at_least(b, 0) else -math.inf
        return _quotient(a, b, low, math.inf)
    if b < 0:
        return -a // -b
    whole = from_terms({atoms: factor // b for atoms, factor in terms_of(a).items() if not atoms or factor % b == 0})
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    constant = rest.terms.get((), 0)
    inner = rest - constant
    if isinstance(inner, Dim) and inner.atom and inner.atom.kind == "//":
        numerator, divisor = inner.atom.args
        if isinstance(divisor, int):
            return whole + (numerator + constant * divisor) // (divisor * b)
    common = math.gcd(b, *(factor for atoms, factor in rest.terms.items() if atoms))
    rest, b = from_terms({atoms: factor // common for atoms, factor in rest.terms.items()}), b // common
    low, high = (bound if math.isinf(bound) else bound // b for bound in _interval(rest))
    return whole + (int(low) if low == high else _quotient(rest, b, low, high))


def _quotient(a: Size, b: Size, low: float, high: float) -> Dim:
    return opaque(f"({_operand(a)}//{_operand(b)})", "//", operator.floordiv, (a, b), low, high)


def _common_factor(a: Size, b: Size) -> Size:
    """The largest term that divides every term of both."""
    terms = [*terms_of(a).items(), *terms_of(b).items()]
    shared = reduce(operator.and_, (Counter(atoms) for atoms, _ in terms))
    return from_terms({tuple(sorted(shared.elements())): math.gcd(*(factor for _, factor in terms))})


def _modulo(a: Size, b: Size) -> Size:
    if isinstance(b, int) and b < 0:
        return -(-a % -b)
    if isinstance(b, int):
        a = from_terms({atoms: factor % b for atoms, factor in terms_of(a).items()})
        if at_least(a, 0) and at_least(b - 1, a):
            return a
    elif divide_exactly(a, b) is not None:
        return 0
    low, high = (0, _interval(b)[1] - 1) if at_least(b, 0) else (-math.inf, math.inf)
    return opaque(f"({_operand(a)}%{_operand(b)})", "%", operator.mod, (a, b), low, high)


class Dim:
    """A size that depends on symbols. It does arithmetic with ints and other Dims, and prints as Python.

    >>> past, seq = Dim("past"), Dim("seq")
    >>> (seq + past) * 2 - past
    past + 2*seq
    >>> seq.min(512) == "min(seq, 512)"
    True

    A comparison is a plain bool if it holds, or fails, for all sizes. Otherwise it is a condition, for `gb.cond`,
    `np.where`, the operators, `g.assume` and `gb.known`, and `bool()` of it raises.

    >>> seq + 1 > 0, (seq > 4) & (past == 0)
    (True, (seq > 4) & (past == 0))
    """

    __slots__ = ("_hash", "_text", "atom", "key", "symbols", "terms")
    terms: Terms
    atom: Atom | None  # set if the Dim is one atom and nothing else
    key: str  # unlike the text, it distinguishes the symbol 'a + b' from the sum
    symbols: frozenset[str]
    _text: str
    _hash: int

    def __new__(cls, name: str) -> Dim:
        if not isinstance(name, str) or not name:
            raise ShapeError(f"a symbol is named by a non-empty string, not by {name!r}.")
        return _symbol(name)

    @property
    def plain(self) -> Dim:
        """The size without the context of any one model, as types and caches hold it."""
        return self

    __add__ = __radd__ = _binary(_add)
    __sub__ = _binary(lambda a, b: _add(a, b, -1))
    __rsub__ = _binary(lambda a, b: _add(a, b, -1), reflected=True)
    __mul__ = __rmul__ = _binary(_multiply)
    __floordiv__ = _binary(_floor_divide)
    __rfloordiv__ = _binary(_floor_divide, reflected=True)
    __mod__ = _binary(_modulo)
    __rmod__ = _binary(_modulo, reflected=True)

    def __neg__(self) -> Size:
        return _multiply(self, -1)

    def __pos__(self) -> Size:
        return self

    def __abs__(self) -> Size:
        return maximum(self, -self)

    def __divmod__(self, other: Any) -> tuple[Size, Size]:
        return self // other, self % other

    def __pow__(self, exponent: int) -> Size:
        if isinstance(exponent, Integral) and exponent >= 0:
            return math.prod([self] * exponent)
        return self.__truediv__(exponent)  # type: ignore[no-any-return]

    @at_users_line
    def __truediv__(self, other: Any) -> Any:
        return self._not_a_number() if isinstance(other, (Real, Dim)) and _own(other) is other else NotImplemented

    __rtruediv__ = __rpow__ = __truediv__

    def _not_a_number(self) -> NoReturn:
        raise UnsupportedError(
            f"the size {self} is known only when the model runs, and does only integer arithmetic. "
            "Combine it with a Var, or make it one with g.constant(size)."
        )

    def __float__(self) -> float:
        return float(self.__index__())

    @at_users_line
    def __index__(self) -> int:
        raise UnsupportedError(
            f"the size {self} is known only when the model runs, so it is no Python number. "
            "Use np.arange(size, like=x), g.constant(size) or gb.fori_loop, "
            "and for np.zeros, np.zeros_like(x, shape=shape)."
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        """Elementwise integer arithmetic. It defers to a Var among the operands."""
        if any(hasattr(each, "__array_ufunc__") and not isinstance(each, (Dim, np.ndarray)) for each in inputs):
            return NotImplemented
        name = ufunc.__name__
        if name in _RELATIONS and method == "__call__" and not kwargs:
            return _compare_elements(_RELATIONS[name], *inputs)
        extreme = {"minimum": minimum, "maximum": maximum}.get(name)
        if extreme and all(isinstance(each, (Dim, Integral)) for each in inputs):
            return extreme(*(each if isinstance(each, Dim) else int(each) for each in inputs))
        try:
            return getattr(ufunc, method)(*(np.asarray(each).astype(object) for each in inputs), **kwargs)
        except (TypeError, AttributeError):
            self._not_a_number()

    def min(self, *others: Size) -> Size:
        """The smallest of this size and the others. Python's `min` cannot build an expression."""
        return minimum(self, *map(_own, others))

    def max(self, *others: Size) -> Size:
        """The largest of this size and the others."""
        return maximum(self, *map(_own, others))

    def __eq__(self, other: object) -> Truth:  # type: ignore[override]
        if isinstance(other, Dim):
            if self._hash == other._hash:
                return self.key == other.key or _collision(self, other.plain)
            return _equality(self, other.plain)
        if type(other) is int:
            return _collision(self, other) if hash(other) == self._hash else _equality(self, other)
        if isinstance(other, str):
            return self._text == other
        if other is not None and (own := _own(other)) is not other:
            return self == own  # type: ignore[no-any-return]
        if not isinstance(other, Real):
            return NotImplemented
        return math.isfinite(other) and bool(other % 1 == 0) and _equality(self, int(float(other)))

    def __ne__(self, other: object) -> Truth:  # type: ignore[override]
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else negated(equal)

    def __hash__(self) -> int:
        return self._hash

    def _compare(self, other: Any, relation: str) -> Truth:
        if not isinstance(other := _own(other), Dim):
            if not isinstance(other, Real):
                return NotImplemented  # type: ignore[no-any-return]
            if not math.isfinite(other):
                return bool(float(other) > 0 if relation[0] == "<" else float(other) < 0)
            other = math.ceil(other) if relation in ("<", ">=") else math.floor(other)
        excess = (self - other if relation[0] == ">" else other - self) - (not relation.endswith("="))
        return at_least(excess, 0) or (not at_least(-1, excess) and Condition(relation, self, other))

    def __lt__(self, other: Size | float) -> Truth:
        return self._compare(other, "<")

    def __le__(self, other: Size | float) -> Truth:
        return self._compare(other, "<=")

    def __gt__(self, other: Size | float) -> Truth:
        return self._compare(other, ">")

    def __ge__(self, other: Size | float) -> Truth:
        return self._compare(other, ">=")

    @at_users_line
    def __bool__(self) -> bool:
        return bool(self != 0)

    def __repr__(self) -> str:
        return self._text

    def __deepcopy__(self, memo: object) -> Dim:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _dim, (self.terms,)


Size: TypeAlias = int | Dim
Terms: TypeAlias = dict[tuple[Atom, ...], int]
_RELATIONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


@lru_cache(maxsize=4096)
def _equality(a: Dim, b: Size) -> Truth:
    """`a == b`, for sizes that are different expressions."""
    is_open = _is_symbol(a) and (b >= 0 if isinstance(b, int) else _is_symbol(b))  # the usual case needs no proof
    return Condition("==", a, b) if is_open or not differ(a, b) else False


def _is_symbol(size: Dim) -> bool:
    return size.atom is not None and size.atom.kind == "symbol" and size.atom.high == math.inf


def _collision(a: Dim, b: Size) -> Condition:
    """`a == b` for two sizes with one hash, such as a sum and a symbol that is named like it.

    Dicts and sets call `bool()` on this to distinguish their keys, so it compares by name and never raises.
    """
    return Condition("==", a, b, Context(by_name=True))


def _compare_elements(relation: Callable[[Any, Any], Any], *sides: Any) -> Any:
    """Compares elementwise and keeps conditions, where NumPy would call `bool()` on each result."""
    arrays = np.broadcast_arrays(*(np.asarray(side).astype(object) for side in sides))
    truths = list(map(relation, *(array.flat for array in arrays)))
    dtype = object if any(isinstance(truth, Condition) for truth in truths) else bool
    return np.fromiter(truths, dtype).reshape(arrays[0].shape) if arrays[0].ndim else truths[0]


def terms_of(size: Size) -> Terms:
    return size.terms if isinstance(size, Dim) else {(): size}


def from_terms(terms: Terms) -> Size:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return _dim(terms) if any(terms) else terms.get((), 0)


def total(sizes: Iterable[Size]) -> Size:
    """The sum, in linear time. Python's `sum` would build the text of each partial sum."""
    terms: Terms = {}
    for size in sizes:
        for atoms, factor in terms_of(size).items():
            terms[atoms] = terms.get(atoms, 0) + factor
    return from_terms(terms)


def _dim(terms: Terms) -> Dim:
    dim = object.__new__(Dim)
    ordered = sorted(terms.items(), key=lambda term: (term[1] < 0, -len(term[0]), term[0]))
    atoms, factor = ordered[0]
    dim.terms = dict(ordered)
    dim.atom = atom = atoms[0] if len(ordered) == 1 and len(atoms) == 1 and factor == 1 else None
    dim.symbols = frozenset(symbol for atoms in terms for each in atoms for symbol in each.symbols)
    if atom:
        dim._text = atom.name or (atom[1:-1] if atom.kind in ("//", "%") else str(atom))
    else:
        text = "".join(
            (" - " if factor < 0 else " + ") + "*".join([str(abs(factor))] * (abs(factor) != 1 or not atoms) + [*atoms])
            for atoms, factor in ordered
        )
        dim._text = ("-" if factor < 0 else "") + text[3:]
    dim.key = atom or dim._text
    dim._hash = hash(dim._text)
    return dim


def _operand(size: Size) -> str:
    """The text of a size, safe to put beside any operator."""
    if isinstance(size, int):
        return str(size) if size >= 0 else f"({size})"
    return size.atom if size.atom and size.atom.kind != "broadcast" else f"({size})"


@lru_cache(maxsize=4096)
def divide_exactly(a: Size, b: Size) -> Size | None:
    """The polynomial q with q * b == a, if there is one."""
    if isinstance(b, int) and b == 0:
        return None

    def leading(size: Size) -> tuple[tuple[Atom, ...], int]:
        return min(terms_of(size).items(), key=lambda term: (-len(term[0]), term[0]))

    divisor, scale = leading(b)
    quotient: Size = 0
    while isinstance(a, Dim) or a != 0:
        atoms, factor = leading(a)
        left = list(atoms)
        for atom in divisor:
            if atom not in left:
                return None
            left.remove(atom)
        if factor % scale:
            return None
        term = from_terms({tuple(left): factor // scale})
        quotient, a = quotient + term, a - term * b
    return quotient


def _interval(size: Size) -> tuple[float, float]:
    total_low: float = 0
    total_high: float = 0
    for atoms, factor in terms_of(size).items():
        low: float = factor
        high: float = factor
        for atom in atoms:
            corners = [x * y if x and y else 0 for x in (low, high) for y in (atom.low, atom.high)]
            low, high = min(corners), max(corners)
        total_low, total_high = total_low + low, total_high + high
    return total_low, total_high


@lru_cache(maxsize=4096)
def is_nonnegative(size: Size, depth: int = 4) -> bool:
    """Proves `size >= 0` by interval arithmetic, and if that fails by replacing one atom at a time with its bounds."""
    if _interval(size)[0] >= 0:
        return True
    if len(str(size)) > _LONGEST_PRODUCT:
        return False
    terms = [(atoms[0], factor) for atoms, factor in terms_of(size).items() if len(atoms) == 1 and depth]
    # A case split over the arguments is exact, so such atoms come before those that only have bounds.
    for atom, factor in sorted(terms, key=lambda term: term[0].kind != ("min" if term[1] > 0 else "max")):
        if atom.kind in ("min", "max"):
            rest = size - from_terms({(atom,): factor})
            cases = (is_nonnegative(rest + factor * arg, depth - 1) for arg in atom.args)
            return all(cases) if (atom.kind == "min") == (factor > 0) else any(cases)
        if atom.kind == "//" and isinstance(divisor := atom.args[1], int):
            rest, slack = size - from_terms({(atom,): factor}), divisor - 1
            return is_nonnegative(rest * divisor + factor * (atom.args[0] - slack * (factor > 0)) + slack, depth - 1)
    return False


def at_least(a: Size, b: Size) -> bool:
    """Whether a >= b holds for all sizes. `dims.at_least` also uses the assumptions in force."""
    gap = a if type(b) is int and not b else a - b
    return gap >= 0 if isinstance(gap, int) else is_nonnegative(gap)


@lru_cache(maxsize=4096)
def is_nonzero(size: Dim) -> bool:
    step = math.gcd(*(factor for atoms, factor in size.terms.items() if atoms))
    return size.terms.get((), 0) % step != 0 or at_least(size, 1) or at_least(-1, size)


def differ(a: Size, b: Size) -> bool:
    """Whether a != b holds for all sizes."""
    gap = a - b
    return gap != 0 if isinstance(gap, int) else is_nonzero(gap)


def _arguments(kind: str, size: Size) -> Iterable[Size]:
    """The arguments that a size contributes to an operation of this kind.

    A constant added to a min or max is distributed over them.
    """
    if isinstance(size, int):
        return [size]
    offset = size.terms.get((), 0) if kind != "broadcast" else 0
    inner = size - offset if offset else size
    if isinstance(inner, Dim) and inner.atom and inner.atom.kind == kind:
        return [arg + offset for arg in inner.atom.args]
    return [size]


def flattened(kind: str, sizes: Iterable[Size]) -> list[Size]:
    """The sorted, distinct arguments of an associative, commutative and idempotent operation."""
    parts = {part for size in sizes for part in _arguments(kind, size)}
    return sorted(parts, key=lambda size: (isinstance(size, int), str(size)))


def _extreme(kind: str, sizes: Iterable[Size], sign: int, pick: Callable[[Iterable[float]], float]) -> Size:
    parts = flattened(kind, sizes)
    kept: list[Size] = parts if len(parts) > MOST_COMPARED and isinstance(parts[0], Dim) else []
    for size in () if kept else parts:
        if not any(at_least((other - size) * sign, 0) for other in kept):
            kept = [other for other in kept if not at_least((size - other) * sign, 0)] + [size]
    if len(kept) == 1:
        return kept[0]
    lows, highs = zip(*map(_interval, kept), strict=True)
    operation = maximum if sign > 0 else minimum
    return opaque(f"{kind}({listed(kept)})", kind, operation, tuple(kept), pick(lows), pick(highs))


def listed(sizes: Iterable[Size]) -> str:
    return ", ".join(
        size.atom if isinstance(size, Dim) and size.atom and size.atom.name else str(size) for size in sizes
    )


def minimum(*sizes: Size) -> Size:
    return _extreme("min", sizes, -1, min)


def maximum(*sizes: Size) -> Size:
    return _extreme("max", sizes, 1, max)
