"""The table of what each of NumPy's functions does with traced arrays, by the name that `dsl.numpy_dispatch` uses."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np

from graph_builder.dsl.array_operators import ArrayOperators
from graph_builder.dsl.var import emitter_of
from graph_builder.errors import GraphError, LimitError, OpsetError, UnsupportedError
from graph_builder.interop import native
from graph_builder.tracing.state import active
from graph_builder.tracing.unsupported import record

_F = TypeVar("_F", bound=Callable[..., Any])
OTHERS = "*"  # its handler gets the function, its arguments and its keywords

REFUSALS = (UnsupportedError, OpsetError, GraphError, LimitError)  # NumPy would not raise these

HANDLERS: dict[str, Callable[..., Any]] = {}  # each takes the function's own arguments


def handles(*names: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        HANDLERS.update(dict.fromkeys(names, function))
        return function

    return register


def name_of(function: Callable[..., object]) -> str:
    """Such as "sum", "add", "add.reduce" or "linalg.solve"."""
    if isinstance(function, np.ufunc):
        return function.__name__
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return f"{ufunc.__name__}.{function.__name__}"
    module = (getattr(function, "__module__", None) or "").removeprefix("numpy").removeprefix(".")
    return f"{module}.{function.__name__}".removeprefix(".")


def perform(
    function: str | Callable[..., object], args: Sequence[object], kwargs: dict[str, object] | None = None
) -> Any:
    """Calls one of NumPy's functions, or the handler of this name, with something traced among the arguments."""
    own = HANDLERS.get(function if isinstance(function, str) else name_of(function))
    args = native(args, keep=ArrayOperators)
    kwargs = kwargs and {key: native(each, keep=ArrayOperators) for key, each in kwargs.items()}
    try:
        with assumptions_in_force():
            return own(*args, **kwargs or {}) if own else HANDLERS[OTHERS](function, args, kwargs or {})
    except REFUSALS as error:
        record(error)
        raise


def assumptions_in_force() -> AbstractContextManager[None]:
    """Within it, comparisons of sizes use what `g.assume` was told."""
    first = active().first
    return nullcontext() if first is None else emitter_of(first).model.assumptions.in_force()
