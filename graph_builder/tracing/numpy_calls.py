"""Calls into NumPy from traced code. Without a tracer among the arguments, NumPy itself runs."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from graph_builder.dsl.control import scan
from graph_builder.tracing.array_functions import call
from graph_builder.tracing.arrays import Array
from graph_builder.tracing.handlers import perform
from graph_builder.tracing.proxies import as_array, is_traced, on_vars, resolve, unwrapped, wrapped
from graph_builder.tracing.regions import computed
from graph_builder.tracing.unsupported import refuse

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
    if is_traced(args) or is_traced(list(kwargs.values())):
        if isinstance(function, type) and issubclass(function, np.generic):
            return wrapped(call("asarray", (unwrapped(*args), function)))
        return perform(function, args, kwargs)
    return computed(function(*args, **kwargs))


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


def call_vectorized(
    vectorized: np.vectorize, function: Callable[..., object], /, *args: object, **kwargs: object
) -> object:
    """`np.vectorize(function)`, as a loop over the elements."""
    if not is_traced((args, list(kwargs.values()))):
        return vectorized(*args, **kwargs)
    if vectorized.signature or vectorized.excluded or kwargs:
        refuse("np.vectorize is not supported on traced arrays with a signature, exclusions or keywords. Use gb.vmap.")
    arrays = unwrapped(perform("broadcast_arrays", [resolve(each) for each in args]))
    step = on_vars(lambda carry, elements: (None, function(*elements)))
    results = scan(step, None, [x.reshape(-1) for x in arrays])[1]
    listed = results if isinstance(results, tuple) else (results,)
    dtypes = vectorized.otypes or [x.dtype for x in listed]
    shaped = [wrapped(x.astype(dtype).reshape(arrays[0].shape), Array) for x, dtype in zip(listed, dtypes, strict=True)]
    return tuple(shaped) if isinstance(results, tuple) else shaped[0]
