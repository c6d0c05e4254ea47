"""`on_arrays` registers a function that has no `like` parameter: arguments that are annotated `Var` arrive as Vars."""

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
from graph_builder.numpy.common.promotion import as_var
from graph_builder.types import DType

_F = TypeVar("_F", bound=Callable[..., object])
_CONVERTERS: dict[object, Callable[[Var, Any], object]] = {
    Var: as_var,
    bool: lambda like, item: flag(item),
    Var | None: lambda like, item: None if item is None else as_var(like, item),
    Sequence[Var]: lambda like, items: [as_var(like, item) for item in items],
}


def on_arrays(*names: str) -> Callable[[_F], _F]:
    """Registers a function with NumPy's own signature. Arguments are converted as its annotations say."""

    def register(function: _F) -> _F:
        implements(*names)(_with_like(function))
        return function

    return register


def _with_like(function: Callable[..., object]) -> Callable[..., object]:
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    by_name = {each.name: _CONVERTERS[each.annotation] for each in parameters if each.annotation in _CONVERTERS}
    by_position = [by_name.get(each.name) for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    for_the_rest = next((by_name.get(each.name) for each in parameters if each.kind is each.VAR_POSITIONAL), None)

    @wraps(function)
    def call(like: Var, /, *args: object, **kwargs: object) -> object:
        converters = chain(by_position, repeat(for_the_rest))
        return function(
            *[convert(like, arg) if convert else arg for convert, arg in zip(converters, args, strict=False)],
            **{key: by_name[key](like, arg) if key in by_name else arg for key, arg in kwargs.items()},
        )

    like = inspect.Parameter("like", inspect.Parameter.POSITIONAL_ONLY)
    call.__signature__ = signature.replace(parameters=[like, *parameters])  # type: ignore[attr-defined]
    return call


def dtype_from_numpy(function: Callable[..., Any], *args: Any, **kwargs: Any) -> DType:
    """The result dtype, found by calling NumPy with one-element arrays for Vars. That checks the other arguments."""

    def placeholder(item: Any) -> Any:
        return np.ones((1,) * min(item.ndim or 0, 1), dtype_of(item)) if isinstance(item, Var) else item

    try:
        with np.errstate(all="ignore"):
            result = function(*map(placeholder, args), **{key: placeholder(item) for key, item in kwargs.items()})
    except (ValueError, TypeError) as error:
        kind = DTypeError if isinstance(error, TypeError) else SignatureError
        raise kind(f"NumPy refuses these arguments: {error}") from None
    return np.asarray(result).dtype
