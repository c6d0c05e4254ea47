"""The Vars that the namespace returns. The standard lets a library assign into its arrays, and take sizes for numbers.

A user's own Var never changes. Whatever a library makes of it with `xp.asarray` or any other function is a
`StandardArray`: a Var that stands for another value of the graph after each assignment.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary, ref

import numpy as np

from graph_builder.dims import Dim
from graph_builder.dims.askers import is_asked_by
from graph_builder.dims.conditions import Context
from graph_builder.dims.views import DimInContext, in_context
from graph_builder.dsl.var import Var, apply, emitter_of
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import DTypeError, GraphError, ShapeError
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import Value
from graph_builder.numpy.array_api import views
from graph_builder.numpy.array_api.branches import safe_answer
from graph_builder.numpy.promotion import lift
from graph_builder.numpy.spelling import AnyDType, xp
from graph_builder.ops.registry import Trait, has
from graph_builder.run.fetching import compute
from graph_builder.types import Array

_ARITHMETIC = "add sub mul truediv floordiv mod pow".split()
_Item = TypeVar("_Item")


class StandardArray(Var):
    """A Var that can be assigned to. Its views, and the array that it is a view of, see the change."""

    __slots__ = ("__weakref__", "_base", "_of_base", "_views", "is_dense")

    def __init__(self, var: Var) -> None:
        super().__init__(emitter_of(var), var.value)
        self.is_dense = True  # whether NumPy would hold its elements one after the other
        self._base: StandardArray | None = None
        self._of_base: Callable[[Var], Var] = lambda base: base
        self._views: WeakValueDictionary[int, StandardArray] = WeakValueDictionary()

    def make_view_of(self, base: StandardArray, of_base: Callable[[Var], Var]) -> None:
        self._base, self._of_base = base, of_base
        base._views[id(self)] = self

    def _become(self, new: Var, asker: StandardArray | None = None) -> None:
        """Stands for another value from now on, and tells its relatives, except the one that this came from."""
        if (base := self._base) is not None and base is not asker:
            whole = plain(base)
            places = self._of_base(apply(whole, "arange", (whole.size,)).reshape(whole.shape))
            base._become(whole.ravel().at[places].set(new).reshape(whole.shape), self)
        self._value = new.value
        for view in list(self._views.values()):
            if view is not asker:
                view._become(view._of_base(new), self)

    def __setitem__(self, key: object, value: object) -> None:  # type: ignore[override]
        self._become(plain(self).at[plain(key)].set(plain(value)))

    def _update(self, result: Var) -> StandardArray:
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise DTypeError(f"a result of {result.dtype} cannot be stored in an array of {self.dtype}.")
        if result.ndim != self.ndim:
            raise ShapeError(f"a result of shape {list(result.shape)} does not fit into {list(self.shape)}.")
        self._become(xp.broadcast_to(plain(result).astype(self.dtype), plain(self).shape))
        return self

    def __array__(self, dtype: AnyDType = None, copy: bool | None = None) -> Array:
        """The values, if they follow from constants alone. Libraries make arrays of numbers, and then look at them."""
        known = _known_values(self)
        return super().__array__() if known is None else np.asarray(known, dtype)

    def __bool__(self) -> bool:  # type: ignore[override]
        known = _known_values(self)
        answer = safe_answer() if known is None else bool(known)
        return super().__bool__() if answer is None else answer

    def __index__(self) -> int:
        return operator.index(self.__array__())

    def __int__(self) -> int:
        return int(self.__array__())

    def __float__(self) -> float:
        return float(self.__array__())

    def __deepcopy__(self, memo: object) -> Var:
        return StandardArray(self)

    def __copy__(self) -> Var:
        return StandardArray(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: object) -> object:
        return call(self, ufunc.__name__, getattr(ufunc, method), inputs, kwargs)

    def __array_function__(
        self, function: Callable[..., object], types: Iterable[type], args: Sequence[object], kwargs: dict[str, object]
    ) -> object:
        def as_var(*args: object, **kwargs: object) -> object:
            return plain(self).__array_function__(function, [k for k in types if not issubclass(k, Var)], args, kwargs)

        return call(self, function.__name__, as_var, args, kwargs)


class _Number(StandardArray):
    """What a Python float would be if sizes were known, such as `n ** 0.5`. Like one, it adapts to an array's type."""

    __slots__ = ()


class Length(DimInContext):
    """A symbolic size of a `StandardArray`. It knows its builder, and so can do the arithmetic of floats too."""

    __slots__ = ("_emitter",)
    _emitter: ref[Emitter]  # weak, since libraries keep shapes in their caches

    def __new__(cls, size: Dim, emitter: Emitter) -> Length:
        length = object.__new__(cls)
        for slot in Dim.__slots__:
            setattr(length, slot, getattr(size, slot))
        length._emitter, length._plain, length.context = ref(emitter), size.plain, Context(emitter.model.assumptions)
        return length

    def _combined(self, operation: Callable[[Any, Any], Var], a: object, b: object) -> object:
        if not all(isinstance(each, (int, float, Dim)) for each in (a, b)):
            return NotImplemented
        anchor, a, b = anchor_in(self._emitter()), plain(a), plain(b)
        is_whole = operation is not operator.truediv and not isinstance(a, float) and not isinstance(b, float)
        if is_whole and (operation is not operator.pow or (isinstance(b, int) and b >= 0)):
            return wrapped(anchor, operation(a, b))
        return _Number(operation(lift(anchor, a, np.float64), lift(anchor, b, np.float64)))


@Integral.register
class _Count(Length):
    """scikit-learn takes a size only if it is an Integral. Our own code would take that for a known number."""

    __slots__ = ()


def anchor_in(emitter: Emitter | None) -> Var:
    """A Var that only says which builder is meant."""
    if emitter is None:
        raise GraphError("the builder that this namespace or size came from no longer exists.")
    return Var(emitter, Value(""))


def plain(item: _Item) -> _Item:
    """With ordinary Vars and Dims, as the rest of the library takes them."""
    return cast(_Item, _plain(item))


def _plain(item: object) -> object:
    if isinstance(item, StandardArray):
        return Var(emitter_of(item), item.value)
    if isinstance(item, Length):
        return in_context(item.plain, item.context)
    if isinstance(item, slice):
        return slice(*map(_plain, (item.start, item.stop, item.step)))
    return _mapped(_plain, item)


def wrapped(anchor: Var, result: object) -> object:
    if isinstance(result, Var):
        return StandardArray(result)
    if isinstance(result, Dim):
        is_count = is_asked_by("sklearn", "_num_samples")
        is_compared = is_asked_by("sklearn", "_num_samples", "check_consistent_length")  # with those of plain Vars
        return (_Count if is_count and not is_compared else Length)(result, emitter_of(anchor))
    return _mapped(functools.partial(wrapped, anchor), result)


def _mapped(function: Callable[[object], object], item: object) -> object:
    if not isinstance(item, (list, tuple)):
        return item
    items = [function(each) for each in item]
    return item._make(items) if hasattr(item, "_make") else type(item)(items)


def call(
    anchor: Var, name: str, function: Callable[..., Any], args: Sequence[object], kwargs: dict[str, object]
) -> object:
    """Runs a function of ordinary Vars on StandardArrays."""
    given, keywords = plain(list(args)), {key: plain(value) for key, value in kwargs.items()}
    strong = [each.dtype for each in args if hasattr(each, "dtype") and not isinstance(each, _Number)]
    if floats := [dtype for dtype in strong if getattr(dtype, "kind", "") in ("f", "c")]:
        precision = np.finfo(np.result_type(*floats)).dtype
        given = [
            plain(old).astype(precision) if isinstance(old, _Number) else new
            for old, new in zip(args, given, strict=True)
        ]
    result = function(*given, **keywords)
    result = wrapped(anchor, _settled(result) if all(map(_has_fixed_shape, given)) else result)
    if (
        args
        and isinstance(args[0], StandardArray)
        and isinstance(result, StandardArray)
        and views.is_view(name, given, result, args[0].is_dense)
    ):
        result.make_view_of(args[0], lambda base: function(base, *given[1:], **keywords))
        result.is_dense = args[0].is_dense and views.stays_dense(name, given)
    elif name.removeprefix("r") in (*_ARITHMETIC, "neg") and not strong and isinstance(result, Var):
        return _Number(result)
    return result


def _known_values(var: Var) -> Array | None:
    model, value = emitter_of(var).model, var.value
    nodes, sources = ancestry([value])
    if any(has(node, Trait.RANDOM) for node in nodes) or not all(constant_tensor(model, each) for each in sources):
        return None
    known = var.constant
    return compute(model, {}, [value])[0] if known is None and value.graph is model.graph else known


def _has_fixed_shape(item: object) -> bool:
    return not isinstance(item, Var) or all(isinstance(size, int) for size in item.shape or ())


def _settled(result: object) -> object:
    """A size that follows from constants, such as the number of classes among known labels, becomes a number."""
    if not isinstance(result, Var) or _has_fixed_shape(result):
        return _mapped(_settled, result)
    return result if (known := _known_values(result)) is None else lift(result, known)


def _forwarded(name: str, method: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(method)
    def forward(self: StandardArray, *args: object, **kwargs: object) -> object:
        return call(self, name.strip("_"), method, (self, *args), kwargs)

    return forward


def _in_place(name: str) -> Callable[[StandardArray, object], object]:
    def method(self: StandardArray, other: object) -> object:
        result = getattr(operator, f"__{name}__")(self, other)
        # NumPy's reductions give scalars, which are not changed in place, and code counts on that.
        return result if self.ndim == 0 else self._update(result)

    return method


def _of_lengths(name: str, reflected: bool) -> Callable[[Length, object], object]:
    operation = getattr(operator, name)
    return lambda self, other: self._combined(operation, *((other, self) if reflected else (self, other)))


def _inherit() -> None:
    """Whatever a Var or a Dim can do gives a StandardArray or a Length here."""
    binary = (*_ARITHMETIC, "matmul", "and", "or", "xor", "lshift", "rshift")
    operators = [f"__{side}{name}__" for name in (*binary, "divmod") for side in ("", "r")]
    operators += [f"__{name}__" for name in "eq ne lt le gt ge neg pos abs invert round getitem".split()]
    for name, member in (vars(Var.__mro__[1]) | vars(Var)).items():
        if name in operators or (callable(member) and not name.startswith("_")):
            setattr(StandardArray, name, _forwarded(name, member))
        elif name in ("shape", "size", "T", "mT", "real", "imag"):
            setattr(StandardArray, name, property(_forwarded(name, member.fget)))
    for name in binary:
        setattr(StandardArray, f"__i{name}__", _in_place(name))
    for name in _ARITHMETIC:
        setattr(Length, f"__{name}__", _of_lengths(name, reflected=False))
        setattr(Length, f"__r{name}__", _of_lengths(name, reflected=True))


_inherit()
