"""Stand-ins for Python's builtins, which shadow them in a model's globals and take proxies for what they stand for."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from graph_builder.frontends.torch.tracing.proxies import SYMBOLIC, Proxy, has_symbols

Namespace = dict[str, Any]
_PLAIN_TYPES: dict[type, type] = {Proxy: torch.Tensor, torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


class _StandIn(type):
    """A class that passes for its builtin base, but has a call of its own."""

    call: Callable[..., Any]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.call(*args, **kwargs)

    def __instancecheck__(cls, item: object) -> bool:
        return isinstance(item, cls.__mro__[1])

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, cls.__mro__[1])

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__mro__[1]

    def __hash__(cls) -> int:
        return hash(cls.__mro__[1])


def _stand_in(builtin: type, call: Callable[..., Any]) -> type:
    return _StandIn(builtin.__name__, (builtin,), {"call": call, "dtype": np.dtype(builtin)})


def _type(shadowed: dict[type, type]) -> type:
    """`type(n) is int` must hold for whatever the name `int` stands for."""

    def call(*args: Any, **kwargs: Any) -> Any:
        kind = type(*args, **kwargs)
        kind = _PLAIN_TYPES.get(kind, kind)
        return stand_in if kind is type else shadowed.get(kind, kind)

    stand_in = _stand_in(type, call)
    return stand_in


def _isinstance(item: object, kinds: Any, /) -> bool:
    return isinstance(item, kinds) or (isinstance(item, SYMBOLIC) and issubclass(_PLAIN_TYPES[type(item)], kinds))


def _extreme(plain: Callable[..., Any], symbolic: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Python's own would compare the sizes, and so assume the example's order."""

    def extreme(*args: Any, **kwargs: Any) -> Any:
        items = args[0] if len(args) == 1 else args
        are_numbers = isinstance(items, (list, tuple)) and all(
            isinstance(each, (int, float, *SYMBOLIC)) for each in items
        )
        return reduce(symbolic, items) if are_numbers and not kwargs and has_symbols(items) else plain(*args, **kwargs)

    return extreme


def _length(item: Any, /) -> Any:
    return item.shape[0] if type(item) is Proxy and item.ndim else len(item)


def _divmod(a: Any, b: Any, /) -> Any:
    return (a // b, a % b) if has_symbols([a, b]) else divmod(a, b)


def _cast(builtin: type, dtype: Any, of_symbol: Callable[[Any], Any]) -> type:
    def call(*args: Any, **kwargs: Any) -> Any:
        match args:
            case [Proxy() as tensor]:
                return tensor.to(dtype).item()
            case [torch.SymInt() | torch.SymFloat() as number]:
                return of_symbol(number)
        return builtin(*args, **kwargs)

    return _stand_in(builtin, call)


def _math_function(plain: Callable[..., float], of_tensors: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any) -> Any:
        if not any(isinstance(each, (Proxy, *SYMBOLIC)) for each in args):
            return plain(*args)
        result = of_tensors(*(torch.as_tensor(each, dtype=torch.float64) for each in args)).item()
        if isinstance(result, SYMBOLIC) and not any(isinstance(each, Proxy) for each in args):
            result.node.is_of_sizes = all(each.node.is_of_sizes for each in args if isinstance(each, SYMBOLIC))
        return result

    return function


BUILTINS: Namespace = {
    "min": _extreme(min, torch.sym_min),
    "max": _extreme(max, torch.sym_max),
    "len": _length,
    "divmod": _divmod,
    "isinstance": _isinstance,
    "type": _type({}),
}
_CASTS: dict[type, type] = {
    int: _cast(int, torch.int64, torch.sym_int),
    float: _cast(float, torch.float64, torch.sym_float),
}
_WITH_CASTS = BUILTINS | {"int": _CASTS[int], "float": _CASTS[float], "type": _type(_CASTS)}
_MATH = {
    **{name: _math_function(getattr(math, name), getattr(torch, name)) for name in "sqrt exp log2 log10".split()},
    "log": _math_function(math.log, lambda *args: reduce(operator.truediv, map(torch.log, args))),
    "isqrt": _math_function(math.isqrt, lambda x: x.sqrt().long()),
    "pow": _math_function(math.pow, torch.pow),
}
_IMPORTED: dict[int, object] = {id(getattr(math, name)): each for name, each in _MATH.items()}
_IMPORTED[id(math)] = SimpleNamespace(**vars(math) | _MATH)


def stand_ins(names: Namespace, *, casts: bool) -> Namespace:
    """What to put into a file's globals. `casts` adds `int`, `float` and `math`, which not every library takes."""
    builtins = {key: each for key, each in (_WITH_CASTS if casts else BUILTINS).items() if key not in names}
    return builtins | {key: _IMPORTED[id(each)] for key, each in names.items() if casts and id(each) in _IMPORTED}
