"""Python's operators, defined once for every array-like class: Vars, complex arrays, tracers and pattern terms."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from graph_builder.errors import GraphBuilderError, drop_our_frames

_Self = TypeVar("_Self", bound="ArrayOperators[Any]")
_Real = TypeVar("_Real")


class PythonOperator(NamedTuple):
    name: str  # as in its special method: "sub"
    ufunc: str  # NumPy's name for it: "subtract"

    @property
    def function(self) -> Callable[..., Any]:
        return divmod if self.name == "divmod" else getattr(operator, f"__{self.name}__")


# The class below fills these, by name.
BINARY: dict[str, PythonOperator] = {}
COMPARISONS: dict[str, PythonOperator] = {}
UNARY: dict[str, PythonOperator] = {}


def _special_method(op: PythonOperator, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        try:  # as `at_users_line` does, which would cost one more call
            return operands[0]._operate(op, operands[::-1] if reflected else operands)
        except GraphBuilderError as error:
            drop_our_frames(error)
            raise

    return method


def _binary(name: str, ufunc: str) -> Callable[[_Self, object], _Self]:
    return _special_method(BINARY.setdefault(name, PythonOperator(name, ufunc)))


def _reflected(name: str) -> Callable[[_Self, object], _Self]:
    return _special_method(BINARY[name], reflected=True)


def _in_place(name: str) -> Callable[[_Self, object], _Self]:
    def method(self: Any, other: object) -> Any:
        try:
            return self._operate_in_place(BINARY[name], other)
        except GraphBuilderError as error:
            drop_our_frames(error)
            raise

    return method


def _comparison(name: str, ufunc: str) -> Callable[[ArrayOperators[_Real], object], _Real]:
    return _special_method(COMPARISONS.setdefault(name, PythonOperator(name, ufunc)))


def _unary(name: str, ufunc: str) -> Callable[[_Self], _Self]:
    return _special_method(UNARY.setdefault(name, PythonOperator(name, ufunc)))


def _magnitude() -> Callable[[ArrayOperators[_Real]], _Real]:
    return _special_method(UNARY.setdefault("abs", PythonOperator("abs", "absolute")))


class ArrayOperators(Generic[_Real]):
    """A mixin that sends every operator to `_operate`. Its parameter is the type of comparisons and of `abs`."""

    __slots__ = ()

    def _operate(self, op: PythonOperator, operands: tuple[Any, ...]) -> Any:
        """The result, or NotImplemented. `self` is among the operands, which are in the order of the source."""
        raise NotImplementedError

    def _operate_in_place(self, op: PythonOperator, other: object) -> Any:
        """With NotImplemented, Python computes `x += y` as `x = x + y`."""
        return NotImplemented

    __hash__ = object.__hash__
    __eq__ = _comparison("eq", "equal")  # type: ignore[assignment]
    __ne__ = _comparison("ne", "not_equal")  # type: ignore[assignment]
    __lt__, __le__ = _comparison("lt", "less"), _comparison("le", "less_equal")
    __gt__, __ge__ = _comparison("gt", "greater"), _comparison("ge", "greater_equal")
    __neg__, __pos__ = _unary("neg", "negative"), _unary("pos", "positive")
    __invert__, __abs__ = _unary("invert", "invert"), _magnitude()
    __divmod__, __rdivmod__ = _binary("divmod", "divmod"), _reflected("divmod")
    __add__, __radd__ = _binary("add", "add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub", "subtract"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul", "multiply"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("truediv", "divide"), _reflected("truediv")
    __floordiv__, __rfloordiv__ = _binary("floordiv", "floor_divide"), _reflected("floordiv")
    __mod__, __rmod__ = _binary("mod", "remainder"), _reflected("mod")
    __pow__, __rpow__ = _binary("pow", "power"), _reflected("pow")
    __matmul__, __rmatmul__ = _binary("matmul", "matmul"), _reflected("matmul")
    __and__, __rand__ = _binary("and", "bitwise_and"), _reflected("and")
    __or__, __ror__ = _binary("or", "bitwise_or"), _reflected("or")
    __xor__, __rxor__ = _binary("xor", "bitwise_xor"), _reflected("xor")
    __lshift__, __rlshift__ = _binary("lshift", "left_shift"), _reflected("lshift")
    __rshift__, __rrshift__ = _binary("rshift", "right_shift"), _reflected("rshift")
    __iadd__, __isub__, __imul__ = _in_place("add"), _in_place("sub"), _in_place("mul")
    __itruediv__, __ifloordiv__, __imod__ = _in_place("truediv"), _in_place("floordiv"), _in_place("mod")
    __ipow__, __imatmul__, __iand__ = _in_place("pow"), _in_place("matmul"), _in_place("and")
    __ior__, __ixor__, __ilshift__ = _in_place("or"), _in_place("xor"), _in_place("lshift")
    __irshift__ = _in_place("rshift")
