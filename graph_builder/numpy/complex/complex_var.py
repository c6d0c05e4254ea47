"""`ComplexVar`: a complex array as a pair of real `Var`s, since no ONNX operator computes with complex numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any, NoReturn, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from graph_builder.dims import Dim, Size, same
from graph_builder.dsl.array_operators import ArrayOperators, PythonOperator
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, apply
from graph_builder.errors import DTypeError, UnsupportedError
from graph_builder.numpy.common.promotion import as_var, common_dtype
from graph_builder.numpy.common.static_types import AnyDType, Axes, Counts, Gives, Operand
from graph_builder.types import Array, DType

_OPERANDS = (Var, int, float, complex, list, tuple, range, Dim, np.ndarray, np.generic)


def _method(name: str) -> Callable[..., ComplexVar]:
    def method(self: ComplexVar, *args: object, **kwargs: object) -> ComplexVar:
        result: ComplexVar = self.apply(name, (self, *args), kwargs)
        return result

    method.__name__, method.__doc__ = name, f"Like `numpy.{name}`."
    return method


def _real_method(name: str) -> Callable[..., Var]:
    return cast("Callable[..., Var]", _method(name))


class ComplexVar(ArrayOperators[Var]):
    """A complex array inside a model. `real` and `imag` are Vars of one shape, and both float32 or both float64.

    >>> import graph_builder as gb
    >>> x = gb.GraphBuilder().input("x", np.float32, ("n",))
    >>> z = np.exp(1j * x)
    >>> z, abs(z).dtype
    (complex64[n], dtype('float32'))
    """

    __slots__ = ("_imag", "_real")

    def __init__(self, real: Var, imag: Var) -> None:
        if not same(real.shape, imag.shape) and real.ndim == imag.ndim:  # two symbols for one dynamic size
            imag = imag.with_shape(real.shape)
        self._real, self._imag = real, imag

    @property
    def real(self) -> Var:
        return self._real

    @property
    def imag(self) -> Var:
        return self._imag

    @property
    def dtype(self) -> DType:
        return np.result_type(self._real.dtype, np.complex64)

    @property
    def shape(self) -> tuple[Size, ...]:
        shape: tuple[Size, ...] = self._real.shape
        return shape

    @property
    def ndim(self) -> int:
        ndim: int = self._real.ndim
        return ndim

    @property
    def size(self) -> Size:
        return self._real.size

    @property
    def example(self) -> Array:
        """The array that this has when the inputs are their examples."""
        return self._real.example + 1j * self._imag.example

    @property
    def T(self) -> ComplexVar:  # noqa: N802
        return self.transpose()

    @property
    def mT(self) -> ComplexVar:  # noqa: N802
        return self.map(lambda part: part.mT)

    @property
    def at(self) -> _Updates:
        """`z.at[index].set(w)` and `.add(w)` give a changed copy."""
        return _Updates(self, ())

    @property
    def device(self) -> str:
        return self._real.device

    def to_device(self, device: str, /, *, stream: None = None) -> ComplexVar:
        return self.map(lambda part: part.to_device(device, stream=stream))

    def map(self, function: Callable[..., Var], *others: AnyOperand) -> ComplexVar:
        """Applies a function of Vars to the real parts of this array and the others, and then to the imaginary ones."""
        rest = [as_complex(self._real, other, self.dtype) for other in others]
        return ComplexVar(function(self._real, *(z.real for z in rest)), function(self._imag, *(z.imag for z in rest)))

    def apply(self, name: str, args: Sequence[object], kwargs: dict[str, object] | None = None) -> Any:
        """Runs the NumPy function of this name, with complex arrays among its arguments."""
        return apply(self._real, "complex", (name, args, kwargs or {}))

    def _operate(self, op: PythonOperator, operands: tuple[Any, ...]) -> Any:
        is_ours = all(isinstance(item, (ComplexVar, *_OPERANDS)) for item in operands)
        return self.apply(op.ufunc, operands) if is_ours else NotImplemented

    def _operate_in_place(self, op: PythonOperator, other: object) -> Any:
        """`z += w` makes a new array. As in NumPy, an array keeps its dtype, and a scalar does not."""
        result = self._operate(op, (self, other))
        return result if result is NotImplemented or self.ndim == 0 else result.astype(self.dtype)

    def with_shape(self, shape: Sequence[Size | str | None]) -> ComplexVar:
        return self.map(lambda part: part.with_shape(shape))

    def reshape(self, *shape: Counts, order: str = "C") -> ComplexVar:
        return self.map(lambda part: part.reshape(*shape, order=order))

    def transpose(self, *axes: Axes) -> ComplexVar:
        return self.map(lambda part: part.transpose(*axes))

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        namespace: ModuleType = self._real.__array_namespace__(api_version=api_version)
        return namespace

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: Any) -> object:
        if not all(isinstance(item, (ComplexVar, *_OPERANDS)) for item in (*inputs, *kwargs.get("out", ()))):
            return NotImplemented
        return self.apply(ufunc.__name__ + ("" if method == "__call__" else f".{method}"), inputs, kwargs)

    def __array_function__(
        self, function: Callable[..., object], types: Iterable[type], args: Sequence[object], kwargs: dict[str, object]
    ) -> object:
        if not all(issubclass(kind, (ComplexVar, *_OPERANDS)) for kind in types):
            return NotImplemented
        module = (function.__module__ or "").removeprefix("numpy").removeprefix(".")
        return self.apply(f"{module}.{function.__name__}".removeprefix("."), args, kwargs)

    def __getitem__(self, key: object) -> ComplexVar:
        item: ComplexVar = self.apply("getitem", (self, key))
        return item

    def __setitem__(self, key: object, value: object) -> None:
        self._real[key] = value  # raises, with advice on what to use instead

    def __len__(self) -> int:
        return len(self._real)

    def __iter__(self) -> Iterator[ComplexVar]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self._real)

    def __array__(self, dtype: object = None, copy: bool | None = None) -> NoReturn:
        raise UnsupportedError(
            f"a complex array, {self}, exists only inside the model, so it cannot be an input, an output or an "
            "operator's operand. Use its .real and .imag, or np.stack([z.real, z.imag], -1)."
        )

    def __deepcopy__(self, memo: object) -> ComplexVar:
        return self

    def __repr__(self) -> str:
        return self.dtype.name + ("" if self.shape is None else str(list(self.shape)))

    conj = conjugate = _method("conjugate")
    astype, copy, round, nonzero = _method("astype"), _method("copy"), _method("round"), _method("nonzero")
    sum, prod, mean, var, std = (
        _method("sum"),
        _method("prod"),
        _method("mean"),
        _real_method("var"),
        _real_method("std"),
    )
    any, all, cumsum, cumprod = _real_method("any"), _real_method("all"), _method("cumsum"), _method("cumprod")
    squeeze, swapaxes, ravel, flatten = _method("squeeze"), _method("swapaxes"), _method("ravel"), _method("ravel")
    repeat, take, dot = _method("repeat"), _method("take"), _method("dot")
    diagonal, trace = _method("diagonal"), _method("trace")


@implements("complex_from_parts")
def _from_parts(like: Var, real: Var, imag: Var) -> ComplexVar:
    """For `dsl.nested`, which flattens a complex array into two operands of a loop or a call, and rebuilds it."""
    return ComplexVar(real, imag)


AnyVar: TypeAlias = Var | ComplexVar
AnyOperand: TypeAlias = Operand | ComplexVar | Sequence["AnyOperand"]
SameVar = TypeVar("SameVar", bound=AnyVar)  # for a result that is complex if the argument is

zp = cast("Gives[ComplexVar]", np)  # NumPy, as `xp` is, for the calls that give a complex array


def numpy_for(x: SameVar) -> Gives[SameVar]:
    """NumPy, for the calls whose result is real or complex as `x` is."""
    return cast("Gives[SameVar]", np)


class _Updates:
    def __init__(self, z: ComplexVar, index: object) -> None:
        self._z, self._index = z, index

    def __getitem__(self, index: object) -> _Updates:
        return _Updates(self._z, index)

    def set(self, values: AnyOperand) -> ComplexVar:
        return self._z.map(lambda part, new: part.at[self._index].set(new), values)

    def add(self, values: AnyOperand) -> ComplexVar:
        return self._z.map(lambda part, new: part.at[self._index].add(new), values)


def is_complex(item: object) -> bool:
    """Whether this is a complex number or array, or a list with one in it."""
    if isinstance(item, (list, tuple)):
        return any(map(is_complex, item))
    return isinstance(item, complex) or getattr(getattr(item, "dtype", None), "kind", "") == "c"


def result_dtype(items: Sequence[object]) -> DType:
    """NumPy's common type of operands, some of which may be ComplexVars."""

    def sample(item: object) -> object:
        if isinstance(item, (list, tuple)) and is_complex(item):
            return np.zeros((), result_dtype([np.asarray(x) if isinstance(x, (float, complex)) else x for x in item]))
        return np.zeros((), item.dtype) if isinstance(item, ComplexVar) else item

    return common_dtype([sample(item) for item in items])


def by_parts(function: Callable[..., Var], x: SameVar, *others: AnyVar) -> SameVar:
    """Applies a function that only moves or guards elements to real arrays, or to each part of complex ones."""
    return cast(SameVar, x.map(function, *others) if isinstance(x, ComplexVar) else function(x, *others))


def real_part(x: AnyVar) -> Var:
    """Unlike a Var's `.real`, this needs no known type, and is the very same Var."""
    return x.real if isinstance(x, ComplexVar) else x


def part_dtype(dtype: DTypeLike) -> DType:
    """The type of the parts of the narrowest complex type that holds `dtype`."""
    return np.zeros((), np.result_type(dtype, np.complex64)).real.dtype


def as_complex(like: Var, item: object, dtype: AnyDType = None) -> ComplexVar:
    """Anything that NumPy takes for an array, as a complex one in the builder of `like`."""
    part = part_dtype(result_dtype([item]) if dtype is None else dtype)
    if not is_complex(item):
        real = as_var(like, item, part)
        return ComplexVar(real, apply(like, "zeros_like", (real,)))
    if isinstance(item, Var):
        raise DTypeError(
            f"no operator computes with {item.name!r}, which is {item.dtype}. "
            "Declare its two parts as real inputs, and write real + 1j * imag."
        )
    return ComplexVar(as_var(like, _part(item, "real"), part), as_var(like, _part(item, "imag"), part))


def _part(item: Any, which: str) -> object:
    if isinstance(item, (list, tuple)):
        return [_part(each, which) for each in item]
    if is_complex(item):
        return getattr(item, which)
    return item if which == "real" else np.zeros_like(item) if isinstance(item, Var) else 0 * item


def as_operand(like: Var, item: object, dtype: AnyDType = None) -> AnyVar:
    """A ComplexVar for what is complex, and a Var for what is not. With `dtype`, both get its precision."""
    if is_complex(item):
        return as_complex(like, item, dtype)
    return as_var(like, item, None if dtype is None else part_dtype(dtype))
