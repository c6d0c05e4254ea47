"""`Var`: a value of the graph that behaves like a NumPy array. The `numpy` layer registers what it can do."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from traceback import walk_tb
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from graph_builder.dims import Assumptions, Condition, Dim, Size
from graph_builder.dims.conditions import Context
from graph_builder.dims.dim_in_context import SymbolicShape, in_context
from graph_builder.dsl.array_operators import ArrayOperators, PythonOperator
from graph_builder.dsl.fast_path import OPERATORS, is_plain_matmul, need_no_promotion
from graph_builder.dsl.numpy_dispatch import (
    FUNCTIONS,
    accepts,
    find,
    keywords_from_out,
    missing_function,
    refused_arguments,
)
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.error_context import is_located, located
from graph_builder.emit.interface import state_shape
from graph_builder.emit.ir_builder import removed_error
from graph_builder.errors import (
    DTypeError,
    GraphError,
    ShapeError,
    UndecidedError,
    UnsupportedError,
    is_ours,
    methods_at_users_line,
)
from graph_builder.interop import any_imported, is_convertible, native
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.graph import Function
from graph_builder.ir.value import GENERATED, Value
from graph_builder.ops.call import MAX_CONTENT
from graph_builder.types import DTYPES, Array, DType, TensorType, Type, elem_type_of

_OPERANDS = (int, float, complex, str, list, tuple, range, Dim, Condition, np.ndarray, np.generic)
_COMPLEX = (elem_type_of(np.complex64), elem_type_of(np.complex128))


class ComplexOperandError(DTypeError):
    """A function got a complex operand. `apply` then dispatches the whole call to the function named "complex"."""

    def __init__(self, message: str = "ONNX has no operator that computes with complex numbers.") -> None:
        super().__init__(message)


@lru_cache(maxsize=256)
def _shape_under(assumptions: Assumptions, type_: TensorType) -> SymbolicShape:
    return SymbolicShape(in_context(size, Context(assumptions)) for size in type_.sizes())


def _label(name: str) -> str:
    return "indexing" if name == "getitem" else f"numpy.{name}"


def apply(like: Var, name: str, args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> Any:
    """Runs one of NumPy's functions in the builder of `anchor`, atomically."""
    function, emitter = FUNCTIONS.get(name) or find(name), like._emitter
    if function is None:
        raise missing_function(name)
    if any_imported():
        args, kwargs = native(args), kwargs and {key: native(each) for key, each in kwargs.items()}
    mark = emitter.mark()
    try:
        if not kwargs:
            return function(like, *args)
        if kwargs.get("out") is None:
            kwargs.pop("out", None)
        return function(like, *args, **kwargs)
    except BaseException as error:
        emitter.rollback(mark)
        if type(error) is TypeError and not accepts(function, args, kwargs or {}):
            if moved := keywords_from_out(name, args):
                return apply(like, name, args[: -len(moved)], moved | (kwargs or {}))
            raise refused_arguments(name, function, kwargs or ()) from None
        if isinstance(error, UndecidedError) and all(is_ours(frame) for frame, _ in walk_tb(error.__traceback__)):
            error.args = (  # the `if` is ours, so the advice on how to write it is of no use
                f"{_label(args[0] if name == 'complex' else name)} needs a plain integer where it got a "
                f"symbolic size: whether {error.condition} is known only when the model runs. "
                "Pass a Python int, or give the input a fixed size.",
            )
            raise
        if isinstance(error, (ShapeError, DTypeError)) and not is_located(error):
            if not isinstance(error, ComplexOperandError) or name == "complex":
                operands = [(str(i), arg._value) for i, arg in enumerate(args) if isinstance(arg, Var)]
                raise located(error, _label(name), emitter.scope, operands) from None
        else:
            raise
    return apply(like, "complex", (name, args, kwargs or {}))


def apply_directly(like: Var, name: str, args: Sequence[object]) -> Var | None:
    """The result of a ufunc, if the fast path can give it."""
    emitter = like._emitter
    if name not in OPERATORS or emitter.is_stale:
        return None
    operands = []
    for arg in args:  # before Python 3.12, a comprehension costs a call
        operands.append(readable(emitter, arg) if type(arg) is Var else arg)
    if not need_no_promotion(operands, like._value) or (name == "matmul" and not is_plain_matmul(*operands)):
        return None
    return Var(emitter, emitter.call("", OPERATORS[name], operands, {})[0])


def _named(emitter: Emitter, name: str) -> Var:
    emitter.ensure_types()
    return Var(emitter, emitter.root.value(name))


def _is_foreign(kind: type) -> bool:
    """Whether this is another array type, such as a complex or a mutable array, which gets to handle the call."""
    return kind is not Var and not issubclass(kind, _OPERANDS) and hasattr(kind, "__array_function__")


def _method(name: str) -> Callable[..., Var]:
    def method(self: Var, *args: object, **kwargs: object) -> Var:
        return apply(self, name, (self, *args), kwargs)  # type: ignore[no-any-return]

    method.__name__, method.__doc__ = name, f"Like `numpy.{name}`."
    return method


def _refused(name: str, why: str) -> Callable[..., NoReturn]:
    def method(self: Var, *args: object, **kwargs: object) -> NoReturn:
        raise UnsupportedError(f"a Var cannot do .{name}(), which {why}.")

    method.__name__, method.__doc__ = name, f"Raises, since it {why}."
    return method


@methods_at_users_line("__init__")
class Var(ArrayOperators["Var"]):
    """A value in a model. It has NumPy's operators, indexing and methods, and NumPy's functions accept it.

    >>> import graph_builder as gb
    >>> x = gb.GraphBuilder().input("x", np.float32, ("batch", 6))
    >>> np.tanh(x[:, ::2] * 0.5).shape
    (batch, 3)
    """

    __slots__ = ("_emitter", "_value")

    def __init__(self, emitter: Emitter, value: Value) -> None:
        self._emitter, self._value = emitter, value

    @property
    def value(self) -> Value:
        """The value in the IR."""
        emitter, value = self._emitter, self._value
        if value in emitter.namer.successors and not value.is_defined():
            self._value = value = emitter.root.names.get(emitter.namer.successors[value], value)
        if emitter.is_stale:
            emitter.refresh()
        return value

    @property
    def name(self) -> str:
        return self.value.name

    @property
    def type(self) -> Type | None:
        return self.value.type

    @property
    def elem_type(self) -> int:
        """ONNX's code for the element type, or 0 if it is not known."""
        return self.value.elem_type

    @property
    def dtype(self) -> Any:
        """NumPy's dtype, or None if this is not known to be a tensor."""
        return DTYPES.get(self.value.elem_type)

    @property
    def shape(self) -> Any:
        """A tuple of ints and `Dim`s, or None while the rank is unknown."""
        type_ = self.value.type
        if not isinstance(type_, TensorType):
            return None
        if type_.symbolic_shape is None or not (assumptions := self._emitter.model.assumptions).promises:
            return type_.symbolic_shape or type_.shape
        return _shape_under(assumptions, type_)

    @property
    def ndim(self) -> Any:
        """The number of axes, or None if it is not known."""
        return None if (shape := self.value.shape) is None else len(shape)

    @property
    def size(self) -> Size:
        return math.prod(sizes(self))

    @property
    def example(self) -> Array:
        """The array that this Var has when the inputs are their examples. It is computed on demand, and cached."""
        from graph_builder.run.examples import example_of

        return example_of(self._emitter, readable(self._emitter, self))  # type: ignore[no-any-return]

    @property
    def constant(self) -> Array | None:
        """The values, if this is a constant that no feed can override."""
        tensor = constant_tensor(self._emitter.model, self.value)
        return tensor.numpy() if tensor else None

    @property
    def T(self) -> Var:  # noqa: N802
        return self.transpose()

    @property
    def mT(self) -> Var:  # noqa: N802
        return self.swapaxes(-1, -2)

    @property
    def real(self) -> Var:
        return self._call("real")

    @property
    def imag(self) -> Var:
        return self._call("imag")

    @property
    def flat(self) -> Var:
        """The elements along one axis."""
        return self.ravel()

    @property
    def itemsize(self) -> int:
        return dtype_of(self).itemsize

    @property
    def nbytes(self) -> Size:
        return self.size * self.itemsize

    @property
    def at(self) -> Any:
        """`x.at[index].set(v)`, `.add`, `.multiply`, `.min` and `.max` give a changed copy, as in JAX.

        >>> import graph_builder as gb
        >>> gb.GraphBuilder().input("x", np.float32, ("n", 3)).at[:, 0].set(1).shape
        (n, 3)
        """
        return apply(self, "at", (self,))

    @property
    def device(self) -> str:
        """Always "cpu", as for NumPy's arrays. The Array API standard asks for it."""
        return "cpu"

    def to_device(self, device: str, /, *, stream: None = None) -> Var:
        """Itself: a model has no devices."""
        if device != self.device or stream is not None:
            raise UnsupportedError(f"the only device of a Var is 'cpu', not {device!r}.")
        return self

    def with_shape(self, shape: Sequence[Size | str | None]) -> Var:
        """States a shape that inference cannot know. Raises if inference knows that it is another.

        >>> import graph_builder as gb
        >>> x = gb.GraphBuilder().input("x", np.float32, ("n",))
        >>> x[x > 0].with_shape(("positives",)).shape
        (positives,)
        """
        with self._emitter.atomic():
            return Var(self._emitter, state_shape(self._emitter, readable(self._emitter, self), shape))

    def astype(self, dtype: Any, copy: bool = True, *, order: str = "K", casting: Any = "unsafe") -> Var:
        """Like `numpy.ndarray.astype`."""
        elem_type = elem_type_of(dtype)
        if casting != "unsafe" and not np.can_cast(dtype_of(self), DTYPES[elem_type], casting):
            raise DTypeError(f"{self._label()} cannot become {DTYPES[elem_type]} with casting={casting!r}.")
        if elem_type in _COMPLEX:
            return self._call("astype", dtype)
        return Var(self._emitter, self._emitter.cast(readable(self._emitter, self), elem_type))

    def reshape(self, *shape: object, order: str = "C", copy: bool | None = None) -> Var:
        """Like `numpy.reshape`. The sizes may be ints, `Dim`s or scalar Vars."""
        result: Var = apply(self, "reshape", (self, shape[0] if len(shape) == 1 else shape, order))
        return result

    def transpose(self, *axes: object) -> Var:
        """Like `numpy.transpose`."""
        result: Var = apply(self, "transpose", (self, axes[0] if len(axes) == 1 else axes or None))
        return result

    def compress(self, condition: object, axis: int | None = None) -> Var:
        """Like `numpy.compress`."""
        result: Var = apply(self, "compress", (condition, self, axis))
        return result

    def item(self, *index: object) -> Var:
        """One element, as a Var without axes: its number is known only when the model runs."""
        place = index[0] if len(index) == 1 else index
        return self.reshape(()) if not index else self[place] if isinstance(place, tuple) else self.ravel()[place]

    def _operate(self, op: PythonOperator, operands: tuple[Any, ...]) -> Any:
        name = op.ufunc
        if (result := apply_directly(self, name, operands)) is not None:
            return result
        other = operands[-1] if operands[0] is self else operands[0]
        if not isinstance(other, (Var, *_OPERANDS)) and (_is_foreign(type(other)) or not is_convertible(type(other))):
            return NotImplemented
        if name == "power" and type(operands[1]) is int and operands[1] == 2 and self.dtype == bool and self.ndim != 0:
            return self._call("square")  # NumPy's shortcut, whose dtype for booleans is not that of a power
        return apply(self, name, operands)

    def _operate_in_place(self, op: PythonOperator, other: object) -> Any:
        """`x += y` makes a new Var. As in NumPy, an array keeps its dtype, and a scalar does not."""
        result = self._operate(op, (self, other))
        if result is NotImplemented or self.ndim == 0 or self.dtype is None or result.dtype is None:
            return result
        return result.astype(self.dtype) if np.can_cast(result.dtype, self.dtype, "same_kind") else result

    def _call(self, name: str, *args: object) -> Var:
        result: Var = apply(self, name, (self, *args))
        return result

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        """The functions of the Array API standard, with `linalg` and `fft`.

        >>> import graph_builder as gb
        >>> x = gb.GraphBuilder().input("x", np.float32, ("n", 3))
        >>> x.__array_namespace__().linalg.vector_norm(x, axis=1).shape
        (n,)
        """
        return apply(self, "__array_namespace__", (api_version,))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and (result := apply_directly(self, ufunc.__name__, inputs)) is not None:
            return result
        for item in (*inputs, *kwargs.get("out", ()), kwargs.get("where")) if kwargs else inputs:
            if type(item) is not Var and _is_foreign(type(item)):
                return NotImplemented
        return apply(self, ufunc.__name__ + ("" if method == "__call__" else f".{method}"), inputs, kwargs)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        if any(map(_is_foreign, types)):
            return NotImplemented
        module = (function.__module__ or "").removeprefix("numpy").removeprefix(".")
        return apply(self, f"{module}.{function.__name__}".removeprefix("."), args, kwargs)

    def __getitem__(self, key: object) -> Var:
        return self._call("getitem", key)

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise UnsupportedError(
            "a Var cannot be changed in place. Write x = x.at[index].set(y) or x = np.where(mask, y, x), "
            "or run the code under gb.trace."
        )

    def __len__(self) -> int:
        shape = sizes(self)
        if not shape or not isinstance(shape[0], int):
            raise UnsupportedError(f"{self._label()} has no fixed length. Use .shape[0], or gb.scan to go over it.")
        return shape[0]

    def __contains__(self, item: object) -> NoReturn:
        raise UnsupportedError(f"what {self.name!r} holds is known only when the model runs. Use (x == item).any().")

    def __iter__(self) -> Iterator[Var]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise UnsupportedError(
            f"whether {self.name!r} is true is known only when the model runs. Use gb.cond, or np.where."
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        raise UnsupportedError(
            f"{self.name!r} has no values until the model runs: see var.example and g.run. "
            "Call code that converts its arguments to arrays, as SciPy's does, through gb.trace(fn)(x). "
            "To index an array with it, or np.take from one, make the array a Var with g.constant."
        )

    def __copy__(self) -> Var:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Var:
        """The same Var, or its counterpart if its builder has just been copied."""
        return _named(memo[id(self._emitter)], self.name) if id(self._emitter) in memo else self

    def __reduce__(self) -> tuple[Any, ...]:
        value = self.value
        if value.graph is not self._emitter.model.graph or not value.is_defined():
            raise UnsupportedError(f"{value.name!r} cannot be pickled, since it is not a value of the main graph.")
        return _named, (self._emitter, value.name)

    def __index__(self) -> int:
        return int(self.__array__())

    def _label(self) -> str:
        return f"{self.name}: {self.type or '?'}"

    def __repr__(self) -> str:
        if not self._emitter.examples:
            return self._label()
        from graph_builder.run.examples import example_preview

        return self._label() + example_preview(self._emitter, self.value)

    __round__ = round = _method("round")
    sum, prod, mean, var, std = _method("sum"), _method("prod"), _method("mean"), _method("var"), _method("std")
    max, min, argmax, argmin = _method("max"), _method("min"), _method("argmax"), _method("argmin")
    any, all, cumsum, argsort = _method("any"), _method("all"), _method("cumsum"), _method("argsort")
    squeeze, swapaxes, ravel, flatten = _method("squeeze"), _method("swapaxes"), _method("ravel"), _method("ravel")
    clip, repeat, take, dot, copy = _method("clip"), _method("repeat"), _method("take"), _method("dot"), _method("copy")
    nonzero, diagonal, trace = _method("nonzero"), _method("diagonal"), _method("trace")
    cumprod, choose, argpartition = _method("cumprod"), _method("choose"), _method("argpartition")
    conj, conjugate, searchsorted = _method("conjugate"), _method("conjugate"), _method("searchsorted")
    sort = _refused("sort", "changes an array in place. Use np.sort, or run the code under gb.trace")
    partition = _refused("partition", "changes an array in place. Use np.partition, or run the code under gb.trace")
    fill = _refused("fill", "changes an array in place. Use np.full_like, or run the code under gb.trace")
    put = _refused("put", "changes an array in place. Use x.at[index].set, or run the code under gb.trace")
    tolist = _refused("tolist", "needs values, which are known only when the model runs. Use list(x), or x.example")


def readable(emitter: Emitter, var: Var) -> Value:
    """A Var's value, if the graph that is being written may read it."""
    if var._emitter is not emitter:
        raise GraphError(f"{var._value.name!r} is a Var from another builder. g.embed copies one model into another.")
    value = var._value
    if (value.producer or value).graph is emitter.cursor.graph:
        return value
    value = var.value
    if emitter.can_read(value):
        return value
    graph = value.graph
    if graph is None or not value.is_defined():
        if value in emitter.namer.successors:
            raise removed_error(emitter.namer.successors[value])
        raise GraphError(
            f"{value.name!r} is in no graph: it was removed, or was made in a branch or loop body that failed."
        )
    if isinstance(emitter.root, Function) and not graph.is_within(emitter.root):
        if tensor := emitter.model.constant(value):
            is_weight = value.content is None if tensor.file else tensor.size > MAX_CONTENT
            is_weight &= not value.flags & GENERATED
            return emitter.captured(value) if is_weight else emitter.literal(tensor)
        raise GraphError(
            f"the function {emitter.root.name!r} uses {value.name!r} from outside. Pass it as an argument."
        )
    raise GraphError(
        f"{value.name!r} was made inside a branch, loop body or function that is finished. Return it from there."
    )


def emitter_of(var: Var) -> Emitter:
    """The emitter of a Var's builder."""
    return var._emitter


def sizes(var: Var) -> tuple[Size, ...]:
    """The shape of a Var, for work that needs to know its rank."""
    shape = var.value.shape if isinstance(var, Var) else var.shape  # index arrays are NumPy's
    if shape is None:
        raise ShapeError(f"the rank of {var.name!r} is not known. State it with .with_shape(...).")
    return shape  # type: ignore[return-value]


def dtype_of(var: Var) -> DType:
    dtype = var.dtype
    if dtype is None:
        raise UnsupportedError(f"{var._label()} is not known to be a tensor of some type. Use gb.op, or .astype(...).")
    return dtype  # type: ignore[no-any-return]
