"""Calls into NumPy from traced code. Without a tracer among the arguments, NumPy itself runs."""

from collections import UserList
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from graph_builder.tracing.array_functions import call
from graph_builder.tracing.handlers import perform
from graph_builder.tracing.proxies import as_array, is_traced, unwrapped, wrapped
from graph_builder.tracing.regions import computed
from graph_builder.tracing.skip_list import HEAP_TYPE, own_method
from graph_builder.tracing.tracers import Traced

# These return uninitialized memory, which a model would store.
_ZERO_FILLED: dict[Any, Any] = {np.empty: np.zeros, np.empty_like: np.zeros_like, np.ndarray: np.zeros}


def call_function(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    if function is np.fromiter and args and isinstance(args[0], Iterator):
        count = kwargs.get("count", args[2] if len(args) > 2 else -1)
        args = (list(islice(args[0], count) if isinstance(count, int) and count >= 0 else args[0]), *args[1:])
    if function in (np.empty, np.empty_like) or (
        function is np.ndarray and len(args) <= 2 and set(kwargs) <= {"shape", "dtype"}
    ):
        args = (kwargs.pop("prototype"), *args) if "prototype" in kwargs else args
        function = _ZERO_FILLED[function]
    args = tuple(map(_through_protocol, args))
    if is_traced(args) or is_traced(list(kwargs.values())):
        if function in _OF_CLASSES:
            return _OF_CLASSES[function](*args, **kwargs)
        if isinstance(function, type) and issubclass(function, np.generic):
            return wrapped(call("asarray", (unwrapped(*args), function)))
        return perform(function, args, kwargs)
    return computed(function(*args, **kwargs))


def _through_protocol(item: Any) -> object:
    """NumPy would ask an object for its array, or go over its items, in code that is not followed."""
    if not type(item).__flags__ & HEAP_TYPE or isinstance(item, (Traced, type)) or hasattr(item, "__array_ufunc__"):
        return item
    if isinstance(item, UserList):
        return item.data
    is_wrapper = (method := own_method(item, "__array__")) and is_traced(list(getattr(item, "__dict__", {}).values()))
    return method() if method and is_wrapper else item


class _Broadcast:
    """What `np.broadcast` gives."""

    def __init__(self, *operands: object) -> None:
        self._arrays = perform(np.broadcast_arrays, operands)
        first, self.numiter = self._arrays[0], len(operands)
        self.shape, self.size, self.ndim, self.nd = first.shape, first.size, first.ndim, first.ndim

    def __iter__(self) -> Iterator[tuple[object, ...]]:
        return zip(*(each.flat for each in self._arrays), strict=True)


_OF_CLASSES: dict[object, Callable[..., object]] = {
    np.broadcast: _Broadcast,
    np.finfo: lambda dtype: np.finfo(as_array(dtype).dtype),
    np.ndenumerate: lambda arr: ((index, as_array(arr)[index]) for index in np.ndindex(*as_array(arr).shape)),
}


def takes_traced(kind: type) -> bool:
    """Whether a call of one of NumPy's classes has to go through `call_function`."""
    return kind is np.ndarray or kind in _OF_CLASSES or issubclass(kind, (np.number, np.bool_))


class _Polynomial:
    """Replaces `np.poly1d`, whose own code branches on which coefficients are 0."""

    def __init__(self, coefficients: object) -> None:
        self.c = self.coef = self.coeffs = self.coefficients = as_array(coefficients)

    def __call__(self, x: object) -> object:
        return perform(np.polyval, (self.c, x))

    def deriv(self, m: int = 1) -> "_Polynomial":
        return _Polynomial(perform(np.polyder, (self.c, m)))


def polynomial(*args: Any, **kwargs: Any) -> _Polynomial | np.poly1d:
    return _Polynomial(*args) if len(args) == 1 and not kwargs and is_traced(args) else np.poly1d(*args, **kwargs)


def call_method(owner: object, name: str, /, *args: object, **kwargs: object) -> object:
    """A method of a plain array or scalar."""
    if not is_traced((owner, args, list(kwargs.values()))):
        return computed(getattr(owner, name)(*args, **kwargs))
    return getattr(as_array(owner), name)(*args, **kwargs)
