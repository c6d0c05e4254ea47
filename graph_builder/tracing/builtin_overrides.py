"""Overrides of the builtins and of `math`, for calls with a tracer among the arguments."""

import cmath
import inspect
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sized
from functools import partial, reduce
from types import UnionType
from typing import Any, TypeGuard, get_args

import numpy as np

from graph_builder.dims import Dim
from graph_builder.dsl.var import Var
from graph_builder.tracing import attributes
from graph_builder.tracing.array_functions import call
from graph_builder.tracing.arrays import Array, Flat
from graph_builder.tracing.containers import is_keyed, make_dict, make_set
from graph_builder.tracing.control_flow.branches import branch
from graph_builder.tracing.control_flow.choices import MaybeSet
from graph_builder.tracing.handlers import perform
from graph_builder.tracing.proxies import is_traced, resolve, unwrapped
from graph_builder.tracing.python_numbers import kind_of, python_number
from graph_builder.tracing.state import active
from graph_builder.tracing.text import Message, interpolated
from graph_builder.tracing.tracers import Number, Proxy, Traced, TracedSequence
from graph_builder.tracing.unsupported import Conflict
from graph_builder.tree import leaves, map_leaves

_OF_CLASSES = frozenset(dir(type)) - frozenset(dir(object)) - {"__or__", "__ror__"}  # which no instance inherits
_MISSING = object()
_numpy: Any = np  # its stubs know nothing of traced arrays


def _items(iterable: Iterable[object]) -> list[Any]:
    return [resolve(item) for item in iterable]


def _is_iterable_array(item: object) -> TypeGuard[Array]:
    """Whether it is a traced array with at least one axis."""
    return isinstance(item, Array) and item.ndim > 0


def _len(item: Sized) -> int | Number:
    if type(item) is Message:
        item.refuse()
    if is_keyed(item):
        return item.length()  # type: ignore[attr-defined, no-any-return]
    if isinstance(item, TracedSequence):
        return item.symbolic_length()
    if isinstance(item, Flat):
        return item.base.size
    return item.shape[0] if _is_iterable_array(item) else len(item)


def _isinstance(item: object, kinds: type | UnionType | tuple[type, ...]) -> bool:
    """A traced value passes for what NumPy code expects, and for what code that is written for Vars does."""
    if isinstance(item, Proxy):
        return issubclass(item.python_type, kinds)
    if not isinstance(item, Traced):
        return isinstance(item, kinds)
    if isinstance(item, Number):
        return issubclass(item.python_type, kinds) or (isinstance(item.content, Dim) and _is_among(Dim, kinds))
    return issubclass(item.python_type, kinds) or (isinstance(item, Array) and _is_among(Var, kinds))


def _is_among(kind: type, kinds: object) -> bool:
    """By name, and not through an abstract class such as `Iterable`."""
    parts = kinds if isinstance(kinds, tuple) else get_args(kinds)
    return kind is kinds or any(_is_among(kind, each) for each in parts)


def _maybe_set(item: object, name: str) -> object:
    """An attribute, if that is one which only some paths have set, and which the class does not have."""
    found = inspect.getattr_static(item, name, None) if active().watched else None
    return found if isinstance(found, MaybeSet) and not hasattr(type(item), name) else None


def _hasattr(item: object, name: str) -> object:
    """Duck typing must not find a tracer's own attributes, such as `name`, `value` and `read`."""
    if isinstance(item, Traced):
        return hasattr(item.python_type, name) and name not in _OF_CLASSES
    if isinstance(found := _maybe_set(item, name), MaybeSet):
        return found.is_set
    return _getattr(item, name, _MISSING) is not _MISSING


def _getattr(item: object, name: str, /, *default: object) -> object:
    if default and isinstance(item, Traced) and not _hasattr(item, name):
        return default[0]
    if default and isinstance(found := _maybe_set(item, name), MaybeSet):
        return branch(found.is_set, found.chosen, lambda: default[0], name=name)
    try:
        return attributes.load(name, item)
    except AttributeError:
        if default:
            return default[0]
        raise


def _shows_traced(*items: object) -> bool:
    return any(isinstance(leaf, (Message, Conflict)) or is_traced(leaf) for leaf in leaves(items))


def call_formatter(function: Callable[..., str], /, *args: object, **kwargs: object) -> str:
    """A function that makes text, which is marked if it shows a traced value."""
    args = tuple(
        list(item) if isinstance(item, Iterator) and function.__name__ == "join" else resolve(item) for item in args
    )
    text = function(*args, **kwargs)
    return Message(text) if _shows_traced(args, kwargs) else text


def percent_format(template: str, values: object) -> str:
    """`template % values`"""
    values = map_leaves(resolve, values)
    return interpolated(template, values, Traced) if _shows_traced(values) else template % values


def call_logger(function: Callable[..., None], /, *args: object, **kwargs: object) -> None:
    """`logging` formats the message itself, with the arguments that follow it."""
    at = next((index for index, item in enumerate(args) if isinstance(item, str)), len(args))
    if is_traced(args[at + 1 :]):
        args = (*args[:at], str.__str__(percent_format(str(args[at]), args[at + 1 :])))
    function(*args, **kwargs)


def _type(*args: Any, **kwargs: Any) -> type:
    return (str if type(args[0]) is Message else kind_of(args[0])) if len(args) == 1 else type(*args, **kwargs)


def _converter(kind: type) -> Callable[..., object]:
    def convert(*args: object, **kwargs: object) -> object:
        is_ours = len(args) == 1 and isinstance(args[0], Traced)
        return perform("python.number", (args[0], kind)) if is_ours else kind(*args, **kwargs)

    return convert


def _complex(*args: Any, **kwargs: Any) -> object:
    if not is_traced(args):
        return complex(*args, **kwargs)
    real, *imag = (python_number(part, complex) for part in args)
    return real + imag[0] * 1j if imag else real


def _extreme(
    builtin: Callable[..., Any],
    relation: str,
    *args: Any,
    key: Callable[[object], object] | None = None,
    **default: object,
) -> object:
    if len(args) == 1 and key is None and isinstance(x := args[0], Array) and x.ndim == 1:
        if x.dtype.kind != "f":
            return x.min() if relation == "lt" else x.max()
        # No comparison with a NaN holds, so Python keeps one that comes first and skips any other.
        best = _numpy.nanmin(x) if relation == "lt" else _numpy.nanmax(x)
        return _numpy.where(_numpy.isnan(x[0]), x[0], best)[()]
    items = _items(args[0] if len(args) == 1 else args)
    keys = None if key is None else _items(map(key, items))
    if is_traced(items if keys is None else keys):
        return perform("python.extreme", (relation, items, keys))
    if keys is None or not items:
        return builtin(items, **default)
    return items[builtin(range(len(items)), key=keys.__getitem__)]


def _sum(iterable: Iterable[Any], /, start: Any = 0) -> object:
    if _is_iterable_array(iterable):
        return start + iterable.sum(0, np.result_type(iterable.dtype, 0))
    return sum(_items(iterable), start)


def _quantifier(deciding: bool, iterable: Iterable[object]) -> object:
    """`any` stops at the first that is true, and `all` at the first that is false."""
    if isinstance(iterable, Array) and iterable.ndim == 1:
        return perform("python.number", (iterable.any() if deciding else iterable.all(), bool))
    unknown = []
    for item in map(resolve, iterable):
        truth = perform("python.number", (item, bool)) if isinstance(item, Traced) else bool(item)
        if truth is deciding:
            return deciding
        if isinstance(truth, Number):
            unknown.append(truth)
    return reduce(operator.or_ if deciding else operator.and_, unknown) if unknown else not deciding


def _sorted(iterable: Iterable[Any], /, *, key: Any = None, reverse: bool = False) -> object:
    if key is None and isinstance(iterable, Array) and iterable.ndim == 1 and not isinstance(iterable.shape[0], int):
        return _numpy.sort(iterable)[:: -1 if reverse else 1]  # a list cannot have its length
    items = _items(iterable)
    if key is None and is_traced(items) and all(issubclass(kind_of(x), (int, float, np.number)) for x in items):
        ordered = perform(np.sort, (items,))[:: -1 if reverse else 1]
        return list(ordered) if any(isinstance(x, (Array, np.number)) for x in items) else ordered.tolist()
    return sorted(items, key=key, reverse=reverse)


def _of_floats(function: Callable[..., object], kind: type = float) -> Callable[..., object]:
    return lambda *args: python_number(function(*(python_number(each, float) for each in args)), kind)


def _float_test(ufunc: np.ufunc, x: object) -> object:
    return python_number(ufunc(x if kind_of(x) in (bool, int) else python_number(x, float)), bool)


def _special(name: str) -> Callable[[object], object]:
    return lambda x: Number(call(name, (unwrapped(x),)))


def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> object:
    a, b = python_number(a, float), python_number(b, float)
    allowed = _numpy.maximum(rel_tol * _numpy.maximum(abs(a), abs(b)), abs_tol)
    return python_number((a == b) | ((abs(a - b) <= allowed) & _numpy.isfinite(a - b)), bool)


def _prod(iterable: Iterable[Any], /, *, start: Any = 1) -> object:
    if _is_iterable_array(iterable):
        return start * iterable.prod(0, np.result_type(iterable.dtype, 1))
    return math.prod(_items(iterable), start=start)


def _fsum(iterable: Iterable[Any]) -> object:
    items = iterable if _is_iterable_array(iterable) else _items(iterable)
    return python_number(perform("array", (items, float)).sum(), float) if is_traced(items) else math.fsum(items)


_UFUNCS = "sqrt exp expm1 log2 log10 log1p sin cos tan sinh cosh tanh fabs copysign fmod degrees radians cbrt exp2"
_MATH: dict[str, Callable[..., Any]] = {
    **{name: _of_floats(getattr(np, name)) for name in _UFUNCS.split()},
    **{f"a{name}": _of_floats(getattr(np, f"arc{name}")) for name in "sin cos tan sinh cosh tanh tan2".split()},
    **{name: partial(_float_test, getattr(np, name)) for name in ("isnan", "isinf", "isfinite")},
    **{name: _of_floats(_special(name)) for name in ("erf", "erfc")},
    "gamma": _of_floats(_special("gamma")),
    "lgamma": _of_floats(_special("gammaln")),
    "frexp": lambda x: tuple(map(python_number, _numpy.frexp(python_number(x, float)), (float, int))),
    "pow": _of_floats(np.power),
    "log": _of_floats(lambda x, *base: _numpy.log(x) / _numpy.log(*base) if base else _numpy.log(x)),
    "hypot": _of_floats(lambda *sides: reduce(np.hypot, sides, 0.0)),
    "isqrt": _of_floats(np.sqrt, int),
    "isclose": _isclose,
    "gcd": lambda *args: python_number(reduce(np.gcd, args, 0), int),
    "lcm": lambda *args: python_number(reduce(np.lcm, args, 1), int),
    "dist": lambda p, q: python_number(
        _numpy.linalg.norm(perform("array", (p, float)) - perform("array", (q, float))), float
    ),
    "modf": lambda x: tuple(python_number(part, float) for part in _numpy.modf(python_number(x, float))),
    "ldexp": lambda x, i: python_number(_numpy.ldexp(python_number(x, float), i), float),
}


def _of_complex(function: Callable[..., object], kind: type = complex) -> Callable[..., object]:
    return lambda z: python_number(function(python_number(z, complex)), kind)


_CMATH = {
    **{name: _of_complex(getattr(np, name)) for name in "sqrt exp log10 sin cos tan sinh cosh tanh".split()},
    "phase": _of_complex(np.angle, float),
}


def _if_traced(original: Callable[..., object], override: Callable[..., object]) -> Callable[..., object]:
    return lambda *args, **kwargs: (override if is_traced(args) else original)(*args, **kwargs)


OVERRIDES: dict[Any, Callable[..., Any]] = {
    **{
        getattr(module, name): _if_traced(getattr(module, name), each)
        for module, overrides in ((math, _MATH), (cmath, _CMATH))
        for name, each in overrides.items()
        if hasattr(module, name)
    },
    **{kind: _converter(kind) for kind in (bool, int, float)},
    math.prod: _prod,
    math.fsum: _fsum,
    operator.index: lambda x: (
        python_number(x, int)
        if isinstance(x, Traced) and issubclass(kind_of(x), (int, np.integer))
        else operator.index(x)
    ),
    complex: _complex,
    len: _len,
    range: _if_traced(range, lambda *bounds: perform("python.range", bounds)),
    isinstance: _isinstance,
    dict: make_dict,
    hasattr: _hasattr,
    getattr: _getattr,
    setattr: lambda item, name, value: attributes.store(name, value, item),
    delattr: lambda item, name: attributes.delete(name, item),
    **{kind: partial(make_set, kind) for kind in (set, frozenset)},
    **{function: partial(call_formatter, function) for function in (str, repr, format)},
    type: _type,
    min: partial(_extreme, min, "lt"),
    max: partial(_extreme, max, "gt"),
    sum: _sum,
    any: partial(_quantifier, True),
    all: partial(_quantifier, False),
    sorted: _sorted,
}
