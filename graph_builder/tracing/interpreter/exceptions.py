"""What the instructions of `raise`, `try` and `with` do."""

import builtins
import sys
from typing import Any

from graph_builder.errors import OutOfRangeError
from graph_builder.tracing.attributes import special_method
from graph_builder.tracing.call_hooks import callee
from graph_builder.tracing.control_flow import depth
from graph_builder.tracing.interpreter.ir import UNBOUND

DELIBERATE = "_raised_under_a_condition"


def instance(raised: object, cause: object = UNBOUND) -> BaseException:
    """The exception of a `raise` statement."""
    error = _instantiated(raised, "exceptions")
    if cause is not UNBOUND:
        error.__cause__ = None if cause is None else _instantiated(cause, "exception causes")
    if depth():
        vars(error)[DELIBERATE] = True
    return error


def is_deliberate(error: BaseException) -> bool:
    """Whether a `raise` statement raised it, or a size that the path fixes. Any other shows a mistake."""
    return DELIBERATE in vars(error) or isinstance(error, OutOfRangeError)


def _instantiated(item: object, role: str) -> BaseException:
    error = callee(item)() if _is_class(item) else item
    if not isinstance(error, BaseException):
        raise TypeError(f"{role} must derive from BaseException")
    return error


def _is_class(item: object) -> bool:
    return isinstance(item, type) and issubclass(item, BaseException)


def current(handled: BaseException | None) -> BaseException:
    """The exception of a bare `raise`."""
    if (error := sys.exc_info()[1] if handled is None else handled) is None:
        raise RuntimeError("No active exception to reraise")
    return error


def matches(error: BaseException, kinds: object) -> bool:
    listed = kinds if isinstance(kinds, tuple) else (kinds,)
    if not all(map(_is_class, listed)):
        raise TypeError("catching classes that do not inherit from BaseException is not allowed")
    return any(kind in type(error).__mro__ for kind in listed)


def as_triples(error: BaseException, before: BaseException | None) -> tuple[object, ...]:
    """The exception to handle, and the stack that a handler of Python 3.10 starts with."""
    return error, before, before, before, error.__traceback__, error, error


def split_group(error: Any, kinds: object) -> tuple[object, object, object]:
    """For `except*`: what is left, and twice what matches, which is handled from then on."""
    group = vars(builtins)["BaseExceptionGroup"]
    if isinstance(error, group):
        match, rest = error.split(kinds)
    else:
        match, rest = (group("", [error]), None) if error is not None and matches(error, kinds) else (None, error)
    return rest, match, error if match is None else match


def regroup(original: Any, raised: list[Any]) -> BaseException | None:
    """What `except*` raises at its end: the new exceptions, and those parts of the group that were not handled."""
    group, errors = vars(builtins)["BaseExceptionGroup"], [each for each in raised if each is not None]
    if isinstance(original, group):
        kept = [each for each in errors if each.__traceback__ is original.__traceback__]
        errors = [each for each in errors if each.__traceback__ is not original.__traceback__]
        if kept:
            errors.append(original.subgroup(lambda leaf: any(_holds(each, leaf) for each in kept)))
    return group("", errors) if len(errors) > 1 else next(iter(errors), None)


def _holds(error: BaseException, leaf: BaseException) -> bool:
    parts = getattr(error, "exceptions", None)
    return error is leaf if parts is None else any(_holds(each, leaf) for each in parts)


def _of_manager(manager: object, name: str) -> Any:
    if (method := special_method(manager, name)) is None:
        raise TypeError(f"{type(manager).__name__!r} object does not support the context manager protocol")
    return method


def enter_method(manager: object) -> object:
    return _of_manager(manager, "__enter__")


class Exit:
    """The `__exit__` of a `with` statement that is under way."""

    def __init__(self, manager: object) -> None:
        self.manager, self.method = manager, _of_manager(manager, "__exit__")
        self.depth = depth()

    def take(self) -> Any:
        """The method, the first time. A trace that fails may come by it again."""
        method, self.method = self.method, _do_nothing
        return method


def _do_nothing(*_: object) -> None: ...


def exit_arguments(args: list[Any]) -> dict[str, object]:
    args[:] = type(args[0]), args[0], args[0].__traceback__
    return {}
