"""`Condition`: a comparison of sizes that only a run of the model can decide."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from graph_builder.errors import ShapeError, UndecidedError, UnsupportedError, at_users_line, warn

if TYPE_CHECKING:
    from graph_builder.dims import Assumptions, Size

OPERATIONS: dict[str, Callable[[Any, Any], Truth]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "&": operator.and_,
    "|": operator.or_,
}
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">", "&": "|", "|": "&"}


class Context(NamedTuple):
    """What decides a condition that the algebra leaves open."""

    assumptions: Assumptions | None = None
    by_name: bool = False  # whether different expressions count as unequal


_NO_CONTEXT = Context()


def _counting(operation: Callable[[Size, Size], Size], reflected: bool = False) -> Callable[[Condition, object], Size]:
    """In arithmetic a condition counts as 0 or 1, as a bool does in `n // k + (n % k > 0)`."""

    def method(self: Condition, other: Any) -> Size:
        if isinstance(other, Condition):
            other = other.indicator()
        elif not isinstance(other, Integral) and not hasattr(other, "terms"):
            return NotImplemented  # type: ignore[no-any-return]
        return operation(other, self.indicator()) if reflected else operation(self.indicator(), other)

    return method


class Condition:
    """A comparison of sizes, or two conditions that `&` or `|` joins. Comparing a `Dim` makes one.

    `gb.cond`, `np.where` and the operators take it as a boolean scalar that is computed when the model runs.

    >>> from graph_builder import Dim
    >>> n = Dim("n")
    >>> (n > 2) & ~(n % 4 == 0), n >= 0
    ((n > 2) & (n%4 != 0), True)
    """

    __slots__ = ("context", "left", "relation", "right")

    def __init__(self, relation: str, left: Any, right: Any, context: Context = _NO_CONTEXT) -> None:
        self.context = context
        self.relation = relation  # a key of OPERATIONS
        self.left, self.right = left, right  # two conditions if `is_compound`, else a Dim and a size

    @property
    def is_compound(self) -> bool:
        return self.relation in "&|"

    @property
    def symbols(self) -> frozenset[str]:
        return frozenset(name for side in (self.left, self.right) for name in getattr(side, "symbols", ()))

    def map_sizes(self, change: Callable[[Size], Size]) -> Truth:
        """The same comparison of other sizes. It is a plain bool if they decide it."""
        sides = (side.map_sizes(change) if self.is_compound else change(side) for side in (self.left, self.right))
        return OPERATIONS[self.relation](*sides)

    def indicator(self) -> Size:
        """The size that is 1 where the condition holds, and 0 elsewhere."""
        if self.is_compound:
            pick = np.minimum if self.relation == "&" else np.maximum
            return _size(pick(self.left.indicator(), self.right.indicator()))
        gap = self.left - self.right
        if self.relation in ("==", "!="):
            differs = _size(np.minimum(abs(gap), 1))
            return differs if self.relation == "!=" else 1 - differs
        excess = (gap if self.relation[0] == ">" else -gap) + self.relation.endswith("=")
        return _size(np.minimum(np.maximum(excess, 0), 1))

    def decided(self) -> Truth:
        """A plain bool if the assumptions of the model that its sizes came from settle it."""
        return self.context.assumptions.decide(self) if self.context.assumptions else self

    def _by_name(self) -> Truth:
        if self.is_compound:
            return OPERATIONS[self.relation](self.left._by_name(), self.right._by_name())
        return self.relation == "!=" if self.relation in ("==", "!=") else self

    @at_users_line
    def __bool__(self) -> bool:
        truth = self._by_name() if self.context.by_name else self.decided()
        if isinstance(truth, Condition):
            raise undecided(self)
        return truth

    def __invert__(self) -> Condition:
        sides = (~self.left, ~self.right) if self.is_compound else (self.left, self.right)
        return Condition(_OPPOSITES[self.relation], *sides, self.context)

    def _joined(self, relation: str, other: Condition | Integral | np.bool_) -> Truth:
        if isinstance(other, Condition):
            context = other.context if self.context is _NO_CONTEXT else self.context
            return self if other.key() == self.key() else Condition(relation, self, other, context)
        holds = bool(int(other) & 1)  # a decided comparison is a bool, and Python's ~True is -2
        return self if holds == (relation == "&") else holds

    def __and__(self, other: object) -> Truth:
        return self._joined("&", other) if isinstance(other, (Condition, Integral, np.bool_)) else NotImplemented

    def __or__(self, other: object) -> Truth:
        return self._joined("|", other) if isinstance(other, (Condition, Integral, np.bool_)) else NotImplemented

    def __xor__(self, other: object) -> Truth:
        if not isinstance(other, (Condition, Integral, np.bool_)):
            return NotImplemented
        other = other if isinstance(other, Condition) else bool(int(other) & 1)
        return (self & negated(other)) | (~self & other)

    def __eq__(self, other: object) -> Truth:  # type: ignore[override]
        if isinstance(other, Condition) and other.key() == self.key():
            return True
        is_truth = isinstance(other, Condition) or (isinstance(other, (Integral, np.bool_)) and int(other) in (0, 1))
        return negated(self ^ other) if is_truth else NotImplemented

    def __ne__(self, other: object) -> Truth:  # type: ignore[override]
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else negated(equal)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__
    __add__, __radd__ = _counting(operator.add), _counting(operator.add, True)
    __sub__, __rsub__ = _counting(operator.sub), _counting(operator.sub, True)
    __mul__, __rmul__ = _counting(operator.mul), _counting(operator.mul, True)

    def key(self) -> tuple[object, ...]:
        """A hashable key, which is equal for structurally identical conditions."""
        if self.is_compound:
            return self.relation, self.left.key(), self.right.key()
        return self.relation, self.left.key, getattr(self.right, "key", self.right)

    def __hash__(self) -> int:
        return hash(self.key())

    def _has_no_value(self) -> NoReturn:
        raise UnsupportedError(
            f"whether {self} is known only when the model runs. Combine it with a Var, "
            "or make it one with g.constant(condition)."
        )

    def __array__(self, dtype: object = None, copy: bool | None = None) -> NoReturn:
        self._has_no_value()

    def __int__(self) -> int:
        self._has_no_value()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: object) -> object:
        """Applies logical and arithmetic ufuncs. It defers to a Var among the operands."""
        if not all(map(_is_scalar, inputs)):
            is_array = [isinstance(each, np.ndarray) or not hasattr(each, "__array_ufunc__") for each in inputs]
            if not all(plain or _is_scalar(each) for plain, each in zip(is_array, inputs, strict=True)):
                return NotImplemented
        elif method == "__call__" and not kwargs and ufunc.__name__ in _UFUNCS:
            return _UFUNCS[ufunc.__name__](*map(_plain, inputs))
        self._has_no_value()

    def __array_function__(
        self, function: Callable[..., object], types: Iterable[type], args: Sequence[Any], kwargs: dict[str, object]
    ) -> object:
        if not all(issubclass(each, (Condition, np.ndarray)) for each in types):
            return NotImplemented
        if function in (np.all, np.any) and args[0] is self:
            return self
        if function in (np.shape, np.ndim):
            return function(True)
        if function is np.where and len(args) == 3 and args[0] is self and all(map(_is_scalar, args)):
            chosen, other = map(_plain, args[1:])
            if all(isinstance(each, (bool, Condition)) for each in (chosen, other)):
                return (self & chosen) | (~self & other)
            return other + self * (chosen - other)
        self._has_no_value()

    def __repr__(self) -> str:
        left, right = (f"({side})" if self.is_compound else str(side) for side in (self.left, self.right))
        return f"{left} {self.relation} {right}"

    def __deepcopy__(self, memo: object) -> Condition:
        return self


Truth: TypeAlias = bool | Condition


def undecided(condition: Condition) -> ShapeError:
    error = UndecidedError(
        f"whether {condition} depends on the sizes that the model is run with, so `if`, `not`, `and`, `or` and `in` "
        "cannot test it. Give it to gb.cond or np.where, joined to others with & and |. Or promise it with g.assume "
        "before you read the shape, or ask gb.known whether it is proved. Code written for NumPy goes through gb.trace."
    )
    error.condition = str(condition)
    return error


def negated(truth: Truth) -> Truth:
    """`~truth`, which for a plain bool would be a number."""
    return ~truth if isinstance(truth, Condition) else not truth


def check_truth(given: object, what: str) -> None:
    """Warns if `~` was applied to a decided comparison: that is a plain bool, and `~True` is -2."""
    if type(given) is int and given == -2:
        warn(f"{what} got -2, which is true, and is what Python makes of ~True. Compare the other way round.")


def _is_scalar(item: object) -> bool:
    """Whether it is a condition, a size or a bool."""
    if isinstance(item, np.ndarray):
        return item.ndim == 0 and item.dtype.kind in "biu"
    return isinstance(item, (Condition, Integral, np.bool_)) or hasattr(item, "terms")


def _plain(item: Truth | Size | np.generic | np.ndarray) -> Truth | Size:
    scalar: Truth | Size = item.item() if isinstance(item, (np.generic, np.ndarray)) else item
    return scalar


def _size(number: Size | np.integer) -> Size:
    return int(number) if isinstance(number, np.integer) else number


def _logical(operation: Callable[[Any, Any], Truth]) -> Callable[..., Truth]:
    return lambda *sides: operation(*(side if isinstance(side, Condition) else side != 0 for side in sides))


_UFUNCS: dict[str, Callable[..., object]] = {
    "logical_not": negated,
    "invert": negated,
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
}
