"""Calls from a traced frame. What reads its caller's frame, or the exception being handled, sees the traced one's."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from types import CellType
from typing import Any, NoReturn

from graph_builder.tracing.call_hooks import callee
from graph_builder.tracing.interpreter.frames import Frame, call_in_scope, call_site
from graph_builder.tracing.interpreter.ir import FIRST_VARIABLE


def target_of(frame: Frame, function: Any) -> Any:
    """What to call in place of a function."""
    reader = _READS_FRAME.get(id(function))
    return partial(reader, frame, function) if reader else callee(function)


def call(frame: Frame, target: Callable[..., object], args: list[Any], kwargs: dict[str, object]) -> object:
    return call_site(frame)(target, args, kwargs)


def while_handling(error: BaseException, function: Callable[..., Any], *args: object) -> Any:
    """Calls a function as from within `except`."""
    traceback = error.__traceback__
    try:
        reraise(error)
    except BaseException:
        error.__traceback__ = traceback
        return function(*args)


def throw(error: BaseException) -> NoReturn:
    raise error


def reraise(error: BaseException) -> NoReturn:
    """Raises an exception that is already under way, which keeps its context."""
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context
        del error, context  # its traceback holds this frame


def _super(frame: Frame, _: object, *args: Any) -> object:
    if args:
        return super(*args)
    if not frame.program.code.co_argcount or not isinstance(kind := frame.variables().get("__class__"), type):
        raise RuntimeError("super(): no arguments")
    first = frame.registers[FIRST_VARIABLE]
    return super(kind, first.cell_contents if type(first) is CellType else first)


def _warn(
    frame: Frame, _: object, message: Any, category: Any = None, stacklevel: int = 1, source: Any = None, **more: Any
) -> None:
    """`stacklevel` counts the traced frames."""
    while stacklevel > 1 and frame.caller is not None:
        frame, stacklevel = frame.caller, stacklevel - 1
    call_in_scope(frame, warnings.warn, message, category, 1, source)


_READS_FRAME: dict[int, Callable[..., object]] = {
    **{id(each): call_in_scope for each in (locals, vars, dir, eval, exec, breakpoint, sys._getframe)},
    id(super): _super,
    id(warnings.warn): _warn,
}
