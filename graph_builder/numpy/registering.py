"""Writing one of NumPy's functions without handling the anchor: parameters that are annotated `Var` arrive as Vars."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from graph_builder.dsl.registry import implements, refused_arguments
from graph_builder.dsl.var import Var, dtype_of
from graph_builder.errors import DTypeError, SignatureError
from graph_builder.numpy.promotion import lift
from graph_builder.types import DType

_F = TypeVar("_F", bound=Callable[..., Any])


def on_arrays(*names: str) -> Callable[[_F], _F]:
    """Registers a function with NumPy's own signature. Arrays, lists and numbers become Vars where it asks so."""

    def register(function: _F) -> _F:
        for name in names:
            implements(name)(_with_anchor(name, function))
        return function

    return register


def _with_anchor(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(function)

    @wraps(function)
    def call(anchor: Var, /, *args: Any, **kwargs: Any) -> Any:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError:
            raise refused_arguments(name, function, kwargs) from None
        for key, given in bound.arguments.items():
            parameter = signature.parameters[key]
            kind = parameter.annotation
            if kind == Sequence[Var] or (kind is Var and parameter.kind is parameter.VAR_POSITIONAL):
                bound.arguments[key] = [lift(anchor, item) for item in given]
            elif kind is Var or (kind == Var | None and given is not None):
                bound.arguments[key] = lift(anchor, given)
        return function(*bound.args, **bound.kwargs)

    return call


def dtype_from_numpy(function: Callable[..., Any], *args: Any, **kwargs: Any) -> DType:
    """The dtype that NumPy's function gives when each Var is an array of one 1. It checks the other arguments too."""

    def stand_in(item: Any) -> Any:
        return np.ones((1,) * min(item.ndim or 0, 1), dtype_of(item)) if isinstance(item, Var) else item

    try:
        with np.errstate(all="ignore"):
            result = function(*map(stand_in, args), **{key: stand_in(item) for key, item in kwargs.items()})
    except (ValueError, TypeError) as error:
        kind = DTypeError if isinstance(error, TypeError) else SignatureError
        raise kind(f"numpy.{function.__name__}: {error}") from None
    return np.asarray(result).dtype


def one_of(what: str, given: Any, *choices: Any) -> None:
    if not any(given == choice for choice in choices):
        raise SignatureError(f"{what} is one of {', '.join(map(repr, choices))}, not {given!r:.60}.")
