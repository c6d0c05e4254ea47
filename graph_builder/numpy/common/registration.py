"""Writing one of NumPy's functions without handling the anchor: parameters that are annotated `Var` arrive as Vars."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import chain, repeat
from typing import Any, TypeVar

import numpy as np

from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, dtype_of
from graph_builder.errors import DTypeError, SignatureError
from graph_builder.numpy.common.arguments import flag
from graph_builder.numpy.common.promotion import lift
from graph_builder.types import DType

_F = TypeVar("_F", bound=Callable[..., object])
_LIFTERS: dict[object, Callable[[Var, Any], object]] = {
    Var: lift,
    bool: lambda anchor, item: flag(item),
    Var | None: lambda anchor, item: None if item is None else lift(anchor, item),
    Sequence[Var]: lambda anchor, items: [lift(anchor, item) for item in items],
}


def on_arrays(*names: str) -> Callable[[_F], _F]:
    """Registers a function with NumPy's own signature. Arrays, lists and numbers become Vars where it asks so."""

    def register(function: _F) -> _F:
        implements(*names)(_with_anchor(function))
        return function

    return register


def _with_anchor(function: Callable[..., object]) -> Callable[..., object]:
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    by_name = {each.name: _LIFTERS[each.annotation] for each in parameters if each.annotation in _LIFTERS}
    by_position = [by_name.get(each.name) for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    for_the_rest = next((by_name.get(each.name) for each in parameters if each.kind is each.VAR_POSITIONAL), None)

    @wraps(function)
    def call(anchor: Var, /, *args: object, **kwargs: object) -> object:
        lifters = chain(by_position, repeat(for_the_rest))
        return function(
            *[lifter(anchor, arg) if lifter else arg for lifter, arg in zip(lifters, args, strict=False)],
            **{key: by_name[key](anchor, arg) if key in by_name else arg for key, arg in kwargs.items()},
        )

    anchor = inspect.Parameter("anchor", inspect.Parameter.POSITIONAL_ONLY)
    call.__signature__ = signature.replace(parameters=[anchor, *parameters])  # type: ignore[attr-defined]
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
        raise kind(f"NumPy refuses these arguments: {error}") from None
    return np.asarray(result).dtype
