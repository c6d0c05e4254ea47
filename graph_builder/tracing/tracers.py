"""What the traced code holds in place of Python's numbers, and what those share with arrays: the operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from graph_builder.dims import Condition, Dim
from graph_builder.dsl.array_operators import ArrayOperators, PythonOperator
from graph_builder.dsl.var import Var
from graph_builder.numpy.array_api.branches import safe_answer
from graph_builder.numpy.complex import ComplexVar
from graph_builder.numpy.spelling import AnyDType
from graph_builder.tracing.handlers import perform
from graph_builder.tracing.unsupported import refuse


class Traced(ArrayOperators[Any]):
    """A number or an array whose value is known only when the model runs."""

    __slots__ = ()
    __array_priority__ = 100

    @property
    def python_type(self) -> type:
        """The type of what it stands for."""
        raise NotImplementedError

    def _operate(self, op: PythonOperator, operands: tuple[Any, ...]) -> Any:
        return perform("python.operator", (op.name, *operands))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: object) -> object:
        return perform(ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)

    def __array_function__(
        self, function: Callable[..., object], types: object, args: Sequence[object], kwargs: dict[str, object]
    ) -> object:
        return perform(function, args, kwargs)

    def __array__(self, dtype: AnyDType = None, copy: bool | None = None) -> NoReturn:
        refuse(
            f"{self} has no values until the model runs, and is handed to code that gb.trace cannot follow, such as "
            "a compiled library. Write that step with NumPy's functions, or with gb.op."
        )

    def __bool__(self) -> bool:
        answer = safe_answer()
        return bool(perform("python.truth", (self,))) if answer is None else answer

    def __index__(self) -> int:
        return int(perform("python.index", (self,)))

    def __float__(self) -> NoReturn:
        self.__array__()

    __int__ = __complex__ = __float__

    def __format__(self, format_spec: str) -> str:
        return repr(self)

    def __round__(self, ndigits: int | None = None) -> object:
        return perform("python.round", (self, ndigits))

    def __floor__(self) -> object:
        return perform("python.whole", (self, np.floor))

    def __ceil__(self) -> object:
        return perform("python.whole", (self, np.ceil))

    def __trunc__(self) -> object:
        return perform("python.whole", (self, np.trunc))

    def __reduce__(self) -> NoReturn:
        self.__array__()


class Number(Traced):
    """A Python bool, int, float or complex. As those do, it adapts to the dtype of the array that it meets."""

    __slots__ = ("content",)

    def __init__(self, content: Dim | Condition | Var | ComplexVar) -> None:
        self.content = content  # a Var has no axes, and is of bool, int64, float64 or complex128

    @property
    def python_type(self) -> type:
        if isinstance(self.content, (Var, ComplexVar)):
            return {"b": bool, "i": int, "f": float, "c": complex}[self.content.dtype.kind]
        return int if isinstance(self.content, Dim) else bool

    @property
    def real(self) -> Number:
        return Number(self.content.real) if isinstance(self.content, ComplexVar) else self

    @property
    def imag(self) -> Number | float:
        return Number(self.content.imag) if isinstance(self.content, ComplexVar) else self.python_type(0) + 0

    def conjugate(self) -> Number:
        return Number(self.content.conj()) if isinstance(self.content, ComplexVar) else self

    def bit_length(self) -> object:
        return perform("python.number", (np.frexp(self)[1], int))

    def is_integer(self) -> object:
        return perform("python.number", (np.floor(self) == self, bool))

    def min(self, *others: object) -> object:
        """As `Dim.min`."""
        return perform("python.extreme", ("lt", [self, *others]))

    def max(self, *others: object) -> object:
        return perform("python.extreme", ("gt", [self, *others]))

    def __hash__(self) -> int:
        """As a key it would miss the entry for its value."""
        refuse(f"{self} is known only when the model runs, so it cannot be looked up in a dict or a set.")

    def __copy__(self) -> Number:
        return self

    def __deepcopy__(self, memo: object) -> Number:
        return self

    def __repr__(self) -> str:
        return (
            str(self.content) if isinstance(self.content, (Dim, Condition)) else f"a traced {self.python_type.__name__}"
        )


class Range(Traced):
    """A `range` that only the run decides. NumPy can take it for an array, as in `p[range(n), labels]`."""

    __slots__ = ("_bounds",)

    def __init__(self, bounds: Sequence[int | Number]) -> None:
        self._bounds = bounds

    @property
    def python_type(self) -> type:
        return range

    def as_array(self) -> object:
        return perform(np.arange, self._bounds)

    @staticmethod
    def refuse(*_: object) -> NoReturn:
        refuse(
            "the length of this range is known only when the model runs, so Python cannot go over it or look into it. "
            "Use np.arange, gb.fori_loop or gb.scan."
        )

    __iter__ = __reversed__ = __len__ = __getitem__ = __hash__ = __bool__ = refuse
    start = stop = step = index = count = property(refuse)

    def __repr__(self) -> str:
        return f"range({', '.join(map(repr, self._bounds))})"


def number(content: int | Dim | Condition | Var) -> int | Number:
    """A size or a condition as the traced code sees it. One that is known stays a Python number."""
    return Number(content) if isinstance(content, (Dim, Condition, Var)) else content
