"""Tracers for Python's numbers and ranges, and the base class that they share with arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from graph_builder.dims import Condition, Dim
from graph_builder.dsl.array_operators import ArrayOperators, PythonOperator
from graph_builder.dsl.var import Var
from graph_builder.interop import register
from graph_builder.numpy.common.static_types import AnyDType
from graph_builder.numpy.complex.complex_var import ComplexVar
from graph_builder.tracing.handlers import perform
from graph_builder.tracing.state import ACTIVE, Origin, active_origin, writing_to
from graph_builder.tracing.text import Message
from graph_builder.tracing.unsupported import refuse


class Proxy:
    """Stands for an object of another type, which is no number or array."""

    python_type: type


class ArrayLike(Proxy):
    """Stands for an object that NumPy takes for an array, such as a DataFrame. Paths merge its attributes."""

    def as_array(self) -> Var:
        raise NotImplementedError


class Traced(ArrayOperators[Any]):
    """A number or an array whose value is known only when the model runs."""

    __slots__ = ()
    __array_priority__ = 100
    origin: Origin

    @property
    def python_type(self) -> type:
        """The type that it has in plain NumPy code."""
        raise NotImplementedError

    def perform(
        self, function: str | Callable[..., object], args: Sequence[object], kwargs: dict[str, object] | None = None
    ) -> Any:
        """Runs the handler of a function in this tracer's builder."""
        if self.origin is None:
            return perform(function, args, kwargs)
        with writing_to(self.origin):
            return perform(function, args, kwargs)

    def _operate(self, op: PythonOperator, operands: tuple[Any, ...]) -> Any:
        return self.perform("python.operator", (op.name, *operands))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: object) -> object:
        return self.perform(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)

    def __array_function__(
        self, function: Callable[..., object], types: object, args: Sequence[object], kwargs: dict[str, object]
    ) -> object:
        return self.perform(function, args, kwargs)

    def __array__(self, dtype: AnyDType = None, copy: bool | None = None) -> NDArray[Any]:
        """The values, if they depend on constants alone."""
        values = np.array(self.perform("python.values", (self,)), dtype)
        values.flags.writeable = bool(copy)  # a write to it would not reach the tracer
        return values

    def __bool__(self) -> bool:
        return bool(self.perform("python.truth", (self,)))

    def __index__(self) -> int:
        return int(self.perform("python.index", (self,)))

    def __float__(self) -> float:
        return float(self.__array__())

    def __int__(self) -> int:
        return int(self.__array__())

    def __complex__(self) -> complex:
        return complex(self.__array__())

    def __format__(self, format_spec: str) -> str:
        return str(self)

    def __str__(self) -> str:
        return Message(repr(self))

    def __round__(self, ndigits: int | None = None) -> object:
        return self.perform("python.round", (self, ndigits))

    def __floor__(self) -> object:
        return self.perform("python.whole", (self, np.floor))

    def __ceil__(self) -> object:
        return self.perform("python.whole", (self, np.ceil))

    def __trunc__(self) -> object:
        return self.perform("python.whole", (self, np.trunc))

    def __reduce__(self) -> NoReturn:
        refuse(f"{self} has no values until the model runs, so it cannot be pickled.")


class Number(Traced):
    """A Python bool, int, float or complex. Like those it is weakly typed: it takes the dtype of the other operand."""

    __slots__ = ("content", "low_bits", "origin")

    def __init__(self, content: Dim | Condition | Var | ComplexVar, origin: Origin = None) -> None:
        self.origin = origin or active_origin()
        self.low_bits: Var | None = None  # of an int whose content asserts that it has not overflowed: it without that
        self.content = content  # a Var has no axes, and is of bool, int64, float64 or complex128

    @property
    def python_type(self) -> type:
        if isinstance(self.content, (Var, ComplexVar)):
            return {"b": bool, "i": int, "f": float, "c": complex}[self.content.dtype.kind]
        return int if isinstance(self.content, Dim) else bool

    @property
    def real(self) -> Number:
        return Number(self.content.real, self.origin) if isinstance(self.content, ComplexVar) else self

    @property
    def imag(self) -> Number | float:
        return (
            Number(self.content.imag, self.origin) if isinstance(self.content, ComplexVar) else self.python_type(0) + 0
        )

    def conjugate(self) -> Number:
        return Number(self.content.conj(), self.origin) if isinstance(self.content, ComplexVar) else self

    def bit_length(self) -> object:
        return self.perform("python.number", (np.frexp(self)[1], int))

    def is_integer(self) -> object:
        return self.perform("python.number", (np.floor(self) == self, bool))

    def min(self, *others: object) -> object:
        """As `Dim.min`."""
        return self.perform("python.extreme", ("lt", [self, *others]))

    def max(self, *others: object) -> object:
        return self.perform("python.extreme", ("gt", [self, *others]))

    def __hash__(self) -> int:
        """As a key it would miss the entry for its value. Outside `gb.trace` a size is a key by name, as a Dim is."""
        if isinstance(self.content, Dim) and self.origin and ACTIVE.get() is None:
            return hash(self.content)
        refuse(f"{self} is known only when the model runs, so it cannot be looked up in a dict or a set.")

    def __copy__(self) -> Number:
        return self

    def __deepcopy__(self, memo: object) -> Number:
        return self

    def __repr__(self) -> str:
        return (
            str(self.content) if isinstance(self.content, (Dim, Condition)) else f"a traced {self.python_type.__name__}"
        )


@Integral.register
class _Size(Number):
    """A symbolic size. Libraries check that the entries of a shape are integers."""

    __slots__ = ()


class TracedSequence(Traced):
    """A Python sequence whose length only the run decides."""

    __slots__ = ()

    def as_array(self) -> object:
        raise NotImplementedError

    def symbolic_length(self) -> int | Number:
        length: int | Number = self.as_array().shape[0]  # type: ignore[attr-defined]
        return length

    def has(self, item: object) -> object:
        """`item in self`"""
        refuse("`in` cannot search this list of symbolic length. It finds a number, or a tuple of numbers.")


class Range(TracedSequence):
    """A `range` with symbolic bounds. NumPy can take it for an array, as in `p[range(n), labels]`."""

    __slots__ = ("bounds",)
    origin = None

    def __init__(self, bounds: Sequence[int | Number]) -> None:
        self.bounds = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]

    @property
    def python_type(self) -> type:
        return range

    def as_array(self) -> object:
        return self.perform(np.arange, self.bounds)

    def symbolic_length(self) -> int | Number:
        start, stop, step = self.bounds
        length: int | Number = self.perform("python.extreme", ("gt", [0, -((start - stop) // step)]))
        return length

    @staticmethod
    def refuse(*_: object) -> NoReturn:
        refuse(
            "the length of this range is known only when the model runs, so only `for` and `len` can take it. "
            "Use np.arange."
        )

    __iter__ = __reversed__ = __len__ = __getitem__ = __hash__ = __bool__ = refuse
    start = stop = step = index = count = property(refuse)

    def __repr__(self) -> str:
        return f"range({', '.join(map(repr, self.bounds))})"


class Repeated(TracedSequence):
    """`[item] * n`, for a symbolic n. It can be read, but not changed."""

    __slots__ = ("_count", "_item", "_kind")
    origin = None

    def __init__(self, items: list[object] | tuple[object, ...], count: int | Number) -> None:
        (self._item,), self._kind, self._count = items, type(items), count

    @property
    def python_type(self) -> type:
        return self._kind

    def symbolic_length(self) -> int | Number:
        return self._count

    def as_array(self) -> object:
        return self.perform(np.repeat, ([self._item], self._count, 0))

    def __getitem__(self, index: Any) -> object:
        if not issubclass(index.python_type if isinstance(index, Traced) else type(index), (int, np.integer)):
            self.refuse()
        self.perform("python.check", ((index < self._count) & (index >= -self._count), "list index out of range"))
        return self._item

    def refuse(self, *_: object) -> NoReturn:
        refuse(
            "the length of this list is known only when the model runs. It can be indexed, looped over and given to "
            "np.array. To change it, make it with np.full."
        )

    def __getattr__(self, name: str) -> object:
        if name.startswith("_") or not hasattr(list, name):
            raise AttributeError(name)
        self.refuse()

    def __repr__(self) -> str:
        return f"[{self._item!r}] * {self._count}"

    __iter__ = __len__ = __setitem__ = __delitem__ = __hash__ = _operate = _operate_in_place = refuse  # type: ignore[assignment]


def number(content: int | Dim | Condition | Var, origin: Origin = None) -> int | Number:
    """A size or a condition as the traced code sees it. One that is known stays a Python number."""
    if isinstance(content, Dim):
        return _Size(content, origin)
    return Number(content, origin) if isinstance(content, (Condition, Var)) else content


register(Number, lambda item: item.content)
