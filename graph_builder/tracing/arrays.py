"""The mutable array, which traced code holds and the Array API returns. Its methods are NumPy's functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graph_builder.dims import Dim
from graph_builder.dims.dim_in_context import SymbolicShape
from graph_builder.dsl.array_operators import PythonOperator
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import DTypeError, GraphBuilderError
from graph_builder.interop import register
from graph_builder.ir.value import Value
from graph_builder.numpy.complex.complex_var import ComplexVar, real_part
from graph_builder.tracing.handlers import assumptions_in_force
from graph_builder.tracing.memory import View
from graph_builder.tracing.state import ACTIVE, active_origin, writing_to
from graph_builder.tracing.strides import is_computable
from graph_builder.tracing.tracers import Number, Traced, number
from graph_builder.tracing.unsupported import refuse
from graph_builder.tracing.view_ops import Content
from graph_builder.types import DType

_FUNCTIONS = """all any argmax argmin argpartition argsort choose clip cumprod cumsum diagonal dot max mean min nonzero
    prod put ravel repeat round searchsorted squeeze std sum swapaxes take trace var""".split()
_OWN = """astype compress conj conjugate copy fill flatten item partition reshape resize setflags sort tolist
    transpose view with_shape""".split()


class ReadOnlyError(GraphBuilderError, ValueError):
    """A write to an array that NumPy does not let be changed."""


class Array(Traced, Var):  # type: ignore[misc]
    """A mutable array: a view of a buffer, which other arrays may share. As a Var, it is its current content."""

    __slots__ = ("__weakref__", "_handle", "base", "dtype", "is_writeable", "origin", "place")
    dtype: DType

    def __init__(
        self, place: View, dtype: DType, base: Array | NDArray[np.generic] | None = None, is_writeable: bool = True
    ) -> None:
        self.place, self.dtype, self.base, self.is_writeable = place, dtype, base, is_writeable
        self.origin, self._handle = active_origin(), place.memory.handle()

    @property
    def _emitter(self) -> Emitter:  # type: ignore[override]
        return emitter_of(real_part(self.read()))

    @property
    def _value(self) -> Value:  # type: ignore[override]
        return self.value

    @property
    def value(self) -> Value:
        content = self.read()
        return content.__array__() if isinstance(content, ComplexVar) else content.value  # the first raises

    def read(self) -> Content:
        return self.place.read()

    def write(self, content: Content) -> None:
        if not self.is_writeable:
            raise ReadOnlyError("the destination of the assignment is read-only. Make a copy of it first.")
        self.place.write(content)

    def viewed(self, place: View, dtype: DType | None = None, is_writeable: bool = True) -> Array:
        base = self if self.base is None else self.base
        return Array(place, self.dtype if dtype is None else dtype, base, is_writeable and self.is_writeable)

    def _operate_in_place(self, op: PythonOperator, other: object) -> Any:
        is_scalar = isinstance(self, Scalar)
        return NotImplemented if is_scalar else self.perform(getattr(np, op.ufunc), (self, other), {"out": (self,)})

    def _derived(self, function: str, *args: object) -> Array:
        result: Array = self.perform(function, (self, *args))
        return result

    @property
    def python_type(self) -> type:
        return np.ndarray

    @property
    def shape(self) -> tuple[int | Number, ...]:
        shape = tuple(number(size, self.origin) for size in self.place.layout.shape)
        return shape if all(type(size) is int for size in shape) else SymbolicShape(shape)

    @shape.setter
    def shape(self, shape: object) -> None:
        if (trace := ACTIVE.get()) and trace.regions and self.place.birth < trace.regions[-1].birth:
            refuse("a branch or a loop body cannot set the shape of an array from outside it. Use reshape.")
        self.place = self.perform("reshape", (self, shape), {"copy": False}).place

    @property
    def ndim(self) -> int:
        return len(self.place.layout.shape)

    @property
    def size(self) -> int | Number:  # type: ignore[override]
        return number(math.prod(self.place.layout.shape), self.origin)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int | Number:  # type: ignore[override]
        return number(math.prod(self.place.layout.shape) * self.itemsize, self.origin)

    @property
    def strides(self) -> tuple[int | Number, ...]:
        if not self.place.layout.is_known:
            refuse("how NumPy would lay this array out is not known. Make it contiguous with .copy().")
        return tuple(number(stride * self.itemsize, self.origin) for stride in self.place.layout.strides)

    @property
    def flags(self) -> Flags:
        return Flags(self)

    @property
    def T(self) -> Array:  # noqa: N802
        return self._derived("transpose")

    @property
    def mT(self) -> Array:  # noqa: N802
        return self._derived("swapaxes", -1, -2)

    @property
    def real(self) -> Array:
        return self._derived("real")

    @real.setter
    def real(self, values: object) -> None:
        self.real[...] = values

    @property
    def imag(self) -> Array:
        return self._derived("imag")

    @imag.setter
    def imag(self, values: object) -> None:
        self.imag[...] = values

    @property  # type: ignore[override]
    def flat(self) -> Flat:
        return Flat(self)

    @flat.setter
    def flat(self, values: object) -> None:
        Flat(self)[:] = values

    @property
    def at(self) -> _At:
        """As `Var.at`: it gives a changed copy."""
        return _At(self)

    @property
    def example(self) -> NDArray[np.generic]:
        """As `Var.example`."""
        return self.read().example

    def __getattr__(self, name: str) -> Any:
        if self.origin is None and not name.startswith("_") and hasattr(np.ndarray, name):
            refuse(f"a traced array has no .{name}, which needs its values or its memory.")
        raise AttributeError(f"an array has no attribute {name!r}.")

    def __getitem__(self, key: object) -> Array:
        return self._derived("getitem", key)

    def __setitem__(self, key: object, value: object) -> None:  # type: ignore[override]
        self.perform("setitem", (self, key, value))

    def __len__(self) -> int:
        if not self.ndim:
            raise DTypeError("an array without axes has no length.")
        length = self.place.layout.shape[0]
        if isinstance(length, Dim):
            refuse(
                f"the length {length} is known only when the model runs, so only a `for` under gb.trace can go "
                "over the array. Elsewhere, work on the whole array, or use gb.scan or gb.fori_loop."
            )
        return length

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, item: object) -> bool:  # type: ignore[override]
        return bool(self.perform(np.any, (self == item,)))

    def __copy__(self) -> Array:
        return self._derived("copy")

    def __deepcopy__(self, memo: object) -> Array:
        return self._derived("copy")

    def __repr__(self) -> str:
        return f"a traced {self.dtype}{list(self.place.layout.shape)}"

    __hash__ = None  # type: ignore[assignment]


class Scalar(Array):
    """One of NumPy's scalars. It cannot be changed, so `s += 1` makes another."""

    __slots__ = ()

    @property
    def python_type(self) -> type:
        return self.dtype.type

    def write(self, content: Content) -> None:
        if self.origin is None:
            raise DTypeError(f"a scalar of {self.dtype} cannot be changed in place.")
        super().write(content)  # the Array API has no scalars, so libraries assign to what a reduction gives

    def __hash__(self) -> int:  # type: ignore[override]
        refuse(f"{self} is known only when the model runs, so it cannot be looked up in a dict or a set.")


def _method(function: str | Callable[..., object]) -> Callable[..., object]:
    def method(self: Array, *args: object, **kwargs: object) -> object:
        return self.perform(function, (self, *args), kwargs)

    return method


for _name in _FUNCTIONS:
    setattr(Array, _name, _method(getattr(np, _name)))
for _name in _OWN:
    setattr(Array, _name, _method(f"ndarray.{_name}"))
register(Array, Array.read)


class Flat:
    """What `a.flat` gives."""

    def __init__(self, base: Array) -> None:
        self.base = base

    def copy(self) -> Array:
        return self.base._derived("ndarray.flatten")

    def __getitem__(self, key: object) -> Array:
        return self.copy()[key]

    def __setitem__(self, key: object, values: object) -> None:
        self.base.perform("flatiter.setitem", (self.base, key, values))

    def __len__(self) -> int:
        return len(self.copy())

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))


class Flags:
    """What `a.flags` gives."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @property
    def writeable(self) -> bool:
        return self._array.is_writeable

    @writeable.setter
    def writeable(self, write: bool) -> None:
        self._array.setflags(write)

    @property
    def c_contiguous(self) -> Any:
        return self._is_contiguous("C")

    @property
    def f_contiguous(self) -> Any:
        return self._is_contiguous("F")

    def _is_contiguous(self, order: str) -> int | Number:
        with writing_to(self._array.origin), assumptions_in_force():
            if not is_computable(truth := self._array.place.layout.is_contiguous(order)):
                refuse("whether NumPy would lay this array out contiguously is not known. Make it so with .copy().")
        return number(truth, self._array.origin)

    def __getattr__(self, name: str) -> Any:
        if name not in _FLAGS:
            raise AttributeError(f"an array has no flag {name!r}.")
        return _FLAGS[name](self)

    def __getitem__(self, name: str) -> object:
        return getattr(self, _SHORT_FLAGS.get(name, name.lower()))

    def __setitem__(self, name: str, value: bool) -> None:
        setattr(self, _SHORT_FLAGS.get(name, name.lower()), value)


_FLAGS: dict[str, Callable[[Flags], object]] = {
    "aligned": lambda flags: True,
    "writebackifcopy": lambda flags: False,
    "owndata": lambda flags: flags._array.base is None,
    "contiguous": lambda flags: flags.c_contiguous,
    "fortran": lambda flags: flags.f_contiguous,
    "forc": lambda flags: flags.f_contiguous | flags.c_contiguous,
    "fnc": lambda flags: flags.f_contiguous & (flags.c_contiguous ^ True),
    "behaved": lambda flags: flags.writeable,
    "carray": lambda flags: flags.writeable and flags.c_contiguous,
}
_SHORT_FLAGS = {
    "C": "c_contiguous",
    "F": "f_contiguous",
    "W": "writeable",
    "A": "aligned",
    "O": "owndata",
    "B": "behaved",
    "X": "writebackifcopy",
    "CA": "carray",
}


class _At:
    def __init__(self, array: Array, key: object = ...) -> None:
        self._array, self._key = array, key

    def __getitem__(self, key: object) -> _At:
        return _At(self._array, key)

    def __getattr__(self, method: str) -> Callable[..., object]:
        return lambda *args, **kwargs: self._array.perform("ndarray.at", (self._array, self._key, method, args, kwargs))
